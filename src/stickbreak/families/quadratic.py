"""What all Gaussian likelihoods share: a log density that is quadratic in the row."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from stickbreak.data.units import Units
from stickbreak.families.base import Family
from stickbreak.families.gapped import Gapped
from stickbreak.numerics import gram
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.gaps import CorrelatedGaps, IndependentGaps
from stickbreak.numerics.special import LOG_TAU


@dataclass(frozen=True, eq=False)
class Quadratic(Family):
    """Statistics and components are on the standard scale of `units`.

    Each value is taken to carry its column's rounding error, so `units.floor` joins its square.
    """

    units: Units

    cross: ClassVar[bool]
    """Whether products of different columns are among the statistics."""

    @property
    def n_columns(self) -> int:
        return len(self.units.centre)

    @property
    def width(self) -> int:
        d = self.n_columns
        return (d + 1) * (d + 2) // 2 if self.cross else 2 * d + 1

    @property
    def gram_form(self) -> tuple[Array, Array, Array, bool]:
        return self.units.centre, self.units.spread, self.units.floor, self.cross

    def expand(self, rows: Array) -> Array:
        return gram.expand(rows, *self.gram_form)

    def gaps(self, rows: Array) -> IndependentGaps:
        kind = CorrelatedGaps if self.cross else IndependentGaps
        return kind(rows, self.units.centre, self.units.spread)

    def points(self, rows: Array) -> Array:
        """Standardised rows, with any gap at the centre."""
        return np.nan_to_num(self.units.standardise(rows), copy=False)

    def for_gaps(self, stats: Array) -> tuple[Family, Array]:
        return Gapped.around(self, stats)

    def unrounded(self) -> Self:
        return replace(self, units=replace(self.units, floor=np.zeros(self.n_columns)))

    def components_of(self, roots: Array, centres: Array, log_dets: Array) -> Array:
        """Components whose rows x make `roots` x - `centres` standard normal.

        `roots` are matrices, or their diagonals, and `log_dets` are their log determinants.
        """
        if self.cross:
            factors = np.concatenate((-centres[:, :, None], roots), axis=2)
            squares = gram.pack(factors.swapaxes(1, 2) @ factors) * gram.multiplicity(
                factors.shape[2]
            )
        else:
            squares = np.column_stack(((centres**2).sum(axis=1), -2 * roots * centres, roots**2))
        squares[:, 0] += self.n_columns * LOG_TAU + 2 * (self.units.log_volume - log_dets)
        return -0.5 * squares
