"""The search for states among rows held in memory. The bound decides what is kept."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from stickbreak.checkpoints import loop, offers, remembered, so_far
from stickbreak.data.series import Series
from stickbreak.inference.markov import moves
from stickbreak.inference.markov.moves import Move
from stickbreak.inference.markov.posterior import Posterior
from stickbreak.numerics.kmeans import cut

log = logging.getLogger(__name__)

MOST_STATES = 200
_MARGIN = 0.5  # nats by which a move must raise the bound
_NEAR_MISS = 25.0  # nats that refitting everything else may still add to a move's gain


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
        labels = cut(priors.family.views(values)[-1], weights + 1e-9, count, rng)
    return priors.of_path(series, labels).learned()


@dataclass(eq=False)
class Search:
    series: Series
    rng: np.random.Generator

    def climb(self, posterior: Posterior, patience: int = 1) -> Posterior:
        """Make moves until none helps. Each kind gets `patience` tries that promise no gain."""
        so_far(posterior := remembered(lambda: self._climb(posterior, patience), self.rng))
        return posterior

    def _climb(self, posterior: Posterior, patience: int) -> Posterior:
        with loop(self.rng) as steps:
            posterior = steps.resume(posterior.settled(self.series))
            while better := self._step(posterior, patience):
                so_far(posterior := better)
                log.info("searching: %d states", len(posterior))
                steps.keep(posterior)
        return posterior

    def shaken(self, best: Posterior, shakes: int) -> Posterior:
        """The best of `best` and of climbs from fresh starts with too many states.

        It stops early once two of those have ended where the best did.
        """
        agreed = 0
        for turn in range(shakes):
            loose = replace(best, family=best.family.loosened())
            count = min(2 * len(best) + 6, MOST_STATES)
            first = start(loose, self.series, count, self.rng, by_time=turn % 3 < 2)
            with offers():  # a rival is not the best so far
                rival = self.climb(first, 0)
            agreed += len(rival) == len(best) and abs(rival.bound - best.bound) < 2 * _MARGIN
            so_far(best := max(best, rival, key=lambda posterior: posterior.bound))
            if agreed == 2:
                break
        return best

    def _step(self, posterior: Posterior, patience: int) -> Posterior | None:
        for chosen in self._tries(posterior, patience):
            trial = moves.apply(posterior, chosen).settled(self.series, 10, posterior.bound)
            changed = (len(trial), len(trial.stats)) != (len(posterior), len(posterior.stats))
            if trial.bound > posterior.bound + _MARGIN * (1 if changed else 10):
                return trial
        return None

    def _tries(self, posterior: Posterior, patience: int) -> Iterator[list[Move]]:
        """Sets of moves to try, from the cheap and promising to the dear and doubtful."""
        merges = moves.merges(posterior)
        yield from _gainful(merges)
        growth = []
        if len(posterior.stats) < MOST_STATES:
            yield from _gainful(births := moves.births(posterior, self.series, self.rng))
            growth.append(births)
            if posterior.mixture:
                yield from _gainful(
                    parts := moves.component_births(posterior, self.series, self.rng)
                )
                growth.append(parts)
        if posterior.mixture:
            yield from ([move] for move in moves.unions(posterior)[: 2 + 2 * patience])
        for kind in (merges, *growth):
            rest = kind[1:] if kind and kind[0].gain > 0 else kind
            yield from ([move] for move in rest[:patience] if move.gain > -_NEAR_MISS)
        # The components that merge at least loss are those that the others can stand in for.
        sizes = posterior.stats[:, 0]
        weakest = dict.fromkeys(min(move.old, key=sizes.__getitem__) for move in merges)
        yield from ([move] for move in moves.deletes(posterior, list(weakest)[: 1 + patience]))


def _gainful(ranked: list[Move]) -> Iterator[list[Move]]:
    """All the moves that promise a gain, then ever fewer of them. `ranked` has the best first."""
    gainful = [move for move in ranked if move.gain > 0]
    while gainful:
        yield gainful
        gainful = gainful[: (len(gainful) + 2) // 4]
