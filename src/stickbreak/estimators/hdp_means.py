"""The hard HDP: the hierarchical Dirichlet process mixture as its variance goes to zero.

It minimises the squared error, plus `penalty` for each cluster, plus `local_penalty` for each
cluster that each group uses.
"""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from stickbreak.archive import require
from stickbreak.estimators.base import Estimator
from stickbreak.estimators.dp_means import DPMeans
from stickbreak.estimators.group_cells import apart, refuse_groups_as
from stickbreak.estimators.group_names import GroupNames
from stickbreak.estimators.inputs import numbers
from stickbreak.estimators.stopping import stop_reason
from stickbreak.inference.hard.descent import SAMPLE, by_size
from stickbreak.inference.hard.grouped import GroupedDescent
from stickbreak.inference.hard.points import as_points
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive


class HDPMeans(ClusterMixin, Estimator):
    """Finds clusters that groups of rows share, where each group has only some of them.

    Parameters
    ----------
    penalty : float, optional
        The cost of a cluster. Left out, it is what `DPMeans` chooses for all the rows together.
    local_penalty : float, optional
        The cost to a group of using a cluster. Left out, it is 2 log(rows) times the variance
        within clusters, which the noise in one row seldom repays.
    rough_count : int, optional
        Chooses the penalty that gives about this many clusters.
    max_iter, tol, random_state, n_jobs
        As for `DPMeans`.

    Attributes
    ----------
    n_clusters_, labels_, cluster_centers_, weights_, path_, trace_, n_iter_, stop_reason_
        As for `DPMeans`.
    groups_ : list
        The groups in order: values or, with several columns, tuples of them.
    group_columns_ : list
        The names of the columns of `groups`, if it was a frame.
    counts_ : array of shape (groups, clusters)
        The rows that each group has in each cluster.
    n_local_clusters_ : int
        The entries of `counts_` above zero.
    penalty_, local_penalty_, inertia_, objective_ : float
    """

    _saved = (
        "_group_names",
        "cluster_centers_",
        "labels_",
        "counts_",
        "penalty_",
        "local_penalty_",
        "inertia_",
        "path_",
        "trace_",
        "stop_reason_",
    )

    def __init__(
        self,
        penalty: float | None = None,
        local_penalty: float | None = None,
        *,
        rough_count: int | None = None,
        max_iter: int = 300,
        tol: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.local_penalty = local_penalty
        self.rough_count = rough_count
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Find the clusters that the groups of `X` share. `y` is ignored.

        `groups` gives each row's group: a column, or several whose every blend is a group. Columns
        of `X` can be given by name, and are then not clustered. Left out, there is one group.
        """
        refuse_groups_as(y, groups)
        settings = self.get_params()
        if (local := settings.pop("local_penalty")) is not None:
            local = positive("local_penalty", local)
        with self._fitting(X) as pool:
            X, cells = apart(X, groups, pool)
            values = numbers(self, X, fitting=True)
            self._group_names, leaves = GroupNames.of(cells, len(values))
            codes = leaves.astype(np.int64)
            pooled = DPMeans(**settings).fit(values)
            local = local or 2 * math.log(len(values)) * pooled.inertia_ / values.size
            points = as_points(values, None, pool)
            descent = GroupedDescent(
                points, pooled.penalty_, None, self.tol, groups=codes, local_penalty=local
            )
            state = descent.assign(pooled.cluster_centers_, pooled.labels_)
            if len(values) <= SAMPLE:
                state = descent.shake(descent.settle(state, self.max_iter)[0])
            state, converged = descent.settle(state, self.max_iter)
            counts = descent.counts(state.labels, len(state))
            order = by_size(state.centres, counts.sum(axis=0))
            self.cluster_centers_, self.counts_ = state.centres[order], counts[:, order]
            self.labels_, self.inertia_ = np.argsort(order)[state.labels], float(state.error)
            self.penalty_, self.local_penalty_, self.path_ = pooled.penalty_, local, pooled.path_
            self.trace_, self.stop_reason_ = np.array(descent.trace), stop_reason(converged)
            self._describe()
        return self

    def _describe(self) -> None:
        self.n_clusters_, self.n_iter_ = len(self.cluster_centers_), len(self.trace_)
        self.groups_ = self._group_names.keys()[-len(self.counts_) :]
        self.group_columns_ = self._group_names.columns
        self.weights_ = self.counts_.sum(axis=0) / self.counts_.sum()
        self.n_local_clusters_ = int(np.count_nonzero(self.counts_))
        penalties = self.penalty_ * self.n_clusters_ + self.local_penalty_ * self.n_local_clusters_
        self.objective_ = self.inertia_ + penalties

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        count, groups = max(len(self.cluster_centers_), 1), len(self._group_names.own[-1])
        require(self.cluster_centers_, count, self.n_features_in_)
        require(self.counts_.astype(float), groups, count)
        require(self.counts_.sum(axis=1, dtype=float), groups, positive=True)
        self._describe()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_clusters_")

    def predict(self, X: Any, groups: Any = None) -> Array:
        """Each row's cheapest cluster, where one that its group lacks costs `local_penalty_` more.

        A row of a new group, or of none, gets its nearest centre.
        """
        with self._pool(X) as pool:
            X, cells = apart(X, groups, pool)
            values = numbers(self, X, fitting=False)
            points = as_points(values, None, pool)
            labels, distances = points.nearest(self.cluster_centers_)
            nodes = self._group_names.nodes(cells, len(values)).astype(np.int64)
            codes = np.maximum(nodes - (len(self._group_names) - len(self.counts_)), -1)
            strays = np.flatnonzero((codes >= 0) & (self.counts_[codes, labels] == 0))
            for code in np.unique(codes[strays]):
                rows, menu = strays[codes[strays] == code], np.flatnonzero(self.counts_[code])
                own, farther = points.subset(rows).nearest(self.cluster_centers_[menu])
                stay = farther <= distances[rows] + self.local_penalty_
                labels[rows[stay]] = menu[own[stay]]
        return labels
