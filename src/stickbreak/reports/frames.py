"""From the tables that users pass in Python to what the reports take."""

import math
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from scipy import sparse

from stickbreak.data.alignment import by_row
from stickbreak.data.schema import cells_of, cells_of_objects
from stickbreak.data.table import require_columns
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.missing import objects, unmasked
from stickbreak.reports.clustering import Clustering
from stickbreak.reports.groups import GroupedClustering
from stickbreak.reports.hard_clustering import HardClustering
from stickbreak.reports.regression import Regression

_MOST_DENSE_CELLS = 100_000_000


def frame_of(X: Any) -> pl.DataFrame:
    native = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(native, nw.DataFrame | nw.Series):
        each = native.iter_columns() if isinstance(native, nw.DataFrame) else [native]
        return pl.DataFrame(
            _series(c.name, cells_of(c))
            if c.dtype == nw.Object
            else c.to_polars().alias(str(c.name))
            for c in each
        )
    if sparse.issparse(X):
        if math.prod(X.shape) > _MOST_DENSE_CELLS:
            raise ValueError(f"a figure takes up to {_MOST_DENSE_CELLS:,} cells: give fewer rows")
        X = X.toarray()
    cells = unmasked(X) if isinstance(X, np.ndarray) else objects(X)
    columns = cells.reshape(len(cells), -1).T
    return pl.DataFrame(_series(f"column {j}", column) for j, column in enumerate(columns))


def _series(name: Any, cells: Array) -> pl.Series:
    cells = cells if cells.dtype.kind in "biuf" else cells_of_objects(cells)
    return pl.Series(str(name), cells.tolist() if cells.dtype == object else cells, strict=False)


def table_for(model: Any, X: Any) -> pl.DataFrame:
    """`X` with the model's own columns, under its names if it has any."""
    frame, names = frame_of(X), list(getattr(model, "feature_names_in_", ()))
    if names and hasattr(X, "columns"):
        require_columns(names, {*frame.columns, *getattr(model, "set_aside_", ())})
        return frame[[name for name in names if name in frame]]
    if frame.width != model.n_features_in_:
        raise ValueError(f"X has {frame.width} columns, but the model {model.n_features_in_}")
    return frame.rename(dict(zip(frame.columns, names, strict=False)))


def clustering_of(model: Any, X: Any, groups: Any = None) -> Clustering:
    facts = model, table_for(model, X), "", dict[str, str](), False
    if groups is not None and not hasattr(model, "groups_"):
        raise ValueError(f"a {type(model).__name__} takes no groups")
    named = pl.DataFrame() if groups is None else frame_of(by_row(X, groups, "groups"))
    if named.columns[:1] == ["column 0"] or not hasattr(groups, "columns"):
        named = named.rename(
            dict(zip(named.columns, getattr(model, "group_columns_", ()), strict=False))
        )
    named = named.rename(lambda name: f"group {name}" if name in facts[1] else name)
    if hasattr(model, "group_weights_"):
        return GroupedClustering(*facts, named)
    if hasattr(model, "cluster_centers_"):
        return HardClustering(*facts, named)
    return Clustering(*facts)


def regression_of(model: Any, X: Any, y: Any, level: float = 0.9) -> Regression:
    frame, target = (
        table_for(model, X),
        None if y is None else pl.Series(objects(by_row(X, y, "y")).ravel().tolist()),
    )
    if target is not None and len(target) != frame.height:
        raise ValueError(f"X has {frame.height} rows, but y has {len(target)}")
    if target is not None and target.dtype.is_float():
        target = target.fill_nan(None)
    return Regression(model, frame, target, "", {}, level)
