"""The `groups` that users give: columns in memory, on a cluster, or named within `X`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from stickbreak.data.schema import cells_of, cells_of_objects, codes, distinct
from stickbreak.data.stored import Stored, as_stored
from stickbreak.data.table import as_frame, first_row
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.cluster import is_dask
from stickbreak.numerics.pool import Pool

MOST_LEVELS = 8
_BLOCK_ROWS = 1_000_000


@dataclass(frozen=True, eq=False)
class GroupCells:
    """The user's groups in brief: lines of cells, few of which repeat, and each row's line."""

    names: list[Any]
    columns: list[Array]
    lines: Array

    @classmethod
    def of(cls, groups: Any, pool: Pool) -> "GroupCells":
        """Of one column or several, in memory or not. They are read a block at a time."""
        if is_dask(groups):
            single = groups.ndim == 1
            if single:
                groups = groups[:, None] if hasattr(groups, "chunks") else groups.to_frame()
            table = as_stored(groups, pool)
            assert table is not None
            return cls.joined(table.each(lambda block, _: _brief(block, named=not single)))
        cells = nw.from_native(groups, eager_only=True, allow_series=True, pass_through=True)
        if not isinstance(cells, nw.DataFrame | nw.Series):
            cells = groups if type(groups) is np.ndarray else np.asarray(groups, object)
            if cells.ndim not in (1, 2):
                raise ValueError("groups must give each row's group, as a column or as several")
        starts = range(0, len(cells) or 1, _BLOCK_ROWS)
        return cls.joined(_brief(cells[start : start + _BLOCK_ROWS]) for start in starts)

    @classmethod
    def joined(cls, blocks: Iterable["GroupCells"]) -> "GroupCells":
        parts = list(blocks)
        firsts = np.cumsum([0, *(len(part.columns[0]) for part in parts)])
        kind, columns = np.min_scalar_type(firsts[-1]), []
        for cells in zip(*(part.columns for part in parts), strict=True):
            columns.append(own := np.hstack(cells))
            if own.dtype == object:  # a block of text may be all gaps, and so look like numbers
                own[own != own] = None
        each = zip(parts, firsts.astype(kind), strict=False)
        return cls(parts[0].names, columns, np.hstack([part.lines + at for part, at in each]))

    def check(self, n: int) -> None:
        if len(self.lines) != n:
            raise ValueError(f"groups has {len(self.lines)} rows, but X has {n}")

    def spread(self, answers: Array) -> Array:
        """For each row, the whole number that `answers` has for its line."""
        return np.asarray(answers.astype(np.min_scalar_type(answers.max()))[self.lines])


def _brief(block: Any, named: bool = True) -> GroupCells:
    block, names = nw.from_native(block, eager_only=True, allow_series=True, pass_through=True), []
    if isinstance(block, nw.DataFrame):
        columns, names = [*map(_cells, block.iter_columns())], block.columns if named else []
    else:
        columns = [
            *map(_cells, [block] if isinstance(block, nw.Series) else np.atleast_2d(block.T))
        ]
    if not 0 < len(columns) <= MOST_LEVELS:
        raise ValueError(f"groups must have from 1 to {MOST_LEVELS} columns, got {len(columns)}")
    lines = np.zeros(len(columns[0]), np.int64)
    for cells in columns:
        values = distinct(cells)
        coded = np.nan_to_num(codes(cells, values), nan=len(values)).astype(np.int64)
        _, firsts, lines = np.unique(lines * (len(values) + 1) + coded, True, True)
    short = lines.astype(np.min_scalar_type(len(firsts)))
    return GroupCells(list(names), [cells[firsts] for cells in columns], short)


def _cells(column: Any) -> Array:
    """As the schema has them, but for identifiers so long that doubles would join some."""
    if isinstance(column, nw.Series):
        cells = cells_of(column)
    else:
        cells = column.astype(float) if column.dtype.kind in "biuf" else cells_of_objects(column)
    if cells.dtype == object or not (abs(cells) >= 2**53).any():
        return cells
    exact = column.to_list() if isinstance(column, nw.Series) else column.tolist()
    return np.where(np.isnan(cells), np.array(None), np.array(exact, object))


def refuse_groups_as(y: Any, groups: Any) -> None:
    """Names given second would be ignored, and all the rows taken as one group in silence."""
    if groups is None and np.ndim(y) > 0 and np.asarray(y).dtype.kind in "US":
        raise ValueError("y is ignored: give the groups by name, as fit(X, groups=...)")


def apart(X: Any, groups: Any, pool: Pool) -> tuple[Any, GroupCells | None]:
    """`X` without any columns that `groups` names, and the groups."""
    table, names = as_stored(X, pool), [groups] if isinstance(groups, str) else groups
    X = X if table is None else table
    if groups is None:
        return X, None
    few = isinstance(names, list | tuple) and 0 < len(names) <= MOST_LEVELS
    if not few or not all(isinstance(name, str) for name in names):
        return X, GroupCells.of(groups, pool)
    frame = as_frame(X if table is None else first_row(table))
    known = [] if frame is None else frame.columns
    absent = [name for name in names if name not in known]
    if absent or len(set(names)) < len(names):
        if not isinstance(groups, str) and (not known or len(names) == X.shape[0]):
            return X, GroupCells.of(groups, pool)
        cause = f"X has no column {absent[0]!r}" if absent else "it has one twice"
        raise ValueError(f"groups may name columns of a frame or data set, but {cause}")
    if len(names) == len(known):
        raise ValueError("no column is left to cluster beside the groups")
    return _without(X, list(names), pool)


def _without(X: Any, names: Sequence[str], pool: Pool) -> tuple[Any, GroupCells]:
    def own(block: Any) -> Any:
        return as_frame(block).select(names)

    def rest(block: Any, _: Any = None) -> Any:
        return as_frame(block).drop(names).to_native()

    if not isinstance(X, Stored):
        return rest(X), GroupCells.of(own(X), pool)
    cells = GroupCells.joined(X.each(lambda block, _: _brief(own(block))))
    return X.converted(rest, X.width - len(names)), cells
