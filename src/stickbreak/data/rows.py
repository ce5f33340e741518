"""Weighted rows, cut into blocks for threads and into tiles for the cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from scipy import sparse

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
from stickbreak.numerics.simd import LANES

Result = TypeVar("Result")

_TILE_NUMBERS = 48_000  # a tile's terms and scores together stay in a 512 kB cache
_BLOCK_WORK = 12_000_000  # multiply-adds that are worth handing to a thread
_BLOCK_NUMBERS = 500_000  # at most this much of the input is copied for a block
_BLOCKS = 32  # enough to balance the threads


@dataclass(frozen=True, eq=False)
class Tile:
    """Rows as kernels want them: float64, C order, padded to whole vectors with weight zero."""

    values: Array
    weights: Array
    span: slice
    """Which of all the rows these are, padding apart."""

    def __len__(self) -> int:
        return int(self.span.stop - self.span.start)


@dataclass(frozen=True, eq=False)
class Rows:
    """A CSR matrix or an array of any dtype and layout, only ever copied a block at a time."""

    values: Array
    weights: Array | None = None
    columns: Array | None = None
    """The columns to use; all if None."""
    power: float = 1.0
    """A factor on every weight."""
    pool: Pool = field(default_factory=Pool)

    def __len__(self) -> int:
        return int(self.values.shape[0])

    @cached_property
    def count(self) -> float:
        """The sum of the weights before the power."""
        return float(len(self) if self.weights is None else self.weights.sum())

    @cached_property
    def lightest(self) -> float:
        """The least weight above zero, power included."""
        if self.weights is None:
            return self.power
        return self.power * float(self.weights.min(where=self.weights > 0, initial=np.inf))

    def at_power(self, power: float) -> Self:
        return replace(self, power=power)

    def read(self, index: slice | Array) -> tuple[Array, Array]:
        """The values and weights, before the power, of some rows."""
        values = self.values[index]
        if sparse.issparse(values):
            values = (values if self.columns is None else values[:, self.columns]).astype(float)
        else:
            values = values if self.columns is None else values.take(self.columns, axis=1)
            values = np.require(values, np.float64, ("C", "W", "A", "E"))
        return values, np.ones(values.shape[0]) if self.weights is None else self.weights[index]

    def select(self, columns: Array) -> Self:
        """With only these of the columns, in this order."""
        columns = columns if self.columns is None else self.columns[columns]
        every = np.array_equal(columns, np.arange(self.values.shape[1]))
        return replace(self, columns=None if every else columns)

    def subset(self, index: Array, factor: Array | float = 1.0) -> Self:
        """A copy of some rows, with their weights multiplied by `factor`."""
        values, weights = self.read(index)
        return replace(self, values=values, weights=weights * factor, columns=None)

    def tiles(self, block: slice, terms: int, components: int) -> Iterator[Tile]:
        values, weights = self.read(block)
        weights = weights * self.power
        # An odd number of vectors keeps a tile's lines from all falling into the same cache sets.
        size = LANES * (max(_TILE_NUMBERS // (terms + components), 48) // LANES | 1)
        if sparse.issparse(values):  # slicing and multiplying these has a high cost per call
            size = max(size, 64 * LANES)
        for start in range(0, len(weights), size):
            part, weight = values[start : start + size], weights[start : start + size]
            span = slice(block.start + start, block.start + start + len(weight))
            if padding := -len(weight) % LANES:
                part = part[np.arange(len(weight) + padding) % len(weight)]
                weight = np.concatenate((weight, np.zeros(padding)))
            yield Tile(part, weight, span)

    def blocks(self, work: int = 1) -> list[slice]:
        """Equal runs of rows, for `work` multiply-adds a row. Threads do not change them."""
        n = len(self)
        worthwhile = min(2 * (n * work // (2 * _BLOCK_WORK)), _BLOCKS)
        count = max(1, worthwhile, -(-self.values.size // _BLOCK_NUMBERS))
        size = 16 * -(-n // (16 * count))
        return [slice(start, min(start + size, n)) for start in range(0, n, size or 1)]

    def map(
        self, function: Callable[[Iterator[Tile]], Result], terms: int, components: int
    ) -> Iterator[Result]:
        """`function` of each block's tiles, in row order. The sizes say what a row will cost."""
        blocks = self.blocks((terms + 8) * (components + 4))
        return self.pool.map(lambda block: function(self.tiles(block, terms, components)), blocks)

    def sample(self, size: int, rng: np.random.Generator) -> Self:
        """About `size` rows that stand for all, in an order of their own, equal rows joined.

        So neither the order of a small table nor the choice between repeating a row and
        weighting it changes a result.
        """
        factor: Array | float = 1.0
        if len(self) <= size:
            index = np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)
        elif self.weights is None:
            index, factor = np.sort(rng.choice(len(self), size, replace=False)), len(self) / size
        else:
            index, factor = self._draw_by_weight(size, rng)
        values, weights = self.read(index)
        keys = values
        if sparse.issparse(values):
            keys = values @ np.random.default_rng(0).random((values.shape[1], 1))
        order = np.argsort(keys[:, 0])
        if not (np.diff(keys[order, 0]) > 0).all():
            order = np.lexsort(keys.T[::-1])
        keys = np.nan_to_num(keys[order], copy=False, nan=np.inf)
        starts = np.flatnonzero(np.r_[True, (keys[1:] != keys[:-1]).any(axis=1)])
        weights = np.add.reduceat((weights * factor)[order], starts)
        return replace(self, values=values[order[starts]], weights=weights, columns=None)

    def _draw_by_weight(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Row numbers drawn in proportion to weight, and one over the chance of each."""
        assert self.weights is not None
        drawn = []
        for block in self.blocks():
            chance = self.weights[block] * (size / self.count)
            drawn.append(block.start + np.flatnonzero(rng.random(len(chance)) < chance))
        index = np.concatenate(drawn)
        return index, np.maximum(1.0, self.count / size / self.weights[index])
