"""Passages that documents repeat, such as signatures and templates, found from counts alone.

A passage shows as words that have nearly the same documents. Two words have the same least of some
random keys of their documents with a chance of their Jaccard index (Broder, 1997), so words that
share several such minima are found without comparing all pairs.
"""

from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.corpus import tally
from stickbreak.numerics.arrays import Array


def _buckets(counts: Any) -> tuple[Array, Array]:
    """The words that occur and, for each of several draws, a number that like words share."""
    by_word, rng = sparse.csc_array(counts), np.random.default_rng(0)
    words, (draws, minima) = np.flatnonzero(np.diff(by_word.indptr)), tuned.HASHES
    keys = (rng.integers(2**62, size=counts.shape[0]) for _ in range(draws + minima))
    least = [np.minimum.reduceat(own[by_word.indices], by_word.indptr[words]) for own in keys]
    hashes = (np.sum(least[draw : draw + minima], axis=0) for draw in range(draws))
    return words, np.array([np.unique(own, return_inverse=True)[1] for own in hashes])


def echoes(counts: Any) -> Array:
    """For each word, about how many have nearly the same documents, itself included."""
    (words, buckets), found = _buckets(counts), np.ones(counts.shape[1])
    found[words] = np.mean([np.bincount(own)[own] for own in buckets], axis=0)
    return found


def in_passages(counts: Any) -> Any:
    """Which cells of the CSR `counts` belong to a passage, whose documents say more besides.

    The core of a passage is words that occur once in each of its documents, and seldom elsewhere.
    That sets it apart from a theme. Other words that nearly all those documents have belong to it.
    """
    present, once = counts.sign(), (counts == 1).astype(float)
    once = once.multiply(once.sum(axis=0) >= tuned.PASSAGE_DOCUMENTS).tocsr()
    once.eliminate_zeros()
    if not once.nnz:
        return once
    words, buckets = _buckets(once)
    buckets = buckets + len(words) * np.arange(len(buckets))[:, None]
    cores = tally(buckets.ravel(), np.tile(words, len(buckets)), (buckets.size, counts.shape[1]))
    cores = cores[cores.sum(axis=1) >= tuned.PASSAGE_WORDS]
    holders = _most(cores @ once.T, cores.sum(axis=1))
    sizes, own = holders.sum(axis=1), (holders @ once).tocoo()
    close = own.data >= tuned.NEAR * np.maximum(sizes[own.row], present.sum(axis=0)[own.col])
    sure = np.bincount(own.row, close, len(sizes)) >= tuned.PASSAGE_WORDS
    holders = holders[sure & (sizes >= tuned.PASSAGE_DOCUMENTS)]
    passages = _most(holders @ present, holders.sum(axis=1))
    besides = present.sum(axis=1) - (holders.T @ passages).sign().multiply(present).sum(axis=1)
    added = holders @ besides >= tuned.OWN_WORDS * holders.sum(axis=1)
    return (holders[added].T @ passages[added]).sign().multiply(present).tocsr()


def _most(times: Any, totals: Array) -> Any:
    """Ones where the CSR `times` are most of their row's total."""
    return (times.multiply(1 / np.maximum(totals, 1)[:, None]).tocsr() >= tuned.NEAR).astype(float)
