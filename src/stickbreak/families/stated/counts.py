"""Counts with no upper limit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats as distributions

from stickbreak.archive import stored
from stickbreak.data.survey import Survey
from stickbreak.families.base import Family
from stickbreak.families.rates import BetaNegativeBinomial, GammaPoisson
from stickbreak.families.stated.base import Conjugate, both_or_neither, limits, per_column
from stickbreak.numerics.arrays import Array

_LARGEST_COUNT = 1e12
_SIZES = np.append(2.0 ** np.arange(-3, 6, 0.5), [64, 128, 256, 1024, 1e4])


@stored("Poisson")
@dataclass(frozen=True)
class Poisson(Conjugate):
    """Columns of counts, with a Gamma(`shape`, `rate`) prior on each group's mean count.

    Each is a number, or one for each column. With both left out, the prior is centred on the
    column's mean and its shape is learned. Used alone, it is Gamma(0.5, 1e-6). Counts that vary
    more than their mean would be cut into many groups: use `NegativeBinomial` for those.
    """

    shape: Any = None
    rate: Any = None

    kind = "counts"

    def limits(self, width: int) -> Array:
        return limits(width, 0, _LARGEST_COUNT, True)

    def _prior(self, survey: Survey) -> tuple[Array, Array, bool]:
        if not both_or_neither(shape=self.shape, rate=self.rate):
            return survey.means(1.0), np.ones(survey.width), True
        shapes = per_column("shape", self.shape, survey.width, positive=True)
        return shapes / per_column("rate", self.rate, survey.width, positive=True), shapes, False

    def bind(self, survey: Survey) -> Family:
        return GammaPoisson(*self._prior(survey))

    def _alone(self, d: int) -> "Poisson":
        return self if both_or_neither(shape=self.shape, rate=self.rate) else Poisson(0.5, 1e-6)

    def _example(self) -> Array:
        return np.zeros((1, max(np.size(self.shape), np.size(self.rate))))

    def _posterior(self, family: Any, stats: Array) -> Any:
        shapes, rates = family.posterior(*family.split(stats)[:2])
        return distributions.gamma(shapes.squeeze(), scale=1 / rates.squeeze())

    def _predictive(self, family: Any, stats: Array) -> Any:
        distribution, arguments = family.distribution(stats)
        return distribution(*(argument.squeeze() for argument in arguments))


@stored("NegativeBinomial")
@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Columns of counts whose variance within a group is mean + mean ** 2 / `size`.

    A group's mean has a beta prime prior, which tends to Gamma(`shape`, `rate`) as `size` grows.
    Left out, `size` is learned for each column, up to where the counts are Poisson. Used alone,
    the family needs it, and the posterior is that of the group's mean.
    """

    size: Any = None

    def bind(self, survey: Survey) -> Family:
        d = survey.width
        if self.size is not None:
            options, start = per_column("size", self.size, d, positive=True)[None], 0
        else:
            options, start = _SIZES[:, None].repeat(d, axis=1), 12
        return BetaNegativeBinomial(*self._prior(survey), options, np.full(d, start))

    def _alone(self, d: int) -> "NegativeBinomial":
        if self.size is None:
            raise ValueError("used alone, NegativeBinomial needs its size")
        prior = super()._alone(d)
        return NegativeBinomial(prior.shape, prior.rate, self.size)

    def _posterior(self, family: Any, stats: Array) -> Any:
        a, b = family.posterior(*family.split(stats)[:2])
        return distributions.betaprime(b.squeeze(), a.squeeze(), scale=family.sizes.squeeze())
