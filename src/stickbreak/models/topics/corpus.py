"""A corpus as tokens, and the Dirichlet prior on a topic's words.

With pseudocounts eta and (a)_n = Gamma(a + n) / Gamma(a), counts n have the evidence
prod_w (eta_w)_(n_w) / (sum eta)_(sum n). Given tables, eta is conjugate (Teh and others, 2006).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.engine.crf import draw_tables, expected_tables, exposure, log_rising
from stickbreak.models.topics import heuristics as tuned
from stickbreak.numerics.arrays import Array

MOST_TOKENS = 200_000_000
LONGEST_DOCUMENT = 1_000_000
MOST_CELLS = 400_000_000  # topics times words


@dataclass(frozen=True, eq=False)
class Corpus:
    """Each token's document and word, sorted by word and then by document."""

    documents: Array
    words: Array
    n_documents: int
    n_words: int

    @classmethod
    def of(cls, counts: Any) -> Self:
        """From whole counts, (documents, words)."""
        counts = sparse.csc_array(counts).sorted_indices()
        times, words = counts.data.astype(np.int64), np.arange(counts.shape[1], dtype=np.int32)
        words = words.repeat(np.diff(counts.indptr))
        return cls(
            counts.indices.astype(np.int32).repeat(times), words.repeat(times), *counts.shape
        )

    def __len__(self) -> int:
        return len(self.words)

    def __sizeof__(self) -> int:
        """With `by_document`. Dask moves what it takes to be small."""
        return 3 * self.words.nbytes

    @cached_property
    def word_starts(self) -> Array:
        return starts_of(self.frequencies)

    @cached_property
    def list_starts(self) -> Array:
        """Room for a list of each document's topics, after its length."""
        return starts_of(self.lengths + 1)

    @cached_property
    def lengths(self) -> Array:
        return np.bincount(self.documents, minlength=self.n_documents)

    @cached_property
    def frequencies(self) -> Array:
        return np.bincount(self.words, minlength=self.n_words)

    @cached_property
    def by_document(self) -> Array:
        """The tokens in the order of their documents."""
        return np.argsort(self.documents, kind="stable").astype(np.int32)


def starts_of(sizes: Array) -> Array:
    """Where runs of these sizes begin and, last, where they end."""
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


def tally(labels: Array, items: Array, shape: tuple[int, int]) -> Any:
    """How often each label meets each item, as a CSR matrix. Sorted `items` make it quick."""
    return sparse.csr_array((np.ones(len(labels)), (labels, items)), shape)


def repeats(counts: Any) -> tuple[float, float]:
    """How often two tokens of one word share a row of CSR `counts`, and how often any two would."""
    lengths, frequencies = counts.sum(axis=1), counts.sum(axis=0)
    chance = lengths @ (lengths - 1) / max(lengths.sum() * (lengths.sum() - 1), 1)
    others = np.maximum(frequencies[counts.indices] - 1, 1)
    found = counts.data @ ((counts.data - 1) / others)
    return float(found), float(chance * frequencies[frequencies > 1].sum())


def log_rising_by_row(counts: Any, pseudocounts: Array) -> Array:
    """For each row of a CSR matrix, the sum of `log_rising` over its cells."""
    rows = np.arange(counts.shape[0]).repeat(np.diff(counts.indptr))
    return np.bincount(rows, log_rising(pseudocounts, counts.data), counts.shape[0])


@dataclass(frozen=True, eq=False)
class DirichletPrior:
    """A Dirichlet on a topic's words, or on a document's levels in a tree.

    Where they are learned, the pseudocounts are exponential, with a rate that is learned too.
    """

    pseudocounts: Array

    @cached_property
    def total(self) -> float:
        return float(self.pseudocounts.sum())

    def log_evidence(self, counts: Any) -> Array:
        """Of each row of CSR counts."""
        cells = log_rising_by_row(counts, self.pseudocounts[counts.indices])
        return cells - log_rising(self.total, counts.sum(axis=1))

    def redrawn(self, counts: Any, rng: np.random.Generator, whole: bool = True) -> Self:
        """After a Gibbs step given the rows of CSR counts. Unless `whole`, tables are expected."""
        n_words, data, eta = len(self.pseudocounts), counts.data, self.pseudocounts[counts.indices]
        tables = draw_tables(data, eta, rng) if whole else expected_tables(eta, data)
        rate = rng.standard_gamma(1 + n_words) / (tuned.PSEUDOCOUNT_RATE + self.total)
        rate += exposure(self.total, counts.sum(axis=1), rng)
        shapes = 1 + np.bincount(counts.indices, tables, n_words)
        return type(self)(rng.standard_gamma(shapes) / rate)

    def smoothed(self, counts: Array) -> Array:
        """The posterior mean of topics with these dense counts."""
        topics = counts + self.pseudocounts
        topics /= counts.sum(axis=1, keepdims=True) + self.total
        return topics

    def counts_of(self, topics: Array, sizes: Array) -> Array:
        """The counts that `smoothed` made topics of these sizes from."""
        counts = topics * (sizes[:, None] + self.total)
        counts -= self.pseudocounts
        return np.maximum(counts, 0, out=counts)


@dataclass(frozen=True)
class Fixed:
    """The hyperparameters that the user gave. None is learned."""

    concentration: float | None = None
    document_concentration: float | None = None
    word_prior: float | None = None

    @property
    def learned(self) -> tuple[str, ...]:
        return tuple(name for name, value in vars(self).items() if value is None)

    def first_prior(self, frequencies: Array, mean: float) -> DirichletPrior:
        """The prior on words or, to start learning it, one that leans towards common words."""
        if self.word_prior is not None:
            return DirichletPrior(np.full(len(frequencies), self.word_prior))
        shape = np.sqrt(frequencies + 0.5)
        return DirichletPrior(mean * shape / shape.mean())
