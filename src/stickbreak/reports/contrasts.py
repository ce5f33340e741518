"""One column in each group of rows, against the other rows.

Every column is measured by one effect size, the standardised difference

    (mean inside - mean outside) / sqrt((variance inside + variance outside) / 2)

of a number's ranks, of being in a category, or of being missing. Ranks make it proof against units
and outliers. Shares are of all the group's rows, and a number counts as far as the group has it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
import polars as pl
from scipy import sparse

from stickbreak.data.phrases import number, percent, short
from stickbreak.data.schema import cells_of, codes, distinct, numbers_of, unusable
from stickbreak.numerics.arrays import Array

STANDS_OUT = 0.5  # a smaller effect is slight, and goes unmentioned
_TIED = 0.25  # if one value holds this share of a column, its medians say little
_MOSTLY = 2 / 3
_NARROW = 0.65
_FEW_VALUES = 20
_SIGNAL_ROWS = 5000  # on which two traits are compared


@dataclass(frozen=True, eq=False)
class Column:
    """A column of the report. Categories are held as codes, and the last is any new one."""

    name: str
    kind: str
    categories: Any = None
    period: float = 0.0

    @classmethod
    def described(cls, series: pl.Series) -> Self:
        """For a column that no model has seen."""
        cells = cells_of(nw.from_native(series, series_only=True))
        if cells.dtype != object:
            flags = np.isin(cells[~np.isnan(cells)], (0, 1)).all()
            return cls(series.name, "flags" if flags else "numbers")
        values = distinct(cells)
        if (why := unusable(values, len(cells))) not in (None, "constant", "empty"):
            raise ValueError(f"column {series.name!r} cannot be described, as it holds {why}")
        return cls(series.name, "categories", [*values, "(new)"])

    def cell(self, value: float) -> str:
        if np.isnan(value):
            return ""
        if self.kind == "flags" and value in (0, 1):
            return ("no", "yes")[int(value)]
        return number(value) if self.categories is None else short(self.categories[int(value)])


def values_of(frame: pl.DataFrame, columns: Sequence[Column]) -> Array:
    """(rows, `columns`), with NaN for a gap."""
    native, values = nw.from_native(frame), np.empty((frame.height, len(columns)), order="F")
    for cells, column in zip(values.T, columns, strict=True):
        found = cells_of(native.get_column(column.name))
        known = column.categories
        cells[:] = numbers_of(found, column.name) if known is None else codes(found, known[:-1])
    return values


class Trait(NamedTuple):
    """One way in which a group differs from the other rows."""

    column: str
    label: str
    detail: str
    effect: float
    measure: str
    """What `inside` and `outside` are: "median", "mean", "direction", "share" or "missing"."""
    inside: float
    outside: float
    category: Any = None


@dataclass(frozen=True, eq=False)
class Grouping:
    """Rows in groups. In a sample, each row has the weight of those that it stands for."""

    labels: Array
    sizes: Array

    @cached_property
    def scales(self) -> Array:
        """The weight of a row of each group."""
        return np.asarray(self.sizes / np.bincount(self.labels, minlength=len(self.sizes)).clip(1))

    @cached_property
    def weights(self) -> Array:
        return np.asarray(self.scales[self.labels])

    @cached_property
    def _members(self) -> Any:
        """(groups, rows), of the rows' weights."""
        n = len(self.labels)
        return sparse.csc_array((self.weights, self.labels, np.arange(n + 1)), (len(self.sizes), n))

    def sums(self, values: Array) -> Array:
        return np.asarray(self._members @ values)

    @cached_property
    def counts(self) -> Array:
        return self.sums(np.ones(len(self.labels)))


def _means(sums: Array, counts: Array) -> tuple[Array, Array]:
    """Inside each group and outside it, or NaN where nothing is counted."""
    return _ratio(sums, counts), _ratio(sums.sum() - sums, counts.sum() - counts)


def _ratio(sums: Array, counts: Array) -> Array:
    return np.asarray(sums / np.where(counts > 1e-6, counts, np.nan))


def _effect(difference: Array, first: Array, second: Array) -> Array:
    """Of values from 0 to 1. The floor keeps a perfect split finite, and a rare event small."""
    return np.asarray(np.nan_to_num(difference / np.sqrt((first + second) / 2 + 0.005)))


