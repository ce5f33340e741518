"""Topics of documents that arrive in batches.

The sampler works on a window of the latest documents. Those that leave it stay behind as counts,
which fade if there is a half-life. Each batch is offered topics of its own, which may then merge
into older ones. A topic that has been given a number keeps it.
"""

import zlib
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.archive import require, stored
from stickbreak.inference.topics.corpus import Corpus, DirichletPrior, Fixed, tally
from stickbreak.inference.topics.flat import TOKENS_PER_OFFER, Run, Topics, first_run, offer_for
from stickbreak.inference.topics.franchise import Franchise, Past, most_topics, padded
from stickbreak.inference.topics.shards import Shards, cuts
from stickbreak.inference.topics.tokens import MOST_TOPICS
from stickbreak.numerics.arrays import Array

_PIECE_TOKENS = 100_000  # a larger batch is learned in pieces
_WINDOW_TOKENS = 20_000, 200_000  # the least and the most that are held,
_WINDOW_BATCHES = 3  # and between those, as many as in this many batches
_FEWEST_DOCUMENTS = 100  # are held or learned at a time, however short the half-life
_FEWEST_OFFERS = 3
_TRACE = 0.01  # a count that has faded below this is dropped
_NOVEL = 0.5, 5  # the share of the mean size, and the tables, of a topic that is sure of a number


@stored("topic stream")
@dataclass(frozen=True, eq=False)
class Stream:
    """What is kept between batches, beside the topics themselves."""

    seed: int
    tokens: Array
    """(3, tokens): the document, word and topic of each in the window, in the order of a corpus."""
    n_documents: int
    cells: Array
    """(2, cells): the topic and word of each of `counts`."""
    counts: Array
    """With `tables`, what documents left behind."""
    tables: Array

    @classmethod
    def after(cls, topics: Topics) -> Self:
        """To go on from a fit, whose documents are all in the past. The seed follows from it."""
        seed = zlib.crc32(topics.tables.tobytes())
        totals = topics.sizes[:, None] + topics.word_prior.sum()
        past = _cells(sparse.coo_array(_clipped(topics.words * totals - topics.word_prior)))
        return cls(seed, np.zeros((3, 0), np.int32), 0, *past, topics.tables)

    def check(self) -> None:
        require(self.counts, self.cells.shape[1], positive=True)
        require(self.tables, len(self.tables))
        if self.tokens.dtype != np.int32 or self.cells.dtype != np.int32 or self.tables.min() < 0:
            raise ValueError("the stream's counts are not counts")

    def check_against(self, n_topics: int, n_words: int) -> None:
        (documents, words, topics), (old_topics, old_words) = self.tokens, self.cells
        ends = self.n_documents, n_words, most_topics(n_words), n_topics, n_words
        parts = zip((documents, words, topics, old_topics, old_words), ends, strict=True)
        inside = all(((own >= 0) & (own < end)).all() for own, end in parts)
        if not inside or len(self.tables) != n_topics or self.n_documents > len(words):
            raise ValueError("the stream does not match the topics")


def _clipped(counts: Array) -> Array:
    return np.where(counts >= _TRACE, counts, 0.0)


def _cells(counts: Any) -> tuple[Array, Array]:
    cells = counts.tocoo()
    kept = cells.data >= _TRACE
    return np.array([cells.row[kept], cells.col[kept]], np.int32), cells.data[kept]


def pieces(counts: Any, half_life: float | None) -> list[Any]:
    """A CSR batch in parts that are small enough to learn at once, without empty documents."""
    counts = counts[np.diff(counts.indptr) > 0]
    by_age = counts.shape[0] / max(half_life or np.inf, _FEWEST_DOCUMENTS)
    count = int(np.ceil(max(counts.sum() / _PIECE_TOKENS, by_age)))
    ends = np.unique(cuts(counts.sum(axis=1), count)) if count else []
    return [counts[first:last] for first, last in pairwise(ends)]


def begun(
    batch: Corpus,
    fixed: Fixed,
    first: int | None,
    sweeps: tuple[int, int],
    half_life: float | None,
    rng: np.random.Generator,
) -> tuple[Topics, Stream]:
    """From the first batch, which gets the run of a whole fit."""
    run = first_run(Shards.whole(batch), fixed, first, sweeps, rng)
    return _finished(run, batch, len(batch), half_life)


