"""`Binomial` and `Bernoulli`: the Dirichlet-multinomial with two outcomes in each column.

    probability_k ~ Beta(a, b)
    successes     ~ Binomial(trials, probability_k)

The predictive is beta-binomial (Gelman et al., 2013, chapter 2).
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse, special
from scipy import stats as distributions

from stickbreak.data.columns import ColumnSummary
from stickbreak.families import heuristics
from stickbreak.families.base import Family, Parametric, Predictive, Tabulated, column_limits
from stickbreak.families.conjugate import ConjugateSpec, both_or_neither, per_column
from stickbreak.families.dirichlet_multinomial import CountRows, CountTerms, basis_and_cost
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.matrices import dense, matrix_total, score
from stickbreak.numerics.special import gammaln
from stickbreak.persistence.archive import require, serializable


@serializable("trials")
@dataclass(frozen=True, eq=False)
class Trials(CountRows):
    """Beta-binomial columns: the outcomes of each are its successes and its failures."""

    trials: Array

    def check(self) -> None:
        super().check()
        require(self.trials, self.n_columns, positive=True)
        require(self.mean, 2 * self.n_columns)

    @property
    def rewards_purity(self) -> bool:
        return self.learns

    def totals(self, values: Array) -> Array:
        return values[..., ::2] + values[..., 1::2]

    def expand(self, rows: Array) -> CountTerms:
        missing = None
        if not sparse.issparse(rows) and np.isnan(rows.sum()):
            rows, missing = np.nan_to_num(rows), np.isnan(rows).astype(float)
        coefficients = np.zeros(rows.shape[0])
        if self.trials.max() > 1:
            successes = dense(rows)
            failures = self.trials - successes
            ways = special.gammaln(self.trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
            coefficients = ways.sum(axis=1)
        return CountTerms(rows, coefficients, missing)

    def matrix(self, terms: CountTerms) -> Array:
        matrix, successes = np.ones((self.width, len(terms.coefficients))), dense(terms.counts)
        tried = self.trials * (1.0 if terms.missing is None else 1.0 - terms.missing)
        matrix[1] = terms.coefficients
        matrix[2::2], matrix[3::2] = successes.T, (tried - successes).T
        return matrix

    def log_likelihood(self, components: Array, terms: CountTerms) -> Array:
        failing = components[:, 3::2] * self.trials
        scores = score(components[:, 2::2] - components[:, 3::2], terms.counts)
        scores += failing.sum(axis=1, keepdims=True) + terms.coefficients
        return scores if terms.missing is None else scores - failing @ terms.missing.T

    def accumulate(
        self, weights: Array, terms: CountTerms, components: Array | None = None
    ) -> Array:
        stats, successes = np.empty((len(weights), self.width)), matrix_total(weights, terms.counts)
        stats[:, 0], stats[:, 1] = weights.sum(axis=1), weights @ terms.coefficients
        seen = stats[:, :1] if terms.missing is None else stats[:, :1] - weights @ terms.missing
        stats[:, 2::2] = successes
        np.maximum(seen * self.trials - stats[:, 2::2], 0.0, out=stats[:, 3::2])
        return stats

    def proposal_embeddings(self, rows: Array) -> list[Array]:
        if not sparse.issparse(rows):
            rows = np.where(np.isnan(rows), self.mean[::2] * self.trials, rows)
        return [score((heuristics.BINOMIAL_SCALE * self.basis / self.trials[:, None]).T, rows).T]

    def predictive(self, stats: Array) -> Predictive:
        return _BetaBinomial(self, stats)


class _BetaBinomial(Predictive):
    def __init__(self, family: Trials, stats: Array) -> None:
        self.family, self.chances = family, family.chances(stats)
        alphas = stats[:, 2:] + family.prior
        self.a, self.b = alphas[:, ::2], alphas[:, 1::2]

    def log_density(self, rows: Array) -> Array:
        family = self.family
        if family.trials.max() == 1:
            components = family._components(np.log(self.chances))
            return family.log_likelihood(components, family.expand(rows))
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


@serializable("Binomial")
@dataclass(frozen=True)
class Binomial(ConjugateSpec):
    """Columns of successes out of `trials`, with a Beta(`a`, `b`) prior on each chance.

    Each is a number, or one for each column. With `a` and `b` left out, the prior is centred on
    the column's mean and its strength is learned. Used alone, it is uniform.
    """

    trials: Any = 1
    a: Any = None
    b: Any = None

    kind = "successes"
    takes_sparse = True

    def limits(self, width: int) -> Array:
        trials = per_column("trials", self.trials, width, positive=True)
        return column_limits(width, 0, trials, True)

    def bind(self, summary: ColumnSummary) -> Family:
        d, given = summary.width, both_or_neither(a=self.a, b=self.b)
        trials = self.limits(d)[1]
        chances = (summary.means(0.0) + trials / (2 * summary.sample.count + 2)) / trials
        strengths = np.full(d, heuristics.START_BETA_STRENGTH)
        if given:
            a, b = per_column("a", self.a, d, True), per_column("b", self.b, d, True)
            chances, strengths = a / (a + b), a + b
        mean = np.column_stack((chances, 1 - chances)).ravel()
        basis, cost = basis_and_cost(summary, np.ones(d))
        return Trials(strengths, not given, np.full(d, 2), mean, basis, cost, trials)

    def _alone(self, d: int) -> "Binomial":
        return self if both_or_neither(a=self.a, b=self.b) else Binomial(self.trials, 1.0, 1.0)

    def _posterior(self, family: Any, stats: Array) -> Any:
        return distributions.beta(*(stats[0, 2:] + family.prior).reshape(-1, 2).T.squeeze())

    def _predictive(self, family: Any, stats: Array) -> Any:
        a, b = self._posterior(family, stats).args
        if family.trials.max() == 1:
            return distributions.bernoulli(a / (a + b))
        return distributions.betabinom(family.trials.astype(int).squeeze(), a, b)


@serializable("Bernoulli")
@dataclass(frozen=True)
class Bernoulli(Binomial):
    """Columns of 0 and 1, dense or sparse, with a Beta(`a`, `b`) prior on each chance.

    With `a` and `b` left out, the prior is centred on the column's mean and its strength is
    learned. Used alone, it is uniform.
    """

    trials: Any = field(default=1, repr=False, kw_only=True)

    kind = "flags"
