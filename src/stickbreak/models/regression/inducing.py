"""The posterior over the functions that some inducing rows span (Snelson and Ghahramani, 2006).

What they leave of a row's prior variance counts as noise on that row, in the fit as in predictions.
Were it left out of the fit alone, every probability would be drawn towards a half. The additive
terms of a `Tabular` kernel are kept exactly, and their variances are learned again from every row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from stickbreak.kernels.base import Kernel
from stickbreak.kernels.learning import Limits
from stickbreak.kernels.tabular import tabular_part
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression import scoring
from stickbreak.models.regression.relevance import Learned, variance_prior
from stickbreak.models.regression.scoring import Gram, Prior, Weights
from stickbreak.numerics import cholesky
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require, serializable


@serializable("inducing rows")
@dataclass(frozen=True, eq=False)
class Span:
    """Features whose dot products are the kernel, as far as the `rows` show it."""

    kernel: Kernel
    rows: Array

    def check(self) -> None:
        require(self.rows, *self.rows.shape)
        self.kernel.settled(self.rows.shape[1])

    @classmethod
    def chosen(
        cls,
        kernel: Kernel,
        X: Array,
        precisions: Array,
        most: int,
        enough: float = tuned.UNEXPLAINED,
    ) -> tuple[Self, float]:
        """Rows drawn in rounds, by their unexplained variance over their noise, and its mean.

        That is the randomly pivoted Cholesky factor (Chen, Epperly, Tropp and Webber, 2025).
        """
        X, precisions = X[: tuned.CANDIDATE_ROWS], precisions[: tuned.CANDIDATE_ROWS]
        inner, points = cls(kernel, X)._parts(X)
        left, factor = inner.diagonal(points), np.empty((most, len(X)))
        least, chosen = 1e-7 * left.max(), list[int]()
        while len(chosen) < most:
            mass = np.cumsum(left * precisions)
            if chosen and mass[-1] < enough * len(X):
                break
            count = min(tuned.PIVOT_ROUND, 1 + most // tuned.LEAST_ROUNDS, most - len(chosen))
            done = factor[: len(chosen)]
            drawn = np.unique(np.searchsorted(mass, mass[-1] * (np.arange(count) + 0.5) / count))
            rest = inner.cross(points[drawn], points) - done[:, drawn].T @ done
            lower, pivots, rank, _ = lapack.dpstrf(rest[:, drawn], tol=least, lower=1)
            if not rank or rest[:, drawn].max() < least:
                break
            new = cholesky.solve(np.tril(lower[:rank, :rank]), rest[pivots[:rank] - 1])
            factor[len(chosen) : len(chosen) + rank] = new
            chosen += drawn[pivots[:rank] - 1].tolist()
            left = (left - np.einsum("ij,ij->j", new, new)).clip(0)
        return cls(kernel, X[chosen or [0]]), float(np.mean(left * precisions))

    @property
    def size(self) -> int:
        table = tabular_part(self.kernel)
        return len(self.rows) + (len(table.terms.sources) if table else 0)

    def features(self, X: Array) -> tuple[Array, Array]:
        """Any additive terms come first. With the prior variance that they all leave out."""
        (inner, points), (own, whiten) = self._parts(X), self._whitening
        spanned = cholesky.lower_times(whiten, inner.cross(points, own))
        left = (inner.diagonal(points) - np.einsum("ij,ij->i", spanned, spanned)).clip(0)
        table = tabular_part(self.kernel)
        return np.hstack([table.terms(X), spanned]) if table else spanned, left

    def _parts(self, X: Array) -> tuple[Kernel, Array]:
        table = tabular_part(self.kernel)
        return (table.inner, table.points(X)) if table else (self.kernel, X)

    @cached_property
    def _whitening(self) -> tuple[Array, Array]:
        inner, own = self._parts(self.rows)
        covariance = inner.cross(own, own)
        cholesky.add_to_diagonal(covariance, 1e-8 * covariance.diagonal().max() + 1e-300)
        return own, cholesky.inverted(cholesky.factor(covariance.copy))


@serializable("inducing posterior")
@dataclass(frozen=True, eq=False)
class Projected:
    """The weights of the features have this `mean`, and the covariance `root.T @ root`."""

    span: Span
    mean: Array
    root: Array
    """Lower triangular."""

    def check(self) -> None:
        require(self.mean, self.span.size)
        require(self.root, self.span.size, self.span.size)

    @property
    def kernel(self) -> Kernel:
        return self.span.kernel

    @property
    def rows(self) -> Array:
        return self.span.rows

    def marginals(self, X: Array) -> Array:
        means, variances, left = self._spanned(X)
        return np.array([means, variances + left])

    def left_out(
        self, X: Array, targets: Array, precisions: Callable[[Array], Array], pool: Pool
    ) -> Array:
        """`marginals` of fitted rows without their targets, whose precisions follow from `left`."""
        found = scoring.by_chunks(self._spanned, X, pool)
        cavity = scoring.cavities(found[:2], targets, precisions(left := found[2]))
        cavity[1] += left
        return cavity

    def _spanned(self, X: Array) -> Array:
        design, left = self.span.features(X)
        means, spread = design @ self.mean, cholesky.lower_times(self.root, design)
        return np.array([means, np.einsum("ij,ij->i", spread, spread), left])

    def predict(self, X: Array, pool: Pool) -> Array:
        return scoring.by_chunks(self.marginals, X, pool)

    def joint(self, X: Array) -> tuple[Array, Array]:
        design, _ = self.span.features(X)
        spread = design @ self.root.T
        return design @ self.mean, self.kernel.cross(X, X) - design @ design.T + spread @ spread.T


def affordable(n: int, roots: float = tuned.INDUCING_ROOTS) -> int:
    """The most inducing rows for a fit of `n`."""
    return int(np.clip(roots * np.sqrt(n), *tuned.INDUCING_RANGE))


def gram_of(span: Span, X: Array, y: Array, noises: Array, pool: Pool) -> Gram:
    def some(rows: slice) -> Gram:
        design, left = span.features(X[rows])
        return Gram.of(design, y[rows], 1 / (noises[rows] + left))

    grams = pool.map(some, scoring.in_chunks(len(X)))
    return sum(grams, next(grams))


def relearning(span: Span, learned: Learned) -> tuple[Array, Prior]:
    """The group of each feature, and the prior on the log of a factor on each group's variance."""
    prior, count = variance_prior(learned.additive), len(learned.additive.kinds)
    prior = replace(prior, mean=prior.mean - learned.summit.logs[:count])
    groups = np.append(learned.additive.groups, np.full(len(span.rows), count))
    return groups, prior + Prior(np.zeros(1), np.ones((1, 1)))


def relearned(span: Span, weights: Weights) -> Span:
    """With the variances that `weights` has."""
    table, scales = tabular_part(span.kernel), weights.scales
    assert table is not None
    table = table.rescaled(scales[: -len(span.rows)], scales[-1])
    return Span(span.kernel.rebuilt(iter([table, *span.kernel.leaves()[1:]])), span.rows)


def normal_posterior(
    span: Span, gram: Gram, learned: Learned | None, limits: Limits
) -> tuple[Projected, float]:
    """With the log evidence."""
    if learned is None:
        weights = Weights(gram, np.zeros(span.size, int), np.zeros(1))
    else:
        groups, prior = relearning(span, learned)
        weights = scoring.normal_variances(gram, groups, 0 * prior.mean, prior, limits)[1]
        span = relearned(span, weights)
    return Projected(span, weights.standard, weights.root), weights.slope().log_evidence
