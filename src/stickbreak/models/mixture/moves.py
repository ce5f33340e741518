"""Split, merge and delete moves (Ueda and others, 2000; Hughes, Kim and Sudderth, 2015).

A move replaces a few components and shares only their rows out again, so its cost does not grow
with the number of components, and the gains of moves on different components add up. `Membership`
is the sparse form of the responsibilities that moves are proposed from.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln

from stickbreak.data.rows import Rows, Tile
from stickbreak.engine.statistics import group_stats, local_step
from stickbreak.families.base import Family
from stickbreak.models.mixture import heuristics
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut
from stickbreak.numerics.softmax import best, best_three


class Ranker:
    """Finds the three best components of each row of a tile."""

    def __init__(self, posterior: Posterior) -> None:
        self.family = posterior.family
        self.components = posterior.family.expect(posterior.stats)
        self.log_weights = posterior.allocation.expect(posterior.counts)

    def scores(self, tile: Tile) -> Array:
        return self.family.log_likelihood(self.components, self.family.expand(tile.values))

    def best(self, tile: Tile) -> Array:
        return best(self.scores(tile), self.log_weights)

    def __call__(self, tile: Tile) -> tuple[Array, Array, Array]:
        """Components and shares, both (3, rows), and each row's log-likelihood in its best."""
        three = best_three(self.scores(tile), self.log_weights)
        labels, scores = (part[:, : len(tile)] for part in three)
        responsibilities = np.exp(np.maximum(scores - scores[0], -60.0))
        return (
            labels,
            responsibilities / responsibilities.sum(axis=0),
            scores[0] - self.log_weights[labels[0]],
        )


@dataclass(frozen=True, eq=False)
class Membership:
    """Each row's three best components, best first."""

    rows: Rows
    posterior: Posterior
    labels: Array
    responsibilities: Array
    log_likelihood: Array

    @classmethod
    def of(cls, posterior: Posterior, rows: Rows) -> Self:
        rank = Ranker(posterior)

        def visit(tiles: Iterator[Tile]) -> list[tuple[Array, Array, Array]]:
            return [rank(tile) for tile in tiles]

        blocks = rows.map(visit, posterior.family.cost, len(posterior))
        columns = zip(*(tile for block in blocks for tile in block), strict=True)
        return cls(rows, posterior, *(np.concatenate(parts, axis=-1) for parts in columns))

    @property
    def size(self) -> int:
        return len(self.posterior)

    @cached_property
    def filled(self) -> Rows:
        """The rows with gaps filled in as their best components expect, to draw cuts through."""
        family, stats = self.posterior.family, self.posterior.stats
        if not family.fills:
            return self.rows
        values = family.filled(self.rows.read(slice(None))[0], family.expect(stats), self.labels[0])
        return replace(self.rows, values=values, columns=None)

    @cached_property
    def weights(self) -> Array:
        """The rows' weights, power included."""
        return self.rows.read(slice(None))[1] * self.rows.power

    @cached_property
    def _by_component(self) -> list[Array]:
        """For each component, its places in the flattened `labels`."""
        places = np.flatnonzero(self.responsibilities > heuristics.MEMBER)
        labels = self.labels.ravel()[places]
        ends = np.bincount(labels, minlength=self.size).cumsum()
        return np.split(places[np.argsort(labels, kind="stable")], ends[:-1])

    def members(self, components: tuple[int, ...]) -> tuple[Array, Array]:
        """The rows that belong to any of `components`, and their total share in those."""
        places = np.concatenate([self._by_component[k] for k in components])
        index, responsibilities = places % len(self.rows), self.responsibilities.ravel()[places]
        if len(components) == 1:
            return index, responsibilities
        index, inverse = np.unique(index, return_inverse=True)
        return index, np.bincount(inverse, responsibilities)

    @cached_property
    def neighbours(self) -> list[list[int]]:
        """For each component, up to three that its rows would go to, the most wanted first."""
        if self.size == 1:
            return [[]]
        pairs, inverse = np.unique(self.labels[0] * self.size + self.labels[1], return_inverse=True)
        votes = np.bincount(inverse, self.weights)
        # A component that is best for no row asks the rows for which it comes second.
        owners, others = np.divmod(pairs, self.size)
        orphan = ~np.isin(others, owners)
        owners, others = np.r_[owners, others[orphan]], np.r_[others, owners[orphan]]
        votes = np.r_[votes, votes[orphan]]
        totals = np.bincount(owners, votes)
        found: list[list[int]] = [[] for _ in range(self.size)]
        for pair in np.argsort(-votes, kind="stable"):
            if (
                len(found[owners[pair]]) < 3
                and votes[pair] > heuristics.NEIGHBOUR * totals[owners[pair]]
            ):
                found[owners[pair]].append(int(others[pair]))
        return found

    @cached_property
    def pairs(self) -> Array:
        """Each pair of neighbours once, (pairs, 2), in rising order."""
        found = {(min(k, j), max(k, j)) for k, near in enumerate(self.neighbours) for j in near}
        return np.array(sorted(found), int).reshape(-1, 2)

    @cached_property
    def shared_entropy(self) -> Array:
        """The entropy lost by merging each of `pairs`."""
        keys = self.pairs[:, 0] * self.size + self.pairs[:, 1]
        lost = np.zeros(len(keys))
        for first, second in [(0, 1), (0, 2), (1, 2)] if len(keys) else []:
            rows = np.flatnonzero(self.responsibilities[second] > 1e-6)
            a, b = self.labels[first, rows], self.labels[second, rows]
            key = np.minimum(a, b) * self.size + np.maximum(a, b)
            place = np.minimum(np.searchsorted(keys, key), len(keys) - 1)
            x, y = self.responsibilities[first, rows], self.responsibilities[second, rows]
            entropy = self.weights[rows] * (x * np.log1p(y / x) + y * np.log1p(x / y))
            lost += np.bincount(place, entropy * (keys[place] == key), len(keys))
        return lost


