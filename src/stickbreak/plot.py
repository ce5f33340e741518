"""The reports' figures, on Matplotlib axes.

Each function takes a fitted model, and data where the figure shows any. It draws on `ax`, or on a
new pyplot figure, and returns the axes. Data is an array or a frame, as for the model itself.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from stickbreak.models.sequences.clocks import times_of
from stickbreak.reports import figures, regression, state_figures
from stickbreak.reports.beliefs import draw_graph
from stickbreak.reports.features import draw_presence, portrait
from stickbreak.reports.frames import clustering_of, regression_of, table_for
from stickbreak.reports.groups import GroupedClustering, draw_densities
from stickbreak.reports.hard_clustering import draw_path
from stickbreak.reports.regression import Regression
from stickbreak.reports.state_figures import telling_signals
from stickbreak.reports.topics import draw_topics

__all__ = [
    *("clusters", "pictures", "convergence", "count", "coclustering", "density"),
    *("group_densities", "penalty_path", "presence", "topics", "signals", "timeline"),
    *("durations", "transitions", "errors", "calibration", "curve", "graph"),
]

_COUNTS = {"n_clusters": "clusters", "n_topics": "topics", "n_components": "features"}


def clusters(model: Any, X: Any, groups: Any = None, *, ax: Axes | None = None) -> Axes:
    """The rows by cluster: a histogram, a plane that parts them, or a map of neighbours."""
    _need(model, "clusters", "n_clusters_")
    return _on(ax, figures.draw_clusters, clustering_of(model, X, groups))


def pictures(model: Any, shape: tuple[int, ...] | None = None, *, ax: Axes | None = None) -> Axes:
    """Each feature, or each cluster's mean, as a picture. Left out, `shape` is a square.

    For features, lighter than grey is what one adds, and darker what it takes away.
    """
    name = _need(model, "clusters or features", "cluster_centers_", "means_", "components_")
    width = model.n_features_in_
    shape = shape or getattr(model, "image_shape_", None) or (math.isqrt(width),) * 2
    if math.prod(shape) != width:
        raise ValueError(f"{width} columns are not a picture of shape {shape}: give its shape")
    values = getattr(model, name)
    if name == "components_":
        tiles = np.array([portrait(model, k) for k in range(len(values))])
    else:
        tiles = figures.as_ink(values) if len(shape) == 2 else values / np.nanmax(values)
    across = min(math.ceil(1.4 * math.sqrt(len(tiles))), figures.PICTURES_ACROSS)
    tiles = tiles.reshape(-1, *shape)
    shares = {k: share for k, share in enumerate(model.weights_) if share}
    return _on(ax, figures.draw_tiles, tiles, shares, across)


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """The gain at each step of a fit or, from a sampler, each chain's path."""
    _need(model, "clusters, states, topics or features", "weights_")
    if _need(model, "a trace or draws", "trace_", "draws_") == "draws_":
        return _on(ax, figures.draw_chains, *_counts(model))
    if np.ndim(model.trace_) == 2:
        return _on(ax, figures.draw_chains, model.trace_, "log-likelihood")
    if hasattr(model, "objective_"):
        return _on(ax, figures.draw_convergence, -model.trace_, "fall in the objective")
    return _on(ax, figures.draw_convergence, model.trace_)


def count(model: Any, *, ax: Axes | None = None) -> Axes:
    """From a sampler: the posterior of the number of clusters, states, topics or features."""
    if getattr(model, "held_", False):
        raise ValueError("the features were held at those of BPMeans, so no count was drawn")
    return _on(ax, figures.draw_count, *_counts(model))


def coclustering(model: Any, *, ax: Axes | None = None) -> Axes:
    """From a mixture's sampler: how often each pair of up to 300 rows shares a cluster."""
    _need(model, "a mixture fitted by sampling", "partitions_")
    return _on(ax, figures.draw_coclustering, model)


def density(model: Any, X: Any, column: Any = None, *, ax: Axes | None = None) -> Axes:
    """A mixture's density along one column of numbers, with a 90% band, over the histogram."""
    _need(model, "a mixture", "density_bands")
    key = _column(column, [key for key, kind in model.columns_.items() if kind == "numbers"])
    place = list(model.columns_).index(key)
    return _on(ax, figures.draw_density, clustering_of(model, X), place)