def _quantiles(values: Array, order: Array, weights: Array, levels: Any) -> Array:
    """Halfway between two values where a level falls between them, as the usual median is."""
    running = weights.cumsum()
    ends = (
        running.searchsorted(np.multiply(levels, running[-1] * s)) for s in (1 - 1e-12, 1 + 1e-12)
    )
    return np.asarray(sum(values[order[end]] / 2 for end in ends))


def _compact(indices: Array, count: int) -> Array:
    return indices.astype(np.min_scalar_type(count))


def _thinned(cells: Array) -> Array:
    return cells[:: 1 + len(cells) // _SIGNAL_ROWS].copy()


def _worded(fact: str, here: float, there: float) -> tuple[str, str]:
    """A label and its detail. The label is the bare fact only if that holds of most of the rows."""
    if here > max(there, _MOSTLY):
        return fact, f"{percent(here)}, others {percent(there)}"
    only = "only " * bool(0.005 < here < there)
    return f"{fact} in {only}{percent(here)}", f"others {percent(there)}"


class Contrast:
    """One column in every group, against the other rows. `effects` has a figure for each.

    It keeps fewer bytes for each row than the column has, so all of a table's can be held.
    """

    effects: Array
    scores: Array
    """A sample of the cells, as numbers from 0 to 1 or as codes."""

    def __init__(self, column: Column, values: Array, grouping: Grouping) -> None:
        self.column, self.values, self.grouping = column, values, grouping
        self.known, self.name = ~np.isnan(values), short(column.name)
        self._complete, counts = self.known.all(), grouping.counts
        self._counts = counts if self._complete else grouping.sums(self.known)
        self.missing = here, there = _means(counts - self._counts, counts)
        self.gap_effects = _effect(here - there, here * (1 - here), there * (1 - there))

    def _means_of(self, values: Array) -> tuple[Array, Array]:
        """Over the known rows."""
        values = values if self._complete else np.where(self.known, values, 0.0)
        return _means(self.grouping.sums(values), self._counts)

    @staticmethod
    def of(column: Column, values: Array, grouping: Grouping) -> "Contrast":
        kinds = {"categories": Shares, "flags": Shares, "angles": Angles}
        return kinds.get(column.kind, Numbers)(column, values, grouping)

    @cached_property
    def strengths(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.effects), np.abs(self.gap_effects)))

    def trait(self, k: int) -> Trait | None:
        """What stands out most, among its values or its gaps."""
        own, gaps = (
            self._trait(k) if abs(self.effects[k]) >= STANDS_OUT else None,
            self.gap_effects[k],
        )
        # A common value says more than the absence of gaps that comes with it.
        if abs(gaps) < STANDS_OUT or (own and (gaps < 0 or abs(own.effect) >= gaps)):
            return own
        here, there = self.missing[0][k], self.missing[1][k]
        if gaps > 0:
            words = _worded(f"{self.name} missing", here, there)
        else:
            words = _worded(f"{self.name} given", 1 - here, 1 - there)
        return Trait(self.column.name, *words, gaps, "missing", here, there)

    def signal(self, trait: Trait) -> Array:
        """How far each of a sample of the rows has the trait."""
        if trait.measure == "missing":
            return 1.0 * ~_thinned(self.known)
        return np.nan_to_num(self.scores.astype(float))

    def _among(self, k: int) -> str:
        gaps = self.missing[0][k]
        return f"; {percent(gaps)} missing" if gaps >= 0.05 else ""

    def _trait(self, k: int) -> Trait | None:
        raise NotImplementedError

    def typical(self, k: int) -> str:
        raise NotImplementedError

    def errors(self) -> float:
        """The rows whose group this column alone gets wrong."""
        return float(self.grouping.sizes.sum())

    def _errors_by_value(self, places: Array) -> float:
        if 10 * (count := places.max() + 1) > len(places):
            return Contrast.errors(self)
        grouping = self.grouping
        table = np.bincount(
            grouping.labels * count + places, grouping.weights, count * len(grouping.sizes)
        )
        return float(table.sum() - table.reshape(-1, count).max(axis=0).sum())


