"""The fit of the flat topic model: how many topics a run is offered, and its checkpoints."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stickbreak.checkpoints import loop, remembered, so_far
from stickbreak.inference.topics.corpus import Fixed
from stickbreak.inference.topics.franchise import Franchise, Past, most_topics
from stickbreak.inference.topics.pilot import piloted
from stickbreak.inference.topics.run import NEAR, Run, Topics
from stickbreak.inference.topics.shards import Shards

TOKENS_PER_OFFER = 500
_FEWEST_OFFERED = 20
_FALLEN = 0.65  # a count under this share of the offer does not hang on it
_CHEAP_OFFER = 50  # a run this small costs little to repeat


def offer_for(n_tokens: float, n_words: int) -> int:
    """How many topics a warm-up gives equal weight."""
    many = min(max(n_tokens / TOKENS_PER_OFFER, _FEWEST_OFFERED), max(250, math.sqrt(n_tokens) / 4))
    return int(min(many, n_tokens, most_topics(n_words) / 2))


def first_run(
    shards: Shards,
    sample: Any,
    fixed: Fixed,
    first: int | None,
    sweeps: tuple[int, int],
    rng: np.random.Generator,
) -> Run:
    """From `first` topics, or a pilot on the CSR `sample`. `sweeps` warm up, and are averaged."""
    n, offered = sum(shards.tokens), offer_for(sum(shards.tokens), len(shards.frequencies))
    start = None
    if sweeps[0] and offered > _FEWEST_OFFERED:
        start = remembered(lambda: piloted(sample, fixed, offered, sweeps[0], rng), rng)
    if start is None:
        return _level_run(shards, fixed, first or offered, offered, sweeps, rng)
    shards.deal([np.zeros(own, np.int16) for own in shards.tokens])
    labels = shards.ask(start.dealt, rng.integers(2**63, size=len(shards)).tolist())
    learned = fixed.concentration or 10.0, start.document_concentration, start.prior
    chain = Franchise(shards, labels, *learned, rng, Past.none(len(shards.frequencies)))
    # The whole corpus may show topics that the sample could not.
    more = int(start.counts.shape[1] * math.sqrt(n / sample.sum()))
    return Run(chain, fixed, np.ones(min(more, offered), bool), -(-sweeps[0] // 3), sweeps[1], True)


def _level_run(
    shards: Shards,
    fixed: Fixed,
    first: int,
    offered: int,
    sweeps: tuple[int, int],
    rng: np.random.Generator,
) -> Run:
    n, n_words = sum(shards.tokens), len(shards.frequencies)
    usual_length = n / np.count_nonzero(shards.lengths)
    chain = Franchise(
        shards,
        [rng.integers(first, size=own, dtype=np.int16) for own in shards.tokens],
        fixed.concentration or 10.0,
        fixed.document_concentration or min(usual_length / 5, 20.0),
        fixed.first_prior(shards.frequencies, 0.02),
        rng,
        Past.none(n_words),
    )
    return Run(chain, fixed, np.ones(max(offered, len(chain.sizes)), bool), *sweeps)


def warmed(run: Run) -> Run:
    """Ready to average. Where the topics outgrow the offer, three times as many are offered afresh.

    That run is kept if it falls well back, which on real text it seldom does.
    """
    run, shards = _advanced(run, lambda run: run.warm), run.chain.shards
    if not (run.n_warmup and run.limited):
        return run
    offered, found = np.count_nonzero(run.offered), run.counts[-1]
    more = int(min(3 * found, sum(shards.tokens), run.chain.most / 2))
    if _FALLEN * more <= found or (offered > _CHEAP_OFFER and NEAR * found < offered):
        return run
    second = _level_run(shards, run.fixed, more, more, (run.n_warmup, run.n_draws), run.chain.rng)
    second = _advanced(second, lambda run: run.warm, best=False)
    return second if second.counts[-1] < _FALLEN * more else run


def fit_topics(run: Run) -> Topics:
    run = _advanced(warmed(run), lambda run: run.done)
    return run.sketch().topics(run.stop_reason)


def _advanced(run: Run, enough: Callable[[Run], bool], best: bool = True) -> Run:
    shards = run.chain.shards
    with loop(shards, run.chain.rng) as rounds:
        run = rounds.resume(run)
        shards.deal(run.chain.labels)
        while not enough(run):
            run.advance()
            if best:
                so_far(run.sketch())
            rounds.keep(run)
    return run
