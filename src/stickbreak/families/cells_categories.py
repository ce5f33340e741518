"""Columns of category codes."""

from dataclasses import dataclass

import numpy as np

from stickbreak.archive import stored
from stickbreak.families.base import Predictive, Tabulated
from stickbreak.families.cells import Cells
from stickbreak.numerics.arrays import Array

_MOST_AXES = 20  # of one column in a view


@stored("categories")
@dataclass(frozen=True, eq=False)
class Categories(Cells):
    """A set of cells for each column, the last of which stands for any category not seen yet."""

    @property
    def n_columns(self) -> int:
        return len(self.sizes)

    @property
    def n_parameters(self) -> int:
        return int((self.sizes - 2).sum())

    def expand(self, rows: Array) -> Array:
        # A missing cell adds to the second statistic, which is then cleared.
        places = np.nan_to_num(rows + (self.starts + 2), nan=1).astype(np.int64)
        terms = np.zeros((self.width, len(rows)))
        terms[places, np.arange(len(rows))[:, None]] = 1.0
        terms[0], terms[1] = 1.0, 0.0
        return terms

    def views(self, rows: Array) -> list[Array]:
        seen = self.expand(rows)[2:].T
        points = seen - self.shares * self.totals(seen).repeat(self.sizes, axis=1)
        common = self.shares > 1 / (2 * _MOST_AXES)
        return [1.5 * points[:, common | (self.shares == self.shares.max())]]

    def predictive(self, stats: Array) -> Predictive:
        return _Choices(self, self.chances(stats))


@dataclass(frozen=True, eq=False)
class _Choices(Predictive):
    family: Categories
    chances: Array

    def log_density(self, rows: Array) -> Array:
        return np.asarray(np.log(self.chances) @ self.family.expand(rows)[2:])

    def column(self, rows: Array, column: int) -> Tabulated:
        start, size = self.family.starts[column], self.family.sizes[column]
        return Tabulated(np.arange(float(size)), self.chances[:, start : start + size])

    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        seen = [
            chances[:-1] for chances in np.split(self.chances[component], self.family.starts[1:])
        ]
        return np.array([rng.choice(len(p), n, p=p / p.sum()) for p in seen], float).T

    def means(self) -> Array:
        return np.full((len(self.chances), self.family.n_columns), np.nan)
