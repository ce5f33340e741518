"""`Gaussian`: groups with their own mean, and their own full, diagonal or spherical covariance.

    covariance_k ~ inverse Wishart(dof, dof * covariance)
    mean_k       ~ Normal(mean, covariance_k / mean_precision)
    row          ~ Normal(mean_k, covariance_k)

Diagonal and spherical covariances have inverse gammas instead (Murphy, 2007). The formulas are in
`niw.py`, and `heuristics.py` says how the default differs from this model.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats as distributions
from scipy.special import gammaln

from stickbreak.data.columns import ColumnSummary, Extent
from stickbreak.data.rows import Rows
from stickbreak.families import heuristics
from stickbreak.families.base import GRAM, SPHERE, Block, Blocks, Family
from stickbreak.families.conjugate import ConjugateSpec, as_matrix, per_column
from stickbreak.families.hyperprior import LEAST_VARIANCE, Hyperparameters, write_table
from stickbreak.families.niw import Normal, Student, StudentColumns
from stickbreak.families.projected import Projected, Subspace
from stickbreak.families.robust import RobustBaseMeasure
from stickbreak.numerics import gram
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive
from stickbreak.numerics.draws import log_gamma
from stickbreak.numerics.gram import RELATIVE_FLOOR
from stickbreak.numerics.learning import metropolis_steps
from stickbreak.persistence.archive import serializable


@serializable("full normal")
@dataclass(frozen=True, eq=False)
class FullNormal(Normal):
    """Normal-inverse-Wishart. The statistics are the packed Gram matrix of [1, x]."""

    @cached_property
    def prior(self) -> Array:
        row = np.concatenate(([1.0], self.mean))
        matrix = self.mean_precision * np.outer(row, row)
        matrix[1:, 1:] += self.dof * self.covariance
        return gram.pack(matrix)

    @cached_property
    def _inverse(self) -> tuple[float, Array]:
        """The log determinant and the inverse of `covariance`."""
        log_det, inverse = gram.factorise(gram.pack(self.covariance)[None], len(self.mean), True)
        return float(log_det[0]), gram.unpack(inverse[0])

    def log_hyperprior(self) -> float:
        value = super().log_hyperprior()
        if "covariance" in self.learned:
            log_det, inverse = self._inverse
            pseudo_rows = heuristics.SHRINKAGE_ROWS * self.d
            value -= 0.5 * pseudo_rows * (log_det + float(np.log(inverse.diagonal()).sum()))
        return value

    def _next_covariance(self, stats: Array) -> Array:
        # The gradient is `observed - expected`, in coordinates that whiten the covariance. Their
        # ratio is the answer at once both where dof is far above the counts and far below them.
        d, pseudo_rows = self.d, heuristics.SHRINKAGE_ROWS * self.d
        root, whiten = self._root, self._whitener
        inverses = self.dof * gram.factorise(stats + self.prior, d + 1, True)[1]
        sums = gram.unpack(np.stack([inverses.sum(axis=0), stats[:, 0] @ inverses]))[:, 1:, 1:]
        plain, counted = root.T @ sums @ root
        uncorrelated = (whiten / self._inverse[1].diagonal()) @ whiten.T
        observed = self.dof * (len(stats) * np.eye(d) - plain) + pseudo_rows * uncorrelated
        values, vectors = np.linalg.eigh(counted + pseudo_rows * np.eye(d))
        half = (vectors / np.sqrt(np.maximum(values, 1e-12))) @ vectors.T
        values, vectors = np.linalg.eigh(half @ observed @ half)
        factor = root @ (vectors * np.sqrt(np.clip(values, 1e-3, 1e3)))
        covariance = factor @ factor.T
        return covariance + np.diag(1e-12 * covariance.diagonal() + LEAST_VARIANCE)

    def stepped_to(self, state: Hyperparameters | None) -> Self:
        return replace(self, learned=()) if state is None else self._with_state(state)

    @cached_property
    def _root(self) -> Array:
        return np.linalg.cholesky(self.covariance)

    @cached_property
    def _whitener(self) -> Array:
        return np.linalg.inv(self._root)

    def proposal_embeddings(self, rows: Array) -> list[Array]:
        points = self.points(rows)
        return [points @ self._whitener.T, points]

    def moments(self, posterior: Array) -> tuple[Array, Array]:
        matrices = gram.unpack(posterior)
        means = matrices[:, 0, 1:] / matrices[:, 0, :1]
        return means, matrices[:, 1:, 1:] - matrices[:, 1:, :1] * means[:, None]

    def collapse(self, rows: Array, power: float) -> Blocks:
        table = np.empty(len(rows) + 2)
        write_table(float(self.mean_precision), float(self.dof), self.d, float(power), table)
        floor = gram.pack(np.diag(np.append(0.0, self.units.floor)))
        sampled = self.hyperparameters if self.learned else None
        block = Block(GRAM, self.width, table, self.dof, sampled=sampled)
        return Blocks.of_dense(self.unrounded().expand(rows).T, [block], self.prior, floor)


@serializable("diagonal normal")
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

    def _log_dets(self, posterior: Array) -> tuple[Array, Array]:
        return np.log(self.moments(posterior)[1]).sum(axis=1), np.log(posterior[:, 0])

    def distances(self, posterior: Array) -> tuple[Array, Array, Array]:
        means, scales = self.moments(posterior)
        linear = means / scales
        coefficients = np.column_stack(((linear * means).sum(axis=1), -2 * linear, 1 / scales))
        return coefficients, 1.0 / posterior[:, :1], np.log(scales).sum(axis=1)

    def _next_covariance(self, stats: Array) -> Array:
        counts, prior = stats[:, :1], self.dof * self.covariance
        scatter = np.maximum(self._moments(stats + self.prior)[1] - prior, 1e-12 * prior)
        pooled = self._tie(scatter)
        inverse = 1 / (pooled + prior)
        size = (pooled * inverse).sum(axis=0) / (counts * self.covariance * inverse).sum(axis=0)
        inverse *= counts + self.dof
        shape = (scatter * inverse).sum(axis=0) / (pooled * inverse).sum(axis=0)
        return self.covariance * np.clip(size * shape, 1e-3, 1e3) + LEAST_VARIANCE

    def _grams(self, stats: Array) -> Array:
        sums, squares = np.split(stats[:, 1:], 2, axis=1)
        return np.stack(np.broadcast_arrays(stats[:, :1], sums, squares), axis=2)

    def proposal_embeddings(self, rows: Array) -> list[Array]:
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
        counts = power * np.arange(len(rows) + 2)
        table = gammaln(0.5 * tied * (counts + self.dof))
        table -= 0.5 * tied * np.log(counts + self.mean_precision)
        block = Block(SPHERE, tied + 2, table, self.dof, tied)
        dense = terms(self.units.standardise(rows)).reshape(len(rows), -1)
        return Blocks.of_dense(dense, [block] * len(prior), prior.ravel(), floor.ravel())


@serializable("spherical normal")
@dataclass(frozen=True, eq=False)
class SphericalNormal(DiagonalNormal):
    """One variance for each group, as a multiple of `covariance`, which all groups share."""

    @property
    def tied(self) -> int:
        return len(self.mean)

    def _tie(self, scales: Array) -> Array:
        return self.covariance * (scales / self.covariance).mean(axis=1, keepdims=True)

    def resampled(self, stats: Array, rng: np.random.Generator) -> Self:
        """`covariance` is in the likelihood too, so it walks, like the two numbers."""

        def walked(changed: Callable[[Any], Self], start: Any, sizes: Iterable[float]) -> Self:
            def density(value: Array) -> Array:
                own = (trial := changed(value)).covariance
                prior = (np.log(own) - own / heuristics.HYPERPRIOR_VARIANCE).sum()
                return np.array(trial.elbo_term(stats) + prior * ("covariance" in self.learned))

            return changed(metropolis_steps(density, np.asarray(start, float), sizes, rng))

        now, sizes = self, np.array(heuristics.METROPOLIS_STEPS)
        if "covariance" in self.learned:
            small = [2.4 / math.sqrt(self.d * (1 + stats[:, 0].sum() / 2))] * 4
            now = walked(lambda own: replace(now, covariance=own), now.covariance, small)
            scaled = sizes / (2 * math.sqrt(self.d))
            now = walked(lambda size: replace(now, covariance=size * now.covariance), 1, scaled)
        if "mean_precision" in self.learned:
            now = walked(lambda k: replace(now, mean_precision=float(k)), now.mean_precision, sizes)
        if "dof" in self.learned:
            now = walked(lambda dof: now._with_dof(float(dof)), now.dof, sizes)
        return now


MOST_FULL_COLUMNS = 500

_STRUCTURES: dict[str, type[Normal]] = {
    "full": FullNormal,
    "diagonal": DiagonalNormal,
    "diag": DiagonalNormal,
    "spherical": SphericalNormal,
}


class GaussianParameters(NamedTuple):
    """The marginal distributions of a Gaussian's parameters."""

    mean: Any
    covariance: Any


