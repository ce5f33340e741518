"""Markov chains for the linear-Gaussian Indian buffet model (Griffiths and Ghahramani, 2011).

    features ~ Indian buffet(mass)                    mass    ~ Gamma(1, 1)
    values   ~ Normal(0, scale^2)                     scale^2 ~ inverse gamma(1, spread)
    rows     ~ Normal(features @ values, noise^2)     noise^2 ~ inverse gamma(1, spread / 10,000)

`spread` is the mean square of the cells, and the values are integrated out. Flipping one row's
feature at a time cannot turn a feature into its complement, or part two that have merged, so some
Metropolis-Hastings moves change whole columns. Chains start from BP-means.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, expit, logit

from stickbreak.engine.chains import Recorder, draws_of, run_chains
from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import Factors, narrowed, squares
from stickbreak.models.features.gaps import drawn, winsorized
from stickbreak.models.features.screening import can_count
from stickbreak.models.features.search import PILOT, Independent, Result, Search, complements
from stickbreak.models.features.sweep import MOST_FEATURES, Rule, sweep
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_gamma
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import offers, remembered, so_far
from stickbreak.processes.buffet import IndianBuffet

LEAST_RIDGE = 1e-8  # the prior keeps learned noise above 1e-4 of the scale, to keep precision


class Scored(NamedTuple):
    features: Array
    means: Array
    residuals: Array
    log_joint: float


@dataclass(eq=False)
class Chain:
    """`values` holds the latest draw of the `missing` cells."""

    values: Array
    missing: Array
    width: int
    """The number of columns, counting any that were rotated away."""
    features: Array
    noise: float
    scale: float
    mass: float
    learned: Collection[str]
    spread: float
    rng: np.random.Generator
    power: float = 1.0
    """The power on the evidence. Below 1, no cell may be missing."""
    held: bool = False
    """Whether the features stay, but for a base that all rows have. No cell may then be missing."""

    @property
    def ridge(self) -> float:
        return (self.noise / self.scale) ** 2

    def score(self, features: Array) -> Scored:
        """The log joint density of the rows and these features, in one order of the columns."""
        real, n, variance = features.astype(float), len(features), self.noise**2
        gram = real.T @ real + self.ridge * np.eye(real.shape[1])
        means = np.linalg.solve(gram, real.T @ self.values)
        residuals = self.values - real @ means
        misfit = (squares(residuals).sum() + self.ridge * squares(means).sum()) / variance
        volume = n * math.log(2 * math.pi * variance) + np.linalg.slogdet(gram / self.ridge)[1]
        prior = IndianBuffet(self.mass).log_efpf(real.sum(axis=0), n)
        evidence = -(self.width * volume + misfit) / 2
        return Scored(features, means, residuals, prior + self.power * evidence)

    def flip_rows(self) -> None:
        buffet, others = IndianBuffet(self.mass), len(self.values) - 1
        new = buffet.expected_new(others)
        rule = Rule(self.ridge, 0.0, self.noise**2, float(self.width), new, self.power)
        log_odds = logit(buffet.chance(np.arange(others + 1), others))
        self.features = sweep(self.values, self.missing, self.features, rule, log_odds, self.rng)

    def _accept(self, now: Scored, trial: Scored, log_ratio: float) -> Scored:
        if -self.rng.standard_exponential() < trial.log_joint - now.log_joint + log_ratio:
            now = trial
        self.features = now.features
        return now

    def recombine(self, now: Scored) -> Scored:
        """Flip one feature in the rows that have another.

        Against a base, that is its complement. It also lifts a feature out of one that holds it.
        """
        count = now.features.shape[1]
        if count < 2:
            return now
        chances = _pair_chances(now.features)
        j, k = divmod(self.rng.choice(count * count, p=chances.ravel()), count)
        features = now.features.copy()
        features[:, j] ^= features[:, k]
        if not features[:, j].any():
            return now
        log_ratio = math.log(_pair_chances(features)[j, k] / chances[j, k])
        return self._accept(now, self.score(features), log_ratio)

    def birth_or_death(self, now: Scored) -> Scored:
        """Add a whole feature, drawn from what the others leave unexplained, or remove one."""
        (n, count), rng = now.features.shape, self.rng
        anchor = int(rng.integers(n))
        if rng.random() < 0.5:
            if not count:
                return now
            k = rng.integers(count)
            trial = self.score(np.delete(now.features, k, axis=1))
            chances = self._birth_chances(trial.residuals, anchor)
            return self._accept(now, trial, _log_proposal(now.features[:, k], chances))
        chances = self._birth_chances(now.residuals, anchor)
        column = np.less(rng.random(n), chances if rng.random() < 0.5 else rng.random())
        if count == MOST_FEATURES or not column.any():
            return now
        trial = self.score(np.insert(now.features, rng.integers(count + 1), column, axis=1))
        return self._accept(now, trial, -_log_proposal(column, chances))

    def switch_base(self) -> Scored:
        """The move of a `held` chain: add or remove the base."""
        features, base = self.features, self.features.all(axis=0)
        trial = features[:, ~base] if base.any() else np.insert(features, 0, True, axis=1)
        orders = math.lgamma(1 + trial.shape[1]) - math.lgamma(1 + features.shape[1])
        return self._accept(self.score(features), self.score(trial), orders)

    def _birth_chances(self, residuals: Array, anchor: int) -> Array:
        """Each row's chance of a new feature: soft 2-means, from the residual of one row."""
        one, other = residuals[anchor], np.zeros(residuals.shape[1])
        floor = tuned.BIRTH_FLOOR / len(residuals)
        for _ in range(tuned.BIRTH_ROUNDS):
            along = residuals @ (one - other) - (one @ one - other @ other) / 2
            chances = np.clip(expit(along * self.power / self.noise**2), floor, 1 - floor)
            one, other = (weights @ residuals / weights.sum() for weights in (chances, 1 - chances))
        return np.asarray(chances)

    def learn(self, now: Scored) -> None:
        """Metropolis steps for the logs of the two variances, and a draw of the mass."""
        rng, real, old = self.rng, now.features.astype(float), self.ridge
        (n, count), columns = real.shape, self.power * self.width
        lengths, axes = np.linalg.eigh(real.T @ real)
        lengths = np.maximum(lengths, 0.0)
        projections = squares(axes.T @ now.means) * (lengths + old)
        misfit = squares(now.residuals).sum() + old * squares(now.means).sum()
        priors = self.spread * np.array([tuned.NOISE_PRIOR, 1.0])

        def log_density(logs: Array) -> float:
            ridge = math.exp(logs[0] - logs[1])
            if ridge < min(LEAST_RIDGE, old):
                return -math.inf
            total = misfit + (ridge - old) * (projections / (lengths + ridge)).sum()
            volume = n * logs[0] + np.log1p(lengths / ridge).sum()
            evidence = -(columns * volume + self.power * total * math.exp(-logs[0])) / 2
            return float(evidence - (logs + priors * np.exp(-logs)).sum())

        logs = 2 * np.log([self.noise, self.scale])
        free = np.array(["noise" in self.learned, "scale" in self.learned])
        widths = free / np.sqrt(1 + columns * np.array([n, count]) / 2)
        density = log_density(logs)
        for reach in tuned.METROPOLIS_STEPS:
            trial = logs + reach * widths * rng.normal(size=2)
            if density - rng.standard_exponential() < (trial_density := log_density(trial)):
                logs, density = trial, trial_density
        self.noise, self.scale = np.where(free, np.exp(logs / 2), (self.noise, self.scale)).tolist()
        if "mass" in self.learned:
            rate = 1 + IndianBuffet(1.0).expected_features(n)
            self.mass = math.exp(log_gamma(1 + count, rng)) / rate

    def step(self) -> Scored:
        """One of every move. Returns the features as scored before the last, `learn`."""
        if self.held:
            now = self.switch_base()
        else:
            self.flip_rows()
            now = self.score(self.features)
            for _ in range(tuned.COLUMN_MOVES):
                now = self.birth_or_death(self.recombine(now))
        self.learn(now)
        return now


