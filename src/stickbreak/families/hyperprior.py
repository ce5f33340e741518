"""A compiled Markov step on the hyperparameters of a normal-inverse-Wishart base measure.

    mean_precision ~ Exponential(1)
    dof - (d - 1)  ~ log-normal
    covariance     ~ Wishart(d + 1), where S_0 = dof * covariance

`covariance` is conjugate to the components' precisions, which are drawn for that. Then, with the
components integrated out, come Metropolis steps on its size and on the two numbers. Independent
columns are blocks of d = 1 that share those numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from stickbreak.families.heuristics import DOF_MEDIAN, HYPERPRIOR_VARIANCE, METROPOLIS_STEPS
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import wishart
from stickbreak.numerics.gram import factorise_one
from stickbreak.numerics.jit import bare_kernel, kernel
from stickbreak.numerics.learning import LOG_WIDTH

LEAST_VARIANCE = 1e-20  # of the learned prior, which exact duplicates would drive to zero
NAMES = "mean_precision", "dof", "covariance"


class Hyperparameters(NamedTuple):
    """A step changes `numbers` and `covariances` in place."""

    numbers: Array
    """`mean_precision` and `dof`."""
    means: Array
    """(blocks, d)"""
    covariances: Array
    """(blocks, d, d)"""
    learned: Array
    """For each of `NAMES`."""
    work: Array
    """For `factorise_one`."""


@bare_kernel
def write_prior(state: Hyperparameters, b: int, kappa: float, weight: float, prior: Array) -> None:
    """As packed statistics, where S_0 is `weight` times the block's covariance."""
    mean, at = state.means[b], 1
    prior[0] = kappa
    for i in range(len(mean)):
        prior[at] = kappa * mean[i]
        for j in range(i + 1):
            prior[at + 1 + j] = kappa * mean[i] * mean[j] + weight * state.covariances[b, i, j]
        at += i + 2


@bare_kernel
def _log_gammas(dof: float, d: int) -> float:
    total = 0.0
    for j in range(d):
        total += math.lgamma(0.5 * (dof - j))
    return total


@bare_kernel
def _of_kappa(kappa: float, dof: float, d: int) -> float:
    """The determinant of the Gram matrix is that of the scale matrix times kappa."""
    return 0.5 * (dof - d) * math.log(kappa)


@bare_kernel
def write_table(kappa: float, dof: float, d: int, power: float, table: Array) -> None:
    """For each size of a cluster, the part of log Z that is not the Gram matrix's determinant."""
    gammas = 0.0
    for size in range(len(table)):
        nu = dof + power * size
        if power == 1.0 and size and d > 2:
            gammas += math.lgamma(0.5 * nu) - math.lgamma(0.5 * (nu - d))
        else:
            gammas = _log_gammas(nu, d)
        table[size] = gammas + _of_kappa(kappa + power * size, nu, d)


@bare_kernel
def _log_posterior(
    state: Hyperparameters, stats: Array, kappa: float, dof: float, size: float, room: Array
) -> float:
    """With the covariances `size` times as large. A density of the three logarithms."""
    (n_blocks, d), prior, gram = state.means.shape, room[0], room[1]
    value = -len(stats) * n_blocks * (_log_gammas(dof, d) + _of_kappa(kappa, dof, d))
    for k in range(len(stats)):
        n = stats[k, 0, 0]
        value += n_blocks * (_log_gammas(dof + n, d) + _of_kappa(kappa + n, dof + n, d))
    for b in range(n_blocks):
        write_prior(state, b, kappa, dof * size, prior)
        value += 0.5 * len(stats) * dof * factorise_one(prior, d + 1, False, state.work, gram)
        for k in range(len(stats)):
            for p in range(len(prior)):
                gram[p] = prior[p] + stats[k, b, p]
            log_det = factorise_one(gram, d + 1, False, state.work, gram)
            value -= 0.5 * (dof + stats[k, b, 0]) * log_det
        for i in range(d if state.learned[2] else 0):
            variance = size * state.covariances[b, i, i]
            value += 0.5 * (d + 1) * (math.log(size) - variance / HYPERPRIOR_VARIANCE)
    excess = math.log((dof - d + 1) / (DOF_MEDIAN * (d + 1)))
    return value + math.log(kappa) - kappa - 0.5 * (excess / LOG_WIDTH) ** 2


@kernel
def _draw_covariance(
    state: Hyperparameters, stats: Array, b: int, prior: Array, rng: np.random.Generator
) -> None:
    kappa, dof, d = state.numbers[0], state.numbers[1], state.means.shape[1]
    write_prior(state, b, kappa, dof, prior)
    rate, scale = np.eye(d) * ((d + 1) / HYPERPRIOR_VARIANCE), np.empty((d, d))
    for own in stats[:, b]:
        gram = prior + own
        for i in range(d):
            row = (i + 1) * (i + 2) // 2
            for j in range(i + 1):
                sums = gram[row] * gram[(j + 1) * (j + 2) // 2]
                scale[i, j] = gram[row + 1 + j] - sums / gram[0]
            scale[i, i] = max(scale[i, i], 0.0) + 1e-12 * gram[row + 1 + i]
        precision = wishart(dof + own[0], scale, rng)
        for i in range(d):
            for j in range(d):
                rate[i, j] += dof * precision[i, j]
    drawn = wishart(d + 1 + len(stats) * dof, rate, rng)
    for i in range(d):
        for j in range(d):
            state.covariances[b, i, j] = drawn[i, j]
        state.covariances[b, i, i] += 1e-12 * drawn[i, i] + LEAST_VARIANCE


@kernel
def step(state: Hyperparameters, stats: Array, rng: np.random.Generator) -> None:
    """Given `stats`, (clusters, blocks, terms): packed Gram matrices of [1, x]."""
    (n_blocks, d), learned = state.means.shape, state.learned
    room = np.empty((2, stats.shape[2]))
    for b in range(n_blocks if learned[2] else 0):
        _draw_covariance(state, stats, b, room[0], rng)
    now = state.numbers[0], state.numbers[1], 1.0
    current = _log_posterior(state, stats, now[0], now[1], now[2], room)
    for which in range(3):
        for width in METROPOLIS_STEPS:
            if not learned[which]:
                break
            (kappa, dof, size), move = now, width * rng.standard_normal()
            if which == 0:
                kappa *= math.exp(move)
            elif which == 1:
                dof = d - 1 + (dof - d + 1) * math.exp(move)
                size *= 1.0 if learned[2] else now[1] / dof  # a given S_0 stays
            else:  # the means keep their spread, which is the covariance over kappa
                factor = math.exp(move / (2 * math.sqrt(n_blocks * d)))
                kappa, size = kappa * (factor if learned[0] else 1.0), size * factor
            found = _log_posterior(state, stats, kappa, dof, size, room)
            if rng.standard_exponential() > current - found:
                now, current = (kappa, dof, size), found
    state.numbers[0], state.numbers[1] = now[0], now[1]
    flat = state.covariances.ravel()
    for p in range(len(flat)):
        flat[p] *= now[2]
