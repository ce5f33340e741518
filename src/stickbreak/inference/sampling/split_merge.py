"""An exact split-merge move that works on tiles, for large data and any conjugate family.

Two components are fitted to a sample of the rows concerned, in a way that does not depend on how
those rows are divided now. A split sends each row to one of the two, independently. A merge is
weighed by the chance that such a split would undo it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import digamma

from stickbreak.data.rows import Rows, Tile, generator_at
from stickbreak.inference.posterior import partition_stats, sweep
from stickbreak.inference.sampling.chain import Chain, add_up, joined
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut

_LAUNCH_ROWS = 1024
_LAUNCH_PASSES = 6


def split_or_merge(chain: Chain) -> None:
    """Split the cluster of a random row, or merge those of two. Keeps `chain.stats` true."""
    rng, labels, n = chain.rng, chain.labels, len(chain.labels)
    family, law, stats, sizes = chain.family, chain.allocation.law, chain.stats, chain.sizes
    a, b = np.sort(labels[rng.integers(n, size=2)]).tolist()
    threshold = -rng.standard_exponential()

    def odds(halves: Array, parts: Array, others: Array) -> float:
        """Of the split state against the merged one, with the chances of picking each move."""
        evidence = family.log_evidence(np.vstack((halves, halves.sum(axis=0))))
        prior = law.log_prob_of_sizes(np.append(others, parts))
        prior -= law.log_prob_of_sizes(np.append(others, parts.sum()))
        picks = math.log(2 * parts[0] * parts[1] / (n * parts.sum()))
        return float(evidence[0] + evidence[1] - evidence[2] + prior + picks)

    if rng.random() < 0.5:
        a = int(labels[rng.integers(n)])
        own = labels == a
        halves, log_chance, side = _divided(chain, chain.whole.where(own))
        parts = np.bincount(side, minlength=2)
        if parts.all() and odds(halves, parts, np.delete(sizes, a)) - log_chance > threshold:
            labels[np.flatnonzero(own)[side]] = len(stats)
            chain.stats = np.vstack((stats, halves[1]))
            chain.stats[a] = halves[0]
    elif a != b:
        against = odds(stats[[a, b]], sizes[[a, b]], np.delete(sizes, [a, b]))
        if -against > threshold:  # most merges fail here, without a look at the rows
            own = (labels == a) | (labels == b)
            rows = replace(chain.whole.where(own), marks=labels[own] == b)
            if _divided(chain, rows)[1] - against > threshold:
                labels[own] = a
                labels -= labels > b
                chain.stats = np.delete(stats, b, axis=0)
                chain.stats[a] += stats[b]


def _launch(chain: Chain, rows: Rows) -> tuple[Array, float]:
    """Two components, and the log odds of the second before a row is seen."""
    family, rng = chain.family, chain.rng
    sample = rows.subset(
        rng.permutation(len(rows))
        if len(rows) <= _LAUNCH_ROWS
        else rng.integers(len(rows), size=_LAUNCH_ROWS)
    )
    values, weights = sample.read(slice(None))
    view = family.views(values)[rng.integers(-1, 1)]
    stats = partition_stats(family, sample, cut(view, weights, 2, rng))
    if len(stats) < 2:
        return family.expect(stats[[0, 0]]), 0.0
    tiles = list(sample.tiles(slice(0, len(sample)), family.cost, 2))
    for _ in range(_LAUNCH_PASSES):
        stats = sweep(family, family.expect(stats), digamma(stats[:, 0] + 1), tiles)[0]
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
