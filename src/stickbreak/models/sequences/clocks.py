"""The times of rows: those that are given, or else a frame's dates."""

from typing import Any

import narwhals as nw
import numpy as np

from stickbreak.data.out_of_core import OutOfCoreTable
from stickbreak.data.table import as_frame
from stickbreak.numerics.arrays import Array


def times_of(X: Any, starts: Array) -> Array | None:
    """From the index or from the first column of dates, if they are whole and in order.

    `starts` says whether each row begins a sequence. Zoned times are given in UTC.
    """
    clocks = []
    if nw.dependencies.is_pandas_dataframe(X):
        index = X.index.to_timestamp() if hasattr(X.index, "to_timestamp") else X.index
        clocks += [index.values] * (index.dtype.kind in "mM")
    if not isinstance(X, OutOfCoreTable) and (frame := as_frame(X)) is not None:
        dated = (own for own in frame.iter_columns() if own.dtype in (nw.Date, nw.Datetime))
        clocks += [own.cast(nw.Datetime("us")).to_numpy().astype("M8[us]") for own in dated]
    return next(
        (
            own
            for own in clocks
            if ((own[1:] >= own[:-1]) | starts[1:-1]).all() and not np.isnat(own).any()
        ),
        None,
    )


def checked_times(times: Any, starts: Array) -> Array:
    if (found := np.asarray(times)).dtype.hasobject:
        found = np.asarray(getattr(times, "values", found)).astype("M8[us]")
    if found.dtype.kind not in "iufmM" or found.shape != (len(starts) - 1,):
        raise ValueError(f"times must be {len(starts) - 1:,} numbers or dates, one for each row")
    if not (known := np.isfinite(found)).all():
        raise ValueError(f"times has no value at row {known.argmin()}")
    if (falls := (found[1:] < found[:-1]) & ~starts[1:-1]).any():
        raise ValueError(
            f"times goes back at row {falls.argmax() + 1}: sort the rows from oldest to newest, or "
            "give lengths= if there are several sequences"
        )
    return found.astype(float) if found.dtype.kind == "u" else found
