"""Gaussian process regression by a Cholesky factor.

Covariances and their gradients are taken a strip of rows at a time, over one triangle. So there is
one n x n array, however many hyperparameters there are.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from stickbreak.kernels.base import Kernel
from stickbreak.kernels.learning import log_values, with_log_values
from stickbreak.numerics import cholesky
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

LOG_TAU = float(np.log(2 * np.pi))


def _strips(n: int) -> Iterator[tuple[int, int]]:
    height = max(32, 32_768 // n)
    return ((top, min(top + height, n)) for top in range(0, n, height))


def factor(kernel: Kernel, X: Array) -> Array:
    """The lower Cholesky factor of the covariance of the rows, noise included."""

    def build() -> Array:
        matrix = np.empty((len(X), len(X)))
        for top, end in _strips(len(X)):
            matrix[top:end, :end] = kernel.cross(X[top:end], X[:end])
        matrix.flat[:: len(X) + 1] += kernel.white
        return matrix

    return cholesky.factor(build)


def pull_back(kernel: Kernel, X: Array, strip: Callable[[int, int], Array]) -> Array:
    """The gradient of `sum(W * K) / 2`, for a symmetric W whose `strip` is [top:end, :end]."""
    sums = []
    for top, end in _strips(len(X)):
        weights = strip(top, end)
        weights[:, top:] *= _halved_triangle(end - top)
        sums.append(kernel.gradient(X[top:end], X[:end], weights, np.trace(weights, top)))
    return np.sum(sums, axis=0)


@functools.lru_cache(16)
def _halved_triangle(n: int) -> Array:
    return np.tri(n) - 0.5 * np.eye(n)


def log_density(lower: Array, whitened: Array, given: int = 0) -> float:
    """Of the targets after the first `given`, conditional on those."""
    rest = whitened[given:]
    return float(
        -0.5 * (rest @ rest + len(rest) * LOG_TAU) - np.log(lower.diagonal()[given:]).sum()
    )


def evidence(kernel: Kernel, X: Array, y: Array, given: int = 0) -> tuple[float, Array]:
    """`log_density`, and its gradient in the log hyperparameters."""
    lower = factor(kernel, X)
    whitened = cholesky.solve(lower, y)
    value, alpha = log_density(lower, whitened, given), cholesky.solve(lower, whitened, True)
    if given:
        # The precision of all rows less that of the given ones has the rank of the others.
        root = cholesky.solve(lower, np.eye(len(y), len(y) - given, -given), True)
        before = alpha - root @ whitened[given:]
        precision = root @ root.T + np.outer(before, before)
    else:
        precision = cholesky.inverse(lower)
    return value, pull_back(
        kernel, X, lambda top, end: alpha[top:end, None] * alpha[:end] - precision[top:end, :end]
    )


def information(kernel: Kernel, X: Array, y: Array, free: Array) -> Array:
    """The mean of the observed and expected information in the `free` log hyperparameters.

    It is half of (dK a)' K^-1 (dK a), for a = K^-1 y. As it only guides steps, differences will do.
    """
    lower, logs = factor(kernel, X), log_values(kernel)
    alpha = cholesky.solve(lower, cholesky.solve(lower, y), True)

    def times_alpha(moved: Kernel) -> Array:
        product = moved.white * alpha
        for top, end in _strips(len(X)):
            strip = moved.cross(X[top:end], X[:end])
            product[top:end] += strip @ alpha[:end]
            product[:top] += alpha[top:end] @ strip[:, :top]
        return product

    nudges = 1e-5 * np.eye(len(logs))[free]
    moved = np.array([times_alpha(with_log_values(kernel, logs + nudge)) for nudge in nudges])
    changes = cholesky.solve(lower, (moved - times_alpha(kernel)).T / 1e-5)
    return 0.5 * changes.T @ changes


class Dense:
    """The exact posterior. Each solver has these methods, and leaves noise out of predictions."""

    def __init__(self, kernel: Kernel, X: Array, y: Array) -> None:
        self.kernel, self.X = kernel, X
        self._lower = factor(kernel, X)
        self._whitened = cholesky.solve(self._lower, y)

    def log_evidence(self, pool: Pool, given: int = 0) -> float:
        return log_density(self._lower, self._whitened, given)

    def predict(self, X: Array, pool: Pool) -> Array:
        """Means and variances, shaped (2, row)."""
        chunks = np.array_split(X, 1 + len(X) // 512)
        return np.concatenate(list(pool.map(self.marginals, chunks)), axis=1)

    def marginals(self, X: Array) -> Array:
        reach = cholesky.solve(self._lower, self.kernel.cross(self.X, X))
        variances = self.kernel.diagonal(X) - np.einsum("ij,ij->j", reach, reach)
        return np.array([self._whitened @ reach, variances])

    def joint(self, X: Array) -> tuple[Array, Array]:
        """Means and their covariance."""
        reach = cholesky.solve(self._lower, self.kernel.cross(self.X, X))
        return self._whitened @ reach, self.kernel.cross(X, X) - reach.T @ reach
