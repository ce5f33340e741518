"""One topic a document: a Dirichlet process mixture of multinomials (Yin and Wang, 2014).

It is the model of `gibbs` as the document concentration goes to zero. With the weights and the
topics integrated out, and without its own counts, a document of n tokens takes topic k, which has
m_k documents, in proportion to

    m_k prod_i (n_kw + eta_w + r_i) / (n_k + sum eta + i),   i = 0, ..., n - 1,

where token i has word w, and r_i earlier ones have it too. A new topic has the concentration for
m_k. The sampler is exact for as long as one of its slots is empty. Greedy merges only choose where
it starts.
"""

import logging
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from stickbreak.engine.crf import redraw_concentration
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.corpus import DirichletPrior, Fixed, starts_of, tally
from stickbreak.models.topics.gibbs import most_topics
from stickbreak.models.topics.moves import nearest, paired
from stickbreak.models.topics.run import Snapshot
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel
from stickbreak.persistence.checkpoints import so_far

log = logging.getLogger(__name__)

_RESCALED = 8  # tokens, after which products are divided and brought back near one


@kernel
def _sweep(
    tokens: tuple[Array, Array, Array],
    labels: Array,
    counts: Array,
    eta: Array,
    concentration: float,
    offer: float,
    uniforms: Array,
) -> None:
    """`tokens` has the documents' starts, the words and their repeats; `counts` (words, slots)."""
    (starts, words, repeats), slots, total = tokens, counts.shape[1], eta.sum()
    sizes, members = np.zeros(slots), np.zeros(slots)
    chances, below = np.empty(slots), np.ones(slots)
    for d in range(len(labels)):
        sizes[labels[d]] += starts[d + 1] - starts[d]
        members[labels[d]] += 1
    for d in range(len(labels)):
        first, last, old = starts[d], starts[d + 1], labels[d]
        for i in range(first, last):
            counts[words[i], old] -= 1
        sizes[old] -= last - first
        members[old] -= 1
        empty = 0
        for k in range(slots):
            empty += members[k] == 0
        unborn = concentration / max(empty, 1)
        for k in range(slots):
            chances[k] = offer + (members[k] if members[k] > 0 else unborn)
        for i in range(first, last):
            row, own, ahead = counts[words[i]], eta[words[i]] + repeats[i], total + i - first
            for k in range(slots):
                chances[k] *= row[k] + own
                below[k] *= sizes[k] + ahead
            if (last - 1 - i) % _RESCALED == 0:
                scale = 0.0
                for k in range(slots):
                    chances[k] /= below[k]
                    scale += chances[k]
                for k in range(slots):
                    chances[k], below[k] = chances[k] * (1 / scale), 1.0
        new, target = 0, uniforms[d] - chances[0]
        while target >= 0 and new < slots - 1:
            new += 1
            target -= chances[new]
        for i in range(first, last):
            counts[words[i], new] += 1
        labels[d] = new
        sizes[new] += last - first
        members[new] += 1


