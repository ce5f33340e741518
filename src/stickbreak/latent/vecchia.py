"""Regression on many rows by a block Vecchia approximation.

The rows come in random order and are cut into generations, each a quarter as large as all before
it. A generation is cut into compact blocks, and a block is conditioned on the nearest rows of
earlier generations. The product is a proper density, and each factor is a small dense problem.
"""

import functools
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from stickbreak.kernels.base import Kernel
from stickbreak.kernels.hints import spreads
from stickbreak.kernels.stationary import Stationary
from stickbreak.latent import dense
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

_BLOCK = 48
_NEIGHBOURS = 128
_JOINT_NEIGHBOURS = 4000

Block = tuple[Array, int]
"""Row numbers, and how many of the first are given."""


class Vecchia:
    def __init__(self, kernel: Kernel, X: Array, y: Array) -> None:
        self.kernel, self.X, self.y = kernel, X, y
        self._metric = _metric(kernel, X)
        self._points = X * self._metric

    def blocks(self, most: int | None = None) -> list[Block]:
        """All the blocks or, for learning, an even selection of about `most`."""
        n = len(self.y)
        every = 1 if most is None else max(1, round(n / (0.75 * _BLOCK * most)))
        done = min(n, _NEIGHBOURS + _BLOCK)
        blocks = [(np.arange(done), 0)]
        while done < n:
            tree, end = KDTree(self._points[:done]), min(n, done + done // 4)
            for rows in list(_compact(self._points, np.arange(done, end)))[::every]:
                given = _nearest(tree, self._points[rows], _NEIGHBOURS)
                blocks.append((np.append(given, rows), len(given)))
            done = end
        return blocks

    def evidence(self, kernel: Kernel, blocks: list[Block], pool: Pool) -> tuple[float, Array]:
        def one(block: Block) -> Array:
            rows, given = block
            return np.append(*dense.evidence(kernel, self.X[rows], self.y[rows], given))

        total = np.sum(list(pool.map(one, blocks)), axis=0)
        return total[0], total[1:]

    def log_evidence(self, pool: Pool) -> float:
        def one(block: Block) -> float:
            return self._given(block[0]).log_evidence(pool, block[1])

        return sum(pool.map(one, self.blocks()))

    def predict(self, X: Array, pool: Pool) -> Array:
        """Each row from its own nearest rows, so that no prediction depends on another."""
        count, tree = min(len(self.y), int(np.clip(32 * X.shape[1], 96, 256))), self._tree

        def some(chunk: Array) -> Array:
            near = tree.query(chunk * self._metric, count)[1].reshape(len(chunk), -1)
            pairs = zip(near, chunk, strict=True)
            return np.hstack([self._given(rows).marginals(x[None]) for rows, x in pairs])

        return np.hstack(list(pool.map(some, np.array_split(X, 1 + len(X) // 64))))

    def joint(self, X: Array) -> tuple[Array, Array]:
        return self._given(_nearest(self._tree, X * self._metric, _JOINT_NEIGHBOURS)).joint(X)

    @functools.cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._points)

    def _given(self, rows: Array) -> dense.Dense:
        return dense.Dense(self.kernel, self.X[rows], self.y[rows])


def _metric(kernel: Kernel, X: Array) -> Array:
    """For each column, one over its shortest length scale, or else over its spread."""
    width = X.shape[1]
    metric, read = np.zeros(width), np.zeros(width, bool)
    for leaf in kernel.leaves():
        places = leaf.places(width)
        read[places] |= hasattr(leaf, "columns")
        if isinstance(leaf, Stationary):
            metric[places] = np.maximum(metric[places], 1 / leaf.length_scale)
    return np.where(metric > 0, metric, read / spreads(X))


def _compact(points: Array, rows: Array) -> Iterator[Array]:
    """Blocks, from halving the rows along their widest column."""
    if len(rows) <= _BLOCK:
        yield rows
        return
    own = points[rows]
    order = rows[np.argsort(own[:, own.var(axis=0).argmax()], kind="stable")]
    for half in np.array_split(order, 2):
        yield from _compact(points, half)


def _nearest(tree: KDTree, points: Array, count: int) -> Array:
    """Up to `count` rows: each point's nearest, then each one's second nearest, and so on."""
    depth = min(tree.n, count, max(count // 2 if tree.m < 4 else 1, 4 * count // len(points), 1))
    ranked = tree.query(points, depth)[1].reshape(len(points), -1).T.ravel()
    return ranked[np.sort(np.unique(ranked, return_index=True)[1])[:count]]
