"""Input for the estimators that take numbers only: dense, sparse, stored or on a device."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, validate_data

from stickbreak.data.resident import Resident
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema
from stickbreak.data.stored import as_stored
from stickbreak.data.survey import LARGEST, Extent
from stickbreak.data.table import Table, as_frame, first_row
from stickbreak.estimators.base import Estimator
from stickbreak.families.stated.base import limits
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.matrices import dense
from stickbreak.numerics.pool import Pool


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
    else:
        values = model._matrix(X, fitting)
    require_usable(values, model._names, gaps)
    return values


def stored_numbers(model: Estimator, X: Any, fitting: bool, pool: Pool, least: int) -> Any:
    """`X` as usable numbers that are only ever read a block at a time, if it is such a table.

    That is one of `least` dense rows or more: in Parquet, in Dask, in a memory-mapped file, or in
    memory while a cluster is in use. Otherwise None.
    """
    if (stored := as_stored(X, pool)) is None:
        large = isinstance(X, np.ndarray) and X.ndim == 2 and len(X) >= least
        if not (large and (isinstance(X, np.memmap) or pool.client is not None)):
            return None
        return Rows(numbers(model, X, fitting), pool=pool).sent().values
    if stored.shape[0] < least or sparse.issparse(head := first_row(stored)):
        return None
    model._matrix(head, fitting)
    names = list(model._names)
    return stored.converted(partial(_block, names, hasattr(model, "feature_names_in_")), len(names))


def _block(names: list[Any], named: bool, block: Any, span: slice) -> Array:
    if named and (frame := as_frame(block)) is not None:
        block = frame.select(names).to_native()
    values = np.ascontiguousarray(Table(block).encoded(Schema({}, {}), names))
    require_usable(values, names, False, span.start)
    return values


def require_usable(values: Any, names: Sequence[Any], gaps: bool, start: int = 0) -> None:
    """Name a cell that is out of range or, unless there may be `gaps`, missing."""
    cells = values.data if sparse.issparse(values) else values
    if -LARGEST <= float(cells.min(initial=0)) <= float(cells.max(initial=0)) <= LARGEST:
        return
    rows = Rows(values, start=start)
    extent = Extent.of(rows)
    for j in [] if gaps else np.flatnonzero(extent.gapped).tolist():
        row = np.isnan(dense(rows.select(np.array([j])).read(slice(None))[0])).argmax()
        raise ValueError(
            f"column {names[j]!r} at row {start + row} is missing (NaN): "
            "fill it in, or drop the row or the column"
        )
    extent.require(rows, names, limits(len(names), -LARGEST, LARGEST, False))
