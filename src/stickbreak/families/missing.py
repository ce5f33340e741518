"""Gaussian rows with values missing at random, by the E step of Ghahramani and Jordan (1994).

    log-likelihood = log of the integral of p(observed, missing | component) over the missing values
    statistics     = E[statistics(row) | observed, component]

The entropy of the missing values belongs in the ELBO, so it is one more statistic, the last.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stickbreak.families.base import Blocks, Family, Predictive
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.gaps import IndependentGaps
from stickbreak.persistence.archive import serializable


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

    def predictive_state(self, components: Array, stats: Array) -> Array:
        return extended(self.inner.predictive_state(components[:, :-1], stats[:, :-1]), 0.0)

    def predictive(self, stats: Array) -> Predictive:
        return self.inner.predictive(stats[:, :-1])

    def proposal_embeddings(self, rows: Array) -> list[Array]:
        return self.inner.proposal_embeddings(rows)

    def collapse(self, rows: Array, power: float) -> Blocks | None:
        return self.inner.collapse(rows, power)

    def learn(self, stats: Array) -> Self:
        return replace(self, inner=self.inner.learn(stats[:, :-1]))

    def resampled(self, stats: Array, rng: np.random.Generator) -> Self:
        return replace(self, inner=self.inner.resampled(stats[:, :-1], rng))

    def log_hyperprior(self) -> float:
        return float(self.inner.log_hyperprior())

    def adapted(self, adapt: Callable[[Family], Family]) -> Self:
        return replace(self, inner=adapt(self.inner))


def extended(matrix: Array, last: Array | float) -> Array:
    wider = np.empty((len(matrix), matrix.shape[1] + 1))
    wider[:, :-1], wider[:, -1] = matrix, last
    return wider


@dataclass(frozen=True, eq=False)
class _Terms:
    matrix: Array
    gaps: IndependentGaps | None


@serializable("with missing")
@dataclass(frozen=True, eq=False)
class WithMissing(Extended):
    """A Gaussian family for rows with missing values."""

    @classmethod
    def around(cls, inner: Family, stats: Array) -> tuple[Self, Array]:
        return cls(inner), extended(stats, 0.0)

    def expand(self, rows: Array) -> _Terms:
        gaps = self.inner.gaps(rows)
        return _Terms(self.inner.expand(gaps.centred), gaps if gaps.counts.any() else None)

    def matrix(self, terms: _Terms) -> Array:
        return extended(terms.matrix.T, 0.0).T

    def log_likelihood(self, components: Array, terms: _Terms) -> Array:
        scores = self.inner.log_likelihood(components[:, :-1].copy(), terms.matrix)
        if terms.gaps is not None:
            terms.gaps.marginalise(components[:, :-1], scores)
        return scores

    def accumulate(self, weights: Array, terms: _Terms, components: Array | None = None) -> Array:
        stats = extended(self.inner.accumulate(weights, terms.matrix), 0.0)
        if terms.gaps is not None and components is not None:
            expected, entropies = terms.gaps.expected(components[:, :-1], weights)
            stats[:, :-1] += expected
            stats[:, -1] = entropies + weights @ terms.gaps.log_volumes
        return stats

    @property
    def fills(self) -> bool:
        return True

    def filled(
        self, rows: Array, components: Array, labels: Array, rng: np.random.Generator | None = None
    ) -> Array:
        gaps = self.inner.gaps(rows)
        noise = np.zeros(rows.shape)
        if rng is not None:
            noise[gaps.missing] = rng.standard_normal(np.count_nonzero(gaps.missing))
        standard = gaps.filled(components[:, :-1], labels, noise)
        return np.where(gaps.missing, self.inner.units.restore(standard), rows)
