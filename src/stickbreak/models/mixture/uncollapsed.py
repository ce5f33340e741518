"""Samplers that keep the components in their state.

Algorithm 8 of Neal (2000) is for priors that cannot be integrated out. A row joins a cluster in
proportion to its size times the likelihood, or one of a few auxiliary draws from the prior.

The slice sampler (Walker, 2007; Ge and others, 2015) is parallel over rows. Given the weights and
the components, each row draws a level under its own cluster's weight and may move to any component
above that level. Rows whose level is very low stay put instead, which is as exact, and bounds the
number of empty components that have to be drawn.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stickbreak.data.rows import Tile, generator_at
from stickbreak.engine.statistics import add_up
from stickbreak.models.mixture import heuristics
from stickbreak.models.mixture.chain import (
    MOST_CLUSTERS,
    Chain,
    joined,
    split_or_merge,
    too_many_clusters,
    without_gaps,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import BITS, draw_sliced, pick
from stickbreak.numerics.jit import kernel
from stickbreak.numerics.simd import LANES

_CHUNK_NUMBERS = 1_000_000


class AuxiliaryChain(Chain):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.joins, self.starts = self.seating_weights()

    def advance(self, most: int) -> tuple[Array, Array]:
        if self.allocation.sampled:
            self.allocation = self.allocation.resample(self.sizes, self.rng)
            self.joins, self.starts = self.seating_weights()
        self.resample_prior()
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
        size = max(1, _CHUNK_NUMBERS // (heuristics.AUXILIARY * family.width))
        for start in range(0, n, size):
            values, weights = self.whole.read(slice(start, start + size))
            terms = np.ascontiguousarray(family.matrix(family.expand(values)).T)
            fresh = family.draw(
                np.zeros((heuristics.AUXILIARY * len(weights), family.width)), self.rng
            )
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
    bits = np.empty(len(sizes) + heuristics.AUXILIARY + LANES)
    for i in range(len(terms)):
        own = labels[i]
        sizes[own] -= 1
        if sizes[own] == 0:  # its component stays on offer, in place of a fresh one
            count -= 1
            for p in range(terms.shape[1]):
                fresh[heuristics.AUXILIARY * i, p] = components[own, p]
        free = used
        for k in range(used + heuristics.AUXILIARY):
            if k < used and sizes[k] == 0:
                bits[k], free = -math.inf, k
                continue
            component = components[k] if k < used else fresh[heuristics.AUXILIARY * i + k - used]
            score = joins[sizes[k]] if k < used else starts[count] - math.log2(heuristics.AUXILIARY)
            for p in range(terms.shape[1]):
                score += component[p] * terms[i, p]
            bits[k] = score
        chosen = pick(bits, used + heuristics.AUXILIARY, uniforms[i])
        if chosen >= used:
            for p in range(terms.shape[1]):
                components[free, p] = fresh[heuristics.AUXILIARY * i + chosen - used, p]
            chosen, used, count = free, max(used, free + 1), count + 1
            if count == len(starts):
                return False
        labels[i] = chosen
        sizes[chosen] += 1
    return True


class SlicedChain(Chain):
    def advance(self, most: int) -> tuple[Array, Array]:
        self.allocation = self.allocation.resample(self.sizes, self.rng)
        self.resample_prior()
        for _ in range(self.moves_due(1)):
            split_or_merge(self)
        self.sweep()
        return self.snapshot()

    def sweep(self) -> None:
        family, kind, least = (
            self.family,
            self.labels.dtype,
            heuristics.LOWEST_SLICE / len(self.labels),
        )
        weights = self.allocation.draw_weights(self.sizes, least, self.rng)
        empty = np.zeros((len(weights) - len(self.stats), family.width))
        components = self.components = family.draw(np.vstack((self.stats, empty)), self.rng)
        tempered, seed = components * self.rows.power, int(self.rng.integers(2**63))

        whole = not len(self.gapped)

        def visit(tiles: Iterator[Tile]) -> tuple[Array, Array]:
            stats, found, rng = np.zeros_like(components), [], None
            for tile in tiles:
                rng = rng or generator_at(seed, 2 * tile.span.start)
                own, (levels, uniforms) = tile.marks, np.full((2, len(tile.weights)), least)
                levels[: len(own)], uniforms[: len(own)] = rng.random((len(own), 2)).T
                levels[: len(own)] *= weights[own]
                # Tiny components are out of reach of nearly every tile.
                near = np.flatnonzero(weights > max(levels[: len(own)].min(), least))
                terms = family.expand(tile.values)
                if len(near):
                    scores = family.log_likelihood(tempered[near], terms)
                    drawn = draw_sliced(scores, weights[near], levels, uniforms)[: len(own)]
                    own = np.where(levels[: len(own)] >= least, near[drawn.astype(np.intp)], own)
                found.append(own)
                if whole:
                    stats += add_up(family, terms, own, tile.weights, len(stats))
            return stats, np.concatenate(found, dtype=kind)

        marked = replace(self.rows, marks=self.labels)
        stats, labels = joined(marked.map(visit, family.cost, len(self.stats) + 2, joined))
        self.labels = labels
        if len(self.gapped):
            self.fill()
        sizes = np.bincount(labels, minlength=len(stats))
        self.labels = without_gaps(labels, sizes)
        self.stats = self.count_up() if len(self.gapped) else stats[sizes > 0]
        if len(self.stats) > MOST_CLUSTERS:
            raise too_many_clusters()
