"""From what the user asked of DP-means to its clusters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stickbreak.checkpoints import loop, remembered, so_far
from stickbreak.inference.hard.descent import Descent, Partition, by_size, check_count
from stickbreak.inference.hard.path import PenaltyPath, choose
from stickbreak.inference.hard.points import Points
from stickbreak.inference.hard.published import farthest_first, published
from stickbreak.inference.hard.search import warm_start, with_rare
from stickbreak.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Solution:
    """Clusters, without their rows."""

    centres: Array
    sizes: Array
    error: float
    penalty: float
    path: PenaltyPath | None
    trace: tuple[float, ...]
    converged: bool = False

    @classmethod
    def of(cls, descent: Descent, state: Partition, path: PenaltyPath | None) -> Self:
        sizes = np.bincount(state.labels, descent.points.weights)
        return cls(state.centres, sizes, state.error, descent.penalty, path, tuple(descent.trace))

    def ordered(self) -> tuple[Self, Array]:
        """By falling size, and the new number of each cluster."""
        order = by_size(self.centres, self.sizes)
        return replace(self, centres=self.centres[order], sizes=self.sizes[order]), order.argsort()


@dataclass(frozen=True)
class Goal:
    """The parameters of `DPMeans`."""

    penalty: float | None
    rough_count: int | None
    count: int | None
    in_order: bool
    max_iter: int
    tol: float | None

    def solve(self, points: Points, rng: np.random.Generator) -> tuple[Solution, Partition]:
        """Clusters by falling size."""
        descent, state, path = remembered(lambda: self._begin(points, rng), rng, points)
        if state is None:
            state, converged = published(descent, self.max_iter)
            state = descent.assign(state.centres, state.labels)
        else:
            state, converged = self._descend(descent, state, path)
        found, numbers = replace(Solution.of(descent, state, path), converged=converged).ordered()
        return found, replace(state, centres=found.centres, labels=numbers[state.labels])

    def _begin(
        self, points: Points, rng: np.random.Generator
    ) -> tuple[Descent, Partition | None, PenaltyPath | None]:
        count, penalty, choice = self.count, self.penalty, None
        if (asked := count or self.rough_count or 1) > len(points):
            raise ValueError(f"{asked} clusters need as many rows, but n_samples={len(points)}")
        check_count(asked, points.width)
        if penalty is None and count is None:
            if not (self.in_order and self.rough_count):
                choice = choose(points, rng, self.rough_count)
                penalty, asked = choice.penalty, len(choice.centres)
            if self.in_order:
                penalty = farthest_first(points, asked)
        descent, path = (
            Descent(points, float(penalty or 0.0), count, self.tol),
            choice and choice.path,
        )
        if self.in_order:
            return descent, None, path
        if choice is None:
            return descent, warm_start(descent, rng), path
        state = descent.assign(choice.centres)
        return (descent, state, path) if self.rough_count else (*with_rare(descent, state), path)

    def _descend(
        self, descent: Descent, state: Partition, path: PenaltyPath | None
    ) -> tuple[Partition, bool]:
        """`Descent.settle`, in rounds that can be resumed or cut short."""
        with loop() as rounds:
            first = state, False, False, 0, descent.trace
            state, growing, ended, done, descent.trace[:] = rounds.resume(first)
            while done < self.max_iter and not ended:
                so_far(Solution.of(descent, state, path))
                (state, growing, ended), done = descent.round(state, growing), done + 1
                rounds.keep((state, growing, ended, done, descent.trace))
        return state, ended


def nearest(points: Points, centres: Array) -> tuple[Array, Array]:
    """`Points.nearest`, where a vacant number has NaN for its centre."""
    live = np.flatnonzero(~np.isnan(centres[:, 0]))
    labels, distances = points.nearest(centres[live])
    return labels if len(live) == len(centres) else live[labels], distances
