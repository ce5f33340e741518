"""The estimator that both hidden Markov models are: fitting, fitted attributes, and predictions."""

import logging
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from narwhals.dependencies import is_polars_lazyframe
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from stickbreak.base.tabular import Tabular, column_roles
from stickbreak.data.alignment import require_time_order
from stickbreak.data.out_of_core import as_out_of_core
from stickbreak.engine.diagnostics import warn_if_unfinished
from stickbreak.engine.results import Run
from stickbreak.families.base import Family
from stickbreak.models.sequences.cavi import Posterior
from stickbreak.models.sequences.lags import as_series, prepared
from stickbreak.models.sequences.passes import Pass
from stickbreak.models.sequences.predictive import PathPredictor
from stickbreak.models.sequences.series import Series, series_of
from stickbreak.models.sequences.variational import Fit
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_numbers, given_power, tails, whole
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require
from stickbreak.persistence.checkpoints import so_far


def readable_twice(X: Any, pool: Pool) -> Any:
    """In a form that can be read twice: for the rows, and for their times."""
    return X.collect() if is_polars_lazyframe(X) else as_out_of_core(X, pool) or X


_MOST_FORECAST_NUMBERS = 100_000_000


class Forecast(NamedTuple):
    """Each is (steps, columns), but `states` has the chance of each state, (steps, states)."""

    mean: Array
    low: Array
    high: Array
    states: Array


def made_possible(values: Array, past: Array, quantiles: bool = True) -> Array:
    """Not below 0 in columns that stopped there. The `quantiles` of whole numbers are whole."""
    least = np.where((past == 0).any(axis=0) & ~(past < 0).any(axis=0), 0.0, -np.inf)
    whole = quantiles & ~(past % 1 > 0).any(axis=0)
    return np.asarray(np.maximum(np.where(whole, np.rint(values), values), least))


def check_forecast(steps: int, level: float, n_paths: int, width: int) -> Any:
    """The quantiles that bound the intervals."""
    bounds = tails(level)
    if whole("steps", steps) * whole("n_paths", n_paths) * width > _MOST_FORECAST_NUMBERS:
        raise ValueError(f"{n_paths} paths of {steps} steps are too many: lower either")
    return bounds


def refuse_lengths_as(y: Any, n: int) -> None:
    """Other libraries take lengths second. Ignoring them would join the sequences in silence."""
    if y is not None and len(np.asarray(y)) != n:
        raise ValueError("y is ignored: give the lengths of the sequences as lengths=")


log = logging.getLogger(__name__)

_SAMPLED = {"draws_", "diagnostics_", "n_states_posterior_", "change_probabilities_"}

PARAMETERS = """order : int
        How many earlier rows each row's numbers are regressed on. 0 for none.
    family : "auto" or a family
        What one state emits, as for the mixtures. Autoregression takes over the Gaussian columns.
    power : "auto" or float in (0, 1]
        The power on the emissions. "auto" lowers it as far as neighbouring rows repeat each other.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.

    Attributes
    ----------
    n_states_ : int
    labels_ : array of shape (rows,)
        Each row's state. States are numbered by falling size.
    segments_ : dict of arrays
        The "sequence", "start", "stop" and "state" of each run of one state, in rows of `X`.
    change_points_ : array
        The rows at which a new state begins within a sequence.
    weights_, durations_ : array of shape (states,)
        Each state's share of the rows, and its expected number of steps.
    duration_shapes_ : array of shape (states,)
        The negative binomial shape of each state's stays. 1 is geometric, and more is more regular.
    transitions_, initial_ : arrays of shape (states, states) and (states,)
    means_ : array of shape (states, columns)
    coefficients_ : array of shape (states, order, numbers, numbers)
        With `order`: the matrix on the row 1, 2, ... steps back, among the modelled numbers.
    columns_, set_aside_ : dict
        What each modelled column is taken to hold, and why each other column was left out.
    power_, stickiness_ : float
        The values used. Stickiness counts as so many extra stays in each state.
    trace_, n_iter_, stop_reason_
        The ELBO after each pass, or the log-likelihood by (chain, draw); how many there were; and
        "converged", "max_iter", "chains_disagree", "state_limit" or "interrupted".
    draws_, diagnostics_, n_states_posterior_, change_probabilities_
        From a sampler: label-free quantities by (chain, draw), their "r_hat" and "ess", the chance
        of each number of states, and the chance that a new state begins at each row."""


