"""Successes out of trials, and bags of words. Both take sparse rows and keep them sparse."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special
from scipy import stats as distributions

from stickbreak.archive import require, stored
from stickbreak.families.base import Parametric, Predictive, Tabulated
from stickbreak.families.cells import Cells
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.matrices import dense, row_sums_of, times
from stickbreak.numerics.special import gammaln


@dataclass(frozen=True, eq=False)
class _Terms:
    counts: Any
    coefficients: Array
    missing: Array | None = None


@dataclass(frozen=True, eq=False)
class _Counted(Cells):
    basis: Array
    """(columns, axes): the leading principal axes of the rows."""
    row_cost: int

    takes_sparse = True

    @property
    def n_columns(self) -> int:
        return len(self.basis)

    @property
    def cost(self) -> int:
        return self.row_cost


@stored("trials")
@dataclass(frozen=True, eq=False)
class Trials(_Counted):
    """Beta-binomial columns: the cells of each are its successes and its failures."""

    trials: Array

    def check(self) -> None:
        super().check()
        require(self.trials, self.n_columns, positive=True)
        require(self.shares, 2 * self.n_columns)

    def totals(self, cells: Array) -> Array:
        return np.asarray(cells[..., ::2] + cells[..., 1::2])

    def expand(self, rows: Array) -> _Terms:
        missing = None
        if not sparse.issparse(rows) and np.isnan(rows.sum()):
            rows, missing = np.nan_to_num(rows), np.isnan(rows).astype(float)
        coefficients = np.zeros(rows.shape[0])
        if self.trials.max() > 1:
            successes = dense(rows)
            failures = self.trials - successes
            ways = special.gammaln(self.trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
            coefficients = ways.sum(axis=1)
        return _Terms(rows, coefficients, missing)

    def matrix(self, terms: _Terms) -> Array:
        matrix, successes = np.ones((self.width, len(terms.coefficients))), dense(terms.counts)
        tried = self.trials * (1.0 if terms.missing is None else 1.0 - terms.missing)
        matrix[1], matrix[2::2], matrix[3::2] = (
            terms.coefficients,
            successes.T,
            (tried - successes).T,
        )
        return matrix

    def log_likelihood(self, components: Array, terms: _Terms) -> Array:
        failing = components[:, 3::2] * self.trials
        scores = times(components[:, 2::2] - components[:, 3::2], terms.counts.T)
        scores += failing.sum(axis=1, keepdims=True) + terms.coefficients
        return scores if terms.missing is None else scores - failing @ terms.missing.T

    def accumulate(self, shares: Array, terms: _Terms, components: Array | None = None) -> Array:
        stats, successes = np.empty((len(shares), self.width)), times(shares, terms.counts)
        stats[:, 0], stats[:, 1] = shares.sum(axis=1), shares @ terms.coefficients
        seen = stats[:, :1] if terms.missing is None else stats[:, :1] - shares @ terms.missing
        stats[:, 2::2], stats[:, 3::2] = successes, np.maximum(seen * self.trials - successes, 0.0)
        return stats

    def views(self, rows: Array) -> list[Array]:
        if not sparse.issparse(rows):
            rows = np.where(np.isnan(rows), self.shares[::2] * self.trials, rows)
        return [np.asarray(rows @ (2 * self.basis / self.trials[:, None]))]

    def predictive(self, stats: Array) -> Predictive:
        return _BetaBinomial(self, stats)


class _BetaBinomial(Predictive):
    def __init__(self, family: Trials, stats: Array) -> None:
        self.family, self.chances = family, family.chances(stats)
        cells = stats[:, 2:] + family.prior
        self.a, self.b = cells[:, ::2], cells[:, 1::2]

    def log_density(self, rows: Array) -> Array:
        family = self.family
        if family.trials.max() == 1:
            return family.log_likelihood(
                family._components(np.log(self.chances)), family.expand(rows)
            )
        scores = distributions.betabinom.logpmf(dense(rows)[:, None], family.trials, self.a, self.b)
        return np.ascontiguousarray(np.nansum(scores, axis=2).T)

    def column(self, rows: Array, column: int) -> Parametric | Tabulated:
        trials, chances = self.family.trials[column], self.chances[:, 2 * column : 2 * column + 2]
        if trials == 1:
            return Tabulated(np.arange(2.0), chances[:, ::-1])
        arguments = np.full((len(chances), 1), trials), self.a[:, [column]], self.b[:, [column]]
        return Parametric(distributions.betabinom, arguments, trials * chances[:, :1])

    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        chances = rng.beta(self.a[component], self.b[component], (n, self.family.n_columns))
        return rng.binomial(self.family.trials.astype(int), chances).astype(float)

    def means(self) -> Array:
        return np.asarray(self.chances[:, ::2] * self.family.trials)


@stored("words")
@dataclass(frozen=True, eq=False)
class Words(_Counted):
    """Dirichlet-multinomial rows: one set, with a cell for each column. Row totals are given."""

    length: int
    """The usual total of a row, for drawing new ones."""

    def check(self) -> None:
        super().check()
        require(self.shares, self.n_columns)

    def expand(self, rows: Array) -> _Terms:
        lengths = np.asarray(rows.sum(axis=1))
        return _Terms(rows, gammaln(lengths + 1) - row_sums_of(lambda x: gammaln(x + 1), rows))

    def matrix(self, terms: _Terms) -> Array:
        ones = np.ones_like(terms.coefficients)
        return np.vstack((ones, terms.coefficients, dense(terms.counts).T))

    def cell_counts(self, rows: Array) -> Any:
        return rows

    def log_likelihood(self, components: Array, terms: _Terms) -> Array:
        return np.asarray(times(components[:, 2:], terms.counts.T) + terms.coefficients)

    def accumulate(self, shares: Array, terms: _Terms, components: Array | None = None) -> Array:
        sums = shares.sum(axis=1), shares @ terms.coefficients, times(shares, terms.counts)
        return np.column_stack(sums)

    def views(self, rows: Array) -> list[Array]:
        points = np.asarray(rows @ self.basis)
        lengths = np.linalg.norm(points, axis=1, keepdims=True) + 1e-100
        return [points * (np.sqrt(points.shape[1]) / lengths)]

    def predictive(self, stats: Array) -> Predictive:
        return _DirichletMultinomial(self, stats[:, 2:] + self.prior)


@dataclass(frozen=True, eq=False)
class _DirichletMultinomial(Predictive):
    family: Words
    cells: Array

    def log_density(self, rows: Array) -> Array:
        counts, totals = sparse.csr_array(rows), self.cells.sum(axis=1, keepdims=True)
        scores = gammaln(totals) - gammaln(totals + counts.sum(axis=1))
        owners = np.arange(counts.shape[0]).repeat(np.diff(counts.indptr))
        for score, cells in zip(scores, self.cells, strict=True):
            before = cells[counts.indices]
            score += np.bincount(
                owners, gammaln(before + counts.data) - gammaln(before), len(score)
            )
        return np.asarray(scores + self.family.expand(counts).coefficients)

    def column(self, rows: Array, column: int) -> Parametric:
        raise ValueError("one column of multinomial counts cannot be predicted from the others")

    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        chances = rng.dirichlet(self.cells[component], n)
        return rng.multinomial(self.family.length, chances).astype(float)

    def means(self) -> Array:
        return np.asarray(self.family.length * self.cells / self.cells.sum(axis=1, keepdims=True))
