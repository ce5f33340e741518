"""The columns that have noise of their own.

Feature models take the noise to be white. Constant columns make it look fainter than it is, and a
column that is a linear function of others repeats theirs, so either would turn it into features.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stickbreak.checkpoints import offers
from stickbreak.data.redundancy import Redundancy
from stickbreak.data.rows import Rows
from stickbreak.data.units import Units
from stickbreak.inference.features.descent import squares
from stickbreak.inference.features.search import Search
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

_MOST_COLUMNS = 200  # wider rows, such as images, are taken as they are
_SAMPLE = 2000


@dataclass(frozen=True, eq=False)
class Independent:
    """Rows whose redundant columns hold only their constant part, which a base must explain."""

    values: Array
    redundancy: Redundancy

    @classmethod
    def given(cls, values: Array) -> Self:
        return cls(values, Redundancy.none(values.shape[1]))

    @classmethod
    def of(cls, values: Array, pool: Pool) -> Self:
        if values.shape[1] > _MOST_COLUMNS or np.isnan(values).any():
            return cls.given(values)
        rows, rng = Rows(values, pool=pool), np.random.default_rng(0)
        sample, low, high = rows.sample(_SAMPLE, rng), values.min(axis=0), values.max(axis=0)
        units = Units.measure(*sample.read(slice(None)), low, high)
        redundancy = Redundancy.find(rows, sample, units, high - low)
        if not redundancy.slopes.size:
            return cls(values, redundancy)
        if _is_exact(sample.values, rng, pool):
            return cls.given(values)
        values = values.copy()
        values[:, redundancy.dropped] = redundancy.intercepts
        return cls(values, redundancy)

    @property
    def width(self) -> int:
        return len(self.redundancy.kept)

    def restore(self, components: Array) -> Array:
        """The features' values in the rows as they were given."""
        own, whole = self.redundancy, components.copy()
        whole[:, own.dropped] += own.restore(components[:, own.kept], False)[:, own.dropped]
        return whole


def _is_exact(values: Array, rng: np.random.Generator, pool: Pool) -> bool:
    """Whether the rows are sums of features with no noise, which also makes columns dependent."""
    with offers():
        state = Search(restarts=2).run(values, values.shape[1], rng, pool).state
    return bool(state.error <= 1e-12 * squares(values - values.mean(axis=0)).sum())
