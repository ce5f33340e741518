"""Windows of a series, and the nearest windows to each that do not overlap it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.signals import interpolated
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel
from stickbreak.numerics.lags import autocovariances
from stickbreak.numerics.pool import Pool

VIEWS = "shape", "steps", "values"
"""A window less its mean and at unit length; the same of its differences; the window as it is."""
_TILE = 64


class Edges(NamedTuple):
    """From the middles of some windows to those of their neighbours."""

    sources: Array
    targets: Array
    weight: float
    """Of each, such that there is one a row."""
    width: int

    def within(self, first: int, stop: int) -> "Edges":
        """Those with both ends among these rows, counted from the first."""
        ends = np.array(self[:2]) - first
        sources, targets = ends[:, ((ends >= 0) & (ends < stop - first)).all(axis=0)]
        return self._replace(sources=sources, targets=targets)


def thinning(values: Array) -> int:
    """How many rows to average, so that windows of a few dozen hold whole movements."""
    values = interpolated(values[: 4 * heuristics.MOST_LIBRARY])
    covariances = autocovariances(values - values.mean(axis=0)).sum(axis=1)
    halved = int(np.argmax(covariances < covariances[1] / 2))
    return max(
        1, min(math.ceil(halved / heuristics.SLOWEST), len(values) // heuristics.LEAST_THINNED)
    )


def thinned(values: Array, factor: int) -> Array:
    """The means of runs of `factor` rows, with gaps filled and wild values drawn in."""
    values, firsts = interpolated(values).clip(-12, 12), np.arange(0, len(values), factor)
    return np.add.reduceat(values, firsts) / np.diff(firsts, append=len(values))[:, None]


def _unit(windows: Array, least: float = 1e-6) -> Array:
    windows = windows.reshape(len(windows), -1)
    return np.asarray(windows / (np.sqrt(np.einsum("ij,ij->i", windows, windows))[:, None] + least))


def _viewed(values: Array, width: int, view: str) -> Array:
    values = np.diff(values, axis=0, prepend=values[:1]) if view == "steps" else values
    windows = sliding_window_view(values.astype(np.float32), width, axis=0)
    if view == "values":
        return windows.reshape(len(windows), -1)
    return _unit(windows - windows.mean(axis=2, keepdims=True))


def nearest(
    queries: Array,
    library: Array,
    places: Array,
    width: int,
    pool: Pool,
    count: int = heuristics.NEIGHBOURS,
) -> Array:
    """(queries, count): the best local matches, `width` or more from `places`, or else -1."""
    library = np.vstack((library.T, -0.5 * np.einsum("ij,ij->i", library, library)))
    queries = np.column_stack((queries, np.ones(len(queries), np.float32)))
    found = np.full((len(queries), count), -1)

    def fill(first: int) -> None:
        own = slice(first, first + _TILE)
        _peaks(queries[own] @ library, places[own], width, found[own])

    list(pool.map(fill, range(0, len(queries), _TILE)))
    return found


@kernel
def _peaks(products: Array, places: Array, width: int, found: Array) -> None:
    k, n = found.shape[1], products.shape[1]
    best = np.empty(k, np.float32)
    for i in range(len(products)):
        row, chosen = products[i], found[i]
        row[max(places[i] - width + 1, 0) : max(places[i] + width, 0)], best[:] = -np.inf, -np.inf
        # Of equal matches the first is kept, so each query begins somewhere else.
        runs = (n + 63) // 64
        turn = (abs(places[i]) * 7919) % runs
        for count in range(runs):
            first = 64 * ((turn + count) % runs)
            run, least, any_better = row[first : first + 64], best[k - 1], False
            for j in range(len(run)):  # without a branch, so in vectors
                any_better |= run[j] > least
            for j in range(first, first + len(run) * any_better):
                if row[j] > best[k - 1] and row[j] >= max(
                    row[max(j - 1, 0)], row[min(j + 1, n - 1)]
                ):
                    at = k - 1
                    while at > 0 and best[at - 1] < row[j]:
                        best[at], chosen[at], at = best[at - 1], chosen[at - 1], at - 1
                    best[at], chosen[at] = row[j], j


def edges_of(values: Array, library: Array | None, pool: Pool) -> list[Edges]:
    """For each width and view: into the `library` or, without one, within `values`."""
    found = []
    for width in heuristics.WINDOWS:
        if width > min(len(values), len(values if library is None else library)):
            continue
        stride = max(width // 5, min(len(values) // heuristics.QUERIES, width))
        places = np.arange(0, len(values) - width + 1, stride)
        for view in VIEWS:
            own = _viewed(values, width, view)
            if library is None:
                near = nearest(own[places], own, places, width, pool)
            else:
                near = nearest(
                    own[places], _viewed(library, width, view), -places - width, width, pool
                )
            sources, targets = places.repeat(near.shape[1])[near.ravel() >= 0], near[near >= 0]
            weight = stride / near.shape[1] / len(VIEWS) / len(heuristics.WINDOWS)
            found.append(Edges(sources + width // 2, targets + width // 2, weight, width))
    return found


def skill(values: Array, width: int, pool: Pool) -> float:
    """The mean correlation of the next window with what followed the neighbours of this one.

    Windows lose their straight line, so a trend or a random walk has none.
    """
    line = np.linalg.qr(np.vander(np.arange(width), 2))[0].astype(np.float32)
    windows = np.ascontiguousarray(sliding_window_view(values, width, axis=0), np.float32)
    flat = windows.reshape(-1, width)
    own = _unit((flat - flat @ line @ line.T).reshape(windows.shape), heuristics.FAINT)
    places = np.unique(np.linspace(0, len(own) - width - 1, 400).astype(int))
    near = nearest(own[places], own[:-width], places, 2 * width, pool, heuristics.SKILL_NEIGHBOURS)
    forecasts = _unit((own[near + width] * (near >= 0)[..., None]).sum(axis=1))
    return float((own[places + width] * forecasts).sum(axis=1).mean())
