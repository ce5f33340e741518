"""The normal-inverse-Wishart evidence, draws and predictive, written for its matrix-normal form.

    Sigma ~ inverse Wishart(nu_0, S_0)
    B     ~ matrix normal(B_0, Sigma, inverse(Lambda_0))
    y     ~ Normal(B x, Sigma)              d responses y, m regressors x, of which the first is 1

A Gaussian has m = 1: B is its mean, and Lambda is kappa. The prior acts as pseudo-rows, so the
posterior is its Gram matrix of [x, y] plus that of the n rows. Lambda is the leading block of that
sum, S the Schur complement, and nu = nu_0 + n (Minka, 2000; Murphy, 2007). Then

    log Z        = sum_j lgamma((nu - j) / 2) - (nu log|S| + d log|Lambda|) / 2,   j = 0, ..., d - 1
    log evidence = log Z - log Z_0 - n d log(pi) / 2
    new y        ~ t(nu - d + 1, B x, S (1 + x' inverse(Lambda) x) / (nu - d + 1))

In the code nu_0 is `dof`, kappa_0 is `mean_precision`, and S_0 is `dof * covariance`.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import stats
from scipy.special import digamma, gammaln

from stickbreak.data.columns import Units
from stickbreak.families import heuristics
from stickbreak.families.base import Family, Parametric, Predictive
from stickbreak.families.hyperprior import NAMES, Hyperparameters, step
from stickbreak.families.missing import WithMissing
from stickbreak.numerics import gram
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, filled, in_place, namespace
from stickbreak.numerics.draws import log_gamma
from stickbreak.numerics.gaps import CorrelatedGaps, IndependentGaps
from stickbreak.numerics.learning import log_normal, newton_step
from stickbreak.numerics.matrices import project
from stickbreak.numerics.special import LOG_TAU
from stickbreak.persistence.archive import require


@dataclass(frozen=True, eq=False)
class Quadratic(Family):
    """Statistics and components are on the standard scale of `units`.

    Each value is taken to carry its column's rounding error, so `units.floor` joins its square.
    """

    units: Units

    cross: ClassVar[bool]
    """Whether products of different columns are among the statistics."""

    @property
    def n_columns(self) -> int:
        return len(self.units.centre)

    @property
    def width(self) -> int:
        d = self.n_columns
        return (d + 1) * (d + 2) // 2 if self.cross else 2 * d + 1

    @property
    def log_volume(self) -> float:
        """The log Jacobian of standardising the modelled columns."""
        return self.units.log_volume

    @property
    def gram_form(self) -> tuple[Array, Array, Array, bool]:
        return self.units.centre, self.units.spread, self.units.floor, self.cross

    def expand(self, rows: Array) -> Array:
        return gram.expand(rows, *self.gram_form)

    def gaps(self, rows: Array) -> IndependentGaps:
        kind = CorrelatedGaps if self.cross else IndependentGaps
        return kind(rows, self.units.centre, self.units.spread)

    def points(self, rows: Array) -> Array:
        """Standardised rows, with any gap at the centre."""
        return np.nan_to_num(self.units.standardise(rows), copy=False)

    def for_gaps(self, stats: Array) -> tuple[Family, Array]:
        return WithMissing.around(self, stats)

    def unrounded(self) -> Self:
        return replace(self, units=replace(self.units, floor=np.zeros(self.n_columns)))

    def components_of(self, roots: Array, centres: Array, log_dets: Array) -> Array:
        """Components whose rows x make `roots` x - `centres` standard normal.

        `roots` are matrices, or their diagonals, and `log_dets` are their log determinants.
        """
        if self.cross:
            factors = np.concatenate((-centres[:, :, None], roots), axis=2)
            squares = gram.pack(factors.swapaxes(1, 2) @ factors)
            squares *= gram.multiplicity(factors.shape[2])
        else:
            squares = np.column_stack(((centres**2).sum(axis=1), -2 * roots * centres, roots**2))
        squares[:, 0] += centres.shape[1] * LOG_TAU + 2 * (self.log_volume - log_dets)
        return -0.5 * squares


class NormalInverseWishart(Quadratic):
    """The formulas above. `posterior` is always `stats + prior`."""

    dof: float

    cross = True
    _noise_sign: ClassVar[float] = -1.0
    """Either sign gives `draw` the same distribution. It decides what a seed draws."""

    @property
    @abstractmethod
    def prior(self) -> Array:
        """The prior as statistics."""

    @property
    def m(self) -> int:
        return 1

    @property
    def d(self) -> int:
        return len(self.units.centre) + 1 - self.m

    @property
    def least_dof(self) -> float:
        """The prior is proper above this."""
        return self.d - 1.0 if self.cross else 0.0

    @property
    def tied(self) -> int:
        """How many columns share one variance."""
        return 1

    @property
    def n_parameters(self) -> int:
        return self.d * self.m + self.d * (self.d + 1) // 2

    def _over_gammas(self, function: np.ufunc, dof: Array) -> Array:
        """The sum of `function` over the shapes of the gamma variables that make a precision."""
        return function(0.5 * (dof[:, None] - np.arange(self.d))).sum(axis=1)

    def _lambdas(self, posterior: Array, invert: bool) -> tuple[Array, Array]:
        """log|Lambda| and, on request, the packed inverse."""
        if (m := self.m) == 1:
            return np.log(posterior[:, 0]), 1.0 / posterior[:, :1]
        return gram.factorise(np.ascontiguousarray(posterior[:, : m * (m + 1) // 2]), m, invert)

    def _log_dets(self, posterior: Array) -> tuple[Array, Array]:
        """log|S| and log|Lambda|."""
        of_lambda = self._lambdas(posterior, False)[0]
        return gram.factorise(posterior, self.n_columns + 1, False)[0] - of_lambda, of_lambda

    def distances(self, posterior: Array) -> tuple[Array, Array, Array]:
        """Coefficients of (y - Bx)' inverse(S) (y - Bx) and of x' inverse(Lambda) x, and log|S|."""
        of_gram, inverses = gram.factorise(posterior, self.n_columns + 1, True)
        of_lambda, leverages = self._lambdas(posterior, True)
        inverses[:, : leverages.shape[1]] -= leverages
        inverses *= gram.multiplicity(self.n_columns + 1)
        return inverses, leverages * gram.multiplicity(self.m), of_gram - of_lambda

    @cached_property
    def _row_constant(self) -> float:
        return 0.5 * self.d * math.log(math.pi * self.tied) + self.log_volume

    def log_evidence(self, stats: Array) -> Array:
        with_empty = np.concatenate((stats, np.zeros((1, self.width))))
        of_scale, of_lambda = self._log_dets(with_empty + self.prior)
        dof = with_empty[:, 0] + self.dof
        log_z = self._over_gammas(gammaln, dof) - 0.5 * (dof * of_scale + self.d * of_lambda)
        return log_z[:-1] - log_z[-1] - stats[:, 0] * self._row_constant

    def expect(self, stats: Array) -> Array:
        components, leverages, log_dets = self.distances(stats + self.prior)
        dof = stats[:, 0] + self.dof
        components *= -0.5 * dof[:, None]
        log_precision = self.tied * self._over_gammas(digamma, dof) - log_dets
        of_x = -0.5 * self.d * leverages  # the terms without y, of which the first is constant
        of_x[:, 0] = of_x[:, 0] + 0.5 * log_precision - self._row_constant
        components[:, : of_x.shape[1]] += of_x
        return components

    def whiteners(self, stats: Array) -> Array:
        """Inverse Cholesky factors of the posterior. Their last d rows whiten y - Bx by S."""
        matrices = gram.unpack(stats + self.prior) * (1 + 1e-12 * np.eye(self.n_columns + 1))
        return np.linalg.inv(np.linalg.cholesky(matrices))

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        """By Bartlett's decomposition of the Wishart, on the factor of the whole Gram matrix."""
        whiteners, n, d, m = self.whiteners(stats), len(stats), self.d, self.m
        shapes = 0.5 * (stats[:, :1] + self.dof - np.arange(d))
        log_diagonal = 0.5 * (np.maximum(log_gamma(shapes, rng), -200.0) + math.log(2))
        bartlett = np.triu(rng.standard_normal((n, d, d)), 1)
        bartlett[:, np.arange(d), np.arange(d)] = np.exp(log_diagonal)
        noise = self._noise_sign * rng.standard_normal((n, d, m))
        factors = np.concatenate((noise, bartlett), axis=2) @ whiteners
        log_dets = log_diagonal + np.log(np.diagonal(whiteners, axis1=1, axis2=2)[:, m:])
        return self.components_of(factors[:, :, 1:], -factors[:, :, 0], log_dets.sum(axis=1))


