"""A family wrapped in another that keeps one more statistic."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stickbreak.families.base import Family, Predictive
from stickbreak.families.blocks import Blocks
from stickbreak.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Extended(Family):
    """The last statistic is a part of the log-likelihood that no parameter of `inner` touches."""

    inner: Any

    @property
    def conjugate(self) -> bool:  # type: ignore[override]
        return bool(self.inner.conjugate)

    @property
    def width(self) -> int:
        return int(self.inner.width) + 1

    @property
    def n_columns(self) -> int:
        return int(self.inner.n_columns)

    @property
    def n_parameters(self) -> int:
        return int(self.inner.n_parameters)

    @property
    def learns(self) -> bool:
        return bool(self.inner.learns)

    def log_evidence(self, stats: Array) -> Array:
        return self.inner.log_evidence(stats[:, :-1]) + stats[:, -1]

    def expect(self, stats: Array) -> Array:
        return extended(self.inner.expect(stats[:, :-1]), 1.0)

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        return extended(self.inner.draw(stats[:, :-1], rng), 1.0)

    def redraw(
        self, components: Array, stats: Array, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        inner, components = self.inner.redraw(components[:, :-1], stats[:, :-1], rng)
        return replace(self, inner=inner), extended(components, 1.0)

    def keepsake(self, components: Array, stats: Array) -> Array:
        return extended(self.inner.keepsake(components[:, :-1], stats[:, :-1]), 0.0)

    def predictive(self, stats: Array) -> Predictive:
        return self.inner.predictive(stats[:, :-1])

    def views(self, rows: Array) -> list[Array]:
        return self.inner.views(rows)

    def collapse(self, rows: Array, power: float) -> Blocks | None:
        return self.inner.collapse(rows, power)

    def learn(self, stats: Array) -> Self:
        return replace(self, inner=self.inner.learn(stats[:, :-1]))

    def log_hyperprior(self) -> float:
        return float(self.inner.log_hyperprior())

    def adapted(self, adapt: Callable[[Family], Family]) -> Self:
        return replace(self, inner=adapt(self.inner))


def extended(matrix: Array, last: Array | float) -> Array:
    wider = np.empty((len(matrix), matrix.shape[1] + 1))
    wider[:, :-1], wider[:, -1] = matrix, last
    return wider
