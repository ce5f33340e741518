"""Markov chains for the Indian buffet model of a matrix with few cells present, such as ratings.

    cell_ij ~ Normal(mean + row_i + column_j + features_i @ values_j, noise^2)

The features, their values and the noise have the priors of `buffet.py` (Griffiths and Ghahramani,
2011), where `spread` is the variance of the cells. The offsets of the rows and of the columns are
normal, each kind with a variance that is inverse gamma(1, spread). `mean` is that of the cells.

Features are resampled one at a time, with their own values and the columns' offsets integrated out.
A birth proposes a feature from the buffet itself, so it is accepted by its evidence. Such blind
births seldom find a large feature, so the first half of the warm-up also adds features greedily.
Absent cells are never visited: a sweep costs (cells + rows + columns) x features.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import betaln

from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.sweep import MOST_FEATURES
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import inner_kernel, kernel
from stickbreak.numerics.pool import give_way
from stickbreak.persistence.archive import require, require_indices
from stickbreak.processes.buffet import IndianBuffet


class Cells(NamedTuple):
    """The cells that are present, row by row."""

    starts: Array
    rows: Array
    columns: Array
    values: Array
    counts: Array
    """In each column."""

    @classmethod
    def of(cls, X: Any) -> Self:
        """The stored cells of a CSR matrix, or those of an array that are not NaN."""
        if sparse.issparse(X):
            rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
            columns, values = X.indices, X.data
        else:
            rows, columns = np.nonzero(~np.isnan(X))
            values = X[rows, columns]
        starts = np.searchsorted(rows, np.arange(X.shape[0] + 1))
        counts = np.bincount(columns, minlength=X.shape[1]).astype(float)
        return cls(starts, rows.astype(np.int64), columns.astype(np.int64), values, counts)

    def check(self) -> None:
        require_indices(self.starts, len(self.values) + 1)
        require_indices(self.columns, len(self.counts))
        require(self.values, len(self.columns))

    def by_row(self, terms: Array) -> Array:
        return np.bincount(self.rows, terms, len(self.starts) - 1)

    def by_column(self, terms: Array) -> Array:
        return np.bincount(self.columns, terms, len(self.counts))


class _Columns(NamedTuple):
    """What each column says of one feature's value in it."""

    sizes: Array
    """The cells whose rows have the feature."""
    sums: Array
    """Of their residuals."""
    shrinks: Array
    """The variance of the column's offset without the feature, over that of the noise."""
    offsets: Array
    """The mean of that offset."""
    ridge: float
    variance: float


@inner_kernel
def _curve(size: float, shrink: float, ridge: float, variance: float) -> tuple[float, float]:
    """A column's log evidence with the feature, less that without, is a * score^2 - b."""
    precision = ridge + size - size * size * shrink
    return 0.5 / (precision * variance), 0.5 * math.log(precision / ridge)


@kernel
def _evidences(own: _Columns) -> Array:
    sizes, sums, shrinks, offsets, ridge, variance = own
    found = np.empty(len(sizes))
    for j in range(len(found)):
        a, b = _curve(sizes[j], shrinks[j], ridge, variance)
        found[j] = a * (sums[j] - sizes[j] * offsets[j]) ** 2 - b
    return found


@kernel
def _flip(
    starts: Array, columns: Array, residuals: Array, has: Array, own: _Columns, logistic: Array
) -> None:
    """A Gibbs pass over the rows for one feature, whose last row keeps it.

    Each column keeps its curve for one cell fewer, as it is, and for one more. So only a flip that
    is made takes logarithms.
    """
    sizes, sums, shrinks, offsets, ridge, variance = own
    n, count, now = len(has), has.sum(), _evidences(own)
    slopes, costs = np.empty((3, len(sizes))), np.empty((3, len(sizes)))
    for step in range(3):
        for m in range(len(sizes)):
            slopes[step, m], costs[step, m] = _curve(
                sizes[m] + step - 1, shrinks[m], ridge, variance
            )
    for i in range(n):
        others, way = count - has[i], np.uint64(0 if has[i] else 2)
        if others == 0:
            continue
        sign, first, last = way - 1.0, np.uint64(starts[i]), np.uint64(starts[i + 1])
        gain = sign * math.log(others / (n - others))
        for c in range(first, last):
            j = np.uint64(columns[c])
            score = sums[j] + sign * residuals[c] - (sizes[j] + sign) * offsets[j]
            gain += slopes[way, j] * score * score - costs[way, j] - now[j]
        if gain > logistic[i]:
            has[i], count, back = not has[i], count + int(sign), np.uint64(2) - way
            for c in range(first, last):
                j = np.uint64(columns[c])
                sizes[j] += sign
                sums[j] += sign * residuals[c]
                slopes[back, j], slopes[1, j] = slopes[1, j], slopes[way, j]
                costs[back, j], costs[1, j] = costs[1, j], costs[way, j]
                slopes[way, j], costs[way, j] = _curve(sizes[j] + sign, shrinks[j], ridge, variance)
                now[j] = slopes[1, j] * (sums[j] - sizes[j] * offsets[j]) ** 2 - costs[1, j]


