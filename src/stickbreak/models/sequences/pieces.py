"""What every kind of segmentation gives: labelled rows, and a tree over its finest states."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from stickbreak.engine.tree import Links, Tree, parts
from stickbreak.numerics.arrays import Array

Loss = Callable[[Array, int], Array]
"""From the group of each thing and one group, the nats lost by joining that to each group."""


class Labelling(NamedTuple):
    """Each has something for each row."""

    leaves: Array
    chances: Array
    """That a new state begins at the row."""
    doubts: Array | None = None
    """The chance that the row is in another state, if the model knows it."""


class Changes(NamedTuple):
    probability: Array
    earliest: Array
    latest: Array


def pooling_loss(stats: Array, log_evidence: Callable[[Array], Array]) -> Loss:
    """For things with additive statistics."""

    def loss(groups: Array, k: int) -> Array:
        sums = np.zeros_like(stats)
        np.add.at(sums, groups, stats)
        alone = log_evidence(sums)
        return np.asarray(alone + alone[k] - log_evidence(sums + sums[k]))

    return loss


def under_restaurant(loss: Loss) -> Loss:
    """Less what a Chinese restaurant process gains, or many like things would sort by chance."""

    def found(groups: Array, k: int) -> Array:
        sizes = np.maximum(np.bincount(groups, minlength=len(groups)), 1)
        return np.asarray(loss(groups, k) + betaln(sizes, sizes[k]))

    return found


def agglomerate(loss: Loss, apart: Array, enough: float) -> tuple[Array, Links, Links]:
    """Groups of things, the links within groups, and those between, all by least loss.

    Things join while that loses less than `enough`, unless they are to stay `apart` (a matrix).
    """
    n, apart = len(apart), apart.copy()
    groups, pairs, heights, inside = np.arange(n), np.zeros((n - 1, 2), int), np.zeros(n - 1), 0
    losses = np.array([loss(groups, k) for k in range(n)]) + np.diag(np.full(n, np.inf))
    for step in range(n - 1):
        allowed = np.where(apart, np.inf, losses)
        inside += (within := inside == step and allowed.min() < enough)
        a, b = pairs[step] = np.unravel_index((allowed if within else losses).argmin(), (n, n))
        heights[step], groups[groups == b] = losses[a, b], a
        apart[a] = apart[:, a] = apart[a] | apart[b]
        others = (groups == np.arange(n)) & (groups != a)
        losses[a] = losses[:, a] = np.where(others, loss(groups, int(a)), np.inf)
        losses[b] = losses[:, b] = np.inf
    states, heights = parts(n, pairs[:inside]), np.arcsinh(heights)
    rising = [np.maximum.accumulate(part) for part in np.split(heights, [inside])]
    return states, Links(pairs[:inside], rising[0]), Links(states[pairs[inside:]], rising[1])


def tree_of_segments(
    merged: tuple[Array, Links, Links], starts: Array, cuts: Array, gains: Array
) -> tuple[Tree, Array]:
    """The tree over the `merged` segments with further `cuts`, and the start of each leaf."""
    (states, within, between), leaves = merged, np.union1d(starts, cuts)
    firsts, rights = np.searchsorted(leaves, starts), np.searchsorted(leaves, cuts)[::-1]
    pairs = np.vstack((np.column_stack((rights - 1, rights)), firsts[within.pairs]))
    links = Links(pairs, np.append(np.arcsinh(gains)[::-1], within.heights))
    return Tree.around(states[np.searchsorted(starts, leaves, "right") - 1], links, between), leaves


def changes_at(points: Array, bounds: Array, rows: Array, chances: Array) -> Changes:
    """For each of `points`: the changes expected nearer to it than to any other, up to one.

    Its interval is the shortest around it that holds 90% of that. `bounds` are the ends of the
    sequences, and `chances` are those of a change at the rising `rows`.
    """
    sums = np.append(0, np.cumsum(chances, dtype=float))
    low, high, before, after = sums[
        np.searchsorted(rows, [*_reaches(points, bounds), points, points + 1])
    ]
    held = 0.9 * np.minimum(high - low, 1)
    firsts = np.clip(np.linspace(np.minimum(after - held, before), before, 19), low, high - held)
    places = np.searchsorted(sums, [firsts + 1e-9, firsts + held - 1e-9]) - 1
    ends = np.where(held > 1e-6, np.append(rows, 0)[places], points)
    ends = np.array([np.minimum(ends[0], points), np.maximum(ends[1], points)])
    earliest, latest = ends[:, (ends[1] - ends[0]).argmin(axis=0), np.arange(len(points))]
    return Changes(held / 0.9, earliest, latest)


def _reaches(points: Array, bounds: Array) -> tuple[Array, Array]:
    edges = np.union1d(points, bounds)
    at = np.searchsorted(edges, points)
    before, after = edges[at - 1], edges[at + 1]
    firsts = np.where(np.isin(before, bounds), before, (before + points) // 2 + 1)
    return firsts, np.where(np.isin(after, bounds), after, (points + after) // 2 + 1)


def doubts_of(states: Array, chances: Array, bounds: Array) -> Array:
    """The chance that the nearest change lies on the other side of each row."""
    points = np.setdiff1d(np.flatnonzero(np.diff(states)) + 1, bounds)
    doubts, sums = np.zeros(len(states)), np.append(0, np.cumsum(chances))
    for point, first, stop in zip(points, *_reaches(points, bounds), strict=True):
        passed = (sums[first + 1 : stop + 1] - sums[first]) / max(sums[stop] - sums[first], 1e-300)
        doubts[first:stop] = np.where(np.arange(first, stop) < point, passed, 1 - passed)
    return doubts.clip(0, 1)
