"""One sequence of the beta process HMM, and the distribution of its path given its features.

A sweep filters each sequence about twenty times, under one set of features after another. So each
step here is one compiled call, and the filter is that of `messages.py` without its durations.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stickbreak.families.base import Family
from stickbreak.models.sequences.messages import LEAST_LOG_TRANSITION, observe_steps
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel, vector_kernel
from stickbreak.numerics.simd import LANES, PAD, aligned, full, load, store, total
from stickbreak.persistence.archive import require, require_indices


@dataclass(frozen=True, eq=False)
class Recording:
    """One sequence, expanded once and padded to whole vectors."""

    family: Family
    terms: Any
    weights: Array
    length: int

    @classmethod
    def of(cls, family: Family, values: Array, weights: Array) -> Self:
        n = len(values)
        index = np.arange(n + -n % PAD)
        return cls(family, family.expand(values[index % n]), weights[index % n] * (index < n), n)

    def __len__(self) -> int:
        return self.length

    def scores(self, components: Array) -> Array:
        return self.family.log_likelihood(np.ascontiguousarray(components), self.terms)

    def stats(self, shares: Array) -> Array:
        """`shares` (groups, rows) include the weights, and are padded like them."""
        return self.family.accumulate(shares, self.terms)


@dataclass(frozen=True, eq=False)
class Member:
    """One sequence's part of the state. `path`, `stats` and `counts` go by place in `features`."""

    features: tuple[int, ...]
    path: Array
    stats: Array
    counts: Array

    @classmethod
    def of(cls, recording: Recording, features: tuple[int, ...], path: Array) -> Self:
        shares, counts = _tally(path, recording.weights, len(features))
        return cls(features, path, recording.stats(shares), counts)

    def check(self) -> None:
        require_indices(self.path, k := len(self.features))
        require(self.counts, k, k)

    @property
    def labels(self) -> Array:
        return np.asarray(np.array(self.features)[self.path])


class Paths:
    """The distribution of a path through `features`, which are these `rows` of a larger set.

    That set has `scores` (features, steps), and transitions in proportion to exp(`gammas`).
    """

    def __init__(
        self,
        recording: Recording,
        features: tuple[int, ...],
        rows: Array,
        scores: Array,
        gammas: Array,
    ) -> None:
        self.recording, self.features, self.rows, self.scores = recording, features, rows, scores
        found = _filter(scores, recording.weights, recording.length, gammas, rows)
        self.beliefs, self.moves, self.log_normaliser = found

    def draw(self, rng: np.random.Generator) -> Member:
        path = _trace(self.beliefs, self.moves, rng.random(len(self.beliefs)))
        return Member.of(self.recording, self.features, path)

    def log_prob(self, member: Member) -> float:
        """Of the path of a member with the same features, in any order."""
        places = np.array([self.features.index(k) for k in member.features])
        parts = self.scores, self.recording.weights, self.rows, self.moves
        return _log_weight(*parts, places, member.path, member.counts) - self.log_normaliser


@kernel
def _tally(path: Array, weights: Array, k: int) -> tuple[Array, Array]:
    shares, counts = np.zeros((k, len(weights))), np.zeros((k, k))
    for t in range(len(path)):
        shares[path[t], t] = weights[t]
    for t in range(1, len(path)):
        counts[path[t - 1], path[t]] += 1.0
    return shares, counts


