"""How well the states of a path predict held-out blocks of rows, once dependence is allowed for.

A hidden Markov model takes a state's rows as independent. Where they are not, it explains that by
more states, and so wins any test of its own predictions. Here its states are judged inside a wider
model, in which each visit to a state remembers how its rows have strayed:

    error_t = row_t - the state's mean, or its regression on the earlier rows
    error_t ~ Normal(sum_r slope_r * the visit's errors so far, averaged at rate r; the state's own)

So slices of a drift earn nothing. States that overlap lose nothing, as paths are summed over.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from stickbreak.families.autoregression import Autoregression
from stickbreak.families.base import Family
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.cavi import path_counts
from stickbreak.models.sequences.series import Series
from stickbreak.models.sequences.signals import Components, resolution, variogram
from stickbreak.models.sequences.switching import first_numbers
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Scores paths through one series."""

    points: Array
    terms: Array
    """What a state regresses the `points` on: 1, and any earlier rows."""
    seen: Array
    starts: Array
    floors: Array
    """Added to each column's squared errors, for rounding."""
    stride: int
    """Of the rows that are scored."""

    @classmethod
    def of(cls, family: Family, series: Series) -> Self:
        """Rows of any family count by the points that it gives them. A gap repeats a value."""
        values, weights = series.rows.read(slice(None))
        there, rows = ~np.isnan(values), np.arange(len(values))[:, None]
        latest = np.maximum.accumulate(np.where(there, rows, there.argmax(axis=0)))
        values, terms = np.take_along_axis(values, latest, 0), np.ones((len(values), 1))
        if isinstance(inner := first_numbers(family), Autoregression):
            past = inner.points(values[:, : inner.n_columns])[:, : -inner.d]
            terms = np.hstack((terms, _standard(past, past.shape[1])))
        points = np.asarray(family.proposal_embeddings(values)[-1], float)
        points = _standard(points, heuristics.MOST_JUDGED)
        floors = np.array([resolution(y) ** 2 / heuristics.ROUNDING + 1e-6 for y in points.T])
        stride = 1 if terms.shape[1] > 1 else _stride(points)
        sequences = series.starts[:-1].cumsum()[::stride]
        starts = np.append(np.diff(sequences, prepend=0) > 0, True)
        points, terms, seen = (
            np.array(a[::stride], order="C") for a in (points, terms, weights > 0)
        )
        return cls(points, terms, seen, starts, floors, stride)

    def __call__(self, labels: Array) -> Array:
        """The log density of each block, under parameters from the blocks of the other folds."""
        labels = np.unique(labels[:: self.stride], return_inverse=True)[1]
        ranks = self.seen.cumsum() - self.seen
        blocks = ranks // math.ceil(self.seen.sum() / heuristics.BLOCKS)
        logs, folds = np.zeros(len(labels)), blocks % heuristics.FOLDS
        for fold in range(heuristics.FOLDS):
            logs += (folds == fold) * self._predicted(labels, self.seen & (folds != fold))
        least = np.median(logs[self.seen]) - heuristics.WORST_ROW - 2 * len(self.floors)
        return np.bincount(blocks, np.maximum(logs, least))

    def _predicted(self, labels: Array, known: Array) -> Array:
        """Each row's log density given those before it, with parameters from the `known` rows."""
        k, rates = int(labels.max()) + 1, heuristics.MEMORY_RATES
        owns = [np.flatnonzero((labels == state) & known) for state in range(k)]
        pooled = self._regression(np.flatnonzero(known), np.zeros(1))
        means = np.array([self._regression(own, pooled).T for own in owns], order="C")
        errors = np.zeros_like(self.points)
        for state, mean in enumerate(means):
            own = labels == state
            errors[own] = self.points[own] - self.terms[own] @ mean.T
        fresh = self.starts[:-1] | (labels != np.roll(labels, 1))
        memories = visit_memories(errors, fresh, self.seen, rates)
        spreads = np.array([np.square(errors[own]).sum(axis=0) / (len(own) or 1) for own in owns])
        scales = known[:, None] / np.sqrt(spreads + self.floors)[labels]
        slopes = np.array(list(map(_slopes, memories * scales.T[..., None], (errors * scales).T)))
        news = errors - np.einsum("jtr,jr->tj", memories, slopes)
        whiteners = np.stack([self._whiteners(each, owns) for each in (errors, news)], axis=1)
        volumes = np.log(whiteners.diagonal(0, 2, 3)) - 0.5 * np.square(whiteners) @ self.floors
        breaks = np.append((self.starts[:-1] | ~np.roll(known, 1))[known], True)
        counts = path_counts(labels[known], breaks, k)
        counts += counts.sum(axis=0) / counts.sum() + 1e-3
        moves, rows = counts / counts.sum(axis=1, keepdims=True), (self.points, self.terms)
        model = means, whiteners, volumes.sum(axis=2), slopes, rates, moves
        return filtered(*rows, self.seen, self.starts, *model)

    def _regression(self, own: Array, prior: Array) -> Array:
        """(terms, columns) for these rows, drawn a little towards the `prior`."""
        terms, ridge = self.terms[own], heuristics.RIDGE_ROWS
        gram = terms.T @ terms + ridge * np.eye(terms.shape[1])
        return np.linalg.solve(gram, terms.T @ self.points[own] + ridge * prior)

    def _whiteners(self, errors: Array, owns: list[Array]) -> Array:
        """Of each state's covariance, which is shared, diagonal or full as BIC prefers."""
        d, floor, weight = len(self.floors), np.diag(self.floors), heuristics.SHARED_ROWS
        scatters = [errors[own].T @ errors[own] for own in owns]
        shared, found = sum(scatters) / sum(map(len, owns)), []
        for n, scatter in zip(map(len, owns), scatters, strict=True):
            full = (scatter + weight * shared) / (n + weight)
            rivals = np.array([shared, np.diag(full.diagonal()), full]) + floor
            rivals = np.linalg.inv(np.linalg.cholesky(rivals))
            fits = n * np.log(rivals.diagonal(0, 1, 2)).sum(axis=1)
            fits -= 0.5 * ((rivals @ scatter) * rivals).sum(axis=(1, 2))
            found.append(rivals[(fits - _price(n) * np.array([0, d, d * (d + 1) / 2])).argmax()])
        return np.array(found)


