"""What each column of numbers looks like alone, and whether it has to do with any other.

A column is warped if a small mixture of Gaussians, chosen by BIC, explains it clearly better after
the warp than before, and with fewer components. So one skewed hump is warped, and two humps of
unequal size are not. A spike at the least value is taken as the censored part of a latent Gaussian
(Tobin, 1958).

A column can carry clusters if it has a valley of its own, or if it depends on another column.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from stickbreak.families import heuristics
from stickbreak.families.warps import Warps
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel

_LEVELS, _KNOTS = 96, 48
_COUNTS = np.array([1, 2, 3, 5])  # of components in the mixture of one column


class Margin:
    """One column of a sample that counts for `n` rows. `low` and `high` hold for all the rows."""

    def __init__(self, cells: Array, weights: Array, n: float, low: float, high: float) -> None:
        seen = ~np.isnan(cells)
        self.n, self.low, self.high = n * float(weights @ seen / weights.sum()), low, high
        self.values, places = np.unique(cells[seen], return_inverse=True)
        self.masses = np.bincount(places, weights[seen]) / (weights @ seen + 1e-300)
        self.ranks = np.full(len(cells), np.nan)
        self.ranks[seen] = (self.masses.cumsum() - self.masses / 2)[places]
        self.step = 0.0
        if 1 < len(self.values) < 0.8 * self.n:  # the gap that the typical tied value has
            gaps, both = np.diff(self.values), np.minimum(self.masses[1:], self.masses[:-1])
            order = np.argsort(gaps)
            self.step = gaps[order[np.searchsorted(both[order].cumsum(), both.sum() / 2)]]

    @property
    def telling(self) -> bool:
        """Whether there is enough of it to judge its shape by."""
        return self.n >= heuristics.LEAST_MARGIN_ROWS and len(self.values) > 2

    @cached_property
    def _distribution(self) -> tuple[Array, Array]:
        """The corners of the distribution function, with ties spread over their step."""
        ends = self.masses.cumsum()[:, None] - self.masses[:, None] * [0.999, 0.001]
        values = self.values[:, None] + self.step * np.array([-0.499, 0.499])
        return ends.ravel(), np.maximum.accumulate(values.ravel())

    def quantiles(self, levels: Array | list[float]) -> Array:
        return np.asarray(np.interp(levels, *self._distribution))

    @cached_property
    def _grid(self) -> tuple[Array, Array]:
        """Quantiles that reach far into both tails, and the mass that each stands for."""
        edges = ndtr(np.linspace(-1, 1, _LEVELS + 1) * ndtri(1 - 0.5 / self.n))
        edges[[0, -1]] = 0.0, 1.0
        return self.quantiles((edges[1:] + edges[:-1]) / 2), np.diff(edges)

    def _mixture(self, points: Array) -> tuple[float, int, float]:
        """The best mixture's score a row and count, and its deepest dip, for the warped grid."""
        masses = self._grid[1]
        spread = math.sqrt(masses @ (points := points - masses @ points) ** 2)
        charge = 1.5 * math.log(self.n) / self.n + heuristics.COMPONENT_CHARGE
        fits = np.array([_fit(points / spread, masses, count, self.n) for count in _COUNTS])
        best = int((scores := fits[:, 0] - charge * _COUNTS).argmax())
        return scores[best] - math.log(spread), int(_COUNTS[best]), fits[best, 1]

    def _candidates(self) -> list[Callable[[Array], Array]]:
        """Logarithms and roots for a long tail, asinh for two, and a logit for two walls."""
        first, low, lower, middle, upper, high, last = self.quantiles(
            [0, 0.05, 0.1, 0.5, 0.9, 0.95, 1]
        )
        sign, wall = (1.0, first) if upper - middle >= middle - lower else (-1.0, last)
        width = max(sign * (middle - wall), (upper - lower) / 4, 1e-6 * (last - first))

        def box_cox(power: float, shift: float) -> Callable[[Array], Array]:
            def warp(x: Array) -> Array:
                logs = np.log(sign * (x - wall) / width + shift)
                return sign * (np.exp(power * logs) if power else logs)

            return warp

        def tails(core: float) -> Callable[[Array], Array]:
            return lambda x: np.arcsinh((x - middle) / (core * max(upper - lower, width)))

        found = [box_cox(0, shift) for shift in (0.001, 0.005, 0.02, 0.06, 0.2, 0.6, 2)]
        found += [box_cox(power, 1 / self.n) for power in (0.27, 0.5)]
        found += [tails(core) for core in (0.1, 0.25, 0.6)]
        if max(low - first, last - high) < (room := 0.01 * (last - first)):
            found.append(lambda x: np.log((x - first + room) / (last + room - x)))
        return found

    @cached_property
    def _best(self) -> tuple[Callable[[Array], Array] | None, int, float]:
        """The warp, if one is worth it, and then the count and the dip of the mixture."""
        (points, masses), warps = self._grid, self._candidates()
        plain = self._mixture(points)
        nudge = 1e-6 * (points[-2] - points[1]) / self.n + 1e-13 * np.abs(points)
        with np.errstate(all="ignore"):
            images = np.array([warp(np.stack((points, points + nudge))) for warp in warps])
            slopes = np.log((images[:, 1] - images[:, 0]) / nudge) @ masses
            centred = images[:, 0] - images[:, 0] @ masses[:, None]
            scores = slopes - 0.5 * np.log(centred**2 @ masses)
        if not np.isfinite(scores[best := np.where(np.isfinite(scores), scores, -np.inf).argmax()]):
            return None, *plain[1:]
        warped = self._mixture(images[best, 0])
        gain = warped[0] + slopes[best] - plain[0] - math.log(self.n) / self.n
        simpler = warped[1] < min(plain[1], heuristics.WARPED_HUMPS + 1)
        if simpler and gain > heuristics.WARP_GAIN and len(self.values) > heuristics.MOST_LEVELS:
            return warps[best], *warped[1:]
        return None, *plain[1:]

    @cached_property
    def spike(self) -> float:
        """If the least value is a spike at the foot of the others, where those begin."""
        values, masses = self.values, self.masses
        if not self.telling or len(values) <= heuristics.MOST_LEVELS or self.low < values[0]:
            return -np.inf
        near, middle = self.quantiles(masses[0] + (1 - masses[0]) * np.array([0.05, 0.5]))
        tall = masses[0] > max(heuristics.LEAST_SPIKE, 3 * masses[1:].max())
        at_foot = near - values[0] < heuristics.SPIKE_GAP * (middle - values[0])
        return (values[0] + values[1]) / 2 if tall and at_foot else -np.inf

    @property
    def censored_variance(self) -> float:
        """What the latent column loses by having its spike at one point, over what it keeps."""
        if self.spike == -np.inf:
            return 0.0
        edge = ndtri(mass := self.masses[0])
        height = math.exp(-edge * edge / 2) / math.sqrt(math.tau)
        lost = mass - edge * height - height**2 / mass
        return float(lost / (1 - lost))

    @cached_property
    def has_valley(self) -> bool:
        """By its mixture or, where it has more humps than that, by the spacing of its quantiles."""
        if self.spike == -np.inf and self._best[2] < heuristics.MARGIN_DIP:
            return True
        for rows in (rows for rows in (12, 48, 192) if 4 * rows < self.n):
            levels = np.linspace(0, 1, int(self.n / rows) + 1)
            logs = -np.log(np.diff(self.quantiles(levels)) + 1e-300)
            sides = np.maximum.accumulate(logs), np.maximum.accumulate(logs[::-1])[::-1]
            by_chance = (2 * math.sqrt(2 * math.log(len(logs))) + 1) / math.sqrt(rows)
            if (np.minimum(*sides) - logs).max() > by_chance:
                return True
        return False

    def knots(self, flattened: bool) -> Array | None:
        """Its warp, (2, knots). A `flattened` column is made Gaussian whatever its shape."""
        if not self.telling:
            return None
        if self.spike > -np.inf or (flattened and self._best[1] > 1):
            x, z = self._normal_scores()
        elif (warp := self._best[0]) is not None:
            x = np.r_[self.low, self._grid[0], self.high]
            with np.errstate(all="ignore"):
                z = warp(x)
        else:
            return None
        x, z = x[np.isfinite(z)], z[np.isfinite(z)]
        steps = [own[1:] - np.maximum.accumulate(own)[:-1] for own in (x, z)]
        rising = np.r_[True, (steps[0] > 1e-11 * np.abs(x[1:])) & (steps[1] > 1e-9)]
        x, z = x[rising], z[rising]
        if len(x) < 3:
            return None
        # A short line keeps its corners: the knots that it lacks go on straight past its end.
        kept = np.unique(np.linspace(0, len(x) - 1, _KNOTS).round().astype(int))
        both, more = np.stack((x, z * np.ptp(x) / np.ptp(z)))[:, kept], _KNOTS - len(kept)
        return np.hstack((both, both[:, -1:] + np.diff(both[:, -2:]) * np.arange(1, more + 1)))

    def _normal_scores(self) -> tuple[Array, Array]:
        reach = ndtri(1 - min(5 / self.n, 0.1))
        z = np.linspace(-reach, reach, round(2.5 * self.n**0.25))
        if self.spike == -np.inf:
            return self.quantiles(ndtr(z)), z
        edge = ndtri(mass := self.masses[0])
        z = np.r_[edge + 0.02, edge + 0.07, edge + 0.17, z[z > edge + 0.3], max(edge, reach) + 0.6]
        below = -math.exp(-edge * edge / 2) / math.sqrt(math.tau) / mass
        x = np.r_[self.quantiles(ndtr(z[:-1])), self.high]
        return np.r_[self.low, self.spike, x], np.r_[below, edge, z]

    @property
    def bounds(self) -> tuple[float, float]:
        """An end on which values pile up, or else 0, and 1 or 100 for what looks like a share."""
        if not self.telling:
            return (0.0 if self.low >= 0 else -np.inf), np.inf
        piled = self.masses[[0, -1]] > max(heuristics.LEAST_PILE, 2.5 / self.n)
        whole = next((top for top in (1, 100) if 0.9 * top < self.high <= top), np.inf)
        least, most = (0.0, whole) if self.low >= 0 else (-np.inf, np.inf)
        return self.low if piled[0] else least, self.high if piled[1] else most


