"""The default model of a mixture's numbers: Gaussian groups under a warp of each column.

    latent row, in the columns that carry clusters ~ the Gaussian of its group
    latent value, in each other column             ~ one Gaussian that all groups share
    value = warp^-1(latent value), cut off at the column's bounds, and rounded if it is whole

Each group is then a Gaussian copula. `margins.py` chooses the warps and the columns, once, before
the fit. The Jacobian and the shared columns are the same in every group, so they are in the
predictive density, but not in the statistics or the ELBO.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import stats as distributions
from scipy.special import ndtri, softmax

from stickbreak.data.columns import ColumnSummary, Extent, independent_rows
from stickbreak.data.rows import Rows
from stickbreak.families import heuristics
from stickbreak.families.base import Blocks, Family, FamilySpec, Parametric, Predictive
from stickbreak.families.gaussian import Gaussian
from stickbreak.families.margins import Margin, Margins
from stickbreak.families.missing import WithMissing
from stickbreak.families.product import Joint
from stickbreak.families.warps import Warps
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, namespace
from stickbreak.numerics.special import LOG_TAU
from stickbreak.persistence.archive import require, require_indices, serializable

_NODES = np.linspace(-4.5, 4.5, 61)  # and their chances, for means under a standard normal
_CHANCES = softmax(-0.5 * _NODES**2)


@dataclass(frozen=True)
class WarpedGaussian(FamilySpec):
    """`gaussian`, on columns that are warped where they need it."""

    gaussian: Gaussian
    shares: bool
    """Whether the columns that carry no cluster are shared by all groups."""
    flattens: bool
    """Whether, if no column carries any, each is made Gaussian whatever its shape."""

    kind = "numbers"

    def __repr__(self) -> str:
        return repr(self.gaussian)

    @property
    def prunes(self) -> bool:
        return True

    def bind(self, summary: ColumnSummary) -> Family:
        (values, weights), extent, d = summary.read(), summary.extent, summary.width
        if d > heuristics.MOST_WARPED_COLUMNS:
            return self.gaussian.bind(summary)
        n = independent_rows(values, weights)
        ends = zip(values.T, extent.low, extent.high, strict=True)
        margins = Margins([Margin(own, weights, n, *both) for own, *both in ends], weights, n)
        carry = np.ones(d, bool)
        if self.shares and d > heuristics.FEW_COLUMNS:
            carry = margins.carry_clusters(summary.indicators())
        warps = margins.warps(extent.whole, ~carry & (carry.any() or self.flattens))
        latent, (low, high) = (
            warps.latent(a)[0] for a in (values, np.stack((extent.low, extent.high)))
        )
        seen = weights @ ~np.isnan(latent) + 1e-300
        centre = weights @ np.nan_to_num(latent) / seen
        spread = np.sqrt(weights @ np.nan_to_num(latent - centre) ** 2 / seen) + 1e-150
        if carry.any():  # a rare group may lie far out in a column that shows nothing else
            reach = 1 - ndtri(0.01 / max(summary.sample.count, 100.0))
            carry |= np.maximum(high - centre, centre - low) > reach * spread
        kept = np.flatnonzero(carry | ~carry.any())
        extent = Extent(low, high, extent.whole, extent.has_missing)
        blur = np.array([own.censored_variance for own in margins.columns]) * spread**2
        modelled = ColumnSummary(Rows(latent, weights), extent, summary.levels).select(kept)
        inner = self.gaussian.bind(replace(modelled, blur=blur[kept]))
        if hasattr(inner, "gaps") and extent.has_missing[kept].any():
            inner = WithMissing(inner)
        return Copula(inner, warps, kept, np.delete(np.stack((centre, spread)), kept, axis=1))


@serializable("copula")
@dataclass(frozen=True, eq=False)
class Copula(Family):
    """Its statistics and components are those of `inner`, which models the `kept` columns."""

    inner: Family
    warps: Warps
    kept: Array
    shared: Array
    """(2, the other columns): their latent means and standard deviations."""
    jacobian: bool = True
    """Without it, the predictive density is that of the latent values."""

    def check(self) -> None:
        require_indices(self.kept, self.n_columns, self.inner.n_columns)
        require(self.shared, 2, len(self.others))
        require(self.shared[1], self.n_columns - len(self.kept), positive=True)

    @cached_property
    def others(self) -> Array:
        return np.setdiff1d(np.arange(self.n_columns), self.kept)

    @property
    def changes_rows(self) -> bool:
        return bool(len(self.warps.columns) or len(self.others))

    def modelled(self, rows: Any) -> Any:
        """The rows as `inner` sees them."""
        return self.taken(self.warps.latent(rows)[0])

    def taken(self, latent: Any) -> Any:
        if not len(self.others):
            return latent
        return namespace(latent).take(latent, beside(self.kept, latent), axis=1)

    @property
    def portable(self) -> bool:  # type: ignore[override]
        return self.inner.portable

    @property
    def width(self) -> int:
        return self.inner.width

    @property
    def n_columns(self) -> int:
        return len(self.warps.steps)

    @property
    def cost(self) -> int:
        return self.inner.cost

    @property
    def n_parameters(self) -> int:
        return self.inner.n_parameters

    @property
    def learns(self) -> bool:
        return self.inner.learns

    @property
    def fills(self) -> bool:
        return self.inner.fills

    @property
    def gram_form(self) -> tuple[Array, Array, Array, bool] | None:
        return None if self.changes_rows else self.inner.gram_form

    def expand(self, rows: Array) -> Any:
        return self.inner.expand(self.modelled(rows))

    def matrix(self, terms: Any) -> Array:
        return self.inner.matrix(terms)

    def log_likelihood(self, components: Array, terms: Any) -> Array:
        return self.inner.log_likelihood(components, terms)

    def accumulate(self, weights: Array, terms: Any, components: Array | None = None) -> Array:
        return self.inner.accumulate(weights, terms, components)

    def log_evidence(self, stats: Array) -> Array:
        return self.inner.log_evidence(stats)

    def expect(self, stats: Array) -> Array:
        return self.inner.expect(stats)

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        return self.inner.draw(stats, rng)

    def redraw(
        self, components: Array, stats: Array, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        inner, components = self.inner.redraw(components, stats, rng)
        return replace(self, inner=inner), components

    def proposal_embeddings(self, rows: Array) -> list[Array]:
        return self.inner.proposal_embeddings(self.modelled(rows))

    def filled(
        self, rows: Array, components: Array, labels: Array, rng: np.random.Generator | None = None
    ) -> Array:
        latent, rows = self.inner.filled(self.modelled(rows), components, labels, rng), rows.copy()
        for column, own in zip(self.kept.tolist(), latent.T, strict=True):
            gaps = np.isnan(rows[:, column])
            rows[gaps, column] = self.warps.backward(column, own[gaps])
        return rows

    def for_gaps(self, stats: Array) -> tuple[Family, Array]:
        inner, stats = self.inner.for_gaps(stats)
        return replace(self, inner=inner), stats

    def collapse(self, rows: Array, power: float) -> Blocks | None:
        return self.inner.collapse(self.modelled(rows), power)

    def learn(self, stats: Array) -> Self:
        return replace(self, inner=self.inner.learn(stats))

    def resampled(self, stats: Array, rng: np.random.Generator) -> Self:
        return replace(self, inner=self.inner.resampled(stats, rng))

    def log_hyperprior(self) -> float:
        return self.inner.log_hyperprior()

    def adapted(self, adapt: Callable[[Family], Family]) -> Self:
        return replace(self, inner=adapt(self.inner))

    def predictive(self, stats: Array) -> Predictive:
        return _Observed(self, self.inner.predictive(stats), len(stats))


def copula_of(family: Family) -> Copula | None:
    """It models the first columns, if there is one."""
    if isinstance(family, Joint):
        return copula_of(family.parts[0])
    return family if isinstance(family, Copula) else None


def first_part(family: Family, change: Callable[[Any], Family]) -> Family:
    """With `change` made to the family of the first columns."""
    if isinstance(family, Joint):
        return Joint((first_part(family.parts[0], change), *family.parts[1:]))
    return change(family)


def latent_family(family: Family) -> Family:
    return first_part(family, lambda own: own.inner if isinstance(own, Copula) else own)


def latent_rows(family: Family, rows: Rows) -> Rows:
    """The rows of `latent_family`, in memory."""
    if (copula := copula_of(family)) is None or not copula.changes_rows:
        return rows
    values, d = rows.read(slice(None))[0], copula.n_columns
    values = np.hstack((copula.modelled(values[:, :d]), values[:, d:]))
    return replace(rows, values=values, columns=None)


def observed_family(family: Family, latent: Family) -> Family:
    """`family`, with all that its `latent_family` has learned since."""
    if (copula := copula_of(family)) is None:
        return latent
    return first_part(latent, lambda inner: replace(copula, inner=inner))


@dataclass(frozen=True, eq=False)
class _Observed(Predictive):
    family: Copula
    inner: Predictive
    count: int

    def log_density(self, rows: Array) -> Array:
        family, xp = self.family, namespace(rows)
        latent, logs = family.warps.latent(rows)
        scores = self.inner.log_density(family.taken(latent))
        if not family.changes_rows:
            return scores
        logs = logs if family.jacobian else 0.0
        if len(family.others):
            cells = xp.take(latent, beside(family.others, rows), axis=1)
            centre, spread = (beside(own, rows) for own in family.shared)
            each = -0.5 * (((cells - centre) / spread) ** 2 + LOG_TAU) - xp.log(spread)
            logs = logs + xp.sum(xp.where(xp.isnan(cells), 0.0, each), axis=1)
        return scores + logs

    def _with_shared(self, own: Array, shared: Array) -> Array:
        values = np.empty((len(own), self.family.n_columns))
        values[:, self.family.kept], values[:, self.family.others] = own, shared
        return values

    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        own, (centre, spread) = self.inner.sample(component, n, rng), self.family.shared
        latent = self._with_shared(own, rng.normal(centre, spread, (n, len(centre))))
        return np.column_stack([self.family.warps.observed(*both) for both in enumerate(latent.T)])

    def column(self, rows: Array, column: int) -> Parametric:
        family, warps = self.family, self.family.warps
        if column in family.kept:
            latent = self.inner.column(family.modelled(rows), family.kept.tolist().index(column))
            assert isinstance(latent, Parametric)
        else:
            own = family.shared[:, family.others.tolist().index(column)]
            centre, spread = (np.full((self.count, 1), value) for value in own)
            latent = Parametric(distributions.norm, (centre, spread), centre)
        means = latent.means
        if column in warps.columns:
            nodes = (means + node * latent.arguments[-1] for node in _NODES)
            each = zip(_CHANCES, nodes, strict=True)
            means = np.asarray(sum(chance * warps.in_range(column, node) for chance, node in each))
        bounds = tuple(warps.bounds[:, column].tolist())
        kind = _Rounded if warps.whole[column] else _Unwarped
        observed = kind(latent.distribution, warps, column)
        return Parametric(observed, latent.arguments, np.clip(means, *bounds), bounds)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """The means, and the standard deviations over the latent ones."""
        warps, (centre, spread) = self.family.warps, self.family.shared
        means, inner = self._with_shared(self.inner.means(), centre), self.inner.covariances()
        assert inner is not None
        variances = np.diagonal(inner, axis1=1, axis2=2) if inner.ndim == 3 else inner
        spreads, ratios = self._with_shared(np.sqrt(variances), spread), np.ones_like(means)
        for j in warps.columns.tolist():
            values = warps.in_range(j, means[:, [j]] + spreads[:, [j]] * _NODES)
            means[:, j] = values @ _CHANCES
            ratios[:, j] = np.sqrt((values - means[:, [j]]) ** 2 @ _CHANCES) / spreads[:, j]
        return means, ratios

    def means(self) -> Array:
        return self._moments[0].copy()

    def covariances(self) -> Array:
        """With the correlations of the latent columns."""
        family, inner, ratios = self.family, self.inner.covariances(), self._moments[1]
        assert inner is not None
        if inner.ndim == 2:
            return self._with_shared(inner, family.shared[1] ** 2) * ratios**2
        latent = np.zeros((self.count, family.n_columns, family.n_columns))
        latent[:, family.kept[:, None], family.kept] = inner
        latent[:, family.others, family.others] = family.shared[1] ** 2
        return np.asarray(latent * ratios[:, None] * ratios[:, :, None])


@dataclass(frozen=True, eq=False)
class _Unwarped:
    """A column's distribution, from the SciPy distribution of its latent values."""

    latent: Any
    warps: Warps
    column: int

    def cdf(self, values: Any, *arguments: Array) -> Array:
        values, (least, most) = np.asarray(values, float), self.warps.bounds[:, self.column]
        latent = self.warps.forward(self.column, np.maximum(values, self.warps.spikes[self.column]))
        chances = self.latent.cdf(latent[0], *arguments)
        return np.where(values < least, 0.0, np.where(values >= most, 1.0, chances))

    def pdf(self, values: Any, *arguments: Array) -> Array:
        latent, slopes = self.warps.forward(self.column, values := np.asarray(values, float))
        slopes = np.reshape(slopes, values.shape if np.ndim(slopes) else ())
        return np.asarray(self.latent.pdf(latent, *arguments) * slopes)

    def rvs(self, *arguments: Array, **options: Any) -> Array:
        return self.warps.observed(self.column, self.latent.rvs(*arguments, **options))


class _Rounded(_Unwarped):
    def cdf(self, values: Any, *arguments: Array) -> Array:
        return super().cdf(np.floor(values) + 0.5, *arguments)

    def pmf(self, values: Any, *arguments: Array) -> Array:
        return self.cdf(values, *arguments) - self.cdf(np.subtract(values, 1), *arguments)
