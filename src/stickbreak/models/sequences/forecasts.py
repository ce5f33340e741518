"""Forecasts from the last segment of a series, by an average of Bayesian regressions.

The forms are a level, a line, autoregressions about either, random walks with and without drift,
and a long autoregression for waveforms. Each is weighed by BIC, and draws its coefficients and its
noise from their posterior under a flat prior. Errors that are clearly not Gaussian are resampled.
The season is added back, and so are spikes, as often as they came.
"""

import math
from typing import NamedTuple

import numpy as np

from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.columns import Column
from stickbreak.models.sequences.signals import interpolated, season, shape_nats, without_spikes
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import choose

_FEWEST, _MOST = 12, 5000  # rows that are fitted
_MOST_LAGS, _FEWEST_RESAMPLED = 120, 40
_SEASON_CYCLES = 8  # the last, if the segment has no more


class _Form(NamedTuple):
    trend: int
    """How many of a constant and a slope it has."""
    lags: int
    differenced: bool = False


def futures(
    column: Column,
    y: Array,
    steps: Array,
    first: int,
    count: int,
    paths: int,
    rng: np.random.Generator,
) -> Array:
    """(paths, count) values after the sequence `y`, whose last segment begins at row `first`."""
    if np.isnan(y).all():
        return np.full((paths, count), np.nan)
    y = (column.warped(y) - column.centre) / column.scale
    past = max(len(y) - first, _SEASON_CYCLES / min(column.frequencies, default=1.0))
    recent, times = slice(-int(past), None), np.append(steps, steps[-1] + 1 + np.arange(count))
    waves = season(y[recent], steps[recent], column.frequencies, times)
    rest = without_spikes(whole := y - waves[: len(y)])
    rest[-2:] = whole[-2:]  # too new to be told from a change
    last = slice(-int(np.clip(len(y) - first, _FEWEST, _MOST)), None)
    rest = interpolated(rest[:, None])[last, 0]
    found = _continued(rest, column.noise, count, paths, rng) + waves[-count:]
    spikes = np.nan_to_num(whole[last] - rest).clip(-1e4, 1e4)
    found = (found + rng.choice(spikes, found.shape)) * column.scale
    return np.exp(np.minimum(found + column.centre, 700)) if column.least else found + column.centre


def _terms(form: _Form, y: Array, rows: Array, span: int) -> tuple[Array, Array]:
    """The regressors of these rows of `y` (..., steps), and what is added to their sum."""
    lags = y[..., rows[:, None] - 1 - np.arange(form.lags + form.differenced)]
    trend = np.broadcast_to(
        np.vander(rows / span, form.trend, True), (*lags.shape[:-1], form.trend)
    )
    offsets = lags[..., 0] if form.differenced else np.zeros(lags.shape[:-1])
    return np.concatenate((trend, -np.diff(lags) if form.differenced else lags), axis=-1), offsets


def _continued(y: Array, noise: float, count: int, paths: int, rng: np.random.Generator) -> Array:
    n, forms = len(y), [_Form(1, 0)]
    if n >= _FEWEST // 2:
        forms += [_Form(2, 0), _Form(0, 0, True), _Form(1, 0, True)]
    if n >= _FEWEST:
        forms += [_Form(trend, lags) for trend in (1, 2) for lags in (1, 2)]
        forms += [_Form(trend, 1, True) for trend in (0, 1)]
    forms += [_Form(1, lags) for lags in (8, 24, 60, _MOST_LAGS) if 8 * lags <= n]
    rows, fits = np.arange(max(form.lags + form.differenced for form in forms), n), []
    for form in forms:
        terms, offsets = _terms(form, y, rows, n)
        spread = np.linalg.inv(terms.T @ terms + 1e-6 * noise * np.eye(terms.shape[1]))
        mean = spread @ terms.T @ (y[rows] - offsets)
        error = np.square(errors := y[rows] - offsets - terms @ mean).sum() + noise
        merit = -0.5 * (len(rows) * math.log(error) + len(mean) * math.log(len(rows)))
        merit = merit if _is_stable(mean[form.trend :]) else -np.inf
        fits.append((merit, mean, spread, error, errors))
    picks = choose(np.tile([fit[0] for fit in fits], (paths, 1)), rng)
    found = np.hstack((np.tile(y[-_MOST_LAGS:], (paths, 1)), np.zeros((paths, count))))
    known = found.shape[1] - count
    for k in np.unique(picks).tolist():
        (_, mean, spread, error, errors), form, own = fits[k], forms[k], found[picks == k]
        sizes = np.sqrt(error / rng.chisquare(max(len(rows) - len(mean), 0) + 2, len(own)))
        drawn = (
            mean
            + sizes[:, None] * rng.normal(size=(len(own), len(mean))) @ np.linalg.cholesky(spread).T
        )
        news = sizes[:, None] * _like(errors, (len(own), count), rng)
        for t in range(known, known + count):
            terms, offsets = _terms(form, own, np.array([t]), n)
            terms[:, 0, 1 : form.trend] += (n - known) / n
            step = offsets[:, 0] + (terms[:, 0] * drawn).sum(axis=1) + news[:, t - known]
            own[:, t] = step.clip(-1e4, 1e4)
        found[picks == k] = own
    return found[:, known:]


def _like(errors: Array, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """Noise of unit variance, in the shape of the `errors` if that is clearly not Gaussian."""
    if len(errors) < _FEWEST_RESAMPLED or shape_nats(errors) < heuristics.SHAPE_NATS:
        return rng.normal(size=shape)
    return rng.choice((errors - errors.mean()) / errors.std(), shape)


def _is_stable(lags: Array) -> bool:
    return not len(lags) or bool(np.abs(np.roots(np.append(1, -lags))).max(initial=0) < 1.001)
