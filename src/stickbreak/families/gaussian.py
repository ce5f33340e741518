"""The Gaussian family as users state it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stickbreak.archive import stored
from stickbreak.data.survey import Survey
from stickbreak.families.base import Family
from stickbreak.families.hedged import Hedged
from stickbreak.families.normal import Normal
from stickbreak.families.normal_diagonal import DiagonalNormal, SphericalNormal
from stickbreak.families.normal_full import FullNormal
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


@stored("Gaussian")
@dataclass(frozen=True)
class Gaussian:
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
        As how many rows `mean` counts.
    dof : float, optional
        The inverse Wishart's degrees of freedom. The higher, the more alike the covariances.
    scale : float, array of shape (columns,) or (columns, columns), optional
        The inverse Wishart's scale matrix, or its diagonal.
    rounding : float or array of shape (columns,), optional
        The step to which values were rounded; 0 takes them as exact. Left out, it is read from
        the ties in each column.
    """

    covariance: str = "auto"
    mean: Any = None
    mean_precision: float | None = None
    dof: float | None = None
    scale: Any = None
    rounding: Any = None

    def bind(self, survey: Survey) -> Family:
        """The family for one table, at the start of its learning."""
        kept = survey.redundancy.kept
        structure, units, d = self._structure(survey), survey.units.select(kept), len(kept)
        if self.rounding is not None:
            step = self._per_column("rounding", survey)
            units = replace(units, floor=(step / units.spread) ** 2 / 12)
        mean = units.centre if self.mean is None else self._per_column("mean", survey)
        identity = np.eye(d) if structure.cross else np.ones(d)
        vague = structure(units, units.standardise(mean), 1e-4, 1.0, identity)
        vague = replace(vague, dof=vague.least_dof + 1)

        dof = 2 * vague.dof + 2 if self.dof is None else positive("dof", self.dof)
        if dof <= vague.least_dof:
            raise ValueError(f"dof must be above {vague.least_dof:g} for {d} columns, got {dof:g}")
        covariance = 0.2 * identity
        if self.scale is not None:
            spread = np.outer(units.spread, units.spread) if structure.cross else units.spread**2
            covariance = self._scale(survey, structure.cross) / spread / dof
        given = {"mean_precision": self.mean_precision, "dof": self.dof, "covariance": self.scale}
        learned = tuple(name for name, value in given.items() if value is None)
        precision = 0.1 if self.mean_precision is None else self.mean_precision
        family = structure(
            units, vague.mean, positive("mean_precision", precision), dof, covariance, learned
        )
        if len(learned) < len(given):
            return family
        return Hedged(family, replace(vague, covariance=covariance * (dof / vague.dof)))

    def _structure(self, survey: Survey) -> type[Normal]:
        d = len(survey.redundancy.kept)
        if self.covariance == "auto":
            narrow = d <= _MOST_AUTO_FULL_COLUMNS and d < survey.n_distinct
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

    def _per_column(self, name: str, survey: Survey) -> Array:
        value, d = np.asarray(getattr(self, name), float), len(survey.units.centre)
        if value.shape not in {(), (d,)} or not np.isfinite(value).all():
            raise ValueError(f"{name} must be one finite number, or one for each of {d} columns")
        return np.broadcast_to(value, d)[survey.redundancy.kept]

    def _scale(self, survey: Survey, as_matrix: bool) -> Array:
        kept, d = survey.redundancy.kept, len(survey.units.centre)
        if np.ndim(self.scale) < 2:
            diagonal = self._per_column("scale", survey)
            if (diagonal <= 0).any():
                raise ValueError("scale must be positive")
            return np.diag(diagonal) if as_matrix else diagonal
        scale = np.asarray(self.scale, float)
        if not as_matrix:
            raise ValueError(f"{self.covariance} covariance takes the diagonal of scale alone")
        if scale.shape != (d, d) or not np.allclose(scale, scale.T, atol=0):
            raise ValueError(f"scale must be a symmetric {d} x {d} matrix")
        if np.linalg.eigvalsh(scale)[0] <= 0:
            raise ValueError("scale must be positive definite")
        return scale[np.ix_(kept, kept)]
