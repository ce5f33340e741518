"""The solvers for normal noise: which one serves, learning a stated kernel, and the posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from stickbreak.kernels.base import Kernel
from stickbreak.kernels.heuristics import Hints, spreads
from stickbreak.kernels.learning import Evidence, Limits, Optimum, Search, starting_points
from stickbreak.models.regression import dense, inducing, scoring, state_space
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression.inducing import Projected, Span
from stickbreak.models.regression.latent import Latent
from stickbreak.models.regression.relevance import Learned
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import HOST, Device
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import remembered

Solver = dense.Dense | state_space.StateSpace | dense.Vecchia | dense.Trended | Projected | Latent
SOLVERS = ["cholesky", "state-space", "vecchia", "inducing-points"]
MOST_DENSE_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Problem:
    """Rows in random order, and how to fit them."""

    X: Array
    y: Array
    tame: Array
    """A mask of the rows that are no gross outliers."""
    solver: str
    limits: Limits
    pool: Pool
    device: Device

    def at_rows(self, rows: Array) -> Self:
        return replace(self, X=self.X[rows], y=self.y[rows], tame=self.tame[rows])


@dataclass(eq=False)
class Solved:
    """A posterior: `function` if there is one, else what the rows give."""

    name: str
    kernel: Kernel
    X: Array
    y: Array
    noises: Array | None
    """Of each row, over the kernel's."""
    function: Projected | Latent | None = None
    evidence: float | None = None
    device: Device = HOST
    _cavity: Array | None = None

    @cached_property
    def solver(self) -> Solver:
        kernel, X, y, noises = self.kernel, self.X, self.y, self.noises
        if self.name == "vecchia" and isinstance(self.function, Projected):
            return dense.Trended(kernel, self.function.mean, X, y, noises)
        if self.function is not None:
            return self.function
        if self.name == "cholesky":
            return dense.Dense(kernel, self.device.put(X), y, noises)
        return (dense.Vecchia if self.name == "vecchia" else state_space.StateSpace)(
            kernel, X, y, noises
        )

    def log_evidence(self, pool: Pool) -> float:
        solver: Any = self.solver
        return solver.log_evidence(pool) if self.evidence is None else self.evidence

    def left_out(self, pool: Pool) -> Array:
        """The latent mean and variance of each of the first rows, without its own target."""
        if self._cavity is None:
            self._cavity = self._left_out(pool)
        return self._cavity

    def _left_out(self, pool: Pool) -> Array:
        solver, noises = self.solver, self.kernel.white * np.ones(len(self.y))
        noises *= 1 if self.noises is None else self.noises
        if isinstance(solver, dense.Dense):
            return solver.left_out(self.y, noises)
        some = slice(tuned.LEFT_OUT_ROWS[self.name])
        X, y, noises = self.X[some], self.y[some], noises[some]
        if isinstance(solver, Projected):
            return solver.left_out(X, y, lambda left: 1 / (noises + left), pool)
        return scoring.cavities(solver.predict(X, pool), y, 1 / noises)


def solve(
    problem: Problem,
    kernel: Kernel,
    learned: Learned | None = None,
    noises: Array | None = None,
    like: Solved | None = None,
) -> Solved:
    """A gross outlier has a noise as large as itself. `like` lends its solver and inducing rows.

    A learned `Tabular` kernel takes inducing rows unless they would leave much unexplained.
    """
    X, y, (n, width), device = problem.X, problem.y, problem.X.shape, problem.device
    if not problem.tame.all():
        noises = np.where(problem.tame, 1.0 if noises is None else noises, y**2 / kernel.white)
    asked = like.name if like else problem.solver
    name = choose_solver(asked, kernel, n, width, device)
    free = learned and asked == "auto" and n > tuned.EXACT_ROWS and device is HOST
    if not (free or name == "inducing-points" or (name == "vecchia" and learned)):
        return Solved(name, kernel, X, y, noises, device=device if name == "cholesky" else HOST)
    each = (kernel.white or 1e-10 * y.var()) * (np.ones(n) if noises is None else noises)
    if like and like.function:
        span = Span(kernel, like.function.rows)
    else:  # one pass over the rows affords more, which count where no exact solver does
        most = int(np.clip(np.sqrt(tuned.ONE_PASS_WORK / n), *tuned.ONE_PASS_RANGE))
        most = inducing.affordable(n) if name == "cholesky" else most
        span, unexplained = Span.chosen(kernel, X, 1 / each, most)
        name = "inducing-points" if free and unexplained < tuned.TOLERATED[name] else name
    if name == "cholesky":
        return Solved(name, kernel, X, y, noises)
    gram = inducing.gram_of(span, X, y, each, problem.pool)
    learned = None if name == "vecchia" else learned  # variances that suit a poor span would not do
    function, evidence = inducing.normal_posterior(span, gram, learned, problem.limits)
    if name == "inducing-points":
        return Solved(name, function.kernel, X, y, noises, function, evidence)
    return Solved(name, function.kernel, X, y, noises, function)


