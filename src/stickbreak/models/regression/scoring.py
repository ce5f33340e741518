"""Fisher scoring of many log hyperparameters, with the average information for the curvature.

    gradient_j = (alpha' dK_j alpha - trace(K^-1 dK_j)) / 2
    information_jk = (dK_j alpha)' K^-1 (dK_k alpha) / 2    (Gilmour, Thompson and Cullis, 1995)

A likelihood that is not normal stands as EP's sites, which take one step with each of these. The
variances of an additive model need only its Gram matrix, and so are learned from every row.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from stickbreak.kernels.learning import Limits
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression.sites import Sites
from stickbreak.numerics import cholesky
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool, give_way
from stickbreak.numerics.special import LOG_TAU

log = logging.getLogger(__name__)

_CHUNK = 1024  # rows of a design, for one thread


@dataclass(frozen=True, eq=False)
class Slope:
    log_evidence: float
    gradient: Array
    information: Array


@dataclass(frozen=True, eq=False)
class Prior:
    """Normal, on log hyperparameters."""

    mean: Array
    precision: Array

    @classmethod
    def pooled(cls, mean: Array, kinds: Array, apart: float, together: float) -> Self:
        """Values of one kind share a shift of deviation `together`, and each has its own."""
        covariance = apart**2 * np.eye(len(mean)) + together**2 * (kinds[:, None] == kinds)
        return cls(mean, np.linalg.inv(covariance))

    def __add__(self, other: Self) -> Self:
        precision = block_diag(self.precision, other.precision)
        return type(self)(np.append(self.mean, other.mean), precision)


NO_PRIOR = Prior(np.zeros(0), np.zeros((0, 0)))
NOISE_PRIOR = Prior(np.array([-1.0]), np.array([[tuned.NOISE_PRIOR_SD**-2]]))


@dataclass(frozen=True, eq=False)
class Summit:
    logs: Array
    spent: float
    """How many of the hyperparameters the rows, and not the prior, have decided."""
    n_iter: int
    converged: bool


def climb(slope: Callable[[Array], Slope], logs: Array, prior: Prior, limits: Limits) -> Summit:
    """Newton's steps, until the next promises under `tol` nats for every few hyperparameters.

    Each value has its own longest step, which shrinks when the value turns back. Once any sites
    or weights have settled, a fall in the objective shrinks them all.
    """
    (max_iter, tol), last = limits, np.zeros(len(logs))
    reach, low = np.full(len(logs), tuned.SCORING_STEP), tuned.LEAST_LOG_VARIANCE
    longest, before = tuned.SCORING_STEP, -np.inf
    for n_iter in range(1, max_iter + 1):
        give_way()
        found, pull = slope(logs), prior.precision @ (logs - prior.mean)
        objective = found.log_evidence - 0.5 * pull @ (logs - prior.mean)
        gradient, hessian = found.gradient - pull, found.information + prior.precision
        gradient[(logs <= low) & (gradient < 0)] = 0
        longest /= 2 if n_iter > tuned.SETTLING_STEPS and objective < before else 1
        step, before = _bounded(hessian, gradient, reach := reach.clip(0, longest)), objective
        reach = np.where(step * last < 0, 0.6 * reach, (1.2 * reach).clip(0, longest))
        last = step = np.maximum(step.clip(-reach, reach), low - logs)
        logs = logs + step
        log.info("learning the kernel: log evidence %.2f", objective)
        if converged := n_iter > 1 and abs(step @ gradient) / 2 < tol * tuned.TOL_SHARE * len(logs):
            break
    spent = np.trace(np.linalg.solve(hessian, found.information))
    return Summit(logs, float(spent), n_iter, bool(converged))


def _bounded(hessian: Array, gradient: Array, reach: Array) -> Array:
    """Newton's step, with more curvature given to each value that would go too far."""
    damping = np.zeros(len(gradient))
    for _ in range(8):
        step = np.linalg.solve(hessian + np.diag(damping), gradient)
        if (excess := np.abs(step) / reach - 1).max() < 0.1:
            break
        damping += excess.clip(0) * (damping + np.minimum(hessian.diagonal(), 0.3))
    return step


@dataclass(frozen=True, eq=False)
class Gram:
    """What rows tell a linear model: the products of `[design, targets]`, times the precisions."""

    products: Array
    log_precisions: float
    n: int

    @classmethod
    def of(cls, design: Array, targets: Array, precisions: Array) -> Self:
        scaled = np.column_stack([design, targets])
        scaled *= np.sqrt(precisions)[:, None]
        return cls(scaled.T @ scaled, float(np.log(precisions).sum()), len(targets))

    def for_targets(self, design: Array, targets: Array) -> Self:
        """With other targets, where every precision is one."""
        products = self.products.copy()
        products[-1] = products[:, -1] = np.append(targets @ design, targets @ targets)
        return replace(self, products=products)

    def __add__(self, other: Self) -> Self:
        logs = self.log_precisions + other.log_precisions
        return type(self)(self.products + other.products, logs, self.n + other.n)


