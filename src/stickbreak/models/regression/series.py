"""The default model of a target that has only a date to go by: a trend, and seasons that drift.

    slow trend + wandering slope + random walk + brief swings + seasons x slow decay + noise

Few cycles cannot tell these apart, so every value has a log-normal prior, as Corani, Benavoli and
Zaffalon (2021) found that forecasts need. They are learned from the latest years, since how a
series moved long ago says little of how it will, unless the older rows would then fit badly.
A level and noise stand in if their evidence is the greater.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stickbreak.kernels import Constant, Kernel, Matern, Noise, Periodic, Start
from stickbreak.kernels.base import Sum
from stickbreak.kernels.learning import Limits, Optimum, Search, log_values, with_log_values
from stickbreak.models.regression import dense, warps
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression.scoring import Working
from stickbreak.models.regression.warps import Warp
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import remembered


@dataclass(frozen=True, eq=False)
class Forecaster:
    warp: Warp
    optimum: Optimum
    spent: float
    """How many values in the kernel the rows have decided."""


def learn(
    X: Array, y: Array, cycles: list[float], plain: bool, limits: Limits, pool: Pool
) -> Forecaster:
    """For rows in random order, whose first column is days. `plain` rules out a warp."""
    latest = _latest(X[:, 0], cycles)
    found = warps.candidates(y) if not plain and y.min() >= 0 else [Warp()]
    found = [warp for warp in found if warp.shift == 0 or y.min() == 0]
    best = _best(X, y, latest, found, cycles, limits, pool)
    if len(latest) < len(y):
        z = best.warp(y)
        if dense.Dense(best.optimum.kernel, X, z - z.mean()).misfit > tuned.SERIES_MISFIT:
            return _best(X, y, np.arange(len(y))[: tuned.SERIES_ROWS], found, cycles, limits, pool)
    return best


def of_sites(X: Array, working: Working, cycles: list[float], limits: Limits) -> Optimum:
    """The kernel of the latent values, with no noise, from the sites that stand for counts."""
    rows = _latest(X[:, 0], cycles)
    z, noises = working.targets[rows], 1 / working.precisions[rows]
    found = _fitted(X[rows], z, Warp(), cycles, limits, noises).optimum
    assert isinstance(found.kernel, Sum)
    return replace(found, kernel=found.kernel.left)


def _latest(days: Array, cycles: list[float]) -> Array:
    """The rows to learn from, in the order of their dates."""
    latest = np.argsort(days, kind="stable")[-tuned.SERIES_ROWS :]
    recent = np.sum(days[latest] > days.max() - tuned.SERIES_DAYS)
    return latest[-max(recent, tuned.LEAST_SERIES_ROWS) :] if cycles else latest


def _best(
    X: Array,
    y: Array,
    rows: Array,
    found: list[Warp],
    cycles: list[float],
    limits: Limits,
    pool: Pool,
) -> Forecaster:
    """From these `rows`. The warps are compared on a few of them."""
    rows = rows[np.argsort(X[rows, 0], kind="stable")]
    X, y, few = X[rows], y[rows], np.sort(np.argsort(rows)[: tuned.TRIAL_ROWS])

    def score(fit: Forecaster) -> float:
        slopes = fit.warp.log_slopes(y[few]).sum() if fit.warp.power != 1 else 0.0
        return fit.optimum.objective + slopes - tuned.SERIES_WARP_COSTS[fit.warp.power]

    best = max(pool.map(lambda w: _fitted(X[few], y[few], w, cycles, limits), found), key=score)
    return best if len(few) == len(y) else _fitted(X, y, best.warp, cycles, limits)


def _fitted(
    X: Array, y: Array, warp: Warp, cycles: list[float], limits: Limits, noises: Array | None = None
) -> Forecaster:
    """The noise is learned, unless the `noises` of the rows are given."""
    z = warp(y) - np.average(warp(y), weights=None if noises is None else 1 / noises)
    search = Search(_started(X[:, 0], z, cycles, noises), np.ones(X.shape[1]))
    usual, free = log_values(search.first), search.free
    kinds = np.array([name for leaf in search.first.leaves() for name in leaf.learned])
    precisions = free / np.array([tuned.SERIES_PRIOR_SD[name] for name in kinds]) ** 2

    def objective(kernel: Kernel) -> tuple[float, Array]:
        value, gradient = remembered(partial(dense.evidence, kernel, X, z, noises=noises))
        offsets = log_values(kernel) - usual
        return value - 0.5 * precisions @ offsets**2, gradient - precisions * offsets

    def curvature(kernel: Kernel) -> Array:
        return dense.information(kernel, X, z, free, noises) + np.diag(precisions[free])

    found = search.maximise(objective, search.first, limits, curvature(search.first))
    noise = Noise((z.var() or 1.0) if noises is None else 1.0)
    level = (Constant(z.var() / len(z) or 1.0) + noise).settled(X.shape[1])
    if (still := dense.Dense(level, X, z, noises).log_evidence(Pool())) > found.objective:
        return Forecaster(warp, replace(found, kernel=level, objective=still), 1.0)
    doubts = np.zeros(len(free))
    doubts[free] = np.linalg.inv(curvature(found.kernel)).diagonal()
    # A variance takes its posterior mean, which is above its mode as far as it is in doubt.
    logs = log_values(found.kernel) + doubts / 2 * (kinds == "variance")
    found = replace(found, kernel=with_log_values(found.kernel, logs))
    return Forecaster(warp, found, float(free.sum() - precisions @ doubts))


def _started(days: Array, y: Array, cycles: list[float], noises: Array | None) -> Kernel:
    """Values are in units of the longest cycle, and of how far the target moves in one."""
    span = np.ptp(days) or 1.0
    unit = min(max(cycles), span / 2) if cycles else span / tuned.SERIES_PARTS
    earlier = np.interp(days - unit, days, y)
    moves = float(np.mean((y - earlier)[days - unit >= days[0]] ** 2)) or float(y.var()) or 1.0
    swing = float(np.var(y - np.polynomial.Polynomial.fit(days, y, 1)(days))) or moves
    if noises is not None:
        moves = max(moves - 2 * noises.mean(), tuned.LASTING * moves)
    trend, slope, walk, short, noise = moves * np.array(tuned.SERIES_SHARES)
    slowest, slow, long, brief, drift = unit * np.array(tuned.SERIES_LENGTHS)
    kernel = (
        Matern(slowest, Start(trend * (slowest / unit) ** 2 * 3 / 5), [0], nu=2.5)
        + Matern(slow, Start(slope * (slow / unit) ** 2 / 3), [0], nu=1.5)
        + Matern(long, Start(walk * long / unit / 2), [0], nu=0.5)
        + Matern(Start(brief), Start(short), [0], nu=0.5)
    )
    for period in cycles:
        season = Periodic(Start(tuned.SEASON_LENGTH), period, Start(swing / len(cycles)), [0])
        kernel += season * Matern(Start(drift), 1.0, [0], nu=0.5)
    return kernel + Noise(Start(noise) if noises is None else 1.0)
