"""`Poisson` and `NegativeBinomial`: unbounded counts, with a rate in each column and group.

    rate_k ~ Gamma(strength, strength / mean)            count ~ Poisson(rate_k)
    p_k    ~ Beta(1 + size strength / mean, strength)    count ~ NegativeBinomial(size, p_k)

The predictives are negative binomial and beta negative binomial (Fink, 1997).
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import stats as distributions
from scipy.special import betaln, digamma, gammaln

from stickbreak.data.columns import ColumnSummary
from stickbreak.families import heuristics
from stickbreak.families.base import Blocks, Family, Parametric, Predictive, column_limits
from stickbreak.families.conjugate import (
    ConjugateSpec,
    LearnedStrengths,
    both_or_neither,
    per_column,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_beta, log_gamma
from stickbreak.persistence.archive import require, serializable


@dataclass(frozen=True, eq=False)
class Rates(LearnedStrengths):
    """Rates with prior mean `means`. A strength is the shape of a gamma prior.

    After the number of rows, each column has: the number of values seen, their sum, and one or more
    sums of the part of the likelihood that does not depend on the rate.
    """

    means: Array

    def check(self) -> None:
        require([self.means, self.strengths], 2, self.n_columns, positive=True)

    @property
    def n_columns(self) -> int:
        return len(self.means)

    @cached_property
    def _constants_at_zero(self) -> Array:
        return self._constants(np.zeros((self.n_columns, 1)))

    @property
    def width(self) -> int:
        return 1 + self.n_columns * (2 + len(self._constants_at_zero))

    @abstractmethod
    def _constants(self, counts: Array) -> Array:
        """(kinds, columns, rows) from counts (columns, rows)."""

    @abstractmethod
    def distribution(self, stats: Array) -> tuple[Any, tuple[Array, ...]]:
        """The predictive as a SciPy distribution and its arguments, (components, columns)."""

    def split(self, stats: Array) -> tuple[Array, Array, Array]:
        parts = stats[:, 1:].reshape(len(stats), -1, self.n_columns)
        return parts[:, 0], parts[:, 1], parts[:, 2:]

    def _components(self, per_value: Array, per_count: Array, constants: Array) -> Array:
        constants = np.broadcast_to(constants.ravel(), (len(per_value), constants.size))
        return np.column_stack((np.zeros(len(per_value)), per_value, per_count, constants))

    def expand(self, rows: Array) -> Array:
        counts = np.nan_to_num(rows.T)
        constants = self._constants(counts).reshape(-1, len(rows))
        terms = np.vstack((np.ones(len(rows)), ~np.isnan(rows.T), counts, constants))
        return np.ascontiguousarray(terms)

    def log_evidence(self, stats: Array) -> Array:
        return np.asarray(self._log_evidences(stats).sum(axis=1))

    def proposal_embeddings(self, rows: Array) -> list[Array]:
        """Anscombe's transform, which gives Poisson counts a variance near 1."""
        return [2 * np.sqrt(np.where(np.isnan(rows), self.means, rows) + 0.375)]

    def predictive(self, stats: Array) -> Predictive:
        return _Counts(*self.distribution(stats))


@serializable("gamma-Poisson")
@dataclass(frozen=True, eq=False)
class GammaPoisson(Rates):
    def _constants(self, counts: Array) -> Array:
        return np.asarray(-gammaln(counts + 1)[None])

    def posterior(self, seen: Array | float, sums: Array | float) -> tuple[Array, Array]:
        return self.strengths + sums, self.strengths / self.means + seen

    def _log_evidences(self, stats: Array) -> Array:
        seen, sums, constants = self.split(stats)
        (a, b), (a0, b0) = self.posterior(seen, sums), self.posterior(0.0, 0.0)
        return gammaln(a) - a * np.log(b) - gammaln(a0) + a0 * np.log(b0) + constants[:, 0]

    def expect(self, stats: Array) -> Array:
        a, b = self.posterior(*self.split(stats)[:2])
        return self._components(-a / b, digamma(a) - np.log(b), np.ones(self.n_columns))

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        a, b = self.posterior(*self.split(stats)[:2])
        logs = log_gamma(a, rng) - np.log(b)
        return self._components(-np.exp(logs), logs, np.ones(self.n_columns))

    def distribution(self, stats: Array) -> tuple[Any, tuple[Array, ...]]:
        a, b = self.posterior(*self.split(stats)[:2])
        return distributions.nbinom, (a, b / (b + 1))

    def collapse(self, rows: Array, power: float) -> Blocks:
        return Blocks.of_gamma(np.nan_to_num(rows), ~np.isnan(rows), *self.posterior(0.0, 0.0))


