"""The default kernel for a target that has only a date to go by: a trend, and seasons that drift.

    line + wandering slope + random walk + sum over cycles of (periodic x slow decay) + noise

Few cycles cannot tell these apart, so every value has a log-normal prior, as Corani, Benavoli and
Zaffalon (2021) found that forecasts need.
"""

from functools import partial

import numpy as np

from stickbreak.kernels import Kernel, Linear, Matern, Noise, Periodic, Start
from stickbreak.kernels.learning import Limits, Optimum, Search, log_values
from stickbreak.models.regression import dense
from stickbreak.models.regression import heuristics as tuned
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.checkpoints import remembered


def learn(X: Array, y: Array, cycles: list[float], limits: Limits) -> tuple[Optimum, float]:
    """From the latest rows, whose first column is days. With how many values they decide."""
    latest = np.argsort(X[:, 0], kind="stable")[-tuned.SERIES_ROWS :]
    X, y = X[latest], y[latest]
    search = Search(_started(X[:, 0], y, cycles), np.ones(X.shape[1]))
    usual = log_values(search.first)
    kinds = [name for leaf in search.first.leaves() for name in leaf.learned]
    precisions = search.free / np.array([tuned.SERIES_PRIOR_SD[name] for name in kinds]) ** 2

    def objective(kernel: Kernel) -> tuple[float, Array]:
        value, gradient = remembered(partial(dense.evidence, kernel, X, y))
        offsets = log_values(kernel) - usual
        return value - 0.5 * precisions @ offsets**2, gradient - precisions * offsets

    def curvatures(kernel: Kernel) -> tuple[Array, Array]:
        information = dense.information(kernel, X, y, search.free)
        return information + np.diag(precisions[search.free]), information

    found = search.maximise(objective, search.first, limits, curvatures(search.first)[0])
    return found, float(np.trace(np.linalg.solve(*curvatures(found.kernel))))


def _started(days: Array, y: Array, cycles: list[float]) -> Kernel:
    """Values are in units of the longest cycle, and of how far the target moves in one."""
    span = np.ptp(days) or 1.0
    unit = max(cycles, default=span / tuned.SERIES_PARTS)
    earlier = np.interp(days - unit, days, y)
    moves = float(np.mean((y - earlier)[days - unit >= days[0]] ** 2)) or float(y.var()) or 1.0
    swing = float(np.var(y - np.polynomial.Polynomial.fit(days, y, 1)(days))) or moves
    line, slope, walk, short, noise = moves * np.array(tuned.SERIES_SHARES)
    slow, long, brief, drift = unit * np.array(tuned.SERIES_LENGTHS)
    kernel = (
        Linear(Start(line / unit**2), float(days.mean()), [0])
        + Matern(slow, Start(slope * (slow / unit) ** 2 / 3), [0], nu=1.5)
        + Matern(long, Start(walk * long / unit / 2), [0], nu=0.5)
        + Matern(Start(brief), Start(short), [0], nu=0.5)
    )
    for period in cycles:
        season = Periodic(Start(tuned.SEASON_LENGTH), period, Start(swing / len(cycles)), [0])
        kernel += season * Matern(Start(drift), 1.0, [0], nu=1.5)
    return kernel + Noise(Start(noise))
