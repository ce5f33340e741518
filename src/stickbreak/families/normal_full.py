"""Gaussian groups that each have a covariance matrix of their own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stickbreak.archive import stored
from stickbreak.families.base import Predictive
from stickbreak.families.normal import LEAST_VARIANCE, Normal, Student
from stickbreak.numerics import gram
from stickbreak.numerics.arrays import Array


@stored("full normal")
@dataclass(frozen=True, eq=False)
class FullNormal(Normal):
    """Normal-inverse-Wishart. The statistics are the packed Gram matrix of [1, x]."""

    cross = True

    @cached_property
    def prior(self) -> Array:
        row = np.concatenate(([1.0], self.mean))
        matrix = self.mean_precision * np.outer(row, row)
        matrix[1:, 1:] += self.dof * self.covariance
        return gram.pack(matrix)

    def _over_gammas(self, function: np.ufunc, dof: Array) -> Array:
        return function(0.5 * (dof[:, None] - np.arange(len(self.mean)))).sum(axis=1)

    def _log_dets(self, posterior: Array) -> Array:
        return gram.factorise(posterior, len(self.mean) + 1, False)[0] - np.log(posterior[:, 0])

    def distances(self, posterior: Array) -> tuple[Array, Array]:
        log_dets, inverses = gram.factorise(posterior, len(self.mean) + 1, True)
        inverses *= gram.multiplicity(len(self.mean) + 1)
        inverses[:, 0] -= 1.0 / posterior[:, 0]
        return inverses, log_dets - np.log(posterior[:, 0])

    @cached_property
    def _inverse(self) -> tuple[float, Array]:
        """The log determinant and the inverse of `covariance`."""
        log_det, inverse = gram.factorise(gram.pack(self.covariance)[None], len(self.mean), True)
        return float(log_det[0]), gram.unpack(inverse[0])

    @property
    def _shrinkage(self) -> float:
        """As how many uncorrelated rows the hyperprior on `covariance` counts.

        With fewer than there are columns, wide data could make it singular.
        """
        return len(self.mean)

    def log_hyperprior(self) -> float:
        value = super().log_hyperprior()
        if "covariance" in self.learned:
            log_det, inverse = self._inverse
            value -= 0.5 * self._shrinkage * (log_det + float(np.log(inverse.diagonal()).sum()))
        return value

    def _next_covariance(self, stats: Array) -> Array:
        # The gradient is `observed - expected`, in coordinates that whiten the covariance. Their
        # ratio is the answer at once both where dof is far above the counts and far below them.
        d = len(self.mean)
        root, whiten = self._root, self._whitener
        inverses = self.dof * gram.factorise(stats + self.prior, d + 1, True)[1]
        sums = gram.unpack(np.stack([inverses.sum(axis=0), stats[:, 0] @ inverses]))[:, 1:, 1:]
        plain, counted = root.T @ sums @ root
        uncorrelated = (whiten / self._inverse[1].diagonal()) @ whiten.T
        observed = self.dof * (len(stats) * np.eye(d) - plain) + self._shrinkage * uncorrelated
        values, vectors = np.linalg.eigh(counted + self._shrinkage * np.eye(d))
        half = (vectors / np.sqrt(np.maximum(values, 1e-12))) @ vectors.T
        values, vectors = np.linalg.eigh(half @ observed @ half)
        factor = root @ (vectors * np.sqrt(np.clip(values, 1e-3, 1e3)))
        covariance = factor @ factor.T
        return covariance + np.diag(1e-12 * covariance.diagonal() + LEAST_VARIANCE)

    @cached_property
    def _root(self) -> Array:
        return np.linalg.cholesky(self.covariance)

    @cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self._root)

    def views(self, rows: Array) -> list[Array]:
        standard = self.units.standardise(rows)
        return [standard @ self._whitener.T, standard]

    def predictive(self, stats: Array) -> Predictive:
        matrices = gram.unpack(stats + self.prior)
        means = matrices[:, 0, 1:] / matrices[:, 0, :1]
        scales = matrices[:, 1:, 1:] - matrices[:, 1:, :1] * means[:, None]
        return Student(self, stats, means, scales)
