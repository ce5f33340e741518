"""The arrows of a Bayesian network, which never form a cycle.

They are kept in tuples and dictionaries of numbers, which Python's garbage collector does not
follow. With a NetworkX graph, a fifth of the time of a large model went to collections.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import networkx as nx


class Arrows:
    def __init__(self) -> None:
        self._parents: dict[int, tuple[int, ...]] = {}
        self._children: dict[int, dict[int, None]] = {}

    def add(self, tails: Sequence[int], head: int) -> None:
        """All the arrows into `head`."""
        self._parents[head] = tuple(tails)
        for tail in tails:
            self._children.setdefault(tail, {})[head] = None

    def leads(self, start: int, end: int) -> bool:
        """Whether a path joins two variables. It is sought from both ends, until one runs out."""
        if start not in self._children or end not in self._parents:
            return False
        both = zip(_reached(start, self._children), _reached(end, self._parents), strict=False)
        return any(below == end or above == start for below, above in both)

    def order(self, count: int) -> list[int]:
        """The variables, with parents before their children."""
        waiting = [len(self._parents.get(v, ())) for v in range(count)]
        ready = [v for v in range(count) if not waiting[v]]
        for v in ready:
            for child in self._children.get(v, ()):
                waiting[child] -= 1
                if not waiting[child]:
                    ready.append(child)
        return ready

    def to_networkx(self, count: int) -> nx.DiGraph:
        graph = nx.empty_graph(count, nx.DiGraph)
        graph.add_edges_from((v, head) for head, tails in self._parents.items() for v in tails)
        return graph


def _reached(start: int, steps: Mapping[int, Iterable[int]]) -> Iterator[int]:
    seen, queue = {start}, [start]
    for v in queue:
        for w in steps.get(v, ()):
            if w not in seen:
                yield w
                seen.add(w)
                queue.append(w)
