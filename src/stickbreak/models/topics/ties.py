"""How strongly fine topics belong together, and the themes that follow from that.

Two topics are tied by a walk: from a document of one, to one of its words, to another document
with that word. Rare words weigh more. How often a document repeats a word does not count, nor do
copies of a document.

Themes are the partition of greatest modularity (Newman and Girvan, 2004). Its resolution is
1 / (1 - kappa), where kappa is the share of walks that stay in their topic, beyond chance. So where
topics are blurred, any tie above chance joins them, and where they are sharp only a strong one.

Modularity finds groups in anything, so two tests come first: that the documents have themes at all,
and that the topics are not the independent draws which the model takes them for.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from stickbreak.engine.block_model import Graph, compact, optimised
from stickbreak.engine.tree import Links
from stickbreak.models.topics import heuristics as tuned
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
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
        shared, (firsts, kinds, copies) = (proportions.T @ proportions).toarray(), _copies(counts)
        means = sparse.csc_array((1 / copies[kinds], kinds, np.arange(len(kinds) + 1)))
        present, proportions = counts[firsts].sign(), (means @ proportions).tocsr()
        steps = present @ sparse.diags_array(_rarities(present))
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
        return _lifts(self.walks + 1e-12)


def _copies(counts: Any) -> tuple[Array, Array, Array]:
    """Of the rows with the same words: the first of each kind, each row's kind, and how many."""
    keys = np.random.default_rng(0).integers(2**63, size=counts.shape[1], dtype=np.uint64)
    sums = np.append(np.uint64(0), keys[counts.indices].cumsum())
    return np.unique(np.diff(sums[counts.indptr]), True, True, True)[1:]


def _rarities(present: Any) -> Array:
    """The inverse document frequency of each word of a CSR matrix of ones."""
    return np.log((present.shape[0] + 1) / np.maximum(present.sum(axis=0), 1))


def _overlaps(by_word: Any, totals: Array) -> Array:
    """The sum over words of the product of two columns, over the word's total."""
    found = np.zeros((by_word.shape[1],) * 2)
    for first in range(0, len(totals), _CHUNK_WORDS):
        some = by_word[first : first + _CHUNK_WORDS]
        some = some.toarray() if sparse.issparse(some) else some
        some = some / np.sqrt(totals[first : first + _CHUNK_WORDS, None])
        found += some.T @ some
    return found


def _lifts(walks: Array) -> Array:
    degrees = walks.sum(axis=1)
    return walks * degrees.sum() / np.outer(degrees, degrees)


def summed(values: Array, groups: Array) -> Array:
    """The sums of the rows of each group."""
    members = sparse.csc_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)))
    return np.asarray(members @ values)


def has_themes(counts: Any, rng: np.random.Generator) -> bool:
    """Whether documents that are alike in one half of the words are alike in the other half.

    No fit has a part in this test of the CSR `counts`. A word that a document merely repeats lies
    in one half, so that it shows nothing.
    """
    if np.count_nonzero(counts.sum(axis=0)) < tuned.FEWEST_TESTED_WORDS:
        return True
    counts = counts[np.diff(counts.indptr) > 1]  # one word cannot lie in both halves
    if len(firsts := _copies(counts)[0]) >= tuned.FEWEST_DISTINCT:
        counts = counts[np.sort(firsts)]
    counts = counts[np.sort(rng.permutation(counts.shape[0])[: tuned.TESTED_DOCUMENTS])]
    return _agree([*map(_likeness, _halves(counts))], rng)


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
    ranks = rankdata(_lifts((roots @ roots.T).toarray() * apart + 1e-12) * apart, "min")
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


def themes_of(
    ties: Ties,
    related: bool,
    rng: np.random.Generator,
    start: Array | None = None,
    pool: Pool | None = None,
    finer: float = 1.0,
) -> tuple[Array, Array]:
    """Each topic's theme, and whether it is general: spread over themes, and so background.

    Topics that are not `related` stay apart. The search begins from the labels `start`, if any.
    The resolution is multiplied by `finer`.
    """

    def partition(among: Array, restarts: int) -> Array:
        walks, first = ties.walks[among][:, among] + 1e-12, start if start is None else start[among]
        starts = [None] * restarts if first is None else [compact(first)]
        labels = (
            _modular(walks, starts, finer, rng, pool or Pool())
            if related
            else np.arange(len(walks))
        )
        return _without_specks(labels, walks, ties.documents[among])

    general = _general(ties, partition(np.ones(len(ties.walks), bool), 1))
    themes = np.zeros(len(general), int)
    themes[~general] = partition(~general, tuned.RESTARTS)
    hosts = np.where(general, -1.0, ties.lifts).argmax(axis=1)
    return np.where(general, themes[hosts], themes), general


