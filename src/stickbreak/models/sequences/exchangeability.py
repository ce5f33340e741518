"""Whether segments are no more than the chance runs of rows in no order.

A Gaussian likelihood takes a run of zeros, or of outliers, for a change in spread. The normal
scores of exchangeable rows are white Gaussian noise whatever the rows' distribution, so on those
the likelihood can be believed.
"""

import math
from itertools import combinations

import numpy as np
from scipy.special import gammaln
from scipy.stats import rankdata

from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.signals import Components, Signals
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.lags import autocovariances
from stickbreak.numerics.ranks import rankits


def by_chance(signals: Signals, labels: Array) -> bool:
    """Whether the scores show no serial dependence, and do not repay the cost of the `labels`."""
    rng, channels = np.random.default_rng(0), list[Array]()
    for y in _columns(signals):
        channels.append(scores := normal_scores(y, rng))
        if not is_white(scores):
            return False
    gain = sum(_gain(scores, labels) for scores in channels)
    for a, b in combinations(channels, 2):  # a change in correlation
        if _dependent(scores := normal_scores(a * b, rng)):
            return False
        gain += _gain(scores, labels)
    return gain <= _cost(labels, signals.bounds)


def has_short_memory(signals: Signals) -> bool:
    """Whether some column clearly follows its last value, and is not smooth."""
    rng = np.random.default_rng(0)
    for y in filter(is_rough, _columns(signals)):
        scores = normal_scores(y[~np.isnan(y)], rng)
        least = max(heuristics.LEAST_MEMORY, heuristics.WHITE_DEVIATIONS / math.sqrt(len(scores)))
        if scores[1:] @ scores[:-1] > least * (scores @ scores):
            return True
    return False


def is_rough(y: Array) -> bool:
    """Whether its ranks move far from step to step, and so tell of its noise and not its course."""
    ranks = rankdata(y[~np.isnan(y)])
    return len(ranks) > 1 and np.mean(np.diff(ranks) ** 2) > 2 * heuristics.ROUGH * ranks.var()


def _columns(signals: Signals) -> Array:
    values, most = signals.values, heuristics.MOST_SIGNALS
    return (Components.of(values, most)(values) if values.shape[1] > most else values).T


def normal_scores(y: Array, rng: np.random.Generator) -> Array:
    """The normal quantile of each value's rank, with ties in a random order. Gaps stay."""
    seen, scores = ~np.isnan(y), np.full(len(y), np.nan)
    scores[seen] = rankits(y[seen], rng.permutation(int(seen.sum())).argsort())
    return scores


def is_white(scores: Array) -> bool:
    """Whether neither the scores nor their sizes depend on earlier ones."""
    return not (_dependent(scores) or _dependent(np.abs(scores)))


def _dependent(y: Array) -> bool:
    """Whether an autocorrelation is beyond chance, alone or summed with those at shorter lags."""
    n = len(y := y[~np.isnan(y)])
    if n < 4:
        return False
    sums = autocovariances(y - y.mean())[: min(n // 4, heuristics.WHITE_LAGS) + 1]
    alone = sums[1:] / sums[0]
    together = alone.cumsum() / np.sqrt(np.arange(1, len(sums)))
    limit = min(heuristics.WHITE_DEVIATIONS / math.sqrt(n), 0.5)
    return bool(max(np.abs(alone).max(), together.max()) > limit)


def _gain(scores: Array, labels: Array) -> float:
    """In log likelihood, from a mean and a variance for each label, less BIC's penalty."""
    own, scores = labels[seen := ~np.isnan(scores)], scores[seen]
    sizes = np.bincount(own)
    sums, squares = (np.bincount(own, scores**power)[sizes > 0] for power in (1, 2))
    if len(sizes := sizes[sizes > 0]) < 2:
        return 0.0
    variances = (squares - sums**2 / sizes + 1) / (sizes + 1)
    gain = 0.5 * (squares - sizes * (1 + np.log(variances))).sum()
    return max(float(gain - np.log(sizes).sum() + math.log(len(scores))), 0.0)


def _cost(labels: Array, bounds: Array) -> float:
    """The nats that say where the labels change, and to what."""
    n, count = len(labels), len(np.unique(labels))
    changes = len(np.setdiff1d(np.flatnonzero(np.diff(labels)) + 1, bounds))
    places = gammaln(n + 1) - gammaln(changes + 1) - gammaln(n - changes + 1)
    return float(places + changes * math.log(max(count - 1, 1)) + (len(bounds) - 2) * np.log(count))
