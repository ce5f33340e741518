"""The HDP topic model by direct assignment (Teh and others, 2006), with splits and merges.

    weights       ~ stick-breaking(concentration)
    proportions_d ~ DirichletProcess(document_concentration, weights)
    topic_k       ~ Dirichlet(eta)
    word          ~ topic_k, for k ~ proportions_d

Proportions and topics are integrated out. A Gibbs step draws the tokens' topics, the tables of the
Chinese restaurant franchise, and then weights ~ Dirichlet(tables, concentration). A topic keeps its
slot for as long as it has tokens.

With one shard the sampler is exact. With more, each sees the others' counts as of the sweep's start
(Newman and others, 2009), and reports the counts that it changed.

Splits and merges are judged by the joint probability, whose part for the documents is a sum over
shards. They are greedy, so they only choose where the exact sampler starts.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import entr

from stickbreak.data.rows import added
from stickbreak.engine.crf import GROUP_RATE, redraw_concentration
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.cells import MOST_TOPICS, Cells, total_of
from stickbreak.models.topics.corpus import (
    MOST_CELLS,
    DirichletPrior,
    Fixed,
    log_rising_by_row,
    starts_of,
    tally,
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
from stickbreak.numerics.jit import kernel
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


def log_joints(chain: Franchise, words: Any, weights: Array, joins: Any) -> Array:
    """A part of the log probability of the words and labels, for each row of `joins`.

    A row picks the topics, or the halves on offer, that it takes as one. Those have these `words`.
    """
    alpha = chain.document_concentration * weights
    seats = chain.shards.ask(partial(_log_seating, alpha=alpha, joins=joins))
    return np.asarray(chain.prior.log_evidence(joins @ words) + sum(seats))


def _log_seating(shard: Shard, alpha: Array, joins: Any) -> Array:
    if shard.halves is None:
        documents = shard.document_counts(len(alpha))
    else:
        order, shape = shard.corpus.by_document, (len(alpha), shard.corpus.n_documents)
        documents = tally(shard.halves[order], shard.corpus.documents[order], shape)
    documents = joins @ documents
    return log_rising_by_row(documents, (joins @ alpha).repeat(np.diff(documents.indptr)))


def _merge_gains(chain: Franchise, words: Any, weights: Array, a: Array, b: Array) -> Array:
    """What taking each of `a` and that of `b` as one gains."""
    alone = sparse.eye_array(len(weights), format="csr")
    found = log_joints(chain, words, weights, sparse.vstack((alone, alone[a] + alone[b]), "csr"))
    return np.asarray(found[len(weights) :] - found[a] - found[b])


def merge(chain: Franchise) -> None:
    """Offer each topic to those most like it in words and in documents. Two with a past stay."""
    words, weights, slots = chain.word_counts(), chain.weights.copy(), len(chain.sizes)
    alive = np.flatnonzero(chain.sizes)
    shared = added(chain.shards.ask(partial(_shared_documents, slots=slots)))[alive][:, alive]
    others = np.append(nearest(words[alive]), _most_similar(shared.toarray(), shared.diagonal()))
    a, b = np.unique(np.sort([np.tile(alive, 2), alive[others]], axis=0), axis=1)
    free = (a != b) & (b >= len(chain.past))
    gains = _merge_gains(chain, words, weights, a := a[free], b := b[free])
    a, b, gains = a[gains > 0], b[gains > 0], gains[gains > 0]
    if len(gains):
        both, alpha = np.column_stack((a, b)), chain.document_concentration * weights
        words = sparse.diags_array(np.isin(np.arange(slots), both) * 1.0, format="csr") @ words
        entropies = partial(_entropies, pairs=both, words=words, alpha=alpha, prior=chain.prior)
        # Hundreds of fragments would take too long to dissolve by sweeps, while a few large topics
        # that overlap must not be joined.
        spared = tuned.MERGE_LENIENCY * len(alive)
        gains -= np.maximum(sum(chain.shards.ask(entropies)) - spared, 0.0)
    gainful = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > 0)]
    labels = paired(a[gainful], b[gainful], slots)
    chain.relabel(labels, chain.sizes, np.bincount(labels, weights, slots))


def _shared_documents(shard: Shard, slots: int) -> Any:
    return _overlaps(shard.document_counts(slots))


def _entropies(
    shard: Shard, pairs: Array, words: Any, alpha: Array, prior: DirichletPrior
) -> Array:
    """The entropy of the tokens' choices between two topics, each given all the others.

    Overlapping topics can be labelled in that many more ways, which one labelling does not show.
    """
    corpus, documents, sizes = shard.corpus, shard.document_counts(len(alpha)), words.sum(axis=1)
    order, found = np.argsort(shard.topics, kind="stable"), np.empty(len(pairs))
    starts = starts_of(np.bincount(shard.topics, minlength=len(alpha)))
    for pair, both in enumerate(pairs):
        tokens = np.concatenate([order[starts[k] : starts[k + 1]] for k in both])
        own, w = shard.topics[tokens] == both[:, None], corpus.words[tokens]
        seats = documents[both].toarray()[:, corpus.documents[tokens]] - own + alpha[both, None]
        fits = words[both].toarray()[:, w] - own + prior.pseudocounts[w]
        chances = seats * fits / (sizes[both, None] - own + prior.total)
        found[pair] = entr(chances / chances.sum(axis=0)).sum()
    return found


def paired(a: Array, b: Array, count: int) -> Array:
    """New labels for `count` items: each of `b` takes that of `a`, unless one was paired before."""
    labels, busy = np.arange(count), np.zeros(count, bool)
    for one, other in zip(a.tolist(), b.tolist(), strict=True):
        if not (busy[one] or busy[other]):
            busy[one] = busy[other] = True
            labels[other] = one
    return labels


def nearest(counts: Any) -> Array:
    """For each row, the other one of greatest Bhattacharyya overlap."""
    return _most_similar(_overlaps(counts).toarray(), counts.sum(axis=1))


def _overlaps(counts: Any) -> Any:
    roots = counts.sqrt()
    return roots @ roots.T


def _most_similar(overlaps: Array, totals: Array) -> Array:
    overlaps = overlaps / np.sqrt(totals + 1e-9)
    np.fill_diagonal(overlaps, -1.0)
    return np.asarray(overlaps.argmax(axis=1))


def split(chain: Franchise) -> None:
    """Offer to cut each topic in two, by its documents. Any past stays with the first half."""
    slots, past = len(chain.sizes), padded(chain.past.words, 2 * len(chain.sizes))
    found = _propose_halves(chain, padded(chain.past.guide, 2 * slots))
    if len(found) > 1:  # each topic's halves in the shard with most of it are a guide for all
        sizes = [words.sum(axis=1).reshape(2, slots).sum(axis=0) for words, _ in found]
        leaders, halves = np.tile(np.argmax(sizes, axis=0), 2), np.arange(2 * slots)
        stacked = sparse.vstack([words for words, _ in found], "csr")
        found = _propose_halves(chain, stacked[leaders * 2 * slots + halves])
    words, tables = added(found)
    tables = (tables + padded(chain.past.tables, 2 * slots)).reshape(2, slots)
    weights = chain.weights * tables / np.maximum(tables.sum(axis=0), 1)
    held, words, first = words.sum(axis=1).reshape(2, slots), words + past, np.arange(slots)
    gains = -_merge_gains(chain, words, weights.ravel(), first, first + slots)
    gains -= tuned.SPLIT_MARGIN_PER_TOKEN * held.sum(axis=0)
    cut, count = np.zeros(slots, bool), np.count_nonzero(gains > tuned.SPLIT_MARGIN)
    cut[np.argsort(-gains, kind="stable")[: min(count, chain.room)]] = True
    weights = np.where(cut, weights, [chain.weights, np.zeros(slots)])
    chain.relabel(np.append(first, first + slots * cut), words.sum(axis=1), weights.ravel())


def _propose_halves(chain: Franchise, guide: Any) -> list[tuple[Any, Array]]:
    step = partial(_halved, guide=guide, eta=chain.prior.pseudocounts)
    return chain.shards.change(step, chain.seeds())


def _halved(shard: Shard, seed: int, guide: Any, eta: Array) -> tuple[Shard, tuple[Any, Array]]:
    """With halves that start from the words in `guide`. Also their words and their documents."""
    corpus, slots, rng = shard.corpus, guide.shape[0] // 2, np.random.default_rng(seed)
    order = corpus.by_document[np.argsort(shard.topics[corpus.by_document], kind="stable")]
    documents = shard.document_counts(slots)
    owners, sizes = np.arange(slots).repeat(np.diff(documents.indptr)), documents.data.astype(int)
    sides = _two_sides(
        corpus.words[order],
        starts_of(sizes),
        documents.indptr.astype(np.int64),
        np.argsort(owners + rng.random(documents.nnz)),
        eta.copy(),
        (guide.indptr.astype(np.int64), guide.indices.astype(np.int64), guide.data.copy()),
        rng.logistic(size=(tuned.SPLIT_PASSES, documents.nnz)),
    )
    halves = shard.topics.copy()
    halves[order] += slots * sides.repeat(sizes)
    tables = np.bincount(owners + slots * sides, minlength=2 * slots)
    return replace(shard, halves=halves), (tally(halves, corpus.words, guide.shape), tables)


@kernel
def _two_sides(
    words: Array,
    cells: Array,
    topics: Array,
    order: Array,
    eta: Array,
    guide: tuple[Array, Array, Array],
    noise: Array,
) -> Array:
    """A side for each cell, which is the run of `words` that one topic has in one document.

    A topic's cells are placed one by one in `order`, then redrawn given the others.
    """
    sides, counts, total = np.zeros(len(order), np.int32), np.zeros((2, len(eta))), eta.sum()
    for k in range(len(topics) - 1):
        sizes, members = np.zeros(2), np.ones(2)
        for side in range(2):
            half = k + side * (len(topics) - 1)
            for j in range(guide[0][half], guide[0][half + 1]):
                counts[side, guide[1][j]] = guide[2][j]
                sizes[side] += guide[2][j]
        for turn in range(len(noise)):
            for place in range(topics[k], topics[k + 1]):
                cell = order[place]
                first, last = cells[cell], cells[cell + 1]
                if turn:
                    for i in range(first, last):
                        counts[sides[cell], words[i]] -= 1
                    sizes[sides[cell]] -= last - first
                    members[sides[cell]] -= 1
                odds, log_odds, repeat = members[1] / members[0], 0.0, 0
                for i in range(first, last):
                    w, ahead = words[i], total + i - first
                    repeat = repeat + 1 if i > first and w == words[i - 1] else 0
                    odds *= (counts[1, w] + eta[w] + repeat) * (sizes[0] + ahead)
                    odds /= (counts[0, w] + eta[w] + repeat) * (sizes[1] + ahead)
                    if not 1e-100 < odds < 1e100:
                        odds, log_odds = 1.0, log_odds + math.log(odds)
                side = int(log_odds + math.log(odds) > noise[turn, cell])
                if turn == 0 and place < topics[k] + 2:
                    side = place - topics[k]
                for i in range(first, last):
                    counts[side, words[i]] += 1
                sides[cell] = side
                sizes[side] += last - first
                members[side] += 1
        for i in range(cells[topics[k]], cells[topics[k + 1]]):
            counts[0, words[i]] = counts[1, words[i]] = 0.0
        for side in range(2):
            half = k + side * (len(topics) - 1)
            for j in range(guide[0][half], guide[0][half + 1]):
                counts[side, guide[1][j]] = 0.0
    return sides
