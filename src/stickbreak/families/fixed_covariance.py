"""`FixedCovarianceGaussian`: groups that differ in their means only (Murphy, 2007, section 7).

    mean_k ~ Normal(mean, mean_covariance)
    row    ~ Normal(mean_k, covariance)

A matrix that is not given is learned by EM.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from scipy import stats as distributions
from scipy.linalg import eigh

from stickbreak.data.columns import ColumnSummary
from stickbreak.families import heuristics
from stickbreak.families.base import KNOWN, Block, Blocks, Family, Predictive
from stickbreak.families.conjugate import ConjugateSpec, as_matrix, per_column
from stickbreak.families.gaussian import FullNormal
from stickbreak.families.niw import Quadratic
from stickbreak.numerics import gram
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import wishart
from stickbreak.persistence.archive import require, serializable

CERTAIN = 1e8  # as a number of rows, enough to make a t distribution normal


@serializable("shared normal")
@dataclass(frozen=True, eq=False)
class SharedNormal(Quadratic):
    """Works on axes along which `covariance` is the identity and `mean_covariance` is diagonal."""

    mean: Array
    covariance: Array
    mean_covariance: Array
    learned: tuple[str, ...] = ()

    cross = True
    portable = True

    def check(self) -> None:
        require(self.mean, d := self.n_columns)
        require([self.covariance, self.mean_covariance], 2, d, d)

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        """The prior precision of the mean along each axis, and the map to the axes."""
        variances, vectors = eigh(self.mean_covariance, self.covariance)
        return 1 / np.maximum(variances, 1e-100), vectors.T

    def _posterior(self, stats: Array) -> tuple[Array, Array]:
        """The mean of each group's mean along the axes, from the prior's, and its precision."""
        precisions, onto = self._axes
        sums = stats[:, gram.places_of_sums(self.n_columns)] - stats[:, :1] * self.mean
        return sums @ onto.T / (stats[:, :1] + precisions), stats[:, :1] + precisions

    def _at(self, offsets: Array) -> Array:
        onto = self._axes[1]
        roots = np.broadcast_to(onto, (len(offsets), *onto.shape))
        return self.components_of(roots, onto @ self.mean + offsets, np.linalg.slogdet(onto)[1])

    def log_evidence(self, stats: Array) -> Array:
        offsets, precisions = self._posterior(stats)
        gained = offsets**2 * precisions - np.log(precisions / self._axes[0])
        return np.asarray(stats @ self._at(np.zeros((1, self.n_columns)))[0] + gained.sum(1) / 2)

    def expect(self, stats: Array) -> Array:
        offsets, precisions = self._posterior(stats)
        components = self._at(offsets)
        components[:, 0] -= 0.5 * (1 / precisions).sum(axis=1)
        return components

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        offsets, precisions = self._posterior(stats)
        return self._at(offsets + rng.standard_normal(offsets.shape) / np.sqrt(precisions))

    def moments(self, stats: Array) -> tuple[Array, Array]:
        """The posterior mean and covariance of each group's mean."""
        (offsets, precisions), back = self._posterior(stats), np.linalg.inv(self._axes[1])
        return self.mean + offsets @ back.T, (back / precisions[:, None]) @ back.T

    def predictive(self, stats: Array) -> Predictive:
        means, variances = self.moments(stats)
        rows = np.column_stack((np.ones(len(means)), means))
        grams = rows[:, :, None] * rows[:, None]
        grams[:, 1:, 1:] += self.covariance + variances
        like = FullNormal(self.units, self.mean, 1.0, CERTAIN, self.covariance)
        return like.student(CERTAIN * gram.pack(grams), np.full(len(means), CERTAIN))

    def proposal_embeddings(self, rows: Array) -> list[Array]:
        points = self.points(rows)
        return [points @ self._axes[1].T, points]

    def collapse(self, rows: Array, power: float) -> Blocks:
        precisions, onto = self._axes
        points = (self.points(rows) - self.mean) @ onto.T
        dense = np.column_stack((np.ones(len(rows)), points, points**2))
        table = -0.5 * np.log(power * np.arange(len(rows) + 2)[:, None] + precisions).sum(axis=1)
        prior = np.concatenate(([0.0], precisions, 0 * precisions))
        return Blocks.of_dense(dense, [Block(KNOWN, len(prior), table)], prior, 0 * prior)

    @property
    def learns(self) -> bool:
        return bool(self.learned)

    def log_hyperprior(self) -> float:
        matrices = [
            (getattr(self, name), heuristics.SHARED_HYPERPRIOR[name]) for name in self.learned
        ]
        return -0.5 * sum(
            np.linalg.slogdet(m)[1] + v * np.linalg.inv(m).trace() for m, v in matrices
        )

    def _scatters(self, stats: Array, means: Array, variances: Array) -> dict[str, Array]:
        """Of the rows about the groups' means, and of those about `mean`."""
        total = gram.unpack(stats.sum(axis=0))
        cross = stats[:, gram.places_of_sums(self.n_columns)].T @ means
        squares = variances + means[:, :, None] * means[:, None]
        offsets = means - self.mean
        return {
            "covariance": total[1:, 1:] - cross - cross.T + np.tensordot(stats[:, 0], squares, 1),
            "mean_covariance": variances.sum(axis=0) + offsets.T @ offsets,
        }

    def resampled(self, stats: Array, rng: np.random.Generator) -> Self:
        """Given drawn means, under inverse Wishart hyperpriors of d + 1 degrees of freedom."""
        if not self.learned:
            return self
        (means, variances), d = self.moments(stats), self.n_columns
        noise = np.linalg.cholesky(variances) @ rng.standard_normal((len(stats), d, 1))
        scatters = self._scatters(stats, means + noise[..., 0], 0 * variances)
        counts, drawn = {"covariance": stats[:, 0].sum(), "mean_covariance": len(stats)}, {}
        for name in self.learned:
            scatter = scatters[name] + heuristics.SHARED_HYPERPRIOR[name] * np.eye(d)
            drawn[name] = np.linalg.inv(wishart(d + 1.0 + counts[name], scatter, rng))
        return replace(self, **cast(Any, drawn))

    def learn(self, stats: Array) -> Self:
        """An EM step."""
        scatters = self._scatters(stats, *self.moments(stats))
        counts = {"covariance": stats[:, 0].sum(), "mean_covariance": len(stats)}
        changes = {}
        for name in self.learned:
            pseudo_row = heuristics.SHARED_HYPERPRIOR[name] * np.eye(self.n_columns)
            changes[name] = (scatters[name] + pseudo_row) / (counts[name] + 1)
        return replace(self, **changes)


