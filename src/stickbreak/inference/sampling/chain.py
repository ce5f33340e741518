"""The state of one Markov chain on partitions, and the steps that several samplers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import entr

from stickbreak.allocations.base import Allocation
from stickbreak.data.rows import Rows, Tile, added
from stickbreak.families.base import Family
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.labels import BITS, reseat

MOST_CLUSTERS = 2000
MEASURES = ["n_clusters", "log_likelihood", "entropy"]
"""What is recorded of every draw. None of them depends on how clusters are numbered."""


def too_many_clusters() -> ValueError:
    return ValueError(
        f"the sampler reached its limit of {MOST_CLUSTERS} clusters: "
        'check the prior, or use inference="variational"'
    )


@dataclass(eq=False)
class Chain(ABC):
    """Labels are numbered from 0 without gaps.

    Cells that a Gaussian lacks are part of the state: `whole` has them filled in with draws.
    """

    family: Family
    allocation: Allocation
    rows: Rows
    labels: Array
    rng: np.random.Generator
    split_merge: float

    def __post_init__(self) -> None:
        self.whole, self.gapped, self._owed = self.rows, np.arange(0), 0.0
        if self.family.fills:
            self.whole = self.rows.subset(np.arange(len(self.rows)))
            self.gapped = np.flatnonzero(np.isnan(self.whole.values).any(axis=1))
        self.stats = self.count_up()
        self.components = self.family.draw(self.stats, self.rng)
        for _ in range(10 if len(self.gapped) else 0):  # away from gaps at the columns' centres
            self.fill()
            self.stats = self.count_up()
            self.components = self.family.draw(self.stats, self.rng)

    @abstractmethod
    def advance(self, most: int) -> tuple[Array, Array]:
        """Up to `most` sweeps. Returns the labels and the `MEASURES` after each."""

    def moves_due(self, sweeps: int) -> int:
        """How many split-merge proposals go with the next sweeps."""
        due, self._owed = divmod(self._owed + sweeps * self.split_merge, 1)
        return int(due) if len(self.labels) > 1 else 0

    @property
    def sizes(self) -> Array:
        return np.bincount(self.labels)

    @property
    def most(self) -> int:
        """One more than the most clusters there can be."""
        return min(len(self.labels), MOST_CLUSTERS) + 1

    def pulls(self) -> tuple[Array, Array]:
        """In bits: the pull of a cluster by its size, and of a new one by the number of others."""
        law, n = self.allocation.law, len(self.labels)
        joins = np.log2(np.maximum(np.arange(n + 1.0), 1.0) - law.size_discount)
        return joins, BITS * law.log_new(n, self.most)

    def count_up(self) -> Array:
        return label_stats(self.family, self.whole, self.labels, int(self.labels.max()) + 1)

    def fill(self) -> None:
        """Draw the missing cells given the labels and the components."""
        values, labels = self.rows.read(self.gapped)[0], self.labels[self.gapped]
        self.whole.values[self.gapped] = self.family.filled(
            values, self.components, labels, self.rng
        )

    def reseat(self, joins: Array) -> None:
        """Redraw the label and the missing cells of each gapped row together.

        Given its filled cells, such a row would stay in the cluster that they were drawn for.
        """
        gapped, sizes = self.rows.subset(self.gapped), self.sizes
        for tile in gapped.tiles(slice(0, len(gapped)), self.family.cost, len(sizes)):
            scores = self.family.log_likelihood(self.components, self.family.expand(tile.values))
            places, uniforms = self.gapped[tile.span], self.rng.random(len(tile))
            reseat(scores, joins, places, self.labels, sizes, uniforms)
        self.fill()

    def snapshot(self) -> tuple[Array, Array]:
        """The labels and `MEASURES` of the present state, as one draw."""
        if self.family.conjugate:
            fit = self.family.log_evidence(self.stats).sum()
        else:
            fit = (self.components * self.stats).sum()
        entropy = entr(self.sizes / len(self.labels)).sum()
        return self.labels[None], np.array([[len(self.stats), fit, entropy]])


def add_up(family: Family, terms: Any, labels: Array, weights: Array, count: int) -> Array:
    """The statistics of one tile by its labels, which may stop short of its padding."""
    shares = np.zeros((count, len(weights)))
    shares[labels, np.arange(len(labels))] = weights[: len(labels)]
    return family.accumulate(shares, terms)


def label_stats(family: Family, rows: Rows, labels: Array, count: int) -> Array:
    def visit(tiles: Iterator[Tile]) -> Array:
        stats = np.zeros((count, family.width))
        for tile in tiles:
            stats += add_up(family, family.expand(tile.values), tile.marks, tile.weights, count)
        return stats

    return replace(rows, marks=labels).sum(visit, family.cost, count)


def joined(found: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """One result from those of several blocks: sums, and last something for each row."""
    *sums, marks = zip(*found, strict=True)
    return *map(added, sums), np.concatenate(marks)


def without_gaps(labels: Array, sizes: Array) -> Array:
    """Labels renumbered past the empty clusters."""
    if sizes.all():
        return labels
    return np.asarray((np.cumsum(sizes > 0) - 1).astype(labels.dtype)[labels])
