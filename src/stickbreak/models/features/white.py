"""Tests of whether residuals are the white normal noise that the feature models take them for."""

import numpy as np
from scipy.special import chdtrc, ndtr

from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import squares
from stickbreak.numerics.arrays import Array


def edge(n: float, d: Array | int) -> Array:
    """The variance that the first principal component of white noise seldom passes.

    It is a high quantile of the Tracy-Widom law, scaled as by Johnstone (2001).
    """
    centre = np.sqrt(n) + np.sqrt(d)
    return np.asarray(centre * (centre + tuned.WHITE_EDGE * np.cbrt(n**-0.5 + d**-0.5)) / n)


def has_tails(residuals: Array) -> bool:
    """Whether the cells' tails are heavier than a normal's, or the columns are skewed."""
    (n, d), scores = residuals.shape, residuals / (residuals.std(axis=0) + 1e-300)
    square = scores * scores
    skews = n / 6 * np.square((square * scores).mean(axis=0)).sum()
    excess = (np.square(square).mean() - 3) * np.sqrt(n * d / 24)
    return bool(min(chdtrc(d, skews), ndtr(-excess)) < tuned.WHITE_CHANCE)


def are_spread(components: Array) -> Array:
    """Which features move several columns, as one wild cell or one noisy column does not."""
    return np.asarray((components**2).max(axis=1) < tuned.COARSE_SHARE * squares(components))
