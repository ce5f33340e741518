"""The best components of rows, and the extremes of columns."""

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel


@kernel
def best_three(scores: Array, offsets: Array) -> tuple[Array, Array]:
    """The top three of `scores` (components, rows) plus `offsets`: indices and values, (3, rows).

    Places that no component fills have index 0 and value minus infinity.
    """
    n_components, n = scores.shape
    indices, values = np.empty((3, n), np.int64), np.empty((3, n))
    for place in range(3):
        for i in range(n):
            indices[place, i], values[place, i] = 0, -np.inf
    for k in range(n_components):
        for i in range(n):
            value, place = scores[k, i] + offsets[k], 2
            if value > values[2, i]:
                while place and value > values[place - 1, i]:
                    values[place, i] = values[place - 1, i]
                    indices[place, i] = indices[place - 1, i]
                    place -= 1
                indices[place, i], values[place, i] = k, value
    return indices, values


@kernel
def extremes(values: Array, weights: Array) -> Array:
    """Over the rows with weight, four facts of each column, (4, columns), that combine by `max`.

    They are minus the least value, the greatest, whether any is not whole, and whether any is NaN.
    """
    n, d = values.shape
    found = np.empty((4, d))
    for a in range(d):
        found[0, a], found[1, a], found[2, a], found[3, a] = -np.inf, -np.inf, 0.0, 0.0
    for i in range(n):
        for a in range(d if weights[i] > 0.0 else 0):
            value = values[i, a]
            if value != value:
                found[3, a] = 1.0
                continue
            found[0, a], found[1, a] = max(found[0, a], -value), max(found[1, a], value)
            if value != np.floor(value):
                found[2, a] = 1.0
    return found


def best(scores: Array, offsets: Array) -> Array:
    """The index of the highest of `scores` (components, rows) plus `offsets`, for each row."""
    return best_three(scores, offsets)[0][0]
