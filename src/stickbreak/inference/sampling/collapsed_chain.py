"""A chain that runs the compiled collapsed sweep."""

import numpy as np

from stickbreak.inference.sampling import collapsed
from stickbreak.inference.sampling.chain import Chain, too_many_clusters
from stickbreak.inference.sampling.clusters import Data, as_data, make_clusters
from stickbreak.numerics.arrays import Array

_CALL_NUMBERS = 1_000_000  # in one call of the kernel, if nothing else has to change meanwhile
_SHORT_CALL_ROWS = 2000  # between two steps on the hyperparameters


class CollapsedChain(Chain):
    scans = True
    """Whether to sweep. Without, the split-merge move runs alone."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.data, self.prior = self._data(), self._prior()
        self.clusters = make_clusters(self.data, self.most)
        self.scratch = np.zeros(len(self.clusters.sizes)), np.zeros(len(self.labels), np.int64)
        # The kernel leaves out of the evidence what is the same in every partition.
        self.constant = self.snapshot()[1][0, 1] - self._run(1, False, 0)[1][0, 1]

    def _data(self) -> Data:
        blocks = self.family.collapse(self.whole.read(slice(None))[0], self.rows.power)
        assert blocks is not None
        return as_data(blocks, self.rows.power)

    def _prior(self) -> collapsed.Prior:
        return collapsed.Prior(float(self.allocation.law.size_discount), *self.pulls())

    def _run(self, sweeps: int, scans: bool, moves: int) -> tuple[Array, Array]:
        n = len(self.labels)
        uniforms = self.rng.random((sweeps, n * scans)), self.rng.random((moves, 2 * n + 3))
        draws = np.empty((sweeps, n), np.int16), np.empty((sweeps, 3))
        state = self.data, self.prior, self.clusters, self.labels
        if not collapsed.run(*state, *uniforms, *self.scratch, *draws):
            raise too_many_clusters()
        return draws

    def advance(self, most: int) -> tuple[Array, Array]:
        n = len(self.labels)
        sweeps = _CALL_NUMBERS // (n + self.data.dense.size + self.data.values.size)
        if self.allocation.sampled:
            self.allocation = self.allocation.resample(self.sizes, self.rng)
            self.prior, sweeps = self._prior(), min(sweeps, _SHORT_CALL_ROWS // n, 10)
        if len(self.gapped):
            self.components = self.family.draw(self.stats, self.rng)
            self.reseat(self.prior.joins)
            self.data, sweeps = self._data(), 1
        sweeps = min(max(sweeps, 1), most)
        labels, measures = self._run(sweeps, self.scans, self.moves_due(sweeps))
        if len(self.gapped):
            self.stats = self.count_up()
            return self.snapshot()
        measures[:, 1] += self.constant
        return labels, measures
