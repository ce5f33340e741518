"""What regressors and classifiers do with their columns and their target."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from stickbreak.data.features import Features, is_date, read_column
from stickbreak.data.survey import LARGEST
from stickbreak.data.table import as_frame, require_columns
from stickbreak.estimators.base import Estimator
from stickbreak.latent.sites import Logit, Probit
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import tails
from stickbreak.numerics.devices import to_host

LINKS: dict[str, type[Probit] | type[Logit]] = {"probit": Probit, "logit": Logit}
MOST_CLASSES = 50


class Supervised(Estimator):
    _saved: ClassVar[tuple[str, ...]] = (
        *("_features", "origin_", "log_evidence_", "n_iter_", "stop_reason_"),
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def features_(self) -> list[str]:
        """The names of the numbers that the model reads, in order."""
        return self._features.names(list(self._names))

    @property
    def set_aside_(self) -> dict[Any, str]:
        """The columns that have no effect, and why."""
        features, names = self._features, self._names
        constant = {j: "constant" for j in features.constant if j not in features.gapped}
        return {names[j]: why for j, why in sorted((features.schema.skipped | constant).items())}

    @property
    def kinds_(self) -> dict[Any, str]:
        """Whether each column that the model reads is a "number", a "category" or a "date"."""
        schema, dates = self._features.schema, self._features.cycles
        return {
            name: "category" if j in schema.categories else "date" if j in dates else "number"
            for j, name in enumerate(self._names)
            if j not in schema.skipped
        }

    @property
    def categories_(self) -> dict[Any, list[Any]]:
        """The known values of each column of categories."""
        return {self._names[j]: list(v) for j, v in self._features.schema.categories.items()}

    def _training(self, X: Any, y: Any) -> tuple[Array, Array]:
        """The features, and the target as a vector."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X, y = self._aligned(self._in_memory(X), fitting=True), to_host(y)
        frame, dates = as_frame(X), []
        if frame is not None and 0 not in frame.shape:
            validate_data(self, X, skip_check_array=True)
            series = list(frame.iter_columns())
            columns = dict(enumerate(map(read_column, series)))
            dates = [j for j, column in enumerate(series) if is_date(column)]
        else:
            columns = dict(enumerate(self._matrix(X, fitting=True).astype(float).T))
        name = getattr(y, "name", None)
        self.origin_: dict[str, str | None] = {"target": name if isinstance(name, str) else None}
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        if len(y) != len(columns[0]):
            raise ValueError(f"X has {len(columns[0])} rows, but y has {len(y)}")
        if len(y) < 2:
            raise ValueError("a fit needs at least two rows, but there is 1 sample")
        self._features = Features.learn(columns, list(self._names), dates)
        return self._features.matrix(columns, list(self._names)), y

    def _inputs(self, X: Any) -> Array:
        check_is_fitted(self)
        X = self._aligned(self._in_memory(X), fitting=False)
        frame, names = as_frame(X), list(self._names)
        if frame is None or frame.is_empty():
            values = self._matrix(X, fitting=False).astype(float)
            return self._features.matrix(dict(enumerate(values.T)), names)
        if not hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
            names = frame.columns
        used = {j: name for j, name in enumerate(names) if j not in self._features.schema.skipped}
        require_columns(used.values(), set(frame.columns))
        series = {j: frame.get_column(name) for j, name in used.items()}
        for j, column in series.items():
            dated = j in self._features.cycles
            if is_date(column) != dated and column.null_count() < len(column):
                held = "dates" if dated else "no dates"
                raise ValueError(f"column {used[j]!r} held {held} in training, but {column.dtype}")
        return self._features.matrix({j: read_column(s) for j, s in series.items()}, names)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        if len(self._features.fills) != len(self.features_):
            raise ValueError("the features do not match the columns")


def numeric_target(y: Array) -> Array:
    try:
        values = y.astype(float)
    except ValueError as error:
        raise ValueError(f"y must hold numbers ({error}): for classes use a classifier") from None
    if not (np.abs(values) <= LARGEST).all():
        raise ValueError(f"y must hold finite numbers, up to {LARGEST:g}")
    return values


class Classifier(ClassifierMixin, Supervised):
    """Classes from normal latent values: one for two, else one for each against the rest."""

    link: str

    def _latent(self, X: Array) -> Array:
        """Means and variances, shaped (2, row, latent value)."""
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """The posterior predictive probabilities, shaped (row, class)."""
        chances = self._averaged(*self._latent(self._inputs(X)))
        return chances / chances.sum(axis=1, keepdims=True)

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """Lower and upper credible bounds on each probability, shaped (2, row, class)."""
        means, variances = self._latent(self._inputs(X))
        both = means if means.shape[1] > 1 else means * [-1, 1]
        reach = ndtri(tails(level))[:, None, None] * np.sqrt(variances)
        bounds = LINKS[self.link].link(both + reach)
        if means.shape[1] == 1:
            return bounds
        chances = self._averaged(means, variances)
        return bounds / (bounds + chances @ (1 - np.eye(means.shape[1])))

    def _averaged(self, means: Array, variances: Array) -> Array:
        two = means.shape[1] == 1  # then the less likely class, which needs the precision
        asked = -np.abs(means) if two else means
        logs = LINKS[self.link](np.ones(1)).tilted(asked.ravel(), variances.ravel())[0]
        chances = np.exp(logs.clip(-700)).reshape(means.shape)
        return np.where(means * [-1, 1] > 0, 1 - chances, chances) if two else chances

    def _labels(self, y: Array) -> Array:
        """The class of each row as its place in `classes_`."""
        if y.dtype == object and any(label is None for label in y):
            raise ValueError("y has missing values: leave those rows out")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) == 1:
            raise ValueError(f"y holds only one class, {self.classes_.tolist()[0]!r}")
        if count > MOST_CLASSES:
            raise ValueError(f"y holds {count:,} classes, and the limit is {MOST_CLASSES}")
        return labels

    def _signs(self, labels: Array) -> list[Array]:
        """The target of each latent value, as 1 or -1."""
        count = len(self.classes_)
        return [np.where(labels == k, 1.0, -1.0) for k in range(count == 2, count)]
