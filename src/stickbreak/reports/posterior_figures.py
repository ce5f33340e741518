"""Figures of a sampler's draws, each drawn on Matplotlib axes."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stickbreak.numerics.arrays import Array
from stickbreak.reports.clustering import Clustering, thinned
from stickbreak.reports.page import label


def draw_count(axes: Axes, draws: Array, noun: str) -> None:
    counts, times = np.unique(draws, return_counts=True)
    axes.bar(counts, times / times.sum())
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel=f"number of {noun}", ylabel="posterior probability")


def draw_chains(axes: Axes, draws: Array, name: str) -> None:
    """`draws` is shaped (chain, draw)."""
    sweeps = np.arange(0, draws.shape[1], 1 + draws.shape[1] // 400)
    axes.plot(sweeps, draws[:, sweeps].T, linewidth=0.9, alpha=0.7)
    if (draws == draws.round()).all():
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="draw, one line for each chain", ylabel=name)


def draw_coclustering(axes: Axes, model: Any) -> None:
    rows = thinned(np.arange(len(model.labels_)), 300)
    together = model.coclustering(rows)
    order = np.lexsort((-together.sum(axis=1), model.labels_[rows]))
    shown = axes.imshow(together[np.ix_(order, order)], cmap="Blues", vmin=0, vmax=1)
    axes.figure.colorbar(shown, ax=axes, label="probability of sharing a cluster")
    axes.set(xticks=[], yticks=[], xlabel=f"{len(rows)} rows, sorted by cluster")


def draw_density(axes: Axes, found: Clustering, j: int) -> None:
    """The density of one column with its 90% band, over the rows' histogram."""
    name, values = found.columns[j].name, found.values[:, j]
    values = values[~np.isnan(values)]
    low, high = np.quantile(values, [0.002, 0.998]) if len(values) else (0.0, 1.0)
    grid = np.linspace(low - 0.1 * (high - low), high + 0.1 * (high - low), 200)
    rows = found.frame.clear(len(grid)).with_columns(pl.Series(name, grid))
    bins = int(np.clip(2 * np.sqrt(len(values)), 10, 80))
    axes.hist(values, bins, range=(grid[0], grid[-1]), density=len(values) > 0, color="0.85")
    axes.fill_between(grid, *found.model.density_bands(rows), alpha=0.3, linewidth=0)
    axes.plot(grid, np.exp(found.model.score_samples(rows)))
    axes.set(xlabel=label(name), ylabel="density, with its 90% band")
