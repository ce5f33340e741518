"""Gamma, Dirichlet and beta draws as logarithms.

About half of all Gamma(0.001) draws round to zero. Their logarithms are ordinary numbers.
"""

import numpy as np
from numpy.typing import ArrayLike

from stickbreak.numerics.arrays import Array


def log_gamma(shape: ArrayLike, rng: np.random.Generator) -> Array:
    """The log of a Gamma(shape, 1) draw for each entry. Shape zero gives minus infinity."""
    shape = np.asarray(shape, float)
    # Gamma(a) is Gamma(a + 1) times a uniform to the power 1 / a.
    with np.errstate(divide="ignore", over="ignore"):
        shrink = rng.standard_exponential(shape.shape) / shape
    return np.log(rng.standard_gamma(shape + 1.0)) - shrink


def log_dirichlet(alphas: ArrayLike, rng: np.random.Generator) -> Array:
    """The log of a Dirichlet draw along the last axis."""
    logs = log_gamma(alphas, rng)
    logs -= logs.max(axis=-1, keepdims=True)
    return logs - np.log(np.exp(logs).sum(axis=-1, keepdims=True))


def log_beta(a: ArrayLike, b: ArrayLike, rng: np.random.Generator) -> tuple[Array, Array]:
    """The logs of Beta(a, b) draws, and of one minus each."""
    logs = log_dirichlet(np.stack(np.broadcast_arrays(a, b), axis=-1), rng)
    return logs[..., 0], logs[..., 1]


def log_sticks(a: ArrayLike, b: ArrayLike, rng: np.random.Generator) -> Array:
    """The log pieces of a stick broken at Beta(a_k, b_k) fractions and, last, of what is left."""
    taken, left = log_beta(a, b, rng)
    return np.append(taken, 0.0) + np.append(0.0, left.cumsum())
