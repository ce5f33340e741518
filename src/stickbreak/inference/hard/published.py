"""DP-means as Kulis and Jordan (2012) give it: one row at a time, in the order of the rows."""

import numpy as np

from stickbreak.inference.hard.descent import Descent, Partition, check_count, compact
from stickbreak.inference.hard.kernels import gaps_from
from stickbreak.inference.hard.points import Points
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel

_BLOCK_NUMBERS = 32_768


@kernel
def _visit(
    values: Array, weights: Array, columns: Array, count: int, penalty: float
) -> tuple[Array, Array, int]:
    """Labels, squared distances and the new count. `columns` has room for a centre per row."""
    labels, distances = np.empty(len(values), np.int64), np.empty(len(values))
    gaps = np.empty(columns.shape[1])
    for i in range(len(values)):
        gaps_from(columns, values[i], gaps[:count])
        best = 0
        for k in range(count):
            best = k if gaps[k] < gaps[best] else best
        labels[i], distances[i] = best, gaps[best]
        if weights[i] * gaps[best] > penalty:
            for c in range(len(columns)):
                columns[c, count] = values[i, c]
            labels[i], distances[i], count = count, 0.0, count + 1
    return labels, distances, count


def _sweep(points: Points, centres: Array, penalty: float) -> Partition:
    size = min(max(_BLOCK_NUMBERS // points.width, 16), 1024)
    labels, distances = np.empty(len(points), np.int64), np.empty(len(points))
    columns, count = np.ascontiguousarray(centres.T), len(centres)
    for start in range(0, len(points), size):
        index = np.arange(start, min(start + size, len(points)))
        if columns.shape[1] < count + size:
            columns = np.hstack((columns, np.zeros((points.width, count + size))))
        found = _visit(points.take(index), points.weights[index], columns, count, penalty)
        labels[index], distances[index], count = found
        check_count(count, points.width)
    centres = columns[:, :count].T.copy()
    return Partition(*compact(centres, labels), distances, float(points.weights @ distances))


def published(descent: Descent, passes: int) -> tuple[Partition, bool]:
    """Passes from one cluster at the mean, and whether the labels came to rest."""
    points, state = descent.points, descent.start()
    for _ in range(passes):
        before = state.labels
        state = _sweep(points, points.means(before, state.centres)[1], descent.penalty)
        descent.trace.append(descent.objective(state))
        if np.array_equal(before, state.labels):
            return state, True
    return state, False


def farthest_first(points: Points, count: int) -> float:
    """The penalty for about `count` clusters.

    Starting from the mean, the row farthest from all chosen so far is chosen, `count` times. The
    penalty is the squared distance of the last.
    """
    costs = points.weights * Descent(points).start().distances
    for _ in range(count - 1):
        row = points.take(np.array([costs.argmax()]))
        distances = points.nearest(row, np.zeros(len(points), np.int64))[1]
        costs = np.minimum(costs, points.weights * distances)
    return float(costs.max())
