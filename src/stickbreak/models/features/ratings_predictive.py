"""Predicting ratings from one draw of the chain in `ratings.py`.

Given the rows' features and offsets, each column's values and offset are a ridge regression. Given
those, any row's chances of the features are found by mean field, with its offset integrated out.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import logit

from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.ratings import Cells, RatingsChain
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel
from stickbreak.persistence.archive import require, serializable


@kernel
def _mean_field(
    starts: Array, columns: Array, residuals: Array, values: Array, odds: Array, ridge: float
) -> Array:
    """Each row's chance of each feature, then its offset. All is in units of the noise.

    `values` is columns x features. The offset is integrated out, and has precision `ridge`.
    """
    count = len(odds)
    found, gram = np.empty((len(starts) - 1, count + 1)), np.empty((count, count))
    sums, scores = np.empty(count), np.empty(count)
    for i in range(len(found)):
        gram[:], sums[:], scores[:], total = 0.0, 0.0, 0.0, 0.0
        for c in range(starts[i], starts[i + 1]):
            own, total = values[columns[c]], total + residuals[c]
            for k in range(count):
                sums[k] += own[k]
                scores[k] += own[k] * residuals[c]
                for j in range(count):
                    gram[k, j] += own[k] * own[j]
        shrink, chances = 1.0 / (starts[i + 1] - starts[i] + ridge), found[i]
        for k in range(count):
            scores[k] -= shrink * sums[k] * total
            chances[k] = 1.0 / (1.0 + math.exp(-odds[k]))
            for j in range(count):
                gram[k, j] -= shrink * sums[k] * sums[j]
        for turn in range(tuned.FIELD_TURNS):
            for k in range(count):
                gain = scores[k] + gram[k, k] * (chances[k] - 0.5)
                for j in range(count):
                    gain -= gram[k, j] * chances[j]
                # Early turns count a feature's evidence for less, so that none is settled alone.
                left = max(1.0 - 2.0 * turn / tuned.FIELD_TURNS, 0.0)
                gain /= (1.0 + gram[k, k] / 4.0) ** left
                chances[k] = 0.5 + 0.5 * math.tanh((gain + odds[k]) / 2.0)
        for k in range(count):
            total -= sums[k] * chances[k]
        chances[count] = shrink * total
    return found


@kernel
def _column_means(starts: Array, rows: Array, cells: Array, design: Array, ridges: Array) -> Array:
    """Ridge regression of each column's `cells` on the `design` of their `rows`."""
    count = len(ridges)
    found, gram = np.zeros((len(starts) - 1, count)), np.empty((count, count))
    for j in range(len(found)):
        gram[:], own = 0.0, found[j]
        for c in range(starts[j], starts[j + 1]):
            has = design[rows[c]]
            for k in range(count):
                if has[k]:
                    own[k] += cells[c]
                    for m in range(k, count):
                        gram[k, m] += has[m]
        for k in range(count):  # elimination, in the upper triangle
            gram[k, k] += ridges[k]
            for m in range(k + 1, count):
                factor = gram[k, m] / gram[k, k]
                own[m] -= factor * own[k]
                for p in range(m, count):
                    gram[m, p] -= factor * gram[k, p]
        for k in range(count - 1, -1, -1):
            for m in range(k + 1, count):
                own[k] -= gram[k, m] * own[m]
            own[k] /= gram[k, k]
    return found


@serializable("ratings draw")
@dataclass(frozen=True, eq=False)
class RatingsDraw:
    """The posterior mean of all that rows share, given one draw of their features and offsets.

    A feature is the rarer of itself and its complement.
    """

    components: Array
    weights: Array
    offsets: Array
    """Of the columns, with the mean."""
    noise: float
    row_ridge: float

    @classmethod
    def of(cls, chain: RatingsChain, mean: float) -> Self:
        weights = np.array([has.mean() for has in chain.features])
        cells = chain.cells
        rest = cells.values - chain.row_offsets[cells.rows]
        shape = len(chain.row_offsets), len(cells.counts)
        by_column = sparse.csr_array((rest, cells.columns, cells.starts), shape).tocsc()
        design = np.column_stack((*chain.features, np.ones(len(chain.row_offsets), bool)))
        ridges = np.array([chain.ridge("scale")] * len(weights) + [chain.ridge("columns")])
        starts, rows = by_column.indptr.astype(np.int64), by_column.indices.astype(np.int64)
        means = _column_means(starts, rows, by_column.data, design, ridges).T
        values, flips = means[:-1], weights > 0.5
        offsets = mean + means[-1] + flips @ values
        values[flips], weights[flips] = -values[flips], 1 - weights[flips]
        order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        noise = chain.settings["noise"]
        return cls(values[order], weights[order], offsets, noise, chain.ridge("rows"))

    def check(self) -> None:
        require(self.components, len(self.weights), len(self.offsets))
        require(self.offsets, len(self.offsets))
        positives = np.append(self.weights, (self.noise, self.row_ridge))
        require(positives, len(positives), positive=True)

    def infer(self, cells: Cells) -> tuple[Array, Array]:
        """Each row's chance of each feature, and its offset, by mean field."""
        residuals = (cells.values - self.offsets[cells.columns]) / self.noise
        values, odds = np.ascontiguousarray(self.components.T / self.noise), logit(self.weights)
        found = _mean_field(cells.starts, cells.columns, residuals, values, odds, self.row_ridge)
        return found[:, :-1], self.noise * found[:, -1]

    def predict(self, cells: Cells, rows: Array, columns: Array) -> Array:
        chances, offsets = self.infer(cells)
        found = offsets[rows] + self.offsets[columns]
        for own, values in zip(chances.T, self.components, strict=True):
            found += own[rows] * values[columns]
        return np.asarray(found)