def _modular(
    walks: Array, starts: list[Any], finer: float, rng: np.random.Generator, pool: Pool
) -> Array:
    """The best of searches from `starts`, where None has every topic alone."""
    degrees, ones = walks.sum(axis=1), np.ones(len(walks))
    chance, staying = degrees @ degrees / degrees.sum() ** 2, walks.trace() / degrees.sum()
    resolution = finer * max((1 - chance) / max(1 - staying, 1e-9), 1.0)
    edges = sparse.csr_array(walks - np.diag(walks.diagonal()))
    nodes = np.column_stack((walks.diagonal() / 2, degrees, ones, 0 * ones))
    graph = Graph(edges.indptr.astype(np.int64), edges.indices.astype(np.int32), edges.data, nodes)

    def modularity(labels: Array) -> float:
        inside, totals = graph.totals(labels).T[:2] / degrees.sum()
        return float(2 * inside.sum() - resolution * totals @ totals)

    def search(task: tuple[Any, np.random.Generator]) -> Array:
        start, own = task
        return optimised(graph, optimised(graph, start, own, resolution), own, resolution)

    return max(
        pool.map(search, [*zip(starts, rng.spawn(len(starts)), strict=True)]), key=modularity
    )


def _without_specks(labels: Array, walks: Array, documents: Array) -> Array:
    """A theme of about one document joins its nearest. So do small ones, among joined topics."""
    joined = labels.max() + 1 < tuned.NEAR * len(labels)
    sizes, walks = np.bincount(labels, documents), summed(summed(walks, labels).T, labels)
    while len(sizes) > 1:
        small, usual = int(sizes.argmin()), sizes @ sizes / sizes.sum()
        if sizes[small] >= max(tuned.LEAST_THEME, joined * tuned.SPECK * usual):
            break
        pulls, numbers = walks[small] / walks.sum(axis=1), np.arange(len(sizes))
        numbers[small] = np.where(numbers == small, -1.0, pulls).argmax()
        numbers = compact(numbers)
        labels, sizes = numbers[labels], np.bincount(numbers, sizes)
        walks = summed(summed(walks, numbers).T, numbers)
    return labels


def _general(ties: Ties, themes: Array) -> Array:
    """Topics whose documents lean to no theme, or that most documents have equally much of."""
    documents = ties.documents
    if not themes.any():
        return np.zeros(len(themes), bool)
    usual = np.bincount(themes, documents) / documents.sum()
    leaning = ((summed(ties.shared, themes).T / documents[:, None] - usual) / (1 - usual)).max(1)
    unevenness = ties.shared.diagonal() * documents.sum() / documents**2 - 1
    general = leaning < tuned.GENERAL * np.median(leaning)
    return np.asarray(general | (unevenness < min(tuned.EVEN * np.median(unevenness), 1)))


def ward_links(products: Array, sizes: Array, groups: Array) -> Links:
    """Ward's merges within each of the `groups`, of points with these inner products and sizes."""
    pairs, heights = [], []
    for group in range(groups.max() + 1):
        own = np.flatnonzero(groups == group)
        n, near = sizes[own].astype(float), products[own][:, own]
        gaps = (near.diagonal() + near.diagonal()[:, None] - 2 * near).clip(1e-12)
        costs = gaps * np.outer(n, n) / (n + n[:, None])
        np.fill_diagonal(costs, np.inf)
        for _ in range(len(own) - 1):
            a, b = divmod(int(costs.argmin()), len(own))
            pairs.append(own[[a, b]])
            heights.append(costs[a, b])
            merged = (n[a] + n) * costs[a] + (n[b] + n) * costs[b] - n * costs[a, b]
            costs[a] = costs[:, a] = merged / (n[a] + n[b] + n)
            costs[b] = costs[:, b] = np.inf
            n[a] += n[b]
    return Links(np.array(pairs, int).reshape(-1, 2), np.log(np.maximum(heights, 1e-300)))
