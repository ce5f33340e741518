"""Gibbs sampling with the components in the state, for priors that cannot be integrated out.

A row may join a cluster or one of a few fresh draws from the prior (Neal's algorithm 8).
"""

import math

import numpy as np

from stickbreak.inference.sampling.chain import Chain, too_many_clusters, without_gaps
from stickbreak.inference.sampling.split_merge import split_or_merge
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel
from stickbreak.numerics.labels import BITS, pick
from stickbreak.numerics.simd import LANES

_FRESH = 3
_CHUNK_NUMBERS = 1_000_000


class AuxiliaryChain(Chain):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.joins, self.starts = self.pulls()

    def advance(self, most: int) -> tuple[Array, Array]:
        if self.allocation.sampled:
            self.allocation = self.allocation.resample(self.sizes, self.rng)
            self.joins, self.starts = self.pulls()
        for _ in range(self.moves_due(1) if self.family.conjugate else 0):
            split_or_merge(self)
        if self.family.conjugate:
            self.components = self.family.draw(self.stats, self.rng)
        else:
            self.family, self.components = self.family.redraw(self.components, self.stats, self.rng)
        if len(self.gapped):
            self.reseat(self.joins)
        self._sweep()
        self.stats = self.count_up()
        return self.snapshot()

    def _sweep(self) -> None:
        family, n = self.family, len(self.labels)
        size = max(1, _CHUNK_NUMBERS // (_FRESH * family.width))
        for start in range(0, n, size):
            values, weights = self.whole.read(slice(start, start + size))
            terms = np.ascontiguousarray(family.matrix(family.expand(values)).T)
            fresh = family.draw(np.zeros((_FRESH * len(weights), family.width)), self.rng)
            room = len(self.components) + len(weights)
            components, sizes = (
                np.empty((room, family.width)),
                np.bincount(self.labels, minlength=room),
            )
            components[: len(self.components)] = self.components
            uniforms, prior = self.rng.random(len(weights)), (self.joins, self.starts)
            state = components, sizes, self.labels[start:]
            if not _visit(terms * (self.rows.power * BITS), fresh, uniforms, *prior, *state):
                raise too_many_clusters()
            self.labels, self.components = without_gaps(self.labels, sizes), components[sizes > 0]


@kernel
def _visit(
    terms: Array,
    fresh: Array,
    uniforms: Array,
    joins: Array,
    starts: Array,
    components: Array,
    sizes: Array,
    labels: Array,
) -> bool:
    """Returns False if there come to be too many clusters."""
    used = count = int(np.count_nonzero(sizes))
    bits = np.empty(len(sizes) + _FRESH + LANES)
    for i in range(len(terms)):
        own = labels[i]
        sizes[own] -= 1
        if sizes[own] == 0:  # its component stays on offer, in place of a fresh one
            count -= 1
            for p in range(terms.shape[1]):
                fresh[_FRESH * i, p] = components[own, p]
        free = used
        for k in range(used + _FRESH):
            if k < used and sizes[k] == 0:
                bits[k], free = -math.inf, k
                continue
            component = components[k] if k < used else fresh[_FRESH * i + k - used]
            score = joins[sizes[k]] if k < used else starts[count] - math.log2(_FRESH)
            for p in range(terms.shape[1]):
                score += component[p] * terms[i, p]
            bits[k] = score
        chosen = pick(bits, used + _FRESH, uniforms[i])
        if chosen >= used:
            for p in range(terms.shape[1]):
                components[free, p] = fresh[_FRESH * i + chosen - used, p]
            chosen, used, count = free, max(used, free + 1), count + 1
            if count == len(starts):
                return False
        labels[i] = chosen
        sizes[chosen] += 1
    return True
