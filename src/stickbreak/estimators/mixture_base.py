"""How all mixtures are fitted, and the attributes that follow."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from stickbreak.allocations.base import Allocation
from stickbreak.archive import require
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema, cells_of_objects, codes
from stickbreak.estimators.base import as_evidence, check_weights
from stickbreak.estimators.fitted import (
    chosen_engine,
    column_roles,
    shares_and_periods,
)
from stickbreak.estimators.mixture_questions import MixtureQuestions
from stickbreak.estimators.partitions import PartitionDraws
from stickbreak.estimators.stopping import warn_if_unfinished
from stickbreak.families.base import Family
from stickbreak.inference.em import EM
from stickbreak.inference.known import by_class, with_labels
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.prediction import Clustering
from stickbreak.inference.result import Result
from stickbreak.inference.sampling.engines import Gibbs, Sampler, SliceGibbs
from stickbreak.inference.variational import Variational, sample_size
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import stated_power
from stickbreak.numerics.devices import HOST, Device, choose_device, to_host

Engine = Variational | Sampler | EM
_ENGINES = {"variational": Variational(), "gibbs": Gibbs(), "slice": SliceGibbs(), "em": EM()}
_OPTIONAL = {"classes_", "bic_", "draws_", "diagnostics_", "_partitions", "_scale", "_stream"}

PARAMETERS = """family : "auto" or a family
        What one cluster looks like. With "auto", numbers share one `Gaussian`, categories and
        flags get their own families, and columns of no use are set aside. `Product` overrides
        that column by column. Sparse input is `Bernoulli` if it holds 0 and 1, else `Multinomial`.
    inference : "variational", "gibbs", "slice", "em", or one of those engines
        How the model is fitted.
    power : "auto" or float in (0, 1]
        The power on the likelihood. 1 is the textbook posterior, and the best for densities and
        imputation. With variational inference, "auto" lowers it until groups that do not quite
        fit the family stay in one piece. With other engines it means 1.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.
    device : {"cuda", "cpu"}, optional
        Where `fit` passes over all the rows, if they are Gaussian. Left out, where `X` lies.

    Attributes
    ----------
    n_clusters_ : int
    labels_ : array of shape (rows,)
        Each row's most probable cluster or, from a sampler, the partition of least expected
        variation of information. Clusters are numbered by falling size.
    weights_ : array of shape (clusters,)
        Each cluster's expected share of the rows.
    means_ : array of shape (clusters, columns)
        In the units of the data. NaN for columns of categories, and for those not read.
    covariances_ : array or None
        Among the Gaussian columns, in the table's order: matrices, or else their diagonals.
    category_shares_ : dict
        For each column of categories, each category's share in every cluster.
    periods_ : dict
        For each column of angles, the length of a turn.
    columns_, set_aside_ : dict
        What each modelled column is taken to hold, and why each other column was left out.
    n_components_ : int
        The components of the density. With `power="auto"` a cluster can be made of several.
    power_, concentration_ : float
        The values used. From a sampler, the posterior mean.
    classes_ : array
        With `known_labels`: the class of each of the first clusters.
    trace_ : array
        The bound or log-likelihood after each step. From a sampler, shaped (chain, draw).
    n_iter_ : int
        The passes over all the rows after the search for structure, or each chain's sweeps.
    stop_reason_ : {"converged", "max_iter", "chains_disagree", "interrupted"}
    draws_, diagnostics_, n_clusters_posterior_ : dict
        From a sampler: label-free quantities shaped (chain, draw), their "r_hat" and "ess", and the
        probability of each number of clusters."""


class Mixture(ClusterMixin, PartitionDraws, MixtureQuestions):
    inference: Any
    power: Any
    device: str | None = None

    _saved = (
        "_design",
        "_predictor",
        "_stats",
        "_allocation",
        "labels_",
        "power_",
        "trace_",
        "n_iter_",
        "stop_reason_",
        "_optional",
    )

    @abstractmethod
    def _prior(self) -> Allocation:
        """The prior on labels that the parameters state."""

    def _engine(self) -> Engine:
        return chosen_engine(self.inference, _ENGINES, Engine)

    def _run(
        self,
        engine: Engine,
        family: Family,
        rows: Rows,
        power: float | None,
        rng: np.random.Generator,
    ) -> Result:
        return engine.run(Posterior.blank(family, self._prior()), rows, power, rng)

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, known_labels: Any = None
    ) -> Self:
        """Find the clusters of `X`. `y` is ignored.

        `X` is an array, a frame, a sparse matrix, the path of a Parquet file or folder, or a Dask
        array or frame. After Ctrl-C the estimator holds the best model so far, without labels.

        A row of weight 2 counts as two rows. With `power="auto"`, weights that are not small
        whole numbers are taken as relative, so shares and survey weights work as they are.

        `known_labels` gives the class of some rows, and None, NaN or -1 for the others. Those rows
        stay put, the classes become the first clusters in sorted order, and new clusters follow.
        """
        engine, rng = self._engine(), self._rng()
        power, device = stated_power(self.power), choose_device(self.device, X)
        X = to_host(X) if device is HOST else X
        self._prior()

        def weigh(n: int) -> Array | None:
            weights = check_weights(sample_weight, n)
            return weights if power else as_evidence(weights)

        def salvage(offers: dict[type, Any]) -> bool:
            if known_labels is not None or (best := offers.get(Posterior)) is None:
                return False
            used = 1.0 if isinstance(engine, EM) else float(best.counts.sum() / rows.count)
            found = Clustering.unlabelled(best)
            self._adopt(Result(found, best.allocation, used, np.zeros(0), 0, "interrupted"))
            return True

        with self._fitting(X, salvage) as pool:
            family, rows = self._plan(X, weigh, pool, rng)
            if not family.conjugate and not isinstance(engine, Gibbs):
                raise ValueError('a family that is not conjugate needs inference="gibbs"')
            for name in self.__dict__.pop("_optional", {}):
                delattr(self, name)
            self._optional: dict[str, Any] = {}
            if rows.weights is not None:  # `partial_fit` must put later weights on the same scale
                self._optional["_scale"] = (
                    rows.count / len(rows) / float(np.asarray(to_host(sample_weight)).mean())
                )
            classes, known = _known(to_host(known_labels), len(rows))
            if len(classes):
                self._optional["classes_"] = classes
                family, rows = with_labels(family, rows, known, len(classes))
            result = self._run(engine, family, _placed(engine, family, rows, device), power, rng)
            if len(classes):
                result = replace(result, clustering=by_class(result.clustering, known))
            self._adopt(result)
        warn_if_unfinished(self)
        return self

    def _adopt(self, result: Result) -> None:
        """Set the fitted attributes. `_design` and `_optional` are there already."""
        found = result.clustering
        self._predictor, self._stats, self.labels_ = found.predictor, found.stats, found.labels
        self._allocation, self.power_, self.trace_ = result.allocation, result.power, result.trace
        self.n_iter_, self.stop_reason_ = result.n_iter, result.stop_reason
        if result.draws is not None:
            self._optional |= {
                "draws_": result.draws,
                "diagnostics_": result.diagnostics,
                "_partitions": result.partitions,
            }
        self._describe()

    def _describe(self) -> None:
        """Set the attributes that follow from the saved ones."""
        design, predictor, names, stats = self._design, self._predictor, self._names, self._stats
        self.__dict__.update(self._optional)
        self.n_clusters_, self.weights_ = len(stats), stats[:, 0] / stats[:, 0].sum()
        self.n_components_ = int(np.count_nonzero(predictor.stats[predictor.draws == 0, 0]))
        self.concentration_ = self._allocation.law.concentration
        clusters = predictor.family.predictive(stats)
        self.means_, covariances = design.restore(clusters.means()), clusters.covariances()
        self.covariances_ = (
            None if covariances is None else design.redundancy.restore_covariances(covariances)
        )
        self.columns_, self.set_aside_ = column_roles(design, names)
        self.category_shares_, self.periods_ = shares_and_periods(design, names, clusters)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        self._check_family((family := self._predictor.family).n_columns)
        require(self._stats, len(self._predictor.claims), family.width)
        if not set(self._optional) <= _OPTIONAL:
            raise ValueError("it has attributes that a mixture does not")
        self._describe()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_clusters_")

    def density_bands(self, X: Any, level: float = 0.9) -> tuple[Array, Array]:
        if isinstance(self._engine(), EM):
            raise ValueError("EM gives no posterior to take bands from")
        return super().density_bands(X, level)


def _placed(engine: Engine, family: Family, rows: Rows, device: Device) -> Rows:
    """In memory if the engine keeps something of every row, and else where many are best kept."""
    if isinstance(engine, Gibbs) or (isinstance(engine, SliceGibbs) and family.fills):
        return rows.held()
    if len(rows) <= 2 * sample_size(family):
        return rows.held()
    portable = family.portable and not isinstance(engine, Sampler)
    return rows.onto(device) if portable and device is not HOST else rows.sent()


def _known(labels: Any, n: int) -> tuple[Array, Array]:
    """The classes, and each row's place among them or -1."""
    if labels is None:
        return np.zeros(0), np.zeros(0, int)
    if np.shape(labels) != (n,):
        raise ValueError(f"known_labels has shape {np.shape(labels)}, but there are {n} rows")
    cells = cells_of_objects(
        np.array([None if str(v) in ("-1", "-1.0", "<NA>") else v for v in labels], object)
    )
    if all(cell is None or cell != cell for cell in cells):
        return _known(None, n)
    classes = Schema.infer({0: cells}, ["known_labels"], [0], {0: None}).categories[0]
    return classes, np.nan_to_num(codes(cells, classes), nan=-1).astype(int)
