"""Exact blocked Gibbs samplers for grouped mixtures.

A sweep draws the tables at every level, the concentrations, the weights and the components, and
then all labels at once. Every component whose root weight reaches a small level is drawn, occupied
or not, and rows move among those. A row of a lighter one waits, which keeps the chain exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stickbreak.data.rows import Tile
from stickbreak.inference.grouped.nesting import Nesting, mean_weights
from stickbreak.inference.grouped.passes import add_weights
from stickbreak.inference.grouped.seating import (
    GROUP_RATE,
    LEAST_PULL,
    draw_tables,
    redraw_concentration,
)
from stickbreak.inference.prediction import pulls_of
from stickbreak.inference.sampling.chain import (
    MOST_CLUSTERS,
    Chain,
    too_many_clusters,
    without_gaps,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_dirichlet
from stickbreak.numerics.labels import draw_sliced


@dataclass(eq=False)
class GroupedChain(Chain):
    """For the hierarchical Dirichlet process. `allocation` is the root's."""

    nesting: Nesting
    groups: Array
    concentrations: Array
    learns: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.least = 0.1 / min(len(self.labels), 1000)
        shares = self.sizes / len(self.labels)
        self.above = [
            np.tile(shares, (self.nesting.size(i - 1), 1)) for i in range(len(self.nesting))
        ]
        """For each level, the weights that its groups' parents give to the occupied components."""
        self.history: list[dict[str, float]] = []
        self._seat()

    def counts(self, groups: Array, size: int) -> Array:
        count = len(self.stats)
        return np.bincount(groups * count + self.labels, minlength=size * count).reshape(
            size, count
        )

    def advance(self, most: int) -> tuple[Array, Array]:
        self._relabel(*self._draw_weights())
        self._seat()
        self.history.append(self._sampled())
        return self.snapshot()

    def _sampled(self) -> dict[str, float]:
        levels = enumerate(self.concentrations if self.learns else ())
        return {f"group_concentration_{level}": float(value) for level, value in levels}

    def _seat(self) -> None:
        """From the innermost level up, each level's tables are the customers of the one above."""
        nesting = self.nesting
        self.customers = [self.counts(self.groups, nesting.size(len(nesting) - 1))]
        for level in reversed(range(len(nesting))):
            pulls = self.concentrations[level] * self.above[level][nesting.parents[level]]
            tables = draw_tables(self.customers[0], pulls, self.rng)
            self.customers.insert(0, nesting.gather(level, tables))

    def _draw_weights(self) -> tuple[Array, Array]:
        """The root's weights, and the logs of those of the innermost groups."""
        tables, rng = self.customers[0][0], self.rng
        self.allocation = self.allocation.resample(tables, rng)
        root = self.allocation.draw_weights(tables, self.least, rng)
        self.above = [np.append(root, max(1 - root.sum(), 0.0))[None]]
        for level, parents in enumerate(self.nesting.parents):
            counts = self.customers[level + 1]
            if self.learns:
                seating = counts.sum(axis=1), self.customers[level].sum()
                self.concentrations[level] = redraw_concentration(
                    self.concentrations[level], *seating, GROUP_RATE, rng
                )
            pulls = self.concentrations[level] * self.above[-1][parents] + LEAST_PULL
            pulls[:, : len(tables)] += counts
            self.above.append(np.exp(logs := log_dirichlet(pulls, rng)))
        self.above.pop()
        return root, logs[:, :-1]

    def _relabel(self, root: Array, log_weights: Array) -> None:
        family, occupied = self.family.redraw(self.components, self.stats, self.rng)
        empty = np.zeros((len(root) - len(occupied), family.width))
        components = np.vstack((occupied, family.draw(empty, self.rng))) if len(empty) else occupied
        near, seed = np.flatnonzero(root >= self.least), int(self.rng.integers(2**63))
        tempered, ones = components[near] * self.rows.power, np.ones(len(near))
        log_weights = np.ascontiguousarray(log_weights[:, near])

        def visit(tiles: Iterator[Tile]) -> None:
            for tile in tiles:
                own, rng = self.labels[tile.span], np.random.default_rng([seed, tile.span.start])
                scores = family.log_likelihood(tempered, family.expand(tile.values))
                add_weights(scores, log_weights, self.groups[tile.span])
                uniforms = rng.random(len(tile.weights))
                drawn = draw_sliced(scores, ones, 0 * uniforms, uniforms)[: len(own)]
                np.copyto(own, near[drawn.astype(np.intp)], where=root[own] >= self.least)

        if len(near):
            list(self.rows.map(visit, family.cost, len(near)))
        sizes = np.bincount(self.labels, minlength=len(root))
        self.family, self.components = family, components[sizes > 0]
        self.labels = without_gaps(self.labels, sizes)
        self.above = [weights[:, :-1][:, sizes > 0] for weights in self.above]
        if len(self.gapped):
            self.fill()
        self.stats = self.count_up()
        if len(self.stats) > MOST_CLUSTERS:
            raise too_many_clusters()

    def weights(self) -> Array:
        """(nodes, components): mean weights given the tables, the last for all the unseen."""
        root = pulls_of(self.allocation, self.customers[0][0])
        return mean_weights(
            self.nesting, root / root.sum(), self.concentrations, self.customers[1:]
        )
