"""One yardstick for paths from any model: how well their states predict the next row.

Each state gets its own regression of each column on the two rows before, if BIC favours that, and
the forward algorithm sums over paths. So states earn nothing by cutting a slow drift into bands.
"""

import math
from typing import Any

import numpy as np

from stickbreak.families.autoregression import MOST_COLUMNS
from stickbreak.families.base import Family
from stickbreak.families.missing import WithMissing
from stickbreak.families.product import Joint
from stickbreak.families.robust import RobustBaseMeasure
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.cavi import path_counts
from stickbreak.models.sequences.messages import Chain
from stickbreak.models.sequences.signals import interpolated
from stickbreak.numerics.arrays import Array


def switching_score(
    values: Array, weights: Array, floors: Array, starts: Array, labels: Array
) -> float:
    """The log density of `values` (columns, rows), less BIC's penalty.

    `weights` say which are seen. `floors` raise each column's squared errors. If there is one
    state, it may follow a line in time too.
    """
    labels, n = np.unique(labels, return_inverse=True)[1], len(labels)
    k, rows = int(labels.max()) + 1, np.arange(n)
    firsts = np.maximum.accumulate(np.where(starts[:-1], rows, 0))
    scores, penalty = np.zeros((k, n)), 0.0
    for y, seen, floor in zip(values, weights, floors, strict=True):
        lags = (np.where(rows - lag >= firsts, y[rows - lag], 0.0) for lag in (1, min(2, n)))
        terms = np.column_stack((np.ones(n), (rows - firsts) / n, *lags))
        for state in range(k):
            own, rivals = (labels == state) & (seen > 0), []
            size = max(int(own.sum()), 2)
            for used in ([0], [0, 2], [0, 2, 3]) + ([0, 1], [0, 1, 2, 3]) * (k == 1):
                fit = np.linalg.lstsq(terms[own][:, used], y[own])[0]
                errors = np.square(y - terms[:, used] @ fit) + floor
                spread = (errors[own].sum() + floor) / max(size - len(used), 1)
                cost = (len(used) + 1) * (0.5 * math.log(size) + 1)
                rivals.append((0.5 * size * math.log(spread) + cost, cost, spread, errors))
            _, cost, spread, errors = min(rivals, key=lambda rival: rival[0])
            scores[state] -= 0.5 * seen * (errors / spread + math.log(math.tau * spread))
            penalty += cost
    counts = path_counts(labels, starts, k)
    penalty += 0.5 * math.log(n) * max(int(np.count_nonzero(counts[:-1])) - k, 0)
    chain = Chain(np.log((counts + 0.1) / (counts + 0.1).sum(axis=1, keepdims=True)))
    return float(chain.filtered(scores, starts)[1].sum()) - penalty


def correlation_gain(values: Array, labels: Array) -> float:
    """What states gain from correlations of their own, which `switching_score` leaves out.

    It is less BIC's penalty, and is capped, as columns that wander are correlated by chance.
    """
    (n, d), values = values.shape, interpolated(values)

    def gain(own: Array) -> float:
        own = (own - own.mean(axis=0)) / (own.std(axis=0) + 1e-9)
        shrunk = (own.T @ own + np.eye(d)) / (len(own) + 1)
        fit = np.log(shrunk.diagonal()).sum() - np.linalg.slogdet(shrunk)[1]
        return float(0.5 * len(own) * fit - 0.25 * d * (d - 1) * math.log(len(own)))

    found = sum(gain(values[labels == state]) for state in np.unique(labels)) - gain(values)
    return min(max(found, 0.0), heuristics.COVARIANCE_ODDS * n * (d - 1))


def first_numbers(family: Family) -> Any:
    first = family.parts[0] if isinstance(family, Joint) else family
    return first.inner if isinstance(first, WithMissing) else first


def can_regress(family: Family) -> bool:
    """Whether the first columns are numbers under a full covariance, few enough for one lag."""
    inner = first_numbers(family)
    full = isinstance(inner, RobustBaseMeasure) and bool(inner.learned.cross)
    return full and 2 * inner.n_columns <= MOST_COLUMNS
