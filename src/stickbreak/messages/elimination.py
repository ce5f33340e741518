"""The order in which a junction tree eliminates variables, and the memory that it will take.

NetworkX's heuristics ignore the numbers of states, cannot stop at a limit, and would take longer
than the inference itself.
"""

import heapq
from typing import NamedTuple

import numpy as np

from stickbreak.messages.graph import Graph
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel

_CHEAP = 2**21  # entries, below which a second order costs more than it could save
_REACH = 1024  # how far past the limit the size is still worked out


class TooLarge(ValueError):
    """The junction tree would not fit in the memory allowed."""


class Elimination(NamedTuple):
    order: Array
    starts: Array
    """Where each step begins in `separators`."""
    separators: Array
    """The neighbours that each variable has when its turn comes."""
    entries: float
    """The numbers in all messages and in the largest clique; infinite if the search gave up."""


def plan(graph: Graph, max_memory: float) -> Elimination:
    """The cheaper of a least-fill order and a breadth-first one, which suits lattices."""
    max_memory = min(max_memory, 2.0**50)  # so that no index can overflow
    cap = _REACH * max_memory / 8
    best = Elimination(*_eliminate(graph, graph.order[:0], cap))
    if 8 * best.entries > min(8 * _CHEAP, max_memory):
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
