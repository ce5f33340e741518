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
from stickbreak.numerics.jit import kernel
from stickbreak.numerics.routines import call


def factor(build: Callable[[], Array]) -> Array:
    """The lower factor of what `build` returns, with the least relative jitter that allows one."""
    for jitter in 0.0, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4:
        matrix = build()
        _flat(matrix)[:: matrix.shape[0] + 1] *= 1 + jitter
        if not isinstance(matrix, np.ndarray):
            matrix, failed = _factor_on_device(matrix)
        else:
            _require_rows(matrix := _own(matrix), len(matrix))
            failed = bool(call("dpotrf", "U", len(matrix), matrix))
            _clear_above(matrix)
        if not failed and np.isfinite(diagonal(matrix)).all():
            return matrix
    raise ValueError("the covariance is not positive definite: check the hyperparameters' units")


def _plain(matrix: Array) -> Array:
    return np.ascontiguousarray(matrix, float)


def _own(matrix: Array) -> Array:
    """Itself, if a routine can write to it."""
    return np.require(matrix, float, ("C", "W"))


def _require_rows(square: Array, n: int) -> None:
    """A routine would take the shapes on trust, and read or write beyond them."""
    if square.shape != (n, n):
        raise ValueError(f"expected a matrix of {n} x {n}, found {square.shape}")


@kernel
def _clear_above(matrix: Array) -> None:
    for i in range(len(matrix)):
        matrix[i, i + 1 :] = 0.0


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
    _require_rows(matrix, len(rows))
    call("dsyrk", "U", "T", *rows.shape, 1.0, _plain(rows), 1.0, matrix)


def times(symmetric: Array, right: Array) -> Array:
    """The product of a symmetric matrix, given by its lower triangle, and a matrix."""
    _require_rows(symmetric, len(right))
    found = np.zeros(right.shape)
    call("dsymm", "R", "U", *right.shape[::-1], 1.0, _plain(symmetric), _plain(right), 0.0, found)
    return found


def lower_times(lower: Array, rows: Array) -> Array:
    """`rows @ lower.T`, which may overwrite `rows`."""
    _require_rows(lower, rows.shape[1])
    call("dtrmm", "L", "U", "T", "N", *rows.shape[::-1], 1.0, _plain(lower), rows := _own(rows))
    return rows


def inverted(lower: Array) -> Array:
    """The inverse of a factor."""
    _require_rows(lower, len(lower))
    call("dtrtri", "U", "N", len(lower), found := np.array(lower, float, order="C"))
    return found


def solve(lower: Array, right: Array, transposed: bool = False) -> Array:
    """The inverse of `lower`, or of its transpose, times a vector or a matrix, where that is."""
    if not isinstance(lower, np.ndarray):
        if not isinstance(right, np.ndarray):
            return _solve_on_device(lower, right, transposed)
        columns = beside(right.reshape(len(right), -1), lower)
        return to_host(_solve_on_device(lower, columns, transposed)).reshape(right.shape)
    if right.ndim == 1:
        return blas.dtrsv(lower.T, right, lower=0, trans=int(not transposed))
    _require_rows(lower, len(right))
    found = np.array(right, float, order="C")
    call("dtrsm", "R", "U", "NT"[transposed], "N", *found.shape[::-1], 1.0, _plain(lower), found)
    return found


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
    _require_rows(lower, len(lower))
    call("dpotri", "U", len(lower), lower := _own(lower))
    return lower


def normal_draws(covariance: Array, count: int, rng: np.random.Generator) -> Array:
    """Draws of mean zero, shaped (row, draw). The covariance may be singular."""
    lower, pivots, rank, _ = lapack.dpstrf(covariance, lower=1)
    standard = rng.standard_normal((len(covariance), count))[:rank]
    return (np.tril(lower)[:, :rank] @ standard)[np.argsort(pivots)]
