"""Splits and merges of the topics of a chain.

They are judged by the joint probability, whose part for the documents is a sum over shards. They
are greedy, so they only choose where the exact sampler starts.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import entr

from stickbreak.data.rows import added
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.corpus import (
    DirichletPrior,
    log_rising_by_row,
    starts_of,
    tally,
)
from stickbreak.models.topics.gibbs import Franchise, padded
from stickbreak.models.topics.shards import (
    Shard,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel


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
