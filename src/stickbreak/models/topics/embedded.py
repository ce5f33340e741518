"""Topics from the clusters of sentence vectors, named by the words of their documents."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.corpus import Fixed, tally
from stickbreak.models.topics.levels import LevelledTopics
from stickbreak.models.topics.predictive import proportions
from stickbreak.models.topics.themes import added, by_size
from stickbreak.models.topics.ties import Ties, summed
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require


@dataclass(eq=False, repr=False, kw_only=True)
class EmbeddedTopicModel(LevelledTopics):
    """Topics of texts that were embedded and clustered, as `stickbreak topics --embed` does.

    A fine topic is the mean direction of some documents, and a document belongs to the topic of its
    nearest. `transform` therefore takes vectors, while all that concerns words takes counts.

    Parameters
    ----------
    encoder : str, optional
        The model that `embed` was given, which `stickbreak apply` then uses.
    random_state : int, optional
        Only kept on record: naming the clusters draws nothing.
    n_jobs : int, optional

    Attributes
    ----------
    n_topics_, levels_, components_, weights_, background_, background_share_, vocabulary_
        As for `HDPTopicModel`. A word counts once in a document, and `weights_` are of documents.
    """

    _saved = (*LevelledTopics._saved, "_centres")
    _centres: Array = field(init=False)
    """(fine topics, dimensions): the direction of each, drawn towards that of its theme."""

    encoder: str | None = None
    random_state: Any = None
    n_jobs: int | None = None

    def fit(
        self, X: Any, y: Any = None, *, vectors: Any, clusters: Any, vocabulary: Any = None
    ) -> Self:
        """From counts `X`, the same documents' `vectors`, and a mixture fitted to those."""
        with self._fitting(X):
            present, vectors = self._counts(X, fitting=True).sign(), _directions(vectors)
            if len(vectors) != present.shape[0] or not present.nnz:
                raise ValueError("X must have some words, and a row for each of the vectors")
            self._name_words(vocabulary)
            self._name(present, *_leaves_of(clusters, vectors), vectors)
            self.stop_reason_ = clusters.stop_reason_
        return self

    def _name(self, present: Any, homes: Array, leaves: Array, vectors: Array) -> None:
        n, sizes = len(leaves), np.bincount(leaves)
        counts = (tally(leaves, np.arange(n), (len(sizes), n)) @ present).toarray() + 1e-9
        prior = Fixed().first_prior(counts.sum(axis=0), tuned.WORD_PRIOR)
        self._words, self._sizes = prior.smoothed(counts), counts.sum(axis=1)
        sums = summed(vectors, leaves)
        own, themes = _directions(sums), _directions(summed(sums, homes))[homes]
        self.word_prior_, self._centres = prior.pseudocounts, own + tuned.PULL * (themes - own)
        apart = sums / sizes[:, None] - sums.sum(axis=0) / n
        ties = Ties(
            (np.outer(sizes, sizes) / n * (1 + apart @ apart.T)).clip(0), np.diag(1.0 * sizes)
        )
        self._themes = added(by_size(homes, sizes)[homes], sizes < 0, ties, counts, raw=True)
        self._regroup(self._themes.tree)

    def _masses(self, sizes: Array) -> Array:
        ties = self._themes.ties
        return np.bincount(self._themes.tree.groups, ties.documents if ties else self._sizes)

    def transform(self, X: Any) -> Array:
        """(documents, topics), for sentence vectors: memberships that sum to one."""
        check_is_fitted(self)
        vectors, order = _directions(X), np.argsort(self._shown, kind="stable")
        if vectors.shape[1] != (width := self._centres.shape[1]):
            raise ValueError(f"the model takes vectors of {width} numbers, not {vectors.shape[1]}")
        firsts = np.unique(self._shown[order], return_index=True)[1]
        nearest = np.maximum.reduceat(vectors @ self._centres[order].T, firsts, axis=1)
        return np.asarray(softmax(tuned.SHARPNESS * nearest, axis=1))

    def fit_transform(self, X: Any, y: Any = None, **given: Any) -> Array:
        """`transform` of the `vectors` that `fit` is given."""
        return self.fit(X, **given).transform(given["vectors"])

    def _fold_in(self, counts: Any, pool: Pool) -> Array:
        return proportions(counts, pool, self.components_, self.weights_, mixed=True)

    def _labels(self, X: Any) -> Array:
        return np.asarray(self.transform(X).argmax(axis=1))

    def _refits(self, X: Any, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, int]]:
        raise ValueError("these topics are a mixture's clusters: ask that for its stability")

    def _halve(self, leaf: int) -> None:
        """Between the directions of the two nearest other fine topics."""
        super()._halve(leaf)
        own = self._centres[leaf]
        near = self._centres[np.argsort(-self._centres @ own, kind="stable")[:3]]
        step = near[-1] - near[-2] if len(near) > 1 else np.roll(own, 1)
        across = step - (step @ own) / (own @ own + 1e-300) * own
        self._centres = np.vstack((self._centres, own))
        self._centres[[leaf, -1]] = own + np.outer([1e-3, -1e-3], across)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        require(self._centres, len(self._sizes), self._centres.shape[-1])


def _directions(vectors: Any) -> Array:
    vectors = check_array(vectors, dtype=float, input_name="vectors")
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300))


def _leaves_of(clusters: Any, vectors: Array) -> tuple[Array, Array]:
    """Each fine topic's cluster, and each document's fine topic, from a cut of the mixture."""
    count = min(len(vectors) // tuned.DOCUMENTS_PER_CENTRE, tuned.MOST_CENTRES)
    fine = clusters.cut(count) if count > clusters.n_clusters_ else clusters
    pairs = np.column_stack((clusters.predict(vectors), fine.predict(vectors)))
    kinds, leaves = np.unique(pairs, axis=0, return_inverse=True)
    return np.unique(kinds[:, 0], return_inverse=True)[1], leaves.ravel()
