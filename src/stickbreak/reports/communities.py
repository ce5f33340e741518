"""The report of a network's communities."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import networkx as nx
import numpy as np
import polars as pl
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from stickbreak.data.phrases import counted, short
from stickbreak.engine.stability import Stability
from stickbreak.numerics.arrays import Array
from stickbreak.reports.levels import levels_of
from stickbreak.reports.page import colour, image, label, provenance, render
from stickbreak.reports.verdicts import graded

_DRAWN, _DRAWN_NODES, _DRAWN_EDGES = 40, 1500, 8000  # communities, nodes and edges in the picture
_NAMED_NODES, _ON_PAGE = 200, 200  # a picture of fewer nodes names the best connected of each


@dataclass(frozen=True)
class Community:
    number: int
    size: int
    inside: float
    """The share of its members' ties that stay within it."""
    stability: float | None
    leaders: list[str]


@dataclass(frozen=True, eq=False)
class Communities:
    """A model's verdict on the nodes of one network, whose `adjacency` is symmetric."""

    model: Any
    source: str
    adjacency: Any
    nodes: Array
    labels: Array
    fitted_here: bool
    stability: Stability | None

    @cached_property
    def _members(self) -> list[Array]:
        """Each community's nodes, the best connected first."""
        order = np.lexsort((-self.adjacency.sum(axis=1), self.labels))
        return np.split(order, np.searchsorted(self.labels[order], range(self.model.n_clusters_)))[
            1:
        ]

    @cached_property
    def _ties(self) -> Any:
        """Between each two communities."""
        own, shape = np.flatnonzero(self.labels >= 0), (len(self.labels), self.model.n_clusters_)
        members = sparse.csr_array((np.ones(len(own)), (own, self.labels[own])), shape)
        return (members.T @ self.adjacency @ members).tocsr()

    @cached_property
    def communities(self) -> list[Community]:
        inside = self._ties.diagonal() / np.maximum(self._ties.sum(axis=1), 1e-300)
        stable = [None] * len(inside) if self.stability is None else self.stability.clusters
        return [
            Community(
                k, len(own), inside[k], stable[k], [short(n, 30) for n in self.nodes[own[:5]]]
            )
            for k, own in enumerate(self._members)
            if len(own)
        ]

    def verdict(self) -> str:
        if (found := self.stability) is None or self.model.n_clusters_ < 2:
            return ""
        return graded(found.rows[self.labels >= 0].mean(), found.clusters, "nodes", "community")

    def headline(self) -> str:
        return f"{self.title()} {self.verdict()}".rstrip()

    def title(self) -> str:
        count, nodes = self.model.n_clusters_, counted(len(self.nodes), "node")
        found = f"{count:,} {'community' if count == 1 else 'communities'}"
        if self.fitted_here:
            return f"{found} in {self.source} ({nodes})."
        return f"Labelled {nodes} of {self.source} with a model of {found}."

    def notes(self) -> list[str]:
        lines, model = [], self.model
        if lone := int((self.labels < 0).sum()):
            why = "no edge to another" if self.fitted_here else "no path to a fitted node"
            lines.append(f"Labelled -1, for having {why}: {counted(lone, 'node')}.")
        if self.stability is not None:
            counts, sure = list(self.stability.counts), int((self.stability.rows >= 0.9).sum())
            span = f"{counts[0]:,}" + f" to {counts[-1]:,}" * (len(counts) > 1)
            lines.append(
                f"Five refits, each without a fifth of the edges, found {span}. "
                f"{counted(sure, 'node')} stayed in their community in all five."
            )
        if self.fitted_here and model.n_clusters_ == 1:
            lines.append(
                "The ties are spread much as by chance. --count slices the network anyway."
            )
        if others := [count for count in model.levels_ if count != model.n_clusters_]:
            lines.append(f"Other levels, for --count: {', '.join(map(str, others))}.")
        return lines

    def per_node(self) -> pl.DataFrame:
        table = pl.DataFrame({"node": list(map(str, self.nodes)), "community": self.labels})
        return (
            table
            if self.stability is None
            else table.with_columns(stability=self.stability.rows.round(2))
        )

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"communities": pl.DataFrame(self.communities), "nodes": self.per_node()}

    def summary(self) -> dict[str, Any]:
        found = {
            "n_clusters": self.model.n_clusters_,
            "n_nodes": len(self.nodes),
            "n_edges": self.adjacency.nnz // 2,
            "sizes": [len(own) for own in self._members],
            "levels": self.model.levels_,
            "log_odds": self.model.log_odds_,
        }
        counts = {} if self.stability is None else {"counts": self.stability.counts}
        return found | counts | provenance(self.model, self.source)

    def page(self, reading: Sequence[str] = ()) -> str:
        drawn = np.concatenate([np.zeros(0, int), *self._drawn.values()])
        picture = image(4.4, self.draw, width=5.5) if len(drawn) else None
        values: dict[str, Any] = {
            "picture": picture,
            "drawn": len(drawn),
            "shown": self.communities[:_ON_PAGE],
        }
        values["tree"] = levels_of(self.model)
        return render("communities.html", self, reading, **values)

    @cached_property
    def _drawn(self) -> dict[int, Array]:
        shown = self.communities[:_DRAWN]
        share = min(1.0, _DRAWN_NODES / max(sum(each.size for each in shown), 1))
        return {
            c.number: self._members[c.number][: int(np.clip(share * c.size, 12, 450))]
            for c in shown
        }

    def draw(self, axes: Axes) -> None:
        """A disc for each community, beside those that it has most ties to."""
        numbers, groups = list(self._drawn), list(self._drawn.values())
        radii = np.sqrt([len(own) for own in groups])
        centres = _packed(1.15 * radii + 0.3, self._ties[numbers][:, numbers].toarray())
        each = zip(groups, centres, radii, strict=True)
        points = np.vstack([centre + radius * self._spread(own) for own, centre, radius in each])
        nodes = np.concatenate(groups)
        edges = np.column_stack(sparse.triu(self.adjacency[nodes][:, nodes]).nonzero())
        edges = np.random.default_rng(0).permutation(edges)[:_DRAWN_EDGES]
        fading = float(np.clip(8 / np.sqrt(len(edges) + 1), 0.08, 0.6))
        lines = LineCollection(
            list(points[edges]), colors="#5a6472", linewidths=0.5, alpha=fading, zorder=0
        )
        axes.add_collection(lines).set_rasterized(True)
        size = float(np.clip(9000 / len(nodes), 8, 70))
        axes.scatter(
            points[:, 0],
            points[:, 1],
            s=size,
            c=[colour(k) for k in self.labels[nodes]],
            linewidths=0,
        )
        outline: dict[str, Any] = {
            "path_effects": [patheffects.withStroke(linewidth=2.5, foreground="white")],
            "ha": "center",
        }
        for k, (x, y), radius in zip(numbers, centres, radii, strict=True):
            axes.text(x, y + 1.08 * radius, str(k), weight="bold", size=12, **outline)
        named = np.isin(nodes, [*chain(*(own[: 1 + len(own) // 25] for own in groups))])
        named &= len(nodes) <= _NAMED_NODES
        for node, (x, y) in zip(nodes[named], points[named], strict=True):
            axes.annotate(
                label(self.nodes[node], 16),
                (x, y),
                (0, -13),
                textcoords="offset points",
                size=9,
                **outline,
            )
        axes.set(aspect="equal", anchor="N")
        axes.set_axis_off()

    def _spread(self, nodes: Array) -> Array:
        """Evenly over the unit disc, each as near as can be to where springs would put it."""
        graph = nx.from_scipy_sparse_array(self.adjacency[nodes][:, nodes])
        points = np.array(list(nx.spring_layout(graph, weight=None, seed=0).values()))
        turns = np.arange(len(nodes))  # of the golden angle, as in a sunflower
        places = np.sqrt((turns + 0.5) / len(nodes)) * np.exp(2.39996j * turns)
        places = np.column_stack((places.real, places.imag))
        return places[linear_sum_assignment(-points @ places.T)[1]]


def _packed(radii: Array, ties: Array) -> Array:
    """Centres of discs that do not overlap. Each touches an earlier one, near its ties."""
    centres, turn = np.zeros(len(radii), complex), np.exp(2j * np.pi * np.arange(36) / 36)
    for k in range(1, len(radii)):
        places = (centres[:k, None] + (radii[:k, None] + radii[k]) * turn).ravel()
        distances = np.abs(places[:, None] - centres[:k])
        costs = distances @ ties[k, :k] / (ties[k, :k].sum() + 1e-300) + np.abs(
            places.real + 1.3j * places.imag
        )
        free = (distances >= 0.999 * (radii[:k] + radii[k])).all(axis=1)
        centres[k] = places[np.where(free, costs, np.inf).argmin()]
    return np.column_stack((centres.real, centres.imag))
