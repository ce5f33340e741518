"""Missing cells under a Gaussian family."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stickbreak.archive import stored
from stickbreak.families.base import Family
from stickbreak.families.extended import Extended, extended
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.gaps import IndependentGaps


@dataclass(frozen=True, eq=False)
class _Terms:
    matrix: Array
    gaps: IndependentGaps | None


@stored("gapped")
@dataclass(frozen=True, eq=False)
class Gapped(Extended):
    """A Gaussian family for rows with missing cells.

    Likelihoods integrate the cells out, and statistics take their expectation in each component.
    The entropy of the cells belongs in the bound, so it is one more statistic, the last.
    """

    @classmethod
    def around(cls, inner: Family, stats: Array) -> tuple[Self, Array]:
        return cls(inner), extended(stats, 0.0)

    def expand(self, rows: Array) -> _Terms:
        gaps = self.inner.gaps(rows)
        return _Terms(self.inner.expand(gaps.centred), gaps if gaps.counts.any() else None)

    def matrix(self, terms: _Terms) -> Array:
        return extended(terms.matrix.T, 0.0).T

    def log_likelihood(self, components: Array, terms: _Terms) -> Array:
        scores = self.inner.log_likelihood(components[:, :-1].copy(), terms.matrix)
        if terms.gaps is not None:
            terms.gaps.marginalise(components[:, :-1], scores)
        return scores

    def accumulate(self, shares: Array, terms: _Terms, components: Array | None = None) -> Array:
        stats = extended(self.inner.accumulate(shares, terms.matrix), 0.0)
        if terms.gaps is not None and components is not None:
            expected, entropies = terms.gaps.expected(components[:, :-1], shares)
            stats[:, :-1] += expected
            stats[:, -1] = entropies + shares @ terms.gaps.log_volumes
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
