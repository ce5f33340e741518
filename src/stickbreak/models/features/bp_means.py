"""BP-means: the squared error plus `penalty` for each feature (Broderick, Kulis and Jordan, 2013).

It is the limit of the Indian buffet model as the noise goes to zero.
"""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stickbreak.data.groups import GroupNames, apart
from stickbreak.engine.diagnostics import stop_reason
from stickbreak.models.dpmeans.heuristics import LOCAL_PENALTY
from stickbreak.models.features.base import Factorization, commonest_first
from stickbreak.models.features.descent import Descent, narrowed, squares
from stickbreak.models.features.grouped import GROUPED_MOVES, GroupedDescent, alike, uses
from stickbreak.models.features.predictive import TablePredictive
from stickbreak.models.features.search import MOVES, Draft, Independent, Result, Search
from stickbreak.models.features.sweep import MOST_FEATURES
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require

_UNGROUPED = {"_group_names": None, "group_features_": None, "local_penalty_": None}


@dataclass(eq=False, repr=False)
class BPMeans(Factorization):
    """Writes each row as a sum of features, and works out how many features there are.

    Distances are Euclidean in the units given. What all rows share comes out as one feature.

    Parameters
    ----------
    penalty : float, optional
        The cost of a feature, as a sum of squared errors. Left out, it is chosen from `path_`,
        columns that are linear functions of others do not count in the search, and outliers and
        cuts through a continuous factor are sifted out of the answer.
    local_penalty : float, optional
        With `groups`, the cost to a group of using a feature. Left out, it is 2 log(rows) times the
        variance of the noise, which the noise in one row seldom repays.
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
        The penalty used, the squared error, and `inertia_ + penalty_ * n_components_`, plus
        `local_penalty_` for each true entry of `group_features_`.
    group_features_ : array of shape (groups, features), or None without `groups`
        True where some row of the group has the feature.
    groups_, group_columns_, local_penalty_
        With `groups`, as for `HDPMeans`.
    path_ : PenaltyPath or None
        As for `DPMeans`. Its sizes count a base feature, whether or not the answer keeps one,
        and any features that were sifted out.
    trace_ : array
        Squared error + `penalty_` x features, after each accepted step on all the rows. With
        `groups` it has both penalties, and starts from the solution without them. After sifting it
        starts again, and leaves out the error of the outliers and factors.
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

    _saved = (*Factorization._saved, "penalty_", "inertia_", "path_", "trace_", *_UNGROUPED)

    penalty: float | None = None
    local_penalty: float | None = None
    _: KW_ONLY
    n_components: int | None = None
    algorithm: str = "stepwise"
    n_init: int = 4
    max_iter: int = 300
    random_state: Any = None
    n_jobs: int | None = None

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

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Find the features of `X`, an array or frame of numbers. `y` is ignored.

        `groups` gives each row's group, as for `HDPMeans`. Each group then uses only some features.

        After Ctrl-C the estimator holds the best model so far, without groups, once a restart has
        ended. Its `inertia_` may then be scaled up from a sample of the rows.
        """
        search, rng = self._search(), self._rng()
        local = self.local_penalty
        local = None if local is None else positive("local_penalty", local)
        if groups is None and local:
            raise ValueError("local_penalty needs groups")
        if groups is not None and search.count:
            raise ValueError("n_components does not go with groups: give a penalty, or neither")

        def salvage(offers: dict[type, Any]) -> bool:
            if (draft := offers.get(Draft)) is None:
                return False
            state, penalty = draft.solution()
            state = Descent(values[draft.rows], rng).fit(state.features)
            factor, self.stop_reason_ = len(values) / len(state.features), "interrupted"
            self._adopt(Result(state, penalty * factor, None, [], False), values)
            self.inertia_ = state.error * factor
            return True

        with self._fitting(X, salvage) as pool:
            X, cells = (X, None) if groups is None else apart(X, groups, pool)
            values = self._numbers(X, fitting=True)
            names, codes = (None, None) if cells is None else GroupNames.of(cells, len(values))
            stated = search.penalty or search.count
            own = Independent.given(values) if stated else Independent.of(values, pool)
            result = search.run(rows := narrowed(own.values), own.width, rng, pool)
            if codes is not None:
                codes, n = codes.astype(np.int64), len(values)
                variance = result.state.error / (n * max(own.width, 1))
                local = local or LOCAL_PENALTY * math.log(n) * variance
                rows = result.clean(rows)
                state, trace, converged = GroupedDescent(
                    rows, rng, result.penalty, pool=pool, groups=codes, local_penalty=local
                ).converge(result.state, GROUPED_MOVES, search.rounds)
                result = replace(result, state=state, trace=trace, converged=converged)
            self.stop_reason_ = stop_reason(result.converged)
            descent = Descent(values, rng)
            state = Descent(result.clean(values), rng).fit(result.state.features)
            features = self._adopt(replace(result, state=state), values)
            if codes is None:
                features = self._encode(values, pool)
            else:
                self._group_names: GroupNames | None = names
                self.local_penalty_ = local or 0.0
                self.group_features_ = uses(features, codes)
            self.inertia_ = float(squares(descent.residuals(features, self.components_)).sum())
        return self

    def _adopt(self, result: Result, values: Array) -> Array:
        self.penalty_, self.path_, self.trace_ = result.penalty, result.path, np.array(result.trace)
        self.n_iter_ = len(self.trace_)
        self.__dict__.update(_UNGROUPED)
        features, components = commonest_first(result.state.features, result.state.components)
        self._keep(components, features.mean(axis=0), result.factors(values), "raise the penalty")
        return features

    def _encode(self, values: Array, pool: Pool, used: Array | None = None) -> Array:
        """Given the features `used` by the rows' group, the others cost `local_penalty_`."""
        usual, costs = self.weights_ > 0.5, None
        if used is not None:
            usual, costs = usual & used, self.local_penalty_ * ~used
        return TablePredictive(self.components_, self._factors, usual, costs).features(values, pool)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(_UNGROUPED | fitted)
        if self._group_names is not None:
            count = len(self._group_names.own[-1])
            require(self.group_features_.astype(float), count, self.n_components_)

    def transform(self, X: Any, groups: Any = None) -> Array:
        """(rows, features): 1 where a row has a feature. A frame's columns are matched by name.

        A feature that a row's group lacks costs it `local_penalty_`. A row of a new group, or of
        none, chooses freely.
        """
        check_is_fitted(self)
        if groups is not None and self._group_names is None:
            raise ValueError("the model was fitted without groups, so transform takes none")
        with self._pool() as pool:
            X, cells = (X, None) if groups is None else apart(X, groups, pool)
            values = self._numbers(X, fitting=False)
            if cells is None:
                return self._encode(values, pool).astype(float)
            nodes, used = self._groups.nodes(cells, len(values)), self.group_features_
            above = np.ones((len(self._groups) - len(used), used.shape[1]), bool)
            found = np.zeros((len(values), self.n_components_))
            for line, rows in alike(np.vstack((above, used)), nodes):
                found[rows] = self._encode(values[rows], pool, line)
        return found

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Array:
        """`fit`, and then `transform` of the same rows in the same groups."""
        return self.fit(X, groups=groups).transform(X, groups)

    @property
    def _groups(self) -> GroupNames:
        if self._group_names is None:
            raise AttributeError("the model was fitted without groups")
        return self._group_names

    @property
    def groups_(self) -> list[Any]:
        return self._groups.keys()[-len(self.group_features_) :]

    @property
    def group_columns_(self) -> list[Any]:
        return self._groups.columns

    @property
    def objective_(self) -> float:
        local = self.local_penalty_ * int(self.group_features_.sum()) if self._group_names else 0.0
        return self.inertia_ + self.penalty_ * self.n_components_ + local