@kernel
def _tally(starts: Array, columns: Array, residuals: Array, has: Array, width: int) -> Array:
    """By column: the cells with the feature, their residuals, and those of the other cells."""
    found = np.zeros((3, width))
    for i in range(len(has)):
        first, last = np.uint64(starts[i]), np.uint64(starts[i + 1])
        if has[i]:
            for c in range(first, last):
                found[0, np.uint64(columns[c])] += 1.0
                found[1, np.uint64(columns[c])] += residuals[c]
        else:
            for c in range(first, last):
                found[2, np.uint64(columns[c])] += residuals[c]
    return found


@kernel
def _add(starts: Array, columns: Array, residuals: Array, has: Array, values: Array) -> None:
    for i in np.flatnonzero(has):
        for c in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            residuals[c] += values[np.uint64(columns[c])]


@dataclass(eq=False)
class RatingsChain:
    cells: Cells
    """Less their mean."""
    features: list[Array]
    values: list[Array]
    row_offsets: Array
    column_offsets: Array
    settings: dict[str, float]
    """The "mass", and the deviations "noise", "scale", "rows" and "columns"."""
    learned: Collection[str]
    spread: float
    rng: np.random.Generator

    def check(self) -> None:
        self.cells.check()
        for has, values in zip(self.features, self.values, strict=True):
            require(has.astype(float), len(self.cells.starts) - 1)
            require(values, len(self.cells.counts))

    def ridge(self, name: str) -> float:
        return (self.settings["noise"] / self.settings[name]) ** 2

    def _add(self, k: int, sign: int, residuals: Array) -> None:
        cells = self.cells
        _add(cells.starts, cells.columns, residuals, self.features[k], sign * self.values[k])

    def residuals(self) -> Array:
        """Each cell less its row's offset and its features, but not its column's offset."""
        found = self.cells.values - self.row_offsets[self.cells.rows]
        for k in range(len(self.features)):
            self._add(k, -1, found)
        return np.asarray(found)

    def _columns(self, has: Array, residuals: Array) -> _Columns:
        cells, shrinks = self.cells, 1 / (self.cells.counts + self.ridge("columns"))
        sizes, sums, rest = _tally(cells.starts, cells.columns, residuals, has, len(shrinks))
        offsets, variance = shrinks * (sums + rest), self.settings["noise"] ** 2
        return _Columns(sizes, sums, shrinks, offsets, self.ridge("scale"), variance)

    def _normal(self, scores: Array, precisions: Array) -> Array:
        noise = self.settings["noise"] * self.rng.standard_normal(len(scores))
        return np.asarray((scores + noise * np.sqrt(precisions)) / precisions)

    def _values(self, own: _Columns) -> Array:
        precisions = own.ridge + own.sizes - own.sizes**2 * own.shrinks
        return self._normal(own.sums - own.sizes * own.offsets, precisions)

    def _flip(self, has: Array, residuals: Array, own: _Columns) -> None:
        give_way()
        logistic = self.rng.logistic(size=len(has))
        _flip(self.cells.starts, self.cells.columns, residuals, has, own, logistic)

    def _insert(self, k: int, has: Array, own: _Columns, residuals: Array) -> None:
        self.features.insert(k, has)
        self.values.insert(k, self._values(own))
        self._add(k, -1, residuals)

    def flip_features(self, residuals: Array) -> None:
        for k in self.rng.permutation(len(self.features)):
            self._add(k, 1, residuals)
            has, _ = self.features.pop(k), self.values.pop(k)
            self._flip(has, residuals, own := self._columns(has, residuals))
            self._insert(k, has, own, residuals)

    def birth_or_death(self, residuals: Array) -> None:
        rng, count, n = self.rng, len(self.features), len(self.row_offsets)
        expected = IndianBuffet(self.settings["mass"]).expected_features(n)
        if rng.random() < 0.5:
            chances = 1 / np.arange(1, n + 1)  # of the number of rows that a feature has
            has = rng.permutation(n) <= rng.choice(n, p=chances / chances.sum())
            own = self._columns(has, residuals)
            gain = _evidences(own).sum() + math.log(expected / (count + 1))
            if count < MOST_FEATURES and gain > -rng.standard_exponential():
                self._insert(int(rng.integers(count + 1)), has, own, residuals)
        elif count:
            self._add(k := int(rng.integers(count)), 1, without := residuals.copy())
            loss = _evidences(self._columns(self.features[k], without)).sum()
            if loss + math.log(expected / count) < rng.standard_exponential():
                del self.features[k], self.values[k]
                residuals[:] = without

    def grow(self, residuals: Array) -> bool:
        """Add a feature along the residuals' first singular vector, if the joint density rises.

        This is a search, and does not keep the posterior.
        """
        cells, n = self.cells, len(self.row_offsets)
        centred = residuals - self._columns(np.zeros(n, bool), residuals).offsets[cells.columns]
        matrix = sparse.csr_array((centred, cells.columns, cells.starts), (n, len(cells.counts)))
        along, sizes = self.rng.standard_normal(n), np.diff(cells.starts)
        across = matrix.T
        for _ in range(tuned.GROW_POWERS):
            along = matrix @ (across @ along / (cells.counts + 1)) / (sizes + 1)
            along /= abs(along).max() or 1.0
        has = (along > 0) ^ ((along > 0).mean() > 0.5)
        if not has.any() or len(self.features) == MOST_FEATURES:
            return False
        own = self._columns(has, residuals)
        for _ in range(tuned.GROW_PASSES):
            self._flip(has, residuals, own)
        if pays := _evidences(own).sum() + betaln(has.sum(), n - has.sum() + 1) > 0:
            self._insert(len(self.features), has, own, residuals)
        return bool(pays)

    def rescale(self, residuals: Array) -> None:
        """Metropolis steps that stretch the scale and all the values together.

        Most values have few cells and follow their prior, so given them the scale can hardly move.
        """
        cells, scale = self.cells, self.settings["scale"]
        parts = cells.values - self.row_offsets[cells.rows] - residuals
        shrunk = cells.by_column(parts) / (cells.counts + self.ridge("columns"))
        centred = (parts - shrunk[cells.columns]) / self.settings["noise"] ** 2
        slope, curvature = centred @ residuals, max(centred @ parts, 0.0)

        def log_density(log: float) -> float:
            more = math.expm1(log)
            prior = -2 * log - self.spread / scale**2 * math.exp(-2 * log)
            return float(more * slope - more**2 * curvature / 2 + prior)

        log, width = 0.0, 1 / math.sqrt(1 + len(parts))
        for reach in tuned.RESCALE_STEPS:
            trial = log + reach * width * self.rng.normal()
            if log_density(trial) - log_density(log) > -self.rng.standard_exponential():
                log = trial
        self.settings["scale"] = scale * math.exp(log)
        self.values = [values * math.exp(log) for values in self.values]
        residuals -= math.expm1(log) * parts

    def learn(self, residuals: Array, growing: bool = False) -> float:
        """Draw the offsets, the deviations and the mass. Returns the log joint density.

        While `growing`, a scale with no values to learn from is left as it is.
        """
        cells, rng, n = self.cells, self.rng, len(self.row_offsets)
        precisions = cells.counts + self.ridge("columns")
        self.column_offsets = self._normal(cells.by_column(residuals), precisions)
        rest = residuals + self.row_offsets[cells.rows] - self.column_offsets[cells.columns]
        precisions = np.diff(cells.starts) + self.ridge("rows")
        self.row_offsets = self._normal(cells.by_row(rest), precisions)
        normals = {
            "noise": rest - self.row_offsets[cells.rows],
            "scale": np.ravel(self.values),
            "rows": self.row_offsets,
            "columns": self.column_offsets,
        }
        if "mass" in self.learned:
            rate = 1 + IndianBuffet(1.0).expected_features(n)
            self.settings["mass"] = rng.standard_gamma(1 + len(self.features)) / rate
        total = IndianBuffet(self.settings["mass"]).log_efpf([z.sum() for z in self.features], n)
        for name, terms in normals.items():
            if name in self.learned and (len(terms) or not growing):
                prior = self.spread * (tuned.NOISE_PRIOR if name == "noise" else 1.0)
                variance = (prior + terms @ terms / 2) / rng.standard_gamma(1 + len(terms) / 2)
                self.settings[name] = math.sqrt(variance)
            variance = self.settings[name] ** 2
            total -= (terms @ terms / variance + len(terms) * math.log(2 * math.pi * variance)) / 2
        return float(total)

    def step(self, growing: bool = False) -> float:
        residuals = self.residuals()
        if growing:
            self.grow(residuals)
        self.flip_features(residuals)
        for _ in range(tuned.COLUMN_MOVES):
            self.birth_or_death(residuals)
        if "scale" in self.learned and (self.features or not growing):
            self.rescale(residuals)
        return self.learn(residuals, growing)
