"""The marginal likelihood of one segment: a conjugate regression in each column.

    y_t = level + a season_t + slope (t - middle) + b y_(t-1) + c y_(t-2) + Normal(0, v)
    v ~ InverseGamma(dof / 2, dof scale / 2)        coefficient ~ Normal(0, v width / scale)

It is averaged over five sets of terms: the first two, those and the slope, and then with one lag,
one lag and the slope, or everything. Each row's squared error is raised by a `floor`.

A binary column has the beta-Bernoulli evidence of its level, under a uniform prior. What the other
terms add is their Bayes factor in the regression above, with v at its Bernoulli value. Among rare
events that overstates it, so a gain g counts as m log(1 + g / m), where m is twice their number.

Lags do not reach across a change. So in the last three forms a segment's first two rows are scored
as draws from the whole column or from the rest of the segment, whichever fits them worse.
"""

import math

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import inner_kernel, vector_kernel

ONE, SEASON, LAG, TIME, SECOND_LAG, VALUE = range(TERMS := 6)
LAGS = 2
PAIRS = np.tril_indices(TERMS)
"""Statistics are the sums of products of these terms, so the count comes first."""
WIDTH = len(PAIRS[0])
_KNOWN = 1e9  # degrees of freedom of a variance that is known
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


@inner_kernel
def _at(a: int, b: int) -> int:
    return a * (a + 1) // 2 + b


@inner_kernel
def centre(stats: Array) -> None:
    """Count time from the mean time of the rows."""
    middle = stats[_at(TIME, ONE)] / max(stats[0], 1e-300)
    stats[_at(TIME, TIME)] = max(stats[_at(TIME, TIME)] - middle * stats[_at(TIME, ONE)], 0.0)
    for a in range(TIME):
        stats[_at(TIME, a)] -= middle * stats[_at(a, ONE)]
    for a in range(TIME + 1, TERMS):
        stats[_at(a, TIME)] -= middle * stats[_at(a, ONE)]


@inner_kernel
def _eliminate(stats: Array, a: int, precision: float) -> float:
    """Integrate out one coefficient. Gives the ratio of its posterior to its prior precision."""
    pivot = max(stats[_at(a, a)], 0.0) + precision
    for b in range(a + 1, TERMS):
        share = stats[_at(b, a)] / pivot
        for c in range(b, TERMS):
            stats[_at(c, b)] -= share * stats[_at(c, a)]
    return pivot / precision


@inner_kernel
def _nested(stats: Array, prior: Array, lagged: bool, logs: Array) -> None:
    """The log evidence of each set of terms without lags, or with them. It uses up `stats`."""
    dof, scale, floor, n = prior[TERMS - 1], prior[TERMS], prior[TERMS + 1], stats[0]
    constant = math.lgamma(0.5 * (dof + n)) - math.lgamma(0.5 * dof)
    constant -= 0.5 * n * math.log(math.pi * dof * scale)
    volume = _eliminate(stats, ONE, prior[ONE])
    for a in range(SEASON, VALUE if lagged else SECOND_LAG):
        if a != LAG or lagged:
            volume *= _eliminate(stats, a, prior[a])
            if a != SEASON or not lagged:
                error = (max(stats[WIDTH - 1], 0.0) + n * floor) / (dof * scale)
                place = a if lagged else a // TIME
                logs[place] = constant - 0.5 * (math.log(volume) + (dof + n) * math.log1p(error))


@inner_kernel
def _averaged(plain: Array, lagged: Array, prior: Array, logs: Array) -> float:
    """`plain` is of all the rows, and `lagged` of those whose lags count. Both are used up."""
    at, rows = _at(VALUE, ONE), max(lagged[0], 1.0)
    count, total, squares = plain[0] - lagged[0], plain[at] - lagged[at], plain[-1] - lagged[-1]
    mean = lagged[at] / rows
    spread = max(lagged[-1] / rows - mean * mean, 0.0) + prior[TERMS]
    errors = (squares - 2 * mean * total + count * mean * mean) / spread + count * math.log(spread)
    unlagged = -count * _LOG_ROOT_TAU - 0.5 * max(squares, errors)
    _nested(plain, prior, False, logs)
    _nested(lagged, prior, True, logs)
    top, whole = -math.inf, 0.0
    for form in range(5):
        logs[form] += unlagged * (form >= LAG)
        top = max(top, logs[form])
    for form in range(5):
        whole += math.exp(logs[form] - top)
    return top + math.log(0.2 * whole)


