"""The Gibbs sampler for the Chinese restaurant franchise, by direct assignment (Teh and others).

    weights      ~ stick-breaking(concentration)
    proportions_d ~ DirichletProcess(document_concentration, weights)
    topic_k      ~ Dirichlet(word prior)
    word         ~ topic_k, for k ~ proportions_d

Proportions and topics are integrated out. A topic keeps its slot for as long as it has tokens.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.inference.grouped.seating import GROUP_RATE, draw_tables, redraw_concentration
from stickbreak.inference.topics.corpus import MOST_CELLS, Corpus, DirichletPrior, starts_of, tally
from stickbreak.inference.topics.tokens import (
    MOST_TOPICS,
    RUN,
    Menu,
    Tokens,
    make_lists,
    read_lists,
    sweep_words,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_dirichlet
from stickbreak.numerics.pool import Pool

TOP_RATE = 0.1
"""Of the exponential prior on the corpus's concentration."""
_CALL_TOKENS = 2_000_000  # a kernel returns this often, for Ctrl-C


def most_topics(n_words: int) -> int:
    return max(min(MOST_TOPICS, MOST_CELLS // n_words) // RUN, 1) * RUN


@dataclass(eq=False)
class Franchise:
    """One chain. With several shards, each sees the topics' sizes as they were at its start."""

    corpus: Corpus
    topics: Array
    concentration: float
    document_concentration: float
    prior: DirichletPrior
    rng: np.random.Generator
    shards: int = 1

    def __post_init__(self) -> None:
        corpus = self.corpus
        self.most = most_topics(corpus.n_words)
        self.word_starts = starts_of(corpus.frequencies)
        self.list_starts = starts_of(corpus.lengths + 1)
        self.word_cuts = _cuts(corpus.frequencies, self.shards)
        self.document_cuts = _cuts(corpus.lengths, self.shards)
        self.sums = np.zeros((0, 0), np.float32)
        sizes = np.bincount(self.topics)
        self.relabel(self.topics, sizes / sizes.sum())

    def relabel(self, topics: Array, weights: Array) -> None:
        """Take new labels with their topics' weights, numbered again by falling size."""
        sizes = np.bincount(topics, minlength=len(weights))
        order = np.argsort(-sizes, kind="stable")
        self.topics = np.argsort(order).astype(np.int16)[topics]
        order = order[: np.count_nonzero(sizes)]
        self.sizes, self.weights = sizes[order].astype(float), weights[order]
        in_order = self.topics[self.corpus.by_document]
        self.lists = make_lists(in_order, self.list_starts, len(order))
        self.reweigh(learn=())

    @property
    def room(self) -> int:
        """How many more topics splits may make. The last slots are left for births."""
        return max(int(0.9 * self.most - np.count_nonzero(self.sizes)), 0)

    def word_counts(self) -> Any:
        return tally(self.topics, self.corpus.words, (len(self.sizes), self.corpus.n_words))

    def document_counts(self) -> Any:
        topics, counts = read_lists(self.lists, self.list_starts)
        starts = starts_of(self.lists[self.list_starts[:-1]])
        shape = len(self.sizes), self.corpus.n_documents
        return sparse.csc_array((counts.astype(float), topics, starts), shape).tocsr()

    def reweigh(self, learn: tuple[str, ...]) -> None:
        """Draw the tables, then the concentrations named, then the weights."""
        rng, (topics, counts) = self.rng, read_lists(self.lists, self.list_starts)
        tables = draw_tables(counts, self.document_concentration * self.weights[topics], rng)
        self.tables = np.bincount(topics, tables, len(self.sizes))
        total, alive = self.tables.sum(), int(np.count_nonzero(self.tables))
        if "document_concentration" in learn:
            self.document_concentration = redraw_concentration(
                self.document_concentration, self.corpus.lengths, total, GROUP_RATE, rng
            )
        if "concentration" in learn:
            self.concentration = redraw_concentration(
                self.concentration, np.array([total]), alive, TOP_RATE, rng
            )
        weights = np.exp(log_dirichlet(np.append(self.tables, self.concentration), rng))
        self.weights, self.unborn = weights[:-1], weights[-1]

    def level(self, count: int) -> None:
        """Give `count` topics equal weights, empty or not, so that all can grow in a sweep."""
        self.sizes = np.pad(self.sizes, (0, max(count - len(self.sizes), 0)))
        self.weights, self.unborn = (np.arange(len(self.sizes)) < count) / count, 0.0

    def sweep(self, pool: Pool, record: bool = False) -> None:
        """Redraw every token's topic. With `record`, add their chances to `sums`."""
        spare, corpus = self._spare(), self.corpus
        if record and self.sums.shape[1] < len(self.sizes):
            wider = np.zeros((corpus.n_words, len(self.sizes) + 4 * RUN), np.float32)
            wider[: len(self.sums), : self.sums.shape[1]] = self.sums
            self.sums = wider
        tokens = Tokens(
            corpus.documents,
            self.topics,
            self.word_starts,
            self.prior.pulls,
            self.lists,
            self.list_starts,
            self.rng.random(len(corpus)),
            self.sums if record else self.sums[:0],
        )
        pulls = self.document_concentration * self.weights
        menus = [self._menu(pulls, spare[s :: self.shards].copy()) for s in range(self.shards)]
        for turn in range(self.shards):
            for menu in menus:
                menu.sizes[:], menu.pulls[:] = self.sizes, pulls
            list(pool.map(partial(self._visit, tokens, menus, turn), range(self.shards)))
            self.sizes = self.sizes + sum(menu.sizes - self.sizes for menu in menus)
            pulls = np.max([menu.pulls for menu in menus], axis=0)
        self.weights = pulls / self.document_concentration

    def _spare(self) -> Array:
        """Empty slots, with more made if the births of one sweep might fill them."""
        wanted = int(np.count_nonzero(self.weights) + RUN * self.shards + self.concentration)
        more = max(
            min(RUN * -(-wanted // RUN), self.most) - len(self.sizes), -len(self.sizes) % RUN
        )
        self.sizes, self.weights = np.pad(self.sizes, (0, more)), np.pad(self.weights, (0, more))
        return np.flatnonzero(self.weights == 0)

    def _menu(self, pulls: Array, spare: Array) -> Menu:
        decays = np.append(0.0, self.rng.standard_exponential(len(spare)).cumsum())
        left = self.document_concentration * self.unborn * np.exp(-decays / self.concentration)
        return Menu(self.sizes.copy(), pulls.copy(), spare, left, np.zeros(1, np.int64))

    def _visit(self, tokens: Tokens, menus: list[Menu], turn: int, shard: int) -> None:
        first, last = self.word_cuts[shard : shard + 2]
        other, work = (shard + turn) % self.shards, np.empty((5, len(self.sizes)))
        documents = self.document_cuts[other], self.document_cuts[other + 1]
        step = 1 + (last - first) * self.shards**2 * _CALL_TOKENS // len(self.corpus)
        for start in range(first, last, step):
            sweep_words(tokens, menus[shard], (start, min(start + step, last)), documents, work)


def _cuts(sizes: Array, count: int) -> list[int]:
    """The ends of `count` runs that hold about equally many tokens."""
    inner = np.searchsorted(sizes.cumsum(), sizes.sum() * np.arange(1, count) / count)
    return [0, *inner.tolist(), len(sizes)]
