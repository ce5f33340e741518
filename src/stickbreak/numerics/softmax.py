"""From a tile's log-likelihoods to its responsibilities, best components or log densities.

r[k, i] = weight[i] * exp(score[k, i] + offset[k]) / sum_j exp(score[j, i] + offset[j])
"""

import math
from typing import Any

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, inner, namespace, to_host
from stickbreak.numerics.draws import BITS
from stickbreak.numerics.jit import kernel, require_equal, vector_kernel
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


def softmax(scores: Array, offsets: Array, weights: Array) -> float:
    """Turn `scores` (components, rows) plus `offsets` (components,) into responsibilities.

    Works in place, on a multiple of `PAD` rows. Each row's responsibilities sum to its weight.
    Returns their weighted entropy.
    """
    form = softmax_kernel if isinstance(scores, np.ndarray) else _softmax_on_device
    return form(scores, offsets, weights)


def _softmax_on_device(scores: Any, offsets: Array, weights: Array) -> float:
    xp, weight = namespace(scores), beside(weights, scores)
    scores += beside(offsets[:, None], scores)
    scores -= xp.max(scores, axis=0)
    gaps = xp.where(scores > _NEGLIGIBLE / BITS, scores, _UNDERFLOW)
    scores[...] = xp.exp(gaps)
    norms = xp.sum(scores, axis=0)
    scores *= weight / norms
    return float(xp.sum(weight * xp.log(norms))) - inner(scores, gaps)


@vector_kernel
def softmax_kernel(scores: Array, offsets: Array, weights: Array) -> float:
    n_components, n = scores.shape
    require_equal(len(offsets), n_components)
    strip = aligned(n_components, LANES)
    entropy = full(0.0)
    for i in range(0, n - LANES + 1, LANES):
        top = full(-math.inf)
        for k in range(n_components):
            score = load(scores, k * n + i) * BITS + offsets[k] * BITS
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
        factor = weight / norm
        entropy = entropy + weight * log2(norm) - factor * energy
        for k in range(n_components):
            store(scores, k * n + i, load(strip, k * LANES) * factor)
    return total(entropy) / BITS


def best_three(scores: Array, offsets: Array) -> tuple[Array, Array]:
    """The top three of `scores` (components, rows) plus `offsets`: indices and values, (3, rows).

    Places that no component fills have index 0 and value minus infinity.
    """
    if isinstance(scores, np.ndarray):
        return _best_three(scores, offsets)
    xp, places = namespace(scores), beside(np.arange(len(offsets))[:, None], scores)
    left, indices, values = scores + beside(offsets[:, None], scores), [], []
    for place in range(3):
        left = xp.where(places == indices[-1], -np.inf, left) if place else left
        indices.append(xp.argmax(left, axis=0))
        values.append(xp.max(left, axis=0))
    return to_host(xp.stack(indices)), to_host(xp.stack(values))


@kernel
def _best_three(scores: Array, offsets: Array) -> tuple[Array, Array]:
    n_components, n = scores.shape
    indices, values = np.empty((3, n), np.int64), np.empty((3, n))
    for place in range(3):
        for i in range(n):
            indices[place, i], values[place, i] = 0, -np.inf
    for k in range(n_components):
        for i in range(n):
            value, place = scores[k, i] + offsets[k], 2
            if value > values[2, i]:
                while place and value > values[place - 1, i]:
                    values[place, i] = values[place - 1, i]
                    indices[place, i] = indices[place - 1, i]
                    place -= 1
                indices[place, i], values[place, i] = k, value
    return indices, values


def best(scores: Array, offsets: Array) -> Array:
    """The index of the highest of `scores` (components, rows) plus `offsets`, for each row."""
    if isinstance(scores, np.ndarray):
        return _best(scores, offsets)
    return to_host(namespace(scores).argmax(scores + beside(offsets[:, None], scores), axis=0))


@kernel
def _best(scores: Array, offsets: Array) -> Array:
    n_components, n = scores.shape
    require_equal(len(offsets), n_components)
    indices, tops = np.zeros(n, np.int64), np.full(n, -np.inf)
    for k in range(n_components):
        offset = offsets[k]
        for i in range(n):
            value, top = scores[k, i] + offset, tops[i]
            indices[i] = k if value > top else indices[i]
            tops[i] = value if value > top else top
    return indices


def log_sum(scores: Array) -> Array:
    """The log of the sum of exponentials down each column, on the host."""
    xp = namespace(scores)
    top = xp.max(scores, axis=0)
    return to_host(top + xp.log(xp.sum(xp.exp(xp.maximum(scores - top, -60.0)), axis=0)))
