"""The HDP topic model by direct assignment (Teh and others, 2006).

    weights       ~ stick-breaking(concentration)
    proportions_d ~ DirichletProcess(document_concentration, weights)
    topic_k       ~ Dirichlet(eta)
    word          ~ topic_k, for k ~ proportions_d

Proportions and topics are integrated out. A Gibbs step draws the tokens' topics, the tables of the
Chinese restaurant franchise, and then weights ~ Dirichlet(tables, concentration). A topic keeps its
slot for as long as it has tokens.

With one shard the sampler is exact. With more, each sees the others' counts as of the sweep's start
(Newman and others, 2009), and reports the counts that it changed.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.engine.crf import GROUP_RATE, redraw_concentration
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.cells import MOST_TOPICS, Cells, total_of
from stickbreak.models.topics.corpus import (
    MOST_CELLS,
    DirichletPrior,
    Fixed,
)
from stickbreak.models.topics.shards import (
    RUN,
    Menu,
    Shard,
    Shards,
    Words,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_dirichlet
from stickbreak.persistence.archive import require, require_indices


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

    _sized = "labels", "prior"
    _constant = ("most",)

    def __post_init__(self) -> None:
        self.most = most_topics(len(self.shards.frequencies))
        self.sums = np.zeros((0, 0), np.float32)
        slots = max(len(self.past), *(int(own.max(initial=0)) + 1 for own in self.labels))
        sizes = padded(self.past.words.sum(axis=1), slots)
        sizes += sum(np.bincount(own, minlength=slots) for own in self.labels)
        self.shards.deal(self.labels)
        past = self.past.words.T.tocsr()
        self.known = Cells(past.data, past.indices.astype(np.int16), past.indptr.astype(np.int32))
        """The counts that one shard cannot see by itself: those of the past, or of all shards."""
        self.relabel(np.arange(slots), sizes, sizes / sizes.sum())
        self.anchor()

    @classmethod
    def at_random(
        cls,
        shards: Shards,
        count: int,
        fixed: Fixed,
        start: tuple[float, float],
        rng: np.random.Generator,
    ) -> Self:
        """With `count` topics. `start` is a document concentration and a mean word prior."""
        labels = [rng.integers(count, size=own, dtype=np.int16) for own in shards.tokens]
        top, local = fixed.concentration or tuned.CONCENTRATION, fixed.document_concentration
        prior = fixed.first_prior(shards.frequencies, start[1])
        past = Past.none(len(shards.frequencies))
        return cls(shards, labels, top, local or start[0], prior, rng, past)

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
            self.known = total_of(self.shards.ask(Shard.word_counts), self.shards.pool)
        self.draw_weights(learn=())

    @property
    def room(self) -> int:
        """How many more topics splits may make. The last slots are left for births."""
        taken = len(self.past) + np.count_nonzero(self.sizes[len(self.past) :])
        return max(int(tuned.SPLIT_ROOM * self.most - taken), 0)

    def word_counts(self) -> Any:
        """(slots, words)"""
        if len(self.shards) > 1:
            counts = self.known.matrix
        else:
            counts = self.shards.ask(Shard.word_counts)[0].matrix
            counts = counts + self.known.matrix if len(self.past) else counts
        return counts.T.tocsr()[: len(self.sizes)].astype(float)

    def draw_weights(self, learn: tuple[str, ...], drawn: list[Array] | None = None) -> None:
        """Draw the tables, if not `drawn`, then the concentrations named and the weights."""
        rng, alpha = self.rng, self.document_concentration * self.weights
        drawn = drawn or self.shards.ask(Shard.tables, [alpha] * len(self.shards), self.seeds())
        own = np.sum(drawn, axis=0)
        self.tables = own + padded(self.past.tables, len(own))
        if "document_concentration" in learn:
            self.document_concentration = redraw_concentration(
                self.document_concentration, self.shards.lengths, own.sum(), GROUP_RATE, rng
            )
        if "concentration" in learn:
            total, alive = self.tables.sum(keepdims=True), int((self.tables >= 1).sum())
            self.concentration = redraw_concentration(
                self.concentration, total, alive, tuned.TOP_RATE, rng
            )
        weights = np.exp(log_dirichlet(np.append(self.tables, self.concentration), rng))
        self.weights, self.unborn = weights[:-1], weights[-1]

    def equalize(self, offered: Array) -> None:
        """Give the `offered` slots equal weights, empty or not, so that all can grow in a sweep."""
        self.sizes = padded(self.sizes, max(len(offered), len(self.sizes)))
        self.weights, self.unborn = padded(offered / offered.sum(), len(self.sizes)), 0.0

    def sweep(self, record: bool = False, seat: bool = False) -> list[Array] | None:
        """Redraw every token's topic. With `record`, add to `sums`, which leaves out the past.

        One shard adds its tokens' chances. Several add their labels, which travel anyway. To save
        a journey, they also draw their tables for `draw_weights` if they are to `seat`.
        """
        spare, count = self._spare(), len(self.shards)
        if record and self.sums.shape[1] < len(self.sizes):
            wider = np.zeros((len(self.prior.pseudocounts), len(self.sizes) + 4 * RUN), np.float32)
            wider[: len(self.sums), : self.sums.shape[1]] = self.sums
            self.sums = wider
        sums, seat = self.sums if record else None, seat and count > 1
        words = Words(self.prior.pseudocounts.copy(), self.prior.total, *self.known, count > 1)
        step = partial(Shard.sweep, words=words, sums=None if count > 1 else sums, seat=seat)
        alpha = self.document_concentration * self.weights
        menus = [self._menu(alpha, spare[shard::count]) for shard in range(count)]
        found = self.shards.change(step, menus, self.seeds())
        sizes, alphas, changes, tables = zip(*found, strict=True)
        self.sizes = sizes[0] + sum(own - self.sizes for own in sizes[1:])
        self.weights = np.max(alphas, axis=0) / self.document_concentration
        if count > 1:
            self.known = total_of([self.known, *changes], self.shards.pool, sums)
        return list(tables) if seat else None

    def _spare(self) -> Array:
        """Empty slots, with more made if the births of one sweep might fill them."""
        kept = len(self.past)
        taken = kept + np.count_nonzero(self.weights[kept:])
        wanted = int(taken + RUN * min(len(self.shards), tuned.FEWEST_SHARDS) + self.concentration)
        slots = max(min(RUN * -(-wanted // RUN), self.most), RUN * -(-len(self.sizes) // RUN))
        self.sizes, self.weights = padded(self.sizes, slots), padded(self.weights, slots)
        return kept + np.flatnonzero(self.weights[kept:] == 0)

    def _menu(self, alpha: Array, spare: Array) -> Menu:
        decays = np.append(0.0, self.rng.standard_exponential(len(spare)).cumsum())
        unborn = 0.0 if self.closed else self.document_concentration * self.unborn
        left = unborn * np.exp(-decays / self.concentration)
        return Menu(self.sizes, alpha, spare, left, np.zeros(1, np.int64))

    def check(self) -> None:
        for own in self.labels:
            require_indices(own, MOST_TOPICS)
        require([self.weights, self.tables], 2, len(self.sizes))
        self.known.check_against(len(self.prior.pseudocounts))