@inner_kernel
def _binary(plain: Array, lagged: Array, prior: Array, logs: Array, own: Array) -> float:
    """As `_averaged`, for a standardised column of 0 and 1. `own` is room for a prior."""
    usual, n = prior[TERMS + 2], plain[0]
    unit = usual * (1 - usual)
    total = plain[_at(VALUE, ONE)] + plain[_at(SEASON, ONE)]
    ones = min(max(np.rint(n * usual + math.sqrt(unit) * total), 0.0), n)
    a, b = 1 + ones, 1 + n - ones
    exact = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    spread = a * b / (a + b) ** 2 / unit
    for k in range(VALUE):
        own[k] = prior[k] * spread
    own[TERMS - 1], own[TERMS], own[TERMS + 1] = _KNOWN, spread, 0.0
    error = (ones - 2 * ones * usual + n * usual**2) / unit - total**2 / (n + own[ONE])
    level = math.log1p(n / own[ONE]) + n * math.log(math.tau * spread) + error / spread
    gain, room = _averaged(plain, lagged, own, logs) + 0.5 * level, 2 * min(a, b)
    return exact + (room * math.log1p(gain / room) if gain > 0 else gain)


@inner_kernel
def _evidence(plain: Array, lagged: Array, prior: Array, logs: Array, own: Array) -> float:
    if prior[TERMS + 2]:
        return _binary(plain, lagged, prior, logs, own)
    return _averaged(plain, lagged, prior, logs)


@vector_kernel
def of_spans(sums: Array, priors: Array, firsts: Array, stops: Array) -> Array:
    """(firsts, stops). `sums` (edges, columns, 2, WIDTH) are up to each edge, and two rows further.

    `priors` (columns, 9) has the precision of each coefficient, the dof, the scale and the floor.
    Last comes the usual share of ones if the column is binary, or else 0.
    """
    found, work = np.zeros((len(firsts), len(stops))), np.empty((4, WIDTH))
    plain, lagged, logs, own = work[0], work[1], work[2], work[3]
    for i, first in enumerate(firsts):
        for j, stop in enumerate(stops):
            for d in range(len(priors) if stop > first else 0):
                long = sums[stop, d, 0, 0] > sums[first, d, 1, 0]
                for k in range(WIDTH):
                    plain[k] = sums[stop, d, 0, k] - sums[first, d, 0, k]
                    lagged[k] = (sums[stop, d, 0, k] - sums[first, d, 1, k]) * long
                centre(plain)
                centre(lagged)
                found[i, j] += _evidence(plain, lagged, priors[d], logs, own)
    return found


@vector_kernel
def centred(stats: Array) -> Array:
    found = stats.copy()
    for row in found.reshape(-1, WIDTH):
        centre(row)
    return found


@vector_kernel
def of_pooled(stats: Array, priors: Array) -> Array:
    """(groups, columns), from sums of `centred` statistics: (groups, columns, 2, WIDTH)."""
    found, stats, work = np.zeros(stats.shape[:2]), stats.copy(), np.empty((2, WIDTH))
    for i in range(len(stats)):
        for d in range(len(priors)):
            found[i, d] = _evidence(stats[i, d, 0], stats[i, d, 1], priors[d], work[0], work[1])
    return found


@vector_kernel
def running_sums(terms: Array, times: Array, edges: Array) -> Array:
    """The `sums` of `of_spans`. `terms` (columns, 3, rows) are the value, season and weight."""
    found, row = np.zeros((len(edges), len(terms), 2, WIDTH)), np.ones(TERMS)
    for d in range(len(terms)):
        sums, passed = np.zeros(WIDTH), np.zeros(2, np.int64)
        for t in range(len(times) + 1):
            for side in range(2):
                while (
                    passed[side] < len(edges)
                    and min(edges[passed[side]] + LAGS * side, len(times)) == t
                ):
                    for k in range(WIDTH):
                        found[passed[side], d, side, k] = sums[k]
                    passed[side] += 1
            if t < len(times):
                row[VALUE], row[SEASON], row[TIME] = terms[d, 0, t], terms[d, 1, t], times[t]
                row[LAG], row[SECOND_LAG] = terms[d, 0, max(t - 1, 0)], terms[d, 0, max(t - 2, 0)]
                for a in range(TERMS):
                    for b in range(a + 1):
                        sums[_at(a, b)] += terms[d, 2, t] * row[a] * row[b]
    return found
