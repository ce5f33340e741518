"""Proposals that change the library of behaviours (Fox, Hughes, Sudderth and Jordan, 2014).

Each redraws whole paths under parameters that follow from the present state, so the way back can
be scored too. Each returns the new state, and the log of the backward over the forward chance.
"""

import math

import numpy as np
from scipy.special import log_softmax, softmax

from stickbreak.inference.markov.library import Library, Member, Paths
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.labels import choose

Proposal = tuple[Library, float]
_WINDOWS = 8, 60  # the lengths of the stretch that a newborn behaviour is fitted to


def _paths(state: Library, i: int, features: tuple[int, ...], components: Array) -> Paths:
    recording = state.recordings[i]
    return Paths(recording, features, recording.scores(components), state.usual(len(features)))


def _unique(state: Library, i: int) -> list[int]:
    return [k for k in state.members[i].features if state.owners[k] == 1]


def birth_or_death(state: Library, i: int, rng: np.random.Generator) -> Proposal:
    """Give sequence `i` a behaviour of its own, fitted to a stretch of it, or take one away."""
    recording, member, expect = state.recordings[i], state.members[i], state.family.expect
    length = min(int(rng.integers(*_WINDOWS)), int(rng.integers(len(recording))) + 1)
    steps = np.arange(len(recording)) - rng.integers(len(recording) - length + 1)
    window = recording.stats(((steps >= 0) & (steps < length))[None])

    def grown(small: Library, newborn: int) -> Paths:
        features = small.members[i].features
        stats = np.concatenate((small.stats_of(features), window))
        return _paths(small, i, (*features, newborn), expect(stats))

    def shrunk(large: Library, victim: int) -> Paths:
        features = tuple(k for k in large.members[i].features if k != victim)
        return _paths(large, i, features, expect(large.stats_of(features)))

    unique = _unique(state, i)
    if born := not unique or rng.random() < 0.5:
        k = max(state.owners) + 1
    elif len(member.features) > 1:
        k = unique[rng.integers(len(unique))]
    else:
        return state, -math.inf
    there = (grown if born else shrunk)(state, k)
    new = state.with_members({i: there.draw(rng)})
    back = (shrunk if born else grown)(new, k)
    others = len(unique) - (not born)
    death_over_birth = math.log(0.5 / (others + 1) / (0.5 if others else 1.0))
    paths = back.log_prob(member) - there.log_prob(new.members[i])
    return new, paths + (death_over_birth if born else -death_over_birth)


def split_or_merge(state: Library, rng: np.random.Generator) -> Proposal:
    """Take a behaviour of each of two sequences. Split it if it is the same one, else merge."""
    i, j = rng.choice(len(state.members), 2, replace=False).tolist()
    a = int(rng.choice(state.members[i].features))
    b = state.members[j].features[choose(_log_partners(state, a, j), rng)]
    holders = [n for n, m in enumerate(state.members) if {a, b} & set(m.features)]
    order = [*rng.permutation([n for n in holders if n not in (i, j)]).tolist(), i, j]
    fresh = max(state.owners) + 1
    if a == b:
        new, forward = _split(state, order, a, (fresh, fresh + 1), rng)
        backward = _merge(new, order, (fresh, fresh + 1), a, rng, state)[1]
        backward += _log_choice(new, i, j, fresh, fresh + 1)
    else:
        new, forward = _merge(state, order, (a, b), fresh, rng)
        backward = _split(new, order, fresh, (a, b), rng, state)[1]
        backward += _log_choice(new, i, j, fresh, fresh)
    return new, backward - forward - _log_choice(state, i, j, a, b)


def _log_partners(state: Library, a: int, j: int) -> Array:
    """Log chances among the features of sequence `j`: `a` itself, or one that resembles it."""
    features, evidence = state.members[j].features, state.family.log_evidence
    stats, same = state.stats_of(features), np.equal(features, a)
    if same.all():
        return np.zeros(1)
    gains = np.where(same, -np.inf, evidence(stats + state.totals[a]) - evidence(stats))
    chances = 0.8 * softmax(gains) + 0.2 * ~same / (~same).sum() + same
    return np.asarray(np.log(chances / chances.sum()))


def _log_choice(state: Library, i: int, j: int, a: int, b: int) -> float:
    partner = _log_partners(state, a, j)[state.members[j].features.index(b)]
    return float(partner) - math.log(len(state.members[i].features))


def _components(state: Library) -> dict[int, Array]:
    return dict(zip(state.owners, state.family.expect(state.stats_of(state.owners)), strict=True))


def _merge(
    state: Library,
    order: list[int],
    pair: tuple[int, int],
    whole: int,
    rng: np.random.Generator,
    goal: Library | None = None,
) -> Proposal:
    """A merged state and the log chance of proposing it: a drawn one, or else `goal`."""
    components, log_chance, changed = _components(state), 0.0, {}
    components[whole] = state.family.expect(state.stats_of(pair).sum(axis=0)[None])[0]
    for n in order:
        features = (*(k for k in state.members[n].features if k not in pair), whole)
        paths = _paths(state, n, features, np.array([components[k] for k in features]))
        changed[n] = goal.members[n] if goal else paths.draw(rng)
        log_chance += paths.log_prob(changed[n])
    return state.with_members(changed), log_chance


def _split(
    state: Library,
    order: list[int],
    whole: int,
    pair: tuple[int, int],
    rng: np.random.Generator,
    goal: Library | None = None,
) -> Proposal:
    """The same for a split. The last two of `order` seed the halves, and must each keep theirs."""
    components, log_chance, changed = _components(state), 0.0, dict[int, Member]()
    seeds = [state.members[n] for n in order[-2:]]
    halves = np.array([seed.stats[seed.features.index(whole)] for seed in seeds])
    for n in order:
        components.update(zip(pair, state.family.expect(halves), strict=True))
        rest = tuple(k for k in state.members[n].features if k != whole)
        alone = [(pair[order[-2:].index(n)],)] if n in order[-2:] else [pair[:1], pair[1:]]
        options = [
            _paths(state, n, rest + part, np.array([components[k] for k in rest + part]))
            for part in (*alone, pair)
        ]
        logs = log_softmax([option.log_normaliser for option in options])
        if goal:
            which = [set(option.features) for option in options].index(
                set(goal.members[n].features)
            )
        else:
            which = int(choose(logs, rng))
        changed[n] = member = goal.members[n] if goal else options[which].draw(rng)
        log_chance += logs[which] + options[which].log_prob(member)
        for half, k in zip(halves, pair, strict=True):
            if k in member.features and n not in order[-2:]:
                half += member.stats[member.features.index(k)]
    return state.with_members(changed), float(log_chance)
