"""The default kernel for a table: a curve for each column, and a Matern for how they interact.

    k(x, y) = terms(x) . terms(y) + sum over nu of variance_nu Matern_nu(|u(x) - u(y)|)

The terms are lines, ramps and waves of one column each, so their part is an additive model (Hastie
and Tibshirani, 1990). The coordinates u draw in the long tail of a skewed column. They also hold
some columns' own curves, so that a threshold can interact. The three Materns, for nu of 0.5, 1.5
and 2.5, share one exponential.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stickbreak.kernels.base import Kernel, Noise, Sum
from stickbreak.numerics import simd
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, namespace, to_host
from stickbreak.numerics.jit import kernel as compiled
from stickbreak.numerics.jit import vector_kernel
from stickbreak.persistence.archive import require, require_indices, serializable

_FARTHEST = 200.0  # of an exponent, so that products of covariances are never subnormal and slow
SAME = 1e-12  # a squared distance that is only the rounding of the products that it came from


@serializable("additive terms")
@dataclass(frozen=True, eq=False)
class Terms:
    """Functions of one column each: `(shape(x) - centre) * scale`."""

    warps: Array
    """Shaped (4, column): a coordinate is `(arcsinh((x - a) / b) - c) / d`."""
    sources: Array
    """The column of each term or, past the last column, its coordinate."""
    ends: Array
    """Shaped (2, term): a ramp is its source, held between these. A wave's first is its phase."""
    periods: Array
    """Zero for a ramp."""
    centres: Array
    scales: Array

    def check(self) -> None:
        width, count = self.warps.shape[1], len(self.sources)
        require(self.warps, 4, width)
        require(self.warps[1::2], 2, width, positive=True)
        require_indices(self.sources, 2 * width, count)
        require(self.ends, 2, count)
        for values in self.periods, self.centres, self.scales:
            require(values, count)

    def coordinates(self, X: Array) -> Array:
        a, b, c, d = self.warps
        return (np.arcsinh((X - a) / b) - c) / d

    def __call__(self, X: Array) -> Array:
        values = np.take(np.hstack([X, self.coordinates(X)]), self.sources, axis=1)
        waves = np.flatnonzero(self.periods)
        turns = values[:, waves] / self.periods[waves] % 1 - self.ends[0, waves]
        np.clip(values, *self.ends, out=values)
        values[:, waves] = np.cos(2 * np.pi * turns)
        values -= self.centres
        values *= self.scales
        return values

    def scaled(self, factors: Array) -> Self:
        """Each term times its factor, and without those whose factor is zero."""
        kept = np.flatnonzero(factors)
        return replace(
            self,
            sources=self.sources[kept],
            ends=self.ends[:, kept],
            periods=self.periods[kept],
            centres=self.centres[kept],
            scales=(self.scales * factors)[kept],
        )


@serializable("tabular kernel")
@dataclass(frozen=True, eq=False, repr=False)
class Tabular(Kernel):
    """What a fit with no `kernel` learns from several columns. Its values are fixed."""

    terms: Terms
    relevances: Array
    """One over the length scale of each coordinate, and zero for one that was dropped."""
    variances: Array
    """Of the three Materns, roughest first."""
    mix: Array
    """Shaped (term, coordinate): sums of terms that the Materns read as further coordinates."""
    learned = ()

    def check(self) -> None:
        require(self.relevances, self.terms.warps.shape[1])
        require(self.variances, 3, positive=True)
        require(self.mix, len(self.terms.sources), self.mix.shape[1])

    def __repr__(self) -> str:
        read = np.unique(self.terms.sources % len(self.relevances))
        lengths = ", ".join(f"{1 / r:.3g}" if r else "inf" for r in self.relevances)
        return (
            f"Tabular(curves in {len(read)} columns, interactions of variance "
            f"{self.variances.sum():.4g} and length scales [{lengths}] standard deviations)"
        )

    @property
    def inner(self) -> "Embedded":
        return Embedded(self.variances, np.count_nonzero(self.relevances) + self.mix.shape[1])

    def rescaled(self, of_terms: Array | float, of_materns: float) -> Self:
        """With standard deviations that are these multiples of its own."""
        terms = replace(self.terms, scales=self.terms.scales * of_terms)
        mix = (self.mix.T / of_terms).T
        return replace(self, terms=terms, mix=mix, variances=self.variances * of_materns**2)

    def points(self, X: Array) -> Array:
        """The coordinates that the Materns read, in length scales."""
        kept = np.flatnonzero(self.relevances)
        own = np.take(self.terms.coordinates(X), kept, axis=1) * self.relevances[kept]
        return np.hstack([own, self.terms(X) @ self.mix])

    def embed(self, X: Array) -> Array:
        """The rows as `inner` reads them, where `X` lies."""
        rows = to_host(X)
        return beside(np.hstack([self.points(rows), self.terms(rows)]), X)

    def cross(self, A: Array, B: Array) -> Array:
        return self.inner.cross(self.embed(A), self.embed(B))

    def diagonal(self, A: Array) -> Array:
        return self.inner.diagonal(self.embed(A))

    def gradient(self, A: Array, B: Array, weights: Array, trace: float) -> Array:
        return np.zeros(0)

    def _settled(self, width: int) -> Kernel:
        if width != len(self.relevances):
            raise ValueError(f"the kernel is for {len(self.relevances)} columns, not {width}")
        return self


