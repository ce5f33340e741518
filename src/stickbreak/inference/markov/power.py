"""Choosing the power on the emissions, without labels.

Within a state the model takes rows as independent, given their earlier values if it is
autoregressive. If neighbours in fact repeat each other, n rows hold the evidence of fewer. The
inflation is the long-run variance of the score function over its variance, as in the magnitude
adjustment of composite likelihoods. It is 1 where the model is right. It is a mean over all
directions, while a birth picks the one that drifts most, so the power allows for more. How
much more is empirical: see docs/sequences.md.
"""

import numpy as np

from stickbreak.data.series import Series
from stickbreak.inference.markov.posterior import Posterior
from stickbreak.numerics.arrays import Array

_DIRECTIONS = 48
_LAGS = 25


def supported_power(posterior: Posterior, series: Series, rng: np.random.Generator) -> float:
    """The power that the rows bear under these states."""
    family, labels = posterior.family, posterior.over(series).best_path()
    lagged, sizes = np.zeros(_LAGS + 1), np.bincount(labels, series.rows.read(slice(None))[1])
    for state in np.flatnonzero(sizes > _LAGS).tolist():
        own = series.subset(np.flatnonzero(labels == state))
        values, weights = own.rows.read(slice(None))
        # Two draws from a posterior differ in a random direction, whitened by the information.
        stats = posterior.stats[posterior.owners == state].sum(axis=0) / series.power
        drawn = family.draw(np.tile(stats, (_DIRECTIONS + 1, 1)), rng)
        scores = np.diff(family.log_likelihood(drawn, family.expand(values)), axis=0)
        lagged += _autocovariances(scores[:, weights > 0], own.starts[:-1].cumsum()[weights > 0])
    if lagged[0] == 0:
        return series.power
    inflation = 1 + 2 * max(lagged[1:].cumsum().max(), 0.0) / lagged[0]
    if inflation < 1.1 + 3 * np.sqrt(_LAGS / (sizes.sum() * min(family.n_parameters, _DIRECTIONS))):
        return 1.0  # chance could give as much
    return float(1 / min(4 * inflation - 3, 1.5 * inflation + 2))


def _autocovariances(scores: Array, segments: Array) -> Array:
    """Sums of products of standardised `scores` (directions, rows) within segments, by lag."""
    # The least spread keeps the rounding error of a stuck sensor's scores from counting.
    spreads = scores.std(axis=1) + 1e-6
    scores = np.ascontiguousarray((scores.T - scores.mean(axis=1)) / spreads)
    n = len(scores)
    return np.array(
        [
            np.einsum("ij,ij->i", scores[lag:], scores[: n - lag])
            @ (segments[lag:] == segments[: n - lag])
            for lag in range(_LAGS + 1)
        ]
    )
