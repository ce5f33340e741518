"""The stages of a variational HDP-HMM: choose the power, search on stretches, converge on all."""

import logging
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from stickbreak.engine.ascent import converge
from stickbreak.engine.options import Variational
from stickbreak.engine.results import Run
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.cavi import Posterior
from stickbreak.models.sequences.power import chosen
from stickbreak.models.sequences.search import MOST_STATES, Search, start
from stickbreak.models.sequences.series import Series
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.checkpoints import remembered, so_far

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Fit:
    """What an engine hands back."""

    posterior: Posterior
    run: Run
    found: dict[str, Any] = field(default_factory=dict)
    """What only a sampler of paths gives, under the names of the estimator's attributes."""
    labels: Array | None = None

    def at_limit(self, full: bool) -> "Fit":
        return replace(self, run=replace(self.run, stop_reason="state_limit")) if full else self


def optimum(
    engine: Variational,
    blank: Posterior,
    series: Series,
    power: float | None,
    rng: np.random.Generator,
) -> Fit:
    """Fit under the priors of `blank`, and from any states of it. A `power` of None is chosen."""
    found = remembered(lambda: _structure(engine, blank, series, power, rng), rng)
    fit = remembered(lambda: _converge(engine, found, series))
    so_far(fit.posterior)
    return fit


def _structure(
    engine: Variational,
    blank: Posterior,
    series: Series,
    power: float | None,
    rng: np.random.Generator,
) -> Posterior:
    size = heuristics.sample_size(blank.family.cost + 4 * blank.least)
    index = _stretches(len(series), size, rng)
    sample = series.subset(index).at_power(power or 1.0)
    if not engine.moves:
        return start(blank, sample, engine.init_clusters or heuristics.FIRST_STATES, rng)

    first = partial(_first, blank, count=engine.init_clusters, rng=rng)
    if len(blank):
        posterior = Search(sample, rng).improved(blank, 3)
    elif power is None and sample.rows.read(slice(None))[1].sum() > heuristics.LEAST_JUDGED:
        posterior = chosen(first, blank.family, sample, rng)
    else:
        search = Search(sample, rng)
        posterior = search.finished(search.improved(first(sample), 0))
    if len(sample) < len(series):
        posterior = _with_rare(posterior, series.at_power(posterior.power), index, rng)
    return posterior


def _first(
    blank: Posterior, sample: Series, count: int | None, rng: np.random.Generator
) -> Posterior:
    """The better of a start by position and a start by time."""
    count = min(count or max(1, min(heuristics.FIRST_STATES, len(sample) // 50)), MOST_STATES)
    rivals = (
        start(blank, sample, count, rng, by_time).settled(sample, 4) for by_time in (False, True)
    )
    so_far(best := max(rivals, key=lambda posterior: posterior.elbo))
    return best


def _stretches(n: int, size: int, rng: np.random.Generator) -> Array:
    """About `size` row numbers: a run from each of several equal parts."""
    if n <= size:
        return np.arange(n)
    part, length = n // heuristics.STRETCHES, size // heuristics.STRETCHES
    firsts = part * np.arange(heuristics.STRETCHES) + rng.integers(
        part - length + 1, size=heuristics.STRETCHES
    )
    return np.asarray((firsts[:, None] + np.arange(length)).ravel())


def _with_rare(
    posterior: Posterior, series: Series, index: Array, rng: np.random.Generator
) -> Posterior:
    """Search again with the windows that fit clearly worse than any already searched."""
    for _ in range(6):
        log.info("looking for rare states")
        fits = posterior.over(series).window_logs(heuristics.WINDOW)
        fits[-1] *= heuristics.WINDOW / (len(series) % heuristics.WINDOW or heuristics.WINDOW)
        searched = fits[
            np.bincount(index // heuristics.WINDOW, minlength=len(fits)) == heuristics.WINDOW
        ]
        worst, usual = np.quantile(searched, [0.01, 0.5])
        odd = np.setdiff1d(
            np.flatnonzero(fits < worst - (usual - worst)), index // heuristics.WINDOW
        )
        if not len(odd):
            break
        odd = rng.permutation(odd)[:100]
        added = (odd[:, None] * heuristics.WINDOW + np.arange(heuristics.WINDOW)).ravel()
        index, known = np.union1d(index, added[added < len(series)]), len(posterior.stats)
        posterior = Search(series.subset(index), rng).improved(posterior)
        if len(posterior.stats) <= known:
            break
    return posterior


def _converge(engine: Variational, posterior: Posterior, series: Series) -> Fit:
    series, enough = series.at_power(posterior.power), engine.tol * max(len(series), 1000)
    stage = "pass %(step)d over all rows: %(size)d states"
    return Fit(
        *converge(
            posterior, lambda now: now.cavi_step(series).learned(), engine.max_iter, enough, stage
        )
    )
