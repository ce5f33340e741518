"""The slice sampler (Walker, 2007; Ge and others, 2015): exact, and parallel over rows.

Given the weights and the components, each row draws a level under its own cluster's weight and may
move to any component above that level. Rows whose level is very low stay put instead, which is as
exact, and bounds the number of empty components that have to be drawn.
"""

from collections.abc import Iterator

import numpy as np

from stickbreak.data.rows import Tile
from stickbreak.inference.sampling.chain import (
    MOST_CLUSTERS,
    Chain,
    add_up,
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
        family, labels, least = self.family, self.labels, _LOWEST / len(self.labels)
        weights = self.allocation.draw_weights(self.sizes, least, self.rng)
        empty = np.zeros((len(weights) - len(self.stats), family.width))
        components = self.components = family.draw(np.vstack((self.stats, empty)), self.rng)
        tempered, seed = components * self.rows.power, int(self.rng.integers(2**63))

        def visit(tiles: Iterator[Tile]) -> Array:
            stats, rng = np.zeros_like(components), None
            for tile in tiles:
                rng = rng or np.random.default_rng([seed, tile.span.start])
                own, (levels, uniforms) = labels[tile.span], rng.random((2, len(tile.weights)))
                levels[: len(own)] *= weights[own]
                levels[len(own) :] = least
                moving = levels[: len(own)] >= least
                # Tiny components are out of reach of nearly every tile.
                near = np.flatnonzero(weights > max(levels.min(), least))
                terms = family.expand(tile.values)
                if len(near):
                    scores = family.log_likelihood(tempered[near], terms)
                    drawn = draw_sliced(scores, weights[near], levels, uniforms)[: len(own)]
                    np.copyto(own, near[drawn.astype(np.intp)], where=moving)
                if not len(self.gapped):
                    stats += add_up(family, terms, own, tile.weights, len(stats))
            return stats

        stats = np.add.reduce(list(self.rows.map(visit, family.cost, len(self.stats) + 2)))
        if len(self.gapped):
            self.fill()
        sizes = np.bincount(labels, minlength=len(stats))
        self.labels = without_gaps(labels, sizes)
        self.stats = self.count_up() if len(self.gapped) else stats[sizes > 0]
        if len(self.stats) > MOST_CLUSTERS:
            raise too_many_clusters()
