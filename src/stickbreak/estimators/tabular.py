"""Estimators that take tables with columns of any type, and gaps."""

import warnings
from collections.abc import Collection
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema, cells_of, cells_of_objects
from stickbreak.data.survey import Extent
from stickbreak.estimators.base import Estimator
from stickbreak.families.base import Family
from stickbreak.families.design import Design
from stickbreak.families.stated import counts, other_gaussians, von_mises  # noqa: F401 (files hold them)
from stickbreak.families.stated.base import Stated
from stickbreak.families.stated.discrete import Categorical
from stickbreak.families.stated.product import Product
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool


class _Table:
    """The user's table as columns by place and, if it holds plain numbers only, as a matrix."""

    def __init__(self, X: Any) -> None:
        self.frame = nw.from_native(X, eager_only=True, pass_through=True)
        self.matrix: Any = None
        if isinstance(self.frame, nw.DataFrame):
            self.shape = self.frame.shape
            if 0 in self.shape:
                raise ValueError(f"the table has {self.shape[0]} rows and {self.shape[1]} columns")
            if all(kind.is_numeric() for kind in self.frame.schema.values()):
                self.matrix = matrix if (matrix := self.frame.to_numpy()).dtype != object else None
            return
        self.frame = None
        X = X.astype(float).filled(np.nan) if np.ma.is_masked(X) else X
        cells = None if sparse.issparse(X) or isinstance(X, np.ndarray) else np.asarray(X, object)
        cells = X if isinstance(X, np.ndarray) and X.dtype.kind in "OU" else cells
        if cells is not None and cells.ndim == 2 and any(isinstance(c, str) for c in cells.flat):
            self.cells, self.shape = cells, cells.shape
            return
        kinds = float if cells is not None and cells.dtype == object and X is cells else "numeric"
        matrix = check_array(X, accept_sparse="csr", dtype=kinds, ensure_all_finite=False)
        self.matrix = sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix
        if sparse.issparse(matrix) and not self.matrix.has_canonical_format:
            self.matrix = self.matrix.copy()
            self.matrix.sum_duplicates()
        self.matrix = self.matrix.astype(float) if self.matrix.dtype == object else self.matrix
        self.shape = matrix.shape

    def column(self, place: int) -> Array:
        if self.matrix is not None:
            return np.asarray(self.matrix[:, place], float)
        if self.frame is None:
            return cells_of_objects(self.cells[:, place])
        return cells_of(self.frame.get_column(self.frame.columns[place]))


