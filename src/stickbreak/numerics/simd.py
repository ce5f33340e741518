"""Short vectors of doubles for Numba kernels.

Numba's own vectoriser will not keep a block of sums in registers, and has no vector `exp`. A
`Vector` is a plain LLVM vector, so the same kernels compile for any processor. Loads and stores
are not bounds-checked: arrays given to them are C-ordered float64, in whole vectors.

`LANES`, the length of a vector, follows the processor. Only kernels may use it, to step through
arrays and for scratch that ends with the call. All else is padded to multiples of `PAD`, which
holds whole vectors everywhere, so it can pass to another machine or into a checkpoint.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel, processor

PAD = 16
WIDE = "+avx512f" in processor()
LANES = PAD if WIDE else 4

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES)


Vector = _VectorType()


def _spread(builder: Any, value: Any) -> Any:
    """A double as a vector of copies; a vector as it is."""
    if value.type == _DOUBLES:
        return value
    first = builder.insert_element(_DOUBLES(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    """Let `symbol` take two vectors, or a vector and a double."""
    pairs = [(Vector, Vector), (Vector, types.float64), (types.float64, Vector)]
    type_callable(symbol)(lambda _: lambda a, b: Vector if (a, b) in pairs else None)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (_spread(builder, value) for value in arguments)
        return getattr(builder, instruction)(a, b, flags=("contract",))

    for pair in pairs:
        lower_builtin(symbol, *pair)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _DOUBLES.as_pointer())


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """The vector that begins at flat index `start`. Single precision is widened."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, *arguments)
        if array.dtype == types.float64:
            return builder.load(address, align=8)
        singles = builder.bitcast(address, ir.VectorType(ir.FloatType(), LANES).as_pointer())
        return builder.fpext(builder.load(singles, align=4), _DOUBLES)

    if array.layout == "C" and array.dtype in (types.float64, types.float32):
        return Vector(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write `vector` from flat index `start` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=8)

    if array.layout == "C" and array.dtype == types.float64:
        return types.void(array, types.intp, Vector), generate


@intrinsic
def full(typing: Any, value: Any) -> Any:
    """`value` in every lane."""
    return Vector(types.float64), lambda context, builder, _, values: _spread(builder, values[0])


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        kind = ir.FunctionType(double, [double, _DOUBLES])
        name = f"llvm.vector.reduce.fadd.v{LANES}f64"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [double(-0.0), arguments[0]], fastmath=("reassoc",))

    return types.float64(Vector), generate


@intrinsic
def if_greater(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a > b else otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, then, otherwise = (_spread(builder, value) for value in arguments)
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return Vector(a, b, then, otherwise), generate


def _polynomial(builder: Any, x: Any, coefficients: Array) -> Any:
    """By Estrin's scheme, whose steps need not wait for each other."""
    terms = [_DOUBLES([float(coefficient)] * LANES) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [
            builder.fadd(low, builder.fmul(high, x, flags=("contract",)), flags=("contract",))
            for low, high in pairs
        ] + terms[len(terms) // 2 * 2 :]
        x = builder.fmul(x, x)
    return terms[0]


def _interpolate(function: Callable[..., Any], degree: int, low: float, high: float) -> Array:
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=[low, high])
    return series.convert(kind=np.polynomial.Polynomial).coef


@intrinsic
def exp2(typing: Any, vector: Any) -> Any:
    """2 ** x for x between -1000 and 1000, with a relative error under 1e-10."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Adding 1.5 * 2 ** 52 rounds to a whole number, and leaves it in the lowest bits.
        magic = _DOUBLES([1.5 * 2.0**52] * LANES)
        shifted = builder.fadd(arguments[0], magic)
        rest = builder.fsub(arguments[0], builder.fsub(shifted, magic))
        mantissa = _polynomial(builder, rest, _interpolate(np.exp2, 7, -0.5, 0.5))
        exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS([52] * LANES))
        bits = builder.add(builder.bitcast(mantissa, _INTEGERS), exponent)
        return builder.bitcast(bits, _DOUBLES)

    return Vector(Vector), generate


@intrinsic
def log2(typing: Any, vector: Any) -> Any:
    """The base-2 logarithm of positive, normal numbers, with an error under 1e-13."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _INTEGERS)
        exponent = builder.sub(
            builder.lshr(bits, _INTEGERS([52] * LANES)), _INTEGERS([1023] * LANES)
        )
        mantissa = builder.sub(bits, builder.shl(exponent, _INTEGERS([52] * LANES)))
        rest = builder.fsub(builder.bitcast(mantissa, _DOUBLES), _DOUBLES([1.5] * LANES))
        series = _interpolate(lambda x: np.log2(1.5 + x), 18, -0.5, 0.5)
        return builder.fadd(builder.sitofp(exponent, _DOUBLES), _polynomial(builder, rest, series))

    return Vector(Vector), generate


@kernel
def aligned(n: int, width: int) -> Array:
    """An empty matrix that starts on a cache line, so that no vector straddles two."""
    memory = np.empty(n * width + 8)
    skip = (-np.int64(memory.ctypes.data) % 64) // 8
    return memory[skip : skip + n * width].reshape(n, width)


@kernel
def across_lanes(matrix: Array) -> Array:
    """The transpose, widened to whole vectors with copies of its last column. It is scratch."""
    n, width = matrix.shape
    across = aligned(width, -(-n // LANES) * LANES)
    for p in range(width):
        for k in range(across.shape[1]):
            across[p, k] = matrix[min(k, n - 1), p]
    return across


def rows_within(numbers: int, each: int) -> int:
    """About as many rows of `each` numbers as make up `numbers`, in whole vectors."""
    # An odd number of vectors keeps a tile's lines from all falling into the same cache sets.
    return PAD * (max(numbers // int(each), 48) // PAD | 1)
