"""Which kind of model suits a series, by how each predicts it.

Windows predict the shape of what comes next, and are weighed on that, after any fixed season.
States and change points predict the next row, and are weighed on its log density.
"""

import logging
import math
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.engine.tree import Tree
from stickbreak.families.base import Family
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.cavi import stays_of
from stickbreak.models.sequences.change_points import ChangePointModel
from stickbreak.models.sequences.estimators import HDPHMM
from stickbreak.models.sequences.exchangeability import by_chance
from stickbreak.models.sequences.lags import as_series
from stickbreak.models.sequences.pieces import Labelling
from stickbreak.models.sequences.rivals import SETTINGS, best_states, linked, recurs
from stickbreak.models.sequences.series import Series
from stickbreak.models.sequences.signals import Components, Signals, season, season_frequencies
from stickbreak.models.sequences.switching import can_regress, correlation_gain
from stickbreak.models.sequences.waveforms import WindowModel
from stickbreak.models.sequences.windows import skill, thinned, thinning
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import offers

log = logging.getLogger(__name__)

KINDS = "states", "change-points", "windows"
_STRETCHES = 4


def shape_skill(signals: Signals, pool: Pool) -> tuple[float, float]:
    """How well like windows forecast the next one, beyond what a season and chance would.

    Also the rows in a cycle of the longest such season, or infinity.
    """
    if len(signals) < heuristics.LEAST_WINDOWED:
        return 0.0, math.inf
    values = Components.of(signals.values, heuristics.MOST_CHANNELS)(signals.values)
    values = thinned(values, factor := thinning(values))[: heuristics.SKILL_ROWS]
    steps, periods = np.arange(len(values), dtype=float), []
    for y in values.T:
        y -= season(y, steps, frequencies := season_frequencies(y, steps))
        periods += (factor / frequencies[:1]).tolist()
    best = max(skill(values, width, pool) for width in heuristics.SKILL_WINDOWS)
    return best - heuristics.CHANCE_SKILL / math.sqrt(len(values)), max(periods, default=math.inf)


def has_plateaus(signals: Signals) -> bool:
    """Whether most rows are white noise about a level, and that noise is the lesser part."""
    if len(signals) < 3:
        return False
    values = Components.of(signals.values, heuristics.MOST_CHANNELS)(signals.values)
    sizes = [np.abs(values[lag:] - values[:-lag]) for lag in (1, 2)]
    near, far = (np.quantile(np.nan_to_num(each), 0.5, axis=0) ** 2 / 0.91 for each in sizes)
    return bool(
        near.sum() / heuristics.WHITE <= far.sum() <= heuristics.WHITE * near.sum()
        and near.min() < 0.5
    )


def regularity(segments: dict[str, Array]) -> float:
    """The nats that a path would save if its stays were known, where they hardly vary."""
    stays, states = (segments["stop"] - segments["start"])[1:-1], segments["state"][1:-1]
    owns = [stays[states == state] for state in np.unique(states)]
    steady = (own.std() < heuristics.REGULAR * own.mean() for own in owns)
    if not all(steady) or not len(stays) or stays.min() < heuristics.LEAST_REGULAR:
        return 0.0
    return float(np.sum(1 + np.log(stays)))


@dataclass(frozen=True, eq=False)
class Inputs:
    """The modelled columns of some sequences."""

    rows: Rows
    lengths: Array
    steps: Array | None
    """As in `Signals`, unless the rows are out of core."""
    numbers: Array
    """Which columns are neither categories nor angles."""

    @cached_property
    def signals(self) -> Signals:
        assert self.steps is not None
        values = self.rows.read(slice(None))[0]
        return Signals(
            values if self.numbers.all() else values[:, self.numbers], self.lengths, self.steps
        )

    @property
    def series(self) -> Series:
        return Series.of(self.rows, self.lengths)

    def stretches(self, size: int) -> "Inputs":
        """A few long ones with `size` rows in all, if there are more."""
        n, length = len(self.rows), size // _STRETCHES
        if n <= size:
            return self
        index = (
            np.linspace(0, n - length, _STRETCHES).astype(int)[:, None] + np.arange(length)
        ).ravel()
        own, rows = self.signals.subset(index), Rows(self.rows.read(index)[0], pool=self.rows.pool)
        return Inputs(rows, own.lengths, own.steps, self.numbers)


class Finding(NamedTuple):
    model: HDPHMM | ChangePointModel | WindowModel
    tree: Tree
    labelling: Labelling
    scores: dict[str, float]


def _count_changes(found: Finding) -> int:
    return int(np.count_nonzero(np.diff(found.tree.groups[found.labelling.leaves])))


def labelled(model: HDPHMM | ChangePointModel | WindowModel, inputs: Inputs) -> Labelling:
    if isinstance(model, ChangePointModel):
        return model.label(inputs.signals)
    if isinstance(model, WindowModel):
        return model.label(inputs.signals, inputs.rows.pool)
    step = model._predictor.over(as_series(inputs.series, model._order, model._fallback))
    path = step.best_path()
    return Labelling(path, *step.changes(path).T)


