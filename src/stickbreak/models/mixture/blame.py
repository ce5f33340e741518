"""The column that is most to blame for an unusual row.

It is the cell that is least probable, beyond what is usual for its column: given the row's others,
or alone, since two related cells that are both wrong make each other probable.
In a wide table, where that would take too many passes, it is the cell with the largest z-score.
"""

from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.data.rows import Rows
from stickbreak.models.mixture.predictive import Predictor, for_judging
from stickbreak.numerics.arrays import Array

_MOST_COLUMNS = 100
_USUAL_ROWS = 200


def most_to_blame(predictor: Predictor, rows: Rows, by_density: bool = True) -> Array:
    """For each row, a place among the family's columns."""
    values: Any = rows.held().read(slice(None))[0]
    values = values.toarray() if sparse.issparse(values) else values
    predictor = for_judging(predictor)
    usual = predictor.sample(_USUAL_ROWS, np.random.default_rng(0))[0]
    if not by_density or not 1 < values.shape[1] <= _MOST_COLUMNS:
        low, middle, high = np.quantile(usual, [0.05, 0.5, 0.95], axis=0)
        spread = np.where(high > low, high - low, 1.0)
        return np.asarray(np.nan_to_num(np.abs(values - middle) / spread, nan=-1).argmax(axis=1))
    both, surprises = np.vstack((usual, values)), np.empty((values.shape[1], len(values)))

    def log_density(kept: Array) -> Array:
        return predictor.log_density(Rows(np.where(kept, both, np.nan), pool=rows.pool))

    whole = log_density(np.ones(values.shape[1], bool))
    for own, cell in zip(surprises, np.eye(values.shape[1], dtype=bool), strict=True):
        found = np.array([log_density(~cell) - whole, -log_density(cell)])
        typical = np.median(found[:, :_USUAL_ROWS], axis=1, keepdims=True)
        own[:] = (found[:, _USUAL_ROWS:] - typical).max(axis=0)
    return np.asarray(np.where(np.isnan(values.T), -np.inf, surprises).argmax(axis=0))
