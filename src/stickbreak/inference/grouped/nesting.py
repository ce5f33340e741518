"""Groups within groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stickbreak.archive import stored
from stickbreak.numerics.arrays import Array


@stored("nesting")
@dataclass(frozen=True, eq=False)
class Nesting:
    """A tree of groups under one root. Groups are numbered within their level, outermost first."""

    parents: list[Array]
    """For each level, each group's parent. That of the first level is the root, 0."""

    @classmethod
    def of(cls, codes: Array) -> tuple[Self, Array]:
        """From codes (rows, levels). Also returns each row's innermost group."""
        parents, groups = [], np.zeros(len(codes), np.int64)
        for column in codes.T:
            base = int(column.max()) + 1
            keys, groups = np.unique(groups * base + column, return_inverse=True)
            parents.append(keys // base)
        return cls(parents), groups

    def __len__(self) -> int:
        return len(self.parents)

    def check(self) -> None:
        for level, parents in enumerate(self.parents):
            if not np.array_equal(np.unique(parents), np.arange(self.size(level - 1))):
                raise ValueError("the groups do not form a tree")

    def size(self, level: int) -> int:
        """The number of groups at a level. The root's is -1."""
        return len(self.parents[level]) if level >= 0 else 1

    def gather(self, level: int, counts: Array) -> Array:
        """Counts (groups, components) summed for each parent."""
        return sum_by(self.parents[level], counts, self.size(level - 1))


def sum_by(labels: Array, counts: Array, size: int) -> Array:
    """The rows of `counts` summed by their labels."""
    cells = labels[:, None] * counts.shape[1] + np.arange(counts.shape[1])
    return np.bincount(cells.ravel(), counts.ravel(), size * counts.shape[1]).reshape(size, -1)


def mean_weights(
    nesting: Nesting, root: Array, concentrations: Array, counts: list[Array]
) -> Array:
    """(nodes, components): the root's weights, then each level's means given its `counts`.

    `root` may have more components than the counts, for those that have no rows.
    """
    weights = [root[None]]
    for parents, concentration, own in zip(nesting.parents, concentrations, counts, strict=True):
        pulls = concentration * weights[-1][parents]
        pulls[:, : own.shape[1]] += own
        weights.append(pulls / pulls.sum(axis=1, keepdims=True))
    return np.concatenate(weights)
