"""Whether new rows are like those of the fit, column by column.

A `Reference` is a coarse histogram of each modelled column, and holds no row. At each of its
edges, and for each category and the gaps, the fitted and the new share are compared by a G-test,
with Bonferroni's correction over all of them. A column has drifted if a difference is both beyond
chance and more than slight. The rows of a series count as fewer, by their autocorrelation time.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from scipy.special import rel_entr

from stickbreak.data.phrases import number, percent, short
from stickbreak.data.rows import Rows
from stickbreak.data.schema import cells_of, codes, numbers_of
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.lags import autocovariances
from stickbreak.persistence.archive import require, require_indices, serializable

ALARMS = 0.05  # a bound on the share of runs that raise one by chance
SLIGHT = 0.2  # Cohen's h
ROUGH = 0.8  # the same, where the reference is only roughly what fresh rows would give
_LEVELS = np.r_[0.01, 0.03, np.linspace(0.1, 0.9, 9), 0.97, 0.99]
_ROWS, _CELLS = 5000, 2_000_000  # that are looked at: all up to the larger of the two
_BEYOND = 0.6  # of a series, outside all that the fit saw
_STEPS, TARGET = "\0steps", "\0target"
_LISTED = 5


@dataclass(frozen=True, eq=False)
class Observed:
    """What a model was given. Keys are its own for the columns, and `names` are the user's."""

    columns: dict[Any, Array]
    """Numbers or codes, with NaN for a gap."""
    names: dict[Any, str]
    categories: dict[Any, list[Any]] = field(default_factory=dict)
    is_series: bool = False
    slight: float = SLIGHT
    about: str = ""
    """If the columns are made from the input, how to say that they differ."""
    is_whole: bool = True
    """Whether no row of a series was skipped."""

    @classmethod
    def of(
        cls,
        model: Any,
        frame: Any,
        every: Sequence[str] = (),
        categories: Mapping[str, Collection[Any]] | None = None,
        is_series: bool = False,
    ) -> Self:
        """Of a polars frame of the modelled columns, among `every` one that the model was given.

        Dates are left out, since new ones always differ, and so is text that has no `categories`.
        """
        most, categories = max(_ROWS, _CELLS // max(frame.width, 1)), categories or {}
        if frame.height > most and not is_series:
            frame = frame.sample(most, seed=0)
        named, columns, names, coded = hasattr(model, "feature_names_in_"), {}, {}, {}
        places = {name: j for j, name in enumerate(every or frame.columns)}
        for series in nw.from_native(frame).iter_columns():
            key = series.name if named else places[series.name]
            if series.name in categories:
                coded[key] = list(categories[series.name])
                columns[key] = codes(cells_of(series), coded[key])
            elif not series.dtype.is_temporal():
                with suppress(ValueError):
                    columns[key] = numbers_of(cells_of(series), key)
            names[key] = series.name
        return cls(columns, names, coded, is_series)

    @classmethod
    def of_rows(
        cls, rows: Rows, keys: Sequence[Any], categories: Mapping[Any, Any], is_series: bool = False
    ) -> Self:
        """Of a copy of some dense rows, whose categories are coded."""
        index = looked_at(len(rows), len(keys), is_series)
        columns = dict(zip(keys, rows.read(index)[0].T, strict=True))
        coded = {key: list(categories[key]) for key in keys if key in categories}
        return cls(columns, {}, coded, is_series, is_whole=len(index) == len(rows))

    @classmethod
    def made(
        cls, name: str, about: str, figures: Mapping[Any, Array], is_series: bool = False
    ) -> Self:
        """Figures that stand for an input with no columns, such as text or sound."""
        step = 1 + max(map(len, figures.values())) * len(figures) // _CELLS
        columns = {
            key: np.asarray(own[:: 1 if is_series else step], float) for key, own in figures.items()
        }
        return cls(columns, dict.fromkeys(columns, name), {}, is_series, ROUGH, about)

    def measures(self) -> Iterator[tuple[Any, Any, Array]]:
        """The key of each measure and of its column, and its values."""
        for key, values in self.columns.items():
            yield key, key, values
            if (
                self.is_series and self.is_whole and key not in self.categories
            ):  # a change of unit shows in these
                yield f"{key}{_STEPS}", key, np.abs(np.diff(values))


def looked_at(n: int, width: int, is_series: bool = False) -> Array:
    """The rows from which a fit makes its reference."""
    most = max(_CELLS // max(width, 1), _ROWS // 10)
    if is_series:
        return np.arange(0, n, 1 + (n - 1) // most)
    most = min(most, _ROWS)
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(0).choice(n, most, False))


@serializable("histogram")
@dataclass(frozen=True, eq=False)
class Histogram:
    edges: Array
    """Rising and rounded, or none for categories."""
    counts: Array
    """Of the cells up to each edge and above, or in each category and in new ones; then gaps."""
    median: float
    memory: float
    """How many successive rows count as one."""

    @classmethod
    def of(cls, values: Array, n_categories: int | None, is_series: bool) -> Self:
        known, edges, median = values[np.isfinite(values)], np.zeros(0), 0.0
        if n_categories is None and len(known):
            inner = np.quantile(known, _LEVELS)
            width = inner[-1] - inner[0] or abs(inner[0]) or 1.0
            scale = np.diff(inner)[np.diff(inner) > 1e-9 * width].min(initial=width)
            unit = 10 ** np.floor(np.log10(scale))
            outer = np.r_[inner[0] - width / 4, inner, inner[-1] + width / 4]
            edges = np.unique(
                (np.floor(outer / unit + 1e-6) + 0.5) * unit
            )  # never a cell's own value
            median = float(np.round(inner[len(inner) // 2] / unit, 1) * unit)
        width = len(edges) + 1 if n_categories is None else n_categories + 1
        counts = _counts(values, edges, width, n_categories is not None)
        return cls(edges, counts, median, _memory(values) if is_series else 1.0)

    def check(self) -> None:
        require(self.edges, len(self.edges))
        require(self.counts, len(self.edges) + 2 if len(self.edges) else max(len(self.counts), 2))
        require(np.array([self.memory], float), 1, positive=True)


def _counts(values: Array, edges: Array, width: int, coded: bool) -> Array:
    places = np.nan_to_num(values).clip(0, width - 1) if coded else edges.searchsorted(values)
    return 1.0 * np.bincount(
        np.where(np.isnan(values), width, places).astype(int), minlength=width + 1
    )


def _memory(values: Array) -> float:
    """Twice the autocorrelation time of the ranks, as one short series tends to understate it."""
    order, ranks = values.argsort(), np.empty(len(values))
    ranks[order] = values[order].searchsorted(values[order])
    if len(ranks) < 2 or not (ranks := ranks - ranks.mean()).any():
        return float(max(len(ranks), 1))
    lags = autocovariances(ranks)
    return float(2 * (2 * lags[: (lags <= 0).argmax()].sum() / lags[0] - 1))


Reference = Mapping[Any, Histogram]


class Deferred(Reference):
    """A reference that is made when it is first read, as most fits never need theirs."""

    def __init__(self, observed: Observed) -> None:
        self._observed = observed

    @cached_property
    def _made(self) -> Reference:
        return reference_of(self._observed)

    def __getitem__(self, key: Any) -> Histogram:
        return self._made[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._made)

    def __len__(self) -> int:
        return len(self._made)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._made,)  # so that a pickle holds no row


@serializable("histograms")
@dataclass(frozen=True, eq=False)
class Packed:
    """A reference as a model file holds it: in a few arrays, however many columns there are."""

    keys: list[Any]
    sizes: Array
    """How many edges and counts each histogram has."""
    numbers: Array
    """Of each in turn: its median, memory, edges and counts."""

    @classmethod
    def of(cls, reference: Reference) -> Self:
        every = list(reference.values())
        sizes = np.array([(len(own.edges), len(own.counts)) for own in every], np.int64)
        parts = [
            part for own in every for part in ([own.median, own.memory], own.edges, own.counts)
        ]
        return cls(list(reference), sizes.reshape(-1, 2), np.concatenate([np.zeros(0), *parts]))

    def check(self) -> None:
        require_indices(self.sizes, len(self.numbers), len(self.keys), 2)
        require(self.numbers, self.sizes.sum() + 2 * len(self.keys))

    def unpacked(self) -> Reference:
        found, start = {}, 0
        for key, (edges, counts) in zip(self.keys, self.sizes.tolist(), strict=True):
            own = self.numbers[start : (start := start + 2 + edges + counts)]
            found[key] = Histogram(own[2 : 2 + edges], own[2 + edges :], *own[:2].tolist())
            found[key].check()
        return found


def checked_reference(found: Any) -> Reference:
    """From a model file, which holds its histograms packed or one by one."""
    if isinstance(found, Packed):
        return found.unpacked()
    if not all(isinstance(each, Histogram) for each in found.values()):
        raise ValueError("its reference for drift holds other things than histograms")
    return dict(found)


def reference_of(observed: Observed) -> Reference:
    sizes = {key: len(own) for key, own in observed.categories.items()}
    return {
        key: Histogram.of(values, sizes.get(key), observed.is_series)
        for key, _, values in observed.measures()
    }


def _simulated(model: Any, observed: Observed) -> Reference:
    """For a mixture that holds no reference, from its own rows. It does not know its gaps."""
    rows, names, made = model.sample(_ROWS)[0], list(model._names), {}
    for key in observed.columns:
        cells = rows[:, names.index(key)]
        coded = observed.categories.get(key)
        made[key] = cells.astype(float) if coded is None else codes(cells, coded)
    return reference_of(Observed(made, observed.names, observed.categories))


class Drift(NamedTuple):
    columns: dict[str, str]
    """Those that have drifted, the furthest first, and how."""
    checked: bool = True

    def lines(self) -> list[str]:
        if not self.columns:
            return []
        names = list(map(short, self.columns))
        more = f" and {len(names) - 30:,} more" * (len(names) > 30)
        first = f"Drift: the data is unlike the fit's in {', '.join(names[:30])}{more}."
        each = [f"  {short(name)}: {how}." for name, how in list(self.columns.items())[:_LISTED]]
        return [first, *each, "Check the units and the source before you trust these results."]


def drift_of(model: Any, observed: Observed) -> Drift:
    reference, slight, exact = getattr(model, "_reference", None), observed.slight, True
    if reference is None:
        if not (hasattr(model, "sample") and hasattr(model, "n_clusters_")):
            return Drift({}, checked=False)
        reference, slight, exact = _simulated(model, observed), ROUGH, False
    if not any(key in reference for key in observed.columns):
        return Drift({}, checked=False)
    measures = [each for each in observed.measures() if each[0] in reference and len(each[2])]
    tests = sum(len(reference[key].counts) for key, _, _ in measures)
    found: dict[str, tuple[float, str]] = {}
    for key, column, values in measures:
        own, categories = reference[key], observed.categories.get(key)
        new = _counts(values, own.edges, len(own.counts) - 1, categories is not None)
        memory = max(own.memory, _memory(values)) if observed.is_series else 1.0
        (before, n), (after, m) = (_shares(c, categories is not None) for c in (own.counts, new))
        sizes = np.abs(2 * np.arcsin(np.sqrt(before)) - 2 * np.arcsin(np.sqrt(after)))
        real = _evidence(before, n / memory, after, m / memory) > np.log(tests / ALARMS)
        if observed.is_series and key == column and len(own.edges):
            beyond = [0, len(own.edges) - 1]
            real[beyond] |= np.abs(after - before)[beyond] > _BEYOND
        real[-1] &= exact
        size = (sizes * real)[at := int((sizes * real).argmax())]
        if size > max(slight, found.get(name := observed.names[column], (0.0, ""))[0]):
            how = _how(own, values, categories, at, before[at], after[at])
            how = how if key == column else f"in its steps from row to row, {how}"
            found[name] = size, observed.about or how
    return Drift({name: found[name][1] for name in sorted(found, key=lambda name: -found[name][0])})


def _shares(counts: Array, coded: bool) -> tuple[Array, Array]:
    """Of the known cells in each category or up to each edge, then of gaps; and their totals."""
    known = counts[:-1] if coded else counts[:-2].cumsum()
    totals = np.append(np.full(len(known), counts[:-1].sum()), counts.sum())
    return (np.append(known, counts[-1]) / totals.clip(1)).clip(0, 1), totals


def _evidence(first: Array, n: Array, second: Array, m: Array) -> Array:
    """Half the G statistic of two shares. By chance it exceeds t with probability under exp(-t)."""
    both = ((n * first + m * second) / (n + m).clip(1e-9)).clip(1e-15, 1 - 1e-15)
    return np.asarray(
        sum(
            k * (rel_entr(p, both) + rel_entr(1 - p, 1 - both))
            for p, k in ((first, n), (second, m))
        )
    )


def _how(own: Histogram, values: Array, categories: Any, at: int, old: float, new: float) -> str:
    """For the share at place `at`, which has gone from `old` to `new`."""
    shares = f"{percent(new)}, against {percent(old)} in the fit"
    if at == len(own.counts) - (2 if categories is None else 1):
        return f"missing in {shares}"
    if categories is not None:
        name = repr(short(categories[at], 30)) if at < len(categories) else "a new category"
        return f"{name} in {shares}"
    if (old - 0.5) * (new - 0.5) < 0 or min(abs(old - 0.5), abs(new - 0.5)) < 0.2:
        return (
            f"median {number(np.nanmedian(values))}, against about {number(own.median)} in the fit"
        )
    if new > old:
        return f"up to {number(own.edges[at])} in {shares}"
    above = f"{percent(1 - new)}, against {percent(1 - old)} in the fit"
    return f"above {number(own.edges[at])} in {above}"
