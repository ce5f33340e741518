"""Checks on numbers that users pass."""

import math
from numbers import Integral, Real
from typing import Any


def positive(name: str, value: Any) -> float:
    """`value` as a float, or an error that names it."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, got {value!r}")
    return float(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int, or an error that names it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, got {value!r}")
    return int(value)
