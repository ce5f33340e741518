"""Gaussian process regression (Rasmussen and Williams, 2006).

    f ~ GaussianProcess(0, kernel),  y ~ Normal(mean + f(x), noise)

The hyperparameters maximise the log evidence, which a solver gives with its gradient. Where nothing
is stated, `choice` picks the kernel and the likelihood.
"""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from stickbreak.base.targets import Scored
from stickbreak.engine.diagnostics import stop_reason
from stickbreak.kernels import Matern, Noise, Start
from stickbreak.kernels.base import Kernel
from stickbreak.models.regression import choice, dense, solvers
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression.base import (
    Supervised,
    check_draws,
    checked_kernel,
    numeric_target,
)
from stickbreak.models.regression.choice import Chosen
from stickbreak.models.regression.counts import CountScatter
from stickbreak.models.regression.inducing import Projected
from stickbreak.models.regression.latent import Latent
from stickbreak.models.regression.noise import Normal, Predictive, Scatter
from stickbreak.models.regression.outliers import gross_outliers
from stickbreak.models.regression.repeats import originals, share_noise, sources
from stickbreak.models.regression.solvers import Problem, Solved
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.cholesky import normal_draws
from stickbreak.numerics.devices import HOST, choose_device, to_host
from stickbreak.persistence.archive import require

LIKELIHOODS = ["auto", "gaussian"]
_LATER = ("_noises", "_function", "_scatter", "copies_")  # saved attributes that format 1 lacks


