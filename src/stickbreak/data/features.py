"""From columns of any type to the numbers that a regression reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np

from stickbreak.archive import require, stored
from stickbreak.data.schema import Schema, cells_of
from stickbreak.data.survey import LARGEST
from stickbreak.numerics.arrays import Array

MILLISECONDS_A_DAY = 86_400_000
MOST_CELLS = 200_000_000
_CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}


def is_date(series: nw.Series[Any]) -> bool:
    return series.dtype in (nw.Date, nw.Datetime)


def read_column(series: nw.Series[Any]) -> Array:
    """As `cells_of`, but dates are days since 1970, and durations are days."""
    if series.dtype == nw.Duration:
        return cells_of(series.dt.total_milliseconds()) / MILLISECONDS_A_DAY
    if is_date(series):
        return cells_of(series.dt.timestamp("ms")) / MILLISECONDS_A_DAY
    return cells_of(series)


@stored("features")
@dataclass(frozen=True, eq=False)
class Features:
    """Numbers stay, categories become flags, and dates gain the cycles that they cover.

    A gap is filled with the column's mean, and flagged if the column had gaps in training. An
    unknown category is the average of the known ones.
    """

    schema: Schema
    cycles: dict[int, list[str]]
    """For each column of dates."""
    gapped: list[int]
    constant: list[int]
    """These are read as zero, as nothing was learned about their other values."""
    fills: Array
    """The mean of each feature."""

    @classmethod
    def learn(cls, columns: Mapping[int, Array], names: list[Any], dates: list[int]) -> Self:
        numeric = {j for j, cells in columns.items() if cells.dtype != object}
        schema = Schema.infer(columns, names, numeric, {})
        values = _encode(schema, columns, names)
        gaps = np.isnan(values)
        schema.skipped.update({j: "empty" for j in numeric if gaps[:, j].all()})
        if len(schema.skipped) == len(names):
            found = "; ".join(f"{names[j]!r}: {why}" for j, why in list(schema.skipped.items())[:5])
            raise ValueError(f"no column can be used to predict ({found})")
        used = [j for j in columns if j not in schema.skipped]
        cycles = {j: _covered(values[~gaps[:, j], j]) for j in dates if j in used}
        gapped = [j for j in used if gaps[:, j].any()]
        constant = [j for j in used if np.nanmin(values[:, j]) == np.nanmax(values[:, j])]
        blank = cls(schema, cycles, gapped, constant, np.zeros(0))
        if len(values) * (width := len(blank.names(names))) > MOST_CELLS:
            raise ValueError(
                f"{len(values):,} rows of {width:,} features, counting each category, are over "
                f"the limit of {MOST_CELLS:,} cells: leave out columns with many categories"
            )
        return cls(schema, cycles, gapped, constant, np.nanmean(blank._expand(values), axis=0))

    def check(self) -> None:
        require(self.fills, len(self.fills))

    def matrix(self, columns: Mapping[int, Array], names: list[Any]) -> Array:
        matrix = self._expand(_encode(self.schema, columns, names))
        np.copyto(matrix, self.fills, where=np.isnan(matrix))
        return matrix

    def names(self, names: list[Any]) -> list[str]:
        """A name for each feature, from those of the columns."""
        found = []
        for j, name in enumerate(names):
            if j in self.schema.categories:
                found += [f"{name} = {self.schema.categories[j][k]}" for k in self._flags(j)]
            elif j not in self.schema.skipped:
                found.append(f"{name} (days)" if j in self.cycles else str(name))
                cycles = self.cycles.get(j, ())
                found += [f"{name} ({wave} of {c})" for c in cycles for wave in ("sin", "cos")]
        return found + [f"{names[j]} is missing" for j in self.gapped]

    def _flags(self, j: int) -> range:
        """The categories with a flag of their own. Of two, only the second needs one."""
        count = len(self.schema.categories[j])
        return range(count == 2, count)

    def _expand(self, values: Array) -> Array:
        parts = []
        for j, cells in enumerate(values.T):
            if j in self.schema.categories:
                known = cells < len(self.schema.categories[j])
                parts += [np.where(known, cells == k, np.nan) for k in self._flags(j)]
            elif j not in self.schema.skipped:
                parts.append(0 * cells if j in self.constant else cells)
                turns = [cells / _CYCLES[cycle] % 1 for cycle in self.cycles.get(j, ())]
                parts += [wave(2 * np.pi * turn) for turn in turns for wave in (np.sin, np.cos)]
        return np.column_stack(parts + [np.isnan(values[:, j]) for j in self.gapped])


def _encode(schema: Schema, columns: Mapping[int, Array], names: list[Any]) -> Array:
    values = schema.encode(columns, names, len(next(iter(columns.values()))))
    if (huge := np.abs(values) > LARGEST).any():
        row, j = np.argwhere(huge)[0]
        raise ValueError(f"column {names[j]!r} is infinite or beyond {LARGEST:g} at row {row}")
    return values


def _covered(days: Array) -> list[str]:
    """The cycles that the dates span twice, in steps shorter than half of one."""
    steps = np.diff(np.unique(days))
    return [
        name
        for name, length in _CYCLES.items()
        if steps.sum() >= 2 * length and np.quantile(steps, 0.1) < length / 2
    ]
