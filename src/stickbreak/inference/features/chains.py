"""Running the buffet's chains: their rows, their starts, and the draw that is kept."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stickbreak.checkpoints import remembered, so_far
from stickbreak.inference.features.buffet import LEAST_RIDGE, Chain
from stickbreak.inference.features.columns import Independent
from stickbreak.inference.features.descent import Factors, narrowed, squares
from stickbreak.inference.features.search import Search, complements
from stickbreak.mcmc.chains import run_chains
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

DRAWN = ("n_components", "noise", "scale", "mass", "log_joint")
_FAR, _WILD = 10.0, 100.0  # typical distances, for the centre from zero and a row from the centre


def _tamed(values: Array) -> Array:
    """Rows with a vast offset, and wild rows, pulled in.

    One prior scale serves all features, so either would hide the ordinary ones.
    """
    centre = np.median(values, axis=0)
    offsets = values - centre
    distances = np.sqrt(squares(offsets))
    if not (typical := np.quantile(distances, 0.9, method="lower")):
        return values
    shrink = _WILD * typical / np.maximum(distances, _WILD * typical)
    nearer = _FAR * typical / max(math.sqrt(centre @ centre), _FAR * typical)
    return np.asarray(centre * nearer + offsets * shrink[:, None])


def _guess(
    values: Array, missing: Array, width: int, rng: np.random.Generator
) -> tuple[Array, Factors]:
    """The rows and their BP-means solution. Missing cells are filled in from it, in turns."""
    for _ in range(3 if missing.any() else 1):
        state = Search(restarts=2).run(values, width, rng, Pool()).state
        if missing.any():
            values = np.where(missing, state.features @ state.components, values)
    return values, state


def _power(values: Array, state: Factors, width: int) -> float:
    """The share of the columns that white noise needs, to be as lopsided as the residuals.

    It is 1 unless that is under a half.
    """
    residuals = values - state.features @ state.components
    if (spare := len(values) - len(state)) < 10 or state.error <= 1e-20 * squares(values).sum():
        return 1.0
    # In white noise the first principal component has (rows ** -0.5 + columns ** -0.5) ** 2 of it.
    first = math.sqrt(np.linalg.eigvalsh(residuals.T @ residuals)[-1] / state.error)
    crowding = max(first - spare**-0.5, 0.0) ** 2 * width
    return 1 / crowding if crowding > 2 else 1.0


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
    settings = {"noise": noise, "scale": scale, "mass": 1.0} | given
    learned = settings.keys() - given.keys()
    return Chain(
        values, missing, width, state.features, learned=learned, spread=spread, rng=rng, **settings
    )


def _upright(features: Array, components: Array) -> tuple[Array, Array]:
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


@dataclass(eq=False)
class _Record:
    """The sweeps after the warm-up or, until there is one, the latest."""

    chain: Chain
    n_warmup: int
    done: int = 0
    draws: list[tuple[float, ...]] = field(default_factory=list)
    best: dict[int, _Draw] = field(default_factory=dict)
    """For each count of features."""

    def run_to(self, goal: int) -> None:
        chain = self.chain
        for sweep in range(self.done, goal):
            count = (now := chain.step()).features.shape[1]
            if sweep <= self.n_warmup:
                self.draws, self.best = [], {}
            self.draws.append((count, chain.noise, chain.scale, chain.mass, now.log_joint))
            if count not in self.best or now.log_joint > self.best[count].log_joint:
                expected = chain.values[chain.missing] - now.residuals[chain.missing]
                self.best[count] = _Draw(now.log_joint, now.features, expected, chain.ridge)
        self.done = goal


@dataclass(frozen=True, eq=False)
class Found:
    """What the chains have drawn, and what it takes to go back to the rows as they were given."""

    columns: Independent
    filled: Array
    tamed: Array
    missing: Array
    power: float
    n_iter: int
    drawn: list[list[tuple[float, ...]]]
    best: list[dict[int, _Draw]]

    def draws(self) -> dict[str, Array]:
        draws = dict(zip(DRAWN, np.transpose(self.drawn, (2, 0, 1)).copy(), strict=True))
        return draws | {"n_components": draws["n_components"].astype(int)}

    def answer(self) -> tuple[Array, Array]:
        """The best draw of the commonest count, and the posterior mean of its features' values.

        Features of the same rows are joined.
        """
        count = int(np.bincount(self.draws()["n_components"].ravel()).argmax())
        rivals = (best[count] for best in self.best if count in best)
        _, features, expected, ridge = max(rivals, key=lambda draw: draw.log_joint)
        features = features[:, list({z.tobytes(): k for k, z in enumerate(features.T)}.values())]
        real, tamed = features.astype(float), self.tamed.copy()
        tamed[self.missing] = expected
        gram = real.T @ real
        components = np.linalg.solve(gram + ridge * np.eye(len(gram)), real.T @ tamed)
        components += np.linalg.pinv(gram, hermitian=True) @ (real.T @ (self.filled - self.tamed))
        return _upright(features, self.columns.restore(components))


@dataclass(frozen=True)
class Sampler:
    n_draws: int
    n_warmup: int
    n_chains: int
    power: float | None

    def run(
        self, values: Array, given: dict[str, float], rng: np.random.Generator, pool: Pool
    ) -> Found:
        stated = self.power or "noise" in given
        own = Independent.given(values) if stated else Independent.of(values, pool)
        values, missing, width = own.values, np.isnan(values), own.width
        filled = (
            np.where(missing, np.nanmedian(values, axis=0), values) if missing.any() else values
        )
        tamed = _tamed(filled)
        rows = tamed if missing.any() else narrowed(tamed)
        gaps = np.ascontiguousarray(missing[:, : rows.shape[1]])
        seeds = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=self.n_chains)]
        guess = partial(_guess, rows, gaps, width)
        guesses = remembered(lambda: list(pool.spread(guess, seeds)), rows)
        power = self.power or (1.0 if gaps.any() else max(_power(*g, width) for g in guesses))
        records = [
            _Record(replace(_start(*guess, gaps, width, given, seed), power=power), self.n_warmup)
            for guess, seed in zip(guesses, rng.spawn(self.n_chains), strict=True)
        ]

        def found(records: list[_Record]) -> Found:
            kept: Any = zip(*((list(r.draws), dict(r.best)) for r in records), strict=True)
            so_far(now := Found(own, filled, tamed, missing, power, records[0].done, *kept))
            return now

        total = self.n_warmup + self.n_draws
        return found(run_chains(records, total, 1, pool, rows, gaps, watch=found))
