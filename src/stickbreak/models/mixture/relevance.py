"""How much each column says about the clusters, under the fitted model.

It is the mutual information of column and cluster over the entropy of the clusters (Theil's
uncertainty coefficient), from simulated rows in bins, less its bias (Miller, 1955).
"""

import numpy as np
from scipy.special import entr

from stickbreak.families.copula import copula_of
from stickbreak.models.mixture.predictive import Predictor
from stickbreak.numerics.arrays import Array

_BINS = 16
_ROWS, _NUMBERS = 20_000, 10_000_000


def relevance(predictor: Predictor) -> Array:
    """From 0 for a column that is alike in all clusters, to 1 for one that settles the cluster."""
    d, count = predictor.family.n_columns, len(predictor.claims)
    found, n = np.zeros(d), int(np.clip(_NUMBERS // d, 200, _ROWS))
    if count == 1:
        return found
    values, labels = predictor.sample(n, np.random.default_rng(0))
    values, labels = values[labels >= 0], labels[labels >= 0]
    for j, column in enumerate(values.T):
        edges = np.unique(column)
        if len(edges) > 4 * _BINS:
            edges = np.quantile(column, np.linspace(0, 1, _BINS + 1))
        bins = edges.searchsorted(column)
        joint = np.bincount(bins * count + labels, minlength=count * len(edges)).reshape(-1, count)
        doubt = _entropy(joint.sum(axis=0))
        found[j] = (doubt + _entropy(joint.sum(axis=1)) - _entropy(joint)) / (doubt or 1.0)
    if copula := copula_of(predictor.family):
        found[copula.others] = 0.0
    return found.clip(0, 1)


def _entropy(counts: Array) -> float:
    n = max(counts.sum(), 1)
    return float(entr(counts / n).sum() + (max(int(np.count_nonzero(counts)), 1) - 1) / (2 * n))
