"""Groups that differ in how they share counts out among a few cells.

    chances_k ~ Dirichlet(strength * shares), for each set of cells
    counts    ~ Multinomial(chances_k)

The statistics are the number of rows, the log multinomial coefficients, and the cells.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.archive import require
from stickbreak.families.base import Family
from stickbreak.families.blocks import Blocks
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_gamma
from stickbreak.numerics.learning import climbed, log_normal
from stickbreak.numerics.special import digamma, gammaln


@dataclass(frozen=True, eq=False)
class Cells(Family):
    """Dirichlet-multinomial sets of cells, side by side."""

    sizes: Array
    """The number of cells in each set."""
    shares: Array
    strengths: Array
    learned: bool

    def check(self) -> None:
        if self.sizes.dtype.kind != "i" or (self.sizes < 1).any():
            raise ValueError("a set of cells is empty")
        require(self.shares, int(self.sizes.sum()), positive=True)
        require(self.strengths, len(self.sizes), positive=True)

    @property
    def width(self) -> int:
        return 2 + len(self.shares)

    @property
    def n_parameters(self) -> int:
        return len(self.shares) - len(self.sizes)

    @cached_property
    def starts(self) -> Array:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def prior(self) -> Array:
        return np.asarray(self.strengths.repeat(self.sizes) * self.shares)

    def totals(self, cells: Array) -> Array:
        """The sum over each set, along the last axis."""
        return np.add.reduceat(cells, self.starts, axis=-1)

    def _per_cell(self, totals: Array) -> Array:
        return totals.repeat(self.sizes, axis=-1)

    def _log_betas(self, stats: Array) -> Array:
        """The log evidence of each set, (components, sets), without the coefficients."""
        cells = np.concatenate((stats[:, 2:], np.zeros((1, len(self.shares))))) + self.prior
        betas = self.totals(gammaln(cells)) - gammaln(self.totals(cells))
        return np.asarray(betas[:-1] - betas[-1])

    def log_evidence(self, stats: Array) -> Array:
        return np.asarray(self._log_betas(stats).sum(axis=1) + stats[:, 1])

    def _components(self, log_chances: Array) -> Array:
        components = np.empty((len(log_chances), self.width))
        components[:, 0], components[:, 1], components[:, 2:] = 0.0, 1.0, log_chances
        return components

    def expect(self, stats: Array) -> Array:
        cells = stats[:, 2:] + self.prior
        return self._components(digamma(cells) - self._per_cell(digamma(self.totals(cells))))

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        logs = log_gamma(stats[:, 2:] + self.prior, rng)
        return self._components(logs - self._per_cell(np.logaddexp.reduceat(logs, self.starts, 1)))

    def chances(self, stats: Array) -> Array:
        """The posterior mean of each cell's chance."""
        cells = stats[:, 2:] + self.prior
        return np.asarray(cells / self._per_cell(self.totals(cells)))

    @property
    def learns(self) -> bool:
        return self.learned

    def _log_hyperpriors(self) -> Array:
        return log_normal(self.strengths / np.sqrt(self.sizes), 1.0)

    def log_hyperprior(self) -> float:
        return float(self._log_hyperpriors().sum()) if self.learned else 0.0

    def learn(self, stats: Array) -> Self:
        def height_at(strengths: Array) -> Array:
            family = replace(self, strengths=strengths)
            return np.asarray(family._log_betas(stats).sum(axis=0) + family._log_hyperpriors())

        if not self.learned:
            return self
        return replace(
            self, strengths=climbed(height_at, self.strengths, height_at(self.strengths))
        )

    def loosened(self) -> Self:
        most = 5.0 * np.sqrt(self.sizes)
        return replace(self, strengths=np.minimum(self.strengths, most)) if self.learned else self

    def plain(self) -> Self:
        return replace(self.loosened(), learned=False)

    def cell_counts(self, rows: Array) -> Any:
        """(rows, cells), dense or sparse."""
        return self.matrix(self.expand(rows))[2:].T

    def collapse(self, rows: Array, power: float) -> Blocks:
        counts = sparse.csr_array(self.cell_counts(rows))
        sets = sparse.eye_array(len(self.sizes), format="csr")[
            np.arange(len(self.sizes)).repeat(self.sizes)
        ]
        signs = np.repeat([1, -1], [len(self.shares), len(self.sizes)])
        prior = np.append(self.prior, self.totals(self.prior))
        return Blocks.of_cells(sparse.hstack((counts, counts @ sets)), prior, signs)
