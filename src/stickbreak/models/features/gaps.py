"""Rows made fit for BP-means: gaps are drawn, and wild rows are shrunk."""

import numpy as np
from scipy.special import logit

from stickbreak.data.rows import Rows
from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import Descent, Factors, are_rare, encode, narrowed, squares
from stickbreak.models.features.noise import Noise
from stickbreak.models.features.screening import with_rare
from stickbreak.models.features.search import PILOT
from stickbreak.models.features.white import are_spread
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool


def winsorized(values: Array) -> Array:
    """Rows with a vast offset, and wild rows, shrunk towards the others.

    One prior scale serves all features, so either would hide the ordinary ones.
    """
    centre = np.median(values, axis=0)
    offsets = values - centre
    distances = np.sqrt(squares(offsets))
    if not (typical := np.quantile(distances, tuned.TYPICAL, method="lower")):
        return values
    shrink = tuned.WILD * typical / np.maximum(distances, tuned.WILD * typical)
    nearer = tuned.FAR * typical / max(np.sqrt(centre @ centre), tuned.FAR * typical)
    return np.asarray(centre * nearer + offsets * shrink[:, None])


def drawn(values: Array, width: int, rng: np.random.Generator, pool: Pool) -> Array:
    """With the gaps drawn from a quick fit of features, and from the correlation that they leave.

    A normal alone would blur real features. Features alone would make real ones of any cuts.
    """
    filled, seen = _completed(values, 0.0, rng), ~np.isnan(values)
    features = PILOT.run(narrowed(winsorized(filled)), width, rng, pool).state.features
    features = np.insert(features, 0, True, axis=1)
    for turn in range(tuned.FILLS):
        state = (descent := Descent(filled, rng)).fit(features)
        # Rare features are sought once the first, blurred, fill is gone.
        for _ in range(tuned.MOST_FAINT if turn == tuned.RARE_FILL else 0):
            state = with_rare(descent, state, width) or state
        # A feature for a wild cell would copy it into the gaps of its column.
        real = are_spread(state.components) | ~are_rare(state.features) | state.features.all(axis=0)
        state = descent.fit(state.features[:, real])
        features = _redrawn(state, np.where(seen, values, 0.0), seen, rng)
        filled = _completed(values, features @ state.components, rng)
    return filled


def _redrawn(state: Factors, values: Array, seen: Array, rng: np.random.Generator) -> Array:
    """The rows' best features, given the cells that are `seen`, and then a Gibbs pass."""
    components, features = state.components, state.features.copy()
    variance, odds = state.error / values.size, logit(features.mean(axis=0))
    rows = Rows(np.where(seen, values - components[0], np.nan))
    costs = -2 * variance * odds[1:]
    features[:, 1:] = encode(rows, components[1:], features[:, 1:], tuned.THOROUGH, costs)
    residuals = seen * (values - features @ components)
    for k in range(1, len(state)):
        residuals += seen * np.outer(features[:, k], components[k])
        gains = residuals @ components[k] - seen @ components[k] ** 2 / 2
        features[:, k] = gains > variance * (rng.logistic(size=len(gains)) - odds[k])
        residuals -= seen * np.outer(features[:, k], components[k])
    return features


def _completed(values: Array, expected: Array | float, rng: np.random.Generator) -> Array:
    """With each gap drawn around what is `expected`. It takes a value that its column has."""
    gaps, residuals = np.isnan(values), values - expected
    cells = expected + Noise.of(residuals, rng).fill(residuals, rng)
    for j in np.flatnonzero(gaps.any(axis=0)):
        levels = np.unique(values[~gaps[:, j], j])
        cells[:, j] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, cells[:, j])]
    return np.where(gaps, cells, values)
