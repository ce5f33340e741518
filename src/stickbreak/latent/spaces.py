"""A Gaussian prior times one Gaussian factor, exp(shift f - precision f^2 / 2), for each row.

This is all the linear algebra of the engines: over the rows for a kernel, over the weights for a
linear model.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stickbreak.numerics import cholesky
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, column_squares, to_host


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
    def pulls(self) -> Array:
        """The means are the prior covariance times these."""
        return self.shifts - self.precisions * self.means


class Space(Protocol):
    def condition(self, precisions: Array, shifts: Array) -> Belief:
        """Raises ValueError if the result is not a distribution."""

    def variances(self, belief: Belief) -> Array: ...


@dataclass(frozen=True, eq=False)
class Functions:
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
class Weights:
    """f = design @ w, with w ~ N(0, I)."""

    design: Array

    def condition(self, precisions: Array, shifts: Array) -> Belief:
        precision = np.eye(self.design.shape[1]) + (self.design.T * precisions) @ self.design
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
