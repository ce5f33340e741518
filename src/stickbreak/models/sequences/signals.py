"""Columns of numbers over time: their gaps, spikes, seasons and leading components."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import fft, ndimage
from scipy.optimize import minimize_scalar

from stickbreak.models.sequences import heuristics
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, serializable

_FARTHEST = 1e4  # deviations. Beyond, sums of squares would lose the other rows


@dataclass(frozen=True, eq=False)
class Signals:
    values: Array
    """(rows, columns), with NaN for a gap."""
    lengths: Array
    steps: Array
    """The time of each row, in usual steps. It rises within a sequence, from its start."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def bounds(self) -> Array:
        return np.append(0, self.lengths.cumsum())

    def sequences(self, values: Array | None = None) -> Iterator[tuple[Array, Array]]:
        """The values and the steps of each. Other `values` with as many rows may be given."""
        values = self.values if values is None else values
        for first, stop in pairwise(self.bounds.tolist()):
            yield values[first:stop], self.steps[first:stop]

    def subset(self, index: Array, joined: bool = False) -> "Signals":
        """Some rows, in order. Unless `joined`, a sequence begins wherever rows are left out."""
        starts = np.diff(np.searchsorted(self.bounds, index, "right"), prepend=0) > 0
        starts[1:] |= (np.diff(index) > 1) & (not joined)
        lengths = np.diff(np.flatnonzero(starts), append=len(index))
        return Signals(self.values[index], lengths, self.steps[index])


def steps_of(times: Array | None, lengths: Array) -> Array:
    """`times` in median steps. Those that are nearly whole, as months are, are made so."""
    n = int(lengths.sum())
    gaps = np.ones(n) if times is None else np.diff(times, prepend=np.nan)
    gaps[lengths.cumsum() - lengths] = np.nan
    if (gaps > 0).any():
        gaps /= np.median(gaps[gaps > 0])
    gaps = np.nan_to_num(gaps, nan=1.0)
    if (np.abs(gaps - gaps.round()) < 0.12 * gaps).mean() > 0.95:
        gaps = gaps.round()
    steps = np.cumsum(gaps) if gaps.any() else np.arange(n, dtype=float)
    return steps - steps[lengths.cumsum() - lengths].repeat(lengths)


def interpolated(values: Array) -> Array:
    """With each gap on the line between its ends. An empty column is 0."""
    values, rows = values.copy(), np.arange(len(values))
    for column in values.T:
        if (gaps := np.isnan(column)).any():
            column[gaps] = 0 if gaps.all() else np.interp(rows[gaps], rows[~gaps], column[~gaps])
    return values


def least_gap(y: Array) -> float:
    """The least difference between two unlike values, or 0 if there are none."""
    gaps = np.diff(np.unique(y[~np.isnan(y)]))
    return float(gaps.min()) if len(gaps) else 0.0


def resolution(y: Array) -> float:
    """The least difference between two values, such as 1 for counts. It is 0 if most are unlike."""
    distinct = np.unique(y[~np.isnan(y)])
    return least_gap(distinct) if len(distinct) <= len(y) // 4 else 0.0


def shape_nats(y: Array) -> float:
    """What its skewness and heavy tails are worth over a Gaussian: half Jarque and Bera's test."""
    y = (y - y.mean()) / (y.std() or 1.0)
    return float(len(y) * (np.mean(y**3) ** 2 / 12 + max(np.mean(y**4) - 3, 0) ** 2 / 48))


def variogram(y: Array, lag: int) -> float:
    """Half the variance of differences at `lag`, with the largest tenth drawn in."""
    if len(y) <= lag:
        return 0.0
    sizes = np.abs((steps := y[lag:] - y[:-lag]) - np.median(steps))
    return float(np.mean(np.minimum(sizes, np.quantile(sizes, 0.9)) ** 2) / 1.66)


