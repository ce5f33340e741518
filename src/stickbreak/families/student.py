"""Student t distributions: the predictives of Gaussian groups."""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats
from scipy.special import gammaln

from stickbreak.families.base import Parametric, Predictive
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, filled, in_place, namespace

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
        gaps = self.family.gaps(rows) if namespace(rows) is np and np.isnan(rows.sum()) else None
        terms = self.family.expand(gaps.centred if gaps else rows)
        squares, cells = (
            self.family.log_likelihood(self.distances, terms),
            np.full(1, rows.shape[1]),
        )
        log_dets = self.log_dets[:, None] + 2 * self.units.log_volume
        if gaps:
            lifts, gap_log_dets = gaps.integrate(-0.5 * self.distances)
            squares -= 2 * lifts
            log_dets, cells = log_dets + gap_log_dets - 2 * gaps.log_volumes, cells - gaps.counts
        return in_place(namespace(squares).maximum, squares, 0.0), log_dets, cells

    def log_density(self, rows: Array) -> Array:
        scores, log_dets, cells = self._observed(rows)
        counts, which = np.unique(cells, return_inverse=True)
        half = 0.5 * self.dof[:, None]
        constants = gammaln(half + 0.5 * counts) - gammaln(half) - 0.5 * math.log(math.pi) * counts
        scores = in_place(namespace(scores).log1p, scores)
        scores *= beside(-half - 0.5 * cells, scores)
        scores += beside(constants[:, which] - 0.5 * log_dets, scores)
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
        xp, widths = namespace(rows), self.scales * self.widening[:, None]
        standard, seen = self.units.standardise(rows), ~xp.isnan(rows)
        shapes = beside(np.stack((self.centres, widths)), rows)
        scores = filled((len(widths), rows.shape[0]), 0.0, rows)
        for k in range(len(widths)):
            logs = xp.log1p((standard - shapes[0, k, :]) ** 2 / shapes[1, k, :])
            scores[k, :] = xp.sum(xp.where(seen, logs, 0.0), axis=1)
        half = 0.5 * self.dof[:, None]
        constants = gammaln(half + 0.5) - gammaln(half) - 0.5 * np.log(math.pi * widths)
        heights = beside(constants - np.log(self.units.spread), rows) @ xp.astype(
            seen.T, xp.float64
        )
        return heights - beside(half + 0.5, rows) * scores

    def _conditioned(self, rows: Array) -> tuple[Array, Array]:
        return np.ones(1), self.dof[:, None]