@serializable("beta negative binomial")
@dataclass(frozen=True, eq=False)
class BetaNegativeBinomial(Rates):
    """Counts whose variance is rate + rate^2 / size.

    A column's size is shared by all groups. It is one of `options`, whose constants are all kept
    among the statistics so that it can be chosen without another pass.
    """

    options: Array
    """(options, columns)."""
    chosen: Array

    def check(self) -> None:
        super().check()
        require(self.options, len(self.options), self.n_columns, positive=True)

    @property
    def sizes(self) -> Array:
        return np.asarray(self.options[self.chosen, np.arange(self.n_columns)])

    @property
    def _picks(self) -> Array:
        return np.asarray(np.arange(len(self.options))[:, None] == self.chosen, float)

    def _constants(self, counts: Array) -> Array:
        constants = np.empty((len(self.options), *counts.shape))
        for j, column in enumerate(counts):
            values, which = np.unique(column, return_inverse=True)
            sizes = self.options[:, j, None]
            log_ways = gammaln(values + sizes) - gammaln(sizes) - gammaln(values + 1)
            constants[:, j] = log_ways[:, which]
        return constants

    def posterior(self, seen: Array | float, sums: Array | float) -> tuple[Array, Array]:
        return 1 + self.sizes * (self.strengths / self.means + seen), self.strengths + sums

    def _log_evidences(self, stats: Array) -> Array:
        seen, sums, constants = self.split(stats)
        gained = betaln(*self.posterior(seen, sums)) - betaln(*self.posterior(0.0, 0.0))
        return np.asarray(gained + (constants * self._picks).sum(axis=1))

    def expect(self, stats: Array) -> Array:
        a, b = self.posterior(*self.split(stats)[:2])
        whole = digamma(a + b)
        return self._components(self.sizes * (digamma(a) - whole), digamma(b) - whole, self._picks)

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        stop, go = log_beta(*self.posterior(*self.split(stats)[:2]), rng)
        return self._components(self.sizes * stop, go, self._picks)

    def distribution(self, stats: Array) -> tuple[Any, tuple[Array, ...]]:
        a, b = self.posterior(*self.split(stats)[:2])
        return _beta_negative_binomial, (np.broadcast_to(self.sizes, a.shape), a, b)

    @property
    def learns(self) -> bool:
        return self.learned or len(self.options) > 1

    def _by_option(self, stats: Array) -> Array:
        """(options, columns): the log evidence."""
        families = (replace(self, chosen=0 * self.chosen + i) for i in range(len(self.options)))
        return np.array([family._log_evidences(stats).sum(axis=0) for family in families])

    def learn(self, stats: Array) -> Self:
        return Rates.learn(replace(self, chosen=self._by_option(stats).argmax(axis=0)), stats)

    def resampled(self, stats: Array, rng: np.random.Generator) -> Self:
        chosen = (self._by_option(stats) + rng.gumbel(size=self.options.shape)).argmax(axis=0)
        return Rates.resampled(replace(self, chosen=chosen), stats, rng)

    def collapse(self, rows: Array, power: float) -> Blocks:
        stops, counts = ~np.isnan(rows) * self.sizes, np.nan_to_num(rows)
        a, b = self.posterior(0.0, 0.0)
        terms, signs = np.hstack((stops, counts, stops + counts)), np.repeat([1, 1, -1], len(a))
        return Blocks.of_counts(terms, np.concatenate((a, b, a + b)), signs)


class _AnySize(type(distributions.betanbinom)):  # type: ignore[misc]
    """SciPy's beta negative binomial, whose formulas also hold for sizes that are not whole."""

    def _argcheck(self, n: Array, a: Array, b: Array) -> Array:
        return (n > 0) & (a > 0) & (b > 0)


