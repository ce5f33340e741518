"""Topics of documents that arrive in batches.

The Gibbs sampler works on a window of the latest documents. Those that leave it stay behind as
counts, which fade by 2^(-documents / half_life) and act as a prior, as in online LDA (AlSumait,
Barbara and Domeniconi, 2008). Each batch is offered topics of its own, which may then merge into
older ones. A topic that has been given a number keeps it.
"""

import zlib
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.data.rows import added
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.corpus import Corpus, DirichletPrior, Fixed, tally
from stickbreak.models.topics.gibbs import Franchise, Past, most_topics
from stickbreak.models.topics.run import Run, Topics, first_run, lacks_burstiness, offer_for, warmed
from stickbreak.models.topics.shards import Shards, cuts
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import whole
from stickbreak.persistence.archive import require, serializable


@serializable("topic stream")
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
        counts = topics.counts
        past = _cells(sparse.coo_array(np.where(counts >= tuned.FADED, counts, 0.0)))
        return cls(seed, np.zeros((3, 0), np.int32), 0, *past, topics.tables)

    def check(self) -> None:
        require(self.counts, self.cells.shape[1], positive=True)
        require(self.tables, len(self.tables))
        if self.tokens.dtype != np.int32 or self.cells.dtype != np.int32 or self.tables.min() < 0:
            raise ValueError("the stream's counts are not counts")
        whole("the seed", self.seed, 0)

    def check_against(self, n_topics: int, n_words: int) -> None:
        (documents, words, topics), (old_topics, old_words) = self.tokens, self.cells
        ends = self.n_documents, n_words, n_topics, n_topics, n_words
        parts = zip((documents, words, topics, old_topics, old_words), ends, strict=True)
        inside = all(((own >= 0) & (own < end)).all() for own, end in parts)
        if not inside or len(self.tables) != n_topics or self.n_documents > len(words):
            raise ValueError("the stream does not match the topics")


Step = tuple[Topics, Stream, Array]
"""What a batch leaves, and the (3, tokens) of the documents that were held while it was learned."""


def _cells(counts: Any) -> tuple[Array, Array]:
    cells = counts.tocoo()
    kept = cells.data >= tuned.FADED
    return np.array([cells.row[kept], cells.col[kept]], np.int32), cells.data[kept]


def pieces(counts: Any, half_life: float | None) -> list[Any]:
    """A CSR batch in parts that are small enough to learn at once, without empty documents."""
    counts = counts[np.diff(counts.indptr) > 0]
    by_age = counts.shape[0] / max(half_life or np.inf, tuned.FEWEST_DOCUMENTS)
    count = int(np.ceil(max(counts.sum() / tuned.PIECE_TOKENS, by_age)))
    ends = np.unique(cuts(counts.sum(axis=1), count)) if count else np.zeros(0, int)
    return [counts[first:last] for first, last in pairwise(ends)]


def fading_of(counts: Any, half_life: float | None) -> float:
    """What a batch leaves of the weight of the past."""
    return float(0.5 ** (counts.shape[0] / (half_life or np.inf)))


def begun(
    counts: Any,
    fixed: Fixed,
    first: int | None,
    sweeps: tuple[int, int],
    half_life: float | None,
    rng: np.random.Generator,
) -> Step:
    """From the first batch, which gets the run of a whole fit."""
    batch = Corpus.of(counts)
    run = first_run(Shards.whole(batch), counts, fixed, first, sweeps, rng)
    return _finished(warmed(run), batch, len(batch), half_life)


