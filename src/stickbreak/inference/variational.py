"""Variational inference for mixtures: search on samples, then converge on all the rows."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stickbreak.archive import stored
from stickbreak.checkpoints import State, loop, remembered, so_far
from stickbreak.data.rows import Rows
from stickbreak.families.base import Family
from stickbreak.inference.pieces import as_clusters
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.power import Rung, choose_power, from_below
from stickbreak.inference.prediction import Clustering
from stickbreak.inference.rare import Census, with_births
from stickbreak.inference.result import Result
from stickbreak.inference.search import Search, start
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.limits import check_start

log = logging.getLogger(__name__)

_FIRST_CLUSTERS = 20
_ROWS_PER_CLUSTER = 60  # a sample with fewer is too small to trust
_MOST_NUMBERS = 4_000_000  # in a sample


@dataclass(frozen=True, eq=False)
class Optimum:
    posterior: Posterior
    peaks: Array
    """For each component, the one that stands for its cluster."""
    power: float
    trace: list[float]
    n_iter: int
    stop_reason: str


@stored("Variational")
@dataclass(frozen=True)
class Variational:
    """Mean-field variational inference with split, merge and delete moves.

    Parameters
    ----------
    max_iter : int
        The most passes over all the rows, once the moves are done.
    tol : float
        Stop when a pass raises the bound by less than this per row. With 0, run `max_iter`.
    moves : bool
        Whether to search for the number of clusters. If not, there are at most `init_clusters`,
        and `power="auto"` means 1.
    init_clusters : int, optional
        The number of clusters to start from; about 20 if left out.
    """

    max_iter: int = 1000
    tol: float = 1e-6
    moves: bool = True
    init_clusters: int | None = None

    def check(self) -> None:
        whole("max_iter", self.max_iter)
        if self.tol != 0:
            positive("tol", self.tol)
        check_start(self.init_clusters)

    def run(
        self, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
    ) -> Result:
        """Fit under the priors of `blank`. A `power` of None is chosen from the data."""
        fit = self.optimum(blank, rows, power, rng)
        log.info("labelling the rows")
        clustering = Clustering.of(fit.posterior, fit.peaks, rows.at_power(fit.power))
        found = fit.power, np.array(fit.trace), fit.n_iter, fit.stop_reason
        return Result(clustering, fit.posterior.allocation, *found)

    def optimum(
        self, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
    ) -> Optimum:
        return remembered(lambda: self._optimum(blank, rows, power, rng), rng)

    def _optimum(
        self, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
    ) -> Optimum:
        size = max(sample_size(blank.family), 10 * (self.init_clusters or 0))
        size = len(rows) if size < len(rows) < 1.3 * size else size
        if not self.moves:
            sample = _sample(rows, size, power, rng)
            posterior = start(blank, sample, self._first_count(blank, sample), rng)
            rows = sample if len(rows) <= size else rows.at_power(power or 1.0)
            return self._converge(posterior.scaled(rows.power / sample.power), rows, [])

        chosen = power is None
        search, posterior, power, size = self.structure(blank, rows, size, power, rng)
        sample = search.rows
        if len(rows) <= size:
            result = self._converge(posterior, sample, search.trace)
        else:
            rows = rows.at_power(power)
            quota = 1000 if chosen else max(2000, 100_000 // len(posterior))
            posterior = posterior.scaled(power / sample.power)
            detail = power > sample.power
            extend = partial(_extend, posterior, rows, quota, detail, rng)
            posterior, sample = remembered(extend, rng, rows.pool)
            result = self._converge(posterior, rows, [])
        if not chosen:
            return result
        posterior, peaks = as_clusters(result.posterior, sample)
        return replace(result, posterior=posterior, peaks=peaks)

    def structure(
        self, blank: Posterior, rows: Rows, size: int, power: float | None, rng: np.random.Generator
    ) -> tuple[Search, Posterior, float, int]:
        """The search on a sample of `size` rows and its optimum, then the power and size used."""

        def step(compute: Callable[[], State]) -> State:
            return remembered(compute, rng, rows.pool)

        search = Search(_sample(rows, size, power, rng), rng)
        count = self._first_count(blank, search.rows)
        if power is None and (low := step(lambda: from_below(search, blank, count))):
            (search, posterior), power = low, low[0].rows.power
        else:
            posterior = step(lambda: search.explore(blank, count))
        while len(rows) > size and _is_crowded(search, posterior, size, power):
            size *= 4
            search, previous = Search(_sample(rows, size, power, rng), rng), search.rows
            posterior = posterior.scaled(search.rows.power / previous.power)
            posterior = step(partial(search.roughly, posterior))
        if power is None:
            rung, power = step(lambda: choose_power(Rung.at(search, posterior)))
            search, posterior = rung.search, rung.posterior
        posterior, trace = step(lambda: (search.thoroughly(posterior), search.trace))
        return replace(search, trace=trace), posterior, power, size

    def _first_count(self, blank: Posterior, sample: Rows) -> int:
        count = self.init_clusters or max(1, min(_FIRST_CLUSTERS, len(sample) // 4))
        return int(min(count, blank.allocation.most))

    def _converge(self, posterior: Posterior, rows: Rows, trace: list[float]) -> Optimum:
        return converge(posterior, rows, self.max_iter, self.tol, trace)


def converge(
    posterior: Posterior, rows: Rows, max_iter: int, tol: float, trace: list[float]
) -> Optimum:
    """Sweep all the rows until the bound gains less than `tol` for each."""
    enough, previous = tol * max(rows.count * rows.power, 100), -np.inf
    n_iter, converged = 0, False
    with loop() as passes:
        state = passes.resume((posterior, n_iter, converged, previous, trace))
        posterior, n_iter, converged, previous, trace = state
        while n_iter < max_iter and not converged:
            so_far(posterior)
            posterior, n_iter = posterior.swept(rows).learned(), n_iter + 1
            log.info("pass %d over all rows: %d components", n_iter, len(posterior))
            converged = tol > 0 and posterior.bound - previous < enough
            trace.append(previous := posterior.bound)
            passes.keep((posterior, n_iter, converged, previous, trace))
    so_far(posterior)
    reason = "converged" if converged else "max_iter"
    return Optimum(posterior, np.arange(len(posterior)), rows.power, trace, n_iter, reason)


def sample_size(family: Family) -> int:
    """How many rows to search on at first."""
    return int(np.clip(600_000 // (family.cost + 14), 4000, 10_000))


def _sample(rows: Rows, size: int, power: float | None, rng: np.random.Generator) -> Rows:
    """A uniform sample, at a power that lets no drawn row count for more than itself."""
    highest = rows.power * min(1.0, size / len(rows))
    return rows.sample(size, rng).at_power(min(power or 1.0, highest))


def _is_crowded(search: Search, posterior: Posterior, size: int, power: float | None) -> bool:
    """Whether a larger sample is likely to show more clusters that would be kept."""
    if size >= _ROWS_PER_CLUSTER * len(posterior) or search.rows.values.size > _MOST_NUMBERS / 4:
        return False
    return Rung.at(search, posterior).whole if power is None else search.rows.power < power


def _extend(
    posterior: Posterior, rows: Rows, quota: int, detail: bool, rng: np.random.Generator
) -> tuple[Posterior, Rows]:
    """Add what only all the rows can show. Also returns a sample that holds every component."""
    log.info("looking for rare clusters")
    for _ in range(6):
        census = Census.take(posterior, rows, quota, rng)
        known, posterior = len(posterior), with_births(posterior, census.odd, rng)
        if len(posterior) == known:
            break
        detail = True
    if detail:
        posterior = Search(census.levelled(), rng).roughly(posterior)
        posterior = posterior.settled(census.sample, 6)
    return posterior, census.sample
