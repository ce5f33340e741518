"""The Dirichlet process mixture.

weights ~ stick breaking(concentration)
group_k ~ the family's base measure
label   ~ Categorical(weights)
row     ~ the family's likelihood in group_label, raised to `power`
"""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from stickbreak.allocations.sticks import Sticks
from stickbreak.archive import require
from stickbreak.data.rows import Rows
from stickbreak.data.survey import Survey, check_values
from stickbreak.estimators.base import Estimator, as_evidence, check_weights
from stickbreak.families.gaussian import Gaussian
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.prediction import SHARED, Predictor, number_clusters
from stickbreak.inference.variational import Variational
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole


class DirichletProcessMixture(ClusterMixin, Estimator):
    """Clusters the rows of a table, and works out how many clusters there are.

    Parameters
    ----------
    family : "auto" or Gaussian
        What one cluster looks like. "auto" is `Gaussian()`.
    inference : "variational" or Variational
        How the model is fitted.
    power : "auto" or float in (0, 1]
        The power on the likelihood. 1 is the textbook posterior, and the best for densities.
        "auto" lowers it until groups that are not quite Gaussian stay in one piece.
    concentration : float, optional
        How readily new clusters form. Left out, it is learned.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.

    Attributes
    ----------
    n_clusters_ : int
    n_components_ : int
        The Gaussians in the density. With `power="auto"` a cluster can be made of several.
    labels_ : array of shape (rows,)
        Each row's most probable cluster. Clusters are numbered by falling size.
    weights_ : array of shape (clusters,)
        Each cluster's expected share of the rows.
    means_, covariances_ : arrays
        Shaped (clusters, columns) and (clusters, columns, columns), in the units of the data.
        Under diagonal and spherical covariance, `covariances_` holds only the diagonals.
    power_, concentration_ : float
        The values used.
    set_aside_ : dict
        The columns left out of the model, each with the reason.
    trace_ : array
        The variational bound after each accepted step on all the rows.
    n_iter_ : int
        The passes over all the rows after the search for structure.
    stop_reason_ : {"converged", "max_iter"}

    Examples
    --------
    >>> import stickbreak as sb
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(600, n_features=5, centers=4, random_state=0)
    >>> sb.DirichletProcessMixture(random_state=0).fit(X).n_clusters_
    4
    """

    _saved = (
        "_posterior",
        "_clusters",
        "_cluster_stats",
        "_redundancy",
        "labels_",
        "power_",
        "trace_",
        "n_iter_",
        "stop_reason_",
    )

    def __init__(
        self,
        *,
        family: str | Gaussian = "auto",
        inference: str | Variational = "variational",
        power: str | float = "auto",
        concentration: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.family = family
        self.inference = inference
        self.power = power
        self.concentration = concentration
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _settings(self) -> tuple[Gaussian, Sticks, Variational, float | None]:
        family = Gaussian() if self.family == "auto" else self.family
        if not isinstance(family, Gaussian):
            raise ValueError(f'family must be "auto" or a Gaussian(), got {family!r}')
        engine = Variational() if self.inference == "variational" else self.inference
        if not isinstance(engine, Variational):
            raise ValueError(f'inference must be "variational" or a Variational(), got {engine!r}')
        engine.check()
        power = None if self.power == "auto" else positive('power, if not "auto",', self.power)
        if power is not None and power > 1:
            raise ValueError(f"power must be at most 1, got {power}")
        sticks = Sticks()
        if self.concentration is not None:
            sticks = Sticks(positive("concentration", self.concentration), learned=False)
        return family, sticks, engine, power

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters of `X`, an array or frame of numbers. `y` is ignored.

        A row of weight 2 counts as two rows. With `power="auto"`, weights that are not small
        whole numbers are taken as relative, so shares and survey weights work as they are.
        """
        stated, sticks, engine, power = self._settings()
        with self._fitting() as pool:
            values, rng = self._matrix(X, fitting=True), self._rng()
            weights = check_weights(sample_weight, len(values))
            rows = Rows(values, weights if power else as_evidence(weights), pool=pool)
            survey = Survey.of(rows, self._names, rng)
            family, self._redundancy = stated.bind(survey), survey.redundancy
            rows = self._redundancy.select(rows)
            blank = Posterior(family, sticks, np.zeros((0, family.width)))
            result = engine.run(blank, rows, power, rng)
            self._posterior, rows = result.posterior, rows.at_power(result.power)
            numbered = number_clusters(result.posterior, result.peaks, rows)
        self._clusters, self._cluster_stats, self.labels_ = numbered
        self.power_, self.trace_ = result.power, np.array(result.trace)
        self.n_iter_, self.stop_reason_ = result.n_iter, result.stop_reason
        self._describe()
        if self.stop_reason_ == "max_iter":
            warnings.warn(
                f"the bound was still rising after {self.n_iter_} passes: "
                "raise max_iter or tol in inference=Variational(...)",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _describe(self) -> None:
        """Set the attributes that follow from the saved ones."""
        posterior, redundancy, names = self._posterior, self._redundancy, self._names
        stats = self._cluster_stats
        self.n_clusters_, self.n_components_ = len(stats), len(posterior)
        self.weights_ = stats[:, 0] / stats[:, 0].sum()
        self.concentration_ = posterior.allocation.concentration
        parameters = posterior.family.predictive(stats).parameters()
        self.means_ = redundancy.restore(parameters["means"])
        self.covariances_ = redundancy.restore_covariances(parameters["covariances"])
        self.set_aside_ = {names[column]: why for column, why in redundancy.reasons().items()}

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        kept, dropped = len(self._redundancy.kept), len(self._redundancy.dropped)
        if kept != self._posterior.family.n_columns or kept + dropped != self.n_features_in_:
            raise ValueError("the family does not match the columns")
        clusters, posterior = self._clusters, self._posterior
        numbers = set(clusters.tolist()) - {SHARED}
        if clusters.shape != (len(posterior),) or numbers != set(range(len(numbers))):
            raise ValueError("the clusters do not match the components")
        require(self._cluster_stats, max(len(numbers), 1), posterior.family.width)
        self._describe()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_clusters_")

    def _answer(self, question: Callable[[Predictor, Rows], Array], X: Any) -> Array:
        values = self._matrix(X, fitting=False)
        with self._pool() as pool:
            rows = Rows(values, pool=pool)
            check_values(rows, self._names)
            return question(
                Predictor(self._posterior, self._clusters), self._redundancy.select(rows)
            )

    def predict(self, X: Any) -> Array:
        """Each row's most probable cluster. A frame's columns are matched by name."""
        return self._answer(Predictor.labels, X)

    def predict_proba(self, X: Any) -> Array:
        """(rows, clusters): the chance of each cluster, given that the row is in one of them."""
        return self._answer(Predictor.probabilities, X)

    def score_samples(self, X: Any) -> Array:
        """The log posterior predictive density of each row, over the columns not set aside.

        It allows for uncertain parameters, and for the row starting a cluster of its own.
        """
        return self._answer(Predictor.log_density, X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Rows drawn from the posterior predictive, and their clusters (-1 for a new one)."""
        check_is_fitted(self)
        n = whole("n_samples", n_samples)
        values, labels = Predictor(self._posterior, self._clusters).sample(n, self._rng())
        return self._redundancy.restore(values), labels
