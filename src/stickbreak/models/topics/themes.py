"""The tree over a model's fine topics, and the words of each level of it.

`ties` groups the fine topics into themes. The tokens of a sample then start in their topic's theme,
or in a background, and the sampler of `gibbs` moves them among just those. That mends the topics
which straddled two themes. Every level but the finest shares out the themes' counts.
"""

import logging
from dataclasses import dataclass, replace
from operator import call
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from stickbreak.engine.block_model import compact
from stickbreak.engine.streams import matched
from stickbreak.engine.tree import MOST_LEVELS, Links, Tree
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.corpus import Corpus, Fixed, tally
from stickbreak.models.topics.gibbs import Franchise, Past
from stickbreak.models.topics.shards import Shards
from stickbreak.models.topics.ties import (
    Ties,
    are_related,
    has_themes,
    summed,
    themes_of,
    ward_links,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require, require_indices, serializable

log = logging.getLogger(__name__)


class Labelled(NamedTuple):
    """Tokens, in the order of their words, and the fine topic of each."""

    corpus: Corpus
    topics: Array

    @classmethod
    def of(cls, tokens: Array, n_words: int) -> Self:
        """From (3, tokens): documents, words and topics. Tokens of topic -1 are left out."""
        tokens = tokens[:, tokens[2] >= 0]
        documents, words, topics = tokens[:, np.argsort(tokens[1], kind="stable")]
        documents = compact(documents)
        return cls(Corpus(documents, words.astype(np.int32), documents.max() + 1, n_words), topics)

    @property
    def counts(self) -> Any:
        corpus = self.corpus
        return tally(corpus.documents, corpus.words, (corpus.n_documents, corpus.n_words))

    def words(self, n_topics: int) -> Any:
        return tally(self.topics, self.corpus.words, (n_topics, self.corpus.n_words))

    def uses(self, n_topics: int) -> Any:
        return tally(self.corpus.documents, self.topics, (self.corpus.n_documents, n_topics))

    def ties(self, n_topics: int) -> Ties:
        return Ties.of(
            self.counts, sparse.diags_array(1 / self.corpus.lengths) @ self.uses(n_topics)
        )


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


def guessed(words: Array, fine: Array) -> Themes:
    """From the fine topics and their counts alone, for a fit that was cut short."""
    rng, sizes = np.random.default_rng(0), fine.sum(axis=1)
    ties = Ties.of_words(words, sizes)
    homes, general = themes_of(ties, are_related(sparse.csr_array(fine.round()), rng), rng)
    return added(by_size(homes, sizes)[homes], general, ties, fine)


def by_size(groups: Array, sizes: Array) -> Array:
    """A number for each of the `groups`, by the falling sum of its members' `sizes`."""
    return np.argsort(np.argsort(-np.bincount(groups, sizes), kind="stable"))


def found(
    sample: Labelled, fine: Array, limited: bool, sweeps: int, rng: np.random.Generator, pool: Pool
) -> Themes:
    """Of fine topics with the counts `fine`. The refit, if any, takes so many `sweeps`.

    Topics whose number was `limited` by the offer are no answer, so they are grouped with no test.
    """
    log.info("grouping %d topics into themes", n := len(fine))
    one, other = rng.spawn(2)
    tasks = (
        lambda: sample.ties(n),
        lambda: n > 1 and has_themes(sample.counts, one),
        lambda: (
            limited
            or are_related(sample.words(n), other)
            or are_related(sample.uses(n).T.tocsr(), other)
        ),
    )
    results: list[Any] = [*pool.map(call, tasks)]
    ties, themed, related = results
    if not themed:
        return Themes.around(np.zeros(n, int), np.zeros(n, bool), ties)
    homes, general = themes_of(ties, related, rng, pool=pool, finer=tuned.finer(fine.sum()))
    homes, count = by_size(homes, fine.sum(axis=1) * ~general)[homes], homes.max() + 1
    if not _are_grouped(homes, general):
        return added(homes, general & (count > 1), ties, fine)
    labels = np.where(general, count, homes)[sample.topics]
    counts, concentration = _refitted(sample.corpus, labels, count, sweeps, rng)
    counts = _distinct(counts * fine.sum() / counts.sum(), *tuned.DISTINCT)
    numbers = by_size(np.arange(count), counts[:-1].sum(axis=1))
    counts[numbers] = counts[:-1].copy()
    themes = Themes.around(numbers[homes], general, ties)
    return replace(themes, counts=counts, concentration=concentration)


def added(homes: Array, general: Array, ties: Ties, fine: Array, raw: bool = False) -> Themes:
    """Themes whose counts are those of their fine topics, with no refit.

    `raw` counts, of whole documents, hold a background for certain.
    """
    themes, count = Themes.around(homes, general, ties), homes.max() + 1
    counts = np.vstack((summed(fine, np.where(general, count, homes))[:count], general @ fine))
    if count > 1 and (raw or _are_grouped(homes, general)):
        return replace(themes, counts=_distinct(counts, *tuned.DISTINCT))
    # Topics that stand alone may each have taken in a part of one background.
    floored = _distinct(counts, *tuned.FLOOR)
    if count >= tuned.FLOOR_TOPICS and floored[-1].sum() > tuned.FLOOR_SHARE * counts.sum():
        return replace(themes, counts=floored)
    return replace(themes, counts=counts) if general.any() else themes


def _are_grouped(homes: Array, general: Array) -> bool:
    """Whether there are several themes, and clearly fewer than fine topics."""
    return bool(1 < homes.max() + 1 < tuned.NEAR * np.count_nonzero(~general))


def _common(counts: Array, quantile: float, times: float) -> Array:
    """Of the counts (themes, words), what so many `times` a `quantile` of the rates would give."""
    sizes = counts.sum(axis=1, keepdims=True) + 1e-300
    rates = np.quantile(counts / sizes, quantile, axis=0, method="lower")
    return np.minimum(counts, times * rates * sizes)


def _distinct(counts: Array, quantile: float, times: float) -> Array:
    """With what the themes have in common moved to the background, which is the last row."""
    common = (1 - tuned.THEME_MEMORY) * _common(counts[:-1], quantile, times)
    return np.vstack((counts[:-1] - common, counts[-1] + common.sum(axis=0)))


def _refitted(
    corpus: Corpus, labels: Array, count: int, sweeps: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """The mean counts of `count` themes and of the background, and the document concentration.

    A word counts once in a document, or one long table or signature would take a theme over.
    """
    once = np.append(True, (np.diff(corpus.words) != 0) | (np.diff(corpus.documents) != 0))
    corpus = replace(corpus, documents=corpus.documents[once], words=corpus.words[once])
    labels = labels[once]
    first = tally(labels, corpus.words, (count + 1, corpus.n_words)).toarray()
    common, places = (
        np.pad(_common(first[:-1], *tuned.SEEDED), ((0, 1), (0, 0))),
        (labels, corpus.words),
    )
    labels = np.where(rng.random(len(labels)) * first[places] < common[places], count, labels)
    concentration, prior = (
        tuned.THEME_START[0],
        Fixed().first_prior(corpus.frequencies, tuned.THEME_START[1]),
    )
    past = Past.none(corpus.n_words).widened(count + 1)  # so that each keeps its slot
    start = [labels.astype(np.int16)], 1.0, concentration, prior
    chain = Franchise(Shards.whole(corpus), *start, rng, past, closed=True)
    for sweep in range(sweeps):
        chain.sweep(record=sweep >= sweeps // 2)
        chain.draw_weights(("document_concentration",))
    counts = chain.sums[:, : count + 1].T / np.float64(sweeps - sweeps // 2)
    return counts + tuned.THEME_MEMORY * first, chain.document_concentration


def followed(
    old: Themes | None, window: Labelled, fine: Array, news: int, fading: float, seed: int
) -> Themes:
    """After a batch of `news` documents of a stream. Every `old` theme keeps its number.

    `fine` has the fine topics' counts. The documents of the past are gone, so there is no refit.
    """
    rng, sizes, ties = np.random.default_rng(seed), fine.sum(axis=1), window.ties(len(fine))
    known, kept = np.zeros(0, int) if old is None else old.homes, ties
    if old is not None and old.ties is not None:  # a document is in several windows, and kept once
        kept = old.ties.then(ties, fading, min(news / window.corpus.n_documents, 1.0))
        ties = old.ties.then(ties, fading, 1.0)
    if not known.any() and not has_themes(window.counts, rng):
        return Themes.around(np.zeros(len(fine), int), sizes < 0, kept)
    related = are_related(sparse.csr_array(fine.round()), rng)
    if old is None:
        homes, general = themes_of(ties, related, rng)
        homes = by_size(homes, sizes * ~general)[homes]
    else:
        start = np.append(known, np.arange(len(known), len(fine)))
        homes, general = _numbered(old, *themes_of(ties, related, rng, start), sizes)
    return replace(added(homes, general, ties, fine), ties=kept)


def _numbered(old: Themes, groups: Array, general: Array, sizes: Array) -> tuple[Array, Array]:
    """Homes, and the general topics. An old theme that no group continues keeps its topics."""
    n, count = len(old.homes), old.tree.default
    weights = (sizes[:n] + 1e-9) * ~(general[:n] | old.general)
    shared = sparse.csr_array((weights, (old.homes, groups[:n])), (count, groups.max() + 1))
    numbers = matched(shared, 0.0)
    lost = np.flatnonzero(~np.isin(old.homes, numbers) & ~old.general)
    numbers[numbers < 0] = count + np.arange(np.count_nonzero(numbers < 0))
    homes, general = numbers[groups], general.copy()
    homes[lost], general[lost] = old.homes[lost], False
    homes[general & ~np.isin(homes, homes[~general])] = 0
    return compact(homes), general
