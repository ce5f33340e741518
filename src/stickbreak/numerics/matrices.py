"""The few operations that differ between dense and sparse matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.numerics.arrays import Array


def dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def times(left: Array, right: Any) -> Array:
    """A dense matrix times any, in C order."""
    return np.ascontiguousarray(left @ right)


def row_sums_of(function: Callable[[Array], Array], matrix: Any) -> Array:
    """The row sums of `function`, which must leave zero as it is."""
    if not sparse.issparse(matrix):
        return np.asarray(function(matrix).sum(axis=1))
    entries = function(matrix.data), matrix.indices, matrix.indptr
    return np.asarray(sparse.csr_array(entries, matrix.shape).sum(axis=1))
