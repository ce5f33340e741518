"""Warps that make a skewed target's noise more nearly normal (Box and Cox, 1964), and its range."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from stickbreak.models.regression import heuristics as tuned
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.special import LOG_TAU
from stickbreak.persistence.archive import require, serializable


@serializable("warp")
@dataclass(frozen=True, eq=False)
class Warp:
    """z = unit * boxcox((y + shift) / unit, power). A power of one leaves y as it is."""

    power: float = 1.0
    shift: float = 0.0
    unit: float = 1.0
    """The geometric mean of y + shift, so that z is in the units of y, for a usual row."""

    def check(self) -> None:
        require(np.array([self.power, self.shift, self.unit], float), 3)
        require(float(self.unit), positive=True)

    def __call__(self, y: Array) -> Array:
        if self.power == 1:
            return y
        return self.unit * special.boxcox(self._ratios(y), self.power)

    def inverse(self, z: Array) -> Array:
        if self.power == 1:
            return z
        inside = np.clip(z / self.unit, -1 / (self.power or 1e-3), 200)
        return self.unit * special.inv_boxcox(inside, self.power) - self.shift

    def log_slopes(self, y: Array) -> Array:
        return (self.power - 1) * np.log(self._ratios(y))

    def _ratios(self, y: Array) -> Array:
        return ((y + self.shift) / self.unit).clip(1e-12)

    @property
    def name(self) -> str:
        names = {1.0: "", 0.5: "square root", 0.0: "logarithm"}
        return names[self.power]


def candidates(y: Array) -> list[Warp]:
    """No warp, then powers of the target and of its height above a point just below its least."""
    low, height = y.min(), y.mean() - y.min()
    shifts = [0.0] if low > 0 and height > tuned.LEAST_RATIO * low else []
    if not shifts or low > height:
        shifts.append(tuned.WARP_SHIFT * height - low)
    found = [Warp()]
    for shift in shifts if len(np.unique(y[:1000])) > 2 else ():
        unit = float(np.exp(np.log(y + shift).mean()))
        found += [Warp(power, float(shift), unit) for power in tuned.POWERS]
    return found


def is_whole(y: Array) -> bool:
    return bool((y == np.floor(y)).all())


def log_chances(warp: Warp, y: Array, means: Array, sds: Array) -> Array:
    """Of `y`, where its warp is normal: a probability for whole numbers, else a density.

    Rows that tie for the least value share all that lies below it, or a warp could make a spike of
    them.
    """
    step = float(is_whole(y) and np.ptp(y) < 1e6)
    low, high = ((warp(y + side * step / 2) - means) / sds for side in (-1, 1))
    if step:
        flip = np.where(low > 0, -1, 1)
        a, b = np.sort(special.log_ndtr(flip * np.array([low, high])), axis=0)
        logs = b + np.log(-np.expm1(np.minimum(a - b, -1e-300)))
    else:
        logs = warp.log_slopes(y) - 0.5 * (LOG_TAU + low**2) - np.log(sds)
    least = y == y.min()
    return np.where(least, special.log_ndtr(high), logs) if least.sum() > 1 else logs


def skew_gain(errors: Array) -> float:
    """The nats that skew gains over a normal, by the warps of Yeo and Johnson (2000)."""
    powers = tuned.SKEW_POWERS
    logs = stats.yeojohnson_llf(1.0, errors), *(stats.yeojohnson_llf(p, errors) for p in powers)
    return float(max(logs) - logs[0])


def bounds_of(y: Array) -> Array:
    """The least and greatest value that such a target can take, which may be infinite.

    It keeps its sign. It stops at a value where rows pile up, and at 1 or 100 if it comes close.
    """
    values, counts = np.unique(y, return_counts=True)
    low, high = 0.0 if values[0] >= 0 else -np.inf, 0.0 if values[-1] <= 0 else np.inf
    for whole in 100.0, 1.0:
        high = whole if low == 0 and tuned.NEAR_WHOLE * whole <= values[-1] <= whole else high
    if len(values) == 1:
        return np.array([-np.inf, np.inf])
    piled = counts[[0, -1]] >= max(tuned.PILE_ROWS, tuned.PILE_SHARE * len(y))
    return np.where(piled, values[[0, -1]], [low, high])