def without_spikes(y: Array) -> Array:
    """With NaN for up to three values in a row that lie far from those around (Hampel, 1974)."""
    found, seen = y.copy(), np.flatnonzero(~np.isnan(y))
    if len(seen) > 8:
        own = y[seen]
        moves = np.abs(np.diff(own, prepend=own[1]))
        usual = np.maximum(
            ndimage.rank_filter(moves, 22, 31, mode="mirror"), np.quantile(moves, 0.75)
        )
        far = heuristics.SPIKE * np.maximum(usual / 1.63, resolution(own))
        found[seen[np.abs(own - ndimage.median_filter(own, 7, mode="mirror")) > far]] = np.nan
    return found


def _persistence(y: Array) -> float:
    y = y - y.mean()
    return float(np.clip(y[1:] @ y[:-1] / (y @ y + 1e-300), 0, 1))


def _lines(y: Array, steps: Array, n: int, known: Array) -> Array:
    """The periodogram over its local median, up to half a cycle a step, less the `known` lines."""
    even = np.interp(steps[0] + np.arange(n), steps, y)
    white = even[1:] - _persistence(even) * even[:-1]
    size = 2 * fft.next_fast_len(4 * n, real=True)
    power = np.abs(fft.rfft(white - white.mean(), size)) ** 2
    around = ndimage.median_filter(power[::8], 31, mode="mirror").repeat(8)[: len(power)]
    lines = power / (around / math.log(2) + 1e-6 * power.max() + 1e-300)
    lines[: heuristics.LEAST_CYCLES * size // n - 4] = 0.0
    for own in known:  # what is left beside a line is a drift in its strength
        lines[max(int((own - 2 / n) * size), 0) : int((own + 2 / n) * size) + 1] = 0.0
    return np.asarray(lines)


def season_frequencies(y: Array, steps: Array) -> Array:
    """The harmonics, in cycles a step, of up to two seasons. The first is that of the stronger.

    A season is a comb of lines that stand above the local median of the periodogram.
    """
    seen = ~np.isnan(y)
    y, steps, found = y[seen], steps[seen], np.zeros(0)
    if len(y) < 16 or not 16 <= (n := int(np.ptp(steps)) + 1) <= 8 * len(y):
        return found
    for _ in range(2):
        lines = others = _lines(rest := y - season(y, steps, found), steps, n, found)
        size, rivals = 2 * len(lines) - 2, []
        top = np.array([max(int(lines.argmax()), 1) / size])
        if lines.max() > heuristics.LEAKING_LINE:  # its side lobes would pass for harmonics
            top = _tuned(rest, steps, top)
            others = _lines(rest - season(rest, steps, top), steps, n, found)
        for order in range(1, 9):  # of the top line among the harmonics
            period, rarity = order / top[0], (order > 1) * heuristics.LINE + 2 * math.log(order)
            chance = order > 1 and period**2 > 4 * n  # some whole multiple would always fit
            for tried, cost in (round(period), heuristics.LINE * chance), (period, heuristics.LINE):
                comb = np.arange(1, min(int(tried / 2), heuristics.HARMONICS) + 1) / tried
                places = np.rint(comb * size).astype(int)
                heights = np.where(np.arange(len(comb)) == order - 1, lines[places], others[places])
                gain = np.maximum(heights - heuristics.LINE, -0.5).sum() - cost - rarity
                drifts = lines is not others and abs(order / tried - top[0]) * n > 0.1
                if heuristics.LEAST_CYCLES * tried <= n + 1 and not drifts:
                    kept = (heights > heuristics.LINE - 1) | (comb == comb[0])
                    rivals.append((gain, comb[kept]))
        gain, comb = max(rivals, key=lambda rival: rival[0], default=(0.0, found))
        if gain < math.log(n) + heuristics.SEASON_ODDS:
            break
        found = np.append(found, _tuned(rest, steps, comb))
    return found


def _harmonic_fit(y: Array, steps: Array, frequencies: Array) -> tuple[Array, float]:
    """The weights of cosines and sines, with autoregressive errors, and the log likelihood."""
    angles = 2 * np.pi * np.outer(steps - steps[0], frequencies)
    terms, rest = np.column_stack((np.cos(angles), np.sin(angles), y)), y
    for _ in range(2):
        white = terms[1:] - _persistence(rest) * terms[:-1]
        white -= white.mean(axis=0)
        gram = white.T @ white
        weights = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1], rcond=1e-9)[0]
        rest = y - terms[:, :-1] @ weights
    error = max(gram[-1, -1] - gram[-1, :-1] @ weights, 1e-12 * gram[-1, -1], 1e-300)
    return weights, -0.5 * len(y) * math.log(error)


