"""Likelihoods p(y | f) with one latent value f for each row.

Each gives log p at a point, its mean under a normal, and the log of the tilted normaliser
E p(y | f), with two derivatives (Rasmussen and Williams, 2006, section 3.9).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize, special

from stickbreak.models.regression import heuristics as tuned
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.special import LOG_TAU

Terms = tuple[Array, Array, Array]
"""For each row a logarithm, its gradient, and its negative Hessian."""

_NODES, _WEIGHTS = special.roots_hermitenorm(40)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
_FEW_NODES, _FEW_WEIGHTS = special.roots_hermitenorm(6)
_FEW_WEIGHTS = _FEW_WEIGHTS / _FEW_WEIGHTS.sum()
_NARROW = 0.05  # a variance, below which those are right to about 1e-9
_RUN = 4096  # rows at a time


@dataclass(frozen=True, eq=False)
class Sites:
    y: Array

    def at_rows(self, rows: Array | slice) -> Self:
        return replace(self, y=self.y[rows])

    def tuned(self, means: Array, variances: Array) -> Self:
        """With any parameter of its own fitted, for latent values that are normal."""
        return self

    def informative(self, count: int) -> Array:
        """The numbers of `count` rows to learn a kernel from, of rows in random order."""
        return np.arange(count)

    def level(self) -> float:
        """About the latent value that suits all the rows best."""
        return 0.0

    def at(self, f: Array) -> Terms:
        """The log-likelihood at `f`, whose last axis runs over the rows."""
        return self.tilted(f, np.zeros(1))

    def tilted(self, means: Array, variances: Array) -> Terms:
        """The log of the likelihood's average under a normal, as a function of the mean."""
        raise NotImplementedError

    def third(self, f: Array) -> Array:
        """The third derivative of the log-likelihood, for the gradient of Laplace's evidence."""
        raise NotImplementedError

    def expected(self, means: Array, variances: Array) -> Terms:
        """The average of the log-likelihood under a normal, by Gauss-Hermite quadrature."""
        sd = np.sqrt(np.maximum(variances, 1e-12))
        logs, gradients, _ = self.at(means + _NODES[:, None] * sd)
        # By parts, the curvature is exactly the derivative of this quadrature in the variance.
        return _WEIGHTS @ logs, _WEIGHTS @ gradients, -(_WEIGHTS * _NODES) @ gradients / sd


def _log_cdf(z: Array) -> Terms:
    ratio = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
    neg_hessian = np.where(z < -1e3, 1 - 1 / np.maximum(z * z, 1), ratio * (z + ratio))
    return special.log_ndtr(z), ratio, neg_hessian


def _mixed(logs: Array, gradients: Array, neg_hessian: Array) -> Terms:
    """The terms of a sum over the first axis."""
    peak = logs.max(axis=0)
    responsibilities = np.exp(logs - peak)
    total = responsibilities.sum(axis=0)
    responsibilities /= total
    gradient = (responsibilities * gradients).sum(axis=0)
    neg_hessian = (responsibilities * (neg_hessian - (gradients - gradient) ** 2)).sum(axis=0)
    return peak + np.log(total), gradient, neg_hessian


class Classes(Sites):
    """y is 1 or -1."""

    def informative(self, count: int) -> Array:
        """Up to half are of the rarer class, which shifts only the level of the function."""
        rank = np.where(self.y > 0, np.cumsum(self.y > 0), np.cumsum(self.y < 0))
        return np.sort(np.argsort(rank, kind="stable")[:count])

    def level(self) -> float:
        return float(special.ndtri(((self.y > 0).sum() + 0.5) / (len(self.y) + 1)))


class Probit(Classes):
    """P(y | f) = Phi(y f), for y of 1 or -1."""

    link = staticmethod(special.ndtr)

    def tilted(self, means: Array, variances: Array) -> Terms:
        scale = self.y / np.sqrt(1 + variances)
        logs, gradients, neg_hessian = _log_cdf(means * scale)
        return logs, gradients * scale, neg_hessian * scale**2

    def third(self, f: Array) -> Array:
        _, ratio, neg_hessian = _log_cdf(self.y * f)
        return self.y * (neg_hessian * (self.y * f + 2 * ratio) - ratio)


