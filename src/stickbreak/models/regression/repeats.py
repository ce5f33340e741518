"""Rows that are copies of others, which would pass for proof that there is no noise."""

import numpy as np
from scipy.spatial import KDTree

from stickbreak.kernels.heuristics import spreads
from stickbreak.models.regression import heuristics as tuned
from stickbreak.numerics.arrays import Array


def originals(X: Array, y: Array) -> Array:
    """The numbers of the rows, less repeats of a row and its target, if those are no accident.

    They are none if rows with equal inputs share a target far more often than neighbours do.
    """
    everything = np.arange(len(y))
    _, firsts, places = np.unique(_keys(X), return_index=True, return_inverse=True)
    if len(firsts) == len(y) or len(firsts) < tuned.DISTINCT_ROWS:
        return everything
    kept = np.unique(places * len(y) + np.unique(y, return_inverse=True)[1], return_index=True)[1]
    later = np.setdiff1d(everything, firsts)
    same = y[later] == y[firsts[places[later]]]
    repeated = firsts[np.unique(places[later])]
    same = (
        np.bincount(places[later], same)[places[repeated]]
        / np.bincount(places[later])[places[repeated]]
    )
    asked = repeated[:: 1 + len(repeated) // tuned.ASKED_ROWS]
    scales = spreads(X)
    near = KDTree(X[firsts] / scales).query(X[asked] / scales, 2)[1][:, 1]
    alike = y[asked] == y[firsts[near]]
    copied = _odds(same) > tuned.COPY_ODDS * _odds(alike)
    return np.sort(kept) if copied else everything


def _keys(X: Array) -> Array:
    """Each row as one value, which equal rows share."""
    if X.shape[1] == 1:
        return X[:, 0]
    return np.ascontiguousarray(X + 0.0).view(f"V{8 * X.shape[1]}")[:, 0]


def _odds(hits: Array) -> float:
    return float((hits.sum() + 0.5) / (len(hits) - hits.sum() + 0.5))
