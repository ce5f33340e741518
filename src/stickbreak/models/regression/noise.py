"""How targets scatter about a Gaussian process, as the rows show when each is left out in turn.

    warp(y) = mean(x) + sqrt(variance(x) + noise) exp(h(x, mean)) e

h is an additive model, kept if the evidence is for it. The quantiles of e are those of the rows'
own errors where there are many, and Student's t where there are few.
"""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy import special, stats

from stickbreak.kernels.tabular import Terms
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression import scoring
from stickbreak.models.regression.additive import LEVEL, Additive, Layout
from stickbreak.models.regression.relevance import variance_prior
from stickbreak.models.regression.sites import tail_fit
from stickbreak.models.regression.warps import Warp
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import tails
from stickbreak.persistence.archive import require, serializable

_SCORES = np.linspace(-4.5, 4.5, 28)  # of a normal, at which the quantiles of e are kept
_GOLDEN = (np.sqrt(5) - 1) / 2
_NODES = np.linspace(-4, 4, 49)
_WEIGHTS = special.softmax(-0.5 * _NODES**2)
_FEW_NODES, _FEW_WEIGHTS = special.roots_hermitenorm(5)
_FEW_WEIGHTS = _FEW_WEIGHTS / _FEW_WEIGHTS.sum()


class Predictive(Protocol):
    """The distribution of a new target for each of some rows or, without `noise`, of its mean."""

    def mean(self) -> Array: ...

    def sd(self, noise: bool = True) -> Array: ...

    def interval(self, level: float, noise: bool = True) -> Array: ...

    def log_density(self, y: Array) -> Array: ...

    def draws(self, f: Array, noise: bool, rng: np.random.Generator) -> Array:
        """From draws of the latent function, shaped (row, draw)."""


@dataclass(frozen=True, eq=False)
class Normal:
    means: Array
    variances: Array
    noise: float

    def mean(self) -> Array:
        return self.means

    def sd(self, noise: bool = True) -> Array:
        return np.sqrt(self.variances + noise * self.noise)

    def interval(self, level: float, noise: bool = True) -> Array:
        return self.means + special.ndtri(tails(level))[:, None] * self.sd(noise)

    def log_density(self, y: Array) -> Array:
        return stats.norm.logpdf(y, self.means, self.sd())

    def draws(self, f: Array, noise: bool, rng: np.random.Generator) -> Array:
        return f + np.sqrt(self.noise) * rng.standard_normal(f.shape) if noise else f


