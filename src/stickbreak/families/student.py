"""Student t distributions: the predictives of Gaussian groups."""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats
from scipy.special import gammaln

from stickbreak.families.base import Parametric, Predictive
from stickbreak.numerics.arrays import Array

if TYPE_CHECKING:
    from stickbreak.families.normal import Normal


class Student(Predictive):
    """Multivariate t, for groups in which all columns share one unknown scale."""

    def __init__(self, family: "Normal", posterior: Array, dof: Array) -> None:
        """`posterior` is statistics with the prior added, and `dof` the posterior's."""
        self.family, self.units, self.posterior_dof = family.unrounded(), family.units, dof
        self.centres, self.scales = family.moments(posterior)
        self.dof = family.tied * (dof - family.least_dof)
        self.widening = family.tied * (1.0 + 1.0 / posterior[:, 0])
        distances, log_dets = family.distances(posterior)
        self.distances = distances / self.widening[:, None]
        self.log_dets = log_dets + family.n_columns * np.log(self.widening)

    def _observed(self, rows: Array) -> tuple[Array, Array, Array]:
        """Squared distances, log volumes and the number of cells, over the cells that are there."""
        missing = np.isnan(rows)
        gapped, log_dets = missing.any(), self.log_dets[:, None] + 2 * self.units.log_volume
        terms = self.family.expand(np.where(missing, self.units.centre, rows) if gapped else rows)
        squares = self.family.log_likelihood(self.distances, terms)
        cells = np.full(1, rows.shape[1])
        if gapped:
            lifts, gap_log_dets = self.family.gaps(rows).integrate(-0.5 * self.distances)
            squares -= 2 * lifts
            log_dets = log_dets + gap_log_dets - 2 * missing @ np.log(self.units.spread)
            cells = cells - missing.sum(axis=1)
        return np.maximum(squares, 0.0, out=squares), log_dets, cells

    def log_density(self, rows: Array) -> Array:
        scores, log_dets, cells = self._observed(rows)
        counts, which = np.unique(cells, return_inverse=True)
        half = 0.5 * self.dof[:, None]
        constants = gammaln(half + 0.5 * counts) - gammaln(half) - 0.5 * math.log(math.pi) * counts
        np.log1p(scores, out=scores)
        scores *= -half - 0.5 * cells
        scores += constants[:, which] - 0.5 * log_dets
        return scores

    def _conditioned(self, rows: Array) -> tuple[Array, Array]:
        """How the cells that are there widen a missing one's variance, and its dof."""
        squares, _, cells = self._observed(rows)
        return 1.0 + squares, self.dof[:, None] + cells

    def column(self, rows: Array, column: int) -> Parametric:
        means, variances = self.family.gaps(rows).column(-0.5 * self.distances, column)
        (widening, dof), spread = self._conditioned(rows), self.units.spread[column]
        means = self.units.centre[column] + spread * means
        return Parametric(
            stats.t, (dof, means, spread * np.sqrt(variances * widening / dof)), means
        )

    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        noise, scale = rng.standard_normal((n, self.family.n_columns)), self.scales[component]
        if self.family.cross:
            values, vectors = np.linalg.eigh(scale)
            noise = noise @ (vectors * np.sqrt(np.maximum(values, 0.0))).T
        else:
            noise *= np.sqrt(scale)
        shape = n, 1 if self.family.cross else self.family.n_columns // self.family.tied
        chi_squares = np.maximum(rng.chisquare(self.dof[component], shape), 1e-100)
        noise *= np.sqrt(self.widening[component] / chi_squares)
        return self.units.restore(self.centres[component] + noise)

    def means(self) -> Array:
        return self.units.restore(self.centres)

    def covariances(self) -> Array:
        spread, covariances = self.units.spread, (self.scales.T / self.posterior_dof).T
        return np.asarray(
            covariances * (np.outer(spread, spread) if self.family.cross else spread**2)
        )


class StudentColumns(Student):
    """An independent t for each column."""

    def log_density(self, rows: Array) -> Array:
        standard, widths = self.units.standardise(rows), self.scales * self.widening[:, None]
        scores = np.empty((len(widths), len(rows)))
        for score, centre, width in zip(scores, self.centres, widths, strict=True):
            np.nansum(np.log1p((standard - centre) ** 2 / width), axis=1, out=score)
        half = 0.5 * self.dof[:, None]
        constants = gammaln(half + 0.5) - gammaln(half) - 0.5 * np.log(math.pi * widths)
        return (constants - np.log(self.units.spread)) @ ~np.isnan(rows.T) - (half + 0.5) * scores

    def _conditioned(self, rows: Array) -> tuple[Array, Array]:
        return np.ones(1), self.dof[:, None]
