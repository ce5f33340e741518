"""Mixtures of grouped rows: the hierarchical and the nested Dirichlet process.

root weights  ~ stick-breaking(concentration)
group weights ~ DirichletProcess(group concentration, root weights)   (Teh and others, 2006)

In the nested mixture, groups fall into classes that share their weights (Denti and others, 2023).
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from stickbreak.base.tabular import Tabular, column_roles, shares_and_periods
from stickbreak.data.groups import GroupColumns, GroupNames, Nesting, apart, refuse_groups_as
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema
from stickbreak.engine.allocations import Sticks
from stickbreak.engine.consensus import consensus
from stickbreak.engine.diagnostics import warn_if_unfinished
from stickbreak.engine.options import Gibbs, Sampler, Variational, chosen_engine
from stickbreak.families.base import Family
from stickbreak.models.grouped.cavi import GroupedPosterior
from stickbreak.models.grouped.gibbs import GroupedChain, first_labels, sampled
from stickbreak.models.grouped.heuristics import FIRST_CONCENTRATION
from stickbreak.models.grouped.nested import Classes, NestedChain
from stickbreak.models.grouped.predictive import GroupedPredictor, Groups
from stickbreak.models.grouped.variational import (
    Fit,
    GroupedRows,
    explore,
    finish,
    unfinished,
)
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.estimators import DirichletProcessMixture
from stickbreak.models.mixture.fitting import placed
from stickbreak.models.mixture.heuristics import sample_size
from stickbreak.models.mixture.sampling import sampling_family
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_numbers, given_power, positive, whole
from stickbreak.numerics.devices import HOST
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require

_SAMPLER = Gibbs(n_draws=1000, n_warmup=200, n_chains=2)
_ENGINES = {"variational": Variational(), "gibbs": _SAMPLER, "slice": _SAMPLER}

ATTRIBUTES = """n_clusters_, labels_, weights_, means_, category_shares_, periods_
        As in `DirichletProcessMixture`, over all the groups together.
    columns_, set_aside_ : dict
        What each modelled column is taken to hold, and why each other column was left out.
    categories_ : dict
        The values of each column of categories.
    group_columns_ : list
        The names of the columns of `groups`, if it was a frame.
    groups_ : list
        The groups in order: values or, with several columns, tuples of them.
    group_weights_ : array of shape (groups, clusters)
        Each group's expected share of each cluster.
    concentration_ : float
    group_concentration_ : array of shape (levels,)
    power_, trace_, n_iter_, stop_reason_, draws_, diagnostics_
        As in `DirichletProcessMixture`."""


class GroupedMixture(ClusterMixin, Tabular):
    inference: Any
    concentration: float | None
    group_concentration: Any
    power: Any

    _saved: ClassVar[tuple[str, ...]] = ("_design", "_group_names", "_fit")

    @abstractmethod
    def _run(
        self, engine: Variational | Sampler, family: Family, data: GroupedRows, power: float | None
    ) -> Fit: ...

    def _nesting(self) -> Nesting:
        return self._group_names.nesting

    def _root(self) -> Sticks:
        if self.concentration is None:
            return Sticks(learned=("concentration",))
        return Sticks(positive("concentration", self.concentration))

    def _levels(self) -> Array | None:
        """Each level's concentration, or None if they are learned."""
        given, depth = self.group_concentration, len(self._nesting())
        if given is None:
            return None
        given = list(given) if np.ndim(given) else [given] * depth
        if len(given) != depth:
            raise ValueError(f"group_concentration must be one number, or {depth}: one a level")
        return np.array([positive("group_concentration", value) for value in given])

    def _explore(
        self, engine: Variational, family: Family, data: GroupedRows, power: float | None
    ) -> GroupedPosterior:
        if not family.conjugate:
            raise ValueError('a family that is not conjugate needs inference="gibbs"')
        blank = Posterior.blank(family, self._root())
        return explore(engine, blank, self._nesting(), self._levels(), data, power)

    def _starts(
        self, engine: Sampler, family: Family, data: GroupedRows, power: float | None
    ) -> list[dict[str, Any]]:
        """The arguments of each chain, which starts from a variational fit's prior."""
        rows, levels = data.rows.at_power(power or 1.0), self._levels()
        if rows.power < 1 and family.fills:
            raise ValueError("samplers take no power below 1 where numbers are missing")
        start: GroupedPosterior | Family = family
        first = np.full(len(self._nesting()), FIRST_CONCENTRATION) if levels is None else levels
        if family.conjugate and (family.learns or engine.init_clusters is None):
            state = self._explore(Variational(), family, data, rows.power)
            family, first = sampling_family(state.family, state.stats), state.concentrations
            start = state if engine.init_clusters is None else family
        groups = data.groups.of.astype(np.int64)
        return [
            {
                "family": family.for_sampling(),
                "allocation": self._root(),
                "rows": rows,
                "labels": first_labels(start, rows, groups, engine.init_clusters or 5, rng),
                "rng": rng,
                "split_merge": engine.split_merge,
                "nesting": self._nesting(),
                "groups": groups,
                "concentrations": first.copy(),
                "learns": levels is None,
            }
            for rng in data.rng.spawn(engine.n_chains)
        ]

    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Find the clusters that the groups of `X` share. `y` is ignored.

        `X` may also be the path of a Parquet file or folder, or a Dask array or frame. `groups`
        gives each row's group: a column, or several that nest, outermost first. Columns of `X` can
        be given by name, and are then not clustered. Left out, all the rows are one group.

        After Ctrl-C the estimator holds the best model so far, without labels.
        """
        engine, rng = chosen_engine(self.inference, _ENGINES, Variational | Sampler), self._rng()
        power = 1.0 if self.power is None else given_power(self.power)
        refuse_groups_as(y, groups)
        with self._fitting(X, lambda offers: self._salvage(offers, len(leaves))) as pool:
            X, cells = apart(X, groups, pool)
            schema, whole = self._coded(X, lambda n: None, pool)
            family, rows = self._planned(schema, whole, rng)
            self._group_names, leaves = GroupNames.of(cells, len(rows))
            del X, cells
            stays = isinstance(engine, Variational) and len(rows) > 2 * sample_size(family)
            rows = rows.sent() if stays else rows.held()
            data = GroupedRows(rows, Groups.beside(rows, leaves), rng)
            if self.power in (None, "auto"):
                data.pooled = partial(self._pooled_labels, schema, whole, rng)
            self._fit = self._run(engine, family, data, power)
            self._describe()
        warn_if_unfinished(self)
        return self

    def _pooled_labels(self, schema: Schema, rows: Rows, rng: np.random.Generator) -> Array:
        """Those of the default mixture, which knows no groups."""
        model = DirichletProcessMixture(family=self.family)
        names = vars(self).keys() & {"n_features_in_", "feature_names_in_"}
        model.__dict__.update({name: getattr(self, name) for name in names})
        engine, (family, rows) = Variational(), model._planned(schema, rows, rng)
        rows = placed(engine, family, rows, HOST)
        return model._run(engine, family, rows, None, rng).clustering.labels

    def _light(self) -> Self:
        light = super()._light()
        light._fit = replace(self._fit, labels=np.zeros(0, int))
        return light

    def _salvage(self, offers: dict[type, Any], n: int) -> bool:
        if (best := offers.get(GroupedPosterior) or offers.get(Posterior)) is None:
            return False
        self._fit = unfinished(best, self._nesting(), n)
        self._describe()
        return True

    def _describe(self) -> None:
        """Set the attributes that follow from the saved ones."""
        fit, design, names = self._fit, self._design, self._names
        shared, stats = fit.predictor.shared, fit.stats
        self.labels_, self.n_clusters_, self.power_ = fit.labels, len(stats), fit.power
        self.weights_ = stats[:, 0] / stats[:, 0].sum()
        self.concentration_, self.group_concentration_ = fit.concentration, fit.concentrations
        clusters = shared.family.predictive(stats)
        self.means_ = design.restore(clusters.means())
        self.columns_, self.set_aside_ = column_roles(design, names)
        self.category_shares_, self.periods_ = shares_and_periods(design, names, clusters)
        self.groups_, self.group_columns_ = self._group_names.keys(), self._group_names.columns
        self.categories_ = {names[j]: list(own) for j, own in design.schema.categories.items()}
        weights = fit.predictor.weights[1:] @ shared.claims.T
        self.group_weights_ = weights / weights.sum(axis=1, keepdims=True)
        fit.adopt(self)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        predictor = self._fit.predictor
        self._check_family((family := predictor.shared.family).n_columns)
        require(self._fit.stats, len(predictor.shared.claims), family.width)
        require(predictor.weights, len(self._group_names), len(predictor.shared.stats))
        self._describe()

    def _answer(self, question: Callable[[Any, Rows, Array], Array], X: Any, groups: Any) -> Array:
        with self._pool(X) as pool:
            X, cells = apart(X, groups, pool)
            rows = self._rows(X, pool)
            return question(self._fit.predictor, rows, self._group_names.nodes(cells, len(rows)))

    def predict(self, X: Any, groups: Any = None) -> Array:
        """Each row's most probable cluster. An unseen or missing group is taken as its parent."""
        return self._answer(GroupedPredictor.labels, X, groups)

    def predict_proba(self, X: Any, groups: Any = None) -> Array:
        """(rows, clusters): the chance of each cluster, given that the row is in one of them."""
        return self._answer(GroupedPredictor.probabilities, X, groups)

    def score_samples(self, X: Any, groups: Any = None) -> Array:
        """The log posterior predictive density of each row in its group, in the user's units."""
        return self._answer(GroupedPredictor.log_density, X, groups)

    def score(self, X: Any, y: Any = None, *, groups: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X, groups).mean())

    def sample(self, n_samples: int = 1, group: Any = None) -> tuple[Array, Array]:
        """Rows of one group, given as in `groups_`, and their clusters (-1 for a new one)."""
        check_is_fitted(self)
        check_numbers("lower n_samples", whole("n_samples", n_samples), self.n_features_in_)
        cells = None if group is None else GroupColumns.of([group], Pool())
        mixture = self._fit.predictor.at(self._group_names.nodes(cells, 1)[0])
        values, labels = mixture.sample(n_samples, self._rng())
        return self._decoded(values), labels


