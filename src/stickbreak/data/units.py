"""The location, scale and resolution of numeric columns."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from stickbreak.archive import require, stored
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside


@stored("units")
@dataclass(frozen=True, eq=False)
class Units:
    """Maps columns to a standard scale, so that their units cannot change a result."""

    centre: Array
    spread: Array
    floor: Array
    """The variance, on the standard scale, of the rounding error in a recorded value."""

    @classmethod
    def measure(cls, values: Array, weights: Array, low: Array, high: Array) -> Self:
        """From a sample of rows. The extremes of all the rows serve where it does not vary."""
        measured = []
        for column, least, extent in zip(values.T, low, high - low, strict=True):
            seen = ~np.isnan(column)
            cells, own = (column[seen], weights[seen]) if seen.any() else (least[None], np.ones(1))
            measured.append(_measure(cells, own, extent or 1.0))
        centre, spread, step = np.array(measured).T.copy()
        return cls(centre, spread, (step / spread) ** 2 / 12)

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(self.spread).sum())

    def standardise(self, rows: Array) -> Array:
        return (rows - beside(self.centre, rows)) / beside(self.spread, rows)

    def restore(self, standard: Array) -> Array:
        return self.centre + self.spread * standard

    def select(self, columns: Array) -> Self:
        return type(self)(self.centre[columns], self.spread[columns], self.floor[columns])

    def check(self) -> None:
        require(self.centre, len(self.centre))
        require(self.spread, len(self.centre), positive=True)
        require(self.floor, len(self.centre))


def _measure(column: Array, weights: Array, extent: float) -> tuple[float, float, float]:
    """The median, a standard deviation that ignores wild values, and the rounding step."""
    values, inverse = np.unique(column, return_inverse=True)
    if len(values) == 1:
        return values[0], extent, 0.01 * extent
    counts = np.bincount(inverse, weights)
    shares = counts / counts.sum()
    levels = np.array([0.1, 0.5 - 1e-9, 0.5 + 1e-9, 0.9])
    low, left, right, high = values[np.searchsorted(shares.cumsum(), levels)]
    centre = left + (right - left) / 2
    tame = np.abs(values - centre) <= (10 * (high - low) or np.inf)
    unit = np.abs(values[tame] - centre).max()  # keeps the squares in range
    scaled = (values[tame] - centre) / unit
    scaled -= np.average(scaled, weights=shares[tame])
    spread = unit * math.sqrt(np.average(scaled**2, weights=shares[tame]))

    # Rounding a smooth density of this width to a step makes two rows tie with chance
    # step / width. Read backwards, that also covers values tied for another reason, such as a
    # detection limit or a stuck sensor, on which a component would otherwise collapse.
    gaps = np.sort(np.diff(values))
    width = min(2 * math.sqrt(math.pi) * spread, len(values) * gaps[(len(gaps) - 1) // 2])
    tie = float(shares @ np.maximum(counts - 1, 0) / counts.sum())
    return centre, spread, max(gaps[0] if tie else 0.0, tie * width)
