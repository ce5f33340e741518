"""Each topic's share of the documents of a group or a period, with an interval.

A share is the mean of the documents' proportions. Its interval is that of the beta distribution
with the moments of a Bayesian bootstrap (Rubin, 1981), to which half a document with none of the
topic and half a one with nothing else are added. For documents of one topic each, that is
Jeffreys's interval.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.special import betaincinv

from stickbreak.io.tables.dates import fitting, looks_like_dates, names_a_date
from stickbreak.io.times import as_dates
from stickbreak.numerics.arrays import Array
from stickbreak.reports.page import colour, label

LEVEL = 0.9
MOST_GROUPS = 1000
_MOST_STEPS = 40  # periods, or values of a number, beyond which they are taken together
_BINS = 10
_MARKERS = "os^Dvx"
# How a period is cut and written, and its days.
_PERIODS = (
    ("1h", "%Y-%m-%d %H:00", 1 / 24),
    ("1d", "%Y-%m-%d", 1),
    ("1w", "%Y-%m-%d", 7),
    ("1mo", "%Y-%m", 30.4),
    ("1q", "%Y-Q%q", 91.3),
    ("1y", "%Y", 365.2),
)


@dataclass(frozen=True, eq=False)
class Grouping:
    """How the cells of a column become groups."""

    name: str
    period: tuple[str, str] | None = None
    date_format: str | None = None
    numbers: bool = False
    edges: Array | None = None
    """Between ranges of numbers."""

    @classmethod
    def of(cls, cells: pl.Series, date_format: str | None) -> Self:
        filled, name = cells.drop_nulls(), cells.name
        if not len(filled):
            raise ValueError(f"column {name!r} is empty")
        text = filled.cast(pl.String)
        if date_format or looks_like_dates(text) or (names_a_date(name) and fitting(text)):
            dates = _dates(filled, date_format)
            days = np.ptp(dates.dt.epoch("s").to_numpy()) / 86_400
            fine = _PERIODS[int((dates.dt.truncate("1d") == dates).all()) :]
            period = next((p for p in fine if days / p[2] <= _MOST_STEPS), _PERIODS[-1])
            return cls(name, period[:2], date_format)
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.has_nulls() or not numbers.is_finite().all():
            _require_few(filled.n_unique())
            return cls(name)
        if numbers.n_unique() <= _MOST_STEPS:
            return cls(name, numbers=True)
        edges = np.quantile(numbers.to_numpy(), np.arange(1, _BINS) / _BINS, method="higher")
        return cls(name, numbers=True, edges=np.unique(edges))

    @property
    def ordered(self) -> bool:
        return self.numbers or self.period is not None

    def keys(self, cells: pl.Series) -> pl.DataFrame:
        """Each cell's `group`, and a `place` to sort it by. A gap has neither."""
        names, places = cells.cast(pl.String), pl.repeat(0.0, len(cells), eager=True)
        if self.period:
            starts = _dates(cells, self.date_format).dt.truncate(self.period[0])
            names, places = (
                starts.dt.to_string(self.period[1]),
                starts.dt.epoch("s").cast(pl.Float64),
            )
        elif self.numbers and self.edges is None:
            places = names.cast(pl.Float64, strict=False)
        elif self.edges is not None:
            numbers, ends = names.cast(pl.Float64, strict=False), [f"{e:.10g}" for e in self.edges]
            inner = (f"{low} to under {high}" for low, high in pairwise(ends))
            bins = pl.Series(np.searchsorted(self.edges, numbers.to_numpy(), "right"))
            bins = bins.scatter(numbers.is_null().arg_true(), None)
            names = pl.Series([f"under {ends[0]}", *inner, f"{ends[-1]} and over"]).gather(bins)
            places = bins.cast(pl.Float64)
        return pl.DataFrame({"place": places, "group": names})


def _dates(cells: pl.Series, written: str | None) -> pl.Series:
    if cells.dtype == pl.Date:
        return cells.cast(pl.Datetime)
    return cells if cells.dtype == pl.Datetime else as_dates(cells.cast(pl.String), written)


