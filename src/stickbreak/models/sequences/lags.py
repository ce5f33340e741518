"""The family of a state and the rows that it sees, with any earlier rows that it regresses on."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from stickbreak.families.autoregression import MOST_COLUMNS, Autoregression
from stickbreak.families.base import Family
from stickbreak.families.missing import WithMissing
from stickbreak.families.niw import Normal
from stickbreak.families.product import Joint
from stickbreak.models.sequences.series import Series
from stickbreak.models.sequences.switching import can_regress, first_numbers
from stickbreak.numerics.arrays import Array


def as_series(series: Series, order: int, fallback: Array) -> Series:
    if sparse.issparse(series.rows.values):
        raise ValueError("sequence models do not take sparse input: make it dense")
    return series.lagged(order, fallback)


def prepared(
    family: Family, series: Series, order: int, rng: np.random.Generator
) -> tuple[Family, Series, Array]:
    """The family of a state, the rows that it sees, and the values that stand in for no past."""
    if not family.conjugate:
        raise ValueError("sequence models need a conjugate family")
    if not order:
        return _with_own_covariances(family), as_series(series, 0, np.zeros(0)), np.zeros(0)
    first, *others = family.parts if isinstance(family, Joint) else (family,)
    inner = first_numbers(family)
    width = (order + 1) * first.n_columns
    if width > MOST_COLUMNS:
        raise ValueError(
            f"(order + 1) times the columns of numbers can be up to {MOST_COLUMNS}, got {width}: "
            "lower the order, or reduce the columns first"
        )
    if not can_regress(family):
        raise ValueError(
            "order needs columns of numbers, fewer than there are rows, under the default "
            "Gaussian with full covariance: leave out the family, or use order=0"
        )
    series = as_series(series, order, inner.units.centre)
    unseen = np.concatenate(list(series.each(_unseen)))
    if not (n := len(series) - len(unseen)):
        raise ValueError(f"order={order} needs a sequence with more than {order} rows in a row")
    ranks = np.sort(rng.choice(n, min(n, 20_000), replace=False))  # among the rows that are seen
    skipped = np.searchsorted(unseen - np.arange(len(unseen)), ranks, "right")
    sample = series.read(ranks + skipped)[0][:, :width]
    part: Family = Autoregression.around(inner.units, order, sample)
    part = WithMissing(part) if isinstance(first, WithMissing) else part
    return Joint((part, *others)) if others else part, series, inner.units.centre


def _unseen(run: Series) -> Array:
    return run.rows.start + np.flatnonzero(run.rows.weights == 0)


def _with_own_covariances(family: Family) -> Family:
    """With weak degrees of freedom in place of learned ones.

    A few states would learn to share one covariance, and a broad state then comes out in pieces.
    """
    if not isinstance(family, Normal) or "dof" not in family.learned:
        return family.adapted(_with_own_covariances)
    learned = tuple(name for name in family.learned if name != "dof")
    return replace(family._with_dof(family.least_dof + 3), learned=learned)