def group_densities(model: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """A grouped mixture's density in its most distinctive groups, over the range of `X`."""
    _need(model, "a grouped mixture", "group_weights_")
    found = GroupedClustering(model, table_for(model, X), "", {}, False, pl.DataFrame())
    if not found.is_plane:
        raise ValueError("group_densities needs a model of two columns of numbers or angles")
    return _on(ax, draw_densities, found)


def penalty_path(model: Any, *, ax: Axes | None = None) -> Axes:
    """The best count at each penalty. A long flat step is a count that the data supports."""
    _need(model, "a DPMeans, HDPMeans or BPMeans that chose its own penalty", "path_")
    return _on(ax, draw_path, model, "clusters" if hasattr(model, "labels_") else "features")


def presence(model: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """Which rows have which latent features."""
    _need(model, "latent features", "inverse_transform")
    if not model.n_components_:
        raise ValueError("the model found no features")
    return _on(ax, draw_presence, np.asarray(model.transform(X)) > 0, "row")


def topics(model: Any, n_topics: int = 15, *, ax: Axes | None = None) -> Axes:
    """The largest topics' shares, with their most probable words."""
    _need(model, "a topic model", "top_words")
    return _on(ax, draw_topics, model.weights_, model.top_words(4), n_topics)


def signals(model: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """The most telling columns of one sequence, over the colours of its states."""
    _need(model, "a sequence model", "segments_")
    labels, columns = model.predict(X), telling_signals(model, table_for(model, X)).values()
    dates = times_of(X, np.arange(len(labels) + 1) == 0)
    times = None if dates is None else pl.Series("time", dates.astype(f"{dates.dtype.kind}8[us]"))
    return _on(ax, state_figures.draw_signals, columns, labels, times, slice(0, len(labels)))


def timeline(model: Any, *, ax: Axes | None = None) -> Axes:
    """When each state or speaker is on, in the rows that the model was fitted to."""
    _need(model, "a sequence model", "segments_")
    runs = [model.segments_[name] for name in ("start", "stop", "state")]
    ax = _on(ax, state_figures.draw_lanes, *runs, model.n_states_, "state")
    ax.set(xlim=(0, len(model.labels_)), xlabel="row")
    return ax


def durations(model: Any, *, ax: Axes | None = None) -> Axes:
    """The lengths of each state's segments."""
    _need(model, "a sequence model", "segments_")
    return _on(ax, state_figures.draw_durations, model.segments_, model.n_states_)


def transitions(model: Any, *, ax: Axes | None = None) -> Axes:
    """Where each state goes when it is left."""
    _need(model, "a sequence model", "transitions_")
    return _on(ax, state_figures.draw_transitions, model.transitions_)


def errors(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """A regressor's predictions against the observed values. Give rows that it has not seen."""
    found = _regression(model, X, y)
    if found.classes:
        raise ValueError("errors needs a regressor: for a classifier, use calibration")
    return _on(ax, regression.draw_errors, found.scores, found.target)


def calibration(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Promised against found frequencies, of intervals or of classes, on rows not seen."""
    return _on(ax, regression.draw_calibration, _regression(model, X, y).scores)


def curve(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    column: Any = None,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The accumulated local effect of `column`, or of the strongest, with its band.

    A regressor of one column also shows the rows, if `y` is given.
    """
    found = _regression(model, X, y, level)
    if not (curves := found.curves(() if column is None else [_column(column, model.kinds_)])):
        raise ValueError("a curve needs a column that varies in X")
    ax = _on(ax, regression.draw_curve, found, curves[0])
    if found.classes:
        ax.legend()
    return ax


def graph(model: Any, observed: Collection[Any] = (), *, ax: Axes | None = None) -> Axes:
    """A `FactorGraph` of up to 150 variables, with the `observed` ones in orange."""
    return _on(ax, draw_graph, model, observed)


def _on(ax: Axes | None, draw: Callable[..., None], *arguments: Any) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    draw(ax, *arguments)
    return ax


def _need(model: Any, kind: str, *names: str) -> str:
    """The first of `names` that the model has."""
    check_is_fitted(model)
    for name in names:
        if getattr(model, name, None) is not None:
            return name
    raise ValueError(f"this figure needs {kind}, which this {type(model).__name__} does not give")


def _column(asked: Any, offered: Collection[Any]) -> Any:
    if not offered:
        raise ValueError("the model has no column of the kind that this figure shows")
    if asked is not None and asked not in offered:
        raise ValueError(f"column must be one of {list(offered)[:20]}, got {asked!r}")
    return next(iter(offered)) if asked is None else asked


def _counts(model: Any) -> tuple[Any, str]:
    _need(model, "a sampler's draws", "draws_")
    for name, noun in _COUNTS.items():
        if name in model.draws_:
            unit = "states" if hasattr(model, "n_states_") else noun
            return np.atleast_2d(model.draws_[name]), unit
    raise ValueError(f"a {type(model).__name__} draws no count")


def _regression(model: Any, X: Any, y: Any, level: float = 0.9) -> Regression:
    _need(model, "a regressor or a classifier", "kinds_")
    return regression_of(model, X, y, level)
