"""The search for structure among rows held in memory. Only the bound decides what is kept."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.inference import moves
from stickbreak.inference.membership import Membership
from stickbreak.inference.moves import Move
from stickbreak.inference.posterior import Posterior, partition_stats
from stickbreak.numerics.kmeans import cut

log = logging.getLogger(__name__)

_MARGIN = 0.05  # nats by which a move must raise the bound
_NEAR_MISS = 12.0  # nats that refitting everything else may still add to a move's gain


def start(blank: Posterior, rows: Rows, count: int, rng: np.random.Generator, view: int = -1) -> Posterior:
    """Components from a k-means partition, under the priors of `blank`."""
    values, weights = rows.read(slice(None))
    labels = cut(blank.family.views(values)[view], weights, min(count, len(rows)), rng)
    return replace(blank, stats=partition_stats(blank.family, rows, labels), entropy=0.0).learned()


@dataclass(eq=False)
class Search:
    """Climbs by moves until none helps, then shakes the result to get out of a local optimum."""

    rows: Rows
    rng: np.random.Generator
    trace: list[float] = field(default_factory=list)
    """The bound after each accepted change."""

    def run(self, posterior: Posterior, shakes: int) -> Posterior:
        """Stop after `shakes` shakes in a row that lead nowhere better."""
        best = self.climb(posterior.settled(self.rows), self.trace)
        failures = 0
        while failures < shakes:
            rival = self.climb(self._shake(best, failures), [], best)
            failures = 0 if rival.bound > best.bound + 1.0 + 0.1 * len(best) else failures + 1
            if rival.bound > best.bound + _MARGIN:
                best = rival
                self.trace.append(best.bound)
        return best

    def climb(self, posterior: Posterior, trace: list[float], champion: Posterior | None = None) -> Posterior:
        """Make moves while any raises the bound, or until `champion` is found again."""
        while True:
            trace.append(posterior.bound)
            log.info("searching: %d clusters", len(posterior))
            if champion is not None and _alike(posterior, champion):
                return posterior
            better = self._step(posterior)
            if better is None:
                return posterior
            posterior = better

    def _step(self, posterior: Posterior) -> Posterior | None:
        membership = Membership.of(posterior, self.rows)
        offers = moves.merges(posterior, membership)
        # Merges cost next to nothing, so the other moves wait while those go well.
        if sum(move.gain > 0 for move in offers) > 0.15 * len(posterior):
            if (better := self._try_gainful(posterior, offers)) is not None:
                return better
        ease = np.full(len(posterior), -np.inf)
        for move in offers:
            ease[list(move.old)] = np.maximum(ease[list(move.old)], move.gain)
        weakest = np.argsort(-ease, kind="stable")[: 4 + len(posterior) // 4]
        groups = [(k, *membership.neighbours[k]) for k in weakest.tolist()]
        offers += moves.deletes(posterior, membership, [g for g in groups if len(g) > 2])
        offers += moves.splits(posterior, membership, self.rng)
        if (better := self._try_gainful(posterior, offers)) is not None:
            return better
        offers.sort(key=lambda move: -move.gain)
        for move in offers[:4]:
            if move.gain > -_NEAR_MISS and (better := self._try(posterior, [move])) is not None:
                return better
        return None

    def _try_gainful(self, posterior: Posterior, offers: list[Move]) -> Posterior | None:
        """All the moves that promise a gain at once or, failing that, the better part of them."""
        gainful = sorted((move for move in offers if move.gain > 0), key=lambda move: -move.gain)
        while gainful:
            if (better := self._try(posterior, gainful)) is not None:
                return better
            gainful = gainful[: len(gainful) // 3 if len(gainful) > 5 else 0]
        return None

    def _try(self, posterior: Posterior, chosen: list[Move]) -> Posterior | None:
        trial = moves.apply(posterior, chosen).settled(self.rows, 12, goal=posterior.bound)
        if trial.bound > posterior.bound + _MARGIN and not _alike(trial, posterior):
            return trial
        return None

    def _shake(self, posterior: Posterior, turn: int) -> Posterior:
        """Far too many components: every one cut up or, on odd turns, a fresh partition.

        Moves are judged under a prior learned from the present components, which favours them.
        This lets the prior and the components change together.
        """
        loose = replace(posterior, family=posterior.family.loosened())
        if turn % 2:
            count = int(self.rng.integers(2 * len(posterior), 3 * len(posterior) + 4))
            return start(loose, self.rows, count, self.rng, -(turn // 2 % 2)).settled(self.rows, 8)
        membership = Membership.of(posterior, self.rows)
        extra = max(len(posterior), 6) * posterior.counts / posterior.counts.sum()
        cuts = []
        for k, count in enumerate((1 + np.ceil(extra)).astype(int).tolist()):
            rows = self.rows.subset(*membership.members((k,)))
            if len(rows) > 2 * count:
                view = posterior.family.views(rows.values)[self.rng.integers(-1, 1)]
                labels = cut(view, rows.weights, count, self.rng)
                cuts.append(Move((k,), partition_stats(posterior.family, rows, labels), 0.0))
        return moves.apply(loose, cuts).learned().settled(self.rows, 8)


def _alike(a: Posterior, b: Posterior) -> bool:
    """Whether two states are the same optimum, judged by their counts and bounds."""
    if len(a) != len(b):
        return False
    moved = np.abs(np.sort(a.counts) - np.sort(b.counts)).sum()
    return bool(moved < 0.02 * a.counts.sum() and abs(a.bound - b.bound) < 1.0 + 0.1 * len(a))
