"""What a fitted mixture can be asked of rows, and of a sampler's draws."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stickbreak.engine.options import EM
from stickbreak.engine.results import Draws
from stickbreak.models.mixture import predictive
from stickbreak.models.mixture.predictive import Choice, Conditional, Predictor
from stickbreak.models.mixture.relevance import relevance
from stickbreak.models.mixture.state import MixtureState
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_numbers, tails, whole

MOST_PAIRS = 100_000_000

Answer = TypeVar("Answer")


class Questions(Draws, MixtureState):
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

    @property
    def relevance_(self) -> dict[Any, float]:
        """For each modelled column, the share of the doubt about the cluster that it removes."""
        check_is_fitted(self)
        found = sorted(zip(self._design.used.tolist(), relevance(self._predictor), strict=True))
        names = self._names
        return {names[j]: float(share) for j, share in found}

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
        X = self._in_memory(X)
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
                    predictive.imputed(self._predictor, rows, closed, rng if n_draws else None)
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
            answer = predictive.conditional(
                self._predictor, rows, design.used.tolist().index(place)
            )
        if isinstance(answer, Choice):
            answer.values = design.schema.decode(answer.values, place)
        return answer

    def unusualness(self, X: Any) -> Array:
        """How unusual each row is: about 0 for a typical row, above 1 for one row in six.

        It is how far the row's log density falls below the median for the model's own rows, with
        the same cells missing, in units of their spread.
        """
        return self._answer(predictive.unusualness, X, self._rng())

    def density_bands(self, X: Any, level: float = 0.9) -> tuple[Array, Array]:
        """The ends of a central credible interval for the density at each row."""
        if isinstance(self._engine(), EM):
            raise ValueError("EM gives no posterior to take bands from")
        bounds = tails(level)
        draws = self._answer(predictive.density_draws, X, self._rng())
        low, high = np.quantile(draws, bounds, axis=1)
        return low, high

    @property
    def n_clusters_posterior_(self) -> dict[int, float]:
        """The posterior probability of each number of clusters."""
        self._need_draws()
        counts, times = np.unique(self.draws_["n_clusters"], return_counts=True)
        return dict(zip(counts.tolist(), (times / times.sum()).tolist(), strict=True))

    @property
    def partitions_(self) -> Array:
        """The stored draws of the labels, (chain, draw, row). Numbers mean nothing across draws."""
        self._need_draws()
        return self._partitions.reshape(
            len(self.draws_["n_clusters"]), -1, self._partitions.shape[1]
        )

    def coclustering(self, rows: Any, others: Any = None) -> Array:
        """The probability that each of `rows` shares a cluster with each of `others`.

        Both are row numbers of the fitted table. Left out, `others` are `rows`.
        """
        self._need_draws()
        n = self._partitions.shape[1]
        chosen = [
            np.arange(n)[np.atleast_1d(index)]
            for index in (rows, rows if others is None else others)
        ]
        if len(chosen[0]) * len(chosen[1]) > MOST_PAIRS:
            raise ValueError(f"coclustering takes up to {MOST_PAIRS:,} pairs of rows at a time")
        together = np.zeros((len(chosen[0]), len(chosen[1])), np.int32)
        for labels in self._partitions:
            together += labels[chosen[0], None] == labels[chosen[1]]
        return together / len(self._partitions)
