"""Stays that need not be geometric: negative binomial durations (Johnson and Willsky, 2014).

    steps - 1 ~ NegativeBinomial(shape, mean)

A state of shape r is a line of r stages, each left at one rate. It is entered with 1 + Binomial(r -
1, stay) stages to go. So the chain over stages is Markov, and shape 1 is the geometric state.
"""

import math

import numpy as np
from scipy import stats

from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.messages import Chain
from stickbreak.numerics.arrays import Array

MOST_STAGES = 256  # of all the states together


def staged(transitions: Array, shapes: Array) -> Array:
    """(stages + 1, stages), with the mean stays and the next states of `transitions`."""
    k, owners, ends = len(shapes), np.arange(len(shapes)).repeat(shapes), shapes.cumsum() - 1
    kept = transitions.diagonal()
    stay = (kept / (kept + shapes * (1 - kept)))[owners]
    entries = stats.binom.pmf(ends[owners] - np.arange(len(owners)), shapes[owners] - 1, stay)
    onward = transitions * (1 - np.eye(k + 1, k))
    onward = (onward / np.maximum(onward.sum(axis=1, keepdims=True), 1e-300))[:, owners] * entries
    moves = np.diag(1 - stay[:-1], 1)
    moves[ends] = onward[:-1] * (1 - stay[ends, None])
    # A sequence may begin at any time in a stay.
    within = np.concatenate(
        [own.cumsum() / own.cumsum().sum() for own in np.split(entries, ends[:-1] + 1)]
    )
    return np.vstack((moves + np.diag(stay), transitions[-1, owners] * within))


class StagedChain(Chain):
    """A chain over stages, which takes the scores of states and gives their chances."""

    def __init__(self, transitions: Array, shapes: Array) -> None:
        super().__init__(np.log(staged(transitions, shapes) + 1e-300))
        self.owners, self.firsts = np.arange(len(shapes)).repeat(shapes), shapes.cumsum() - shapes

    def observe(self, beliefs: Array, scores: Array, weights: Array, tops: Array) -> None:
        super().observe(beliefs, scores[self.owners], weights, tops)

    def by_state(self, chances: Array) -> Array:
        return np.add.reduceat(chances[:, : self.n_states], self.firsts, axis=1)

    def _within(self, chances: Array) -> Array:
        return np.asarray(chances * (self.owners[:, None] == self.owners))


def learned_shapes(states: Array, stays: Array, means: Array) -> Array:
    """The shape of each state, from the lengths of whole `stays` in `states` and their `means`."""
    shapes = np.array(heuristics.SHAPES)
    shapes = shapes[shapes <= max(MOST_STAGES // len(means), 1)]
    logs = np.zeros((len(means), len(shapes)))
    for k, mean in enumerate(means.tolist()):
        lengths, counts = np.unique(stays[states == k] - 1, return_counts=True)
        logs[k] = counts @ stats.nbinom.logpmf(
            lengths[:, None], shapes, shapes / (shapes + mean - 1)
        )
    gains = np.nan_to_num(logs - logs[:, :1])
    if (gains.max(axis=1) - math.log(len(shapes))).clip(0).sum() < heuristics.SHAPE_ODDS:
        return np.ones(len(means), int)
    return shapes[(gains - (shapes > 1) * math.log(len(shapes))).argmax(axis=1)]
