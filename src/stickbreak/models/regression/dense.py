"""Gaussian process regression by Cholesky factors (Rasmussen and Williams, 2006, chapters 2, 5).

    log p(y) = -(y' alpha + log |K| + n log 2 pi) / 2,  alpha = K^-1 y,  with the noise in K
    d log p(y) = trace((alpha alpha' - K^-1) dK) / 2

Covariances and their gradients are taken a strip of rows at a time, over one triangle. So there is
one n x n array, however many hyperparameters there are. If `X` lies on a GPU, so do the
matrices, and the vectors stay on the host.

For many rows, p(y) is taken as the product over blocks of p(block | its nearest earlier rows)
(Vecchia, 1988). That is a proper density, and each factor is a small dense problem.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial import KDTree

from stickbreak.kernels.base import Kernel
from stickbreak.kernels.heuristics import spreads
from stickbreak.kernels.learning import log_values, with_log_values
from stickbreak.kernels.stationary import Stationary
from stickbreak.kernels.tabular import Embedded, Tabular, embedded, tabular_part
from stickbreak.models.regression import heuristics as tuned
from stickbreak.numerics import cholesky
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import (
    beside,
    column_squares,
    identity,
    namespace,
    on_device,
    to_host,
)
from stickbreak.numerics.pool import Pool
from stickbreak.numerics.special import LOG_TAU

_DEVICE_STRIP = 1024  # rows


def _strips(X: Array) -> Iterator[tuple[int, int]]:
    n = X.shape[0]
    size = _DEVICE_STRIP if on_device(X) else max(32, 32_768 // n, X.shape[1])
    return ((top, min(top + size, n)) for top in range(0, n, size))


def factor(kernel: Kernel, X: Array, noises: Array | None = None) -> Array:
    """The lower Cholesky factor of the rows' covariance, with the noise or `noises` times it."""

    def build() -> Array:
        matrix = namespace(X).empty((X.shape[0],) * 2, dtype=X.dtype, device=X.device)
        for top, end in _strips(X):
            matrix[top:end, :end] = kernel.cross(X[top:end, :], X[:end, :])
        cholesky.add_to_diagonal(matrix, kernel.white if noises is None else kernel.white * noises)
        return matrix

    return cholesky.factor(build)


def kernel_gradient(kernel: Kernel, X: Array, strip: Callable[[int, int], Array]) -> Array:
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


def evidence(
    kernel: Kernel, X: Array, y: Array, given: int = 0, noises: Array | None = None
) -> tuple[float, Array]:
    """`log_density`, and its gradient in the log hyperparameters. With `noises`, noise is fixed."""
    lower = factor(kernel, X, noises)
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
    return value, kernel_gradient(
        kernel, X, lambda top, end: alpha[top:end, None] * alpha[:end] - precision[top:end, :end]
    )


