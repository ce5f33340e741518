"""Blocked Gibbs sampling for the sticky HDP-HMM, in the weak limit of finitely many states."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from stickbreak.allocations.sticky import Sticky
from stickbreak.checkpoints import offers, remembered, so_far
from stickbreak.data.series import Series
from stickbreak.families.base import Family
from stickbreak.inference.markov.passes import Emissions, Pass
from stickbreak.inference.markov.posterior import MOST_WITHIN, Posterior
from stickbreak.inference.markov.sampling import sample
from stickbreak.inference.markov.search import start
from stickbreak.inference.markov.variational import Fit, optimum
from stickbreak.inference.sampling.engines import Gibbs
from stickbreak.inference.variational import Variational
from stickbreak.messages.chain import Chain
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_dirichlet
from stickbreak.numerics.pool import Pool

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

    def step(self, warmth: float = 1.0) -> dict[str, float]:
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
    first = optimum(QUICK, blank, series, power, rng).posterior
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
    limit = max(20, engine.init_clusters or max(map(len, firsts)) * 3 // 2 + 4)
    # Threads go to the chains or, if there is only one, to its sequences.
    across, within = Pool(), series
    if engine.n_chains > 1:
        across, within = series.rows.pool, replace(series, rows=replace(series.rows, pool=Pool()))
    walkers = [
        Blocked.at(replace(first, family=firsts[0].family), within, limit, seed)
        for first, seed in zip(firsts, rng.spawn(engine.n_chains), strict=True)
    ]
    fit = sample(engine, walkers, firsts[0], series, across, rng, within)
    full = (fit.found["draws_"]["n_clusters"] == limit).mean() > 0.05
    return replace(fit, stop_reason="state_limit") if full else fit