class Numbers(Contrast):
    def __init__(self, column: Column, values: Array, grouping: Grouping) -> None:
        super().__init__(column, values, grouping)
        order = np.argsort(values)[: self.known.sum()]
        self._order = _compact(order, len(values))
        self._labels = _compact(grouping.labels, len(grouping.sizes))[order]
        ordered, weights = values[order], grouping.scales[self._labels]
        steps = np.append(0, ordered[1:] > ordered[:-1]).cumsum()[: len(order)]
        shares = np.bincount(steps, weights) / (weights.sum() or 1.0)
        ranks = np.full(len(values), 0.5)
        ranks[order] = (shares.cumsum() - shares / 2)[steps]
        self.scores = _thinned(ranks).astype(np.float16)
        self.is_few, self.is_tied = len(shares) <= _FEW_VALUES, shares.max(initial=0) > _TIED
        self.measure = "mean" if self.is_tied else "median"
        self.means = self._means_of(values)
        means, squares = self._means_of(ranks), self._means_of(ranks**2)
        self._variances = [s - m**2 for m, s in zip(means, squares, strict=True)]
        self.effects = _effect(means[0] - means[1], *self._variances)
        self.effects *= np.nan_to_num(1 - self.missing[0])

    @cached_property
    def _narrowness(self) -> Array:
        """Of a group in a narrow band amid the others: 1 less the ratio of their ranks' spreads."""
        here, there = (np.sqrt(each.clip(1e-12)) for each in self._variances)
        found, rows = (
            np.nan_to_num(1 - here / there),
            np.bincount(self._labels, minlength=len(here)),
        )
        stands = (found >= _NARROW) & (np.abs(self.effects) < STANDS_OUT) & (rows >= _FEW_VALUES)
        return np.asarray(found * (stands & (self.missing[0] < 0.05) & (not self.is_tied)))

    @cached_property
    def strengths(self) -> Array:
        return np.asarray(np.maximum(super().strengths, self._narrowness))

    def trait(self, k: int) -> Trait | None:
        if not (effect := self._narrowness[k]):
            return super().trait(k)
        inside, outside = (
            self._at(own, [0.25, 0.5, 0.75]) for own in (self._labels == k, self._labels != k)
        )
        if not outside[0] < inside[1] < outside[2]:
            return super().trait(k)
        here, there = (f"{number(m)} ({number(a)} to {number(b)})" for a, m, b in (inside, outside))
        words = f"middling {self.name}", f"median {here}, others {there}"
        return Trait(self.column.name, *words, effect, "median", inside[1], outside[1])

    def _at(self, rows: Array, levels: Any) -> Array:
        weights = self.grouping.scales[self._labels[rows]]
        return _quantiles(self.values, self._order[rows], weights, levels)

    def _trait(self, k: int) -> Trait | None:
        if self.is_tied:
            here, there = self.means[0][k], self.means[1][k]
            detail = f"mean {number(here)}, others {number(there)}"
        else:
            low, here, high = self._at(self._labels == k, [0.25, 0.5, 0.75])
            there = float(self._at(self._labels != k, 0.5))
            detail = (
                f"median {number(here)} ({number(low)} to {number(high)}), others {number(there)}"
            )
        if not (here - there) * (effect := self.effects[k]) > 0:
            return None
        label = f"{'high' if effect > 0 else 'low'} {self.name}"
        return Trait(
            self.column.name, label, detail + self._among(k), effect, self.measure, here, there
        )

    def median(self, k: int) -> float:
        return float(self._at(rows, 0.5)) if (rows := self._labels == k).any() else np.nan

    def typical(self, k: int) -> str:
        if np.isnan(mean := self.means[0][k]):
            return ""
        return number(mean if self.is_tied else self.median(k))

    def errors(self) -> float:
        if self.is_few:
            return self._errors_by_value(np.unique(self.values, return_inverse=True)[1])
        # If the groups are ranges of it, then in its order the label changes once for each.
        tied, changes = np.diff(self.values[self._order]) == 0, np.diff(self._labels) != 0
        spare = max((changes & ~tied).sum() - np.count_nonzero(self._counts) + 1, 0)
        wrong = spare / 2 + (changes & tied).sum() + (~self.known).sum()
        return float(wrong * self.grouping.weights.mean())


