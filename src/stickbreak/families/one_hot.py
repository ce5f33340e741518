"""Flags of which at most one is set in a row, read as the one category that they spell out.

Taken as independent, such flags would need a cluster for each category to explain their exclusion.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stickbreak.data.columns import ColumnSummary
from stickbreak.families.base import Family, FamilySpec, Predictive, Tabulated, column_limits
from stickbreak.families.categorical import Categories
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.matrices import dense
from stickbreak.persistence.archive import serializable

_BY_CHANCE = 12.0  # rows in which independent flags would meet, for their exclusion to count


def exclusive_runs(values: Array, weights: Array) -> list[list[int]]:
    """Runs of neighbouring flags that never meet in a row, though they would have by chance."""
    flags, runs, start = np.nan_to_num(values), [], 0
    shares = weights @ flags / weights.sum()
    while start < flags.shape[1]:
        stop, taken = start + 1, flags[:, start].copy()
        while stop < flags.shape[1] and not taken @ flags[:, stop]:
            stop, taken = stop + 1, taken + flags[:, stop]
        own = shares[start:stop]
        if min(weights.sum(), 4000) * (own.sum() ** 2 - own @ own) / 2 > _BY_CHANCE:
            runs.append(list(range(start, stop)))
        start = stop
    return runs


@dataclass(frozen=True)
class OneHot(FamilySpec):
    """For runs of columns of these `lengths`."""

    lengths: tuple[int, ...]

    kind = "flags"

    def limits(self, width: int) -> Array:
        return column_limits(width, 0, 1, True)

    def bind(self, summary: ColumnSummary) -> Family:
        (values, weights), sizes = summary.read(), np.add(self.lengths, 1)
        blank = OneHotFlags(np.sqrt(sizes), True, sizes, np.ones(sizes.sum()))
        counts = blank.expand(values)[2:] @ weights + 1.0
        return OneHotFlags(np.sqrt(sizes), True, sizes, counts / blank.totals(counts).repeat(sizes))


@serializable("one-hot flags")
@dataclass(frozen=True, eq=False)
class OneHotFlags(Categories):
    """The last outcome of each run is that none of its flags is set."""

    @property
    def n_columns(self) -> int:
        return int((self.sizes - 1).sum())

    @property
    def n_parameters(self) -> int:
        return self.n_columns

    @cached_property
    def flags(self) -> Array:
        """The outcome that each column stands for."""
        return np.delete(np.arange(self.sizes.sum()), self.sizes.cumsum() - 1)

    def expand(self, rows: Array) -> Array:
        terms = np.zeros((self.width, rows.shape[0]))
        terms[0], terms[2 + self.flags] = 1.0, dense(rows).T
        terms[1 + self.sizes.cumsum()] = self.totals(terms[2:].T).T == 0  # not so with a gap
        return np.nan_to_num(terms, copy=False)

    def predictive(self, stats: Array) -> Predictive:
        return _Flags(self, self.chances(stats))


@dataclass(frozen=True, eq=False)
class _Flags(Predictive):
    family: OneHotFlags
    chances: Array

    def log_density(self, rows: Array) -> Array:
        return np.asarray(np.log(self.chances) @ self.family.expand(rows)[2:])

    def column(self, rows: Array, column: int) -> Tabulated:
        family = self.family
        runs = np.arange(len(family.sizes)).repeat(family.sizes - 1)
        own, chances = np.flatnonzero(runs == runs[column]), self.chances[:, family.flags]
        none = self.chances[:, [family.sizes.cumsum()[runs[column]] - 1]]
        left = none + chances[:, own] @ np.isnan(rows[:, own]).T
        chance = chances[:, [column]] / left * (np.nansum(rows[:, own], axis=1) == 0)
        return Tabulated(np.arange(2.0), np.stack((1 - chance, chance), axis=2))

    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        runs = np.split(self.chances[component], self.family.starts[1:])
        return np.hstack([rng.multinomial(1, p / p.sum(), n)[:, :-1] for p in runs]).astype(float)

    def means(self) -> Array:
        return self.chances[:, self.family.flags]
