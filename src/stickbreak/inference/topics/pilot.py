"""The start for documents whose words differ little, chosen by how it predicts held-out ones.

A warm-up with hundreds of topics would fit their noise. Its fragments would then stay, or all merge
into one. So a chain on a sample drops its smallest topics step by step, and the best step is kept.
"""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stickbreak.inference.topics.corpus import Corpus, DirichletPrior, Fixed
from stickbreak.inference.topics.folding import by_blocks, completion, proportions
from stickbreak.inference.topics.franchise import Franchise, Past
from stickbreak.inference.topics.shard import Shard
from stickbreak.inference.topics.shards import Shards
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

log = logging.getLogger(__name__)

SAMPLE_TOKENS = 200_000
_BLURRED = 3.5  # news and abstracts repeat their words tens of times as often as chance would
_MOST_OFFERED = 64
_HELD_OUT = 6  # one document in this many
_PATIENCE = 3
_TIE = 0.002  # nats a token. More topics win a tie, as merges can mend that and splits cannot


def is_blurred(counts: Any) -> bool:
    """Whether two tokens of one word share a document little more often than any two tokens do."""
    lengths, frequencies = counts.sum(axis=1), counts.sum(axis=0)
    chance = lengths @ (lengths - 1) / max(lengths.sum() * (lengths.sum() - 1), 1)
    others = np.maximum(frequencies[counts.indices] - 1, 1)
    repeats = counts.data @ ((counts.data - 1) / others)
    return bool(repeats < _BLURRED * chance * frequencies[frequencies > 1].sum())


@dataclass(frozen=True, eq=False)
class Start:
    counts: Array
    """(words, topics)"""
    document_concentration: float
    prior: DirichletPrior

    def dealt(self, shard: Shard, seed: int) -> Array:
        """A topic for each token, drawn by its word alone."""
        sums, words = (self.counts + self.prior.pulls[:, None]).cumsum(axis=1), shard.corpus.words
        ends = np.arange(len(sums))[:, None] + sums / sums[:, -1:]
        places = words + np.random.default_rng(seed).random(len(words))
        found = np.searchsorted(ends.ravel(), places, "right") - words * np.int64(sums.shape[1])
        return np.asarray(np.minimum(found, sums.shape[1] - 1), np.int16)


def piloted(
    sample: Any, fixed: Fixed, offered: int, n_warmup: int, rng: np.random.Generator
) -> Start | None:
    """None unless the CSR `sample` is blurred, and better with fewer topics than are `offered`."""
    sample = sample[np.diff(sample.indptr) > 0]
    if sample.shape[0] < 10 * _HELD_OUT or not is_blurred(sample):
        return None
    out = rng.permutation(sample.shape[0]) % _HELD_OUT == 0
    corpus, top = Corpus.of(sample[~out]), min(offered, _MOST_OFFERED)
    chain = Franchise(
        Shards.whole(corpus),
        [rng.integers(top, size=len(corpus), dtype=np.int16)],
        fixed.concentration or 10.0,
        fixed.document_concentration or 5.0,
        fixed.first_prior(corpus.frequencies, 0.1),
        rng,
        Past.none(corpus.n_words),
        closed=True,
    )
    for _ in range(n_warmup // 3):
        chain.level(np.ones(top, bool))
        chain.sweep()
    scores: list[float] = []
    good: list[tuple[float, Start]] = []
    while len(scores) <= _PATIENCE + (np.argmax(scores) if scores else 0):
        log.info("trying %d topics on held-out documents", np.count_nonzero(chain.sizes))
        start, pulls = _settled(chain, fixed, max(n_warmup // (8 if scores else 3), 2))
        scores.append(_score(start, pulls, sample[out]))
        good = [own for own in (*good, (scores[-1], start)) if own[0] >= max(scores) - _TIE]
        if len(pulls) == 1:
            break
        count = int(len(pulls) * (0.75 if len(pulls) > 32 else 0.9))
        chain = chain.keeping(np.argsort(-chain.sizes, kind="stable")[:count], chain.past)
    return None if np.argmax(scores) == 0 and top < offered else good[0][1]


def _settled(chain: Franchise, fixed: Fixed, sweeps: int) -> tuple[Start, Array]:
    """The average of the later half of some sweeps, and a new document's pulls."""
    for sweep in range(sweeps):
        chain.reweigh(fixed.learned)
        if fixed.word_prior is None and sweep % 3 == 0:
            chain.prior = chain.prior.redrawn(chain.word_counts(), chain.rng)
        chain.sweep(record=sweep >= sweeps // 2)
    alive = np.flatnonzero(chain.sizes)
    counts, concentration = chain.sums[:, alive].astype(float), chain.document_concentration
    start = Start(counts / math.ceil(sweeps / 2), concentration, chain.prior)
    return start, concentration * chain.sizes[alive] / chain.sizes.sum()


def _score(start: Start, pulls: Array, held_out: Any) -> float:
    topics = start.prior.smoothed(start.counts.T)
    model = np.array(topics.T, order="C"), pulls

    def fold(seen: Any) -> Array:
        return by_blocks(proportions, seen, Pool(), *model)

    total, n = np.sum([completion(held_out, topics, fold, seed) for seed in range(3)], axis=0)
    return float(total / max(n, 1))