def _logistic_as_normals() -> tuple[Array, Array]:
    """A logistic variable is a normal whose deviation is twice a Kolmogorov variable."""
    k, j = np.geomspace(0.28, 4.0, 24)[:, None], np.arange(1, 40)
    weights = ((-1.0) ** (j - 1) * (j * k) ** 2 * np.exp(-2 * (j * k) ** 2)).sum(1, keepdims=True)
    return 4 * k**2, np.log(weights / weights.sum())


_VARIANCES, _LOG_WEIGHTS = _logistic_as_normals()


def _by_normals(z: Array, variances: Array) -> Terms:
    """The average of the logistic function under any normal."""
    # expit(f) = exp(f) expit(-f) reflects the far tail to where the normals are accurate.
    far, scale = z < -variances / 2, 1 / np.sqrt(_VARIANCES + variances)
    logs, gradients, neg_hessian = _log_cdf(np.where(far, -z - variances, z) * scale)
    logs, gradients, neg_hessian = _mixed(
        logs + _LOG_WEIGHTS, gradients * scale, neg_hessian * scale**2
    )
    return logs + far * (z + variances / 2), np.where(far, 1 - gradients, gradients), neg_hessian


def _by_quadrature(z: Array, variances: Array) -> Terms:
    """The same, far quicker, for the `_NARROW` normals that many rows bring."""
    odds = np.exp(-z - _FEW_NODES[:, None] * np.sqrt(variances))
    right = 1 / (1 + odds)
    steep = odds * right * right
    mass = _FEW_WEIGHTS @ right
    gradients = _FEW_WEIGHTS @ steep / mass
    return np.log(mass), gradients, gradients**2 - _FEW_WEIGHTS @ (steep * (1 - 2 * right)) / mass


class Logit(Classes):
    """P(y | f) = 1 / (1 + exp(-y f)), for y of 1 or -1."""

    link = staticmethod(special.expit)

    def at(self, f: Array) -> Terms:
        wrong = special.expit(-self.y * f)
        return special.log_expit(self.y * f), self.y * wrong, wrong * special.expit(self.y * f)

    def tilted(self, means: Array, variances: Array) -> Terms:
        z, variances = np.broadcast_arrays(self.y * means, variances)
        found, narrow = np.empty((3, len(z))), (variances >= 0) & (variances < _NARROW) & (z > -30)
        for average, chosen in (_by_quadrature, narrow), (_by_normals, ~narrow):
            index = np.flatnonzero(chosen)
            for rows in np.split(index, range(_RUN, len(index), _RUN)) if len(index) else ():
                found[:, rows] = average(z[rows], variances[rows])
        return found[0], self.y * found[1], found[2].clip(0)

    def third(self, f: Array) -> Array:
        return self.at(f)[2] * np.tanh(f / 2)


@dataclass(frozen=True, eq=False)
class Clutter(Sites):
    """y is N(f, 1) or, with probability `share`, N(0, `variance`)."""

    share: float
    variance: float

    def tilted(self, means: Array, variances: Array) -> Terms:
        errors, total = self.y - means, 1 + variances
        signal = np.log1p(-self.share) - 0.5 * (LOG_TAU + np.log(total) + errors**2 / total)
        clutter = -0.5 * (LOG_TAU + np.log(self.variance) + self.y**2 / self.variance)
        zeros = np.zeros_like(errors)
        return _mixed(
            np.array([signal, zeros + np.log(self.share) + clutter]),
            np.array([errors / total, zeros]),
            np.array([zeros + 1 / total, zeros]),
        )


@dataclass(frozen=True, eq=False)
class Blurred(Sites):
    """Other `sites`, whose latent values are these plus independent normal noise."""

    sites: Sites
    variances: Array

    def tilted(self, means: Array, variances: Array) -> Terms:
        return self.sites.tilted(means, variances + self.variances)

    def expected(self, means: Array, variances: Array) -> Terms:
        return self.sites.expected(means, variances + self.variances)

    def tuned(self, means: Array, variances: Array) -> Self:
        return replace(self, sites=self.sites.tuned(means, variances + self.variances))


