"""The state of one Markov chain on partitions, and the steps that several samplers share.

The split-merge move (after Jain and Neal, 2004) works on tiles, for any conjugate family.
Two components are fitted to a sample of the rows concerned, in a way that does not depend on how
those rows are divided now. A split sends each row to one of the two, independently. A merge is
weighed by the chance that such a split would undo it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import digamma, entr

from stickbreak.data.rows import Rows, Tile, added, generator_at
from stickbreak.engine.allocations import Allocation
from stickbreak.engine.statistics import add_up, label_stats, local_step, partition_stats
from stickbreak.families.base import Family
from stickbreak.models.mixture import heuristics
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import BITS, reseat
from stickbreak.numerics.kmeans import cut
from stickbreak.persistence.archive import require_indices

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

    _sized: ClassVar[tuple[str, ...]] = "labels", "whole"
    _constant: ClassVar[tuple[str, ...]] = ("gapped",)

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
    def sampled(self) -> dict[str, Any]:
        """The prior's hyperparameters that are not fixed: now, or at each of the latest draws."""
        return self.allocation.sampled

    def resample_prior(self) -> None:
        """A step on the base measure's hyperparameters. The components must be drawn anew."""
        if self.family.learns:
            self.family = self.family.resampled(self.stats, self.rng)

    def split_odds(self, k: int, moving: Array) -> tuple[float, Callable[[], None]]:
        """The prior's part in the log odds of a split that gives these rows of `k` a new cluster.

        Also what must be done, before the labels change, if the split is made.
        """
        parts = np.array([self.sizes[k] - len(moving), len(moving)])
        return self._parting(parts, np.delete(self.sizes, k)), lambda: None

    def merge_odds(self, a: int, b: int) -> tuple[float, Callable[[], None]]:
        """The same for the split that would undo a merge of `b` into `a`."""
        sizes = self.sizes
        return self._parting(sizes[[a, b]], np.delete(sizes, [a, b])), lambda: None

    def _parting(self, parts: Array, others: Array) -> float:
        chance = self.allocation.law.log_prob_of_sizes
        return float(chance(np.append(others, parts)) - chance(np.append(others, parts.sum())))

    @property
    def sizes(self) -> Array:
        return np.bincount(self.labels)

    @property
    def most(self) -> int:
        """One more than the most clusters there can be."""
        return min(len(self.labels), MOST_CLUSTERS) + 1

    def seating_weights(self) -> tuple[Array, Array]:
        """The restaurant's log2 weights: of a cluster by its size, of a new one by the others."""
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

    def check(self) -> None:
        require_indices(self.labels, self.most)


def joined(found: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """One result from those of several blocks: sums, and last something for each row."""
    *sums, marks = zip(*found, strict=True)
    return *map(added, sums), np.concatenate(marks)


def without_gaps(labels: Array, sizes: Array) -> Array:
    """Labels renumbered past the empty clusters."""
    if sizes.all():
        return labels
    return np.asarray((np.cumsum(sizes > 0) - 1).astype(labels.dtype)[labels])


def split_or_merge(chain: Chain) -> None:
    """Split the cluster of a random row, or merge those of two. Keeps `chain.stats` true."""
    rng, labels, n = chain.rng, chain.labels, len(chain.labels)
    family, stats = chain.family, chain.stats
    a, b = np.sort(labels[rng.integers(n, size=2)]).tolist()
    threshold = -rng.standard_exponential()

    def odds(halves: Array, parts: Array) -> float:
        """Of the split state's evidence against the merged one's, and of picking each move."""
        evidence = family.log_evidence(np.vstack((halves, halves.sum(axis=0))))
        picks = math.log(2 * parts[0] * parts[1] / (n * parts.sum()))
        return float(evidence[0] + evidence[1] - evidence[2] + picks)

    if rng.random() < 0.5:
        a = int(labels[rng.integers(n)])
        own = labels == a
        halves, log_chance, side = _divided(chain, chain.whole.where(own))
        if (parts := np.bincount(side, minlength=2)).all():
            prior, follow = chain.split_odds(a, moving := np.flatnonzero(own)[side])
            if odds(halves, parts) + prior - log_chance > threshold:
                follow()
                labels[moving] = len(stats)
                chain.stats = np.vstack((stats, halves[1]))
                chain.stats[a] = halves[0]
    elif a != b:
        prior, follow = chain.merge_odds(a, b)
        against = odds(stats[[a, b]], chain.sizes[[a, b]]) + prior
        if -against > threshold:  # most merges fail here, without a look at the rows
            own = (labels == a) | (labels == b)
            rows = replace(chain.whole.where(own), marks=labels[own] == b)
            if _divided(chain, rows)[1] - against > threshold:
                follow()
                labels[own] = a
                labels -= labels > b
                chain.stats = np.delete(stats, b, axis=0)
                chain.stats[a] += stats[b]


def _launch(chain: Chain, rows: Rows) -> tuple[Array, float]:
    """Two components, and the log odds of the second before a row is seen."""
    family, rng = chain.family, chain.rng
    sample = rows.subset(
        rng.permutation(len(rows))
        if len(rows) <= heuristics.LAUNCH_ROWS
        else rng.integers(len(rows), size=heuristics.LAUNCH_ROWS)
    )
    values, weights = sample.read(slice(None))
    view = family.proposal_embeddings(values)[rng.integers(-1, 1)]
    stats = partition_stats(family, sample, cut(view, weights, 2, rng))
    if len(stats) < 2:
        return family.expect(stats[[0, 0]]), 0.0
    tiles = list(sample.tiles(slice(0, len(sample)), family.cost, 2))
    for _ in range(heuristics.LAUNCH_PASSES):
        stats = local_step(family, family.expect(stats), digamma(stats[:, 0] + 1), tiles)[0]
    return family.expect(stats), math.log((stats[1, 0] + 1) / (stats[0, 0] + 1))


def _divided(chain: Chain, rows: Rows) -> tuple[Array, float, Array]:
    """The statistics of two halves, the log chance of dividing the rows so, and each row's side.

    The sides are the rows' marks, and else are drawn. The chance is for either naming of them.
    """
    (components, offset), family, power = _launch(chain, rows), chain.family, rows.power
    seed = int(chain.rng.integers(2**63))

    def visit(tiles: Iterator[Tile]) -> tuple[Array, Array, Array]:
        halves, sums, sides, rng = np.zeros_like(components), np.zeros(3), [], None
        for tile in tiles:
            scores = family.log_likelihood(components, terms := family.expand(tile.values))
            leans = (power * (scores[1] - scores[0]) + offset)[: len(tile)]
            magnitude, side = np.abs(leans), tile.marks
            odds = np.exp(-np.minimum(magnitude, 50.0))
            if side is None:
                rng = rng or generator_at(seed, tile.span.start)
                side = (leans > 0) != (rng.random(len(tile)) * (1 + odds) < odds)
                halves += add_up(family, terms, side.astype(np.intp), tile.weights, 2)
            sums += np.log1p(odds).sum(), magnitude @ ((leans > 0) != side), magnitude.sum()
            sides.append(side)
        return halves, sums, np.concatenate(sides)

    halves, (norm, against, total), side = joined(rows.map(visit, family.cost, 2, joined))
    return halves, float(np.logaddexp(-against, against - total) - norm), side
