"""Covariance functions for Gaussian processes. Combine them with `+` and `*`.

A hyperparameter given as a number is fixed, in the units of the data. Left out, it is learned from
a start that the data suggest. Given as `Start(number)`, it is learned from there.
"""

from stickbreak.kernels.base import Constant, Kernel, Noise, Start
from stickbreak.kernels.shapes import Linear, Periodic
from stickbreak.kernels.stationary import Matern, RationalQuadratic, SquaredExponential

__all__ = [
    "Constant",
    "Kernel",
    "Linear",
    "Matern",
    "Noise",
    "Periodic",
    "RationalQuadratic",
    "SquaredExponential",
    "Start",
]
