"""A chain of the collapsed sampler: what is done between the calls of its kernel.

The kernel sweeps, splits and merges, and steps a full Gaussian's hyperparameters. A Dirichlet
process's concentration is integrated out. Other hyperparameters and missing cells are drawn here.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from stickbreak.engine import concentration
from stickbreak.engine.allocations import Sticks
from stickbreak.models.mixture.chain import Chain, too_many_clusters
from stickbreak.models.mixture.cluster_table import as_data, make_clusters
from stickbreak.models.mixture.collapsed import ROUND, Prior, run, run_and_step
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import BITS

_CALL_NUMBERS = 1_000_000  # in one call of the kernel
_SHORT_CALL_ROWS = 2000  # that are swept in about the time of a step in Python
_OTHERS_SWEEPS = 8, 64  # between steps on the other hyperparameters: least and most
_FEW_GAPPED = 0.05  # a share of the rows, whose cells can wait as long


class CollapsedChain(Chain):
    scans = True
    """Whether to sweep. Without, the split-merge move runs alone."""

    _sized = "prior", "clusters", "scratch"
    _constant = "data", "stepped", "thinning", "longest"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_data()
        self._set_prior()
        self.clusters = make_clusters(self.data, self.most)
        self.scratch = np.zeros(len(self.clusters.sizes)), np.zeros(len(self.labels), np.int64)
        self._others = (self.family.stepped_to(None) if self.stepped else self.family).learns
        self._since_others, self._sampled = _OTHERS_SWEEPS[0], dict[str, Any]()
        self.thinning, self.longest = self._schedule()
        self._calibrate(self._run(1, False, 0)[1])

    @property
    def _integrates(self) -> bool:
        own = self.allocation
        return isinstance(own, Sticks) and own.learned == ("concentration",) and not own.discount

    @property
    def sampled(self) -> dict[str, Any]:
        return self._sampled or super().sampled

    def _schedule(self) -> tuple[int, int]:
        """The sweeps for a draw, and the most draws in a call.

        A sampled base measure mixes slowly, so a small table is swept several times for a draw.
        """
        cheap = _SHORT_CALL_ROWS // (n := len(self.labels))
        thinning = int(np.clip(cheap, 1, ROUND)) if self.family.learns else 1
        draws = _CALL_NUMBERS // (n + self.data.dense.size + self.data.values.size) // thinning
        if len(self.gapped) > _FEW_GAPPED * n or (self.allocation.sampled and not self._integrates):
            draws = min(draws, cheap, ROUND if self.family.learns else 10)
        if self._others or len(self.gapped):
            least = 1 if len(self.gapped) else _OTHERS_SWEEPS[0]
            draws = min(draws, int(np.clip(16 * cheap, least, _OTHERS_SWEEPS[1])) // thinning)
        return thinning, max(draws, 1)

    def _set_data(self) -> None:
        blocks = self.family.collapse(self.whole.read(slice(None))[0], self.rows.power)
        assert blocks is not None
        self.data = as_data(blocks, self.rows.power)
        found = [(b, own.sampled) for b, own in enumerate(blocks.blocks) if own.sampled is not None]
        self.stepped: tuple[Any, ...] = found[0] if len(found) == 1 else ()

    def _set_prior(self) -> None:
        joins, starts = self.seating_weights()
        if self._integrates:
            starts = BITS * concentration.log_new(len(self.labels), self.most)
        self.prior = Prior(float(self.allocation.law.size_discount), joins, starts)

    def _calibrate(self, measures: Array) -> None:
        """The kernel leaves out of the evidence what is the same in every partition."""
        self.stats = self.count_up()
        self.constant = self.snapshot()[1][0, 1] - measures[-1, 1]

    def _run(self, sweeps: int, scans: bool, moves: int) -> tuple[Array, Array]:
        n = len(self.labels)
        uniforms = self.rng.random((sweeps, n * scans)), self.rng.random((moves, 2 * n + 3))
        draws = np.empty((sweeps, n), np.int16), np.empty((sweeps, 3))
        given = self.data, self.prior, self.clusters, self.labels, *uniforms, *self.scratch, *draws
        if not self.stepped:
            fits = run(*given)
        else:
            block, state = self.stepped
            fits = run_and_step(*given, block, state, self.rng)
            self.family = self.family.stepped_to(state)
        if not fits:
            raise too_many_clusters()
        return draws

    def _draw_the_rest(self) -> bool:
        """What is due of all that the kernel holds fixed. Returns whether its data changed."""
        if self.allocation.sampled and not self._integrates:
            self.allocation = self.allocation.resample(self.sizes, self.rng)
            self._set_prior()
        if due := self._others and self._since_others >= _OTHERS_SWEEPS[0]:
            self._since_others, self.stats = 0, self.count_up()
            self.resample_prior()
        if len(self.gapped):
            self.components = self.family.draw(self.stats, self.rng)
            self.reseat(self.prior.joins)
        if changed := due or bool(len(self.gapped)):
            self._set_data()
        return changed

    def advance(self, most: int) -> tuple[Array, Array]:
        changed, sweeps = self._draw_the_rest(), min(most, self.longest) * self.thinning
        drawn = self._run(sweeps, self.scans, self.moves_due(sweeps))
        labels, measures = (each[self.thinning - 1 :: self.thinning] for each in drawn)
        self._since_others += sweeps
        if changed:
            self._calibrate(measures)
        measures[:, 1] += self.constant
        if self._integrates:
            assert isinstance(self.allocation, Sticks)
            values = concentration.draw_concentrations(len(self.labels), measures[:, 0], self.rng)
            self.allocation = replace(self.allocation, concentration=float(values[-1]))
            self._sampled = {"concentration": values}
        return labels, measures
