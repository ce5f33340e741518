"""The stability of a clustering, as refits that can label any row of its table.

They are those of `stability`, but are kept, so that a table too large to refit is refitted on a
sample and still gets a figure for every row.
"""

import logging
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stickbreak.base.progress import progress_bar
from stickbreak.engine.stability import FOLDS, heirs, subsets
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import generator, threads
from stickbreak.numerics.pool import Pool
from stickbreak.persistence import checkpoints

log = logging.getLogger(__name__)

LEAST_ROWS = 10
_CELLS, _ROWS = 600_000, 5000  # that are refitted: all up to the larger of the two
_THREADED = 10_000  # rows. A fit of fewer holds the GIL, and two threads are slower than one
_EACH = 200  # rows of a cluster in a sample, however rare it is


def chances(weights: Array, n: int, width: int, cells: int = _CELLS, least: int = _ROWS) -> Array:
    """For each cluster, the chance that one of its rows is in the sample of a table."""
    return np.asarray(np.maximum(max(cells / width, least) / n, _EACH / (n * weights + 1)))


@dataclass(frozen=True, eq=False)
class Refits:
    models: list[Any]
    heirs: list[Array]
    """For each refit, the cluster that each of its own matches, or -1."""
    n_rows: int
    """Of which each refit took 80%."""

    @classmethod
    def of(cls, found: Any, n_rows: int) -> Self | None:
        """`found` is the `Clustering` of a sample of `n_rows`. None, if it cannot be refitted."""
        model, labels, n = found.model, found.labels, len(found.labels)
        if n < LEAST_ROWS:
            return None
        rng = generator(model.random_state).spawn(1)[0]
        draws = [(kept, int(rng.integers(2**63))) for kept in subsets(n, FOLDS, rng)]

        def refit(draw: tuple[Array, int]) -> tuple[Any, Array] | None:
            try:
                own = found.refit(np.flatnonzero(draw[0]), draw[1], draw[0].sum() / n_rows)
                count = len(model.weights_), len(own.weights_)
                return own._light(), heirs(labels, found.labels_by(own), *count)
            except ValueError:  # as when all that varies lay in the rows left out
                return None

        jobs = threads(model.n_jobs) if n >= _THREADED else 1
        log.info("refitting, for stability")
        with (
            progress_bar(),
            Pool(jobs) as pool,
            checkpoints.loop(),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            done = [each for each in pool.map(refit, draws) if each]
        return cls([own for own, _ in done], [own for _, own in done], n) if done else None

    @property
    def counts(self) -> dict[int, float]:
        """For each number of clusters, the share of refits that found it."""
        times = Counter(model.n_clusters_ for model in self.models)
        return {count: times[count] / times.total() for count in sorted(times)}

    def rows(self, found: Any) -> Array:
        """The share of refits that put each of the rows in the cluster that matches its own."""
        each = zip(self.models, self.heirs, strict=True)
        stays = sum(own[found.labels_by(model)] == found.labels for model, own in each)
        return np.asarray(stays / len(self.models))
