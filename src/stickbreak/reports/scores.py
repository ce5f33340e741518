"""How well a model predicts rows whose target is known."""

from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from stickbreak.data.phrases import counted, number
from stickbreak.data.schema import cells_of_objects, codes
from stickbreak.numerics.arrays import Array

_BINS = 10


class Scores:
    """`figures` by name, and `calibration` as promised and found frequencies."""

    def __init__(self, model: Any, X: Any, y: pl.Series, level: float) -> None:
        self.calibration: tuple[Array, ...]
        self.rows, self.level, self.classes = len(y), level, hasattr(model, "classes_")
        if self.classes:
            labels = codes(cells_of_objects(y.to_numpy()), model.classes_.tolist()).astype(int)
            self._score_classes(model.predict_proba(X), labels)
        elif y.dtype.is_numeric():
            self._score_numbers(model, X, y.to_numpy())
        else:
            raise ValueError(f"the target {y.name!r} holds {y[0]!r}, not numbers")

    def _score_numbers(self, model: Any, X: Any, y: Array) -> None:
        self.observed, (self.predicted, sd) = y, model.predict(X, return_std=True)
        shape = stats.t(max(model.dof_, 2.5)) if hasattr(model, "dof_") else stats.norm()
        scale, errors = sd / shape.std(), y - self.predicted
        needed = np.abs(2 * shape.cdf(errors / scale) - 1)  # the level whose interval just holds y
        levels = np.linspace(0, 1, 21)
        self.calibration = levels, (needed <= levels[:, None]).mean(axis=1)
        self.figures = {
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.abs(errors).mean()),
            "baseline_rmse": float(y.std()),
            "log_loss": float(np.mean(np.log(scale) - shape.logpdf(errors / scale))),
            "coverage": float(np.mean(needed <= self.level)),
        }

    def _score_classes(self, chances: Array, labels: Array) -> None:
        """A label past the last class is one that the model has never seen."""
        truth = labels[:, None] == np.arange(chances.shape[1])
        bins = np.minimum(chances * _BINS, _BINS - 1).astype(int).ravel()
        counts, promised, found = (
            np.bincount(bins, weights) for weights in (None, chances.ravel(), truth.ravel())
        )
        self.calibration = tuple(
            sums[counts > 0] / counts[counts > 0] for sums in (promised, found)
        )
        self.figures = {
            "accuracy": float(np.mean(chances.argmax(axis=1) == labels)),
            "baseline_accuracy": float(np.bincount(labels).max() / len(labels)),
            "log_loss": float(-np.log((chances * truth).sum(axis=1).clip(1e-15)).mean()),
            "calibration_error": float(np.abs(promised - found).sum() / counts.sum()),
        }

    def lines(self, which: str) -> list[str]:
        found, rows = self.figures, f"On {counted(self.rows, f'{which} row')}"
        if self.classes:
            return [
                f"{rows} {found['accuracy']:.1%} are right, against "
                f"{found['baseline_accuracy']:.1%} for always the commonest class.",
                f"Probabilities are off by {found['calibration_error']:.1%} on average. "
                f"The log loss is {found['log_loss']:.3f}.",
            ]
        return [
            f"{rows} the root mean squared error is {number(found['rmse'])}, against "
            f"{number(found['baseline_rmse'])} for always their mean.",
            f"The {100 * self.level:g}% intervals hold {found['coverage']:.1%} of them. "
            f"The log loss is {found['log_loss']:.3f}.",
        ]
