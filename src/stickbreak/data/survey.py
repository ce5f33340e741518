"""A first look at a table, before any model sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stickbreak.data.redundancy import Redundancy
from stickbreak.data.rows import Rows
from stickbreak.data.units import Units
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.ranking import extremes

LARGEST = 1e100  # beyond this, sums of squares could overflow
_SAMPLE_NUMBERS = 50_000


@dataclass(frozen=True, eq=False)
class Survey:
    """What a family needs to know of a table to set up its prior."""

    units: Units
    redundancy: Redundancy
    n_distinct: int
    """The number of distinct rows in the sample that was measured."""

    @classmethod
    def of(cls, rows: Rows, names: Sequence[object], rng: np.random.Generator) -> Self:
        ranges = check_values(rows, names)
        sample = rows.sample(max(4000, _SAMPLE_NUMBERS // (len(ranges) + 4)), rng)
        units = Units.measure(*sample.read(slice(None)), ranges)
        return cls(units, Redundancy.find(rows, sample, units, ranges), len(sample))


def check_values(rows: Rows, names: Sequence[object]) -> Array:
    """Each column's range over the rows that have weight. Refuses what is not a usable number."""

    def visit(block: slice) -> Array:
        values, weights = rows.read(block)
        found, bad = extremes(values, weights, LARGEST)
        if bad:
            row, column = np.argwhere(~(np.abs(values) <= LARGEST))[0]
            value = values[row, column]
            cause = (
                "is missing (NaN): fill it in, or drop the row or the column"
                if np.isnan(value)
                else f"is {value}: values must be finite and within {LARGEST:g} of zero"
            )
            raise ValueError(f"column {names[column]!r} at row {block.start + row} {cause}")
        return found

    found = np.array(list(rows.pool.map(visit, rows.blocks())))
    return found[:, 1].max(axis=0) - found[:, 0].min(axis=0)
