"""What can be asked of a sampler's draws of the partition."""

from typing import Any

import numpy as np

from stickbreak.estimators.draws import Draws
from stickbreak.numerics.arrays import Array

MOST_PAIRS = 100_000_000


class PartitionDraws(Draws):
    diagnostics_: dict[str, dict[str, float]]
    _partitions: Array

    @property
    def n_clusters_posterior_(self) -> dict[int, float]:
        """The posterior probability of each number of clusters."""
        self._need_draws()
        counts, times = np.unique(self.draws_["n_clusters"], return_counts=True)
        return dict(zip(counts.tolist(), (times / times.sum()).tolist(), strict=True))

    @property
    def partitions_(self) -> Array:
        """The stored draws of the labels, (chain, draw, row). Numbers mean nothing across draws."""
        self._need_draws()
        return self._partitions.reshape(
            len(self.draws_["n_clusters"]), -1, self._partitions.shape[1]
        )

    def coclustering(self, rows: Any, others: Any = None) -> Array:
        """The probability that each of `rows` shares a cluster with each of `others`.

        Both are row numbers of the fitted table. Left out, `others` are `rows`.
        """
        self._need_draws()
        n = self._partitions.shape[1]
        chosen = [
            np.arange(n)[np.atleast_1d(index)]
            for index in (rows, rows if others is None else others)
        ]
        if len(chosen[0]) * len(chosen[1]) > MOST_PAIRS:
            raise ValueError(f"coclustering takes up to {MOST_PAIRS:,} pairs of rows at a time")
        together = np.zeros((len(chosen[0]), len(chosen[1])), np.int32)
        for labels in self._partitions:
            together += labels[chosen[0], None] == labels[chosen[1]]
        return together / len(self._partitions)
