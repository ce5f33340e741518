"""The schedule of a flat topic fit: a warm-up, splits and merges, then exact draws of `gibbs`.

The warm-up holds the weights of the topics on offer equal, which is latent Dirichlet allocation by
collapsed Gibbs sampling (Griffiths and Steyvers, 2004).

Where documents' words differ little, hundreds of topics would fit their noise, and the fragments
would then stay, or all merge into one. So a pilot chain on a sample drops its smallest topics step
by step, and the run starts from the step that best predicts held-out documents.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics import moves
from stickbreak.models.topics.corpus import Corpus, DirichletPrior, Fixed, repeats
from stickbreak.models.topics.gibbs import Franchise, Past, most_topics, padded
from stickbreak.models.topics.predictive import held_out_score
from stickbreak.models.topics.shards import Shard, Shards
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import whole
from stickbreak.persistence.archive import require_indices
from stickbreak.persistence.checkpoints import loop, remembered, so_far

log = logging.getLogger(__name__)

_MEASURES = "n_topics", "concentration", "document_concentration"


@dataclass(frozen=True, eq=False)
class Topics:
    """Averages over the draws, and what was measured of each draw."""

    words: Array
    sizes: Array
    tables: Array
    word_prior: Array
    draws: dict[str, Array]
    n_iter: int
    stop_reason: str
    limited: bool
    """Whether there are about as many as were offered, so that more would have been taken."""

    @property
    def counts(self) -> Array:
        return DirichletPrior(self.word_prior).counts_of(self.words, self.sizes)

    @property
    def mixed(self) -> bool:
        """Whether a document has several topics."""
        return bool(self.draws["document_concentration"].any())

    @property
    def alpha(self) -> Array:
        """A new document's prior on the topics."""
        weights = self.tables / (self.tables.sum() + self.draws["concentration"].mean())
        return np.maximum((self.draws["document_concentration"].mean() or 1.0) * weights, 1e-12)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """What a run has found so far, for every slot."""

    counts: Any
    """(words, slots), dense or sparse, on any scale."""
    n_tokens: int
    tables: Array
    least: float
    prior: DirichletPrior
    measures: list[tuple[int, float, float]]
    n_iter: int
    limited: bool

    @property
    def kept(self) -> Array:
        """The slots that are not negligible, by falling size."""
        sizes = self.counts.sum(axis=0, dtype=float)
        large = self.n_tokens / sizes.sum() * sizes >= self.least
        return np.argsort(-sizes, kind="stable")[: np.count_nonzero(large)]

    def topics(self, reason: str) -> Topics:
        kept, scale = self.kept, self.n_tokens / self.counts.sum(axis=0, dtype=float).sum()
        counts = self.counts.T[kept]
        counts = scale * (counts.toarray() if sparse.issparse(counts) else counts)
        return self.of(counts, self.tables[kept], reason)

    def of(self, counts: Array, tables: Array, reason: str) -> Topics:
        """The topics with these counts (topics, words)."""
        each = zip(_MEASURES, zip(*self.measures, strict=True), strict=True)
        found = self.prior.smoothed(counts), counts.sum(axis=1), tables, self.prior.pseudocounts
        draws = {name: np.array([own]) for name, own in each}
        return Topics(*found, draws, self.n_iter, reason, self.limited)


