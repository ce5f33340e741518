"""The tree of groups: a dendrogram over a model's finest groups, and the level that is shown.

A tree is kept as the links of a spanning tree over its leaves, the strongest first. The groups are
the parts that the `joined` links connect, so undoing the last n - 1 links leaves n groups.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import serializable

MOST_LEVELS = 8


class Links(NamedTuple):
    """Pairs of leaves, (links, 2), that stand for the groups which merge, and at what heights."""

    pairs: Array
    heights: Array
    """The logarithm of a distance, so that a gap says how long a level lasts."""

    @classmethod
    def by_average(cls, distances: Array) -> Self:
        """Average linkage, from the upper triangle of a matrix of distances."""
        merges = linkage(distances, "average") if len(distances) else np.zeros((0, 4))
        pairs, leaves = merges[:, :2].astype(int), np.arange(2 * len(merges) + 1)
        for node, first in enumerate(pairs[:, 0].tolist(), len(merges) + 1):
            leaves[node] = leaves[first]
        return cls(leaves[pairs], np.log(np.maximum(merges[:, 2], 1e-300)))

    @classmethod
    def by_loss(cls, stats: Array, score: Callable[[Array], Array]) -> Self:
        """Merges of the two groups that lose least `score` when their `stats` are added.

        With the log evidence as the score, it is the rule of Heller and Ghahramani (2005).
        """
        n, stats, scores = len(stats), stats.copy(), score(stats)
        losses, pairs, heights = np.full((n, n), np.inf), np.zeros((n - 1, 2), int), np.zeros(n - 1)

        def measure(k: int, others: Array) -> None:
            lost = scores[k] + scores[others] - score(stats[k] + stats[others])
            losses[k, others] = losses[others, k] = lost

        for k in range(1, n):
            measure(k, np.arange(k))
        alive, least = np.ones(n, bool), losses.min(axis=1)
        for step in range(n - 1):
            gone = losses[kept := int(least.argmin())].argmin()
            pairs[step], heights[step], alive[gone] = (kept, gone), least[kept], False
            stale = (least == losses[kept]) | (least == losses[gone])
            stats[kept] += stats[gone]
            scores[kept], losses[gone], losses[:, gone] = score(stats[[kept]])[0], np.inf, np.inf
            if step < n - 2:
                measure(kept, np.flatnonzero(alive & (np.arange(n) != kept)))
            least = np.minimum(least, losses[kept])
            least[stale] = losses[stale].min(axis=1)
        return cls(pairs, np.log(np.maximum.accumulate(heights.clip(1e-3))))


def parts(n: int, pairs: Array) -> Array:
    """The connected part that each of `n` nodes lies in."""
    graph = sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (n, n))
    return np.asarray(connected_components(graph, directed=False)[1])


@serializable("tree")
@dataclass(frozen=True, eq=False)
class Tree:
    links: Array
    joined: Array
    levels: list[int]
    """The counts worth a look, rising."""
    default: int
    """The count that the model chose."""

    @classmethod
    def around(cls, groups: Array, within: Links, between: Links) -> Self:
        """At the level where the leaves lie in `groups`, which are numbered from 0 without gaps.

        `within` links the leaves of one group, and `between` links groups. Either may leave some
        apart, which then join last.
        """
        n, firsts = len(groups), np.unique(groups, return_index=True)[1]
        stages = (
            within,
            Links(np.column_stack((firsts[groups], np.arange(n))), np.full(n, np.inf)),
            Links(firsts[between.pairs], between.heights),
            Links(np.column_stack((0 * firsts, firsts))[::-1], np.full(len(firsts), np.inf)),
        )
        orders = [np.argsort(stage.heights, kind="stable") for stage in stages]
        pairs, heights = (
            np.concatenate(
                [stage[field][order] for stage, order in zip(stages, orders, strict=True)]
            )
            for field in range(2)
        )
        kept = _spanning(n, pairs)
        levels = _levels(heights[kept], len(firsts))
        return cls(pairs[kept], np.arange(n - 1) < n - len(firsts), levels, len(firsts))

    def check(self) -> None:
        n = self.n_leaves
        if (
            self.links.shape != (n - 1, 2)
            or self.joined.dtype != bool
            or parts(n, self.links).any()
        ):
            raise ValueError("the tree does not hold together")

    @property
    def n_leaves(self) -> int:
        return len(self.joined) + 1

    @cached_property
    def groups(self) -> Array:
        """The group of each leaf."""
        return parts(self.n_leaves, self.links[self.joined])

    def cut(self, count: int) -> Self:
        return replace(self, joined=np.arange(len(self.joined)) < self.n_leaves - count)

    def split(self, leaf: int) -> Self:
        """With the group of `leaf` opened to the next level that parts it, or else in two."""
        inside = np.flatnonzero(self.joined & (self.groups[self.links[:, 0]] == self.groups[leaf]))
        ends = (self.n_leaves - level for level in self.levels)
        end = next((end for end in ends if end <= inside[-1]), inside[-1])
        joined = self.joined.copy()
        joined[inside[inside >= end]] = False
        return replace(self, joined=joined)

    def halved(self, leaf: int) -> Self:
        """With a new last leaf, which is a half of `leaf` and joined to it."""
        links = np.vstack(([leaf, self.n_leaves], self.links))
        return replace(self, links=links, joined=np.append(True, self.joined))

    def grown(self, groups: Array, nearest: Array) -> Self:
        """With new leaves in new `groups`, each of which would next join the `nearest` old leaf."""
        leaves, firsts = (
            self.n_leaves + np.arange(len(groups)),
            np.unique(groups, return_index=True)[1],
        )
        within = np.delete(np.column_stack((leaves[firsts][groups], leaves)), firsts, axis=0)
        between, at = np.column_stack((nearest, leaves))[firsts], self.n_leaves - self.default
        links = np.vstack((within, self.links[:at], between, self.links[at:]))
        joined = np.r_[
            np.ones(len(within), bool),
            self.joined[:at],
            np.zeros(len(between), bool),
            self.joined[at:],
        ]
        levels = [level + len(firsts) * (level >= self.default) for level in self.levels]
        return type(self)(links, joined, levels, self.default + len(firsts))


def _spanning(n: int, pairs: Array) -> Array:
    """The places of the pairs that join what no earlier ones have joined."""
    low, high = np.sort(pairs, axis=1).astype(np.int32).T
    new = np.unique(low.astype(np.int64) * n + high, return_index=True)[1]
    new = new[low[new] != high[new]]
    ranked = sparse.csr_array((new + 1.0, (low[new], high[new])), (n, n))
    return np.sort(minimum_spanning_tree(ranked).data).astype(int) - 1


def _levels(heights: Array, default: int) -> list[int]:
    """The default count, and in each of several bands of counts the one that lasts longest."""
    n = len(heights) + 1
    if n <= MOST_LEVELS:
        return sorted({default, *range(2, n + 1)})
    with np.errstate(invalid="ignore"):
        lasting = np.nan_to_num(np.diff(heights)[::-1], nan=0.0, posinf=1e9, neginf=0.0)
    counts = np.arange(2, n)
    lasting *= np.sqrt(counts)  # gaps narrow as merges crowd together
    finest = min(n, max(8 * default, 40))
    edges = np.geomspace(2, finest, MOST_LEVELS).tolist()
    levels, lasting[np.abs(np.log(counts / default)) < 0.2] = {default}, -np.inf
    for low, high in pairwise(edges):
        band = np.flatnonzero((counts >= round(low)) & (counts < round(high)) & (lasting > -np.inf))
        if len(band):
            levels.add(int(counts[band[lasting[band].argmax()]]))
    return sorted(levels)