@kernel
def _fit(points: Array, masses: Array, count: int, n: float) -> tuple[float, float]:
    """EM from equal slices: the log-likelihood a row, and the least ratio of a dip to its peaks."""
    m = len(points)
    sums, density, shares = np.zeros((count, 3)), np.empty(m), np.empty(count)
    below, logs = 0.0, 0.0
    for i in range(m):
        k, below = min(int((below + masses[i] / 2) * count), count - 1), below + masses[i]
        for p in range(3):
            sums[k, p] += masses[i] * points[i] ** p
    shapes = np.empty((count, 3))
    for _ in range(1 if count == 1 else 16):
        pooled = 1e-9
        for k in range(count):
            sums[k, 0] += 1e-12
            sums[k, 2] = max(sums[k, 2] - sums[k, 1] ** 2 / sums[k, 0], 0.0)
            pooled += sums[k, 2]
        for k in range(count):
            variance = (sums[k, 2] + 2 / n * pooled) / (sums[k, 0] + 2 / n) + 1e-3 * pooled
            shapes[k, 0], shapes[k, 1] = sums[k, 0] / math.sqrt(variance), sums[k, 1] / sums[k, 0]
            shapes[k, 2] = -0.5 / variance
            sums[k, 0], sums[k, 1], sums[k, 2] = 0.0, 0.0, 0.0
        logs = 0.0
        for i in range(m):
            x, total = points[i], 1e-300
            for k in range(count):
                shares[k] = shapes[k, 0] * math.exp(shapes[k, 2] * (x - shapes[k, 1]) ** 2)
                total += shares[k]
            density[i], logs = total, logs + masses[i] * math.log(total)
            for k in range(count):
                share = masses[i] * shares[k] / total
                sums[k, 0], sums[k, 1] = sums[k, 0] + share, sums[k, 1] + share * x
                sums[k, 2] += share * x * x
    dip = 1.0
    for i in range(1, m):
        x, here, left, right = (points[i - 1] + points[i]) / 2, 0.0, 0.0, 0.0
        for k in range(count):
            here += shapes[k, 0] * math.exp(shapes[k, 2] * (x - shapes[k, 1]) ** 2)
        for j in range(m):
            left, right = max(left, density[j] * (j < i)), max(right, density[j] * (j >= i))
        dip = min(dip, here / min(left, right))
    return logs, dip