class Weights:
    """The posterior of a linear model's weights, given the log variance of each group of them.

    A further log variance, if there is one, multiplies the noise.
    """

    def __init__(self, gram: Gram, groups: Array, logs: Array) -> None:
        self.gram, self.groups, self.noisy = gram, groups, len(logs) > groups.max() + 1
        self.log_noise = logs[-1] if self.noisy else 0.0
        self.scales = np.exp(logs / 2)[groups]
        factors = np.append(self.scales, 1.0) * np.exp(-self.log_noise / 2)
        products = gram.products * factors * factors[:, None]
        self.lower = cholesky.factor(lambda: products[:-1, :-1] + np.eye(len(groups)))
        whitened = cholesky.solve(self.lower, products[-1, :-1].copy())
        self.standard = cholesky.solve(self.lower, whitened, True)
        self.squares = max(products[-1, -1] - whitened @ whitened, 0.0)
        self.root = cholesky.inverted(self.lower)

    @property
    def mean(self) -> Array:
        return self.scales * self.standard

    @property
    def freedom(self) -> Array:
        """The degrees of freedom of each group."""
        return np.bincount(self.groups, 1 - np.einsum("ij,ij->j", self.root, self.root))

    def slope(self) -> Slope:
        w, n, freedom = self.standard, self.gram.n, self.freedom
        volume = n * (LOG_TAU + self.log_noise) - self.gram.log_precisions
        value = -0.5 * (self.squares + volume) - np.log(self.lower.diagonal()).sum()
        sizes = np.bincount(self.groups, w * w)
        spread = self.root @ (w[:, None] * (self.groups[:, None] == np.arange(len(sizes))))
        gradient, information = sizes - freedom, np.diag(sizes) - spread.T @ spread
        if self.noisy:  # all the derivatives of K sum to K, which gives those of the noise
            across = sizes - information.sum(axis=0)
            gradient = np.append(gradient, self.squares - n - gradient.sum())
            own = max(self.squares - sizes.sum() - across.sum(), 0.0)
            information = np.block([[information, across[:, None]], [across, own]])
        return Slope(value, gradient / 2, information / 2)

    def marginals(self, design: Array) -> Array:
        """Means and variances, shaped (2, row)."""
        spread = cholesky.lower_times(self.root, design * self.scales)
        return np.array([design @ self.mean, np.einsum("ij,ij->i", spread, spread)])


def cavities(marginals: Array, targets: Array, precisions: Array) -> Array:
    """The means and variances that rows would have without their own targets."""
    means, variances = marginals
    left = (1 - precisions * variances).clip(1e-9)
    return np.array([targets - (targets - means) / left, variances.clip(0) / left])


class Working:
    """Normal observations that stand in for a likelihood: EP's sites, as targets and precisions."""

    def __init__(self, sites: Sites, means: Array, variances: Array) -> None:
        self.sites = sites
        self.update(np.array([means, variances]))

    @property
    def targets(self) -> Array:
        return self.shifts / self.precisions

    def update(self, cavity: Array) -> None:
        means, variances = cavity
        self.sites = self.sites.tuned(means, variances)
        self.logs, gradients, neg_hessian = self.sites.tilted(means, variances)
        kept = np.maximum(1 - neg_hessian * variances, 1e-9)
        self.precisions = (neg_hessian / kept).clip(1e-7)
        self.shifts = gradients / kept + self.precisions * means


def in_chunks(n: int) -> list[slice]:
    return [slice(top, top + _CHUNK) for top in range(0, n, _CHUNK)]


def by_chunks(answer: Callable[[Array], Array], X: Array, pool: Pool) -> Array:
    """The answers for some rows at a time, joined along their last axis."""
    return np.hstack(list(pool.map(answer, [X[rows] for rows in in_chunks(len(X))])))


def normal_variances(
    gram: Gram, groups: Array, logs: Array, prior: Prior, limits: Limits
) -> tuple[Summit, Weights]:
    found = climb(lambda logs: Weights(gram, groups, logs).slope(), logs, prior, limits)
    return found, Weights(gram, groups, found.logs)


def latent_variances(
    design: Array,
    working: Working,
    groups: Array,
    logs: Array,
    prior: Prior,
    limits: Limits,
    pool: Pool,
) -> tuple[Summit, Weights]:
    """The same for sites, which `working` takes in turn with the variances."""
    chunks = in_chunks(len(design))
    for _ in range(tuned.SITE_PASSES):
        targets, precisions = working.targets, working.precisions
        parts = [(design[rows], targets[rows], precisions[rows]) for rows in chunks]
        grams = pool.map(lambda part: Gram.of(*part), parts)
        brief = min(limits[0], 2), limits[1]
        found, weights = normal_variances(sum(grams, next(grams)), groups, logs, prior, brief)
        marginals = np.hstack(list(pool.map(weights.marginals, [part[0] for part in parts])))
        before, logs = working.logs.mean(), found.logs
        working.update(cavities(marginals, targets, precisions))
        if found.converged and abs(working.logs.mean() - before) < tuned.SITE_TOL:
            break
    return found, weights
