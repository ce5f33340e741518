"""Gaussian groups whose columns are independent."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from stickbreak.archive import stored
from stickbreak.families.base import Predictive
from stickbreak.families.normal import LEAST_VARIANCE, Normal, Student
from stickbreak.numerics.arrays import Array


@stored("diagonal normal")
@dataclass(frozen=True, eq=False)
class DiagonalNormal(Normal):
    """A normal-gamma for each column. The statistics are the count, the sums, and the squares."""

    cross = False

    @cached_property
    def prior(self) -> Array:
        sums = self.mean_precision * self.mean
        squares = sums * self.mean + self.dof * self.covariance
        return np.concatenate(([self.mean_precision], sums, squares))

    def _over_gammas(self, function: np.ufunc, dof: Array) -> Array:
        return len(self.mean) // self.tied * function(0.5 * self.tied * dof)

    def _tie(self, scales: Array) -> Array:
        """Pool the scales of columns that share a variance."""
        return scales

    def _moments(self, posterior: Array) -> tuple[Array, Array]:
        """Means and scales, column by column, before any pooling."""
        sums, squares = posterior[:, 1 : len(self.mean) + 1], posterior[:, len(self.mean) + 1 :]
        means = sums / posterior[:, :1]
        return means, np.maximum(squares - sums * means, 1e-15 * squares)

    def _log_dets(self, posterior: Array) -> Array:
        return np.log(self._tie(self._moments(posterior)[1])).sum(axis=1)

    def distances(self, posterior: Array) -> tuple[Array, Array]:
        means, scales = self._moments(posterior)
        scales = self._tie(scales)
        pulls = means / scales
        coefficients = np.column_stack(((pulls * means).sum(axis=1), -2 * pulls, 1 / scales))
        return coefficients, np.log(scales).sum(axis=1)

    def _next_covariance(self, stats: Array) -> Array:
        counts, prior = stats[:, :1], self.dof * self.covariance
        scatter = np.maximum(self._moments(stats + self.prior)[1] - prior, 1e-12 * prior)
        pooled = self._tie(scatter)
        inverse = 1 / (pooled + prior)
        size = (pooled * inverse).sum(axis=0) / (counts * self.covariance * inverse).sum(axis=0)
        inverse *= counts + self.dof
        shape = (scatter * inverse).sum(axis=0) / (pooled * inverse).sum(axis=0)
        return self.covariance * np.clip(size * shape, 1e-3, 1e3) + LEAST_VARIANCE

    def views(self, rows: Array) -> list[Array]:
        standard = self.units.standardise(rows)
        return [standard / np.sqrt(self.covariance), standard]

    def predictive(self, stats: Array) -> Predictive:
        return _StudentColumns(self, stats, *self._moments(stats + self.prior))


@stored("spherical normal")
@dataclass(frozen=True, eq=False)
class SphericalNormal(DiagonalNormal):
    """One variance for each group, as a multiple of `covariance`, which all groups share."""

    @property
    def tied(self) -> int:
        return len(self.mean)

    def _tie(self, scales: Array) -> Array:
        return self.covariance * (scales / self.covariance).mean(axis=1, keepdims=True)

    def predictive(self, stats: Array) -> Predictive:
        means, scales = self._moments(stats + self.prior)
        return Student(self, stats, means, self._tie(scales))


class _StudentColumns(Student):
    """An independent Student t for each column."""

    def log_density(self, rows: Array) -> Array:
        standard = self.family.units.standardise(rows)
        widths = self.scales * self.widening[:, None]
        scores = np.empty((len(widths), len(rows)))
        for score, centre, width in zip(scores, self.centres, widths, strict=True):
            score[:] = np.log1p((standard - centre) ** 2 / width).sum(axis=1)
        gammas = gammaln(0.5 * (self.dof + 1)) - gammaln(0.5 * self.dof)
        constant = rows.shape[1] * gammas - 0.5 * np.log(math.pi * widths).sum(axis=1)
        constant -= self.family.units.log_volume
        return constant[:, None] - 0.5 * (self.dof + 1)[:, None] * scores

    def _chi_squares(self, component: int, n: int, rng: np.random.Generator) -> Array:
        return rng.chisquare(self.dof[component], (n, len(self.family.mean)))