@serializable("FixedCovarianceGaussian")
@dataclass(frozen=True)
class FixedCovarianceGaussian(ConjugateSpec):
    """Gaussian groups that share one covariance and differ in their means.

    A hyperparameter that is given is fixed, in the units of the data. One left out is learned.

    Parameters
    ----------
    covariance : float, array of shape (columns,) or (columns, columns), optional
        The covariance within a group, or its diagonal.
    mean : float or array of shape (columns,), optional
        The prior mean of a group's centre. Left out, the median of each column.
    mean_covariance : float, array of shape (columns,) or (columns, columns), optional
        The prior covariance of a group's centre, or its diagonal.
    """

    covariance: Any = None
    mean: Any = None
    mean_covariance: Any = None

    kind = "numbers"

    @property
    def prunes(self) -> bool:
        return self.covariance is None and self.mean is None and self.mean_covariance is None

    def bind(self, summary: ColumnSummary) -> Family:
        units, d = summary.units, summary.width
        if self.covariance is not None:
            units = replace(units, floor=np.zeros(d))
        mean = units.centre if self.mean is None else per_column("mean", self.mean, d)
        start, learned = heuristics.START_VARIANCE * np.eye(d), []
        matrices = {"covariance": start, "mean_covariance": np.eye(d)}
        for name in matrices:
            if (value := getattr(self, name)) is None:
                learned.append(name)
            else:
                matrices[name] = as_matrix(name, value, d) / np.outer(units.spread, units.spread)
        return SharedNormal(units, units.standardise(mean), **matrices, learned=tuple(learned))

    def _alone(self, d: int) -> "FixedCovarianceGaussian":
        if self.covariance is None:
            raise ValueError("used alone, FixedCovarianceGaussian needs its covariance")
        vague = 1e6 * np.asarray(self.covariance)
        return FixedCovarianceGaussian(
            self.covariance,
            0.0 if self.mean is None else self.mean,
            vague if self.mean_covariance is None else self.mean_covariance,
        )

    def _posterior(self, family: Any, stats: Array, noise: Array | float = 0.0) -> Any:
        ((mean,), (covariance,)), units = family.moments(stats), family.units
        covariance = (covariance + noise) * np.outer(units.spread, units.spread)
        if len(mean) == 1:
            return distributions.norm(units.restore(mean)[0], np.sqrt(covariance[0, 0]))
        return distributions.multivariate_normal(units.restore(mean), covariance)

    def _predictive(self, family: Any, stats: Array) -> Any:
        return self._posterior(family, stats, family.covariance)
