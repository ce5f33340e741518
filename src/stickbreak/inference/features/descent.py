"""Descent on squared error + penalty x features.

While `anchored`, the first feature is a base that every row has. Having a feature and lacking it
then fit equally well, so the search cannot be caught between the two.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import lapack

from stickbreak.checkpoints import loop
from stickbreak.data.rows import Rows
from stickbreak.inference.features.encoding import encode
from stickbreak.inference.features.sweep import MOST_FEATURES, Rule, sweep
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut
from stickbreak.numerics.pool import Pool

log = logging.getLogger(__name__)

_BUDGET = 32  # steps of a row's search, when it starts from its last answer
_PASSES = 8
_CUTS = 3
_CUT_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Factors:
    """Which rows have which features, and the least-squares values of those."""

    features: Array
    components: Array
    error: float

    def __len__(self) -> int:
        return len(self.components)


def narrowed(values: Array) -> Array:
    """Rows with the same lengths and angles, in no more columns than there are rows."""
    if values.shape[1] <= len(values):
        return values
    return np.ascontiguousarray(np.transpose(np.linalg.qr(values.T, mode="r")))


def squares(values: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", values, values))


@dataclass(frozen=True, eq=False)
class Descent:
    values: Array
    rng: np.random.Generator
    penalty: float = 0.0
    anchored: bool = True
    pool: Pool = field(default_factory=Pool)
    tol: float = 1e-3

    def objective(self, state: Factors) -> float:
        return state.error + self.penalty * len(state)

    def residuals(self, features: Array, components: Array) -> Array:
        fitted = features.astype(float) @ components
        return np.asarray(np.subtract(self.values, fitted, out=fitted))

    def fit(self, features: Array) -> Factors:
        """Least squares, without the features that are blends of others."""
        real = features.astype(float)
        gram = real.T @ real
        kept = np.zeros(0, int)
        if len(gram):  # pivoting takes the commonest feature first, so a base stays
            _, pivots, rank, _ = lapack.dpstrf(gram, tol=1e-6)
            kept = np.sort(pivots[:rank] - 1)
        components = np.linalg.solve(gram[np.ix_(kept, kept)], (real.T @ self.values)[kept])
        features = features[:, kept]
        error = squares(self.residuals(features, components)).sum()
        return Factors(features, components, float(error))

    def start(self) -> Factors:
        return self.fit(np.ones((len(self.values), 1), bool))

    def recode(self, features: Array, components: Array) -> Array:
        """Each row's best features, from `features` on."""
        if not self.anchored:
            return encode(Rows(self.values, pool=self.pool), components, features, _BUDGET)
        rows = Rows(self.values - components[0], pool=self.pool)
        found = encode(rows, components[1:], features[:, 1:], _BUDGET)
        return np.column_stack((features[:, 0], found))

    def alternate(self, state: Factors, passes: int = _PASSES) -> Factors:
        """K-features: the best features for each row, then the best values, and again."""
        for _ in range(passes):
            features = self.recode(state.features, state.components)
            if np.array_equal(features, state.features):
                break
            before, state = state, self.fit(features)
            if before.error - state.error <= self.tol * state.error:
                break
        return state

    def add(self, state: Factors, passes: int = _PASSES) -> Factors:
        """One more feature: the best of some cuts through the residuals, or the worst row."""
        residuals, n = self.residuals(state.features, state.components), len(self.values)
        errors = squares(residuals)
        offers = [np.arange(n) == errors.argmax()]
        for _ in range(_CUTS):
            part = residuals[self.rng.permutation(n)[:_CUT_ROWS]]
            sides = cut(part, np.ones(len(part)), 2, self.rng) == 1
            if 0 < sides.sum() < len(part):
                one, other = part[sides].mean(axis=0), part[~sides].mean(axis=0)
                offer = residuals @ (one - other) > (one @ one - other @ other) / 2
                offers += [offer] if self.anchored else [offer, ~offer]
        real, columns = state.features.astype(float), np.array(offers, float)
        overlaps = columns @ real
        explained = (overlaps * np.linalg.solve(real.T @ real, overlaps.T).T).sum(axis=1)
        gains = squares(columns @ residuals) / np.maximum(columns.sum(axis=1) - explained, 1e-3)
        features = np.column_stack((state.features, offers[gains.argmax()]))
        return self.alternate(self.fit(features), passes)

    def remove(self, state: Factors, passes: int = _PASSES) -> Factors:
        """One feature fewer: the better of losing the least needed, and tying the most alike."""
        features, first = state.features, int(self.anchored)
        if len(state) <= first:
            return state
        inverse = np.linalg.inv(features.T @ features.astype(float))[first:, first:]
        components = state.components[first:]
        losses = squares(components) / inverse.diagonal()
        offers = [np.delete(features, first + losses.argmin(), axis=1)]
        if len(components) > 1:
            gram, pairs = components @ components.T, np.triu_indices(len(components), 1)
            signs = np.sign(gram) if self.anchored else np.ones_like(gram)
            gaps, spreads = (
                (np.add.outer(m.diagonal(), m.diagonal()) - 2 * signs * m)[pairs]
                for m in (gram, inverse)
            )
            j, k = (side[(gaps / spreads).argmin()] for side in pairs)
            total = features[:, first + j] + signs[j, k] * features[:, first + k]
            rest = np.delete(features, [first + j, first + k], axis=1)
            offers.append(np.column_stack((rest, total > total.mean())))
        return min(
            (self.alternate(self.fit(offer), passes) for offer in offers), key=self.objective
        )

    def bear(self, state: Factors) -> Factors:
        """A pass of BP-means: a row whose error is above the penalty makes that a new feature."""
        features = self.recode(state.features, state.components)
        residuals, born, row = self.residuals(features, state.components), [features], 0
        while len(state) + len(born) <= MOST_FEATURES:
            if not len(beyond := np.flatnonzero(squares(residuals[row:]) > self.penalty)):
                break
            row += beyond[0]
            value = residuals[row].copy()
            born.append((2 * residuals @ value > value @ value) & (np.arange(len(features)) >= row))
            residuals[born[-1]] -= value
        return self.fit(np.column_stack(born))

    def collapse(self, state: Factors) -> Factors:
        """A pass of collapsed BP-means, in which a row's change refits every value."""
        missing, rule = np.zeros(self.values.shape, bool), Rule(1e-8, self.penalty)
        return self.fit(sweep(self.values, missing, state.features, rule, np.zeros(0), self.rng))

    def settle(
        self,
        state: Factors,
        moves: list[str],
        rounds: int,
        watch: Callable[[Factors], Any] = lambda state: None,
    ) -> tuple[Factors, list[float], bool]:
        """Rounds of the named moves, each kept only if it gains. `watch` sees those that are.

        Also gives the objective after each of those, and whether the rounds ended.
        """
        with loop(self.rng) as turns:
            first, state, trace = turns.resume((0, state, [self.objective(state)]))
            for done in range(first + 1, rounds + 1):
                before = state
                for move in moves:
                    trial = getattr(self, move)(state)
                    gain = self.objective(state) - self.objective(trial)
                    if gain > 1e-9 * self.objective(state) and len(trial) <= MOST_FEATURES:
                        watch(state := trial)
                        trace.append(self.objective(state))
                log.info("round %d: %d features", done, len(state))
                gain = before.error - state.error
                if len(state) == len(before) and gain <= self.tol * state.error:
                    return state, trace, True
                turns.keep((done, state, trace))
        return state, trace, False
