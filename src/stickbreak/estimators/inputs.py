"""Input that the small-variance and feature estimators take: sparse rows, gaps and groups."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from stickbreak.data.resident import Resident
from stickbreak.data.rows import Rows
from stickbreak.data.survey import LARGEST, Extent
from stickbreak.estimators.base import Estimator
from stickbreak.numerics.arrays import Array


def numbers(model: Estimator, X: Any, fitting: bool, gaps: bool = False) -> Any:
    """`X` as a matrix of usable numbers. Sparse input, if the model takes it, comes back as CSR."""
    if isinstance(X, Resident):
        if not fitting:
            check_is_fitted(model)
        validate_data(model, X, reset=fitting, skip_check_array=True)
        extent = Extent.of(Rows(X))
        if X.complete and extent.low.min() >= -LARGEST and extent.high.max() <= LARGEST:
            return X  # or else the host finds the cell to name
    if sparse.issparse(X) and model.__sklearn_tags__().input_tags.sparse:
        if not fitting:
            check_is_fitted(model)
        X = validate_data(model, X, reset=fitting, accept_sparse="csr", ensure_all_finite=False)
        values = sparse.csr_array(X, dtype=np.float64, copy=True)
        values.sum_duplicates()
        cells = values.data
    else:
        values = cells = model._matrix(X, fitting)
    low, high = float(cells.min(initial=0)), float(cells.max(initial=0))
    if not -LARGEST <= low <= high <= LARGEST:
        cells = np.asarray(cells, np.float64)
        bad = np.abs(cells) > LARGEST if gaps else ~(np.abs(cells) <= LARGEST)
        if bad.any():
            _refuse(values, int(bad.argmax()), model._names)
    return values


def _refuse(values: Any, place: int, names: Sequence[Any]) -> None:
    if sparse.issparse(values):
        row, column = np.searchsorted(values.indptr, place, "right") - 1, values.indices[place]
    else:
        row, column = divmod(place, values.shape[1])
    cause = (
        "is missing (NaN): fill it in, or drop the row or the column"
        if np.isnan(value := values[row, column])
        else f"is {value}: values must be finite and within {LARGEST:g} of zero"
    )
    raise ValueError(f"column {names[column]!r} at row {row} {cause}")


def group_names(groups: Any, n: int) -> Array:
    """Each row's group, as a number or as text. Several columns make one group of each blend."""
    frame = nw.from_native(groups, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.Series):
        columns = frame.iter_columns() if isinstance(frame, nw.DataFrame) else [frame]
        cells = [np.where(c.is_null().to_numpy(), np.array(None), c.to_numpy()) for c in columns]
        groups = np.column_stack(cells)
    names = np.asarray(groups)
    if names.ndim not in (1, 2) or len(names) != n:
        raise ValueError(f"groups has shape {names.shape}, but there are {n} rows")
    names = names.reshape(n, -1)
    if len(missing := np.flatnonzero((np.equal(names, np.array(None)) | (names != names)).any(1))):
        raise ValueError(f"the group of row {missing[0]} is missing")
    if names.shape[1] > 1:
        return np.array([repr(tuple(map(str, row))) for row in names])
    names = np.array(names[:, 0].tolist()) if names.dtype.hasobject else names[:, 0]
    if names.dtype.kind == "f" and np.isinf(names).any():
        raise ValueError(f"the group of row {np.isinf(names).argmax()} is infinite")
    return names if names.dtype.kind in "biufU" else names.astype(str)


def places(names: Array, known: Array) -> Array:
    """The place of each of `names` in `known`, or -1. A number matches the same number as text."""
    if (names.dtype.kind == "U") != (known.dtype.kind == "U"):
        names, known = names.astype(str), known.astype(str)
    order = np.argsort(known)
    found = order[np.minimum(np.searchsorted(known[order], names), len(known) - 1)]
    return np.where(known[found] == names, found, -1)