@serializable("Gaussian")
@dataclass(frozen=True)
class Gaussian(ConjugateSpec):
    """Gaussian groups under a normal-inverse-Wishart base measure.

    A hyperparameter that is given is fixed, in the units of the data. One left out is learned.

    Parameters
    ----------
    covariance : {"auto", "full", "diagonal", "spherical"}
        "auto" is "full", but in wide tables only along the leading principal axes or, if no
        axis stands out, "diagonal".
        "spherical" gives each group one variance, as a multiple of column scales that all share.
    mean : float or array of shape (columns,), optional
        The prior mean of a group's centre. Left out, the median of each column.
    mean_precision : float, optional
        As how many rows `mean` counts. With `math.inf`, every group has that mean.
    dof : float, optional
        The inverse Wishart's degrees of freedom. The higher, the more alike the covariances.
    scale : float, array of shape (columns,) or (columns, columns), optional
        The inverse Wishart's scale matrix, or its diagonal.
    rounding : float or array of shape (columns,), optional
        The step to which values were rounded; 0 takes them as exact. Left out, it is read from
        the ties in each column, unless `scale` is given.
    """

    covariance: str = "auto"
    mean: Any = None
    mean_precision: float | None = None
    dof: float | None = None
    scale: Any = None
    rounding: Any = None

    kind = "numbers"

    @property
    def prunes(self) -> bool:
        return self.mean is None and self.scale is None and np.ndim(self.rounding) == 0

    def bind(self, summary: ColumnSummary) -> Family:
        wide = self.covariance == "auto" and heuristics.is_wide(len(summary.sample), summary.width)
        if wide and self.prunes and (projected := _projected(summary)):
            return projected
        structure, units, d = self._structure(summary), summary.units, summary.width
        if self.rounding is not None or self.scale is not None:
            step = per_column("rounding", 0 if self.rounding is None else self.rounding, d)
            units = replace(units, floor=(step / units.spread) ** 2 / 12)
        if self.mean is not None:
            mean = per_column("mean", self.mean, d)
            units = replace(units, centre=mean) if self.mean_precision == math.inf else units
        mean = np.zeros(d) if self.mean is None else units.standardise(mean)
        identity = np.eye(d) if structure.cross else np.ones(d)
        vague = structure(units, mean, heuristics.VAGUE_MEAN_PRECISION, 1.0, identity)
        vague = replace(vague, dof=vague.least_dof + 1)

        dof = (
            heuristics.START_DOF * (vague.dof + 1)
            if self.dof is None
            else positive("dof", self.dof)
        )
        if dof <= vague.least_dof:
            raise ValueError(f"dof must be above {vague.least_dof:g} for {d} columns, got {dof:g}")
        covariance = heuristics.START_VARIANCE * identity
        if self.scale is not None:
            if np.ndim(self.scale) == 2 and not structure.cross:
                raise ValueError(f"{self.covariance} covariance takes the diagonal of scale alone")
            scale = as_matrix("scale", self.scale, d) / np.outer(units.spread, units.spread) / dof
            covariance = scale if structure.cross else scale.diagonal().copy()
        given = {"mean_precision": self.mean_precision, "dof": self.dof, "covariance": self.scale}
        learned = tuple(name for name, value in given.items() if value is None)
        precision = self.mean_precision
        precision = heuristics.START_MEAN_PRECISION if precision is None else precision
        precision = 1e18 if precision == math.inf else positive("mean_precision", precision)
        family = structure(units, mean, precision, dof, covariance, learned)
        if len(learned) < len(given):
            return family
        return RobustBaseMeasure(family, replace(vague, covariance=covariance * (dof / vague.dof)))

    def _structure(self, summary: ColumnSummary) -> type[Normal]:
        d = summary.width
        if self.covariance == "auto":
            narrow = d <= heuristics.MOST_AUTO_FULL_COLUMNS and d < len(summary.sample)
            return FullNormal if narrow or np.ndim(self.scale) == 2 else DiagonalNormal
        if not isinstance(self.covariance, str) or self.covariance not in _STRUCTURES:
            raise ValueError(
                'covariance must be "auto", "full", "diagonal" or "spherical", '
                f"got {self.covariance!r}"
            )
        if _STRUCTURES[self.covariance].cross and d > MOST_FULL_COLUMNS:
            raise ValueError(
                f"full covariance takes up to {MOST_FULL_COLUMNS} columns, got {d}: "
                'use covariance="diagonal", or reduce the columns first'
            )
        return _STRUCTURES[self.covariance]

    def _alone(self, d: int) -> "Gaussian":
        """Left out, hyperparameters are weak and take no account of the data."""
        return Gaussian(
            "full" if self.covariance == "auto" else self.covariance,
            0.0 if self.mean is None else self.mean,
            1e-6 if self.mean_precision is None else self.mean_precision,
            d + 1.0 if self.dof is None else self.dof,
            1e-6 if self.scale is None else self.scale,
        )

    def _posterior(self, family: Any, stats: Array) -> GaussianParameters:
        student, d = family.predictive(stats), family.n_columns
        dof, mean = student.posterior_dof[0], student.means()[0]
        scale = dof * student.covariances()[0]
        of_mean = _t(family, student, 1 / (stats[0, 0] + family.mean_precision))
        if family.cross and d > 1:
            return GaussianParameters(of_mean, distributions.invwishart(dof, scale))
        half = family.tied / 2
        scale = half * scale.reshape(mean.shape).squeeze()
        return GaussianParameters(of_mean, distributions.invgamma(half * dof, scale=scale))

    def _predictive(self, family: Any, stats: Array) -> Any:
        return _t(family, family.predictive(stats), 1 + 1 / (stats[0, 0] + family.mean_precision))


def _projected(summary: ColumnSummary) -> Family | None:
    values, weights = summary.read()
    if (subspace := Subspace.find(values, weights, summary.units)) is None:
        return None
    positions = Rows(subspace.project(values)[0], weights)
    along = ColumnSummary(positions, Extent.of(positions), np.zeros(len(subspace.variances), int))
    return Projected(Gaussian("full").bind(along), subspace)


def _t(family: Normal, student: Any, widening: float) -> Any:
    """A t distribution about the posterior mean, with the scale matrix times `widening`."""
    dof, mean = student.dof[0], student.means()[0]
    shape = student.covariances()[0] * (student.posterior_dof[0] * family.tied * widening / dof)
    if family.n_columns > 1 and (family.cross or family.tied > 1):
        return distributions.multivariate_t(mean, shape, dof)
    return distributions.t(dof, mean.squeeze(), np.sqrt(shape).squeeze())