@dataclass(eq=False)
class Contest:
    inputs: Inputs
    family: Family
    blank: HDPHMM
    """Not fitted, but with the columns of the inputs."""
    rng: np.random.Generator
    scores: dict[str, float] = field(default_factory=dict)

    def won(self, kind: str) -> Finding:
        """The fit of this kind, which may be "auto"."""
        if not self.inputs.numbers.any():
            if kind in KINDS[1:]:
                raise ValueError(f'kind="{kind}" needs a column of numbers')
            kind = "states"
        fits = dict(zip(KINDS, (self._states, self._change_points, self._windows), strict=True))
        return fits.get(kind, self._best)()

    def _best(self) -> Finding:
        log.info("weighing the kinds of model")
        self.scores["windows"], period = shape_skill(self._judged, self.inputs.rows.pool)
        if self.scores["windows"] > heuristics.LEAST_SKILL:
            # Levels that last a fixed time repeat too, and so do autoregressions that oscillate.
            found = self._windows()
            doubts = (_count_changes(found) < len(self.inputs.lengths)) + has_plateaus(self._judged)
            sure = self.scores["windows"] > heuristics.SURE_SKILL
            if sure or not doubts or (doubts == 1 and not self._explained()):
                return found

        def in_phases(found: Finding) -> bool:
            """Whether it changes in every cycle, which is the mark of a waveform."""
            return _count_changes(found) > len(self.inputs.rows) / period > 0

        states = self._states_win()
        if states and (not in_phases(found := self._states()) or self._explained()):
            return found
        found = self._change_points()
        misses = states and _count_changes(found) < len(self.inputs.lengths)
        return self._windows() if misses or in_phases(found) else found

    def _explained(self) -> bool:
        """Whether crisp states leave nothing but independent noise."""
        model = self._best_states[1]
        doubts = labelled(model, self._sample).doubts
        white = model.order or model.power_ == 1
        return bool(
            model.n_states_ > 1
            and white
            and doubts is not None
            and doubts.mean() < heuristics.CRISP
        )

    def _states_win(self) -> bool:
        (score, model), n = self._best_states, len(self._sample.rows)
        cuts, signals = self._cuts, self._sample.signals
        self.scores |= {"states": float(score / n), "change-points": float(cuts / n)}
        if not self.inputs.numbers.all():  # which only states can use
            return score > cuts - heuristics.CATEGORY_ODDS * n
        values = Components.of(signals.values, heuristics.MOST_SIGNALS)(signals.values)
        odds = regularity(model.segments_) + correlation_gain(values, model.labels_)
        visits = heuristics.VISITS_A_STATE[has_plateaus(signals)]
        wins = score + odds > cuts and recurs(model, visits)
        if not wins or by_chance(signals, model.labels_):
            return False
        return self._explained() or self._ahead_by_ranks(odds)

    def _ahead_by_ranks(self, odds: float) -> bool:
        """States may have won only by making up for noise that is not Gaussian."""
        (score, model), signals, plain = self._best_states, self._sample.signals, self._planned
        whole = self._sample is self.inputs
        ranked = self._ranked if whole else plain.with_ranks(signals, signals, gaussian=True)
        if not any((ranked := ranked.without_hurdles(plain)).ranked):
            return True
        cost = sum(a.cost - b.cost for a, b in zip(ranked.columns, plain.columns, strict=True))
        score = max(score, ranked.yardstick(signals)(model.labels_) - cost)
        cuts, n = max(self._cuts, ranked.log_evidence(signals) - cost), len(signals)
        self.scores |= {"states": float(score / n), "change-points": float(cuts / n)}
        return score + odds > cuts

    def _windows(self) -> Finding:
        log.info("linking the windows")
        return Finding(*WindowModel.fitted(self.inputs.signals, self.inputs.rows.pool), self.scores)

    def _change_points(self) -> Finding:
        log.info("finding the change points")
        model, signals = self._ranked, self.inputs.signals
        found = Finding(*model.with_correlations(signals).fitted(signals), self.scores)
        states = found.tree.groups[found.labelling.leaves]
        expected = len(np.setdiff1d(stays_of(states)[0], signals.bounds))
        if states.any() and by_chance(signals, states):
            expected = 1
            if not all(model.ranked):
                model = self._planned.with_ranks(self._judged, signals, gaussian=False)
        if len(signals.lengths) > expected > 0:  # the prior has expected a change in each
            model = replace(model, rarity=len(signals.lengths) / expected)
        if model is self._ranked:
            return found
        return Finding(*model.with_correlations(signals).fitted(signals), self.scores)

    def _states(self) -> Finding:
        model = self._best_states[1]
        if self._sample is not self.inputs:
            found = {name: getattr(model, name) for name in SETTINGS}
            model = self._fitted(self.inputs, **found)
        tree = Tree.around(*linked(model))
        return Finding(model, tree, labelled(model, self.inputs), self.scores)

    @cached_property
    def _sample(self) -> Inputs:
        return self.inputs.stretches(heuristics.WEIGHED_ROWS)

    @cached_property
    def _judged(self) -> Signals:
        return self.inputs.stretches(heuristics.JUDGED_ROWS).signals

    @cached_property
    def _planned(self) -> ChangePointModel:
        return ChangePointModel.planned(self._judged, self.inputs.signals)

    @cached_property
    def _ranked(self) -> ChangePointModel:
        return self._planned.with_ranks(self._judged, self.inputs.signals, gaussian=True)

    @cached_property
    def _cuts(self) -> float:
        return self._planned.log_evidence(self._sample.signals)

    def _fitted(self, inputs: Inputs, **settings: Any) -> HDPHMM:
        model = copy(self.blank).set_params(**settings)
        with offers():  # half a contest is no model to keep
            model._fit_series(self.family, inputs.series, self.rng)
        return model

    @cached_property
    def _best_states(self) -> tuple[float, HDPHMM]:
        fitted = partial(self._fitted, self._sample)
        if not self.inputs.numbers.any():
            return 0.0, fitted()
        signals = self._sample.signals
        yardstick = self._planned.without_seasons(signals).yardstick(signals)
        goal = self._cuts - heuristics.COVARIANCE_ODDS * signals.values.size
        return best_states(fitted, yardstick, signals, can_regress(self.family), goal)
