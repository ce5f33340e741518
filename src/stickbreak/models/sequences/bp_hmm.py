"""The sampler of the beta process HMM (Fox, Hughes, Sudderth and Jordan, 2014).

    features            ~ Indian buffet(mass), with at least one in each sequence
    own transitions_j   ~ Dirichlet(concentration + stickiness at j), over the sequence's features
    first behaviour     ~ uniform over them

Emissions and transitions are integrated out of `log_joint`. Behaviours go by arbitrary numbers, so
it is a density over sets of them, with no factor for their order.

Births, deaths, splits and merges redraw whole paths under parameters that follow from the present
state, so the way back can be scored too. That is the dear part, and is left out where even a sure
way back would not get the move accepted.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from stickbreak.engine.options import MOST_GIBBS_NUMBERS, Gibbs
from stickbreak.families.base import Family
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.bp_paths import Member, Paths, Recording, flip_shared, log_moves
from stickbreak.models.sequences.cavi import Posterior
from stickbreak.models.sequences.gibbs import sample, starts
from stickbreak.models.sequences.heuristics import STICKINESS
from stickbreak.models.sequences.series import Series
from stickbreak.models.sequences.variational import Fit
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import choose, log_gamma
from stickbreak.numerics.pool import Pool
from stickbreak.processes.buffet import IndianBuffet


@dataclass(frozen=True, eq=False)
class BetaProcessState:
    recordings: tuple[Recording, ...]
    members: tuple[Member, ...]
    mass: float = 2.0
    concentration: float = 1.0
    stickiness: float = 20.0

    @property
    def family(self) -> Family:
        return self.recordings[0].family

    @cached_property
    def owners(self) -> dict[int, int]:
        """How many sequences have each behaviour."""
        return dict(Counter(k for member in self.members for k in member.features))

    @cached_property
    def places(self) -> dict[int, int]:
        return {k: place for place, k in enumerate(self.owners)}

    @cached_property
    def totals(self) -> Array:
        """The statistics of each behaviour, by place."""
        own = np.array([self.places[k] for member in self.members for k in member.features])
        stats = np.concatenate([member.stats for member in self.members])
        return np.asarray(np.eye(len(self.places)).take(own, axis=1) @ stats)

    @cached_property
    def components(self) -> Array:
        return self.family.expect(self.totals)

    def places_of(self, features: Any) -> list[int]:
        return [self.places[k] for k in features]

    def stats_of(self, features: Any) -> Array:
        return self.totals.take(self.places_of(features), axis=0)

    def components_of(self, features: Any) -> Array:
        return self.components.take(self.places_of(features), axis=0)

    def log_pseudocounts(self, n: int) -> Array:
        return _log_pseudocounts(n, self.concentration, self.stickiness)

    def path_density(self) -> Callable[[float, float], float]:
        """The log chance of the paths, as a function of the concentration and the stickiness."""
        tables = [member.counts for member in self.members]
        return partial(log_moves, np.concatenate(tables, axis=None), np.array([*map(len, tables)]))

    @cached_property
    def log_evidence(self) -> float:
        return float(self.family.log_evidence(self.totals).sum())

    @cached_property
    def log_joint(self) -> float:
        buffet = _log_buffet(self.mass, tuple(sorted(self.owners.values())), len(self.members))
        paths = self.path_density()(self.concentration, self.stickiness)
        return buffet + paths + self.log_evidence

    def with_members(self, changed: dict[int, Member]) -> Self:
        return replace(self, members=tuple(changed.get(i, m) for i, m in enumerate(self.members)))


@lru_cache(64)
def _log_pseudocounts(n: int, concentration: float, stickiness: float) -> Array:
    return np.asarray(np.log(concentration + stickiness * np.eye(n)))


@lru_cache(64)
def _log_buffet(mass: float, sizes: tuple[int, ...], n: int) -> float:
    return IndianBuffet(mass).log_efpf(sizes, n) + math.lgamma(len(sizes) + 1)


class Proposal(NamedTuple):
    state: BetaProcessState
    there: float
    """The log chance of proposing it."""
    back: Callable[[], float]
    """Gives that of the way back."""


def _paths(state: BetaProcessState, i: int, features: tuple[int, ...], components: Array) -> Paths:
    """Under the prior mean of the transitions."""
    recording, k = state.recordings[i], len(features)
    scores = recording.scores(components)
    return Paths(recording, features, np.arange(k), scores, state.log_pseudocounts(k))


def _unique(state: BetaProcessState, i: int) -> list[int]:
    return [k for k in state.members[i].features if state.owners[k] == 1]


def birth_or_death(state: BetaProcessState, i: int, rng: np.random.Generator) -> Proposal:
    """Give sequence `i` a behaviour of its own, fitted to a stretch of it, or take one away."""
    recording, member, expect = state.recordings[i], state.members[i], state.family.expect
    length = min(
        int(rng.integers(*heuristics.BIRTH_WINDOWS)), int(rng.integers(len(recording))) + 1
    )
    first, shares = rng.integers(len(recording) - length + 1), np.zeros((1, len(recording.weights)))
    shares[0, first : first + length] = recording.weights[first : first + length]

    def grown(small: BetaProcessState, newborn: int) -> Paths:
        features = small.members[i].features
        stats = np.concatenate((small.stats_of(features), recording.stats(shares)))
        return _paths(small, i, (*features, newborn), expect(stats))

    def shrunk(large: BetaProcessState, victim: int) -> Paths:
        features = tuple(k for k in large.members[i].features if k != victim)
        return _paths(large, i, features, large.components_of(features))

    unique = _unique(state, i)
    if born := not unique or rng.random() < 0.5:
        k = max(state.owners) + 1
    elif len(member.features) > 1:
        k = unique[rng.integers(len(unique))]
    else:
        return Proposal(state, 0.0, lambda: 0.0)
    others = len(unique) - (not born)
    birth, death = (grown, math.log(0.5 if others else 1.0)), (shrunk, math.log(0.5 / (others + 1)))
    (forth, chance), (back, chance_back) = (birth, death) if born else (death, birth)
    there = forth(state, k)
    new = state.with_members({i: there.draw(rng)})
    chance += there.log_prob(new.members[i])
    return Proposal(new, chance, lambda: chance_back + back(new, k).log_prob(member))


def split_or_merge(state: BetaProcessState, rng: np.random.Generator) -> Proposal:
    """Take a behaviour of each of two sequences. Split it if it is the same one, else merge."""
    i, j = rng.choice(len(state.members), 2, replace=False).tolist()
    a = int(rng.choice(state.members[i].features))
    b = state.members[j].features[partner := choose(partners := _log_partners(state, a, j), rng)]
    holders = [n for n, m in enumerate(state.members) if {a, b} & set(m.features)]
    order = [*rng.permutation([n for n in holders if n not in (i, j)]).tolist(), i, j]
    fresh = max(state.owners) + 1
    pair, whole = ((fresh, fresh + 1), a) if a == b else ((a, b), fresh)
    there, back = (_split, _merge) if a == b else (_merge, _split)
    new, chance = there(state, order, pair, whole, rng)
    chance += float(partners[partner]) - math.log(len(state.members[i].features))

    def way_back() -> float:
        chosen = _log_choice(new, i, j, *(pair if a == b else (whole, whole)))
        return chosen + back(new, order, pair, whole, rng, state)[1]

    return Proposal(new, chance, way_back)


def _log_partners(state: BetaProcessState, a: int, j: int) -> Array:
    """Log chances among the features of sequence `j`: `a` itself, or one that resembles it."""
    features, evidence = state.members[j].features, state.family.log_evidence
    stats, same = state.stats_of(features), np.equal(features, a)
    if same.all():
        return np.zeros(1)
    joined, alone = evidence(np.concatenate((stats + state.stats_of([a]), stats))).reshape(2, -1)
    likeness = np.exp(_normalised(np.where(same, -np.inf, joined - alone)))
    chances = 0.8 * likeness + 0.2 * ~same / (~same).sum() + same
    return np.asarray(np.log(chances / chances.sum()))


def _log_choice(state: BetaProcessState, i: int, j: int, a: int, b: int) -> float:
    partner = _log_partners(state, a, j)[state.members[j].features.index(b)]
    return float(partner) - math.log(len(state.members[i].features))


def _normalised(logs: Array) -> Array:
    return np.asarray(logs - np.logaddexp.reduce(logs))


def _merge(
    state: BetaProcessState,
    order: list[int],
    pair: tuple[int, int],
    whole: int,
    rng: np.random.Generator,
    goal: BetaProcessState | None = None,
) -> tuple[BetaProcessState, float]:
    """A merged state and the log chance of proposing it: a drawn one, or else `goal`."""
    joined, log_chance, changed = state.family.expect(state.stats_of(pair).sum(0)[None]), 0.0, {}
    for n in order:
        rest = tuple(k for k in state.members[n].features if k not in pair)
        paths = _paths(
            state, n, (*rest, whole), np.concatenate((state.components_of(rest), joined))
        )
        changed[n] = goal.members[n] if goal else paths.draw(rng)
        log_chance += paths.log_prob(changed[n])
    return state.with_members(changed), log_chance


def _split(
    state: BetaProcessState,
    order: list[int],
    pair: tuple[int, int],
    whole: int,
    rng: np.random.Generator,
    goal: BetaProcessState | None = None,
) -> tuple[BetaProcessState, float]:
    """The same for a split. The last two of `order` seed the halves, and must each keep theirs."""
    log_chance, changed = 0.0, dict[int, Member]()
    seeds = [state.members[n] for n in order[-2:]]
    halves = np.array([seed.stats[seed.features.index(whole)] for seed in seeds])
    for n in order:
        if n != order[-1]:  # the seeds add nothing to the halves
            parts = state.family.expect(halves)
        recording = state.recordings[n]
        rest = tuple(k for k in state.members[n].features if k != whole)
        scores = recording.scores(np.concatenate((state.components_of(rest), parts)))
        gammas, options = state.log_pseudocounts(len(scores)), []
        for sides in [(order[-2:].index(n),), (0, 1)] if n in order[-2:] else [(0,), (1,), (0, 1)]:
            rows = np.array([*range(len(rest)), *(len(rest) + side for side in sides)])
            features = *rest, *(pair[side] for side in sides)
            options.append(Paths(recording, features, rows, scores, gammas))
        logs = _normalised(np.array([option.log_normaliser for option in options]))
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


MOST_SEQUENCES = 500
PRIORS = {"concentration": heuristics.BP_CONCENTRATION, "stickiness": STICKINESS}
# Metropolis steps on their logs. Paths tell little but their ratio, so they also move together.
_STEPS = np.kron([[1.5], [0.7], [0.3], [1.0]], [[1, 0], [0, 1], [1, 1]])


def resampled(state: BetaProcessState, rng: np.random.Generator) -> BetaProcessState:
    """Draw the parameters. Given those, flip each shared feature and then draw each path."""
    library, n, k = np.array(list(state.places)), len(state.members), len(state.places)
    components, members = state.family.draw(state.totals, rng), []
    has, counts = np.zeros((n, k), bool), np.zeros((n, k, k))
    for i, member in enumerate(state.members):
        own = np.array(state.places_of(member.features))
        has[i, own], counts[i, own[:, None], own] = True, member.counts
    # Transitions are gamma variables, normalised over whichever features the sequence has. The path
    # tells their proportions among those, and nothing of their sum.
    prior = state.concentration + state.stickiness * np.eye(k)
    gammas = log_gamma(prior + counts, rng)
    sums = np.logaddexp.reduce(np.where(has[:, None, :], gammas, -np.inf), axis=2)
    stretches = log_gamma(has @ prior, rng) - sums
    gammas += np.where(has[:, :, None] & has[:, None, :], stretches[:, :, None], 0.0)

    owners, allowances = has.sum(axis=0), rng.standard_exponential((n, k))
    for i, recording in enumerate(state.recordings):
        scores, others = recording.scores(components), owners - has[i]
        order, odds = rng.permutation(others.nonzero()[0]), np.log(others.clip(1) / (n - others))
        flips = gammas[i], has[i], order, odds, allowances[i]
        flip_shared(scores, recording.weights, recording.length, *flips)
        owners, rows = others + has[i], has[i].nonzero()[0]
        paths = Paths(recording, tuple(library[rows].tolist()), rows, scores, gammas[i])
        members.append(paths.draw(rng))
    return replace(state, members=tuple(members))


def with_hyperparameters(
    state: BetaProcessState, learn_mass: bool, rng: np.random.Generator
) -> BetaProcessState:
    paths, (shapes, rates) = state.path_density(), np.transpose(list(PRIORS.values()))

    def density(logs: Array) -> float:
        return paths(*(values := np.exp(logs))) + float(shapes @ logs - rates @ values)

    logs = np.log([state.concentration, state.stickiness])
    log_density = density(logs)
    for step in rng.normal(size=(len(_STEPS), 1)) * _STEPS:
        if (rival := density(logs + step)) - log_density > -rng.standard_exponential():
            logs, log_density = logs + step, rival
    state = replace(state, concentration=math.exp(logs[0]), stickiness=math.exp(logs[1]))
    if not learn_mass:
        return state
    rate = heuristics.MASS[1] + IndianBuffet().expected_features(len(state.members))
    return replace(state, mass=rng.gamma(heuristics.MASS[0] + len(state.owners)) / rate)


def judged(
    state: BetaProcessState, proposal: Proposal, annealing: float, rng: np.random.Generator
) -> BetaProcessState:
    """Metropolis-Hastings. `annealing` below 1 discounts the way back, often very thin."""
    new, there, back = proposal
    margin = new.log_joint - state.log_joint - annealing * there + rng.standard_exponential()
    return new if margin > 0 and margin + annealing * back() > 0 else state


@dataclass(eq=False)
class BetaProcessChain:
    state: BetaProcessState
    split_merge: float
    learn_mass: bool
    rng: np.random.Generator

    @classmethod
    def at(
        cls,
        first: Posterior,
        series: Series,
        mass: float | None,
        split_merge: float,
        rng: np.random.Generator,
    ) -> Self:
        """Started from the best path of `first`, under which any gaps are drawn once."""
        step, recordings, members = first.over(series), [], []
        labels = step.best_path()
        for span in series.sequences():
            values, weights = series.rows.read(span)
            values = first.family.filled(values, step.emissions.components, labels[span], rng)
            recordings.append(Recording.of(first.family, values, weights * series.power))
            features, path = np.unique(labels[span], return_inverse=True)
            members.append(Member.of(recordings[-1], tuple(features.tolist()), path))
        stickiness = max(first.sticky.stickiness, 0.1)
        state = BetaProcessState(tuple(recordings), tuple(members), mass or 2.0, 1.0, stickiness)
        return cls(state, split_merge, mass is None, rng)

    @property
    def labels(self) -> Array:
        return np.concatenate([member.labels for member in self.state.members])

    def step(self, annealing: float = 1.0) -> dict[str, float]:
        rng, n = self.rng, len(self.state.members)
        state = with_hyperparameters(resampled(self.state, rng), self.learn_mass, rng)
        for i in rng.permutation(n)[: heuristics.BIRTHS].tolist():
            state = judged(state, birth_or_death(state, i, rng), annealing, rng)
        for _ in range(int(self.split_merge + rng.random()) if n > 1 else 0):
            state = judged(state, split_or_merge(state, rng), annealing, rng)
        self.state = replace(state)  # without what it has cached, which a checkpoint would hold
        return {
            "n_clusters": len(np.unique(self.labels)),
            "log_likelihood": state.log_evidence,
            "mass": state.mass,
            "concentration": state.concentration,
            "stickiness": state.stickiness,
        }


def run(
    engine: Gibbs,
    blank: Posterior,
    series: Series,
    power: float | None,
    mass: float | None,
    rng: np.random.Generator,
) -> Fit:
    most = MOST_GIBBS_NUMBERS // (blank.family.cost * engine.n_chains)
    if len(series) > most or series.starts.sum() - 1 > MOST_SEQUENCES:
        raise ValueError(
            f"the beta process HMM takes up to {MOST_SEQUENCES} sequences and {most:,} rows like "
            f"these, got {series.starts.sum() - 1:,} and {len(series):,}: use HDPHMM"
        )
    firsts = starts(engine, blank, series, power, rng)
    series = series.at_power(firsts[0].power)
    chains = [
        BetaProcessChain.at(
            replace(first, family=firsts[0].family), series, mass, engine.split_merge, seed
        )
        for first, seed in zip(firsts, rng.spawn(engine.n_chains), strict=True)
    ]
    # A sweep is many small calls, which threads would only slow.
    across, recordings = Pool(1, series.rows.pool.client), [w.state.recordings for w in chains]
    return sample(engine, chains, firsts[0], series, across, rng, *recordings)
