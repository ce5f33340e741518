"""The questions that a fitted linear classifier answers, from its moments or its draws."""

from typing import Any

import numpy as np
import polars as pl
from scipy import special

from stickbreak.archive import require
from stickbreak.estimators.linear_regression import coefficient_table, linear_moments
from stickbreak.estimators.samplers import Diagnosed
from stickbreak.estimators.supervised import LINKS, Classifier
from stickbreak.latent import sampling
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import tails


class LinearQuestions(Classifier, Diagnosed):
    _mean: Array
    """(classes, 1 + features), with one line for two classes. The intercept is first."""
    _root: Array
    """For each line, a square root of its covariance."""

    @property
    def coef_(self) -> Array:
        return self._by_class(self._mean[:, 1:])

    @property
    def intercept_(self) -> Any:
        return self._by_class(self._mean[:, 0])

    @property
    def coef_cov_(self) -> Array:
        return self._by_class(self._root[:, 1:] @ self._root[:, 1:].transpose(0, 2, 1))

    def coef_table(self, level: float = 0.9) -> pl.DataFrame:
        """The mean, standard deviation and credible interval of each coefficient."""
        sd = np.linalg.norm(self._root, axis=2)
        bounds = self._mean + special.ndtri(tails(level))[:, None, None] * sd
        if self.draws_:
            bounds = np.quantile(self._flat_draws(), tails(level), axis=0)
        tables = [
            coefficient_table(self, self._mean[k], sd[k], bounds[:, k]) for k in range(len(sd))
        ]
        if len(tables) == 1:
            return tables[0]
        named = zip(tables, self.classes_.tolist(), strict=True)
        return pl.concat(t.select(pl.lit(name).alias("class"), pl.all()) for t, name in named)

    def predict_proba(self, X: Any) -> Array:
        """The posterior predictive probabilities, shaped (row, class)."""
        if not getattr(self, "draws_", None):
            return super().predict_proba(X)
        return self._over_draws(X, lambda chances: chances.mean(axis=0))

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """Lower and upper credible bounds on each probability, shaped (2, row, class)."""
        if not getattr(self, "draws_", None):
            return super().predict_interval(X, level)
        return self._over_draws(X, lambda chances: np.quantile(chances, tails(level), axis=0))

    def _over_draws(self, X: Any, summary: Any) -> Array:
        """`summary` of the probabilities, (draw, row, class), under evenly spaced draws."""
        X, draws = self._inputs(X), self._flat_draws()
        draws = draws[:: max(1, len(draws) // (1000 if draws.shape[1] == 1 else 100))]

        def some(rows: Array) -> Array:
            f = draws[:, None, :, 0] + rows @ draws[:, :, 1:].transpose(0, 2, 1)
            binary = f.shape[2] == 1
            return summary(LINKS[self.link].link(f * [-1, 1]) if binary else sampling.largest(f))

        with self._pool() as pool:
            return np.concatenate(list(pool.map(some, np.array_split(X, 1 + len(X) // 64))), -2)

    def _flat_draws(self) -> Array:
        draws = np.concatenate([self.draws_["intercept"][..., None], self.draws_["coef"]], axis=-1)
        return draws.reshape(-1, *self._mean.shape)

    def _by_class(self, values: Array) -> Any:
        return values[0] if len(values) == 1 else values

    def _latent(self, X: Array) -> Array:
        return np.array(linear_moments(X, self._mean[0], self._root[0]))[:, :, None]

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        require(self._mean, len(self._signs(np.zeros(0))), len(self.features_) + 1)
        require(self._root, *self._mean.shape, self._root.shape[-1])
