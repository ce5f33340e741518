"""A Cholesky factor and an inverse for processors with 512-bit vectors.

They run at about twice the rate of OpenBLAS where it falls back on 256-bit kernels. The transpose
of a triangle is packed as (panel, row, lane), with 16 columns to a panel and an identity as
padding. Then all the work is one product of two panels over a range of their rows.
"""

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import bare_kernel
from stickbreak.numerics.simd import LANES, full, load, store

_CACHED_ROWS = 4096  # of the panels that stay in the cache while the others stream past


def factor(matrix: Array) -> bool:
    """Overwrite `matrix` with the factor of its lower triangle. False if there is none."""
    upper = _panels(len(matrix))
    _pack(matrix, upper)
    if not _factor(upper, _together(upper)):
        return False
    _unpack(upper, matrix)
    return True


def invert(lower: Array) -> None:
    """Overwrite `lower` with the lower triangle of the inverse of `lower @ lower.T`."""
    upper, solved = _panels(len(lower)), _panels(len(lower))
    _pack(lower, upper)
    _invert(upper, solved, _together(upper))
    _unpack(upper, lower)


def _panels(n: int) -> Array:
    count = -(-n // LANES)
    # Unlike Numba, NumPy asks for huge pages.
    memory = np.empty(count * count * LANES * LANES + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + len(memory) - 8].reshape(count, count * LANES, LANES)


def _together(panels: Array) -> int:
    return max(2, _CACHED_ROWS // panels.shape[1])


@bare_kernel
def _pack(matrix: Array, panels: Array) -> None:
    for p in range(len(panels)):
        top = p * LANES
        lanes = min(LANES, len(matrix) - top)
        for k in range(top + LANES):
            store(panels, (p * panels.shape[1] + k) * LANES, full(0.0))
            for lane in range(max(0, k - top), lanes):
                panels[p, k, lane] = matrix[top + lane, k]
        for lane in range(lanes, LANES):
            panels[p, top + lane, lane] = 1.0


@bare_kernel
def _unpack(panels: Array, matrix: Array) -> None:
    for i in range(len(matrix)):
        for k in range(i + 1):
            matrix[i, k] = panels[i // LANES, k, i % LANES]
        for k in range(i + 1, len(matrix)):
            matrix[i, k] = 0.0


@bare_kernel
def _add(out: Array, sign: float, A: Array, B: Array, i: int, j: int, low: int, high: int) -> None:
    """To the tile `i` of panel `j` of `out`, add `sign * A[i, low:high].T @ B[j, low:high]`."""
    for m in range(0, LANES, 8):
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = full(0.0)
        a = A[i, low:high, m:]
        for k in range(high - low):
            b = load(B, (j * B.shape[1] + low + k) * LANES)
            s0, s1, s2, s3 = s0 + b * a[k, 0], s1 + b * a[k, 1], s2 + b * a[k, 2], s3 + b * a[k, 3]
            s4, s5, s6, s7 = s4 + b * a[k, 4], s5 + b * a[k, 5], s6 + b * a[k, 6], s7 + b * a[k, 7]
        place = (j * out.shape[1] + i * LANES + m) * LANES
        for total in (s0, s1, s2, s3, s4, s5, s6, s7):
            store(out, place, load(out, place) + total * sign)
            place += LANES


@bare_kernel
def _substitute(out: Array, upper: Array, i: int, j: int, pivots: bool) -> bool:
    """Solve the tile `i` of panel `j` by the diagonal tile or, with `pivots`, factor that tile."""
    top = i * LANES
    first = (j * out.shape[1] + top) * LANES
    for m in range(LANES):
        row = load(out, first + m * LANES)
        for k in range(m):
            row = row - load(out, first + k * LANES) * upper[i, top + k, m]
        store(out, first + m * LANES, row)
        pivot = upper[i, top + m, m]
        if not pivot > 0:
            return False
        store(out, first + m * LANES, row * (1.0 / (np.sqrt(pivot) if pivots else pivot)))
        if pivots:
            out[j, top + m, :m] = 0.0
    return True


@bare_kernel
def _factor(upper: Array, together: int) -> bool:
    for first in range(0, len(upper), together):
        end = min(first + together, len(upper))
        for i in range(end):
            for j in range(max(first, i), end):
                _add(upper, -1.0, upper, upper, i, j, 0, i * LANES)
                if not _substitute(upper, upper, i, j, i == j):
                    return False
    return True


@bare_kernel
def _invert(upper: Array, solved: Array, together: int) -> None:
    """`solved` becomes the inverse of the lower factor, and `upper` its product with itself."""
    count = len(upper)
    for first in range(0, count, together):
        for i in range(first, count):
            for j in range(first, min(first + together, i + 1)):
                _identity(solved, i, j, 1.0 * (i == j))
                _add(solved, -1.0, upper, solved, i, j, j * LANES, i * LANES)
                _substitute(solved, upper, i, j, False)
    for first in range(0, count, together):
        end = min(first + together, count)
        for i in range(end):
            for j in range(max(first, i), end):
                _identity(upper, i, j, 0.0)
                _add(upper, 1.0, solved, solved, i, j, j * LANES, count * LANES)


@bare_kernel
def _identity(out: Array, i: int, j: int, value: float) -> None:
    """Set the tile `i` of panel `j` to `value` times the identity."""
    for m in range(LANES):
        store(out, (j * out.shape[1] + i * LANES + m) * LANES, full(0.0))
        out[j, i * LANES + m, m] = value
