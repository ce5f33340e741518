"""From the user's `groups` to the nodes of a tree, and back."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stickbreak.archive import stored
from stickbreak.data.schema import codes
from stickbreak.estimators.group_cells import GroupCells
from stickbreak.inference.grouped.nesting import Nesting
from stickbreak.numerics.arrays import Array


def _values(cells: Array) -> Array:
    """The distinct values in order, as a model file can hold them."""
    if cells.dtype != object:
        found = [int(v) if v.is_integer() else v for v in np.unique(cells).tolist()]
    else:
        plain = (v if isinstance(v, str | int | float) else str(v) for v in set(cells.tolist()))
        found = sorted(plain, key=str)
    return np.array(found, object)


@stored("group names")
@dataclass(frozen=True, eq=False)
class GroupNames:
    """Node 0 is the root, and the groups of each level follow in turn."""

    columns: list[Any]
    values: list[Array]
    """For each column, its distinct values."""
    nesting: Nesting
    own: list[Array]
    """For each level, the place of each group's value among `values`."""

    @classmethod
    def of(cls, groups: GroupCells | None, n: int) -> tuple[Self, Array]:
        """Also returns each row's group in the last level. With no `groups`, there is one."""
        groups = groups or GroupCells([], [np.zeros(1)], np.zeros(n, np.uint8))
        groups.check(n)
        columns, names = groups.columns, groups.names
        for level, cells in enumerate(columns):
            gaps = np.equal(cells, np.array(None)) if cells.dtype == object else np.isnan(cells)
            if gaps.any():
                gaps = gaps[groups.lines]
                raise ValueError(
                    f"groups column {names[level] if names else level!r} is missing at row "
                    f"{gaps.argmax()} ({gaps.sum()} in all): give those rows a group of their own"
                )
        values = [_values(cells) for cells in columns]
        coded = np.column_stack(list(map(codes, columns, values))).astype(np.int64)
        nesting, leaves = Nesting.of(coded)
        own: list[Array] = []
        nodes = leaves
        for level in reversed(range(len(nesting))):
            own.insert(0, coded[np.unique(nodes, return_index=True)[1], level])
            nodes = nesting.parents[level][nodes]
        return cls(names, values, nesting, own), groups.spread(leaves)

    def check(self) -> None:
        if [len(own) for own in self.own] != [len(parents) for parents in self.nesting.parents]:
            raise ValueError("the groups do not match their names")

    def __len__(self) -> int:
        return 1 + sum(map(len, self.own))

    def keys(self) -> list[Any]:
        """For each node but the root, its value or, with several columns, a tuple of values."""
        keys: list[tuple[Any, ...]] = []
        above: list[tuple[Any, ...]] = [()]
        for parents, own, values in zip(self.nesting.parents, self.own, self.values, strict=True):
            above = [(*above[p], values[v]) for p, v in zip(parents, own, strict=True)]
            keys += above
        return keys if len(self.own) > 1 else [key[0] for key in keys]

    def nodes(self, groups: GroupCells | None, n: int) -> Array:
        """Each row's deepest known node. A frame's columns are matched by name."""
        if groups is None:
            return np.zeros(n, np.uint8)
        groups.check(n)
        columns, names, n = groups.columns, groups.names, len(groups.columns[0])
        if names and self.columns:
            if set(names) != set(wanted := self.columns[: len(names)]):
                raise ValueError(f"groups has columns {names}, but the model's are {self.columns}")
            columns = [columns[names.index(name)] for name in wanted]
        if len(columns) > len(self.own):
            raise ValueError(f"groups has {len(columns)} columns, but the model {len(self.own)}")
        nodes, within, known, first = np.zeros(n, np.int64), np.zeros(n, np.int64), True, 1
        for level, cells in enumerate(columns):
            base = len(self.values[level]) + 1
            keys = self.nesting.parents[level] * base + self.own[level]
            coded = np.nan_to_num(codes(cells, self.values[level]), nan=base - 1)
            asked = within * base + coded.astype(np.int64)
            within = np.minimum(np.searchsorted(keys, asked), len(keys) - 1)
            known = known & (keys[within] == asked)
            nodes, first = np.where(known, first + within, nodes), first + len(keys)
        return groups.spread(nodes)
