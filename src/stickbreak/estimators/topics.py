"""The hierarchical Dirichlet process topic model."""

from typing import Any

from stickbreak.archive import require
from stickbreak.estimators.topic_base import TopicModel
from stickbreak.inference.topics.corpus import Corpus, Fixed
from stickbreak.inference.topics.flat import fit_topics
from stickbreak.inference.topics.folding import by_blocks, proportions
from stickbreak.inference.topics.franchise import most_topics
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import whole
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
        The number of threads. Left out, every core. A fit uses up to four, from a million tokens.

    Attributes
    ----------
    n_topics_ : int
    components_ : array of shape (topics, words)
        Each topic's word probabilities. Topics are numbered by falling size.
    weights_ : array of shape (topics,)
        Each topic's share of the tokens.
    vocabulary_, word_prior_ : array of shape (words,)
    concentration_, document_concentration_ : float
        Posterior means.
    draws_ : dict
        "n_topics" and both concentrations at each averaged sweep, shaped (1, draw).
    n_iter_ : int
    stop_reason_ : {"completed", "max_iter", "topic_limit"}
        "completed" says that the sweeps were run, and makes no claim that the chain has mixed.
    """

    _saved = (*TopicModel._saved, "word_prior_", "draws_", "_pulls")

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

    def _fit(self, corpus: Corpus, fixed: Fixed, sweeps: tuple[int, int], pool: Pool) -> None:
        first, most = self.init_topics, most_topics(corpus.n_words)
        if first is not None and whole("init_topics", first) > most:
            raise ValueError(f"init_topics can be at most {most} with this vocabulary, got {first}")
        found = fit_topics(corpus, fixed, first, sweeps, pool, self._rng())
        self.components_, self.weights_ = found.words, found.sizes / found.sizes.sum()
        self._pulls, self.word_prior_, self.draws_ = found.pulls, found.word_prior, found.draws
        self.concentration_ = float(found.draws["concentration"].mean())
        self.document_concentration_ = float(found.draws["document_concentration"].mean())
        self.n_iter_, self.stop_reason_ = found.n_iter, found.stop_reason

    def _fold(self, counts: Any, pool: Pool) -> Array:
        return by_blocks(proportions, counts, pool, self._by_word, self._pulls.copy())

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        require(self._pulls, self.n_topics_, positive=True)
