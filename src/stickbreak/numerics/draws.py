"""Draws on the log scale: gammas, Dirichlets, betas, sticks, and labels from log-likelihoods.

About half of all Gamma(0.001) draws round to zero. Their logarithms are ordinary numbers:
log Gamma(a) = log Gamma(a + 1) + log(uniform) / a (Marsaglia and Tsang, 2000).
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import inner_kernel, kernel, vector_kernel
from stickbreak.numerics.simd import LANES, exp2, full, if_greater, load, store


def log_gamma(shape: ArrayLike, rng: np.random.Generator) -> Array:
    """The log of a Gamma(shape, 1) draw for each entry. Shape zero gives minus infinity."""
    shape = np.asarray(shape, float)
    with np.errstate(divide="ignore", over="ignore"):
        shrink = rng.standard_exponential(shape.shape) / shape
    return np.log(rng.standard_gamma(shape + 1.0)) - shrink


def log_dirichlet(alphas: ArrayLike, rng: np.random.Generator) -> Array:
    """The log of a Dirichlet draw along the last axis."""
    logs = log_gamma(alphas, rng)
    logs -= logs.max(axis=-1, keepdims=True)
    return logs - np.log(np.exp(logs).sum(axis=-1, keepdims=True))


def log_beta(a: ArrayLike, b: ArrayLike, rng: np.random.Generator) -> tuple[Array, Array]:
    """The logs of Beta(a, b) draws, and of one minus each."""
    logs = log_dirichlet(np.stack(np.broadcast_arrays(a, b), axis=-1), rng)
    return logs[..., 0], logs[..., 1]


@kernel
def wishart(dof: float, rate: Array, rng: np.random.Generator) -> Array:
    """A matrix with mean `dof` times the inverse of `rate`, of which the lower triangle is read.

    By Bartlett's decomposition, in loops, as LAPACK's calls cost more than a small matrix does.
    """
    d = len(rate)
    cholesky, root, drawn = np.zeros((d, d)), np.zeros((d, d)), np.empty((d, d))
    for i in range(d):
        for j in range(i + 1):
            rest = rate[i, j]
            for p in range(j):
                rest -= cholesky[i, p] * cholesky[j, p]
            own = math.sqrt(max(rest, 1e-15 * rate[i, i])) if i == j else rest / cholesky[j, j]
            cholesky[i, j] = own
            root[i, j] = rng.standard_normal() if i > j else math.sqrt(rng.chisquare(dof - i))
    for i in range(d - 1, -1, -1):  # solve with the transposed factor
        for p in range(d):
            root[i, p] /= cholesky[i, i]
        for j in range(i):
            for p in range(d):
                root[j, p] -= cholesky[i, j] * root[i, p]
    for i in range(d):
        for j in range(i + 1):
            total = 0.0
            for p in range(d):
                total += root[i, p] * root[j, p]
            drawn[i, j] = drawn[j, i] = total
    return drawn


def log_sticks(a: ArrayLike, b: ArrayLike, rng: np.random.Generator) -> Array:
    """The log pieces of a stick broken at Beta(a_k, b_k) fractions and, last, of what is left."""
    taken, left = log_beta(a, b, rng)
    return np.append(taken, 0.0) + np.append(0.0, left.cumsum())


BITS = 1.0 / math.log(2.0)  # in a nat


def choose(log_chances: Array, rng: np.random.Generator) -> Array:
    """An index along the last axis, with chances in proportion to the exponentials."""
    return np.asarray((log_chances + rng.gumbel(size=log_chances.shape)).argmax(axis=-1))


@inner_kernel
def pick(bits: Array, count: int, uniform: float) -> int:
    """One of the first `count` entries, in proportion to 2 ** `bits`, which are overwritten.

    `bits` must have room for a whole vector past `count`.
    """
    top = bits[0]
    for k in range(1, count):
        top = bits[k] if bits[k] > top else top
    for first in range(0, count, LANES):
        gap = load(bits, first) - top
        store(bits, first, if_greater(gap, -1000.0, exp2(gap), 0.0))
    total = 0.0
    for k in range(count):
        total += bits[k]
        bits[k] = total
    chosen = 0
    for k in range(count - 1):
        chosen += bits[k] <= uniform * total
    return chosen


@vector_kernel
def draw_sliced(scores: Array, weights: Array, slices: Array, uniforms: Array) -> Array:
    """For each row, a component whose weight is above the row's slice, by its likelihood.

    `scores` (components, rows) are overwritten. Labels come back as doubles.
    """
    n_components, n = scores.shape
    labels = np.empty(n)
    for i in range(0, n - LANES + 1, LANES):
        level, top = load(slices, i), full(-math.inf)
        for k in range(n_components):
            score = if_greater(weights[k], level, load(scores, k * n + i) * BITS, -math.inf)
            store(scores, k * n + i, score)
            top = if_greater(score, top, score, top)
        total = full(0.0)
        for k in range(n_components):
            gap = load(scores, k * n + i) - top
            total = total + if_greater(gap, -1000.0, exp2(gap), 0.0)
            store(scores, k * n + i, total)
        target, label = total * load(uniforms, i), full(0.0)
        for k in range(n_components - 1):
            label = label + if_greater(load(scores, k * n + i), target, 0.0, 1.0)
        store(labels, i, label)
    return labels


@vector_kernel
def reseat(
    scores: Array, joins: Array, places: Array, labels: Array, sizes: Array, uniforms: Array
) -> None:
    """Redraw some rows' labels among the clusters there are. A row that is alone stays."""
    bits = np.empty(len(sizes) + LANES)
    for i in range(len(places)):
        if sizes[labels[places[i]]] > 1:
            sizes[labels[places[i]]] -= 1
            for k in range(len(sizes)):
                bits[k] = joins[sizes[k]] + BITS * scores[k, i]
            labels[places[i]] = pick(bits, len(sizes), uniforms[i])
            sizes[labels[places[i]]] += 1
