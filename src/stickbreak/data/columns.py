"""What is known of columns before a model sees them: range, scale, rounding and redundancy.

A value rounded to a step has an error of variance step^2 / 12 (Sheppard, 1898). A redundant column
says nothing of its own: it is constant, or a linear function of others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.data.rows import Rows
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, namespace, to_host
from stickbreak.numerics.jit import kernel
from stickbreak.numerics.matrices import dense
from stickbreak.persistence.archive import require, serializable


@serializable("units")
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
    """The median, a standard deviation that ignores outliers, and the rounding step."""
    values, inverse = np.unique(column, return_inverse=True)
    if len(values) == 1:
        return values[0], extent, 0.01 * extent
    counts = np.bincount(inverse, weights)
    masses = counts / counts.sum()
    levels = np.array([0.1, 0.5 - 1e-9, 0.5 + 1e-9, 0.9])
    low, left, right, high = values[np.searchsorted(masses.cumsum(), levels)]
    centre = left + (right - left) / 2
    inlying = np.abs(values - centre) <= (10 * (high - low) or np.inf)
    unit = np.abs(values[inlying] - centre).max()  # keeps the squares in range
    scaled = (values[inlying] - centre) / unit
    scaled -= np.average(scaled, weights=masses[inlying])
    spread = unit * math.sqrt(np.average(scaled**2, weights=masses[inlying]))

    # Rounding a smooth density of this width to a step makes two rows tie with chance
    # step / width. Read backwards, that also covers values tied for another reason, such as a
    # detection limit or a stuck sensor, on which a component would otherwise collapse.
    gaps = np.sort(np.diff(values))
    width = min(2 * math.sqrt(math.pi) * spread, len(values) * gaps[(len(gaps) - 1) // 2])
    tie = float(masses @ np.maximum(counts - 1, 0) / counts.sum())
    return centre, spread, max(gaps[0] if tie else 0.0, tie * width)


LARGEST = 1e100  # beyond this, sums of squares could overflow
_SAMPLE_NUMBERS, _SAMPLE_ROWS = 50_000, 4000
_LEAST_DISTINCT = 40
_MOST_INDICATORS = 20  # for one column of categories


@dataclass(frozen=True, eq=False)
class Extent:
    """What holds in each column, over all the rows that have weight."""

    low: Array
    high: Array
    whole: Array
    has_missing: Array

    @classmethod
    def of(cls, rows: Rows) -> Self:
        if rows.resident:
            tiles = rows.device_tiles(4 * rows.values.width)
            found = np.max([extremes(tile.values, tile.weights) for tile in tiles], axis=0)
        else:
            found = np.max(list(rows.each(lambda part: extremes(*part.read(slice(None))))), axis=0)
        return cls(-found[0], found[1], found[2] == 0, found[3] > 0)

    def select(self, columns: Array) -> Self:
        facts = self.low, self.high, self.whole, self.has_missing
        return type(self)(*(fact[columns] for fact in facts))

    def require(self, rows: Rows, names: Sequence[object], limits: Array) -> None:
        """Name the first cell outside `limits`, (3, columns): least, most, and whether whole."""
        least, most, whole = limits
        broken = (self.low < least) | (self.high > most) | ((whole > 0) & ~self.whole)
        if sparse.issparse(rows.values) and self.has_missing.any():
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


def extremes(values: Any, weights: Array) -> Array:
    """Over the rows with weight, four facts of each column, (4, columns), that combine by `max`.

    They are minus the least value, the greatest, whether any is not whole, and whether any is NaN.
    """
    if not sparse.issparse(values):
        form = _extremes if isinstance(values, np.ndarray) else _extremes_on_device
        return form(values, weights)
    entries, found = values[weights > 0].tocoo(), np.zeros((4, values.shape[1]))
    data = np.nan_to_num(entries.data, posinf=np.inf, neginf=-np.inf)
    facts = -data, data, data != np.floor(data), np.isnan(entries.data)
    for line, fact in zip(found, facts, strict=True):
        np.maximum.at(line, entries.col, fact.astype(float))
    return found


def _extremes_on_device(values: Any, weights: Array) -> Array:
    xp, weighty = namespace(values), beside(weights, values)[:, None] > 0.0
    missing = xp.isnan(values)
    seen = weighty & ~missing
    bounds = [xp.max(xp.where(seen, side, -np.inf), axis=0) for side in (-values, values)]
    flags = seen & (values != xp.floor(values)), weighty & missing
    return np.array([to_host(fact) for fact in (*bounds, *(xp.any(f, axis=0) for f in flags))])


@kernel
def _extremes(values: Array, weights: Array) -> Array:
    n, d = values.shape
    found = np.empty((4, d))
    for a in range(d):
        found[0, a], found[1, a], found[2, a], found[3, a] = -np.inf, -np.inf, 0.0, 0.0
    for i in range(n):
        for a in range(d if weights[i] > 0.0 else 0):
            value = values[i, a]
            if value != value:
                found[3, a] = 1.0
                continue
            found[0, a], found[1, a] = max(found[0, a], -value), max(found[1, a], value)
            if value != np.floor(value):
                found[2, a] = 1.0
    return found


def repeats_by_chance(values: Any) -> bool:
    """Whether these distinct rows lie on a grid, where independent rows can be equal.

    They do not if two columns each have about as many values as there are rows.
    """
    if sparse.issparse(values) or len(values) < _LEAST_DISTINCT:
        return True
    ordered = np.sort(values[:, :200], axis=0)
    return bool(((np.diff(ordered, axis=0) > 0).mean(axis=0) > 0.2).sum() < 2)


def independent_rows(values: Any, weights: Array) -> float:
    """How many rows a sample of distinct rows counts for.

    Rows that cannot be equal by chance are copies, which add no evidence. Then it is the effective
    size of Kish (1965), with the few heaviest rows set aside.
    """
    if weights.min() == weights.max() and weights[0] == 1:
        return float(len(weights))
    if repeats_by_chance(values):
        return float(min(weights.sum(), max(len(weights), _SAMPLE_ROWS)))
    capped = np.minimum(weights, np.quantile(weights, 0.9))
    return float(min(capped.sum() ** 2 / (capped @ capped), weights.sum()))


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """What `FamilySpec.bind` is told of its columns, to set up a prior."""

    sample: Rows
    extent: Extent
    """For each column, over all the rows: `low`, `high`, and whether `whole` and `has_missing`."""
    levels: Array
    """The number of categories in each column that holds codes."""
    others: Self | None = None
    """The table's modelled columns that are not among these."""
    blur: Array | None = None
    """The least variance of the error in each column's values."""

    @classmethod
    def of(cls, rows: Rows, extent: Extent, levels: Array, rng: np.random.Generator) -> Self:
        size = max(_SAMPLE_ROWS, _SAMPLE_NUMBERS // (len(levels) + 4))
        return cls(rows.sample(size, rng), extent, levels)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.levels)

    def select(self, columns: Array) -> Self:
        sample = self.sample.select(columns).subset(np.arange(len(self.sample)))
        return type(self)(sample, self.extent.select(columns), self.levels[columns])

    def indicators(self) -> Array:
        """The `others` in the sample's rows, with a flag for each common category."""
        columns = [np.zeros((len(self.sample), 0))]
        if self.others is not None:
            for cells, levels in zip(
                dense(self.others.read()[0]).T, self.others.levels, strict=True
            ):
                codes, counts = np.unique(cells, return_counts=True)
                common = codes[np.argsort(-counts)[:_MOST_INDICATORS]]
                columns.append(cells[:, None] == common if levels else cells[:, None])
        return np.hstack(columns)

    def read(self) -> tuple[Any, Array]:
        """A sample of distinct rows, with NaN for gaps, and weights that make it stand for all."""
        return self.sample.read(slice(None))

    @cached_property
    def units(self) -> Units:
        """Each column's `centre`, its median, and its `spread`, a robust standard deviation."""
        units = Units.measure(*self.read(), self.extent.low, self.extent.high)
        if self.blur is None:
            return units
        return replace(units, floor=np.maximum(units.floor, self.blur / units.spread**2))

    def means(self, start: float) -> Array:
        """Each column's mean, counting one pseudo-row at `start`."""
        values, weights = self.read()
        seen = weights.sum()
        if not sparse.issparse(values):
            values, seen = np.nan_to_num(values), weights @ ~np.isnan(values)
        return np.asarray((weights @ values + start) / (seen + 1))