class Shares(Contrast):
    def __init__(self, column: Column, values: Array, grouping: Grouping) -> None:
        width = 2 if column.categories is None else len(column.categories)
        known = np.isin(values, np.arange(width))
        super().__init__(column, np.where(known, values, np.nan), grouping)
        self.values = _compact(np.where(known, values, width), width)
        self.scores, sizes = _thinned(self.values), grouping.sizes[:, None]
        cells = grouping.labels * (width + 1) + self.values
        counts = np.bincount(cells, grouping.weights, len(sizes) * (width + 1))
        counts = counts.reshape(len(sizes), -1)[:, :width]
        self.totals = counts.sum(axis=0)
        self.here, self.there = (
            _ratio(counts, sizes),
            _ratio(self.totals - counts, sizes.sum() - sizes),
        )
        self.all_effects = each = _effect(
            self.here - self.there, self.here * (1 - self.here), self.there * (1 - self.there)
        )
        groups, common, rare = np.arange(len(sizes)), each.argmax(axis=1), each.argmin(axis=1)
        lacks = (self.here[groups, common] < 0.5) & (self.here[groups, rare] < 0.1)
        lacks &= (-each[groups, rare] > each[groups, common]) & (self.missing[0] < 0.1)
        lacks &= self.there[groups, rare] >= 0.35
        self._codes = np.where(lacks, rare, common)
        self.effects = each[groups, self._codes] * (lacks | (each[groups, common] > 0))

    def _trait(self, k: int) -> Trait | None:
        code, effect = self._codes[k], self.effects[k]
        here, there = self.here[k, code], self.there[k, code]
        words = _worded(f"{self.name} = {self.column.cell(code)}", here, there)
        category = int(code) if self.column.categories is None else self.column.categories[code]
        return Trait(self.column.name, *words, effect, "share", here, there, category)

    def signal(self, trait: Trait) -> Array:
        if trait.measure == "missing":
            return super().signal(trait)
        return np.asarray(
            1.0 * (self.scores == list(self.column.categories or (0, 1)).index(trait.category))
        )

    def typical(self, k: int) -> str:
        code = self.commonest(k)
        return f"{short(self.column.cell(code), 24)} {percent(self.here[k, code])}" * bool(
            self.missing[0][k] < 1
        )

    def commonest(self, k: int) -> int:
        """Of two values, always the second, so that groups can be compared."""
        used = np.flatnonzero(self.totals)
        return int(used[1] if len(used) == 2 else self.here[k].argmax())

    def errors(self) -> float:
        return self._errors_by_value(np.unique(self.values, return_inverse=True)[1])


class Angles(Contrast):
    def __init__(self, column: Column, values: Array, grouping: Grouping) -> None:
        super().__init__(column, values, grouping)
        turns = 2 * np.pi * values / column.period
        self.scores = np.cos(_thinned(turns)).astype(np.float16)
        x, y = self._means_of(np.cos(turns)), self._means_of(np.sin(turns))
        self.here, self.there = x[0] + 1j * y[0], x[1] + 1j * y[1]
        spreads = (1 - np.abs(z) ** 2 for z in (self.here, self.there))
        self.effects = _effect(np.abs(self.here - self.there), *spreads) * (np.abs(self.here) > 0.5)
        self.effects *= np.nan_to_num(1 - self.missing[0])

    def direction(self, z: complex) -> float:
        turn, signed = float(np.angle(z)) / (2 * np.pi), (self.values < 0).any()
        return (turn if signed else turn % 1) * self.column.period

    def _trait(self, k: int) -> Trait | None:
        here, there = self.direction(self.here[k]), self.direction(self.there[k])
        others = f"near {number(there)}" if abs(self.there[k]) > 0.5 else "spread out"
        words = f"{self.name} near {number(here)}", f"others {others}{self._among(k)}"
        return Trait(self.column.name, *words, self.effects[k], "direction", here, there)

    def typical(self, k: int) -> str:
        return "" if np.isnan(self.here[k]) else number(self.direction(self.here[k]))