@dataclass(frozen=True, eq=False)
class Move:
    """Components to take out, the statistics of those to put in, and the expected gain."""

    old: tuple[int, ...]
    new: Array
    gain: float


def apply(posterior: Posterior, moves: Sequence[Move]) -> Posterior:
    """With the moves made, in order, skipping any whose components are already gone.

    Its ELBO means nothing until it has had a step.
    """
    kept, added = np.ones(len(posterior), bool), []
    for move in moves:
        if kept[list(move.old)].all():
            kept[list(move.old)] = False
            added.append(move.new)
    return replace(posterior, stats=np.concatenate([posterior.stats[kept], *added]))


@dataclass(eq=False)
class _Trial:
    """A small mixture fitted to the rows of the components that it would replace."""

    tiles: list[Tile]
    stats: Array
    entropy: float = 0.0
    data_term: float = 0.0
    """Evidence plus entropy."""

    def rough_elbo(self) -> float:
        return self.data_term + float(gammaln(self.stats[:, 0] + 1).sum())


def _stack(trials: Sequence[_Trial]) -> tuple[Array, list[slice]]:
    ends = np.cumsum([len(trial.stats) for trial in trials]).tolist()
    spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    return np.concatenate([trial.stats for trial in trials]), spans


def _polish(family: Family, trials: Sequence[_Trial], passes: int) -> None:
    """Step each trial over its own rows. The family's part of a pass is done for all at once."""
    if not trials:
        return
    stats, spans = _stack(trials)
    for _ in range(passes):
        components, log_weights = family.expect(stats), digamma(stats[:, 0] + 1)
        for trial, span in zip(trials, spans, strict=True):
            trial.stats, trial.entropy = local_step(
                family, components[span], log_weights[span], trial.tiles
            )
            stats[span] = trial.stats
    evidence = family.log_evidence(stats)
    for trial, span in zip(trials, spans, strict=True):
        trial.data_term = float(evidence[span].sum()) + trial.entropy


def _tiles(rows: Rows, family: Family) -> list[Tile]:
    return list(rows.tiles(slice(0, len(rows)), family.cost, 4))


def _move(posterior: Posterior, old: tuple[int, ...], new: Array, gain: float) -> Move:
    """Add the labels' part to a gain in evidence and entropy."""
    counts = posterior.counts.copy()
    total = counts[list(old)].sum()
    counts[list(old)] = -1.0
    counts = np.concatenate((counts[counts >= 0], new[:, 0] * (total / new[:, 0].sum())))
    return Move(old, new, gain + posterior.label_gain(counts))