class SequenceModel(ClusterMixin, Tabular):
    order: int
    power: Any
    _predictor: PathPredictor
    _fallback: Array

    layout_: tuple[str | None, ...] = (None, None, None)
    """The command's --sequence, --time and --date-format, for `apply`."""
    _takes_series = True
    _saved: ClassVar[tuple[str, ...]] = (
        "_design",
        "_predictor",
        "_fallback",
        "_optional",
        "labels_",
        "layout_",
        "lengths_",
        "stickiness_",
        "trace_",
        "n_iter_",
        "stop_reason_",
    )

    @property
    def _in_blocks(self) -> bool:
        """Whether the engine can leave the sequences in files or on a cluster. Samplers cannot."""
        return False

    @abstractmethod
    def _run(
        self, family: Family, series: Series, power: float | None, rng: np.random.Generator
    ) -> Fit:
        """Check the other parameters, and fit."""

    def _label(self, fit: Fit, series: Series) -> tuple[PathPredictor, Array]:
        return PathPredictor.of(fit.posterior).labelled(series)

    def fit(self, X: Any, y: Any = None, *, lengths: Any = None) -> Self:
        """Find the states of `X`, whose rows are in time order. `y` is ignored.

        `lengths` gives the rows in each sequence, if `X` holds several, one after another. `X` is
        an array, a frame, the path of a Parquet file or folder, or a Dask array or frame. After
        Ctrl-C the estimator holds the best model so far, without labels.
        """
        rng = self._rng()
        whole("order", self.order, least=0)
        with self._fitting(X, self._salvage) as pool:
            family, rows = self._plan(X := readable_twice(X, pool), lambda n: None, pool, rng)
            refuse_lengths_as(y, len(rows))
            rows = rows if self._in_blocks else rows.held()
            series = series_of(rows, lengths, send=self._in_blocks)
            require_time_order(X, series.starts)
            del X, rows  # or a cluster would keep them beside the sequences
            self._fit_series(family, series, rng)
        warn_if_unfinished(
            self, state_limit="the fit used every state it had room for: lower the power"
        )
        return self

    def _fit_series(self, family: Family, series: Series, rng: np.random.Generator) -> None:
        family, series, self._fallback = prepared(family, series, int(self.order), rng)
        so_far((fit := self._run(family, series, given_power(self.power), rng)).posterior)
        log.info("labelling the rows")
        self._adopt(fit, *self._label(fit, series), np.diff(np.flatnonzero(series.starts)))

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if (best := offers.get(Posterior)) is None:
            return False
        predictor, none = PathPredictor.of(best), np.zeros(0, np.int64)
        predictor = predictor.only(np.argsort(-predictor.sizes, kind="stable"))
        self._adopt(Fit(best, Run()), predictor, none, none)
        return True

    def _adopt(self, fit: Fit, predictor: PathPredictor, labels: Array, lengths: Array) -> None:
        for name in _SAMPLED:
            self.__dict__.pop(name, None)
        self._predictor, self._optional = predictor, fit.found
        self.labels_, self.lengths_ = labels, lengths
        fit.run.adopt(self)
        sampled = fit.found.get("draws_", {}).get("stickiness", fit.posterior.sticky.stickiness)
        self.stickiness_ = float(np.mean(sampled))
        self._describe()

    def _describe(self) -> None:
        """Set the attributes that follow from the saved ones."""
        design, predictor = self._design, self._predictor
        self.__dict__.update(self._optional)
        self.n_states_, self.power_ = len(predictor), predictor.power
        self.transitions_, self.initial_ = predictor.transitions[:-1], predictor.transitions[-1]
        with np.errstate(divide="ignore"):
            self.durations_ = predictor.least - 1 + 1 / (1 - self.transitions_.diagonal())
        self.duration_shapes_ = predictor.stages
        self.segments_ = found = segments_of(self.labels_, self.lengths_)
        sizes = np.bincount(found["state"], found["stop"] - found["start"], len(predictor))
        sizes = sizes if len(self.labels_) else predictor.sizes
        self.weights_ = sizes / sizes.sum()
        self.change_points_ = np.setdiff1d(found["start"][1:], self.lengths_.cumsum())
        blend = (predictor.owners == np.arange(len(predictor))[:, None]) * predictor.weights
        _, d, lags = predictor.slopes.shape
        self.means_ = design.restore(blend @ predictor.components.means()[:, lags:])
        slopes = np.tensordot(blend, predictor.slopes, 1).reshape(len(blend), d, self._order, d)
        self.coefficients_ = slopes.swapaxes(1, 2)[:, ::-1]
        self.columns_, self.set_aside_ = column_roles(design, self._names)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        if [isinstance(name, str | None) for name in self.layout_] != [True] * 3:
            raise ValueError("the layout is not three names")
        _, d, lags = self._predictor.slopes.shape
        require(self._fallback, d)
        self._check_family(self._predictor.family.n_columns - lags)
        if lags % max(d, 1) or self.lengths_.sum() != len(self.labels_):
            raise ValueError("the lags or the rows do not add up")
        if not set(self._optional) <= _SAMPLED:
            raise ValueError("it has attributes that a sequence model does not")
        self._describe()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_states_")

    @property
    def _order(self) -> int:
        """The order that was fitted."""
        return int(self._predictor.slopes.shape[2] // max(len(self._fallback), 1))

    def _ask(
        self, X: Any, lengths: Any, question: Callable[[Pass], Array], tempered: bool = True
    ) -> Array:
        with self._pool(X) as pool:
            series = series_of(self._rows(X := readable_twice(X, pool), pool), lengths)
            require_time_order(X, series.starts)
            series = as_series(series, self._order, self._fallback)
            return question(self._predictor.over(series, tempered))

    def predict(self, X: Any, lengths: Any = None) -> Array:
        """The most probable path through each sequence. A frame's columns are matched by name."""
        return self._ask(X, lengths, Pass.best_path)

    def predict_proba(self, X: Any, lengths: Any = None) -> Array:
        """(rows, states): the chance of each state, given the row's whole sequence."""
        return self._ask(X, lengths, Pass.chances)

    def score_samples(self, X: Any, lengths: Any = None) -> Array:
        """The log predictive density of each row given those before it, with no power on it."""
        return self._ask(X, lengths, Pass.step_logs, tempered=False)

    def score(self, X: Any, y: Any = None, *, lengths: Any = None) -> float:
        """The mean of `score_samples`."""
        scores = self.score_samples(X, lengths)
        refuse_lengths_as(y, len(scores))
        return float(scores.mean())

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """One simulated sequence, and its states."""
        check_is_fitted(self)
        check_numbers("lower n_samples", whole("n_samples", n_samples), self.n_features_in_)
        before = np.full(1, -1), np.zeros(1, int), np.tile(self._fallback, self._order)
        rows, labels = self._predictor.simulate(n_samples, *before, self._rng())
        return self._decoded(rows[0]), labels[0]

    def forecast(self, X: Any, steps: int = 1, level: float = 0.9, n_paths: int = 2000) -> Forecast:
        """The `steps` rows after the sequence `X`, with central intervals, from simulated paths.

        Columns of categories or angles, which have no mean, are NaN.
        """
        check_is_fitted(self)
        predictor, rng, order = self._predictor, self._rng(), self._order
        width = predictor.family.n_columns + len(predictor.stats)
        bounds = check_forecast(steps, level, n_paths, width)
        with self._pool(X) as pool:
            series = Series.of(rows := self._rows(X := readable_twice(X, pool), pool).held())
            require_time_order(X, series.starts)
            beliefs = predictor.over(as_series(series, order, self._fallback)).last_beliefs()
        past = np.zeros(0)
        if order:  # the earlier values of one more row
            longer = rows.subset(np.minimum(np.arange(len(rows) + 1), len(rows) - 1))
            past = Series.of(longer).lagged(order, self._fallback).rows.values[-1]
        places = rng.choice(beliefs.size, n_paths, p=beliefs.ravel() / beliefs.sum())
        phases, states = np.divmod(places, beliefs.shape[1])
        past = past[: order * len(self._fallback)]
        futures, labels = predictor.simulate(steps, states, phases, past, rng)
        futures[:, :, np.isin(self._design.kinds, ["categories", "angles"])] = np.nan
        futures = self._design.restore(futures.reshape(n_paths * steps, -1)).reshape(
            n_paths, steps, -1
        )
        past = self._design.restore(rows.read(slice(None))[0])
        low, high = made_possible(np.quantile(futures, bounds, axis=0), past)
        chances = (labels[..., None] == np.arange(len(predictor))).mean(axis=0)
        mean = made_possible(futures.mean(axis=0), past, quantiles=False)
        return Forecast(mean, low, high, chances)


def segments_of(labels: Array, lengths: Array) -> dict[str, Array]:
    """The runs of one label within sequences. `stop` is the row after the last."""
    ends = np.cumsum(lengths)
    stops = np.union1d(np.flatnonzero(labels[1:] != labels[:-1]) + 1, ends)
    starts = np.append(0, stops)[:-1]
    sequences = np.searchsorted(ends, starts, side="right")
    return {"sequence": sequences, "start": starts, "stop": stops, "state": labels[starts]}
