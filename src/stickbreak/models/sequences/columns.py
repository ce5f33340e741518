"""A column with Gaussian noise, read as it is or by its logarithm, less its season."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.segment_evidence import LAGS
from stickbreak.models.sequences.signals import (
    Signals,
    resolution,
    season,
    variogram,
    without_spikes,
)
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, serializable


@serializable("segmented column")
@dataclass(frozen=True, eq=False)
class Column:
    """How one column is read, and the prior of its segments."""

    least: float
    """If above 0, the logarithm is taken, of values no less than this."""
    frequencies: Array
    centre: float
    scale: float
    noise: float
    floor: float

    @classmethod
    def of(cls, y: Array, signals: Signals, logged: bool, frequencies: Array) -> Self:
        """`y` is the column of `signals`, without spikes."""
        blank = cls(float(np.nanmin(y)) / 100 if logged else 0.0, frequencies, 0.0, 1.0, 1.0, 0.0)
        rest, waves = np.hstack([blank.parted(*own) for own in signals.sequences(y)])
        if not len(rest := rest[~np.isnan(rest)]):
            return blank
        scale = math.sqrt(rest.var() + waves.var()) or 1.0
        near, far = (variogram(rest / scale, lag) for lag in (1, np.clip(len(rest) // 20, 2, 8)))
        smooth = max(1 - 1.3 * near / far, 0.0) if far else 0.0
        rounding = resolution(blank.warped(y)) / scale
        # A run of the commonest value, such as 0, should gain no more than its chance explains.
        commonest = np.unique(y[~np.isnan(y)], return_counts=True)[1].max()
        pile = min(commonest / len(rest), heuristics.MOST_PILED)
        ties = max(rounding**2 / heuristics.ROUNDING, near * pile**2 / (1 - pile**2))
        floor = heuristics.SLIGHT**2 * smooth + ties + 1e-8
        return replace(
            blank, centre=float(rest.mean()), scale=scale, noise=near + floor, floor=floor
        )

    def check(self) -> None:
        require(self.frequencies, len(self.frequencies), positive=True)
        require([self.scale, self.noise, self.floor + 1.0], 3, positive=True)

    @property
    def priors(self) -> list[list[float]]:
        """As `segment_evidence` has them."""
        precisions = [self.noise / width for width in heuristics.WIDTHS]
        return [[*precisions, heuristics.NOISE_DOF, self.noise, self.floor, 0.0]]

    @property
    def cost(self) -> float:
        """The nats by which it must beat a reading with no logarithm or season."""
        return heuristics.TRANSFORM_ODDS * (bool(self.least) + bool(len(self.frequencies)))

    def refitted(self, y: Array, signals: Signals) -> Self:
        """The same reading of more rows."""
        return self.of(
            without_spikes(y), signals, self.least > 0 and not (y <= 0).any(), self.frequencies
        )

    def warped(self, y: Array) -> Array:
        return np.log(np.maximum(y, self.least)) if self.least else y

    def parted(self, y: Array, steps: Array) -> Array:
        """(2, rows): one sequence less its season, and the season, both standardised."""
        y = np.clip((self.warped(y) - self.centre) / self.scale, -1e150, 1e150)
        waves = season(y, steps, self.frequencies)
        return np.array([y - waves, waves])

    def terms(self, y: Array, steps: Array) -> Array:
        """(1, 3, rows): those two without spikes, and the weight of each row."""
        rest, waves = self.parted(y, steps)
        return terms_of(without_spikes(rest), waves, steps)[None]

    def log_jacobian(self, y: Array, weights: Array, signals: Signals) -> float:
        """From standard units to those of `y`, less the cost of the season and of rows left out."""
        seen = y[~np.isnan(y)]
        slopes = len(seen) * math.log(self.scale) + self.warped(seen).sum() * bool(self.least)
        left_out = (len(seen) - weights.sum()) * (
            0.5 * math.log(self.noise) + heuristics.SPIKE_COST
        )
        return float(-slopes - left_out - len(self.frequencies) * math.log(len(signals)))


def terms_of(rest: Array, waves: Array, steps: Array) -> Array:
    """(3, rows): those two, and the weight of each row. A gap repeats the last value seen."""
    rest, weights, seen = rest.clip(-1e4, 1e4), np.zeros(len(rest)), np.flatnonzero(~np.isnan(rest))
    if len(seen):
        weights[seen], gaps = 1.0, np.diff(steps[seen])
        usual = np.median(gaps) if len(gaps) else 0.0
        for late in np.flatnonzero(gaps > heuristics.LONG_GAP * (usual or np.inf)):
            weights[seen[late + 1 : late + 1 + LAGS]] = 0.0
        rest = rest[seen[np.maximum(np.cumsum(~np.isnan(rest)) - 1, 0)]]
    return np.array([np.nan_to_num(rest), waves.clip(-1e4, 1e4), weights])
