"""The posterior under a likelihood that is not normal (Rasmussen and Williams, 2006, ch. 3)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stickbreak.kernels.base import Kernel
from stickbreak.kernels.learning import Limits
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression import inducing, scoring
from stickbreak.models.regression.approximations import (
    Belief,
    Fit,
    FunctionSpace,
    WeightSpace,
    expectation_propagation,
)
from stickbreak.models.regression.inducing import Projected, Span
from stickbreak.models.regression.relevance import Learned
from stickbreak.models.regression.scoring import Working
from stickbreak.models.regression.sites import Blurred, Sites
from stickbreak.numerics import cholesky
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import HOST, Device
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require, serializable

MOST_ROWS = 50_000


@serializable("latent function")
@dataclass(frozen=True, eq=False)
class Latent:
    """For covariances k to `rows`, the mean is `weights @ k`; the variance loses |root @ k|^2."""

    kernel: Kernel
    rows: Array
    weights: Array
    root: Array

    def check(self) -> None:
        n, width = self.rows.shape
        require(self.rows, n, width)
        require(self.weights, n)
        require(self.root, n, n)
        self.kernel.settled(width)

    def marginals(self, X: Array) -> Array:
        cross = self.kernel.cross(self.rows, X)
        explained = ((self.root @ cross) ** 2).sum(axis=0)
        variances = self.kernel.diagonal(X) + self.kernel.white - explained
        return np.array([self.weights @ cross, variances.clip(0)])

    def predict(self, X: Array, pool: Pool) -> Array:
        return scoring.by_chunks(self.marginals, X, pool)

    def joint(self, X: Array) -> tuple[Array, Array]:
        cross = self.kernel.cross(self.rows, X)
        projected = self.root @ cross
        return self.weights @ cross, self.kernel(X) - projected.T @ projected


@dataclass(frozen=True, eq=False)
class Posterior:
    function: Latent | Projected
    fit: Fit


def posterior(
    kernel: Kernel,
    X: Array,
    sites: Sites,
    engine: Callable[..., Fit],
    pool: Pool,
    device: Device = HOST,
) -> Posterior:
    """For any kernel: over all the rows or, for many, over the span of some."""
    if len(X) <= tuned.CLASSIFIER_DENSE_ROWS:
        return _exact(kernel, X, lambda space: engine(space, sites), device)
    span, _ = Span.chosen(kernel, X, np.ones(len(X)), tuned.INDUCING_ROWS, 0.0)
    design, left = _features(span, X, pool)
    fit = engine(WeightSpace(design), Blurred(sites.y, sites, left + kernel.white))
    return Posterior(_projected(span, design, fit.belief), fit)


def tabular_posterior(
    learned: Learned,
    X: Array,
    working: Working,
    engine: Callable[..., Fit],
    limits: Limits,
    pool: Pool,
    device: Device = HOST,
) -> Posterior:
    """The same, from the sites of an additive model, and with only the inducing rows it needs."""
    kernel, sites = learned.kernel, working.sites
    tol = {"tol": tuned.EP_TOL} if engine is expectation_propagation else {}
    if len(X) <= (tuned.TABULAR_DENSE_ROWS if device is HOST else tuned.CLASSIFIER_DENSE_ROWS):
        return _exact(kernel, X, lambda space: engine(space, sites, working, **tol), device)
    most = inducing.affordable(len(X), tuned.LATENT_ROOTS)
    span, _ = Span.chosen(kernel, X, working.precisions, most)
    design, left = _features(span, X, pool)
    working.sites = Blurred(sites.y, sites, left)
    groups, prior = inducing.relearning(span, learned)
    _, weights = scoring.latent_variances(
        design, working, groups, 0 * prior.mean, prior, limits, pool
    )
    design *= weights.scales
    blurred = Blurred(sites.y, working.sites.sites, left * weights.scales[-1] ** 2)
    fit = engine(WeightSpace(design), blurred, working, **tol)
    return Posterior(_projected(inducing.relearned(span, weights), design, fit.belief), fit)


def _exact(
    kernel: Kernel, X: Array, infer: Callable[[FunctionSpace], Fit], device: Device
) -> Posterior:
    fit = infer(space := FunctionSpace(device.put(kernel(X))))
    return Posterior(Latent(kernel, X, fit.belief.alpha, space.root(fit.belief)), fit)


def left_out(found: Posterior, X: Array, pool: Pool) -> Array:
    """The latent mean and variance that each of the first rows would have without its target."""
    belief, function = found.fit.belief, found.function
    precisions, shifts = belief.precisions[: len(X)].clip(1e-12), belief.shifts[: len(X)]
    if isinstance(function, Latent):
        return scoring.cavities(function.marginals(X), shifts / precisions, precisions)
    return function.left_out(X, shifts / precisions, lambda _: precisions, pool)


def _features(span: Span, X: Array, pool: Pool) -> tuple[Array, Array]:
    design, left = np.empty((len(X), span.size)), np.empty(len(X))
    chunks = scoring.in_chunks(len(X))
    for rows, found in zip(chunks, pool.map(span.features, [X[c] for c in chunks]), strict=True):
        design[rows], left[rows] = found
    return design, left


def _projected(span: Span, design: Array, belief: Belief) -> Projected:
    root = cholesky.inverted(belief.lower)
    return Projected(span, root @ (belief.shifts @ design) @ root, root)