_beta_negative_binomial = _AnySize(name="betanbinom")


@dataclass(frozen=True, eq=False)
class _Counts(Predictive):
    distribution: Any
    arguments: tuple[Array, ...]

    def log_density(self, rows: Array) -> Array:
        scores = np.zeros((len(self.arguments[0]), len(rows)))
        for j, column in enumerate(rows.T):
            values, which = np.unique(column, return_inverse=True)
            logs = self.distribution.logpmf(values, *(each[:, [j]] for each in self.arguments))
            scores += np.where(np.isnan(values), 0.0, logs)[:, which]
        return scores

    def column(self, rows: Array, column: int) -> Parametric:
        arguments = tuple(each[:, [column]] for each in self.arguments)
        return Parametric(self.distribution, arguments, self.distribution.mean(*arguments))

    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        arguments = [each[component] for each in self.arguments]
        size = n, len(arguments[0])
        return np.asarray(self.distribution.rvs(*arguments, size=size, random_state=rng), float)

    def means(self) -> Array:
        return np.asarray(self.distribution.mean(*self.arguments))


_LARGEST_COUNT = 1e12


@serializable("Poisson")
@dataclass(frozen=True)
class Poisson(ConjugateSpec):
    """Columns of counts, with a Gamma(`shape`, `rate`) prior on each group's mean count.

    Each is a number, or one for each column. With both left out, the prior is centred on the
    column's mean and its shape is learned. Used alone, it is Gamma(0.5, 1e-6). Counts that vary
    more than their mean would be cut into many groups: use `NegativeBinomial` for those.
    """

    shape: Any = None
    rate: Any = None

    kind = "counts"

    def limits(self, width: int) -> Array:
        return column_limits(width, 0, _LARGEST_COUNT, True)

    def _prior(self, summary: ColumnSummary) -> tuple[Array, bool, Array]:
        if not both_or_neither(shape=self.shape, rate=self.rate):
            return np.ones(summary.width), True, summary.means(1.0)
        shapes = per_column("shape", self.shape, summary.width, positive=True)
        return shapes, False, shapes / per_column("rate", self.rate, summary.width, positive=True)

    def bind(self, summary: ColumnSummary) -> Family:
        return GammaPoisson(*self._prior(summary))

    def _alone(self, d: int) -> "Poisson":
        return self if both_or_neither(shape=self.shape, rate=self.rate) else Poisson(0.5, 1e-6)

    def _posterior(self, family: Any, stats: Array) -> Any:
        shapes, rates = family.posterior(*family.split(stats)[:2])
        return distributions.gamma(shapes.squeeze(), scale=1 / rates.squeeze())

    def _predictive(self, family: Any, stats: Array) -> Any:
        distribution, arguments = family.distribution(stats)
        return distribution(*(argument.squeeze() for argument in arguments))


@serializable("NegativeBinomial")
@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Columns of counts whose variance within a group is mean + mean ** 2 / `size`.

    A group's mean has a beta prime prior, which tends to Gamma(`shape`, `rate`) as `size` grows.
    Left out, `size` is learned for each column, up to where the counts are Poisson. Used alone,
    the family needs it, and the posterior is that of the group's mean.
    """

    size: Any = None

    def bind(self, summary: ColumnSummary) -> Family:
        d = summary.width
        if self.size is not None:
            options, start = per_column("size", self.size, d, positive=True)[None], 0
        else:
            options, start = heuristics.SIZES[:, None].repeat(d, axis=1), heuristics.START_SIZE
        return BetaNegativeBinomial(*self._prior(summary), options, np.full(d, start))

    def _alone(self, d: int) -> "NegativeBinomial":
        if self.size is None:
            raise ValueError("used alone, NegativeBinomial needs its size")
        prior = super()._alone(d)
        return NegativeBinomial(prior.shape, prior.rate, self.size)

    def _posterior(self, family: Any, stats: Array) -> Any:
        a, b = family.posterior(*family.split(stats)[:2])
        return distributions.betaprime(b.squeeze(), a.squeeze(), scale=family.sizes.squeeze())
