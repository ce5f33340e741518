"""A first look at some columns, before any model sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.data.rows import Rows
from stickbreak.data.units import Units
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.matrices import dense
from stickbreak.numerics.ranking import extremes

LARGEST = 1e100  # beyond this, sums of squares could overflow
_SAMPLE_NUMBERS = 50_000


@dataclass(frozen=True, eq=False)
class Extent:
    """What holds in each column, over all the rows that have weight."""

    low: Array
    high: Array
    whole: Array
    gapped: Array

    @classmethod
    def of(cls, rows: Rows) -> Self:
        def visit(part: Rows) -> Array:
            values, weights = part.read(slice(None))
            return (_sparse_extremes if sparse.issparse(values) else extremes)(values, weights)

        if rows.resident:
            tiles = rows.device_tiles(4 * rows.values.width)
            found = np.max([extremes(tile.values, tile.weights) for tile in tiles], axis=0)
        else:
            found = np.max(list(rows.each(visit)), axis=0)
        return cls(-found[0], found[1], found[2] == 0, found[3] > 0)

    def select(self, columns: Array) -> Self:
        facts = self.low, self.high, self.whole, self.gapped
        return type(self)(*(fact[columns] for fact in facts))

    def require(self, rows: Rows, names: Sequence[object], limits: Array) -> None:
        """Name the first cell outside `limits`, (3, columns): least, most, and whether whole."""
        least, most, whole = limits
        broken = (self.low < least) | (self.high > most) | ((whole > 0) & ~self.whole)
        if sparse.issparse(rows.values) and self.gapped.any():
            raise ValueError("a sparse matrix cannot have missing cells (NaN): make it dense")
        j = broken.argmax()

        def first_bad(part: Rows) -> list[tuple[int, float]]:
            cells = dense(part.read(slice(None))[0])[:, 0]
            bad = (cells < least[j]) | (cells > most[j])
            bad |= (whole[j] > 0) & (np.floor(cells) < cells)
            return [(part.start + row, cells[row]) for row in np.flatnonzero(bad)[:1]]

        if broken.any():
            row, cell = next(filter(None, rows.select(np.array([j])).each(first_bad)))[0]
            raise ValueError(
                f"column {names[j]!r} at row {row} is {cell:g}, but must hold "
                f"{'whole numbers' if whole[j] else 'numbers'} from {least[j]:g} to {most[j]:g}"
            )


def _sparse_extremes(values: Any, weights: Array) -> Array:
    entries, found = values[weights > 0].tocoo(), np.zeros((4, values.shape[1]))
    data = np.nan_to_num(entries.data, posinf=np.inf, neginf=-np.inf)
    facts = -data, data, data != np.floor(data), np.isnan(entries.data)
    for line, fact in zip(found, facts, strict=True):
        np.maximum.at(line, entries.col, fact.astype(float))
    return found


@dataclass(frozen=True, eq=False)
class Survey:
    """What a family needs to know of its columns to set up its prior."""

    sample: Rows
    """Distinct rows, weighted to stand for all."""
    extent: Extent
    levels: Array
    """The number of categories in each column that holds codes."""

    @classmethod
    def of(cls, rows: Rows, extent: Extent, levels: Array, rng: np.random.Generator) -> Self:
        return cls(
            rows.sample(max(4000, _SAMPLE_NUMBERS // (len(levels) + 4)), rng), extent, levels
        )

    @property
    def width(self) -> int:
        return len(self.levels)

    def select(self, columns: Array) -> Self:
        sample = self.sample.select(columns).subset(np.arange(len(self.sample)))
        return type(self)(sample, self.extent.select(columns), self.levels[columns])

    def read(self) -> tuple[Any, Array]:
        return self.sample.read(slice(None))

    @cached_property
    def units(self) -> Units:
        return Units.measure(*self.read(), self.extent.low, self.extent.high)

    def means(self, start: float, imagined: float = 1.0) -> Array:
        """Each column's mean, counting a few imagined rows at `start`."""
        values, weights = self.read()
        seen = weights.sum()
        if not sparse.issparse(values):
            values, seen = np.nan_to_num(values), weights @ ~np.isnan(values)
        return np.asarray((weights @ values + imagined * start) / (seen + imagined))