def _require_few(count: int) -> None:
    if count > MOST_GROUPS:
        raise ValueError(f"--by takes up to {MOST_GROUPS:,} groups, but its column has more")


Sums = dict[tuple[Any, str], Array]
"""For each place and group, (3, topics): the sums of 1, of the proportions and of their squares."""


def sums_of(keys: pl.DataFrame, proportions: Array) -> Sums:
    rows = keys.with_row_index().drop_nulls("group").group_by("place", "group").agg("index")
    return {
        (place, group): (proportions[own] ** np.arange(3)[:, None, None]).sum(axis=1)
        for place, group, own in rows.iter_rows()
    }


def added(one: Sums, other: Sums) -> Sums:
    both = one | {key: one.get(key, 0) + sums for key, sums in other.items()}
    _require_few(len(both))
    return both


@dataclass(frozen=True, eq=False)
class Shares:
    grouping: Grouping
    groups: list[str]
    documents: Array
    shares: Array
    """(groups, topics), like the ends of the intervals."""
    lower: Array
    upper: Array
    raised: Array
    """Which shares are above that of all groups, allowing for how many there are (Bonferroni)."""

    @classmethod
    def of(cls, grouping: Grouping, sums: Sums) -> Self:
        if not sums:
            raise ValueError(f"no document with words has a value in column {grouping.name!r}")
        keys = sorted(sums, key=lambda key: (key[0] is None, key[0], key[1]))
        n, first, second = np.array([sums[key] for key in keys]).swapaxes(0, 1)
        mean = (first + 0.5) / (n + 1)
        variance = ((second + 0.5) / (n + 1) - mean**2) / (n + 2)
        size, shares = mean * (1 - mean) / variance - 1, first / n
        lower, upper = (
            betaincinv(mean * size, (1 - mean) * size, (1 + s * LEVEL) / 2) for s in (-1, 1)
        )
        ends = np.minimum(lower, shares), np.maximum(upper, shares)
        least = betaincinv(mean * size, (1 - mean) * size, (1 - LEVEL) / 2 / shares.size)
        raised = np.minimum(least, shares) > first.sum(axis=0) / n.sum(axis=0) + 1e-9
        names = [group for _, group in keys]
        return cls(grouping, names, n[:, 0].astype(int), shares, ends[0], ends[1], raised)

    def table(self) -> pl.DataFrame:
        n, count = self.shares.shape
        figures = {"share": self.shares, "lower": self.lower, "upper": self.upper}
        return pl.DataFrame(
            {
                "group": np.repeat(self.groups, count),
                "topic": np.tile(np.arange(count), n),
                "documents": self.documents.repeat(count),
                **{name: values.ravel().round(4) for name, values in figures.items()},
            }
        )

    @property
    def overall(self) -> Array:
        return np.asarray(self.documents @ self.shares / self.documents.sum())

    def largest(self, most: int) -> list[int]:
        """The groups with the most documents, in their own order."""
        return sorted(np.argsort(-self.documents, kind="stable")[:most].tolist())

    def most_uneven(self, most: int) -> list[int]:
        """The topics whose shares differ most between the groups."""
        spread = self.documents @ (self.shares - self.overall) ** 2
        return list(np.argsort(-spread, kind="stable")[:most].tolist())


def draw_course(axes: Axes, found: Shares, names: list[str], most: int) -> None:
    """Over ordered groups, the shares of the topics that change most."""
    steps = np.arange(len(found.groups))
    for place, k in enumerate(found.most_uneven(most)):
        axes.fill_between(
            steps, found.lower[:, k], found.upper[:, k], color=colour(place), alpha=0.15, lw=0
        )
        style = f"{_MARKERS[place % len(_MARKERS)]}-"
        axes.plot(steps, found.shares[:, k], style, ms=5, color=colour(place), label=f" {names[k]}")
    ticks = steps[:: -(-len(steps) // 6)]
    axes.set_xticks(ticks, [label(found.groups[t], 20) for t in ticks], fontsize=8)
    axes.set(xlabel=label(found.grouping.name), ylabel="share", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, frameon=False, fontsize=8)