class Tabular(Estimator):
    """Turns tables into rows for a family, and a family's rows back into tables."""

    family: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        # With "auto" only sparse counts are taken, which the tag has no way to say.
        tags.input_tags.sparse = getattr(self.family, "takes_sparse", False)
        return tags

    def _plan(
        self, X: Any, weigh: Any, pool: Pool, rng: np.random.Generator
    ) -> tuple[Family, Rows]:
        """Decide on a family for each column. `weigh` gives the weights for a number of rows."""
        table = _Table(X)
        validate_data(
            self,
            table.matrix if table.frame is None and table.matrix is not None else X,
            skip_check_array=True,
        )
        self.n_features_in_ = table.shape[1]
        names = list(self._names)
        product = self.family if isinstance(self.family, Product) else Product()
        if isinstance(self.family, Stated):
            declared = [(self.family, list(range(len(names))))]
        elif isinstance(self.family, Product) or self.family == "auto":
            declared = product.groups(names)
        else:
            raise ValueError(
                f'family must be "auto" or a family such as Gaussian(), got {self.family!r}'
            )

        coded = {j: f.categories for f, own in declared if isinstance(f, Categorical) for j in own}
        if coded and sparse.issparse(table.matrix):
            raise ValueError("Categorical does not take sparse input: make it dense")
        # In a plain matrix, only a column of whole numbers with a name could be an identifier.
        suspects: Collection[int] = range(len(names))
        if table.matrix is not None:
            named = hasattr(self, "feature_names_in_")
            first = table.matrix[:1].ravel() if named else np.zeros(0)
            suspects = sorted({*coded, *np.flatnonzero(first == np.floor(first)).tolist()})
        asked = {j for _, own in declared for j in own}
        columns = {j: table.column(j) for j in suspects}
        schema = Schema.infer(columns, names, asked, coded)
        values = table.matrix
        if values is None or schema.categories:
            columns |= {j: table.column(j) for j in range(len(names)) if j not in columns}
            values = schema.encode(columns, names, table.shape[0])
        rows = Rows(values, weigh(table.shape[0]), pool=pool)
        self._design, family = Design.plan(declared, product.numbers, schema, rows, names, rng)
        return family, self._design.thinned(rows.select(self._design.used))

    def _rows(self, X: Any, pool: Pool, unknown: int | None = None) -> Rows:
        """The columns that the model uses. That at place `unknown` is left blank."""
        check_is_fitted(self)
        table, design, names = _Table(X), self._design, list(self._names)
        places = dict(enumerate(range(len(names))))
        if table.frame is not None and hasattr(self, "feature_names_in_"):
            found = {name: place for place, name in enumerate(table.frame.columns)}
            if absent := [names[j] for j in design.used if names[j] not in found and j != unknown]:
                raise ValueError(f"the model was fitted on columns that are missing: {absent}")
            places = {j: found[name] for j, name in enumerate(names) if name in found}
        elif table.shape[1] != len(names):
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} "
                f"is expecting {len(names)} features as input."
            )
        wanted = [j for j in design.used.tolist() if j != unknown]
        if sparse.issparse(table.matrix) and (unknown is not None or not design.takes_sparse):
            table.matrix = table.matrix.toarray()
        if table.matrix is None or design.schema.categories or unknown is not None:
            columns = {j: table.column(places[j]) for j in wanted}
            rows = Rows(design.schema.encode(columns, names, table.shape[0]), pool=pool).select(
                design.used
            )
        else:
            rows = Rows(table.matrix, pool=pool).select(np.array([places[j] for j in wanted]))
        extent, names = Extent.of(rows), [names[j] for j in design.used]
        odd = (design.kinds == "flags") & ((extent.low < 0) | (extent.high > 1) | ~extent.whole)
        if odd.any() and not sparse.issparse(rows.values):
            warnings.warn(
                f"column {names[odd.argmax()]!r} held only 0 and 1 when the model was fitted, "
                "so its other values are taken as missing",
                stacklevel=4,
            )
            rows = rows.subset(np.arange(len(rows)))
            rows.values[odd & (rows.values != 0) & (rows.values != 1)] = np.nan
            extent = Extent.of(rows)
        extent.require(rows, names, design.limits)
        return rows

    def _place(self, column: Any) -> int:
        """Where a column, given by name or by place, stands in the table."""
        names = list(self._names)
        if column not in names and column not in range(len(names)):
            raise ValueError(f"there is no column {column!r}")
        return names.index(column) if column in names else int(column)

    def _decoded(self, values: Array) -> Array:
        """All the columns from the used ones: numbers, or objects if there are categories."""
        whole, schema = self._design.restore(values), self._design.schema
        if not schema.categories:
            return whole
        return np.column_stack(
            [schema.decode(cells, j).astype(object) for j, cells in enumerate(whole.T)]
        )

    def _completed(self, X: Any, values: Array) -> Any:
        """A copy of `X` with its gaps, and nothing else, taken from the used columns `values`."""
        table, whole, names = _Table(X), self._design.restore(values), list(self._names)
        by_name = table.frame is not None and hasattr(self, "feature_names_in_")
        filled = {}
        for place in range(table.shape[1]):
            name = table.frame.columns[place] if by_name else names[place]
            if name not in names or np.isnan(whole[:, j := names.index(name)]).all():
                continue
            cells = table.column(place)
            gaps = (
                np.array([cell is None for cell in cells])
                if cells.dtype == object
                else np.isnan(cells)
            )
            if gaps.any():
                found = self._design.schema.decode(whole[:, j], j)
                filled[place] = np.where(gaps, found, cells).tolist()
        if table.frame is None:
            matrix = (
                table.cells.astype(object) if table.matrix is None else table.matrix.astype(float)
            )
            for place, column in filled.items():
                matrix[:, place] = column
            return matrix
        frame, backend = table.frame, table.frame.implementation
        columns = [
            nw.new_series(frame.columns[place], c, backend=backend) for place, c in filled.items()
        ]
        kinds = [frame.schema[column.name] for column in columns]
        columns = [
            column.cast(kind) if kind in (nw.Boolean, nw.Categorical) else column
            for column, kind in zip(columns, kinds, strict=True)
        ]
        return frame.with_columns(*columns).to_native() if columns else frame.clone().to_native()