@serializable("scatter")
@dataclass(frozen=True, eq=False)
class Scatter:
    warp: Warp
    bounds: Array
    spread: Terms | None
    """Of the features and the latent mean. They sum to h."""
    quantiles: Array
    """Of e, at `_SCORES`."""
    reach: Array
    """The least and greatest e that a mean takes in, as far tails would make it infinite."""
    caution: Array
    """A warp turns a slight overshoot into a wild one. So a latent mean above the first of these is
    drawn back to it, as far as its variance is beyond the `usual` by more than the second. A mean
    takes in no latent value above the third."""
    noise: float
    usual: float
    """The latent variance up to which the rows have shown how well it holds."""
    dof: float
    """Of the Student t that suits e best."""
    direct: bool = False
    """Whether the latent mean is the target's, as it is with no warp and no weights."""

    def check(self) -> None:
        require(self.quantiles, len(_SCORES))
        require(self.reach, 2)
        require(np.arctan(self.bounds), 2)
        require(np.arctan(self.caution), 3)
        require(np.array([self.noise, self.usual, self.dof], float), 3)

    @classmethod
    def learn(
        cls,
        X: Array,
        layout: Layout,
        errors: Array,
        cavity: Array,
        noise: float,
        freedom: tuple[float, float],
        tame: Array,
    ) -> Self:
        """From the errors of rows that were left out. Only `tame` ones count towards the mean.

        `freedom` is the number of rows in the fit, and of hyperparameters that they decided. The
        errors are too small by that many, as in Akaike's (1969) final prediction error.
        """
        errors = errors / np.sqrt(cavity[1] + noise)
        # Among like rows, the mean of the others betrays a row's own error, unless it is blurred.
        blur = special.ndtri((np.arange(len(X)) + 0.5) * _GOLDEN % 1) * np.sqrt(cavity[1])
        spread, logs = _spread(np.column_stack([X, cavity[0] + blur]), layout, errors)
        errors, (n, spent) = errors / np.exp(logs), freedom
        left = max(n - spent, 2.0)
        dof, scale = tail_fit(errors[tame])
        smooth = scale * special.stdtrit(1 / (1 / dof + 1 / left), special.ndtr(_SCORES))
        seen = np.quantile(errors, special.ndtr(_SCORES), method="weibull")
        beyond = len(errors) * special.ndtr(-np.abs(_SCORES))
        trust = beyond / (beyond + tuned.TRUSTED_ROWS)
        both, skew = (seen - seen[::-1]) / 2, (seen + seen[::-1]) / 2
        quantiles = smooth + trust * (both - smooth)
        quantiles += _skew_weight(errors[tame]) * np.sqrt(trust) * skew
        inflation = np.sqrt((left + 2 * spent) / left)
        low, high = np.split(quantiles, 2)
        low = np.minimum.accumulate(np.minimum(low, high[0])[::-1])[::-1]  # from the middle out
        quantiles = inflation * (np.append(low, np.maximum.accumulate(high)) + 1e-9 * _SCORES)
        far = max(np.abs(errors[tame]).max(), tuned.LEAST_REACH * scale) * inflation
        usual = float(np.quantile(cavity[1], tuned.USUAL))
        bounds, caution = np.array([-np.inf, np.inf]), np.array([np.inf, 0.0, np.inf])
        return cls(
            Warp(), bounds, spread, quantiles, np.array([-far, far]), caution, noise, usual, dof
        )

    def given(self, X: Array, means: Array, variances: Array) -> Predictive:
        high, slack, _ = self.caution
        means = drawn_back(
            means, high, variances + self.noise + slack, self.usual + self.noise + slack
        )
        rows = np.column_stack([X, means])
        factors = np.exp(self.spread(rows).sum(axis=1)) if self.spread else 1.0
        known = np.minimum(variances, self.usual)
        errors = self.errors(_NODES).clip(*self.reach)
        width = max(self.errors(1.0) - self.errors(0.0), np.sqrt(errors**2 @ _WEIGHTS) / 2)
        excess = (variances - known) / width**2
        seen = np.sqrt(known + self.noise) * factors
        scales = np.sqrt(seen**2 + excess)
        # The mean of e is known only of errors like the rows', and does not grow with the doubt.
        shifts = (seen - scales) * (errors @ _WEIGHTS)
        return _Warped(self, means, variances, scales, shifts)

    def errors(self, scores: Array | float) -> Array:
        return np.asarray(np.interp(scores, _SCORES, self.quantiles))

    def unwarped(self, z: Array) -> Array:
        return self.warp.inverse(z).clip(*self.bounds)

    @property
    def name(self) -> str:
        name = "Student t" if self.dof < tuned.DOFS[-1] else "normal"
        if self.warp.name:
            name += f" on the {self.warp.name} of the target" + "," * bool(self.spread)
        return name + " with a spread that varies" * bool(self.spread)


def drawn_back(means: Array, high: float, variances: Array, usual: float) -> Array:
    """Means above `high` move towards it, as far as their variances are beyond the `usual`."""
    return means - (means - high).clip(0) * (1 - (usual / np.maximum(variances, usual)) ** 2)


def _skew_weight(errors: Array) -> float:
    """From 0 to 1, as the evidence grows that errors are skewed, or not centred on zero."""
    signs = np.sign(errors)
    balances = np.array([errors, signs, errors - np.abs(errors).mean() * signs])
    squares = (balances.sum(axis=1) ** 2 / (balances**2).sum(axis=1).clip(1e-300)).max()
    return float(np.clip(squares / tuned.SKEW_SQUARES - 1, 0, 1))


