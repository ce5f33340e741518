"""Communities in a network, by the block model of `engine.block_model`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from stickbreak.base.drift import Observed, reference_of
from stickbreak.base.estimator import Estimator
from stickbreak.base.levels import Levels
from stickbreak.engine.block_model import Graph, by_part, log_posterior
from stickbreak.engine.communities import (
    average_links,
    best_partition,
    connected_parts,
    subdivided,
)
from stickbreak.engine.stability import subsets
from stickbreak.engine.tree import Tree, parts
from stickbreak.models.networks.adjacency import adjacency_of, some_ties, tamed
from stickbreak.numerics.arrays import Array

log = logging.getLogger(__name__)

_LEAF_RESOLUTION = 2.0  # of modularity within a community. It sets how fine the tree is, by hand


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkCommunities(ClusterMixin, Levels, Estimator):
    """Finds the communities of a network, and works out how many there are.

    The model is a degree-corrected assortative block model with a Chinese restaurant prior on the
    partition. A random graph is one community.

    Parameters
    ----------
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        The number of threads for the refits of `stability`. Left out, every core.

    Attributes
    ----------
    n_clusters_ : int
    labels_ : array of shape (nodes,)
        Each node's community, numbered by falling size. A node with no edge to another has -1.
    nodes_ : array of shape (nodes,)
        The names of the nodes or, for a matrix, their numbers.
    weights_ : array of shape (clusters,)
        Each community's share of the nodes that have one.
    levels_ : list of int
        Other numbers of communities that are worth a look, for `cut`.
    log_odds_ : float
        The log posterior odds of the default partition against one community a connected part.
    """

    random_state: Any = None
    n_jobs: int | None = None
    _tree: Tree = field(init=False)
    _leaf: Array = field(init=False)
    """Each node's leaf of the tree, or -1."""
    _part: Array = field(init=False)
    """Each node's part of its leaf, by which a leaf is halved."""

    stop_reason_ = "converged"  # the search ends when no resolution nearby does better
    _saved = ("nodes_", "log_odds_", "_tree", "_leaf", "_part")

    @property
    def _rows_held(self) -> str | None:
        named = self.nodes_.dtype.kind in "OU"
        return f"the names of {len(self.nodes_):,} nodes" if named else None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the communities of a NetworkX graph, or of a square matrix, best a sparse one.

        Entries, and the edge attribute "weight", are strengths of ties on any scale. Directions and
        loops are ignored, and repeated edges add up. `y` is ignored.
        """
        with self._fitting():
            rng, (adjacency, self.nodes_) = self._rng(), adjacency_of(X)
            linked = np.flatnonzero(np.diff(adjacency.indptr))
            if not len(linked):
                raise ValueError("the network has no edge between two different nodes")
            self.n_features_in_ = n = len(self.nodes_)
            graph = Graph.of(tamed(adjacency if len(linked) == n else adjacency[linked][:, linked]))
            ties = some_ties(adjacency)
            del adjacency
            labels = best_partition(graph, rng)
            log.info("building the tree")
            resolutions = _LEAF_RESOLUTION * 2 * graph.n_edges / np.bincount(labels, graph.degrees)
            leaves, inner, finest = subdivided(graph, labels, resolutions, rng)
            groups = connected_parts(inner)  # a community that has fallen apart is several
            outer = graph.aggregated(groups[leaves])
            merged = _without_singletons(outer)
            groups, outer = merged[groups], outer.aggregated(merged)
            self.log_odds_ = log_posterior(outer.nodes) - log_posterior(
                outer.totals(connected_parts(outer))
            )
            self._leaf, self._part = np.full((2, n), -1, np.int32)
            self._leaf[linked], self._part[linked] = leaves, finest
            self._regroup(Tree.around(groups, average_links(inner), average_links(outer)))
            self._reference = reference_of(self._observed(ties, self.labels_))
        return self

    @staticmethod
    def _observed(ties: tuple[Array, Array], labels: Array) -> Observed:
        """Whether each tie lies within a community, by which drift is judged."""
        first, second = labels[ties[0]], labels[ties[1]]
        about = "another share of them lies within communities"
        return Observed.made("edges", about, {"inside": (first == second) & (first >= 0)})

    def predict(self, X: Any) -> Array:
        """The community of each node of a network that shares nodes with the fitted one.

        Nodes are matched by name or, in a matrix, by number. Fitted nodes keep their community. A
        new one takes that to which it has most ties, or -1 if no path leads to a fitted node.
        """
        check_is_fitted(self)
        adjacency, nodes = adjacency_of(X)
        if np.array_equal(nodes, self.nodes_):
            labels = self.labels_.copy()
        else:
            known = dict(zip(self.nodes_.tolist(), self.labels_.tolist(), strict=True))
            labels = np.array([known.get(node, -1) for node in nodes.tolist()], int)
        reached = np.flatnonzero(labels < 0)
        while len(reached):
            ties = adjacency[reached].tocoo()
            useful = labels[ties.col] >= 0
            places = ties.row[useful], labels[ties.col[useful]]
            votes = sparse.csr_array((ties.data[useful], places), (len(reached), self.n_clusters_))
            voted = np.diff(votes.indptr) > 0
            labels[reached[voted]] = votes.argmax(axis=1)[voted]
            reached = np.unique(adjacency[reached[voted]].indices)
            reached = reached[labels[reached] < 0]
        return labels

    def _leaves(self) -> tuple[Tree, Array, Array]:
        linked = self._leaf >= 0
        leaves = self._leaf[linked]
        return self._tree, np.bincount(leaves), by_part(self.labels_[linked], leaves)

    def _halve(self, leaf: int) -> None:
        members = np.flatnonzero(self._leaf == leaf)
        if len(members) < 2:
            raise ValueError("a community of one node cannot be split")
        order, self._leaf = np.argsort(self._part[members], kind="stable"), self._leaf.copy()
        self._leaf[members[order[len(order) // 2 :]]] = self._tree.n_leaves
        self._tree = self._tree.halved(leaf)

    def _regroup(self, tree: Tree) -> None:
        linked = self._leaf >= 0
        _, firsts, groups, sizes = np.unique(tree.groups[self._leaf[linked]], True, True, True)
        order = np.lexsort((firsts, -sizes))
        self._tree, self.labels_ = tree, np.full(len(linked), -1)
        self.labels_[linked] = np.argsort(order)[groups]
        self.n_clusters_, self.weights_ = len(sizes), sizes[order] / sizes.sum()

    def _refits(self, X: Any, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, int]]:
        """Each on 80% of the edges."""
        edges, cut = (
            sparse.triu(adjacency_of(X)[0], 1, "coo"),
            self.n_clusters_ != self._tree.default,
        )

        def refit(task: tuple[Array, np.random.Generator]) -> tuple[Array, int]:
            kept = task[0] | ~task[0].any()
            fewer = sparse.coo_array(
                (edges.data[kept], (edges.row[kept], edges.col[kept])), edges.shape
            )
            model = self._refitted(fewer, task[1], cut)
            return model.labels_, model.n_clusters_

        with self._pool() as pool:
            yield from pool.map(
                refit, [*zip(subsets(edges.nnz, count, rng), rng.spawn(count), strict=True)]
            )

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        shapes = {each.shape for each in (self.nodes_, self._leaf, self._part)}
        if shapes != {(self.n_features_in_,)} or self._leaf.max() + 1 != self._tree.n_leaves:
            raise ValueError("the nodes do not match the tree")
        hash(tuple(self.nodes_))  # they are looked up by name
        self._regroup(self._tree)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_clusters_")


def _without_singletons(groups: Graph) -> Array:
    """Labels by which each group of one node joins that which it has most ties to.

    The posterior sets a node apart if its ties go everywhere, but one node is no community.
    """
    ties = sparse.csr_array((groups.weights, groups.neighbours, groups.starts), (len(groups),) * 2)
    alone = np.flatnonzero(groups.nodes[:, 2] == 1)
    nearest = ties[alone].argmax(axis=1) if len(alone) else alone
    return parts(len(groups), np.column_stack((alone, nearest))).astype(np.int32)
