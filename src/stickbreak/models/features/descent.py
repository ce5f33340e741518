"""Descent on  |X - Z A|^2 + penalty x features,  for Z of zeros and ones.

The objective, and its plain, collapsed and K-features passes, are those of Broderick, Kulis and
Jordan (2013). Given Z, the values A are least squares. Given A, a row of Z is least squares over
zeros and ones: a depth-first search with bounds (Schnorr and Euchner, 1994) solves it exactly if it
ends within its budget of steps, and single flips improve whatever it has by then.

While `anchored`, the first feature is a base that every row has. Having a feature and lacking it
then fit equally well, so the search cannot be caught between the two.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import lapack

from stickbreak.data.rows import Rows
from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.sweep import MOST_FEATURES, Rule, sweep
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel
from stickbreak.numerics.kmeans import cut
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import loop

log = logging.getLogger(__name__)


@kernel
def _factor(components: Array, row: Array, gram: Array, upper: Array, extra: Array) -> None:
    """Fill `gram` over the cells that `row` has, and the Cholesky factor of `gram` + `extra`."""
    count, d = components.shape
    for j in range(count):
        for k in range(j + 1):
            total = 0.0
            for c in range(d):
                total += components[j, c] * components[k, c] if row[c] == row[c] else 0.0
            gram[j, k] = gram[k, j] = total
    for j in range(count):
        length = min(gram[j, j], gram[count // 2, count // 2])
        extra[j] = tuned.CONDITIONING * length + 1e-12 * gram[j, j] or 1.0
        for k in range(j, count):
            total = gram[j, k] + extra[j] * (j == k)
            for i in range(j):
                total -= upper[i, j] * upper[i, k]
            upper[j, k] = np.sqrt(total) if j == k else total / upper[j, j]


@kernel
def _search(upper: Array, target: Array, signs: Array, budget: int, work: Array) -> Array:
    """The change that brings `upper @ change` nearest to `target`. Each entry is 0 or its sign."""
    count = len(target)
    best, change, costs, gaps, tried = work[0], work[1], work[2], work[3], work[4]
    least = 0.0
    for k in range(count):
        best[k], least = 0.0, least + target[k] * target[k]
    k, costs[count], tried[count - 1] = count - 1, 0.0, 0.0
    while k < count and budget > 0:
        if tried[k] == 2.0:
            k += 1
            continue
        if tried[k] == 0.0:
            gap = target[k]
            for j in range(k + 1, count):
                gap -= upper[k, j] * change[j]
            gaps[k], change[k] = gap, signs[k] * (2.0 * gap * signs[k] > upper[k, k])
        else:
            change[k] = signs[k] - change[k]
        budget, tried[k] = budget - 1, tried[k] + 1.0
        costs[k] = costs[k + 1] + (gaps[k] - upper[k, k] * change[k]) ** 2
        if not costs[k] < least * (1.0 - 1e-12):
            k += 1
        elif k:
            tried[k - 1], k = 0.0, k - 1
        else:
            least = costs[0]
            for j in range(count):
                best[j] = change[j]
    return best


@kernel
def _flip(k: int, gram: Array, projections: Array, signs: Array) -> None:
    for j in range(len(projections)):
        projections[j] -= signs[k] * gram[k, j]
    signs[k] = -signs[k]


@kernel
def _improve(
    residuals: Array, features: Array, components: Array, costs: Array, budget: int
) -> None:
    """Change `features` in place. Components come in order of rising length."""
    (count, d), complete = components.shape, False
    gram, upper, extra = np.empty((count, count)), np.empty((count, count)), np.empty(count)
    projections, signs, target = np.empty(count), np.empty(count), np.empty(count)
    work, row = np.empty((5, count + 1)), np.empty(d)
    for i in range(len(residuals)):
        gaps = False
        for c in range(d):
            gaps |= residuals[i, c] != residuals[i, c]
            row[c] = residuals[i, c] if residuals[i, c] == residuals[i, c] else 0.0
        if gaps or not complete:
            _factor(components, residuals[i], gram, upper, extra)
            complete = not gaps
        for k in range(count):
            total = -0.5 * costs[k]
            for c in range(d):
                total += components[k, c] * row[c]
            projections[k], signs[k] = total, -1.0 if features[i, k] else 1.0
            # A change squared equals itself times its sign, so `extra` alters no comparison.
            total += 0.5 * extra[k] * signs[k]
            for j in range(k):
                total -= upper[j, k] * target[j]
            target[k] = total / upper[k, k]
        change, moved = _search(upper, target, signs, budget, work), True
        for k in range(count):
            if change[k]:
                _flip(k, gram, projections, signs)
        while moved:
            moved = False
            for k in range(count):
                if 2.0 * signs[k] * projections[k] > gram[k, k] * (1.0 + 1e-9):
                    _flip(k, gram, projections, signs)
                    moved = True
        for k in range(count):
            features[i, k] = signs[k] < 0.0


def encode(
    rows: Rows, components: Array, start: Array, budget: int, costs: Array | None = None
) -> Array:
    """(rows, features): the least squared error plus `costs`, and never more than `start` has.

    `start` is one row for all, or one each. Missing cells do not count.
    """
    features = np.broadcast_to(start, (len(rows), len(components)))
    if not len(components):
        return features.copy()
    order = np.argsort((components**2).sum(axis=1), kind="stable")
    ranked, extra = components[order], np.zeros(len(order)) if costs is None else costs[order]

    def visit(block: slice) -> Array:
        found = np.ascontiguousarray(features[block][:, order])
        residuals = rows.read(block)[0] - found @ ranked
        _improve(residuals, found, ranked, extra, budget + 2 * len(order))
        return found

    blocks = rows.blocks(8 * components.size + 8 * budget)
    return np.concatenate(list(rows.pool.map(visit, blocks))).take(np.argsort(order), axis=1)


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


def rarer(features: Array) -> Array:
    """Each feature or its complement, whichever fewer rows have."""
    return np.asarray(features ^ (features.mean(axis=0) > 0.5))


def are_rare(features: Array) -> Array:
    """Which features so few rows have, or lack, that those could be outliers."""
    few = np.clip(tuned.RARE_SHARE * len(features), 2, tuned.RAREST_ROWS)
    return np.asarray(rarer(features).sum(axis=0) < few)


def squares(values: Array) -> Array:
    return np.einsum("ij,ij->i", values, values)


@dataclass(frozen=True, eq=False)
class Descent:
    values: Array
    rng: np.random.Generator
    penalty: float = 0.0
    anchored: bool = True
    pool: Pool = field(default_factory=Pool)
    tol: float = tuned.TOL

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
            return encode(Rows(self.values, pool=self.pool), components, features, tuned.BUDGET)
        rows = Rows(self.values - components[0], pool=self.pool)
        found = encode(rows, components[1:], features[:, 1:], tuned.BUDGET)
        return np.column_stack((features[:, 0], found))

    def alternate(self, state: Factors, passes: int = tuned.PASSES) -> Factors:
        """K-features: the best features for each row, then the best values, and again."""
        for _ in range(passes):
            features = self.recode(state.features, state.components)
            if np.array_equal(features, state.features):
                break
            before, state = state, self.fit(features)
            if before.error - state.error <= self.tol * state.error:
                break
        return state

    def add(self, state: Factors, passes: int = tuned.PASSES) -> Factors:
        """One more feature: the best of some cuts through the residuals, or the worst row."""
        residuals, n = self.residuals(state.features, state.components), len(self.values)
        errors = squares(residuals)
        proposals = [np.arange(n) == errors.argmax()]
        for _ in range(tuned.CUTS):
            part = residuals[self.rng.permutation(n)[: tuned.CUT_ROWS]]
            sides = cut(part, np.ones(len(part)), 2, self.rng) == 1
            if 0 < sides.sum() < len(part):
                one, other = part[sides].mean(axis=0), part[~sides].mean(axis=0)
                proposal = residuals @ (one - other) > (one @ one - other @ other) / 2
                proposals += [proposal] if self.anchored else [proposal, ~proposal]
        real, columns = state.features.astype(float), np.array(proposals, float)
        overlaps = columns @ real
        explained = (overlaps * np.linalg.solve(real.T @ real, overlaps.T).T).sum(axis=1)
        gains = squares(columns @ residuals) / np.maximum(columns.sum(axis=1) - explained, 1e-3)
        features = np.column_stack((state.features, proposals[gains.argmax()]))
        return self.alternate(self.fit(features), passes)

    def remove(self, state: Factors, passes: int = tuned.PASSES) -> Factors:
        """One feature fewer: the better of losing the least needed, and tying the most alike."""
        features, first = state.features, int(self.anchored)
        if len(state) <= first:
            return state
        inverse = np.linalg.inv(features.T @ features.astype(float))[first:, first:]
        components = state.components[first:]
        losses = squares(components) / inverse.diagonal()
        proposals = [np.delete(features, first + losses.argmin(), axis=1)]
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
            proposals.append(np.column_stack((rest, total > total.mean())))
        trials = (self.alternate(self.fit(proposal), passes) for proposal in proposals)
        return min(trials, key=self.objective)

    def plain(self, state: Factors) -> Factors:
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

    def collapsed(self, state: Factors) -> Factors:
        """A pass of collapsed BP-means, in which a row's change refits every value."""
        missing, rule = np.zeros(self.values.shape, bool), Rule(1e-8, self.penalty)
        return self.fit(sweep(self.values, missing, state.features, rule, np.zeros(0), self.rng))

    def converge(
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
                gain = self.objective(before) - self.objective(state)
                if len(state) == len(before) and gain <= self.tol * state.error:
                    return state, trace, True
                turns.keep((done, state, trace))
        return state, trace, False
