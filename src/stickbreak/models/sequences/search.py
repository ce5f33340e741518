"""The search for states: birth, merge and delete moves (Hughes, Stephenson and Sudderth, 2015).

They act on states, and on the components within a state. The ELBO decides what is kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stickbreak.engine.ascent import batches, search
from stickbreak.engine.statistics import label_stats
from stickbreak.families.base import Family
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.cavi import Posterior
from stickbreak.models.sequences.series import Series
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut
from stickbreak.persistence.checkpoints import offers, remembered, so_far


@dataclass(frozen=True, eq=False)
class Move:
    """Components to take out and to put in, and the expected gain."""

    old: tuple[int, ...]
    new: Array
    gain: float
    joins: bool = False
    """Whether the states of the old components become one."""
    counts: Array | None = None
    """For a birth: the transitions between two states, the second of which owns `new[-1]`."""


def apply(posterior: Posterior, moves: Sequence[Move]) -> Posterior:
    """With the moves made in order, skipping any whose states an earlier one has touched."""
    n = len(posterior)
    counts = np.zeros((2 * n + 1, 2 * n))  # the state born of state k is n + k
    counts[:n, :n], counts[-1, :n] = posterior.counts[:-1], posterior.counts[-1]
    owners, kept = posterior.owners.copy(), np.ones(len(posterior.stats), bool)
    touched, stats, new_owners = set[int](), [], []
    for move in moves:
        states = posterior.owners[list(move.old)].tolist()
        if touched & set(states):
            continue
        touched.update(states)
        kept[list(move.old)], (a, b) = False, (states[0], states[-1])
        stats.append(move.new)
        new_owners += [a] * len(move.new)
        if move.joins:
            counts[a] += counts[b]
            counts[:, a] += counts[:, b]
            owners[owners == b] = a
        if move.counts is not None:
            new_owners[-1], pair = n + a, [a, n + a]
            shares = move.counts.sum(axis=0) / move.counts.sum()
            counts[pair] = np.outer(shares, counts[a])
            counts[:, pair] = np.outer(counts[:, a], shares)
            counts[np.ix_(pair, pair)] = move.counts[:2]
    owners = np.append(owners[kept], np.array(new_owners, int))
    return posterior.regrouped(np.concatenate([posterior.stats[kept], *stats]), owners, counts)


def merge_moves(posterior: Posterior) -> list[Move]:
    """Pairs of components pooled, the best first. If their states differ, those join."""
    stats, owners = posterior.stats, posterior.owners
    pairs = np.column_stack(np.triu_indices(len(stats), 1))
    if not len(pairs):
        return []
    pooled, apart = stats[pairs].sum(axis=1), np.diff(owners[pairs])[:, 0] > 0
    alone = posterior.family.log_evidence(stats)
    gains = (
        posterior.family.log_evidence(pooled)
        - alone[pairs].sum(axis=1)
        + heuristics.STATE_COST * apart
    )
    return [
        Move(tuple(pairs[i].tolist()), pooled[[i]], gains[i], bool(apart[i]))
        for i in np.argsort(-gains, kind="stable")[: 3 * len(stats)]
    ]


def unions(posterior: Posterior) -> list[Move]:
    """States that often lead to each other, joined as one mixture. The likeliest first."""
    counts, firsts = posterior.counts[:-1], np.unique(posterior.owners, return_index=True)[1]
    traffic, sizes = np.triu(counts + counts.T, 1), posterior.counts.sum(axis=0)
    traffic /= np.minimum.outer(sizes, sizes)
    order = np.argsort(-traffic, axis=None, kind="stable")[: np.count_nonzero(traffic)]
    pairs = firsts[np.column_stack(np.unravel_index(order[: len(posterior)], traffic.shape))]
    return [Move(tuple(pair.tolist()), posterior.stats[pair], 0.0, True) for pair in pairs]


def deletes(posterior: Posterior, among: Sequence[int]) -> list[Move]:
    return [Move((k,), posterior.stats[:0], 0.0) for k in among]


def birth_moves(posterior: Posterior, series: Series, rng: np.random.Generator) -> list[Move]:
    """The best way found to cut each state in two, judged on that state's rows alone."""
    labels, moves = posterior.over(series).best_path(), []
    local = replace(posterior, family=posterior.family.loosened(), mixture=False)
    for state in range(len(posterior)):
        index, owned = np.flatnonzero(labels == state), np.flatnonzero(posterior.owners == state)
        if len(index) < 2:
            continue
        own = series.subset(index)
        whole = local.of_path(own, np.zeros(len(own), int)).cavi_step(own)
        sides = [side for side in _cuts(local.family, own, rng) if 0 < side.sum() < len(own)]
        rivals = [local.of_path(own, side).cavi_step(own) for side in sides]
        best = max(rivals, key=lambda rival: (len(rival), rival.elbo), default=whole)
        for _ in range(3):
            best = best.cavi_step(own)
        if len(best) == 2:
            old, gain = tuple(owned.tolist()), best.elbo - whole.elbo
            moves.append(Move(old, best.stats, gain, counts=best.counts))
    return sorted(moves, key=lambda move: -move.gain)


