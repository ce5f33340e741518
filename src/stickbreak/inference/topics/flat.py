"""The run of the flat topic model: a level start, splits and merges, then exact draws."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from stickbreak.inference.topics import moves
from stickbreak.inference.topics.corpus import Corpus, Fixed
from stickbreak.inference.topics.franchise import Franchise, most_topics
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

log = logging.getLogger(__name__)

_SPECK = 0.1  # a topic under this share of the mean size is not counted or reported
_ROUND, _MOST_ROUNDS = 5, 60


@dataclass(frozen=True, eq=False)
class Topics:
    """Averages over the draws, by falling size, and what was measured of each draw."""

    words: Array
    sizes: Array
    pulls: Array
    """The Dirichlet prior on a new document's proportions."""
    word_prior: Array
    draws: dict[str, Array]
    n_iter: int
    stop_reason: str


def shards_for(corpus: Corpus) -> int:
    """Large corpora are cut up for threads, whether or not there are any, to give one result."""
    return 4 if len(corpus) >= 1_000_000 else 1


def fit_topics(
    corpus: Corpus,
    fixed: Fixed,
    first: int | None,
    sweeps: tuple[int, int],
    pool: Pool,
    rng: np.random.Generator,
) -> Topics:
    """From `first` topics, with `sweeps` to warm up and to average over."""
    (n_warmup, n_draws), n = sweeps, len(corpus)
    offered = int(
        min(max(n / 500, 20), max(250, math.sqrt(n) / 4), n, most_topics(corpus.n_words) / 2)
    )
    usual_length = n / np.count_nonzero(corpus.lengths)
    chain = Franchise(
        corpus,
        rng.integers(first or offered, size=n, dtype=np.int16),
        fixed.concentration or 10.0,
        fixed.document_concentration or min(usual_length / 5, 20.0),
        fixed.first_prior(corpus, 0.02),
        rng,
        shards_for(corpus),
    )
    level = max(offered, len(chain.sizes))
    for sweep in range(n_warmup):
        log.info("warming up: sweep %d of %d", sweep + 1, n_warmup)
        chain.level(level)
        chain.sweep(pool)
    chain.reweigh(learn=())
    rounds = _settle(chain, fixed, pool) if n_warmup else 0

    measures, pulls = [], np.zeros(chain.most)
    for sweep in range(n_draws):
        log.info("averaging: sweep %d of %d, %d topics", sweep + 1, n_draws, _count(chain))
        _step(chain, fixed, pool, sweep, record=True)
        pulls[: len(chain.weights)] += chain.document_concentration * chain.weights / n_draws
        measures.append((_count(chain), chain.concentration, chain.document_concentration))
    sizes = chain.sums.sum(axis=0, dtype=float) / n_draws
    kept = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= _least(chain))]
    names = "n_topics", "concentration", "document_concentration"
    reason = "max_iter" if rounds == _MOST_ROUNDS else "completed"
    return Topics(
        chain.prior.smoothed(chain.sums.T[kept] / np.float64(n_draws)),
        sizes[kept],
        pulls[kept] + 1e-12,
        chain.prior.pulls,
        {name: np.array([v]) for name, v in zip(names, zip(*measures, strict=True), strict=True)},
        n_warmup + rounds * _ROUND + n_draws,
        reason if chain.room else "topic_limit",
    )


def _step(chain: Franchise, fixed: Fixed, pool: Pool, sweep: int, record: bool = False) -> None:
    chain.sweep(pool, record)
    chain.reweigh(fixed.learned)
    if fixed.word_prior is None and sweep % _ROUND == 0:
        chain.prior = chain.prior.redrawn(chain.word_counts(), chain.rng)


def _settle(chain: Franchise, fixed: Fixed, pool: Pool) -> int:
    """Rounds of sweeps and moves, until the count of topics neither falls nor soars."""
    counts = [_count(chain)]
    while len(counts) <= _MOST_ROUNDS:
        log.info("splitting and merging: %d topics", counts[-1])
        for sweep in range(_ROUND):
            _step(chain, fixed, pool, sweep)
        moves.merge(chain)
        moves.split(chain)
        counts.append(_count(chain))
        # A few topics cost little to get exactly right. Among hundreds, some always come and go.
        patience = 3 if counts[-1] > 100 else 8
        if len(counts) > patience and 0.97 < counts[-1] / counts[-1 - patience] < 1.3:
            break
    return len(counts) - 1


def _least(chain: Franchise) -> float:
    return float(_SPECK * len(chain.corpus) / np.count_nonzero(chain.sizes))


def _count(chain: Franchise) -> int:
    return int(np.count_nonzero(chain.sizes >= _least(chain)))
