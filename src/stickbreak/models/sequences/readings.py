"""How the model of change points reads a column. Each reading is a density, so evidence chooses."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TypeVar

import numpy as np
from scipy import stats

from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.columns import Column
from stickbreak.models.sequences.cutting import Sequence
from stickbreak.models.sequences.exchangeability import is_rough
from stickbreak.models.sequences.hurdles import Amounts, HurdleColumn, indicator, off_pile
from stickbreak.models.sequences.ranked_columns import FilteredColumn, Innovations, RankedColumn
from stickbreak.models.sequences.segment_evidence import LAGS
from stickbreak.models.sequences.signals import (
    Signals,
    least_gap,
    season_frequencies,
    without_spikes,
)
from stickbreak.numerics.arrays import Array

Reading = Amounts | HurdleColumn
_R = TypeVar("_R", bound=Reading)


@dataclass(eq=False)
class Readings:
    """Those of the column `y` of `signals`."""

    y: Array
    signals: Signals
    span: float
    """The steps in which a slope is measured."""
    _tried: dict[Reading, tuple[float, Array]] = field(default_factory=dict, init=False)

    def plain(self, positive: bool) -> Column:
        """As it is or, if it is `positive`, by its logarithm, and with or without its seasons."""
        y = without_spikes(self.y)
        wide = positive and not np.isnan(y).all() and np.nanmax(y) > 1.5 * np.nanmin(y)
        return self._best(
            [
                Column.of(y, self.signals, logged, frequencies)
                for logged in (False, True)[: 1 + wide]
                for frequencies in self._seasons(np.log(y) if logged else y)
            ]
        )

    def any(self, plain: Column, gaussian: bool) -> Reading:
        """The best of all. The `plain` one is a last resort, unless the noise may be `gaussian`."""
        hurdles = list(self._hurdles())
        if hurdles and hurdles[0].binary.centre < 0.5:  # other readings take the rest for spikes
            return self._best(hurdles)
        rivals: list[Reading] = [*self._ranked(plain), *hurdles]
        return self._best([plain, *rivals] if gaussian or not rivals else rivals)

    def _seasons(self, y: Array) -> list[Array]:
        """None, and any that the longest sequence has."""
        longest = slice(*self.signals.bounds[self.signals.lengths.argmax() + np.arange(2)])
        found = season_frequencies(y[longest], self.signals.steps[longest])
        return [found[:0], found][: 1 + bool(len(found))]

    @property
    def _varies(self) -> bool:
        return int(np.sum(~np.isnan(self.y))) >= heuristics.LEAST_RANKED and least_gap(self.y) > 0

    def _ranked(self, plain: Column) -> Iterator[RankedColumn | FilteredColumn]:
        if not self._varies:
            return
        y, signals, bases = self.y, self.signals, [plain]
        if is_rough(self.y):
            for frequencies in self._seasons(stats.rankdata(y, nan_policy="omit")):
                yield RankedColumn.of(y, signals, frequencies)
        if plain.least:  # which may only have been making up for skewed noise
            bases.append(Column.of(without_spikes(y), signals, False, plain.frequencies))
        for base in bases:
            cut = self._try(base)[1]
            for segments, lags in product([0 * cut, cut][: 1 + cut.any()], (0, LAGS)):
                innovations = Innovations.of(y, signals, base, lags, segments)
                if innovations.are_noise(y, signals, segments, cut):
                    yield FilteredColumn.of(y, signals, innovations)

    def _hurdles(self) -> Iterator[HurdleColumn]:
        if not (self._varies and is_rough(self.y)):
            return
        values, counts = np.unique(seen := self.y[~np.isnan(self.y)], return_counts=True)
        pile, amounts = float(values[counts.argmax()]), None
        if counts.max() < heuristics.PILE * len(seen):
            return
        if len(values) > 2:
            rest = replace(self, y=off_pile(self.y, pile))
            plain = rest.plain(positive=not (rest.y <= 0).any())
            amounts = rest._best([plain, *rest._ranked(plain)])
        for frequencies in self._seasons(indicator(self.y, pile)):
            yield HurdleColumn.of(self.y, pile, frequencies, amounts)

    def _best(self, rivals: list[_R]) -> _R:
        return max(rivals, key=lambda own: self._try(own)[0]) if rivals[1:] else rivals[0]

    def _try(self, reading: Reading) -> tuple[float, Array]:
        """Its log evidence less its cost, and the number of each row's segment."""
        if reading not in self._tried:
            merit, weights, sizes = -reading.cost, [], []
            for y, steps in self.signals.sequences(self.y):
                terms, times = reading.terms(y, steps), (steps - steps[0]) / self.span
                cut = Sequence(terms, times, np.array(reading.priors)).cut(rough=True)
                merit += cut.partition.log_evidence
                weights.append(terms[:, 2])
                sizes += np.diff(cut.rows).tolist()
            merit += reading.log_jacobian(self.y, np.hstack(weights), self.signals)
            self._tried[reading] = merit, np.arange(len(sizes)).repeat(sizes)
        return self._tried[reading]
