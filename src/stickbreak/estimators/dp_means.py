"""DP-means: the Dirichlet process mixture as the variance of its clusters goes to zero.

It minimises the squared error plus `penalty` times the number of clusters.
"""

import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from stickbreak.archive import require
from stickbreak.data.resident import Resident
from stickbreak.estimators.base import Estimator, check_weights
from stickbreak.estimators.inputs import numbers
from stickbreak.inference.hard.descent import Descent, Partition, by_size, check_count
from stickbreak.inference.hard.device_points import points_on
from stickbreak.inference.hard.path import PenaltyPath, choose
from stickbreak.inference.hard.points import Points, as_points
from stickbreak.inference.hard.published import farthest_first, published
from stickbreak.inference.hard.search import warm_start
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.devices import HOST, Device, choose_device, on_device
from stickbreak.numerics.pool import Pool

_SUMMARY_ROWS, _SUMMARY_NUMBERS = 2048, 2_000_000


def stop_reason(converged: bool, max_iter: int) -> str:
    """Why a descent ended, with a warning if it was cut short."""
    if not converged:
        message = f"the objective was still falling at max_iter={max_iter}: raise max_iter"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return "converged" if converged else "max_iter"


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
        The objective after each pass over all the rows.
    n_iter_ : int
    stop_reason_ : {"converged", "max_iter"}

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

    def __init__(
        self,
        penalty: float | None = None,
        *,
        rough_count: int | None = None,
        n_clusters: int | None = None,
        algorithm: str = "split-merge",
        max_iter: int = 300,
        tol: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.penalty = penalty
        self.rough_count = rough_count
        self.n_clusters = n_clusters
        self.algorithm = algorithm
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check(self) -> None:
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

    def _solve(self, points: Points) -> Partition:
        """Set the fitted attributes, but for the labels and the summary."""
        rng, count, penalty, choice = self._rng(), self.n_clusters, self.penalty, None
        in_order = self.algorithm == "published" and count is None
        if (asked := count or self.rough_count or 1) > len(points):
            raise ValueError(f"{asked} clusters need as many rows, but n_samples={len(points)}")
        check_count(asked, points.width)
        if penalty is None and count is None:
            if not (in_order and self.rough_count):
                choice = choose(points, rng, self.rough_count)
                penalty, asked = choice.penalty, len(choice.centres)
            if in_order:
                penalty = farthest_first(points, asked)
        descent = Descent(points, float(penalty or 0.0), count, self.tol)
        if in_order:
            state, converged = published(descent, self.max_iter)
            state = descent.assign(state.centres, state.labels)
        else:
            state = descent.assign(choice.centres) if choice else warm_start(descent, rng)
            state, converged = descent.settle(state, self.max_iter)
        sizes = np.bincount(state.labels, points.weights)
        order = by_size(state.centres, sizes)
        self.cluster_centers_, self.weights_ = state.centres[order], sizes[order] / sizes.sum()
        self.penalty_, self.inertia_ = descent.penalty, float(state.error)
        self.path_: PenaltyPath | None = choice.path if choice else None
        self.trace_ = np.array(descent.trace)
        self.stop_reason_ = stop_reason(converged, self.max_iter)
        labels = np.argsort(order)[state.labels]
        return Partition(self.cluster_centers_, labels, state.distances, state.error)

    def _points(self, X: Any, weights: Any, device: Device, pool: Pool, fitting: bool) -> Points:
        X = Resident.of(X, pool) if device is not HOST and on_device(X) else X
        values = numbers(self, X, fitting)
        return points_on(device, values, check_weights(weights, values.shape[0]), pool)

    def _fit(self, X: Any, sample_weight: Any, streaming: bool) -> Self:
        self._check()
        resumed = streaming and self.__sklearn_is_fitted__()
        device = choose_device(self.device, X)
        device = HOST if streaming or self.algorithm == "published" else device
        with self._fitting() as pool:
            batch = self._points(X, sample_weight, device, pool, fitting=not resumed)
            points = batch if batch.weights.all() else batch.subset(batch.weights > 0)
            hidden = 0.0
            if resumed:
                centres, sizes, hidden = self._summary
                stack = sparse.vstack if sparse.issparse(points.values) else np.vstack
                rows = stack((points.values, centres))
                points = as_points(rows, np.append(points.weights, sizes), pool)
            state = self._solve(points)
            self.labels_ = state.labels if points is batch else batch.nearest(state.centres)[0]
            self.inertia_ += hidden
            if streaming:
                room = min(_SUMMARY_ROWS, _SUMMARY_NUMBERS // points.width)
                state = Descent(points).grow(state, max(room, 2 * len(state)))
            sizes, centres = points.means(state.labels, state.centres)
            error = state.error - sizes @ ((centres - state.centres) ** 2).sum(axis=1)
            self._summary: tuple[Array, Array, float] = centres, sizes, hidden + max(error, 0.0)
        self._describe()
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters of `X`: an array, a frame or a sparse matrix. `y` is ignored."""
        return self._fit(X, sample_weight, streaming=False)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` together with all earlier rows, which are kept as 2,048 small clusters.

        `labels_` are those of `X`. Cluster numbers can change from one call to the next.
        """
        return self._fit(X, sample_weight, streaming=True)

    def _describe(self) -> None:
        self.n_clusters_, self.n_iter_ = len(self.cluster_centers_), len(self.trace_)
        self.objective_ = self.inertia_ + self.penalty_ * self.n_clusters_

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        centres, sizes, _ = self._summary
        require(self.cluster_centers_, max(len(self.weights_), 1), self.n_features_in_)
        require(centres, len(sizes), self.n_features_in_)
        require(sizes, len(centres), positive=True)
        self._describe()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_clusters_")

    def _nearest(self, X: Any) -> tuple[Array, Array]:
        device = choose_device("cpu" if self.device == "cpu" else None, X)
        with self._pool() as pool:
            return self._points(X, None, device, pool, fitting=False).nearest(self.cluster_centers_)

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre. A frame's columns are matched by name."""
        return self._nearest(X)[0]

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the squared error of `X` about its nearest centres."""
        return -float(self._nearest(X)[1].sum())