_MOST_COLUMNS = 1000  # wider tables are only checked for constant columns
_EXACT = 1e-6  # a residual below this fraction of a column's spread is rounding error


@serializable("redundancy")
@dataclass(frozen=True, eq=False)
class Redundancy:
    """Which columns are modelled, and how the rest follow from them."""

    kept: Array
    dropped: Array
    intercepts: Array
    slopes: Array
    """(kept, dropped), or empty if every dropped column is constant."""

    @classmethod
    def none(cls, width: int) -> Self:
        return cls(np.arange(width), np.arange(0), np.zeros(0), np.zeros((0, 0)))

    @classmethod
    def find(cls, rows: Rows, sample: Rows, units: Units, ranges: Array) -> Self:
        """Propose relations on `sample`, and keep those that hold in all the `rows`."""
        everything = np.arange(len(ranges))
        kept = np.flatnonzero(ranges) if ranges.any() else everything
        slopes = np.zeros((0, 0))
        intercepts = units.centre.copy()
        if len(kept) <= _MOST_COLUMNS:
            directions = _directions(sample.values, units, kept)
            relations = _relations(directions[~np.isnan(directions).any(axis=1)])
            if len(relations):
                residuals = partial(_worst_residuals, units, kept, relations)
                relations = relations[np.max(list(rows.each(residuals)), axis=0) < 30 * _EXACT]
            if len(relations):
                slopes = np.zeros((len(ranges), len(ranges)))
                targets = kept[[np.flatnonzero(relation)[-1] - 1 for relation in relations]]
                ratios = units.spread[targets] / units.spread[kept, None]
                slopes[np.ix_(kept, targets)] = -relations[:, 1:].T * ratios
                kept = np.setdiff1d(kept, targets)
                intercepts[targets] -= relations[:, 0] * units.spread[targets]
                intercepts -= units.centre[kept] @ slopes[kept]
        dropped = np.setdiff1d(everything, kept)
        slopes = slopes[np.ix_(kept, dropped)] if slopes.size else slopes
        return cls(kept, dropped, intercepts[dropped], slopes)

    def check(self) -> None:
        columns = np.sort(np.concatenate((self.kept, self.dropped)))
        if columns.dtype.kind != "i" or (columns != np.arange(len(columns))).any():
            raise ValueError("the column numbers do not add up")
        require(self.intercepts, len(self.dropped))
        if self.slopes.size:
            require(self.slopes, len(self.kept), len(self.dropped))

    def reasons(self) -> dict[int, str]:
        """Why each dropped column was set aside."""
        return {
            int(column): "a linear function of other columns"
            if self.slopes.size and self.slopes[:, place].any()
            else "constant"
            for place, column in enumerate(self.dropped)
        }

    def restore_covariances(self, covariances: Array) -> Array:
        """For all the columns: from matrices (groups, kept, kept) or diagonals (groups, kept)."""
        if covariances.ndim == 2:
            return replace(self, slopes=self.slopes**2).restore(covariances, intercept=False)
        half = self.restore(covariances, intercept=False)
        return self.restore(half.swapaxes(1, 2), intercept=False)

    def restore(self, values: Array, intercept: bool = True) -> Array:
        """All the columns from the kept ones, along the last axis."""
        whole = np.empty((*values.shape[:-1], len(self.kept) + len(self.dropped)))
        whole[..., self.kept] = values
        whole[..., self.dropped] = self.intercepts if intercept else 0.0
        if self.slopes.size:
            whole[..., self.dropped] += values @ self.slopes
        return whole


