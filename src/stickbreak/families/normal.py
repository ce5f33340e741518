"""The Gaussian likelihood under its conjugate prior, for any structure of covariance.

    covariance_k ~ inverse Wishart(dof, dof * covariance)
    mean_k       ~ Normal(mean, covariance_k / mean_precision)
    row          ~ Normal(mean_k, covariance_k)

The prior acts as statistics of imagined rows, so a posterior is a sum. Everything is held on the
standard scale of `units`. Each value is taken to carry its column's rounding error, which adds
`units.floor` to its square.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import digamma, gammaln

from stickbreak.archive import require
from stickbreak.data.units import Units
from stickbreak.families.base import Family, Predictive
from stickbreak.numerics import gram
from stickbreak.numerics.arrays import Array

LEAST_VARIANCE = 1e-20  # of the learned prior, which exact duplicates would drive to zero


@dataclass(frozen=True, eq=False)
class Normal(Family):
    """What full, diagonal and spherical covariances share."""

    units: Units
    mean: Array
    mean_precision: float
    dof: float
    covariance: Array
    learned: tuple[str, ...] = ()
    """Which of `mean_precision`, `dof` and `covariance` are learned."""

    cross: ClassVar[bool]
    """Whether products of different columns are among the statistics."""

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

    def check(self) -> None:
        d = len(self.units.centre)
        require(self.mean, d)
        require(self.covariance, *[d] * (1 + self.cross))
        require([self.mean_precision, self.dof - self.least_dof], 2, positive=True)

    @property
    def width(self) -> int:
        return len(self.prior)

    @property
    def n_columns(self) -> int:
        return len(self.mean)

    def expand(self, rows: Array) -> Array:
        return gram.expand(rows, self.units.centre, self.units.spread, self.units.floor, self.cross)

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
        if "dof" in self.learned:  # log-normal
            value -= 0.5 * (math.log((self.dof - self.least_dof) / self._dof_unit) / 2 - 1) ** 2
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
        return best._with_next_dof(stats, height) if "dof" in self.learned else best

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

    def _with_next_dof(self, stats: Array, height: float) -> Self:
        """The best of three values on a log scale and the top of the parabola through them."""

        heights = {self.dof: height}

        def height_after(step: float) -> float:
            dof = self.least_dof + (self.dof - self.least_dof) * math.exp(step)
            return heights.setdefault(dof, self._with_dof(dof).height(stats))

        step = 0.1
        down, up = height_after(-step), height_after(step)
        slope, bend = (up - down) / (2 * step), (2 * height - up - down) / step**2
        height_after(slope / max(bend, abs(slope) / 1.5, 1e-12))
        return self._with_dof(max(heights, key=heights.__getitem__))

    def loosened(self) -> Self:
        most = self.least_dof + 3 * self._dof_unit
        return self._with_dof(most) if "dof" in self.learned and self.dof > most else self


class Student(Predictive):
    """Multivariate Student t distributions: the predictive where all columns share one scale."""

    def __init__(self, family: Normal, stats: Array, means: Array, scales: Array) -> None:
        """`means` and `scales` (matrices, or their diagonals) are the posterior's."""
        posterior, d = stats + family.prior, len(family.mean)
        self.family, self.centres, self.scales = family, means, scales
        self.posterior_dof = stats[:, 0] + family.dof
        self.dof = family.tied * (self.posterior_dof - family.least_dof)
        self.widening = family.tied * (1.0 + 1.0 / posterior[:, 0])
        distances, log_dets = family.distances(posterior)
        self.distances = distances / self.widening[:, None]
        self.constant = (
            gammaln(0.5 * (self.dof + d))
            - gammaln(0.5 * self.dof)
            - 0.5 * (log_dets + d * np.log(math.pi * self.widening))
            - family.units.log_volume
        )

    def log_density(self, rows: Array) -> Array:
        units, d = self.family.units, len(self.family.mean)
        terms = gram.expand(rows, units.centre, units.spread, np.zeros(d), self.family.cross)
        scores = self.family.log_likelihood(self.distances, terms)
        np.log1p(np.maximum(scores, 0.0, out=scores), out=scores)
        scores *= -0.5 * (self.dof + d)[:, None]
        scores += self.constant[:, None]
        return scores

    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        noise, scale = rng.standard_normal((n, len(self.family.mean))), self.scales[component]
        if self.family.cross:
            values, vectors = np.linalg.eigh(scale)
            noise = noise @ (vectors * np.sqrt(np.maximum(values, 0.0))).T
        else:
            noise *= np.sqrt(scale)
        chi_squares = np.maximum(self._chi_squares(component, n, rng), 1e-100)
        noise *= np.sqrt(self.widening[component] / chi_squares)
        return self.family.units.restore(self.centres[component] + noise)

    def _chi_squares(self, component: int, n: int, rng: np.random.Generator) -> Array:
        return rng.chisquare(self.dof[component], (n, 1))

    def parameters(self) -> dict[str, Array]:
        spread = self.family.units.spread
        covariances = (self.scales.T / self.posterior_dof).T
        covariances = covariances * (np.outer(spread, spread) if self.family.cross else spread**2)
        return {"means": self.family.units.restore(self.centres), "covariances": covariances}
