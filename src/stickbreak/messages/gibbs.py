"""Gibbs sampling on a factor graph.

A sweep draws each variable given the others. Then it draws together the variables of each factor
that has zeros, which may allow no move by one of them alone. Last come the variables with nothing
observed below them, which are drawn from their own tables. Every few sweeps, all but a cutset
are drawn at once.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from stickbreak.messages.cutsets import Cutset
from stickbreak.messages.graph import Graph, choose, lookup
from stickbreak.messages.loopy import Beliefs, expand
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel

_BLOCK = 1024  # the most joint states that are drawn together
_BETWEEN = 8  # sweeps for each move by a cutset


class Blocks(NamedTuple):
    """The variables of each block and the factors that bear on it, as compressed rows."""

    starts: Array
    variables: Array
    first: Array
    factors: Array


class Sweeps(NamedTuple):
    graph: Graph
    blocks: Blocks
    cutsets: list[Cutset]

    def __call__(self, state: Array, count: int, visits: Array, rng: np.random.Generator) -> None:
        graph, blocks, cutsets = self
        step = _BETWEEN if cutsets else count
        for done in range(0, count, step):
            sweeps = min(step, count - done)
            if cutsets and rng.random() * step < sweeps:
                cutsets[rng.integers(len(cutsets))].redraw(state, rng)
            sweep(graph, blocks, state, rng.random((sweeps, len(blocks.starts))), visits)


@kernel
def constraints(graph: Graph, active: Array, beliefs: Beliefs) -> Array:
    """The size of each active factor that has a zero, else 0."""
    sizes = np.zeros(len(active), np.int64)
    for f in range(len(active)):
        n = expand(graph, f, beliefs) if active[f] else 0
        for i in range(n):
            if graph.logs[beliefs.places[i]] == -np.inf:
                sizes[f] = n
    return sizes


def choose_blocks(graph: Graph, active: Array, constrained: Array) -> Blocks:
    n, free = len(graph.sizes), graph.sizes > 1
    scopes = csr_array((1.0 * free[graph.scope], graph.scope, graph.starts), (len(active), n))
    (scopes := scopes.copy()).eliminate_zeros()
    singles, leaves = eye_array(n, format="csr"), graph.heads[~active]
    free[leaves] = False
    tied = (constrained > 0) & (constrained <= _BLOCK) & (np.diff(scopes.indptr) > 1)
    coupled = vstack([singles[free], scopes[tied]], "csr")
    members = vstack([coupled, singles[leaves]], "csr")
    every = eye_array(len(active), format="csr")
    factors = vstack([coupled @ scopes[active].T @ every[active], every[~active]], "csr")
    rows = members.indptr, members.indices, factors.indptr, factors.indices
    return Blocks(*(array.astype(np.int64) for array in rows))


@kernel
def _assign(graph: Graph, blocks: Blocks, b: int, number: int, state: Array) -> None:
    """Put a block in the joint state with this number."""
    for i in range(blocks.starts[b], blocks.starts[b + 1]):
        v = blocks.variables[i]
        number, state[v] = number // graph.sizes[v], number % graph.sizes[v]


@kernel
def sweep(graph: Graph, blocks: Blocks, state: Array, uniforms: Array, counts: Array) -> None:
    """Make one sweep for each row of `uniforms`, and count the states after each."""
    score = np.empty(max(_BLOCK, graph.sizes.max()))
    for row in range(len(uniforms)):
        for b in range(len(blocks.starts) - 1):
            size = 1
            for i in range(blocks.starts[b], blocks.starts[b + 1]):
                size *= graph.sizes[blocks.variables[i]]
            for number in range(size):
                _assign(graph, blocks, b, number, state)
                total = 0.0
                for i in range(blocks.first[b], blocks.first[b + 1]):
                    total += lookup(graph, blocks.factors[i], state)
                    if total == -np.inf:
                        break
                score[number] = total
            _assign(graph, blocks, b, choose(score, 0, size, uniforms[row, b]), state)
        for v in range(len(state)):
            counts[graph.slots[v] + state[v]] += 1
