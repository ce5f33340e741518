"""Gaussian groups whose columns are independent."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stickbreak.archive import stored
from stickbreak.families.blocks import SPHERE, Block, Blocks
from stickbreak.families.normal import LEAST_VARIANCE, Normal
from stickbreak.families.student import Student, StudentColumns
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_gamma
from stickbreak.numerics.gram import RELATIVE_FLOOR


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
        points = self.points(rows)
        return [points / np.sqrt(self.covariance), points]

    @property
    def n_parameters(self) -> int:
        return self.n_columns + self.n_columns // self.tied

    def moments(self, posterior: Array) -> tuple[Array, Array]:
        means, scales = self._moments(posterior)
        return means, self._tie(scales)

    def student(self, posterior: Array, dof: Array) -> Student:
        return (StudentColumns if self.tied == 1 else Student)(self, posterior, dof)

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        posterior, tied = stats + self.prior, self.tied
        means, scales = self.moments(posterior)
        shapes = (0.5 * tied * (stats[:, :1] + self.dof)).repeat(self.n_columns // tied, axis=1)
        log_roots = 0.5 * (np.maximum(log_gamma(shapes, rng), -200.0) - np.log(tied * scales / 2))
        roots = np.exp(log_roots)
        centres = roots * means + rng.standard_normal(means.shape) / np.sqrt(posterior[:, :1])
        return self.components_of(roots, centres, log_roots.sum(axis=1))

    def collapse(self, rows: Array, power: float) -> Blocks:
        widths, tied = np.sqrt(self.covariance), self.tied

        def terms(points: Array) -> Array:
            """[1, x, |x|^2] for each run of tied columns."""
            points = (points / widths).reshape(len(points), -1, tied)
            squares = (points**2).sum(axis=2, keepdims=True) * (1 + RELATIVE_FLOOR)
            return np.concatenate((np.ones_like(squares), points, squares), axis=2)

        prior = self.mean_precision * terms(self.mean[None])[0]
        prior[:, -1] += tied * self.dof
        floor = np.zeros_like(prior)
        floor[:, -1] = (self.units.floor / self.covariance).reshape(-1, tied).sum(axis=1)
        block = Block(SPHERE, tied + 2, self._table(len(rows), power, tied), self.dof, tied)
        dense = terms(self.units.standardise(rows)).reshape(len(rows), -1)
        return Blocks.of_dense(dense, [block] * len(prior), prior.ravel(), floor.ravel())


@stored("spherical normal")
@dataclass(frozen=True, eq=False)
class SphericalNormal(DiagonalNormal):
    """One variance for each group, as a multiple of `covariance`, which all groups share."""

    @property
    def tied(self) -> int:
        return len(self.mean)

    def _tie(self, scales: Array) -> Array:
        return self.covariance * (scales / self.covariance).mean(axis=1, keepdims=True)
