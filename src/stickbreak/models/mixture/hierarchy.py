"""The tree over a mixture's components, and the mixture at any level of it.

Where the fit gives no tree, clusters are merged by least loss of evidence, and so are the
components of each cluster. Below those lie the `Cells` of each component. Down to the components,
every level has the same density. A level that parts a component gives each part one of its own.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import pdist

from stickbreak.data.rows import Rows
from stickbreak.engine.statistics import label_stats
from stickbreak.engine.tree import Links, Tree
from stickbreak.families.base import Family
from stickbreak.models.mixture.cells import Cells, shared_out
from stickbreak.models.mixture.predictive import Clustering, Predictor, by_falling_size
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut
from stickbreak.persistence.archive import require, serializable

_HALVING_ROWS = 1000
_BELOW = 0.5  # the gap in height between the cells and the merges above them


@serializable("hierarchy")
@dataclass(frozen=True, eq=False)
class Hierarchy:
    tree: Tree
    components: Array
    """The one that each leaf lies in. From a sampler, (leaves, components): its first claims."""
    stats: Array
    """Of each leaf's rows."""
    blocks: Array
    """For each leaf, the finest group that `labels` knows it to lie in."""
    labels: Array
    """Each fitted row's block."""

    def check(self) -> None:
        require(self.stats, n := self.tree.n_leaves, self.stats.shape[1])
        if not len(self.blocks) == len(self.components) == n:
            raise ValueError("the leaves do not match the tree")

    @classmethod
    def of(cls, found: Clustering, cells: Cells | None) -> Self:
        """Without `cells`, the clusters are the leaves."""
        claims, link = found.predictor.claims, partial(_links, found.predictor.family)
        if cells is None:
            blocks, none = np.arange(len(claims)), Links(np.zeros((0, 2), int), np.zeros(0))
            tree = Tree.around(blocks, none, link(found.stats))
            return cls(tree, claims, found.stats, blocks, found.labels)
        blocks, stages = claims[:, cells.components].argmax(axis=0), []
        groups = np.unique(blocks, return_inverse=True)[1]  # a stream can leave a number vacant
        wholes = found.predictor.stats[cells.components[: cells.n_whole]]
        members = groups[: cells.n_whole] == np.arange(groups.max() + 1)[:, None]
        for own in map(np.flatnonzero, members):
            pairs, heights = link(wholes[own])
            stages.append((own[pairs], heights))
        between, (pairs, heights) = link(members @ wholes), cells.links
        floor = np.concatenate([own for _, own in (*stages, between)]).min(initial=0.0)
        stages.append((pairs, heights - heights.max(initial=0.0) + floor - _BELOW))
        tree = Tree.around(groups, Links(*map(np.concatenate, zip(*stages, strict=True))), between)
        return cls(tree, cells.components, cells.stats, blocks, found.labels)

    def numbers(self, predictor: Predictor) -> Array:
        """The cluster of `predictor` that each leaf lies in."""
        if self.components.ndim == 2:
            return np.asarray((predictor.claims @ self.components.T).argmax(axis=0))
        return np.asarray(predictor.claims[:, self.components].argmax(axis=0))

    def clustering(self, predictor: Predictor) -> Clustering:
        """The groups of the tree. Rows get no labels if the tree parts one of their blocks."""
        groups = self.tree.groups
        members = (groups == np.arange(groups.max() + 1)[:, None]).astype(float)
        stats, of_block = members @ self.stats, np.zeros(self.blocks.max() + 1, int)
        of_block[self.blocks] = groups
        labels = self.labels if (of_block[self.blocks] == groups).all() else self.labels[:0]
        sizes = np.bincount(of_block, np.bincount(labels, minlength=len(of_block)), len(stats))
        order = by_falling_size(sizes, stats + 1e-300, 1.0)
        claims = np.zeros((len(stats), len(predictor.stats)))
        if self.components.ndim == 2:
            claims = members[order] @ self.components
        else:
            claims[:, self.components] = members[order]
        labels = np.argsort(order)[of_block].astype(labels.dtype)[labels]
        return Clustering(replace(predictor, claims=claims), stats[order], labels)

    def parted(self, predictor: Predictor) -> tuple[Self, Predictor]:
        """With a component for each part, where one lies in several groups."""
        if self.components.ndim == 2:
            return self, predictor
        keys, last = (
            self.components * self.tree.n_leaves + self.tree.groups,
            len(predictor.stats) - 1,
        )
        _, firsts, pieces = np.unique(keys, return_index=True, return_inverse=True)
        pieces, owners = np.argsort(np.argsort(firsts))[pieces], self.components[np.sort(firsts)]
        new = np.delete(np.arange(len(owners)), np.unique(owners, return_index=True)[1])
        if not len(new):
            return self, predictor
        own = np.zeros((len(owners), self.stats.shape[1]))
        np.add.at(own, pieces, self.stats)
        own, places = shared_out(own, owners, predictor.stats), owners.copy()
        places[new] = last + np.arange(len(new))
        sources = np.r_[np.arange(last), owners[new], last]  # the unseen components stay last
        stats, pseudocounts = predictor.stats[sources], predictor.pseudocounts[sources]
        pseudocounts[places] *= own[:, 0] / stats[places, 0]
        stats[places] = own
        draws, claims = predictor.draws[sources], predictor.claims[:, sources]
        predictor = replace(
            predictor, stats=stats, pseudocounts=pseudocounts, draws=draws, claims=claims
        )
        return replace(self, components=places[pieces]), predictor

    def halved(self, family: Family, leaf: int) -> Self:
        """With a leaf cut in two, by k-means on rows that are simulated from it."""
        if self.components.ndim == 2:
            raise ValueError(
                "the clusters of a sampler, or of known labels, cannot be split further"
            )
        own = self.stats[[leaf]]
        rng = np.random.default_rng(own[0].astype("f4").view("u4"))  # so that refits share no draws
        sure = own * max(1.0, _HALVING_ROWS / own[0, 0])  # so that the prior does not blur it
        values = family.predictive(sure).sample(0, _HALVING_ROWS, rng)
        sides = cut(family.proposal_embeddings(values)[-1], np.ones(len(values)), 2, rng, tries=4)
        sides = sides.astype(int) if sides.any() else np.arange(len(values)) % 2
        halves = label_stats(family, Rows(values), sides, 2) * (own[0, 0] / len(values))
        stats = np.vstack((self.stats, halves[1]))
        stats[leaf] = halves[0]
        components, blocks = (np.append(a, a[leaf]) for a in (self.components, self.blocks))
        return type(self)(self.tree.halved(leaf), components, stats, blocks, self.labels)


