"""`Categorical`: the Dirichlet-multinomial with one draw in each column.

    probabilities_k ~ Dirichlet(alpha), for each column
    code            ~ Categorical(probabilities_k)

The predictive is (alpha + counts) / their sum (Gelman et al., 2013, chapter 3).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats as distributions

from stickbreak.data.columns import ColumnSummary
from stickbreak.data.schema import Schema, cells_of_objects
from stickbreak.families import heuristics
from stickbreak.families.base import Family, Predictive, Tabulated
from stickbreak.families.conjugate import ConjugateSpec
from stickbreak.families.dirichlet_multinomial import DirichletMultinomial
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive
from stickbreak.numerics.missing import objects
from stickbreak.persistence.archive import serializable


@serializable("categories")
@dataclass(frozen=True, eq=False)
class Categories(DirichletMultinomial):
    """A set of outcomes for each column. The last stands for any category not seen yet."""

    @property
    def n_columns(self) -> int:
        return len(self.sizes)

    @property
    def n_parameters(self) -> int:
        return int((self.sizes - 2).sum())

    @property
    def rewards_purity(self) -> bool:
        return self.learns

    def expand(self, rows: Array) -> Array:
        # A missing cell adds to the second statistic, which is then cleared.
        places = np.fmax(rows + (self.starts + 2), 1.0).astype(np.int64)
        terms = np.zeros((self.width, len(rows)))
        terms[places, np.arange(len(rows))[:, None]] = 1.0
        terms[0], terms[1] = 1.0, 0.0
        return terms

    def proposal_embeddings(self, rows: Array) -> list[Array]:
        seen = self.expand(rows)[2:].T
        points = seen - self.mean * self.totals(seen).repeat(self.sizes, axis=1)
        common = self.mean > heuristics.COMMON_CATEGORY
        return [heuristics.CATEGORY_SCALE * points[:, common | (self.mean == self.mean.max())]]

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
        seen = [own[:-1] for own in np.split(self.chances[component], self.family.starts[1:])]
        return np.array([rng.choice(len(p), n, p=p / p.sum()) for p in seen], float).T

    def means(self) -> Array:
        return np.full((len(self.chances), self.family.n_columns), np.nan)


@serializable("Categorical")
@dataclass(frozen=True)
class Categorical(ConjugateSpec):
    """Columns of categories, with a Dirichlet prior on each column's chances.

    Parameters
    ----------
    concentration : float, optional
        The prior's parameter for each category. Left out, the prior is centred on the column's
        frequencies and its strength is learned. Used alone, it is 1.
    categories : sequence, optional
        All the categories. Left out, they are those seen, and some mass is kept for new ones.
        Used alone, the family takes one column, and its results follow the categories' order.
    """

    concentration: float | None = None
    categories: Any = None

    kind = "categories"

    def bind(self, summary: ColumnSummary) -> Family:
        (values, weights), sizes = summary.read(), summary.levels + 1
        priors = []
        for codes, size in zip(values.T, sizes, strict=True):
            seen = ~np.isnan(codes)
            priors.append(np.bincount(codes[seen].astype(int), weights[seen], size) + 1.0)
            if self.concentration is not None:
                priors[-1][:] = positive("concentration", self.concentration)
            if self.categories is not None:
                priors[-1][-1] *= 1e-12
        learned, totals = self.concentration is None, np.array([prior.sum() for prior in priors])
        mean = np.concatenate(priors) / totals.repeat(sizes)
        return Categories(np.sqrt(sizes) if learned else totals, learned, sizes, mean)

    def _coded(self, X: Any) -> tuple[Array, Array]:
        if np.ndim(X) != 1 and np.shape(X)[1:] != (1,):
            raise ValueError("used alone, Categorical takes one column")
        column = {0: cells_of_objects(objects(X).ravel())}
        schema = Schema.infer(column, [0], [0], {0: self.categories})
        values = schema.encode(column, [0], len(X))
        if (values == schema.levels(1)).any():
            raise ValueError("a value is not among the categories")
        return values, schema.levels(1)

    def _alone(self, d: int) -> "Categorical":
        return Categorical(1.0 if self.concentration is None else self.concentration, ())

    def _example(self) -> Any:
        if self.categories is None:
            raise ValueError("without data, Categorical needs its categories")
        return list(self.categories)[:1]

    def _posterior(self, family: Any, stats: Array) -> Any:
        return distributions.dirichlet((stats[0, 2:] + family.prior)[:-1])

    def _predictive(self, family: Any, stats: Array) -> Any:
        chances = self._posterior(family, stats).mean()
        return distributions.rv_discrete(values=(np.arange(len(chances)), chances))
