"""Gaussian approximations to  p(f | y) = N(f | 0, K) prod_i p(y_i | f_i) / evidence.

Each stands a site, exp(shift_i f_i - precision_i f_i^2 / 2), in for a row's likelihood. With g and
h the gradient and negative Hessian of a function of the mean m, they differ in that function:

    Laplace      log p(y_i | m), at the mode       precision = h, shift = g + h m
    variational  E_q log p(y_i | f_i)              the same (Opper and Archambeau, 2009)
    EP           log E_cavity p(y_i | f_i)         both over 1 - h x cavity variance (Minka, 2001)

A space does the linear algebra: over the rows for a kernel (Rasmussen and Williams, 2006,
chapter 3), or over the weights for a linear model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression.sites import Sites
from stickbreak.numerics import cholesky
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, column_squares, to_host

_HALVINGS = 0.5 ** np.arange(30)


@dataclass(frozen=True, eq=False)
class Belief:
    precisions: Array
    shifts: Array
    means: Array
    """Of the latent value of each row."""
    lower: Array
    """The Cholesky factor of the posterior precision, relative to the prior's."""

    @property
    def half_log_det(self) -> float:
        return float(np.log(cholesky.diagonal(self.lower)).sum())

    @property
    def log_normaliser(self) -> float:
        return float(0.5 * self.shifts @ self.means) - self.half_log_det

    @property
    def alpha(self) -> Array:
        """The means are the prior covariance times these."""
        return self.shifts - self.precisions * self.means


class Factors(Protocol):
    @property
    def precisions(self) -> Array: ...

    @property
    def shifts(self) -> Array: ...


class Space(Protocol):
    def condition(self, precisions: Array, shifts: Array) -> Belief:
        """Raises ValueError if the result is not a distribution."""

    def variances(self, belief: Belief) -> Array: ...


@dataclass(frozen=True, eq=False)
class FunctionSpace:
    """f ~ N(0, covariance), which may be singular or lie on a GPU. No precision is negative."""

    covariance: Array

    def condition(self, precisions: Array, shifts: Array) -> Belief:
        precisions = precisions.clip(0)
        roots = np.sqrt(precisions)

        def build() -> Array:
            matrix = _scaled_rows(roots, self.covariance)
            matrix *= beside(roots, matrix)
            cholesky.add_to_diagonal(matrix, 1.0)
            return matrix

        lower = cholesky.factor(build)
        inner = cholesky.solve(lower, roots * self.times(shifts))
        means = self.times(shifts - roots * cholesky.solve(lower, inner, True))
        return Belief(precisions, shifts, means, lower)

    def variances(self, belief: Belief) -> Array:
        scaled = _scaled_rows(np.sqrt(belief.precisions), self.covariance)
        explained = column_squares(cholesky.solve(belief.lower, scaled))
        return (cholesky.diagonal(self.covariance) - explained).clip(0)

    def times(self, vector: Array) -> Array:
        return to_host(self.covariance @ beside(vector, self.covariance))

    def root(self, belief: Belief) -> Array:
        """R, where R'R is the inverse of the covariance plus the factors' variances."""
        return cholesky.solve(belief.lower, np.diag(np.sqrt(belief.precisions)))


def _scaled_rows(factors: Array, matrix: Array) -> Array:
    return beside(factors[:, None], matrix) * matrix


@dataclass(frozen=True, eq=False)
class WeightSpace:
    """f = design @ w, with w ~ N(0, I)."""

    design: Array

    def condition(self, precisions: Array, shifts: Array) -> Belief:
        if precisions.min() < 0:
            precision = (self.design.T * precisions) @ self.design
        else:  # a product with its own transpose takes half the time
            precision = (scaled := self.design * np.sqrt(precisions)[:, None]).T @ scaled
        cholesky.add_to_diagonal(precision, 1.0)
        lower = cholesky.factor(precision.copy)
        return Belief(precisions, shifts, self.design @ self._mean(lower, shifts), lower)

    def variances(self, belief: Belief) -> Array:
        return column_squares(cholesky.solve(belief.lower, self.design.T))

    def posterior(self, belief: Belief) -> tuple[Array, Array]:
        """The mean of the weights, and S, where S S' is their covariance."""
        root = cholesky.solve(belief.lower, np.eye(len(belief.lower)), True)
        return self._mean(belief.lower, belief.shifts), root

    def _mean(self, lower: Array, shifts: Array) -> Array:
        return cholesky.solve(lower, cholesky.solve(lower, shifts @ self.design), True)


@dataclass(frozen=True, eq=False)
class Fit:
    belief: Belief
    log_evidence: float
    trace: list[float]
    """By pass: the log joint (Laplace), the ELBO (variational) or the largest change (EP)."""
    converged: bool


def _first(space: Space, sites: Sites, start: Factors | None) -> Belief:
    zeros = np.zeros(len(sites.y))
    return space.condition(*((zeros, zeros) if start is None else (start.precisions, start.shifts)))


def _towards(space: Space, old: Belief, precisions: Array, shifts: Array, step: float) -> Belief:
    """Part of the way to new factors, or less of it if they would not give a distribution."""
    for part in step * _HALVINGS:
        try:
            return space.condition(
                old.precisions + part * (precisions - old.precisions),
                old.shifts + part * (shifts - old.shifts),
            )
        except ValueError:
            continue
    return old


