"""Stepwise K-features: the best solution of each size, and the choice of a penalty from them."""

import logging
import math
from dataclasses import dataclass, field

import numpy as np

from stickbreak.inference.features.descent import Descent, Factors
from stickbreak.inference.features.sweep import MOST_FEATURES
from stickbreak.inference.hard.path import PenaltyPath
from stickbreak.numerics.arrays import Array

log = logging.getLogger(__name__)

_MARKED = 3.0  # a fall in the gain by this ratio ends a run of real features
_INTO_NOISE = 1.5  # and by this ratio, if what follows is no more than noise would give
_MARGIN = 1.15
_PATIENCE = 3
_REACH = 20  # features beyond the start that are searched with care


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
        return known is None or state.error < known.error * (1 - 1e-4) - margin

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
        # more bit for each row gains up to log 4 of it.
        gain = 2 / math.pi + 0.75 * np.minimum(sizes / d, 1.0) ** 2
        return np.asarray(_MARGIN * variances * (np.sqrt(gain * n) + math.sqrt(d)) ** 2)

    def verdicts(self) -> tuple[PenaltyPath, Array, Array]:
        """The path, which of its solutions end on a feature above noise, and which end a run."""
        path = self.path()
        noise = self.noise(path.sizes, path.errors)
        above = path.high > noise
        above[1:] &= path.high[1:] > noise[:-1] / _MARGIN
        ends = path.ratios > np.where(path.low < noise, _INTO_NOISE, _MARKED)
        return path, above, above & ends

    def _is_common(self, size: int) -> bool:
        """Whether a solution does more than set outliers apart."""
        counts = self.best[size].features.sum(axis=0)
        return bool((np.minimum(counts, self.shape[0] - counts) >= 3).any())

    def far_enough(self, penalty: float) -> bool:
        """Whether larger solutions are unlikely to be chosen."""
        size = max(self.best)
        if penalty:
            return size >= len(self.cheapest(penalty)) + _PATIENCE
        path, above, ends = self.verdicts()
        common = np.array([self._is_common(size) for size in path.sizes])
        last_end = path.sizes[ends & common].max(initial=0)
        in_noise = size >= path.sizes[above][-1] + _PATIENCE
        return bool(in_noise or size > self.shape[0] // 2 + 1 or 0 < last_end <= (size - 8) / 2)

    def cheapest(self, penalty: float) -> Factors:
        return min(self.best.values(), key=lambda state: state.error + penalty * len(state))

    def penalty(self) -> float:
        """One for the end of the last run of real features, or else for the widest range."""
        path, above, ends = self.verdicts()
        common = np.array([self._is_common(size) for size in path.sizes])
        if (ends & common).any():
            return path.middle(np.flatnonzero(ends & common)[-1])
        widths = np.where(above & common, path.ratios, 0.0)
        return path.middle(int(widths.argmax() if widths.any() else np.flatnonzero(above)[-1]))


def stepwise(descent: Descent, start: Array, shape: tuple[int, int], count: int | None) -> Steps:
    """Add features one at a time, and step back whenever that much betters a smaller solution."""
    steps, state = Steps(shape), descent.alternate(descent.fit(start))
    steps.offer(descent.start())
    fewer, reach = state, len(state) + _REACH
    while steps.offer(fewer):
        fewer = descent.remove(fewer, passes=int(len(fewer) < 8) + int(len(fewer) == len(state)))
    while state.error > steps.rounding and len(state) < MOST_FEATURES:
        careful = len(state) < reach
        if not (careful or count or descent.penalty):
            break
        grown = descent.add(state) if careful else descent.add(state, passes=1)
        if not steps.offer(grown) and len(grown) <= len(state):
            break
        margin, state = max(state.error - grown.error, 0.0) / 4, steps.best[len(grown)]
        while careful and len(state) > 2 and steps.offer(fewer := descent.remove(state, 2), margin):
            state = fewer
        log.info("%d features", len(state))
        if len(state) == max(steps.best) and (
            len(state) > count + 1 if count else steps.far_enough(descent.penalty)
        ):
            break
    return steps
