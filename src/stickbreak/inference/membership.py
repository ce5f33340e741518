"""Which components matter to which rows: the sparse view that moves are proposed from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stickbreak.data.rows import Rows, Tile
from stickbreak.inference.posterior import Posterior
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.ranking import best, best_three

_SLIGHT = 0.01  # a smaller share does not make a row a member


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
        shares = np.exp(np.maximum(scores - scores[0], -60.0))
        return labels, shares / shares.sum(axis=0), scores[0] - self.log_weights[labels[0]]


@dataclass(frozen=True, eq=False)
class Membership:
    """Each row's three best components, best first."""

    rows: Rows
    posterior: Posterior
    labels: Array
    shares: Array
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
        places = np.flatnonzero(self.shares > _SLIGHT)
        labels = self.labels.ravel()[places]
        ends = np.bincount(labels, minlength=self.size).cumsum()
        return np.split(places[np.argsort(labels, kind="stable")], ends[:-1])

    def members(self, components: tuple[int, ...]) -> tuple[Array, Array]:
        """The rows that belong to any of `components`, and their total share in those."""
        places = np.concatenate([self._by_component[k] for k in components])
        index, shares = places % len(self.rows), self.shares.ravel()[places]
        if len(components) == 1:
            return index, shares
        index, inverse = np.unique(index, return_inverse=True)
        return index, np.bincount(inverse, shares)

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
            if len(found[owners[pair]]) < 3 and votes[pair] > 0.03 * totals[owners[pair]]:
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
            rows = np.flatnonzero(self.shares[second] > 1e-6)
            a, b = self.labels[first, rows], self.labels[second, rows]
            key = np.minimum(a, b) * self.size + np.maximum(a, b)
            place = np.minimum(np.searchsorted(keys, key), len(keys) - 1)
            x, y = self.shares[first, rows], self.shares[second, rows]
            entropy = self.weights[rows] * (x * np.log1p(y / x) + y * np.log1p(x / y))
            lost += np.bincount(place, entropy * (keys[place] == key), len(keys))
        return lost
