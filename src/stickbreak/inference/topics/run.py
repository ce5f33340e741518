"""One run of the flat topic model: a level start, splits and merges, then exact draws."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.inference.topics import moves
from stickbreak.inference.topics.corpus import DirichletPrior, Fixed
from stickbreak.inference.topics.franchise import Franchise, padded
from stickbreak.numerics.arrays import Array

log = logging.getLogger(__name__)

_SPECK = 0.1  # a topic under this share of the mean size is not counted or reported
NEAR = 0.8  # counts of topics this close are alike
_ROUND, _MOST_ROUNDS = 5, 60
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


@dataclass(frozen=True, eq=False)
class Sketch:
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

    def topics(self, reason: str) -> Topics:
        """Without specks, and by falling size."""
        sizes = self.counts.sum(axis=0, dtype=float)
        scale = self.n_tokens / sizes.sum()
        kept = np.argsort(-sizes, kind="stable")[: np.count_nonzero(scale * sizes >= self.least)]
        counts = self.counts.T[kept]
        counts = scale * (counts.toarray() if sparse.issparse(counts) else counts)
        return self.of(counts, self.tables[kept], reason)

    def of(self, counts: Array, tables: Array, reason: str) -> Topics:
        """The topics with these counts (topics, words)."""
        each = zip(_MEASURES, zip(*self.measures, strict=True), strict=True)
        found = self.prior.smoothed(counts), counts.sum(axis=1), tables, self.prior.pulls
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

    @property
    def done(self) -> bool:
        return len(self.measures) == self.n_draws

    @property
    def warm(self) -> bool:
        return self.n_iter >= self.n_warmup and (not self.n_warmup or self._settled())

    @property
    def limited(self) -> bool:
        return not self.tested and bool(self._count() > NEAR * np.count_nonzero(self.offered))

    @property
    def stop_reason(self) -> str:
        reason = "max_iter" if len(self.counts) > _MOST_ROUNDS else "completed"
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
        for _ in range(min(2 * _ROUND, self.n_warmup - self.n_iter)):
            log.info("warming up: sweep %d of %d", self.n_iter + 1, self.n_warmup)
            self.chain.level(self.offered)
            self.chain.sweep()
            self.n_iter += 1
        self.chain.reweigh(learn=())
        self.counts = [self._count()]

    def _move(self) -> None:
        log.info("splitting and merging: %d topics", self.counts[-1])
        for sweep in range(_ROUND):
            self._step(sweep)
        moves.merge(self.chain)
        moves.split(self.chain)
        self.counts.append(self._count())

    def _settled(self) -> bool:
        """Whether the count of topics neither falls nor soars."""
        counts = self.counts
        # A few topics cost little to get exactly right. Among hundreds, some always come and go.
        patience = 3 if counts[-1] > 100 else 8
        steady = len(counts) > patience and 0.97 < counts[-1] / counts[-1 - patience] < 1.3
        return steady or len(counts) > _MOST_ROUNDS

    def _average(self) -> None:
        for sweep in range(len(self.measures), min(len(self.measures) + _ROUND, self.n_draws)):
            log.info("averaging: sweep %d of %d, %d topics", sweep + 1, self.n_draws, self._count())
            self._step(sweep, record=True)
            self.tables = padded(self.tables, len(self.chain.tables)) + self.chain.tables
            self.measures.append(self._measured())

    def _step(self, sweep: int, record: bool = False) -> None:
        chain = self.chain
        chain.sweep(record)
        chain.reweigh(self.fixed.learned)
        if self.fixed.word_prior is None and sweep % _ROUND == 0:
            chain.prior = chain.prior.redrawn(chain.word_counts(), chain.rng, not len(chain.past))
        self.n_iter += 1

    @property
    def least(self) -> float:
        return float(_SPECK * sum(self.chain.shards.tokens) / np.count_nonzero(self.chain.sizes))

    def _count(self) -> int:
        return int(np.count_nonzero(self.chain.sizes >= self.least))

    def _measured(self) -> tuple[int, float, float]:
        return self._count(), self.chain.concentration, self.chain.document_concentration

    def sketch(self) -> Sketch:
        """The average of the draws so far or, before the first, the present state."""
        chain, drawn = self.chain, len(self.measures)
        counts = chain.sums if drawn else chain.word_counts().T
        tables = padded(self.tables / drawn if drawn else chain.tables, counts.shape[1])
        course = [*self.measures] or [self._measured()], self.n_iter, self.limited
        return Sketch(counts, sum(chain.shards.tokens), tables, self.least, chain.prior, *course)
