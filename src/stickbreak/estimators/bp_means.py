"""BP-means: the beta process feature model as the variance of its noise goes to zero.

It minimises the squared error plus `penalty` times the number of features.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from stickbreak.estimators.factorization import Factorization
from stickbreak.estimators.stopping import stop_reason
from stickbreak.inference.features.columns import Independent
from stickbreak.inference.features.descent import Descent, narrowed, squares
from stickbreak.inference.features.search import MOVES, Draft, Result, Search
from stickbreak.inference.features.sweep import MOST_FEATURES
from stickbreak.numerics.checks import positive, whole


class BPMeans(Factorization):
    """Writes each row as a sum of features, and works out how many features there are.

    Distances are Euclidean in the units given. What all rows share comes out as one feature.

    Parameters
    ----------
    penalty : float, optional
        The cost of a feature, as a sum of squared errors. Left out, it is chosen from `path_`,
        and columns that are linear functions of others do not count in the search.
    n_components : int, optional
        Holds the count fixed instead, which is K-features.
    algorithm : {"stepwise", "plain", "collapsed"}
        "stepwise" adds and removes whole features. The others make passes over the rows from a
        greedy start, with the features' values held fixed or refitted at every change.
    n_init : int
        Restarts, which run side by side.
    max_iter : int
        The most rounds of moves.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.

    Attributes
    ----------
    n_components_ : int
    components_ : array of shape (features, columns)
        What each feature adds to a row. The commonest is first.
    weights_ : array of shape (features,)
        The share of the rows that have each.
    penalty_, inertia_, objective_ : float
        The penalty used, the squared error, and `inertia_ + penalty_ * n_components_`.
    path_ : PenaltyPath or None
        As for `DPMeans`. Its sizes count a base feature, whether or not the answer keeps one.
    trace_ : array
        The objective after each accepted step on all the rows.
    n_iter_ : int
    stop_reason_ : {"converged", "max_iter", "max_features", "interrupted"}

    Examples
    --------
    >>> import numpy as np, stickbreak as sb
    >>> rng = np.random.default_rng(0)
    >>> X = (rng.random((200, 3)) < 0.4) @ rng.normal(size=(3, 20))
    >>> sb.BPMeans(random_state=0).fit_transform(X + 0.1 * rng.normal(size=X.shape)).shape
    (200, 3)
    """

    _saved = (
        "components_",
        "weights_",
        "image_shape_",
        "penalty_",
        "inertia_",
        "path_",
        "trace_",
        "n_iter_",
        "stop_reason_",
    )

    def __init__(
        self,
        penalty: float | None = None,
        *,
        n_components: int | None = None,
        algorithm: str = "stepwise",
        n_init: int = 4,
        max_iter: int = 300,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_init = n_init
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _search(self) -> Search:
        penalty = None if self.penalty is None else positive("penalty", self.penalty)
        count = None if self.n_components is None else whole("n_components", self.n_components)
        if penalty and count:
            raise ValueError("give only one of penalty and n_components")
        if count and count >= MOST_FEATURES:
            raise ValueError(f"n_components must be under {MOST_FEATURES}, got {count}")
        if self.algorithm not in list(MOVES):
            raise ValueError(f"algorithm must be one of {list(MOVES)}, got {self.algorithm!r}")
        restarts, rounds = whole("n_init", self.n_init), whole("max_iter", self.max_iter)
        return Search(penalty, count, self.algorithm, restarts, rounds)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the features of `X`, an array or frame of numbers. `y` is ignored.

        After Ctrl-C the estimator holds the best model so far, once a restart has ended. Its
        `inertia_` may then be scaled up from a sample of the rows.
        """
        search, rng = self._search(), self._rng()

        def salvage(offers: dict[type, Any]) -> bool:
            if (draft := offers.get(Draft)) is None:
                return False
            state, penalty = draft.solution()
            state = Descent(values[draft.rows], rng).fit(state.features)
            factor, self.stop_reason_ = len(values) / len(state.features), "interrupted"
            self._adopt(Result(state, penalty * factor, None, [], False))
            self.inertia_ = state.error * factor
            return True

        with self._fitting(X, salvage) as pool:
            values = self._numbers(X, fitting=True)
            stated = search.penalty or search.count
            own = Independent.given(values) if stated else Independent.of(values, pool)
            result = search.run(narrowed(own.values), own.width, rng, pool)
            self.stop_reason_ = stop_reason(result.converged)
            descent = Descent(values, rng)
            self._adopt(replace(result, state=descent.fit(result.state.features)))
            residuals = descent.residuals(self._encode(values, pool), self.components_)
            self.inertia_ = float(squares(residuals).sum())
        return self

    def _adopt(self, result: Result) -> None:
        self._keep(result.state.features, result.state.components, "raise the penalty")
        self.penalty_, self.path_, self.trace_ = result.penalty, result.path, np.array(result.trace)
        self.n_iter_ = len(self.trace_)

    @property
    def objective_(self) -> float:
        return self.inertia_ + self.penalty_ * self.n_components_