def continued(
    topics: Topics,
    stream: Stream,
    counts: Any,
    fixed: Fixed,
    sweeps: tuple[int, int],
    half_life: float | None,
) -> Step:
    rng, (known, n_words) = np.random.default_rng(stream.seed), topics.words.shape
    batch = Corpus.of(counts)
    fading = fading_of(counts, half_life)
    words = sparse.csr_array((fading * stream.counts, tuple(stream.cells)), (known, n_words))
    held = tally(stream.tokens[2], stream.tokens[1], (known, n_words))
    past = Past(words, fading * stream.tables, words + held)

    living = past.guide.sum(axis=1) >= 1
    due = offer_for(past.guide.sum() + len(batch), n_words) - int(living.sum())
    fresh = max(min(due, len(batch) // tuned.TOKENS_PER_OFFER), tuned.FEWEST_FRESH)
    recent = tally(stream.tokens[0], stream.tokens[1], (stream.n_documents, n_words))
    if lacks_burstiness(sparse.vstack((recent, counts), "csr")):  # offers would stay, needed or not
        fresh = int(not living.any())
    offered = np.r_[living, np.ones(fresh, bool)][: most_topics(n_words)]
    offered |= not offered.any()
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
        fixed.document_concentration or last["document_concentration"] or tuned.BARELY_MIXED,
        prior if fixed.word_prior else DirichletPrior(topics.word_prior),
        rng,
        past,
    )
    lengths = -(-sweeps[0] // tuned.BATCH_WARMUP), -(-sweeps[1] // tuned.BATCH_DRAWS)
    run = Run(chain, fixed, offered, *lengths)
    found, stream, window = _finished(run, corpus, len(batch), half_life)
    enough = tuned.NEAR * offer_for(found.sizes.sum(), n_words)
    return (
        replace(found, limited=bool(topics.limited and len(found.sizes) > enough)),
        stream,
        window,
    )


def _finished(run: Run, corpus: Corpus, new: int, half_life: float | None) -> Step:
    """Give numbers to the topics that earn one, and average over draws with those alone."""
    run.chain.shards.deal(run.chain.labels)
    while not run.warm:
        run.advance()
    kept, reason = _numbered(run), run.stop_reason
    chain, draws = run.chain.keeping(kept, run.chain.past.widened(len(kept))), []
    for _ in range(tuned.SHARING_SWEEPS):
        chain.sweep()
        chain.draw_weights(())
    run = replace(run, chain=chain, n_warmup=0)
    while not run.done:
        run.advance()
        draws += chain.labels
    snapshot, count = run.snapshot(), len(kept)
    counts = snapshot.counts.T[:count] / np.float64(run.n_draws) + chain.past.words.toarray()
    topics = snapshot.of(counts, snapshot.tables[:count], reason)

    n, most = corpus.n_documents, max((half_life or np.inf) / 2, tuned.FEWEST_DOCUMENTS)
    room = np.clip(tuned.WINDOW_BATCHES * new, *tuned.WINDOW_TOKENS)
    staying = int(min(np.searchsorted(corpus.lengths[::-1].cumsum(), room, "right"), most))
    leaving = corpus.documents < n - staying
    weights = 0.5 ** ((n - 1 - corpus.documents[leaving]) / (half_life or np.inf)) / len(draws)
    cells = ((own[leaving], corpus.words[leaving]) for own in draws)
    left = added(sparse.csr_array((weights, own), counts.shape) for own in cells)
    gone = left.sum(axis=1) / np.maximum(np.bincount(draws[-1], minlength=count), 1)
    tables = chain.past.tables + np.minimum(gone, 1) * abs(topics.tables - chain.past.tables)
    tokens = np.array([corpus.documents - (n - staying), corpus.words, draws[-1]], np.int32)
    held = np.array([corpus.documents, corpus.words, draws[-1]])
    behind = _cells(chain.past.words + left)
    return topics, Stream(chain.seeds()[0], tokens[:, ~leaving], staying, *behind, tables), held


def _numbered(run: Run) -> Array:
    """The slots of the topics that have or get a number, in the order of those numbers.

    Real text would give small new topics without end. So beyond as many as a whole fit would be
    offered, a topic must be of some size and in several documents.
    """
    chain, known = run.chain, len(run.chain.past)
    new = known + np.argsort(-chain.sizes[known:], kind="stable")
    living = np.count_nonzero(chain.sizes[:known] >= 1)
    due = (
        offer_for(chain.sizes.sum(), len(chain.prior.pseudocounts)) - living if known else len(new)
    )
    large = max(tuned.NOVEL_SHARE * sum(chain.shards.tokens), tuned.TOKENS_PER_OFFER)
    novel = (chain.sizes[new] >= large) & (chain.tables[new] >= tuned.NOVEL_TABLES)
    taken = (chain.sizes[new] >= run.least) & (novel | (np.arange(len(new)) < due))
    return np.r_[:known, new[taken]]