@dataclass(frozen=True, eq=False)
class Normal(NormalInverseWishart):
    """The case m = 1, with a prior learned by empirical Bayes, for any structure of covariance."""

    mean: Array
    mean_precision: float
    dof: float
    covariance: Array
    learned: tuple[str, ...] = ()
    """Which of `mean_precision`, `dof` and `covariance` are learned."""

    portable = True

    @abstractmethod
    def _next_covariance(self, stats: Array) -> Array:
        """One fixed-point step towards the `covariance` of highest evidence."""

    @abstractmethod
    def moments(self, posterior: Array) -> tuple[Array, Array]:
        """Each posterior's mean, and its scale matrix or the diagonal of that."""

    def predictive(self, stats: Array) -> "Student":
        return self.student(stats + self.prior, stats[:, 0] + self.dof)

    def student(self, posterior: Array, dof: Array) -> "Student":
        return Student(self, posterior, dof)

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

    @property
    def _dof_unit(self) -> float:
        """About how many rows it takes to pin down one covariance."""
        return len(self.mean) + 1.0 if self.cross else 2.0

    def log_hyperprior(self) -> float:
        value = 0.0
        if "mean_precision" in self.learned:  # exponential, as a density of its logarithm
            value += math.log(self.mean_precision) - self.mean_precision
        if "dof" in self.learned:
            median = heuristics.DOF_MEDIAN * self._dof_unit
            value += float(log_normal(self.dof - self.least_dof, median))
        return value

    def learn(self, stats: Array) -> Self:
        best = self
        if "mean_precision" in self.learned:
            best = replace(best, mean_precision=best._next_mean_precision(stats))
        elbo = best.elbo_term(stats)
        if "covariance" in self.learned:
            trial = replace(best, covariance=best._next_covariance(stats))
            if (trial_elbo := trial.elbo_term(stats)) > elbo:
                best, elbo = trial, trial_elbo
        if "dof" not in self.learned:
            return best

        def objective(excess: Array) -> Array:
            return np.array(best._with_dof(best.least_dof + float(excess)).elbo_term(stats))

        excess = newton_step(objective, np.array(best.dof - best.least_dof), np.array(elbo))
        return best._with_dof(best.least_dof + float(excess))

    @property
    def hyperparameters(self) -> Hyperparameters:
        """A copy, for the compiled step."""
        d = self.d if self.cross else 1
        return Hyperparameters(
            np.array([self.mean_precision, self.dof], float),
            np.array(self.mean, float).reshape(-1, d),
            np.array(self.covariance, float, order="C").reshape(-1, d, d),
            np.array([name in self.learned for name in NAMES]),
            gram.workspace(d + 1),
        )

    def _with_state(self, state: Hyperparameters) -> Self:
        (kappa, dof), shape = state.numbers.tolist(), self.covariance.shape
        covariance = state.covariances.reshape(shape).copy()
        return replace(self, mean_precision=kappa, dof=dof, covariance=covariance)

    def resampled(self, stats: Array, rng: np.random.Generator) -> Self:
        if not self.learned:
            return self
        step(state := self.hyperparameters, np.ascontiguousarray(self._grams(stats)), rng)
        return self._with_state(state)

    def _grams(self, stats: Array) -> Array:
        """(groups, blocks of correlated columns, terms)"""
        return stats[:, None]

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
        most = self.least_dof + heuristics.LOOSE_DOF * self._dof_unit
        return self._with_dof(most) if "dof" in self.learned and self.dof > most else self


