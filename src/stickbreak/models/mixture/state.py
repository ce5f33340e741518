"""What every mixture holds: its parameters, its fitted attributes, and its file."""

from abc import abstractmethod
from typing import Any

import numpy as np

from stickbreak.base.tabular import Tabular, column_roles, shares_and_periods
from stickbreak.engine.allocations import Allocation
from stickbreak.engine.options import EM, Gibbs, Sampler, SliceGibbs, Variational, chosen_engine
from stickbreak.families.base import FamilySpec
from stickbreak.families.copula import WarpedGaussian
from stickbreak.families.design import Groups
from stickbreak.families.gaussian import Gaussian
from stickbreak.models.mixture.hierarchy import Fitted
from stickbreak.models.mixture.predictive import Clustering, Predictor, Result
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import given_power
from stickbreak.persistence.archive import require, require_indices

Engine = Variational | Sampler | EM
_ENGINES = {"variational": Variational(), "gibbs": Gibbs(), "slice": SliceGibbs(), "em": EM()}
_OPTIONAL = {
    "classes_",
    "bic_",
    "draws_",
    "diagnostics_",
    "_partitions",
    "_scale",
    "_stream",
    "_hierarchy",
    "_cells",
}


class MixtureState(Tabular):
    inference: Any
    power: Any
    device: str | None = None
    _predictor: Predictor
    _partitions: Array
    _fitted: Fitted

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

    def _declared(self, streaming: bool = False) -> tuple[Groups, FamilySpec, dict[int, Any]]:
        """Numbers that were left to the model are warped. Later batches may need every column."""
        declared, numeric, coded = super()._declared()
        given = (value for name, value in vars(numeric).items() if name != "covariance")
        plain = isinstance(numeric, Gaussian) and all(value is None for value in given)
        if plain and not isinstance(engine := self._engine(), EM):
            assert isinstance(numeric, Gaussian)
            automatic = isinstance(engine, Variational) and given_power(self.power) is None
            numeric = WarpedGaussian(numeric, not streaming, automatic)
        return declared, numeric, coded

    def _forget(self, *names: str) -> None:
        """Drop these optional attributes, in a way that leaves a copy of the model alone."""
        self._optional: dict[str, Any] = {
            k: v for k, v in getattr(self, "_optional", {}).items() if k not in names
        }
        for name in *names, "_short":
            self.__dict__.pop(name, None)

    def _for_file(self, fitted: dict[str, Any]) -> dict[str, Any]:
        optional = dict(self._optional)
        if "_stream" in optional:
            optional["_stream"] = optional["_stream"].for_file()
        if "_hierarchy" not in optional and (cells := self._fitted.cells) and len(cells.parents):
            optional["_cells"] = cells
        return fitted | {"_optional": optional}

    def _adopt(self, result: Result) -> None:
        """Set the fitted attributes. `_design` and `_optional` are there already."""
        found = result.clustering
        self._predictor, self._stats, self.labels_ = found.predictor, found.stats, found.labels
        self._allocation, self.power_, self._fitted = result.allocation, result.power, Fitted(found)
        result.run.adopt(self)
        if result.run.sampled:
            self._optional |= result.run.sampled | {"_partitions": result.partitions}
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
        if (vacant := ~predictor.claims.any(axis=1)).any():  # in a stream
            self.n_clusters_ = int(np.count_nonzero(~vacant))
            shares = (own for column in self.category_shares_.values() for own in column.values())
            for values in self.means_, self.covariances_, *shares:
                if values is not None:
                    values[vacant] = np.nan

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        self._check_family((family := self._predictor.family).n_columns)
        require(self._stats, len(self._predictor.claims), family.width)
        if not set(self._optional) <= _OPTIONAL:
            raise ValueError("it has attributes that a mixture does not")
        if cells := self._optional.pop("_cells", None):
            require(cells.stats, len(cells.stats), family.width)
            require_indices(cells.components, len(self._predictor.stats), len(cells.stats))
        self._fitted = Fitted(self._clustering, cells)
        self._describe()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_clusters_")

    @property
    def _clustering(self) -> Clustering:
        return Clustering(self._predictor, self._stats, self.labels_)