@dataclass(eq=False, repr=False)
class GPRegressor(Scored, RegressorMixin, Supervised):
    """Regression with a Gaussian process, whose hyperparameters maximise the evidence.

    Parameters
    ----------
    kernel : Kernel, optional
        From `stickbreak.kernels`. Left out, it suits the columns: `Matern()` for one number, a
        trend and seasons for one date, and for more a curve for each, with their interactions.
    noise : float or kernels.Start, optional
        The variance of the noise, or 0. Left out, it is learned, unless `kernel` has a `Noise`.
    mean : float, optional
        The prior mean. Left out, that of `y`.
    likelihood : {"auto", "gaussian"}
        "auto" chooses a warp of `y` or counts, heavy tails and a spread that varies, unless
        `kernel`, `noise` or `mean` is stated. "gaussian" keeps to normal noise of one variance.
    solver : {"auto", "cholesky", "state-space", "vecchia", "inducing-points"}
        "auto" takes the state-space form for one Matern kernel on one column, else a Cholesky
        factor up to 4,000 rows, or 20,000 on a GPU, and the Vecchia approximation beyond. With no
        `kernel`, over 2,000 rows of several columns take inducing points where those suffice.
    max_iter : int
    tol : float
        Learning stops when a step gains, and the next promises, fewer nats than this.
    random_state : int or generator, optional
        Orders the rows, for learning from some of them and for the approximations.
    n_jobs : int, optional
    device : {"cuda", "cpu"}, optional
        Where the Cholesky solver runs. Left out, where `X` lies.

    Attributes
    ----------
    kernel_ : Kernel
        With the learned values, in the units of the data, and the noise. Under a warp, it and
        `noise_` and `mean_` are of the warped target, and for counts of the log mean.
    likelihood_ : str
        What was chosen, in words.
    noise_, mean_, log_evidence_ : float
    outliers_ : array
        The numbers of the rows with a wild target and so no weight. None, if `noise` is stated.
    copies_ : array
        The numbers of the rows that were left out, as they repeat another and its noise.
    solver_ : str
    stop_reason_ : {"converged", "max_iter"}
    """

    _saved = (*Supervised._saved, "kernel_", "mean_", "solver_", "outliers_", "_X", "_y", *_LATER)

    kernel: Kernel | None = None
    _: KW_ONLY
    noise: Any = None
    mean: float | None = None
    likelihood: str = "auto"
    solver: str = "auto"
    max_iter: int = 200
    tol: float = 0.02
    random_state: Any = None
    n_jobs: int | None = None
    device: str | None = None

    def fit(self, X: Any, y: Any) -> Self:
        with self._fitting() as pool:
            limits = whole("max_iter", self.max_iter), positive("tol", self.tol)
            if self.likelihood not in LIKELIHOODS:
                raise ValueError(
                    f"likelihood must be one of {LIKELIHOODS}, got {self.likelihood!r}"
                )
            kernel, device = self._kernel(), choose_device(self.device, X)
            device = device if kernel.portable else HOST
            X, y, rows = self._training(X, y)
            solvers.choose_solver(self.solver, kernel, len(X), X.shape[1], device)
            y, learned = numeric_target(y), _has_learned_noise(kernel)
            tame = self._tame(X, y, rows, learned)
            problem = Problem(X, y, tame, self.solver, limits, pool, device)
            if learned:
                kept, found = self._fit_without_copies(problem, kernel)
            else:
                kept = self._rng().permutation(len(y))
                found = self._fit(problem.at_rows(kept), kernel)
            self.copies_, self.stop_reason_ = np.delete(rows, kept), stop_reason(found.converged)
        return self

    def _fit_without_copies(self, problem: Problem, kernel: Kernel) -> tuple[Array, Chosen]:
        """With the rows that were kept. Copies would shrink a learned noise to nothing."""
        X, y, kept = problem.X, problem.y, originals(problem.X, problem.y)
        firsts = kept[sources(X[kept], y[kept], self._layout.owners)]
        kept, firsts = np.array([kept, firsts])[:, self._rng().permutation(len(kept))]
        if (suspects := firsts != kept).any():
            found = self._fit(problem.at_rows(kept[~suspects]), kernel)
            pairs = np.array([kept, firsts])[:, suspects][:, : tuned.ASKED_ROWS]
            fitted = (self._given(X[p], *self._solver.predict(X[p], problem.pool)) for p in pairs)
            if share_noise(*(y[pairs] - [each.mean() for each in fitted])):
                return kept[~suspects], found
        return kept, self._fit(problem.at_rows(kept), kernel)

    def _fit(self, problem: Problem, kernel: Kernel) -> Chosen:
        unstated = self.kernel is None and self.noise is None and self.mean is None
        if unstated and np.ptp(problem.y[problem.tame]):
            found = choice.fit(problem, self._layout, self.likelihood == "gaussian")
        else:
            found = self._stated(problem, kernel)
        solved = self._solved = found.solved
        self.log_evidence_ = float(solved.log_evidence(problem.pool))
        self.kernel_, self.solver_, self.mean_ = solved.kernel, solved.name, found.mean
        kept = slice(0 if solved.name == "inducing-points" else None)
        self._X, self._y, self._function = solved.X[kept], solved.y[kept], solved.function
        self._noises = None if solved.noises is None else solved.noises[kept]
        self._scatter, self.n_iter_ = found.scatter, found.n_iter
        return found

    def _stated(self, problem: Problem, kernel: Kernel) -> Chosen:
        mean = float(problem.y[problem.tame].mean() if self.mean is None else self.mean)
        if not np.isfinite(mean):
            raise ValueError(f"mean must be a finite number, got {self.mean!r}")
        problem = replace(problem, y=problem.y - mean)
        found = solvers.learn(problem, kernel)
        return Chosen(
            solvers.solve(problem, found.kernel), mean, None, found.n_iter, found.converged
        )

    def _tame(self, X: Array, y: Array, rows: Array, screened: bool) -> Array:
        """A mask of the rows that are no gross outliers, which would swell a learned noise."""
        tame = np.ones(len(y), bool)
        if screened:
            tame[gross_outliers(X, y)] = False
        self.outliers_ = rows[~tame]
        if len(self.outliers_):
            warnings.warn(
                f"{len(self.outliers_)} of {len(y):,} rows have next to no weight, for a target "
                f"far beyond all others, such as {y[~tame][0]:g} at row {self.outliers_[0]}: "
                "state the noise to weigh every row alike",
                stacklevel=3,
            )
        return tame

    @property
    def _rows_held(self) -> str | None:
        if self._function is not None and not len(self._y):
            return f"{len(self._function.rows):,} training rows"
        return f"{len(self._y):,} training rows and their targets"

    @property
    def likelihood_(self) -> str:
        return self._scatter.name if self._scatter else "normal"

    @property
    def noise_(self) -> float:
        return self.kernel_.white

    def predict(self, X: Any, return_std: bool = False, noise: bool = True) -> Any:
        """The posterior mean and, if asked, the standard deviation of a new `y`.

        With `noise=False`, the standard deviation is that of the function.
        """
        check_is_fitted(self)
        if not (return_std or self._scatter) and isinstance(self._solver, dense.Dense):
            with self._pool() as pool:
                return self._solver.means(self._inputs(X), pool) + self.mean_
        found = self._predictive(X)
        return (found.mean(), found.sd(noise)) if return_std else found.mean()

    def _predictive(self, X: Any) -> Predictive:
        X = self._inputs(X)
        with self._pool() as pool:
            return self._given(X, *self._solver.predict(X, pool))

    def _given(self, X: Array, means: Array, variances: Array) -> Predictive:
        """From the posterior of the latent values."""
        means, variances = means + self.mean_, variances.clip(0)
        if self._scatter:
            return self._scatter.given(X, means, variances)
        return Normal(means, variances, self.noise_)

    def predict_interval(self, X: Any, level: float = 0.9, noise: bool = True) -> Array:
        """Lower and upper bounds on a new `y`, or on the function, shaped (2, row)."""
        return self._predictive(X).interval(level, noise)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = None, noise: bool = False
    ) -> Array:
        """Functions drawn from the posterior, or before `fit` from the prior: (row, sample)."""
        check_draws(X := to_host(X), n_samples)
        rng = np.random.default_rng(random_state)
        if not hasattr(self, "kernel_"):
            kernel = self._kernel().settled(np.size(X) // len(X))
            covariance = kernel(X) if noise else kernel(X, X)
            return (self.mean or 0.0) + normal_draws(covariance, n_samples, rng)
        means, covariance = self._solver.joint(X := self._inputs(X))
        f = (means + self.mean_)[:, None] + normal_draws(covariance, n_samples, rng)
        return self._given(X, means, covariance.diagonal()).draws(f, noise, rng)

    def _kernel(self) -> Kernel:
        kernel = checked_kernel(self.kernel, Matern())
        noisy = any(isinstance(leaf, Noise) for leaf in kernel.leaves())
        if self.noise == 0 or (self.noise is None and noisy):
            return kernel
        return kernel + Noise(self.noise)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(dict.fromkeys(_LATER) | fitted)
        require(self._X, len(self._y), len(self.features_))
        require(self._y, len(self._X))
        self.kernel_ = self.kernel_.settled(self._X.shape[1])
        self.solver_ = solvers.choose_solver(self.solver_, self.kernel_, *self._X.shape)
        if self._noises is not None:
            require(self._noises, len(self._y), positive=True)
        if not (
            isinstance(self._scatter, Scatter | CountScatter | None)
            and isinstance(self._function, Projected | Latent | None)
            and (
                self._function.rows.shape[1] == self._X.shape[1] if self._function else len(self._y)
            )
        ):
            raise ValueError("the posterior does not match the features")
        self.mean_ = float(self.mean_)
        if np.abs(self._X).max(initial=0) > 1e150:  # distances would overflow
            raise ValueError("a number is out of range")

    @cached_property
    def _solved(self) -> Solved:
        """A model that was loaded or unpickled makes its own on first use, on the host."""
        return Solved(self.solver_, self.kernel_, self._X, self._y, self._noises, self._function)

    @property
    def _solver(self) -> solvers.Solver:
        return self._solved.solver

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_solved"}


def _has_learned_noise(kernel: Kernel) -> bool:
    noises = (leaf.variance for leaf in kernel.leaves() if isinstance(leaf, Noise))
    return any(isinstance(noise, Start | None) for noise in noises)
