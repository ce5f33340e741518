"""The Gibbs sampler for the Chinese restaurant franchise, by direct assignment (Teh and others).

    weights      ~ stick-breaking(concentration)
    proportions_d ~ DirichletProcess(document_concentration, weights)
    topic_k      ~ Dirichlet(word prior)
    word         ~ topic_k, for k ~ proportions_d

Proportions and topics are integrated out. A topic keeps its slot for as long as it has tokens.

With one shard the sampler is exact. With more, a sweep has a turn for each run of words, in which
shards take different runs as far as they can, and see each other's counts as of the turn's start.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.data.rows import added
from stickbreak.inference.grouped.seating import GROUP_RATE, redraw_concentration
from stickbreak.inference.topics.corpus import MOST_CELLS, DirichletPrior
from stickbreak.inference.topics.shard import Shard, as_matrix, narrow
from stickbreak.inference.topics.shards import TURNS, Shards, cuts
from stickbreak.inference.topics.tokens import MOST_TOPICS, RUN, Menu, Words
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_dirichlet

TOP_RATE = 0.1
"""Of the exponential prior on the corpus's concentration."""


def most_topics(n_words: int) -> int:
    return max(min(MOST_TOPICS, MOST_CELLS // n_words) // RUN, 1) * RUN


@dataclass(frozen=True, eq=False)
class Past:
    """What documents no longer held gave to the first topics, which therefore keep their slots."""

    words: Any
    """(topics, words), as a CSR matrix."""
    tables: Array
    guide: Any
    """The same counts with those of the documents still held: what each topic has stood for."""

    @classmethod
    def none(cls, n_words: int) -> "Past":
        return cls(blank := sparse.csr_array((0, n_words)), np.zeros(0), blank)

    def __len__(self) -> int:
        return len(self.tables)

    def widened(self, count: int) -> "Past":
        """With `count` topics that keep their slots."""
        return Past(*(padded(part, count) for part in (self.words, self.tables, self.guide)))


def padded(values: Any, count: int) -> Any:
    """An array or CSR matrix with `count` rows, the new ones zero."""
    if not sparse.issparse(values):
        return np.concatenate((values, np.zeros(count - len(values))))
    starts = np.pad(values.indptr, (0, count - values.shape[0]), "edge")
    return sparse.csr_array((values.data, values.indices, starts), (count, values.shape[1]))


@dataclass(eq=False)
class Franchise:
    """One chain. `sizes` and the counts of words include the past."""

    shards: Shards
    labels: list[Array]
    """Each shard's topics at the start, or at the last `anchor`."""
    concentration: float
    document_concentration: float
    prior: DirichletPrior
    rng: np.random.Generator
    past: Past
    closed: bool = False
    """Whether no topic may be born."""

    def __post_init__(self) -> None:
        self.most = most_topics(len(self.shards.frequencies))
        self.word_cuts = cuts(self.shards.frequencies, 1 if len(self.shards) == 1 else TURNS)
        self.sums = np.zeros((0, 0), np.float32)
        slots = max(len(self.past), *(int(own.max(initial=0)) + 1 for own in self.labels))
        sizes = padded(self.past.words.sum(axis=1), slots)
        sizes += sum(np.bincount(own, minlength=slots) for own in self.labels)
        self.shards.deal(self.labels)
        self.known = [padded(self.past.words, MOST_TOPICS).T.tocsr()]
        """For each run of words, the counts (words, topics) that one shard cannot see by itself."""
        self.relabel(np.arange(slots), sizes, sizes / sizes.sum())
        self.anchor()

    def anchor(self) -> None:
        """Keep the labels here. A checkpoint needs them, and a lost shard is made from them."""
        self.labels = self.shards.ask(Shard.labels)
        self.shards.deal(self.labels)

    def keeping(self, slots: Array, past: Past) -> Self:
        """A closed chain of one shard with these topics, which share out the others' tokens."""
        numbers = np.full(len(self.sizes), -1, np.int16)
        numbers[slots] = np.arange(len(slots))
        labels, sizes = numbers[self.shards.ask(Shard.labels)[0]], self.tables[slots]
        loose = np.flatnonzero(labels < 0)
        labels[loose] = self.rng.choice(len(slots), len(loose), p=sizes / sizes.sum())
        return replace(self, labels=[labels], past=past, closed=True)

    def seeds(self) -> list[int]:
        return list(self.rng.integers(2**63, size=len(self.shards)).tolist())

    def relabel(self, labels: Array, sizes: Array, weights: Array) -> None:
        """Give the topics or halves of these `sizes` new `labels`, which have these `weights`.

        They are then numbered by falling size, after those with a past.
        """
        sizes, kept = np.bincount(labels, sizes, len(weights)), len(self.past)
        order = np.append(np.arange(kept), kept + np.argsort(-sizes[kept:], kind="stable"))
        self.shards.change(partial(Shard.relabelled, numbers=np.argsort(order)[labels]))
        order = order[: kept + np.count_nonzero(sizes[kept:])]
        self.sizes, self.weights = sizes[order], weights[order]
        if len(self.shards) > 1:
            counts = _summed(self.shards.ask(Shard.word_counts))
            self.known = [counts[first:last] for first, last in pairwise(self.word_cuts)]
        self.reweigh(learn=())

    @property
    def room(self) -> int:
        """How many more topics splits may make. The last slots are left for births."""
        taken = len(self.past) + np.count_nonzero(self.sizes[len(self.past) :])
        return max(int(0.9 * self.most - taken), 0)

    def word_counts(self) -> Any:
        """(slots, words)"""
        if len(self.shards) > 1:
            counts = sparse.vstack(self.known, "csr")
        else:
            counts = _summed(self.shards.ask(Shard.word_counts))
            counts = counts + self.known[0] if len(self.past) else counts
        return counts.T.tocsr()[: len(self.sizes)].astype(float)

    def reweigh(self, learn: tuple[str, ...]) -> None:
        """Draw the tables, then the concentrations named, then the weights."""
        rng, pulls = self.rng, self.document_concentration * self.weights
        own = np.sum(self.shards.ask(Shard.tables, [pulls] * len(self.shards), self.seeds()), 0)
        self.tables = own + padded(self.past.tables, len(own))
        if "document_concentration" in learn:
            self.document_concentration = redraw_concentration(
                self.document_concentration, self.shards.lengths, own.sum(), GROUP_RATE, rng
            )
        if "concentration" in learn:
            total, alive = self.tables.sum(keepdims=True), int((self.tables >= 1).sum())
            self.concentration = redraw_concentration(
                self.concentration, total, alive, TOP_RATE, rng
            )
        weights = np.exp(log_dirichlet(np.append(self.tables, self.concentration), rng))
        self.weights, self.unborn = weights[:-1], weights[-1]

    def level(self, offered: Array) -> None:
        """Give the `offered` slots equal weights, empty or not, so that all can grow in a sweep."""
        self.sizes = padded(self.sizes, max(len(offered), len(self.sizes)))
        self.weights, self.unborn = padded(offered / offered.sum(), len(self.sizes)), 0.0

    def sweep(self, record: bool = False) -> None:
        """Redraw every token's topic. With `record`, add to `sums`, which leaves out the past.

        One shard adds its tokens' chances. Several add their labels, which travel anyway.
        """
        spare, count, turns = self._spare(), len(self.shards), len(self.known)
        if record and self.sums.shape[1] < len(self.sizes):
            wider = np.zeros((len(self.prior.pulls), len(self.sizes) + 4 * RUN), np.float32)
            wider[: len(self.sums), : self.sums.shape[1]] = self.sums
            self.sums = wider
        step = partial(Shard.swept, sums=self.sums if record and count == 1 else None)
        pulls = self.document_concentration * self.weights
        for turn in range(turns):
            runs = [(shard + turn) % turns for shard in range(count)]
            menus = [self._menu(pulls, spare[shard::count]) for shard in range(count)]
            found = self.shards.change(step, [*map(self._words, runs)], menus, self.seeds())
            sizes, all_pulls, changes = zip(*found, strict=True)
            self.sizes = sizes[0] + sum(own - self.sizes for own in sizes[1:])
            pulls = np.max(all_pulls, axis=0)
            spare = spare[pulls[spare] == 0]
            for run in range(min(turns, count) if count > 1 else 0):
                self.known[runs[run]] = self.known[runs[run]] + _summed(changes[run::turns])
        self.weights = pulls / self.document_concentration
        if record and count > 1:
            cells = sparse.vstack(self.known, "csr").tocoo()
            self.sums[cells.row, cells.col] += cells.data

    def _spare(self) -> Array:
        """Empty slots, with more made if the births of one sweep might fill them."""
        kept = len(self.past)
        taken = kept + np.count_nonzero(self.weights[kept:])
        wanted = int(taken + RUN * min(len(self.shards), TURNS) + self.concentration)
        slots = max(min(RUN * -(-wanted // RUN), self.most), RUN * -(-len(self.sizes) // RUN))
        self.sizes, self.weights = padded(self.sizes, slots), padded(self.weights, slots)
        return kept + np.flatnonzero(self.weights[kept:] == 0)

    def _menu(self, pulls: Array, spare: Array) -> Menu:
        decays = np.append(0.0, self.rng.standard_exponential(len(spare)).cumsum())
        unborn = 0.0 if self.closed else self.document_concentration * self.unborn
        left = unborn * np.exp(-decays / self.concentration)
        return Menu(self.sizes, pulls, spare, left, np.zeros(1, np.int64))

    def _words(self, run: int) -> Words:
        (first, last), known = self.word_cuts[run : run + 2], self.known[run]
        whole = len(self.shards) > 1
        places = known.indptr.astype(np.int32), known.indices.astype(np.int16)
        prior = self.prior.pulls[first:last].copy(), self.prior.total
        return Words(first, *prior, *places, narrow(known.data) if whole else known.data, whole)


def _summed(counts: Iterable[tuple[Array, Array, Array]]) -> Any:
    return added(as_matrix(*own) for own in counts)
