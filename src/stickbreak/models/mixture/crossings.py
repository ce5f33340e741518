"""Groups that cross, like the strokes of an X, are two clusters though no valley parts them.

Two groups cross if their centres are near, and each is far wider than the other in some direction.
Neither the pieces of a curve do that, nor a core and its halo.
"""

from itertools import combinations

import numpy as np
from scipy.linalg import eigvalsh

from stickbreak.engine.tree import Links, parts
from stickbreak.models.mixture import heuristics
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.predictive import SHARED
from stickbreak.numerics.arrays import Array

Moments = tuple[Array, Array, Array]
"""Each component's weight, mean and scatter."""


def uncrossed(posterior: Posterior, peaks: Array, moments: Moments) -> Array:
    """`peaks`, with each cluster parted whose last few merges join groups that cross."""
    found, (sizes, means, scatters) = peaks.copy(), moments
    for peak in np.unique(peaks[peaks != SHARED]):
        own = np.flatnonzero(peaks == peak)
        pairs = Links.by_loss(posterior.stats[own], posterior.family.log_evidence).pairs
        for count in range(2, min(heuristics.MOST_STROKES, len(own)) + 1):
            labels = parts(len(own), pairs[: len(own) - count])
            groups = [own[labels == k] for k in range(count)]
            if min(sizes[g].sum() for g in groups) < sizes[own].sum() / (2.5 * count):
                break
            strokes = [pooled(sizes[g], means[g], scatters[g]) for g in groups]
            if all(_cross(*a, *b) for a, b in combinations(strokes, 2)):
                for group in groups:
                    found[group] = group[0]
                break
    return found


def pooled(sizes: Array, means: Array, scatters: Array) -> tuple[Array, Array]:
    """The centre and covariance of several components' rows."""
    offsets = means - (centre := sizes @ means / sizes.sum())
    covariance = (scatters.sum(axis=0) + (offsets.T * sizes) @ offsets) / sizes.sum()
    return centre, covariance + (1e-6 * covariance.trace() + 1e-20) * np.eye(len(centre))


def _cross(centre: Array, covariance: Array, other_centre: Array, other: Array) -> bool:
    ratios, offset = eigvalsh(covariance, other), centre - other_centre
    near = offset @ np.linalg.solve((covariance + other) / 2, offset) < heuristics.NEAR**2
    return bool(near and min(1 / ratios[0], ratios[-1]) > heuristics.WIDER**2)
