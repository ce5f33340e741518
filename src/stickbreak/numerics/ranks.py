"""Values replaced by functions of their ranks."""

import numpy as np
from scipy.special import ndtri

from stickbreak.numerics.arrays import Array


def rankits(values: Array, ties: Array) -> Array:
    """The normal quantile of each value's rank in its column. `ties` orders equal values."""
    ranks = np.lexsort((ties, values), axis=0).argsort(axis=0)
    return np.asarray(ndtri((ranks + 0.5) / len(values)))
