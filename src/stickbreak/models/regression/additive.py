"""The terms of an additive model of a table, in groups that each share a prior variance.

A number gets a line, and ramps between knots, which sum to a random walk. A category gets a term
for each flag. A date gets a line, a random walk that goes on past the last day, and the harmonics
of each cycle.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import ndtri

from stickbreak.kernels.heuristics import spreads
from stickbreak.kernels.tabular import Terms
from stickbreak.models.regression import heuristics as tuned
from stickbreak.numerics.arrays import Array

LEVEL, LINE, CURVE = range(3)
"""The kinds of group."""


@dataclass(frozen=True, eq=False)
class Layout:
    """How the features of a table belong together."""

    owners: Array
    """For each feature a number, which the flags of a category share, as do a cycle's two waves."""
    cycles: dict[int, list[float]] = field(default_factory=dict)
    """For each feature that counts days, the lengths of its cycles."""


@dataclass(frozen=True, eq=False)
class Group:
    kind: int
    owner: int
    terms: Array
    """Shaped (term, 5): the source, the two ends, the period and the scale."""


@dataclass(frozen=True, eq=False)
class Additive:
    terms: Terms
    """Scaled so that each group's function has a prior variance of about one."""
    groups: Array
    """Of each term."""
    kinds: Array
    owners: Array
    """Both of each group. The level has the owner -1."""

    @classmethod
    def of(cls, X: Array, layout: Layout, most: int | None = None) -> Self:
        """For rows in random order, with at `most` so many knots in a column."""
        ordered = np.sort(X[: tuned.KNOT_ROWS], axis=0)
        ordered[0], ordered[-1] = X.min(axis=0), X.max(axis=0)
        shared = np.bincount(layout.owners)[layout.owners] > 1
        flags = shared | ((np.diff(ordered, axis=0) > 0).sum(axis=0) < 2)
        warps = np.column_stack(
            [
                _flag_warp(x, shared[j]) if flags[j] else _warp(x, j not in layout.cycles)
                for j, x in enumerate(ordered.T)
            ]
        )
        none, width = np.zeros(0), X.shape[1]
        coordinates = Terms(warps, none, none, none, none, none).coordinates(ordered)
        affordable = tuned.MOST_RAMPS / max(1, (~flags).sum())
        knots = int(
            np.clip(min(affordable, tuned.KNOTS * len(X) ** (1 / 3)), 2, most or tuned.MOST_KNOTS)
        )
        each = min(affordable, tuned.MOST_CODES, len(X) / tuned.CODE_ROWS)
        groups = [Group(LEVEL, -1, np.array([[0.0, 0, 0, 0, 1]]))]
        for owner in np.unique(layout.owners[ordered[0] < ordered[-1]]):
            own = np.flatnonzero(layout.owners == owner)
            if flags[j := own[0]]:
                lines = [[width + k, *coordinates[[0, -1], k], 0, 1] for k in own]
                groups.append(Group(LINE, owner, np.array(lines)))
                continue
            if j in layout.cycles:
                found = _of_dates(j, ordered[:, j], layout.cycles[j])
            else:
                distinct = len(np.unique(ordered[:, j]))  # a few may be codes, with no order
                count = max(knots, distinct) if not most and distinct <= each else knots
                found = _of_numbers(j, width, ordered[:, j], coordinates[:, j], count)
            groups += [Group(kind, owner, terms) for kind, terms in found]
        sources, low, high, periods, scales = np.vstack([group.terms for group in groups]).T.copy()
        raw = Terms(
            warps, sources.astype(int), np.array([low, high]), periods, 0 * low, 1 + 0 * low
        )
        centres = np.append(-1.0, raw(X[: tuned.KNOT_ROWS]).mean(axis=0)[1:])
        return cls(
            Terms(warps, raw.sources, raw.ends, periods, centres, scales),
            np.repeat(np.arange(len(groups)), [len(group.terms) for group in groups]),
            np.array([group.kind for group in groups]),
            np.array([group.owner for group in groups]),
        )

    def keeping(self, kept: Array) -> Self:
        """With only the groups that this mask marks."""
        own = kept[self.groups]
        groups = (np.cumsum(kept) - 1)[self.groups[own]]
        return type(self)(self.terms.scaled(1.0 * own), groups, self.kinds[kept], self.owners[kept])

    def with_variances(self, logs: Array) -> Terms:
        return self.terms.scaled(np.exp(logs / 2)[self.groups])


