"""The stages of a variational fit, and of EM (Dempster, Laird and Rubin, 1977).

A variational fit searches for components on a sample, chooses the power, adds rare components that
only all the rows can show, and converges on all the rows.

EM is coordinate ascent in the limit where the rows outweigh the prior, so it runs as that, with
every row counted many times over. What is left of the prior keeps covariances regular.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stickbreak.data.columns import independent_rows, repeats_by_chance
from stickbreak.data.rows import Rows
from stickbreak.engine import ascent
from stickbreak.engine.options import EM, Variational
from stickbreak.engine.results import Run
from stickbreak.families.base import Family
from stickbreak.families.copula import latent_family, latent_rows, observed_family
from stickbreak.models.mixture import heuristics
from stickbreak.models.mixture.births import Census, with_rare
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.heuristics import sample_size
from stickbreak.models.mixture.power import Tempering, is_whole
from stickbreak.models.mixture.predictive import Clustering, Result
from stickbreak.models.mixture.search import Search, start
from stickbreak.models.mixture.valleys import as_clusters
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.checkpoints import State, remembered, so_far
from stickbreak.processes.partitions import FiniteDirichlet

log = logging.getLogger(__name__)

_MOST_NUMBERS = 4_000_000  # in a sample


@dataclass(frozen=True, eq=False)
class Optimum:
    posterior: Posterior
    peaks: Array
    """For each component, the one that stands for its cluster."""
    power: float
    run: Run
    sample: Rows | None = None


def fit_variational(
    engine: Variational, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
) -> Result:
    """Fit under the priors of `blank`. A `power` of None is chosen from the data."""
    fit = optimum(engine, blank, rows, power, rng)
    log.info("labelling the rows")
    clustering = Clustering.of(fit.posterior, fit.peaks, rows.at_power(fit.power))
    return Result(clustering, fit.posterior.allocation, fit.power, fit.run, sample=fit.sample)


def optimum(
    engine: Variational, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
) -> Optimum:
    return remembered(lambda: _optimum(engine, blank, rows, power, rng), rng)


def _optimum(
    engine: Variational, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
) -> Optimum:
    size = max(sample_size(blank.family), 10 * (engine.init_clusters or 0))
    size = len(rows) if size < len(rows) < heuristics.WHOLE_TABLE * size else size
    if not engine.moves:
        sample = _sample(rows, size, power, rng)
        posterior = start(blank, sample, _first_count(engine, blank, sample), rng)
        rows = sample if len(rows) <= size else rows.at_power(power or 1.0)
        return converge(
            posterior.scaled(rows.power / sample.power), rows, engine.max_iter, engine.tol
        )

    chosen = power is None
    found = structure(engine, blank, rows, size, power, rng)
    if chosen:
        so_far(found)  # on whose sample an interrupted fit can join its components
    sample, posterior, power = found.sample, found.posterior, found.power
    if len(rows) <= found.size:
        rows = sample
    else:
        rows = rows.at_power(power)
        quota = heuristics.QUOTA if chosen else max(2000, 100_000 // len(posterior))
        posterior = posterior.scaled(power / sample.power)
        detail = power > sample.power
        extend = partial(_extend, posterior, rows, quota, detail, rng)
        posterior, sample = remembered(extend, rng, rows.pool)
    result = replace(converge(posterior, rows, engine.max_iter, engine.tol), sample=sample)
    if not chosen:
        return result
    posterior, peaks = as_clusters(result.posterior, sample, found.independent)
    return replace(result, posterior=posterior, peaks=peaks)


@dataclass(frozen=True, eq=False)
class Structure:
    """The optimum on a sample of up to `size` rows, at the sample's power."""

    sample: Rows
    posterior: Posterior
    size: int
    power: float
    """For all the rows."""
    independent: float
    """The number of rows that all count for, without their copies."""


def structure(
    engine: Variational,
    blank: Posterior,
    rows: Rows,
    size: int,
    power: float | None,
    rng: np.random.Generator,
) -> Structure:
    """Search on a sample of `size` rows, or of more if it is crowded. The sample is warped once."""

    def step(compute: Callable[[], State]) -> State:
        return remembered(compute, rng, rows.pool)

    family, sample = blank.family, _sample(rows, size, power, rng)
    blank, search = (
        replace(blank, family=latent_family(family)),
        Search(latent_rows(family, sample), rng),
    )
    count, full = _first_count(engine, blank, sample), sample.power / _highest(rows, size)
    tempering = Tempering(search, blank, count, full * rows.count)
    if power is None and (merged := step(tempering.foregone)):
        posterior, own, whole = merged, tempering.cautious, False
    else:
        posterior = step(lambda: search.explore(blank, count))
        while len(rows) > size and _is_crowded(search, posterior, size, power):
            size, previous = 4 * size, sample.power
            sample = _sample(rows, size, power, rng)
            search = Search(latent_rows(family, sample), rng)
            posterior = step(partial(search.roughly, posterior.scaled(sample.power / previous)))
            tempering = replace(tempering, full=search)
        own, whole = sample.power, True
        if power is None:
            posterior, own, whole = step(partial(tempering.chosen, posterior))
    if whole:  # pieces would gain nothing from being placed better
        posterior = step(lambda: search.thoroughly(posterior, perturbs=power is not None))
    posterior = replace(posterior, family=observed_family(family, posterior.family))
    power = power or (full if whole else own)
    return Structure(sample.at_power(own), posterior, size, power, tempering.n)


