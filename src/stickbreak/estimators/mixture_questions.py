"""The questions that a fitted mixture answers about rows."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stickbreak.estimators.tabular import Tabular
from stickbreak.inference import questions
from stickbreak.inference.conditional import Choice, Conditional
from stickbreak.inference.prediction import Predictor
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import tails, whole
from stickbreak.numerics.limits import check_numbers

Answer = TypeVar("Answer")


class MixtureQuestions(Tabular):
    _predictor: Predictor

    def _answer(self, question: Callable[..., Answer], X: Any, *more: Any) -> Answer:
        with self._pool(X) as pool:
            rows = self._rows(X, pool)
            return question(self._predictor, rows, *more)

    def predict(self, X: Any) -> Array:
        """Each row's most probable cluster. A frame's columns are matched by name."""
        return self._answer(Predictor.labels, X)

    def predict_proba(self, X: Any) -> Array:
        """(rows, clusters): the chance of each cluster, given that the row is in one of them."""
        return self._answer(Predictor.probabilities, X)

    def score_samples(self, X: Any) -> Array:
        """The log posterior predictive density of each row, over the modelled cells that it has.

        It allows for uncertain parameters, and for the row starting a cluster of its own.
        """
        return self._answer(Predictor.log_density, X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Rows drawn from the posterior predictive, and their clusters (-1 for a new one)."""
        check_is_fitted(self)
        check_numbers("lower n_samples", whole("n_samples", n_samples), self.n_features_in_)
        values, labels = self._predictor.sample(int(n_samples), self._rng())
        return self._decoded(values), labels

    def impute(self, X: Any, n_draws: int | None = None) -> Any:
        """A copy of `X` with its gaps filled in, or with `n_draws`, a list of copies with draws.

        The best value is the posterior mean, rounded for counts, or the most probable category.
        """
        X = self._aligned(self._in_memory(X), fitting=False)
        with self._pool() as pool:
            rows, rng = self._rows(X, pool), self._rng()
            closed = self._design.kinds == "categories"
            count = whole("n_draws", 1 if n_draws is None else n_draws)
            if count > 1:
                check_numbers("lower n_draws", count, len(rows), self.n_features_in_)
            if not isinstance(rows.values, np.ndarray):  # a sparse matrix has no gaps
                tables = [X.copy() for _ in range(count)]
            else:
                draws = (
                    questions.imputed(self._predictor, rows, closed, rng if n_draws else None)
                    for _ in range(count)
                )
                tables = [self._completed(X, values) for values in draws]
        return tables if n_draws else tables[0]

    def conditional(self, X: Any, column: Any) -> Conditional:
        """The distribution of `column` in each row, given the row's other cells.

        It has `best()`, `interval(level)` and `quantile(level)`. For numbers and counts it also has
        `mean()`, `cdf` and `pdf`; for categories and flags, `values` and `probabilities`.
        """
        check_is_fitted(self)
        design, place = self._design, self._place(column)
        if place in design.unused:
            raise ValueError(f"column {column!r} was set aside: {design.unused[place]}")
        with self._pool(X) as pool:
            rows = self._rows(X, pool, unknown=place)
            rows = rows.subset(np.arange(len(rows)))
            answer = questions.conditional(self._predictor, rows, design.used.tolist().index(place))
        if isinstance(answer, Choice):
            answer.values = design.schema.decode(answer.values, place)
        return answer

    def unusualness(self, X: Any) -> Array:
        """How unusual each row is: about 0 for a typical row, above 1 for one row in six.

        It is how far the row's log density falls below the median for the model's own rows, with
        the same cells missing, in units of their spread.
        """
        return self._answer(questions.unusualness, X, self._rng())

    def density_bands(self, X: Any, level: float = 0.9) -> tuple[Array, Array]:
        """The ends of a central credible interval for the density at each row."""
        bounds = tails(level)
        draws = self._answer(questions.density_draws, X, self._rng())
        low, high = np.quantile(draws, bounds, axis=1)
        return low, high
