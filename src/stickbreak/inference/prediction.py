"""The posterior predictive distribution of a fitted mixture, and its clusters."""

from collections.abc import Callable, Iterator

import numpy as np

from stickbreak.data.rows import Rows, Tile
from stickbreak.inference.posterior import Posterior
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.ranking import best
from stickbreak.numerics.softmax import softmax

SHARED = -1
"""The cluster of a component that adds to the density, but claims no rows."""


class Predictor:
    """The known components and, last, a new one drawn from the base measure.

    `clusters` gives the cluster of each known component.
    """

    def __init__(self, posterior: Posterior, clusters: Array) -> None:
        self.family = posterior.family
        stats = np.concatenate((posterior.stats, np.zeros((1, self.family.width))))
        self.components = self.family.predictive(stats)
        self.weights = posterior.allocation.predictive(posterior.counts)
        self.clusters, self.n_clusters = np.append(clusters, SHARED), int(clusters.max()) + 1
        self.claims = np.where(self.clusters == SHARED, -np.inf, np.log(self.weights))

    def _fill(self, out: Array, rows: Rows, answer: Callable[[Tile], Array]) -> Array:
        def visit(tiles: Iterator[Tile]) -> None:
            for tile in tiles:
                out[tile.span] = answer(tile)[: len(tile)]

        for _ in rows.map(visit, self.family.width, len(self.weights)):
            pass
        return out

    def _shares(self, tile: Tile, weights: Array) -> Array:
        """(clusters, rows), with each row's shares adding up to its weight."""
        scores = self.components.log_density(tile.values)
        softmax(scores, self.claims, weights)
        shares = np.zeros((self.n_clusters, scores.shape[1]))
        for k in np.flatnonzero(self.clusters != SHARED):
            shares[self.clusters[k]] += scores[k]
        return shares

    def probabilities(self, rows: Rows) -> Array:
        """(rows, clusters), given that each row belongs to one of them."""
        out = np.empty((len(rows), self.n_clusters))
        return self._fill(out, rows, lambda tile: self._shares(tile, np.ones(len(tile.values))).T)

    def labels(self, rows: Rows) -> Array:
        """Each row's most probable cluster."""
        claiming = self.clusters[self.clusters != SHARED]
        one_each = len(np.unique(claiming)) == len(claiming)

        def answer(tile: Tile) -> Array:
            if one_each:
                return self.clusters[best(self.components.log_density(tile.values), self.claims)]
            return best(self._shares(tile, np.ones(len(tile.values))), np.zeros(self.n_clusters))

        return self._fill(np.empty(len(rows), np.int64), rows, answer)

    def cluster_stats(self, rows: Rows) -> Array:
        """The statistics of each cluster's rows."""

        def visit(tiles: Iterator[Tile]) -> Array:
            stats = np.zeros((self.n_clusters, self.family.width))
            for tile in tiles:
                shares = self._shares(tile, tile.weights)
                stats += self.family.accumulate(shares, self.family.expand(tile.values))
            return stats

        return np.add.reduce(list(rows.map(visit, self.family.width, len(self.weights))))

    def log_density(self, rows: Rows) -> Array:
        def answer(tile: Tile) -> Array:
            scores = self.components.log_density(tile.values) + np.log(self.weights)[:, None]
            top = scores.max(axis=0)
            return top + np.log(np.exp(np.maximum(scores - top, -60.0)).sum(axis=0))

        return self._fill(np.empty(len(rows)), rows, answer)

    def sample(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """New rows and their clusters, with -1 for one not seen before."""
        counts = rng.multinomial(n, self.weights)
        parts = [self.components.sample(k, count, rng) for k, count in enumerate(counts)]
        values, labels = np.concatenate(parts), np.repeat(self.clusters, counts)
        shared = np.flatnonzero(labels[: n - counts[-1]] == SHARED)
        labels[shared] = self.labels(Rows(values[shared]))
        order = rng.permutation(n)
        return values[order], labels[order]


def number_clusters(posterior: Posterior, peaks: Array, rows: Rows) -> tuple[Array, Array, Array]:
    """Number by falling size the clusters that are best for some row.

    Returns the cluster of each component, the statistics of each cluster, and the rows' labels.
    """
    predictor = Predictor(posterior, peaks)
    labels, stats = predictor.labels(rows), posterior.stats
    sizes = np.bincount(labels, rows.weights, predictor.n_clusters)
    if np.count_nonzero(sizes) < len(np.unique(peaks[peaks != SHARED])):
        return number_clusters(posterior, np.where(sizes[peaks] > 0, peaks, SHARED), rows)
    if np.count_nonzero(sizes) < len(posterior):
        stats = predictor.cluster_stats(rows)
    # Ties go by expected size and then by position, so that they do not depend on the seed.
    used = np.flatnonzero(sizes)
    counts = np.round(stats[used, 0] / rows.lightest, 1)
    order = used[np.lexsort((stats[used, 1] / stats[used, 0], -counts, -sizes[used]))]
    numbers = np.full(len(posterior) + 1, SHARED)
    numbers[order] = np.arange(len(order))
    for block in rows.blocks():
        labels[block] = numbers[labels[block]]
    return numbers[peaks], stats[order], labels
