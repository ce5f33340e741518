"""What the topic models share: word counts as input, and what a fitted model predicts."""

import warnings
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_non_negative

from stickbreak.base.drift import reference_of
from stickbreak.base.estimator import Estimator
from stickbreak.base.inputs import numbers
from stickbreak.data.out_of_core import OutOfCoreTable, Remote, as_out_of_core
from stickbreak.data.table import first_row, gathered
from stickbreak.models.topics.corpus import LONGEST_DOCUMENT, MOST_TOKENS, Fixed
from stickbreak.models.topics.predictive import completion
from stickbreak.models.topics.usage import common_words, usage
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_chains, positive, whole
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require

MOST_WORDS = 2_000_000
_WATCHED = 5000  # documents
_ADVICE = {
    "max_iter": "the number of topics was still changing fast: raise n_warmup",
    "topic_limit": "the fit reached the most topics that it can hold, so there may be more: "
    "drop rare words, or give a larger word_prior",
}


class TopicModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    components_: Array
    weights_: Array
    stop_reason_: str
    _phrases: list[str] | None = None
    """Those that the command joined, if it was the command that cleaned and counted the texts."""

    _saved: ClassVar[tuple[str, ...]] = (
        "components_",
        "weights_",
        "vocabulary_",
        "stop_reason_",
        "_phrases",
    )

    @abstractmethod
    def _fold_in(self, counts: Any, pool: Pool) -> Array:
        """The proportions of the documents in a checked matrix."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _checked(self, X: Any, fitting: bool) -> Any:
        """Counts in memory as a CSR matrix of doubles, which may have fractions."""
        if isinstance(X, list | tuple) and len(X) and np.asarray(X[0]).dtype.kind == "U":
            raise ValueError("a topic model takes counts: pass the texts through CountVectorizer")
        X = numbers(self, X, fitting)
        if X.shape[1] > MOST_WORDS:
            raise ValueError(f"the vocabulary has {X.shape[1]:,} words, over {MOST_WORDS:,}")
        check_non_negative(X, type(self).__name__)
        counts = sparse.csr_array(X, dtype=float)
        counts.eliminate_zeros()
        return counts

    def _read(self, X: Any, pool: Pool, fitting: bool) -> tuple[Any, Array, Array]:
        """Whole counts, left in blocks if `X` is on a cluster, and their sums by row and column."""
        if not fitting:
            check_is_fitted(self)
        table = as_out_of_core(X, pool)
        if table is None:
            counts = self._checked(X, fitting)
        else:
            self._checked(first_row(table), fitting)
            reader = clone(self).set_params(random_state=None)  # small enough to send to workers
            names = {"n_features_in_", "feature_names_in_"} & set(vars(self))
            vars(reader).update({name: getattr(self, name) for name in names})
            counts = table.converted(lambda b, _: reader._checked(b, False), self.n_features_in_)
            counts = counts if isinstance(counts, Remote) else gathered(counts)
        remote = isinstance(counts, OutOfCoreTable)
        lengths, frequencies, fractions = [], np.zeros(self.n_features_in_), False
        for by_row, by_word, fractional in counts.each(_sums) if remote else [_sums(counts)]:
            lengths.append(by_row)
            frequencies, fractions = frequencies + by_word, fractions or fractional
        if fractions:
            message = "fractional counts are rounded up: topic models take counts, not TF-IDF"
            warnings.warn(message, DataConversionWarning, stacklevel=3)
            counts = (
                counts.converted(lambda b, _: b.ceil(), counts.width) if remote else counts.ceil()
            )
        return counts, np.concatenate(lengths), frequencies

    def _counts(self, X: Any, fitting: bool = False) -> Any:
        """`X` as a CSR matrix of whole doubles."""
        with self._pool(X) as pool:
            return gathered(self._read(X, pool, fitting)[0])

    def _name_words(self, vocabulary: Any) -> None:
        self.vocabulary_ = self._words_in(self._names if vocabulary is None else vocabulary)

    def _words_in(self, vocabulary: Any) -> Array:
        if isinstance(vocabulary, Pipeline) and isinstance(vocabulary[-1], TopicModel):
            vocabulary = vocabulary[:-1]
        if hasattr(vocabulary, "get_feature_names_out"):
            vocabulary = vocabulary.get_feature_names_out()
        if isinstance(vocabulary, dict):  # a CountVectorizer's `vocabulary_`
            vocabulary = sorted(vocabulary, key=vocabulary.__getitem__)
        if (words := np.array(list(vocabulary), object)).shape != (self.n_features_in_,):
            raise ValueError(f"vocabulary must name each of the {self.n_features_in_} columns once")
        return words

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore({"_phrases": None} | fitted)
        self._phrases = None if self._phrases is None else list(map(str, self._phrases))
        require(self.components_, len(self.weights_), self.n_features_in_, positive=True)
        require(self.weights_, max(self.n_topics_, 1))
        if self.vocabulary_.shape != (self.n_features_in_,):
            raise ValueError("the vocabulary does not match the topics")

    @property
    def n_topics_(self) -> int:
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return self.n_topics_

    @property
    def _finest(self) -> Self:
        """The model that predicts words best."""
        return self

    def _proportions(self, counts: Any) -> Array:
        with self._pool() as pool:
            return self._fold_in(counts, pool)

    def transform(self, X: Any) -> Array:
        """(documents, topics): proportions that sum to one. An empty document gets the prior's."""
        return self._proportions(self._counts(X))

    def perplexity(self, X: Any) -> float:
        """Of held-out documents: half of each one's tokens predict the others. Lower is better."""
        model = self._finest
        total, n = completion(self._counts(X), model.components_, model._proportions)
        if not n:
            raise ValueError("the documents have too few words to be scored")
        return float(np.exp(-total / n))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log probability of a held-out word: minus the logarithm of `perplexity`."""
        return -float(np.log(self.perplexity(X)))

    def _top(self, n: int) -> Array:
        check_is_fitted(self)
        n = whole("n", n)
        return np.array([np.argsort(-topic, kind="stable")[:n] for topic in self.components_])

    def top_words(self, n: int = 10, vocabulary: Any = None) -> list[list[Any]]:
        """Each topic's `n` most probable words; their column numbers if they have no names.

        `vocabulary` names them: a list, a dict of columns, or the fitted vectorizer or pipeline.
        """
        top = self._top(n)
        words = self.vocabulary_ if vocabulary is None else self._words_in(vocabulary)
        return list(words[top].tolist())

    def coherence(self, X: Any, n: int = 10) -> Array:
        """For each topic, how much its top `n` words occur together in the documents `X`.

        It is the mean normalised pointwise mutual information of their pairs, from -1 to 1.
        """
        present, found = self._counts(X).sign().tocsc(), []
        for words in self._top(whole("n", n, least=2)):
            joint = (present[:, words].T @ present[:, words]).toarray() / present.shape[0]
            a, b = np.triu_indices(len(words), 1)
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = np.log(joint[a, a] * joint[b, b]) / np.log(joint[a, b]) - 1
            scores = np.select([joint[a, b] == 0, joint[a, b] == 1], [-1.0, 1.0], scores)
            found.append(scores.mean() if len(scores) else 0.0)
        return np.array(found)

    def similar_documents(self, queries: Any, X: Any, n: int = 10) -> tuple[Array, Array]:
        """The `n` rows of `X` that best explain each query, and their scores: both (queries, n).

        Queries are counts too. A score is the mean log probability of the query's words under the
        document's topics, so a match need share no word with the query.
        """
        queries, n = self._counts(queries), whole("n", n)
        if len(empty := np.flatnonzero(np.diff(queries.indptr) == 0)):
            raise ValueError(f"query {empty[0]} has no word that the model knows")
        model, rows, scores = self._finest, [], []
        proportions = model._proportions(self._counts(X))
        for first, last in zip(queries.indptr, queries.indptr[1:], strict=False):
            times = queries.data[first:last]
            fits = np.log(proportions @ model.components_[:, queries.indices[first:last]]) @ times
            rows.append(np.argsort(-fits, kind="stable")[:n])
            scores.append(fits[rows[-1]] / times.sum())
        return np.array(rows), np.array(scores)


class SampledTopics(TopicModel):
    """One that a Gibbs sampler fits to the counts."""

    concentration: float | None
    document_concentration: float | None
    word_prior: float | None
    n_warmup: int
    n_draws: int

    _saved: ClassVar[tuple[str, ...]] = (
        *TopicModel._saved,
        "concentration_",
        "document_concentration_",
        "n_iter_",
    )

    @abstractmethod
    def _fit(self, counts: Any, sums: tuple[Array, Array], pool: Pool) -> None:
        """From what `_read` gives."""

    @abstractmethod
    def _salvage(self, offers: dict[type, Any]) -> bool: ...

    def _settings(self) -> tuple[Fixed, tuple[int, int]]:
        """The hyperparameters that are given, and the sweeps to warm up and to average over."""
        given = {name: getattr(self, name) for name in vars(Fixed())}
        fixed = Fixed(**{k: positive(k, v) for k, v in given.items() if v is not None})
        if not 1e-12 <= (fixed.word_prior or 1) <= 1e12:
            raise ValueError(f"word_prior must be from 1e-12 to 1e12, got {self.word_prior!r}")
        sweeps = whole("n_warmup", self.n_warmup, least=0), whole("n_draws", self.n_draws)
        check_chains(self.n_draws)
        return fixed, sweeps

    def _advise(self) -> Self:
        if self.stop_reason_ in _ADVICE:
            warnings.warn(_ADVICE[self.stop_reason_], ConvergenceWarning, stacklevel=3)
        return self

    def fit(self, X: Any, y: Any = None, *, vocabulary: Any = None) -> Self:
        """Find the topics of counts `X`, (documents, words). `y` is ignored.

        `X` may also be a Dask array of sparse or dense blocks. `vocabulary` names the words, as
        in `top_words`. A frame's column names serve as well. After Ctrl-C the estimator holds the
        topics found so far.
        """
        self._settings()
        with self._fitting(X, self._salvage) as pool:
            counts, lengths, frequencies = self._read(X, pool, fitting=True)
            check_size(lengths)
            self._name_words(vocabulary)
            self._fit(counts, (lengths, frequencies), pool)
            some = thinned(counts, len(lengths) / _WATCHED)
            self._reference = reference_of(usage(some, common_words(self)))
        return self._advise()

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        for name in "concentration_", "document_concentration_":
            setattr(self, name, float(fitted[name]))


def _sums(counts: Any, _: Any = None) -> tuple[Array, Array, bool]:
    whole = counts.ceil()
    return whole.sum(axis=1), whole.sum(axis=0), bool((whole.data != counts.data).any())


def thinned(counts: Any, step: float) -> Any:
    """One document in every `step`, in memory."""

    def some(block: Any, span: slice) -> Any:
        return block[np.diff(np.arange(span.start - 1, span.stop) // max(step, 1)) > 0]

    if isinstance(counts, OutOfCoreTable):
        return sparse.vstack(list(counts.each(some)), "csr")
    return some(counts, slice(0, counts.shape[0]))


def check_size(lengths: Array, first: bool = True) -> None:
    """Of documents that a model is to learn from, the `first` that it sees or not."""
    if first and not lengths.any():
        raise ValueError("every document is empty")
    if lengths.max() > LONGEST_DOCUMENT:
        raise ValueError(
            f"document {lengths.argmax()} has {lengths.max():,.0f} tokens, over the limit of "
            f"{LONGEST_DOCUMENT:,}: cut it into parts"
        )
    if lengths.sum() > MOST_TOKENS:
        raise ValueError(
            f"the corpus has {lengths.sum():,.0f} tokens, over the limit of {MOST_TOKENS:,}: "
            "fit a sample, and transform the rest"
        )
