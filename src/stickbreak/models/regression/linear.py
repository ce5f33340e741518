"""Conjugate linear regression (Bishop, 2006, sections 3.3 to 3.5), with Student-t predictions.

noise ~ inverse gamma(noise_dof / 2, noise_dof x noise_scale^2 / 2)
coef  ~ Normal(0, noise x prior_scale^2),  intercept ~ flat
y     ~ Normal(intercept + x @ coef, noise)
"""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import optimize, special, stats
from sklearn.base import RegressorMixin

from stickbreak.base.targets import Scored
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression.approximations import WeightSpace
from stickbreak.models.regression.base import Supervised, check_draws, numeric_target
from stickbreak.models.regression.noise import Normal
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, tails
from stickbreak.persistence.archive import require

MOST_COLUMNS = 2000


@dataclass(frozen=True, eq=False)
class Basis:
    """Coordinates in which a linear model's weights are independent standard normals."""

    design: Array
    """Its columns are orthogonal, so that no unit or offset harms a Cholesky factor."""
    to_coefficients: Array

    @classmethod
    def of(cls, X: Array, scales: Array) -> Self:
        """For coefficients with these prior standard deviations."""
        _check_width(X.shape[1])
        scaled = X * scales
        rotation = np.linalg.svd(np.linalg.qr(scaled, "r"))[2].T
        return cls(scaled @ rotation, scales[:, None] * rotation)

    def widened(self, factor: float) -> Self:
        return replace(
            self, design=factor * self.design, to_coefficients=factor * self.to_coefficients
        )

    def with_intercept(self, centre: Array, scale: float) -> Self:
        """For centred columns: with a first weight for the value at `centre`."""
        to_coefficients = np.pad(self.to_coefficients, ((1, 0), (1, 0)))
        to_coefficients[0] = np.append(scale, -centre @ self.to_coefficients)
        design = np.column_stack([np.full(len(self.design), scale), self.design])
        return replace(self, design=design, to_coefficients=to_coefficients)


def _check_width(width: int) -> None:
    if width > MOST_COLUMNS + 1:
        raise ValueError(
            f"a linear model takes up to {MOST_COLUMNS:,} columns, counting each category"
        )


def _compressed(
    blocks: Iterable[tuple[slice, Array]], centre: Array, y: Array
) -> tuple[Array, Array]:
    """A few rows with the same sums of products as the centred features and targets, by QR."""
    _check_width(len(centre))
    root, mean = np.zeros((0, len(centre) + 1)), y.mean()
    for rows, block in blocks:
        block = np.column_stack([block - centre, y[rows] - mean])
        root = np.asarray(np.linalg.qr(np.vstack([root, block]), "r"))
    return root[:, :-1], root[:, -1]


def standardising(X: Array) -> Array:
    """One over each column's standard deviation, or zero for a constant column."""
    return np.divide(1, X.std(axis=0), out=np.zeros(X.shape[1]), where=np.ptp(X, axis=0) > 0)


