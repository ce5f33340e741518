"""Responsibilities from log-likelihoods, vectorised along the rows of a tile."""

import math
from typing import Any

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, inner, namespace
from stickbreak.numerics.jit import vector_kernel
from stickbreak.numerics.simd import (
    LANES,
    aligned,
    exp2,
    full,
    if_greater,
    load,
    log2,
    store,
    total,
)

# A component this many bits behind a row's best gets exactly zero. That is below the error of
# `exp2`, and it keeps denormal numbers, which are slow, out of the product that follows.
_NEGLIGIBLE = -40.0
_UNDERFLOW = -1000.0  # nats, whose exponential is zero
_BITS = 1.0 / math.log(2.0)


def softmax(scores: Array, offsets: Array, weights: Array) -> float:
    """Turn `scores` (components, rows) plus `offsets` (components,) into responsibilities.

    Works in place, on a multiple of `LANES` rows. Each row's responsibilities sum to its weight.
    Returns their weighted entropy.
    """
    form = softmax_kernel if isinstance(scores, np.ndarray) else _softmax_on_device
    return form(scores, offsets, weights)


def _softmax_on_device(scores: Any, offsets: Array, weights: Array) -> float:
    xp, weight = namespace(scores), beside(weights, scores)
    scores += beside(offsets[:, None], scores)
    scores -= xp.max(scores, axis=0)
    gaps = xp.where(scores > _NEGLIGIBLE / _BITS, scores, _UNDERFLOW)
    scores[...] = xp.exp(gaps)
    norms = xp.sum(scores, axis=0)
    scores *= weight / norms
    return float(xp.sum(weight * xp.log(norms))) - inner(scores, gaps)


@vector_kernel
def softmax_kernel(scores: Array, offsets: Array, weights: Array) -> float:
    n_components, n = scores.shape
    strip = aligned(n_components, LANES)
    entropy = full(0.0)
    for i in range(0, n - LANES + 1, LANES):
        top = full(-math.inf)
        for k in range(n_components):
            score = load(scores, k * n + i) * _BITS + offsets[k] * _BITS
            store(strip, k * LANES, score)
            top = if_greater(score, top, score, top)
        norm, energy = full(0.0), full(0.0)
        for k in range(n_components):
            gap = load(strip, k * LANES) - top
            odds = if_greater(gap, _NEGLIGIBLE, exp2(gap), 0.0)
            store(strip, k * LANES, odds)
            norm = norm + odds
            energy = if_greater(gap, _NEGLIGIBLE, energy + odds * gap, energy)
        weight = load(weights, i)
        share = weight / norm
        entropy = entropy + weight * log2(norm) - share * energy
        for k in range(n_components):
            store(scores, k * n + i, load(strip, k * LANES) * share)
    return total(entropy) / _BITS
