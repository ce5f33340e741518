"""Exact regression in linear time for a Matern kernel on one column, by Kalman filtering.

Such a process is a linear stochastic differential equation (Hartikainen and Sarkka, 2010).
With time in units of length_scale / sqrt(2 nu), the state is (f, (D + 1) f, (D + 1)^2 f). A step t
multiplies it by exp(-t) [[1, t, t^2 / 2], [0, 1, t], [0, 0, 1]], whatever nu is, and nu enters only
through the state's covariance with f. The filter tracks the covariance that the past explains.
"""

from typing import Any

import numpy as np

from stickbreak.kernels.base import Kernel, Noise, Sum
from stickbreak.kernels.learning import log_values
from stickbreak.kernels.stationary import Matern
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel as compiled
from stickbreak.numerics.pool import Pool
from stickbreak.numerics.special import LOG_TAU

_CHUNK = 8192
_STEP = 1e-30


def applies(kernel: Kernel, width: int) -> bool:
    return (
        isinstance(kernel, Sum)
        and isinstance(kernel.left, Matern)
        and isinstance(kernel.right, Noise)
        and len(kernel.left.places(width)) == 1
    )


class StateSpace:
    """The posterior under `Matern + Noise`. Rows in rising order save a sort."""

    def __init__(self, kernel: Any, X: Array, y: Array, noises: Array | None = None) -> None:
        self.kernel, self._column = kernel, kernel.left.places(X.shape[1])[0]
        self.x, self.y = X[:, self._column], np.require(y, requirements=("C", "W"))
        self.noises = np.ones(len(y)) if noises is None else noises
        if (self.x[1:] < self.x[:-1]).any():
            order = np.argsort(self.x)
            self.x, self.y, self.noises = self.x[order], y[order], self.noises[order]

    def log_evidence(self, pool: Pool | None = None) -> float:
        return float(self._log_density(log_values(self.kernel)))

    def evidence(self, kernel: Kernel) -> tuple[float, Array]:
        """With derivatives carried through the filter as imaginary parts, exact to rounding."""
        logs = log_values(kernel)
        found = np.array([self._log_density(logs + 1j * _STEP * unit) for unit in np.eye(3)])
        return found[0].real, found.imag / _STEP

    def predict(self, X: Array, pool: Pool) -> Array:
        return self._smoothed(X, np.zeros((0, 0)))[0]

    def joint(self, X: Array) -> tuple[Array, Array]:
        upper = np.zeros((len(X), len(X)))
        moments, rank = self._smoothed(X, upper)
        return moments[0], (upper + np.triu(upper, 1).T)[np.ix_(rank, rank)]

    def _constants(self, logs: Array) -> tuple[Array, Any]:
        """The state's covariance with f followed by the noise, and the rate of decay."""
        (variance, length, noise), (b, c) = np.exp(logs), self.kernel.left.polynomial
        shape = np.array([variance, variance * b, variance * 2 * c, noise + 1e-13 * variance])
        return shape, np.sqrt(2 * self.kernel.left.nu) / length

    def _log_density(self, logs: Array) -> Any:
        shape, rate = self._constants(logs)
        state, total = np.zeros(9, logs.dtype), len(self.y) * LOG_TAU
        nothing = np.zeros((0, 4), logs.dtype)
        for first in range(0, len(self.y), _CHUNK):
            x = self.x[max(first - 1, 0) : first + _CHUNK]
            steps = (np.diff(x) if first else np.diff(x, prepend=x[0])) * rate
            # For an imaginary part this small, exp and log are linear in it.
            decays = np.exp(-steps.real)
            if logs.dtype == complex:
                decays = decays * (1 - 1j * steps.imag)
            rows = slice(first, first + _CHUNK)
            total += _filter(steps, decays, self.y[rows], self.noises[rows], shape, state, nothing)
            total += np.log(decays.real).sum()
            if logs.dtype == complex:
                total += 1j * (decays.imag / decays.real).sum()
        return -0.5 * total

    def _smoothed(self, X: Array, upper: Array) -> tuple[Array, Array]:
        """Moments at new rows, which join the others as gaps, and the rank of each among them."""
        x = np.append(self.x, X[:, self._column])
        order = np.argsort(x, kind="stable")
        y = np.append(self.y, np.full(len(X), np.nan))[order]
        shape, rate = self._constants(log_values(self.kernel))
        steps, kept = np.diff(x[order], prepend=x[order[0]]) * rate, np.empty((len(x), 4))
        noises = np.append(self.noises, np.ones(len(X)))[order]
        _filter(steps, np.exp(-steps), y, noises, shape, np.zeros(9), kept)
        moments = _smooth(steps, y, shape[3] * noises, kept, len(X), upper)
        rank = np.argsort(order[order >= len(self.x)])
        return moments[:, rank], rank


