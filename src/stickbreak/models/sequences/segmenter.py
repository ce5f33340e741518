"""`Segmenter`: finds where a series changes how it behaves, with whichever model suits it."""

import logging
from collections.abc import Iterator
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from stickbreak.base.levels import Levels
from stickbreak.base.tabular import Tabular, column_roles
from stickbreak.data.alignment import require_time_order
from stickbreak.data.rows import Rows
from stickbreak.engine.stability import FOLDS, Stability, subsets
from stickbreak.engine.tree import Tree
from stickbreak.families.base import Family
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.atoms import Atoms, Runs
from stickbreak.models.sequences.base import (
    Forecast,
    SequenceModel,
    check_forecast,
    made_possible,
    readable_twice,
    refuse_lengths_as,
)
from stickbreak.models.sequences.change_points import ChangePointModel
from stickbreak.models.sequences.choice import KINDS, Contest, Finding, Inputs, labelled
from stickbreak.models.sequences.clocks import checked_times, times_of
from stickbreak.models.sequences.columns import Column
from stickbreak.models.sequences.estimators import HDPHMM
from stickbreak.models.sequences.forecasts import futures
from stickbreak.models.sequences.series import Series
from stickbreak.models.sequences.signals import Signals, steps_of
from stickbreak.models.sequences.streaming import blocks_of, telling_stretches
from stickbreak.models.sequences.waveforms import WindowModel
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import generator, whole
from stickbreak.persistence.archive import require, require_indices

log = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class Segmenter(ClusterMixin, Levels, Tabular):
    """Finds where a time series changes how it behaves, and which segments behave alike.

    A steady trend, season, oscillation or random walk is one segment.

    Parameters
    ----------
    kind : "auto", "states", "change-points" or "windows"
        The sticky HDP-HMM, for states that recur; the posterior over changes in level, slope,
        spread, season and autoregression; or the graph of like windows, for waveforms and repeated
        movement. "auto" takes the one that predicts best.
    family : "auto" or a family
        What the columns hold, as for `HDPHMM`. Only "states" models categories.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.

    Attributes
    ----------
    kind_ : str
    scores_ : dict
        For each kind that was weighed: the log density of a row given the past or, for "windows",
        the correlation of the next window with its forecast, beyond chance.
    model_ : HDPHMM, ChangePointModel or WindowModel
    n_states_ : int
    labels_ : array of shape (rows,)
        Each row's state. States are numbered by falling size.
    segments_ : dict of arrays
        The "sequence", "start", "stop" and "state" of each run of one state, in rows of `X`.
    change_points_ : array
        The rows at which a new state begins within a sequence.
    change_probabilities_ : array of shape (rows,)
        The chance that a new state begins at each row.
    changes_ : dict of arrays
        The "row" of each change, the "probability" of a change about there, and the "earliest" and
        "latest" rows of a 90% interval. With times, also "time", "earliest_time", "latest_time".
    weights_, durations_ : array of shape (states,)
        Each state's share of the rows, and the mean rows in its segments.
    means_, spreads_ : array of shape (states, columns)
        The mean and the standard deviation of each column of numbers in each state.
    transitions_ : array of shape (states, states)
        The share of each state's steps that lead to each state.
    levels_ : list of int
        Other numbers of states that are worth a look, for `cut`.
    columns_, set_aside_ : dict
        What each modelled column is taken to hold, and why each other column was left out.
    """

    kind: str = "auto"
    _: KW_ONLY
    family: Any = "auto"
    random_state: Any = None
    n_jobs: int | None = None
    model_: Any = field(init=False)
    _tree: Tree = field(init=False)
    _leaf: Array = field(init=False)
    """Each atom's leaf of the tree."""
    _atoms: Atoms = field(init=False)
    _runs: Runs = field(init=False)

    layout_ = SequenceModel.layout_
    stop_reason_ = "converged"
    _takes_series = True
    _saved = (
        *("_design", "model_", "scores_", "_tree", "_leaf", "_atoms", "_runs", "_moments"),
        *("_times", "layout_", "stop_reason_"),
    )

    @property
    def _rows_held(self) -> str | None:
        held = isinstance(self.model_, WindowModel)
        return f"{len(self.model_.library):,} of the rows, rescaled" if held else None

    def fit(self, X: Any, y: Any = None, *, lengths: Any = None, times: Any = None) -> Self:
        """Find the segments of `X`, whose rows are in time order. `y` is ignored.

        `lengths` gives the rows in each sequence, if `X` holds several, one after another. `times`
        are numbers or dates, if steps are uneven. Left out, a frame's dates are used. `X` is one
        series, an array, a frame, the path of a Parquet file or folder, or a Dask array or frame.
        """
        if self.kind not in ("auto", *KINDS):
            raise ValueError(f'kind must be "auto" or one of {", ".join(KINDS)}, got {self.kind!r}')
        rng = self._rng()
        with self._fitting(X) as pool:
            X = readable_twice(_as_table(X), pool)
            family, rows = self._plan(X, lambda n: None, pool, rng)
            refuse_lengths_as(y, len(rows))
            inputs, times = self._inputs(X, rows, lengths, times)
            self._fit(family, inputs, rng)
            self._times = None if times is None else _kept_times(times, self._runs)
            self._regroup(self._tree)
        return self

    def _inputs(self, X: Any, rows: Rows, lengths: Any, times: Any) -> tuple[Inputs, Array | None]:
        if sparse.issparse(rows.values):
            raise ValueError("sequence models do not take sparse input: make it dense")
        starts = Series.of(rows, lengths).starts
        lengths = np.diff(np.flatnonzero(starts))
        if times is None:
            require_time_order(X, starts)
        times = times_of(X, starts) if times is None else checked_times(times, starts)
        numbers = ~np.isin(self._design.kinds, ["categories", "angles"])
        if rows.out_of_core and len(rows) * len(numbers) > heuristics.MOST_HELD:
            return Inputs(rows, lengths, None, numbers), times
        clock = None if times is None else np.asarray(times - times[0]).astype(float)
        return Inputs(rows.held(), lengths, steps_of(clock, lengths), numbers), times

    def _fit(self, family: Family, inputs: Inputs, rng: np.random.Generator) -> None:
        streamed, blank = inputs.rows.out_of_core, self._blank_states()
        shared = vars(self).keys() & {"_design", "n_features_in_", "feature_names_in_", "_headings"}
        blank.__dict__.update({name: getattr(self, name) for name in shared})
        held = telling_stretches(inputs) if streamed else inputs
        found: Finding = Contest(held, family, blank, rng).won(self.kind)
        self.model_, self.scores_, self._tree = found.model, found.scores, found.tree
        self.stop_reason_ = getattr(found.model, "stop_reason_", "converged")
        values = held.rows.read(slice(None))[0]
        self._atoms = Atoms.of(values, found.labelling.leaves, held.lengths, found.tree.n_leaves)
        self._leaf = self._atoms.leaves
        self._runs = (
            self._labelled(inputs)
            if streamed
            else self._atoms.runs(values, found.labelling, held.lengths, self._states)
        )
        atoms = self._atoms.label(values, found.labelling.leaves, held.lengths)
        self._moments = self._atoms.moments(self._design.restore(values), atoms)

    def _blank_states(self) -> HDPHMM:
        """Its states are expected to last, or it would cut an oscillation into phases."""
        seed = self.random_state if isinstance(self.random_state, int | np.integer) else None
        return HDPHMM(
            family=self.family,
            expected_duration=heuristics.STAY,
            random_state=seed,
            n_jobs=self.n_jobs,
        )

    @property
    def _states(self) -> Array:
        """The default state of each of the model's own leaves."""
        return self._tree.cut(self._tree.default).groups

    def _labelled(self, inputs: Inputs) -> Runs:
        def label(block: Inputs) -> Runs:
            found, values = labelled(self.model_, block), block.rows.read(slice(None))[0]
            return self._atoms.runs(values, found, block.lengths, self._states)

        return Runs.joined(blocks_of(inputs, label), inputs.lengths)

    def _runs_of(self, X: Any, lengths: Any = None, times: Any = None) -> Runs:
        check_is_fitted(self)
        with self._pool(X) as pool:
            X = readable_twice(_as_table(X), pool)
            return self._labelled(self._inputs(X, self._rows(X, pool), lengths, times)[0])

    def predict(self, X: Any, lengths: Any = None, *, times: Any = None) -> Array:
        """The known state that suits each row. A frame's columns are matched by name."""
        return self._runs_of(X, lengths, times).labels(self._state_of)

    def forecast(
        self, X: Any, steps: int = 1, level: float = 0.9, n_paths: int = 2000, *, times: Any = None
    ) -> Forecast:
        """The `steps` rows after the sequence `X`, with central intervals, from simulated paths.

        Unless the kind is "states", the last segment goes on. Columns with no mean are NaN.
        """
        check_is_fitted(self)
        if isinstance(self.model_, HDPHMM):
            found = self.model_.forecast(_as_table(X), steps, level, n_paths)
            sizes = np.zeros((self.model_.n_states_, self.n_states_))
            np.add.at(sizes, (self._atoms.leaves, self._state_of), self._sizes + 1e-9)
            return found._replace(states=found.states @ (sizes / sizes.sum(axis=1, keepdims=True)))
        bounds, rng = check_forecast(steps, level, n_paths, self.n_features_in_), self._rng()
        with self._pool(X) as pool:
            X = readable_twice(_as_table(X), pool)
            inputs = self._inputs(X, self._rows(X, pool).held(), None, times)[0]
            last = self._labelled(inputs).segments(self._state_of)
        signals, paths = inputs.signals, np.full((n_paths, steps, len(inputs.numbers)), np.nan)
        recent = signals.subset(np.arange(len(signals))[-heuristics.JUDGED_ROWS :])
        first = max(int(last["start"][-1]) - len(signals) + len(recent), 0)
        for j, y in zip(np.flatnonzero(inputs.numbers), recent.values.T, strict=True):
            alone = Signals(y[:, None], recent.lengths, recent.steps)
            (column,) = ChangePointModel.planned(alone, alone).columns
            assert isinstance(column, Column)
            paths[:, :, j] = futures(column, y, recent.steps, first, steps, n_paths, rng)
        paths = self._design.restore(paths.reshape(n_paths * steps, -1)).reshape(n_paths, steps, -1)
        past = self._design.restore(inputs.rows.read(slice(None))[0])
        quantiles = np.quantile(paths, [bounds[0], 0.5, bounds[1]], axis=0)
        low, middle, high = made_possible(quantiles, past)
        states = np.eye(self.n_states_)[np.full(steps, last["state"][-1])]
        return Forecast(middle, low, high, states)

    def stability(self, X: Any, n_refits: int = FOLDS, *, lengths: Any = None) -> Stability:
        """What survives refits of the same kind, each with a random 20% of the rows made gaps.

        The result has `rows`, the chance that a refit puts each row in the state that matches its
        own; `clusters`, the same by state; and `counts`, the share of refits with each number of
        states. Left out, `lengths` are the fitted ones if `X` has as many rows.
        """
        check_is_fitted(self)
        rng, count = generator(self.random_state).spawn(1)[0], whole("n_refits", n_refits)
        fitted = lengths is None and len(X := self._in_memory(_as_table(X))) == self.lengths_.sum()
        lengths = self.lengths_ if fitted else lengths
        refits = self._refits((X, lengths), count, rng)
        return Stability.of(self.predict(X, lengths), self.n_states_, refits)

    def _refits(self, X: Any, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, int]]:
        (X, lengths), cut = X, self.n_states_ != self._tree.default
        with self._pool() as pool:
            X = self._in_memory(_as_table(X))
            inputs = self._inputs(X, self._rows(X, pool), lengths, None)[0]
            values = self._design.restore(inputs.rows.read(slice(None))[0])
            for kept in subsets(len(values), count, rng):
                model = copy(self).set_params(kind=self.kind_)
                rows = Rows(np.where((kept | ~kept.any())[:, None], values, np.nan), pool=pool)
                family, rows = model._planned(self._design.schema, rows, rng)
                numbers = ~np.isin(model._design.kinds, ["categories", "angles"])
                model._fit(family, replace(inputs, rows=rows, numbers=numbers), rng)
                model._times = None
                model._regroup(model._tree)
                model = model.cut(min(self.n_states_, model._most_groups())) if cut else model
                yield model.labels_, model.n_states_

    @property
    def kind_(self) -> str:
        kinds = HDPHMM, ChangePointModel, WindowModel
        return KINDS[kinds.index(type(self.model_))]

    @property
    def _n_groups(self) -> int:
        return self.n_states_

    @property
    def labels_(self) -> Array:
        return self._runs.labels(self._state_of)

    @property
    def change_probabilities_(self) -> Array:
        return self._runs.chances.dense(0, int(self.lengths_.sum()))

    @property
    def _sizes(self) -> Array:
        return self._runs.sizes(len(self._leaf))

    def _leaves(self) -> tuple[Tree, Array, Array]:
        states = np.zeros(self._tree.n_leaves, int)
        states[self._leaf] = self._state_of
        divisible = np.bincount(self._leaf, self._sizes > 0) > 1
        return self._tree, np.bincount(self._leaf, self._sizes) * divisible, states

    def _most_groups(self) -> int:
        return int(np.maximum(np.bincount(self._leaf, self._sizes > 0), 1).sum())

    def _halve(self, leaf: int) -> None:
        atoms = np.flatnonzero(self._leaf == leaf)
        if len(used := atoms[self._sizes[atoms] > 0]) < 2:
            raise ValueError("that state is too small or too even to be split")
        sums = self._sizes[used].cumsum()
        last, self._leaf = used[np.abs(sums[:-1] - sums[-1] / 2).argmin()], self._leaf.copy()
        self._leaf[atoms[atoms > last]] = self._tree.n_leaves
        self._tree = self._tree.halved(leaf)
        self._state_of = self._tree.groups[self._leaf]

    def _regroup(self, tree: Tree) -> None:
        runs, groups, k = self._runs, tree.groups[self._leaf], int(tree.groups.max()) + 1
        sizes, firsts = np.bincount(groups, self._sizes, k), np.full(k, len(runs.atoms))
        np.minimum.at(firsts, groups[runs.atoms], np.arange(len(runs.atoms)))
        order = np.lexsort((firsts, -sizes))
        self._tree, self._state_of, self.n_states_ = tree, np.argsort(order)[groups], k
        self.lengths_, self.weights_ = runs.lengths, sizes[order] / sizes.sum()
        self.segments_ = found = runs.segments(self._state_of)
        visits = np.bincount(found["state"], minlength=k)
        self.durations_ = sizes[order] / np.maximum(visits, 1)
        inner = np.flatnonzero(np.diff(found["sequence"]) == 0)
        moves = np.diag(sizes[order] - visits + 1e-9)
        np.add.at(moves, (found["state"][inner], found["state"][inner + 1]), 1)
        self.transitions_ = moves / moves.sum(axis=1, keepdims=True)
        self.change_points_, self.changes_ = found["start"][inner + 1], runs.changes(found)
        if self._times is not None:
            for name, key in (
                ("time", "row"),
                ("earliest_time", "earliest"),
                ("latest_time", "latest"),
            ):
                self.changes_[name] = self._times[1][
                    np.searchsorted(self._times[0], self.changes_[key])
                ]
        self.means_, self.spreads_ = self._atoms.described(self._moments, self._state_of, k)
        coded = self._design.used[np.isin(self._design.kinds, ["categories", "angles"])]
        self.means_[:, coded] = self.spreads_[:, coded] = np.nan
        self.columns_, self.set_aside_ = column_roles(self._design, self._names)
        for j in () if self.kind_ == "states" else coded.tolist():
            del self.columns_[self._names[j]]
            self.set_aside_[self._names[j]] = "only states model categories and angles"

    def _for_file(self, fitted: dict[str, Any]) -> dict[str, Any]:
        if isinstance(inner := self.model_, HDPHMM):
            own = {name: getattr(inner, name) for name in inner._saved if name != "_design"}
            return fitted | {"model_": own | {"order": inner.order, "power": inner.power}}
        return fitted

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        if isinstance(inner := self.model_, dict):
            self.model_ = self._blank_states().set_params(
                order=inner["order"], power=inner["power"]
            )
            self.model_._restore(fitted | inner)
        if [isinstance(name, str | None) for name in self.layout_] != [True] * 3:
            raise ValueError("the layout is not three names")
        self._check_family(len(self._atoms.direction))
        leaves = getattr(self.model_, "n_states_", None) or len(self.model_.owners)
        require_indices(self._atoms.leaves, leaves)
        require_indices(self._leaf, self._tree.n_leaves, len(self._atoms.leaves))
        require_indices(self._runs.atoms, len(self._leaf))
        require(np.nan_to_num(self._moments), 3, len(self._leaf), self.n_features_in_)
        self._regroup(self._tree)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_states_")


def _as_table(X: Any) -> Any:
    """One series as a table of one column."""
    if hasattr(X, "to_frame") and len(X.shape) == 1:
        return X.to_frame()
    one = isinstance(X, np.ndarray | list | tuple) and np.ndim(X) == 1 and len(X)
    return np.asanyarray(X)[:, None] if one and np.asarray(X).dtype.kind in "biuf" else X


def _kept_times(times: Array, runs: Runs) -> tuple[Array, Array]:
    """The rows at which a change could be dated at any level, and their times."""
    rows = np.union1d(runs.starts, runs.chances.rows)
    return rows, times[rows]
