"""The nested Dirichlet process mixture."""

from typing import Any

import numpy as np

from stickbreak.estimators.grouped_base import ATTRIBUTES, GroupedMixture
from stickbreak.families.base import Family
from stickbreak.inference.grouped.bound import Grouped
from stickbreak.inference.grouped.classes import Classes, NestedChain
from stickbreak.inference.grouped.climb import Climb, Fit
from stickbreak.inference.grouped.draws import sampled
from stickbreak.inference.sampling.consensus import consensus
from stickbreak.inference.sampling.engines import Sampler
from stickbreak.inference.variational import Variational
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive

MOST_GROUPS = 2000


class NestedDirichletProcessMixture(GroupedMixture):
    __doc__ = f"""Clusters of groups: the groups in one cluster have the same distribution of rows.

    Those distributions are mixtures of one shared set of clusters of rows. So two groups that have
    a cluster of rows in common can still differ. `groups` is one column.

    Parameters
    ----------
    family, concentration, power, random_state, n_jobs
        As in `HierarchicalDirichletProcessMixture`.
    inference : "gibbs" or a `Gibbs` engine
    group_concentration : float, optional
        A larger value makes the distributions more alike. Left out, learned.
    nested_concentration : float, optional
        A larger value gives more clusters of groups. Left out, learned.

    Attributes
    ----------
    n_group_clusters_ : int
    group_labels_ : array of shape (groups,)
        The cluster of each of `groups_`, numbered by falling number of groups.
    group_coclustering_ : array of shape (groups, groups)
        The probability that two groups have the same distribution.
    {ATTRIBUTES}
    """

    _saved = (*GroupedMixture._saved, "group_labels_", "group_coclustering_")

    def __init__(
        self,
        family: Any = "auto",
        *,
        inference: Any = "gibbs",
        concentration: float | None = None,
        group_concentration: float | None = None,
        nested_concentration: float | None = None,
        power: Any = 1.0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.family = family
        self.inference = inference
        self.concentration = concentration
        self.group_concentration = group_concentration
        self.nested_concentration = nested_concentration
        self.power = power
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def n_group_clusters_(self) -> int:
        return int(self.group_labels_.max()) + 1

    def _run(
        self, engine: Variational | Sampler, family: Family, climb: Climb, power: float | None
    ) -> Fit:
        nesting, given = self._nesting(), self.nested_concentration
        if not isinstance(engine, Sampler):
            raise ValueError('the nested mixture needs inference="gibbs"')
        if len(nesting) > 1:
            raise ValueError("the nested mixture takes one column of groups: join them into one")
        if nesting.size(0) > MOST_GROUPS:
            raise ValueError(f"there are {nesting.size(0):,} groups, over {MOST_GROUPS:,}")
        first = 1.0 if given is None else positive("nested_concentration", given)
        chains = [
            NestedChain(**start, class_concentration=first, learns_classes=given is None)
            for start in self._starts(engine, family, climb, power)
        ]
        fit, chains = sampled(engine, chains, climb.rng, NestedChain.offer)
        draws = np.concatenate([chain.partitions[engine.n_warmup :] for chain in chains])
        self._classify(consensus(draws, climb.rng), draws[:: -(-len(draws) // 500)])
        return fit

    def _classify(self, classes: Array, draws: Array) -> None:
        _, firsts, labels, sizes = np.unique(classes, True, True, True)
        self.group_labels_ = np.argsort(np.lexsort((firsts, -sizes)))[labels]
        self.group_coclustering_ = sum(draw == draw[:, None] for draw in draws) / len(draws)

    def _salvage(self, offers: dict[type, Any], n: int) -> bool:
        """The classes of the last draw. Before that, groups are all alike and then all apart."""
        classes = np.arange(self._nesting().size(0)) * (Grouped in offers)
        classes = offers[Classes].labels if Classes in offers else classes
        self._classify(classes, classes[None])
        return super()._salvage(offers, n)
