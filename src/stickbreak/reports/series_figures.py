"""Figures of states over time."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from stickbreak.numerics.arrays import Array
from stickbreak.reports.page import colour

_POINTS = 1500  # across a figure; longer signals are drawn by their range


def draw_signals(
    axes: Axes, signals: Mapping[str, Array], labels: Array, times: pl.Series | None, span: slice
) -> None:
    """One lane for each signal, on one scale for all sequences, over the colours of the states."""
    n, lanes = span.stop - span.start, max(len(signals), 1)
    firsts = np.unique(np.linspace(0, n, _POINTS, endpoint=False).astype(int))
    palette = np.array([to_rgb(colour(k)) for k in range(labels.max() + 1)])
    strip = palette[labels[span][np.linspace(0, n, 2 * _POINTS, endpoint=False).astype(int)]]
    extent = -0.5, n - 0.5, lanes - 0.5, -0.5
    axes.imshow(strip[None], aspect="auto", extent=extent, alpha=0.5, interpolation="nearest")
    for lane, values in enumerate(signals.values()):
        if np.isnan(values[span]).all():
            continue
        low, high = np.nanquantile(values, [0.002, 0.998])
        heights = lane + 0.45 - 0.9 * np.clip((values[span] - low) / (high - low or 1.0), 0, 1)
        ranges = [extreme.reduceat(heights, firsts) for extreme in (np.fmin, np.fmax)]
        axes.plot(firsts.repeat(2), np.column_stack(ranges).ravel(), "k", lw=0.5, rasterized=True)
    names = ["".join(filter(str.isprintable, name))[:24] for name in signals]
    axes.set_yticks(range(len(names)), names, fontsize=8)
    if times is None:
        axes.set_xlabel("step")
    else:
        ticks = np.unique(np.linspace(0, n - 1, 4 if times.dtype.is_temporal() else 8).astype(int))
        texts = [f"{t:.10g}" if isinstance(t, float) else str(t) for t in times[span][ticks]]
        axes.set_xticks(ticks, texts, fontsize=8)
        axes.set_xlabel(times.name)


def draw_durations(axes: Axes, durations: Sequence[Array]) -> None:
    for k, own in enumerate(durations):
        shown = np.sort(own)[:: len(own) // 200 + 1]
        axes.plot(shown, np.full(len(shown), k), "o", color=colour(k), alpha=0.6, markersize=5)
    axes.set(xscale="log", xlabel="rows in a segment", ylabel="state", yticks=range(len(durations)))
    axes.set_ylim(len(durations) - 0.5, -0.5)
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
    for k in range(n_speakers):
        own = turns.filter(speaker=k).select("start", pl.col("end") - pl.col("start")) / unit
        axes.broken_barh(own.rows(), (k - 0.4, 0.8), color=colour(k), linewidth=0)
    axes.set_yticks(range(n_speakers), [f"speaker {k}" for k in range(n_speakers)])
    axes.set(xlim=(0, seconds / unit), ylim=(n_speakers - 0.5, -0.5), xlabel=name)