class StudentDensity(Predictive):
    """The multivariate t density of y given x, for groups whose columns share one unknown scale."""

    def __init__(self, family: NormalInverseWishart, posterior: Array, dof: Array) -> None:
        """`posterior` is statistics with the prior added, and `dof` the posterior's."""
        self.family, self.units, self.posterior_dof = family.unrounded(), family.units, dof
        self.dof = family.tied * (dof - family.least_dof)
        distances, self.leverages, log_dets = family.distances(posterior)
        self.widening = family.tied * (1.0 + self.leverages[:, 0])  # where x = [1, 0, ..., 0]
        self.distances = distances / self.widening[:, None]
        self.log_dets = log_dets + family.d * np.log(self.widening)

    def _observed(self, rows: Array) -> tuple[Array, Array, Array]:
        """Squared distances, log volumes and the number of values, over those not missing."""
        gaps = self.family.gaps(rows) if namespace(rows) is np and np.isnan(rows.sum()) else None
        terms = self.family.expand(gaps.centred if gaps else rows)
        squares, seen = project(self.distances, terms), np.full(1, self.family.d)
        log_dets = self.log_dets[:, None] + 2 * self.family.log_volume
        if gaps:
            gains, gap_log_dets = gaps.integrate(-0.5 * self.distances)
            squares -= 2 * gains
            log_dets, seen = log_dets + gap_log_dets - 2 * gaps.log_volumes, seen - gaps.counts
        if self.family.m > 1:
            leverages = project(self.leverages, terms[: self.leverages.shape[1]])
            wider = (1.0 + np.maximum(leverages, 0.0)) / self.widening[:, None]
            squares, log_dets = squares / wider, log_dets + seen * np.log(wider)
        return in_place(namespace(squares).maximum, squares, 0.0), log_dets, seen

    def log_density(self, rows: Array) -> Array:
        scores, log_dets, seen = self._observed(rows)
        counts, which = np.unique(seen, return_inverse=True)
        half = 0.5 * self.dof[:, None]
        constants = gammaln(half + 0.5 * counts) - gammaln(half) - 0.5 * math.log(math.pi) * counts
        scores = in_place(namespace(scores).log1p, scores)
        scores *= beside(-half - 0.5 * seen, scores)
        scores += beside(constants[:, which] - 0.5 * log_dets, scores)
        return scores


class Student(StudentDensity):
    """The predictive of a Gaussian."""

    def __init__(self, family: Normal, posterior: Array, dof: Array) -> None:
        super().__init__(family, posterior, dof)
        self.centres, self.scales = family.moments(posterior)

    def _conditioned(self, rows: Array) -> tuple[Array, Array]:
        """How the observed values widen a missing one's variance, and its dof."""
        squares, _, seen = self._observed(rows)
        return 1.0 + squares, self.dof[:, None] + seen

    def column(self, rows: Array, column: int) -> Parametric:
        means, variances = self.family.gaps(rows).column(-0.5 * self.distances, column)
        (widening, dof), spread = self._conditioned(rows), self.units.spread[column]
        means = self.units.centre[column] + spread * means
        scales = spread * np.sqrt(variances * widening / dof)
        return Parametric(stats.t, (dof, means, scales), means)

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
        return covariances * (np.outer(spread, spread) if self.family.cross else spread**2)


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
        peaks = beside(constants - np.log(self.units.spread), rows) @ xp.astype(seen.T, xp.float64)
        return peaks - beside(half + 0.5, rows) * scores

    def _conditioned(self, rows: Array) -> tuple[Array, Array]:
        return np.ones(1), self.dof[:, None]
