"""What the estimators of latent features share: reading rows, and keeping the answer."""

import warnings
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from stickbreak.base.estimator import Estimator
from stickbreak.base.inputs import numbers
from stickbreak.data.rows import Rows
from stickbreak.models.dpmeans.descent import by_size
from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.sweep import MOST_FEATURES
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.missing import unmasked
from stickbreak.persistence.archive import require

_VAST = 1e12


class Factorization(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Each row is the sum of the features it has, plus noise."""

    components_: Array
    weights_: Array
    stop_reason_: str
    _factors: Array
    image_shape_: tuple[int, ...] | None = None
    """Set by the command for a model of images, so that it can read and draw them."""

    _saved: ClassVar[tuple[str, ...]] = (
        "components_",
        "weights_",
        "image_shape_",
        "n_iter_",
        "stop_reason_",
        "_factors",
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _numbers(self, X: Any, fitting: bool) -> Any:
        """An array or, from an estimator that takes one, a CSR matrix."""
        values = numbers(self, X, fitting, gaps=self.__sklearn_tags__().input_tags.allow_nan)
        if sparse.issparse(values):
            return values
        values = np.require(values, np.float64, ("C", "W"))
        if fitting:
            self._refuse_vast(values)
            self._watch(Rows(values))
        return values

    def _refuse_vast(self, values: Array) -> None:
        """The rounding error of such a row would be larger than the features of the others."""
        some = np.ma.masked_invalid(values[:: 1 + len(values) // 2000])
        offsets = np.nan_to_num(abs(values - np.ma.median(some, axis=0).filled(0.0)), copy=False)
        reaches = offsets.max(axis=1)
        if 0 < _VAST * np.quantile(reaches, tuned.TYPICAL, method="lower") < reaches.max():
            j = offsets[row := reaches.argmax()].argmax()
            raise ValueError(
                f"column {self._names[j]!r} at row {row} is {values[row, j]:g}, over "
                f"{_VAST:g} times as far out as most rows, whose features it would hide: remove it"
            )

    def _keep(self, components: Array, weights: Array, factors: Array, limit_advice: str) -> None:
        self.components_, self.weights_, self._factors = components, weights, factors
        if self.n_components_ >= MOST_FEATURES and self.stop_reason_ != "interrupted":
            self.stop_reason_ = "max_features"
            message = f"the fit reached the limit of {MOST_FEATURES} features: {limit_advice}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore({"_factors": None} | fitted)
        if "_factors" not in fitted:
            self._factors = np.zeros((0, self.n_features_in_))
        require(self._factors, len(self._factors), self.n_features_in_)
        require(self.components_, len(self.weights_), self.n_features_in_)
        require(self.weights_, len(self.components_), positive=True)
        if self.image_shape_ is not None and np.prod(self.image_shape_) != self.n_features_in_:
            raise ValueError("the shape of an image does not match the columns")

    def inverse_transform(self, X: Any) -> Array:
        """The rows that have these features, without noise."""
        check_is_fitted(self)
        features = check_array(unmasked(X), ensure_min_features=0)
        if features.shape[1] != self.n_components_:
            raise ValueError(f"expected {self.n_components_} features, got {features.shape[1]}")
        return np.asarray(features @ self.components_)


def commonest_first(features: Array, components: Array) -> tuple[Array, Array]:
    order = by_size(components, features.sum(axis=0))
    return features[:, order], components[order]
