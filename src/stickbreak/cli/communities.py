"""`stickbreak communities`, and `apply` for its models."""

from argparse import Namespace
from typing import Any

import networkx as nx

from stickbreak.cli.options import common_settings, steered
from stickbreak.cli.running import Result, keep, listing, log, writes
from stickbreak.io.networks import Network, of_graph, read_network
from stickbreak.io.tables.reader import Options
from stickbreak.models.networks.adjacency import Named, adjacency_of
from stickbreak.models.networks.estimator import NetworkCommunities
from stickbreak.reports.communities import Communities
from stickbreak.reports.observed import of_network

FILES = ["report.html", "summary.json", "labels.csv", "model.npz"]
_LISTED = 10
_MOST_REFITTED = 1_000_000  # edges, above which five refits would take too long


@writes(FILES)
def run(arguments: Namespace) -> Result:
    network = _network(arguments)
    model = NetworkCommunities(**common_settings(arguments)).fit(
        Named(network.adjacency, network.nodes)
    )
    return _result(keep(steered(keep(model), arguments)), network, fitted_here=True)


@writes(FILES)
def apply(arguments: Namespace, model: Any) -> Result:
    return _result(model, _network(arguments), fitted_here=False)


def _network(arguments: Namespace) -> Network:
    if arguments.example:
        return of_graph("the novel example", nx.les_miserables_graph())
    options = Options(decimal=arguments.decimal, header=arguments.header, sheet=arguments.sheet)
    return read_network(arguments.files, options, arguments.ends, arguments.weight)


def _result(model: Any, network: Network, fitted_here: bool) -> Result:
    # A file names its nodes in text, whatever they were when the model was fitted.
    known = {} if fitted_here else {str(node): node for node in model.nodes_.tolist()}
    nodes = network.nodes.copy()
    for place, name in enumerate(nodes if known else ()):
        nodes[place] = known.get(name, name)
    ties = Named(*adjacency_of(Named(network.adjacency, nodes)))
    refit = fitted_here and ties.matrix.nnz <= 2 * _MOST_REFITTED
    stability = model.stability(ties) if refit else None
    log.info("writing the report")
    found = Communities(model, network.source, *ties, model.predict(ties), fitted_here, stability)
    summary = found.summary() | {"read": network.notes}
    rows = [f"  {c.number:9} {c.size:10,}  {', '.join(c.leaders[:3])}" for c in found.communities]
    sizes = listing(["  community      nodes  best connected"], rows, _LISTED)
    contents = [found.page(network.notes), summary, found.per_node(), model]
    return Result(
        contents,
        [found.headline(), *network.notes, *sizes, *found.notes()],
        observed=of_network(found),
    )
