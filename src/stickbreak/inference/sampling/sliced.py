"""The slice sampler (Walker, 2007; Ge and others, 2015): exact, and parallel over rows.

Given the weights and the components, each row draws a level under its own cluster's weight and may
move to any component above that level. Rows whose level is very low stay put instead, which is as
exact, and bounds the number of empty components that have to be drawn.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stickbreak.data.rows import Tile, generator_at
from stickbreak.inference.sampling.chain import (
    MOST_CLUSTERS,
    Chain,
    add_up,
    joined,
    too_many_clusters,
    without_gaps,
)
from stickbreak.inference.sampling.split_merge import split_or_merge
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.labels import draw_sliced

_LOWEST = 0.1  # the lowest level at which a row may move, times the number of rows


class SlicedChain(Chain):
    def advance(self, most: int) -> tuple[Array, Array]:
        self.allocation = self.allocation.resample(self.sizes, self.rng)
        for _ in range(self.moves_due(1)):
            split_or_merge(self)
        self.sweep()
        return self.snapshot()

    def sweep(self) -> None:
        family, kind, least = self.family, self.labels.dtype, _LOWEST / len(self.labels)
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