@compiled
def _filter(
    steps: Array, decays: Array, y: Array, noises: Array, shape: Array, state: Array, kept: Array
) -> Any:
    """The sum of squared standardised innovations. Their variances overwrite `decays`.

    `kept`, unless empty, gets each row's predicted mean and the state's covariance with f.
    """
    m0, m1, m2, d00, d01, d02, d11, d12, d22 = state
    total = 0.0 * m0
    for i in range(len(y)):
        t, e = steps[i], decays[i]
        h, e2 = 0.5 * t * t, e * e
        m0, m1, m2 = e * (m0 + t * m1 + h * m2), e * (m1 + t * m2), e * m2
        a0, a1, a2 = d00 + t * d01 + h * d02, d01 + t * d11 + h * d12, d02 + t * d12 + h * d22
        b1, b2 = d11 + t * d12, d12 + t * d22
        d00, d01, d02 = e2 * (a0 + t * a1 + h * a2), e2 * (a1 + t * a2), e2 * a2
        d11, d12, d22 = e2 * (b1 + t * b2), e2 * b2, e2 * d22
        g0, g1, g2 = shape[0] - d00, shape[1] - d01, shape[2] - d02
        if len(kept):
            kept[i, 0], kept[i, 1], kept[i, 2], kept[i, 3] = m0, g0, g1, g2
        if np.isnan(y[i]):
            continue
        decays[i] = g0 + shape[3] * noises[i]
        precision, error = 1.0 / decays[i], y[i] - m0
        k0, k1, k2 = g0 * precision, g1 * precision, g2 * precision
        total += error * error * precision
        m0, m1, m2 = m0 + k0 * error, m1 + k1 * error, m2 + k2 * error
        d00, d01, d02 = d00 + k0 * g0, d01 + k0 * g1, d02 + k0 * g2
        d11, d12, d22 = d11 + k1 * g1, d12 + k1 * g2, d22 + k2 * g2
    for j, value in enumerate((m0, m1, m2, d00, d01, d02, d11, d12, d22)):
        state[j] = value
    return total


@compiled
def _smooth(steps: Array, y: Array, noises: Array, kept: Array, gaps: int, upper: Array) -> Array:
    """Means and variances at the gaps, from the score `r` and information `n` of later rows.

    `upper`, unless empty, gets the covariances, by carrying a vector back from each gap.
    """
    moments, carried = np.empty((2, gaps)), np.zeros((len(upper), 3))
    r0 = r1 = r2 = n00 = n01 = n02 = n11 = n12 = n22 = 0.0
    for i in range(len(y) - 1, -1, -1):
        mean, g0, g1, g2 = kept[i, 0], kept[i, 1], kept[i, 2], kept[i, 3]
        u0, u1 = n00 * g0 + n01 * g1 + n02 * g2, n01 * g0 + n11 * g1 + n12 * g2
        u2 = n02 * g0 + n12 * g1 + n22 * g2
        shift, explained = g0 * r0 + g1 * r1 + g2 * r2, g0 * u0 + g1 * u1 + g2 * u2
        p = 0.0 if np.isnan(y[i]) else 1.0 / (g0 + noises[i])
        if p:
            r0 += p * (y[i] - mean - shift)
            n00, n01, n02 = n00 + p * (1.0 - 2.0 * u0 + p * explained), n01 - p * u1, n02 - p * u2
        else:
            gaps -= 1
            moments[0, gaps], moments[1, gaps] = mean + shift, g0 - explained
            if len(upper):
                carried[gaps, 0], carried[gaps, 1], carried[gaps, 2] = 1.0 - u0, -u1, -u2
        t, e = steps[i], np.exp(-steps[i])
        h, e2 = 0.5 * t * t, e * e
        for j in range(gaps, len(upper)):
            v0, v1, v2 = carried[j, 0], carried[j, 1], carried[j, 2]
            covariance = g0 * v0 + g1 * v1 + g2 * v2
            if not p:
                upper[gaps, j] = covariance
            v0 -= p * covariance
            carried[j, 0], carried[j, 1] = e * v0, e * (v1 + t * v0)
            carried[j, 2] = e * (v2 + t * v1 + h * v0)
        r0, r1, r2 = e * r0, e * (r1 + t * r0), e * (r2 + t * r1 + h * r0)
        a0, a1, a2 = n02 + t * n01 + h * n00, n12 + t * n11 + h * n01, n22 + t * n12 + h * n02
        b0, b1 = n01 + t * n00, n11 + t * n01
        n00, n01, n02 = e2 * n00, e2 * b0, e2 * a0
        n11, n12, n22 = e2 * (b1 + t * b0), e2 * (a1 + t * a0), e2 * (a2 + t * a1 + h * a0)
    return moments
