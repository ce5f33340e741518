"""Angles."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats as distributions
from scipy.special import logsumexp, softmax

from stickbreak.archive import stored
from stickbreak.data.survey import Survey
from stickbreak.families.angles import Angles
from stickbreak.families.base import Family
from stickbreak.families.stated.base import Conjugate
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive
from stickbreak.numerics.learning import log_normal

_PERIODS = {"degrees": 360.0, "radians": 2 * math.pi}
_GRID = np.geomspace(0.05, 5e4, 120)


class VonMisesParameters(NamedTuple):
    """The posterior's mean direction, in the user's unit, and the concentration's distribution."""

    direction: float
    concentration: Any


@stored("VonMises")
@dataclass(frozen=True)
class VonMises(Conjugate):
    """Columns of angles: on the circle for one column, on the torus for several.

    Parameters
    ----------
    unit : "radians", "degrees" or float
        Or the length of a full turn, such as 24 for hours. Densities are per this unit.
    concentration : float, optional
        The von Mises concentration of every group. Left out, each group has its own.

    Used alone, the family takes one column.
    """

    unit: str | float = "radians"
    concentration: float | None = None

    kind = "angles"

    def bind(self, survey: Survey) -> Family:
        period = _PERIODS.get(self.unit) if isinstance(self.unit, str) else self.unit
        period = positive('unit, if not "degrees" or "radians",', period or self.unit)
        if self.concentration is not None:
            grid = np.array([positive("concentration", self.concentration)])
            return Angles(period, grid, np.zeros(1), np.ones(survey.width))
        log_prior = log_normal(_GRID, 10.0)
        steps = np.sqrt(12 * survey.units.floor) * survey.units.spread
        shrink = np.sinc(np.minimum(steps / period, 0.25))
        return Angles(period, _GRID, log_prior - logsumexp(log_prior), shrink)

    def _observe(self, X: Any) -> tuple[Family, Array]:
        family, stats = super()._observe(X)
        if family.n_columns != 1:
            raise ValueError("used alone, VonMises takes one column")
        return family, stats

    def _alone(self, d: int) -> "VonMises":
        return self

    def _example(self) -> Array:
        return np.zeros((1, 1))

    def _posterior(self, family: Any, stats: Array) -> VonMisesParameters:
        chances = softmax(family.posterior(stats)[2][0, 0])
        concentration = distributions.rv_discrete(values=(family.grid, chances))
        return VonMisesParameters(float(family.predictive(stats).means()[0, 0]), concentration)

    def _predictive(self, family: Any, stats: Array) -> Any:
        """A histogram of half-degree bins, over the turn that is centred on zero."""
        chances = family.predictive(stats).column(np.zeros((1, 1)), 0).chances[0]
        edges = np.linspace(-family.period / 2, family.period / 2, len(chances) + 1)
        return distributions.rv_histogram((chances, edges), density=False)
