"""Weighted rows, dense or sparse, behind the questions that hard clustering asks of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from stickbreak.data.rows import Rows, added
from stickbreak.inference.hard import kernels
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

_SKETCH = 48  # principal directions in which sparse clusters are cut
_BLOCK_NUMBERS = 1_000_000
_STEERING = 512  # rows that choose the direction of a cut, beside four for each column
_STEERED_NUMBERS = 200_000  # worth handing to a thread
_DISTANT = 16.0  # mean squared distances, beyond which a row may lead a group of its own


@dataclass(frozen=True, eq=False)
class Points:
    """Dense rows of any dtype. Every weight is above zero."""

    values: Any
    weights: Array
    pool: Pool

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.values, self.weights, pool=self.pool)

    def take(self, index: Array) -> Array:
        """Some rows, dense and as doubles."""
        return np.asarray(self.values.take(index, axis=0), np.float64)

    def subset(self, index: Array) -> Self:
        return replace(self, values=self.values[index], weights=self.weights[index])

    def flat(self) -> "Points":
        """Dense rows that lie much as these do."""
        return self

    def sample(self, size: int, rng: np.random.Generator) -> Self:
        """About `size` rows that stand for all."""
        values, weights = self._rows.sample(size, rng).read(slice(None))
        return replace(self, values=values, weights=weights)

    def nearest(self, centres: Array, hints: Array | None = None) -> tuple[Array, Array]:
        """Each row's nearest centre and squared distance. Good `hints` of them save most work."""
        if hints is None:
            offsets = centres - np.median(centres, axis=0)
            lengths = np.einsum("ij,ij->i", offsets, offsets)
            hints, distances = self.nearest(centres, np.full(len(self), lengths.argmin()))
            # Measured from a far centre, close rivals can be misjudged: then look again.
            if lengths.max() < 1e6 * np.median(distances[:1024]):
                return hints, distances
        order, columns = kernels.by_label(hints, len(centres)), np.ascontiguousarray(centres.T)
        labels, distances = np.empty(len(self), np.int64), np.empty(len(self))

        def visit(block: slice) -> None:
            index = order[block]
            found = kernels.reassign(self.take(index), hints[index], centres, columns)
            labels[index], distances[index] = found

        list(self.pool.map(visit, self._rows.blocks((self.width + 8) * (len(centres) + 4))))
        return labels, distances

    def distances(self, centres: Array, labels: Array) -> Array:
        """Each row's squared distance from the centre of its label."""

        def visit(block: slice) -> Array:
            return kernels.own_distances(self._rows.read(block)[0], labels[block], centres)

        return np.concatenate(list(self.pool.map(visit, self._rows.blocks())))

    def means(self, labels: Array, anchors: Array) -> tuple[Array, Array]:
        """The weight and mean of each label. `anchors` lie near the means, and serve the empty."""
        sizes, sums = np.bincount(labels, self.weights, len(anchors)), self._sums(labels, anchors)
        return sizes, anchors + sums / np.where(sizes > 0, sizes, 1.0)[:, None]

    def _sums(self, labels: Array, anchors: Array) -> Array:
        """Each label's weighted sum of offsets from its anchor."""

        def visit(block: slice) -> Array:
            sums = np.zeros_like(anchors)
            kernels.add_offsets(*self._rows.read(block), labels[block], anchors, sums)
            return sums

        return added(self.pool.map(visit, self._rows.blocks()))

    def along(self, labels: Array, centres: Array, directions: Array) -> Array:
        """Each row's offset from its centre, times its label's direction and squared: (2, rows)."""

        def visit(block: slice) -> Array:
            return kernels.along(self._rows.read(block)[0], labels[block], centres, directions)

        return np.hstack(list(self.pool.map(visit, self._rows.blocks())))

    def halve(self, labels: Array, centres: Array) -> Array:
        """Each row's side of a cut through its cluster. No random draw is needed.

        A 2-means cut is steered by some of the rows. They can miss a small distant group, so a cut
        that parts the farthest of all with its neighbours is tried as well.
        """
        directions, (levels, gains, errors) = self._steered(labels, centres)
        heights, distances = self.along(labels, centres, directions)
        sides = heights > levels[labels]
        rows, radii = kernels.farthest_rows(labels, distances, len(centres))
        if (distant := radii > _DISTANT * errors).any():
            directions[distant] = self.take(rows[distant]) - centres[distant]
            index = np.flatnonzero(distant[labels])
            own, part = labels[index], self.subset(index)
            nearer = 2.0 * part.along(own, centres, directions)[0] - radii[own]
            better = np.bincount(own, part.weights * np.maximum(nearer, 0.0), len(gains)) > gains
            sides[index] = np.where(better[own], nearer > 0.0, sides[index])
        return sides

    def _steered(self, labels: Array, centres: Array) -> tuple[Array, Array]:
        """`kernels.steer` on evenly spaced rows of each cluster, with gains scaled to all."""
        counts = np.bincount(labels, minlength=len(centres))
        sizes = np.minimum(counts, _STEERING + 4 * self.width)
        order, ends = kernels.by_label(labels, len(centres)), sizes.cumsum()
        if ends[-1] < len(order):
            own = np.arange(len(centres)).repeat(sizes)
            ranks = np.arange(len(own)) - (ends - sizes)[own]
            order = order[(counts.cumsum() - counts)[own] + ranks * counts[own] // sizes[own]]
        directions, found = np.zeros(centres.shape), np.zeros((3, len(centres)))

        def visit(index: Array) -> None:
            values, weights = self.take(index), self.weights[index]
            kernels.steer(values, weights, labels[index], centres, directions, found)

        stops = np.arange(0, len(order), max(1, _STEERED_NUMBERS // self.width))[1:]
        whole_clusters = np.setdiff1d(ends[np.searchsorted(ends, stops)], len(order))
        list(self.pool.map(visit, np.split(order, whole_clusters)))
        found[1] *= counts / np.maximum(sizes, 1)
        return directions, found


class SparsePoints(Points):
    """Rows of a CSR matrix of doubles, which is never made dense. The centres are dense."""

    @cached_property
    def _norms(self) -> Array:
        return np.asarray(self.values.multiply(self.values).sum(axis=1)).ravel()

    @cached_property
    def _sketch(self) -> tuple[Array, Points]:
        basis = randomized_svd(self.values, _SKETCH, n_iter=2, random_state=0)[2].T
        return basis, Points(self.values @ basis, self.weights, self.pool)

    def take(self, index: Array) -> Array:
        return np.asarray(self.values[index].toarray())

    def flat(self) -> Points:
        return self._sketch[1]

    def nearest(self, centres: Array, hints: Array | None = None) -> tuple[Array, Array]:
        columns, lengths = np.ascontiguousarray(-2 * centres.T), (centres**2).sum(axis=1)
        size = max(1, min(_BLOCK_NUMBERS // len(centres), 2048))

        def visit(start: int) -> tuple[Array, Array]:
            scores = self.values[start : start + size] @ columns + lengths
            return scores.argmin(axis=1), scores.min(axis=1)

        labels, scores = zip(*self.pool.map(visit, range(0, len(self), size)), strict=True)
        return np.concatenate(labels), np.maximum(np.concatenate(scores) + self._norms, 0.0)

    def distances(self, centres: Array, labels: Array) -> Array:
        cells = self.values.tocoo()
        terms = cells.data * centres[labels[cells.row], cells.col]
        products = np.bincount(cells.row, terms, len(self))
        return np.maximum(self._norms - 2 * products + (centres**2).sum(axis=1)[labels], 0.0)

    def means(self, labels: Array, anchors: Array) -> tuple[Array, Array]:
        sizes = np.bincount(labels, self.weights, len(anchors))
        entries = self.weights / sizes[labels], (labels, np.arange(len(self)))
        means = (sparse.csr_array(entries, (len(anchors), len(self))) @ self.values).toarray()
        means[sizes == 0] = anchors[sizes == 0]
        return sizes, means

    def halve(self, labels: Array, centres: Array) -> Array:
        basis, sketch = self._sketch
        return sketch.halve(labels, centres @ basis)


def as_points(values: Any, weights: Array | None, pool: Pool) -> Points:
    """A sparse matrix that is small or mostly full is quicker dense."""
    weights = np.ones(values.shape[0]) if weights is None else weights
    if sparse.issparse(values) and np.prod(values.shape) <= max(_BLOCK_NUMBERS, 4 * values.nnz):
        values = values.toarray()
    if sparse.issparse(values):
        return SparsePoints(sparse.csr_array(values, dtype=np.float64), weights, pool)
    return Points(np.ascontiguousarray(values), weights, pool)
