"""A regression with nothing stated: the likelihood, kernel and solver that the rows call for.

1. Additive models of each warp of the target, and of counts, are compared by how well they predict
   rows that are left out.
2. The kernel is learned: `Tabular` for several columns, a Matern for one, and `series` for a date.
3. The posterior is found, again with less weight on far rows if the noise has heavy tails.
4. The errors of rows left out give the `Scatter`, and so the intervals.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from stickbreak.kernels import Kernel, Matern, Noise, Start
from stickbreak.kernels.learning import Optimum
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression import latent, relevance, scoring, series, solvers, warps
from stickbreak.models.regression.additive import Layout
from stickbreak.models.regression.approximations import expectation_propagation
from stickbreak.models.regression.counts import CountScatter
from stickbreak.models.regression.inducing import Projected
from stickbreak.models.regression.noise import Scatter
from stickbreak.models.regression.relevance import Learned, Pilot, Pilots
from stickbreak.models.regression.scoring import Working
from stickbreak.models.regression.sites import Counts, tail_noises
from stickbreak.models.regression.solvers import Problem, Solved
from stickbreak.models.regression.warps import Warp
from stickbreak.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Chosen:
    solved: Solved
    mean: float
    scatter: Scatter | CountScatter | None
    n_iter: int
    converged: bool


class _Found(NamedTuple):
    kernel: Kernel
    learned: Learned | None
    spent: float
    """How many of its values the rows have decided."""
    n_iter: int
    converged: bool

    @classmethod
    def of(cls, optimum: Optimum, spent: float) -> Self:
        return cls(optimum.kernel, None, spent, optimum.n_iter, optimum.converged)


def fit(problem: Problem, layout: Layout, plain: bool) -> Chosen:
    """`plain` keeps to normal noise of one variance."""
    X, y = problem.X[problem.tame], problem.y[problem.tame]
    pilots = Pilots(X, layout, problem.limits, problem.pool)
    dated, countable = _is_series(problem, layout), not plain and _could_be_counts(y)
    if countable or not dated:
        warp, pilot, score = _warp(pilots, y, [Warp()] if plain else warps.candidates(y))
    if countable and problem.solver == "auto":
        counted, working = pilots.latent(Counts.of(y))
        if working.logs[: tuned.SCORED_ROWS].sum() > score:
            return _counts(problem, X, y, counted, working, layout)
    if dated:
        trend = series.learn(X, y, layout.cycles[0], plain, problem.limits, problem.pool)
        warp = trend.warp
    z = warp(y)
    mean, sd = float(z.mean()), float(z.std())
    problem = replace(problem, y=warp(problem.y) - mean)
    if dated:
        found = _Found.of(trend.optimum, trend.spent)
    else:
        found = _kernel(problem, layout, pilot, sd, not plain)
    solved = solvers.solve(problem, found.kernel, found.learned)
    narrow = X.shape[1] <= tuned.SMOOTHER_COLUMNS
    if found.learned and solved.name == "vecchia" and len(y) > tuned.DENSE_ROWS and narrow:
        found, solved = _smoother(problem, found, solved)
    if plain:
        return Chosen(solved, mean, None, found.n_iter, found.converged)
    tied = np.unique(y, return_counts=True)[1].max() > tuned.TIED_SHARE * len(y)
    final = solved if tied else _weighed(problem, found.kernel, found.learned, solved)
    spent, direct = found.spent + (warp.power != 1), warp.power == 1 and final is solved
    scatter = _scatter(problem, layout, final, mean, spent)
    scatter = replace(scatter, warp=warp, bounds=warps.bounds_of(y), direct=direct)
    if warp.power != 1:  # over time, a target may well outgrow all that it has been
        high = np.quantile(z, tuned.HIGH) if X.shape[1] > 1 and not layout.cycles else np.inf
        ceiling = z.max() + sd * (tuned.DATED_HEADROOM if layout.cycles else tuned.HEADROOM)
        scatter = replace(scatter, caution=np.array([high, tuned.SLACK * sd**2, ceiling]))
    return Chosen(final, mean, scatter, found.n_iter, found.converged)


def _scatter(
    problem: Problem, layout: Layout, solved: Solved, mean: float, spent: float
) -> Scatter:
    cavity = solved.left_out(problem.pool)
    some = slice(min(len(cavity[0]), tuned.SCATTER_ROWS))
    errors, cavity = solved.y[some] - cavity[0, some], cavity[:, some] + np.array([[mean], [0]])
    freedom, noise = (problem.tame.sum(), spent), solved.kernel.white
    return Scatter.learn(solved.X[some], layout, errors, cavity, noise, freedom, problem.tame[some])


def _smoother(problem: Problem, found: _Found, solved: Solved) -> tuple[_Found, Solved]:
    """One Matern instead, if it predicts rows left out better.

    The Vecchia solver serves where short scales matter, and this kernel is learned at those.
    """

    def error(each: Solved) -> float:
        means = each.left_out(problem.pool)[0]
        return float(np.mean((each.y[: len(means)] - means)[problem.tame[: len(means)]] ** 2))

    other = _Found.of(solvers.learn(problem, Matern() + Noise()), problem.X.shape[1] + 2.0)
    again = solvers.solve(problem, other.kernel)
    return (other, again) if error(again) < error(solved) else (found, solved)


def _weighed(problem: Problem, kernel: Kernel, learned: Learned | None, solved: Solved) -> Solved:
    """With less weight on far rows, if that clearly predicts the others better.

    In real tables a far row is as often a rare case, from which the next one must be predicted.
    """
    cavity = solved.left_out(problem.pool)
    if len(cavity[0]) < len(problem.y):
        return solved
    errors = problem.y - cavity[0]
    noises = tail_noises(errors, cavity[1], kernel.white, problem.tame)
    if noises[problem.tame].max() < tuned.FAR_NOISE:
        return solved
    again = solvers.solve(problem, kernel, learned, noises, solved)
    other = again.left_out(problem.pool)
    gains = np.abs(errors) - np.abs(problem.y - other[0])
    better = gains.sum() > tuned.WEIGHING_SIGMAS * np.linalg.norm(gains)
    return again if better else solved


def _warp(pilots: Pilots, y: Array, candidates: list[Warp]) -> tuple[Warp, Pilot, float]:
    """The best, its additive model, and the log chance that it gives to rows left out."""
    zs, some = [warp(y) for warp in candidates], slice(tuned.SCORED_ROWS)
    found, scores = pilots.normal([(z - z.mean()) / z.std() for z in zs]), []
    gains = []
    for warp, z, pilot in zip(candidates, zs, found, strict=True):
        marginals = pilot.weights.marginals(pilot.design[some])
        noise = np.exp(pilot.weights.log_noise)
        means, variances = scoring.cavities(marginals, (z[some] - z.mean()) / z.std(), 1 / noise)
        means, sds = z.mean() + z.std() * means, z.std() * np.sqrt(variances + noise)
        score = warps.log_chances(warp, y[some], means, sds).sum()
        if not _could_be_counts(y):  # `Scatter` will learn the skew of the errors
            gains.append(warps.skew_gain((z[some] - means) / sds))
            score += min(gains[0], gains[-1])  # no warp gains by a skew of its own making
        scores.append(score - tuned.WARP_GAIN * (warp.power != 1))
    best = int(np.argmax(scores))
    return candidates[best], found[best], scores[best]


def _could_be_counts(y: Array) -> bool:
    small = y.min() >= 0 and np.quantile(y, 0.1) <= tuned.SMALL_COUNT and y.max() < 1e6
    return bool(small and len(y) <= latent.MOST_ROWS and warps.is_whole(y))


def _counts(
    problem: Problem, X: Array, y: Array, pilot: Pilot, working: Working, layout: Layout
) -> Chosen:
    limits, pool = problem.limits, problem.pool
    sites = replace(working.sites, y=y)
    working = pilot.working(X, sites)
    summit: Optimum | scoring.Summit
    if _is_series(problem, layout):
        summit = series.of_sites(X, working, layout.cycles[0], limits)
        found = latent.posterior(summit.kernel, X, working.sites, expectation_propagation, pool)
    else:
        learned = relevance.learn(X, sites, pilot, layout, limits, pool)
        found = latent.tabular_posterior(learned, X, working, expectation_propagation, limits, pool)
        summit = learned.summit
    some, mean = slice(tuned.SCATTER_ROWS), float(np.log(y.mean()))
    cavity = latent.left_out(found, X[some], pool) + np.array([[mean], [0]])
    scatter = CountScatter.learn(y[some], cavity, bool(layout.cycles))
    name = "inducing-points" if isinstance(found.function, Projected) else "cholesky"
    solved = Solved(
        name, found.function.kernel, X[:0], y[:0], None, found.function, found.fit.log_evidence
    )
    return Chosen(solved, mean, scatter, summit.n_iter, summit.converged)


def _is_series(problem: Problem, layout: Layout) -> bool:
    """Whether the only column is a date, and the rows are few enough for the exact solver."""
    (n, width), cycles = problem.X.shape, layout.cycles.get(0)
    exact = problem.solver in ("auto", "cholesky") and n <= tuned.DENSE_ROWS
    alone = cycles is not None and width == 1 + 2 * len(cycles)
    return exact and alone and bool(np.ptp(problem.X[problem.tame, 0]))


def _kernel(problem: Problem, layout: Layout, pilot: Pilot, sd: float, robust: bool) -> _Found:
    X, z = problem.X[problem.tame], problem.y[problem.tame]
    if X.shape[1] == 1 or problem.solver == "state-space":
        return _of_one_column(problem, sd**2, float(np.exp(pilot.weights.log_noise)))
    learned = relevance.learn(X, z / sd, pilot, layout, problem.limits, problem.pool, robust)
    kernel, summit = learned.kernel.rescaled(sd, sd) + Noise(sd**2 * learned.noise), learned.summit
    return _Found(kernel, learned, learned.spent, summit.n_iter, summit.converged)


def _of_one_column(problem: Problem, variance: float, rest: float) -> _Found:
    """One Matern, or two if a very short one has missed a slow curve that leaves the share `rest`.

    Rows that nearly repeat make it that short, and it would know nothing between them.
    """
    one = solvers.learn(problem, Matern() + Noise())
    (fast, noise), spread = one.kernel.leaves(), float(problem.X.std())
    assert isinstance(fast, Matern)
    short = float(np.min(fast.length_scale))
    exact = problem.solver == "auto" and len(problem.y) <= tuned.DENSE_ROWS
    if exact and short < tuned.SHORT_SCALE * spread and rest < tuned.SLOW_CURVE_LEAVES:
        slow = Matern(Start(spread), Start(variance))
        kernel = slow + Matern(Start(short), Start(rest * variance)) + Noise(Start(noise.white))
        two = solvers.learn(problem, kernel)
        if two.objective > one.objective + tuned.SECOND_SCALE_GAIN:
            return _Found.of(two, 5.0)
    return _Found.of(one, 3.0)
