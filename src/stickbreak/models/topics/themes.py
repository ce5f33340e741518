"""The tree over a model's fine topics, and the words of each level of it.

Every level but the finest shares out the themes' counts, and leaves out the background.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stickbreak.engine.tree import MOST_LEVELS, Links, Tree
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.ties import Ties, summed
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, require_indices, serializable


@serializable("themes")
@dataclass(frozen=True, eq=False)
class Themes:
    tree: Tree
    homes: Array
    """The number of each fine topic's theme, at the default level."""
    general: Array
    """Which fine topics are background, at any level where they do not stand alone."""
    counts: Array | None
    """(themes + 1, words), the background last. None where the fine topics are simply added."""
    concentration: float | None
    """Of a document's themes, where it differs from that of its fine topics."""
    ties: Ties | None
    """For a stream to go on from."""

    @classmethod
    def around(cls, homes: Array, general: Array, ties: Ties) -> Self:
        """With the tree whose default level is `homes`."""
        lifts, sizes, themed = ties.lifts, ties.walks.sum(axis=1) + 1e-12, np.flatnonzero(~general)
        inner = ward_links(lifts[themed][:, themed], sizes[themed], homes[themed])
        allowed = (homes == homes[general, None]) & ~general
        guests = np.flatnonzero(general), np.where(allowed, lifts[general], -1.0).argmax(axis=1)
        pairs = np.vstack((np.column_stack(guests), themed[inner.pairs]))
        within = Links(pairs, np.append(np.full(general.sum(), -np.inf), inner.heights))
        walks = summed(summed(ties.walks[themed][:, themed], homes[themed]).T, homes[themed])
        outer = Ties(walks, walks)
        between = ward_links(outer.lifts, outer.documents, np.zeros(len(walks), int))
        return cls(
            with_finest(Tree.around(homes, within, between)), homes, general, None, None, ties
        )

    def check(self) -> None:
        n, count = self.tree.n_leaves, self.tree.default
        require_indices(self.homes, count, n)
        if self.general.shape != (n,) or self.general.dtype != bool:
            raise ValueError("the background does not match the topics")
        if len(np.unique(self.homes[~self.general])) != count:
            raise ValueError("a theme has no topic")
        if self.counts is not None:
            require(self.counts + 1e-300, count + 1, self.counts.shape[1], positive=True)
        if self.concentration is not None:
            require([self.concentration], 1, positive=True)
        if self.ties is not None and len(self.ties.walks) != n:
            raise ValueError("the ties do not match the topics")

    @property
    def at_default(self) -> bool:
        return np.array_equal(self.tree.joined, self.tree.cut(self.tree.default).joined)

    def shown(self, fine: Array) -> tuple[Array, Array]:
        """The counts of the tree's groups and of the background. It uses up the `fine` counts."""
        groups = self.tree.groups
        if self.counts is None:
            return summed(fine, groups), np.zeros(fine.shape[1])
        apart = self.general & ~np.isin(groups, groups[~self.general])
        own = fine[apart]
        # A theme's count of a word goes to its fine topics by their counts, or else by their sizes.
        fine += 1e-6 * (fine.sum(axis=1, keepdims=True) + 1e-9)
        fine[self.general] = 0.0
        scales = self.counts[:-1] / summed(fine, self.homes)
        for claims, home in zip(fine, self.homes, strict=True):
            claims *= scales[home]
        fine[apart] = own
        return summed(fine, groups), (self.counts[-1] - own.sum(axis=0)).clip(0)

    def halved(self, leaf: int) -> Self:
        """With a new last fine topic, which is a half of `leaf`."""
        homes, general = (np.append(own, own[leaf]) for own in (self.homes, self.general))
        places = np.append(np.arange(len(self.homes)), leaf)
        shares = np.where(places == leaf, 0.5, 1.0)
        ties = self.ties and Ties(
            *(own[places][:, places] * np.outer(shares, shares) for own in vars(self.ties).values())
        )
        return replace(self, tree=self.tree.halved(leaf), homes=homes, general=general, ties=ties)


def with_finest(tree: Tree) -> Tree:
    """With its leaves as the last of its levels."""
    others = [level for level in tree.levels if level not in (tree.default, tree.n_leaves)]
    return replace(tree, levels=sorted({tree.default, tree.n_leaves, *others[: MOST_LEVELS - 2]}))


def ungrouped(words: Array, sizes: Array) -> Themes:
    """Where each of the fine topics, (topics, words), is a theme."""
    return Themes.around(np.arange(len(sizes)), sizes < 0, Ties.of_words(words, sizes))


def by_size(groups: Array, sizes: Array) -> Array:
    """A number for each of the `groups`, by the falling sum of its members' `sizes`."""
    return np.argsort(np.argsort(-np.bincount(groups, sizes), kind="stable"))


def added(homes: Array, general: Array, ties: Ties, fine: Array, raw: bool = False) -> Themes:
    """Themes whose counts are those of their fine topics, with no refit.

    `raw` counts, of whole documents, hold a background for certain.
    """
    themes, count = Themes.around(homes, general, ties), homes.max() + 1
    counts = np.vstack((summed(fine, np.where(general, count, homes))[:count], general @ fine))
    if count > 1 and (raw or are_grouped(homes, general)):
        return replace(themes, counts=distinct(counts, *tuned.DISTINCT))
    # Topics that stand alone may each have taken in a part of one background.
    floored = distinct(counts, *tuned.FLOOR)
    if count >= tuned.FLOOR_TOPICS and floored[-1].sum() > tuned.FLOOR_SHARE * counts.sum():
        return replace(themes, counts=floored)
    return replace(themes, counts=counts) if general.any() else themes


def are_grouped(homes: Array, general: Array) -> bool:
    """Whether there are several themes, and clearly fewer than fine topics."""
    return bool(1 < homes.max() + 1 < tuned.NEAR * np.count_nonzero(~general))


def common_of(counts: Array, quantile: float, times: float) -> Array:
    """Of the counts (themes, words), what so many `times` a `quantile` of the rates would give."""
    sizes = counts.sum(axis=1, keepdims=True) + 1e-300
    rates = np.quantile(counts / sizes, quantile, axis=0, method="lower")
    return np.minimum(counts, times * rates * sizes)


def distinct(counts: Array, quantile: float, times: float) -> Array:
    """With what the themes have in common moved to the background, which is the last row."""
    common = (1 - tuned.THEME_MEMORY) * common_of(counts[:-1], quantile, times)
    return np.vstack((counts[:-1] - common, counts[-1] + common.sum(axis=0)))


def ward_links(products: Array, sizes: Array, groups: Array) -> Links:
    """Ward's merges within each of the `groups`, of points with these inner products and sizes."""
    pairs, heights = [], []
    for group in range(groups.max() + 1):
        own = np.flatnonzero(groups == group)
        n, near = sizes[own].astype(float), products[own][:, own]
        gaps = (near.diagonal() + near.diagonal()[:, None] - 2 * near).clip(1e-12)
        costs = gaps * np.outer(n, n) / (n + n[:, None])
        np.fill_diagonal(costs, np.inf)
        for _ in range(len(own) - 1):
            a, b = divmod(int(costs.argmin()), len(own))
            pairs.append(own[[a, b]])
            heights.append(costs[a, b])
            merged = (n[a] + n) * costs[a] + (n[b] + n) * costs[b] - n * costs[a, b]
            costs[a] = costs[:, a] = merged / (n[a] + n[b] + n)
            costs[b] = costs[:, b] = np.inf
            n[a] += n[b]
    return Links(np.array(pairs, int).reshape(-1, 2), np.log(np.maximum(heights, 1e-300)))
