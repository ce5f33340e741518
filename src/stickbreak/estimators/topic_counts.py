"""Word counts as topic models take them: checked, and sparse, in memory or in stored blocks."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from stickbreak.data.stored import Remote, Stored, as_stored
from stickbreak.data.table import as_frame, first_row, gathered
from stickbreak.estimators.base import Estimator
from stickbreak.inference.topics.corpus import LONGEST_DOCUMENT, MOST_TOKENS
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

MOST_WORDS = 2_000_000


class CountReader(Estimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _checked(self, X: Any, fitting: bool) -> Any:
        """Counts in memory as a CSR matrix of doubles, which may have fractions."""
        if isinstance(X, list | tuple) and len(X) and np.asarray(X[0]).dtype.kind == "U":
            raise ValueError("a topic model takes counts: pass the texts through CountVectorizer")
        if as_frame(X) is not None:
            X = self._matrix(X, fitting)
            if not np.isfinite(X).all():
                raise ValueError("counts must not be missing (NaN) or infinite")
        else:
            X = validate_data(self, X, reset=fitting, accept_sparse="csr", dtype=float)
        if X.shape[1] > MOST_WORDS:
            raise ValueError(f"the vocabulary has {X.shape[1]:,} words, over {MOST_WORDS:,}")
        check_non_negative(X, type(self).__name__)
        counts = sparse.csr_array(X, dtype=float, copy=True)
        counts.sum_duplicates()
        counts.eliminate_zeros()
        return counts

    def _read(self, X: Any, pool: Pool, fitting: bool) -> tuple[Any, Array, Array]:
        """Whole counts, left in blocks if `X` is on a cluster, and their sums by row and column."""
        if not fitting:
            check_is_fitted(self)
        stored = as_stored(X, pool)
        if stored is None:
            counts = self._checked(X, fitting)
        else:
            self._checked(first_row(stored), fitting)
            reader = clone(self).set_params(random_state=None)  # small enough to send to workers
            names = {"n_features_in_", "feature_names_in_"} & set(vars(self))
            vars(reader).update({name: getattr(self, name) for name in names})
            counts = stored.converted(lambda b, _: reader._checked(b, False), self.n_features_in_)
            counts = counts if isinstance(counts, Remote) else gathered(counts)
        remote = isinstance(counts, Stored)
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


def _sums(counts: Any, _: Any = None) -> tuple[Array, Array, bool]:
    whole = counts.ceil()
    return whole.sum(axis=1), whole.sum(axis=0), bool((whole.data != counts.data).any())


def thinned(counts: Any, step: float) -> Any:
    """One document in every `step`, in memory."""

    def some(block: Any, span: slice) -> Any:
        return block[np.diff(np.arange(span.start - 1, span.stop) // max(step, 1)) > 0]

    if isinstance(counts, Stored):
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