def _first_count(engine: Variational, blank: Posterior, sample: Rows) -> int:
    count = engine.init_clusters or max(1, min(heuristics.FIRST_CLUSTERS, len(sample) // 4))
    return int(min(count, blank.allocation.most))


def converge(posterior: Posterior, rows: Rows, max_iter: int, tol: float) -> Optimum:
    """Pass over all the rows until the ELBO gains less than `tol` for each."""
    posterior, run = ascent.converge(
        posterior,
        lambda state: state.stepped(rows),
        max_iter,
        tol * max(rows.count * rows.power, 100),
        "pass %(step)d over all rows: %(size)d components",
    )
    return Optimum(posterior, np.arange(len(posterior)), rows.power, run)


def _highest(rows: Rows, size: int) -> float:
    return rows.power * min(1.0, size / len(rows))


def _sample(rows: Rows, size: int, power: float | None, rng: np.random.Generator) -> Rows:
    """A uniform sample, at a power that lets no drawn row count for more than itself.

    If the power is to be chosen, neither do the copies of a row.
    """
    sample, highest = rows.sample(size, rng), _highest(rows, size)
    values, weights = sample.read(slice(None))
    if power is None and not repeats_by_chance(values):
        level = independent_rows(values, weights) / sample.count
        highest = level if level < heuristics.FEW_COPIES * highest else highest
    return sample.at_power(min(power or 1.0, highest))


def _is_crowded(search: Search, posterior: Posterior, size: int, power: float | None) -> bool:
    """Whether a larger sample is likely to show more clusters that would be kept."""
    if (
        size >= heuristics.ROWS_PER_CLUSTER * len(posterior)
        or search.rows.values.size > _MOST_NUMBERS / 4
    ):
        return False
    return is_whole(posterior, search) if power is None else search.rows.power < power


def _extend(
    posterior: Posterior, rows: Rows, quota: int, detail: bool, rng: np.random.Generator
) -> tuple[Posterior, Rows]:
    """Add what only all the rows can show. Also returns a sample that holds every component."""
    log.info("looking for rare clusters")
    taken: list[Census] = []

    def odd(posterior: Posterior) -> Rows:
        taken[:] = [Census.take(posterior, rows, quota, rng)]
        return taken[0].odd

    posterior, born = with_rare(posterior, odd, rng)
    census = taken[0]
    if detail or born:
        posterior = Search(census.levelled(), rng).roughly(posterior)
        posterior = posterior.settled(census.sample, 3)
    return posterior, census.sample


WEIGHT = 1e5


def fit_em(
    engine: EM, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
) -> Result:
    if not isinstance(blank.allocation.law, FiniteDirichlet) or (power or 1) != 1:
        raise ValueError("EM fits a FiniteMixture, and takes no power")
    blank, rows = replace(blank, family=blank.family.plain()), rows.at_power(WEIGHT)
    size = sample_size(blank.family)
    sample, count = rows.sample(size, rng), int(blank.allocation.most)
    # Each start settles under the prior first, which steers it clear of collapsed components.
    plain = sample.at_power(1.0)
    starts = [
        start(blank, plain, count, rng, -(i % 2 == 0)).cavi_step(plain).cavi_step(plain)
        for i in range(engine.n_init)
    ]
    fits = [fit.scaled(WEIGHT).settled(sample, 10) for fit in starts]
    best = max(fits, key=lambda fit: (not _too_few(fit.family, fit.counts).any(), fit.elbo))
    fit = converge(best, sample if len(rows) <= size else rows, engine.max_iter, engine.tol)
    clustering = Clustering.of(fit.posterior, np.arange(len(fit.posterior)), rows)
    run = replace(fit.run, trace=fit.run.trace / WEIGHT)
    return Result(clustering, blank.allocation, 1.0, run, sample=sample)


def _too_few(family: Family, counts: Array) -> Array:
    """Which components have so few rows that they could fit them exactly."""
    return counts / WEIGHT <= max(2 * family.n_parameters / family.n_columns - 1, 4)


def bic(result: Result, rows: Rows, n_components: int) -> float:
    """Twice the negative log-likelihood, plus the parameters times log n. Lower is better.

    The likelihood of a component of too few rows is unbounded, so its predictive stands in.
    """
    predictor = result.clustering.predictor
    few = _too_few(predictor.family, predictor.stats[:, :1]) & (n_components > 1)
    predictor = replace(predictor, stats=predictor.stats / np.where(few, WEIGHT, 1.0))
    log_likelihood = rows.count * np.average(predictor.log_density(rows), weights=rows.weights)
    parameters = n_components * (predictor.family.n_parameters + 1) - 1
    return float(parameters * math.log(rows.count) - 2 * log_likelihood)
