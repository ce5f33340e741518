"""BP-means from start to end: restarts on a sample, the choice of a penalty, then all the rows.

A restart begins at the independent components of the rows (Hyvarinen, 1999), since adding features
greedily tends to find blends of those that resemble each other. Whitening takes that resemblance
away, and a binary column is skewed or flat where a blend is closer to normal. Stepwise K-features
(Broderick, Kulis and Jordan, 2013) then gives the best solution of each size, and the penalty is
put at the last marked fall in what a feature gains, that follows a feature which is two-valued.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from stickbreak.data.columns import Redundancy, Units
from stickbreak.data.rows import Rows
from stickbreak.models.dpmeans.path import PenaltyPath
from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import Descent, Factors, encode, narrowed, squares
from stickbreak.models.features.sifting import Sifted, sift
from stickbreak.models.features.sweep import MOST_FEATURES
from stickbreak.models.features.two_valued import TwoValued
from stickbreak.models.features.unmixing import unmix, whitened
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import loop, offers, remembered, so_far

log = logging.getLogger(__name__)

MOVES = {"stepwise": ["alternate", "remove", "add"], "plain": ["plain"], "collapsed": ["collapsed"]}


@dataclass(frozen=True, eq=False)
class Steps:
    """The best solutions found so far, by size. The base counts as a feature."""

    shape: tuple[int, int]
    """The rows, and the columns before any were rotated away."""
    best: dict[int, Factors] = field(default_factory=dict)

    def offer(self, state: Factors, margin: float = 0.0) -> bool:
        """Keep `state` if it is the best of its size. Says whether it is so by over `margin`."""
        known = self.best.get(len(state))
        if known is None or state.error < known.error:
            self.best[len(state)] = state
        return known is None or state.error < known.error * (1 - tuned.BETTER) - margin

    @property
    def rounding(self) -> float:
        """An error this small is zero."""
        return 1e-24 * self.best[1].error

    def path(self) -> PenaltyPath:
        sizes = np.array(sorted(self.best))
        errors = np.array([self.best[size].error for size in sizes])
        exact = errors[-1] <= self.rounding
        return PenaltyPath.of(sizes, errors, self.rounding if exact else 0.0)

    def noise(self, sizes: Array, errors: Array) -> Array:
        """A little more than one feature would gain, if the residuals were white noise."""
        n, d = self.shape
        variances = errors / (np.maximum(n - sizes, 1) * d)
        # A cut through a normal gains 2 / pi of its variance. With more features than columns, one
        # more bit for each row gains up to log 4 of it, which is 0.75 more.
        gain = 2 / math.pi + 0.75 * np.minimum(sizes / d, 1.0) ** 2
        return np.asarray(tuned.NOISE_MARGIN * variances * (np.sqrt(gain * n) + math.sqrt(d)) ** 2)

    def verdicts(self) -> tuple[PenaltyPath, Array, Array, Array]:
        """The path, and which of its solutions end on a feature above noise, do more than set
        outliers apart as well, and also end a run of real features."""
        path = self.path()
        noise = self.noise(path.sizes, path.errors)
        above = path.high > noise
        above[1:] &= path.high[1:] > noise[:-1] / tuned.NOISE_MARGIN
        ends = path.ratios > np.where(path.low < noise, tuned.INTO_NOISE, tuned.MARKED)
        counts = (self.best[size].features.sum(axis=0) for size in path.sizes)
        common = [(np.minimum(m, self.shape[0] - m) >= tuned.COMMON_ROWS).any() for m in counts]
        return path, above, above & common, above & common & ends

    def far_enough(self, penalty: float) -> bool:
        """Whether larger solutions are unlikely to be chosen."""
        size = max(self.best)
        if penalty:
            return size >= len(self.cheapest(penalty)) + tuned.PATIENCE
        path, above, _, ends = self.verdicts()
        beyond_run = 0 < path.sizes[ends].max(initial=0) <= (size - tuned.BEYOND_RUN) / 2
        in_noise = size >= path.sizes[above][-1] + tuned.PATIENCE
        return bool(in_noise or size > self.shape[0] // 2 + 1 or beyond_run)

    def cheapest(self, penalty: float) -> Factors:
        return min(self.best.values(), key=lambda state: state.error + penalty * len(state))

    def penalty(self, descent: Descent | None) -> float:
        """One for the end of the last run of real features, or else for the widest range.

        Given the rows' `descent`, it then rises past each run with no two-valued feature.
        """
        path, above, common, ends = self.verdicts()
        widths = np.where(common, path.ratios, 0.0)
        if ends.any() or not widths.any():
            index = int(np.flatnonzero(ends if ends.any() else above)[-1])
        else:
            index = int(widths.argmax())
        if descent is None:
            return path.middle(index)
        is_two_valued = TwoValued(descent)
        for last in range(index, 0, -1):
            if is_two_valued(self.best[path.sizes[last]].features):
                return path.middle(next((i for i in range(last, index) if ends[i]), index))
        return path.middle(0)


def stepwise(descent: Descent, start: Array, shape: tuple[int, int], count: int | None) -> Steps:
    """Add features one at a time, and step back whenever that much betters a smaller solution."""
    steps, state = Steps(shape), descent.alternate(descent.fit(start))
    steps.offer(descent.start())
    fewer, reach = state, len(state) + tuned.REACH
    while steps.offer(fewer):
        passes = int(len(fewer) < tuned.REFITTED) + int(len(fewer) == len(state))
        fewer = descent.remove(fewer, passes)
    while state.error > steps.rounding and len(state) < MOST_FEATURES:
        careful = len(state) < reach
        if not (careful or count or descent.penalty):
            break
        grown = descent.add(state) if careful else descent.add(state, passes=1)
        if not steps.offer(grown) and len(grown) <= len(state):
            break
        margin, state = (
            tuned.STEP_BACK * max(state.error - grown.error, 0.0),
            steps.best[len(grown)],
        )
        while careful and len(state) > 2:
            if not steps.offer(fewer := descent.remove(state, tuned.STEP_BACK_PASSES), margin):
                break
            state = fewer
        log.info("%d features", len(state))
        if len(state) == max(steps.best) and (
            len(state) > count + 1 if count else steps.far_enough(descent.penalty)
        ):
            break
    return steps


@dataclass(frozen=True, eq=False)
class Result:
    state: Factors
    penalty: float
    path: PenaltyPath | None
    trace: list[float]
    converged: bool
    sifted: Sifted | None = None

    def clean(self, values: Array) -> Array:
        """The rows as `state` was fitted to them: without any outliers and continuous factors."""
        return values if self.sifted is None else self.sifted.clean(values)

    def factors(self, values: Array) -> Array:
        """(factors, columns): the directions that were sifted out."""
        return values[:0].copy() if self.sifted is None else self.sifted.directions(values)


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
    strict: bool = True
    """Whether a penalty that is chosen here must leave features that are two-valued."""

    def run(self, values: Array, width: int, rng: np.random.Generator, pool: Pool) -> Result:
        """Features for `values`, which had noise in `width` columns before any rotation."""
        n, most = len(values), tuned.SAMPLE
        rows = np.arange(n) if n <= most else np.sort(rng.choice(n, most, replace=False))
        sample, fraction = values[rows], len(rows) / n
        centred = narrowed(sample - np.median(sample, axis=0))
        starts = _Starts(centred, fraction * (self.penalty or 0.0), *whitened(centred))
        seeds = list(enumerate(rng.integers(2**63, size=self.restarts).tolist()))
        # Here the base is a feature like any other, and rows are as the user gave them.
        small = Descent(sample, rng, starts.penalty, anchored=False, tol=tuned.SAMPLE_TOL)

        def watch(steps: Steps) -> None:
            so_far(Draft(rows, partial(self._chosen, small, replace(steps, best=dict(steps.best)))))

        steps, path = Steps((len(rows), width)), None
        if self.algorithm == "stepwise" or not small.penalty:
            steps = remembered(partial(self._explored, steps, starts, seeds, pool, watch))
            state, penalty = self._chosen(small, steps)
            small = replace(small, penalty=penalty)
        if not (self.penalty or self.count):
            path = steps.path()
            path = PenaltyPath(path.sizes, *np.divide([path.errors, path.low, path.high], fraction))
        if self.strict and path is not None and len(steps.cheapest(small.penalty)) == 1:
            # Only a base is left. Moves would let rows drop it, which also cuts through noise.
            whole = Descent(values, rng, small.penalty / fraction)
            state = _oriented(whole, np.ones((n, 1), bool))
            return Result(state, whole.penalty, path, [whole.objective(state)], True)
        if self.algorithm != "stepwise" and not self.count:
            descend = partial(self._descended, small, replace(starts, penalty=small.penalty))
            state = remembered(lambda: min(pool.spread(descend, seeds), key=small.objective))

        def offer(rows: Array | slice, descent: Descent, state: Factors) -> None:
            so_far(Draft(rows, lambda: (state, descent.penalty)))

        offer(rows, small, state)
        whole = replace(small, values=values, penalty=small.penalty / fraction, pool=pool)
        if n > len(rows):
            log.info("finding the features of all the rows")
            usual = state.features.mean(axis=0) > 0.5
            state = whole.fit(
                encode(Rows(values, pool=pool), state.components, usual, tuned.THOROUGH)
            )
        found = whole.converge(state, self._moves, self.rounds, partial(offer, slice(n), whole))
        result = Result(found[0], whole.penalty, path, *found[1:])
        if not self.strict or path is None:
            return result
        if (sifted := sift(whole, result.state.features, width > n)) is None:
            return result
        whole = replace(whole, values=sifted.clean(values))
        state = _oriented(whole, sifted.features)
        return replace(result, state=state, trace=[whole.objective(state)], sifted=sifted)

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
        penalty = small.penalty or steps.penalty(small if self.strict else None)
        return _oriented(replace(small, penalty=penalty), steps.cheapest(penalty).features), penalty

    def _descended(self, small: Descent, starts: _Starts, seed: tuple[int, int]) -> Factors:
        """One restart of an algorithm that makes passes over the rows."""
        start, features = starts.at(*seed)
        greedy = start.converge(start.fit(features), ["remove", "add"], self.rounds)[0]
        own = replace(small, rng=start.rng)
        return own.converge(_oriented(own, greedy.features), self._moves, self.rounds)[0]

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


PILOT = Search(restarts=tuned.PILOT_RESTARTS, strict=False)
"""A quick fit that keeps faint features, for what follows it to judge."""


def complements(features: Array, components: Array) -> Array:
    """Which features to swap for their complements, where the first is a base.

    Both fit equally well. The rarer is taken, unless others leave a much smaller base.
    """
    base, rest = components[:1], components[1:]
    rarer = features[:, 1:].mean(axis=0) > 0.5
    least = encode(Rows(-base), rest, rarer, tuned.THOROUGH)[0]
    lengths = squares(base + np.array([least, rarer]) @ rest)
    return np.append(False, least if lengths[0] < tuned.SMALLER_BASE * lengths[1] else rarer)


def _oriented(descent: Descent, features: Array) -> Factors:
    """With `complements` taken, and without the base if it does not pay."""
    state = descent.fit(features)
    features = state.features ^ complements(state.features, state.components)
    return min(descent.fit(features), descent.fit(features[:, 1:]), key=descent.objective)


@dataclass(frozen=True, eq=False)
class Independent:
    """Rows whose redundant columns hold only their constant part, which a base must explain.

    Feature models take the noise to be white. Constant columns make it look fainter than it is,
    and a linear function of other columns repeats theirs, so either would turn it into features.
    """

    values: Array
    redundancy: Redundancy

    @classmethod
    def given(cls, values: Array) -> Self:
        return cls(values, Redundancy.none(values.shape[1]))

    @classmethod
    def of(cls, values: Array, pool: Pool) -> Self:
        if values.shape[1] > tuned.REDUNDANCY_COLUMNS or np.isnan(values).any():
            return cls.given(values)
        rows, rng = Rows(values, pool=pool), np.random.default_rng(0)
        sample = rows.sample(tuned.REDUNDANCY_ROWS, rng)
        low, high = values.min(axis=0), values.max(axis=0)
        units = Units.measure(*sample.read(slice(None)), low, high)
        redundancy = Redundancy.find(rows, sample, units, high - low)
        if not redundancy.slopes.size:
            return cls(values, redundancy)
        if _is_exact(sample.values, rng, pool):
            return cls.given(values)
        values = values.copy()
        values[:, redundancy.dropped] = redundancy.intercepts
        return cls(values, redundancy)

    @property
    def width(self) -> int:
        return len(self.redundancy.kept)

    def restore(self, components: Array) -> Array:
        """The features' values in the rows as they were given."""
        own, whole = self.redundancy, components.copy()
        whole[:, own.dropped] += own.restore(components[:, own.kept], False)[:, own.dropped]
        return whole


def _is_exact(values: Array, rng: np.random.Generator, pool: Pool) -> bool:
    """Whether the rows are sums of features with no noise, which also makes columns dependent."""
    with offers():
        state = PILOT.run(values, values.shape[1], rng, pool).state
    return bool(state.error <= 1e-12 * squares(values - values.mean(axis=0)).sum())
