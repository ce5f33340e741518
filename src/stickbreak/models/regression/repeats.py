"""Rows that are copies of others, which would pass for proof that there is no noise.

A copy shares its original's noise. `originals` finds exact ones. For others, `sources` names the
suspects, which honest replicates and smooth functions also are. A fit without the suspects then
tells them apart: only a copy repeats its source's residual.
"""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from stickbreak.kernels.heuristics import spreads
from stickbreak.kernels.tabular import squared_distances
from stickbreak.models.regression import heuristics as tuned
from stickbreak.numerics.arrays import Array

_NO_PAIRS = np.zeros((2, 0), int)


def originals(X: Array, y: Array) -> Array:
    """The numbers of the rows, less repeats of a row and its target, if those are no accident."""
    return np.delete(np.arange(len(y)), _repeated(X, y, strict=False)[0])


def sources(X: Array, y: Array, owners: Array) -> Array:
    """For each row, the first of the rows that nearly repeat it, which is mostly itself.

    Features with one of the `owners` are one column.
    """
    n, starts = len(y), np.unique(owners, return_index=True)[1]
    points = X / spreads(X)
    points -= np.median(_spaced(points), axis=0)
    pairs = np.hstack([_tied(points, y, starts), _clumped(points, y), _but_one(X, y, starts)])
    if not pairs.size:
        return np.arange(n)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (n, n))
    groups = connected_components(graph, directed=False)[1]
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    # Classes also agree where one of them is sure, and a few copies do them little harm.
    telling = _tie_chance(y[firsts]) <= tuned.RARE_TIES or _mostly(sizes[groups] > 1)
    return firsts[groups] if telling and _are_sources(X[firsts]) else np.arange(n)


def share_noise(own: Array, of_sources: Array) -> bool:
    """From the residuals of suspects and of their sources, in a fit that left the suspects out.

    The error on a new row is independent of every fitted one's, unless their noise is shared.
    """
    return bool(np.median(np.abs(own - of_sources)) < tuned.UNSHARED * np.median(np.abs(own)))


def _repeated(X: Array, y: Array, strict: bool) -> Array:
    """Pairs of a repeat and its first row, if equal inputs share a target far more than neighbours.

    If `strict`, or where targets often tie anyway, as classes do, equal inputs must also nearly
    always share one, and be too varied to meet by chance: among a few categories, each row counts.
    """
    _, firsts, cells = np.unique(_keys(X), return_index=True, return_inverse=True)
    if len(firsts) == len(y) or not _are_sources(X[firsts]):
        return _NO_PAIRS
    sizes = np.bincount(cells)
    repeated = np.flatnonzero(sizes > 1)
    same = (np.bincount(cells, y == y[firsts[cells]]) - 1)[repeated] / (sizes[repeated] - 1)
    if strict or _tie_chance(y[firsts]) > tuned.RARE_TIES:
        chances = map(_tie_chance, X[firsts].T)
        if same.mean() < tuned.COPY_SHARE or math.prod(chances) > tuned.RARE_TIES * _tie_chance(
            cells
        ):
            return _NO_PAIRS
    asked, scales = firsts[_spaced(repeated)], spreads(X)
    near = KDTree(X[firsts] / scales).query(X[asked] / scales, 2)[1][:, 1]
    if not _far_more(same, y[asked] == y[firsts[near]]):
        return _NO_PAIRS
    both = cells * len(y) + np.unique(y, return_inverse=True)[1]
    _, firsts, groups = np.unique(both, return_index=True, return_inverse=True)
    later = np.delete(np.arange(len(y)), firsts)
    return np.array([later, firsts[groups[later]]])


