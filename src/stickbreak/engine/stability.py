"""What survives resampling: refits on most of the rows, matched one to one with the fit.

This follows the clusterwise stability of Hennig (2007), with subsets in place of the bootstrap,
whose repeated rows would look like structure.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from stickbreak.engine.streams import matched
from stickbreak.numerics.arrays import Array

FOLDS = 5  # each refit leaves one out


@dataclass(frozen=True, eq=False)
class Stability:
    """How a fit holds up in refits, each on a random 80% of the data and with another seed."""

    rows: Array
    """For each row, the share of refits that put it in the group that matches its own."""
    clusters: Array
    """The mean of `rows` in each group."""
    counts: dict[int, float]
    """For each number of groups, the share of refits that found it."""

    @classmethod
    def of(cls, labels: Array, count: int, refits: Iterable[tuple[Array, int]]) -> Self:
        """`refits` gives the labels and the count of each. A label of -1 is no finding."""
        stays, seen, counts = np.zeros(len(labels)), np.zeros(len(labels)), Counter[int]()
        for others, found in refits:
            both = (labels >= 0) & (others >= 0)
            own, theirs = labels[both], others[both]
            stays[both] += heirs(own, theirs, count, others.max() + 1)[theirs] == own
            seen += both
            counts[found] += 1
        rows, own = stays / np.maximum(seen, 1), labels >= 0
        sizes = np.bincount(labels[own], minlength=count)
        clusters = np.bincount(labels[own], rows[own], count) / np.where(sizes, sizes, np.nan)
        return cls(rows, clusters, {k: counts[k] / counts.total() for k in sorted(counts)})


def heirs(labels: Array, others: Array, count: int, other_count: int) -> Array:
    """For each group of `others`, the group of `labels` that it matches one to one, or -1."""
    shared = sparse.coo_array((np.ones(len(labels)), (labels, others)), (count, other_count))
    return matched(shared.tocsr(), 0.0)


def subsets(n: int, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """Masks that each keep a random 80% of `n` things. Every five leave each thing out once."""
    for refit in range(count):
        if refit % FOLDS == 0:
            folds = rng.permutation(n) % FOLDS
        yield folds != refit % FOLDS
