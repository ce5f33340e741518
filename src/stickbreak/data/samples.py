"""Samples of weighted rows that stand for all of them."""

from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.numerics.arrays import Array

_RUN = 500_000  # weights looked at in one go


def draw(
    n: int, weights: Array | None, size: int, rng: np.random.Generator
) -> tuple[Array, Array | float]:
    """About `size` row numbers, drawn in proportion to weight, and one over the chance of each."""
    if n <= size:
        return np.arange(n) if weights is None else np.flatnonzero(weights), 1.0
    if weights is None:
        return np.sort(rng.choice(n, size, replace=False)), n / size
    drawn, total = [], float(weights.sum())
    for start in range(0, n, _RUN):
        chance = weights[start : start + _RUN] * (size / total)
        drawn.append(start + np.flatnonzero(rng.random(len(chance)) < chance))
    index = np.concatenate(drawn)
    return index, np.maximum(1.0, total / size / weights[index])


def merged(values: Any, weights: Array) -> tuple[Any, Array]:
    """The distinct rows in an order of their own, each with the weight of all its copies."""
    keys = values
    if sparse.issparse(values):
        keys = values @ np.random.default_rng(0).random((values.shape[1], 1))
    order = np.argsort(keys[:, 0])
    if not (np.diff(keys[order, 0]) > 0).all():
        order = np.lexsort((np.nansum(keys, axis=1), *keys.T[:32][::-1]))
    keys = np.nan_to_num(keys[order], copy=False, nan=np.inf)
    starts = np.flatnonzero(np.r_[True, (keys[1:] != keys[:-1]).any(axis=1)])
    return values[order[starts]], np.add.reduceat(weights[order], starts)
