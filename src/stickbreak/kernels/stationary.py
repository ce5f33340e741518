"""Kernels that fall with the distance between rows, measured in length scales."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stickbreak.archive import stored
from stickbreak.kernels.base import Kernel
from stickbreak.kernels.hints import Hints
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel

_FARTHEST = 200.0  # of an exponent, so that products of covariances are never subnormal and slow


@dataclass(frozen=True, eq=False, repr=False)
class Stationary(Kernel):
    """`length_scale` is a number, one for each column, or "shared" to learn just one."""

    length_scale: Any = None
    variance: Any = None
    columns: Any = None
    learned: ClassVar[tuple[str, ...]] = ("variance", "length_scale")

    def profile(self, squares: Array) -> Array:
        """The correlation at these squared distances, which it may overwrite."""
        raise NotImplementedError

    def slopes(self, squares: Array, weights: Array) -> tuple[float, Array, list[float]]:
        """Weighted: the profile's sum, -2 times its slope, and its gradient in any other values."""
        raise NotImplementedError

    def cross(self, A: Array, B: Array) -> Array:
        covariances = self.profile(_squared_distances(*self._scaled(A, B)))
        covariances *= self.variance
        return covariances

    def gradient(self, A: Array, B: Array, weights: Array, trace: float) -> Array:
        scaled = self._scaled(A, B)
        total, pulls, others = self.slopes(_squared_distances(*scaled), weights)
        lengths = _weighted_squares(*scaled, np.ascontiguousarray(pulls))
        lengths = lengths if np.ndim(self.length_scale) else lengths.sum(keepdims=True)
        return self.variance * np.concatenate([[total], lengths, others])

    def guess(self, hints: Hints) -> dict[str, Any]:
        spreads = hints.spreads[self.places(len(hints.spreads))]
        lengths = hints.stretch * np.sqrt(len(spreads)) * spreads
        shared = np.sqrt(np.mean(lengths**2))
        chosen = lengths if self.length_scale is None else shared
        return {"variance": hints.variance, "length_scale": chosen, "alpha": 1.0}

    def _per_column(self, name: str) -> bool:
        return name == "length_scale"

    def _scaled(self, A: Array, B: Array) -> tuple[Array, Array, Array]:
        """Each set with a column in each row, and the inverse squared length scales."""
        if self.columns is not None:
            A, B = (Z[:, self.places(Z.shape[1])] for Z in (A, B))
        return A.T.copy(), B.T.copy(), np.ones(A.shape[1]) / self.length_scale**2


@stored("squared exponential kernel")
@dataclass(frozen=True, eq=False, repr=False)
class SquaredExponential(Stationary):
    """`variance * exp(-r ** 2 / 2)` at a distance of `r` length scales: very smooth functions."""

    def profile(self, squares: Array) -> Array:
        squares *= -0.5
        return np.exp(np.maximum(squares, -_FARTHEST, out=squares), out=squares)

    def slopes(self, squares: Array, weights: Array) -> tuple[float, Array, list[float]]:
        pulls = self.profile(squares)
        pulls *= weights
        return pulls.sum(), pulls, []


@stored("rational quadratic kernel")
@dataclass(frozen=True, eq=False, repr=False)
class RationalQuadratic(Stationary):
    """`variance * (1 + r ** 2 / (2 * alpha)) ** -alpha`: smooth, on many length scales."""

    alpha: Any = None
    learned = ("variance", "length_scale", "alpha")

    def profile(self, squares: Array) -> Array:
        return np.exp(-self.alpha * np.log1p(squares / (2 * self.alpha)))

    def slopes(self, squares: Array, weights: Array) -> tuple[float, Array, list[float]]:
        weighted, ratio = weights * self.profile(squares), squares / (2 * self.alpha)
        shape = self.alpha * np.vdot(weighted, ratio / (1 + ratio) - np.log1p(ratio))
        return weighted.sum(), weighted / (1 + ratio), [shape]


@stored("Matern kernel")
@dataclass(frozen=True, eq=False, repr=False)
class Matern(Stationary):
    """Functions with no, one or two derivatives, for `nu` of 0.5, 1.5 or 2.5."""

    nu: float = 2.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, got {self.nu!r}")

    @property
    def polynomial(self) -> tuple[float, float]:
        """b and c of the correlation `(1 + b * t + c * t ** 2) * exp(-t)`, t = sqrt(2 nu) r."""
        return float(self.nu > 1), (self.nu > 2) / 3

    def profile(self, squares: Array) -> Array:
        decay = np.exp(_negative_roots(squares, 2.0 * self.nu))
        return _matern(squares, decay, *self.polynomial)

    def slopes(self, squares: Array, weights: Array) -> tuple[float, Array, list[float]]:
        decay = np.exp(_negative_roots(squares, 2.0 * self.nu))
        decay *= weights
        return _matern_slopes(squares, decay, *self.polynomial, 2.0 * self.nu), decay, []


@kernel
def _squared_distances(A: Array, B: Array, precisions: Array) -> Array:
    """From differences, which stay exact for timestamps where expanding the square would not."""
    squares = np.zeros((A.shape[1], B.shape[1]))
    for i in range(A.shape[1]):
        for k in range(len(A)):
            a, precision = A[k, i], precisions[k]
            for j in range(B.shape[1]):
                squares[i, j] += precision * (a - B[k, j]) ** 2
    return squares


@kernel
def _weighted_squares(A: Array, B: Array, precisions: Array, weights: Array) -> Array:
    """For each column, the weighted sum of its part of the squared distances."""
    sums = np.zeros(len(A))
    for i in range(A.shape[1]):
        for k in range(len(A)):
            a, total = A[k, i], 0.0
            for j in range(B.shape[1]):
                total += weights[i, j] * (a - B[k, j]) ** 2
            sums[k] += precisions[k] * total
    return sums


@kernel
def _negative_roots(squares: Array, factor: float) -> Array:
    for i in range(squares.shape[0]):
        for j in range(squares.shape[1]):
            squares[i, j] = -min(np.sqrt(factor * squares[i, j]), _FARTHEST)
    return squares


@kernel
def _matern(negated: Array, decay: Array, b: float, c: float) -> Array:
    for i in range(decay.shape[0]):
        for j in range(decay.shape[1]):
            decay[i, j] *= 1.0 + negated[i, j] * (c * negated[i, j] - b)
    return decay


@kernel
def _matern_slopes(negated: Array, weighted: Array, b: float, c: float, factor: float) -> float:
    """Turns the weighted decay into the weighted slope, and returns the weighted profile's sum."""
    total = 0.0
    for i in range(weighted.shape[0]):
        for j in range(weighted.shape[1]):
            t = -negated[i, j]
            total += weighted[i, j] * (1.0 + t * (b + c * t))
            weighted[i, j] *= factor * (b - 2.0 * c + c * t if b else 1.0 / max(t, 1e-100))
    return total
