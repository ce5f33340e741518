"""Whether features explain the rows better than continuous factors would in their place.

A faint feature leaves no valley. But in white noise, the rows' amounts of it are two points,
blurred by just the noise that the other directions show. Their likelihood is compared with that of
a factor of one mode under the same blur: normal, flat, skewed or heavy-tailed.
"""

import functools

import numpy as np
from scipy import stats
from scipy.special import chdtrc, ndtri

from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import Descent, Factors, squares
from stickbreak.numerics.arrays import Array


def are_related(values: Array) -> bool:
    """Whether any columns move together, on ranks, which no column's shape can change.

    Among independent columns, the squared correlations sum to a chi-square (Schott, 2005).
    """
    ranks = stats.rankdata(values[:, np.ptp(values, axis=0) > 0], axis=0)
    scores = ndtri(ranks / (len(values) + 1))
    (n, d), scores = scores.shape, scores - scores.mean(axis=0)
    scores /= np.linalg.norm(scores, axis=0)
    total = (np.square(scores.T @ scores if d < n else scores @ scores.T).sum() - d) / 2
    return bool(d > 1 and chdtrc(d * (d - 1) / 2, (n - 1) * total) < tuned.RELATED_CHANCE)


def leads(descent: Descent, state: Factors, chosen: Array, lost: int = 0) -> Array:
    """In nats, of each of these features over a factor. The first of `state` is an uncounted base.

    They are zero where there are too few rows to tell, or no direction is left to show the noise.
    One of several cuts along the same direction gets minus infinity. The rows are flat in `lost`
    directions.
    """
    n, d = descent.values.shape
    if len(state) > d - lost or n < tuned.LEAD_ROWS or not len(chosen):
        return np.zeros(len(chosen))
    amounts = _amounts(descent.values, state.features, d - lost)
    return np.array([_lead(amounts[:, k], state.features[:, 1 + k]) for k in chosen])


def _amounts(values: Array, features: Array, width: int) -> Array:
    """Each row's least squares on the features' values, in deviations of its noise.

    Those values come from other rows, or in many columns each would pull them towards itself.
    """
    n, real = len(values), features.astype(float)
    amounts, folds, error = np.empty((n, real.shape[1] - 1)), np.arange(n) % tuned.FOLDS, 0.0
    centred = values - values.mean(axis=0)
    for held in (folds == fold for fold in range(tuned.FOLDS)):
        components = np.linalg.lstsq(real[~held], centred[~held])[0][1:]
        duals = np.linalg.pinv(components)
        found = centred[held] @ duals
        error += squares(centred[held] - found @ components).sum()
        amounts[held] = found / np.linalg.norm(duals, axis=0).clip(1e-300)
    return amounts / (np.sqrt(error / (n * (width - amounts.shape[1]))) or 1.0)


def _lead(amounts: Array, has: Array) -> float:
    grid, counts = np.unique(np.round(amounts / tuned.GRID), return_counts=True)
    grid = tuned.GRID * grid[:, None]
    stray = tuned.STRAY / (np.ptp(grid) + 1)

    def joint(points: Array, weights: Array | float) -> Array:
        return np.asarray(weights * np.exp(-0.5 * (grid - points) ** 2) / np.sqrt(2 * np.pi))

    def likelihood(points: Array, weights: Array | float) -> float:
        return float(counts @ np.log(joint(points, weights).sum(axis=1) + stray))

    points = np.array([amounts[~has].mean(), amounts[has].mean()])
    if points[1] - points[0] < tuned.OWN_GAP:
        return -np.inf
    weights = np.array([1 - has.mean(), has.mean()])
    for _ in range(tuned.EM_STEPS):
        shares = joint(points, weights)
        shares *= (counts / (shares.sum(axis=1) + stray))[:, None]
        sizes = shares.sum(axis=0) + 1e-300
        points, weights = grid[:, 0] @ shares / sizes, sizes / sizes.sum()
    mean, sd = amounts.mean(), np.sqrt(max(amounts.var() - 1, 0))
    rivals = (mean + scale * sd * shape for shape in _shapes() for scale in tuned.FACTOR_SCALES)
    ahead = likelihood(points, weights) - max(likelihood(each, 1 / len(each)) for each in rivals)
    return min(ahead, 0) if sizes.min() < max(tuned.RAREST * len(has), tuned.RAREST_ROWS) else ahead


@functools.cache
def _shapes() -> Array:
    """Equally likely points of each kind of factor, of mean zero and variance one."""
    chances = (np.arange(tuned.FACTOR_POINTS) + 0.5) / tuned.FACTOR_POINTS
    even = [ndtri(chances), chances, stats.t.ppf(chances, 3)]
    skewed = np.array([stats.gamma.ppf(chances, 4), -np.log(chances), np.exp(even[0]), chances**2])
    return np.asarray(stats.zscore(np.vstack([even, skewed, -skewed]), axis=1))
