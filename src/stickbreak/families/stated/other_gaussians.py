"""Gaussian groups with one covariance for all, or under a prior that is not conjugate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats as distributions

from stickbreak.archive import stored
from stickbreak.data.survey import Survey
from stickbreak.families.base import Family
from stickbreak.families.normal_independent import IndependentNormal
from stickbreak.families.normal_shared import SharedNormal
from stickbreak.families.stated.base import Conjugate, Stated, as_matrix, per_column
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive


@stored("FixedCovarianceGaussian")
@dataclass(frozen=True)
class FixedCovarianceGaussian(Conjugate):
    """Gaussian groups that share one covariance and differ in their means.

    A hyperparameter that is given is fixed, in the units of the data. One left out is learned.

    Parameters
    ----------
    covariance : float, array of shape (columns,) or (columns, columns), optional
        The covariance within a group, or its diagonal.
    mean : float or array of shape (columns,), optional
        The prior mean of a group's centre. Left out, the median of each column.
    mean_covariance : float, array of shape (columns,) or (columns, columns), optional
        The prior covariance of a group's centre, or its diagonal.
    """

    covariance: Any = None
    mean: Any = None
    mean_covariance: Any = None

    kind = "numbers"

    @property
    def prunes(self) -> bool:
        return self.covariance is None and self.mean is None and self.mean_covariance is None

    def bind(self, survey: Survey) -> Family:
        units, d = survey.units, survey.width
        if self.covariance is not None:
            units = replace(units, floor=np.zeros(d))
        mean = units.centre if self.mean is None else per_column("mean", self.mean, d)
        matrices, learned = {"covariance": 0.2 * np.eye(d), "mean_covariance": np.eye(d)}, []
        for name in matrices:
            if (value := getattr(self, name)) is None:
                learned.append(name)
            else:
                matrices[name] = as_matrix(name, value, d) / np.outer(units.spread, units.spread)
        return SharedNormal(units, units.standardise(mean), **matrices, learned=tuple(learned))

    def _alone(self, d: int) -> "FixedCovarianceGaussian":
        if self.covariance is None:
            raise ValueError("used alone, FixedCovarianceGaussian needs its covariance")
        vague = 1e6 * np.asarray(self.covariance)
        return FixedCovarianceGaussian(
            self.covariance,
            0.0 if self.mean is None else self.mean,
            vague if self.mean_covariance is None else self.mean_covariance,
        )

    def _example(self) -> Array:
        shapes = map(np.shape, (self.covariance, self.mean, self.mean_covariance))
        return np.zeros((1, max(sum(shapes, (1,)))))

    def _posterior(self, family: Any, stats: Array, noise: Array | float = 0.0) -> Any:
        ((mean,), (covariance,)), units = family.moments(stats), family.units
        covariance = (covariance + noise) * np.outer(units.spread, units.spread)
        if len(mean) == 1:
            return distributions.norm(units.restore(mean)[0], np.sqrt(covariance[0, 0]))
        return distributions.multivariate_normal(units.restore(mean), covariance)

    def _predictive(self, family: Any, stats: Array) -> Any:
        return self._posterior(family, stats, family.covariance)


@stored("NonConjugateGaussian")
@dataclass(frozen=True)
class NonConjugateGaussian(Stated):
    """Gaussian groups whose means are independent of their variances, column by column.

    It needs `inference="gibbs"`. The defaults are those of Richardson and Green (1997).

    Parameters
    ----------
    mean, mean_variance : float or array of shape (columns,), optional
        Of the normal prior on a group's mean. Left out, the column's midrange and squared range.
    shape : float
        Of the gamma prior on a group's precision.
    rate : float or array of shape (columns,), optional
        Of that prior. Left out, it is sampled, under Gamma(0.2, rate 10 / range squared).
    """

    mean: Any = None
    mean_variance: Any = None
    shape: float = 2.0
    rate: Any = None

    kind = "numbers"

    @property
    def prunes(self) -> bool:
        return self.mean is None and self.mean_variance is None and self.rate is None

    def bind(self, survey: Survey) -> Family:
        d, low, high = survey.width, survey.extent.low, survey.extent.high
        units = survey.units if self.rate is None else replace(survey.units, floor=np.zeros(d))
        squared = np.where(high > low, high - low, 1.0) ** 2

        def standard(name: str, default: Array) -> Array:
            value = default if getattr(self, name) is None else getattr(self, name)
            return per_column(name, value, d, positive=True) / units.spread**2

        mean = (low + high) / 2 if self.mean is None else per_column("mean", self.mean, d)
        return IndependentNormal(
            units,
            units.standardise(mean),
            standard("mean_variance", squared),
            positive("shape", self.shape),
            standard("rate", squared / 50),
            0.2,
            10 * units.spread**2 / squared if self.rate is None else None,
        )
