"""BLAS and LAPACK routines that release the GIL, which SciPy's Python wrappers hold."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import cython_lapack

from stickbreak.numerics.arrays import Array


def call(name: str, *arguments: str | int | float | Array) -> int:
    """A routine with Fortran's arguments, less LAPACK's last, `info`, which it returns.

    A matrix is C-ordered doubles, so the routine sees its transpose. Its leading dimension is
    passed after it.
    """
    passed: list[Any] = []
    for value in arguments:
        if isinstance(value, np.ndarray):
            if value.dtype != np.float64 or not value.flags.c_contiguous:
                raise TypeError(f"{name} takes C-ordered doubles")
            passed += [value.ctypes.data, ctypes.byref(ctypes.c_int(max(1, value.shape[1])))]
        elif isinstance(value, str):
            passed.append(value.encode())
        else:
            kind: Any = ctypes.c_double if isinstance(value, float) else ctypes.c_int
            passed.append(ctypes.byref(kind(value)))
    info = ctypes.c_int()
    _routine(name, len(passed))(*passed, *[ctypes.byref(info)] * _is_lapack(name))
    return info.value


def _is_lapack(name: str) -> bool:
    return name in cython_lapack.__pyx_capi__


@functools.cache
def _routine(name: str, count: int) -> Callable[..., None]:
    module = "cython_lapack" if _is_lapack(name) else "cython_blas"
    address = get_cython_function_address(f"scipy.linalg.{module}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (count + _is_lapack(name)))(address)
