"""Topic models: flat (Teh and others, 2006) and in a tree (Blei, Griffiths and Jordan, 2010).

The models and their samplers are written out in `gibbs` and `ncrp`.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self

import numpy as np

from stickbreak.data.table import gathered
from stickbreak.engine.stability import subsets
from stickbreak.engine.tree import Tree
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.base import SampledTopics, check_size
from stickbreak.models.topics.corpus import Corpus
from stickbreak.models.topics.flat import fit_flat
from stickbreak.models.topics.gibbs import most_topics
from stickbreak.models.topics.grouping import Labelled, followed, guessed
from stickbreak.models.topics.growth import MOST_LEVELS, Draw, fit_any_depth, fit_tree
from stickbreak.models.topics.levels import LevelledTopics
from stickbreak.models.topics.predictive import by_blocks, fold_in_tree, proportions
from stickbreak.models.topics.run import Snapshot, Topics
from stickbreak.models.topics.stream import Stream, begun, continued, fading_of, pieces
from stickbreak.models.topics.themes import Themes
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require


@dataclass(eq=False, repr=False, kw_only=True)
class HDPTopicModel(LevelledTopics, SampledTopics):
    """Topics of documents given as word counts, with the number of topics learned.

    The answer is one level of a tree, whose leaves are the fine topics that predict words best.
    `cut` and `split` give other levels. `perplexity` and `similar_documents` use the finest.

    Parameters
    ----------
    mixed : bool, optional
        Whether a document mixes topics, or has just one. Left out, short texts get whichever
        predicts held-out documents better. `partial_fit` always mixes.
    concentration, document_concentration : float, optional
        Larger values give more topics in the corpus, and more in each document. Left out, learned.
    word_prior : float, optional
        The Dirichlet parameter of every word in a topic. Left out, each word's is learned.
    init_topics : int, optional
        The number of fine topics that the tokens are dealt to at first. Left out, it follows the
        size of the corpus. Topics are born, split and merged from there.
    n_warmup, n_draws : int
        The sweeps before the splits and merges, and the sweeps after them that are averaged.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core. A fit uses several from a million tokens.

    Attributes
    ----------
    n_topics_ : int
    levels_ : list of int
        Numbers of topics that are worth a look, for `cut`. The last is that of the fine topics.
    count_limited_ : bool
        Whether `n_topics_` is near the number that the warm-up offered, as that of the finest level
        is on real text. A larger `init_topics` then gives finer topics.
    mixed_ : bool
    components_ : array of shape (topics, words)
        Each topic's word probabilities. `fit` numbers topics by falling size.
    weights_ : array of shape (topics,)
        Each topic's share of the tokens that are not background.
    background_ : array of shape (words,)
    background_share_ : float
        The word probabilities, and the share of all tokens, of what the topics have in common.
    vocabulary_, word_prior_ : array of shape (words,)
    concentration_, document_concentration_ : float
        Posterior means.
    draws_ : dict
        The fine "n_topics" and both concentrations at each averaged sweep, shaped (1, draw).
    n_iter_ : int
    stop_reason_ : {"completed", "max_iter", "topic_limit", "interrupted"}
        "completed" says that the sweeps were run, and makes no claim that the chain has mixed.
    """

    _saved = (
        *dict.fromkeys((*SampledTopics._saved, *LevelledTopics._saved)),
        *("draws_", "count_limited_", "_tables", "_stream"),
    )
    _stream: Stream | None = field(init=False)

    mixed: bool | None = None
    concentration: float | None = None
    document_concentration: float | None = None
    word_prior: float | None = None
    init_topics: int | None = None
    n_warmup: int = 120
    n_draws: int = 50
    random_state: Any = None
    n_jobs: int | None = None

    def _first(self) -> int | None:
        first, most = self.init_topics, most_topics(self.n_features_in_)
        if first is not None and whole("init_topics", first) > most:
            raise ValueError(f"init_topics can be at most {most} with this vocabulary, got {first}")
        return first

    def _fit(self, counts: Any, sums: tuple[Array, Array], pool: Pool) -> None:
        (fixed, sweeps), mixed = self._settings(), self._mixed()
        self._adopt(*fit_flat(counts, sums, mixed, fixed, self._first(), sweeps, self._rng(), pool))

    def _mixed(self) -> bool | None:
        if not isinstance(self.mixed, bool | np.bool_ | None):
            raise ValueError(f"mixed must be True, False or None, got {self.mixed!r}")
        if self.document_concentration is None:
            return self.mixed
        if self.mixed is not None and not self.mixed:
            raise ValueError("document_concentration is for mixed documents, but mixed is False")
        return True

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if Snapshot in offers:
            found = offers[Snapshot].topics("interrupted")
            self._adopt(found, guessed(found.words, found.counts))
        return Snapshot in offers

    def partial_fit(
        self, X: Any, y: Any = None, *, half_life: float | None = None, vocabulary: Any = None
    ) -> Self:
        """Learn from more documents, after `fit`, after earlier batches, or from nothing.

        New topics are numbered after the old ones, which keep their numbers. With `half_life`, a
        document counts half as much after that many more. The columns must stay the same.
        """
        (fixed, sweeps), new = self._settings(), not hasattr(self, "components_")
        if (mixed := self._mixed()) is not None and not mixed:
            raise ValueError("partial_fit mixes topics in a document: leave out mixed=False")
        half_life = None if half_life is None else positive("half_life", half_life)
        with self._fitting(X) as pool:
            counts, lengths, _ = self._read(X, pool, fitting=new)
            check_size(lengths, new)
            if new or vocabulary is not None:
                self._name_words(vocabulary)
            for batch in pieces(gathered(counts), half_life):
                old = getattr(self, "_themes", None)
                if old is None:
                    step = begun(batch, fixed, self._first(), sweeps, half_life, self._rng())
                else:
                    stream = self._stream or Stream.after(self._fine)
                    step = continued(self._fine, stream, batch, fixed, sweeps, half_life)
                topics, stream, tokens = step
                window, fading = Labelled.of(tokens, batch.shape[1]), fading_of(batch, half_life)
                later = window, topics.counts, batch.shape[0], fading, stream.seed
                self._adopt(topics, followed(old, *later), stream)
        return self._advise()

    def _adopt(self, found: Topics, themes: Themes, stream: Stream | None = None) -> None:
        self._words, self._sizes, self._tables = found.words, found.sizes, found.tables
        self._themes, self._stream, self._limited = themes, stream, found.limited
        self.word_prior_, self.draws_ = found.word_prior, found.draws
        self.concentration_ = float(found.draws["concentration"].mean())
        self.document_concentration_ = float(found.draws["document_concentration"].mean())
        self.n_iter_, self.stop_reason_ = found.n_iter, found.stop_reason
        self._regroup(themes.tree)

    @property
    def _fine(self) -> Topics:
        found = self._words, self._sizes, self._tables, self.word_prior_, self.draws_
        return Topics(*found, self.n_iter_, self.stop_reason_, self._limited)

    def _regroup(self, tree: Tree) -> None:
        super()._regroup(tree)
        self.count_limited_ = self._limited and self.n_topics_ > tuned.NEAR * tree.n_leaves
        self.mixed_ = self.document_concentration_ > 0

    def _halve(self, leaf: int) -> None:
        super()._halve(leaf)
        self._tables = np.append(self._tables, self._tables[leaf] / 2)
        self._tables[leaf] /= 2
        self._stream = None  # its tokens would all be in one half

    def _refits(self, X: Any, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, int]]:
        counts, cut = self._counts(X), not self._themes.at_default
        for kept, own in zip(subsets(counts.shape[0], count, rng), rng.spawn(count), strict=True):
            model = self._refitted(counts[kept] if counts[kept].nnz else counts, own, cut)
            yield model._labels(counts), model.n_topics_

    def _labels(self, X: Any) -> Array:
        counts = self._counts(X)
        return np.where(np.diff(counts.indptr), self._proportions(counts).argmax(axis=1), -1)

    @property
    def _rows_held(self) -> str | None:
        count = self._stream.n_documents if self._stream else 0
        return f"the word counts of {count:,} documents" if count else None

    def _fold_in(self, counts: Any, pool: Pool) -> Array:
        share, topics = self.background_share_, self.components_
        if not share:
            return proportions(
                counts, pool, topics, np.bincount(self._shown, self._fine.alpha), self.mixed_
            )
        if not self.mixed_:
            topics = (1 - share) * topics + share * self.background_
            return proportions(counts, pool, topics, self.weights_ + 1e-12, mixed=False)
        concentration = self._themes.concentration or self.document_concentration_
        alpha = np.maximum(concentration * np.append((1 - share) * self.weights_, share), 1e-12)
        found = proportions(counts, pool, np.vstack((topics, self.background_)), alpha, mixed=True)
        return np.asarray(found[:, :-1] / found[:, :-1].sum(axis=1, keepdims=True))

    def _for_file(self, fitted: dict[str, Any]) -> dict[str, Any]:
        return super()._for_file(fitted) | {"count_limited_": self._limited}

    def _restore(self, fitted: dict[str, Any]) -> None:
        self._limited = bool(fitted["count_limited_"])
        super()._restore(fitted)
        require(self._tables, len(self._sizes))
        if self._stream is not None:
            self._stream.check_against(len(self._sizes), self.n_features_in_)
            if not all(map(np.size, self.draws_.values())):
                raise ValueError("the stream has no draw to go on from")
        if any(np.ndim(draws) != 2 for draws in self.draws_.values()):
            raise ValueError("the draws are not by chain")


@dataclass(eq=False, repr=False)
class NestedCRPTopicModel(SampledTopics):
    """A tree of topics with learned branching. A document uses the topics along one path.

    Parameters
    ----------
    depth : int or "auto"
        The number of levels, the root included: from 2 to 8. With "auto" a document breaks a stick
        over the levels, and the tree gains levels for as long as they predict the words better.
    concentration : float, optional
        A larger value gives a node more children. Left out, learned.
    document_concentration : float, optional
        The sum of an even Dirichlet prior on a document's levels. Left out, each is learned.
        With `depth="auto"`, the sum of the beta prior on each break of the stick.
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
    depth_ : int
        The number of levels, given or found.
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

    _saved = (*SampledTopics._saved, "paths_", "_mix")

    depth: int | Literal["auto"] = 3
    _: KW_ONLY
    concentration: float | None = None
    document_concentration: float | None = None
    word_prior: float | None = None
    n_warmup: int = 80
    n_draws: int = 20
    random_state: Any = None
    n_jobs: int | None = None

    def _fit(self, counts: Any, sums: tuple[Array, Array], pool: Pool) -> None:
        if isinstance(self.depth, str):
            if self.depth != "auto":
                raise ValueError(f"depth must be 'auto' or a whole number, got {self.depth!r}")
        elif whole("depth", self.depth, least=2) > MOST_LEVELS:
            raise ValueError(f"depth can be at most {MOST_LEVELS}, got {self.depth}")
        whole("n_warmup", self.n_warmup)
        corpus = Corpus.of(gathered(counts))
        if self.depth == "auto":
            self._adopt(fit_any_depth(corpus, *self._settings(), self._rng()))
        else:
            self._adopt(fit_tree(corpus, int(self.depth), *self._settings(), self._rng()))

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if Draw in offers:
            self._adopt(offers[Draw])
        return Draw in offers

    def _adopt(self, found: Draw) -> None:
        self.components_, sizes, self.paths_ = found.nodes()
        self.weights_, self._mix, self.n_iter_ = sizes / sizes.sum(), found.alpha, found.n_iter
        self.concentration_ = found.concentration
        self.document_concentration_ = float(found.alpha.sum())
        self.stop_reason_ = found.stop_reason
        self._describe()

    def _describe(self) -> None:
        paths, count = self.paths_, self.n_topics_
        self.depth_ = paths.shape[1]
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

    def _fold_in(self, counts: Any, pool: Pool) -> Array:
        members = self.n_documents_[self._routes]
        log_priors = np.log(members[:, 1:] / (members[:, :-1] + self.concentration_)).sum(axis=1)
        model = (
            np.array(self.components_.T, order="C"),
            self._routes.copy(),
            log_priors,
            self._mix.copy(),
        )
        return by_blocks(fold_in_tree, counts, pool, *model)

    def predict_paths(self, X: Any) -> Array:
        """(documents, depth): each document's path, to the leaf that holds most of it."""
        return self.paths_of(self._proportions(self._counts(X)))

    def paths_of(self, proportions: Array) -> Array:
        """The same, from what `transform` returned."""
        return np.asarray(self._routes[proportions[:, self._routes[:, -1]].argmax(axis=1)])
