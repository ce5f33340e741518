"""Arrays on a GPU, reached through the array API.

Only what has a value for each row lies on a device. A primitive takes its parameters from the host
and gives its sums back to the host, so the code around it is the same wherever the rows are.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import array_api_compat as compat
import numpy as np

from stickbreak.numerics.arrays import Array


def on_device(array: Any) -> bool:
    """Whether this is a CuPy array, a tensor off the CPU or, for tests, `array_api_strict`'s."""
    if isinstance(array, np.ndarray):
        return False
    if compat.is_torch_array(array):
        return array.device.type != "cpu"
    return compat.is_cupy_array(array) or type(array).__module__.startswith("array_api_strict")


def namespace(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else compat.array_namespace(array)


def to_host(array: Any) -> Any:
    """A device's array or a tensor as NumPy's. Anything else comes back as it is."""
    if isinstance(array, np.ndarray):
        return array
    if compat.is_torch_array(array):
        short = array.is_floating_point() and array.itemsize < 4  # NumPy has no bfloat16
        return (array.float() if short else array).numpy(force=True)
    if compat.is_cupy_array(array):
        return array.get()
    return np.from_dlpack(array, device="cpu", copy=True) if on_device(array) else array


def beside(array: Array, other: Any) -> Any:
    """A host array, on the device of `other`. It may be the same memory: do not write to it."""
    return array if isinstance(other, np.ndarray) else Device.of(other).put(array)


def in_place(function: Callable[..., Any], array: Any, *others: Any) -> Any:
    """An elementwise `function`, which may overwrite `array`. The standard has no `out`."""
    if isinstance(array, np.ndarray):
        return function(array, *others, out=array)
    return function(array, *others)


def inner(a: Any, b: Any) -> float:
    """The sum of the products of two arrays of one shape."""
    xp = namespace(a)
    return float(xp.reshape(a, (-1,)) @ xp.reshape(b, (-1,)))


def column_squares(matrix: Any) -> Array:
    """The sum of the squares down each column, on the host."""
    if isinstance(matrix, np.ndarray):
        return np.einsum("ij,ij->j", matrix, matrix)
    return to_host(namespace(matrix).sum(matrix * matrix, axis=0))


def filled(shape: tuple[int, ...], value: float, other: Any) -> Any:
    """A new array of doubles, on the device of `other`."""
    xp = namespace(other)
    return xp.full(shape, float(value), dtype=xp.float64, device=other.device)


def identity(n: int, other: Any) -> Any:
    xp = namespace(other)
    return xp.eye(n, dtype=xp.float64, device=other.device)


@dataclass(frozen=True, eq=False)
class Device:
    xp: Any
    place: Any

    @classmethod
    def of(cls, array: Any) -> Self:
        return cls(namespace(array), array.device)

    def put(self, array: Array) -> Any:
        if array.size > 1 and not any(array.strides):  # one number, repeated
            return self.xp.broadcast_to(self.put(array.flat[:1]), array.shape)
        return self.xp.asarray(np.require(array, requirements=("C", "W")), device=self.place)


HOST = Device(np, "cpu")


def choose_device(asked: Any, X: Any) -> Device:
    """Where to compute, given an estimator's `device` and its input."""
    if not (asked is None or (isinstance(asked, str) and asked in ("cpu", "cuda"))):
        raise ValueError(f'device must be None, "cpu" or "cuda", got {asked!r}')
    if asked == "cpu" or not on_device(X):
        return _cuda() if asked == "cuda" else HOST
    if not has_doubles(X):
        raise ValueError(f'X lies on {X.device}, which has no double precision: give device="cpu"')
    return Device.of(X)


def has_doubles(array: Any) -> bool:
    """Whether its device can compute in float64. Apple's cannot."""
    try:
        filled((1,), 0.0, array)
    except (TypeError, ValueError):
        return False
    return True


def _cuda() -> Device:
    """The current GPU, through the first library that reaches it."""
    reasons = []
    for library, title in ("torch", "PyTorch"), ("cupy", "CuPy"):
        try:
            module = importlib.import_module(library)
            return Device.of(module.zeros(1, **({"device": "cuda"} if library == "torch" else {})))
        except Exception as error:  # each library and driver has its own way to fail
            absent = isinstance(error, ModuleNotFoundError) and error.name == library
            cause = " ".join(str(error).split())[:150]
            reasons.append(f"{title} is not installed" if absent else f"{title} says: {cause}")
    raise ValueError(
        f'device="cuda" needs an NVIDIA GPU and PyTorch or CuPy, but {" and ".join(reasons)}'
    )