@dataclass(eq=False, repr=False)
class HierarchicalDirichletProcessMixture(GroupedMixture):
    __doc__ = f"""Groups of rows that share clusters, each group with weights of its own.

    Parameters
    ----------
    family : "auto" or a family
        What one cluster looks like, as in `DirichletProcessMixture`.
    inference : "variational", "gibbs", or one of those engines
        There is one sampler, which "slice" names as well.
    concentration : float, optional
        A larger value gives more clusters in all. Left out, learned.
    group_concentration : float, or one for each column of groups, optional
        A larger value keeps a group's weights closer to its parent's. Left out, learned.
    power : float in (0, 1] or "auto", optional
        The power on the likelihood. Left out it is 1, the best for densities, and variational
        inference joins components into clusters. "auto" also lowers it, for fewer and broader
        clusters. With a number, every component is a cluster.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.

    Attributes
    ----------
    {ATTRIBUTES}
    """

    family: Any = "auto"
    _: KW_ONLY
    inference: Any = "variational"
    concentration: float | None = None
    group_concentration: Any = None
    power: Any = None
    random_state: Any = None
    n_jobs: int | None = None

    def _run(
        self, engine: Variational | Sampler, family: Family, data: GroupedRows, power: float | None
    ) -> Fit:
        if isinstance(engine, Variational):
            return finish(engine, self._explore(engine, family, data, power), data)
        starts = self._starts(engine, family, data, power)
        return sampled(engine, [GroupedChain(**start) for start in starts], data.rng)[0]


