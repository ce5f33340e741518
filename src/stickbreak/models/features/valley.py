"""Whether the rows leave a valley between lacking a feature and having it.

A cut lowers the squared error of any rows, so the error alone cannot tell. But along a real
feature the rows gather at two levels, "lacks" and "has", with a valley between them. Noise with one
mode has no valley, whatever its shape: between two windows, its density is at least the lower of
theirs. Of the rows in the valley and in the emptier window, the valley then holds at least its
share by width, which is a binomial test. Windows of several widths are tried.
"""

import numpy as np
from scipy.special import bdtr

from stickbreak.data.rows import Rows
from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import Descent, Factors, encode, squares
from stickbreak.numerics.arrays import Array


def _levels(descent: Descent, state: Factors, k: int) -> Array:
    """Where each row lies, from its best fit without feature `k` at 0 to its best with it at 1.

    The features' values are the least squares of the other rows, or in many columns each row would
    pull them towards itself. A row that has a feature to itself is left out.
    """
    features, components = state.features, state.components
    rivals, rest = features.copy(), ~np.isin(np.arange(len(state)), (0, k))
    rivals[:, k] ^= True
    others = Rows(descent.residuals(rivals[:, ~rest], components[~rest]))
    rivals[:, rest] = encode(others, components[rest], features[:, rest], tuned.BUDGET)
    real = features.astype(float)
    pulls = np.linalg.solve(real.T @ real, real.T).T
    free = 1 - (pulls * real).sum(axis=1)
    judged = free > 1e-6
    left_out = descent.residuals(features, components)[judged] / free[judged, None]
    changes = (rivals - real)[judged]
    steps = changes @ components - (changes * pulls[judged]).sum(axis=1)[:, None] * left_out
    along = (left_out * steps).sum(axis=1) / np.maximum(squares(steps), 1e-300)
    return np.where(features[judged, k], 1 - along, along)


def has_valley(descent: Descent, state: Factors, chosen: Array) -> bool:
    """Whether the first of these features has one, or the first few when pooled.

    The first of `state` is a base, and not counted.
    """
    peak, valley = np.transpose(tuned.VALLEY_WINDOWS)
    low, high = np.zeros((2, len(peak)), int)
    for k in chosen:
        levels = _levels(descent, state, 1 + k)[:, None]
        lacks, has, between = (
            (abs(levels - centre) < width / 2).sum(axis=0)
            for centre, width in ((0, peak), (1, peak), (0.5, valley))
        )
        low, high = low + between, high + np.minimum(lacks, has)
        if bdtr(low, low + high, valley / (valley + peak)).min() < tuned.VALLEY_CHANCE:
            return True
    return False
