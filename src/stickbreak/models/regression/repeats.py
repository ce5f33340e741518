"""Rows that are copies of others, which would pass for proof that there is no noise."""

import numpy as np
from scipy.spatial import KDTree

from stickbreak.kernels.heuristics import spreads
from stickbreak.models.regression import heuristics as tuned
from stickbreak.numerics.arrays import Array


def originals(X: Array, y: Array) -> Array:
    """The numbers of the rows, less repeats of a row and its target, if those are no accident.

    They are none if rows with equal inputs share a target far more often than neighbours do. Where
    targets often tie anyway, as classes do, equal inputs must also nearly always share one, and be
    too varied to meet by chance: in a table of a few categories, every row is evidence.
    """
    everything, X = np.arange(len(y)), _snapped(X, y)
    _, firsts, cells = np.unique(_keys(X), return_index=True, return_inverse=True)
    if len(firsts) == len(y) or len(firsts) < tuned.DISTINCT_ROWS:
        return everything
    sizes = np.bincount(cells)
    repeated = np.flatnonzero(sizes > 1)
    same = (np.bincount(cells, y == y[firsts[cells]]) - 1)[repeated] / (sizes[repeated] - 1)
    if _tie_chance(y[firsts]) > tuned.RARE_TIES:
        by_chance = np.prod([_tie_chance(x) for x in X[firsts].T])
        if same.mean() < tuned.COPY_SHARE or by_chance > tuned.RARE_TIES * _tie_chance(cells):
            return everything
    asked = firsts[repeated[:: 1 + len(repeated) // tuned.ASKED_ROWS]]
    scales = spreads(X)
    near = KDTree(X[firsts] / scales).query(X[asked] / scales, 2)[1][:, 1]
    if _odds(same) <= tuned.COPY_ODDS * _odds(y[asked] == y[firsts[near]]):
        return everything
    pairs = cells * len(y) + np.unique(y, return_inverse=True)[1]
    return np.sort(np.unique(pairs, return_index=True)[1])


def _snapped(X: Array, y: Array) -> Array:
    """Where nearly all rows that share a target differ only by rounding, with that undone."""
    _, firsts, groups = np.unique(y, return_index=True, return_inverse=True)
    later = np.flatnonzero(firsts[groups] != np.arange(len(y)))
    if not len(later) or len(firsts) < tuned.DISTINCT_ROWS:
        return X
    sources = firsts[groups[later]]
    near = (np.abs(X[later] - X[sources]) < tuned.ROUNDING * spreads(X)).all(axis=1)
    if near.mean() < tuned.COPY_SHARE:
        return X
    X = X.copy()
    X[later[near]] = X[sources[near]]
    return X


def _tie_chance(values: Array) -> float:
    """That two different rows have the same value."""
    counts, n = np.unique(values, return_counts=True)[1], len(values)
    return float(counts @ (counts - 1) / (n * (n - 1)))


def _keys(X: Array) -> Array:
    """Each row as one value, which equal rows share."""
    if X.shape[1] == 1:
        return X[:, 0]
    return np.ascontiguousarray(X + 0.0).view(f"V{8 * X.shape[1]}")[:, 0]


def _odds(hits: Array) -> float:
    return float((hits.sum() + 0.5) / (len(hits) - hits.sum() + 0.5))
