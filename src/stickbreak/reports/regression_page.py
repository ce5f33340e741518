"""The page of a regression, and its figures."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from stickbreak.reports.page import colour, image, render
from stickbreak.reports.regression import Curve, Regression
from stickbreak.reports.scores import Scores

_MOST_POINTS = 2000


def regression_page(found: Regression) -> str:
    scores, curves = found.scores, found.curves()
    errors = None
    if scores and not found.classes:
        errors = image(partial(_draw_errors, scores=scores, name=found.target), 3.6)
    return render(
        "regress.html",
        found=found,
        errors=errors,
        calibration=scores and image(partial(_draw_calibration, scores=scores), 3.2),
        curves=[image(partial(_draw_curve, found=found, curve=curve), 2.6) for curve in curves],
    )


def _draw_errors(axes: Axes, scores: Scores, name: str) -> None:
    some = slice(None, None, 1 + scores.rows // _MOST_POINTS)
    axes.scatter(scores.predicted[some], scores.observed[some], 10, alpha=0.5, linewidths=0)
    axes.axline((scores.predicted[0],) * 2, slope=1, color="0.5", linewidth=0.8)
    axes.set(xlabel=f"predicted {name[:40]}", ylabel="observed")


def _draw_calibration(axes: Axes, scores: Scores) -> None:
    axes.plot([0, 1], [0, 1], color="0.5", linewidth=0.8)
    axes.plot(*scores.calibration, marker="o", markersize=4)
    if scores.classes:
        axes.set(xlabel="predicted probability of a class", ylabel="share that are of that class")
    else:
        axes.set(xlabel="level of the interval", ylabel="share of rows inside it")


def _draw_curve(axes: Axes, found: Regression, curve: Curve) -> None:
    values, count = curve.values, curve.middle.shape[1]
    ordered = values.dtype.is_numeric() or values.dtype in (pl.Date, pl.Datetime)
    x = values.to_numpy() if ordered else np.arange(len(values))
    for k in range(count == 2, count):
        line, (low, high) = curve.middle[:, k], curve.band[:, :, k]
        if ordered:
            axes.fill_between(x, low, high, color=colour(k), alpha=0.2, linewidth=0)
            axes.plot(x, line, color=colour(k))
        else:
            axes.vlines(places := x + 0.4 * (k - count // 2) / count, low, high, color=colour(k))
            axes.plot(places, line, "o", color=colour(k))
    if not ordered:
        labels = ["".join(filter(str.isprintable, str(value)))[:16] for value in values]
        axes.set_xticks(x, labels, rotation=30 * (len(x) > 5))
        axes.set_xlim(-0.5, len(x) - 0.5)
    elif len(found.model.kinds_) == 1 and not found.classes and found.y is not None:
        some = slice(None, None, 1 + len(found.y) // _MOST_POINTS)
        axes.scatter(found.X[values.name][some].to_numpy(), found.y[some], 5, "0.4", linewidths=0)
    axes.set(xlabel=values.name[:60], ylabel="probability" if found.classes else found.target[:30])
