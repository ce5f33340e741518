"""What the engines need of a family."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from stickbreak.families.blocks import Blocks
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.products import collect, project


class Family(ABC):
    """A likelihood for one group together with its prior, the base measure. Immutable.

    `stats` is always (components, `width`): additive sufficient statistics, the count first.
    `components` has the same shape: a row's log-likelihood is its statistics times these.
    A missing cell is NaN.
    """

    conjugate: ClassVar[bool] = True
    """Whether `log_evidence` and `expect` exist. If not, only `Gibbs` can fit it."""

    takes_sparse: ClassVar[bool] = False

    portable: ClassVar[bool] = False
    """Whether the likelihood and the predictive density take complete rows that lie on a GPU."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of statistics of one component."""

    @property
    @abstractmethod
    def n_columns(self) -> int:
        """The number of values in a row."""

    @property
    def cost(self) -> int:
        """About how many numbers a row expands into."""
        return self.width

    @property
    def n_parameters(self) -> int:
        """The free parameters of one component, for the BIC."""
        return self.n_columns

    @abstractmethod
    def expand(self, rows: Array) -> Any:
        """Each row's statistics, (width, rows), or any form that the next three methods take."""

    @property
    def gram_form(self) -> tuple[Array, Array, Array, bool] | None:
        """What `gram.expand` takes after the rows, if that is all there is to `expand`."""
        return None

    def matrix(self, terms: Any) -> Array:
        """Expanded rows as (width, rows)."""
        return terms

    def log_likelihood(self, components: Array, terms: Any) -> Array:
        """(components, rows), in a new array."""
        return project(components, terms)

    def accumulate(self, shares: Array, terms: Any, components: Array | None = None) -> Array:
        """The statistics of rows that belong to `components` by `shares` (components, rows)."""
        return collect(shares, terms)

    @abstractmethod
    def log_evidence(self, stats: Array) -> Array:
        """The log marginal likelihood of each component's rows."""

    @abstractmethod
    def expect(self, stats: Array) -> Array:
        """Components whose log-likelihood is the expected one under their posterior."""

    @abstractmethod
    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        """Components drawn from their posterior."""

    @abstractmethod
    def predictive(self, stats: Array) -> "Predictive":
        """The posterior predictive distribution of each component."""

    @abstractmethod
    def views(self, rows: Array) -> list[Array]:
        """The rows as points (rows, axes) in spaces where groups may be round, the best first."""

    @property
    def fills(self) -> bool:
        """Whether `filled` has anything to do."""
        return False

    def filled(
        self, rows: Array, components: Array, labels: Array, rng: np.random.Generator | None = None
    ) -> Array:
        """`rows` with the gaps that are not simply skipped filled in, by means or by draws."""
        return rows

    def for_gaps(self, stats: Array) -> tuple["Family", Array]:
        """A form of this family whose likelihood takes missing cells, and `stats` to match."""
        return self, stats

    def collapse(self, rows: Array, power: float) -> Blocks | None:
        """The filled rows for the collapsed sampler; None if it cannot express this family."""
        return None

    def redraw(
        self, components: Array, stats: Array, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        """A Markov step on the components, and on any hyperparameters that are sampled."""
        return self, self.draw(stats, rng)

    def keepsake(self, components: Array, stats: Array) -> Array:
        """What to keep of a draw so that `predictive` can be called on it later."""
        return stats

    def learn(self, stats: Array) -> Self:
        """A family whose `height` is no lower."""
        return self

    def log_hyperprior(self) -> float:
        """The log density of the learned hyperparameters, up to a constant."""
        return 0.0

    def height(self, stats: Array) -> float:
        """This family's part of the bound."""
        return float(self.log_evidence(stats).sum()) + self.log_hyperprior()

    @property
    def learns(self) -> bool:
        return False

    def adapted(self, adapt: Callable[["Family"], "Family"]) -> "Family":
        """A family that wraps others, with `adapt` applied to each of them."""
        return self

    def loosened(self) -> "Family":
        """With less faith in what it has learned, to propose moves under."""
        return self.adapted(lambda family: family.loosened())

    def plain(self) -> "Family":
        """With one ordinary prior, as samplers need."""
        return self.adapted(lambda family: family.plain())

    def unrounded(self) -> "Family":
        """With no allowance for rounding, so that its likelihood is a density."""
        return self.adapted(lambda family: family.unrounded())


@dataclass(frozen=True, eq=False)
class Parametric:
    """One column in every component: a SciPy distribution, with arguments (components, rows)."""

    distribution: Any
    arguments: tuple[Array, ...]
    means: Array


@dataclass(frozen=True, eq=False)
class Tabulated:
    """One column in every component: `chances` (components, values) of a few values."""

    values: Array
    chances: Array
    period: float | None = None
    """If the values are a fine grid around a circle, its length."""


class Predictive(ABC):
    """The distribution of a new row in each of several components."""

    @abstractmethod
    def log_density(self, rows: Array) -> Array:
        """(components, rows), of the cells that are there, per unit of the user's columns."""

    @abstractmethod
    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        """`n` rows from one component."""

    @abstractmethod
    def column(self, rows: Array, column: int) -> Parametric | Tabulated:
        """The distribution of one column, which is missing in `rows`, given their other cells."""

    @abstractmethod
    def means(self) -> Array:
        """(components, columns), in the user's units. NaN where a mean means nothing."""

    def covariances(self) -> Array | None:
        """Of the Gaussian columns: (components, columns, columns), or only the diagonals."""
        return None
