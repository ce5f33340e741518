"""Cholesky factors of C-ordered matrices, by LAPACK or on a GPU. Only lower triangles are read."""

from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import array_api_compat as compat
import numpy as np
from scipy.linalg import blas, lapack

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, identity, namespace, to_host


def factor(build: Callable[[], Array]) -> Array:
    """The lower factor of what `build` returns, with the least relative jitter that allows one."""
    for jitter in 0.0, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4:
        matrix = build()
        _flat(matrix)[:: matrix.shape[0] + 1] *= 1 + jitter
        if not isinstance(matrix, np.ndarray):
            matrix, failed = _factor_on_device(matrix)
        else:
            upper, failed = lapack.dpotrf(matrix.T, lower=0, overwrite_a=1)
            matrix = upper.T
        if not failed and np.isfinite(diagonal(matrix)).all():
            return matrix
    raise ValueError("the covariance is not positive definite: check the hyperparameters' units")


def _factor_on_device(matrix: Any) -> tuple[Any, bool]:
    linalg, raising = namespace(matrix).linalg, nullcontext()
    if compat.is_cupy_array(matrix):  # by default it fails in silence
        raising = import_module("cupyx").errstate(linalg="raise")
    try:
        with raising:
            return linalg.cholesky(matrix), False
    except getattr(linalg, "LinAlgError", np.linalg.LinAlgError):
        return matrix, True


def _flat(matrix: Any) -> Any:
    xp = namespace(matrix)
    return matrix.flat if xp is np else xp.reshape(matrix, (-1,))


def diagonal(matrix: Any) -> Array:
    """On the host."""
    return to_host(namespace(matrix).linalg.diagonal(matrix))


def add_to_diagonal(matrix: Any, value: float | Array) -> None:
    """One number, or a host vector."""
    added = beside(value, matrix) if isinstance(value, np.ndarray) else value
    _flat(matrix)[:: matrix.shape[0] + 1] += added


def add_products(matrix: Array, rows: Array) -> None:
    """Add `rows @ rows.T` to the lower triangle. This and the next three are for the host."""
    blas.dsyrk(1.0, rows.T, 1.0, matrix.T, trans=1, overwrite_c=1)


def times(symmetric: Array, right: Array) -> Array:
    """The product of a symmetric matrix, given by its lower triangle, and a matrix."""
    return blas.dsymm(1.0, symmetric.T, right.T, side=1).T


def lower_times(lower: Array, rows: Array) -> Array:
    """`rows @ lower.T`, which may overwrite `rows`."""
    return blas.dtrmm(1.0, lower.T, rows.T, trans_a=1, overwrite_b=1).T


def inverted(lower: Array) -> Array:
    """The inverse of a factor."""
    return lapack.dtrtri(lower.T)[0].T


def solve(lower: Array, right: Array, transposed: bool = False) -> Array:
    """The inverse of `lower`, or of its transpose, times a vector or a matrix, where that is."""
    if not isinstance(lower, np.ndarray):
        if not isinstance(right, np.ndarray):
            return _solve_on_device(lower, right, transposed)
        columns = beside(right.reshape(len(right), -1), lower)
        return to_host(_solve_on_device(lower, columns, transposed)).reshape(right.shape)
    if right.ndim == 1:
        return blas.dtrsv(lower.T, right, lower=0, trans=int(not transposed))
    return blas.dtrsm(1.0, lower.T, right.T, side=1, lower=0, trans_a=int(transposed)).T


def _solve_on_device(lower: Any, right: Any, transposed: bool) -> Any:
    """The standard has no triangular solve, so each library's own is called."""
    if compat.is_cupy_array(lower):
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(lower.T, right, trans=int(not transposed))
    linalg, matrix = namespace(lower).linalg, lower.T if transposed else lower
    if compat.is_torch_array(lower):
        return linalg.solve_triangular(matrix, right, upper=transposed)
    return linalg.solve(matrix, right)


def inverse(lower: Array) -> Array:
    """The lower triangle of the inverse of `lower @ lower.T`. It may overwrite `lower`."""
    if not isinstance(lower, np.ndarray):
        root = solve(lower, identity(lower.shape[0], lower))
        return root.T @ root
    return lapack.dpotri(lower.T, lower=0, overwrite_c=1)[0].T


def normal_draws(covariance: Array, count: int, rng: np.random.Generator) -> Array:
    """Draws of mean zero, shaped (row, draw). The covariance may be singular."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sqrt(values.clip(0))) @ rng.standard_normal((len(values), count))
