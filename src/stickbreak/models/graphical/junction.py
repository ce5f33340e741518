"""Exact inference on a junction tree (Lauritzen and Spiegelhalter, 1988), by variable elimination.

Each variable v, in an order of elimination, has a clique: v and its separator S, the neighbours
that it has by then. The clique takes in the factors and messages in which v is the first to go:

    collect      m_v(x_S) = Σ over x_v of Π tables(x_v, x_S), with max for Σ in max-product
    distribute   p(x_v, x_S) = p(x_S) Π tables(x_v, x_S) / m_v(x_S)

Messages go up as logarithms, so nothing underflows. Probabilities come down in their place. Only
messages are kept: a clique's table is built when it is needed, in one shared buffer.

The order is found here because NetworkX's heuristics ignore the numbers of states, cannot stop at
a limit, and would take longer than the inference itself.
"""

import heapq
from typing import NamedTuple

import numpy as np

from stickbreak.models.graphical import heuristics
from stickbreak.models.graphical.graph import BEST, Graph, Impossible, TooLarge, categorical, lookup
from stickbreak.models.graphical.methods import Outcome, Settings
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel

_REACH = 1024  # how far past the limit the size is still worked out
_RUN = 128  # entries of a clique that one inner loop covers, at least


class Elimination(NamedTuple):
    order: Array
    starts: Array
    """Where each step begins in `separators`."""
    separators: Array
    """The neighbours that each variable has when its turn comes."""
    entries: float
    """The numbers in all messages and in the largest clique; infinite if the search gave up."""


def triangulate(graph: Graph, max_memory: float) -> Elimination:
    """The cheaper of a least-fill order and a breadth-first one, which suits lattices.

    A long model that was declared step by step, such as one through time, is best undone from its
    end. Least fill starts in many places there, and leaves wide cliques where its fronts meet.
    """
    max_memory = min(max_memory, 2.0**50)  # so that no index can overflow
    cap, n = _REACH * max_memory / 8, len(graph.sizes)
    if n >= heuristics.LONG_MODEL:
        narrow = min(heuristics.NARROW_ENTRIES * n, max_memory / 8)
        best = Elimination(*_eliminate(graph, np.arange(n)[::-1].copy(), float(narrow)))
        if best.entries <= narrow:
            return best
    best = Elimination(*_eliminate(graph, graph.order[:0], cap))
    if 8 * best.entries > min(8 * heuristics.CHEAP_ENTRIES, max_memory):
        other = Elimination(*_eliminate(graph, np.argsort(graph.order), min(cap, best.entries)))
        best = min(best, other, key=lambda elimination: elimination.entries)
    if 8 * best.entries > max_memory:
        raise too_large(8 * best.entries, max_memory)
    return best


def too_large(needed: float, max_memory: float) -> TooLarge:
    most = _REACH * max_memory
    size = f"about {_bytes(needed)}" if needed < most else f"more than {_bytes(most)}"
    return TooLarge(
        f"exact inference needs {size} of memory and the limit is {_bytes(max_memory)}: "
        "raise the limit or use an approximate method"
    )


