"""DP-means and the hard HDP (Kulis and Jordan, 2012).

They are the Dirichlet process mixture and its hierarchical form as the variance of the clusters
goes to zero. They minimise the squared error, plus `penalty` for each cluster, plus in the hard HDP
`local_penalty` for each cluster that each group uses.
"""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from stickbreak.base.estimator import Estimator
from stickbreak.base.inputs import check_weights, numbers, out_of_core_numbers
from stickbreak.data.alignment import by_row
from stickbreak.data.groups import GroupNames, apart, refuse_groups_as
from stickbreak.data.out_of_core import Resident
from stickbreak.data.rows import Rows
from stickbreak.engine.diagnostics import stop_reason
from stickbreak.engine.streams import FORGOTTEN, Numbering, fading
from stickbreak.models.dpmeans import heuristics as tuned
from stickbreak.models.dpmeans.descent import by_size
from stickbreak.models.dpmeans.device import points_on
from stickbreak.models.dpmeans.hard_hdp import GroupedDescent
from stickbreak.models.dpmeans.path import PenaltyPath
from stickbreak.models.dpmeans.points import Points, as_points, nearest_live
from stickbreak.models.dpmeans.solve import OutOfCorePoints, Solution, Solver
from stickbreak.models.dpmeans.stream import Summary
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.devices import HOST, Device, choose_device, on_device
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require


