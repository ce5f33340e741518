"""Gaussian process regression by a Cholesky factor.

Covariances and their gradients are taken a strip of rows at a time, over one triangle. So there is
one n x n array, however many hyperparameters there are. If `X` lies on a GPU, so do the
matrices, and the vectors stay on the host.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from stickbreak.kernels.base import Kernel
from stickbreak.kernels.learning import log_values, with_log_values
from stickbreak.numerics import cholesky
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, column_squares, namespace, on_device, to_host
from stickbreak.numerics.pool import Pool
from stickbreak.numerics.special import LOG_TAU

_DEVICE_STRIP = 1024  # rows


def _strips(X: Array) -> Iterator[tuple[int, int]]:
    n = X.shape[0]
    height = _DEVICE_STRIP if on_device(X) else max(32, 32_768 // n)
    return ((top, min(top + height, n)) for top in range(0, n, height))


def factor(kernel: Kernel, X: Array) -> Array:
    """The lower Cholesky factor of the covariance of the rows, noise included."""

    def build() -> Array:
        matrix = namespace(X).empty((X.shape[0],) * 2, dtype=X.dtype, device=X.device)
        for top, end in _strips(X):
            matrix[top:end, :end] = kernel.cross(X[top:end, :], X[:end, :])
        cholesky.add_to_diagonal(matrix, kernel.white)
        return matrix

    return cholesky.factor(build)


def pull_back(kernel: Kernel, X: Array, strip: Callable[[int, int], Array]) -> Array:
    """The gradient of `sum(W * K) / 2`, for a symmetric W whose `strip` is [top:end, :end]."""
    sums, triangle = [], beside(_halved_triangle(next(_strips(X))[1]), X)
    for top, end in _strips(X):
        weights = strip(top, end)
        weights[:, top:] *= triangle[: end - top, : end - top]
        trace = cholesky.diagonal(weights[:, top:]).sum()
        sums.append(kernel.gradient(X[top:end, :], X[:end, :], weights, trace))
    return np.sum(sums, axis=0)


@functools.lru_cache(16)
def _halved_triangle(n: int) -> Array:
    return np.tri(n) - 0.5 * np.eye(n)


def log_density(lower: Array, whitened: Array, given: int = 0) -> float:
    """Of the targets after the first `given`, conditional on those."""
    rest, pivots = whitened[given:], cholesky.diagonal(lower)[given:]
    return float(-0.5 * (rest @ rest + len(rest) * LOG_TAU) - np.log(pivots).sum())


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
    alpha = beside(alpha, X)
    return value, pull_back(
        kernel, X, lambda top, end: alpha[top:end, None] * alpha[:end] - precision[top:end, :end]
    )


def information(kernel: Kernel, X: Array, y: Array, free: Array) -> Array:
    """The mean of the observed and expected information in the `free` log hyperparameters.

    It is half of (dK a)' K^-1 (dK a), for a = K^-1 y. As it only guides steps, differences will do.
    """
    lower, logs = factor(kernel, X), log_values(kernel)
    alpha = beside(cholesky.solve(lower, cholesky.solve(lower, y), True), X)

    def times_alpha(moved: Kernel) -> Array:
        product = moved.white * alpha
        for top, end in _strips(X):
            strip = moved.cross(X[top:end, :], X[:end, :])
            product[top:end] += strip @ alpha[:end]
            product[:top] += alpha[top:end] @ strip[:, :top]
        return to_host(product)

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
        return self._in_chunks(self.marginals, X, pool)

    def means(self, X: Array, pool: Pool) -> Array:
        """Only this solver saves much by leaving the variances out."""
        pulls = beside(cholesky.solve(self._lower, self._whitened, True), self.X)

        def some(rows: Array) -> Array:
            return to_host(self.kernel.cross(beside(rows, self.X), self.X) @ pulls)

        return self._in_chunks(some, X, pool)

    def _in_chunks(self, answer: Callable[[Array], Array], X: Array, pool: Pool) -> Array:
        size, pool = (4096, Pool()) if on_device(self.X) else (512, pool)
        return np.hstack(list(pool.map(answer, np.array_split(X, 1 + len(X) // size))))

    def marginals(self, X: Array) -> Array:
        means, reach = self._reach(X)
        return np.array([means, self.kernel.diagonal(X) - column_squares(reach)])

    def joint(self, X: Array) -> tuple[Array, Array]:
        """Means and their covariance."""
        means, reach = self._reach(X)
        return means, self.kernel.cross(X, X) - to_host(reach.T @ reach)

    def _reach(self, X: Array) -> tuple[Array, Array]:
        """The means, and the whitened covariances with the fitted rows."""
        reach = cholesky.solve(self._lower, self.kernel.cross(self.X, beside(X, self.X)))
        return to_host(beside(self._whitened, reach) @ reach), reach
