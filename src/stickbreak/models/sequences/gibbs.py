"""Blocked Gibbs sampling for the sticky HDP-HMM (Fox, Sudderth, Jordan and Willsky, 2011).

In the weak limit of finitely many states, a sweep draws the tables, the hyperparameters, the
transitions and the emissions, and then whole paths by forward filtering and backward sampling.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from stickbreak.engine.chains import Recorder, draws_of, run_chains
from stickbreak.engine.consensus import consensus
from stickbreak.engine.options import Gibbs, Variational
from stickbreak.engine.results import Run
from stickbreak.families.base import Family
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.cavi import MOST_WITHIN, Posterior
from stickbreak.models.sequences.messages import Chain
from stickbreak.models.sequences.passes import Emissions, Pass
from stickbreak.models.sequences.search import start
from stickbreak.models.sequences.series import Series
from stickbreak.models.sequences.shapes import mixed_if_better, tempered_to_whole
from stickbreak.models.sequences.sticky import Sticky
from stickbreak.models.sequences.variational import Fit, optimum
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_dirichlet
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import offers, remembered, so_far

log = logging.getLogger(__name__)

_TURN_ROWS = 100_000  # chains stop this often, for progress and for Ctrl-C
_LEAST_LIMIT = 20  # states in the weak limit
_MOST_PATHS = 250  # kept from each chain


class PathChain(Protocol):
    @property
    def labels(self) -> Array: ...

    def step(self, annealing: float) -> dict[str, float]:
        """One sweep, and its label-free quantities. `annealing` rises to 1 during the warm-up."""


class _Record(Recorder[PathChain]):
    """Also keeps some paths, and counts the changes of state at each row."""

    def __init__(self, chain: PathChain, engine: Gibbs, series: Series) -> None:
        super().__init__(chain, engine.n_warmup, engine.n_draws)
        self.paths: list[Array] = []
        self.changes = np.zeros(len(series))
        self.every = -(-engine.n_draws // min(engine.partitions_allowed(len(series)), _MOST_PATHS))

    def advance(self, draw: int, most: int) -> dict[str, Any]:
        measures = self.chain.step(min(1.0, 1.25 * self.done / self.n_warmup) if draw < 0 else 1.0)
        if draw >= 0:
            labels = self.chain.labels
            self.changes[1:] += labels[1:] != labels[:-1]
            if draw % self.every == 0:
                self.paths.append((np.cumsum(np.bincount(labels) > 0) - 1).astype(np.int16)[labels])
        return measures


def sample(
    engine: Gibbs,
    chains: Sequence[PathChain],
    priors: Posterior,
    series: Series,
    pool: Pool,
    rng: np.random.Generator,
    *shared: Any,
) -> Fit:
    """Run `chains` as `run_chains` does. The fit is held to the consensus of their paths."""
    records = [_Record(chain, engine, series) for chain in chains]
    total, turn = engine.n_warmup + engine.n_draws, int(np.clip(_TURN_ROWS // len(series), 1, 20))
    records = run_chains(records, total, turn, pool, *shared)

    log.info("summarising the draws")
    run = Run.of_chains(draws := draws_of(records), total)
    counts = np.bincount(draws["n_clusters"].ravel())
    changes = sum(record.changes for record in records) * ~series.starts[:-1] / counts.sum()
    found = run.sampled | {
        "n_states_posterior_": {
            k: n / int(counts.sum()) for k, n in enumerate(counts.tolist()) if n
        },
        "change_probabilities_": changes,
    }
    labels = consensus(np.concatenate([record.paths for record in records]), rng)
    labels = _without_specks(labels, int(np.median(draws["n_clusters"])))
    return Fit(priors.held_to(series, labels, rng), run, found, labels)


def _without_specks(labels: Array, count: int) -> Array:
    """The `count` largest states, numbered afresh. The others' rows go to the state before them.

    A consensus knows nothing of time, and gives doubtful rows at changes labels of their own.
    """
    kept = np.isin(labels, np.argsort(-np.bincount(labels), kind="stable")[:count])
    sources = np.maximum.accumulate(np.where(kept, np.arange(len(labels)), kept.argmax()))
    return np.unique(labels[sources], return_inverse=True)[1]


QUICK = Variational(max_iter=10, tol=1e-4)


@dataclass(eq=False)
class Blocked:
    """One chain. Each state has the same number of components, under Dirichlet(1 / that)."""

    family: Family
    sticky: Sticky
    least: int
    series: Series
    stats: Array
    counts: Array
    labels: Array
    rng: np.random.Generator

    @classmethod
    def at(cls, posterior: Posterior, series: Series, limit: int, rng: np.random.Generator) -> Self:
        """Started from the best path of `posterior`, with room for `limit` states."""
        owners, n = posterior.owners, len(posterior)
        within = MOST_WITHIN if posterior.mixture else 1
        stats = np.zeros((limit * within, posterior.family.width))
        places = np.arange(len(owners)) - np.searchsorted(owners, owners)
        np.add.at(stats, owners * within + places % within, posterior.stats)
        counts = np.zeros((limit + 1, limit))
        counts[:n, :n], counts[-1, :n] = np.round(posterior.counts[:-1]), 1.0
        sticky = replace(posterior.sticky, weights=np.full(limit, 1 / limit))
        labels = np.zeros(len(series), np.int64)
        return cls(posterior.family, sticky, posterior.least, series, stats, counts, labels, rng)

    def step(self, annealing: float = 1.0) -> dict[str, float]:
        rng, limit = self.rng, self.counts.shape[1]
        self.sticky = sticky = self.sticky.redraw(self.counts, rng)
        sizes = self.stats[:, 0].reshape(limit, -1) / self.series.power
        log_weights = log_dirichlet(sizes + 1 / sizes.shape[1], rng).ravel()
        owners = np.arange(limit).repeat(sizes.shape[1])
        emissions = Emissions(self.family, self.family.draw(self.stats, rng), owners, log_weights)
        step = Pass(self.series, emissions, Chain(sticky.draw(self.counts, rng), self.least))
        self.stats, self.counts, log_likelihood = step.drawn(self.labels, rng)
        return {
            "n_clusters": int(np.count_nonzero(self.counts.sum(axis=0))),
            "n_segments": float(self.counts.sum() - self.counts.trace()),
            "log_likelihood": log_likelihood,
            "concentration": sticky.concentration,
            "stickiness": sticky.stickiness,
        }


def _splits(series: Series, rng: np.random.Generator, lone: Posterior) -> bool:
    """Whether a trial chain from one state seldom returns to one."""
    rows = series.subset(np.arange(min(len(series), heuristics.TRIAL_ROWS))).at_power(lone.power)
    first = lone.of_path(rows, np.zeros(len(rows), int))
    chain = Blocked.at(replace(first, family=first.family.plain()), rows, _LEAST_LIMIT, rng)
    counts = np.array([chain.step()["n_clusters"] for _ in range(heuristics.TRIAL_SWEEPS)])
    return bool((counts[len(counts) // 2 :] == 1).mean() < heuristics.LEAST_LONE)


def starts(
    engine: Gibbs, blank: Posterior, series: Series, power: float | None, rng: np.random.Generator
) -> list[Posterior]:
    """One for each chain, all under one power and one prior, which is learned and then fixed."""
    if engine.init_clusters is not None:
        series = series.at_power(power or 1.0)
        family = start(blank, series, engine.init_clusters, rng).family.plain()
        blank = replace(blank, family=family)
        firsts = [start(blank, series, engine.init_clusters, rng) for _ in range(engine.n_chains)]
        so_far(firsts[0])
        return firsts
    fit = optimum(QUICK, blank, series, power, rng)
    if power is None and not blank.mixture:
        count = len(mixed_if_better(QUICK, fit, series, rng).posterior)
        fit_at, splits = (
            partial(optimum, QUICK, blank, series, rng=rng),
            partial(_splits, series, rng),
        )
        fit = tempered_to_whole(fit_at, fit, count, splits)
    first = fit.posterior
    again = partial(optimum, QUICK, blank, series, first.power)
    seeds = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=engine.n_chains - 1)]
    across = Pool(1, series.rows.pool.client)  # threads go to the passes within each
    with offers():
        others = remembered(lambda: [fit.posterior for fit in across.spread(again, seeds)])
    return [replace(each, family=first.family.plain()) for each in (first, *others)]


def run(
    engine: Gibbs, blank: Posterior, series: Series, power: float | None, rng: np.random.Generator
) -> Fit:
    firsts = starts(engine, blank, series, power, rng)
    series = series.at_power(firsts[0].power)
    limit = max(_LEAST_LIMIT, engine.init_clusters or max(map(len, firsts)) * 3 // 2 + 4)
    # Threads go to the chains or, if there is only one, to its sequences.
    across, within = Pool(), series
    if engine.n_chains > 1:
        across, within = series.rows.pool, replace(series, rows=replace(series.rows, pool=Pool()))
    chains = [
        Blocked.at(replace(first, family=firsts[0].family), within, limit, seed)
        for first, seed in zip(firsts, rng.spawn(engine.n_chains), strict=True)
    ]
    fit = sample(engine, chains, firsts[0], series, across, rng, within)
    return fit.at_limit((fit.found["draws_"]["n_clusters"] == limit).mean() > 0.05)
