"""The arrows of a network against NetworkX."""

import networkx as nx
import numpy as np
import pytest

from stickbreak.models.graphical.arrows import Arrows


@pytest.mark.parametrize("seed", range(5))
def test_paths_and_order_agree_with_networkx(seed):
    rng, arrows, graph = np.random.default_rng(seed), Arrows(), nx.empty_graph(30, nx.DiGraph)
    for head in rng.permutation(30).tolist():
        others = [v for v in rng.permutation(30).tolist() if v != head]
        below = nx.descendants(graph, head)
        assert {v for v in others if arrows.leads(head, v)} == below
        arrows.add(tails := [v for v in others[:3] if v not in below], head)
        graph.add_edges_from((tail, head) for tail in tails)
    assert arrows.order(30) == list(nx.topological_sort(graph))
    assert nx.utils.graphs_equal(arrows.to_networkx(30), graph)
