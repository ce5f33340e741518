"""The figures of a regression."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from stickbreak.reports.page import colour, label
from stickbreak.reports.regression import Curve, Regression
from stickbreak.reports.scores import Scores

_MOST_POINTS = 2000


def draw_errors(axes: Axes, scores: Scores, name: str) -> None:
    some = slice(None, None, 1 + scores.rows // _MOST_POINTS)
    axes.scatter(scores.predicted[some], scores.observed[some], 10, alpha=0.5, linewidths=0)
    axes.axline((scores.predicted[0],) * 2, slope=1, color="0.5", linewidth=0.8)
    axes.set(xlabel=f"predicted {label(name)}", ylabel="observed")


def draw_calibration(axes: Axes, scores: Scores) -> None:
    axes.plot([0, 1], [0, 1], color="0.5", linewidth=0.8)
    axes.plot(*scores.calibration, marker="o", markersize=4)
    if scores.classes:
        axes.set(xlabel="predicted probability of a class", ylabel="share that are of that class")
    else:
        axes.set(xlabel="level of the interval", ylabel="share of rows inside it")


def draw_curve(axes: Axes, found: Regression, curve: Curve) -> None:
    values, count = curve.values, curve.middle.shape[1]
    ordered = values.dtype.is_numeric() or values.dtype in (pl.Date, pl.Datetime)
    x = values.to_numpy() if ordered else np.arange(len(values))
    for k in range(count == 2, count):
        line, (low, high) = curve.middle[:, k], curve.band[:, :, k]
        style: dict[str, Any] = {
            "color": colour(k),
            "label": label(found.classes[k]) if found.classes else None,
        }
        if ordered:
            axes.fill_between(x, low, high, color=colour(k), alpha=0.2, linewidth=0)
            axes.plot(x, line, **style)
        else:
            axes.vlines(places := x + 0.4 * (k - count // 2) / count, low, high, color=colour(k))
            axes.plot(places, line, "o", **style)
    if not ordered:
        labels = [label(value, 16) for value in values]
        axes.set_xticks(x, labels, rotation=30 * (len(x) > 5))
        axes.set_xlim(-0.5, len(x) - 0.5)
    elif len(found.model.kinds_) == 1 and not found.classes and found.y is not None:
        some = slice(None, None, 1 + len(found.y) // _MOST_POINTS)
        axes.scatter(found.X[values.name][some].to_numpy(), found.y[some], 5, "0.4", linewidths=0)
    axes.set(
        xlabel=label(values.name, 60),
        ylabel="probability" if found.classes else label(found.target, 30),
    )
