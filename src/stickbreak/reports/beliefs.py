"""The report of `stickbreak infer`: the marginals, how they were reached, and the graph drawn."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import networkx as nx
import numpy as np
import polars as pl
from matplotlib.axes import Axes

from stickbreak.data.phrases import counted, short
from stickbreak.models.graphical.factor_graph import Answer, FactorGraph, brief
from stickbreak.models.graphical.methods import ADVICE
from stickbreak.reports.page import image, label, render

MOST_DRAWN = 150
MOST_LINES = 600
_WIDTH = 7.6  # inches
_LETTERS = 20
_OBSERVED, _HIDDEN, _LINE = "#ffd08a", "#e4eefa", "#7b8594"
_MOST_ROWS = 1000
_METHODS = {
    "exact": ("Exact, by junction tree", "is"),
    "loopy": ("Approximate, by loopy belief propagation", "is, by the Bethe estimate,"),
    "mean_field": ("Approximate, by mean field", "is at least"),
    "gibbs": ("Approximate, by Gibbs sampling", ""),
}


def draw_graph(axes: Axes, model: FactorGraph, observed: Collection[Any] = ()) -> None:
    """Draw a model of up to 150 variables, with the `observed` ones in orange."""
    if not 0 < len(graph := model.to_networkx()) <= MOST_DRAWN:
        raise ValueError(f"a drawing holds 1 to {MOST_DRAWN} variables, not {len(graph):,}")
    Drawing(graph, observed).draw(axes)


def neighbourhood(graph: Any, observed: Collection[Any]) -> Any:
    """As much of a graph as can be drawn, around what is observed or else its first variable."""
    if len(graph) <= MOST_DRAWN:
        return graph
    centre = list(observed) or [next(iter(graph))]
    layers = nx.bfs_layers(graph.to_undirected(as_view=True), centre)
    near = [name for layer in layers for name in sorted(layer)]
    graph = graph.copy()  # a subgraph's order would differ from run to run
    graph.remove_nodes_from(set(graph) - set(near[:MOST_DRAWN]))
    return graph


class Drawing:
    """Parents go above their children. A graph without arrows is laid out by its distances."""

    def __init__(self, graph: Any, observed: Collection[Any]) -> None:
        self.graph, self.observed = graph, observed
        self.size = 9 if len(graph) <= 20 else 7 if len(graph) <= 60 else 5
        if graph.is_directed():
            rows = self._rows()
            self.height = min(0.3 + 0.065 * self.size * len(rows), 14)
            self.places = _align(graph, rows)
        else:
            self.height = min(1 + np.sqrt(len(graph)), 7)
            self.places = nx.kamada_kawai_layout(graph, dist=_distances(graph))

    def _rows(self) -> list[list[Any]]:
        """Generations, with roots lowered to just above a child, wrapped to fit the page."""
        generations = enumerate(nx.topological_generations(self.graph))
        depths = {name: depth for depth, names in generations for name in names}
        layers: list[list[Any]] = [[] for _ in range(max(depths.values()) + 1)]
        for name in nx.dfs_preorder_nodes(self.graph.to_undirected()):
            lowered = min((depths[child] - 1 for child in self.graph[name]), default=0)
            layers[depths[name] or lowered].append(name)
        rows = []
        for layer in layers:
            widest = max(len(short(name, _LETTERS)) for name in layer)
            parts = int(np.ceil(len(layer) * (widest + 2) * self.size / 110 / _WIDTH))
            rows += [layer[i::parts] for i in range(min(parts, len(layer)))]
        return rows

    def draw(self, axes: Axes) -> None:
        boxes = {}
        for name, (x, y) in self.places.items():
            face = _OBSERVED if name in self.observed else _HIDDEN
            box = {"boxstyle": "round,pad=0.3", "fc": face, "ec": _LINE, "lw": 0.6}
            style: dict[str, Any] = {"ha": "center", "va": "center", "size": self.size}
            boxes[name] = axes.text(x, y, label(name, _LETTERS), bbox=box, in_layout=False, **style)
        directed = self.graph.is_directed()
        # Lines go over the boxes that they pass, so as not to seem to end there, unless crowded.
        layer = 4 if len(boxes) <= 60 else 2
        for a, b in islice(self.graph.edges, MOST_LINES):
            start, end = self.places[a], self.places[b]
            arrow = {
                "arrowstyle": "-|>" if directed else "-",
                "connectionstyle": f"arc3,rad={0.1 * (directed and start[1] - end[1] > 1)}",
                "patchA": boxes[a],
                "patchB": boxes[b],
                "shrinkA": 0,
                "color": _LINE,
                "lw": 0.6,
                "mutation_scale": self.size + 2,
            }
            axes.annotate("", end, start, arrowprops=arrow, zorder=layer, in_layout=False)
        axes.update_datalim(list(self.places.values()))
        axes.margins(0.08)
        axes.set_axis_off()


def _distances(graph: Any) -> dict[Any, dict[Any, int]]:
    """Path lengths, with separate parts a little further apart than any path is long."""
    lengths = dict(nx.shortest_path_length(graph))
    far = 1 + max(max(row.values()) for row in lengths.values())
    return {a: {b: lengths[a].get(b, far) for b in graph} for a in graph}


def _align(graph: Any, rows: list[list[Any]]) -> dict[Any, tuple[float, float]]:
    """Space each row evenly, ordered by where its neighbours are, so that few arrows cross."""
    across = {name: (i + 0.5) / len(row) for row in rows for i, name in enumerate(row)}
    for row in (rows + rows[::-1]) * 3:
        row.sort(key=lambda a: np.mean([across[b] for b in (a, *nx.all_neighbors(graph, a))]))
        across |= {name: (i + 0.5) / len(row) for i, name in enumerate(row)}
    return {name: (across[name], -depth) for depth, row in enumerate(rows) for name in row}


def findings(
    source: str, model: FactorGraph, evidence: dict[Any, Any], **options: Any
) -> "Findings":
    """With the marginals before the evidence too, if both are exact."""
    marginals, before = model.marginals(evidence, **options), None
    if evidence and marginals.method == "exact":
        with suppress(ValueError):  # with no evidence it may not fit in memory
            before = model.marginals({}, **options | {"method": "exact"})
    shown = {name: str(state) for name, state in evidence.items()}
    return Findings(source, model, shown, marginals, before)


@dataclass(frozen=True)
class Findings:
    source: str
    model: FactorGraph
    evidence: dict[str, str]
    marginals: Answer
    before: Answer | None = None
    """The marginals with no evidence."""

    def moved(self, most: int = 6) -> list[tuple[str, str, float, float]]:
        """The states whose probability the evidence raises most, by 5 points at least."""
        found = []
        for name, chances in self.chances.items() if self.before is not None else ():
            assert self.before is not None
            k = int((self.marginals[name] - self.before[name]).argmax())
            found.append((name, list(chances)[k], self.before[name][k], self.marginals[name][k]))
        found = [own for own in found if own[0] not in self.evidence and own[3] - own[2] >= 0.05]
        return sorted(found, key=lambda own: own[2] - own[3])[:most]

    @cached_property
    def chances(self) -> dict[str, dict[str, float]]:
        return {
            name: dict(zip(map(str, states), self.marginals[name].tolist(), strict=True))
            for name, states in self.model.variables.items()
        }

    @cached_property
    def graph(self) -> Any:
        return self.model.to_networkx()

    def headline(self) -> str:
        given = brief([f"{short(name)}={short(state)}" for name, state in self.evidence.items()], 4)
        count = counted(len(self.chances), "variable")
        return f"{count} in {self.source}, {f'given {given}' if given else 'with no evidence'}"

    def account(self) -> str:
        """Which method ran, whether it converged, and the total weight that it found."""
        answer = self.marginals
        text, verb = _METHODS[answer.method]
        if not answer.converged:
            return f"{text}. It did not converge, and {ADVICE[answer.stop_reason]}."
        if answer.method != "exact":
            text += f", which converged in {counted(answer.n_iter, 'sweep')}"
        if (total := answer.log_partition) is None:
            return f"{text}."
        if not self.graph.is_directed():
            return f"{text}. The log partition function {verb} {total:.6g} nats."
        if not self.evidence:
            return f"{text}."
        chance = f"{math.exp(total):.4g}" if abs(total) < 700 else f"exp({total:.6g})"
        return f"{text}. The probability of the evidence {verb} {chance}."

    def summary(self) -> dict[str, Any]:
        account = "method", "converged", "stop_reason", "n_iter", "log_partition"
        return {
            "source": self.source,
            "n_variables": len(self.chances),
            "evidence": self.evidence,
            **{name: getattr(self.marginals, name) for name in account},
            "marginals": self.chances,
        }

    def per_state(self) -> pl.DataFrame:
        cells = [
            (name, state, f"{p:.8g}")
            for name, chances in self.chances.items()
            for state, p in chances.items()
        ]
        return pl.DataFrame(cells, ["variable", "state", "probability"], orient="row")

    def page(self) -> str:
        drawing = Drawing(graph := neighbourhood(self.graph, self.evidence), self.evidence)
        return render(
            "infer.html",
            self,
            rows=list(self.chances.items())[:_MOST_ROWS],
            moved=self.moved(),
            drawn=len(graph),
            lines_left_out=max(graph.number_of_edges() - MOST_LINES, 0),
            picture=image(drawing.height, drawing.draw),
        )