@dataclass(eq=False)
class Run:
    """A chain on its way, a round of sweeps at a time."""

    chain: Franchise
    fixed: Fixed
    offered: Array
    """Which slots have equal weights in the warm-up."""
    n_warmup: int
    n_draws: int
    tested: bool = False
    """Whether held-out documents have borne out the number of topics."""
    n_iter: int = 0
    counts: list[int] = field(default_factory=list)
    """The number of topics before the splits and merges, and after each round of them."""
    measures: list[tuple[int, float, float]] = field(default_factory=list)
    tables: Array = field(default_factory=lambda: np.zeros(0))
    """Summed over the draws."""

    _constant = "n_warmup", "n_draws"

    @property
    def done(self) -> bool:
        return len(self.measures) == self.n_draws

    @property
    def warm(self) -> bool:
        return self.n_iter >= self.n_warmup and (not self.n_warmup or self._settled())

    @property
    def limited(self) -> bool:
        return not self.tested and bool(self._count() > tuned.NEAR * np.count_nonzero(self.offered))

    @property
    def stop_reason(self) -> str:
        reason = "max_iter" if len(self.counts) > tuned.MOST_ROUNDS else "completed"
        return reason if self.chain.room else "topic_limit"

    def advance(self) -> None:
        if self.n_iter < self.n_warmup:
            self._warm_up()
        elif not self.warm:
            self._move()
        else:
            self._average()
        self.chain.anchor()

    def _warm_up(self) -> None:
        for _ in range(min(2 * tuned.ROUND, self.n_warmup - self.n_iter)):
            log.info("warming up: sweep %d of %d", self.n_iter + 1, self.n_warmup)
            self.chain.equalize(self.offered)
            self.chain.sweep()
            self.n_iter += 1
        self.chain.draw_weights(learn=())
        self.counts = [self._count()]

    def _move(self) -> None:
        log.info("splitting and merging: %d topics", self.counts[-1])
        for sweep in range(tuned.ROUND):
            self._step(sweep)
        moves.merge(self.chain)
        moves.split(self.chain)
        self.counts.append(self._count())

    def _settled(self) -> bool:
        """Whether the count of topics neither falls nor soars."""
        counts, (low, high) = self.counts, tuned.STEADY
        # A few topics cost little to get exactly right. Among hundreds, some always come and go.
        patience = tuned.PATIENCE_MANY if counts[-1] > tuned.MANY_TOPICS else tuned.PATIENCE_FEW
        steady = len(counts) > patience and low < counts[-1] / counts[-1 - patience] < high
        return steady or len(counts) > tuned.MOST_ROUNDS

    def _average(self) -> None:
        for sweep in range(len(self.measures), self.n_draws)[: tuned.ROUND]:
            log.info("averaging: sweep %d of %d, %d topics", sweep + 1, self.n_draws, self._count())
            self._step(sweep, record=True)
            self.tables = padded(self.tables, len(self.chain.tables)) + self.chain.tables
            self.measures.append(self._measured())

    def _step(self, sweep: int, record: bool = False) -> None:
        chain = self.chain
        chain.draw_weights(self.fixed.learned, chain.sweep(record, seat=True))
        if self.fixed.word_prior is None and sweep % tuned.ROUND == 0:
            chain.prior = chain.prior.redrawn(chain.word_counts(), chain.rng, not len(chain.past))
        self.n_iter += 1

    @property
    def least(self) -> float:
        return float(
            tuned.NEGLIGIBLE * sum(self.chain.shards.tokens) / np.count_nonzero(self.chain.sizes)
        )

    def _count(self) -> int:
        return int(np.count_nonzero(self.chain.sizes >= self.least))

    def _measured(self) -> tuple[int, float, float]:
        return self._count(), self.chain.concentration, self.chain.document_concentration

    def snapshot(self) -> Snapshot:
        """The average of the draws so far or, before the first, the present state."""
        chain, drawn = self.chain, len(self.measures)
        counts = chain.sums if drawn else chain.word_counts().T
        tables = padded(self.tables / drawn if drawn else chain.tables, counts.shape[1])
        course = [*self.measures] or [self._measured()], self.n_iter, self.limited
        return Snapshot(counts, sum(chain.shards.tokens), tables, self.least, chain.prior, *course)

    def check(self) -> None:
        whole("n_iter", self.n_iter, 0)
        require_indices(len(self.measures), self.n_draws + 1)


def lacks_burstiness(counts: Any) -> bool:
    found, by_chance = repeats(counts)
    return found < tuned.BURSTINESS * by_chance


@dataclass(frozen=True, eq=False)
class Start:
    counts: Array
    """(words, topics)"""
    document_concentration: float
    prior: DirichletPrior

    def dealt(self, shard: Shard, seed: int) -> Array:
        """A topic for each token, drawn by its word alone."""
        sums, words = (
            (self.counts + self.prior.pseudocounts[:, None]).cumsum(axis=1),
            shard.corpus.words,
        )
        ends = np.arange(len(sums))[:, None] + sums / sums[:, -1:]
        places = words + np.random.default_rng(seed).random(len(words))
        found = np.searchsorted(ends.ravel(), places, "right") - words * np.int64(sums.shape[1])
        return np.asarray(np.minimum(found, sums.shape[1] - 1), np.int16)


