"""The nested Chinese restaurant process topic model."""

from typing import Any

import numpy as np

from stickbreak.archive import require
from stickbreak.data.table import gathered
from stickbreak.estimators.topic_base import TopicModel
from stickbreak.inference.topics.corpus import Corpus
from stickbreak.inference.topics.folding import along_paths, by_blocks
from stickbreak.inference.topics.tree_run import Draw, Tree, fit_tree
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import whole
from stickbreak.numerics.pool import Pool

MOST_LEVELS = 8


class NestedCRPTopicModel(TopicModel):
    """A tree of topics with learned branching. A document uses the topics along one path.

    Parameters
    ----------
    depth : int
        The number of levels, the root included: from 2 to 8.
    concentration : float, optional
        A larger value gives a node more children. Left out, learned.
    document_concentration : float, optional
        The sum of an even Dirichlet prior on a document's levels. Left out, each is learned.
    word_prior : float, optional
        The Dirichlet parameter of every word in a topic. Left out, learned for each word and level.
    n_warmup, n_draws : int
        The sweeps that grow the tree, and the sweeps in that tree that are averaged.
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Threads for new documents. Left out, every core. The fit uses one.

    Attributes
    ----------
    n_topics_ : int
        The number of nodes. They are numbered by falling number of documents, so the root is 0.
    components_ : array of shape (nodes, words)
    weights_, parents_, levels_, n_documents_ : array of shape (nodes,)
        Each node's share of the tokens, its parent (-1 for the root), its level and its documents.
    paths_ : array of shape (documents, depth)
        Each fitted document's nodes in the last draw, from the root down.
    vocabulary_ : array of shape (words,)
    concentration_, document_concentration_ : float
    n_iter_ : int
    stop_reason_ : {"completed", "topic_limit", "interrupted"}
    """

    _saved = (*TopicModel._saved, "paths_", "_mix")

    def __init__(
        self,
        depth: int = 3,
        *,
        concentration: float | None = None,
        document_concentration: float | None = None,
        word_prior: float | None = None,
        n_warmup: int = 80,
        n_draws: int = 20,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.depth = depth
        self.concentration = concentration
        self.document_concentration = document_concentration
        self.word_prior = word_prior
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit(self, counts: Any, sums: tuple[Array, Array], pool: Pool) -> None:
        if whole("depth", self.depth, least=2) > MOST_LEVELS:
            raise ValueError(f"depth can be at most {MOST_LEVELS}, got {self.depth}")
        whole("n_warmup", self.n_warmup)
        corpus = Corpus.of(gathered(counts))
        self._adopt(fit_tree(corpus, int(self.depth), *self._settings(), self._rng()))

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if Draw in offers:
            self._adopt(offers[Draw].tree())
        return Draw in offers

    def _adopt(self, found: Tree) -> None:
        self.components_, self.weights_ = found.words, found.sizes / found.sizes.sum()
        self.paths_, self._mix, self.n_iter_ = found.paths, found.mix, found.n_iter
        self.concentration_ = found.concentration
        self.document_concentration_ = float(found.mix.sum())
        self.stop_reason_ = found.stop_reason
        self._describe()

    def _describe(self) -> None:
        paths, count = self.paths_, self.n_topics_
        self.parents_, self.levels_ = np.full(count, -1), np.zeros(count, np.int64)
        self.parents_[paths[:, 1:]], self.levels_[paths] = paths[:, :-1], np.arange(len(self._mix))
        self.n_documents_ = np.bincount(paths.ravel(), minlength=count)
        self._routes = np.unique(paths.astype(np.int64), axis=0)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        require(self._mix, self.paths_.shape[1], positive=True)
        if not np.array_equal(np.unique(self.paths_), np.arange(self.n_topics_)):
            raise ValueError("the paths do not match the topics")
        self._describe()

    def _fold(self, counts: Any, pool: Pool) -> Array:
        members = self.n_documents_[self._routes]
        log_priors = np.log(members[:, 1:] / (members[:, :-1] + self.concentration_)).sum(axis=1)
        model = self._by_word, self._routes.copy(), log_priors, self._mix.copy()
        return by_blocks(along_paths, counts, pool, *model)

    def predict_paths(self, X: Any) -> Array:
        """(documents, depth): each document's path, to the leaf that holds most of it."""
        return self.paths_of(self._proportions(self._counts(X)))

    def paths_of(self, proportions: Array) -> Array:
        """The same, from what `transform` returned."""
        return np.asarray(self._routes[proportions[:, self._routes[:, -1]].argmax(axis=1)])