def component_births(posterior: Posterior, series: Series, rng: np.random.Generator) -> list[Move]:
    """Each component cut in two within its state, the best first."""
    step, family, moves = posterior.over(series), posterior.family, []
    (values, weights), labels = series.rows.read(slice(None)), step.best_path()
    scores = step.emissions.by_component(values, weights * series.power)
    labels = np.where(posterior.owners[:, None] == labels, scores, -np.inf).argmax(axis=0)
    for k in np.flatnonzero(np.bincount(labels) > 3).tolist():
        own = series.subset(np.flatnonzero(labels == k))
        cells, weights = own.rows.read(slice(None))
        halves = label_stats(
            family, own.rows, cut(family.proposal_embeddings(cells)[0], weights, 2, rng, tries=2), 2
        )
        if halves[:, 0].all():
            evidence = family.log_evidence(np.vstack((halves, halves.sum(axis=0))))
            log_prior = halves[:, 0] @ np.log(halves[:, 0] / halves[:, 0].sum()) / series.power
            moves.append(Move((k,), halves, evidence[0] + evidence[1] - evidence[2] + log_prior))
    return sorted(moves, key=lambda move: -move.gain)


def _cuts(family: Family, own: Series, rng: np.random.Generator) -> list[Array]:
    """Paths of two states to start from: by where rows lie, and by how stretches behave."""
    values, weights = own.rows.read(slice(None))
    view = family.proposal_embeddings(values)[rng.integers(-1, 1)]
    cuts = [cut(view, weights + 1e-9, 2, rng, tries=2)]

    size = max(int(rng.integers(6, 25)), len(own) // heuristics.MOST_WINDOWS)
    windows = np.cumsum(own.starts[:-1] | (np.arange(len(own)) % size == 0)) - 1
    if windows[-1] > 3 * heuristics.MOST_WINDOWS:
        windows = np.arange(len(own)) // size
    stats = label_stats(family, own.rows, windows, windows[-1] + 1)
    pooled = stats.sum(axis=0)
    scores = family.expect(pooled[None])[0]
    alone = family.log_evidence(stats) + family.log_evidence(pooled - stats)
    for seed in (alone.argmax(), rng.integers(len(stats))):
        # The windows most like the seed, then rounds of giving each window to the better half.
        odds = stats @ (family.expect(stats[[seed]] + 0.1 * pooled / len(stats))[0] - scores)
        odds /= stats[:, 0] + 1e-9
        side = odds >= min(np.quantile(odds, rng.uniform(0.5, 0.9)), odds[seed])
        for _ in range(3):
            inside = side @ stats
            first, second = family.expect(np.array([inside, pooled - inside]))
            side = stats @ (first - second) > 0
        cuts.append(side[windows].astype(int))

    components = family.expect(pooled[None])
    misfit = np.where(
        weights > 0, family.log_likelihood(components, family.expand(values))[0], np.inf
    )
    points = view - np.median(view, axis=0)
    oddest = points[misfit.argmin()]
    return [*cuts, (points @ oddest > 0.5 * oddest @ oddest).astype(int)]


MOST_STATES = 200


def start(
    priors: Posterior, series: Series, count: int, rng: np.random.Generator, by_time: bool = False
) -> Posterior:
    """Up to `count` states: from k-means or, `by_time`, one for each of so many stretches."""
    count = min(count, len(series))
    if by_time:
        ends = (np.arange(1, count) + rng.uniform(-0.4, 0.4, count - 1)) * len(series) / count
        labels = np.searchsorted(ends, np.arange(len(series)))
    else:
        values, weights = series.rows.read(slice(None))
        labels = cut(priors.family.proposal_embeddings(values)[-1], weights + 1e-9, count, rng)
    return priors.of_path(series, labels).learned()


def _alike(one: Posterior, other: Posterior) -> bool:
    """Whether their components have the same sizes. Bounds differ as long as priors still learn."""
    a, b = np.sort(one.stats[:, 0]), np.sort(other.stats[:, 0])
    return len(a) == len(b) and bool(np.abs(a - b).sum() <= heuristics.SAME_SIZES * a.sum())


@dataclass(eq=False)
class Search:
    series: Series
    rng: np.random.Generator

    def improved(self, posterior: Posterior, patience: int = 1) -> Posterior:
        """Make moves until none helps. Each kind gets `patience` tries that promise no gain."""

        def trials(now: Posterior) -> Iterator[Posterior]:
            for chosen in self._tries(now, patience):
                yield apply(now, chosen).settled(self.series, heuristics.TRIAL_STEPS, now.elbo)

        def margin(trial: Posterior, now: Posterior) -> float:
            changed = (len(trial), len(trial.stats)) != (len(now), len(now.stats))
            return heuristics.MARGIN * (1 if changed else 10)

        def run() -> Posterior:
            first = posterior.settled(self.series)
            return search(first, trials, margin, "searching: %(size)d states", self.rng)

        so_far(best := remembered(run, self.rng))
        return best

    def finished(self, found: Posterior) -> Posterior:
        """After as many restarts as are cheap, and a patient search from the best."""
        work = len(self.series) * (found.family.cost + 4 * found.least + 40) * (len(found) + 8)
        return self.improved(self._restarted(found, int(np.clip(1e8 // work, 1, 6))), 3)

    def _restarted(self, best: Posterior, shakes: int) -> Posterior:
        """The best of `best` and of searches from fresh starts with too many states.

        It stops early once two of those have ended where the best did.
        """
        agreed = 0
        for turn in range(shakes):
            loose = replace(best, family=best.family.loosened())
            count = min(2 * len(best) + 6, MOST_STATES)
            first = start(loose, self.series, count, self.rng, by_time=turn % 3 < 2)
            with offers():  # a rival is not the best so far
                rival = self.improved(first, 0)
            agreed += _alike(rival, best)
            so_far(best := max(best, rival, key=lambda posterior: posterior.elbo))
            if agreed == 2:
                break
        return best

    def _tries(self, posterior: Posterior, patience: int) -> Iterator[list[Move]]:
        """Sets of moves to try, from the cheap and promising to the dear and doubtful."""
        merges = merge_moves(posterior)
        gainful = partial(batches, fewer=lambda count: (count + 2) // 4)
        yield from gainful(merges)
        growth = []
        if len(posterior.stats) < MOST_STATES:
            yield from gainful(births := birth_moves(posterior, self.series, self.rng))
            growth.append(births)
            if posterior.mixture:
                yield from gainful(parts := component_births(posterior, self.series, self.rng))
                growth.append(parts)
        if posterior.mixture:
            yield from ([move] for move in unions(posterior)[: 2 + 2 * patience])
        for kind in (merges, *growth):
            rest = kind[1:] if kind and kind[0].gain > 0 else kind
            yield from ([move] for move in rest[:patience] if move.gain > -heuristics.NEAR_MISS)
        # The components that merge at least loss are those that the others can stand in for.
        sizes = posterior.stats[:, 0]
        weakest = dict.fromkeys(min(move.old, key=sizes.__getitem__) for move in merges)
        yield from ([move] for move in deletes(posterior, list(weakest)[: 1 + patience]))
