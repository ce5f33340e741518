"""Where a descent starts: on a sample, so that all the rows are visited only a few times."""

from dataclasses import replace

import numpy as np

from stickbreak.inference.hard.descent import SAMPLE, Descent, Partition

_MEAN_ROWS = 8  # a sample's clusters must gain the error of this many of its rows
_SHAKEN = 4e7  # rows x clusters x columns, up to which a solution is shaken in full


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
