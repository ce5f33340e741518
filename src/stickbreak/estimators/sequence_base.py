"""How the hidden Markov models are fitted, and the attributes that follow."""

import logging
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin

from stickbreak.archive import require
from stickbreak.checkpoints import so_far
from stickbreak.data.series import Series
from stickbreak.data.stored_series import series_of
from stickbreak.estimators.fitted import column_roles
from stickbreak.estimators.sequence_questions import SequenceQuestions, refuse_lengths_as
from stickbreak.estimators.stopping import warn_if_unfinished
from stickbreak.families.base import Family
from stickbreak.inference.markov.posterior import Posterior
from stickbreak.inference.markov.prediction import PathPredictor
from stickbreak.inference.markov.preparation import prepared
from stickbreak.inference.markov.variational import Fit
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import stated_power, whole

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
    transitions_, initial_ : arrays of shape (states, states) and (states,)
    means_ : array of shape (states, columns)
    coefficients_ : array of shape (states, order, numbers, numbers)
        With `order`: the matrix on the row 1, 2, ... steps back, among the modelled numbers.
    columns_, set_aside_ : dict
        What each modelled column is taken to hold, and why each other column was left out.
    power_, stickiness_ : float
        The values used. Stickiness counts as so many extra stays in each state.
    trace_, n_iter_, stop_reason_
        The bound after each pass, or the log-likelihood by (chain, draw); how many there were; and
        "converged", "max_iter", "chains_disagree", "state_limit" or "interrupted".
    draws_, diagnostics_, n_states_posterior_, change_probabilities_
        From a sampler: label-free quantities by (chain, draw), their "r_hat" and "ess", the chance
        of each number of states, and the chance that a new state begins at each row."""


class SequenceModel(ClusterMixin, SequenceQuestions):
    order: int
    power: Any

    layout_: tuple[str | None, ...] = (None, None, None)
    """The command's --sequence, --time and --date-format, for `apply`."""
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
        order, rng = whole("order", self.order, least=0), self._rng()
        power = stated_power(self.power)
        with self._fitting(X, self._salvage) as pool:
            family, rows = self._plan(X, lambda n: None, pool, rng)
            refuse_lengths_as(y, len(rows))
            rows = rows if self._in_blocks else rows.held()
            series = series_of(rows, lengths, send=self._in_blocks)
            del rows  # or a cluster would keep them beside the sequences
            family, series, self._fallback = prepared(family, series, order, rng)
            so_far((fit := self._run(family, series, power, rng)).posterior)
            log.info("labelling the rows")
            self._adopt(fit, *self._label(fit, series), np.diff(np.flatnonzero(series.starts)))
        warn_if_unfinished(
            self, state_limit="the fit used every state it had room for: lower the power"
        )
        return self

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if (best := offers.get(Posterior)) is None:
            return False
        predictor, none = PathPredictor.of(best), np.zeros(0, np.int64)
        predictor = predictor.only(np.argsort(-predictor.sizes, kind="stable"))
        self._adopt(Fit(best, np.zeros(0), 0, "interrupted"), predictor, none, none)
        return True

    def _adopt(self, fit: Fit, predictor: PathPredictor, labels: Array, lengths: Array) -> None:
        for name in _SAMPLED:
            self.__dict__.pop(name, None)
        self._predictor, self._optional = predictor, fit.found
        self.labels_, self.lengths_ = labels, lengths
        self.trace_, self.n_iter_, self.stop_reason_ = fit.trace, fit.n_iter, fit.stop_reason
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


def segments_of(labels: Array, lengths: Array) -> dict[str, Array]:
    """The runs of one label within sequences. `stop` is the row after the last."""
    ends = np.cumsum(lengths)
    stops = np.union1d(np.flatnonzero(labels[1:] != labels[:-1]) + 1, ends)
    starts = np.append(0, stops)[:-1]
    sequences = np.searchsorted(ends, starts, side="right")
    return {"sequence": sequences, "start": starts, "stop": stops, "state": labels[starts]}