def _directions(values: Array, units: Units, columns: Array) -> Array:
    """[1, standardised row], scaled so that one outlier cannot make columns look alike."""
    rows = np.column_stack((np.ones(len(values)), units.standardise(values)[:, columns]))
    return rows / np.nanmax(np.abs(rows), axis=1, keepdims=True)


def _worst_residuals(units: Units, columns: Array, relations: Array, rows: Rows) -> Array:
    """Infinite for a column that is there where one it follows from is missing: it says more."""
    values, weights = rows.read(slice(None))
    directions = _directions(values[weights > 0], units, columns)
    missing = np.isnan(directions)
    residuals = np.abs(np.nan_to_num(directions) @ relations.T)
    residuals[missing @ (relations != 0).T] = np.inf
    residuals[missing[:, [np.flatnonzero(relation)[-1] for relation in relations]]] = 0.0
    return np.asarray(residuals.max(axis=0, initial=0.0))


def _relations(directions: Array) -> Array:
    """Combinations of columns that vanish, each ending with coefficient 1 on its last column."""
    n, width = directions.shape
    gram = directions.T @ directions
    basis = np.zeros((width, width))  # orthonormal combinations of the independent columns
    rank, relations = 0, []
    for column in range(width):
        if 2 * rank > n or n < 3:  # with so few rows, columns depend on each other by chance
            break
        combination = np.zeros(width)
        combination[column] = 1.0
        for _ in range(2):  # the second round removes the rounding error of the first
            combination -= (basis[:rank] @ (gram @ combination)) @ basis[:rank]
        residual = float(np.linalg.norm(directions @ combination))
        if residual > _EXACT * np.sqrt(gram[column, column]):
            basis[rank], rank = combination / residual, rank + 1
        else:
            relations.append(np.where(np.abs(combination) > 1e-9, combination, 0.0))
    return np.array(relations)
