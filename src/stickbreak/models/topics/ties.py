"""How strongly fine topics belong together.

Two topics are tied by a walk: from a document of one, to one of its words, to another document
with that word. Rare words weigh more. How often a document repeats a word does not count, nor do
copies of a document.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.models.topics.passages import echoes
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, serializable

_CHUNK_WORDS = 4096


@serializable("topic ties")
@dataclass(frozen=True, eq=False)
class Ties:
    """Both are (topics, topics), and count documents."""

    walks: Array
    shared: Array
    """The products of two topics' proportions, summed over documents."""

    @classmethod
    def of(cls, counts: Any, proportions: Any) -> Self:
        """From CSR matrices, (documents, words) and (documents, topics), with no empty row."""
        shared, (firsts, kinds, copies) = (
            (proportions.T @ proportions).toarray(),
            copies_of(counts.sign()),
        )
        means = sparse.csc_array((1 / copies[kinds], kinds, np.arange(len(kinds) + 1)))
        present, proportions = counts[firsts].sign(), (means @ proportions).tocsr()
        steps = present @ sparse.diags_array(rarities_of(present))
        steps = sparse.diags_array(1 / steps.sum(axis=1)) @ steps
        visits = steps.sum(axis=0) + 1e-300
        returns = sparse.diags_array(steps.power(2) @ (1 / visits))  # to the same document
        walks = _overlaps((steps.T @ proportions).tocsr(), visits)
        walks -= (proportions.T @ returns @ proportions).toarray()
        return cls(walks.clip(0), shared)

    @classmethod
    def of_words(cls, words: Array, sizes: Array) -> Self:
        """A rougher guess from the topics alone, (topics, words)."""
        joint = words.T * (sizes + 1e-9)
        return cls(_overlaps(joint, joint.sum(axis=1)), np.diag(sizes + 1e-9))

    def check(self) -> None:
        require([self.walks, self.shared], 2, len(self.walks), len(self.walks))
        if min(self.walks.min(), self.shared.min()) < 0:
            raise ValueError("a tie is negative")

    def then(self, later: Self, fading: float, weight: float) -> Self:
        """These times `fading`, and `later` ones, which may have more topics, times `weight`."""
        more = 0, len(later.walks) - len(self.walks)
        pairs = (self.walks, later.walks), (self.shared, later.shared)
        return type(self)(*(fading * np.pad(old, more) + weight * new for old, new in pairs))

    @property
    def documents(self) -> Array:
        return np.asarray(self.shared.sum(axis=1) + 1e-12)

    @property
    def lifts(self) -> Array:
        """The walks between two topics, over what chance would give."""
        return lifts_of(self.walks + 1e-12)


def copies_of(counts: Any) -> tuple[Array, Array, Array]:
    """Of equal rows of whole counts: the first of each kind, each row's kind, and how many."""
    keys = np.random.default_rng(0).integers(2**63, size=counts.shape[1], dtype=np.uint64)
    sums = np.append(np.uint64(0), (keys[counts.indices] * counts.data.astype(np.uint64)).cumsum())
    return np.unique(np.diff(sums[counts.indptr]), True, True, True)[1:]


def rarities_of(present: Any, power: float = 1.0) -> Array:
    """The inverse document frequency of each word of a CSR matrix of ones.

    It is divided by a `power` of the word's echoes, so that a quotation counts as about one word.
    """
    plain = np.log((present.shape[0] + 1) / np.maximum(present.sum(axis=0), 1))
    return np.asarray(plain / echoes(present) ** power)


def _overlaps(by_word: Any, totals: Array) -> Array:
    """The sum over words of the product of two columns, over the word's total."""
    found = np.zeros((by_word.shape[1],) * 2)
    for first in range(0, len(totals), _CHUNK_WORDS):
        some = by_word[first : first + _CHUNK_WORDS]
        some = some.toarray() if sparse.issparse(some) else some
        some = some / np.sqrt(totals[first : first + _CHUNK_WORDS, None])
        found += some.T @ some
    return found


def lifts_of(walks: Array) -> Array:
    degrees = walks.sum(axis=1)
    return walks * degrees.sum() / np.outer(degrees, degrees)


def summed(values: Array, groups: Array) -> Array:
    """The sums of the rows of each group."""
    members = sparse.csc_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)))
    return np.asarray(members @ values)