MOST_GROUPS = 2000


@dataclass(eq=False, repr=False)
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

    family: Any = "auto"
    _: KW_ONLY
    inference: Any = "gibbs"
    concentration: float | None = None
    group_concentration: float | None = None
    nested_concentration: float | None = None
    power: Any = 1.0
    random_state: Any = None
    n_jobs: int | None = None

    @property
    def n_group_clusters_(self) -> int:
        return int(self.group_labels_.max()) + 1

    def _run(
        self, engine: Variational | Sampler, family: Family, data: GroupedRows, power: float | None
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
            for start in self._starts(engine, family, data, power)
        ]
        fit, chains = sampled(engine, chains, data.rng, NestedChain.offer)
        draws = np.concatenate([chain.partitions[engine.n_warmup :] for chain in chains])
        self._classify(consensus(draws, data.rng), draws[:: -(-len(draws) // 500)])
        return fit

    def _classify(self, classes: Array, draws: Array) -> None:
        _, firsts, labels, sizes = np.unique(classes, True, True, True)
        self.group_labels_ = np.argsort(np.lexsort((firsts, -sizes)))[labels]
        self.group_coclustering_ = sum(draw == draw[:, None] for draw in draws) / len(draws)

    def _salvage(self, offers: dict[type, Any], n: int) -> bool:
        """The classes of the last draw. Before that, groups are all alike and then all apart."""
        classes = np.arange(self._nesting().size(0)) * (GroupedPosterior in offers)
        classes = offers[Classes].labels if Classes in offers else classes
        self._classify(classes, classes[None])
        return super()._salvage(offers, n)