def piloted(
    sample: Any, fixed: Fixed, offered: int, n_warmup: int, rng: np.random.Generator
) -> Start | None:
    """None unless the CSR `sample` is blurred, and better with fewer topics than are `offered`."""
    sample = sample[np.diff(sample.indptr) > 0]
    if sample.shape[0] < tuned.PILOT_DOCUMENTS or not lacks_burstiness(sample):
        return None
    out = rng.permutation(sample.shape[0]) % tuned.HELD_OUT == 0
    shards, top = Shards.whole(Corpus.of(sample[~out])), min(offered, tuned.PILOT_TOPICS)
    chain = Franchise.at_random(shards, top, fixed, tuned.PILOT_START, rng)
    chain.closed = True
    for _ in range(n_warmup // tuned.SHORT_WARMUP):
        chain.equalize(np.ones(top, bool))
        chain.sweep()
    scores: list[float] = []
    good: list[tuple[float, Start]] = []
    while len(scores) <= tuned.PILOT_PATIENCE + (np.argmax(scores) if scores else 0):
        log.info("trying %d topics on held-out documents", np.count_nonzero(chain.sizes))
        sweeps = n_warmup // (tuned.STEP_WARMUP if scores else tuned.SHORT_WARMUP)
        start, alpha = _settled(chain, fixed, max(sweeps, 2))
        scores.append(held_out_score(sample[out], start.prior.smoothed(start.counts.T), alpha))
        good = [own for own in (*good, (scores[-1], start)) if own[0] >= max(scores) - tuned.TIE]
        if len(alpha) == 1:
            break
        kept = tuned.KEPT_OF_MANY if len(alpha) > tuned.PILOT_MANY else tuned.KEPT
        count = int(len(alpha) * kept)
        chain = chain.keeping(np.argsort(-chain.sizes, kind="stable")[:count], chain.past)
    return None if np.argmax(scores) == 0 and top < offered else good[0][1]


def _settled(chain: Franchise, fixed: Fixed, sweeps: int) -> tuple[Start, Array]:
    """The average of the later half of some sweeps, and a new document's prior."""
    for sweep in range(sweeps):
        chain.draw_weights(fixed.learned)
        if fixed.word_prior is None and sweep % tuned.PILOT_ROUND == 0:
            chain.prior = chain.prior.redrawn(chain.word_counts(), chain.rng)
        chain.sweep(record=sweep >= sweeps // 2)
    alive = np.flatnonzero(chain.sizes)
    counts, concentration = chain.sums[:, alive].astype(float), chain.document_concentration
    start = Start(counts / math.ceil(sweeps / 2), concentration, chain.prior)
    return start, concentration * chain.sizes[alive] / chain.sizes.sum()


def offer_for(n_tokens: float, n_words: int) -> int:
    """How many topics a warm-up gives equal weight."""
    many = max(n_tokens / tuned.TOKENS_PER_OFFER, tuned.FEWEST_OFFERED)
    most = max(tuned.USUAL_OFFER, tuned.OFFER_PER_ROOT * math.sqrt(n_tokens))
    return int(min(many, most, n_tokens, most_topics(n_words) / 2))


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
    if sweeps[0] and offered > tuned.FEWEST_OFFERED:
        start = remembered(lambda: piloted(sample, fixed, offered, sweeps[0], rng), rng)
    if start is None:
        return _uniform_run(shards, fixed, first or offered, offered, sweeps, rng)
    shards.deal([np.zeros(own, np.int16) for own in shards.tokens])
    labels = shards.ask(start.dealt, rng.integers(2**63, size=len(shards)).tolist())
    learned = fixed.concentration or tuned.CONCENTRATION, start.document_concentration, start.prior
    chain = Franchise(shards, labels, *learned, rng, Past.none(len(shards.frequencies)))
    # The whole corpus may show topics that the sample could not.
    more = int(start.counts.shape[1] * math.sqrt(n / sample.sum()))
    n_warmup = math.ceil(sweeps[0] / tuned.SHORT_WARMUP)
    return Run(chain, fixed, np.ones(min(more, offered), bool), n_warmup, sweeps[1], tested=True)


def _uniform_run(
    shards: Shards,
    fixed: Fixed,
    first: int,
    offered: int,
    sweeps: tuple[int, int],
    rng: np.random.Generator,
) -> Run:
    length = sum(shards.tokens) / np.count_nonzero(shards.lengths)
    start = min(length / tuned.TOKENS_PER_TOPIC, tuned.DOCUMENT_CONCENTRATION), tuned.WORD_PRIOR
    chain = Franchise.at_random(shards, first, fixed, start, rng)
    return Run(chain, fixed, np.ones(max(offered, len(chain.sizes)), bool), *sweeps)


def warmed(run: Run) -> Run:
    """Ready to average. Where the topics outgrow the offer, many more are offered afresh.

    That run is kept if it falls well back, which on real text it seldom does.
    """
    run, shards = _advanced(run, lambda run: run.warm), run.chain.shards
    if not (run.n_warmup and run.limited):
        return run
    offered, found = np.count_nonzero(run.offered), run.counts[-1]
    more = int(min(tuned.SECOND_OFFER * found, sum(shards.tokens), run.chain.most / 2))
    not_worth = offered > tuned.CHEAP_OFFER and tuned.NEAR * found < offered
    if not_worth or tuned.FALLEN * more <= found:
        return run
    second = _uniform_run(shards, run.fixed, more, more, (run.n_warmup, run.n_draws), run.chain.rng)
    second = _advanced(second, lambda run: run.warm, best=False)
    return second if second.counts[-1] < tuned.FALLEN * more else run


def finished(run: Run) -> Run:
    return _advanced(warmed(run), lambda run: run.done)


def _advanced(run: Run, enough: Callable[[Run], bool], best: bool = True) -> Run:
    shards = run.chain.shards
    with loop(shards, run.chain.rng) as rounds:
        run = rounds.resume(run)
        shards.deal(run.chain.labels)
        while not enough(run):
            run.advance()
            if best:
                so_far(run.snapshot())
            rounds.keep(run)
    return run
