"""How a regressor or a classifier does on rows whose targets are known, and the figures of that."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from scipy.stats import rankdata

from stickbreak.data.phrases import counted, number, short
from stickbreak.data.schema import cells_of_objects, codes
from stickbreak.numerics.arrays import Array
from stickbreak.reports.page import colour, label

_BINS = 10
_TOP = 0.1  # the share of the likeliest rows whose lift is stated
_MOST_LINES = 8


class Scores:
    """`figures` by name, and `calibration` as promised and found frequencies.

    For rows that were held out as the latest, `after` names the column and its last fitted value.
    """

    def __init__(
        self, model: Any, X: Any, y: pl.Series, level: float, after: tuple[str, Any] | None = None
    ) -> None:
        self.X, self.rows, self.level, self.after = X, len(y), level, after
        self.classes = model.classes_.tolist() if hasattr(model, "classes_") else []
        self.figures: dict[str, Any]
        if self.classes:
            labels = codes(cells_of_objects(y.to_numpy()), self.classes).astype(int)
            self._score_classes(model.predict_proba(X), labels)
        elif y.dtype.is_numeric():
            self._score_numbers(model._predictive(X), y.to_numpy().astype(float))
        else:
            raise ValueError(f"the target {y.name!r} holds {y[0]!r}, not numbers")

    def _score_numbers(self, predictive: Any, y: Array) -> None:
        def held(level: float) -> float:
            low, high = predictive.interval(level)
            return float(np.mean((low <= y) & (y <= high)))

        self.observed, self.predicted = y, predictive.mean()
        self.bounds = predictive.interval(self.level)
        errors, levels = y - self.predicted, np.append(np.arange(1, 20) / 20, 0.99)
        self.calibration = levels, np.array([held(level) for level in levels])
        self.figures = {
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.abs(errors).mean()),
            "baseline_rmse": float(y.std()),
            "log_loss": float(-predictive.log_density(y).mean()),
            "coverage": held(self.level),
        }

    def _score_classes(self, chances: Array, labels: Array) -> None:
        """A label past the last class is one that the model has never seen."""
        count, best = chances.shape[1], chances.argmax(axis=1)
        truth = labels[:, None] == np.arange(count)
        own = slice(count == 2, None)  # of two classes, one mirrors the other
        shown = chances[:, own].ravel()
        bins = np.minimum(shown * _BINS, _BINS - 1).astype(int)
        counts, promised, found = (
            np.bincount(bins, weights) for weights in (None, shown, truth[:, own].ravel())
        )
        filled, actual = counts > 0, truth.sum(axis=0)
        self.calibration = promised[filled] / counts[filled], found[filled] / counts[filled]
        mixed = [k for k in np.argsort(actual, kind="stable") if 0 < actual[k] < len(labels)]
        self.gains = {k: _gains(chances[:, k], truth[:, k]) for k in mixed}
        """For the classes that some rows are of and some are not, rarest first."""
        areas = [_auc(chances[:, k], truth[:, k]) for k in mixed]
        lifts = {k: float(np.interp(_TOP, *self.gains[k]) / _TOP) for k in mixed}
        self.figures = {
            "accuracy": float(np.mean(best == labels)),
            "baseline_accuracy": float(np.bincount(labels).max() / len(labels)),
            "log_loss": float(-np.log((chances * truth).sum(axis=1).clip(1e-15)).mean()),
            "calibration_error": float(np.abs(promised - found).sum() / counts.sum()),
            "auc": float(np.mean(areas)) if mixed else None,
            "confusion": [np.bincount(best[rows], minlength=count).tolist() for rows in truth.T],
            "expected": chances.sum(axis=0).tolist(),
            "lift": [lifts.get(k) for k in range(count)],
        }

    def lines(self, which: str) -> list[str]:
        found, rows = self.figures, f"On {counted(self.rows, f'{which} row')}"
        rows += f", after {self.after[1]}," if self.after else ""
        if not self.classes:
            return [
                f"{rows} the root mean squared error is {number(found['rmse'])}, against "
                f"{number(found['baseline_rmse'])} for always their mean.",
                f"The {100 * self.level:g}% intervals hold {found['coverage']:.1%} of them. "
                f"The log loss is {found['log_loss']:.3f}.",
            ]
        lines = [
            f"{rows} {found['accuracy']:.1%} are right, against "
            f"{found['baseline_accuracy']:.1%} for always the commonest class.",
            f"Probabilities are off by {found['calibration_error']:.1%} on average. "
            f"The log loss is {found['log_loss']:.3f}.",
        ]
        for k in list(self.gains)[:1]:
            lines.append(
                f"The AUC is {found['auc']:.3f}. The tenth of the rows likeliest to be "
                f"{short(self.classes[k])!r} has {found['lift'][k]:.1f} times its share of them."
            )
        return lines


def _auc(chances: Array, truth: Array) -> float:
    """The chance that a row of the class ranks above another row, with half for a tie."""
    return float((rankdata(chances)[truth].mean() - (truth.sum() + 1) / 2) / (~truth).sum())


def _gains(chances: Array, truth: Array) -> tuple[Array, Array]:
    """Shares of the rows, likeliest first, and of the class among them. Ties go together."""
    _, places = np.unique(-chances, return_inverse=True)
    rows, found = (np.append(0, np.bincount(places, w).cumsum()) for w in (None, truth))
    return rows / rows[-1], found / found[-1]


def draw_lift(axes: Axes, scores: Scores) -> None:
    shares = np.linspace(0.02, 1, 50)
    axes.axhline(1, color="0.5", linewidth=0.8)
    for k in list(scores.gains)[: 1 if len(scores.classes) == 2 else _MOST_LINES]:
        lifts = np.interp(shares, *scores.gains[k]) / shares
        axes.plot(shares, lifts, color=colour(k), label=label(scores.classes[k]))
    axes.set(xlabel="share of the rows, likeliest first", ylabel="lift", ylim=(0, None))
    axes.legend(axes.lines[1:], [str(line.get_label()) for line in axes.lines[1:]], frameon=False)
