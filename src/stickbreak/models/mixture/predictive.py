"""The posterior predictive distribution of a fitted mixture, and what follows from it.

    p(x | rows) = sum_k E[weight_k] p(x | rows of k)  +  E[weight left over] p(x | the prior)

From a sampler it is averaged over draws. Labels, conditionals and imputations come from it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from stickbreak.data.rows import Rows, Tile
from stickbreak.engine.allocations import Allocation
from stickbreak.engine.results import Run
from stickbreak.families.base import Family, Parametric, Predictive, Tabulated
from stickbreak.families.copula import copula_of, first_part, latent_family, latent_rows
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import MOST_DRAWS, tails
from stickbreak.numerics.devices import beside, to_host
from stickbreak.numerics.draws import choose, log_dirichlet
from stickbreak.numerics.softmax import best, log_sum, softmax
from stickbreak.persistence.archive import require, require_indices, serializable

SHARED = -1
"""In place of a cluster, for a component that adds to the density but claims no rows."""


def pseudocounts_of(allocation: Allocation, counts: Array) -> Array:
    """The Dirichlet parameters of the components' weights and, last, of all unseen ones'."""
    chances = allocation.law.predictive(counts)
    total = counts.sum() - len(counts) * min(allocation.law.size_discount, 0.999 * counts.min())
    return np.asarray(chances * total / chances[:-1].sum())


@serializable("predictor")
@dataclass(frozen=True, eq=False)
class Predictor:
    """The components of one fit or of several draws, each draw's ending with the unseen ones."""

    family: Family
    stats: Array
    pseudocounts: Array
    draws: Array
    """The draw that each component belongs to."""
    claims: Array
    """(clusters, components): how each component's rows are shared among the clusters."""

    @classmethod
    def of(cls, posterior: Posterior, clusters: Array) -> Self:
        """`clusters` gives the cluster of each component."""
        stats = np.vstack((posterior.stats, np.zeros(posterior.family.width)))
        claims = np.append(clusters, SHARED) == np.arange(clusters.max() + 1)[:, None]
        pseudocounts = pseudocounts_of(posterior.allocation, posterior.counts)
        return cls(
            posterior.family, stats, pseudocounts, np.zeros(len(stats), int), claims.astype(float)
        )

    def check(self) -> None:
        require(self.stats, count := len(self.draws), self.family.width)
        require(self.pseudocounts, count)
        require(self.claims, max(len(self.claims), 1), count)
        require_indices(self.draws, MOST_DRAWS, count)

    @cached_property
    def components(self) -> Predictive:
        return self.family.predictive(self.stats)

    @cached_property
    def weights(self) -> Array:
        totals = np.bincount(self.draws, self.pseudocounts)
        return np.asarray(self.pseudocounts / totals[self.draws] / len(totals))

    @cached_property
    def log_weights(self) -> Array:
        return np.log(self.weights, out=np.full(len(self.weights), -np.inf), where=self.weights > 0)

    @cached_property
    def _claiming(self) -> Array:
        return np.where(self.claims.any(axis=0), self.log_weights, -np.inf)

    def fill(self, out: Array, rows: Rows, answer: Callable[[Tile], Array]) -> Array:
        """Write the answer for each tile to its rows of `out`."""
        return rows.fill(out, answer, self.family.cost, len(self.stats))

    def _answers(self, out: Array, rows: Rows, answer: Callable[[Tile], Array]) -> Array:
        """`fill`, with an answer that can be worked out on a device."""
        return rows.fill(out, answer, self.family.cost, len(self.stats), self.family.portable)

    def _cluster_shares(self, tile: Tile) -> Array:
        shares = self.shares(tile, self._claiming)
        return beside(self.claims, shares) @ shares

    def shares(self, tile: Tile, offsets: Array) -> Array:
        """(components, rows), with `offsets` for log weights."""
        scores = self.components.log_density(tile.values)
        softmax(scores, offsets, np.ones(len(tile.weights)))
        return scores

    def probabilities(self, rows: Rows) -> Array:
        """(rows, clusters), given that each row belongs to one of them."""
        out = np.empty((len(rows), len(self.claims)))
        return self._answers(out, rows, lambda tile: to_host(self._cluster_shares(tile).T))

    def labels(self, rows: Rows) -> Array:
        """Each row's most probable cluster."""
        one_each = all((np.count_nonzero(self.claims, axis) <= 1).all() for axis in (0, 1))
        clusters, zeros = self.claims.argmax(axis=0), np.zeros(len(self.claims))

        def answer(tile: Tile) -> Array:
            if one_each:
                return clusters[best(self.components.log_density(tile.values), self._claiming)]
            return best(self._cluster_shares(tile), zeros)

        return self._answers(rows.blank_labels(), rows, answer)

    def best_components(self, rows: Rows) -> Array:
        """Each row's most probable component, among those that claim rows."""

        def answer(tile: Tile) -> Array:
            return best(self.components.log_density(tile.values), self._claiming)

        return self._answers(np.empty(len(rows), int), rows, answer)

    def cluster_stats(self, rows: Rows) -> Array:
        """The statistics of each cluster's rows."""
        family, expected = self.family, self.family.expect(self.stats)

        def visit(tiles: Iterator[Tile]) -> Array:
            stats = np.zeros_like(self.stats)
            for tile in tiles:
                shares = self.shares(tile, self._claiming)
                shares = shares * beside(tile.weights, shares)
                stats += family.accumulate(shares, family.expand(tile.values), expected)
            return stats

        return self.claims @ rows.sum(visit, family.cost, len(self.stats), family.portable)

    def log_density(self, rows: Rows) -> Array:
        def answer(tile: Tile) -> Array:
            scores = self.components.log_density(tile.values)
            return log_sum(scores + beside(self.log_weights[:, None], scores))

        return self._answers(np.empty(len(rows)), rows, answer)

    def usual_levels(self, patterns: Array, rows: Rows, rng: np.random.Generator) -> Array:
        """(2, patterns of gaps): the 15.9% and 50% quantiles of a simulated row's log density."""
        each = _REFERENCE_NUMBERS // (patterns.size + len(patterns) * len(self.stats))
        usual, levels = self.sample(int(np.clip(each, 32, 2000)), rng)[0], []
        for group in np.array_split(patterns, 1 + len(patterns) * usual.size // 2_000_000):
            simulated = np.where(group[:, None], np.nan, usual).reshape(-1, usual.shape[1])
            found = self.log_density(Rows(simulated, pool=rows.pool)).reshape(-1, len(usual))
            levels.append(np.quantile(found, [0.159, 0.5], axis=1))
        return np.hstack(levels)

    def sample(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """New rows and their clusters, with -1 for one not seen before."""
        counts = rng.multinomial(n, self.weights)
        drawn = np.flatnonzero(counts)
        values = np.concatenate([self.components.sample(k, counts[k], rng) for k in drawn.tolist()])
        sources = drawn.repeat(counts[drawn])
        labels = (self.claims[:, sources].cumsum(axis=0) < rng.random(n)).sum(axis=0)
        unclaimed = labels == len(self.claims)
        last = self.draws[sources] != np.append(self.draws[1:], -1)[sources]
        labels[unclaimed] = self.labels(Rows(values[unclaimed]))
        labels[unclaimed & (last | (self.draws[-1] > 0))] = -1
        order = rng.permutation(n)
        return values[order], labels[order]


def by_falling_size(sizes: Array, stats: Array, lightest: float) -> Array:
    """Ties go by expected size and then by position, so that they do not depend on the seed."""
    positions = np.round(stats[:, 3:0:-1] / stats[:, :1], 2).T
    return np.lexsort((*positions, -np.round(stats[:, 0] / lightest, 1), -sizes))


@dataclass(frozen=True, eq=False)
class Clustering:
    """Clusters, numbered by falling size, with their statistics and the rows' labels."""

    predictor: Predictor
    stats: Array
    labels: Array

    @classmethod
    def unlabelled(cls, posterior: Posterior, peaks: Array | None = None) -> Self:
        """Without a look at the rows. Without `peaks`, each component is a cluster."""
        predictor = Predictor.of(posterior, np.arange(len(posterior)) if peaks is None else peaks)
        stats = predictor.claims @ predictor.stats
        order = np.argsort(-stats[:, 0], kind="stable")[: np.count_nonzero(stats[:, 0])]
        predictor = replace(predictor, claims=predictor.claims[order])
        return cls(predictor, stats[order], np.zeros(0, int))

    @classmethod
    def of(cls, posterior: Posterior, peaks: Array, rows: Rows) -> Self:
        """`peaks` names each component's cluster. Clusters best for no row are left out."""
        predictor = Predictor.of(posterior, peaks)
        labels, stats = predictor.labels(rows), posterior.stats
        sizes = np.zeros(len(predictor.claims))
        for block in rows.blocks():
            weights = None if rows.weights is None else rows.weights[block]
            sizes += np.bincount(labels[block], weights, len(sizes))
        used = np.flatnonzero(sizes)
        if len(used) < len(np.unique(peaks[peaks != SHARED])):
            return cls.of(posterior, np.where(sizes[peaks] > 0, peaks, SHARED), rows)
        if len(used) < len(posterior):
            stats = predictor.cluster_stats(rows)
        order = used[by_falling_size(sizes[used], stats[used], rows.lightest)]
        numbers = np.zeros(len(sizes), int)
        numbers[order] = np.arange(len(order))
        for block in rows.blocks():
            labels[block] = numbers[labels[block]]
        return cls(replace(predictor, claims=predictor.claims[order]), stats[order], labels)


@dataclass(frozen=True, eq=False)
class Result:
    """What an engine hands back."""

    clustering: Clustering
    allocation: Allocation
    power: float
    run: Run
    partitions: Array | None = None
    sample: Rows | None = None
    """Rows in memory that stand for all, with some of every component."""


class Conditional(ABC):
    """Every method answers with one value for each row."""

    @abstractmethod
    def best(self) -> Array:
        """The mean of a number, count or angle; the most probable category or flag."""

    @abstractmethod
    def quantile(self, level: float) -> Array: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Array:
        """One value for each row."""

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """The ends of the central interval with this probability."""
        low, high = tails(level)
        return self.quantile(low), self.quantile(high)


def mix(column: Parametric | Tabulated, shares: Array) -> Conditional:
    """A column's distributions in the components, mixed by `shares` (components, rows)."""
    if isinstance(column, Parametric):
        return Spread(column, shares)
    by_row = column.chances.ndim == 3
    chances = (
        np.einsum("kr,krv->rv", shares, column.chances) if by_row else shares.T @ column.chances
    )
    return (
        Choice(column.values, chances)
        if column.period is None
        else Turn(column.values, chances, column.period)
    )


def _pick(chances: Array, levels: Array | float) -> Array:
    """Where each line's running sum reaches its level."""
    below = chances.cumsum(axis=1) < np.reshape(levels, (-1, 1)) * chances.sum(
        axis=1, keepdims=True
    )
    return np.minimum(below.sum(axis=1), chances.shape[1] - 1)


class Spread(Conditional):
    """A number or a count."""

    def __init__(self, column: Parametric, shares: Array) -> None:
        self._column, self._shares = column, shares
        self._discrete = hasattr(column.distribution, "pmf")

    def _mixed(self, method: str, values: Any) -> Array:
        found = getattr(self._column.distribution, method)(values, *self._column.arguments)
        return np.asarray((self._shares * found).sum(axis=0))

    def mean(self) -> Array:
        least, most = self._column.bounds
        return np.asarray((self._shares * self._column.means).sum(axis=0).clip(least, most))

    def best(self) -> Array:
        return np.round(self.mean()) if self._discrete else self.mean()

    def cdf(self, values: Any) -> Array:
        return self._mixed("cdf", values)

    def pdf(self, values: Any) -> Array:
        """The density or, for a count, the probability."""
        return self._mixed("pmf" if self._discrete else "pdf", values)

    def quantile(self, level: float) -> Array:
        """By bisection, once steps of growing length have passed it."""
        centre = self.best()
        step = np.ones(1) if self._discrete else (self._shares * self._column.arguments[-1]).sum(0)
        least, most = self._column.bounds
        low, high = centre - step, centre + step
        while (short := self.cdf(high) < level).any():
            high = np.where(short, 2 * high - centre, high)
        while (past := self.cdf(low) >= level).any():
            low = np.where(past, 2 * low - centre, low)
        for _ in range(int(np.log2((high - low).max())) + 1 if self._discrete else 30):
            middle = np.floor((low + high) / 2) if self._discrete else (low + high) / 2
            reached = self.cdf(middle) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        on_bound = least > -np.inf and self.cdf(least) >= level
        return np.where(on_bound, least, np.minimum(high, most))

    def draw(self, rng: np.random.Generator) -> Array:
        shape = self._shares.shape
        chosen = _pick(self._shares.T, rng.random(shape[1])), np.arange(shape[1])
        arguments = [
            np.broadcast_to(argument, shape)[chosen] for argument in self._column.arguments
        ]
        return np.asarray(
            self._column.distribution.rvs(*arguments, size=shape[1], random_state=rng), float
        )


class Choice(Conditional):
    """A category or a flag. `probabilities` is (rows, `values`). None is any new category."""

    def __init__(self, values: Array, probabilities: Array) -> None:
        self.values, self.probabilities = values, probabilities

    def best(self) -> Array:
        return np.asarray(self.values[self.probabilities.argmax(axis=1)])

    def quantile(self, level: float) -> Array:
        return np.asarray(self.values[_pick(self.probabilities, level)])

    def draw(self, rng: np.random.Generator) -> Array:
        return np.asarray(
            self.values[_pick(self.probabilities, rng.random(len(self.probabilities)))]
        )


class Turn(Choice):
    """An angle, on a fine grid. Quantiles count from opposite the mean, so an interval holds it."""

    def __init__(self, values: Array, probabilities: Array, period: float) -> None:
        super().__init__(values, probabilities)
        self.period = period

    def best(self) -> Array:
        pointers = self.probabilities @ np.exp(2j * np.pi * self.values / self.period)
        return np.asarray(np.angle(pointers) * self.period / (2 * np.pi))

    def quantile(self, level: float) -> Array:
        bins = len(self.values)
        places = np.round(self.best() / self.period * bins).astype(int)[:, None] + np.arange(bins)
        turned = np.take_along_axis(self.probabilities, places % bins, axis=1)
        return np.asarray(
            self.values[0] + (places[:, 0] + _pick(turned, level)) * self.period / bins
        )


_REFERENCE_NUMBERS = 20_000_000  # in all the simulated rows that `unusualness` compares with
_SPECK = 0.02  # of the rows
_BAND_DRAWS = 400


def _shares(predictor: Predictor, rows: Rows) -> Array:
    """(components, rows), unseen components included."""
    out = np.empty((len(rows), len(predictor.stats)))
    return predictor.fill(out, rows, lambda tile: predictor.shares(tile, predictor.log_weights).T).T


def conditional(predictor: Predictor, rows: Rows, column: int) -> Conditional:
    """Of one column, which is missing in all the rows."""
    return mix(predictor.components.column(rows.values, column), _shares(predictor, rows))


def imputed(
    predictor: Predictor, rows: Rows, closed: Array, rng: np.random.Generator | None
) -> Array:
    """The rows with each gap at its best value or, given `rng`, with their gaps drawn jointly.

    The `closed` columns hold categories, of which only known ones can be filled in.
    """
    filled = rows.read(slice(None))[0].copy()
    gapped = np.flatnonzero(np.isnan(filled).any(axis=1))
    for part in np.array_split(gapped, 1 + len(gapped) * len(predictor.stats) // 1_000_000):
        values = filled[part]
        shares, missing = _shares(predictor, Rows(values, pool=rows.pool)), np.isnan(values)
        if rng is not None:  # one component for the whole row, then each cell given the last
            chosen = choose(np.log(shares.T + 1e-300), rng)
            shares = (chosen == np.arange(len(shares))[:, None]).astype(float)
        for j in np.flatnonzero(missing.any(axis=0)).tolist():
            column = predictor.components.column(values[missing[:, j]], j)
            if closed[j] and isinstance(column, Tabulated):
                column = Tabulated(column.values[:-1], column.chances[:, :-1])
            answer = mix(column, shares[:, missing[:, j]])
            filled[part[missing[:, j]], j] = answer.best() if rng is None else answer.draw(rng)
            if rng is not None or np.ndim(getattr(column, "chances", 0)) == 3:
                values[:, j] = filled[part, j]
    return filled


def for_judging(predictor: Predictor) -> Predictor:
    """The density by which rows are unusual.

    A value is no odder for where a warp spreads it thin, and an outlier is no less odd for having
    been given a speck of a component, which is in no cluster.
    """
    if copula := copula_of(predictor.family):
        family = first_part(predictor.family, lambda _: replace(copula, jacobian=False))
        predictor = replace(predictor, family=family)
    counts = predictor.stats[:, 0]
    specks = ~predictor.claims.any(axis=0) & (counts > 0) & (counts < _SPECK * counts.sum())
    return replace(predictor, pseudocounts=predictor.pseudocounts * ~specks)


def unusualness(predictor: Predictor, rows: Rows, rng: np.random.Generator) -> Array:
    """How far each row's log density lies below that of simulated rows with the same cells."""
    predictor = for_judging(predictor)
    rows = rows.held()
    scores, values = predictor.log_density(rows), rows.values
    patterns, which = np.zeros((1, predictor.family.n_columns), bool), np.zeros(len(rows), int)
    if isinstance(values, np.ndarray) and (missing := np.isnan(rows.read(slice(None))[0])).any():
        patterns, which = np.unique(missing, axis=0, return_inverse=True)
    low, middle = predictor.usual_levels(patterns, rows, rng)[:, which]
    return np.asarray((middle - scores) / np.maximum(middle - low, 0.5))


def density_draws(predictor: Predictor, rows: Rows, rng: np.random.Generator) -> Array:
    """(rows, draws) of the density itself, with weights and components drawn from the posterior."""
    if copula_of(predictor.family):
        latent = replace(predictor, family=latent_family(predictor.family))
        own = latent_rows(predictor.family, rows)
        factors = np.exp(predictor.log_density(rows) - latent.log_density(own))
        return np.asarray(density_draws(latent, own, rng) * factors[:, None])
    family, stats = predictor.family.unrounded().for_gaps(predictor.stats)
    draws = [np.flatnonzero(predictor.draws == draw) for draw in range(predictor.draws[-1] + 1)]
    draws = [own[predictor.pseudocounts[own] > 0] for own in draws] * -(-_BAND_DRAWS // len(draws))
    log_weights = [log_dirichlet(predictor.pseudocounts[own], rng)[:, None] for own in draws]
    components = [family.draw(stats[own], rng) if family.conjugate else None for own in draws]

    def densities(tile: Tile) -> Iterator[Array]:
        averaged = predictor.components.log_density(tile.values)
        terms = family.expand(tile.values)
        for own, weights, drawn in zip(draws, log_weights, components, strict=True):
            scores = averaged[own]
            if drawn is not None:  # the unseen components are many, so they stay averaged
                seen = predictor.stats[own, 0] > 0
                scores[seen] = family.log_likelihood(drawn, terms)[seen]
            yield np.exp(log_sum(scores + weights))

    out = np.empty((len(rows), len(draws)))
    return predictor.fill(out, rows, lambda tile: np.column_stack(list(densities(tile))))
