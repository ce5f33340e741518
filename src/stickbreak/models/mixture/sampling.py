"""Running a mixture's chains, and making one clustering of their draws."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.engine.allocations import MOST_LEARNED_DISCOUNT, Finite
from stickbreak.engine.chains import Recorder, draws_of, run_chains
from stickbreak.engine.consensus import consensus
from stickbreak.engine.options import MOST_GIBBS_NUMBERS, Gibbs, Sampler, Variational
from stickbreak.engine.results import Run
from stickbreak.engine.statistics import label_stats
from stickbreak.families.base import Family
from stickbreak.models.mixture import heuristics
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.chain import MEASURES, Chain, without_gaps
from stickbreak.models.mixture.collapsed_chain import CollapsedChain
from stickbreak.models.mixture.moves import Ranker
from stickbreak.models.mixture.predictive import (
    Clustering,
    Predictor,
    Result,
    by_falling_size,
    pseudocounts_of,
)
from stickbreak.models.mixture.uncollapsed import AuxiliaryChain, SlicedChain
from stickbreak.models.mixture.variational import optimum
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut
from stickbreak.numerics.pool import Pool

_PREDICTIVE_WORK = 20_000  # components times statistics, for each chain
_MOST_PREDICTIVE_DRAWS = 50  # for each chain
_TYPICAL = 12
_NEW = 20  # draws that stand for the base measure where it cannot be integrated


@dataclass(frozen=True, eq=False)
class _Draw:
    labels: Array
    stats: Array
    pseudocounts: Array
    family: Family


class Record(Recorder[Any]):
    """Also keeps as many partitions as the engine's memory allows, and a few whole states."""

    def __init__(self, chain: Chain, engine: Sampler) -> None:
        super().__init__(chain, engine.n_warmup, n_draws := engine.n_draws)
        allowed = engine.partitions_allowed(len(chain.labels))
        self.stride = -(-n_draws // allowed)
        self.partitions = np.empty((n_draws // self.stride, len(chain.labels)), np.int16)
        work = chain.stats.size + len(chain.labels) // 200
        wanted = min(int(np.clip(_PREDICTIVE_WORK // work, 5, _MOST_PREDICTIVE_DRAWS)), allowed)
        self.period = -(-n_draws // wanted)
        self.states: list[_Draw] = []

    def advance(self, draw: int, most: int) -> dict[str, Any]:
        most = most if draw < 0 else min(most, self.period - draw % self.period)
        labels, measures = self.chain.advance(most)
        if draw >= 0:
            first, end = -(draw + 1) % self.stride, draw + len(labels)
            self.partitions[draw // self.stride : end // self.stride] = labels[first :: self.stride]
            if end % self.period == 0:
                self.states.append(self._state())
        others = {name: np.full(len(labels), value) for name, value in self.chain.sampled.items()}
        return dict(zip(MEASURES, measures.T, strict=True)) | others

    def _state(self) -> _Draw:
        chain, family = self.chain, self.chain.family
        stats, new = chain.count_up(), np.zeros((1 if family.conjugate else _NEW, family.width))
        stats, pseudocounts = (
            np.vstack((stats, new)),
            pseudocounts_of(chain.allocation, chain.sizes),
        )
        if not family.conjugate:
            stats = family.predictive_state(
                np.vstack((chain.components, family.draw(new, chain.rng))), stats
            )
        pseudocounts = np.append(pseudocounts[:-1], np.full(len(new), pseudocounts[-1] / len(new)))
        return _Draw(chain.labels.astype(np.int16), stats, pseudocounts, family)


def summarise(
    records: Sequence[Record], partitions: Array, rows: Rows, rng: np.random.Generator
) -> Clustering:
    """The consensus partition, and the predictive averaged over draws."""
    chain, states = records[0].chain, [state for record in records for state in record.states]
    labels = np.unique(consensus(partitions, rng), return_inverse=True)[1]
    stats = label_stats(chain.family, chain.whole, labels, labels.max() + 1)
    order = by_falling_size(np.bincount(labels), stats, 1.0)
    labels, claims = np.argsort(order)[labels], []
    for state in states:  # a drawn cluster speaks for the summary's clusters as it overlaps them
        count = len(state.pseudocounts)
        overlaps = np.bincount(labels * count + state.labels, minlength=len(order) * count)
        overlaps = overlaps.reshape(-1, count)
        claims.append(overlaps / np.maximum(overlaps.sum(axis=0), 1))
    predictor = Predictor(
        _typical_family(states) if chain.family.learns else chain.family,
        np.vstack([state.stats for state in states]),
        np.concatenate([state.pseudocounts for state in states]),
        np.arange(len(states)).repeat([len(state.pseudocounts) for state in states]),
        np.hstack(claims),
    )
    return Clustering(predictor, stats[order], labels)


def _typical_family(states: Sequence[_Draw]) -> Family:
    """Of a few draws of the base measure, the one that suits a few of the partitions best."""
    few = states[:: -(-len(states) // _TYPICAL)]
    if not few[0].family.conjugate:
        return few[-1].family
    stats = np.vstack([state.stats for state in few])
    return max((state.family for state in few), key=lambda family: family.elbo_term(stats))


def sampling_family(found: Family, stats: Array) -> Family:
    """From a variational fit. If wild rows needed its vague prior, the other stays as learned.

    They would drag a sampled one along, and change how all the other rows group.
    """
    family = found.for_sampling()
    lost = found.log_evidence(stats) - family.log_evidence(stats)
    return found.plain() if lost.max() > heuristics.DECISIVE else family


log = logging.getLogger(__name__)

_TURN_NUMBERS = 5_000_000  # chains stop this often, for progress and for Ctrl-C


def fit_by_sampling(
    engine: Sampler, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
) -> Result:
    rows = rows.at_power(power or 1.0)
    if rows.weights is not None:
        raise ValueError('samplers take no sample_weight: repeat rows, or use "variational"')
    if rows.power < 1 and blank.family.fills:
        raise ValueError("samplers take no power below 1 where numbers are missing")
    choose = _gibbs_chain if isinstance(engine, Gibbs) else _slice_chain
    kind = choose(replace(blank, family=blank.family.plain()), rows)
    family, starts = _starts(engine, blank, rows, rng)
    # Threads go to the rows of a sliced chain, and else to the chains.
    across, within = rows.pool, replace(rows, pool=Pool())
    if kind is SlicedChain and (rows.out_of_core or rows.pool.client is None):
        across, within = Pool(), rows
    records = [
        Record(kind(family, blank.allocation, within, labels, seed, engine.split_merge), engine)
        for labels, seed in zip(starts, rng.spawn(engine.n_chains), strict=True)
    ]
    total = engine.n_warmup + engine.n_draws
    turn = _TURN_NUMBERS // (len(rows) * (family.cost + 10))
    records = run_chains(records, total, turn, across, within, rows.pool, rng)

    log.info("summarising the draws")
    run = Run.of_chains(draws := draws_of(records), total)
    if isinstance(blank.allocation, Finite):  # not part of the chain, so not diagnosed
        draws["n_components"] = _components(blank.allocation, len(rows), draws["n_clusters"], rng)
    partitions = np.concatenate([record.partitions for record in records])
    allocation = records[0].chain.allocation
    allocation = replace(
        allocation, **{name: float(draws[name].mean()) for name in allocation.sampled}
    )
    return Result(
        summarise(records, partitions, rows, rng), allocation, rows.power, run, partitions
    )


def _starts(
    engine: Sampler, blank: Posterior, rows: Rows, rng: np.random.Generator
) -> tuple[Family, list[Array]]:
    """The family to start from, and each chain's labels."""
    family, quick = blank.family.for_sampling(), Variational(max_iter=20, tol=1e-4)
    if family.conjugate and family.learns:
        posterior = optimum(quick, blank, rows, rows.power, rng).posterior
        family = sampling_family(posterior.family, posterior.stats)
    blank, starts = replace(blank, family=family.plain()), []
    for _ in range(engine.n_chains):
        if family.conjugate and engine.init_clusters is None:
            posterior = optimum(quick, blank, rows, rows.power, rng).posterior
            rank = Ranker(posterior)
            labels = rows.fill(rows.blank_labels(), rank.best, family.cost, len(posterior))
        else:
            values, weights = rows.read(slice(None))
            count = int(min(engine.init_clusters or 5, blank.allocation.most, len(rows)))
            labels = cut(family.proposal_embeddings(values)[-1], weights, count, rng).astype(
                np.int64
            )
        starts.append(without_gaps(labels, np.bincount(labels)))
    return family, starts


def _gibbs_chain(blank: Posterior, rows: Rows) -> type[Chain]:
    if len(rows) * blank.family.cost > MOST_GIBBS_NUMBERS:
        raise ValueError(
            f"Gibbs takes up to {MOST_GIBBS_NUMBERS // blank.family.cost:,} rows like these, "
            f'got {len(rows):,}: use inference="slice"'
        )
    collapses = blank.family.collapse(rows.read(slice(0, 1))[0], 1.0) is not None
    return CollapsedChain if collapses else AuxiliaryChain


def _slice_chain(blank: Posterior, rows: Rows) -> type[Chain]:
    if not blank.family.conjugate:
        raise ValueError('a family that is not conjugate needs inference="gibbs"')
    if blank.allocation.law.size_discount > MOST_LEARNED_DISCOUNT:
        raise ValueError(f'a discount above {MOST_LEARNED_DISCOUNT} needs inference="gibbs"')
    return SlicedChain


def _components(allocation: Finite, n: int, clusters: Array, rng: np.random.Generator) -> Array:
    """A draw of the number of components, occupied or not, for each number of clusters."""
    components = np.empty_like(clusters)
    for count in np.unique(clusters):
        chances, here = allocation.law.components_given(n, count), clusters == count
        components[here] = 1 + rng.choice(len(chances), here.sum(), p=chances)
    return components
