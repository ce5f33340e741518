"""Targets so wild that no fit could start from them, such as codes for a missing value."""

import numpy as np
from scipy.spatial import KDTree

from stickbreak.kernels.heuristics import spreads
from stickbreak.models.regression import heuristics as tuned
from stickbreak.numerics.arrays import Array


def gross_outliers(X: Array, y: Array) -> Array:
    """The numbers of a few rows that lie far beyond all the others, and are not a feature of `X`.

    The gap must be wider than the range of the others, by as much as that range is wider than
    their middle 80%. So a long tail, steep growth or a peak with shoulders has no outliers.
    """
    none, middle = np.zeros(0, np.int64), float(np.ptp(np.quantile(y, tuned.MIDDLE)))
    if len(y) < tuned.OUTLIER_ROWS or not middle:
        return none
    order = np.argsort(np.abs(y - np.median(y)), kind="stable")
    ranges = np.maximum.accumulate(y[order]) - np.minimum.accumulate(y[order])
    first = len(y) - max(1, int(tuned.OUTLIER_SHARE * len(y)))
    before = ranges[first - 1 : -1]
    caution = 1 + tuned.CAUTION_ROWS / len(y)
    leaps = np.flatnonzero((ranges[first:] - before) * middle > caution * before**2)
    if not len(leaps):
        return none
    outliers = np.sort(order[first + leaps[0] :])
    # A stuck sensor repeats one value, however its rows lie.
    return none if np.ptp(y[outliers]) and _lie_together(X, outliers) else outliers


def _lie_together(X: Array, outliers: Array) -> bool:
    """Whether one column singles these rows out, or most have another as their nearest."""
    own, others = X[outliers], np.delete(X, outliers, axis=0)
    if ((own.min(axis=0) > others.max(axis=0)) | (own.max(axis=0) < others.min(axis=0))).any():
        return True
    points = X / spreads(X)
    near = KDTree(points).query(points[outliers], 2)[1]
    return bool(np.isin(near, outliers).all(axis=1).mean() > 0.5)
