"""Independent labels whose weights come from breaking a stick.

    fraction_k ~ Beta(1, concentration)
    weight_k   = fraction_k * (1 - fraction_1) * ... * (1 - fraction_(k-1))
    label      ~ Categorical(weight)

Components take the sticks in order of falling count, which gives the highest bound.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betaln, digamma

from stickbreak.archive import require, stored
from stickbreak.numerics.arrays import Array


@stored("sticks")
@dataclass(frozen=True)
class Sticks:
    """The Dirichlet process's weights. A learned concentration has an exponential prior."""

    concentration: float = 1.0
    learned: bool = True

    def check(self) -> None:
        require(self.concentration, positive=True)

    def _fractions(self, counts: Array) -> tuple[Array, Array]:
        """The beta posteriors of the fractions, for counts in falling order."""
        return 1.0 + counts, self.concentration + (counts[::-1].cumsum()[::-1] - counts)

    def log_evidence(self, counts: Array) -> float:
        """The log probability of labels with these counts."""
        taken, left = self._fractions(np.sort(counts)[::-1])
        return float(betaln(taken, left).sum()) + len(counts) * math.log(self.concentration)

    def expect(self, counts: Array) -> Array:
        """The expected log weights."""
        order = np.argsort(-counts, kind="stable")
        taken, left = self._fractions(counts[order])
        whole = digamma(taken + left)
        passed = digamma(left) - whole
        expected = np.empty(len(counts))
        expected[order] = digamma(taken) - whole + passed.cumsum() - passed
        return expected

    def predictive(self, counts: Array) -> Array:
        """The chance that the next row joins each component and, last, that it starts one."""
        return np.append(counts, self.concentration) / (counts.sum() + self.concentration)

    def log_hyperprior(self) -> float:
        return math.log(self.concentration) - self.concentration if self.learned else 0.0

    def learn(self, counts: Array) -> Self:
        """An EM step for the concentration."""
        if not self.learned:
            return self
        taken, left = self._fractions(np.sort(counts)[::-1])
        passed = (digamma(taken + left) - digamma(left)).sum()
        return replace(self, concentration=float((len(counts) + 1) / (passed + 1)))
