"""A learned base measure that a few wild groups cannot spoil.

    base_k  ~ `learned`, or with small probability `vague`
    group_k ~ base_k

One row a million widths away would drag a learned prior along, and change how all the other rows
group. Here its component takes the vague prior instead, and is left out of the learning.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stickbreak.archive import stored
from stickbreak.families.base import Family, Predictive
from stickbreak.numerics.arrays import Array

_LOG_VAGUE = math.log(1e-3)
_LOG_LEARNED = math.log(1 - 1e-3)


@stored("hedged")
@dataclass(frozen=True, eq=False)
class Hedged(Family):
    """Two priors for one likelihood. Each component uses the one that explains it better."""

    learned: Family
    vague: Family

    @property
    def width(self) -> int:
        return self.learned.width

    @property
    def n_columns(self) -> int:
        return self.learned.n_columns

    def check(self) -> None:
        if type(self.learned) is not type(self.vague) or self.learned.width != self.vague.width:
            raise ValueError("the two priors of a family do not match")

    def expand(self, rows: Array) -> Array:
        return self.learned.expand(rows)

    def views(self, rows: Array) -> list[Array]:
        return self.learned.views(rows)

    @property
    def _toll(self) -> float:
        """Nats charged for each row under the vague prior, so that no ordinary group takes it."""
        return 0.5 * self.n_columns

    def _evidences(self, stats: Array) -> tuple[Array, Array]:
        return (
            self.learned.log_evidence(stats) + _LOG_LEARNED,
            self.vague.log_evidence(stats) + _LOG_VAGUE - self._toll * stats[:, 0],
        )

    def is_wild(self, stats: Array) -> Array:
        """Which components use the vague prior."""
        return np.less(*self._evidences(stats))

    def log_evidence(self, stats: Array) -> Array:
        return np.maximum(*self._evidences(stats))

    def expect(self, stats: Array) -> Array:
        components, wild = self.learned.expect(stats), self.is_wild(stats)
        if wild.any():
            components[wild] = self.vague.expect(stats[wild])
            components[wild, 0] -= self._toll
        return components

    def predictive(self, stats: Array) -> Predictive:
        wild = self.is_wild(stats)
        return _Either(self.learned.predictive(stats), self.vague.predictive(stats[wild]), wild)

    def log_hyperprior(self) -> float:
        return self.learned.log_hyperprior()

    def learn(self, stats: Array) -> Self:
        tame = ~self.is_wild(stats)
        if stats[tame, 0].sum() > 0.5 * stats[:, 0].sum():
            return replace(self, learned=self.learned.learn(stats[tame]))
        # The learned prior has lost most of the rows. Offer it those of the largest components.
        order = np.argsort(-stats[:, 0], kind="stable")
        bulk = order[: np.searchsorted(stats[order, 0].cumsum(), 0.75 * stats[:, 0].sum()) + 1]
        learned = self.learned
        for _ in range(4):
            learned = learned.learn(stats[bulk])
        return max(self, replace(self, learned=learned), key=lambda family: family.height(stats))

    def loosened(self) -> Self:
        return replace(self, learned=self.learned.loosened())


@dataclass(frozen=True, eq=False)
class _Either(Predictive):
    every: Predictive
    wild_only: Predictive
    wild: Array

    def log_density(self, rows: Array) -> Array:
        densities = self.every.log_density(rows)
        if self.wild.any():
            densities[self.wild] = self.wild_only.log_density(rows)
        return densities

    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        if self.wild[component]:
            return self.wild_only.sample(int(self.wild[:component].sum()), n, rng)
        return self.every.sample(component, n, rng)

    def parameters(self) -> dict[str, Array]:
        parameters = self.every.parameters()
        for name, values in self.wild_only.parameters().items():
            parameters[name][self.wild] = values
        return parameters
