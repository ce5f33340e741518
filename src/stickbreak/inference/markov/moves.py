"""Birth, merge and delete moves on states, and on the components within a state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stickbreak.data.series import Series
from stickbreak.families.base import Family
from stickbreak.inference.markov.posterior import Posterior, path_stats
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut

_STATE_COST = 6.0  # about how many nats the transitions pay for one more state
_MOST_WINDOWS = 120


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


def merges(posterior: Posterior) -> list[Move]:
    """Pairs of components pooled, the best first. If their states differ, those join."""
    stats, owners = posterior.stats, posterior.owners
    pairs = np.column_stack(np.triu_indices(len(stats), 1))
    if not len(pairs):
        return []
    pooled, apart = stats[pairs].sum(axis=1), np.diff(owners[pairs])[:, 0] > 0
    alone = posterior.family.log_evidence(stats)
    gains = posterior.family.log_evidence(pooled) - alone[pairs].sum(axis=1) + _STATE_COST * apart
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


def births(posterior: Posterior, series: Series, rng: np.random.Generator) -> list[Move]:
    """The best way found to cut each state in two, judged on that state's rows alone."""
    labels, moves = posterior.over(series).best_path(), []
    local = replace(posterior, family=posterior.family.loosened(), mixture=False)
    for state in range(len(posterior)):
        index, owned = np.flatnonzero(labels == state), np.flatnonzero(posterior.owners == state)
        if len(index) < 2:
            continue
        own = series.subset(index)
        whole = local.of_path(own, np.zeros(len(own), int)).swept(own)
        sides = [side for side in _cuts(local.family, own, rng) if 0 < side.sum() < len(own)]
        rivals = [local.of_path(own, side).swept(own) for side in sides]
        best = max(rivals, key=lambda rival: (len(rival), rival.bound), default=whole)
        for _ in range(3):
            best = best.swept(own)
        if len(best) == 2:
            old, gain = tuple(owned.tolist()), best.bound - whole.bound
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
        halves = path_stats(family, own, cut(family.views(cells)[0], weights, 2, rng, tries=2), 2)
        if halves[:, 0].all():
            evidence = family.log_evidence(np.vstack((halves, halves.sum(axis=0))))
            doubt = halves[:, 0] @ np.log(halves[:, 0] / halves[:, 0].sum()) / series.power
            moves.append(Move((k,), halves, evidence[0] + evidence[1] - evidence[2] + doubt))
    return sorted(moves, key=lambda move: -move.gain)


def _cuts(family: Family, own: Series, rng: np.random.Generator) -> list[Array]:
    """Paths of two states to start from: by where rows lie, and by how stretches behave."""
    values, weights = own.rows.read(slice(None))
    view = family.views(values)[rng.integers(-1, 1)]
    cuts = [cut(view, weights + 1e-9, 2, rng, tries=2)]

    size = max(int(rng.integers(6, 25)), len(own) // _MOST_WINDOWS)
    windows = np.cumsum(own.starts[:-1] | (np.arange(len(own)) % size == 0)) - 1
    if windows[-1] > 3 * _MOST_WINDOWS:
        windows = np.arange(len(own)) // size
    stats = path_stats(family, own, windows, windows[-1] + 1)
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
