"""Flags, successes out of trials, categories and bags of words."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from scipy import stats as distributions
from sklearn.utils.extmath import randomized_svd

from stickbreak.archive import stored
from stickbreak.data.schema import Schema, cells_of_objects
from stickbreak.data.survey import LARGEST, Survey
from stickbreak.families.base import Family
from stickbreak.families.cells_categories import Categories
from stickbreak.families.cells_counts import Trials, Words
from stickbreak.families.stated.base import Conjugate, both_or_neither, limits, per_column
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive

_AXES = 32  # of the view in which splits are proposed


def _basis_and_cost(survey: Survey, factors: Array) -> tuple[Array, int]:
    """Leading axes of the rows with their columns scaled, and the numbers that a row holds."""
    values, weights = survey.read()
    cost = 4 * values.nnz // len(weights) + 1 if sparse.issparse(values) else survey.width
    if survey.width <= _AXES:
        return np.diag(factors), cost
    values = values if sparse.issparse(values) else np.nan_to_num(values)
    axes = randomized_svd(values * factors, _AXES, n_iter=2, random_state=0)[2]
    return axes.T * factors[:, None], cost


@stored("Binomial")
@dataclass(frozen=True)
class Binomial(Conjugate):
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
        return limits(width, 0, per_column("trials", self.trials, width, positive=True), True)

    def bind(self, survey: Survey) -> Family:
        d, given = survey.width, both_or_neither(a=self.a, b=self.b)
        trials = self.limits(d)[1]
        chances, strengths = (
            (survey.means(0.0) + trials / (2 * survey.sample.count + 2)) / trials,
            np.full(d, 2.0),
        )
        if given:
            a, b = per_column("a", self.a, d, True), per_column("b", self.b, d, True)
            chances, strengths = a / (a + b), a + b
        shares = np.column_stack((chances, 1 - chances)).ravel()
        basis, cost = _basis_and_cost(survey, np.ones(d))
        return Trials(np.full(d, 2), shares, strengths, not given, basis, cost, trials)

    def _alone(self, d: int) -> "Binomial":
        return self if both_or_neither(a=self.a, b=self.b) else Binomial(self.trials, 1.0, 1.0)

    def _example(self) -> Array:
        return np.zeros((1, max(map(np.size, (self.trials, self.a, self.b)))))

    def _posterior(self, family: Any, stats: Array) -> Any:
        return distributions.beta(*(stats[0, 2:] + family.prior).reshape(-1, 2).T.squeeze())

    def _predictive(self, family: Any, stats: Array) -> Any:
        a, b = self._posterior(family, stats).args
        if family.trials.max() == 1:
            return distributions.bernoulli(a / (a + b))
        return distributions.betabinom(family.trials.astype(int).squeeze(), a, b)


@stored("Bernoulli")
@dataclass(frozen=True)
class Bernoulli(Binomial):
    """Columns of 0 and 1, dense or sparse, with a Beta(`a`, `b`) prior on each chance.

    With `a` and `b` left out, the prior is centred on the column's mean and its strength is
    learned. Used alone, it is uniform.
    """

    trials: Any = field(default=1, repr=False, kw_only=True)

    kind = "flags"


@stored("Categorical")
@dataclass(frozen=True)
class Categorical(Conjugate):
    """Columns of categories, with a Dirichlet prior on each column's chances.

    Parameters
    ----------
    concentration : float, optional
        The prior's parameter for each category. Left out, the prior is centred on the column's
        shares and its strength is learned. Used alone, it is 1.
    categories : sequence, optional
        All the categories. Left out, they are those seen, and some mass is kept for new ones.
        Used alone, the family takes one column, and its results follow the categories' order.
    """

    concentration: float | None = None
    categories: Any = None

    kind = "categories"

    def bind(self, survey: Survey) -> Family:
        (values, weights), sizes = survey.read(), survey.levels + 1
        priors = []
        for codes, size in zip(values.T, sizes, strict=True):
            seen = ~np.isnan(codes)
            priors.append(np.bincount(codes[seen].astype(int), weights[seen], size) + 1.0)
            if self.concentration is not None:
                priors[-1][:] = positive("concentration", self.concentration)
            if self.categories is not None:
                priors[-1][-1] *= 1e-12
        learned, totals = self.concentration is None, np.array([prior.sum() for prior in priors])
        shares = np.concatenate(priors) / totals.repeat(sizes)
        return Categories(sizes, shares, np.sqrt(sizes) if learned else totals, learned)

    def _coded(self, X: Any) -> tuple[Array, Array]:
        if np.ndim(X) != 1 and np.shape(X)[1:] != (1,):
            raise ValueError("used alone, Categorical takes one column")
        column = {0: cells_of_objects(np.asarray(X).ravel())}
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


@stored("Multinomial")
@dataclass(frozen=True)
class Multinomial(Conjugate):
    """Rows of counts, such as the words of documents, dense or sparse, under a Dirichlet prior.

    Parameters
    ----------
    concentration : float or array of shape (columns,), optional
        The prior's parameter for each column. Left out, the prior is centred on the columns' shares
        and its strength is learned. Used alone, it is 1.
    """

    concentration: Any = None

    kind = "word counts"
    takes_sparse = True

    def limits(self, width: int) -> Array:
        return limits(width, 0, LARGEST, False)

    def bind(self, survey: Survey) -> Family:
        if survey.extent.gapped.any():
            raise ValueError("multinomial counts cannot have missing cells (NaN): use 0")
        (values, weights), d = survey.read(), survey.width
        prior, learned = weights @ values + 0.5, self.concentration is None
        length = max(1, round(prior.sum() / weights.sum() - 0.5 * d / weights.sum()))
        basis, cost = _basis_and_cost(survey, 1 / np.sqrt(prior + np.median(prior)))
        if not learned:
            prior = per_column("concentration", self.concentration, d, positive=True)
        strength = np.array([0.1 * d if learned else prior.sum()])
        return Words(np.array([d]), prior / prior.sum(), strength, learned, basis, cost, length)

    def _alone(self, d: int) -> "Multinomial":
        return Multinomial(1.0) if self.concentration is None else self

    def _example(self) -> Array:
        if np.ndim(self.concentration) != 1:
            raise ValueError("without data, Multinomial needs a concentration for each column")
        return np.zeros((1, len(self.concentration)))

    def _posterior(self, family: Any, stats: Array) -> Any:
        return distributions.dirichlet(stats[0, 2:] + family.prior)

    def _predictive(self, family: Any, stats: Array) -> Any:
        """For a row with the mean total of those seen."""
        return distributions.dirichlet_multinomial(stats[0, 2:] + family.prior, family.length)
