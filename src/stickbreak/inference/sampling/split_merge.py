"""An exact split-merge move that works on tiles, for large data and any conjugate family.

Two components are fitted to a sample of the rows concerned, in a way that does not depend on how
those rows are divided now. A split sends each row to one of the two, independently. A merge is
weighed by the chance that such a split would undo it.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import digamma

from stickbreak.data.rows import Rows, Tile
from stickbreak.inference.posterior import partition_stats, sweep
from stickbreak.inference.sampling.chain import Chain, label_stats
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
        index = np.flatnonzero(labels == a)
        rows = chain.whole.subset(index)
        leans = _leans(chain, rows)
        side = rng.logistic(size=len(index)) < leans
        parts = np.bincount(side, minlength=2)
        if parts.all():
            halves = label_stats(family, rows, side.astype(np.intp), 2)
            if odds(halves, parts, np.delete(sizes, a)) - _log_chance(leans, side) > threshold:
                labels[index[side]] = len(stats)
                chain.stats = np.vstack((stats, halves[1]))
                chain.stats[a] = halves[0]
    elif a != b:
        against = odds(stats[[a, b]], sizes[[a, b]], np.delete(sizes, [a, b]))
        if -against > threshold:  # most merges fail here, without a look at the rows
            index = np.flatnonzero((labels == a) | (labels == b))
            leans = _leans(chain, chain.whole.subset(index))
            if _log_chance(leans, labels[index] == b) - against > threshold:
                labels[index] = a
                labels -= labels > b
                chain.stats = np.delete(stats, b, axis=0)
                chain.stats[a] += stats[b]


def _leans(chain: Chain, rows: Rows) -> Array:
    """Each row's log odds of going to the second of two components."""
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
        return np.zeros(len(rows))
    tiles = list(sample.tiles(slice(0, len(sample)), family.cost, 2))
    for _ in range(_LAUNCH_PASSES):
        stats = sweep(family, family.expect(stats), digamma(stats[:, 0] + 1), tiles)[0]
    components, offset = family.expect(stats), math.log((stats[1, 0] + 1) / (stats[0, 0] + 1))
    leans = np.empty(len(rows))

    def visit(tiles: Iterator[Tile]) -> None:
        for tile in tiles:
            scores = family.log_likelihood(components, family.expand(tile.values))
            leans[tile.span] = (rows.power * (scores[1] - scores[0]) + offset)[: len(tile)]

    for _ in rows.map(visit, family.cost, 2):
        pass
    return leans


def _log_chance(leans: Array, side: Array) -> float:
    """Of dividing the rows so, whichever half is called which."""
    magnitude = np.abs(leans)
    base = -np.log1p(np.exp(-np.minimum(magnitude, 50.0))).sum()
    against = magnitude @ ((leans > 0) != side)
    return float(base + np.logaddexp(-against, against - magnitude.sum()))
