"""The solutions for all penalties, and the choice of one.

With E(k) the least squared error of k clusters, k minimises E(k) + penalty x k for penalties
between the slopes of the lower convex hull of E on either side of k: from what one more cluster
would gain, up to what one fewer would cost. Real groups show as a range that is wide on a log
scale. A doubtful one is tested against one cloud, in `null.py`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from stickbreak.models.dpmeans import heuristics as tuned
from stickbreak.models.dpmeans.descent import Descent
from stickbreak.models.dpmeans.null import beats_one_cloud
from stickbreak.models.dpmeans.points import Points
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, serializable


@serializable("penalty path")
@dataclass(frozen=True, eq=False)
class PenaltyPath:
    """Solutions by rising size. Each is the best for penalties from `low` to `high`."""

    sizes: Array
    errors: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, sizes: Array, errors: Array, last_gain: float = 0.0) -> Self:
        """The lower convex hull of solutions of different sizes, given in rising order."""

        def slope(a: int, b: int) -> float:
            return float((errors[a] - errors[b]) / (sizes[b] - sizes[a]))

        hull = [0]
        for new in range(1, len(sizes)):
            if errors[new] < errors[hull[-1]]:
                while len(hull) > 1 and slope(hull[-2], hull[-1]) <= slope(hull[-1], new):
                    hull.pop()
                hull.append(new)
        slopes = list(map(slope, hull, hull[1:]))
        low = np.array([*slopes, min(last_gain, *slopes[-1:], math.inf)])
        return cls(sizes[hull], errors[hull], low, np.array([math.inf, *slopes]))

    @property
    def ratios(self) -> Array:
        """The width of each range, or 1 where an end is open."""
        known = (self.low > 0) & (self.high < math.inf)
        return np.where(known, self.high, 1.0) / np.where(known, self.low, 1.0)

    def middle(self, index: int) -> float:
        """A penalty well inside a range."""
        low, high = self.low[index], self.high[index]
        if high == math.inf:
            return float(2 * low) or 1.0
        return float(math.sqrt(low) * math.sqrt(high) if low else high / 2)

    def check(self) -> None:
        for array in self.sizes.astype(float), self.errors, self.low, np.minimum(self.high, 0.0):
            require(array, len(self.sizes))


class Choice(NamedTuple):
    path: PenaltyPath
    penalty: float
    centres: Array
    ratio: float


def choose(points: Points, rng: np.random.Generator, about: int | None = None) -> Choice:
    """The finest clear solution, or else the one that stands out most. `about` is a rough count."""
    size = max(tuned.SAMPLE, tuned.ROUGH_ROWS * (about or 0))
    choice = _choose(points, size, rng, about)
    # The clusters may be too many for the first sample to show.
    affordable = (2 * size / tuned.PATH_ROWS_PER_CLUSTER) ** 2 * points.width < tuned.PATH_WORK
    unclear = choice.ratio < tuned.CLEAR_RATIO and not about
    if unclear and affordable and tuned.FINER_SAMPLE * len(points) > size:
        finer = _choose(points, tuned.FINER_SAMPLE * size, rng, about)
        if finer.ratio > max(tuned.FAINT_RATIO, tuned.FINER_LEAD * choice.ratio):
            return finer
    return choice


def _choose(points: Points, size: int, rng: np.random.Generator, about: int | None) -> Choice:
    sample = points.sample(size, rng)
    n = len(sample)
    repeated = (
        n <= tuned.FEW_ROWS and points.weights.sum() >= tuned.REPEATS * n * points.weights.min()
    )
    affordable = int(math.sqrt(tuned.PATH_WORK / points.width))
    finest = min(max(n // 2, 2), size // tuned.PATH_ROWS_PER_CLUSTER, affordable)
    finest = n if repeated else max(finest, tuned.ROUGH_FINEST * (about or 0))
    path, centres, solid = _solutions(sample, finest)
    sizes, ratios = path.sizes, path.ratios

    # Even without groups, ranges are wider among few clusters. At the fine end they are noise.
    scores = np.log(ratios) - tuned.CHANCE_EXPONENT * np.log((solid + 0.5) / (solid - 0.5))
    scores -= np.where(ratios < tuned.FAINT_RATIO, tuned.FAINT_COST * np.log(solid), 0.0)
    trusted = (sizes <= tuned.TRUSTED * min(finest, n / 2)) | (repeated & (sizes == n))
    crowding = 0 if repeated else tuned.CLEAR_CROWDING * sizes / n
    clear = trusted & (ratios > tuned.CLEAR_RATIO * (1 + crowding))
    whole = np.flatnonzero(clear & (solid == 1)).max(initial=0)  # one cluster, and any outliers
    parted = trusted & (solid > 1) & (sizes > sizes[whole])
    if about:
        misses = np.maximum(np.abs(np.log(sizes / about)), math.log(tuned.ROUGH_FACTOR))
        best = np.where(misses == misses.min(), scores, -np.inf).argmax() if about > 1 else whole
    elif not parted.any():
        best = whole
    else:
        sure = np.flatnonzero(clear & parted)
        best = sure[-1] if len(sure) else np.where(parted, scores, -np.inf).argmax()
        # The tails of many skewed columns gain alike, and so make a clear range of their own.
        tails = path.errors[best] > tuned.TAILS * path.errors[whole] and 2 < sizes[best] <= (
            sizes[whole] + 2 * points.width
        )
        if tails or not len(sure):
            labels = sample.nearest(centres[whole])[0]
            bulk = sample.embedded().subset(labels == np.bincount(labels).argmax())
            best = best if beats_one_cloud(bulk, sizes[best] - sizes[whole] + 1, rng) else whole
    return Choice(path, path.middle(int(best)), centres[best], ratios[best])


def _solutions(points: Points, finest: int) -> tuple[PenaltyPath, list[Array], Array]:
    """Split far too finely and merge back, with Lloyd passes between.

    Also gives each solution's centres, and how many of its clusters are more than a few outliers.
    """
    descent = Descent(points, tol=tuned.PATH_TOL)
    state = descent.lloyd(descent.grow(descent.start(), finest), tuned.FINEST_PASSES)
    last_gain = descent.cuts(state)[1].max() if state.error else _resolution(points)
    found = {}
    while True:
        rows = np.bincount(state.labels)
        least = min(max(tuned.OUTLIER_ROWS, rows.max() / tuned.OUTLIER_RATIO), rows.max())
        found[len(state)] = state.error, state.centres, np.count_nonzero(rows >= least)
        if len(state) == 1:
            break
        state = descent.merge(state, math.inf, -(-len(state) // tuned.MERGED), tuned.MERGE_SPREAD)
        state = descent.lloyd(state, tuned.STEP_PASSES if len(state) < tuned.STEP_CLUSTERS else 0)
    sizes = np.array(sorted(found))
    path = PenaltyPath.of(sizes, np.array([found[size][0] for size in sizes]), last_gain)
    return path, [found[k][1] for k in path.sizes], np.array([found[k][2] for k in path.sizes])


def _resolution(points: Points) -> float:
    """The cost of merging two typical rows one rounding step apart. No finer gain is credible."""
    steps = np.diff(np.sort(points.take(np.arange(len(points))), axis=0), axis=0)
    step = steps.min(where=steps > 0, initial=math.inf)
    return float(points.weights.mean() * step**2 / 2) if step < math.inf else 0.0
