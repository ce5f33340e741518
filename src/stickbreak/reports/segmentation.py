"""The report of `stickbreak segment`, and the figures of states over time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from stickbreak.data.phrases import counted, short
from stickbreak.io.sequences import Sequences
from stickbreak.models.sequences.base import SequenceModel
from stickbreak.models.sequences.cavi import stays_of
from stickbreak.models.sequences.segmenter import Segmenter
from stickbreak.numerics.arrays import Array
from stickbreak.reports.forecasts import PAST, Forecasts, draw_forecast
from stickbreak.reports.page import colour, image, label, left_out, provenance, render

_POINTS = 1500  # across a figure; longer signals are drawn by their range
_MOST_SEQUENCES, _MOST_SIGNALS, _MOST_STATES, _MOST_CHANGES = 12, 8, 40, 50


@dataclass(frozen=True, eq=False)
class Segmentation:
    model: SequenceModel | Segmenter
    data: Sequences
    runs: dict[str, Array]
    """As `segments_` has them."""
    found_changes: dict[str, Array]
    """As `changes_` has them."""
    fitted_here: bool
    forecasts: Forecasts | None = None

    @cached_property
    def n_rows(self) -> int:
        return int(self.data.lengths.sum())

    @cached_property
    def labels(self) -> Array:
        """Of the rows that the data holds."""
        held = np.arange(self.n_rows) if self.data.held is None else self.data.held
        return np.asarray(self.runs["state"][np.searchsorted(self.runs["stop"], held, "right")])

    @cached_property
    def spreads(self) -> dict[int, Array]:
        """The standard deviation of each of the `signals` in each state."""
        if isinstance(self.model, Segmenter):
            return {j: self.model.spreads_[:, j] for j in self.signals}
        found = {j: np.full(self.model.n_states_, np.nan) for j in self.signals}
        table = pl.DataFrame(
            {"state": self.labels} | {str(j): own for j, own in self.signals.items()}
        )
        table = table.group_by("state").agg(pl.all().std(ddof=0))
        for j, own in found.items():
            own[table["state"].to_numpy()] = table[str(j)].to_numpy()
        return found

    @cached_property
    def durations(self) -> list[Array]:
        lengths, states = self.runs["stop"] - self.runs["start"], self.runs["state"]
        return [lengths[states == k] for k in range(self.model.n_states_)]

    @cached_property
    def usage(self) -> Array:
        """(sequences, states): the rows of each in each."""
        usage, runs = np.zeros((len(self.data.names), self.model.n_states_), int), self.runs
        np.add.at(usage, (runs["sequence"], runs["state"]), runs["stop"] - runs["start"])
        return usage

    @cached_property
    def set_aside(self) -> dict[str, str]:
        return self.data.set_aside | {str(k): why for k, why in self.model.set_aside_.items()}

    @cached_property
    def signals(self) -> dict[int, pl.Series]:
        return telling_signals(self.model, self.data.frame)

    def headline(self) -> str:
        data = self.data
        size = f"{counted(self.n_rows, 'row')}, {counted(len(data.names), 'sequence')}"
        return f"{counted(len(set(self.runs['state'])), 'state')} in {data.table.source} ({size})."

    def answer(self) -> str:
        """How often the series changes, and when if that is seldom."""
        if not (count := self.changes.height):
            within = " within a sequence" * (len(self.data.names) > 1)
            return f"No change was found{within}."
        if count > 4 or len(self.data.names) > 1:
            rows = np.median(self.runs["stop"] - self.runs["start"])
            return f"{counted(count, 'change')}. The median segment has {rows:,.0f} rows."
        places = [
            own["at"] + f" (probability {own['probability']:.0%})" * (own["probability"] < 0.9)
            for own in self.listed_changes(count)
        ]
        return f"{counted(count, 'change')}, at {'; '.join(places)}."

    def notes(self) -> list[str]:
        """What a reader must know beside the answer."""
        notes, columns = [], self.model.columns_
        if coded := [short(name) for name, kind in columns.items() if kind == "categories"]:
            notes.append(
                f"Modelled as categories: {', '.join(coded[:10])}. If one names the sequence, give "
                "it as --sequence. If it holds known labels, --ignore it."
            )
        if self.data.times is None and "dates or times" in self.set_aside.values():
            notes.append(
                "Rows were taken in the file's order. To use a column of dates, give --time."
            )
        if self.fitted_here and self.model.stop_reason_ != "converged":
            notes.append("The fit had not settled, so another --seed may give other states.")
        return notes + (self.forecasts.notes() if self.forecasts else [])

    def method(self) -> list[str]:
        model, notes = self.model, left_out(self.set_aside)
        if isinstance(model, Segmenter):
            notes += [_kind(model), *_levels(model)]
        elif model.power_ < 1:
            notes.append(f"Each row counts as {model.power_:.2g} of an independent one (--power).")
        if self.fitted_here and hasattr(model, "n_states_posterior_"):
            chances = sorted(model.n_states_posterior_.items(), key=lambda pair: -pair[1])[:4]
            notes.append(f"Sampled counts: {', '.join(f'{k} ({p:.0%})' for k, p in chances)}.")
        return notes

    def segments(self) -> pl.DataFrame:
        data, runs = self.data, self.runs
        first, last = data.places(runs["start"]), data.places(runs["stop"] - 1)
        table = {
            "sequence": pl.Series(data.names).gather(runs["sequence"]),
            "state": runs["state"],
            "first_row": data.rows[first],
            "last_row": data.rows[last],
            "rows": runs["stop"] - runs["start"],
        }
        if data.times is not None:
            table |= {"first_time": data.times[first], "last_time": data.times[last]}
        return pl.DataFrame(table)

    @cached_property
    def changes(self) -> pl.DataFrame:
        """Rows are those of the input. `earliest` and `latest` bound a 90% interval."""
        data, found = self.data, self.found_changes
        after = np.searchsorted(self.runs["start"], found["row"])
        table = {
            "sequence": pl.Series(data.names).gather(self.runs["sequence"][after]),
            "from_state": self.runs["state"][after - 1],
            "to_state": self.runs["state"][after],
            "probability": found["probability"].round(4),
        }
        places = {
            start: data.places(found[start[:-1] or "row"]) for start in ("", "earliest_", "latest_")
        }
        table |= {f"{start}row": data.rows[own] for start, own in places.items()}
        if data.times is not None:
            table |= {f"{start}time": data.times[own] for start, own in places.items()}
        return pl.DataFrame(table)

    def listed_changes(self, most: int) -> list[dict[str, Any]]:
        """The first, with `at`, `earliest` and `latest` in words."""
        unit = "row" if self.data.times is None else "time"
        return [
            own
            | {
                start[:-1] or "at": _when(own[start + unit], unit)
                for start in ("", "earliest_", "latest_")
            }
            for own in self.changes.head(most).to_dicts()
        ]

    def states(self) -> list[dict[str, Any]]:
        return [
            {
                "state": k,
                "rows": int(own.sum()),
                "share": float(own.sum() / self.n_rows),
                "segments": len(own),
                "median_rows": float(np.median(own)) if len(own) else 0.0,
            }
            for k, own in enumerate(self.durations)
        ]

    def summary(self) -> dict[str, Any]:
        model, more = self.model, dict[str, Any]()
        if isinstance(model, Segmenter):
            more = {"kind": model.kind_, "scores": model.scores_, "levels": model.levels_}
        if self.forecasts:
            more["forecast"] = {"level": self.forecasts.level, "scores": self.forecasts.scores}
        states = getattr(model, "model_", model)
        return {
            **provenance(model, self.data.table.source),
            "n_states": model.n_states_,
            "n_rows": self.n_rows,
            "n_segments": len(self.runs["state"]),
            "states": self.states(),
            "sequences": [
                {"name": name, "rows_by_state": rows}
                for name, rows in zip(self.data.names, self.usage.tolist(), strict=True)
            ],
            "transitions": model.transitions_.round(6).tolist(),
            "columns": model.columns_,
            "set_aside": self.set_aside,
            "n_changes": self.changes.height,
            "order": getattr(states, "order", None),
            "power": getattr(states, "power_", None),
            **more,
        }

    def page(self, reading: Sequence[str] = ()) -> str:
        data, signals, drawings = self.data, self.signals.values(), []
        bounds = data.places(np.r_[0, data.lengths.cumsum()])
        height, times = 0.7 + max(0.55 * len(signals), 1.6), data.times
        times = pl.Series("row", data.rows) if times is None and data.held is not None else times
        ends = data.places(
            np.column_stack([self.found_changes[end] for end in ("earliest", "latest")])
        )
        for i, name in enumerate(data.names[:_MOST_SEQUENCES]):
            span = slice(bounds[i], bounds[i + 1])
            own = ends[(ends[:, 0] >= span.start) & (ends[:, 0] < span.stop)]
            drawings.append(
                (name, image(height, draw_signals, signals, self.labels, times, span, own))
            )
        shown = min(self.model.n_states_, _MOST_STATES)
        moves = self.model.transitions_[:shown, :shown]
        return render(
            "segment.html",
            self,
            reading,
            states=self.states()[:shown],
            drawings=drawings,
            changes=self.listed_changes(_MOST_CHANGES),
            futures=self._futures(),
            usage=list(zip(data.names, self.usage[:, :shown].tolist(), strict=True))[:100],
            durations=image(0.9 + 0.22 * shown, draw_durations, self.runs, shown),
            transitions=image(1.2 + 0.25 * shown, draw_transitions, moves),
        )

    def _futures(self) -> list[str]:
        """Pictures of the forecasts of the last sequence."""
        if not self.forecasts:
            return []
        data, table = self.data, self.forecasts.table
        parts = table.filter(pl.col("sequence") == data.names[-1]).partition_by("column")
        rows = min(data.lengths[-1], int(np.clip(4 * parts[0].height, 60, PAST)))
        past = data.only(data.places(self.n_rows - rows + np.arange(rows)))
        return [image(1.9, draw_forecast, past, own) for own in parts[:_MOST_SIGNALS]]


def per_row(data: Sequences, labels: Array, chances: Array) -> pl.DataFrame:
    """The rows that `data` holds, in the order of the input, with the chance of each label."""
    held = np.arange(len(labels)) if data.held is None else data.held
    names = pl.Series(data.names).gather(np.searchsorted(data.lengths.cumsum(), held, "right"))
    times = {} if data.times is None else {"time": data.times}
    found = {"state": labels, "probability": chances.round(6)}
    return pl.DataFrame({"row": data.rows, "sequence": names, **times, **found}).sort("row")


def _kind(model: Segmenter) -> str:
    inner = model.model_
    if model.kind_ == "states":
        how = "states that recur" + ", each row given the one before" * bool(inner.order)
    elif model.kind_ == "windows":
        how = f"waveforms, by like windows of {inner.widths[0]} to {inner.widths[-1]} rows"
    else:
        periods = [f"{period:g}" for period in dict.fromkeys(inner.periods) if period]
        how = "changes in level, slope, spread and autoregression"
        how += f", with a season of {' or '.join(periods[:3])} steps" * bool(periods)
    return f"Modelled as {how}{', which suited it best' * bool(model.scores_)} (--model)."


def _levels(model: Segmenter) -> list[str]:
    others = [str(level) for level in model.levels_ if level != model.n_states_]
    return [f"Other counts to try with --count: {', '.join(others)}."] * bool(others)


def _when(value: Any, unit: str) -> str:
    return (
        f"row {value:,}"
        if unit == "row"
        else f"{value:.10g}"
        if isinstance(value, float)
        else str(value)
    )


def telling_signals(model: SequenceModel | Segmenter, frame: pl.DataFrame) -> dict[int, pl.Series]:
    """The columns of numbers that differ most between states, by their place in the model."""
    signals = {
        j: frame[:, name].cast(pl.Float64, strict=False).fill_nan(None)
        for j, name in enumerate(model._names)
        if name in model.columns_ and np.isfinite(model.means_[:, j]).any()
    }
    spreads = {j: np.nanstd(own.to_numpy()) if own.count() else 1.0 for j, own in signals.items()}
    ranked = sorted(signals, key=lambda j: -np.nanstd(model.means_[:, j]) / (spreads[j] + 1e-300))
    return {j: signals[j] for j in sorted(ranked[:_MOST_SIGNALS])}


def draw_signals(
    axes: Axes,
    signals: Collection[pl.Series],
    labels: Array,
    times: pl.Series | None,
    span: slice,
    intervals: Array | None = None,
) -> None:
    """One lane for each signal, on one scale for all sequences, over the colours of the states.

    `intervals` has the first and the last row at which each change may lie.
    """
    n, lanes = span.stop - span.start, max(len(signals), 1)
    x = _along(axes, times, span)
    step = (x[-1] - x[0]) / max(n - 1, 1) or 1.0
    firsts = np.unique(np.linspace(0, n, _POINTS, endpoint=False).astype(int))
    palette = np.array([to_rgb(colour(k)) for k in range(labels.max() + 1)])
    nearest = np.searchsorted(
        (x[1:] + x[:-1]) / 2, np.linspace(x[0] - step / 2, x[-1] + step / 2, 2 * _POINTS)
    )
    extent = x[0] - step / 2, x[-1] + step / 2, lanes - 0.5, -0.5
    strip = palette[labels[span][nearest]][None]
    axes.imshow(strip, aspect="auto", extent=extent, alpha=0.4, interpolation="nearest")
    for first, size in zip(*stays_of(labels[span][nearest]), strict=True):
        if size > len(nearest) / 40:  # so that colour is not the only mark of a state
            place, state = (first + size / 2) / len(nearest), labels[span][nearest[first]]
            axes.text(place, 1.03, str(state), transform=axes.transAxes, ha="center", fontsize=8)
    marks: dict[float, str] = {}
    for lane, values in enumerate(signal.to_numpy() for signal in signals):
        if np.isnan(values[span]).all():
            continue
        low, high = np.nanquantile(values, [0.002, 0.998])

        def height(value: Any, lane: int = lane, low: float = low, high: float = high) -> Any:
            return lane + 0.42 - 0.84 * np.clip((value - low) / (high - low or 1.0), 0, 1)

        ranges = [extreme.reduceat(height(values[span]), firsts) for extreme in (np.fmin, np.fmax)]
        axes.plot(
            x[firsts].repeat(2), np.column_stack(ranges).ravel(), "k", lw=0.6, rasterized=True
        )
        ticks = MaxNLocator(6 if lanes < 3 else 3).tick_values(low, high)
        marks |= {height(tick): f"{tick:,.10g}" for tick in ticks if low <= tick <= high}
    axes.secondary_yaxis("right").set_yticks(list(marks), list(marks.values()), fontsize=7)
    if intervals is not None and 0 < len(intervals) <= _MOST_CHANGES:
        first, last = (x[intervals - span.start] + [-0.75 * step, -0.25 * step]).T
        axes.hlines(
            np.full(len(first), -0.5), first, last, "k", lw=3, clip_on=False, capstyle="projecting"
        )
    names = [label(signal.name, 24) for signal in signals]
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(labelsize=8)


def _along(axes: Axes, times: pl.Series | None, span: slice) -> Array:
    """Where the rows lie on the horizontal axis, which this labels."""
    if times is None:
        axes.set_xlabel("step")
        return np.arange(span.stop - span.start, dtype=float)
    axes.set_xlabel(label(times.name) + " (seconds)" * (times.dtype == pl.Duration))
    if times.dtype not in (pl.Date, pl.Datetime):
        own = times.dt.total_microseconds() / 1e6 if times.dtype == pl.Duration else times
        return own[span].cast(pl.Float64).to_numpy()
    axes.xaxis.set_major_locator(locator := dates.AutoDateLocator())
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    local = times.dt.replace_time_zone(None) if times.dtype == pl.Datetime else times
    return np.asarray(dates.date2num(local[span].to_numpy()))


def draw_durations(axes: Axes, runs: Mapping[str, Array], count: int) -> None:
    """The lengths of the segments of the first `count` states."""
    for k in range(count):
        own = (runs["stop"] - runs["start"])[runs["state"] == k]
        shown = np.sort(own)[:: len(own) // 200 + 1]
        axes.plot(shown, np.full(len(shown), k), "o", color=colour(k), alpha=0.6, markersize=5)
    axes.set(xscale="log", xlabel="rows in a segment", ylabel="state", yticks=range(count))
    axes.set(xlim=(0.8, 1.3 * max(runs["stop"] - runs["start"])), ylim=(count - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:g}"[0] in "25" else "")


def draw_transitions(axes: Axes, transitions: Array) -> None:
    """Where each state goes when it is left."""
    k = len(transitions)
    moves = transitions * (1 - np.eye(k))
    moves /= np.maximum(moves.sum(axis=1, keepdims=True), 1e-300)
    axes.imshow(moves, cmap="Blues", vmin=0, vmax=1.5, aspect="auto", interpolation="nearest")
    for a, b in np.argwhere(moves >= (0.05 if k <= 20 else 2)):
        axes.text(b, a, f"{moves[a, b]:.0%}", ha="center", va="center", fontsize=7)
    axes.set(xticks=range(k), yticks=range(k), xlabel="to state", ylabel="from state")
    axes.tick_params(labelsize=8)


def draw_timeline(axes: Axes, turns: pl.DataFrame, n_speakers: int, seconds: float) -> None:
    """`turns` has a start, an end and a speaker's number in each row."""
    unit, name = (60, "minutes") if seconds > 600 else (1, "seconds")
    starts, ends, speakers = (turns[column].to_numpy() for column in ("start", "end", "speaker"))
    draw_lanes(axes, starts / unit, ends / unit, speakers, n_speakers, "speaker")
    axes.set(xlim=(0, seconds / unit), xlabel=name)


def draw_lanes(axes: Axes, starts: Array, ends: Array, lanes: Array, count: int, noun: str) -> None:
    """A bar for each stretch, in the lane of its state."""
    stretches = np.column_stack((starts, ends - starts))
    for k in range(count):
        own = stretches[lanes == k].tolist()
        axes.broken_barh(own, (k - 0.4, 0.8), color=colour(k), linewidth=0)
    axes.set_yticks(range(count), [f"{noun} {k}" for k in range(count)])
    axes.set_ylim(count - 0.5, -0.5)
