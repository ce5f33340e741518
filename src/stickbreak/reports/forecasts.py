"""Forecasts of sequences as a table, and how they did on the last rows beside a naive forecast."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from stickbreak.data.phrases import counted, number, short
from stickbreak.io.sequences import Sequences
from stickbreak.models.sequences.base import Forecast
from stickbreak.models.sequences.segmenter import Segmenter
from stickbreak.models.sequences.signals import interpolated, season_frequencies, steps_of
from stickbreak.numerics.arrays import Array
from stickbreak.reports.page import colour, label

MOST_SEQUENCES, PAST = 100, 16_384
_LEAST_LEFT = 12  # rows that a sequence must have beside those that are scored


def held_back(lengths: Array, steps: int) -> Array:
    """How many last rows of each sequence are scored: `steps`, but at most a third."""
    return np.where(lengths > _LEAST_LEFT, np.minimum(steps, lengths // 3), 0)


@dataclass(frozen=True, eq=False)
class Forecasts:
    table: pl.DataFrame
    scores: list[dict[str, Any]]
    """For each column."""
    level: float

    @classmethod
    def of(cls, model: Any, earlier: Any, data: Sequences, steps: int, level: float) -> Self:
        """`earlier` is a model that has not seen the rows that are `held_back`."""
        columns = {j: name for j, name in enumerate(model._names) if name in model.columns_}
        tables, errors = [], []
        sizes = zip(
            data.lengths.cumsum(), data.lengths, held_back(data.lengths, steps), strict=True
        )
        for name, (stop, length, back) in zip(data.names, sizes, strict=True):
            past = data.only(data.places(np.arange(stop - min(length, PAST), stop)))
            found, times = _forecast(model, past, steps, level), _later(past.times, steps)
            tried = (
                _forecast(earlier, past.only(np.arange(len(past.rows) - back)), back, level)
                if back
                else None
            )
            for j, column in columns.items():
                if np.isnan(found.mean[:, j]).all():
                    continue
                column = past.frame[:, column].name
                when = {"step": 1 + np.arange(steps)} | ({} if times is None else {"time": times})
                bounds = {
                    "forecast": found.mean[:, j],
                    "lower": found.low[:, j],
                    "upper": found.high[:, j],
                }
                tables.append(pl.DataFrame({"sequence": name, "column": column, **when, **bounds}))
                if tried is not None:
                    errors.append(_errors(past, column, [each[:, j] for each in tried[:3]]))
        if not tables:
            raise ValueError("--forecast needs a column of numbers")
        return cls(pl.concat(tables), _scores(errors), level)

    def notes(self) -> list[str]:
        return [
            f"Forecasts of {short(own['column'])} on the last {counted(own['rows'], 'row')}: mean "
            f"error {number(own['error'])}, against {number(own['naive_error'])} for repeating the "
            f"{counted(own['period'], 'row').removeprefix('1 ')} before. "
            f"The {self.level:.0%} intervals covered {own['coverage']:.0%}."
            for own in self.scores[:8]
        ] or ["The sequences are too short to score the forecasts."]


def _forecast(model: Any, past: Sequences, steps: int, level: float) -> Forecast:
    times = {"times": past.clock} if isinstance(model, Segmenter) else {}
    return model.forecast(past.frame, int(steps), level, **times)


def _later(times: pl.Series | None, steps: int) -> pl.Series | None:
    """The next times, at the median step. Months stay months."""
    if times is None or len(times) < 2:
        return None
    gap, counts = times.diff().drop_nulls().sort()[(len(times) - 1) // 2], range(1, steps + 1)
    last = times[-1:].gather([0] * steps)
    if times.dtype in (pl.Date, pl.Datetime) and gap.days >= 28:
        ends = (times.dt.month_end() == times).all()
        if ends or times.dt.day().n_unique() == 1:
            later = last.dt.offset_by(
                pl.Series([f"{k * round(gap.days / 30.4)}mo" for k in counts])
            )
            return later.dt.month_end() if ends else later
    return last + pl.Series([k * gap for k in counts])


def _errors(past: Sequences, column: str, forecast: list[Array]) -> pl.DataFrame:
    (mean, low, high), values = forecast, past.frame[column].cast(pl.Float64).to_numpy()
    known, truth = values[: -len(mean)], values[-len(mean) :]
    found = season_frequencies(known, steps_of(None, np.array([len(known)])))
    period = round(1 / found[0]) if len(found) else 1
    naive = np.resize(interpolated(known[:, None])[-period:, 0], len(truth))
    errors = {"error": np.abs(truth - mean), "naive_error": np.abs(truth - naive)}
    table = {
        "column": column,
        "period": period,
        **errors,
        "coverage": (low <= truth) & (truth <= high),
    }
    return pl.DataFrame(table).filter(pl.col("error").is_not_nan())


def _scores(errors: list[pl.DataFrame]) -> list[dict[str, Any]]:
    if not errors:
        return []
    means = pl.mean("error", "naive_error", "coverage")
    by_column = pl.concat(errors).group_by("column", maintain_order=True)
    return by_column.agg(pl.len().alias("rows"), pl.max("period"), means).to_dicts()


def draw_forecast(axes: Axes, past: Sequences, future: pl.DataFrame) -> None:
    """One column's last rows, and its forecast with the interval."""
    name, n = future[0, "column"], len(past.rows)
    before, after = np.arange(1 - n, 1), future["step"].to_numpy()
    if past.times is not None and "time" in future and past.times.dtype != pl.Duration:
        before, after = past.times.to_numpy(), future["time"].to_numpy()
    axes.plot(before, past.frame[name].cast(pl.Float64).to_numpy(), "k", lw=0.7)
    axes.fill_between(after, future["lower"], future["upper"], color=colour(0), alpha=0.25, lw=0)
    axes.plot(
        after, future["forecast"], color=colour(0), lw=1, marker="." if len(after) < 5 else ""
    )
    axes.set_ylabel(label(name, 24))
    axes.tick_params(labelsize=8)