def splits(
    posterior: Posterior, membership: Membership, rng: np.random.Generator, but: Container[int] = ()
) -> list[Move]:
    """The best way found to cut each component in two, `but` some."""
    family = posterior.family.loosened()
    parents, wholes, rivals = [], [], []
    for k in range(len(posterior)):
        index, responsibilities = membership.members((k,))
        if len(index) < 2 or k in but:
            continue
        rows = membership.filled.subset(index, responsibilities)
        tiles = _tiles(rows, family)
        misfit = np.where(responsibilities > 0.5, -membership.log_likelihood[index], -np.inf)
        sides = np.array(_cuts(family, rows, misfit, rng))
        stats = group_stats(family, tiles, np.concatenate((sides, ~sides)))
        if family.fills:
            tiles = _tiles(membership.rows.subset(index, responsibilities), family)
        starts = stats.reshape(2, len(sides), -1).swapaxes(0, 1)
        if trials := [_Trial(tiles, start) for start in starts if start[:, 0].all()]:
            parents.append(k)
            whole = posterior.stats[[k]] if family.fills else starts[0].sum(axis=0, keepdims=True)
            wholes.append(_Trial(tiles, whole))
            rivals.append(trials)
    _polish(family, wholes, 2 * family.fills)
    _polish(family, [trial for group in rivals for trial in group], 1)
    winners = [max(group, key=_Trial.rough_elbo) for group in rivals]
    _polish(family, winners, 5)
    return [
        _move(posterior, (k,), winner.stats, winner.data_term - whole.data_term)
        for k, winner, whole in zip(parents, winners, wholes, strict=True)
        if winner.stats[:, 0].min() > 0.5 * membership.rows.lightest
    ]


def _cuts(family: Family, rows: Rows, misfit: Array, rng: np.random.Generator) -> list[Array]:
    """Masks to start a split from, each of which suits another kind of hidden group."""
    values, weights = rows.read(slice(None))
    embeddings, mass = family.proposal_embeddings(values), weights / rows.count
    halves = [cut(view, weights, 2, rng, tries=2) > 0 for view in embeddings]

    whitened = embeddings[0] - mass @ embeddings[0]
    oddest = whitened[misfit.argmax()]
    outlying = whitened @ oddest > 0.5 * oddest @ oddest

    rim = misfit > np.partition(misfit, len(misfit) * 2 // 3)[len(misfit) * 2 // 3]

    # Kurtosis less squared skewness is least, at 1, for a column with just two values.
    columns = embeddings[-1] - mass @ embeddings[-1]
    columns /= np.sqrt(mass @ columns**2) + 1e-100
    cubes = columns * columns * columns
    unimodality = mass @ (cubes * columns) - (skews := mass @ cubes) ** 2
    column = np.where(unimodality > 0.5, unimodality, np.inf).argmin()
    return [*halves, outlying, rim, columns[:, column] > skews[column] / 2]


def merges(posterior: Posterior, membership: Membership) -> list[Move]:
    """Each component joined to each of its neighbours. These need no rows."""
    pairs, family = membership.pairs, posterior.family
    if not len(pairs):
        return []
    joined = posterior.stats[pairs].sum(axis=1)
    gains = [
        f.log_evidence(joined) - f.log_evidence(posterior.stats)[pairs].sum(axis=1)
        for f in (family, family.loosened())
    ]
    best = np.maximum(*gains) - membership.shared_entropy
    return [
        _move(posterior, tuple(pair), stats[None], gain)
        for pair, stats, gain in zip(pairs.tolist(), joined, best.tolist(), strict=True)
    ]


def deletes(posterior: Posterior, membership: Membership, among: Array) -> list[Move]:
    """Each of the components `among` dissolved into its neighbours, if it has several."""
    family, stats = posterior.family, posterior.stats
    befores, afters = [], []
    groups = [(k, *membership.neighbours[k]) for k in among.tolist()]
    groups = [group for group in groups if len(group) > 2]
    for group in groups:
        tiles = _tiles(membership.rows.subset(*membership.members(group)), family)
        befores.append(_Trial(tiles, stats[list(group)]))
        afters.append(_Trial(tiles, stats[list(group[1:])]))
    _polish(family, befores, 1)
    _polish(family, afters, 4)
    stays = [
        _move(posterior, group, before.stats, before.data_term)
        for group, before in zip(groups, befores, strict=True)
    ]
    return [
        _move(posterior, stay.old, after.stats, after.data_term - stay.gain)
        for stay, after in zip(stays, afters, strict=True)
    ]
