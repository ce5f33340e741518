"""The Indian buffet process: Bernoulli rows of a beta process that is integrated out.

A row that follows n others has a feature that m of them have with chance m / (n + concentration),
and a Poisson(mass * concentration / (n + concentration)) number of new ones.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, digamma, gammaln

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.draws import log_beta
from stickbreak.numerics.limits import check_numbers
from stickbreak.processes.measures import check_size


def binary_matrix(features: ArrayLike) -> Array:
    """`features` as booleans, or an error."""
    matrix = np.asarray(features)
    if matrix.ndim != 2 or not np.isin(matrix, (0, 1)).all():
        raise ValueError("features must be a matrix of zeros and ones, rows by features")
    return matrix.astype(bool)


@dataclass(frozen=True)
class IndianBuffet:
    """Binary rows with `mass` features each on average. A higher concentration shares fewer."""

    mass: float = 1.0
    concentration: float = 1.0

    def __post_init__(self) -> None:
        positive("mass", self.mass)
        positive("concentration", self.concentration)

    def chance(self, counts: Any, n: int) -> Array:
        """The chance that the next row has features that `counts` of `n` rows have."""
        return np.asarray(counts) / (n + self.concentration)

    def expected_new(self, n: Any) -> Any:
        """The mean number of features that the row after `n` rows is the first to have."""
        return self.mass * self.concentration / (n + self.concentration)

    def expected_features(self, n: int) -> float:
        c = self.concentration
        return float(self.mass * c * (digamma(whole("n", n, 0) + c) - digamma(c)))

    def sample(self, n: int, random_state: Any = None) -> Array:
        """(n, features), with the features in order of first appearance."""
        check_size(self.expected_features(n))
        check_numbers("lower n or the mass", n, max(self.expected_features(n), 1))
        rng, rows = np.random.default_rng(random_state), np.arange(n)
        first = np.repeat(rows, rng.poisson(self.expected_new(rows)))
        # The rows after the first follow a Polya urn, so they share one beta-distributed chance.
        chance = np.exp(log_beta(1.0, first + self.concentration, rng)[0])
        later = (rng.random((n, len(first))) < chance) & (rows[:, None] > first)
        return later | (rows[:, None] == first)

    def log_efpf(self, counts: ArrayLike, n: int) -> float:
        """The log chance of one matrix with these column sums, its columns in random order."""
        counts = np.asarray(counts)
        counts, c = counts[counts > 0], self.concentration
        each = math.log(self.mass * c) + betaln(counts, n - counts + c)
        return float(each.sum() - gammaln(len(counts) + 1) - self.expected_features(n))

    def log_prob(self, features: ArrayLike) -> float:
        """The log chance of these features in any order of columns. Empty columns are ignored."""
        matrix = binary_matrix(features)
        matrix = matrix[:, matrix.any(axis=0)]
        copies = np.unique(matrix, axis=1, return_counts=True)[1]
        orders = gammaln(matrix.shape[1] + 1) - gammaln(copies + 1).sum()
        return self.log_efpf(matrix.sum(axis=0), len(matrix)) + float(orders)
