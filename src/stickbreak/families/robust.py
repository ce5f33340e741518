"""A learned base measure that a few outlying groups cannot spoil.

    base_k  ~ `learned`, or with small probability `vague`
    group_k ~ base_k

It is an epsilon-contaminated prior (Berger and Berliner, 1986), with a maximum over base_k in place
of the sum, and a penalty on each row under `vague`. One row a million widths away would drag a
learned prior along, and change how all the other rows group. Here its component takes the vague
prior instead, and is left out of the learning.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stickbreak.data.columns import Units
from stickbreak.families import heuristics
from stickbreak.families.base import Family, Predictive
from stickbreak.families.missing import WithMissing
from stickbreak.families.niw import Normal
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.gaps import IndependentGaps
from stickbreak.persistence.archive import serializable

_LOG_VAGUE = math.log(heuristics.VAGUE_PROBABILITY)
_LOG_LEARNED = math.log(1 - heuristics.VAGUE_PROBABILITY)


@serializable("robust base measure")
@dataclass(frozen=True, eq=False)
class RobustBaseMeasure(Family):
    """Two priors for one likelihood. Each component uses the one that explains it better."""

    learned: Normal
    vague: Normal

    portable = True

    @property
    def width(self) -> int:
        return self.learned.width

    @property
    def n_columns(self) -> int:
        return self.learned.n_columns

    @property
    def n_parameters(self) -> int:
        return self.learned.n_parameters

    @property
    def learns(self) -> bool:
        return True

    @property
    def units(self) -> Units:
        return self.learned.units

    def gaps(self, rows: Array) -> IndependentGaps:
        return self.learned.gaps(rows)

    def for_gaps(self, stats: Array) -> tuple[Family, Array]:
        return WithMissing.around(self, stats)

    def check(self) -> None:
        if type(self.learned) is not type(self.vague) or self.learned.width != self.vague.width:
            raise ValueError("the two priors of a family do not match")

    @property
    def gram_form(self) -> tuple[Array, Array, Array, bool]:
        return self.learned.gram_form

    def expand(self, rows: Array) -> Array:
        return self.learned.expand(rows)

    def proposal_embeddings(self, rows: Array) -> list[Array]:
        return self.learned.proposal_embeddings(rows)

    def _evidences(self, stats: Array) -> tuple[Array, Array]:
        penalty = heuristics.VAGUE_PENALTY * self.n_columns * stats[:, 0]
        vague = self.vague.log_evidence(stats) + _LOG_VAGUE - penalty
        return self.learned.log_evidence(stats) + _LOG_LEARNED, vague

    def is_outlying(self, stats: Array) -> Array:
        """Which components use the vague prior."""
        return np.less(*self._evidences(stats))

    def log_evidence(self, stats: Array) -> Array:
        return np.maximum(*self._evidences(stats))

    def expect(self, stats: Array) -> Array:
        components, outlying = self.learned.expect(stats), self.is_outlying(stats)
        if outlying.any():
            components[outlying] = self.vague.expect(stats[outlying])
            components[outlying, 0] -= heuristics.VAGUE_PENALTY * self.n_columns
        return components

    def predictive(self, stats: Array) -> Predictive:
        outlying = self.is_outlying(stats)
        posterior = stats + np.where(outlying[:, None], self.vague.prior, self.learned.prior)
        dof = stats[:, 0] + np.where(outlying, self.vague.dof, self.learned.dof)
        return self.learned.student(posterior, dof)

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        outlying = self.is_outlying(stats)[:, None]
        return np.where(outlying, self.vague.draw(stats, rng), self.learned.draw(stats, rng))

    def log_hyperprior(self) -> float:
        return self.learned.log_hyperprior()

    def learn(self, stats: Array) -> Self:
        inlying, total = ~self.is_outlying(stats), stats[:, 0].sum()
        if stats[inlying, 0].sum() > heuristics.LOST_FRACTION * total:
            return replace(self, learned=self.learned.learn(stats[inlying]))
        # The learned prior has lost most of the rows. Offer it those of the largest components.
        order = np.argsort(-stats[:, 0], kind="stable")
        last = np.searchsorted(stats[order, 0].cumsum(), heuristics.REFIT_FRACTION * total)
        learned, bulk = self.learned, order[: last + 1]
        for _ in range(heuristics.REFIT_STEPS):
            learned = learned.learn(stats[bulk])
        return max(self, replace(self, learned=learned), key=lambda family: family.elbo_term(stats))

    def adapted(self, adapt: Callable[[Family], Any]) -> Self:
        return replace(self, learned=adapt(self.learned), vague=adapt(self.vague))

    def for_sampling(self) -> Normal:
        return self.learned

    def plain(self) -> Normal:
        return self.learned.plain()
