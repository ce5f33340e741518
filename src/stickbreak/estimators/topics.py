"""The hierarchical Dirichlet process topic model."""

from typing import Any, Self

import numpy as np

from stickbreak.archive import require
from stickbreak.data.table import gathered
from stickbreak.estimators.topic_base import TopicModel
from stickbreak.estimators.topic_counts import check_size, thinned
from stickbreak.inference.topics.flat import first_run, fit_topics
from stickbreak.inference.topics.folding import by_blocks, proportions
from stickbreak.inference.topics.franchise import most_topics
from stickbreak.inference.topics.pilot import SAMPLE_TOKENS
from stickbreak.inference.topics.run import Sketch, Topics
from stickbreak.inference.topics.shards import Shards
from stickbreak.inference.topics.stream import Stream, begun, continued, pieces
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.pool import Pool


class HDPTopicModel(TopicModel):
    """Topics of documents given as word counts, with the number of topics learned.

    Parameters
    ----------
    concentration, document_concentration : float, optional
        Larger values give more topics in the corpus, and more in each document. Left out, learned.
    word_prior : float, optional
        The Dirichlet parameter of every word in a topic. Left out, each word's is learned.
    init_topics : int, optional
        The number of topics that the tokens are dealt to at first. Left out, it follows the size
        of the corpus. Topics are born, split and merged from there.
    n_warmup, n_draws : int
        The sweeps before the splits and merges, and the sweeps after them that are averaged.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core. A fit uses several from a million tokens.

    Attributes
    ----------
    n_topics_ : int
    count_limited_ : bool
        Whether `n_topics_` stayed near the number that the warm-up offered, as it does on real
        text. It is then a resolution and no finding: a larger `init_topics` gives finer topics.
    components_ : array of shape (topics, words)
        Each topic's word probabilities. `fit` numbers topics by falling size.
    weights_ : array of shape (topics,)
        Each topic's share of the tokens.
    vocabulary_, word_prior_ : array of shape (words,)
    concentration_, document_concentration_ : float
        Posterior means.
    draws_ : dict
        "n_topics" and both concentrations at each averaged sweep, shaped (1, draw).
    n_iter_ : int
    stop_reason_ : {"completed", "max_iter", "topic_limit", "interrupted"}
        "completed" says that the sweeps were run, and makes no claim that the chain has mixed.
    """

    _saved = (
        *TopicModel._saved,
        "word_prior_",
        "draws_",
        "count_limited_",
        "_sizes",
        "_tables",
        "_stream",
    )
    _stream: Stream | None

    def __init__(
        self,
        *,
        concentration: float | None = None,
        document_concentration: float | None = None,
        word_prior: float | None = None,
        init_topics: int | None = None,
        n_warmup: int = 120,
        n_draws: int = 50,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.concentration = concentration
        self.document_concentration = document_concentration
        self.word_prior = word_prior
        self.init_topics = init_topics
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _first(self) -> int | None:
        first, most = self.init_topics, most_topics(self.n_features_in_)
        if first is not None and whole("init_topics", first) > most:
            raise ValueError(f"init_topics can be at most {most} with this vocabulary, got {first}")
        return first

    def _fit(self, counts: Any, sums: tuple[Array, Array], pool: Pool) -> None:
        (fixed, sweeps), first = self._settings(), self._first()
        sample = thinned(counts, sums[0].sum() / SAMPLE_TOKENS)
        run = first_run(Shards.of(counts, *sums, pool), sample, fixed, first, sweeps, self._rng())
        self._adopt(fit_topics(run))

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if Sketch in offers:
            self._adopt(offers[Sketch].topics("interrupted"))
        return Sketch in offers

    def partial_fit(
        self, X: Any, y: Any = None, *, half_life: float | None = None, vocabulary: Any = None
    ) -> Self:
        """Learn from more documents, after `fit`, after earlier batches, or from nothing.

        New topics are numbered after the old ones, which keep their numbers. With `half_life`, a
        document counts half as much after that many more. The columns must stay the same.
        """
        (fixed, sweeps), new = self._settings(), not hasattr(self, "components_")
        half_life = None if half_life is None else positive("half_life", half_life)
        with self._fitting(X) as pool:
            counts, lengths, _ = self._read(X, pool, fitting=new)
            check_size(lengths, new)
            if new or vocabulary is not None:
                self._name_words(vocabulary)
            for batch in pieces(gathered(counts), half_life):
                if not hasattr(self, "components_"):
                    self._adopt(*begun(batch, fixed, self._first(), sweeps, half_life, self._rng()))
                    continue
                found = self.components_, self._sizes, self._tables, self.word_prior_, self.draws_
                topics = Topics(*found, self.n_iter_, self.stop_reason_, self.count_limited_)
                stream = self._stream or Stream.after(topics)
                self._adopt(*continued(topics, stream, batch, fixed, sweeps, half_life))
        return self._advise()

    def _adopt(self, found: Topics, stream: Stream | None = None) -> None:
        self.components_, self.weights_ = found.words, found.sizes / found.sizes.sum()
        self._sizes, self._tables, self._stream = found.sizes, found.tables, stream
        self.word_prior_, self.draws_ = found.word_prior, found.draws
        self.count_limited_ = found.limited
        self.concentration_ = float(found.draws["concentration"].mean())
        self.document_concentration_ = float(found.draws["document_concentration"].mean())
        self.n_iter_, self.stop_reason_ = found.n_iter, found.stop_reason

    def _fold(self, counts: Any, pool: Pool) -> Array:
        shares = self._tables / (self._tables.sum() + self.concentration_)
        pulls = np.maximum(self.document_concentration_ * shares, 1e-12)
        return by_blocks(proportions, counts, pool, self._by_word, pulls)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        require(self._sizes, self.n_topics_)
        require(self._tables, self.n_topics_)
        require(self.word_prior_, self.n_features_in_, positive=True)
        if self._stream is not None:
            self._stream.check_against(self.n_topics_, self.n_features_in_)
