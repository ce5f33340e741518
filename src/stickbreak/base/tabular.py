"""Estimators that take tables with columns of any type, and gaps, and give each a family."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from stickbreak.base.estimator import Estimator
from stickbreak.data.columns import Extent
from stickbreak.data.out_of_core import as_out_of_core, as_resident
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema
from stickbreak.data.table import FittedColumns, OutOfCoreColumns, Table
from stickbreak.families import counts, fixed_covariance, non_conjugate, von_mises  # noqa: F401 (files hold them)
from stickbreak.families.base import Family, FamilySpec, Predictive, Tabulated
from stickbreak.families.categorical import Categorical
from stickbreak.families.design import Design, Groups
from stickbreak.families.product import Product
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_columns
from stickbreak.numerics.pool import Pool


@dataclass(frozen=True, eq=False)
class _Reader:
    """Turns new tables into a fitted model's rows. It is small enough to send to workers."""

    columns: FittedColumns
    design: Design
    unknown: int | None

    def block(self, X: Any, span: slice) -> Any:
        return self.rows(X, Pool(), span.start).read(slice(None))[0]

    def rows(self, X: Any, pool: Pool, start: int = 0) -> Rows:
        table, design, names = Table(X), self.design, self.columns.names
        wanted = [j for j in design.used.tolist() if j != self.unknown]
        places = self.columns.places(table.frame, table.shape[1], wanted)
        if sparse.issparse(table.matrix) and (self.unknown is not None or not design.takes_sparse):
            table.matrix = table.matrix.toarray()
        if table.matrix is None or design.schema.categories or self.unknown is not None:
            values = table.encoded(design.schema, names, places)
            rows = Rows(values, pool=pool).select(design.used)
        else:
            rows = Rows(table.matrix, pool=pool).select(np.array([places[j] for j in wanted]))
        rows = replace(rows, start=start)
        extent, names = Extent.of(rows), [names[j] for j in design.used]
        odd = (design.kinds == "flags") & ((extent.low < 0) | (extent.high > 1) | ~extent.whole)
        if odd.any() and not sparse.issparse(rows.values):
            warnings.warn(
                f"column {names[odd.argmax()]!r} held only 0 and 1 when the model was fitted, "
                "so its other values are taken as missing",
                stacklevel=5,
            )
            rows = rows.subset(np.arange(len(rows)))
            rows.values[odd & (rows.values != 0) & (rows.values != 1)] = np.nan
            extent = Extent.of(rows)
        extent.require(rows, names, design.limits)
        return rows


class Tabular(Estimator):
    """Turns tables into rows for a family, and a family's rows back into tables."""

    family: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        # With "auto" only sparse counts are taken, which the tag has no way to say.
        tags.input_tags.sparse = getattr(self.family, "takes_sparse", False)
        return tags

    def _take_names(self, X: Any, table: Table) -> None:
        check_columns(table.shape[1], sparse.issparse(table.matrix))
        first = X if table.frame is None else table.frame.to_native()
        plain = table.frame is None and table.matrix is not None
        validate_data(self, table.matrix if plain else first, skip_check_array=True)
        self.n_features_in_ = table.shape[1]

    def _declared(self) -> tuple[Groups, FamilySpec, dict[int, Any]]:
        """The families given for columns, that for other numbers, and the categorical columns."""
        names = list(self._names)
        product = self.family if isinstance(self.family, Product) else Product()
        if isinstance(self.family, FamilySpec):
            declared = [(self.family, list(range(len(names))))]
        elif isinstance(self.family, Product) or self.family == "auto":
            declared = product.groups(names)
        else:
            raise ValueError(
                f'family must be "auto" or a family such as Gaussian(), got {self.family!r}'
            )
        coded = {j: f.categories for f, own in declared if isinstance(f, Categorical) for j in own}
        return declared, product.numbers, coded

    def _plan(
        self, X: Any, weigh: Any, pool: Pool, rng: np.random.Generator
    ) -> tuple[Family, Rows]:
        return self._planned(*self._coded(X, weigh, pool), rng)

    def _coded(self, X: Any, weigh: Any, pool: Pool) -> tuple[Schema, Rows]:
        """All the columns as numbers. `weigh` gives the weights for a number of rows."""
        source = as_out_of_core(X := self._aligned(X, fitting=True), pool)
        table = Table(as_resident(X, pool)) if source is None else OutOfCoreColumns(source)
        self._take_names(X, table)
        names, (declared, _, coded) = list(self._names), self._declared()
        if coded and sparse.issparse(table.matrix):
            raise ValueError("Categorical does not take sparse input: make it dense")
        columns = table.telling(coded, hasattr(self, "feature_names_in_"))
        schema = Schema.infer(columns, names, {j for _, own in declared for j in own}, coded)
        del columns
        return schema, Rows(table.encoded(schema, names), weigh(table.shape[0]), pool=pool)

    def _planned(self, schema: Schema, rows: Rows, rng: np.random.Generator) -> tuple[Family, Rows]:
        """Decide on a family for each column."""
        names, (declared, numeric, _) = list(self._names), self._declared()
        self._design, family = Design.plan(declared, numeric, schema, rows, names, rng)
        rows = rows.select(used := self._design.used)
        self._watch(rows, used, self._design.schema.categories)
        return family, self._design.thinned(rows)

    def _rows(self, X: Any, pool: Pool, unknown: int | None = None) -> Rows:
        """The columns that the model uses. That at place `unknown` is left blank."""
        check_is_fitted(self)
        reader = _Reader(self._fitted_columns, self._design, unknown)
        if (source := as_out_of_core(X, pool)) is None:
            return reader.rows(as_resident(self._aligned(X, fitting=False), pool), pool)
        return Rows(source.converted(reader.block, len(self._design.used)), pool=pool)

    def _check_family(self, n_columns: int) -> None:
        """That a saved family of `n_columns` fits the saved design, and that the table."""
        if len(self._design.used) != n_columns or self._design.width != self.n_features_in_:
            raise ValueError("the family does not match the columns")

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
        columns = [schema.decode(cells, j).astype(object) for j, cells in enumerate(whole.T)]
        return np.column_stack(columns)

    def _completed(self, X: Any, values: Array) -> Any:
        """A copy of `X` with its gaps taken from the used columns `values`."""
        return self._with_gaps_filled(X, self._design.restore(values), self._design.schema)


def column_roles(design: Design, names: Sequence[Any]) -> tuple[dict[Any, str], dict[Any, str]]:
    """`columns_` and `set_aside_`."""
    kinds = sorted(zip(design.used.tolist(), design.kinds.tolist(), strict=True))
    return {names[j]: k for j, k in kinds}, {names[j]: why for j, why in design.unused.items()}


def shares_and_periods(
    design: Design, names: Sequence[Any], clusters: Predictive
) -> tuple[dict[Any, dict[Any, Any]], dict[Any, float]]:
    """`category_shares_` and `periods_`."""
    shares, periods, blank = {}, {}, np.full((1, len(design.used)), np.nan)
    for i in np.flatnonzero(np.isin(design.kinds, ["categories", "angles"])).tolist():
        column, j = clusters.column(blank, i), design.used[i]
        assert isinstance(column, Tabulated)
        if column.period:
            periods[names[j]] = column.period
        else:
            own = zip(design.schema.categories[j], column.chances.T, strict=False)
            shares[names[j]] = dict(own)
    return shares, periods
