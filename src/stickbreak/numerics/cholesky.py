"""Cholesky factors of large C-ordered matrices, in place. Only lower triangles are read."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from stickbreak.numerics import panels
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.simd import WIDE

_PANEL_ROWS = 300  # below this, packing and compiling cost more than the wider vectors save


def factor(build: Callable[[], Array]) -> Array:
    """The lower factor of what `build` returns, with the least relative jitter that allows one."""
    for jitter in 0.0, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4:
        matrix = build()
        matrix.flat[:: len(matrix) + 1] *= 1 + jitter
        if WIDE and len(matrix) >= _PANEL_ROWS:
            failed = not panels.factor(matrix)
        else:
            upper, failed = lapack.dpotrf(matrix.T, lower=0, overwrite_a=1)
            matrix = upper.T
        if not failed and np.isfinite(matrix.diagonal()).all():
            return matrix
    raise ValueError("the covariance is not positive definite: check the hyperparameters' units")


def solve(lower: Array, right: Array, transposed: bool = False) -> Array:
    """The inverse of `lower`, or of its transpose, times a vector or a matrix."""
    if right.ndim == 1:
        return blas.dtrsv(lower.T, right, lower=0, trans=int(not transposed))
    return blas.dtrsm(1.0, lower.T, right.T, side=1, lower=0, trans_a=int(transposed)).T


def inverse(lower: Array) -> Array:
    """The lower triangle of the inverse of `lower @ lower.T`, in the place of `lower`."""
    if WIDE and len(lower) >= _PANEL_ROWS:
        panels.invert(lower)
        return lower
    return lapack.dpotri(lower.T, lower=0, overwrite_c=1)[0].T


def normal_draws(covariance: Array, count: int, rng: np.random.Generator) -> Array:
    """Draws of mean zero, shaped (row, draw). The covariance may be singular."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(values.clip(0))) @ rng.standard_normal((len(values), count))