def _pair_chances(features: Array) -> Array:
    """Favours the pairs that are nearly nested or apart, whose recombination keeps the fit."""
    both = features.T @ features.astype(float)
    only = both.diagonal()[:, None] - both
    weights = (1 + np.minimum(both, np.minimum(only, only.T))) ** -tuned.PAIR_EXPONENT
    np.fill_diagonal(weights, 0.0)
    return np.asarray(weights / weights.sum())


def _log_proposal(column: Array, chances: Array) -> float:
    """Half of all births follow `chances`. The rest are blind, so that any feature can die."""
    informed = np.log(np.where(column, chances, 1 - chances)).sum()
    blind = betaln(1 + column.sum(), 1 + len(column) - column.sum())
    return float(np.logaddexp(informed, blind) - math.log(2))


def _screened(
    values: Array, rows: Array, columns: Independent, rng: np.random.Generator, pool: Pool
) -> Result | None:
    """The features of BP-means, if the buffet is held at them. `rows` are `values`, narrowed."""
    found = Search(restarts=tuned.SCREEN_RESTARTS).run(rows, columns.width, rng, pool)
    if columns.width < values.shape[1]:
        rows = narrowed(values := values[:, columns.redundancy.kept])
    return None if can_count(values, rows, found.state.features, rng) else found


