"""The posterior predictive distribution of a fitted mixture, and its clusters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stickbreak.allocations.base import Allocation
from stickbreak.archive import require, stored
from stickbreak.data.rows import Rows, Tile
from stickbreak.families.base import Family, Predictive
from stickbreak.inference.posterior import Posterior
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, namespace, to_host
from stickbreak.numerics.ranking import best
from stickbreak.numerics.softmax import softmax

SHARED = -1
"""In place of a cluster, for a component that adds to the density but claims no rows."""


def pulls_of(allocation: Allocation, counts: Array) -> Array:
    """The Dirichlet parameters of the components' weights and, last, of all unseen ones'."""
    chances = allocation.law.predictive(counts)
    total = counts.sum() - len(counts) * min(allocation.law.size_discount, 0.999 * counts.min())
    return np.asarray(chances * total / chances[:-1].sum())


@stored("predictor")
@dataclass(frozen=True, eq=False)
class Predictor:
    """The components of one fit or of several draws, each draw's ending with the unseen ones."""

    family: Family
    stats: Array
    pulls: Array
    draws: Array
    """The draw that each component belongs to."""
    claims: Array
    """(clusters, components): how each component's rows are shared among the clusters."""

    @classmethod
    def of(cls, posterior: Posterior, clusters: Array) -> Self:
        """`clusters` gives the cluster of each component."""
        stats = np.vstack((posterior.stats, np.zeros(posterior.family.width)))
        claims = np.append(clusters, SHARED) == np.arange(clusters.max() + 1)[:, None]
        pulls = pulls_of(posterior.allocation, posterior.counts)
        return cls(posterior.family, stats, pulls, np.zeros(len(stats), int), claims.astype(float))

    def check(self) -> None:
        require(self.stats, count := len(self.draws), self.family.width)
        require(self.pulls, count)
        require(self.claims, max(len(self.claims), 1), count)

    @cached_property
    def components(self) -> Predictive:
        return self.family.predictive(self.stats)

    @cached_property
    def weights(self) -> Array:
        totals = np.bincount(self.draws, self.pulls)
        return np.asarray(self.pulls / totals[self.draws] / len(totals))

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


def log_sum(scores: Array) -> Array:
    """The log of the sum of exponentials down each column, on the host."""
    xp = namespace(scores)
    top = xp.max(scores, axis=0)
    return to_host(top + xp.log(xp.sum(xp.exp(xp.maximum(scores - top, -60.0)), axis=0)))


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
    def unlabelled(cls, posterior: Posterior) -> Self:
        """Each component as a cluster, without a look at the rows."""
        order = np.argsort(-posterior.counts, kind="stable")
        predictor = Predictor.of(posterior, np.argsort(order))
        return cls(predictor, posterior.stats[order], np.zeros(0, int))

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