@vector_kernel
def _filter(
    scores: Array, weights: Array, n: int, gammas: Array, rows: Array
) -> tuple[Array, Array, float]:
    """Each step's beliefs, up to a factor; the transitions; and the log chance of all steps."""
    k, lanes = len(rows), -(-len(rows) // LANES) * LANES
    moves, own = aligned(k, lanes), aligned(k, len(weights))
    moves[:] = 0.0
    for j in range(k):
        for t in range(0, len(weights), LANES):
            store(own, j * len(weights) + t, load(scores, rows[j] * len(weights) + t))
        top, whole = -math.inf, 0.0
        for m in range(k):
            top = max(top, gammas[rows[j], rows[m]])
        for m in range(k):
            moves[j, m] = math.exp(max(gammas[rows[j], rows[m]] - top, LEAST_LOG_TRANSITION))
            whole += moves[j, m]
        for m in range(k):
            moves[j, m] /= whole
    beliefs, tops = aligned(n, lanes), np.empty(n)
    observe_steps(beliefs, own, weights, tops, lanes)
    log, chance, norm = tops[0], 1.0 / k, beliefs[0].sum()
    for t in range(1, n):
        # A step is scaled by the sum of the one before, so it need not wait for its own.
        sums, chance = full(0.0), chance * norm
        for at in range(0, lanes, LANES):
            even = odd = full(0.0)
            for j in range(0, k - 1, 2):
                even = even + load(moves, j * lanes + at) * beliefs[t - 1, np.uint64(j)]
                odd = odd + load(moves, (j + 1) * lanes + at) * beliefs[t - 1, np.uint64(j + 1)]
            if k % 2:
                even = even + load(moves, (k - 1) * lanes + at) * beliefs[t - 1, k - 1]
            joint = (even + odd) * (load(beliefs, t * lanes + at) * (1.0 / norm))
            store(beliefs, t * lanes + at, joint)
            sums = sums + joint
        log, norm = log + tops[t], total(sums)
        if chance < 1e-150:
            log, chance = log + math.log(chance), 1.0
    return beliefs, moves, log + math.log(chance * norm)


@kernel
def _trace(beliefs: Array, moves: Array, uniforms: Array) -> Array:
    n, k = len(beliefs), len(moves)
    path, ladder, state = np.empty(n, np.int64), np.empty(k), 0
    for t in range(n - 1, -1, -1):
        whole = 0.0
        for j in range(k):
            whole += beliefs[t, j] * (moves[j, state] if t < n - 1 else 1.0)
            ladder[j] = whole
        state = 0
        for j in range(k - 1):
            state += ladder[j] <= uniforms[t] * whole
        path[t] = state
    return path


@kernel
def _log_weight(
    scores: Array,
    weights: Array,
    rows: Array,
    moves: Array,
    places: Array,
    path: Array,
    counts: Array,
) -> float:
    log = -math.log(len(rows))
    for t in range(len(path)):
        if weights[t] > 0:
            log += weights[t] * scores[rows[places[path[t]]], t]
    for j in range(len(counts)):
        for m in range(len(counts)):
            if counts[j, m]:
                log += counts[j, m] * math.log(moves[places[j], places[m]])
    return log


@kernel
def flip_shared(
    scores: Array,
    weights: Array,
    n: int,
    gammas: Array,
    has: Array,
    order: Array,
    odds: Array,
    allowances: Array,
) -> None:
    """A Metropolis flip of `has` for each feature in `order`, with the path summed out.

    `odds` are the prior log odds of having those, and `allowances` are standard exponentials.
    """
    log = _filter(scores, weights, n, gammas, np.flatnonzero(has))[2]
    for k in order:
        has[k] = not has[k]
        rows = np.flatnonzero(has)
        rival = _filter(scores, weights, n, gammas, rows)[2] if len(rows) else -math.inf
        if rival - log + (odds[k] if has[k] else -odds[k]) > -allowances[k]:
            log = rival
        else:
            has[k] = not has[k]


@kernel
def log_moves(counts: Array, sizes: Array, concentration: float, stickiness: float) -> float:
    """The log chance of paths with these square tables of `counts`, laid end to end."""
    log, at, stay = 0.0, 0, concentration + stickiness
    of_stay, of_switch = math.lgamma(stay), math.lgamma(concentration)
    for k in sizes:
        prior = k * concentration + stickiness
        log, of_row = log - math.log(k), math.lgamma(prior)
        for j in range(k):
            whole = 0.0
            for m in range(k):
                count = counts[at + m]
                if count > 0:
                    whole += count
                    log += math.lgamma(count + (stay if j == m else concentration))
                    log -= of_stay if j == m else of_switch
            if whole:
                log -= math.lgamma(prior + whole) - of_row
            at += k
    return log