def choose_solver(asked: str, kernel: Kernel, n: int, width: int, device: Device = HOST) -> str:
    linear = state_space.applies(kernel, width)
    if asked == "auto":
        most = tuned.DENSE_ROWS if device is HOST else MOST_DENSE_ROWS
        return "state-space" if linear else "cholesky" if n <= most else "vecchia"
    if asked not in SOLVERS:
        raise ValueError(f"solver must be one of {['auto', *SOLVERS]}, got {asked!r}")
    if asked == "state-space" and not linear:
        raise ValueError('solver="state-space" needs one Matern kernel on one column')
    if asked == "cholesky" and n > MOST_DENSE_ROWS:
        raise ValueError(
            f'solver="cholesky" takes up to {MOST_DENSE_ROWS:,} rows, not {n:,}: use "auto"'
        )
    return asked


def learn(problem: Problem, kernel: Kernel) -> Optimum:
    """Optimise from long and short length scales on a few rows, then from the best on all of them.

    Only the last run uses the device.
    """
    X, y = problem.X[problem.tame], problem.y[problem.tame]
    limits, pool = problem.limits, problem.pool
    solver = choose_solver(problem.solver, kernel, len(problem.X), X.shape[1], problem.device)
    device = problem.device if solver == "cholesky" else HOST
    hints = Hints(X, y, spreads(X), float(np.mean(y**2)) or 1.0)
    search = Search(kernel.started(hints), hints.spreads)
    if not search.free.any():
        return Optimum(search.first, np.nan, 0, True)

    def information(start: Kernel, X: Array, y: Array, times: float = 1.0) -> Array | None:
        if search.free.sum() > tuned.INFORMED_VALUES:
            return None
        return times * remembered(lambda: dense.information(start, X, y, search.free))

    def exact(start: Kernel, X: Array, y: Array, limits: Limits) -> Optimum:
        if solver == "state-space":
            return search.maximise(state_space.StateSpace(start, X, y).evidence, start, limits)
        evidence = _kept(dense.evidence, X=X, y=y)
        return search.maximise(evidence, start, limits, information(start, X, y))

    count = tuned.STATE_SPACE_TRIAL_ROWS if solver == "state-space" else tuned.TRIAL_ROWS
    few = _trial_rows(hints, count)
    starts = starting_points(kernel, hints)
    found = Optimum(starts[0], np.nan, 0, False)
    if len(starts) > 1:
        loose = limits[0], tuned.TRIAL_TOL * limits[1]
        trials = [exact(start, X[few], y[few], loose) for start in starts]
        found = max(trials, key=lambda trial: trial.objective)
    if solver in ("cholesky", "state-space"):
        return exact(found.kernel, device.put(X), y, limits)
    for most in min(limits[0], tuned.FIRST_STEPS), limits[0]:  # neighbours follow the kernel
        model = dense.Vecchia(found.kernel, X, y)
        blocks = model.blocks(tuned.LEARNING_BLOCKS)
        used = sum(len(rows) - given for rows, given in blocks)
        evidence = _kept(model.evidence, blocks=blocks, pool=pool)
        curvature = information(found.kernel, X[few], y[few], used / len(few))
        found = search.maximise(evidence, found.kernel, (most, limits[1]), curvature)
    return found


def _kept(evidence: Callable[..., tuple[float, Array]], **data: Any) -> Evidence:
    """With each slow answer in the checkpoint, so that a resumed search retraces its steps free."""
    return lambda kernel: remembered(partial(evidence, kernel, **data))


def _trial_rows(hints: Hints, count: int) -> Array:
    """Scattered rows, which show the long scales, and a clump, which shows the short ones."""
    if len(hints.y) <= count:
        return np.arange(len(hints.y))
    parts = tuned.TRIAL_CLUMP
    scattered, rest = np.split(np.arange(len(hints.y)), [(parts - 1) * count // parts])
    distances = (((hints.X[rest] - hints.X[0]) / hints.spreads) ** 2).sum(axis=1)
    return np.append(scattered, rest[np.argsort(distances, kind="stable")[: count // parts]])
