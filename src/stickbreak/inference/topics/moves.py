"""Splits and merges for the warm-up. Each is judged by the joint probability.

They are greedy, so they only choose where the exact sampler starts.
"""

import math
from typing import Any

import numpy as np
from scipy.special import entr

from stickbreak.inference.topics.corpus import log_rising, starts_of, tally
from stickbreak.inference.topics.franchise import Franchise
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel

_PASSES = 4
# Nats of doubt that a merge is spared, for each topic there is. Hundreds of fragments would take
# too long to dissolve by sweeps, while a few large topics that overlap must not be joined.
_LENIENCY = 3.0
_MARGIN_PER_TOKEN = 0.25  # words repeat within documents, so any large topic would gain a little
_MARGIN = 10.0  # nats by which a split must win, as chance alone gives a few


def heights(chain: Franchise, words: Any, documents: Any, weights: Array) -> Array:
    """Each topic's part of the log probability of the words and labels, given its weight."""
    pulls = chain.document_concentration * weights.repeat(np.diff(documents.indptr))
    return chain.prior.log_evidence(words) + log_rising(documents, pulls)


def merge(chain: Franchise) -> None:
    """Offer each topic to those most like it in words and in documents."""
    words, documents, weights = chain.word_counts(), chain.document_counts(), chain.weights.copy()
    alive = np.flatnonzero(chain.sizes)
    others = np.concatenate([alive[nearest(counts[alive])] for counts in (words, documents)])
    a, b = np.unique(np.sort([np.tile(alive, 2), others], axis=0), axis=1)
    apart = heights(chain, words, documents, weights)
    joined = words[a] + words[b], documents[a] + documents[b], weights[a] + weights[b]
    gains = np.where(a == b, 0.0, heights(chain, *joined) - apart[a] - apart[b])
    order, starts = np.argsort(chain.topics, kind="stable"), starts_of(chain.sizes.astype(int))
    for pair in np.flatnonzero(gains > 0):
        both = [a[pair], b[pair]]
        tokens = np.concatenate([order[starts[k] : starts[k + 1]] for k in both])
        doubt = _doubt(chain, both, tokens, words[both].toarray(), documents[both].toarray())
        gains[pair] -= max(doubt - _LENIENCY * len(alive), 0.0)
    gainful = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > 0)]
    labels = paired(a[gainful], b[gainful], len(weights))
    chain.relabel(labels[chain.topics], np.bincount(labels, weights, len(weights)))


def _doubt(
    chain: Franchise, both: list[int], tokens: Array, words: Array, documents: Array
) -> float:
    """The entropy of the tokens' choices between two topics, each given all the others.

    Overlapping topics can be labelled in that many more ways, which one labelling does not show.
    """
    own, w = chain.topics[tokens] == np.array(both)[:, None], chain.corpus.words[tokens]
    pulls = chain.document_concentration * chain.weights[both, None]
    chances = (documents[:, chain.corpus.documents[tokens]] - own + pulls) * (
        (words[:, w] - own + chain.prior.pulls[w])
        / (chain.sizes[both, None] - own + chain.prior.total)
    )
    return float(entr(chances / chances.sum(axis=0)).sum())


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
    roots = counts.sqrt()
    overlaps = (roots @ roots.T).toarray() / np.sqrt(counts.sum(axis=1) + 1e-9)
    np.fill_diagonal(overlaps, -1.0)
    return np.asarray(overlaps.argmax(axis=1))


def split(chain: Franchise) -> None:
    """Offer to cut each topic in two, by its documents."""
    corpus, slots = chain.corpus, len(chain.sizes)
    order = corpus.by_document[np.argsort(chain.topics[corpus.by_document], kind="stable")]
    documents = chain.document_counts()
    turns = np.arange(slots).repeat(np.diff(documents.indptr)) + chain.rng.random(documents.nnz)
    sides = _two_sides(
        corpus.words[order],
        starts_of(documents.data.astype(np.int64)),
        documents.indptr.astype(np.int64),
        np.argsort(turns),
        chain.prior.pulls,
        chain.rng.logistic(size=(_PASSES, documents.nnz)),
    )
    halves = chain.topics.astype(np.int32)
    halves[order] += slots * sides.repeat(documents.data.astype(np.int64))
    words = tally(halves, corpus.words, (2 * slots, corpus.n_words))
    in_order = halves[corpus.by_document], corpus.documents[corpus.by_document]
    parts = tally(*in_order, (2 * slots, corpus.n_documents))
    spread = np.diff(parts.indptr).reshape(2, slots)
    weights = chain.weights * spread / np.maximum(spread.sum(axis=0), 1)
    gains = heights(chain, words, parts, weights.ravel()).reshape(2, slots).sum(axis=0)
    gains -= heights(chain, words[:slots] + words[slots:], documents, chain.weights)
    cut = np.zeros(slots, bool)
    gains -= _MARGIN_PER_TOKEN * chain.sizes
    count = min(np.count_nonzero(gains > _MARGIN), chain.room)
    cut[np.argsort(-gains, kind="stable")[:count]] = True
    weights = np.where(cut, weights, [chain.weights, np.zeros(slots)])
    chain.relabel(np.where(cut[chain.topics], halves, chain.topics), weights.ravel())


@kernel
def _two_sides(
    words: Array, cells: Array, topics: Array, order: Array, pulls: Array, noise: Array
) -> Array:
    """A side for each cell, which is the run of `words` that one topic has in one document.

    A topic's cells are placed one by one in `order`, then redrawn given the others.
    """
    sides, counts, total = np.zeros(len(order), np.int32), np.zeros((2, len(pulls))), pulls.sum()
    for k in range(len(topics) - 1):
        sizes, members = np.zeros(2), np.ones(2)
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
                    odds *= (counts[1, w] + pulls[w] + repeat) * (sizes[0] + ahead)
                    odds /= (counts[0, w] + pulls[w] + repeat) * (sizes[1] + ahead)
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
    return sides
