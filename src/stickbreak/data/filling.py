"""A copy of the user's table with values in its gaps, and with its own types, index and cells."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np

from stickbreak.data.schema import Schema, category_key, cells_of, codes, is_missing
from stickbreak.data.table import Table
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.missing import gaps_in, unmasked


def with_gaps_filled(X: Any, values: Array, places: Mapping[int, int], schema: Schema) -> Any:
    """From `values`, as `schema` codes them. `places` says where their columns stand in `X`."""
    table, fills = Table(X), {}
    for j, place in places.items():
        if (known := ~np.isnan(values[:, j])).any():
            rows = np.flatnonzero(is_missing(table.column(place)) & known)
            if len(rows):
                fills[place] = rows, schema.decode(values[rows, j], j)
    if table.frame is None:
        plain = table.cells if table.matrix is None else table.matrix
        return _filled_array(X if isinstance(X, np.ndarray) else plain, fills)
    frame, columns = table.frame.clone(), list(table.frame.iter_columns())
    filled = {at: _filled(columns[at], table.column(at), *fill) for at, fill in fills.items()}
    if not frame.implementation.is_pandas_like():
        each = (
            nw.from_native(c, series_only=True).alias(columns[at].name) for at, c in filled.items()
        )
        return (frame.with_columns(*each) if filled else frame).to_native()
    native = frame.to_native()
    for place, column in filled.items():
        native.isetitem(place, column.set_axis(native.index))
    return native


def _filled_array(X: Array, fills: Mapping[int, tuple[Array, Array]]) -> Array:
    words = X.dtype.kind == "U" or any(new.dtype == object for _, new in fills.values())
    matrix: Any = np.ma.array(X, object if words else None, copy=True)
    for place, (rows, new) in fills.items():
        matrix[rows, place] = _whole(new, X.dtype.name) if matrix.dtype.kind in "iub" else new
    return np.asarray(unmasked(matrix) if np.ma.is_masked(matrix) else matrix)


def _whole(values: Array, kind: str) -> list[int]:
    """The nearest values that an integer type has."""
    if kind.startswith("bool"):
        return [value > 0.5 for value in values.tolist()]
    limits = np.iinfo(kind.replace("128", "64"))
    return [min(max(round(value), limits.min), limits.max) for value in values.tolist()]


def _filled(column: Any, cells: Array, rows: Array, new: Array) -> Any:
    """The native column with `new` at `rows`. A category is copied from a row that has it."""
    order, present = np.arange(len(cells)), np.flatnonzero(~is_missing(cells))
    if new.dtype != object and cells.dtype == object and len(present):  # flags, spelled out
        new = (new > 0.5).astype(object)
    if new.dtype == object:
        wanted = list(dict.fromkeys(new.tolist()))
        sources = np.full(len(wanted) + 1, -1)
        sources[codes(cells[present], wanted).astype(int)] = present
        order[rows] = copied = sources[codes(new, wanted).astype(int)]
        rows, new = rows[copied < 0], new[copied < 0]
    order[rows] = len(cells) + np.arange(len(rows))
    native, backend = column.to_native(), column.implementation
    library, more = backend.to_native_namespace(), _typed(column, new)
    if more is None:  # the column is blank, and its type is a guess that cannot hold the values
        blank = np.append(np.full(len(cells), None), new)[order]
        return nw.new_series(column.name, blank.tolist(), backend=backend).to_native()
    if backend.is_pyarrow():
        return library.chunked_array([*native.chunks, library.array(more, native.type)]).take(order)
    if backend.is_polars():
        if column.dtype == nw.Enum:
            native = native.cast(library.Enum([*dict.fromkeys([*native.dtype.categories, *more])]))
        return library.concat([native, library.Series(more, dtype=native.dtype)]).gather(order)
    if native.dtype == "category":
        own = {category_key(value): value for value in native.cat.categories}
        more = [own.get(category_key(value), value) for value in more]
        native = native.cat.add_categories(
            [v for v in dict.fromkeys(more) if v not in own.values()]
        )
    return library.concat([native, library.Series(more, dtype=native.dtype)]).iloc[order]


def _typed(column: Any, new: Array) -> list[Any] | None:
    """As values of the column's type, or None if it has no such values."""
    kind, native = column.dtype, column.to_native()
    words = any(isinstance(value, str) for value in new.tolist())
    if str(getattr(native, "dtype", "")) in ("object", "category"):
        cells = native.to_numpy(object)
        kinds = set(map(type, cells[~gaps_in(cells)]))
        if not words and kinds == {Decimal}:
            return [Decimal(repr(value)) for value in new.tolist()]
        if not words and kinds in ({bool}, {int}):
            return _whole(new, kinds.pop().__name__)
        return list(new.tolist())
    if kind in (nw.String, nw.Categorical, nw.Enum) and new.dtype == object:
        return list(map(category_key, new))
    if not len(new):
        return []
    if words or not (kind.is_numeric() or kind == nw.Boolean):
        if not is_missing(cells_of(column)).all():
            raise ValueError(f"column {column.name!r} holds {kind} values, and not {new[0]!r}")
        return None
    if kind.is_decimal():
        scale = column.head(0).to_arrow().type.scale
        return [Decimal(f"{value:.{scale}f}") for value in new.tolist()]
    return list(new.astype(float).tolist()) if kind.is_float() else _whole(new, str(kind).lower())
