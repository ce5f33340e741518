"""Groups of fine topics: the partition of their ties of greatest modularity.

The measure is Newman and Girvan's (2004). Its resolution is 1 / (1 - kappa), where kappa is the
share of walks that stay in their topic, beyond chance. So where topics are blurred, any tie above
chance joins them, and where they are sharp only a strong one.
"""

from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.engine.block_model import Graph, compact, optimised
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.ties import Ties, summed
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool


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
