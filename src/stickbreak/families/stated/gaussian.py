"""Gaussian groups with unknown covariance."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats as distributions

from stickbreak.archive import stored
from stickbreak.data.survey import Survey
from stickbreak.families.base import Family
from stickbreak.families.hedged import Hedged
from stickbreak.families.normal import Normal
from stickbreak.families.normal_diagonal import DiagonalNormal, SphericalNormal
from stickbreak.families.normal_full import FullNormal
from stickbreak.families.stated.base import Conjugate, as_matrix, per_column
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive

MOST_FULL_COLUMNS = 500
_MOST_AUTO_FULL_COLUMNS = 100

_STRUCTURES: dict[str, type[Normal]] = {
    "full": FullNormal,
    "diagonal": DiagonalNormal,
    "diag": DiagonalNormal,
    "spherical": SphericalNormal,
}


class GaussianParameters(NamedTuple):
    """The marginal distributions of a Gaussian's parameters."""

    mean: Any
    covariance: Any


@stored("Gaussian")
@dataclass(frozen=True)
class Gaussian(Conjugate):
    """Gaussian groups under a normal-inverse-Wishart base measure.

    A hyperparameter that is given is fixed, in the units of the data. One left out is learned.

    Parameters
    ----------
    covariance : {"auto", "full", "diagonal", "spherical"}
        "auto" is "full" up to 100 columns if there are more rows than columns, else "diagonal".
        "spherical" gives each group one variance, as a multiple of column scales that all share.
    mean : float or array of shape (columns,), optional
        The prior mean of a group's centre. Left out, the median of each column.
    mean_precision : float, optional
        As how many rows `mean` counts. With `math.inf`, every group has that mean.
    dof : float, optional
        The inverse Wishart's degrees of freedom. The higher, the more alike the covariances.
    scale : float, array of shape (columns,) or (columns, columns), optional
        The inverse Wishart's scale matrix, or its diagonal.
    rounding : float or array of shape (columns,), optional
        The step to which values were rounded; 0 takes them as exact. Left out, it is read from
        the ties in each column, unless `scale` is given.
    """

    covariance: str = "auto"
    mean: Any = None
    mean_precision: float | None = None
    dof: float | None = None
    scale: Any = None
    rounding: Any = None

    kind = "numbers"

    @property
    def prunes(self) -> bool:
        return self.mean is None and self.scale is None and np.ndim(self.rounding) == 0

    def bind(self, survey: Survey) -> Family:
        structure, units, d = self._structure(survey), survey.units, survey.width
        if self.rounding is not None or self.scale is not None:
            step = per_column("rounding", 0 if self.rounding is None else self.rounding, d)
            units = replace(units, floor=(step / units.spread) ** 2 / 12)
        if self.mean is not None:
            mean = per_column("mean", self.mean, d)
            units = replace(units, centre=mean) if self.mean_precision == math.inf else units
        mean = np.zeros(d) if self.mean is None else units.standardise(mean)
        identity = np.eye(d) if structure.cross else np.ones(d)
        vague = structure(units, mean, 1e-4, 1.0, identity)
        vague = replace(vague, dof=vague.least_dof + 1)

        dof = 2 * vague.dof + 2 if self.dof is None else positive("dof", self.dof)
        if dof <= vague.least_dof:
            raise ValueError(f"dof must be above {vague.least_dof:g} for {d} columns, got {dof:g}")
        covariance = 0.2 * identity
        if self.scale is not None:
            if np.ndim(self.scale) == 2 and not structure.cross:
                raise ValueError(f"{self.covariance} covariance takes the diagonal of scale alone")
            scale = as_matrix("scale", self.scale, d) / np.outer(units.spread, units.spread) / dof
            covariance = scale if structure.cross else scale.diagonal().copy()
        given = {"mean_precision": self.mean_precision, "dof": self.dof, "covariance": self.scale}
        learned = tuple(name for name, value in given.items() if value is None)
        precision = 0.1 if self.mean_precision is None else self.mean_precision
        precision = 1e18 if precision == math.inf else positive("mean_precision", precision)
        family = structure(units, mean, precision, dof, covariance, learned)
        if len(learned) < len(given):
            return family
        return Hedged(family, replace(vague, covariance=covariance * (dof / vague.dof)))

    def _structure(self, survey: Survey) -> type[Normal]:
        d = survey.width
        if self.covariance == "auto":
            narrow = d <= _MOST_AUTO_FULL_COLUMNS and d < len(survey.sample)
            return FullNormal if narrow or np.ndim(self.scale) == 2 else DiagonalNormal
        if not isinstance(self.covariance, str) or self.covariance not in _STRUCTURES:
            raise ValueError(
                'covariance must be "auto", "full", "diagonal" or "spherical", '
                f"got {self.covariance!r}"
            )
        if _STRUCTURES[self.covariance].cross and d > MOST_FULL_COLUMNS:
            raise ValueError(
                f"full covariance takes up to {MOST_FULL_COLUMNS} columns, got {d}: "
                'use covariance="diagonal", or reduce the columns first'
            )
        return _STRUCTURES[self.covariance]

    def _alone(self, d: int) -> "Gaussian":
        """Left out, hyperparameters are weak and take no account of the data."""
        return Gaussian(
            "full" if self.covariance == "auto" else self.covariance,
            0.0 if self.mean is None else self.mean,
            1e-6 if self.mean_precision is None else self.mean_precision,
            d + 1.0 if self.dof is None else self.dof,
            1e-6 if self.scale is None else self.scale,
        )

    def _example(self) -> Array:
        return np.zeros((1, max([1, *np.shape(self.mean), *np.shape(self.scale)])))

    def _posterior(self, family: Any, stats: Array) -> GaussianParameters:
        student, d = family.predictive(stats), family.n_columns
        dof, mean = student.posterior_dof[0], student.means()[0]
        scale = dof * student.covariances()[0]
        of_mean = _t(family, student, 1 / (stats[0, 0] + family.mean_precision))
        if family.cross and d > 1:
            return GaussianParameters(of_mean, distributions.invwishart(dof, scale))
        half = family.tied / 2
        variances = distributions.invgamma(
            half * dof, scale=half * scale.reshape(mean.shape).squeeze()
        )
        return GaussianParameters(of_mean, variances)

    def _predictive(self, family: Any, stats: Array) -> Any:
        return _t(family, family.predictive(stats), 1 + 1 / (stats[0, 0] + family.mean_precision))


def _t(family: Normal, student: Any, widening: float) -> Any:
    """A t distribution about the posterior mean, with the scale matrix times `widening`."""
    dof, mean = student.dof[0], student.means()[0]
    shape = student.covariances()[0] * (student.posterior_dof[0] * family.tied * widening / dof)
    if family.n_columns > 1 and (family.cross or family.tied > 1):
        return distributions.multivariate_t(mean, shape, dof)
    return distributions.t(dof, mean.squeeze(), np.sqrt(shape).squeeze())
