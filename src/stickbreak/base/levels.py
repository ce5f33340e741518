"""What a model with a tree of groups offers: other levels without a refit, and their stability."""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from stickbreak.engine.stability import FOLDS, Stability
from stickbreak.engine.tree import Tree
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import generator, whole

MOST_HALVINGS = 2000  # past the finest level


class Levels:
    """For an estimator. Its hooks are called on a shallow copy, and change no array in place."""

    n_clusters_: int
    random_state: Any

    @abstractmethod
    def _leaves(self) -> tuple[Tree, Array, Array]:
        """The tree, the size of each leaf, and the number of the group that it is shown in."""

    @abstractmethod
    def _halve(self, leaf: int) -> None:
        """Give half of a leaf to a new last one."""

    @abstractmethod
    def _regroup(self, tree: Tree) -> None:
        """Set the fitted attributes for the groups of `tree`, numbered by falling size."""

    @abstractmethod
    def _refits(self, X: Any, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, int]]:
        """The labels of `X` and the number of groups, from each of `count` refits."""

    @property
    def levels_(self) -> list[int]:
        """Up to eight numbers of groups that are worth a look, rising. The default is one."""
        check_is_fitted(self)
        return list(self._leaves()[0].levels)

    def cut(self, n: int) -> Self:
        """A fitted copy with exactly `n` groups from the same tree, with no refit.

        Past the finest level, the largest groups are halved.
        """
        check_is_fitted(self)
        count, model = whole("n", n), copy(self)
        if count > (most := model._most_groups()):
            raise ValueError(f"this model can be cut into up to {most:,} groups, not {count:,}")
        while (found := model._leaves())[0].n_leaves < count:
            model._halve(int(found[1].argmax()))
        model._regroup(found[0].cut(count))
        return model

    def split(self, k: int) -> Self:
        """A fitted copy with group `k` opened one level. All the groups are numbered afresh."""
        check_is_fitted(self)
        model = copy(self)
        own = np.flatnonzero(model._leaves()[2] == whole("the group to split", k, least=0))
        if not len(own):
            raise ValueError(f"there is no group {k}: the model has {self._n_groups}, from 0")
        if len(own) == 1:
            model._halve(int(own[0]))
        model._regroup(model._leaves()[0].split(int(own[0])))
        return model

    def stability(self, X: Any, n_refits: int = FOLDS) -> Stability:
        """What survives refits on a random 80% of `X`, each with another seed.

        The result has `rows`, the chance that a refit puts each row in the group that matches its
        own; `clusters`, the same by group; and `counts`, the share of refits with each number of
        groups. The refits of a model that was cut or split are cut to its number of groups.
        """
        labels, rng = self._labels(X), generator(self.random_state).spawn(1)[0]
        refits = self._refits(X, whole("n_refits", n_refits), rng)
        return Stability.of(labels, max(self._n_groups, int(labels.max()) + 1), refits)

    @property
    def _n_groups(self) -> int:
        return self.n_clusters_

    def _labels(self, X: Any) -> Array:
        """The group of each row of `X`, or -1."""
        return np.asarray(self.predict(X))  # type: ignore[attr-defined]

    def _most_groups(self) -> int:
        tree, sizes, _ = self._leaves()
        return max(tree.n_leaves, min(tree.n_leaves + MOST_HALVINGS, round(sizes.sum())))

    def _refitted(self, X: Any, rng: np.random.Generator, cut: bool) -> Self:
        """A fit of `X` with another seed and, if this model was `cut`, with as many groups."""
        model = clone(self).set_params(random_state=int(rng.integers(2**63))).fit(X)
        return model.cut(min(self._n_groups, model._most_groups())) if cut else model
