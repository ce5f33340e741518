"""The Gaussian likelihood under its conjugate prior, for any structure of covariance.

    covariance_k ~ inverse Wishart(dof, dof * covariance)
    mean_k       ~ Normal(mean, covariance_k / mean_precision)
    row          ~ Normal(mean_k, covariance_k)

The prior acts as statistics of imagined rows, so a posterior is a sum.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln

from stickbreak.archive import require
from stickbreak.families.quadratic import Quadratic
from stickbreak.families.student import Student
from stickbreak.numerics import gram
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.learning import climbed, log_normal

LEAST_VARIANCE = 1e-20  # of the learned prior, which exact duplicates would drive to zero


@dataclass(frozen=True, eq=False)
class Normal(Quadratic):
    """What full, diagonal and spherical covariances share."""

    mean: Array
    mean_precision: float
    dof: float
    covariance: Array
    learned: tuple[str, ...] = ()
    """Which of `mean_precision`, `dof` and `covariance` are learned."""

    portable = True

    @property
    def least_dof(self) -> float:
        """The prior is proper above this."""
        return len(self.mean) - 1.0 if self.cross else 0.0

    @property
    def tied(self) -> int:
        """How many columns share one variance."""
        return 1

    @property
    @abstractmethod
    def prior(self) -> Array:
        """The prior as statistics."""

    @abstractmethod
    def _over_gammas(self, function: np.ufunc, dof: Array) -> Array:
        """The sum of `function` over the shapes of the gamma variables that make a precision."""

    @abstractmethod
    def _log_dets(self, posterior: Array) -> Array:
        """The log determinant of each scale matrix."""

    @abstractmethod
    def distances(self, posterior: Array) -> tuple[Array, Array]:
        """Coefficients of (x - mean)' inverse(scale) (x - mean), and `_log_dets`."""

    @abstractmethod
    def _next_covariance(self, stats: Array) -> Array:
        """One fixed-point step towards the `covariance` of highest evidence."""

    @abstractmethod
    def moments(self, posterior: Array) -> tuple[Array, Array]:
        """Each posterior's mean, and its scale matrix or the diagonal of that."""

    def predictive(self, stats: Array) -> Student:
        return self.student(stats + self.prior, stats[:, 0] + self.dof)

    def student(self, posterior: Array, dof: Array) -> Student:
        return Student(self, posterior, dof)

    def _table(self, n: int, power: float, columns: int) -> Array:
        """The part of the evidence of a share of the columns that depends on the count alone."""
        counts, share = power * np.arange(n + 2), columns / self.n_columns
        gammas = share * self._over_gammas(gammaln, counts + self.dof)
        return np.asarray(gammas - 0.5 * columns * np.log(counts + self.mean_precision))

    @property
    def learns(self) -> bool:
        return bool(self.learned)

    def plain(self) -> Self:
        return replace(self.loosened(), learned=())

    def check(self) -> None:
        d = len(self.units.centre)
        require(self.mean, d)
        require(self.covariance, *[d] * (1 + self.cross))
        require([self.mean_precision, self.dof - self.least_dof], 2, positive=True)

    def _log_normaliser(self, stats: Array) -> Array:
        posterior, dof = stats + self.prior, stats[:, 0] + self.dof
        log_volume = dof * self._log_dets(posterior) + len(self.mean) * np.log(posterior[:, 0])
        return self._over_gammas(gammaln, dof) - 0.5 * log_volume

    @cached_property
    def _row_constant(self) -> float:
        return 0.5 * len(self.mean) * math.log(math.pi * self.tied) + self.units.log_volume

    def log_evidence(self, stats: Array) -> Array:
        normalisers = self._log_normaliser(np.concatenate((stats, np.zeros((1, self.width)))))
        return normalisers[:-1] - normalisers[-1] - stats[:, 0] * self._row_constant

    def expect(self, stats: Array) -> Array:
        posterior, dof = stats + self.prior, stats[:, 0] + self.dof
        components, log_dets = self.distances(posterior)
        components *= -0.5 * dof[:, None]
        log_precision = self.tied * self._over_gammas(digamma, dof) - log_dets
        doubt = len(self.mean) / posterior[:, 0]
        components[:, 0] += 0.5 * (log_precision - doubt) - self._row_constant
        return components

    @property
    def _dof_unit(self) -> float:
        """About how many rows it takes to pin down one covariance."""
        return len(self.mean) + 1.0 if self.cross else 2.0

    def log_hyperprior(self) -> float:
        value = 0.0
        if "mean_precision" in self.learned:  # exponential, as a density of its logarithm
            value += math.log(self.mean_precision) - self.mean_precision
        if "dof" in self.learned:
            value += float(log_normal(self.dof - self.least_dof, 7.4 * self._dof_unit))
        return value

    def learn(self, stats: Array) -> Self:
        best = self
        if "mean_precision" in self.learned:
            best = replace(best, mean_precision=best._next_mean_precision(stats))
        height = best.height(stats)
        if "covariance" in self.learned:
            trial = replace(best, covariance=best._next_covariance(stats))
            if (trial_height := trial.height(stats)) > height:
                best, height = trial, trial_height
        if "dof" not in self.learned:
            return best

        def height_at(excess: Array) -> Array:
            return np.array(best._with_dof(best.least_dof + float(excess)).height(stats))

        excess = climbed(height_at, np.array(best.dof - best.least_dof), np.array(height))
        return best._with_dof(best.least_dof + float(excess))

    def _next_mean_precision(self, stats: Array) -> float:
        """An EM step, so it needs no check."""
        posterior, d = stats + self.prior, len(self.mean)
        at_mean = gram.expand(self.mean[None], np.zeros(d), np.ones(d), np.zeros(d), self.cross)
        distances = np.maximum(self.distances(posterior)[0] @ at_mean[:, 0], 0.0)
        scatter = (d / posterior[:, 0] + (stats[:, 0] + self.dof) * distances).sum()
        return float((len(stats) * d + 2) / (scatter + 2))

    def _with_dof(self, dof: float) -> Self:
        if "covariance" in self.learned:
            return replace(self, dof=dof)
        return replace(self, dof=dof, covariance=self.covariance * (self.dof / dof))

    def loosened(self) -> Self:
        most = self.least_dof + 3 * self._dof_unit
        return self._with_dof(most) if "dof" in self.learned and self.dof > most else self
