"""The questions that a fitted hidden Markov model answers about sequences."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stickbreak.data.series import Series
from stickbreak.data.stored_series import series_of
from stickbreak.estimators.tabular import Tabular
from stickbreak.inference.markov.passes import Pass
from stickbreak.inference.markov.prediction import PathPredictor
from stickbreak.inference.markov.preparation import as_series
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import tails, whole
from stickbreak.numerics.limits import check_numbers

_MOST_FORECAST_NUMBERS = 100_000_000


class Forecast(NamedTuple):
    """Each is (steps, columns), but `states` has the chance of each state, (steps, states)."""

    mean: Array
    low: Array
    high: Array
    states: Array


class SequenceQuestions(Tabular):
    _predictor: PathPredictor
    _fallback: Array

    @property
    def _order(self) -> int:
        """The order that was fitted."""
        return int(self._predictor.slopes.shape[2] // max(len(self._fallback), 1))

    def _ask(
        self, X: Any, lengths: Any, question: Callable[[Pass], Array], tempered: bool = True
    ) -> Array:
        with self._pool(X) as pool:
            series = as_series(series_of(self._rows(X, pool), lengths), self._order, self._fallback)
            return question(self._predictor.over(series, tempered))

    def predict(self, X: Any, lengths: Any = None) -> Array:
        """The most probable path through each sequence. A frame's columns are matched by name."""
        return self._ask(X, lengths, Pass.best_path)

    def predict_proba(self, X: Any, lengths: Any = None) -> Array:
        """(rows, states): the chance of each state, given the row's whole sequence."""
        return self._ask(X, lengths, Pass.chances)

    def score_samples(self, X: Any, lengths: Any = None) -> Array:
        """The log predictive density of each row given those before it, with no power on it."""
        return self._ask(X, lengths, Pass.step_logs, tempered=False)

    def score(self, X: Any, y: Any = None, *, lengths: Any = None) -> float:
        """The mean of `score_samples`."""
        scores = self.score_samples(X, lengths)
        refuse_lengths_as(y, len(scores))
        return float(scores.mean())

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """One simulated sequence, and its states."""
        check_is_fitted(self)
        check_numbers("lower n_samples", whole("n_samples", n_samples), self.n_features_in_)
        before = np.full(1, -1), np.zeros(1, int), np.tile(self._fallback, self._order)
        rows, labels = self._predictor.simulate(n_samples, *before, self._rng())
        return self._decoded(rows[0]), labels[0]

    def forecast(self, X: Any, steps: int = 1, level: float = 0.9, n_paths: int = 2000) -> Forecast:
        """The `steps` rows after the sequence `X`, with central intervals, from simulated paths.

        Columns of categories or angles, which have no mean, are NaN.
        """
        check_is_fitted(self)
        bounds = tails(level)
        predictor, rng, order = self._predictor, self._rng(), self._order
        width = predictor.family.n_columns + len(predictor.stats)
        if whole("steps", steps) * whole("n_paths", n_paths) * width > _MOST_FORECAST_NUMBERS:
            raise ValueError(f"{n_paths} paths of {steps} steps are too many: lower either")
        with self._pool(X) as pool:
            rows = self._rows(X, pool).held()
            beliefs = predictor.over(
                as_series(Series.of(rows), order, self._fallback)
            ).last_beliefs()
        past = np.zeros(0)
        if order:  # the earlier values of one more row
            longer = rows.subset(np.minimum(np.arange(len(rows) + 1), len(rows) - 1))
            past = Series.of(longer).lagged(order, self._fallback).rows.values[-1]
        places = rng.choice(beliefs.size, n_paths, p=beliefs.ravel() / beliefs.sum())
        phases, states = np.divmod(places, len(predictor))
        past = past[: order * len(self._fallback)]
        futures, labels = predictor.simulate(steps, states, phases, past, rng)
        futures[:, :, np.isin(self._design.kinds, ["categories", "angles"])] = np.nan
        futures = self._design.restore(futures.reshape(n_paths * steps, -1)).reshape(
            n_paths, steps, -1
        )
        low, high = np.quantile(futures, bounds, axis=0)
        chances = (labels[..., None] == np.arange(len(predictor))).mean(axis=0)
        return Forecast(futures.mean(axis=0), low, high, chances)


def refuse_lengths_as(y: Any, n: int) -> None:
    """Other libraries take lengths second. Ignoring them would join the sequences in silence."""
    if y is not None and len(np.asarray(y)) != n:
        raise ValueError("y is ignored: give the lengths of the sequences as lengths=")
