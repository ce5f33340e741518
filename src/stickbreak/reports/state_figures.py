"""The figures of states over time."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from stickbreak.models.sequences.base import SequenceModel
from stickbreak.models.sequences.cavi import stays_of
from stickbreak.models.sequences.segmenter import Segmenter
from stickbreak.numerics.arrays import Array
from stickbreak.reports.page import colour, label

_POINTS = 1500  # across a figure; longer signals are drawn by their range
MOST_SIGNALS, MOST_CHANGES = 8, 50


def telling_signals(model: SequenceModel | Segmenter, frame: pl.DataFrame) -> dict[int, pl.Series]:
    """The columns of numbers that differ most between states, by their place in the model."""
    signals = {
        j: frame[:, name].cast(pl.Float64, strict=False).fill_nan(None)
        for j, name in enumerate(model._names)
        if name in model.columns_ and np.isfinite(model.means_[:, j]).any()
    }
    spreads = {j: np.nanstd(own.to_numpy()) if own.count() else 1.0 for j, own in signals.items()}
    ranked = sorted(signals, key=lambda j: -np.nanstd(model.means_[:, j]) / (spreads[j] + 1e-300))
    return {j: signals[j] for j in sorted(ranked[:MOST_SIGNALS])}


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
    if intervals is not None and 0 < len(intervals) <= MOST_CHANGES:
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
