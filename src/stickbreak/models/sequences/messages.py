"""Scaled forward-backward messages (Rabiner, 1989), for states that may have a least duration.

    belief_t(k) ~ p(row_t | k) * sum_j belief_(t-1)(j) * transition(j, k)

A state that must last `least` steps passes through that many phases, and only its last phase may
stay or switch. So a step costs states * (states + least). The backward passes need only the
filtered beliefs, so odds, beliefs and smoothed chances all take turns in one array.
"""

import math

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import BITS
from stickbreak.numerics.jit import bare_kernel, inner_kernel, vector_kernel
from stickbreak.numerics.simd import LANES, PAD, aligned, exp2, full, if_greater, load, store, total

# Odds, transitions and beliefs are held above these. Their product is a normal number, so no
# outlier can leave a step without a path, and no slow denormal arises.
_LEAST_BITS, LEAST_LOG_TRANSITION, _LEAST_BELIEF = -300.0, -138.0, 1e-150
_NEGLIGIBLE = 1e-30


class Chain:
    """`log_transitions` is (states + 1, states), the last row for a sequence's first step.

    Rows need not sum to one. In the methods, `beliefs` is a `table` for a stretch of steps, and
    `starts` says which of those, and of the one step after them, begin a sequence.
    """

    def __init__(self, log_transitions: Array, least: int = 1) -> None:
        self.n_states = k = log_transitions.shape[1]
        self.log_transitions = np.maximum(log_transitions, LEAST_LOG_TRANSITION)
        self.least, self.lanes = least, -(-k // PAD) * PAD
        chances = np.exp(self.log_transitions)
        self.moves = aligned(k + 2, self.lanes)  # the switches, the first step, then the stays
        self.moves[:] = 0.0
        self.moves[: k + 1, :k], self.moves[k + 1, :k] = chances, chances.diagonal()
        np.fill_diagonal(self.moves[:k], 0.0)

    @property
    def width(self) -> int:
        return self.least * self.lanes

    def table(self, n: int) -> Array:
        return aligned(n, self.width)

    def observe(self, beliefs: Array, scores: Array, weights: Array, tops: Array) -> None:
        """Enter `scores` (states, steps) times `weights`, both padded to whole vectors.

        Each step's highest score goes to `tops`, and odds against it to `beliefs`.
        """
        observe_steps(beliefs, scores, weights, tops, self.lanes)

    def forward(
        self, beliefs: Array, starts: Array, before: Array, logs: Array, best: bool = False
    ) -> None:
        """Filter, from the beliefs of the step `before`. Adds each step's log chance to `logs`.

        With `best`, paths are maximised over and not summed.
        """
        _forward(beliefs, starts, before, self.moves, logs, best)

    def filtered(self, scores: Array, starts: Array, best: bool = False) -> tuple[Array, Array]:
        """The beliefs and each step's log chance, from all the `scores` (states, steps) at once."""
        n = scores.shape[1]
        scores, beliefs, logs = np.pad(scores, ((0, 0), (0, -n % PAD))), self.table(n), np.empty(n)
        self.observe(beliefs, np.ascontiguousarray(scores), np.ones(scores.shape[1]), logs)
        self.forward(beliefs, starts, np.zeros(self.width), logs, best)
        return beliefs, logs

    def by_state(self, chances: Array) -> Array:
        """(steps, states), from smoothed chances."""
        return chances[:, : self.n_states]

    def _within(self, chances: Array) -> Array:
        """Those of the transition `chances` that keep the state, with 0 for the others."""
        return np.diag(chances.diagonal())

    def changes(self, beliefs: Array, starts: Array, after: Array) -> tuple[Array, Array]:
        """Smooth, with no least duration. Gives `by_state`, and the chance of a change next."""
        k, moves = self.n_states, np.exp(self.log_transitions[:-1])
        now, last = beliefs[:, :k].copy(), after[:k].copy()
        self.smooth(beliefs, starts, after)
        ahead = np.maximum(now @ moves, 1e-300)
        leaving = now @ (moves - self._within(moves)) / ahead
        changes = np.einsum("ij,ij->i", leaving, np.vstack((beliefs[1:, :k], last)))
        return self.by_state(beliefs), np.where(starts[1:], 0.0, changes.clip(0, 1))

    def smooth(self, beliefs: Array, starts: Array, after: Array) -> Array:
        """Turn beliefs into chances given all steps, and return expected transition counts.

        `after` holds those of the next step, by phase, and is left holding those of the first.
        """
        k, sums = self.n_states, aligned(self.n_states + 2, self.lanes)
        reverse = aligned(k, self.lanes)
        sums[:], reverse[:] = 0.0, 0.0
        reverse[:, :k] = self.moves[:k, :k].T
        _smooth(beliefs, starts, after, self.moves, reverse, sums)
        counts = sums[: k + 1, :k].copy()
        counts[:k] *= self.moves[:k, :k]
        np.fill_diagonal(counts, sums[k + 1, :k] * self.moves[k + 1, :k])
        return counts

    def shares(self, beliefs: Array, weights: Array) -> Array:
        """Smoothed chances times `weights`, as (states, steps), padded like `weights`."""
        return _shares(beliefs, weights, self.n_states)

    def trace(
        self, beliefs: Array, starts: Array, after: Array, uniforms: Array | None = None
    ) -> tuple[Array, Array]:
        """A drawn path or, without `uniforms`, the best one. Also its transition counts.

        `after` is the next step's [state, phase], and is left holding the first step's.
        """
        labels = np.empty(len(beliefs), np.int64)
        counts = np.zeros((self.n_states + 1, self.n_states))
        uniforms = np.zeros(0) if uniforms is None else uniforms
        _trace(beliefs, starts, after, self.moves, uniforms, labels, counts)
        return labels, counts


@inner_kernel
def _used(n_states: int) -> int:
    """The part of a phase that kernels step through. The rest of its padding stays zero."""
    return -(-n_states // LANES) * LANES


@vector_kernel
def observe_steps(beliefs: Array, scores: Array, weights: Array, tops: Array, lanes: int) -> None:
    n_states, n = scores.shape
    strip, used = aligned(n_states + 1, LANES), _used(n_states)
    for i in range(0, len(beliefs), LANES):
        top, weight = full(-math.inf), load(weights, i)
        for k in range(n_states):
            score = if_greater(weight, 0.0, load(scores, k * n + i) * weight, 0.0)
            store(strip, k * LANES, score)
            top = if_greater(score, top, score, top)
        store(strip, n_states * LANES, top)
        for k in range(n_states):
            gap = (load(strip, k * LANES) - top) * BITS
            store(strip, k * LANES, exp2(if_greater(gap, _LEAST_BITS, gap, _LEAST_BITS)))
        for lane in range(min(LANES, len(beliefs) - i)):
            row = (i + lane) * beliefs.shape[1]
            store(beliefs, row + used - LANES, full(0.0))
            for phase in range(row, row + beliefs.shape[1] if used < lanes else row, lanes):
                for at in range(phase + used, phase + lanes, LANES):
                    store(beliefs, at, full(0.0))
            for k in range(n_states):
                beliefs[i + lane, k] = strip[k, lane]
            tops[i + lane] = strip[n_states, lane]


@bare_kernel
def _advance(now: Array, moves: Array, best: bool, ahead: Array) -> None:
    """The beliefs one step on, before that step is seen."""
    n_states, lanes = len(moves) - 2, moves.shape[1]
    last, used = len(now) - lanes, _used(n_states)
    for at in range(0, used, LANES):
        for phase in range(at, last, lanes):
            store(ahead, phase + lanes, load(now, phase))
        even = odd = full(0.0)
        if best:
            for j in range(n_states):
                way = load(moves, j * lanes + at) * now[last + j]
                even = if_greater(way, even, way, even)
        else:  # with an odd number of states, the extra belief is zero padding
            for j in range(0, n_states, 2):
                even = even + load(moves, j * lanes + at) * now[last + j]
                odd = odd + load(moves, (j + 1) * lanes + at) * now[last + j + 1]
        store(ahead, at, even + odd)
        stay = load(moves, (n_states + 1) * lanes + at) * load(now, last + at)
        come = load(ahead, last + at)
        store(ahead, last + at, if_greater(stay, come, stay, come) if best else stay + come)


@vector_kernel
def _forward(
    beliefs: Array, starts: Array, before: Array, moves: Array, logs: Array, best: bool
) -> None:
    (n, width), lanes = beliefs.shape, moves.shape[1]
    work, used = aligned(3, width), _used(len(moves) - 2)
    now, ahead, seen = work[0], work[1], work[2]
    for at in range(0, width, LANES):
        store(now, at, load(before, at))
    for t in range(n):
        if starts[t]:
            for at in range(0, width, LANES):
                store(ahead, at, full(0.0))
            for at in range(0, used, LANES):
                store(ahead, at, load(moves, (len(moves) - 2) * lanes + at))
        else:
            _advance(now, moves, best, ahead)
        sums = full(0.0)
        for phase in range(0, width, lanes):
            for at in range(0, used, LANES):
                joint = load(ahead, phase + at) * load(beliefs, t * width + at)
                store(seen, phase + at, joint)
                sums = sums + joint
        norm = total(sums)
        scale = 1.0 / norm
        for phase in range(0, width, lanes):
            for at in range(phase, phase + used, LANES):
                belief = load(seen, at) * scale
                least = if_greater(load(ahead, at), 0.0, _LEAST_BELIEF, 0.0)
                belief = if_greater(belief, least, belief, least)
                store(now, at, belief)
                store(beliefs, t * width + at, belief)
        logs[t] += math.log(norm)


@vector_kernel
def _smooth(
    beliefs: Array, starts: Array, after: Array, moves: Array, reverse: Array, sums: Array
) -> None:
    (n, width), (n_states, lanes) = beliefs.shape, reverse.shape
    last, stays, work = width - lanes, (n_states + 1) * lanes, aligned(2, width)
    now, ratio, used = work[0], work[1], _used(n_states)
    for t in range(n - 1, -1, -1):
        for at in range(0, width, LANES):
            store(now, at, load(beliefs, t * width + at))
        if starts[t + 1]:
            for at in range(0, width, LANES):
                store(after, at, load(now, at))
        else:
            _advance(now, moves, False, ratio)
            for phase in range(0, width, lanes):
                for at in range(phase, phase + used, LANES):
                    ahead = load(ratio, at)
                    store(ratio, at, load(after, at) / if_greater(ahead, 0.0, ahead, 1.0))
                    if phase:
                        store(after, at - lanes, load(now, at - lanes) * load(ratio, at))
            for at in range(0, used, LANES):
                back, entered = full(0.0), load(ratio, at)
                for k in range(n_states):
                    place = k * lanes + at
                    back = back + load(reverse, place) * ratio[k]
                    store(sums, place, load(sums, place) + entered * now[last + k])
                own = load(now, last + at)
                stay = own * load(ratio, last + at)
                store(sums, stays + at, load(sums, stays + at) + stay)
                store(after, last + at, own * back + stay * load(moves, stays + at))
        for at in range(0, used, LANES):
            chance = full(0.0)
            for phase in range(at, width, lanes):
                part = if_greater(load(after, phase), _NEGLIGIBLE, load(after, phase), 0.0)
                store(after, phase, part)
                chance = chance + part
            store(beliefs, t * width + at, chance)
            if starts[t]:
                store(sums, n_states * lanes + at, load(sums, n_states * lanes + at) + chance)


@vector_kernel
def _shares(beliefs: Array, weights: Array, n_states: int) -> Array:
    n, shares = len(beliefs), aligned(n_states, len(weights))
    for first in range(0, len(weights), LANES):
        for k in range(n_states):
            for i in range(first, first + LANES):
                shares[k, i] = beliefs[i, k] * weights[i] if i < n else 0.0
    return shares


@bare_kernel
def _one_of(chances: Array, first: int, stop: int, uniforms: Array, t: int) -> int:
    """A place from `first` up to `stop`: drawn or, with no uniforms, the likeliest."""
    chosen, whole = first, 0.0
    if len(uniforms):
        for k in range(first, stop):
            whole += chances[k]
            chances[k] = whole
        for k in range(first, stop - 1):
            chosen += chances[k] <= uniforms[t] * whole
    else:
        for k in range(first, stop):
            chosen = k if chances[k] > chances[chosen] else chosen
    return chosen


@vector_kernel
def _trace(
    beliefs: Array,
    starts: Array,
    after: Array,
    moves: Array,
    uniforms: Array,
    labels: Array,
    counts: Array,
) -> None:
    (n, width), n_states, lanes = beliefs.shape, len(moves) - 2, moves.shape[1]
    last, ripe = width - lanes, width // lanes - 1
    state, phase, chances = after[0], after[1], np.empty(width + 2)
    for t in range(n - 1, -1, -1):
        if starts[t + 1]:
            for k in range(width):
                chances[k] = beliefs[t, k]
            # A sequence may end at any phase, but its best path ends on a whole segment if it can.
            first = last if len(uniforms) == 0 and chances[last] > 0.0 else 0
            place = _one_of(chances, first, width, uniforms, t)
            state, phase = place % lanes, place // lanes
        elif phase == 0:
            for k in range(n_states):
                chances[k] = beliefs[t, last + k] * moves[k, state]
            if ripe == 0:
                chances[state] = beliefs[t, state] * moves[n_states + 1, state]
            source = _one_of(chances, 0, n_states, uniforms, t)
            counts[source, state] += 1.0
            state, phase = source, ripe
        elif phase == ripe:
            chances[0] = beliefs[t, last - lanes + state]
            chances[1] = beliefs[t, last + state] * moves[n_states + 1, state]
            stayed = _one_of(chances, 0, 2, uniforms, t)
            counts[state, state] += stayed
            phase += stayed - 1
        else:
            phase -= 1
        labels[t] = state
        if starts[t]:
            counts[n_states, state] += 1.0
    after[0], after[1] = state, phase
