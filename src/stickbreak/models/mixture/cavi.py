"""Coordinate ascent variational inference for a mixture (Blei and Jordan, 2006).

The posterior is taken as q(labels) q(weights) q(components). Given the responsibilities r, the best
q(weights) and q(components) are conjugate, and with those in place

    ELBO = sum_k log evidence(stats_k) + log p(labels | counts) + entropy(r)

where stats_k = power * sum_i r_ik t(x_i). A step sets r_ik in proportion to
exp(E log weight_k + E log p(x_i | component_k)). Hyperparameters are learned by raising the ELBO.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.engine.allocations import Allocation
from stickbreak.engine.ascent import settle
from stickbreak.engine.statistics import local_step
from stickbreak.families.base import Family
from stickbreak.models.mixture import heuristics
from stickbreak.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Posterior:
    """All that the ELBO depends on. Rows enter `stats` and `entropy` weighted by the power."""

    family: Family
    allocation: Allocation
    stats: Array
    entropy: float = 0.0
    unsplit: tuple[int, ...] = ()
    """Checksums of sets of rows that a search has cut in vain."""

    @classmethod
    def blank(cls, family: Family, allocation: Allocation) -> Self:
        """With no components yet."""
        return cls(family, allocation, np.zeros((0, family.width)))

    def __len__(self) -> int:
        return len(self.stats)

    @property
    def counts(self) -> Array:
        return self.stats[:, 0]

    @property
    def mean_entropy(self) -> float:
        """The mean entropy of a row's shares, in nats."""
        return float(self.entropy / self.counts.sum())

    @cached_property
    def elbo(self) -> float:
        """The lower bound on the log evidence, plus the log prior of what is learned."""
        labels = self.allocation.log_evidence(self.counts) + self.allocation.log_hyperprior()
        return self.family.elbo_term(self.stats) + labels + self.entropy

    @cached_property
    def objective(self) -> float:
        """The penalized ELBO, which moves must raise: less a penalty on tiny components."""
        return self.elbo - heuristics.speck_penalty(self.counts)

    @cached_property
    def _label_objective(self) -> float:
        return self.allocation.log_evidence(self.counts) - heuristics.speck_penalty(self.counts)

    def label_gain(self, counts: Array) -> float:
        """How the labels' part of the objective changes if the components have `counts` instead."""
        return (
            self.allocation.log_evidence(counts)
            - heuristics.speck_penalty(counts)
            - self._label_objective
        )

    def usual_log_likelihood(self) -> Array:
        """The mean expected log-likelihood of each component's own rows."""
        return (self.family.expect(self.stats) * self.stats).sum(axis=1) / self.counts

    def scaled(self, factor: float) -> Self:
        """As if every row weighed `factor` times as much."""
        return replace(self, stats=self.stats * factor, entropy=self.entropy * factor)

    def learned(self) -> Self:
        """With one step taken on the hyperparameters."""
        family, allocation = self.family.learn(self.stats), self.allocation.learn(self.counts)
        return replace(self, family=family, allocation=allocation)

    def cavi_step(self, rows: Rows) -> Self:
        """After one pass over `rows`. Components that end up empty are dropped."""
        family, components = self.family, self.family.expect(self.stats)
        log_weights = self.allocation.expect(self.counts)

        visit = partial(local_step, family, components, log_weights)
        stats, entropy = rows.sum(visit, family.cost, len(self), family.portable)
        occupied = stats[:, 0] > heuristics.EMPTY * rows.lightest
        after = replace(self, stats=stats[occupied], entropy=entropy)
        # What a dropped component held must go to the others, or the ELBO would not be one.
        return after.cavi_step(rows) if stats[~occupied, 0].sum() > 1e-9 * rows.lightest else after

    def stepped(self, rows: Rows, passes: int = 1) -> Self:
        """After `passes` and a step on the prior, or several if a pass moves no row."""
        after = self
        for _ in range(passes):
            before, after = after.counts, after.cavi_step(rows)
            if len(after) == len(before) and np.allclose(
                after.counts, before, 0, heuristics.AT_REST * rows.lightest
            ):
                return settle(
                    after, type(self).learned, heuristics.PRIOR_STEPS, heuristics.PATIENCE
                )
        return after.learned()

    def settled(
        self, rows: Rows, steps: int = heuristics.SETTLING_STEPS, goal: float = -np.inf
    ) -> Self:
        def step(state: Self) -> Self:
            return state.stepped(rows, 2)

        return settle(self.cavi_step(rows).learned(), step, steps, heuristics.PATIENCE, goal)
