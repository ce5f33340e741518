"""A whole fit of flat topics: the kind of model, its fine topics, and their themes."""

import logging
import math
from functools import partial
from typing import Any

import numpy as np

from stickbreak.models.topics import grouping
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.base import thinned
from stickbreak.models.topics.corpus import Corpus, Fixed
from stickbreak.models.topics.gibbs import most_topics
from stickbreak.models.topics.predictive import held_out_score
from stickbreak.models.topics.run import Snapshot, Topics, finished, first_run, offer_for
from stickbreak.models.topics.shards import Shard, Shards
from stickbreak.models.topics.single import fit_single
from stickbreak.models.topics.themes import Themes
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import offers, remembered, so_far

log = logging.getLogger(__name__)


def fit_flat(
    counts: Any,
    sums: tuple[Array, Array],
    mixed: bool | None,
    fixed: Fixed,
    first: int | None,
    sweeps: tuple[int, int],
    rng: np.random.Generator,
    pool: Pool,
) -> tuple[Topics, Themes]:
    """Whether documents are `mixed` is chosen, if it is None. `sums` are by row and by column."""
    n = int(sums[0].sum())
    pilot, step = thinned(counts, n / tuned.PILOT_TOKENS), n / tuned.THEME_TOKENS
    if mixed is None and sweeps[0] and _are_short(pilot):
        mixed, offer = remembered(lambda: _trial(pilot, fixed, sweeps, rng), rng)
        first = first or (max(offer, offer_for(n, len(sums[1]))) if mixed else None)
    settings = fixed, first, sweeps, rng
    if mixed or mixed is None:
        run = finished(first_run(Shards.of(counts, *sums, pool), pilot, *settings))
        snapshot, reason, tokens = run.snapshot(), run.stop_reason, _tokens(run.chain.shards, step)
    else:
        sample, reason = thinned(counts, n / tuned.SINGLE_TOKENS), "completed"
        snapshot, tokens = remembered(lambda: fit_single(sample, n, *settings), rng)
        tokens = tokens[:, _one_in(tokens[0], tokens.shape[1] / tuned.THEME_TOKENS)]
    so_far(snapshot)
    topics = snapshot.topics(reason)
    numbers = np.full(max(snapshot.counts.shape[1], tokens[2].max() + 1), -1)
    numbers[snapshot.kept] = np.arange(len(topics.sizes))
    tokens[2] = np.maximum(numbers[tokens[2]], -1 if (numbers[tokens[2]] >= 0).any() else 0)
    sample = grouping.Labelled.of(tokens, len(sums[1]))
    refit = math.ceil(tuned.THEME_SWEEPS * sweeps[1])
    return topics, grouping.found(sample, topics.counts, topics.limited, refit, rng, pool)


def _one_in(documents: Array, step: float) -> Array:
    """Which of the tokens of these documents lie in one of every `step` that have any."""
    ranks, step = np.cumsum(np.bincount(documents) > 0) - 1, max(step, 1)
    return np.asarray((ranks // step > (ranks - 1) // step)[documents])


def _tokens(shards: Shards, step: float) -> Array:
    """(3, tokens): the document, word and slot of each, in one document of every `step`."""
    parts, before = shards.ask(partial(_shard_tokens, step=step)), 0
    for part in parts:
        part[0] += before
        before = part[0].max(initial=before) + 1
    return np.hstack(parts)


def _shard_tokens(shard: Shard, step: float) -> Array:
    corpus, kept = shard.corpus, _one_in(shard.corpus.documents, step)
    return np.array([corpus.documents[kept], corpus.words[kept], shard.topics[kept]], np.int32)


def _are_short(sample: Any) -> bool:
    """Whether a CSR sample has short texts, and enough for a trial."""
    lengths = sample.sum(axis=1)[np.diff(sample.indptr) > 0]
    return bool(len(lengths) >= tuned.PILOT_DOCUMENTS and np.median(lengths) <= tuned.SHORT_TEXT)


def _trial(
    sample: Any, fixed: Fixed, sweeps: tuple[int, int], rng: np.random.Generator
) -> tuple[bool, int]:
    """Whether mixing helps to predict the texts of a CSR sample, and the topics it was offered.

    Few tokens would get a small offer, and lose for that alone. So it follows the other model.
    """
    log.info("trying one topic a document on held-out documents")
    sample = sample[np.diff(sample.indptr) > 0]
    sample = thinned(sample, sample.sum() / tuned.TRIAL_TOKENS)
    out = rng.permutation(sample.shape[0]) % tuned.HELD_OUT == 0
    train, brief = sample[~out], (math.ceil(sweeps[0] / 2), math.ceil(sweeps[1] / 4))

    def score(found: Snapshot) -> float:
        topics = found.topics("completed")
        return held_out_score(sample[out], topics.words, topics.alpha, topics.mixed)

    with offers():  # a model on trial is not the best so far
        one = fit_single(train, int(train.sum()), fixed, None, brief, rng)[0]
        most = min(tuned.USUAL_SLOTS, most_topics(train.shape[1]) // 2)
        offer = min(tuned.SHORT_OFFER * len(one.kept), most)
        many = finished(first_run(Shards.whole(Corpus.of(train)), train, fixed, offer, brief, rng))
    return score(many.snapshot()) > score(one) - tuned.SINGLE_GAIN, offer
