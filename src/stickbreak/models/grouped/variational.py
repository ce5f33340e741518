"""The variational fit of a grouped mixture: from the pooled optimum, by steps and moves."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from stickbreak.data.groups import Nesting, mean_weights
from stickbreak.data.rows import Rows, added
from stickbreak.engine.ascent import converge, search, settle
from stickbreak.engine.options import Variational
from stickbreak.engine.results import Run
from stickbreak.models.grouped import heuristics
from stickbreak.models.grouped.cavi import GroupedPosterior
from stickbreak.models.grouped.heuristics import FIRST_CONCENTRATION
from stickbreak.models.grouped.joining import crossed, joined
from stickbreak.models.grouped.predictive import MOST_CELLS, GroupedPredictor, Groups, sweep
from stickbreak.models.mixture import moves
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.moves import Membership
from stickbreak.models.mixture.predictive import (
    Clustering,
    Predictor,
    by_falling_size,
    pseudocounts_of,
)
from stickbreak.models.mixture.variational import optimum, sample_size
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import serializable
from stickbreak.persistence.checkpoints import so_far

log = logging.getLogger(__name__)


@serializable("grouped fit")
@dataclass(frozen=True, eq=False)
class Fit(Run):
    """What either engine hands back."""

    predictor: GroupedPredictor
    stats: Array
    labels: Array
    concentration: float
    concentrations: Array
    power: float


@dataclass(eq=False)
class GroupedRows:
    """The rows with their innermost groups, and the steps over them."""

    rows: Rows
    groups: Groups
    rng: np.random.Generator
    pooled: Callable[[], Array] | None = None
    """Labels the rows without their groups. If there is none, each component is a cluster."""

    def step(self, state: GroupedPosterior) -> GroupedPosterior:
        work = max(len(self.rows) * len(state), heuristics.MOVE_WORK / heuristics.MOST_TRIAL_STEPS)
        state = replace(state, work=state.work + work)
        state = state.cavi_step(self.rows, self.groups, heuristics.EMPTY).reweighed()
        return state.cavi_step(self.rows, self.groups).learned()

    def settled(
        self, state: GroupedPosterior, goal: float = -np.inf, stage: str = ""
    ) -> GroupedPosterior:
        steps, patience = heuristics.SETTLING_STEPS, heuristics.PATIENCE
        return settle(state, self.step, steps, patience, goal, stage, fitted=False)

    def trials(self, state: GroupedPosterior) -> Iterator[GroupedPosterior]:
        """Groups can tell apart components that overlap too much to be seen in the pooled rows."""
        if (work := state.work) >= heuristics.MOVE_WORK:
            return
        sample = self.rows.sample(4 * sample_size(state.family), self.rng)
        membership = Membership.of(state.pooled, sample)
        splits = sorted(moves.splits(state.pooled, membership, self.rng), key=lambda m: -m.gain)
        merges = sorted(moves.merges(state.pooled, membership), key=lambda m: -m.gain)
        batches = [splits, splits[: len(splits) // 3]] if len(splits) > heuristics.SPLITS else []
        batches += [[m] for m in merges[: heuristics.MERGES] if m.gain > -heuristics.NEAR_MISS]
        for batch in batches + [[m] for m in splits[: heuristics.SPLITS]]:
            if work < heuristics.MOVE_WORK and len(state.counts) * 2 * len(state) <= MOST_CELLS:
                yield (trial := self.settled(replace(_moved(state, batch), work=work), state.elbo))
                work = trial.work

    def converged(
        self, state: GroupedPosterior, engine: Variational
    ) -> tuple[GroupedPosterior, Run]:
        def step(state: GroupedPosterior) -> GroupedPosterior:
            after = state.cavi_step(self.rows, self.groups).learned()
            return max(after, state, key=lambda each: each.elbo)

        enough = engine.tol * max(self.rows.count * self.rows.power, 100)
        stage = "pass %(step)d with groups: %(size)d components"
        return converge(state, step, engine.max_iter, enough, stage, fitted=True)


def _margin(trial: GroupedPosterior, state: GroupedPosterior) -> float:
    return np.inf if len(trial) == len(state) else heuristics.MARGIN


def _moved(state: GroupedPosterior, batch: list[moves.Move]) -> GroupedPosterior:
    """With moves made that touch different components."""
    kept = np.setdiff1d(np.arange(len(state)), [k for move in batch for k in move.old])
    stats, transfer = [state.stats[kept]], [np.eye(len(state))[:, kept]]
    for move in batch:
        sizes, old = move.new[:, 0], np.isin(np.arange(len(state)), move.old)
        stats.append(move.new * state.stats[old, 0].sum() / sizes.sum())
        transfer.append(np.outer(old, sizes / sizes.sum()))
    return state.mixed(np.concatenate(stats), np.hstack(transfer))


def explore(
    engine: Variational,
    blank: Posterior,
    nesting: Nesting,
    concentrations: Array | None,
    data: GroupedRows,
    power: float | None,
) -> GroupedPosterior:
    """A rough optimum. It sets the power of the rows in `data`, which None leaves to the data."""
    quick = replace(engine, max_iter=min(engine.max_iter, 10), tol=1e-4)
    found = optimum(quick, blank, data.rows, power, data.rng)
    pooled, data.rows = found.posterior, data.rows.at_power(found.power)
    if (size := nesting.size(len(nesting) - 1)) * len(pooled) > MOST_CELLS:
        raise ValueError(f"{size:,} groups of {len(pooled)} clusters are over {MOST_CELLS:,} cells")
    log_weights = pooled.allocation.expect(pooled.counts)
    components, each = pooled.family.expect(pooled.stats), np.tile(log_weights, (size, 1))
    stats, counts, entropy = sweep(pooled.family, components, each, data.rows, data.groups)
    state = GroupedPosterior(
        pooled.family,
        pooled.allocation,
        nesting,
        np.full(len(nesting), FIRST_CONCENTRATION) if concentrations is None else concentrations,
        concentrations is None,
        stats,
        counts,
        [np.tile(np.exp(log_weights), (len(parents), 1)) for parents in nesting.parents],
        entropy,
    )
    for _ in range(5):
        state = state.learned()
    state = data.settled(state, stage="weighing the groups: %(size)d components")
    stage = "searching with groups: %(size)d components"
    return search(state, data.trials, _margin, stage, data.rng) if engine.moves else state


def _with_whole_rows(state: GroupedPosterior, data: GroupedRows) -> GroupedPosterior:
    """The same components, weighed by rows that count in full. A power would blur the groups."""
    rows, state = data.rows.at_power(1.0), replace(state, counts=state.counts / data.rows.power)
    for _ in range(10):
        counts = state.cavi_step(rows, data.groups, least=-1.0).counts + 1e-12
        state = replace(state, counts=counts).learned().learned()
    return state


def _weights(state: GroupedPosterior) -> Array:
    root = pseudocounts_of(state.root, state.customers[0][0])
    return mean_weights(state.nesting, root / root.sum(), state.concentrations, state.customers[1:])


def unfinished(best: GroupedPosterior | Posterior, nesting: Nesting, n: int) -> Fit:
    """From a state on the way, without a look at its `n` rows. Pooled, all groups are alike."""
    pooled = best.pooled if isinstance(best, GroupedPosterior) else best
    found = Clustering.unlabelled(pooled)
    if isinstance(best, GroupedPosterior):
        weights, root, levels = _weights(best), best.root, best.concentrations
    else:
        weights = np.tile(found.predictor.weights, (1 + sum(map(len, nesting.parents)), 1))
        root, levels = best.allocation, np.full(len(nesting), FIRST_CONCENTRATION)
    predictor, power = GroupedPredictor(found.predictor, weights), float(pooled.counts.sum() / n)
    learned = root.law.concentration, levels, power
    return Fit(predictor, found.stats, found.labels, *learned)


def _clusters(state: GroupedPosterior, data: GroupedRows, pooled: Array) -> Array:
    """Of the components, given the cluster of each row when the groups are ignored."""
    count, rows = len(state), data.rows
    blind = Predictor.of(state.pooled, np.arange(count)).labels(rows)
    homes = crossed(blind, pooled, (count, int(pooled.max()) + 1), rows.blocks())
    counts = crossed(blind, data.groups.of, (count, len(state.counts)), rows.blocks())
    homes = np.where(homes.any(axis=1), homes.argmax(axis=1), -1 - np.arange(count))
    return joined(state.family, state.stats, homes, counts)


def finish(engine: Variational, state: GroupedPosterior, data: GroupedRows) -> Fit:
    """Converge, and number the clusters. One that is best for no row is not one."""
    state, run = data.converged(state, engine)
    if data.rows.power < 1:
        state = _with_whole_rows(state, data)
    clusters = np.arange(len(state))
    if data.pooled is not None and len(state) > 1:
        so_far(state)
        clusters = np.unique(_clusters(state, data, data.pooled()), return_inverse=True)[1]
    log.info("labelling the rows")
    weights, inner = _weights(state), len(state.counts)
    predictor = GroupedPredictor(Predictor.of(state.pooled, clusters), weights)
    labels = replace(predictor, weights=weights[-inner:]).labels(data.rows, data.groups.of)
    stats = predictor.shared.claims @ predictor.shared.stats
    sizes = added(np.bincount(labels[b], minlength=len(stats)) for b in data.rows.blocks())
    order = by_falling_size(sizes, stats, data.rows.lightest)
    used = order[: np.count_nonzero(sizes)]
    return Fit(
        predictor.with_clusters(used),
        stats[used],
        np.minimum(np.argsort(order), len(used) - 1).astype(labels.dtype)[labels],
        state.root.law.concentration,
        state.concentrations,
        data.rows.power,
        **vars(run),
    )