def _bytes(count: float) -> str:
    power = int(np.clip(np.log2(count) // 10, 0, 4))
    return f"{count / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


@kernel
def _join(a: int, b: int, pairs: set[int], head: Array, links: list[int]) -> bool:
    """Make two variables neighbours, and say whether that is new.

    Each variable has a linked list, of which `links` holds (neighbour, next link) in turn.
    """
    if a * len(head) + b in pairs:
        return False
    for v, w in ((a, b), (b, a)):
        pairs.add(v * len(head) + w)
        links.append(w)
        links.append(head[v])
        head[v] = len(links) - 2
    return True


@kernel
def _neighbours(
    v: int, head: Array, links: list[int], left: Array, cap: float, found: Array
) -> tuple[int, float]:
    """List those with states `left`, until their table passes `cap`. Gives its rank and size."""
    count, size, previous, link = 0, 1.0, -1, head[v]
    while link >= 0 and size <= cap:
        if left[links[link]]:
            found[count], previous = links[link], link
            count += 1
            size *= left[links[link]]
        elif previous < 0:
            head[v] = links[link + 1]
        else:
            links[previous + 1] = links[link + 1]
        link = links[link + 1]
    return count, size


@kernel
def _eliminate(graph: Graph, ranks: Array, cap: float) -> tuple[Array, Array, Array, float]:
    """Eliminate by `ranks`, or if there are none by least added edges, weighted by their states."""
    n, left = len(graph.sizes), graph.sizes.copy()
    pairs, head, links = {-n}, np.full(n, -1), [n][:0]
    for f in range(len(graph.offsets)):
        for e in range(graph.starts[f], graph.starts[f + 1]):
            for d in range(graph.starts[f], e):
                if left[graph.scope[e]] > 1 and left[graph.scope[d]] > 1:
                    _join(graph.scope[e], graph.scope[d], pairs, head, links)

    order, starts = np.empty(n, np.int64), np.zeros(n + 1, np.int64)
    clique, near = np.empty(n, np.int64), np.empty(n, np.int64)
    separators, stale, is_stale = [0][:0], list(range(n)), np.ones(n, np.bool_)
    heap, costs = [(0.0, 0)][:0], np.empty(n)
    total = largest = 0.0
    for step in range(n):
        while stale:
            v = stale.pop()
            count, size = _neighbours(v, head, links, left, cap, near)
            if len(ranks) or size > cap:
                cost = float(ranks[v]) if len(ranks) else np.inf
            else:
                cost = np.log(size) / 1000  # breaks ties
                for i in range(count):
                    for j in range(i):
                        if near[i] * n + near[j] not in pairs:
                            cost += left[near[i]] * left[near[j]]
            costs[v], is_stale[v] = cost, False
            heapq.heappush(heap, (cost, v))
        cost, v = heapq.heappop(heap)
        while cost != costs[v] or not left[v]:
            cost, v = heapq.heappop(heap)
        count, size = _neighbours(v, head, links, left, cap, clique)
        total, largest = total + size, max(largest, size * left[v])
        if total + largest > cap:
            return order, starts, order, np.inf
        order[step], starts[step + 1], left[v] = v, starts[step] + count, 0
        for i in range(count):
            separators.append(clique[i])
            stale.append(clique[i])
            is_stale[clique[i]] = True
        for i in range(count):
            for j in range(i):
                if _join(clique[i], clique[j], pairs, head, links) and not len(ranks):
                    for k in range(_neighbours(clique[i], head, links, left, cap, near)[0]):
                        if not is_stale[near[k]] and near[k] * n + clique[j] in pairs:
                            stale.append(near[k])
                            is_stale[near[k]] = True
    return order, starts, np.array(separators), total + largest


class Tree(NamedTuple):
    """The factors and then one message for each clique, all laid out as in a `Graph`."""

    sizes: Array
    order: Array
    starts: Array
    scope: Array
    strides: Array
    offsets: Array
    logs: Array
    inbox: Array
    """The first table that each clique takes in, or -1. The last entry collects constants."""
    following: Array
    """The next table for the same clique, or -1."""


def collect(graph: Graph, max_memory: float, maximise: bool = False) -> tuple[Tree, float]:
    """The tree with its messages sent up, and the log of the sum or maximum over all states."""
    tree = build(graph, triangulate(graph, max_memory))
    total = upward(tree, maximise)
    if total == -np.inf:
        raise Impossible
    return tree, total


@kernel
def build(graph: Graph, elimination: Elimination) -> Tree:
    n, factors, order = len(graph.sizes), len(graph.offsets), elimination.order
    steps = np.full(n, n)
    for step in range(n):
        if graph.sizes[order[step]] > 1:
            steps[order[step]] = step
    starts = np.concatenate((graph.starts, elimination.starts[1:] + len(graph.scope)))
    scope = np.concatenate((graph.scope, elimination.separators))
    strides = np.concatenate((graph.strides, elimination.separators))
    offsets = np.concatenate((graph.offsets, np.full(n + 1, len(graph.logs))))
    inbox, following = np.full(n + 1, -1), np.full(factors + n, -1)
    for t in range(factors + n):
        if t >= factors:
            for e in range(starts[t], starts[t + 1]):  # sorted, so that tables are read in order
                for d in range(starts[t], e):
                    if steps[scope[d]] > steps[scope[e]]:
                        scope[d], scope[e] = scope[e], scope[d]
            length = 1
            for e in range(starts[t + 1] - 1, starts[t] - 1, -1):
                strides[e] = length
                length *= graph.sizes[scope[e]]
            offsets[t + 1] = offsets[t] + length
        step = n
        for e in range(starts[t], starts[t + 1]):
            step = min(step, steps[scope[e]])
        following[t], inbox[step] = inbox[step], t
    logs = np.empty(offsets[-1])
    for i in range(len(graph.logs)):
        logs[i] = graph.logs[i]
    return Tree(graph.sizes, order, starts, scope, strides, offsets, logs, inbox, following)


@kernel
def _buffers(tree: Tree) -> tuple[Array, Array, Array]:
    """Room for any clique, for its two lists of indices, and for a stride on each variable."""
    n, largest, widest = len(tree.order), 1, 1
    for step in range(n):
        t, size = len(tree.following) - n + step, tree.sizes[tree.order[step]]
        largest = max(largest, size * (tree.offsets[t + 1] - tree.offsets[t]))
        widest = max(widest, size)
    room = max(min(largest, _RUN * widest), largest // _RUN)
    return np.empty(largest), np.empty((2, room), np.uint64), np.zeros(n, np.int64)


@kernel
def _align(tree: Tree, step: int, t: int, index: Array, strides: Array) -> tuple[int, int]:
    """Entry (i, j) of the clique is at index[0, i] + index[1, j] in table `t`. Gives the shape."""
    for e in range(tree.starts[t], tree.starts[t + 1]):
        strides[tree.scope[e]] = tree.strides[e]
    own = len(tree.following) - len(tree.order) + step
    index[0, 0], index[1, 0], height, width = tree.offsets[t], 0, 1, 1
    for e in range(tree.starts[own + 1] - 1, tree.starts[own] - 2, -1):
        v = tree.scope[e] if e >= tree.starts[own] else tree.order[step]
        axis, length = (1, width) if width < _RUN else (0, height)
        for s in range(1, tree.sizes[v]):
            for i in range(length):
                index[axis, s * length + i] = index[axis, i] + np.uint64(s * strides[v])
        length *= tree.sizes[v]
        height, width = (height, length) if axis else (length, width)
    for e in range(tree.starts[t], tree.starts[t + 1]):
        strides[tree.scope[e]] = 0
    return height, width


@kernel
def _fill(tree: Tree, step: int, clique: Array, index: Array, strides: Array) -> tuple[int, int]:
    """Add up what a clique takes in, a row for each state. Gives its message's place and size."""
    own = len(tree.following) - len(tree.order) + step
    start, length = tree.offsets[own], tree.offsets[own + 1] - tree.offsets[own]
    clique[: length * tree.sizes[tree.order[step]]] = 0.0
    t, logs = tree.inbox[step], tree.logs
    while t >= 0:
        height, width = _align(tree, step, t, index, strides)
        for i in range(height):
            base = index[0, i]
            for j in range(width):
                clique[np.uint64(i * width + j)] += logs[base + index[1, j]]
        t = tree.following[t]
    return start, length


@kernel
def _exponentiate(clique: Array, column: int, length: int, size: int) -> tuple[float, float]:
    """Turn one column into weights, of which the largest is 1. Gives its log and their sum."""
    top, total = -np.inf, 0.0
    for s in range(size):
        top = max(top, clique[s * length + column])
    for s in range(size):
        log = clique[s * length + column]
        weight = 0.0 if log == -np.inf else 1.0 if log == top else np.exp(log - top)
        clique[s * length + column] = weight
        total += weight
    return top, total


@kernel
def upward(tree: Tree, maximise: bool) -> float:
    clique, index, strides = _buffers(tree)
    for step in range(len(tree.order)):
        start, length = _fill(tree, step, clique, index, strides)
        size = tree.sizes[tree.order[step]]
        for j in range(length):
            top, total = _exponentiate(clique, j, length, size)
            tree.logs[start + j] = top if maximise or total <= 1 else top + np.log(total)
    total, t = 0.0, tree.inbox[-1]
    while t >= 0:
        total, t = total + tree.logs[tree.offsets[t]], tree.following[t]
    return total


@kernel
def distribute(tree: Tree, slots: Array, wanted: int) -> Array:
    """The probability of every state. This uses up the tree.

    Its messages, and its last `wanted` factors, which must be flat, become joint probabilities.
    """
    clique, index, strides = _buffers(tree)
    marginals, logs = np.zeros(slots[-1]), tree.logs
    outputs = len(tree.following) - len(tree.order) - wanted
    t = tree.inbox[-1]
    while t >= outputs:
        logs[tree.offsets[t]], t = 1.0, tree.following[t]
    for step in range(len(tree.order) - 1, -1, -1):
        start, length = _fill(tree, step, clique, index, strides)
        v = tree.order[step]
        for j in range(length):
            total = _exponentiate(clique, j, length, tree.sizes[v])[1]
            scale = logs[start + j] / max(total, 1.0)
            for s in range(tree.sizes[v]):
                clique[s * length + j] *= scale
        for s in range(tree.sizes[v]):
            marginals[slots[v] + s] = min(clique[s * length : (s + 1) * length].sum(), 1.0)
        t = tree.inbox[step]
        while t >= outputs:
            logs[tree.offsets[t] : tree.offsets[t + 1]] = 0.0
            height, width = _align(tree, step, t, index, strides)
            for i in range(height):
                base = index[0, i]
                for j in range(width):
                    logs[base + index[1, j]] += clique[np.uint64(i * width + j)]
            t = tree.following[t]
    return marginals


@kernel
def backtrack(tree: Tree, uniforms: Array) -> Array:
    """A state for each row of `uniforms`: a draw, or the best one if the tree was maximised."""
    states, score = np.zeros(uniforms.shape, np.int64), np.empty(tree.sizes.max())
    for row in range(len(states)):
        state = states[row]
        for step in range(len(tree.order) - 1, -1, -1):
            v = tree.order[step]
            for s in range(tree.sizes[v]):
                state[v], score[s], t = s, 0.0, tree.inbox[step]
                while t >= 0:
                    score[s] += lookup(tree, t, state)
                    t = tree.following[t]
            state[v] = categorical(score, 0, tree.sizes[v], uniforms[row, v])
    return states


def exact_marginals(graph: Graph, settings: Settings) -> Outcome:
    tree, total = collect(graph, settings.max_memory)
    return Outcome(distribute(tree, graph.slots, 0), "exact", log_partition=total)


def exact_total(graph: Graph, settings: Settings) -> Outcome:
    total = collect(graph, settings.max_memory)[1]
    return Outcome(np.empty(0), "exact", log_partition=total)


def exact_joint(graph: Graph, settings: Settings, size: int) -> Outcome:
    """The joint of the variables of the last factor, which is flat and has `size` entries."""
    tree, total = collect(graph, settings.max_memory)
    distribute(tree, graph.slots, 1)
    end = len(graph.logs)
    return Outcome(tree.logs[end - size : end].copy(), "exact", log_partition=total)


def exact_best(graph: Graph, settings: Settings) -> Outcome:
    tree, _ = collect(graph, settings.max_memory, maximise=True)
    return Outcome(backtrack(tree, np.full((1, len(graph.sizes)), BEST))[0], "exact")


def exact_samples(graph: Graph, settings: Settings, n: int) -> Outcome:
    tree, total = collect(graph, settings.max_memory)
    draws = backtrack(tree, settings.rng().random((n, len(graph.sizes))))
    return Outcome(draws, "exact", log_partition=total)
