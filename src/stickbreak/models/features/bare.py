"""Whether a table shows any sign of features.

The buffet takes noise to be Gaussian and white, so it would describe any other noise by features.
It seeks none where BP-means finds none, unless columns move together as faint features might make
them: a continuous factor does not clearly beat the strongest feature.
"""

import numpy as np

from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import Descent, narrowed
from stickbreak.models.features.factors import are_related, lead
from stickbreak.models.features.search import Search
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import offers


def is_bare(values: Array, width: int, gaps: bool = False) -> bool:
    """If `gaps` were filled in, related columns are sign enough: that blurs any feature."""
    if len(values) < tuned.BARE_ROWS:
        return False
    step, rng = -(-len(values) // tuned.SAMPLE), np.random.default_rng(0)
    related = are_related(values[::step]) or (step > 1 and are_related(values))
    if related and gaps:
        return False
    rows = narrowed(np.ascontiguousarray(values[:: step if related else 1]))
    with offers():
        found = Search(restarts=tuned.PILOT_RESTARTS).run(rows, width, rng, Pool()).state
    if not (related and found.features.all()):
        return bool(found.features.all())
    descent = Descent(rows, rng)
    first = descent.add(descent.start())
    return lead(descent, first, np.arange(len(first) - 1)) < tuned.LEAST_LEAD