def _tuned(y: Array, steps: Array, comb: Array) -> Array:
    """With the period moved a little, if its strongest lines then fit clearly better."""
    y, steps, lines = y[-heuristics.SEASON_ROWS :], steps[-heuristics.SEASON_ROWS :], comb[:3]

    def loss(factor: float) -> float:
        return -_harmonic_fit(y, steps, lines * factor)[1]

    reach = 0.25 / (np.ptp(steps) * lines[-1] + 1)
    best = minimize_scalar(loss, bounds=(1 - reach, 1 + reach), options={"xatol": reach / 5000})
    return comb * best.x if loss(1.0) - best.fun > heuristics.LINE else comb


def season(y: Array, steps: Array, frequencies: Array, at: Array | None = None) -> Array:
    """The waves that fit `y`, at its `steps` or `at` others. Trends and shifts hardly count."""
    at, seen = steps if at is None else at, np.flatnonzero(~np.isnan(y))
    if not len(frequencies) or len(seen) < max(4 * len(frequencies), 1.5 / frequencies[0]):
        return np.zeros(len(at))
    seen = seen[-heuristics.SEASON_ROWS :]
    weights = _harmonic_fit(y[seen], steps[seen], frequencies)[0].reshape(2, -1)
    waves = np.zeros(len(at))
    for frequency, cosine, sine in zip(frequencies, *weights, strict=True):
        angle = 2 * np.pi * frequency * (at - steps[seen[0]]) - math.atan2(sine, cosine)
        waves += math.hypot(cosine, sine) * np.cos(angle)
    return waves


@serializable("leading components")
@dataclass(frozen=True, eq=False)
class Components:
    """Standardised columns or, if there are many, their leading principal components."""

    centre: Array
    scale: Array
    rotation: Array
    """(columns, components), or (columns, 0) to keep the columns."""

    @classmethod
    def of(cls, values: Array, most: int) -> Self:
        values = interpolated(values[:: len(values) // 20_000 + 1])
        low, centre, high = np.quantile(values, [0.02, 0.5, 0.98], axis=0)
        reach = np.where(high > low, 3 * (high - low), np.inf)
        values = np.clip(values - centre, -reach, reach)
        scale = np.where(values.any(axis=0), values.std(axis=0), 1.0)
        if values.shape[1] <= most:
            return cls(centre, scale, np.zeros((len(scale), 0)))
        values = (values - values.mean(axis=0)) / scale
        _, sizes, directions = np.linalg.svd(values, full_matrices=False)
        size = math.sqrt(np.mean(sizes[:most] ** 2) / len(values)) or 1.0
        return cls(centre, scale, np.ascontiguousarray(directions[:most].T) / size)

    def check(self) -> None:
        require(self.centre, len(self.rotation))
        require(self.scale, len(self.rotation), positive=True)
        require(self.rotation, len(self.rotation), self.rotation.shape[1])

    def __len__(self) -> int:
        return int(self.rotation.shape[1] or len(self.scale))

    def __call__(self, values: Array) -> Array:
        values = np.clip((values - self.centre) / self.scale, -_FARTHEST, _FARTHEST)
        return interpolated(values) @ self.rotation if self.rotation.size else values
