"""Gaussian process classification: P(class) = link(f(x)), with f drawn from a kernel."""

from typing import Any, Self

import numpy as np

from stickbreak.estimators.gp_regressor import check_draws, checked_kernel
from stickbreak.estimators.stopping import stop_reason
from stickbreak.estimators.supervised import LINKS, Classifier, Supervised
from stickbreak.kernels import Constant, Kernel, Matern
from stickbreak.latent import classification
from stickbreak.latent.engines import ENGINES
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.cholesky import normal_draws
from stickbreak.numerics.devices import HOST, choose_device, to_host
from stickbreak.numerics.pool import Pool


class GPClassifier(Classifier):
    """Classification with a Gaussian process. Of three or more classes, each has its own.

    Parameters
    ----------
    kernel : Kernel, optional
        Left out, `Matern() + Constant()`, with a length scale for each column.
    inference : {"ep", "laplace", "variational"}
    link : {"probit", "logit"}
    max_iter : int
    tol : float
        Learning stops when a step gains, and the next promises, fewer nats than this.
    random_state : int or generator, optional
        Chooses the rows that the kernel is learned on, beyond 700, and the inducing rows.
    n_jobs : int, optional
    device : {"cuda", "cpu"}, optional
        Where the Cholesky solver runs. Left out, where `X` lies.

    Attributes
    ----------
    kernels_ : list of Kernel
        One for two classes, which is also `kernel_`, else one for each class.
    log_evidence_ : float
        Of three or more classes, the sum over each against the rest.
    solver_ : {"cholesky", "inducing-points"}
        The latter beyond 2,500 rows.
    stop_reason_ : {"converged", "max_iter"}
    """

    _saved = (*Supervised._saved, "classes_", "solver_", "_functions")

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        inference: str = "ep",
        link: str = "probit",
        max_iter: int = 200,
        tol: float = 0.02,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.kernel = kernel
        self.inference = inference
        self.link = link
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        with self._fitting() as pool:
            limits = whole("max_iter", self.max_iter), positive("tol", self.tol)
            for name, known in ("inference", list(ENGINES)), ("link", list(LINKS)):
                if getattr(self, name) not in known:
                    raise ValueError(f"{name} must be one of {known}, got {getattr(self, name)!r}")
            kernel = checked_kernel(self.kernel, Matern() + Constant())
            device = choose_device(self.device, X)
            pool = pool if device is HOST else Pool()
            X, y = self._training(X, y)
            if len(y) > classification.MOST_ROWS:
                raise ValueError(
                    f"a Gaussian process classifier takes up to {classification.MOST_ROWS:,} "
                    f"rows, not {len(y):,}: use a sample of them, or a linear model"
                )
            order, engine = self._rng().permutation(len(y)), ENGINES[self.inference]
            X, labels = X[order], self._labels(y)[order]

            def one(signs: Array) -> Any:
                sites = LINKS[self.link](signs)
                climb = classification.learn(kernel, X, sites, engine, limits, device)
                return climb, *classification.posterior(climb.kernel, X, sites, engine, device)

            climbs, self._functions, fits = zip(*pool.map(one, self._signs(labels)), strict=True)
            exact = len(self._functions[0].rows) == len(y)
            self.solver_ = "cholesky" if exact else "inducing-points"
            self.log_evidence_ = sum(fit.log_evidence for fit in fits)
            self.n_iter_ = max(climb.n_iter for climb in climbs)
            settled = all(fit.converged for fit in fits)
            advice = "raise max_iter" if settled else "try another inference"
            self.stop_reason_ = stop_reason(
                settled and all(climb.converged for climb in climbs), advice
            )
        return self

    @property
    def kernels_(self) -> list[Kernel]:
        return [function.kernel for function in self._functions]

    @property
    def kernel_(self) -> Kernel:
        if len(self._functions) > 1:
            raise AttributeError("each class has its own kernel: see kernels_")
        return self.kernels_[0]

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = None) -> Array:
        """Posterior draws of the probabilities, shaped (row, class, sample)."""
        check_draws(X := to_host(X), n_samples)
        X, rng = self._inputs(X), np.random.default_rng(random_state)
        joints = (function.joint(X) for function in self._functions)
        f = [means[:, None] + normal_draws(spread, n_samples, rng) for means, spread in joints]
        chances = LINKS[self.link].link(np.stack(f if len(f) > 1 else [-f[0], f[0]], axis=1))
        return chances.clip(1e-300) / chances.clip(1e-300).sum(axis=1, keepdims=True)

    def _latent(self, X: Array) -> Array:
        def some(rows: Array) -> Array:
            return np.stack([function.marginals(rows) for function in self._functions], axis=2)

        with self._pool() as pool:
            return np.concatenate(list(pool.map(some, np.array_split(X, 1 + len(X) // 512))), 1)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        widths = [function.rows.shape[1] for function in self._functions]
        if widths != [len(self.features_)] * len(self._signs(np.zeros(0))):
            raise ValueError("the shapes of the functions do not match the features and classes")
