"""The report of `stickbreak regress`: predictions, their scores, and a curve for each column."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from stickbreak.data.phrases import counted, short
from stickbreak.data.schema import cells_of_objects, codes
from stickbreak.numerics.arrays import Array
from stickbreak.reports.effects import Curve, Effects, is_ordered
from stickbreak.reports.page import colour, image, label, left_out, provenance, render
from stickbreak.reports.scores import Scores, draw_lift

_MOST_POINTS = 2000
_SPANS_SHOWN = 4  # of a series, in lengths of its held-out end
_NAMES = {
    "GPRegressor": "A Gaussian process",
    "GPClassifier": "A Gaussian process",
    "BayesianLinearRegression": "Linear regression",
    "BayesianLogisticRegression": "Logistic regression",
    "BayesianProbitRegression": "Probit regression",
}


class Regression:
    """`held_out` are the scores of a trial fit. Without them, any known targets are scored."""

    def __init__(
        self,
        model: Any,
        X: pl.DataFrame,
        y: pl.Series | None,
        source: str,
        set_aside: dict[str, str],
        level: float,
        held_out: Scores | None = None,
    ) -> None:
        self.model, self.X, self.y, self.source, self.level = model, X, y, source, level
        self.set_aside, self.fitted_here = set_aside | model.set_aside_, held_out is not None
        self.target = model.origin_["target"] or "the target"
        self.classes = model.classes_.tolist() if hasattr(model, "classes_") else []
        self.scores = held_out
        if held_out is None and y is not None and y.count():
            labelled = self._input(X.filter(y.is_not_null()))
            self.scores = Scores(model, labelled, y.drop_nulls(), level)

    def headline(self) -> str:
        name, rows = _NAMES[type(self.model).__name__], self.X.height
        return f"{name} for {short(self.target)}: {counted(rows, 'row')} of {self.source}"

    def findings(self) -> list[str]:
        which = "held-out" if self.fitted_here else "labelled"
        return self.scores.lines(which) if self.scores else []

    def method(self) -> list[str]:
        model, lines = self.model, []
        if hasattr(model, "likelihood_"):
            lines.append(f"The noise is {model.likelihood_}.")
        if hasattr(model, "solver_"):
            exact = model.solver_ in ("cholesky", "state-space")
            lines.append(f"The solver is {model.solver_}{'' if exact else ', an approximation'}.")
        return lines

    def notes(self) -> list[str]:
        model, notes = self.model, []
        if model.stop_reason_ != "converged":
            notes.append(f"The fit did not converge ({model.stop_reason_}).")
        notes += left_out(self.set_aside)
        for name in model.kinds_:
            column = own.fill_nan(None) if (own := self.X[:, name]).dtype.is_float() else own
            if gaps := column.null_count():
                rows = counted(gaps, "row")
                notes.append(f"{short(name)!r} is missing in {rows}, and counts as average there.")
            if known := model.categories_.get(name):
                places = codes(cells_of_objects(column.to_numpy()), known)
                if new := int((places == len(known)).sum()):
                    rows = counted(new, "row")
                    notes.append(
                        f"{short(name)!r} has a new category in {rows}: it counts as average."
                    )
        if self.fitted_here and self.y is not None:
            if gaps := self.y.null_count():
                rows = counted(gaps, "row")
                notes.append(f"The target is missing in {rows}: predicted, but not fitted.")
            if not self.classes and self.y.n_unique() <= min(10, len(self.y) // 5):
                notes.append(
                    "The target has few values. If they are classes, add it to --categories."
                )
        return notes

    def page(self, reading: Sequence[str] = ()) -> str:
        scores, curves = self.scores, self.curves()
        return render(
            "regress.html",
            self,
            reading,
            strongest=[short(curve.values.name) for curve in curves[:3]],
            forecast=self._is_forecast() and image(3.2, draw_forecast, self),
            errors=scores and not self.classes and image(3.6, draw_errors, scores, self.target),
            calibration=scores and image(3.2, draw_calibration, scores),
            lift=scores and self.classes and scores.gains and image(2.8, draw_lift, scores),
            curves=[image(2.6, draw_curve, self, curve) for curve in curves],
        )

    def per_row(self) -> pl.DataFrame:
        middle, band = self._predict(self.X)
        columns: dict[str, Any] = {"row": np.arange(self.X.height)}
        columns |= {} if self.y is None else {"observed": self.y}
        best = np.arange(len(middle)), middle.argmax(axis=1)
        if self.classes:
            columns["prediction"] = [self.classes[k] for k in best[1]]
        columns["probability" if self.classes else "prediction"] = middle[best]
        columns |= {"lower": band[0][best], "upper": band[1][best]}
        columns |= {f"p({name})": middle[:, k] for k, name in enumerate(self.classes)}
        return pl.DataFrame(columns)

    def curves(self, keys: Iterable[Any] = ()) -> list[Curve]:
        """For the columns that move the prediction most, among `keys` if any are given."""
        names = [self.X[:, key].name for key in self.model.kinds_]
        effects = Effects(self.model, self.X, names, self._input)
        return effects.curves([self.X[:, key].name for key in keys] or names, self.level)

    def coefficients(self) -> list[dict[str, Any]]:
        linear = hasattr(self.model, "coef_table")
        return self.model.coef_table(self.level).to_dicts() if linear else []

    def kernels(self) -> list[str]:
        single = [self.model.kernel_] if hasattr(self.model, "kernel_") else []
        return [repr(kernel) for kernel in getattr(self.model, "kernels_", single)]

    def summary(self) -> dict[str, Any]:
        model, scores = self.model, self.scores
        return {
            "target": self.target,
            **provenance(model, self.source),
            "solver": getattr(model, "solver_", None),
            "likelihood": getattr(model, "likelihood_", None),
            "n_rows": self.X.height,
            "classes": self.classes,
            "features": model.features_,
            "set_aside": self.set_aside,
            "log_evidence": None if np.isnan(model.log_evidence_) else model.log_evidence_,
            "level": self.level,
            "held_out" if self.fitted_here else "scores": (
                scores and {"n_rows": scores.rows, **scores.figures}
            ),
            "held_out_after": str(scores.after[1]) if scores and scores.after else None,
            "kernels": self.kernels(),
            "coefficients": self.coefficients(),
        }

    def _is_forecast(self) -> bool:
        """Whether the latest rows were held out of one series of numbers."""
        if self.classes or not (self.scores and self.scores.after):
            return False
        return bool(self.X[self.scores.after[0]].drop_nulls().is_unique().all())

    def _input(self, X: pl.DataFrame) -> Any:
        return X if hasattr(self.model, "feature_names_in_") else X.to_numpy()

    def _predict(self, X: pl.DataFrame) -> tuple[Array, Array]:
        """Shaped (row, line) and (2, row, line)."""
        X = self._input(X)
        if self.classes:
            return self.model.predict_proba(X), self.model.predict_interval(X, self.level)
        found = self.model._predictive(X)
        return found.mean()[:, None], found.interval(self.level)[:, :, None]


def draw_errors(axes: Axes, scores: Scores, name: str) -> None:
    some = slice(None, None, 1 + scores.rows // _MOST_POINTS)
    axes.scatter(scores.predicted[some], scores.observed[some], 10, alpha=0.5, linewidths=0)
    axes.axline((scores.predicted[0],) * 2, slope=1, color="0.5", linewidth=0.8)
    axes.set(xlabel=f"predicted {label(name)}", ylabel="observed")


def draw_forecast(axes: Axes, found: Regression) -> None:
    scores, y = found.scores, found.y
    assert scores is not None
    assert scores.after is not None
    assert y is not None
    name = scores.after[0]
    seen = pl.DataFrame({"date": found.X[name], "y": y}).drop_nulls().sort("date")
    seen = seen.tail(_SPANS_SHOWN * scores.rows)
    seen = seen.gather_every(1 + seen.height // _MOST_POINTS)
    order = np.argsort(dates := scores.X[name].to_numpy())[:: 1 + scores.rows // _MOST_POINTS]
    axes.plot(seen["date"].to_numpy(), seen["y"], color="0.3", linewidth=0.8, label="observed")
    axes.plot(dates[order], scores.predicted[order], color=colour(0), label="forecast")
    band = f"{100 * found.level:g}% interval"
    axes.fill_between(
        dates[order], *scores.bounds[:, order], color=colour(0), alpha=0.2, linewidth=0, label=band
    )
    axes.set(xlabel=label(name), ylabel=label(found.target, 30))
    axes.legend(frameon=False)
    _date_ticks(axes)


def _date_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))


def draw_calibration(axes: Axes, scores: Scores) -> None:
    axes.plot([0, 1], [0, 1], color="0.5", linewidth=0.8)
    axes.plot(*scores.calibration, marker="o", markersize=4)
    if len(scores.classes) == 2:
        name = label(scores.classes[1], 30)
        axes.set(xlabel=f"predicted probability of {name}", ylabel=f"share that are {name}")
    elif scores.classes:
        axes.set(xlabel="predicted probability of a class", ylabel="share that are of that class")
    else:
        axes.set(xlabel="level of the interval", ylabel="share of rows inside it")


def draw_curve(axes: Axes, found: Regression, curve: Curve) -> None:
    values, count = curve.values, curve.middle.shape[1]
    ordered = is_ordered(values)
    x = values.to_numpy() if ordered else np.arange(len(values))
    for k in range(count == 2, count):
        line, (low, high) = curve.middle[:, k], curve.band[:, :, k]
        name = label(found.classes[k]) if found.classes else None
        if ordered:
            axes.fill_between(x, low, high, color=colour(k), alpha=0.2, linewidth=0)
            axes.plot(x, line, color=colour(k), label=name)
        else:
            axes.vlines(places := x + 0.4 * (k - count // 2) / count, low, high, color=colour(k))
            axes.plot(places, line, "o", color=colour(k), label=name)
    if not ordered:
        labels = [label(value, 16) for value in values]
        axes.set_xticks(x, labels, rotation=30 * (len(x) * max(map(len, labels)) > 50))
        axes.set_xlim(-0.5, len(x) - 0.5)
    elif len(found.model.kinds_) == 1 and not found.classes and found.y is not None:
        some = slice(None, None, 1 + len(found.y) // _MOST_POINTS)
        axes.scatter(found.X[values.name][some].to_numpy(), found.y[some], 5, "0.4", linewidths=0)
    if values.dtype.is_temporal():
        _date_ticks(axes)
    twins = f", with {', '.join(curve.twins)}" if curve.twins else ""
    axes.set_xlabel(label(values.name + twins, 60))
    axes.set_ylabel("probability" if found.classes else label(found.target, 30))
