"""The column that is most to blame for an unusual row.

It is the cell that is least probable given the row's others, beyond what is usual for its column.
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
    both, gains = np.vstack((usual, values)), np.empty((values.shape[1], len(values)))
    whole = predictor.log_density(Rows(both, pool=rows.pool))
    for j, own in enumerate(gains):
        blanked = both.copy()
        blanked[:, j] = np.nan
        gain = predictor.log_density(Rows(blanked, pool=rows.pool)) - whole
        own[:] = gain[_USUAL_ROWS:] - np.median(gain[:_USUAL_ROWS])
    return np.asarray(np.where(np.isnan(values.T), -np.inf, gains).argmax(axis=0))
