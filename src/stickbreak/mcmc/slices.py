"""Slice sampling by stepping out and shrinking (Neal, 2003), along adapted directions."""

from collections.abc import Callable

import numpy as np

from stickbreak.mcmc.warmup import reshaped, windows
from stickbreak.numerics.arrays import Array

_WIDTH = 4.0  # in standard deviations
_MOST_STEPS = 64


def step(
    density: Callable[[Array], float],
    x: Array,
    current: float,
    way: Array,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """A new point on the line through `x` along `way`, and its log density."""
    level, low = current - rng.standard_exponential(), -rng.random()
    high, left = low + 1, int(_MOST_STEPS * rng.random())
    right = _MOST_STEPS - 1 - left
    while left and density(x + low * way) > level:
        low, left = low - 1, left - 1
    while right and density(x + high * way) > level:
        high, right = high + 1, right - 1
    while high - low > 1e-100:
        t = low + (high - low) * rng.random()
        if (found := density(moved := x + t * way)) >= level:
            return moved, found
        low, high = (t, high) if t < 0 else (low, t)
    return x, current


def chain(
    density: Callable[[Array], float],
    start: Array,
    root: Array,
    n_draws: int,
    n_warmup: int,
    rng: np.random.Generator,
) -> Array:
    """Each draw follows a step along each column of `root`, a guess at the covariance's root."""
    x, current = start, density(start)
    for number, length in enumerate(lengths := [*windows(n_warmup), n_draws]):
        path, ways = np.empty((length, len(x))), _WIDTH * root.T
        for i in range(length):
            for way in ways:
                x, current = step(density, x, current, way, rng)
            path[i] = x
        if number < len(lengths) - 2:
            root = reshaped(root, path, length)
    return path
