"""Gibbs moves that draw most of a graph at once, after Jensen, Kjærulff and Kong (1995).

With the variables of a cutset held, the rest has a small junction tree and is drawn exactly. That
crosses the zeros and near zeros which hold back a variable or a factor at a time.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from stickbreak.messages import junction
from stickbreak.messages.elimination import TooLarge, plan
from stickbreak.messages.graph import Graph
from stickbreak.numerics.arrays import Array

_CUTSETS = 12  # so that each variable is likely to be left out of one
_ENTRIES = 64  # in a tree for each state in the graph, so that a move costs a few sweeps
_MOST_ENTRIES = 4_000_000


class Cutset(NamedTuple):
    tree: junction.Tree
    shifts: Any
    """Times a state, how far the held variables move each table of the tree."""

    def redraw(self, state: Array, rng: np.random.Generator) -> None:
        tree = self.tree
        tree = tree._replace(offsets=tree.offsets + self.shifts @ state, logs=tree.logs.copy())
        junction.upward(tree, False)
        drawn = junction.trace_back(tree, rng.random((1, len(state))))[0]
        np.copyto(state, drawn, where=tree.sizes > 1)


def choose_cutsets(graph: Graph, active: Array, rng: np.random.Generator) -> list[Cutset]:
    """Random ones that favour variables with many neighbours. If one is empty, it is enough."""
    if (memory := 8.0 * _ENTRIES * graph.sizes.sum()) > 8 * _MOST_ENTRIES:
        return []
    # A factor that is not active turns into a constant, and its child is left to the sweeps.
    counted, sizes = active[graph.owners], graph.sizes.copy()
    sizes[graph.heads[~active]] = 1
    graph = graph._replace(scope=np.where(counted, graph.scope, graph.heads[graph.owners]))
    others = np.bincount(graph.owners, sizes[graph.scope] > 1)[graph.owners] - 1
    free, count, found = np.flatnonzero(sizes > 1), 0, list[Cutset]()
    degrees = np.bincount(graph.scope, others, len(sizes))[free]
    while count < len(free) and len(found) < (_CUTSETS if count else 1):
        held = free[np.argsort(-degrees * rng.random(len(free)), kind="stable")[:count]]
        with suppress(TooLarge):
            found.append(_cutset(graph._replace(sizes=sizes.copy()), held, memory))
            continue
        count += 1 + (count // 4 if found else count // 2)
    return found


def _cutset(graph: Graph, held: Array, memory: float) -> Cutset:
    graph.sizes[held] = 1
    tree, edges = junction.build(graph, plan(graph, memory)), np.isin(graph.scope, held)
    places, shape = (graph.owners[edges], graph.scope[edges]), (len(tree.offsets), len(graph.sizes))
    return Cutset(tree, csr_array((graph.strides[edges], places), shape))
