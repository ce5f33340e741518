"""One step towards the best value of positive hyperparameters."""

from collections.abc import Callable

import numpy as np

from stickbreak.numerics.arrays import Array

_STEP = 0.1


def climbed(height_at: Callable[[Array], Array], values: Array, heights: Array) -> Array:
    """For each of `values`, which must not interact, a value whose height is no lower.

    It is the best of three on a log scale and of the top of the parabola through them.
    """
    tried = [values, values * np.exp(-_STEP), values * np.exp(_STEP)]
    down, up = height_at(tried[1]), height_at(tried[2])
    slope, bend = (up - down) / (2 * _STEP), (2 * heights - up - down) / _STEP**2
    tried.append(values * np.exp(slope / np.maximum(bend, np.abs(slope) / 1.5 + 1e-12)))
    return np.choose(np.argmax([heights, down, up, height_at(tried[3])], axis=0), tried)


def log_normal(values: Array | float, median: float, width: float = 2.0) -> Array:
    """A log-normal hyperprior, as a density of the logarithm and up to a constant."""
    return np.asarray(-0.5 * (np.log(np.divide(values, median)) / width) ** 2)
