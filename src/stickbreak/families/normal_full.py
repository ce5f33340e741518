"""Gaussian groups that each have a covariance matrix of their own."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stickbreak.archive import stored
from stickbreak.families.blocks import GRAM, Block, Blocks
from stickbreak.families.normal import LEAST_VARIANCE, Normal
from stickbreak.numerics import gram
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_gamma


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
        points = self.points(rows)
        return [points @ self._whitener.T, points]

    @property
    def n_parameters(self) -> int:
        return self.width - 1

    def moments(self, posterior: Array) -> tuple[Array, Array]:
        matrices = gram.unpack(posterior)
        means = matrices[:, 0, 1:] / matrices[:, 0, :1]
        return means, matrices[:, 1:, 1:] - matrices[:, 1:, :1] * means[:, None]

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        # Bartlett's decomposition, on the factor of the whole Gram matrix: its inverse holds the
        # whitener of the scale matrix beside minus the whitened mean.
        posterior, d = stats + self.prior, self.n_columns
        matrices = gram.unpack(posterior) * (1 + 1e-12 * np.eye(d + 1))
        whiteners = np.linalg.inv(np.linalg.cholesky(matrices))[:, 1:]
        shapes = 0.5 * (stats[:, :1] + self.dof - np.arange(d))
        log_diagonal = 0.5 * (np.maximum(log_gamma(shapes, rng), -200.0) + math.log(2))
        bartlett = np.triu(rng.standard_normal((len(stats), d, d)), 1)
        bartlett[:, np.arange(d), np.arange(d)] = np.exp(log_diagonal)
        factors = bartlett @ whiteners
        centres = (
            rng.standard_normal((len(stats), d)) / np.sqrt(posterior[:, :1]) - factors[:, :, 0]
        )
        log_dets = log_diagonal + np.log(np.diagonal(whiteners[:, :, 1:], axis1=1, axis2=2))
        return self.components_of(factors[:, :, 1:], centres, log_dets.sum(axis=1))

    def collapse(self, rows: Array, power: float) -> Blocks:
        # The determinant of the Gram matrix is that of the scale matrix times the count.
        counts = power * np.arange(len(rows) + 2)
        table = self._table(len(rows), power, self.n_columns)
        table += 0.5 * (counts + self.dof) * np.log(counts + self.mean_precision)
        floor = gram.pack(np.diag(np.append(0.0, self.units.floor)))
        block = Block(GRAM, self.width, table, self.dof)
        return Blocks.of_dense(self.unrounded().expand(rows).T, [block], self.prior, floor)