def _links(family: Family, stats: Array) -> Links:
    if family.conjugate:
        return Links.by_loss(stats, family.log_evidence)
    means = family.predictive(stats).means()  # which is all that is known of them
    return Links.by_average(pdist(np.nan_to_num(means / (means.std(axis=0) + 1e-300))))


@dataclass(eq=False)
class Fitted:
    """A fit, and what its tree is made from when it is first asked for. No row is pickled."""

    found: Clustering
    stored: Cells | None = None
    rows: Rows | None = None
    complete: bool = False
    """Whether `rows` are all the fitted ones, in order, and no sample."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.found, self.cells)

    @cached_property
    def cells(self) -> Cells | None:
        """None, if components are drawn or shared between clusters."""
        predictor = self.found.predictor
        whole = predictor.draws[-1] == 0 and np.isin(predictor.claims, (0, 1)).all()
        if not whole or not predictor.family.conjugate:
            return None
        if self.stored or self.rows is None:
            return self.stored or Cells.whole(predictor)
        return Cells.of(predictor, self.rows)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy.of(self.found, self.cells)

    def labelled(self, found: Clustering) -> Clustering:
        """With labels, if it has none and the rows are here."""
        if len(found.labels) or self.rows is None or not self.complete:
            return found
        return replace(found, labels=found.predictor.labels(self.rows))
