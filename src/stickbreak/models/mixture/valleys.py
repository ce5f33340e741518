"""From components to clusters: components that no valley parts are one cluster, of any shape.

The rows of two neighbours are counted along the line that best tells them apart. A valley is a
stretch between their centres with fewer rows, for its length, than lie around either centre.
Neighbours with none are joined from the densest down. A component that lies well below two peaks
does not make them one (the persistence of Chazal, Guibas, Oudot and Skraba, 2013).

In few columns a shape has many pieces, so a valley must be proved: pieces must touch, by nearest
neighbours, and valleys are discoveries at a false discovery rate (Benjamini and Hochberg, 1995).
In more columns the power has already merged what it can. There two components stay apart unless
many rows are in doubt between them and there is no sign of a valley.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import ndtr, xlogy

from stickbreak.data.columns import repeats_by_chance
from stickbreak.data.rows import Rows
from stickbreak.families.base import Family
from stickbreak.families.copula import copula_of, latent_family
from stickbreak.families.heuristics import FEW_COLUMNS
from stickbreak.models.mixture import heuristics
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.crossings import pooled, uncrossed
from stickbreak.models.mixture.moves import Membership
from stickbreak.models.mixture.predictive import SHARED
from stickbreak.numerics.arrays import Array

_MOST_AXES = 100
_STARTS, _STOPS = (np.array(np.triu_indices(11, 1)) + 1) / 12  # of stretches between two centres


def has_few_columns(family: Family) -> bool:
    """Whether the rows can be dense enough to show the shape of a cluster."""
    return latent_family(family).n_columns <= FEW_COLUMNS


def _dequantised(family: Family, rows: Rows) -> Rows:
    """Rounded values spread over their steps, so that the gaps of a scale are no valleys."""
    if (copula := copula_of(family)) is None or not copula.warps.steps.any():
        return rows
    (values, weights), d = rows.read(slice(None)), copula.n_columns
    copies = np.ones(len(rows), int)
    if repeats_by_chance(values):
        unit = max(weights[weights > 0].min(), weights.sum() / heuristics.VALLEY_ROWS)
        copies = np.maximum(np.round(weights / unit), 1).astype(int)
    rows = rows.subset(np.arange(len(rows)).repeat(copies), 1 / copies.repeat(copies))
    rows.values[:, :d] = copula.warps.dequantised(rows.values[:, :d], np.random.default_rng(0))
    return rows


@dataclass(frozen=True, eq=False)
class Terrain:
    """The rows of a sample among the components, and what lies between neighbouring ones."""

    membership: Membership

    @classmethod
    def of(cls, posterior: Posterior, rows: Rows) -> Self:
        """Components that sit on tied values first widen to take in their steps."""
        if (spread := _dequantised(posterior.family, rows)) is not rows:
            for _ in range(heuristics.WIDENING_STEPS):
                wider = posterior.cavi_step(spread)
                posterior = wider if len(wider) == len(posterior) else posterior
        return cls(Membership.of(posterior, spread))

    @cached_property
    def _members(self) -> list[tuple[Array, Array]]:
        return [self.membership.members((k,)) for k in range(self.membership.size)]

    @cached_property
    def _standard(self) -> Array:
        own = self.membership
        return own.posterior.family.proposal_embeddings(own.filled.read(slice(None))[0])[-1]

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """Each component's weight, mean and scatter. Wide rows count as round."""
        points, count = self._standard, self.membership.size
        d = points.shape[1] if points.shape[1] <= _MOST_AXES else 0
        sizes, means = np.full(count, 1e-300), np.zeros((count, points.shape[1]))
        scatters = np.zeros((count, d, d))
        for k, (index, shares) in enumerate(self._members):
            weights = shares * self.membership.weights[index]
            sizes[k] += weights.sum()
            means[k] = weights @ points[index] / sizes[k]
            centred = points[index, :d] - means[k, :d]
            scatters[k] = (centred.T * weights) @ centred
        return sizes, means, scatters

    @cached_property
    def _round_variance(self) -> float:
        return float(np.var(self._standard - self._moments[1][self.membership.labels[0]])) + 1e-30

    def _lines(self, pairs: Array) -> tuple[Array, Array]:
        """Fisher's direction for each pair, scaled to run from 0 to 1, and the pair's distance."""
        sizes, means, scatters = self._moments
        directions = offsets = means[pairs[:, 1]] - means[pairs[:, 0]]
        if d := scatters.shape[1]:
            both = (scatters / sizes[:, None, None])[pairs].mean(axis=1)
            both += (1e-7 * np.trace(both, axis1=1, axis2=2) + 1e-20)[:, None, None] * np.eye(d)
            directions = np.linalg.solve(both, offsets[..., None])[..., 0]
        squares = (directions * offsets).sum(axis=1) + 1e-30
        return directions / squares[:, None], np.sqrt(
            squares / (1.0 if d else self._round_variance)
        )

    def distances(self, pairs: Array) -> Array:
        """Between the centres of each pair, in their widths along the line that parts them."""
        return self._lines(pairs)[1]

    def depths(self, pairs: Array, axes: bool = False) -> Array:
        """Of each pair's deepest valley, in standard errors. With `axes`, along columns too."""
        (lines, distances), depths = self._lines(pairs), np.zeros(len(pairs))
        for place in np.flatnonzero(distances >= heuristics.NEAR).tolist():
            pair = tuple(pairs[place].tolist())
            depths[place] = self._depth(pair, lines[place])
            offset = np.diff(self._moments[1][list(pair)], axis=0)[0]
            for axis in np.flatnonzero(offset * lines[place] > heuristics.ALONG) if axes else ():
                line = (np.arange(len(offset)) == axis) / offset[axis]
                depths[place] = max(depths[place], self._depth(pair, line) - heuristics.SECOND_LOOK)
        return depths

    def _depth(self, pair: tuple[int, ...], line: Array) -> float:
        own, origin, widths = self.membership, self._moments[1][pair[0]] @ line, []
        for centre, k in enumerate(pair):
            index, shares = self._members[k]
            offsets = self._standard[index] @ line - origin - centre
            widths.append((shares * own.weights[index]) @ offsets**2 / self._moments[0][k])
        index, shares = own.members(pair)
        weights = own.weights[index]
        weights = np.minimum(2 * shares, 1) * weights * weights.sum() / (weights @ weights + 1e-300)
        return _deepest(self._standard[index] @ line - origin, weights, np.sqrt(widths))

    @cached_property
    def _nearest(self) -> tuple[Array, Array]:
        """Each row's distances to its nearest rows, in the components' usual shape, and those."""
        points, (sizes, _, scatters) = self._standard, self._moments
        if d := scatters.shape[1]:
            usual = scatters.sum(axis=0) / sizes.sum()
            usual += (0.05 * np.trace(usual) / d + 1e-20) * np.eye(d)
            points = points @ np.linalg.inv(np.linalg.cholesky(usual)).T
        return KDTree(points).query(points, 1 + np.arange(heuristics.touching(len(points)) + 1))

    def touching(self) -> Array:
        """The pairs in which each has rows among the nearest neighbours of the other's."""
        own = self.membership
        if (self.distances(own.pairs) > heuristics.FAR).all():
            return own.pairs[:0]
        labels, near = own.labels[0], self._nearest[1]
        ends = labels.repeat(near.shape[1]), labels[near.ravel()]
        ties = sparse.csr_array((np.ones(near.size), ends), (own.size, own.size))
        return np.column_stack(sparse.triu(ties * ties.T, 1).nonzero()).astype(int)

    def _heights(self, dense: bool) -> Array:
        """Each component's log density, as if in two columns: by its rows if they are dense."""
        own, posterior = self.membership, self.membership.posterior
        d = latent_family(posterior.family).n_columns
        if not dense:
            return (posterior.usual_log_likelihood() + np.log(posterior.counts)) * min(1.0, 2 / d)
        distances, near = self._nearest
        logs = np.log(own.weights[near].sum(axis=1)) - min(d, 2) * np.log(distances[:, -1] + 1e-12)
        sizes = np.bincount(own.labels[0], minlength=own.size)
        return np.where(sizes, np.bincount(own.labels[0], logs, own.size) / sizes.clip(1), -1e9)

    def unparted(self, proof: bool) -> Array:
        """The pairs of neighbours that no valley parts. With `proof`, one must be significant."""
        own = self.membership
        if not proof:
            doubt = own.shared_entropy / self._moments[0][own.pairs].min(axis=1)
            pairs = own.pairs[doubt > heuristics.DOUBT]
            return pairs[self.depths(pairs) < heuristics.SIGN_OF_VALLEY]
        pairs = self.touching()
        chances = ndtr(
            heuristics.DEPTH_BY_CHANCE - self.depths(pairs, has_few_columns(own.posterior.family))
        )
        rising = np.sort(chances)
        found = rising[
            rising < heuristics.FALSE_VALLEYS * np.arange(1, len(pairs) + 1) / len(pairs)
        ]
        return pairs[chances > found.max(initial=-1.0)]

    def scattered(self) -> Array:
        """Which components are small, and wider in every direction than all the rows together."""
        sizes, means, scatters = self._moments
        small = sizes < heuristics.MOST_SCATTERED * sizes.sum()
        if not small.any() or not scatters.shape[1]:
            return np.zeros(len(sizes), bool)
        whole = pooled(sizes, means, scatters)[1]
        return small & (np.linalg.eigvalsh(scatters / sizes[:, None, None] - whole)[:, 0] > 0)

    def peaks(self) -> Array:
        """For each component the densest one of its cluster, or `SHARED` for the background."""
        posterior = self.membership.posterior
        if len(posterior) == 1:
            return np.zeros(1, int)
        dense, peaks = has_few_columns(posterior.family), np.arange(len(posterior))
        idle = np.bincount(self.membership.labels[0], minlength=len(peaks)) == 0
        idle |= self.scattered()
        if not len(pairs := self.unparted(dense)):
            return np.where(idle, SHARED, peaks)
        heights = self._heights(dense)
        pairs = np.take_along_axis(pairs, np.argsort(heights[pairs], axis=1), axis=1)
        pairs = pairs[np.lexsort(-heights[pairs].T[::-1])]
        for low, high in pairs.tolist():
            lower, higher = sorted(peaks[[low, high]].tolist(), key=heights.__getitem__)
            if heights[lower] - heights[low] < heuristics.prominence(len(self._members[low][0])):
                peaks[peaks == lower] = higher
        across = pairs[peaks[pairs[:, 0]] != peaks[pairs[:, 1]], 0]
        peaks[across] = SHARED
        if dense and self._moments[2].shape[1] > 1:
            peaks = uncrossed(posterior, peaks, self._moments)
        return np.where(idle & ~np.isin(np.arange(len(peaks)), peaks[~idle]), SHARED, peaks)


