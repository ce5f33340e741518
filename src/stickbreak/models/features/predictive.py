"""What a fitted model says of new rows: one kind of answer for tables, and one for ratings.

Rows are an array with NaN in its gaps, or a CSR matrix whose absent cells are the gaps.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from stickbreak.data.rows import Rows
from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import encode
from stickbreak.models.features.noise import Noise
from stickbreak.models.features.ratings import Cells
from stickbreak.models.features.ratings_predictive import RatingsDraw
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_numbers
from stickbreak.numerics.pool import Pool


class Predictive(Protocol):
    @property
    def offsets(self) -> Array:
        """What a row with no features has in each column."""

    def features(self, X: Any, pool: Pool) -> Array:
        """(rows, features): true where a row has a feature."""

    def cells(self, X: Any, rows: Array, columns: Array, pool: Pool) -> Array:
        """The values expected at these places, from the cells that are present."""


@dataclass(frozen=True, eq=False)
class TablePredictive:
    """Each row gets the features of least squared error plus `costs`."""

    components: Array
    factors: Array
    """The directions of continuous factors, which say nothing of a row's features."""
    usual: Array
    """The features that a row's search starts from."""
    costs: Array | None = None
    noise: Noise | None = None
    """Of what the features leave, if that is not white."""

    @property
    def offsets(self) -> Array:
        return np.zeros(self.components.shape[1])

    def features(self, X: Any, pool: Pool) -> Array:
        values, found = with_gaps(X), self.usual
        if not len(self.factors):
            return encode(
                Rows(values, pool=pool), self.components, found, tuned.THOROUGH, self.costs
            )
        axes, seen = np.linalg.qr(self.factors.T)[0], ~np.isnan(values)
        across = self.components - self.components @ axes @ axes.T
        # With gaps, a row's amounts of the factors depend on its features, so they take turns.
        for _ in range(1 if seen.all() else tuned.FILLS):
            left = np.where(seen, values - found @ across, 0.0)
            values = values - (left @ axes / np.maximum(seen @ axes**2, 0.5)) @ axes.T
            found = encode(Rows(values, pool=pool), across, found, tuned.THOROUGH, self.costs)
        return found

    def cells(self, X: Any, rows: Array, columns: Array, pool: Pool) -> Array:
        expected = self.features(X, pool) @ self.components
        if self.noise is not None:
            residuals = with_gaps(X) - expected
            expected += np.where(np.isnan(residuals), self.noise.fill(residuals), 0.0)
        return np.asarray(expected[rows, columns])


@dataclass(frozen=True, eq=False)
class RatingsPredictive:
    """Features are those of the first draw, and cells an average over all."""

    draws: list[RatingsDraw]

    @property
    def offsets(self) -> Array:
        return self.draws[0].offsets

    def features(self, X: Any, pool: Pool) -> Array:
        return self.draws[0].infer(Cells.of(X))[0] > 0.5

    def cells(self, X: Any, rows: Array, columns: Array, pool: Pool) -> Array:
        present = Cells.of(X)
        each = pool.map(lambda draw: draw.predict(present, rows, columns), self.draws)
        return np.asarray(sum(each) / len(self.draws))


def with_gaps(X: Any) -> Array:
    """As an array."""
    if not sparse.issparse(X):
        return np.asarray(X)
    check_numbers("give fewer rows at a time", *X.shape)
    cells, values = Cells.of(X), np.full(X.shape, np.nan)
    values[cells.rows, cells.columns] = cells.values
    return values
