"""Figures of states over time."""

from collections.abc import Collection, Mapping

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from stickbreak.numerics.arrays import Array
from stickbreak.reports.page import colour, label

_POINTS = 1500  # across a figure; longer signals are drawn by their range


def draw_signals(
    axes: Axes, signals: Collection[pl.Series], labels: Array, times: pl.Series | None, span: slice
) -> None:
    """One lane for each signal, on one scale for all sequences, over the colours of the states."""
    n, lanes = span.stop - span.start, max(len(signals), 1)
    firsts = np.unique(np.linspace(0, n, _POINTS, endpoint=False).astype(int))
    palette = np.array([to_rgb(colour(k)) for k in range(labels.max() + 1)])
    strip = palette[labels[span][np.linspace(0, n, 2 * _POINTS, endpoint=False).astype(int)]]
    extent = -0.5, n - 0.5, lanes - 0.5, -0.5
    axes.imshow(strip[None], aspect="auto", extent=extent, alpha=0.5, interpolation="nearest")
    for lane, values in enumerate(signal.to_numpy() for signal in signals):
        if np.isnan(values[span]).all():
            continue
        low, high = np.nanquantile(values, [0.002, 0.998])
        heights = lane + 0.45 - 0.9 * np.clip((values[span] - low) / (high - low or 1.0), 0, 1)
        ranges = [extreme.reduceat(heights, firsts) for extreme in (np.fmin, np.fmax)]
        axes.plot(firsts.repeat(2), np.column_stack(ranges).ravel(), "k", lw=0.5, rasterized=True)
    names = [label(signal.name, 24) for signal in signals]
    axes.set_yticks(range(len(names)), names, fontsize=8)
    if times is None:
        axes.set_xlabel("step")
    else:
        ticks = np.unique(np.linspace(0, n - 1, 4 if times.dtype.is_temporal() else 8).astype(int))
        texts = [f"{t:.10g}" if isinstance(t, float) else label(t) for t in times[span][ticks]]
        axes.set_xticks(ticks, texts, fontsize=8)
        axes.set_xlabel(label(times.name))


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
