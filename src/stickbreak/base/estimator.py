"""What every estimator does with its input, its seed, its printed form and its file."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

import stickbreak
from stickbreak.base.drift import Deferred, Observed, Packed, Reference, checked_reference
from stickbreak.base.progress import progress_bar
from stickbreak.base.summary import summarise
from stickbreak.data.filling import with_gaps_filled
from stickbreak.data.out_of_core import as_out_of_core, is_path
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema, cells_of
from stickbreak.data.table import FittedColumns, Table, as_frame, gathered
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import generator, threads
from stickbreak.numerics.devices import to_host
from stickbreak.numerics.distributed import client_for
from stickbreak.numerics.missing import unmasked
from stickbreak.numerics.pool import Pool
from stickbreak.persistence import archive, checkpoints
from stickbreak.persistence.identity import fingerprint


class Estimator(BaseEstimator):
    """A scikit-learn estimator that matches columns by name, saves itself and prints its fit."""

    random_state: Any
    n_jobs: int | None
    n_features_in_: int
    _reference: Reference

    _takes_series: ClassVar[bool] = False
    _saved: ClassVar[tuple[str, ...]]
    """The fitted attributes that a model file holds."""

    @contextmanager
    def _fitting(
        self, X: Any = None, salvage: Callable[[dict[type, Any]], bool] | None = None
    ) -> Iterator[Pool]:
        """Threads for a fit of `X`. If it fails, the estimator goes back to what it was.

        On Ctrl-C, `salvage` gets what the engine has offered `so_far`. It says whether it could
        make a fitted model of that, which it must do without a pass over the rows.
        """
        before, fitted = dict(vars(self)), False
        self.__dict__.pop("_reference", None)  # which was of other rows
        try:
            with progress_bar(), checkpoints.offers() as offers, self._pool(X) as pool:
                yield pool
            fitted = True
        except KeyboardInterrupt as error:
            if fitted := bool(offers and salvage and salvage(offers)):
                raise checkpoints.Interrupted(self) from None
            if isinstance(error, checkpoints.Interrupted):  # its model is only a step of this fit
                raise KeyboardInterrupt from None
            raise
        finally:
            if not fitted:
                self.__dict__.clear()
                self.__dict__.update(before)

    def _watch(
        self, rows: Rows, places: Any = None, categories: Mapping[int, Any] | None = None
    ) -> None:
        """Keep an account of the fitted rows, which hold the columns at `places`, to find drift."""
        if not sparse.issparse(rows.values):
            names = self._names
            keys = list(names) if places is None else [names[j] for j in places]
            coded = {names[j]: own for j, own in (categories or {}).items()}
            self._reference = Deferred(Observed.of_rows(rows, keys, coded, self._takes_series))

    def _rng(self) -> np.random.Generator:
        return generator(self.random_state)

    def _pool(self, X: Any = None) -> Pool:
        return Pool(threads(self.n_jobs), client_for(X))

    def _in_memory(self, X: Any) -> Any:
        """`X`, read whole if it is a Parquet data set or a Dask collection, or off its GPU."""
        if (source := as_out_of_core(X, Pool(1, client_for(X)))) is None:
            return X.collect() if nw.dependencies.is_polars_lazyframe(X) else to_host(X)
        source.check_size(source.shape[0])
        return gathered(source)

    @property
    def _names(self) -> Sequence[Any]:
        """The names of the columns, or their numbers if they have none."""
        names = getattr(self, "feature_names_in_", None)
        return range(self.n_features_in_) if names is None else list(names)

    @property
    def _fitted_columns(self) -> FittedColumns:
        named = hasattr(self, "feature_names_in_")
        return FittedColumns(type(self).__name__, list(self._names), named)

    def _aligned(self, X: Any, fitting: bool) -> Any:
        """`X`, collected if it is a lazy frame, in the fitted order if its headings are not text.

        scikit-learn takes such headings, years for one, as no names at all.
        """
        if nw.dependencies.is_polars_lazyframe(X):
            return X.collect()
        numbered = nw.dependencies.is_pandas_dataframe(X) and X.columns.inferred_type != "string"
        headings = list(map(str, X.columns)) if numbered else []
        if fitting:
            self._headings = headings
        known, places = getattr(self, "_headings", []), {h: j for j, h in enumerate(headings)}
        if known not in ([], headings) and len(places) == len(headings) and {*known} <= {*places}:
            return X.iloc[:, [places[heading] for heading in known]]
        return X

    def _matrix(self, X: Any, fitting: bool) -> Array:
        """`X` as a numeric matrix, without a copy where it is one already."""
        if not fitting:
            check_is_fitted(self)
        X = self._aligned(self._in_memory(X), fitting)
        X = X if fitting else self._fitted_columns.select(X)
        if (frame := as_frame(X)) is not None:
            for name, kind in frame.schema.items():
                numeric = kind.is_numeric() or kind in (nw.Boolean, nw.Object)
                if not numeric and cells_of(frame.get_column(name)).dtype == object:
                    raise ValueError(f"column {name!r} holds {kind} values, not numbers")
            if 0 not in frame.shape:
                validate_data(self, X, reset=fitting, skip_check_array=True)
                return np.asarray(Table(X).encoded(Schema({}, {}), frame.columns))
        values = validate_data(self, unmasked(X), reset=fitting, ensure_all_finite=False)
        return np.asarray(values, float) if values.dtype.hasobject else values

    def _with_gaps_filled(self, X: Any, values: Array, schema: Schema) -> Any:
        """A copy of `X` whose gaps, and nothing else, come from the fitted columns `values`."""
        frame, names = as_frame(X), list(self._names)
        if frame is not None and not hasattr(self, "feature_names_in_"):
            names = as_frame(self._aligned(X, fitting=False)).columns
        found = {name: at for at, name in enumerate(names if frame is None else frame.columns)}
        places = {j: found[name] for j, name in enumerate(names) if name in found}
        return with_gaps_filled(X, values, places, schema)

    def _light(self) -> Self:
        """A copy that predicts on one thread and holds nothing for each row, to send to workers."""
        light = copy(self).set_params(n_jobs=1)
        by_row = {"labels_", "_optional", "_partitions", "_hierarchy", "_short", "_fitted"}
        vars(light).update(dict.fromkeys(vars(self).keys() & {*by_row, "_reference"}))
        return light

    def fit_resumable(self, checkpoint: str | os.PathLike[str], *data: Any, **more: Any) -> Self:
        """`fit(*data, **more)`, which keeps its progress in the file `checkpoint` until it is done.

        If the file is there, the fit goes on from it, to the result of an unbroken one.
        """
        if not isinstance(self.random_state, int | np.integer):
            raise ValueError("a fit that can be resumed needs a whole number as random_state")
        settings = self.get_params(deep=False) | {"n_jobs": None}
        X, *others = data or cast(Any, [more.get("X")])
        X = [*map(Path, X if isinstance(X, list) else [X])] if is_path(X) else X
        given = type(self).__name__, settings, X, others, sorted((more | {"X": None}).items())
        identity = fingerprint(given, skip=Path(checkpoint))
        with checkpoints.recording(Path(checkpoint), identity, resume=True):
            self.fit(*data, **more)
        return self

    @property
    def _rows_held(self) -> str | None:
        """What the fitted model and its file hold of the user's rows, to follow "it holds"."""
        return None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path`, for `stickbreak.load`.

        The file holds arrays and JSON only. A generator given as `random_state` is not kept.
        """
        check_is_fitted(self)
        parameters = self.get_params(deep=False)
        if not isinstance(self.random_state, int | np.integer):
            parameters["random_state"] = None
        names = (*self._saved, "n_features_in_", "feature_names_in_", "_headings", "_reference")
        fitted = {name: getattr(self, name) for name in names if hasattr(self, name)}
        if "_reference" in fitted:
            fitted["_reference"] = Packed.of(self._reference)
        content = {"parameters": parameters, "fitted": self._for_file(fitted)}
        archive.write(path, type(self).__name__, content)

    def _for_file(self, fitted: dict[str, Any]) -> dict[str, Any]:
        """The saved attributes, less anything of the user's that the model does not use."""
        return fitted

    def _restore(self, fitted: dict[str, Any]) -> None:
        """Take the attributes that `save` wrote, and check that they fit together."""
        for name in (*self._saved, "n_features_in_"):
            setattr(self, name, fitted[name])
        if "feature_names_in_" in fitted:
            self.feature_names_in_ = fitted["feature_names_in_"]
        self._headings = list(map(str, fitted.get("_headings", [])))
        if (reference := fitted.get("_reference")) is not None:
            self._reference = checked_reference(reference)
        if len(list(map(hash, self._names))) != self.n_features_in_:
            raise ValueError("the column names do not match the columns")

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        """The parameters, as scikit-learn prints them, and once fitted what was found."""
        title = super().__repr__(N_CHAR_MAX)
        return summary.text() if (summary := summarise(self, title)) else title

    def _repr_html_inner(self) -> str:
        summary = summarise(self, super().__repr__())
        return summary.html() if summary else super()._repr_html_inner()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **html}


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted model that `model.save(path)` wrote. No code in the file is run.

    Raises ValueError if the file was cut short or altered, is not a model, or is too new.
    """

    def build(name: str, decode: Callable[[], Any]) -> Any:
        kind = getattr(stickbreak, name, None)  # importing it makes known the classes it saves
        if not (isinstance(kind, type) and issubclass(kind, Estimator)):
            raise ValueError(f"its kind is {name!r}, which is not a model that this version knows")
        content = decode()
        model = kind(**content["parameters"])
        model._restore(content["fitted"])
        summarise(model, name, ranked=False)  # which reads every figure that a fit reports
        return model

    return archive.read(path, build)
