"""The sampler of the beta process HMM."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stickbreak.allocations.sticky import STICKINESS
from stickbreak.data.series import Series
from stickbreak.inference.markov.blocked import starts
from stickbreak.inference.markov.library import Library, Member, Paths, Recording
from stickbreak.inference.markov.library_moves import Proposal, birth_or_death, split_or_merge
from stickbreak.inference.markov.posterior import Posterior
from stickbreak.inference.markov.sampling import sample
from stickbreak.inference.markov.variational import Fit
from stickbreak.inference.sampling.engines import MOST_GIBBS_NUMBERS, Gibbs
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_dirichlet, log_gamma
from stickbreak.numerics.pool import Pool
from stickbreak.processes.buffet import IndianBuffet

MOST_SEQUENCES = 500
MASS = 1.0, 0.5  # the shape and rate of its gamma prior
PRIORS = {"concentration": (1.0, 1.0), "stickiness": STICKINESS}
# Metropolis steps on their logs. Paths tell little but their ratio, so they also move together.
_STEPS = np.kron([[1.5], [0.7], [0.3], [1.0]], [[1, 0], [0, 1], [1, 1]])
_BIRTHS = 6  # sequences offered a birth or a death in each sweep


def resampled(state: Library, rng: np.random.Generator) -> Library:
    """Draw the parameters. Given those, flip each shared feature and then draw each path."""
    library, owners, n = np.array(list(state.owners)), Counter(state.owners), len(state.members)
    components, members = state.family.draw(state.stats_of(state.owners), rng), []
    for recording, member in zip(state.recordings, state.members, strict=True):
        scores, places = (
            recording.scores(components),
            {k: p for p, k in enumerate(library.tolist())},
        )
        # Transitions are gamma variables, normalised over whichever features the sequence has.
        pulls, own = state.pulls(len(library)), [places[k] for k in member.features]
        gammas, block = log_gamma(pulls, rng), np.ix_(own, own)
        sizes = log_gamma(pulls[block].sum(axis=1, keepdims=True), rng)
        gammas[block] = sizes + log_dirichlet(pulls[block] + member.counts, rng)

        has = np.isin(library, member.features)
        owners.subtract(member.features)
        paths = _among(recording, library, has, scores, gammas)
        for place in rng.permutation(len(library)).tolist():
            others, flipped = owners[library[place]], has ^ (np.arange(len(has)) == place)
            if not others or not flipped.any():
                continue
            rival = _among(recording, library, flipped, scores, gammas)
            odds = math.log(others / (n - others)) * (-1 if has[place] else 1)
            if rival.log_normaliser - paths.log_normaliser + odds > -rng.standard_exponential():
                has, paths = flipped, rival
        members.append(paths.draw(rng))
        owners.update(paths.features)
    return replace(state, members=tuple(members))


def _among(recording: Recording, library: Array, has: Array, scores: Array, gammas: Array) -> Paths:
    gammas = gammas[has][:, has]
    transitions = gammas - np.logaddexp.reduce(gammas, axis=1, keepdims=True)
    return Paths(recording, tuple(library[has].tolist()), scores[has], transitions)


def with_hyperparameters(state: Library, learn_mass: bool, rng: np.random.Generator) -> Library:
    paths, (shapes, rates) = state.path_density(), np.transpose(list(PRIORS.values()))

    def density(logs: Array) -> float:
        return paths(*(values := np.exp(logs))) + float(shapes @ logs - rates @ values)

    logs = np.log([state.concentration, state.stickiness])
    height = density(logs)
    for step in rng.normal(size=(len(_STEPS), 1)) * _STEPS:
        if (rival := density(logs + step)) - height > -rng.standard_exponential():
            logs, height = logs + step, rival
    state = replace(state, concentration=math.exp(logs[0]), stickiness=math.exp(logs[1]))
    if not learn_mass:
        return state
    rate = MASS[1] + IndianBuffet().expected_features(len(state.members))
    return replace(state, mass=rng.gamma(MASS[0] + len(state.owners)) / rate)


def judged(state: Library, proposal: Proposal, warmth: float, rng: np.random.Generator) -> Library:
    """Metropolis-Hastings. A `warmth` below 1 discounts the way back, which is often very thin."""
    new, hastings = proposal
    if hastings == -math.inf:
        return state
    accepted = new.log_joint - state.log_joint + warmth * hastings > -rng.standard_exponential()
    return new if accepted else state


@dataclass(eq=False)
class LibraryChain:
    state: Library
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
        state = Library(tuple(recordings), tuple(members), mass or 2.0, 1.0, stickiness)
        return cls(state, split_merge, mass is None, rng)

    @property
    def labels(self) -> Array:
        return np.concatenate([member.labels for member in self.state.members])

    def step(self, warmth: float = 1.0) -> dict[str, float]:
        rng, n = self.rng, len(self.state.members)
        state = with_hyperparameters(resampled(self.state, rng), self.learn_mass, rng)
        for i in rng.permutation(n)[:_BIRTHS].tolist():
            state = judged(state, birth_or_death(state, i, rng), warmth, rng)
        for _ in range(int(self.split_merge + rng.random()) if n > 1 else 0):
            state = judged(state, split_or_merge(state, rng), warmth, rng)
        self.state = state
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
    walkers = [
        LibraryChain.at(
            replace(first, family=firsts[0].family), series, mass, engine.split_merge, seed
        )
        for first, seed in zip(firsts, rng.spawn(engine.n_chains), strict=True)
    ]
    # A sweep is many small calls, which threads would only slow.
    across, recordings = Pool(1, series.rows.pool.client), [w.state.recordings for w in walkers]
    return sample(engine, walkers, firsts[0], series, across, rng, *recordings)
