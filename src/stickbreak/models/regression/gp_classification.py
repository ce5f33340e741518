"""Gaussian process classification (Rasmussen and Williams, 2006, chapter 3 and section 5.5).

    f ~ GaussianProcess(0, kernel),  P(class) = link(f(x))

With sites of variances S, the gradient of the log evidence is
trace((alpha alpha' - (K + S)^-1) dK) / 2. Laplace's method adds a term for the moving mode.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from stickbreak.engine.diagnostics import stop_reason
from stickbreak.kernels import Constant, Matern
from stickbreak.kernels.base import Kernel
from stickbreak.kernels.heuristics import Hints, spreads
from stickbreak.kernels.learning import Limits, Optimum, Search, starting_points
from stickbreak.models.regression import dense, latent, relevance
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression.approximations import (
    ENGINES,
    Belief,
    Fit,
    FunctionSpace,
    laplace,
)
from stickbreak.models.regression.base import (
    LINKS,
    Classifier,
    Supervised,
    check_draws,
    checked_kernel,
)
from stickbreak.models.regression.latent import MOST_ROWS, Latent
from stickbreak.models.regression.relevance import Pilots
from stickbreak.models.regression.repeats import originals, sources
from stickbreak.models.regression.scoring import Summit
from stickbreak.models.regression.sites import Sites
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.cholesky import normal_draws
from stickbreak.numerics.devices import HOST, Device, choose_device, to_host
from stickbreak.numerics.pool import Pool


@dataclass(eq=False, repr=False)
class GPClassifier(Classifier):
    """Classification with a Gaussian process. Of three or more classes, each has its own.

    Parameters
    ----------
    kernel : Kernel, optional
        Left out, a curve for each column, with their interactions.
    inference : {"ep", "laplace", "variational"}
    link : {"probit", "logit"}
    max_iter : int
    tol : float
        Learning stops when a step gains, and the next promises, fewer nats than this.
    random_state : int or generator, optional
        Chooses the rows that the kernel is learned on, and the inducing rows.
    n_jobs : int, optional
    device : {"cuda", "cpu"}, optional
        Where the Cholesky solver runs. Left out, where `X` lies.

    Attributes
    ----------
    kernels_ : list of Kernel
        One for two classes, which is also `kernel_`, else one for each class.
    log_evidence_ : float
        Of three or more classes, the sum over each against the rest.
    copies_ : array
        The numbers of the rows that were left out, as they repeat another and its class.
    solver_ : {"cholesky", "inducing-points"}
        The latter beyond 700 rows or, with a `kernel` or on a GPU, 2,500.
    stop_reason_ : {"converged", "max_iter"}
    """

    _saved = (*Supervised._saved, "classes_", "solver_", "copies_", "_functions")

    kernel: Kernel | None = None
    _: KW_ONLY
    inference: str = "ep"
    link: str = "probit"
    max_iter: int = 200
    tol: float = 0.02
    random_state: Any = None
    n_jobs: int | None = None
    device: str | None = None

    def fit(self, X: Any, y: Any) -> Self:
        with self._fitting() as pool:
            limits = whole("max_iter", self.max_iter), positive("tol", self.tol)
            for name, known in ("inference", list(ENGINES)), ("link", list(LINKS)):
                if getattr(self, name) not in known:
                    raise ValueError(f"{name} must be one of {known}, got {getattr(self, name)!r}")
            kernel = checked_kernel(self.kernel, Matern() + Constant())
            device = choose_device(self.device, X)
            pool = pool if device is HOST else Pool()
            X, y, rows = self._training(X, y)
            if len(y) > MOST_ROWS:
                raise ValueError(
                    f"a Gaussian process classifier takes up to {MOST_ROWS:,} "
                    f"rows, not {len(y):,}: use a sample of them, or a linear model"
                )
            labels, engine = self._labels(y), ENGINES[self.inference]
            layout, kept = self._layout, originals(X, labels)
            if self.kernel is None:
                kept = kept[np.unique(sources(X[kept], labels[kept], layout.owners))]
            order, self.copies_ = self._rng().permutation(kept), np.delete(rows, kept)
            X, targets = X[order], self._signs(labels[order])
            inner = pool if len(targets) == 1 else Pool()  # else the classes have the threads
            pilots = Pilots(X, layout, limits, inner) if self.kernel is None else None

            def one(signs: Array) -> tuple[Optimum | Summit, latent.Posterior]:
                sites = LINKS[self.link](signs)
                if pilots is None:
                    found = learn(kernel, X, sites, engine, limits, device)
                    return found, latent.posterior(found.kernel, X, sites, engine, inner, device)
                pilot, _ = pilots.latent(sites)
                learned = relevance.learn(X, sites, pilot, layout, limits, inner)
                return learned.summit, latent.tabular_posterior(
                    learned, X, pilot.working(X, sites), engine, limits, inner, device
                )

            optima, posteriors = zip(*pool.map(one, targets), strict=True)
            self._functions = tuple(each.function for each in posteriors)
            fits, exact = [each.fit for each in posteriors], isinstance(self._functions[0], Latent)
            self.solver_ = "cholesky" if exact else "inducing-points"
            self.log_evidence_ = sum(fit.log_evidence for fit in fits)
            self.n_iter_ = max(found.n_iter for found in optima)
            settled = all(fit.converged for fit in fits)
            advice = "raise max_iter" if settled else "try another inference"
            self.stop_reason_ = stop_reason(
                settled and all(found.converged for found in optima), advice
            )
        return self

    @property
    def _rows_held(self) -> str | None:
        return f"{len(self._functions[0].rows):,} training rows"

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
        super()._restore({"copies_": None} | fitted)
        widths = [function.rows.shape[1] for function in self._functions]
        if widths != [len(self.features_)] * len(self._signs(np.zeros(0))):
            raise ValueError("the shapes of the functions do not match the features and classes")


class Evidence:
    """An engine's log evidence and its gradient. Each call starts from the last one's factors."""

    def __init__(
        self, X: Array, sites: Sites, engine: Callable[..., Fit], device: Device = HOST
    ) -> None:
        self.X, self.sites, self.engine, self.device = X, sites, engine, device
        self.belief: Belief | None = None

    def __call__(self, kernel: Kernel) -> tuple[float, Array]:
        space = FunctionSpace(self.device.put(kernel(self.X)))
        fit = self.engine(space, self.sites, self.belief)
        self.belief, alpha = fit.belief, fit.belief.alpha
        root = space.root(fit.belief)
        precision = root.T @ root
        weights = np.outer(alpha, alpha) - precision
        if self.engine is laplace:  # its evidence is not stationary in the mode, which moves too
            slopes = 0.5 * space.variances(fit.belief) * self.sites.third(fit.belief.means)
            extra = np.outer(slopes - precision @ space.times(slopes), alpha)
            weights += extra + extra.T
        gradient = dense.kernel_gradient(
            kernel, self.X, lambda top, end: weights[top:end, :end].copy()
        )
        return fit.log_evidence, gradient


def learn(
    kernel: Kernel,
    X: Array,
    sites: Sites,
    engine: Callable[..., Fit],
    limits: Limits,
    device: Device = HOST,
) -> Optimum:
    """On some of the rows, which are in random order, with a rare class kept among them."""
    hints = Hints(X, sites.y, spreads(X), tuned.LATENT_VARIANCE)
    search = Search(kernel.started(hints), hints.spreads)
    if not search.free.any():
        return Optimum(search.first, np.nan, 0, True)
    rank = np.where(sites.y > 0, np.cumsum(sites.y > 0), np.cumsum(sites.y < 0))
    rows = np.argsort(rank > tuned.RARE_CLASS_ROWS, kind="stable")[: tuned.LEARNING_ROWS]
    evidence = Evidence(X[rows], type(sites)(sites.y[rows]), engine, device)
    start = max(starting_points(kernel, hints), key=lambda start: evidence(start)[0])
    return search.maximise(evidence, start, limits)
