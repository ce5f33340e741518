"""Segments of waveforms and repeated movement, for `Segmenter`: a block model of windows.

Each window has edges to its nearest windows. Those of a segment stay inside it at a rate of its
own, no lower than chance would give. With m edges from a segment, e of them inside and f expected
there:

    score = e log(e / f) + (m - e) log((m - e) / (m - f))
            - weight * rows / 2 * log|covariance + ridge|

The last term is a Gaussian of the channels and their speeds about a straight line. It knows a
movement that is made only once.

Edges that leave a segment are taken to land anywhere, so two like neighbours score best as one.
Each segment is therefore cut again, given only the edges that stay inside it.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.special import rel_entr

from stickbreak.engine.tree import Tree
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.messages import Chain
from stickbreak.models.sequences.partitions import Score, even_grid, further_cuts, located
from stickbreak.models.sequences.pieces import (
    Labelling,
    agglomerate,
    pooling_loss,
    tree_of_segments,
)
from stickbreak.models.sequences.signals import Components, Signals
from stickbreak.models.sequences.windows import Edges, edges_of, thinned, thinning
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import vector_kernel
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require, require_indices, serializable

_CELLS, _INNER_CELLS = 192, 64
_LIBRARY_STRETCHES = 8
_LABELLED_ROWS = 50_000  # whose windows are in memory at a time


def _enrichment(inside: Array, edges: Array, expected: Array) -> Array:
    expected = np.maximum(expected, 1e-9)
    outside = rel_entr(np.maximum(edges - inside, 0), np.maximum(edges - expected, 1e-9))
    return np.where(inside > expected, rel_entr(np.maximum(inside, 0), expected) + outside, 0.0)


@vector_kernel
def _gaussian(sums: Array, free: int) -> Array:
    """From sums of products of 1, time and the channels. The first `free` are regressed on."""
    found, n = np.zeros(len(sums)), sums.shape[1]
    work = np.empty((n, n))
    for i in range(len(sums)):
        count, volume = sums[i, 0, 0], 1.0
        for a in range(n):
            for b in range(a + 1):
                work[a, b] = sums[i, a, b] / max(count, 1.0)
            work[a, a] += heuristics.RIDGE if a > 1 else 1e-9
        for a in range(n if count > 0.5 else 0):
            volume *= work[a, a] if a > 1 else 1.0
            for b in range(a + 1, n if a > 1 or a < free else 0):
                share = work[b, a] / work[a, a]
                for c in range(b, n):
                    work[c, b] -= share * work[c, a]
        found[i] = -0.5 * count * math.log(volume)
    return found


def _with_speeds(values: Array, library: Array) -> Array:
    """The channels, and their rates of change in units of those in the `library`."""
    speeds, usual = (
        np.gradient(own, axis=0) if len(own) > 1 else 0 * own for own in (values, library)
    )
    return np.hstack((values, speeds / (usual.std(axis=0) + 1e-9)))


class _Cells(NamedTuple):
    """Totals for the cells of a grid."""

    edges: Array
    """(cells, cells)"""
    expected: Array
    sums: Array

    @classmethod
    def of(cls, values: Array, graphs: list[Edges], grid: Array) -> Self:
        k, sizes = len(grid) - 1, np.diff(grid)
        cell, middles = np.arange(k).repeat(sizes), grid[:-1] + sizes / 2
        edges, expected = np.zeros((2, k, k))
        for width in {graph.width for graph in graphs}:
            own = sum(
                g.weight * np.bincount(cell[g.sources] * k + cell[g.targets], minlength=k * k)
                for g in graphs
                if g.width == width
            )
            own = np.reshape(own, (k, k))
            reach = (np.abs(middles[:, None] - middles) - width) / np.maximum.outer(sizes, sizes)
            allowed = np.clip(reach + 0.5, 0, 1) * own.sum(axis=0)  # windows that do not overlap
            edges += own
            expected += allowed * (own.sum(axis=1) / (allowed.sum(axis=1) + 1e-9))[:, None]
        terms = np.column_stack(
            (np.ones(len(values)), np.linspace(0, 1, len(values)), _with_speeds(values, values))
        )
        return cls(
            edges, expected, np.array([part.T @ part for part in np.split(terms, grid[1:-1])])
        )

    def scorer(self) -> Score:
        edges, expected = (np.pad(each.cumsum(0).cumsum(1), (1, 0)) for each in self[:2])
        sums = np.concatenate((0 * self.sums[:1], self.sums.cumsum(axis=0)))

        def score(firsts: Array, stops: Array) -> Array:
            found = np.zeros((len(firsts), len(stops)))
            rows, columns = np.nonzero(firsts[:, None] < stops)
            a, b = firsts[rows], stops[columns]
            inside, chance = (t[a, a] + t[b, b] - t[a, b] - t[b, a] for t in (edges, expected))
            graph = _enrichment(inside, edges[b, -1] - edges[a, -1], chance)
            found[rows, columns] = graph + heuristics.GAUSSIAN_WEIGHT * _gaussian(
                sums[b] - sums[a], 2
            )
            return heuristics.WINDOW_POWER * found

        return score

    def loss(self, groups: Array, k: int) -> Array:
        """Of joining cells that need not be neighbours, as `agglomerate` wants it."""
        members = np.eye(len(groups))[groups]
        edges, expected = (members.T @ each @ members for each in self[:2])
        sizes, inside, chance = edges.sum(axis=1), edges.diagonal(), expected.diagonal()
        alone = _enrichment(inside, sizes, chance)
        joined = (t.diagonal() + t[k, k] + t[k] + t[:, k] for t in (edges, expected))
        graph = alone + alone[k] - _enrichment(next(joined), sizes + sizes[k], next(joined))
        gaussian = pooling_loss(self.sums, partial(_gaussian, free=1))(groups, k)
        return heuristics.WINDOW_POWER * (graph + heuristics.GAUSSIAN_WEIGHT * gaussian)


class _Cuts(NamedTuple):
    starts: Array
    chances: Array
    further: Array
    """Rows at which the segments would next be cut."""
    gains: Array


def _cut(values: Array, graphs: list[Edges], free: Array, cost: float, cells: int) -> _Cuts:
    """Segments, none of which can be cut again. It costs nothing to cut at the `free` rows."""
    cut = located(
        lambda grid: _Cells.of(values, graphs, grid).scorer(),
        np.union1d(even_grid(len(values), cells), free),
        lambda grid: -heuristics.WINDOW_POWER * cost * ~np.isin(grid, free),
        passes=2,
        grain=heuristics.WINDOWS[1],
    )
    if len(cut.rows) == 2:
        count = heuristics.FURTHER_CUTS * cells // _CELLS
        further, gains = further_cuts(cut.score, cut.partition.edges, count)
        return _Cuts(cut.rows[:-1], cut.chances, cut.grid[further], gains)
    found = []
    for first, stop in pairwise(cut.rows.tolist()):
        inside = [graph.within(first, stop) for graph in graphs]
        own = _cut(values[first:stop], inside, free[:0], heuristics.INNER_COST, _INNER_CELLS)
        outer = cut.chances[first:stop]
        chances = np.maximum(outer, own.chances * (len(own.starts) > 1))
        found.append((first + own.starts, chances, first + own.further, own.gains))
    return _Cuts(*map(np.concatenate, zip(*found, strict=True)))


@serializable("window model")
@dataclass(frozen=True, eq=False, repr=False)
class WindowModel:
    """Segments whose windows resemble each other. It keeps the fitted rows, to label new ones."""

    components: Components
    thinning: int
    """The rows that are averaged into one."""
    library: Array
    leaves: Array
    """Of each row of the library."""
    owners: Array
    """The state of each leaf."""

    def __repr__(self) -> str:
        return f"WindowModel(widths={self.widths})"

    @property
    def widths(self) -> list[int]:
        """Of the windows, in rows."""
        return [self.thinning * width for width in heuristics.WINDOWS]

    def check(self) -> None:
        require(self.library, len(self.leaves), len(self.components))
        require_indices(self.leaves, len(self.owners), len(self.leaves))
        require_indices(self.owners, len(self.owners), len(self.owners))
        require_indices([self.thinning], 10**6, least=1)

    @classmethod
    def fitted(cls, signals: Signals, pool: Pool) -> tuple[Self, Tree, Labelling]:
        components = Components.of(signals.values, heuristics.MOST_CHANNELS)
        factor = thinning(values := components(signals.values))
        values, free = thinned(values, factor), -(-signals.bounds // factor)
        if sampled := len(values) > heuristics.MOST_LIBRARY:
            length = heuristics.MOST_LIBRARY // _LIBRARY_STRETCHES
            firsts = np.linspace(0, len(values) - length, _LIBRARY_STRETCHES).astype(int)
            values = values[(firsts[:, None] + np.arange(length)).ravel()]
            free = length * np.arange(_LIBRARY_STRETCHES + 1)
        n, graphs = len(values), edges_of(values, None, pool)
        cost = heuristics.WINDOW_POWER * heuristics.SEGMENT_COST
        free = free if len(free) <= _CELLS else free[[0, -1]]
        starts, chances, further, gains = _cut(
            values, graphs, free, heuristics.SEGMENT_COST, _CELLS
        )
        best = np.argsort(-gains, kind="stable")[: heuristics.FURTHER_CUTS]
        order = np.arange(len(starts))
        follows = (order[:, None] + 1 == order) & ~np.isin(starts, free)
        loss = _Cells.of(values, graphs, np.append(starts, n)).loss
        merged = agglomerate(loss, follows | follows.T, heuristics.SHARING * cost)
        tree, firsts = tree_of_segments(merged, starts, further[best], gains[best])
        leaves = np.arange(len(firsts)).repeat(np.diff(firsts, append=n))
        owners = merged[0][np.searchsorted(starts, firsts, "right") - 1]
        model = cls(components, factor, values, leaves, owners)
        found = (
            model.label(signals, pool) if sampled else model._by_row(leaves, chances, len(signals))
        )
        return model, tree, found

    def _by_row(self, leaves: Array, chances: Array, n: int) -> Labelling:
        chances = np.roll(chances.repeat(self.thinning) / self.thinning, -(self.thinning // 2))
        return Labelling(leaves.repeat(self.thinning)[:n], chances[:n])

    def label(self, signals: Signals, pool: Pool) -> Labelling:
        """By a Markov chain over the states, in which each window votes with its neighbours."""
        values = thinned(self.components(signals.values), self.thinning)
        starts = np.zeros(len(values) + 1, bool)
        starts[-(-signals.bounds // self.thinning)] = True
        parts = np.array_split(values, -(-len(values) // _LABELLED_ROWS))
        scores = [self._scores(part, edges_of(part, self.library, pool)) for part in parts]
        by_state, by_leaf = (np.hstack(each) for each in zip(*scores, strict=True))
        states, chances = _decoded(by_state, starts)
        starts[1:-1] |= states[1:] != states[:-1]
        leaves = _decoded(np.where(self.owners[:, None] == states, by_leaf, -1e9), starts)[0]
        return self._by_row(leaves, chances, len(signals))

    def _scores(self, values: Array, graphs: list[Edges]) -> list[Array]:
        """(states, rows) and (leaves, rows)."""
        found, n = [], len(values)
        values, library = (_with_speeds(own, self.library) for own in (values, self.library))
        for labels in self.owners[self.leaves], self.leaves:
            sizes = np.bincount(labels)
            scores = np.empty((len(sizes), n))
            for k in range(len(sizes)):
                own = library[labels == k]
                spread = np.atleast_2d(np.cov(own.T, ddof=0)) + heuristics.RIDGE * np.eye(
                    own.shape[1]
                )
                whitening = np.linalg.inv(np.linalg.cholesky(spread))
                errors = np.square((values - own.mean(axis=0)) @ whitening.T).sum(axis=1)
                scores[k] = np.log(whitening.diagonal()).sum() - 0.5 * errors
            scores *= heuristics.GAUSSIAN_WEIGHT
            odds = heuristics.OWN_SHARE / (1 - heuristics.OWN_SHARE)
            gains = np.log1p(odds * len(labels) / sizes)
            for graph in graphs:
                voted = labels[graph.targets]
                np.add.at(scores, (voted, graph.sources), graph.weight * gains[voted])
            found.append(heuristics.WINDOW_POWER * scores)
        return found


def _decoded(scores: Array, starts: Array) -> tuple[Array, Array]:
    """The best path and the chance of a change at each step, where a change costs as a segment."""
    k = len(scores)
    cost = heuristics.WINDOW_POWER * heuristics.SEGMENT_COST
    chain = Chain(np.vstack((cost * (np.eye(k) - 1), np.zeros(k))))
    beliefs = chain.filtered(scores, starts, best=True)[0]
    path = chain.trace(beliefs, starts, np.zeros(2, np.int64))[0]
    changes = chain.changes(chain.filtered(scores, starts)[0], starts, np.zeros(chain.width))[1]
    return path, np.append(0.0, changes[:-1])
