"""The Dirichlet process with its concentration integrated out, under an exponential prior.

    p(partition) = V(n, k) * product of (size - 1)!
    V(n, k)      = integral of c^k Gamma(c) / Gamma(c + n) exp(-c) dc

A chain on partitions then need not wait for the concentration to follow the count, nor stop to
draw it. The integrand is smooth in log c, where the trapezoid rule converges geometrically.
"""

from functools import lru_cache

import numpy as np
from scipy.special import gammaln, logsumexp

from stickbreak.numerics.arrays import Array

_STEP = 0.02  # no wider than the posterior of log c, given the most clusters that a chain holds
_LOGS = np.arange(-25.0, 8.0, _STEP)


def _log_integrand(n: int, k: Array | int) -> Array:
    c = np.exp(_LOGS)
    return np.asarray(np.multiply.outer(k, _LOGS) + (gammaln(c + 1) - gammaln(c + n) - c))


@lru_cache(4)
def log_new(n: int, most: int) -> Array:
    """As `PartitionLaw.log_new`."""
    log_v = logsumexp(_log_integrand(n, np.arange(1, most + 1)), axis=1)
    return np.diff(log_v, prepend=log_v[0])


@lru_cache(256)
def _cumulative(n: int, k: int) -> Array:
    sums = np.exp((logs := _log_integrand(n, k)) - logs.max()).cumsum()
    return np.asarray(sums / sums[-1])


def draw_concentrations(n: int, counts: Array, rng: np.random.Generator) -> Array:
    """One for each count of clusters."""
    chances, logs = rng.random(len(counts)), np.empty(len(counts))
    for k in set(counts.tolist()):
        here = counts == k
        logs[here] = np.interp(chances[here], _cumulative(n, int(k)), _LOGS + _STEP / 2)
    return np.exp(logs)
