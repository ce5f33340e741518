"""Positive hyperparameters: a guarded Newton step, Metropolis steps, and their hyperprior."""

from collections.abc import Callable, Iterable

import numpy as np

from stickbreak.numerics.arrays import Array

LOG_WIDTH = 2.0
_STEP = 0.1


def newton_step(objective: Callable[[Array], Array], values: Array, current: Array) -> Array:
    """For each of `values`, which must not interact, one whose objective is at least `current`.

    It is the best of three on a log scale and of the top of the parabola through them.
    """
    tried = [values, values * np.exp(-_STEP), values * np.exp(_STEP)]
    down, up = objective(tried[1]), objective(tried[2])
    slope, curvature = (up - down) / (2 * _STEP), (2 * current - up - down) / _STEP**2
    tried.append(values * np.exp(slope / np.maximum(curvature, np.abs(slope) / 1.5 + 1e-12)))
    return np.choose(np.argmax([current, down, up, objective(tried[3])], axis=0), tried)


def metropolis_steps(
    log_density: Callable[[Array], Array],
    values: Array,
    sizes: Iterable[float],
    rng: np.random.Generator,
) -> Array:
    """A random-walk step of each size on the logarithms of `values`, whose density is given.

    With a density for each value they move alone, and with one for all, together.
    """
    current = log_density(values)
    for size in sizes:
        found = log_density(tried := values * np.exp(size * rng.standard_normal(values.shape)))
        taken = rng.standard_exponential(np.shape(found)) > current - found
        values, current = np.where(taken, tried, values), np.where(taken, found, current)
    return values


def log_normal(values: Array | float, median: Array | float, width: float = LOG_WIDTH) -> Array:
    """A log-normal hyperprior, as a density of the logarithm and up to a constant."""
    return np.asarray(-0.5 * (np.log(np.divide(values, median)) / width) ** 2)
