"""Some documents with their tokens' topics, and the steps that need those.

A shard never changes, and no step reads anything but its arguments, so a lost one can be repeated.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.inference.grouped.seating import draw_tables
from stickbreak.inference.topics.corpus import Corpus, starts_of
from stickbreak.inference.topics.tokens import (
    MOST_TOPICS,
    Menu,
    Tokens,
    Words,
    count_changes,
    make_lists,
    read_lists,
    sweep_words,
)
from stickbreak.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Shard:
    corpus: Corpus
    topics: Array
    lists: Array
    halves: Array | None = None
    """Each token's topic if all were cut in two, between the offer of splits and their choice."""

    @classmethod
    def of(cls, corpus: Corpus, topics: Array) -> Self:
        lists = make_lists(topics[corpus.by_document], corpus.list_starts, MOST_TOPICS)
        return cls(corpus, topics, lists)

    def __sizeof__(self) -> int:
        """Dask moves what it takes to be small."""
        return self.corpus.__sizeof__() + self.topics.nbytes + self.lists.nbytes

    def labels(self) -> Array:
        return self.topics

    def word_counts(self) -> tuple[Array, Array, Array]:
        """For `as_matrix`."""
        return _changes(self.corpus.word_starts, self.topics[:0], self.topics)

    def document_counts(self, slots: int) -> Any:
        """(slots, documents)"""
        heads = self.corpus.list_starts
        (topics, counts), starts = read_lists(self.lists, heads), starts_of(self.lists[heads[:-1]])
        shape = slots, self.corpus.n_documents
        return sparse.csc_array((counts.astype(float), topics, starts), shape).tocsr()

    def tables(self, pulls: Array, seed: int) -> Array:
        """A draw of the number of tables that serve each topic."""
        topics, counts = read_lists(self.lists, self.corpus.list_starts)
        tables = draw_tables(counts, pulls[topics], np.random.default_rng(seed))
        return np.bincount(topics, tables, len(pulls))

    def relabelled(self, numbers: Array) -> tuple[Self, None]:
        """With `numbers` in place of the topics or, if there are any, of the halves."""
        labels = self.topics if self.halves is None else self.halves
        return self.of(self.corpus, numbers.astype(np.int16)[labels]), None

    def swept(
        self, words: Words, menu: Menu, seed: int, sums: Array | None = None
    ) -> tuple[Self, tuple[Array, Array, Any]]:
        """With some words' tokens redrawn. Also the sizes, the pulls and any change in the counts.

        Their chances are added to `sums`, which is only for a shard in this process.
        """
        corpus, menu = self.corpus, Menu(*map(np.copy, menu))
        after = replace(self, topics=self.topics.copy(), lists=self.lists.copy())
        starts = corpus.word_starts[words.first : words.first + len(words.pulls) + 1]
        tokens = Tokens(
            corpus.documents,
            after.topics,
            starts,
            after.lists,
            corpus.list_starts,
            np.random.default_rng(seed).random(starts[-1] - starts[0]),
            np.zeros((0, 0), np.float32) if sums is None else sums,
        )
        words = words._replace(counts=words.counts.astype(float))
        sweep_words(tokens, words, menu, np.empty((5, len(menu.sizes))))
        changes = _changes(starts, self.topics, after.topics) if words.whole else None
        return after, (menu.sizes, menu.pulls, changes)


def narrow(counts: Array) -> Array:
    """Whole numbers in the fewest bytes, as they may have to travel."""
    return counts.astype(np.min_scalar_type(-1 - int(abs(counts).max(initial=0))))


def as_matrix(counts: Array, topics: Array, starts: Array) -> Any:
    """(words, MOST_TOPICS), from what `count_changes` gives."""
    return sparse.csr_array((counts, topics, starts), (len(starts) - 1, MOST_TOPICS), float)


def _changes(starts: Array, before: Array, after: Array) -> tuple[Array, Array, Array]:
    counts, topics, ends = count_changes(starts, before, after)
    return narrow(counts), topics.astype(np.int16), ends
