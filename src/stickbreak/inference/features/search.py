"""BP-means from start to end: restarts on a sample, then the base, then all the rows."""

from dataclasses import dataclass, replace

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.inference.features.descent import Descent, Factors, narrowed, squares
from stickbreak.inference.features.encoding import THOROUGH, encode
from stickbreak.inference.features.stepwise import Steps, stepwise
from stickbreak.inference.features.unmixing import unmix, whitened
from stickbreak.inference.hard.path import PenaltyPath
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

MOVES = {"stepwise": ["alternate", "remove", "add"], "plain": ["bear"], "collapsed": ["collapse"]}
_SAMPLE = 4096


@dataclass(frozen=True, eq=False)
class Result:
    state: Factors
    penalty: float
    path: PenaltyPath | None
    trace: list[float]
    converged: bool


@dataclass(frozen=True)
class Search:
    """Give a `penalty`, or a fixed `count` of features, or neither."""

    penalty: float | None = None
    count: int | None = None
    algorithm: str = "stepwise"
    restarts: int = 1
    rounds: int = 300

    def run(self, values: Array, width: int, rng: np.random.Generator, pool: Pool) -> Result:
        """Features for `values`, which had `width` columns before any were rotated away."""
        n = len(values)
        sample = values if n <= _SAMPLE else values[np.sort(rng.choice(n, _SAMPLE, replace=False))]
        share, centre = len(sample) / n, np.median(sample, axis=0)
        small = Descent(narrowed(sample - centre), rng, share * (self.penalty or 0.0))
        seeds = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=self.restarts)]
        starts = [replace(small, rng=seed, trace=[]) for seed in seeds]
        steps, path, penalty = Steps((len(sample), width)), None, small.penalty
        white, ranks = whitened(small.values)

        def unmixed(restart: int) -> Array:
            return unmix(white[:, : ranks[restart % len(ranks)]], seeds[restart])

        def explore(restart: int) -> Steps:
            return stepwise(starts[restart], unmixed(restart), steps.shape, self.count)

        if self.algorithm == "stepwise" or not penalty:
            for found in pool.map(explore, range(self.restarts)):
                for state in found.best.values():
                    steps.offer(state)
        if not (penalty or self.count):
            path, penalty = steps.path(), steps.penalty()
            path = PenaltyPath(path.sizes, path.errors / share, path.low / share, path.high / share)

        # From here on the base is a feature like any other, and rows are as the user gave them.
        small = Descent(sample, rng, penalty, anchored=False, tol=1e-4)
        if self.count:
            state = self._of_count(small, steps)
        elif self.algorithm == "stepwise":
            state = _oriented(small, steps.cheapest(penalty).features)
        else:

            def descend(restart: int) -> Factors:
                start = replace(starts[restart], penalty=penalty)
                greedy = start.settle(start.fit(unmixed(restart)), ["remove", "add"], self.rounds)[
                    0
                ]
                own = replace(small, rng=start.rng, trace=[])
                return own.settle(_oriented(own, greedy.features), self._moves, self.rounds)[0]

            state = min(pool.map(descend, range(self.restarts)), key=small.objective)
        whole = replace(small, values=values, penalty=penalty / share, pool=pool, trace=[])
        if n > len(sample):
            usual = state.features.mean(axis=0) > 0.5
            state = whole.fit(encode(Rows(values, pool=pool), state.components, usual, THOROUGH))
        state, converged = whole.settle(state, self._moves, self.rounds)
        return Result(state, whole.penalty, path, whole.trace, converged)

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
