"""The posterior over change points of a product partition model (Fearnhead, 2006).

    p(segments | rows) ~ product over segments of exp(score(first, stop) + log odds of a change)

Changes lie at edges 0 < e < n of n cells. One forward and one backward recursion give the chance of
a change at every edge. They are exact up to `most_alive` cells. Beyond, the starts that are least
likely to begin the present segment are forgotten, which keeps the cost linear.
"""

import heapq
import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import vector_kernel
from stickbreak.numerics.pool import give_way

Score = Callable[[Array, Array], Array]
"""From edges that begin and edges that end segments, the (firsts, stops) log weights of those.

Where a stop is not after the first, any number will do."""

_BLOCK = 64  # stops that are scored at a time
_FINER = 25  # edges in place of the three around a change


class Partition(NamedTuple):
    edges: Array
    """Of the most probable segments, from 0 to n."""
    chances: Array
    """Of a change at each edge. They are 0 at both ends."""
    log_evidence: float


def posterior(score: Score, log_odds: Array, widths: Array, most_alive: int = 640) -> Partition:
    """`log_odds` has the prior of a change at each edge, the two ends included but ignored.

    An edge stands for `widths` places in sums, and for one in the most probable segments.
    """
    n = len(log_odds) - 1
    log_odds, log_widths = (np.r_[0.0, each[1:-1], 0.0] for each in (log_odds, np.log(widths)))
    (before, best), sources = np.zeros((2, n + 1)), np.zeros(n + 1, np.int64)
    alive, blocks = np.zeros(1, np.int64), []
    for first in range(1, n + 1, _BLOCK):
        give_way()
        stops = np.arange(first, min(first + _BLOCK, n + 1))
        alive = np.append(alive, stops)
        weights = score(alive, stops) + (log_odds + log_widths)[stops]
        _forward(weights, alive, stops, log_widths, before, best, sources)
        blocks.append((alive, stops, weights))
        if len(alive) > most_alive:
            merits = before[alive] + weights[:, -1]
            merits[-most_alive // 4 :] = np.inf  # the youngest have had no time to prove themselves
            alive = np.sort(alive[np.argsort(merits, kind="stable")[-most_alive:]])
    after = np.append(np.full(n, -np.inf), 0.0)
    for alive, stops, weights in reversed(blocks):
        _backward(weights, alive, stops, after)
    chances = np.exp(np.minimum(before + after - before[n], 0.0))
    chances[[0, n]], edges = 0.0, [n]
    while edges[-1]:
        edges.append(sources[edges[-1]])
    return Partition(np.array(edges[::-1]), chances, float(before[n]))


@vector_kernel
def _forward(
    weights: Array,
    firsts: Array,
    stops: Array,
    log_widths: Array,
    before: Array,
    best: Array,
    sources: Array,
) -> None:
    for j, stop in enumerate(stops):
        count, top, whole = len(firsts) - len(stops) + j, -math.inf, 0.0
        best[stop] = -math.inf
        for i in range(count):
            top = max(top, before[firsts[i]] + weights[i, j])
            if best[firsts[i]] + weights[i, j] > best[stop]:
                best[stop], sources[stop] = best[firsts[i]] + weights[i, j], firsts[i]
        best[stop] -= log_widths[stop]
        for i in range(count if top > -math.inf else 0):
            whole += math.exp(before[firsts[i]] + weights[i, j] - top)
        before[stop] = top + np.log(whole)


@vector_kernel
def _backward(weights: Array, firsts: Array, stops: Array, after: Array) -> None:
    for j in range(len(stops) - 1, -1, -1):
        for i in range(len(firsts) - len(stops) + j):
            after[firsts[i]] = np.logaddexp(after[firsts[i]], weights[i, j] + after[stops[j]])


class Located(NamedTuple):
    """A posterior over the rows of a series, found on a grid."""

    grid: Array
    score: Score
    """For the edges of the grid."""
    partition: Partition

    @property
    def rows(self) -> Array:
        """Those at which the most probable segments begin, and the end."""
        return self.grid[self.partition.edges]

    @property
    def chances(self) -> Array:
        """Of a change at each row. That of an edge is shared by the rows nearest to it."""
        sizes = _widths(self.grid)
        found = np.repeat(self.partition.chances / sizes, sizes)[:-1]
        return np.asarray(found)


def _widths(grid: Array) -> Array:
    return np.diff(np.r_[0, (grid[:-1] + grid[1:]) // 2 + 1, grid[-1] + 1])


def even_grid(n: int, cells: int) -> Array:
    return np.linspace(0, n, min(n, cells) + 1).round().astype(int)


def located(
    scorer: Callable[[Array], Score],
    grid: Array,
    log_odds: Callable[[Array], Array],
    passes: int,
    grain: int = 1,
) -> Located:
    """The posterior on `grid`, which each further pass makes finer around the changes found.

    In the chances, `grain` rows count as one place for a change.
    """
    for _ in range(passes):
        score, alive = scorer(grid), 640 if len(grid) < 1500 else 128
        found = Located(grid, score, posterior(score, log_odds(grid), _widths(grid) / grain, alive))
        changes = found.partition.edges[1:-1]
        finer = np.linspace(grid[changes - 1], grid[changes + 1], _FINER).round().astype(int)
        if len(grid := np.union1d(grid, finer)) == len(found.grid):
            break
    return found


def further_cuts(score: Score, edges: Array, count: int) -> tuple[Array, Array]:
    """Up to `count` more edges, each the best cut of any segment so far, and what each gains."""
    waiting, found = list[tuple[float, int, int, int]](), list[tuple[int, float]]()

    def offer(first: int, stop: int) -> None:
        if stop - first > 1:
            inner, ends = np.arange(first + 1, stop + 1), np.array([first, stop])
            left, right = score(ends[:1], inner)[0], score(inner[:-1], ends[1:])[:, 0]
            if (gains := left[:-1] + right - left[-1]).max() > -np.inf:
                heapq.heappush(waiting, (-gains.max(), first, inner[gains.argmax()], stop))

    for first, stop in pairwise(edges.tolist()):
        offer(first, stop)
    while waiting and len(found) < count:
        loss, first, cut, stop = heapq.heappop(waiting)
        found.append((cut, -loss))
        offer(first, cut)
        offer(cut, stop)
    cuts, gains = np.reshape(found, (-1, 2)).T
    return cuts.astype(int), np.minimum.accumulate(gains)
