"""A column whose noise is not Gaussian, read by the normal scores of its values or innovations.

A Gaussian takes a chance run of outliers for a change, and is too sure of where a real one lies.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.columns import Column, terms_of
from stickbreak.models.sequences.exchangeability import is_white, normal_scores
from stickbreak.models.sequences.segment_evidence import LAGS
from stickbreak.models.sequences.signals import Signals, least_gap, shape_nats, without_spikes
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, serializable


@serializable("ranked column")
@dataclass(frozen=True, eq=False)
class RankedColumn:
    """By the normal scores of its values."""

    knots: Array
    """(2, knots): rising values, and their scores."""
    step: float
    """Between rounded values. Ties are spread over it at random."""
    scores: Column

    least = 0.0

    @classmethod
    def of(cls, y: Array, signals: Signals, frequencies: Array) -> Self:
        """`y` is the column of `signals`, and has two values or more."""
        untied = _spread(y, step := least_gap(y))
        seen = untied[~np.isnan(y)]
        reach = -ndtri(0.5 / len(seen))
        scores = np.linspace(-reach, reach, math.ceil(2 * reach / heuristics.KNOT_GAP) + 1)
        values, firsts = np.unique(np.quantile(seen, ndtr(scores), method="hazen"), True)
        knots = np.array([values, scores[firsts]])
        own = without_spikes(_warped(untied, knots)[0])
        return cls(knots, step, Column.of(own, signals, False, frequencies))

    def check(self) -> None:
        require(np.diff(self.knots), 2, max(self.knots.shape[-1] - 1, 1), positive=True)
        require(self.step, positive=True)

    @property
    def frequencies(self) -> Array:
        return self.scores.frequencies

    @property
    def priors(self) -> list[list[float]]:
        return self.scores.priors

    @property
    def cost(self) -> float:
        knots = heuristics.KNOT_COST * (self.knots.shape[1] - 2)
        return self.scores.cost + heuristics.TRANSFORM_ODDS + knots

    def refitted(self, y: Array, signals: Signals) -> Self:
        return self.of(y, signals, self.frequencies)

    def terms(self, y: Array, steps: Array) -> Array:
        return self.scores.terms(_warped(_spread(y, self.step), self.knots)[0], steps)

    def log_jacobian(self, y: Array, weights: Array, signals: Signals) -> float:
        scores, slopes = _warped(_spread(y, self.step), self.knots)
        found = self.scores.log_jacobian(scores, weights, signals)
        return float(found + np.log(slopes[~np.isnan(y)]).sum())


def _spread(y: Array, step: float) -> Array:
    return np.asarray(y + step * (np.random.default_rng(0).random(len(y)) - 0.5))


def _warped(y: Array, knots: Array) -> tuple[Array, Array]:
    """The scores, and their slopes. Beyond the knots they go on in a line."""
    (values, scores), piece = knots, np.searchsorted(knots[0, 1:-1], y)
    slopes = (np.diff(scores) / np.diff(values))[piece]
    return scores[piece] + slopes * (y - values[piece]), slopes


@serializable("innovations")
@dataclass(frozen=True, eq=False)
class Innovations:
    """What is left of a column after one season, line and autoregression, at an even spread."""

    plain: Column
    coefficients: Array
    """Of a constant, the step and each lag."""
    spread: Array
    """The first two of those for the size of the errors, which may follow a trend in level."""

    @classmethod
    def of(cls, y: Array, signals: Signals, plain: Column, lags: int, segments: Array) -> Self:
        """Each of the `segments`, which label the rows, has its own level in the fit."""
        terms = np.hstack([_regressors(plain, *own, lags) for own in signals.sequences(y)])
        seen = ~np.isnan(without_spikes(terms[0]))
        terms, segments = terms[:, seen], segments[seen]
        within = np.array([own - _means(own, segments) for own in terms])
        coefficients = np.linalg.lstsq(within[1:].T, within[0])[0]
        coefficients[0] = np.mean(terms[0] - coefficients @ terms[1:])
        errors, line = within[0] - coefficients @ within[1:], terms[1:3].T
        sizes = np.abs(errors) + math.sqrt(plain.floor)
        spread = np.linalg.lstsq(line, sizes := sizes / sizes.mean())[0]
        gain = 0.5 * len(sizes) * np.var(line @ spread) / (sizes.var() or 1)
        rise = abs(coefficients[1]) * np.ptp(terms[2]) > heuristics.LEAST_RISE * errors.std()
        return cls(
            plain, coefficients, spread if rise and gain > math.log(len(y)) else np.eye(2)[0]
        )

    def check(self) -> None:
        require(self.coefficients, max(len(self.coefficients), 2))
        require(self.spread, 2)

    def spreads(self, steps: Array) -> Array:
        return np.asarray(
            np.maximum(self.spread[0] + self.spread[1] * steps, heuristics.LEAST_SPREAD)
        )

    def __call__(self, y: Array, steps: Array) -> Array:
        """Of one sequence. They are blurred by the floor, as the plain reading's errors are."""
        terms = _regressors(self.plain, y, steps, len(self.coefficients) - 2)
        blur = math.sqrt(self.plain.floor) * np.random.default_rng(1).normal(size=len(y))
        return np.asarray((terms[0] - self.coefficients @ terms[1:] + blur) / self.spreads(steps))

    def of_all(self, y: Array, signals: Signals) -> Array:
        return np.concatenate([self(*own) for own in signals.sequences(y)])

    def are_noise(self, y: Array, signals: Signals, segments: Array, cut: Array) -> bool:
        """Whether they are white within the `segments`, and other than Gaussian of one spread.

        Jumps say nothing of that: the largest few, and those at which the plain reading is `cut`.
        """
        seen = ~np.isnan(news := self.of_all(y, signals))
        news, segments, inner = news[seen], segments[seen], (cut == np.roll(cut, LAGS))[seen]
        news -= _means(news, segments)
        news /= _means(np.abs(news), segments) + 1e-300
        bulk = news[inner] if inner.any() else news
        bulk = bulk[np.argsort(np.abs(bulk))[: round(len(bulk) * (1 - heuristics.JUMPS))]]
        unusual = self.spread[1] or shape_nats(bulk) > heuristics.SHAPE_NATS
        return bool(unusual) and is_white(normal_scores(news, np.random.default_rng(0)))