def _power(values: Array, state: Factors, width: int) -> float:
    """The share of the columns that white noise needs, to be as lopsided as the residuals.

    It is 1 unless that is under a half.
    """
    residuals = values - state.features @ state.components
    spare = len(values) - len(state)
    if spare < tuned.POWER_ROWS or state.error <= 1e-20 * squares(values).sum():
        return 1.0
    # In white noise the first principal component has (rows ** -0.5 + columns ** -0.5) ** 2 of it.
    first = math.sqrt(np.linalg.eigvalsh(residuals.T @ residuals)[-1] / state.error)
    crowding = max(first - spare**-0.5, 0.0) ** 2 * width
    return 1 / crowding if crowding > tuned.CROWDING else 1.0


def _start(
    values: Array,
    state: Factors,
    missing: Array,
    width: int,
    given: dict[str, float],
    rng: np.random.Generator,
) -> Chain:
    cells = len(values) * width
    spread = squares(values).sum() / cells or 1.0
    scale = math.sqrt(squares(state.components).mean() / width if len(state) else spread)
    noise = math.sqrt(max(state.error / cells, 4 * LEAST_RIDGE * scale**2, 1e-8 * spread))
    settings: dict[str, Any] = {"noise": noise, "scale": scale, "mass": 1.0} | given
    values = values.copy() if missing.any() else values
    learned = settings.keys() - given.keys()
    return Chain(
        values, missing, width, state.features, learned=learned, spread=spread, rng=rng, **settings
    )


def _complemented(features: Array, components: Array) -> tuple[Array, Array]:
    """The same fit, with the complements that BP-means would report if there is a base."""
    order = np.argsort(-features.sum(axis=0), kind="stable")
    features, components = features[:, order], components[order]
    if len(order) and features[:, 0].all():
        flips = complements(features, components) & ~features.all(axis=0)
        components[0] += flips @ components
        components[flips] *= -1
        features ^= flips
    return features, components


class _Draw(NamedTuple):
    log_joint: float
    features: Array
    expected: Array
    """In the missing cells."""
    ridge: float


