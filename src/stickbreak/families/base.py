"""What the engines need of a family."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.products import collect, project


class Family(ABC):
    """A likelihood for one group together with its prior, the base measure. Immutable.

    `stats` is always (components, `width`): additive sufficient statistics, the count first.
    `components` is whatever `expect` makes of them, one component to a row.
    """

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of statistics of one component."""

    @property
    @abstractmethod
    def n_columns(self) -> int:
        """The number of values in a row."""

    @abstractmethod
    def expand(self, rows: Array) -> Array:
        """Each row's statistics, (width, rows)."""

    def log_likelihood(self, components: Array, terms: Array) -> Array:
        """(components, rows), in a new array."""
        return project(components, terms)

    def accumulate(self, shares: Array, terms: Array) -> Array:
        """The statistics of rows that belong to the components by `shares` (components, rows)."""
        return collect(shares, terms)

    @abstractmethod
    def log_evidence(self, stats: Array) -> Array:
        """The log marginal likelihood of each component's rows."""

    @abstractmethod
    def expect(self, stats: Array) -> Array:
        """Components whose log-likelihood is the expected one under their posterior."""

    @abstractmethod
    def predictive(self, stats: Array) -> "Predictive":
        """The posterior predictive distribution of each component."""

    @abstractmethod
    def views(self, rows: Array) -> list[Array]:
        """The rows as points (rows, axes) in spaces where groups may be round, the best first."""

    def learn(self, stats: Array) -> Self:
        """A family whose `height` is no lower."""
        return self

    def log_hyperprior(self) -> float:
        """The log density of the learned hyperparameters, up to a constant."""
        return 0.0

    def height(self, stats: Array) -> float:
        """This family's part of the bound."""
        return float(self.log_evidence(stats).sum()) + self.log_hyperprior()

    def loosened(self) -> Self:
        """This family with less faith in what it has learned, to propose moves under."""
        return self


class Predictive(ABC):
    """The distribution of a new row in each of several components."""

    @abstractmethod
    def log_density(self, rows: Array) -> Array:
        """(components, rows), per unit of the user's columns."""

    @abstractmethod
    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        """`n` rows from one component."""

    @abstractmethod
    def parameters(self) -> dict[str, Array]:
        """Posterior estimates by name, in the user's units, with components on the first axis."""
