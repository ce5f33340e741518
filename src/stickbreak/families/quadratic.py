"""What all Gaussian likelihoods share: a log density that is quadratic in the row."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from stickbreak.archive import stored
from stickbreak.data.units import Units
from stickbreak.families.base import Family, Predictive
from stickbreak.families.blocks import Blocks
from stickbreak.numerics import gram
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.gaps import CorrelatedGaps, IndependentGaps

LOG_TAU = math.log(2 * math.pi)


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

    def expand(self, rows: Array) -> Array:
        return gram.expand(rows, self.units.centre, self.units.spread, self.units.floor, self.cross)

    def gaps(self, rows: Array) -> IndependentGaps:
        return (CorrelatedGaps if self.cross else IndependentGaps)(self.units.standardise(rows))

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


@dataclass(frozen=True, eq=False)
class _Terms:
    matrix: Array
    gaps: IndependentGaps | None


@stored("gapped")
@dataclass(frozen=True, eq=False)
class Gapped(Family):
    """A Gaussian family for rows with missing cells.

    Likelihoods integrate the cells out, and statistics take their expectation in each component.
    The entropy of the cells belongs in the bound, so it is one more statistic, the last.
    """

    inner: Any

    @classmethod
    def around(cls, inner: Family, stats: Array) -> tuple[Self, Array]:
        return cls(inner), _extended(stats, 0.0)

    @property
    def conjugate(self) -> bool:  # type: ignore[override]
        return bool(self.inner.conjugate)

    @property
    def width(self) -> int:
        return int(self.inner.width) + 1

    @property
    def n_columns(self) -> int:
        return int(self.inner.n_columns)

    @property
    def n_parameters(self) -> int:
        return int(self.inner.n_parameters)

    @property
    def learns(self) -> bool:
        return bool(self.inner.learns)

    def expand(self, rows: Array) -> _Terms:
        missing = np.isnan(rows)
        if not missing.any():
            return _Terms(self.inner.expand(rows), None)
        centred = np.where(missing, self.inner.units.centre, rows)
        return _Terms(self.inner.expand(centred), self.inner.gaps(rows))

    def matrix(self, terms: _Terms) -> Array:
        return _extended(terms.matrix.T, 0.0).T

    def log_likelihood(self, components: Array, terms: _Terms) -> Array:
        scores = self.inner.log_likelihood(components[:, :-1].copy(), terms.matrix)
        if terms.gaps is not None:
            lifts, log_dets = terms.gaps.integrate(components[:, :-1])
            scores += lifts - 0.5 * log_dets
            scores += terms.gaps.missing @ (0.5 * LOG_TAU + np.log(self.inner.units.spread))
        return scores

    def accumulate(self, shares: Array, terms: _Terms, components: Array | None = None) -> Array:
        stats = _extended(self.inner.accumulate(shares, terms.matrix), 0.0)
        if terms.gaps is not None and components is not None:
            expected, entropies = terms.gaps.expected(components[:, :-1], shares)
            stats[:, :-1] += expected
            stats[:, -1] = entropies + shares @ (
                terms.gaps.missing @ np.log(self.inner.units.spread)
            )
        return stats

    @property
    def fills(self) -> bool:
        return True

    def filled(
        self, rows: Array, components: Array, labels: Array, rng: np.random.Generator | None = None
    ) -> Array:
        gaps = self.inner.gaps(rows)
        noise = np.zeros(rows.shape)
        if rng is not None:
            noise[gaps.missing] = rng.standard_normal(np.count_nonzero(gaps.missing))
        standard = gaps.filled(components[:, :-1], labels, noise)
        return np.where(gaps.missing, self.inner.units.restore(standard), rows)

    def log_evidence(self, stats: Array) -> Array:
        return self.inner.log_evidence(stats[:, :-1]) + stats[:, -1]

    def expect(self, stats: Array) -> Array:
        return _extended(self.inner.expect(stats[:, :-1]), 1.0)

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        return _extended(self.inner.draw(stats[:, :-1], rng), 1.0)

    def redraw(
        self, components: Array, stats: Array, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        inner, components = self.inner.redraw(components[:, :-1], stats[:, :-1], rng)
        return replace(self, inner=inner), _extended(components, 1.0)

    def keepsake(self, components: Array, stats: Array) -> Array:
        return _extended(self.inner.keepsake(components[:, :-1], stats[:, :-1]), 0.0)

    def predictive(self, stats: Array) -> Predictive:
        return self.inner.predictive(stats[:, :-1])

    def views(self, rows: Array) -> list[Array]:
        return self.inner.views(rows)

    def collapse(self, rows: Array, power: float) -> Blocks | None:
        return self.inner.collapse(rows, power)

    def learn(self, stats: Array) -> Self:
        return replace(self, inner=self.inner.learn(stats[:, :-1]))

    def log_hyperprior(self) -> float:
        return float(self.inner.log_hyperprior())

    def adapted(self, adapt: Callable[[Family], Family]) -> Self:
        return replace(self, inner=adapt(self.inner))


def _extended(matrix: Array, last: float) -> Array:
    extended = np.empty((len(matrix), matrix.shape[1] + 1))
    extended[:, :-1], extended[:, -1] = matrix, last
    return extended