def _means(y: Array, labels: Array) -> Array:
    """For each row, the mean of those with its label."""
    return np.asarray(np.bincount(labels, y)[labels] / np.bincount(labels)[labels])


def _regressors(plain: Column, y: Array, steps: Array, lags: int) -> Array:
    """One sequence less its season, then a constant, the steps and each lag."""
    rest, waves = plain.parted(y, steps)
    filled, rows = terms_of(rest, waves, steps)[0], np.arange(len(y))
    past = (filled[np.maximum(rows - lag, 0)] for lag in range(1, lags + 1))
    return np.array([np.where(np.isnan(rest), np.nan, filled), np.ones(len(y)), steps, *past])


@serializable("filtered column")
@dataclass(frozen=True, eq=False)
class FilteredColumn:
    """By the normal scores of its `Innovations`."""

    innovations: Innovations
    ranks: RankedColumn

    @classmethod
    def of(cls, y: Array, signals: Signals, innovations: Innovations) -> Self:
        news = innovations.of_all(y, signals)
        return cls(innovations, RankedColumn.of(news, signals, np.zeros(0)))

    @property
    def least(self) -> float:
        return self.innovations.plain.least

    @property
    def frequencies(self) -> Array:
        return self.innovations.plain.frequencies

    @property
    def priors(self) -> list[list[float]]:
        return self.ranks.priors

    @property
    def cost(self) -> float:
        return self.innovations.plain.cost + self.ranks.cost

    def refitted(self, y: Array, signals: Signals) -> Self:
        """The regression stays, as it may have needed the segments."""
        return self.of(y, signals, self.innovations)

    def terms(self, y: Array, steps: Array) -> Array:
        return self.ranks.terms(self.innovations(y, steps), steps)

    def log_jacobian(self, y: Array, weights: Array, signals: Signals) -> float:
        """Less BIC's penalty for the regression."""
        own, seen = self.innovations, ~np.isnan(y)
        found = own.plain.log_jacobian(y, seen, signals)
        found += self.ranks.log_jacobian(own.of_all(y, signals), weights, signals)
        count = len(own.coefficients) - 1 + bool(own.spread[1])
        found -= np.log(own.spreads(signals.steps[seen])).sum() + 0.5 * count * math.log(len(y))
        return float(found)