@dataclass(frozen=True)
class Margins:
    """The columns of a sample, with its `weights`. It counts for `n` rows."""

    columns: list[Margin]
    weights: Array
    n: float

    def warps(self, whole: Array, flattened: Array) -> Warps:
        found = [own.knots(flat) for own, flat in zip(self.columns, flattened, strict=True)]
        warped = np.array([j for j, knots in enumerate(found) if knots is not None], int)
        knots = np.reshape([knots for knots in found if knots is not None], (-1, 2, _KNOTS))
        bounds = np.array([own.bounds for own in self.columns], float).T.copy()
        steps, spikes = np.array([(own.step, own.spike) for own in self.columns]).T.copy()
        whole = whole & np.array([own.telling for own in self.columns])
        return Warps(warped, knots[:, 0].copy(), knots[:, 1].copy(), bounds, steps, whole, spikes)

    def carry_clusters(self, others: Array) -> Array:
        """Which columns may. `others` (rows, any) stands for the table's other kinds of column."""
        dependent = self._dependent(others)
        return np.array(
            [
                known or not own.telling or own.has_valley
                for own, known in zip(self.columns, dependent, strict=True)
            ]
        )

    def _dependent(self, others: Array) -> Array:
        """By the correlations of functions of the ranks: one of them, a pair's, or a column's."""
        ranks, d = np.column_stack([own.ranks for own in self.columns]), len(self.columns)
        scores = ndtri(ranks)
        waves = [np.cos(k * np.pi * ranks) for k in (2, 3, 4)[: 3 if d <= 40 else 1]]
        own = self._standard(np.stack((scores, *waves), axis=2).reshape(len(ranks), -1))
        q, level = 1 + len(waves), min(0.03, 0.3 / d)
        squares = self.n * (own.T @ own).reshape(d, q, d, q) ** 2
        squares[np.arange(d), :, np.arange(d)] = 0.0
        found = squares.sum(axis=(1, 3)).max(axis=1) > chdtri(q * q, level / d)
        found |= squares.max(axis=(1, 2, 3)) > chdtri(1, level / d / q**2)
        found |= squares[:, 0, :, 0].sum(axis=1) > chdtri(d - 1, level)
        if width := others.shape[1]:
            across = self.n * (own.T @ self._standard(others)).reshape(d, -1) ** 2
            found |= across.max(axis=1) > chdtri(1, level / width / q)
        return np.asarray(found)

    def _standard(self, columns: Array) -> Array:
        """So that inner products are correlations, over the rows that have both cells."""
        seen = ~np.isnan(columns)
        means = self.weights @ np.nan_to_num(columns) / (self.weights @ seen + 1e-300)
        centred = np.nan_to_num(columns - means) * np.sqrt(self.weights)[:, None]
        return np.asarray(centred / (np.linalg.norm(centred, axis=0) + 1e-12), np.float32)