def _flag_warp(x: Array, shared: bool) -> Array:
    """Two rows that differ in the column lie two apart."""
    step = x[-1] - x[0] or 1.0
    return np.array([x.mean(), 1e3 * step, 0.0, 1e-3 / (np.sqrt(2) if shared else 2)])


def _warp(x: Array, bent: bool) -> Array:
    """The arcsinh that makes sorted values most nearly normal, if it does so clearly."""
    spread, middle = spreads(x[:, None])[0], x[len(x) // 2]
    bends = [(middle, tuned.STRAIGHT * spread)]
    bends += [(at, bend * spread) for at in (x[0], middle, x[-1]) for bend in tuned.BENDS if bent]
    (a, b), some = np.array(bends).T, np.linspace(0, len(x) - 1, min(len(x), 256)).astype(int)
    values = np.arcsinh((x[some, None] - a) / b)
    scores = ndtri((some + 0.5) / len(x))
    values -= values.mean(axis=0)
    fits = scores @ values / np.sqrt((scores @ scores) * (values**2).sum(axis=0).clip(1e-300))
    fits[0] += tuned.BEND_GAIN + 1 / len(x)
    best = fits.round(9).argmax()
    values = np.arcsinh((x - a[best]) / b[best])
    return np.array([a[best], b[best], values.mean(), values.std()])


def _of_numbers(j: int, width: int, x: Array, u: Array, knots: int) -> Iterator[tuple[int, Array]]:
    """From sorted values `x`, and their coordinates `u`."""
    spread, middle = spreads(x[:, None])[0], x[len(x) // 2]
    held = x.clip(middle - tuned.STRAIGHT * spread, middle + tuned.STRAIGHT * spread)
    bent = np.ptp(held) and np.corrcoef((held - middle) / spread, u)[0, 1] < 1 - tuned.BEND_GAIN
    reach = (
        0 if bent else tuned.LINE_REACH * (u[-1] - u[0])
    )  # a long tail is too thin to go on from
    yield LINE, np.array([[width + j, u[0] - reach, u[-1] + reach, 0, 1]])
    if bent:
        yield LINE, np.array([[j, held[0], held[-1], 0, 1 / held.std()]])
    places, counts = np.unique(u, return_counts=True)
    if len(places) > knots + 1:  # even steps of the rank and of the value together
        along = (np.cumsum(counts) - counts / 2) / len(u) + places / (2 * np.ptp(places))
        steps = np.linspace(along[0], along[-1], knots + 1)
        places = places[np.unique(np.abs(along[:, None] - steps).round(9).argmin(axis=0))]
    if len(places) > 2:
        yield CURVE, _ramps(width + j, places, 6 / (len(places) - 1))


def _of_dates(j: int, x: Array, cycles: list[float]) -> Iterator[tuple[int, Array]]:
    days, span = np.unique(x), x[-1] - x[0]
    beyond = span * tuned.FUTURE_KNOTS
    yield LINE, np.array([[j, x[0] - beyond[-1], x[-1] + beyond[-1], 0, 1 / x.std()]])
    within = np.linspace(x[0], x[-1], min(len(days), tuned.DATE_KNOTS))
    places = np.concatenate([x[0] - beyond[::-1], within, x[-1] + beyond])
    yield CURVE, _ramps(j, places, 6 * np.diff(places) / span)
    step = np.quantile(np.diff(days), tuned.SHORT_STEP)
    for period in cycles:
        orders = range(2, min(tuned.HARMONICS, round(period / step / 2 - 0.25)) + 1)
        waves = [[j, phase, phase, period / k, 2 / k] for k in orders for phase in (0, 0.25)]
        if waves:
            yield CURVE, np.array(waves)


def _ramps(source: int, places: Array, variances: Array | float) -> Array:
    """Between each knot and the next, a rise of this prior variance."""
    columns = source, places[:-1], places[1:], 0, np.sqrt(variances) / np.diff(places)
    return np.column_stack(np.broadcast_arrays(*columns))
