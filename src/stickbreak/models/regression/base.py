"""What regressors and classifiers share: from columns of any type, and a target, to numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
from scipy.special import ndtri
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from stickbreak.base.drift import TARGET, Deferred, Observed, looked_at
from stickbreak.base.estimator import Estimator
from stickbreak.base.inputs import require_usable
from stickbreak.base.targets import Scored, known_targets
from stickbreak.data.columns import LARGEST
from stickbreak.data.personal import is_phone
from stickbreak.data.schema import Schema, cells_of, codes, numbers_of
from stickbreak.data.table import as_frame, require_columns
from stickbreak.kernels import Kernel
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression.additive import Layout
from stickbreak.models.regression.sites import Logit, Probit
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_numbers, tails, whole
from stickbreak.persistence.archive import require, serializable

MILLISECONDS_A_DAY = 86_400_000
MOST_CELLS = 200_000_000
_BLOCK_ROWS = 16_384
_CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}


def is_date(series: nw.Series[Any]) -> bool:
    return series.dtype in (nw.Date, nw.Datetime)


def read_column(series: nw.Series[Any]) -> Array:
    """As `cells_of`, but dates are days since 1970, and durations are days."""
    if series.dtype == nw.Duration:
        return cells_of(series.dt.total_milliseconds()) / MILLISECONDS_A_DAY
    if is_date(series):
        return cells_of(series.dt.timestamp("ms")) / MILLISECONDS_A_DAY
    return cells_of(series)


@serializable("features")
@dataclass(frozen=True, eq=False)
class Features:
    """Numbers stay, categories become flags, and dates gain the cycles that they cover.

    A gap is filled with the column's mean, and flagged if the column had gaps in training. An
    unknown category is the average of the known ones.
    """

    schema: Schema
    cycles: dict[int, list[str]]
    """For each column of dates."""
    gapped: list[int]
    constant: list[int]
    """These are read as zero, as nothing was learned about their other values."""
    fills: Array
    """The mean of each feature."""

    @classmethod
    def learn(cls, columns: Mapping[int, Array], names: list[Any], dates: list[int]) -> Self:
        numeric = {j for j, cells in columns.items() if cells.dtype != object}
        numeric -= {j for j in numeric if is_phone(names[j], columns[j])}
        schema = Schema.infer(columns, names, numeric, {})
        n, extents = (
            _count(columns),
            [_extents(values) for values in _blocks(schema, columns, names)],
        )
        lows, highs, gaps = np.transpose(extents, (1, 0, 2))
        low, high = np.fmin.reduce(lows), np.fmax.reduce(highs)
        schema.skipped.update({j: "empty" for j in numeric if np.isnan(low[j])})
        if len(schema.skipped) == len(names):
            found = "; ".join(f"{names[j]!r}: {why}" for j, why in list(schema.skipped.items())[:5])
            raise ValueError(f"no column can be used to predict ({found})")
        used = [j for j in columns if j not in schema.skipped]
        cycles = {j: _covered(columns[j][~np.isnan(columns[j])]) for j in dates if j in used}
        gapped = [j for j in used if gaps[:, j].any()]
        constant = [j for j in used if low[j] == high[j]]
        blank = cls(schema, cycles, gapped, constant, np.zeros(0))
        if n * (width := len(blank.names(names))) > MOST_CELLS:
            raise ValueError(
                f"{n:,} rows of {width:,} features, counting each category, are over "
                f"the limit of {MOST_CELLS:,} cells: leave out columns with many categories"
            )
        totals = np.zeros((2, width))
        for values in _blocks(schema, columns, names):
            known = ~np.isnan(parts := np.array(blank._parts(values), float))
            totals += np.where(known, parts, 0).sum(axis=1), known.sum(axis=1)
        return cls(schema, cycles, gapped, constant, totals[0] / totals[1])

    def check(self) -> None:
        require(self.fills, len(self.fills))

    def matrix(self, columns: Mapping[int, Array], names: list[Any]) -> Array:
        matrix = np.empty((_count(columns), len(self.fills)))
        for rows, block in self.blocks(columns, names):
            matrix[rows] = block
        return matrix

    def blocks(
        self, columns: Mapping[int, Array], names: list[Any]
    ) -> Iterator[tuple[slice, Array]]:
        """The features of a few rows at a time."""
        for k, values in enumerate(_blocks(self.schema, columns, names)):
            block = np.column_stack(self._parts(values)).astype(float, copy=False)
            np.copyto(block, self.fills, where=np.isnan(block))
            yield slice(k * _BLOCK_ROWS, (k + 1) * _BLOCK_ROWS), block

    def names(self, names: list[Any]) -> list[str]:
        """A name for each feature, from those of the columns."""
        found = []
        for j, name in enumerate(names):
            if j in self.schema.categories:
                found += [f"{name} = {self.schema.categories[j][k]}" for k in self._flags(j)]
            elif j not in self.schema.skipped:
                found.append(f"{name} (days)" if j in self.cycles else str(name))
                cycles = self.cycles.get(j, ())
                found += [f"{name} ({wave} of {c})" for c in cycles for wave in ("sin", "cos")]
        return found + [f"{names[j]} is missing" for j in self.gapped]

    def layout(self, width: int) -> Layout:
        """Which features of `width` columns belong together, and which count days."""
        sizes, cycles = list[int](), {}
        for j in range(width):
            if j in self.cycles:
                cycles[sum(sizes)] = [_CYCLES[cycle] for cycle in self.cycles[j]]
            if j in self.schema.categories:
                sizes.append(len(self._flags(j)))
            elif j not in self.schema.skipped:
                sizes += [1] + [2] * len(self.cycles.get(j, ()))
        sizes += [1] * len(self.gapped)
        return Layout(np.repeat(np.arange(len(sizes)), sizes), cycles)

    def _flags(self, j: int) -> range:
        """The categories with a flag of their own. Of two, only the second needs one."""
        count = len(self.schema.categories[j])
        return range(count == 2, count)

    def _parts(self, values: Array) -> list[Array]:
        parts = []
        for j, cells in enumerate(values.T):
            if j in self.schema.categories:
                known = cells < len(self.schema.categories[j])
                parts += [np.where(known, cells == k, np.nan) for k in self._flags(j)]
            elif j not in self.schema.skipped:
                parts.append(0 * cells if j in self.constant else cells)
                turns = [cells / _CYCLES[cycle] % 1 for cycle in self.cycles.get(j, ())]
                parts += [wave(2 * np.pi * turn) for turn in turns for wave in (np.sin, np.cos)]
        return parts + [np.isnan(values[:, j]) for j in self.gapped]


def _count(columns: Mapping[int, Array]) -> int:
    return len(next(iter(columns.values())))


def _blocks(schema: Schema, columns: Mapping[int, Array], names: list[Any]) -> Iterator[Array]:
    """The encoded rows a few at a time, since copies of a whole table cost more than its fit."""
    for top in range(0, _count(columns), _BLOCK_ROWS):
        some = {j: cells[top : top + _BLOCK_ROWS] for j, cells in columns.items()}
        values = schema.encode(some, names, _count(some))
        require_usable(values, names, gaps=True, start=top)
        yield values


def _extents(values: Array) -> Array:
    """For each column the least and greatest value, and whether it has gaps."""
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values), np.isnan(values).any(axis=0)])


def _covered(days: Array) -> list[str]:
    """The cycles that the dates span twice, in steps shorter than half of one."""
    steps = np.diff(np.unique(days))
    return [
        name
        for name, length in _CYCLES.items()
        if steps.sum() >= 2 * length and np.quantile(steps, tuned.SHORT_STEP) < length / 2
    ]


LINKS: dict[str, type[Probit] | type[Logit]] = {"probit": Probit, "logit": Logit}
MOST_CLASSES = 50
MOST_DRAWN_ROWS = 5000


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

    @property
    def _layout(self) -> Layout:
        return self._features.layout(self.n_features_in_)

    def _training(self, X: Any, y: Any) -> tuple[Array, Array, Array]:
        """The features, targets and numbers of the rows that have a target."""
        columns, y, rows = self._training_columns(X, y)
        return self._features.matrix(columns, list(self._names)), y, rows

    def _training_columns(self, X: Any, y: Any) -> tuple[dict[int, Array], Array, Array]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X = self._aligned(self._in_memory(X), fitting=True)
        frame, dates = as_frame(X), []
        if frame is not None and 0 not in frame.shape:
            validate_data(self, X, skip_check_array=True)
            series = list(frame.iter_columns())
            columns = dict(enumerate(map(read_column, series)))
            dates = [j for j, column in enumerate(series) if is_date(column)]
        else:
            columns = dict(enumerate(self._matrix(X, fitting=True).astype(float, copy=False).T))
        name = getattr(y, "name", None)
        self.origin_: dict[str, str | None] = {"target": name if isinstance(name, str) else None}
        y, rows = known_targets(X, y, len(columns[0]))
        if len(rows) < len(columns[0]):
            columns = {j: cells[rows] for j, cells in columns.items()}
        if len(y) < 2:
            raise ValueError("a fit needs at least two rows, but there is 1 sample")
        self._features = Features.learn(columns, list(self._names), dates)
        self._reference = Deferred(self._observed(columns, y))
        return columns, y, rows

    def _observed(self, columns: dict[int, Array], y: Array) -> Observed:
        """Some of the training rows, by which drift is judged."""
        index, coded = looked_at(len(y), len(columns)), self.categories_
        cells, found = dict(zip(self._names, columns.values(), strict=True)), {}
        for name, kind in self.kinds_.items():
            own = cells[name][index]
            if kind != "date":
                found[name] = codes(own, coded[name]) if name in coded else numbers_of(own, name)
        if y.ndim == 1 and y.dtype.kind in "iuf" and not isinstance(self, ClassifierMixin):
            found[TARGET] = y[index].astype(float)
        return Observed(found, {}, coded)

    def _inputs(self, X: Any) -> Array:
        columns, names = self._columns(X)
        return self._features.matrix(columns, names)

    def _columns(self, X: Any) -> tuple[dict[int, Array], list[Any]]:
        """The cells of new rows by place, and the names of the columns."""
        check_is_fitted(self)
        X = self._aligned(self._in_memory(X), fitting=False)
        frame, names = as_frame(X), list(self._names)
        if frame is None or frame.is_empty():
            values = self._matrix(X, fitting=False).astype(float, copy=False)
            return dict(enumerate(values.T)), names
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
        return {j: read_column(s) for j, s in series.items()}, names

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


class Classifier(Scored, ClassifierMixin, Supervised):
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


def checked_kernel(kernel: Any, default: Kernel) -> Kernel:
    if not isinstance(kernel, Kernel | None):
        raise ValueError(f"kernel must come from stickbreak.kernels, got {kernel!r}")
    return kernel or default


def check_draws(X: Any, n_samples: int) -> None:
    whole("n_samples", n_samples)
    if not 0 < len(X) <= MOST_DRAWN_ROWS:
        raise ValueError(f"a joint draw takes from 1 to {MOST_DRAWN_ROWS:,} rows, not {len(X):,}")
    check_numbers("lower n_samples", len(X), n_samples)
