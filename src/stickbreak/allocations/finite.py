"""Independent labels among finitely many components.

components ~ fixed, or drawn from a prior
weights    ~ symmetric Dirichlet
label      ~ Categorical(weights)
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import digamma

from stickbreak.allocations.base import Allocation
from stickbreak.archive import stored
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_dirichlet
from stickbreak.processes.partitions import FiniteDirichlet, MixtureOfFinite

_FORBIDDEN = -1e9  # for each component too many: finite, so that the search can climb out


@stored("finite")
@dataclass(frozen=True)
class Finite(Allocation):
    partitions: FiniteDirichlet | MixtureOfFinite

    @property
    def law(self) -> FiniteDirichlet | MixtureOfFinite:
        return self.partitions

    @cached_property
    def most(self) -> int:
        return len(self.law.components_given(1, 1))

    def log_evidence(self, counts: Array) -> float:
        # A partition can be labelled in len(counts)! ways, and the bound covers just one of them.
        if len(counts) > self.most:
            return _FORBIDDEN * (len(counts) - self.most)
        return self.law.log_prob_of_sizes(counts) - math.lgamma(len(counts) + 1)

    def expect(self, counts: Array) -> Array:
        pulls = counts - self.law.size_discount
        return np.asarray(digamma(pulls) - digamma(pulls.sum()))

    def draw_weights(self, sizes: Array, least: float, rng: np.random.Generator) -> Array:
        chances = self.law.components_given(sizes.sum(), len(sizes))
        empty = np.zeros(rng.choice(len(chances), p=chances) + 1 - len(sizes))
        weights = np.exp(log_dirichlet(np.append(sizes, empty) - self.law.size_discount, rng))
        return weights[(weights >= least) | (np.arange(len(weights)) < len(sizes))]
