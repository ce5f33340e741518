"""The stages of a variational HDP-HMM: search on stretches, choose the power, converge on all rows.

Within a state the model takes rows as independent, given their earlier values if it is
autoregressive. If neighbours in fact repeat each other, n rows hold the evidence of fewer. The
inflation is the long-run variance of the score function over its variance, as in the magnitude
adjustment of composite likelihoods. It is 1 where the model is right, and it sets the power.

States that overlap look like dependence too, and bands of a drift look like independence. So the
result is checked by how it predicts: against a fit at power 1, and against one autoregression.
"""

import logging
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from stickbreak.engine.ascent import converge
from stickbreak.engine.options import Variational
from stickbreak.engine.results import Run
from stickbreak.families.product import Joint
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.cavi import Posterior
from stickbreak.models.sequences.search import MOST_STATES, Search, start
from stickbreak.models.sequences.series import Series
from stickbreak.models.sequences.signals import Components, interpolated, resolution
from stickbreak.models.sequences.switching import can_regress, switching_score
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.checkpoints import remembered, so_far


def supported_power(
    posterior: Posterior, series: Series, labels: Array, rng: np.random.Generator
) -> float:
    """The power that the rows bear along a path through these states."""
    family = posterior.family
    lagged, sizes = (
        np.zeros(heuristics.LAGS + 1),
        np.bincount(labels, series.rows.read(slice(None))[1]),
    )
    for state in np.flatnonzero(sizes > heuristics.LAGS).tolist():
        own = series.subset(np.flatnonzero(labels == state))
        values, weights = own.rows.read(slice(None))
        # Two draws from a posterior differ in a random direction, whitened by the information.
        stats = posterior.stats[posterior.owners == state].sum(axis=0) / series.power
        drawn = family.draw(np.tile(stats, (heuristics.DIRECTIONS + 1, 1)), rng)
        scores = np.diff(family.log_likelihood(drawn, family.expand(values)), axis=0)
        lagged += _autocovariances(scores[:, weights > 0], own.starts[:-1].cumsum()[weights > 0])
    if lagged[0] == 0:
        return series.power
    inflation = 1 + 2 * max(lagged[1:].cumsum().max(), 0.0) / lagged[0]
    return heuristics.power_for(
        inflation, sizes.sum() * min(family.n_parameters, heuristics.DIRECTIONS)
    )


def _autocovariances(scores: Array, segments: Array) -> Array:
    """Sums of products of standardised `scores` (directions, rows) within segments, by lag."""
    # The least spread keeps the rounding error of a stuck sensor's scores from counting.
    spreads = scores.std(axis=1) + 1e-6
    scores = np.ascontiguousarray((scores.T - scores.mean(axis=1)) / spreads)
    n = len(scores)
    return np.array(
        [
            np.einsum("ij,ij->i", scores[lag:], scores[: n - lag])
            @ (segments[lag:] == segments[: n - lag])
            for lag in range(heuristics.LAGS + 1)
        ]
    )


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
    """Fit under the priors of `blank`. A `power` of None is chosen from the data."""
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

    if power is None:
        borne = _power(_first(blank, sample, None, rng), sample, rng)
        sample = sample.at_power(max(borne, heuristics.FIRST_POWER))
    search = Search(sample, rng)
    posterior = search.improved(_first(blank, sample, engine.init_clusters, rng), 0)
    for _ in range(6 if power is None else 0):
        # States that merge too soon look like dependence, which would lower the power further.
        borne = max(_power(posterior, sample, rng), sample.power / 2)
        if borne == sample.power or (borne < 1 and 0.97 < borne / sample.power < 1.1):
            break  # it comes from above, so stopping sooner would leave it too high
        log.info("trying power %.3g", borne)
        search = Search(sample := sample.at_power(borne), rng)
        posterior = search.improved(posterior.at_power(borne), 0)
    work = len(sample) * (blank.family.cost + 4 * blank.least + 40) * (len(posterior) + 8)
    posterior = search.improved(search.restarted(posterior, int(np.clip(1e8 // work, 1, 6))), 3)
    if power is None:
        posterior = _checked(blank, posterior, sample, rng)
        sample = sample.at_power(posterior.power)
    if len(sample) < len(series):
        posterior = _with_rare(posterior, series.at_power(sample.power), index, rng)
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


def _checked(
    blank: Posterior, found: Posterior, sample: Series, rng: np.random.Generator
) -> Posterior:
    """`found`, unless states at power 1 or else no states at all predict the rows better."""
    if not can_regress(found.family) or isinstance(found.family, Joint):
        return found
    values, whole = sample.rows.read(slice(None))[0], sample.at_power(1.0)
    values = Components.of(values, values.shape[1])(values)
    floors = np.array([resolution(y) ** 2 / heuristics.ROUNDING + 1e-8 for y in values.T])
    score = partial(
        switching_score, interpolated(values).T, ~np.isnan(values.T), floors, sample.starts
    )
    one, drawn = np.zeros((2, len(sample)), np.int64)
    best, alone = score(found.over(sample).best_path()), score(one)
    for more in heuristics.MORE_STATES if found.power < 1 else ():
        rival = start(blank, whole, min(len(found) + more, MOST_STATES), rng).settled(whole)
        # Given a drawn path, the rows of a true model are independent however its states overlap.
        rival.over(whole).drawn(drawn, rng)
        if (own := score(rival.over(whole).best_path())) < best - heuristics.FAR_BEHIND * len(one):
            break
        if own > max(best, alone) and supported_power(rival, whole, drawn, rng) == 1:
            return Search(whole, rng).improved(rival, 3)
    if len(found) == 1 or best > alone:
        return found
    found = blank.of_path(sample, one).settled(sample)
    sample = sample.at_power(_power(found, sample, rng))
    return found.at_power(sample.power).settled(sample)


def _power(posterior: Posterior, sample: Series, rng: np.random.Generator) -> float:
    borne = supported_power(posterior, sample, posterior.over(sample).best_path(), rng)
    return min(1.0, max(borne, heuristics.LEAST_EVIDENCE / len(sample)))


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