def information(
    kernel: Kernel, X: Array, y: Array, free: Array, noises: Array | None = None
) -> Array:
    """The mean of the observed and expected information in the `free` log hyperparameters.

    That is the average information (Gilmour, Thompson and Cullis, 1995), half of
    (dK alpha)' K^-1 (dK alpha). As it only guides steps, differences will do.
    """
    lower, logs = factor(kernel, X, noises), log_values(kernel)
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

    def __init__(self, kernel: Kernel, X: Array, y: Array, noises: Array | None = None) -> None:
        self.kernel, self._embed = embedded(kernel)
        self.X = self._embed(X)
        self._lower = factor(self.kernel, self.X, noises)
        self._whitened = cholesky.solve(self._lower, y)

    def log_evidence(self, pool: Pool, given: int = 0) -> float:
        return log_density(self._lower, self._whitened, given)

    @property
    def misfit(self) -> float:
        """The mean square of the whitened targets, which is about one if the kernel suits them."""
        return float(np.mean(self._whitened**2))

    def left_out(self, y: Array, noises: Array) -> Array:
        """The mean and variance of each row's latent value, given the others."""
        lower = self._lower
        root = (
            cholesky.solve(lower, identity(len(y), lower))
            if on_device(lower)
            else cholesky.inverted(lower)
        )
        pivots, alpha = column_squares(root), cholesky.solve(lower, self._whitened, True)
        return np.array([y - alpha / pivots, (1 / pivots - noises).clip(0)])

    def predict(self, X: Array, pool: Pool) -> Array:
        """Means and variances, shaped (2, row)."""
        return self._in_chunks(self.marginals, X, pool)

    def means(self, X: Array, pool: Pool) -> Array:
        """Only this solver saves much by leaving the variances out."""
        alpha = beside(cholesky.solve(self._lower, self._whitened, True), self.X)

        def some(rows: Array) -> Array:
            return to_host(self.kernel.cross(beside(self._embed(rows), self.X), self.X) @ alpha)

        return self._in_chunks(some, X, pool)

    def _in_chunks(self, answer: Callable[[Array], Array], X: Array, pool: Pool) -> Array:
        size, pool = (4096, Pool()) if on_device(self.X) else (512, pool)
        return np.hstack(list(pool.map(answer, np.array_split(X, 1 + len(X) // size))))

    def marginals(self, X: Array) -> Array:
        means, projected = self._whitened_cross(X := self._embed(X))
        return np.array([means, self.kernel.diagonal(X) - column_squares(projected)])

    def joint(self, X: Array) -> tuple[Array, Array]:
        """Means and their covariance."""
        means, projected = self._whitened_cross(X := self._embed(X))
        return means, self.kernel.cross(X, X) - to_host(projected.T @ projected)

    def _whitened_cross(self, X: Array) -> tuple[Array, Array]:
        """The means, and the whitened covariances with the fitted rows."""
        projected = cholesky.solve(self._lower, self.kernel.cross(self.X, beside(X, self.X)))
        return to_host(beside(self._whitened, projected) @ projected), projected


Block = tuple[Array, int]
"""Row numbers, and how many of the first are given."""


class Vecchia:
    """Randomly ordered rows fall into generations, whose blocks are given only earlier ones."""

    def __init__(self, kernel: Kernel, X: Array, y: Array, noises: Array | None = None) -> None:
        self.kernel, self.X, self.y, self.noises = kernel, X, y, noises
        self._metric = _metric(kernel, X)
        self._points = X * self._metric

    def blocks(self, most: int | None = None) -> list[Block]:
        """All the blocks or, for learning, an even selection of about `most`."""
        n = len(self.y)
        every = (
            1 if most is None else max(1, round(n / (tuned.BLOCK_FILL * tuned.BLOCK_ROWS * most)))
        )
        done = min(n, tuned.NEIGHBOURS + tuned.BLOCK_ROWS)
        blocks = [(np.arange(done), 0)]
        while done < n:
            tree, end = KDTree(self._points[:done]), min(n, done + done // tuned.GENERATION)
            for rows in list(_compact(self._points, np.arange(done, end)))[::every]:
                given = _nearest(tree, self._points[rows], tuned.NEIGHBOURS)
                blocks.append((np.append(given, rows), len(given)))
            done = end
        return blocks

    def evidence(self, kernel: Kernel, blocks: list[Block], pool: Pool) -> tuple[float, Array]:
        def one(block: Block) -> Array:
            rows, given = block
            return np.append(*evidence(kernel, self.X[rows], self.y[rows], given))

        total = np.sum(list(pool.map(one, blocks)), axis=0)
        return total[0], total[1:]

    def log_evidence(self, pool: Pool) -> float:
        def one(block: Block) -> float:
            return self._given(block[0]).log_evidence(pool, block[1])

        return sum(pool.map(one, self.blocks()))

    def predict(self, X: Array, pool: Pool) -> Array:
        """Each row from its own nearest rows, so that no prediction depends on another."""
        wanted = int(np.clip(tuned.NEAR_PER_COLUMN * X.shape[1], *tuned.NEAR_RANGE))
        count, tree = min(len(self.y), wanted), self._tree

        def some(chunk: Array) -> Array:
            near = tree.query(chunk * self._metric, count)[1].reshape(len(chunk), -1)
            pairs = zip(near, chunk, strict=True)
            return np.hstack([self._given(rows).marginals(x[None]) for rows, x in pairs])

        return np.hstack(list(pool.map(some, np.array_split(X, 1 + len(X) // 64))))

    def joint(self, X: Array) -> tuple[Array, Array]:
        return self._given(_nearest(self._tree, X * self._metric, tuned.JOINT_NEIGHBOURS)).joint(X)

    @functools.cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._points)

    def _given(self, rows: Array) -> Dense:
        noises = None if self.noises is None else self.noises[rows]
        return Dense(self.kernel, self.X[rows], self.y[rows], noises)


class Trended:
    """For a `Tabular` kernel: its additive part with known weights, and `Vecchia` for the rest.

    A few neighbours could not show what all the rows say of each column.
    """

    def __init__(
        self, kernel: Kernel, weights: Array, X: Array, y: Array, noises: Array | None
    ) -> None:
        table = tabular_part(kernel)
        if table is None:
            raise ValueError("a trend needs a tabular kernel")
        self.table, self.weights = table, weights[: len(table.terms.sources)]
        self.rest = Vecchia(embedded(kernel)[0], table.points(X), y - self._trend(X), noises)

    def log_evidence(self, pool: Pool) -> float:
        return self.rest.log_evidence(pool)

    def predict(self, X: Array, pool: Pool) -> Array:
        means, variances = self.rest.predict(self.table.points(X), pool)
        return np.array([means + self._trend(X), variances])

    def joint(self, X: Array) -> tuple[Array, Array]:
        means, covariance = self.rest.joint(self.table.points(X))
        return means + self._trend(X), covariance

    def _trend(self, X: Array) -> Array:
        parts = np.array_split(X, 1 + len(X) // 4096)
        return np.concatenate([self.table.terms(rows) @ self.weights for rows in parts])


def _metric(kernel: Kernel, X: Array) -> Array:
    """For each column, one over its shortest length scale, or else over its spread."""
    width = X.shape[1]
    metric, read = np.zeros(width), np.zeros(width, bool)
    for leaf in kernel.leaves():
        places = leaf.places(width)
        read[places] |= hasattr(leaf, "columns") or isinstance(leaf, Tabular)
        if isinstance(leaf, Embedded):
            metric[:] = 1.0
        if isinstance(leaf, Stationary):
            metric[places] = np.maximum(metric[places], 1 / leaf.length_scale)
    return np.where(metric > 0, metric, read / spreads(X))


def _compact(points: Array, rows: Array) -> Iterator[Array]:
    """Blocks, from halving the rows along their widest column."""
    if len(rows) <= tuned.BLOCK_ROWS:
        yield rows
        return
    own = points[rows]
    order = rows[np.argsort(own[:, own.var(axis=0).argmax()], kind="stable")]
    for half in np.array_split(order, 2):
        yield from _compact(points, half)


def _nearest(tree: KDTree, points: Array, count: int) -> Array:
    """Up to `count` rows: each point's nearest, then each one's second nearest, and so on."""
    least = count // 2 if tree.m < tuned.FEW_COLUMNS else 1
    depth = min(tree.n, count, max(least, tuned.CANDIDATES * count // len(points), 1))
    ranked = tree.query(points, depth)[1].reshape(len(points), -1).T.ravel()
    return ranked[np.sort(np.unique(ranked, return_index=True)[1])[:count]]
