"""The few operations that differ between dense and sparse matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import vector_kernel
from stickbreak.numerics.simd import LANES, across_lanes, aligned, full, load, store


def dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def score(coefficients: Array, rows: Any) -> Array:
    """(components, columns) times the transpose of (rows, columns), dense or CSR."""
    if isinstance(rows, np.ndarray):
        return np.asarray(coefficients @ rows.T)
    across = across_lanes(np.ascontiguousarray(coefficients))
    return np.ascontiguousarray(_score(across, *_parts(rows)).T[: len(coefficients)])


def total(shares: Array, rows: Any) -> Array:
    """(components, rows) times (rows, columns), dense or CSR."""
    if isinstance(rows, np.ndarray):
        return np.asarray(shares @ rows)
    return _total(across_lanes(shares), *_parts(rows), rows.shape[1]).T[: len(shares)]


def _parts(rows: Any) -> tuple[Array, Array, Array]:
    starts, places = (np.asarray(part, np.int32) for part in (rows.indptr, rows.indices))
    return starts, places, np.asarray(rows.data, float)


@vector_kernel
def _score(across: Array, starts: Array, places: Array, values: Array) -> Array:
    count = across.shape[1]
    scores = aligned(len(starts) - 1, count)
    for i in range(len(scores)):
        for first in range(0, count, LANES):
            even = odd = full(0.0)  # two sums, so that neither waits for its last step
            for at in range(starts[i], starts[i + 1]):
                even, odd = odd, even + load(across, places[at] * count + first) * values[at]
            store(scores, i * count + first, even + odd)
    return scores


@vector_kernel
def _total(across: Array, starts: Array, places: Array, values: Array, width: int) -> Array:
    count = across.shape[1]
    totals = aligned(width, count)
    totals[:] = 0.0
    for i in range(len(across)):
        for first in range(0, count, LANES):
            shares = load(across, i * count + first)
            for at in range(starts[i], starts[i + 1]):
                target = places[at] * count + first
                store(totals, target, load(totals, target) + shares * values[at])
    return totals


def row_sums_of(function: Callable[[Array], Array], matrix: Any) -> Array:
    """The row sums of `function`, which must leave zero as it is."""
    if not sparse.issparse(matrix):
        return np.asarray(function(matrix).sum(axis=1))
    entries = function(matrix.data), matrix.indices, matrix.indptr
    return np.asarray(sparse.csr_array(entries, matrix.shape).sum(axis=1))