def negative_binomial(y: Array, means: Array, dispersions: Array | float) -> Array:
    """Log probabilities, for a variance of `means + dispersions * means ** 2`."""
    shapes, odds = 1 / dispersions, dispersions * means
    ways = -np.log(y + shapes) - special.betaln(y + 1, shapes)
    return ways + special.xlogy(y, odds) - (y + shapes) * np.log1p(odds)


@dataclass(frozen=True, eq=False)
class Counts(Sites):
    """y is negative binomial, of mean exp(`offset` + f)."""

    offset: float
    dispersion: float = 0.5

    @classmethod
    def of(cls, y: Array) -> Self:
        return cls(y, float(np.log(y.mean())))

    def tuned(self, means: Array, variances: Array) -> Self:
        some = slice(tuned.SCORED_ROWS)
        y, variances = self.y[some], variances[some].clip(0, tuned.COUNT_VARIANCE)
        rates = np.exp((self.offset + means[some] + variances / 2).clip(-30, 30))

        def loss(log: float) -> float:
            return -negative_binomial(y, rates, (1 + np.exp(log)) * np.exp(variances) - 1).sum()

        best = optimize.minimize_scalar(loss, bounds=(-7, 4), options={"xatol": 0.03}).x
        return replace(self, dispersion=float(np.exp(best)))

    def tilted(self, means: Array, variances: Array) -> Terms:
        """By Gauss-Hermite quadrature about the mode, which Newton's method finds."""
        variances, modes = np.maximum(variances, 1e-6), means
        for _ in range(8):
            _, gradients, neg_hessian = self._changing(modes)
            narrowed = variances / (1 + variances * neg_hessian)
            modes = modes + (narrowed * (gradients - (modes - means) / variances)).clip(-1, 1)
        f = modes + _FEW_NODES[:, None] * np.sqrt(narrowed)
        logs = self._changing(f)[0]
        logs += (np.log(_FEW_WEIGHTS) + _FEW_NODES**2 / 2)[:, None] - (
            f - means
        ) ** 2 / variances / 2
        logs, gradients, spread = _mixed(logs, (f - means) / variances, 0 * f)
        shape = 1 / self.dispersion
        ways = -np.log(self.y + shape) - special.betaln(self.y + 1, shape)
        return (
            logs + ways + 0.5 * np.log(narrowed / variances),
            gradients,
            (1 / variances + spread).clip(0),
        )

    def _changing(self, f: Array) -> Terms:
        """The part of the log-likelihood that depends on `f`."""
        log_odds, total = f + self.offset + np.log(self.dispersion), self.y + 1 / self.dispersion
        share = special.expit(log_odds)
        logs = self.y * log_odds + total * special.log_expit(-log_odds)
        return logs, self.y - total * share, total * share * (1 - share)


def tail_fit(errors: Array) -> tuple[float, float]:
    """The degrees of freedom and scale of the best Student t, if it clearly beats a normal."""
    dofs, squares = np.array(tuned.DOFS)[:, None], errors[: tuned.SCATTER_ROWS] ** 2 + 1e-300
    scales = np.full_like(dofs, np.median(squares) / 0.6)
    for _ in range(8):
        scales = np.average(squares + 0 * dofs, 1, 1 / (dofs + squares / scales), keepdims=True)
    logs = -(dofs + 1) / 2 * np.log1p(squares / scales / dofs) - 0.5 * np.log(scales * dofs)
    logs = (logs - special.betaln(dofs / 2, 0.5)).sum(axis=1)
    logs[-1] += tuned.TAIL_GAIN
    return tuned.DOFS[logs.argmax()], float(np.sqrt(scales[logs.argmax(), 0]))


def tail_noises(
    errors: Array, variances: Array, noise: float, tame: Array | slice = slice(None)
) -> Array:
    """Under Student t noise, each row's variance over the usual, given its error when left out."""
    standard = errors / np.sqrt(variances + noise)
    dof, scale = tail_fit(standard[tame])
    if dof == tuned.DOFS[-1]:
        return np.ones(len(errors))
    dof = max(dof, tuned.LEAST_WEIGHING_DOF)
    scale = max(scale, tuned.LEAST_SCALE * np.abs(standard[tame]).mean())  # tied targets shrink it
    # An error is the noise's doing only as far as the noise is its variance.
    return 1 + ((standard / scale) ** 2 - 1) / (dof + 1) * noise / (variances + noise)
