"""Running the buffet's chains: their rows, their starts, and the draw that is kept."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from stickbreak.inference.features.buffet import LEAST_RIDGE, Chain
from stickbreak.inference.features.descent import Factors, narrowed, squares
from stickbreak.inference.features.search import Search, complements
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

log = logging.getLogger("stickbreak")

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
    values = values.copy()
    for _ in range(3 if missing.any() else 1):
        state = Search(restarts=2).run(values, width, rng, Pool()).state
        values[missing] = (state.features @ state.components)[missing]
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
    learned = frozenset(settings) - frozenset(given)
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


@dataclass(frozen=True)
class Sampler:
    n_draws: int
    n_warmup: int
    n_chains: int
    power: float | None

    def run(
        self, values: Array, given: dict[str, float], rng: np.random.Generator, pool: Pool
    ) -> tuple[Array, Array, dict[str, Array], float]:
        """The answer's features and the posterior mean of their values, all draws, and the power.

        The answer is the best draw of the commonest count, with features of the same rows joined.
        """
        missing, width = np.isnan(values), values.shape[1]
        filled = (
            np.where(missing, np.nanmedian(values, axis=0), values) if missing.any() else values
        )
        tamed = _tamed(filled)
        rows = tamed if missing.any() else narrowed(tamed)
        gaps = np.ascontiguousarray(missing[:, : rows.shape[1]])
        seeds = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=self.n_chains)]
        guesses = list(pool.map(lambda seed: _guess(rows, gaps, width, seed), seeds))
        power = self.power or (1.0 if gaps.any() else max(_power(*g, width) for g in guesses))
        chains = [
            replace(_start(*guess, gaps, width, given, seed), power=power)
            for guess, seed in zip(guesses, seeds, strict=True)
        ]
        draws = np.empty((len(DRAWN), self.n_chains, self.n_draws))
        best: dict[int, tuple[float, Array, Array, float]] = {}
        for step in range(-self.n_warmup, self.n_draws):
            for c, now in enumerate(pool.map(Chain.step, chains)):
                chain, count = chains[c], now.features.shape[1]
                if step < 0:
                    continue
                draws[:, c, step] = count, chain.noise, chain.scale, chain.mass, now.log_joint
                if count not in best or now.log_joint > best[count][0]:
                    expected = (chain.values - now.residuals)[gaps]
                    best[count] = now.log_joint, now.features, expected, chain.ridge
            log.info("sweep %d: %d features", step + self.n_warmup + 1, count)
        _, features, expected, ridge = best[int(np.bincount(draws[0].astype(int).ravel()).argmax())]
        features = features[:, list({z.tobytes(): k for k, z in enumerate(features.T)}.values())]
        real, removed = features.astype(float), filled - tamed
        tamed = tamed.copy()
        tamed[missing] = expected
        gram = real.T @ real
        components = np.linalg.solve(gram + ridge * np.eye(len(gram)), real.T @ tamed)
        components += np.linalg.pinv(gram, hermitian=True) @ (real.T @ removed)
        return *_upright(features, components), dict(zip(DRAWN, draws, strict=True)), power
