"""A Markov chain for the linear-Gaussian Indian buffet model.

features ~ Indian buffet(mass)              mass    ~ Gamma(1, 1)
values   ~ Normal(0, scale ** 2)            scale^2 ~ inverse gamma(1, spread)
rows     ~ Normal(features @ values, noise ** 2)
                                            noise^2 ~ inverse gamma(1, spread / 10,000)

The values are integrated out. Flipping one row's feature at a time cannot turn a feature into its
complement, or part two that have merged, so some moves change whole columns.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, logit

from stickbreak.inference.features.descent import squares
from stickbreak.inference.features.sweep import MOST_FEATURES, Rule, sweep
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_gamma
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
            chances = self._offer(trial.residuals, anchor)
            return self._accept(now, trial, _log_offer(now.features[:, k], chances))
        chances = self._offer(now.residuals, anchor)
        column = np.less(rng.random(n), chances if rng.random() < 0.5 else rng.random())
        if count == MOST_FEATURES or not column.any():
            return now
        trial = self.score(np.insert(now.features, rng.integers(count + 1), column, axis=1))
        return self._accept(now, trial, -_log_offer(column, chances))

    def _offer(self, residuals: Array, anchor: int) -> Array:
        """Each row's chance of a new feature: soft 2-means, from the residual of one row."""
        n, one, other = len(residuals), residuals[anchor], np.zeros(residuals.shape[1])
        for _ in range(4):
            along = residuals @ (one - other) - (one @ one - other @ other) / 2
            chances = np.clip(expit(along * self.power / self.noise**2), 0.1 / n, 1 - 0.1 / n)
            one, other = (share @ residuals / share.sum() for share in (chances, 1 - chances))
        return np.asarray(chances)

    def learn(self, now: Scored) -> None:
        """Metropolis steps for the logs of the two variances, and a draw of the mass."""
        rng, real, old = self.rng, now.features.astype(float), self.ridge
        (n, count), columns = real.shape, self.power * self.width
        lengths, axes = np.linalg.eigh(real.T @ real)
        lengths = np.maximum(lengths, 0.0)
        pulls = squares(axes.T @ now.means) * (lengths + old)
        misfit = squares(now.residuals).sum() + old * squares(now.means).sum()
        priors = self.spread * np.array([1e-4, 1.0])

        def log_density(logs: Array) -> float:
            ridge = math.exp(logs[0] - logs[1])
            if ridge < min(LEAST_RIDGE, old):
                return -math.inf
            total = misfit + (ridge - old) * (pulls / (lengths + ridge)).sum()
            volume = n * logs[0] + np.log1p(lengths / ridge).sum()
            evidence = -(columns * volume + self.power * total * math.exp(-logs[0])) / 2
            return float(evidence - (logs + priors * np.exp(-logs)).sum())

        logs = 2 * np.log([self.noise, self.scale])
        free = np.array(["noise" in self.learned, "scale" in self.learned])
        widths = free / np.sqrt(1 + columns * np.array([n, count]) / 2)
        density = log_density(logs)
        for reach in 1.0, 2.0, 2.0, 8.0:
            trial = logs + reach * widths * rng.normal(size=2)
            if density - rng.standard_exponential() < (trial_density := log_density(trial)):
                logs, density = trial, trial_density
        self.noise, self.scale = np.where(free, np.exp(logs / 2), (self.noise, self.scale)).tolist()
        if "mass" in self.learned:
            rate = 1 + IndianBuffet(1.0).expected_features(n)
            self.mass = math.exp(log_gamma(1 + count, rng)) / rate

    def step(self) -> Scored:
        """One of every move. Returns the features as scored before the last, `learn`."""
        self.flip_rows()
        now = self.score(self.features)
        for _ in range(2):
            now = self.birth_or_death(self.recombine(now))
        self.learn(now)
        return now


def _pair_chances(features: Array) -> Array:
    """Favours the pairs that are nearly nested or apart, whose recombination keeps the fit."""
    both = features.T @ features.astype(float)
    only = both.diagonal()[:, None] - both
    weights = (1 + np.minimum(both, np.minimum(only, only.T))) ** -2.0
    np.fill_diagonal(weights, 0.0)
    return np.asarray(weights / weights.sum())


def _log_offer(column: Array, chances: Array) -> float:
    """Half of all births follow `chances`. The rest are blind, so that any feature can die."""
    informed = np.log(np.where(column, chances, 1 - chances)).sum()
    blind = betaln(1 + column.sum(), 1 + len(column) - column.sum())
    return float(np.logaddexp(informed, blind) - math.log(2))