@dataclass(eq=False, repr=False)
class BayesianLinearRegression(Scored, RegressorMixin, Supervised):
    """Linear regression with a normal-inverse-gamma prior, and a flat one on the intercept.

    Parameters
    ----------
    prior_scale : float, optional
        The prior standard deviation of each coefficient, in noise standard deviations for one unit
        of its column. Left out, the standardised columns share one, which maximises the evidence.
    noise_dof, noise_scale : float
        The prior on the noise is worth `noise_dof` rows of standard deviation `noise_scale`, which
        if left out is a ten-thousandth of that of `y`.
    random_state, n_jobs
        Unused, as the answer is exact.

    Attributes
    ----------
    coef_, coef_cov_, intercept_
        Posterior moments, for `features_`.
    noise_, dof_ : float
        The estimated variance of the noise, and the degrees of freedom of every Student t.
    log_evidence_ : float
    """

    _saved = (*Supervised._saved, "_mean", "_root", "noise_", "dof_")

    prior_scale: float | None = None
    _: KW_ONLY
    noise_dof: float = 0.01
    noise_scale: float | None = None
    random_state: Any = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any) -> Self:
        with self._fitting():
            cells, y, _ = self._training_columns(X, y)
            y, n, centre = numeric_target(y), len(y), self._features.fills
            usual = tuned.NOISE_SCALE * (y.std() or 1.0)
            guess = usual if self.noise_scale is None else self.noise_scale
            dof = positive("noise_dof", self.noise_dof)
            prior_squares, self.dof_ = dof * positive("noise_scale", guess) ** 2, dof + n - 1
            learned = self.prior_scale is None
            given = 1.0 if learned else positive("prior_scale", self.prior_scale)
            blocks = self._features.blocks(cells, list(self._names))
            columns, centred = _compressed(blocks, centre, y)
            sds = np.linalg.norm(columns, axis=0) / np.sqrt(n)
            scales = np.divide(1, sds, out=0 * sds, where=sds > 0) if learned else given + 0 * sds
            basis = Basis.of(columns, scales)

            # The design's columns are orthogonal, so the evidence needs only their projections.
            sizes, projections = (basis.design**2).sum(axis=0), centred @ basis.design

            # Where the columns can fit every row, the evidence cannot rule out zero noise.
            low, high = tuned.LOG_WIDTHS
            grid = np.arange(low, high if n > len(centre) + 1 else 0.5)
            widest = np.exp(grid[-1] + 1) if learned else 1.0
            weights = projections / (sizes + widest**-2)
            errors = centred - basis.design @ weights
            least = prior_squares + errors @ errors + weights @ weights / widest**2

            def squares(width: float) -> float:
                """As an excess over those of the widest prior, so that nothing cancels."""
                excess = (width**-2 - widest**-2) / (sizes + width**-2)
                return least + (projections * weights) @ excess

            def loss(log_width: float) -> float:
                volume = np.log1p(sizes * np.exp(2 * log_width)).sum()
                return 0.5 * (volume + self.dof_ * np.log(squares(np.exp(log_width))))

            best = 0.0
            if learned:
                best = min(grid, key=loss)
                best = optimize.minimize_scalar(loss, bounds=(best - 1, best + 1)).x
            self.noise_ = float(squares(np.exp(best)) / self.dof_)
            self.log_evidence_ = float(
                special.gammaln(self.dof_ / 2)
                - special.gammaln(dof / 2)
                + 0.5 * (dof * np.log(prior_squares) - (n - 1) * np.log(np.pi) - np.log(n))
                - loss(best)
            )
            basis = basis.widened(np.exp(best))
            space = WeightSpace(basis.design)
            mean, root = space.posterior(space.condition(np.ones(len(centred)), centred))
            whole = basis.with_intercept(centre, 1.0).to_coefficients
            self._mean = whole @ np.append(y.mean(), mean)
            self._root = np.column_stack([whole[:, 0] / np.sqrt(n), whole[:, 1:] @ root])
            self._root *= np.sqrt(self.noise_)
            self.n_iter_, self.stop_reason_ = 1, "converged"
        return self

    @property
    def coef_(self) -> Array:
        return self._mean[1:]

    @property
    def intercept_(self) -> float:
        return float(self._mean[0])

    @property
    def coef_cov_(self) -> Array:
        return self._inflation * self._root[1:] @ self._root[1:].T

    def coef_table(self, level: float = 0.9) -> pl.DataFrame:
        """The mean, standard deviation and credible interval of each coefficient."""
        scales = np.linalg.norm(self._root, axis=1)
        bounds = self._mean + special.stdtrit(self.dof_, tails(level))[:, None] * scales
        return coefficient_table(self, self._mean, np.sqrt(self._inflation) * scales, bounds)

    def predict(self, X: Any, return_std: bool = False, noise: bool = True) -> Any:
        """The posterior mean and, if asked, the standard deviation of a new `y` or of the line."""
        found = self._predictive(X)
        return (found.mean(), found.sd(noise)) if return_std else found.mean()

    def predict_interval(self, X: Any, level: float = 0.9, noise: bool = True) -> Array:
        """Student-t bounds on a new `y`, or on the line, shaped (2, row)."""
        return self._predictive(X).interval(level, noise)

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = None) -> Array:
        """Lines drawn from the posterior, shaped (row, sample)."""
        check_draws(X := self._inputs(X), n_samples)
        rng = np.random.default_rng(random_state)
        widths = np.sqrt(self.dof_ / rng.chisquare(self.dof_, n_samples))
        normals = rng.standard_normal((len(self._mean), n_samples))
        weights = self._mean[:, None] + self._root @ normals * widths
        return weights[0] + X @ weights[1:]

    @property
    def _inflation(self) -> float:
        """The variance of a Student t over its squared scale; 1 where it has none."""
        return self.dof_ / (self.dof_ - 2) if self.dof_ > tuned.LEAST_DOF else 1.0

    def _predictive(self, X: Any) -> "_Student":
        columns, names = self._columns(X)
        blocks = self._features.blocks(columns, names)
        means, variances = np.hstack([linear_moments(b, self._mean, self._root) for _, b in blocks])
        return _Student(means, variances, self.noise_, self.dof_, self._inflation)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        require(self._mean, len(self.features_) + 1)
        require(self._root, len(self._mean), len(self._mean))


@dataclass(frozen=True, eq=False)
class _Student(Normal):
    """The variances are squared scales."""

    dof: float
    inflation: float

    def sd(self, noise: bool = True) -> Array:
        return np.sqrt(self.inflation) * super().sd(noise)

    def interval(self, level: float, noise: bool = True) -> Array:
        return self.means + special.stdtrit(self.dof, tails(level))[:, None] * super().sd(noise)

    def log_density(self, y: Array) -> Array:
        return stats.t.logpdf(y, self.dof, self.means, super().sd())


def linear_moments(X: Array, mean: Array, root: Array) -> tuple[Array, Array]:
    """Of intercept + X @ coef, for coefficients of covariance `root @ root.T`, intercept first."""
    return mean[0] + X @ mean[1:], ((root[0] + X @ root[1:]) ** 2).sum(axis=1)


def coefficient_table(model: Supervised, mean: Array, sd: Array, bounds: Array) -> pl.DataFrame:
    terms = ["intercept", *model.features_]
    return pl.DataFrame(
        {"term": terms, "mean": mean, "sd": sd, "lower": bounds[0], "upper": bounds[1]}
    )
