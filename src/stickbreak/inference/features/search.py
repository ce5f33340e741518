"""BP-means from start to end: restarts on a sample, then the base, then all the rows."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stickbreak.checkpoints import loop, remembered, so_far
from stickbreak.data.rows import Rows
from stickbreak.inference.features.descent import Descent, Factors, narrowed, squares
from stickbreak.inference.features.encoding import THOROUGH, encode
from stickbreak.inference.features.stepwise import Steps, stepwise
from stickbreak.inference.features.unmixing import unmix, whitened
from stickbreak.inference.hard.path import PenaltyPath
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

log = logging.getLogger(__name__)

MOVES = {"stepwise": ["alternate", "remove", "add"], "plain": ["bear"], "collapsed": ["collapse"]}
_SAMPLE = 4096


@dataclass(frozen=True, eq=False)
class Result:
    state: Factors
    penalty: float
    path: PenaltyPath | None
    trace: list[float]
    converged: bool


@dataclass(frozen=True, eq=False)
class Draft:
    """The best so far, for some of the rows. It is worked out only if the fit is interrupted."""

    rows: Array | slice
    solution: Callable[[], tuple[Factors, float]]
    """With its penalty on those rows."""


@dataclass(frozen=True, eq=False)
class _Starts:
    """What the restarts share: the centred sample, and what `whitened` makes of it."""

    values: Array
    penalty: float
    white: Array
    ranks: list[int]

    def at(self, restart: int, seed: int) -> tuple[Descent, Array]:
        """A restart's descent, and its first features."""
        rng, rank = np.random.default_rng(seed), self.ranks[restart % len(self.ranks)]
        return Descent(self.values, rng, self.penalty), unmix(self.white[:, :rank], rng)


@dataclass(frozen=True)
class Search:
    """Give a `penalty`, or a fixed `count` of features, or neither."""

    penalty: float | None = None
    count: int | None = None
    algorithm: str = "stepwise"
    restarts: int = 1
    rounds: int = 300

    def run(self, values: Array, width: int, rng: np.random.Generator, pool: Pool) -> Result:
        """Features for `values`, which had noise in `width` columns before any rotation."""
        n = len(values)
        rows = np.arange(n) if n <= _SAMPLE else np.sort(rng.choice(n, _SAMPLE, replace=False))
        sample, share = values[rows], len(rows) / n
        centred = narrowed(sample - np.median(sample, axis=0))
        starts = _Starts(centred, share * (self.penalty or 0.0), *whitened(centred))
        seeds = list(enumerate(rng.integers(2**63, size=self.restarts).tolist()))
        # Here the base is a feature like any other, and rows are as the user gave them.
        small = Descent(sample, rng, starts.penalty, anchored=False, tol=1e-4)

        def watch(steps: Steps) -> None:
            so_far(Draft(rows, partial(self._chosen, small, replace(steps, best=dict(steps.best)))))

        steps, path = Steps((len(rows), width)), None
        if self.algorithm == "stepwise" or not small.penalty:
            steps = remembered(partial(self._explored, steps, starts, seeds, pool, watch))
            state, penalty = self._chosen(small, steps)
            small = replace(small, penalty=penalty)
        if not (self.penalty or self.count):
            path = steps.path()
            path = PenaltyPath(path.sizes, path.errors / share, path.low / share, path.high / share)
        if self.algorithm != "stepwise" and not self.count:
            descend = partial(self._descended, small, replace(starts, penalty=small.penalty))
            state = remembered(lambda: min(pool.spread(descend, seeds), key=small.objective))

        def offer(rows: Array | slice, descent: Descent, state: Factors) -> None:
            so_far(Draft(rows, lambda: (state, descent.penalty)))

        offer(rows, small, state)
        whole = replace(small, values=values, penalty=small.penalty / share, pool=pool)
        if n > len(rows):
            log.info("finding the features of all the rows")
            usual = state.features.mean(axis=0) > 0.5
            state = whole.fit(encode(Rows(values, pool=pool), state.components, usual, THOROUGH))
        found = whole.settle(state, self._moves, self.rounds, partial(offer, slice(n), whole))
        return Result(found[0], whole.penalty, path, *found[1:])

    def _explored(
        self,
        steps: Steps,
        starts: _Starts,
        seeds: list[tuple[int, int]],
        pool: Pool,
        watch: Callable[[Steps], None],
    ) -> Steps:
        """The best solution of each size, over all the restarts."""
        shape, count = steps.shape, self.count
        with loop() as turns:
            done, steps = turns.resume((0, steps))
            for found in pool.spread(
                lambda s: stepwise(*starts.at(*s), shape, count), seeds[done:]
            ):
                for state in found.best.values():
                    steps.offer(state)
                watch(steps)
                log.info("restart %d of %d", done := done + 1, len(seeds))
                turns.keep((done, steps))
        return steps

    def _chosen(self, small: Descent, steps: Steps) -> tuple[Factors, float]:
        if self.count:
            return self._of_count(small, steps), 0.0
        penalty = small.penalty or steps.penalty()
        return _oriented(replace(small, penalty=penalty), steps.cheapest(penalty).features), penalty

    def _descended(self, small: Descent, starts: _Starts, seed: tuple[int, int]) -> Factors:
        """One restart of an algorithm that makes passes over the rows."""
        start, features = starts.at(*seed)
        greedy = start.settle(start.fit(features), ["remove", "add"], self.rounds)[0]
        own = replace(small, rng=start.rng)
        return own.settle(_oriented(own, greedy.features), self._moves, self.rounds)[0]

    @property
    def _moves(self) -> list[str]:
        return ["alternate"] if self.count else MOVES[self.algorithm]

    def _of_count(self, descent: Descent, steps: Steps) -> Factors:
        """The better of a solution that has the base among its features, and one without."""
        assert self.count
        offers = []
        for size in sorted(size for size in steps.best if size <= self.count + 1)[-2:]:
            state = _oriented(descent, steps.best[size].features)
            offers.append(descent.remove(state) if len(state) > self.count else state)
        return min(offers, key=descent.objective)


def complements(features: Array, components: Array) -> Array:
    """Which features to swap for their complements, where the first is a base.

    Both fit equally well. The rarer is taken, unless others leave a much smaller base.
    """
    base, rest = components[:1], components[1:]
    rarer = features[:, 1:].mean(axis=0) > 0.5
    least = encode(Rows(-base), rest, rarer, THOROUGH)[0]
    lengths = squares(base + np.array([least, rarer]) @ rest)
    return np.append(False, least if lengths[0] < lengths[1] / 2 else rarer)


def _oriented(descent: Descent, features: Array) -> Factors:
    """With `complements` taken, and without the base if it does not pay."""
    state = descent.fit(features)
    features = state.features ^ complements(state.features, state.components)
    return min(descent.fit(features), descent.fit(features[:, 1:]), key=descent.objective)
