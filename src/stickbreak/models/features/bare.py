"""Whether a table shows any sign of features.

The buffet takes noise to be Gaussian, so it would describe any other shape by features that each
cut one column. A real feature moves several columns together, or else leaves a valley in its own.
The first is tested on ranks, which no column's shape can change: among independent columns, the
squared correlations sum to a chi-square (Schott, 2005).
"""

import numpy as np
from scipy.special import chdtrc, ndtri
from scipy.stats import rankdata

from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import narrowed
from stickbreak.models.features.search import Search
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import offers


def _related(values: Array) -> bool:
    scores = ndtri(rankdata(values[:, np.ptp(values, axis=0) > 0], axis=0) / (len(values) + 1))
    (n, d), scores = scores.shape, scores - scores.mean(axis=0)
    scores /= np.linalg.norm(scores, axis=0)
    total = (np.square(scores.T @ scores if d < n else scores @ scores.T).sum() - d) / 2
    return bool(d > 1 and chdtrc(d * (d - 1) / 2, (n - 1) * total) < tuned.RELATED_CHANCE)


def is_bare(values: Array, width: int) -> bool:
    """Whether the columns are unrelated, and BP-means finds no more than a base in them."""
    if len(values) < tuned.BARE_ROWS:
        return False
    step = -(-len(values) // tuned.SAMPLE)  # a sample settles most tables
    if _related(values[::step]) or (step > 1 and _related(values)):
        return False
    search, rng = Search(restarts=tuned.PILOT_RESTARTS), np.random.default_rng(0)
    with offers():
        return bool(search.run(narrowed(values), width, rng, Pool()).state.features.all())