def _deepest(places: Array, weights: Array, widths: Array) -> float:
    """The signed root of a Poisson likelihood ratio, against the weaker side, at its largest."""
    order, (left, right) = np.argsort(places), widths.clip(0.05, 0.6)
    starts = np.stack((_STARTS, np.full_like(_STARTS, -left), np.maximum(1 - right, _STOPS)))
    stops = np.stack((_STOPS, np.minimum(left, _STARTS), np.full_like(_STARTS, 1 + right)))
    below = np.r_[0.0, weights[order].cumsum()][np.searchsorted(places[order], (starts, stops))]
    counts, lengths = below[1] - below[0], stops - starts
    rates, even = counts / lengths, (counts[0] + counts[1:]) / (lengths[0] + lengths[1:]) + 1e-300
    gains = xlogy(counts[0], rates[0] / even) + xlogy(counts[1:], rates[1:] / even)
    return float((np.sign(rates[1:] - rates[0]) * np.sqrt(2 * gains.clip(0))).min(axis=0).max())


def as_clusters(posterior: Posterior, rows: Rows, n: float) -> tuple[Posterior, Array]:
    """The posterior to keep, and its `Terrain.peaks`. `rows` stand for `n` independent ones.

    Odd rows are too few for a cluster, and become background. Where the background holds many
    rows, it would leave the peaks too narrow to label rows by. The peaks then take its rows over,
    in too few passes to drift away.
    """
    peaks, shares = Terrain.of(posterior, rows).peaks(), posterior.counts / posterior.counts.sum()
    if shares[peaks == SHARED].sum() > heuristics.MOST_BACKGROUND:
        posterior = replace(posterior, stats=posterior.stats[peaks == np.arange(len(peaks))])
        for _ in range(8):
            posterior = posterior.cavi_step(rows)
        peaks, shares = np.arange(len(posterior)), posterior.counts / posterior.counts.sum()
    sizes = n * np.bincount(peaks + 1, shares)[peaks + 1] * (peaks != SHARED)
    return posterior, np.where(sizes < min(heuristics.least_cluster(n), sizes.max()), SHARED, peaks)
