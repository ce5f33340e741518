"""What mixtures of grouped rows share: fitting, and answers that depend on a row's group."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from stickbreak.allocations.sticks import Sticks
from stickbreak.archive import require
from stickbreak.data.rows import Rows
from stickbreak.estimators.fitted import (
    chosen_engine,
    column_roles,
    shares_and_periods,
)
from stickbreak.estimators.group_cells import GroupCells, apart, refuse_groups_as
from stickbreak.estimators.group_names import GroupNames
from stickbreak.estimators.stopping import warn_if_unfinished
from stickbreak.estimators.tabular import Tabular
from stickbreak.families.base import Family
from stickbreak.inference.diagnostics import diagnose
from stickbreak.inference.grouped.bound import Grouped
from stickbreak.inference.grouped.climb import FIRST_CONCENTRATION, Climb, Fit, explore, unfinished
from stickbreak.inference.grouped.draws import first_labels
from stickbreak.inference.grouped.nesting import Nesting
from stickbreak.inference.grouped.passes import GroupedPredictor, Groups
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.sampling.engines import Gibbs, Sampler
from stickbreak.inference.variational import Variational, sample_size
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, stated_power, whole
from stickbreak.numerics.limits import check_numbers
from stickbreak.numerics.pool import Pool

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
        self, engine: Variational | Sampler, family: Family, climb: Climb, power: float | None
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
        self, engine: Variational, family: Family, climb: Climb, power: float | None
    ) -> Grouped:
        if not family.conjugate:
            raise ValueError('a family that is not conjugate needs inference="gibbs"')
        blank = Posterior.blank(family, self._root())
        return explore(engine, blank, self._nesting(), self._levels(), climb, power)

    def _starts(
        self, engine: Sampler, family: Family, climb: Climb, power: float | None
    ) -> list[dict[str, Any]]:
        """The arguments of each chain, with the family's prior learned and then fixed."""
        rows, levels = climb.rows.at_power(power or 1.0), self._levels()
        if rows.power < 1 and family.fills:
            raise ValueError("samplers take no power below 1 where numbers are missing")
        start: Grouped | Family = family
        first = np.full(len(self._nesting()), FIRST_CONCENTRATION) if levels is None else levels
        if family.conjugate and (family.learns or engine.init_clusters is None):
            state = self._explore(Variational(), family, climb, rows.power)
            family, first = state.family, state.concentrations
            start = state if engine.init_clusters is None else family
        groups = climb.groups.of.astype(np.int64)
        return [
            {
                "family": family.plain(),
                "allocation": self._root(),
                "rows": rows,
                "labels": first_labels(start, rows, groups, engine.init_clusters or 5, rng),
                "rng": rng,
                "split_merge": 0.0,
                "nesting": self._nesting(),
                "groups": groups,
                "concentrations": first.copy(),
                "learns": levels is None,
            }
            for rng in climb.rng.spawn(engine.n_chains)
        ]

    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Find the clusters that the groups of `X` share. `y` is ignored.

        `X` may also be the path of a Parquet file or folder, or a Dask array or frame. `groups`
        gives each row's group: a column, or several that nest, outermost first. Columns of `X` can
        be given by name, and are then not clustered. Left out, all the rows are one group.

        After Ctrl-C the estimator holds the best model so far, without labels.
        """
        engine, rng = chosen_engine(self.inference, _ENGINES, Variational | Sampler), self._rng()
        power = stated_power(self.power)
        refuse_groups_as(y, groups)
        with self._fitting(X, lambda offers: self._salvage(offers, len(leaves))) as pool:
            X, cells = apart(X, groups, pool)
            family, rows = self._plan(X, lambda n: None, pool, rng)
            self._group_names, leaves = GroupNames.of(cells, len(rows))
            del X, cells
            stays = isinstance(engine, Variational) and len(rows) > 2 * sample_size(family)
            rows = rows.sent() if stays else rows.held()
            climb = Climb(rows, Groups.beside(rows, leaves), rng)
            self._fit = self._run(engine, family, climb, power)
            self._describe()
        warn_if_unfinished(self)
        return self

    def _light(self) -> Self:
        light = super()._light()
        light._fit = replace(self._fit, labels=np.zeros(0, int))
        return light

    def _salvage(self, offers: dict[type, Any], n: int) -> bool:
        if (best := offers.get(Grouped) or offers.get(Posterior)) is None:
            return False
        self._fit = unfinished(best, self._nesting(), n)
        self._describe()
        return True

    def _describe(self) -> None:
        """Set the attributes that follow from the saved ones."""
        fit, design, names = self._fit, self._design, self._names
        shared, stats = fit.predictor.shared, fit.stats
        self.labels_, self.n_clusters_, self.power_ = fit.labels, len(stats), fit.power
        self.weights_, self.trace_ = stats[:, 0] / stats[:, 0].sum(), fit.trace
        self.concentration_, self.group_concentration_ = fit.concentration, fit.concentrations
        self.n_iter_, self.stop_reason_ = fit.n_iter, fit.stop_reason
        clusters = shared.family.predictive(stats)
        self.means_ = design.restore(clusters.means())
        self.columns_, self.set_aside_ = column_roles(design, names)
        self.category_shares_, self.periods_ = shares_and_periods(design, names, clusters)
        self.groups_, self.group_columns_ = self._group_names.keys(), self._group_names.columns
        self.categories_ = {names[j]: list(own) for j, own in design.schema.categories.items()}
        weights = fit.predictor.weights[1:] @ shared.claims.T
        self.group_weights_ = weights / weights.sum(axis=1, keepdims=True)
        for name in "draws_", "diagnostics_":
            self.__dict__.pop(name, None)
        if fit.draws is not None:
            self.draws_, self.diagnostics_ = fit.draws, diagnose(fit.draws)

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
        cells = None if group is None else GroupCells.of([group], Pool())
        mixture = self._fit.predictor.at(self._group_names.nodes(cells, 1)[0])
        values, labels = mixture.sample(n_samples, self._rng())
        return self._decoded(values), labels
