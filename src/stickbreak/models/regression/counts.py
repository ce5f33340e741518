"""How counts scatter about a Gaussian process of their log mean, as rows left out show it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special, stats

from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression.noise import Predictive, drawn_back
from stickbreak.models.regression.sites import negative_binomial
from stickbreak.models.regression.warps import bounds_of
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import tails
from stickbreak.persistence.archive import require, serializable


@serializable("count scatter")
@dataclass(frozen=True, eq=False)
class CountScatter:
    """Negative binomial, with a variance of mean + exp(a + b log(mean)) mean^2."""

    dispersion: Array
    caution: Array
    """Effects multiply, and overshoot where many meet. So log means above the first of these are
    drawn back, if their variance is beyond the second. Means level off at the third."""
    most: float
    """The greatest count, which may be infinite."""
    name = "negative binomial"

    def check(self) -> None:
        require(self.dispersion, 2)
        require(self.caution, 3)
        require(self.caution[1:], 2, positive=True)
        require(float(np.arctan(self.most)))

    @classmethod
    def learn(cls, y: Array, cavity: Array, dated: bool) -> "CountScatter":
        """From the latent values that rows would have without their own counts.

        Over time, counts may well outgrow all that they have been.
        """
        top = y.max() * (tuned.DATED_HEADROOM if dated else 1.0)
        high = np.log(top if dated else max(np.quantile(y, tuned.HIGH), y.mean()))
        usual = np.quantile(cavity[1], tuned.USUAL) + tuned.COUNT_SLACK
        most = np.inf if dated else float(bounds_of(y)[1])

        def levelled(ceiling: float) -> CountScatter:
            return cls(np.zeros(2), np.array([high, usual, ceiling]), most)

        def deviance(ceiling: float) -> float:
            means = levelled(ceiling).given(y, *cavity).mean()
            return float(means.sum() - y @ np.log(means))

        found = levelled(min(np.geomspace(np.exp(high), 2 * top, 12), key=deviance))

        def loss(dispersion: Array) -> float:
            predictive = replace(found, dispersion=dispersion).given(y, *cavity)
            return dispersion[1] ** 2 - predictive.log_density(y).sum()

        best = optimize.minimize(loss, [-1.0, 0.0], bounds=[(-9, 5), (-2, 2)], tol=1e-7).x
        return replace(found, dispersion=best)

    def given(self, X: Array, means: Array, variances: Array) -> Predictive:
        (high, usual, ceiling), (a, b) = self.caution, self.dispersion
        held = variances.clip(0, tuned.COUNT_VARIANCE)
        logs = drawn_back((means + held / 2).clip(-30, 30), high, variances, usual)
        logs -= np.logaddexp(0, tuned.LEVELLING * (logs - np.log(ceiling))) / tuned.LEVELLING
        logs = np.minimum(logs, np.log(self.most))
        dispersions = np.exp((a + b * logs).clip(-12, 6))
        return _Counts(logs - held / 2, held, dispersions, logs - held / 2 - means, self.most)


@dataclass(frozen=True, eq=False)
class _Counts:
    """The doubt about the mean joins the dispersion, so that both moments are right."""

    means: Array
    variances: Array
    dispersions: Array
    shifts: Array
    """That caution gave to the latent values."""
    most: float

    def _dispersions(self, noise: bool = True) -> Array:
        return (1 + noise * self.dispersions) * np.exp(self.variances) - 1

    def _parameters(self) -> tuple[Array, Array]:
        return 1 / self._dispersions(), 1 / (1 + self._dispersions() * self.mean())

    def mean(self) -> Array:
        return np.exp(self.means + self.variances / 2)

    def sd(self, noise: bool = True) -> Array:
        return np.sqrt(noise * self.mean() + self._dispersions(noise) * self.mean() ** 2)

    def interval(self, level: float, noise: bool = True) -> Array:
        """Whole numbers that hold as nearly `level` as any can. A mean just outside joins them."""
        if not noise:
            scores = special.ndtri(tails(level))[:, None]
            return np.exp(self.means + scores * np.sqrt(self.variances))
        shape = stats.nbinom(*self._parameters())
        low = shape.ppf(tails(level)[0])
        wanted = shape.cdf(low - 1) + level
        high = shape.ppf(wanted)
        over, under = shape.cdf([high, high - 1]) - wanted
        high = np.maximum(high - (over > -under), low)
        low, high, mean = np.minimum(low, self.most), np.minimum(high, self.most), self.mean()
        return np.array(
            [
                np.where(np.ceil(mean) == low, mean, low),
                np.where(np.floor(mean) == high, mean, high),
            ]
        )

    def log_density(self, y: Array) -> Array:
        return negative_binomial(y.clip(0), self.mean(), self._dispersions())

    def draws(self, f: Array, noise: bool, rng: np.random.Generator) -> Array:
        rates, shapes = (
            np.exp((f + self.shifts[:, None]).clip(-30, 30)),
            1 / self.dispersions[:, None],
        )
        drawn = rng.poisson(rng.gamma(shapes, rates / shapes)) if noise else rates
        return np.minimum(drawn, self.most)
