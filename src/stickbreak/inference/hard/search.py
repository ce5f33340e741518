"""Where a descent starts: on a sample, so that all the rows are visited only a few times."""

import math
from dataclasses import replace

import numpy as np

from stickbreak.inference.hard.descent import SAMPLE, Descent, Partition

_MEAN_ROWS = 8  # a sample's clusters must gain the error of this many of its rows
_SHAKEN = 4e7  # rows x clusters x columns, up to which a solution is shaken in full
_GROUP = 20  # rows that are more than outliers
_APART = 16.0  # mean squared errors, from a rare group to the cluster that holds it
_LEAD = 1.2  # the least ratio of gains between which a penalty is put


def warm_start(descent: Descent, rng: np.random.Generator) -> Partition:
    """A good solution on a sample, carried over to all the rows."""
    points = descent.points
    size = max(SAMPLE, 16 * (descent.count or 0))
    sample = points.sample(size, rng)
    small = Descent(sample, descent.penalty, descent.count, 1e-4)
    state = small.start()
    if descent.count is None and len(points) > size:
        # A row of the sample stands for many, and at a low penalty would be a cluster of its own.
        while (floor := _MEAN_ROWS * state.error / len(sample)) > descent.penalty:
            small, before = replace(small, penalty=floor), state
            state = small.settle(state, 1)[0]
            if len(state) <= len(before):
                return descent.assign(state.centres)
        small = replace(small, penalty=descent.penalty)
    state = small.settle(state)[0]
    cheap = len(sample) * len(state) * sample.width < _SHAKEN
    return descent.assign(small.shake(state, 4 if cheap else 1).centres)


def with_rare(descent: Descent, state: Partition) -> tuple[Descent, Partition]:
    """A chosen penalty lowered to admit small distant groups, if that parts no other cluster.

    Their range of penalties is too narrow to be chosen for its width.
    """
    weights, trial, least = descent.points.weights, replace(descent, trace=[]), math.inf
    best, total = (descent, state), weights.sum()
    for _ in range(8 if total > 100 * _GROUP * weights.min() else 0):
        sides, gains, centres = trial.cuts(state)
        gain, k = gains.max(), gains.argmax()
        if _LEAD * gain < least < descent.penalty:
            penalty = math.sqrt(gain) * math.sqrt(least) or least / 2
            best = replace(descent, penalty=penalty, trace=[]), state
        part = np.bincount(sides[own := state.labels == k], weights[own], 2).min()
        if part < _GROUP * weights.min() or gain <= _APART * part * state.error / total:
            break
        others = np.delete(state.centres, k, axis=0)
        state, least = (
            trial.assign(np.vstack((others, centres[2 * k : 2 * k + 2]))),
            min(least, gain),
        )
    return best