def _standard(values: Array, most: int) -> Array:
    """Wild values are drawn in, or one of them would outweigh all the other rows."""
    return Components.of(values, most)(values).clip(-heuristics.FARTHEST, heuristics.FARTHEST)


def _stride(points: Array) -> int:
    """Rows apart at which a series is no longer smooth. Nearer, momentum alone predicts it."""

    def growth(lag: int) -> float:
        return float(
            np.median([variogram(y, 2 * lag) / (variogram(y, lag) or 1) for y in points.T])
        )

    stride = 1
    while (
        len(points) > 2 * stride * heuristics.LEAST_STRIDES and growth(stride) > heuristics.SMOOTH
    ):
        stride *= 2
    return stride


def _price(n: int) -> float:
    """Of one parameter that `n` rows have set."""
    return max(0.5 * math.log(n + 1), 1.0)


def _slopes(memories: Array, errors: Array) -> Array:
    """One column's regression on as many of its `memories` as are worth their price."""
    gram, sums, squares = memories.T @ memories, memories.T @ errors, errors @ errors + 1e-9
    n, rivals = int(np.count_nonzero(errors)), np.zeros((len(gram) + 1, len(gram)))
    for count in range(1, len(rivals)):
        rivals[count, :count] = np.linalg.lstsq(gram[:count, :count], sums[:count], 1e-10)[0]
    gains = -0.5 * n * np.log(np.maximum(1 - rivals @ sums / squares, 1e-12))
    return np.asarray(rivals[(gains - _price(n) * np.arange(len(rivals))).argmax()])


@kernel
def visit_memories(errors: Array, fresh: Array, seen: Array, rates: Array) -> Array:
    """(columns, rows, rates): weighted means of the errors before each row, since a `fresh` one."""
    found = np.zeros((errors.shape[1], len(errors), len(rates)))
    for j in range(len(found)):
        for r, rate in enumerate(rates):
            total = weight = 0.0
            for t in range(len(errors)):
                total, weight = total * (not fresh[t]), weight * (not fresh[t])
                found[j, t, r] = total / (weight + 1e-100)
                total += seen[t] * rate * (errors[t, j] - total)
                weight += seen[t] * rate * (1 - weight)
    return found


@kernel
def filtered(
    points: Array,
    terms: Array,
    seen: Array,
    starts: Array,
    means: Array,
    whiteners: Array,
    volumes: Array,
    slopes: Array,
    rates: Array,
    moves: Array,
) -> Array:
    """The forward algorithm, which gives each row's log density up to a constant.

    `whiteners` and `volumes` are by state, for a visit's first row and for its others. A state
    holds one memory, averaged over when its visit began. The last column of that is its weight.
    """
    k, d = means.shape[:2]
    memories, errors = np.zeros((k, len(rates), d + 1)), np.ones((k, 2, d + 1))
    beliefs, logs, found = np.zeros(k), np.zeros((k, 2)), np.zeros(len(points))
    for t in range(len(points)):
        top, whole = -math.inf, 0.0
        for state in range(k):
            enters = moves[k, state] * starts[t]
            for other in range(0 if starts[t] else k):
                enters += beliefs[other] * moves[other, state] * (other != state)
            stays = beliefs[state] * moves[state, state] * (not starts[t])
            for j in range(d):
                error = points[t, j]
                for i in range(terms.shape[1]):
                    error -= means[state, j, i] * terms[t, i]
                errors[state, 0, j] = errors[state, 1, j] = error
            for r in range(len(rates)):
                share = 1 / (memories[state, r, d] + 1e-100)
                for j in range(d):
                    errors[state, 1, j] -= slopes[j, r] * memories[state, r, j] * share
            for way in range(2):
                fit = volumes[state, way]
                for j in range(d):
                    white = 0.0
                    for i in range(j + 1):
                        white += whiteners[state, way, j, i] * errors[state, way, i]
                    fit -= 0.5 * white * white
                logs[state, way] = math.log((stays if way else enters) + 1e-100) + fit * seen[t]
                top = max(top, logs[state, way])
        for state in range(k):
            stayed = math.exp(max(logs[state, 1] - top, -200.0))
            beliefs[state] = stayed + math.exp(max(logs[state, 0] - top, -200.0))
            whole, stayed = whole + beliefs[state], stayed / beliefs[state] * (not starts[t])
            for r, rate in enumerate(rates):
                for j in range(d + 1):
                    kept = memories[state, r, j] * stayed
                    memories[state, r, j] = kept + seen[t] * rate * (errors[state, 0, j] - kept)
        for state in range(k):
            beliefs[state] /= whole
        found[t] = top + math.log(whole)
    return found