def laplace(
    space: Space, sites: Sites, start: Factors | None = None, max_iter: int = 200, tol: float = 1e-6
) -> Fit:
    """Newton's method with a line search."""
    belief = _first(space, sites, start)
    f, alpha = belief.means, belief.alpha
    logs, gradients, neg_hessian = sites.at(f)
    trace, converged = [logs.sum() - 0.5 * alpha @ f], False
    while len(trace) <= max_iter and not converged:
        belief = space.condition(neg_hessian.clip(0), gradients + neg_hessian.clip(0) * f)
        for step in _HALVINGS:
            moved = f + step * (belief.means - f)
            moved_alpha = alpha + step * (belief.alpha - alpha)
            logs, gradients, neg_hessian = sites.at(moved)
            if (log_joint := logs.sum() - 0.5 * moved_alpha @ moved) >= trace[-1] - 1e-9:
                break
        f, alpha, converged = moved, moved_alpha, log_joint - trace[-1] < 1e-3 * tol
        trace.append(log_joint)
    belief = _towards(space, belief, neg_hessian, gradients + neg_hessian * f, 1.0)
    return Fit(belief, float(trace[-1] - belief.half_log_det), trace, converged)


def variational(
    space: Space, sites: Sites, start: Factors | None = None, max_iter: int = 500, tol: float = 1e-6
) -> Fit:
    """The best Gaussian, by natural gradient steps that are halved until the ELBO rises."""

    def evaluate(belief: Belief) -> tuple[float, Array, Array]:
        means, variances = belief.means, space.variances(belief)
        logs, gradients, neg_hessian = sites.expected(means, variances)
        factors = belief.shifts @ means - 0.5 * belief.precisions @ (means**2 + variances)
        return (
            logs.sum() + belief.log_normaliser - factors,
            neg_hessian,
            gradients + neg_hessian * means,
        )

    belief = laplace(space, sites, start).belief
    elbo, precisions, shifts = evaluate(belief)
    trace, step, converged = [elbo], 1.0, False
    while len(trace) <= max_iter and not converged:
        moved = _towards(space, belief, precisions, shifts, step)
        found = evaluate(moved)
        converged = abs(found[0] - elbo) < tol * step or step < 1e-6
        if found[0] > elbo:
            belief, (elbo, precisions, shifts) = moved, found
            step = min(1.0, tuned.STEP_GROWTH * step)
            trace.append(elbo)
        else:
            step /= 2
    return Fit(belief, float(elbo), trace, converged)


def expectation_propagation(
    space: Space,
    sites: Sites,
    start: Factors | None = None,
    max_iter: int = 200,
    tol: float = 1e-4,
    groups: int = 1,
) -> Fit:
    """Updates all rows at once, or `groups` of them in turn, with damping if they oscillate.

    With a group for each row, the first pass is assumed-density filtering.
    """
    belief = _first(space, sites, start)
    group_of = np.arange(len(sites.y)) * groups // len(sites.y)
    variances, step, last = space.variances(belief), 1.0, np.zeros(len(sites.y))
    trace: list[float] = []
    while len(trace) < max_iter and not (trace and trace[-1] < tol):
        old_means, old_variances = belief.means, variances
        for group in range(groups):
            precisions, shifts, _ = _matched(sites, belief, variances, group_of == group)
            belief = _towards(space, belief, precisions, shifts, step)
            variances = space.variances(belief)
        scale = np.maximum(variances, 1e-300)
        moved = (belief.means - old_means) / np.sqrt(scale)
        trace.append(max(abs(moved).max(), (abs(variances - old_variances) / scale).max()) / step)
        oscillates = moved @ last < -tuned.OSCILLATION * last @ last
        step *= tuned.DAMPING if oscillates else tuned.UNDAMPING
        step, last = min(max(step, tuned.LEAST_STEP), 1.0), moved
    evidence = belief.log_normaliser + _matched(sites, belief, variances, group_of >= 0)[2]
    return Fit(belief, evidence, trace, bool(trace[-1] < tol))


def _matched(
    sites: Sites, belief: Belief, variances: Array, chosen: Array
) -> tuple[Array, Array, float]:
    """Factors that match the tilted moments of the chosen rows, and the old ones' log scales."""
    precisions, shifts = belief.precisions, belief.shifts
    left = 1 - precisions * variances
    proper = left > 1e-12  # a row whose cavity is no distribution keeps its factor
    left = np.where(proper, left, 1.0)
    cavity_means, cavity_variances = (belief.means - shifts * variances) / left, variances / left
    logs, gradients, neg_hessian = sites.tilted(cavity_means, cavity_variances)
    kept = np.maximum(1 - neg_hessian * cavity_variances, 1e-12)
    exponent = (
        shifts * (2 * cavity_means + shifts * cavity_variances) - precisions * cavity_means**2
    )
    return (
        np.where(chosen & proper, neg_hessian / kept, precisions),
        np.where(chosen & proper, (gradients + neg_hessian * cavity_means) / kept, shifts),
        float((logs - 0.5 * (np.log(left) + exponent * left)).sum()),
    )


ENGINES: dict[str, Callable[..., Fit]] = {
    "ep": expectation_propagation,
    "laplace": laplace,
    "variational": variational,
}
