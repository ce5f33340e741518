"""Running grouped chains, and summing up their draws."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.families.base import Family
from stickbreak.inference.diagnostics import diagnose, disagreements
from stickbreak.inference.grouped.bound import Grouped
from stickbreak.inference.grouped.chains import GroupedChain
from stickbreak.inference.grouped.climb import Fit
from stickbreak.inference.grouped.passes import GroupedPredictor, add_weights
from stickbreak.inference.sampling.engines import Sampler
from stickbreak.inference.sampling.record import Record, summarise
from stickbreak.mcmc.chains import run_chains
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut
from stickbreak.numerics.pool import Pool

Kind = TypeVar("Kind", bound=GroupedChain)


class _GroupedRecord(Record):
    """Keeps the groups' weights with each state."""

    chain: Any

    def __init__(self, chain: GroupedChain, n_warmup: int, n_draws: int, allowed: int) -> None:
        super().__init__(chain, n_warmup, n_draws, allowed)
        self.weights: list[Array] = []

    def _state(self) -> Any:
        state, weights = super()._state(), self.chain.weights()
        unseen = len(state.pulls) - weights.shape[1] + 1
        self.weights.append(np.hstack((weights[:, :-1], weights[:, [-1] * unseen] / unseen)))
        return state


def first_labels(
    start: Grouped | Family, rows: Rows, groups: Array, count: int, rng: np.random.Generator
) -> Array:
    """Labels drawn under a variational fit or, given only a family, `count` from k-means."""
    if isinstance(start, Family):
        values, weights = rows.read(slice(None))
        labels = cut(start.views(values)[-1], weights, min(count, len(rows)), rng)
        return np.unique(labels, return_inverse=True)[1]
    family, labels = start.family, np.empty(len(rows), np.int64)
    components, log_weights = family.expect(start.stats), np.log(start.counts + 1e-100)
    for block in rows.blocks():
        for tile in rows.tiles(block, family.cost, len(start)):
            scores = family.log_likelihood(components, family.expand(tile.values))
            add_weights(scores, log_weights, groups[tile.span])
            labels[tile.span] = (scores + rng.gumbel(size=scores.shape)).argmax(axis=0)[: len(tile)]
    return np.unique(labels, return_inverse=True)[1]


def sampled(
    engine: Sampler,
    chains: Sequence[Kind],
    rng: np.random.Generator,
    watch: Callable[[Kind], None] = lambda chain: None,
) -> tuple[Fit, list[Kind]]:
    """Also returns the chains as they ended. `watch` is shown the first of them on the way."""
    rows, total = chains[0].rows, engine.n_warmup + engine.n_draws
    allowed = max(1, int(1e6 * engine.memory / (2 * len(rows) * len(chains))))
    records = [_GroupedRecord(c, engine.n_warmup, engine.n_draws, allowed) for c in chains]
    across = Pool(1, rows.pool.client)
    records = run_chains(
        records, total, 1, across, rows, rows.pool, watch=lambda now: watch(now[0].chain)
    )
    return _summary(engine, records, rows, rng), [record.chain for record in records]


def _summary(
    engine: Sampler, records: Sequence[_GroupedRecord], rows: Rows, rng: np.random.Generator
) -> Fit:
    chains = [record.chain for record in records]
    draws = {name: np.array([r.draws[name] for r in records]) for name in records[0].draws}
    for name in chains[0].history[0]:
        draws[name] = np.array([[h[name] for h in c.history[engine.n_warmup :]] for c in chains])
    draws["n_clusters"] = draws["n_clusters"].astype(int)
    found = summarise(records, np.concatenate([r.partitions for r in records]), rows, rng)
    weights = [each for record in records for each in record.weights]
    levels = enumerate(chains[0].concentrations)
    return Fit(
        GroupedPredictor(found.predictor, np.hstack(weights) / len(weights)),
        found.stats,
        found.labels,
        float(np.mean(draws.get("concentration", chains[0].allocation.law.concentration))),
        np.array([np.mean(draws.get(f"group_concentration_{i}", fixed)) for i, fixed in levels]),
        rows.power,
        draws["log_likelihood"],
        engine.n_warmup + engine.n_draws,
        "chains_disagree" if disagreements(diagnose(draws)) else "converged",
        draws,
    )
