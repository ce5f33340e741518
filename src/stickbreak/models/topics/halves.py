"""Whether what one half of the words shows is borne out by the other half.

Modularity finds groups in anything. So it is tested that the documents have themes at all, and that
the topics are not the independent draws which the model takes them for.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.ties import copies_of, lifts_of
from stickbreak.numerics.arrays import Array


def has_themes(counts: Any, rng: np.random.Generator) -> bool:
    """Whether documents that are alike in one half of the words are alike in the other half.

    No fit has a part in this test of the CSR `counts`. A word that a document merely repeats lies
    in one half, so that it shows nothing.
    """
    if np.count_nonzero(counts.sum(axis=0)) < tuned.FEWEST_TESTED_WORDS:
        return True
    counts = counts[tested_rows(counts, tuned.TESTED_DOCUMENTS, rng)]
    return _agree([*map(_likeness, _halves(counts))], rng)


def tested_rows(counts: Any, most: int, rng: np.random.Generator) -> Array:
    """At `most` so many of the CSR `counts`, with no copies unless there is little else."""
    rows = np.flatnonzero(np.diff(counts.indptr) > 1)  # one word cannot lie in both halves
    if len(firsts := copies_of(counts[rows])[0]) >= tuned.FEWEST_DISTINCT:
        rows = rows[np.sort(firsts)]
    return rows[np.sort(rng.permutation(len(rows))[:most])]


def are_related(counts: Any, rng: np.random.Generator) -> bool:
    """Whether topics that overlap in one half of the columns of CSR `counts` do in the other half.

    The columns are words, or documents. Independent topics share some of either by accident.
    """
    counts = counts[np.argsort(-counts.sum(axis=1), kind="stable")[: tuned.TESTED_DOCUMENTS]]
    return _agree([*map(_overlap_ranks, _halves(counts))], rng)


def _halves(counts: Any) -> tuple[Any, Any]:
    """Of the columns that two rows have, dealt in the order of how many do."""
    spread = counts.sign().sum(axis=0)
    columns = np.argsort(-spread, kind="stable")[: np.count_nonzero(spread > 1)]
    return counts[:, columns[::2]], counts[:, columns[1::2]]


def _agree(pair: list[Array], rng: np.random.Generator) -> bool:
    """The permutation test of Mantel (1967), for two square matrices."""
    one, other = pair
    orders = (rng.permutation(len(one)) for _ in range(tuned.PERMUTATIONS))
    by_chance = [np.vdot(one[order].take(order, 1), other) for order in orders]
    return bool(np.vdot(one, other) > np.mean(by_chance) + tuned.DEVIATIONS * np.std(by_chance))


def _overlap_ranks(counts: Any) -> Array:
    """Of the pairs of rows, less what each row has with all the others."""
    roots, n = counts.sqrt(), counts.shape[0]
    apart = 1 - np.eye(n)
    ranks = rankdata(lifts_of((roots @ roots.T).toarray() * apart + 1e-12) * apart, "min")
    ranks = ranks.reshape(n, n) * apart
    means = ranks.sum(axis=1) / max(n - 2, 1)
    return np.asarray((ranks - means - means[:, None] + means.sum() / max(n - 1, 1)) * apart)


def _likeness(counts: Any) -> Array:
    """The cosines of different documents' Pearson residuals, which have mean 0 at any length."""
    roots = np.sqrt(counts.sum(axis=0) / max(counts.sum(), 1))
    scaled, lengths = counts @ sparse.diags_array(1 / roots), counts.sum(axis=1)
    products = (scaled @ scaled.T).toarray() - np.outer(lengths, lengths)
    norms = np.sqrt(products.diagonal().clip(1e-9))
    np.fill_diagonal(products, 0.0)
    return np.asarray(products / np.outer(norms, norms), np.float32)