def _but_one(X: Array, y: Array, starts: Array) -> Array:
    """Pairs that repeat in all columns but one, which is that whose loss joins most rows."""
    if len(starts) == 1:
        return _NO_PAIRS
    bits = (X[: tuned.ASKED_PAIRS // len(starts)] + 0.0).view(np.uint64)
    bits ^= bits >> 32
    bits *= np.random.default_rng(0).integers(2**63, size=X.shape[1], dtype=np.uint64) | 1
    hashes = np.add.reduceat(bits, starts, axis=1).T
    joined = (np.diff(np.sort(hashes.sum(axis=0) - hashes)) == 0).sum(axis=1)
    if joined.max() - joined.min() < tuned.DISTINCT_ROWS:
        return _NO_PAIRS
    odd = np.split(np.arange(X.shape[1]), starts[1:])[joined.argmax()]
    return _repeated(np.delete(X, odd, axis=1), y, strict=True)


def _tied(points: Array, y: Array, starts: Array) -> Array:
    """Pairs with one target, if most are far more alike than rows whose targets just differ."""
    order = np.random.default_rng(0).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]

    def at_lag(lag: int, tied: bool = True) -> Array:
        pairs = np.column_stack([order[:-lag], order[lag:]])
        return pairs[(y[pairs[:, 0]] == y[pairs[:, 1]]) == tied]

    def compared(pairs: Array) -> tuple[Array, Array]:
        """The log volume of the box between two rows, and whether at most one side is long."""
        sides = np.maximum.reduceat(np.ptp(points[pairs], axis=1), starts, axis=1)
        return np.log(sides + tuned.ROUNDING).sum(axis=1), (sides > tuned.JITTER).sum(axis=1) < 2

    def alike(pairs: Array) -> Array:
        volumes, short = compared(pairs)
        return short & (volumes < usual)

    if not len(same := at_lag(1)) or len(others := at_lag(1, False)) < tuned.DISTINCT_ROWS:
        return _NO_PAIRS
    usual = np.quantile(compared(_spaced(others))[0], tuned.ALIKE)
    if not _mostly(alike(_spaced(same))):
        return _NO_PAIRS
    return np.vstack([each[alike(each)] for each in map(at_lag, range(1, tuned.CLUMP_ROWS))]).T


def _clumped(points: Array, y: Array) -> Array:
    """Pairs within clumps that stand apart, if the targets within most of those nearly agree."""
    n, most = len(y), min(tuned.CLUMP_ROWS, len(y) - 1)
    if n < 2 * tuned.DISTINCT_ROWS or points.shape[1] == 1:  # on a line, chance makes many
        return _NO_PAIRS
    asked = _spaced(np.arange(n), int(np.clip(tuned.ASKED_PAIRS / n, 30, tuned.ASKED_ROWS)))
    parts = np.array_split(asked, min(1 + len(asked) * n // tuned.ASKED_PAIRS, len(asked)))
    near, distances = map(np.vstack, zip(*(_nearest(points, p, most) for p in parts), strict=True))
    gaps = distances[:, 1:] / (distances[:, :-1] + tuned.ROUNDING)
    rows = np.flatnonzero(gaps.max(axis=1) > tuned.CLUMP_GAP)
    if len(rows) < tuned.DISTINCT_ROWS:
        return _NO_PAIRS
    last, own, nearest = gaps[rows].argmax(axis=1), asked[rows], near[rows, 0]
    within, beyond = np.abs(y[own] - y[[nearest, near[rows, last + 1]]])
    close = tuned.AGREEMENT * beyond.mean()
    repeats = (within == 0) & (points[own] == points[nearest]).all(axis=1)  # judged already
    agree = (within < close) & ~repeats
    plain = agree.mean() >= tuned.COPY_SHARE and 2 * len(rows) > len(asked)
    if np.mean(beyond == 0) > tuned.RARE_TIES and not plain:  # as classes agree by chance
        return _NO_PAIRS
    if not (_mostly(agree) and _far_more(agree, beyond < close)):
        return _NO_PAIRS
    reach = tuned.CLUMP_REACH * np.quantile(distances[rows, last][agree], 0.9) + tuned.ROUNDING
    near = KDTree(points).query(points, most, distance_upper_bound=reach)[1]
    pairs = np.array([np.nonzero(near < n)[0], near[near < n]])
    return pairs[:, np.abs(y[pairs[0]] - y[pairs[1]]) < 2 * close]


def _nearest(points: Array, rows: Array, count: int) -> tuple[Array, Array]:
    """The nearest other rows to these, nearest first, and their distances."""
    squares = squared_distances(points[rows], points)
    squares[np.arange(len(rows)), rows] = np.inf
    near = np.argpartition(squares, count - 1, axis=1)[:, :count]
    squares = np.take_along_axis(squares, near, 1).clip(0)
    return np.take_along_axis(near, squares.argsort(axis=1), 1), np.sqrt(np.sort(squares, axis=1))


def _are_sources(rows: Array) -> bool:
    """Not if they are few, or most have a category to themselves, whose effect repeats share."""
    if len(rows) < tuned.DISTINCT_ROWS:
        return False
    odd = rows != np.median(rows[:3], axis=0)
    return bool(odd[:, odd.sum(axis=0) == 1].any(axis=1).mean() <= 0.5)


def _far_more(hits: Array, others: Array) -> bool:
    odds = [(each.sum() + 0.5) / (len(each) - each.sum() + 0.5) for each in (hits, others)]
    return bool(odds[0] > tuned.COPY_ODDS * odds[1])


def _mostly(hits: Array) -> bool:
    return bool(hits.sum() >= tuned.MOSTLY * (len(hits) + 1))


def _spaced(items: Array, most: int = tuned.ASKED_ROWS) -> Array:
    return items[:: 1 + len(items) // most]


def _tie_chance(values: Array) -> float:
    """That two different rows have the same value."""
    counts, n = np.unique(values, return_counts=True)[1], len(values)
    return float(counts @ (counts - 1) / max(n * (n - 1), 1))


def _keys(X: Array) -> Array:
    """Each row as one value, which equal rows share."""
    if X.shape[1] == 1:
        return X[:, 0]
    return np.ascontiguousarray(X + 0.0).view(f"V{8 * X.shape[1]}")[:, 0]
