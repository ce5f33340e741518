"""From documents to a matrix of word counts."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from stickbreak.io.texts import Documents

_WORD = r"(?u)\b(?=\w*?[^\W\d_])\w\w+\b"  # scikit-learn's, less those without a letter
_STUBS = (
    "aren couldn did didn does doesn don hadn hasn haven isn just ll shouldn ve wasn weren wouldn"
)
# scikit-learn's list also holds a few words that carry meaning.
_MEANINGFUL = {"bill", "computer", "fire", "interest", "system", "cry", "mill", "thick", "thin"}
ENGLISH = (ENGLISH_STOP_WORDS | set(_STUBS.split())) - _MEANINGFUL
_COMMON = 0.8  # of the documents, where there are enough to tell


def count_words(
    documents: Documents, stop_words: Collection[str], least: int | None
) -> tuple[Any, list[str] | None, list[str]]:
    """Counts, their words and notes. A word must occur in `least` documents, and not in most."""
    if documents.texts is None:
        return documents.counts, documents.words, []
    vectorizer = CountVectorizer(token_pattern=_WORD)
    try:
        counts = sparse.csr_array(vectorizer.fit_transform(documents.texts))
    except ValueError:
        raise ValueError(f"{documents.source} holds no words") from None
    words, n = vectorizer.get_feature_names_out(), np.count_nonzero(np.diff(counts.indptr))
    least = least or (1 if n < 20 else 2 if n < 2000 else 5)
    spread = np.bincount(counts.indices)
    wanted = np.array([word not in stop_words for word in words])
    common = wanted & (spread > _COMMON * n) & (n >= 50) & bool(stop_words)
    kept = wanted & ~common & (spread >= least)
    if not kept.any():
        raise ValueError(
            f"every word of {documents.source} is a stop word, too common or too rare: "
            "try --min-documents 1 or --stop-words none"
        )
    notes = [f"Left out as too common: {', '.join(words[common][:12])}."] * bool(common.any())
    notes += [f"Words in fewer than {least} documents are left out."] * (least > 1)
    return counts[:, kept], words[kept].tolist(), notes


def count_known(documents: Documents, vocabulary: Sequence[Any]) -> Any:
    """Counts of a model's words. Other words are dropped."""
    named = isinstance(vocabulary[0], str)
    places = {word: place for place, word in enumerate(vocabulary)}
    counts, words = documents.counts, documents.words
    if documents.texts is not None:
        if not named:
            raise ValueError("the model has no vocabulary, so it takes LDA-C counts only")
        counts, words, _ = count_words(documents, (), 1)
    cells = counts.tocoo()
    if named and words is not None:
        columns = np.array([places.get(word, len(vocabulary)) for word in words])[cells.col]
    else:
        columns = cells.col
    if not (known := columns < len(vocabulary)).any():
        raise ValueError(f"{documents.source} has no word that the model knows")
    shape = counts.shape[0], len(vocabulary)
    return sparse.csr_array((cells.data[known], (cells.row[known], columns[known])), shape)