def _spread(X: Array, layout: Layout, errors: Array) -> tuple[Terms | None, Array]:
    """h, and its value at each row from the others, by Fisher scoring of the errors' sizes."""
    n, sizes = len(errors), np.abs(errors)
    sizes = sizes / (np.minimum(sizes, tuned.LARGEST_SIZE * np.median(sizes)).mean() or 1.0)
    if n < tuned.SPREAD_ROWS or not np.median(sizes):
        return None, np.zeros(n)
    additive = Additive.of(
        X, Layout(np.append(layout.owners, layout.owners.max() + 1)), tuned.SPREAD_KNOTS
    )
    design, ones, prior = additive.terms(X), np.ones(n), variance_prior(additive)
    prior = replace(prior, mean=prior.mean - tuned.SPREAD_BELOW * (additive.kinds != LEVEL))
    prior += scoring.NOISE_PRIOR
    gram, logs, h = scoring.Gram.of(design, ones, ones), prior.mean, np.zeros(n)
    for _ in range(tuned.SPREAD_PASSES):
        z = h + np.minimum(sizes * np.exp(-h), tuned.LARGEST_SIZE) - 1
        found, weights = scoring.normal_variances(
            gram.for_targets(design, z), additive.groups, logs, prior, (2, 0.0)
        )
        logs, h = found.logs, design @ weights.mean
    apart = scoring.cavities(weights.marginals(design), z, np.exp(-logs[-1]))[0]
    apart = apart.clip(*np.quantile(h, [0.005, 0.995]))  # or one odd row could decide
    held = np.minimum(sizes, tuned.LARGEST_SIZE * np.exp(np.maximum(apart, 0)))
    gain = np.sum(held - apart - held * np.exp(-apart))
    if gain < tuned.SPREAD_GAIN + found.spent:
        return None, np.zeros(n)
    return additive.terms.scaled(weights.mean), apart


@dataclass(frozen=True, eq=False)
class _Warped:
    scatter: Scatter
    means: Array
    variances: Array
    scales: Array
    shifts: Array
    """Of the errors."""

    def _values(self, centres: Array, scales: Array) -> Array:
        """At the nodes of a quadrature over e, which is the last axis."""
        errors = self.scatter.errors(_NODES).clip(*self.scatter.reach)
        z = centres[..., None] + scales[..., None] * errors
        return self.scatter.unwarped(np.minimum(z, self.scatter.caution[2]))

    def _function(self, f: Array) -> Array:
        """The mean of the target, were the latent values `f`. The last axis runs over the rows."""
        if self.scatter.direct:
            return self.scatter.unwarped(f)
        scales = self._noise_scales()
        return np.array([self._values(each, scales) @ _WEIGHTS for each in f])

    def _noise_scales(self) -> Array:
        noise = self.scatter.noise
        return self.scales * np.sqrt(noise / (self.variances + noise))

    def mean(self) -> Array:
        if self.scatter.direct:
            return self.scatter.unwarped(self.means)
        return self._values(self.means + self.shifts, self.scales) @ _WEIGHTS

    def sd(self, noise: bool = True) -> Array:
        if noise:
            values, weights = self._values(self.means + self.shifts, self.scales), _WEIGHTS
        else:
            f = self.means + _FEW_NODES[:, None] * np.sqrt(self.variances)
            values, weights = self._function(f).T, _FEW_WEIGHTS
        return np.sqrt((values - (values @ weights)[:, None]) ** 2 @ weights)

    def interval(self, level: float, noise: bool = True) -> Array:
        scores = special.ndtri(tails(level))[:, None]
        if not noise:
            return self._function(self.means + scores * np.sqrt(self.variances))
        return self.scatter.unwarped(
            self.means + self.shifts + self.scales * self.scatter.errors(scores)
        )

    def log_density(self, y: Array) -> Array:
        """At a bound, the log of the probability that lies on it."""
        scatter, quantiles = self.scatter, self.scatter.quantiles
        errors = (scatter.warp(y) - self.means - self.shifts) / self.scales
        scores = np.interp(errors, quantiles, _SCORES)
        slopes = np.interp(scores, _SCORES, np.gradient(quantiles, _SCORES))
        logs = stats.norm.logpdf(scores) - np.log(slopes * self.scales) + scatter.warp.log_slopes(y)
        low, high = scatter.bounds
        return np.select([y == low, y == high], special.log_ndtr([scores, -scores]), logs)

    def draws(self, f: Array, noise: bool, rng: np.random.Generator) -> Array:
        if not noise:
            return self._function(f.T).T
        errors = self.scatter.errors(rng.standard_normal(f.shape))
        return self.scatter.unwarped(f + self._noise_scales()[:, None] * errors)
