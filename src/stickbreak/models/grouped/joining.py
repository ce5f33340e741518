"""Joining a grouped mixture's components into clusters.

Two components are one cluster if they lie in one cluster of the pooled rows, and the groups use
them alike. The test of that is Pearson's, with Haldane's variance for small groups, on labels that
were given without a look at the groups.
"""

from collections.abc import Iterable

import numpy as np

from stickbreak.families.base import Family
from stickbreak.models.grouped import heuristics
from stickbreak.numerics.arrays import Array


def crossed(first: Array, second: Array, shape: tuple[int, int], blocks: Iterable[slice]) -> Array:
    """The table of two labellings."""
    table = np.zeros(shape)
    for block in blocks:
        np.add.at(table, (first[block], second[block]), 1.0)
    return table


def used_unlike(first: Array, second: Array) -> bool:
    """Whether groups differ, clearly and more than slightly, in their counts of two clusters."""
    if min(first.sum(), second.sum()) < heuristics.LEAST_ROWS:
        return False
    present = np.flatnonzero(first + second)
    own, sizes = first[present], (first + second)[present]
    share, dof = own.sum() / sizes.sum(), len(sizes) - 1
    spread = share * (1 - share)
    excess = ((own - share * sizes) ** 2 / sizes).sum() / spread - dof
    variance = max(2 * dof + (1 / spread - 6) * (1 / sizes).sum(), 1.0)
    return bool(excess > max(heuristics.CLEAR * variance**0.5, heuristics.SLIGHT * sizes.sum()))


def joined(family: Family, stats: Array, homes: Array, counts: Array) -> Array:
    """For each component, the one that stands for its cluster. The most alike are tried first.

    `homes` are their clusters in the pooled rows, and `counts` is (components, groups).
    """
    alone, pairs = family.log_evidence(stats), []
    for a in range(len(stats)):
        if len(others := np.flatnonzero(homes[:a] == homes[a])):
            losses = alone[a] + alone[others] - family.log_evidence(stats[a] + stats[others])
            pairs += [(loss, a, b) for loss, b in zip(losses, others.tolist(), strict=True)]
    clusters, counts = np.arange(len(stats)), counts.copy()
    for _, a, b in sorted(pairs):
        a, b = clusters[a], clusters[b]
        if a != b and not used_unlike(counts[a], counts[b]):
            clusters[clusters == b] = a
            counts[a] += counts[b]
    return clusters