def continued(
    topics: Topics,
    stream: Stream,
    batch: Corpus,
    fixed: Fixed,
    sweeps: tuple[int, int],
    half_life: float | None,
) -> tuple[Topics, Stream]:
    rng, (known, n_words) = np.random.default_rng(stream.seed), topics.words.shape
    fading = 0.5 ** (batch.n_documents / (half_life or np.inf))
    words = sparse.csr_array((fading * stream.counts, tuple(stream.cells)), (known, n_words))
    held = tally(stream.tokens[2], stream.tokens[1], (MOST_TOPICS, n_words))
    past = Past(words, fading * stream.tables, words + held[:known])

    living = past.guide.sum(axis=1) >= 1
    due = offer_for(past.guide.sum() + len(batch), n_words) - np.count_nonzero(living)
    fresh = max(min(due, len(batch) // TOKENS_PER_OFFER), _FEWEST_OFFERS)
    slots = int(stream.tokens[2].max(initial=known - 1)) + 1
    offered = np.r_[living, np.ones(slots - known + fresh, bool)][: most_topics(n_words)]
    dealt = rng.choice(np.flatnonzero(offered), len(batch))
    tokens = np.hstack((stream.tokens, [stream.n_documents + batch.documents, batch.words, dealt]))
    documents, own, labels = tokens[:, np.argsort(tokens[1], kind="stable")].astype(np.int32, "C")
    corpus = Corpus(documents, own, stream.n_documents + batch.n_documents, n_words)

    last = {name: float(draws[0, -1]) for name, draws in topics.draws.items()}
    prior = fixed.first_prior(corpus.frequencies, 1.0)
    chain = Franchise(
        Shards.whole(corpus),
        [labels.astype(np.int16)],
        fixed.concentration or last["concentration"],
        fixed.document_concentration or last["document_concentration"],
        prior if fixed.word_prior else DirichletPrior(topics.word_prior),
        rng,
        past,
    )
    run = Run(chain, fixed, offered, -(-sweeps[0] // 4), -(-sweeps[1] // 3))
    return _finished(run, corpus, len(batch), half_life)


def _finished(run: Run, corpus: Corpus, new: int, half_life: float | None) -> tuple[Topics, Stream]:
    """Run the chain, give numbers to new topics, and let the oldest documents go."""
    chain, past, draws = run.chain, run.chain.past, []
    while not run.done:
        run.advance()
        draws += chain.labels if run.measures else []
    sketch = run.sketch()
    held = sketch.counts.T / np.float64(run.n_draws)
    held *= len(corpus) / held.sum()
    order, count = _numbered(held.sum(axis=1), sketch.tables, sketch.least, past, run)
    numbers, kept = np.argsort(order), order[:count]
    counts = held[kept] + padded(past.words, count).toarray()
    topics = sketch.of(counts, sketch.tables[kept], run.stop_reason)

    n, most = corpus.n_documents, max((half_life or np.inf) / 2, _FEWEST_DOCUMENTS)
    room = np.clip(_WINDOW_BATCHES * new, *_WINDOW_TOKENS)
    staying = int(min(np.searchsorted(corpus.lengths[::-1].cumsum(), room, "right"), most))
    leaving = corpus.documents < n - staying
    ages = n - 1 - corpus.documents[leaving]
    weights = np.tile(0.5 ** (ages / (half_life or np.inf)) / len(draws), len(draws))
    cells = (
        numbers[np.hstack([own[leaving] for own in draws])],
        np.tile(corpus.words[leaving], len(draws)),
    )
    left = sparse.csr_array((weights, cells), (len(order), corpus.n_words))[:count]
    tables = padded(past.tables, count)
    shares = np.minimum(left.sum(axis=1) / (held[kept].sum(axis=1) + 1e-9), 1)
    tables += shares * np.maximum(topics.tables - tables, 0)

    labels = numbers[chain.labels[0]]
    tokens = np.array([corpus.documents - (n - staying), corpus.words, labels], np.int32)[
        :, ~leaving
    ]
    others = tokens[2] >= count
    tokens[2, others] = count + np.unique(tokens[2, others], return_inverse=True)[1]
    behind = _cells(padded(past.words, count) + left)
    return topics, Stream(chain.seeds()[0], tokens, staying, *behind, tables)


def _numbered(sizes: Array, tables: Array, least: float, past: Past, run: Run) -> tuple[Array, int]:
    """The slots in their new order, and how many of them have a number.

    Real text would give small new topics without end. So beyond as many as a whole fit would be
    offered, a topic must be of some size and in several documents.
    """
    known, old = len(past), past.words.sum(axis=1)
    new = known + np.argsort(-sizes[known:], kind="stable")
    living = np.count_nonzero(old + sizes[:known] >= 1)
    due = offer_for(old.sum() + sizes.sum(), past.words.shape[1]) - living if known else len(new)
    mean = sizes.sum() / np.count_nonzero(sizes >= least)
    novel = (sizes[new] >= _NOVEL[0] * mean) & (tables[new] >= _NOVEL[1])
    taken = (sizes[new] >= least) & (novel | (np.arange(len(new)) < due))
    taken &= known + taken.cumsum() <= max(0.9 * run.chain.most, 1)
    return np.r_[:known, new[taken], new[~taken]], known + int(taken.sum())
