"""A topic model whose answer is one level of a tree, with fine topics as its leaves."""

from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from stickbreak.base.levels import Levels
from stickbreak.engine.tree import Tree
from stickbreak.models.topics.base import TopicModel
from stickbreak.models.topics.corpus import DirichletPrior
from stickbreak.models.topics.gibbs import most_topics
from stickbreak.models.topics.themes import Themes, by_size, ungrouped
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require


class LevelledTopics(Levels, TopicModel):
    word_prior_: Array
    _words: Array
    """(fine topics, words): their word probabilities."""
    _sizes: Array
    """Their tokens."""
    _themes: Themes
    _shown: Array
    """The number of the topic that each is shown in."""

    _saved: ClassVar[tuple[str, ...]] = (*TopicModel._saved, "word_prior_", "_sizes", "_themes")

    @property
    def _n_groups(self) -> int:
        return self.n_topics_

    @property
    def _fine_counts(self) -> Array:
        return DirichletPrior(self.word_prior_).counts_of(self._words, self._sizes)

    @property
    def _finest(self) -> Self:
        model, themes = copy(self), replace(self._themes, counts=None, concentration=None)
        model._themes = themes
        model._regroup(themes.tree.cut(themes.tree.n_leaves))
        return model

    def _leaves(self) -> tuple[Tree, Array, Array]:
        return self._themes.tree, self._sizes, self._shown

    def _regroup(self, tree: Tree) -> None:
        self._themes = themes = replace(self._themes, tree=tree)
        groups, prior = tree.groups, DirichletPrior(self.word_prior_)
        words, sizes, background = self._words, self._sizes, np.zeros(self.n_features_in_)
        if tree.joined.any() or (themes.at_default and themes.counts is not None):
            counts, background = themes.shown(self._fine_counts)
            words, sizes = prior.smoothed(counts), counts.sum(axis=1)
        masses = self._masses(sizes)
        numbers = by_size(np.arange(len(masses)), masses)
        self._shown = themes.homes if themes.at_default else numbers[groups]
        order = groups[np.unique(self._shown, return_index=True)[1]]
        self.components_, self.weights_ = words[order], masses[order] / masses.sum()
        self.background_ = prior.smoothed(background[None])[0]
        self.background_share_ = float(background.sum() / (background.sum() + sizes.sum()))

    def _masses(self, sizes: Array) -> Array:
        """What the tree's groups are weighed by, given their tokens."""
        return sizes

    def _halve(self, leaf: int) -> None:
        """The documents are gone, so the words part by which other fine topics use them."""
        counts, prior = self._fine_counts, DirichletPrior(self.word_prior_)
        own = np.argsort(-counts[leaf], kind="stable")[
            : max(np.count_nonzero(counts[leaf] > 0.5), 2)
        ]
        users = np.sqrt(self._words[:, own] / self._words[:, own].sum(axis=0))
        users = users - users @ (weights := counts[leaf, own] + 1e-9)[:, None] / weights.sum()
        axis = np.linalg.eigh((users * weights) @ users.T)[1][:, -1]
        order = own[np.argsort(axis @ users, kind="stable")]
        below = np.cumsum(counts[leaf, order]) - counts[leaf, order] / 2
        shares = np.full(counts.shape[1], 0.5)
        shares[order] = below > counts[leaf, order].sum() / 2
        halves = counts[leaf] * np.array([shares, 1 - shares])
        self._words = np.vstack((self._words, self._words[leaf]))
        self._sizes, self._shown = np.append(self._sizes, 0.0), np.append(self._shown, 0)
        self._words[[leaf, -1]], self._sizes[[leaf, -1]] = (
            prior.smoothed(halves),
            halves.sum(axis=1),
        )
        self._themes = self._themes.halved(leaf)

    def _most_groups(self) -> int:
        return min(super()._most_groups(), max(len(self._sizes), most_topics(self.n_features_in_)))

    def _for_file(self, fitted: dict[str, Any]) -> dict[str, Any]:
        return fitted | {"components_": self._words, "weights_": self._sizes / self._sizes.sum()}

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore({"_themes": None} | fitted)
        require(self._sizes + 1e-300, self.n_topics_, positive=True)
        require(self.word_prior_, self.n_features_in_, positive=True)
        self._words = self.components_
        self._themes = themes = self._themes or ungrouped(self._words, self._sizes)
        width = self.n_features_in_ if themes.counts is None else themes.counts.shape[1]
        if (themes.tree.n_leaves, width) != self._words.shape:
            raise ValueError("the themes do not match the topics")
        self._regroup(themes.tree)