@dataclass(eq=False, repr=False)
class DPMeans(ClusterMixin, Estimator):
    """Clusters as k-means does, and works out how many clusters there are.

    Distances are Euclidean in the units given: scale columns whose units differ.

    Parameters
    ----------
    penalty : float, optional
        The cost of a cluster, as a sum of squared distances. Left out, it is chosen from `path_`.
    rough_count : int, optional
        Chooses the penalty that gives about this many clusters.
    n_clusters : int, optional
        Holds the count fixed, which is plain k-means. Give at most one of these three.
    algorithm : {"split-merge", "published"}
        "published" visits the rows in order, and starts a cluster at any row whose squared
        distance from every centre is above the penalty. It takes `rough_count` by farthest-first.
    max_iter : int
        The most rounds of moves, or published passes.
    tol : float, optional
        "split-merge" stops when a round gains less than this share of the squared error. Left
        out, it is 1e-5 up to 8,192 rows; beyond, 1e-3 or half of clusters / rows if that is more.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.
    device : {"cuda", "cpu"}, optional
        Where `fit` passes over dense rows, with "split-merge". Left out, where `X` lies.

    Attributes
    ----------
    n_clusters_ : int
    labels_ : array of shape (rows,)
        Each row's nearest centre. Clusters are numbered by falling size.
    cluster_centers_ : array of shape (clusters, columns)
    weights_ : array of shape (clusters,)
        Each cluster's share of the weight.
    penalty_, inertia_, objective_ : float
        The penalty used, the squared error, and `inertia_ + penalty_ * n_clusters_`.
    path_ : PenaltyPath or None
        If the penalty was chosen: `sizes` and `errors` of the solutions found, each the best for
        penalties from `low` to `high`.
    trace_ : array
        Squared error + `penalty_` x clusters, after each pass over all the rows. After
        `partial_fit` the rows are the batch and the small clusters that stand for earlier ones.
    n_iter_ : int
    stop_reason_ : {"converged", "max_iter", "interrupted"}

    Examples
    --------
    >>> import stickbreak as sb
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(600, n_features=5, centers=4, random_state=0)
    >>> sb.DPMeans(random_state=0).fit(X).n_clusters_
    4
    """

    _saved = (
        "cluster_centers_",
        "labels_",
        "weights_",
        "penalty_",
        "inertia_",
        "path_",
        "trace_",
        "stop_reason_",
        "_summary",
    )

    penalty: float | None = None
    _: KW_ONLY
    rough_count: int | None = None
    n_clusters: int | None = None
    algorithm: str = "split-merge"
    max_iter: int = 300
    tol: float | None = None
    random_state: Any = None
    n_jobs: int | None = None
    device: str | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _solver(self) -> Solver:
        checks: dict[str, Any] = {"penalty": positive, "rough_count": whole, "n_clusters": whole}
        given = [name for name in checks if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        for name in given:
            checks[name](name, getattr(self, name))
        if self.algorithm not in ("split-merge", "published"):
            raise ValueError(
                f'algorithm must be "split-merge" or "published", got {self.algorithm!r}'
            )
        whole("max_iter", self.max_iter)
        if self.tol not in (None, 0):
            positive("tol", self.tol)
        is_sequential = self.algorithm == "published" and self.n_clusters is None
        return Solver(
            self.penalty, self.rough_count, self.n_clusters, is_sequential, self.max_iter, self.tol
        )

    def _points(
        self, X: Any, weights: Any, device: Device, pool: Pool, fitting: bool, held: bool = False
    ) -> Points | OutOfCorePoints:
        """Many rows are left out of core, unless they are to be `held` here."""
        stays, weights = not held and device is HOST, by_row(X, weights, "sample_weight")
        values = out_of_core_numbers(self, X, fitting, pool, 2 * tuned.DRAWN) if stays else None
        if in_memory := values is None:
            X = Resident.of(X, pool) if device is not HOST and on_device(X) else X
            values = numbers(self, X, fitting)
        rows = Rows(values, check_weights(weights, values.shape[0]), pool=pool)
        if fitting:
            self._watch(rows)
        return points_on(device, values, rows.weights, pool) if in_memory else OutOfCorePoints(rows)

    def _adopt(self, found: Solution, labels: Array, reason: str | None = None) -> None:
        self.cluster_centers_, self.weights_ = found.centres, found.sizes / found.sizes.sum()
        self.labels_, self.penalty_, self.inertia_ = labels, found.penalty, float(found.error)
        self.path_: PenaltyPath | None = found.path
        self.trace_ = np.array(found.trace)
        self.stop_reason_ = reason or stop_reason(found.converged)
        self._summary = Summary(found.centres, found.sizes, self.inertia_)
        self._describe()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters of `X`. `y` is ignored.

        `X` is an array, a frame, a sparse matrix, the path of a Parquet file or folder, or a Dask
        array or frame. After Ctrl-C the estimator holds the best model so far, without labels.
        """
        solver, rng, device = self._solver(), self._rng(), choose_device(self.device, X)

        with self._fitting(X, self._salvage) as pool:
            device = HOST if self.algorithm == "published" else device
            rows = self._points(X, sample_weight, device, pool, True, held=solver.is_sequential)
            if isinstance(rows, OutOfCorePoints):
                found = rows.solve(solver, rng)
                self._adopt(found, rows.labels(found.centres))
            elif rows.weights.all():
                found, state = solver.solve(rows, rng)
                self._adopt(found, state.labels)
            else:
                found = solver.solve(rows.subset(rows.weights > 0), rng)[0]
                self._adopt(found, rows.nearest(found.centres)[0])
        return self

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if Solution in offers:
            self._adopt(offers[Solution].ordered()[0], np.zeros(0, int), "interrupted")
        return Solution in offers

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, half_life: float | None = None
    ) -> Self:
        """Cluster `X` together with all earlier rows, which are kept as 2,048 small clusters.

        `labels_` are those of `X`. New clusters are born as they appear, and the others keep their
        numbers. The number of a cluster that is gone stays vacant, with weight 0 and NaN for its
        centre. With `half_life`, a row counts half as much once that many rows have followed it.
        """
        solver, rng, summary = self._solver(), self._rng(), getattr(self, "_summary", None)
        with self._fitting() as pool:
            batch = self._points(X, sample_weight, HOST, pool, summary is None, held=True)
            assert isinstance(batch, Points)
            factor, copies = fading(len(batch), half_life)
            kept = (batch.weights > 0) & (copies > FORGOTTEN * copies[batch.weights > 0].max())
            points = replace(batch, weights=batch.weights * copies).subset(kept)
            if summary is None:
                found, state = solver.solve(points, rng)
                numbering, hidden = Numbering.of(0 * found.sizes), 0.0
                places = numbering.heirs
            else:
                if summary.numbering is None and solver.penalty is None:
                    summary = summary.scattered(rng)
                points, hidden = summary.after(points, factor), factor * summary.hidden
                found, state = solver.solve(points, rng)
                before, most = self.cluster_centers_, solver.count or np.inf
                numbering, places = summary.numbered(before, found, factor, most, pool)
            centres = numbering.spread(found.centres, places, np.nan)
            sizes, error = numbering.spread(found.sizes, places, 0.0), found.error + hidden
            labels = nearest_live(batch, centres)[0]
            self._adopt(replace(found, centres=centres, sizes=sizes, error=error), labels)
            self._summary = Summary.of(points, state, hidden, numbering.counted(labels))
        return self

    def _describe(self) -> None:
        self.n_clusters_, self.n_iter_ = int(np.count_nonzero(self.weights_)), len(self.trace_)
        self.objective_ = self.inertia_ + self.penalty_ * self.n_clusters_

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        self._describe()
        live, width = self.weights_ != 0, self.n_features_in_
        require(self.cluster_centers_[live], max(self.n_clusters_, 1), width)
        require(self._summary.means, len(self._summary.sizes), width)

    @property
    def _rows_held(self) -> str | None:
        if self._summary.numbering is None:
            return None
        return f"the means of {len(self._summary.sizes):,} small clusters, which may be single rows"

    def _new_points(self, X: Any, pool: Pool) -> Points | OutOfCorePoints:
        check_is_fitted(self)
        device = choose_device("cpu" if self.device == "cpu" else None, X)
        return self._points(X, None, device, pool, fitting=False)

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre. A frame's columns are matched by name."""
        with self._pool(X) as pool:
            if isinstance(rows := self._new_points(X, pool), Points):
                return nearest_live(rows, self.cluster_centers_)[0]
            return rows.labels(self.cluster_centers_)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the squared error of `X` about its nearest centres."""
        with self._pool(X) as pool:
            rows, centres = self._new_points(X, pool), self.cluster_centers_[self.weights_ > 0]
            if isinstance(rows, Points):
                return -float(rows.nearest(centres)[1].sum())
            return -rows.totals(centres)[2]


@dataclass(eq=False, repr=False)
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
    n_clusters_, labels_, cluster_centers_, weights_, path_, n_iter_, stop_reason_
        As for `DPMeans`.
    trace_ : array
        The objective, with both penalties, after each pass that follows the pooled `DPMeans`.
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

    penalty: float | None = None
    local_penalty: float | None = None
    _: KW_ONLY
    rough_count: int | None = None
    max_iter: int = 300
    tol: float | None = None
    random_state: Any = None
    n_jobs: int | None = None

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
            self._watch(Rows(values))
            self._group_names, leaves = GroupNames.of(cells, len(values))
            codes = leaves.astype(np.int64)
            pooled = DPMeans(**settings).fit(values)
            local = (
                local or tuned.LOCAL_PENALTY * math.log(len(values)) * pooled.inertia_ / values.size
            )
            points = as_points(values, None, pool)
            descent = GroupedDescent(
                points, pooled.penalty_, None, self.tol, groups=codes, local_penalty=local
            )
            state = descent.assign(pooled.cluster_centers_, pooled.labels_)
            if len(values) <= tuned.SAMPLE:
                state = descent.perturb(descent.converge(state, self.max_iter)[0])
            state, converged = descent.converge(state, self.max_iter)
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
                rows, usable = strays[codes[strays] == code], np.flatnonzero(self.counts_[code])
                own, farther = points.subset(rows).nearest(self.cluster_centers_[usable])
                stay = farther <= distances[rows] + self.local_penalty_
                labels[rows[stay]] = usable[own[stay]]
        return labels