class _Recorder(Recorder[Chain]):
    best: dict[int, _Draw]
    """For each count of features."""

    def advance(self, draw: int, most: int) -> dict[str, Any]:
        chain, now = self.chain, self.chain.step()
        count, self.best = now.features.shape[1], self.best if draw > 0 else {}
        if count not in self.best or now.log_joint > self.best[count].log_joint:
            expected = chain.values[chain.missing] - now.residuals[chain.missing]
            self.best[count] = _Draw(now.log_joint, now.features, expected, chain.ridge)
        learned = {"noise": chain.noise, "scale": chain.scale, "mass": chain.mass}
        return {"n_components": count, **learned, "log_joint": now.log_joint}


@dataclass(frozen=True, eq=False)
class Found:
    """What the chains have drawn, and what it takes to go back to the rows as they were given."""

    given: Array
    columns: Independent
    filled: Array
    winsorized: Array
    missing: Array
    power: float
    held: bool
    factors: Array
    n_iter: int
    draws: dict[str, Array]
    best: list[dict[int, _Draw]]

    def answer(self) -> tuple[Array, Array]:
        """The best draw of the commonest count, and the posterior mean of its features' values.

        Features of the same rows are joined.
        """
        count = int(np.bincount(self.draws["n_components"].ravel()).argmax())
        rivals = (best[count] for best in self.best if count in best)
        _, features, expected, ridge = max(rivals, key=lambda draw: draw.log_joint)
        features = features[:, list({z.tobytes(): k for k, z in enumerate(features.T)}.values())]
        real, shrunk = features.astype(float), self.winsorized.copy()
        shrunk[self.missing] = expected
        gram = real.T @ real
        components = np.linalg.solve(gram + ridge * np.eye(len(gram)), real.T @ shrunk)
        components += np.linalg.pinv(gram, hermitian=True) @ (
            real.T @ (self.filled - self.winsorized)
        )
        return _complemented(features, self.columns.restore(components))


def sample(
    values: Array,
    given: dict[str, float],
    power: float | None,
    lengths: tuple[int, int, int],
    rng: np.random.Generator,
    pool: Pool,
) -> Found:
    """`lengths` are the draws, the warm-up and the chains. A `power` of None is chosen here."""
    n_draws, n_warmup, n_chains = lengths
    stated = bool(power or "noise" in given)
    own = Independent.given(values) if stated else Independent.of(values, pool)
    filled, missing, width, held = own.values, np.isnan(own.values), own.width, None
    with offers():
        if missing.any():
            filled = remembered(lambda: drawn(own.values, width, rng, pool), rng)
        rows = narrowed(shrunk := winsorized(filled))
        if not stated:
            held = remembered(lambda: _screened(shrunk, rows, own, rng, pool), rng)
    factors = own.restore(filled[:0] if held is None else held.factors(filled))
    if held is None:
        rows = shrunk if missing.any() else rows
        seeds = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=n_chains)]
        states = remembered(
            lambda: list(pool.spread(lambda s: PILOT.run(rows, width, s, Pool()).state, seeds))
        )
    else:
        filled, shrunk, rows = map(held.clean, (filled, shrunk, rows))
        states, missing = [held.state] * n_chains, np.zeros_like(missing)
    gaps = np.ascontiguousarray(missing[:, : rows.shape[1]])
    used = power or (1.0 if gaps.any() else max(_power(rows, state, width) for state in states))
    chains = (
        replace(_start(rows, state, gaps, width, given, seed), power=used, held=held is not None)
        for state, seed in zip(states, rng.spawn(n_chains), strict=True)
    )
    recorders = [_Recorder(chain, n_warmup, n_draws) for chain in chains]

    def found(recorders: list[_Recorder]) -> Found:
        draws = recorders[0].done, draws_of(recorders), [dict(r.best) for r in recorders]
        now = Found(values, own, filled, shrunk, missing, used, held is not None, factors, *draws)
        so_far(now)
        return now

    return found(run_chains(recorders, n_warmup + n_draws, 1, pool, rows, gaps, watch=found))