@dataclass(frozen=True, eq=False, repr=False)
class Embedded(Kernel):
    """The Materns on the first `width` columns, and the dot product of the others."""

    variances: Array
    width: int
    learned = ()

    def cross(self, A: Array, B: Array) -> Array:
        xp, width = namespace(A), self.width
        squares = squared_distances(A[:, :width], B[:, :width])
        a, b, c = polynomial(self.variances)
        if xp is np:
            covariances = materns(squares, decays(squares), a, b, c, squares)
        else:
            t = xp.minimum(xp.sqrt(xp.where(squares > SAME, squares, 0.0)), _FARTHEST)
            covariances = (a + t * (b + c * t)) * xp.exp(-t)
        if A.shape[1] > width:
            covariances += A[:, width:] @ B[:, width:].T
        return covariances

    def diagonal(self, A: Array) -> Array:
        return self.variances.sum() + (A[:, self.width :] ** 2).sum(axis=1)


def tabular_part(kernel: Kernel) -> Tabular | None:
    """The kernel less its noise, if that is `Tabular`."""
    noisy = isinstance(kernel, Sum) and isinstance(kernel.right, Noise)
    part = kernel.leaves()[0] if noisy and len(kernel.leaves()) == 2 else kernel
    return part if isinstance(part, Tabular) else None


def embedded(kernel: Kernel) -> tuple[Kernel, Callable[[Array], Array]]:
    """The same covariances from rows that are transformed once, and that transform."""
    if (table := tabular_part(kernel)) is None:
        return kernel, lambda X: X
    return kernel.rebuilt(iter([table.inner, *kernel.leaves()[1:]])), table.embed


def polynomial(variances: Array) -> tuple[float, float, float]:
    """a, b and c of the sum of the Materns, `(a + b * t + c * t ** 2) * exp(-t)`."""
    rough, middle, smooth = variances.tolist()
    return rough + middle + smooth, middle + smooth, smooth / 3


def squared_distances(A: Any, B: Any) -> Any:
    """By one product, which is accurate as the coordinates are centred."""
    xp = namespace(A)
    a, b = (xp.sum(Z * Z, axis=1, keepdims=True) for Z in (A, B))
    left = xp.concat([-2 * A, a, xp.ones_like(a)], axis=1)
    return left @ xp.concat([B, xp.ones_like(b), b], axis=1).T


@vector_kernel
def decays(squares: Array) -> Array:
    """exp(-t). The distances t overwrite their `squares`."""
    found = np.empty_like(squares)
    t, e = squares.reshape(-1), found.reshape(-1)
    for i in range(len(t)):
        t[i] = min(np.sqrt(t[i] if t[i] > SAME else 0.0), _FARTHEST)
    whole = len(t) - len(t) % simd.LANES
    for i in range(0, whole, simd.LANES):
        simd.store(e, i, simd.exp2(simd.load(t, i) * -1.4426950408889634))
    for i in range(whole, len(t)):
        e[i] = np.exp(-t[i])
    return found


@compiled
def materns(t: Array, decay: Array, a: float, b: float, c: float, out: Array) -> Array:
    for i in range(t.shape[0]):
        for j in range(t.shape[1]):
            out[i, j] = (a + t[i, j] * (b + c * t[i, j])) * decay[i, j]
    return out
