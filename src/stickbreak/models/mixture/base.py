"""The estimator that all mixtures are: its parts, as a transformer with a tree of levels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import _safe_indexing

from stickbreak.base.levels import Levels
from stickbreak.data.table import Table
from stickbreak.engine.stability import subsets
from stickbreak.engine.tree import Tree
from stickbreak.models.mixture.batches import Batches
from stickbreak.models.mixture.hierarchy import Hierarchy
from stickbreak.models.mixture.questions import Questions
from stickbreak.numerics.arrays import Array


class Mixture(
    Questions, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, Levels, Batches
):
    def transform(self, X: Any) -> Array:
        """The memberships of `predict_proba`, as features for the next step of a pipeline."""
        return self.predict_proba(X)

    @property
    def _n_features_out(self) -> int:
        return len(self._stats)

    def _hierarchy_now(self) -> Hierarchy:
        return self._optional.get("_hierarchy") or self._fitted.hierarchy

    def _leaves(self) -> tuple[Tree, Array, Array]:
        own = self._hierarchy_now()
        sizes = own.stats[:, 0] * (
            max(len(own.labels), self._stats[:, 0].sum()) / own.stats[:, 0].sum()
        )
        return own.tree, sizes, own.numbers(self._predictor)

    def _halve(self, leaf: int) -> None:
        own = self._hierarchy_now().halved(self._predictor.family, leaf)
        self._optional = self._optional | {"_hierarchy": own}

    def _regroup(self, tree: Tree) -> None:
        own, predictor = replace(self._hierarchy_now(), tree=tree).parted(self._predictor)
        self._forget("classes_", "_stream")
        self._optional["_hierarchy"], found = own, self._fitted.labelled(own.clustering(predictor))
        self._predictor, self._stats, self.labels_ = found.predictor, found.stats, found.labels
        self._describe()

    def _refits(self, X: Any, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, int]]:
        X, own = self._aligned(self._in_memory(X), fitting=False), self._optional.get("_hierarchy")
        X, cut = (
            self._fitted_columns.select(X),
            own is not None and own.tree.default != self.n_clusters_,
        )
        for kept in subsets(Table(X).shape[0], count, rng):
            model = self._refitted(_safe_indexing(X, np.flatnonzero(kept)), rng, cut)
            yield model.predict(X), model.n_clusters_