@dataclass(eq=False)
class SingleChain:
    starts: Array
    words: Array
    """Of the tokens, document after document."""
    repeats: Array
    labels: Array
    counts: Array
    """(words, slots)"""
    concentration: float
    prior: DirichletPrior
    rng: np.random.Generator

    @classmethod
    def at_random(cls, counts: Any, slots: int, fixed: Fixed, rng: np.random.Generator) -> Self:
        """For a CSR matrix with no empty row."""
        times, lengths = counts.data.astype(np.int64), counts.sum(axis=1).astype(np.int64)
        words = counts.indices.astype(np.int64).repeat(times)
        repeats = np.arange(len(words), dtype=float) - starts_of(times)[:-1].repeat(times)
        labels = rng.integers(slots, size=len(lengths))
        dealt = tally(words, labels.repeat(lengths), (counts.shape[1], slots))
        prior = fixed.first_prior(counts.sum(axis=0), tuned.WORD_PRIOR)
        start = dealt.astype(np.float32).toarray(), fixed.concentration or tuned.CONCENTRATION
        return cls(starts_of(lengths), words, repeats, labels, *start, prior, rng)

    @property
    def tokens(self) -> Array:
        """(3, tokens): the document, word and topic of each."""
        documents = np.arange(len(self.labels)).repeat(np.diff(self.starts))
        return np.array([documents, self.words, self.labels[documents]])

    def sweep(self, offer: float = 0.0) -> None:
        """Every slot's weight is raised by `offer`, which keeps a warm-up's topics many."""
        tokens, uniforms = (
            (self.starts, self.words, self.repeats),
            self.rng.random(len(self.labels)),
        )
        model = self.counts, self.prior.pseudocounts, float(self.concentration)
        _sweep(tokens, self.labels, *model, offer, uniforms)

    @property
    def word_counts(self) -> Any:
        """(slots, words)"""
        return tally(self.labels.repeat(np.diff(self.starts)), self.words, self.counts.shape[::-1])

    def merge(self) -> None:
        """Join each topic with that most like it, where the joint probability rises."""
        alive, members = np.unique(self.labels, return_counts=True)
        words, a = self.word_counts[alive], np.arange(len(alive))
        b, alone = nearest(words), self.prior.log_evidence(words) + gammaln(members)
        both = self.prior.log_evidence(words + words[b]) + gammaln(members + members[b])
        gains = (both - alone - alone[b] - math.log(self.concentration)) * (a != b)
        gainful = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > 0)]
        self.labels = paired(alive[gainful], alive[b[gainful]], self.counts.shape[1])[self.labels]
        self.counts = self.word_counts.T.astype(np.float32).toarray("C")

    def learn(self, names: tuple[str, ...]) -> None:
        if "word_prior" in names:
            self.prior = self.prior.redrawn(self.word_counts, self.rng)
        if "concentration" in names:
            n, alive = np.array([float(len(self.labels))]), len(np.unique(self.labels))
            self.concentration = redraw_concentration(
                self.concentration, n, alive, tuned.TOP_RATE, self.rng
            )


def fit_single(
    counts: Any,
    n_tokens: int,
    fixed: Fixed,
    first: int | None,
    sweeps: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[Snapshot, Array]:
    """The mean of the draws for a CSR sample of `n_tokens`, and the last draw's tokens."""
    counts = counts[np.diff(counts.indptr) > 0]
    n, n_warmup = counts.shape[0], math.ceil(sweeps[0] / tuned.SHORT_WARMUP)
    usual = max(tuned.USUAL_SLOTS, tuned.SLOTS_PER_ROOT * math.sqrt(n))
    slots = max(min(n / tuned.DOCUMENTS_PER_SLOT, usual), tuned.FEWEST_OFFERED, first or 0)
    slots = int(min(slots, most_topics(counts.shape[1])))
    chain = SingleChain.at_random(counts, slots, fixed, rng)
    sums, members, measures = np.zeros_like(chain.counts), np.zeros(slots), list[Any]()
    for sweep in range(-n_warmup, sweeps[1]):
        log.info("one topic a document: sweep %d of %d", n_warmup + sweep + 1, n_warmup + sweeps[1])
        chain.sweep(offer=float(sweep < -n_warmup / 2))
        if sweep % 2 == 0 and sweep >= -0.75 * n_warmup:
            chain.learn(fixed.learned)
        if -n_warmup / 2 <= sweep < 0:
            chain.merge()
        own = np.bincount(chain.labels, minlength=slots)
        if sweep <= 0:
            sums, members, measures = np.zeros_like(sums), np.zeros(slots), []
        sums, members = sums + chain.counts, members + own
        measures = [*measures, (np.count_nonzero(own), chain.concentration, 0.0)]
        least = tuned.NEGLIGIBLE * n_tokens / measures[-1][0]
        course = measures, n_warmup + sweep + 1, bool(measures[-1][0] > tuned.NEAR * slots)
        found = Snapshot(sums, n_tokens, members / len(measures), least, chain.prior, *course)
        so_far(found)
    return found, chain.tokens
