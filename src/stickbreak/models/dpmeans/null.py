"""Whether rows have more clusters in them than one cloud that is otherwise like them.

As in the gap statistic (Tibshirani, Walther and Hastie, 2001), k-means must fit them better than it
fits such a cloud. There are two: a Gaussian of the same covariance, and a Gaussian copula with the
same rank correlations, in which each column has the nearest distribution with one mode.
"""

import math

import numpy as np
from scipy.optimize import isotonic_regression

from stickbreak.models.dpmeans import heuristics as tuned
from stickbreak.models.dpmeans.descent import Descent
from stickbreak.models.dpmeans.points import Points
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.ranks import rankits


def beats_one_cloud(points: Points, count: int, rng: np.random.Generator) -> bool:
    """With `count` clusters."""
    if (n := len(points)) < 2 * count:
        return False
    margin = tuned.GAUSSIAN_LEAD + tuned.GAUSSIAN_NOISE / math.sqrt(n)
    own = _unexplained(points, count)
    for cloud in _gaussian, _copula:
        other = _unexplained(cloud(points, rng), count)
        if other - own <= margin * min(other, 1 - other):
            return False
    return True


def _unexplained(points: Points, count: int) -> float:
    """The share of the squared error that k-means leaves."""
    descent = Descent(points, count=count, tol=tuned.PATH_TOL)
    return float(descent.converge(first := descent.start())[0].error / max(first.error, 1e-300))


def _gaussian(points: Points, rng: np.random.Generator) -> Points:
    root = np.sqrt(points.weights)[:, None]
    scaled = root * (points.values - Descent(points).start().centres)
    gram = scaled.T @ scaled if len(points) > points.width else scaled @ scaled.T
    spectrum = np.maximum(np.linalg.eigvalsh(gram), 0.0)
    noise = np.linalg.qr(root * rng.normal(size=(len(points), len(spectrum))))[0]
    return Points(noise * np.sqrt(spectrum) / root, points.weights, points.pool)


def _copula(points: Points, rng: np.random.Generator) -> Points:
    n, shares = len(points), points.weights.cumsum() / points.weights.sum()
    values = points.values[shares.searchsorted((np.arange(n) + 0.5) / n)]  # of equal weight
    scores = rankits(values, rng.random(values.shape))
    root = np.linalg.qr(scores, "r") if n > points.width else scores
    drawn = np.linalg.qr(rng.normal(size=(n, len(root))))[0] @ root
    columns = np.column_stack([one_mode(column) for column in np.sort(values, axis=0).T])
    np.put_along_axis(drawn, drawn.argsort(axis=0), columns, 0)
    return Points(drawn, np.ones(n), points.pool)


def one_mode(rising: Array) -> Array:
    """The same values, with gaps that shrink up to a mode and then grow (Grenander's estimate)."""
    gaps, fits = np.diff(rising), []
    for mode in np.linspace(0, len(gaps), tuned.MODES).astype(int):
        sides = ((gaps[:mode], False), (gaps[mode:], True))
        fit = [isotonic_regression(own, increasing=up).x for own, up in sides if len(own)]
        fits.append(rising[0] + np.append(0.0, np.concatenate(fit).cumsum()))
    return min(fits, key=lambda fit: float(((fit - rising) ** 2).sum()))
