"""The figures of a clustering and of a sampler's draws, each drawn on Matplotlib axes.

`found` is a `Clustering`.
"""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.spatial.distance import cdist

from stickbreak.data.phrases import counted
from stickbreak.numerics.arrays import Array
from stickbreak.reports.maps import Plane, plane_of
from stickbreak.reports.page import colour, label

PICTURES_ACROSS = 10
_POINTS = 12_000
_NUMBERED = 60  # clusters


def plane(found: Any) -> tuple[Plane, Array]:
    """Points for the rows, and their labels. Rare clusters are never thinned away."""
    share = _POINTS / len(found.labels)
    parts = [thinned(rows, max(50, int(share * len(rows)))) for rows in found.members]
    rng = np.random.default_rng(0)
    firsts = np.concatenate([part[:10] for part in parts])  # a map takes only the first rows
    rest = rng.permutation(np.concatenate([part[10:] for part in parts]))
    rows = np.concatenate((rng.permutation(firsts), rest))
    own = plane_of(found.columns, found.values[rows], found.labels[rows])
    return own, found.labels[rows[: len(own.points)]]


def draw_clusters(axes: Axes, found: Any) -> None:
    """The rows in the plane that shows the clusters best."""
    (kind, points, titles), labels = found.plane
    logs = _is_skewed(points) & (kind == "columns")
    low, high = _view(np.log(points, out=points.copy(), where=logs))
    low[logs], high[logs] = np.exp(low[logs]), np.exp(high[logs])
    far = ((points < low) | (points > high)).any(axis=1)
    if far.any():
        axes.set_title(f"{counted(int(far.sum()), 'far row')} drawn at the edge", loc="right")
    points = points.clip(low, high)
    axes.set(xlabel=titles[0], xscale="log" if logs[0] else "linear")
    if len(titles) == 1:
        counts, sizes = np.bincount(labels), found.totals.sizes
        parts = [labels == k for k in np.flatnonzero(counts)]
        bins, ends = int(np.clip(2 * np.sqrt(len(labels)), 10, 80)), (points.min(), points.max())
        axes.hist(
            [points[part, 0] for part in parts],
            np.geomspace(*ends, bins).tolist() if logs[0] else bins,
            weights=[sizes[labels[part]] / counts[labels[part]] for part in parts],
            color=[colour(int(k)) for k in np.flatnonzero(counts)],
            stacked=True,
        )
        axes.set_ylabel("rows")
        return
    axes.set(ylabel=titles[1], yscale="log" if logs[1] else "linear")
    if kind != "columns":  # whose units mean nothing
        axes.set(xticks=[], yticks=[], frame_on=kind != "map")
    palette = np.array([colour(k) for k in range(labels.max() + 1)])
    size = float(np.clip(9000 / len(labels), 3, 24))
    x, y = points[::-1].T  # the first rows, among which are those of rare clusters, go on top
    axes.scatter(x, y, size, palette[labels[::-1]], alpha=0.85, linewidths=0, rasterized=True)
    for k in np.unique(labels)[:_NUMBERED]:
        own = points[labels == k][:300]
        box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": colour(k), "alpha": 0.9}
        style: dict[str, Any] = {"ha": "center", "va": "center", "weight": "bold", "size": 9}
        x, y = own[_densest(own)]
        axes.text(x, y, str(k), bbox=box, in_layout=False, **style)


def _is_skewed(points: Array) -> Array:
    """For each axis, whether it is positive, with so long a tail that it needs a log scale."""
    low, middle, high = np.quantile(points, [0.02, 0.5, 0.98], axis=0)
    return np.asarray(
        (points.min(axis=0) > 0) & (high - middle > 8 * (middle - low)) & (high > 20 * low)
    )


def _view(points: Array) -> tuple[Array, Array]:
    """Limits that leave the bulk of the rows at least a third of each axis."""
    low = np.quantile(points, 0.01, axis=0, method="higher")
    high = np.quantile(points, 0.99, axis=0, method="lower")
    margin = np.where(high > low, high - low, np.inf)
    near = np.where((points >= low - margin) & (points <= high + margin), points, low)
    step = 0.05 * np.where(high > low, high - low, 0.0)
    return near.min(axis=0) - step, near.max(axis=0) + step


def _densest(points: Array) -> int:
    """A point amid many others, which the middle of a ring or of two parts is not."""
    scaled = points / (points.std(axis=0) + 1e-300)
    return int(np.exp(-4 * cdist(scaled, scaled, "sqeuclidean")).sum(axis=1).argmax())


def as_ink(values: Array) -> Array:
    """Greys from 1, which is white, for the lowest value to 0 for the highest."""
    low, high = np.nanmin(values), np.nanmax(values)
    return np.asarray((high - values) / (high - low or 1.0))


def draw_tiles(
    axes: Axes, tiles: Array, shares: dict[int, float], across: int = PICTURES_ACROSS
) -> None:
    """The first 200 pictures that have a share, each grey or in colour, from 0 to 1."""
    for place, k in enumerate(shown := list(shares)[:200]):
        pixels, title = tiles[k], f"{k}: {shares[k]:.1%}"
        y, x = divmod(place, across)
        top = 1.25 * y + 0.25
        height, width = 0.9 * np.array(pixels.shape[:2]) / max(pixels.shape[:2])
        extent = x, x + width, top + height, top
        axes.imshow(pixels.clip(0, 1), "gray", vmin=0, vmax=1, extent=extent)
        axes.text(x + width / 2, top - 0.05, title, ha="center", size=8)
    axes.set(xlim=(0, across), ylim=(1.25 * -(-len(shown) // across), 0))
    axes.set_axis_off()


def draw_convergence(axes: Axes, trace: Array, name: str = "gain in log probability") -> None:
    axes.plot(np.arange(1, len(trace) + 1), trace - trace[0], marker="o", markersize=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("step")
    axes.set_ylabel(name)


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


def draw_density(axes: Axes, found: Any, j: int) -> None:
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


def thinned(rows: Array, most: int) -> Array:
    """At most `most` of `rows`, the same ones every time."""
    return rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, replace=False)
