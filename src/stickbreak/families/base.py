"""What the engines need of a family: a conjugate exponential family, seen through its statistics.

    log p(row | component) = statistics(row) . coefficients(component)

A `FamilySpec` holds what the user fixed, and binds to a `Family` once it has seen the columns. Sums
of statistics then give the evidence, the mean-field update (Ghahramani and Beal, 2001), posterior
draws and a `Predictive`. `Blocks` restates the evidence for the compiled collapsed sampler.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from stickbreak.data.columns import LARGEST, ColumnSummary
from stickbreak.families.hyperprior import Hyperparameters
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.matrices import collect, project

GRAM, SPHERE, KNOWN = 0, 1, 2
GAMMA = 2  # a sign of `Blocks`: 1, and the next term, whose sign is 0, is its exposure


@dataclass(frozen=True)
class Block:
    """A run of dense Gaussian statistics. With a cluster's sums added to `prior`, its evidence is

        GRAM     table[size] - exponent * log determinant of the packed matrix
        SPHERE   table[size] - exponent * log(square - |sums|^2 / count), from [count, sums, square]
        KNOWN    table[size] + sum of sums^2 / (2 * precision), from [count, sums, squares], where
                 `prior` holds each sum's prior precision

    where `size` counts the cluster's rows and exponent = tied * (dof + power * size) / 2.
    """

    kind: int
    width: int
    table: Array
    dof: float = 0.0
    tied: int = 1
    sampled: Hyperparameters | None = None
    """Those of a GRAM block, if the collapsed sampler may step them between its sweeps."""


@dataclass(frozen=True, eq=False)
class Blocks:
    """What `Family.collapse` returns: each row's statistics, and the prior that they add to.

    Make one with `of_counts` or `of_gamma`, and put several side by side with `join`. Leave out
    the power, and any term of the evidence that is the same for all partitions.
    """

    dense: Array
    counts: Any
    blocks: list[Block] = field(default_factory=list)
    prior: Array = field(default_factory=lambda: np.zeros(0))
    floor: Array = field(default_factory=lambda: np.zeros(0))
    """Added to `dense` for every row."""
    count_prior: Array = field(default_factory=lambda: np.zeros(0))
    signs: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def of_dense(cls, dense: Array, blocks: list[Block], prior: Array, floor: Array) -> Self:
        return cls(dense, sparse.csr_array((len(dense), 0)), blocks, prior, floor)

    @classmethod
    def of_counts(cls, counts: Any, prior: Array, signs: Array) -> Self:
        """For a log evidence `sum(signs * lgamma(prior + sums))`, as of a beta or a Dirichlet.

        `sums` are a cluster's column sums of `counts` (rows, terms). Each sign is 1 or -1.
        """
        dense = np.zeros((counts.shape[0], 0))
        return cls(dense, sparse.csr_array(counts), count_prior=prior, signs=signs.astype(np.int64))

    @classmethod
    def of_gamma(cls, events: Array, exposures: Array, shape: Any, rate: Any) -> Self:
        """For a log evidence `sum(lgamma(a) - a * log(b))`, as of rates under a gamma prior.

        a is `shape` plus a cluster's sums of `events` (rows, columns), and b is `rate` plus those
        of `exposures`.
        """
        pairs = np.stack((events, exposures), axis=2).reshape(len(events), -1)
        prior = np.column_stack((shape, rate)).astype(float).ravel()
        return cls.of_counts(pairs, prior, np.tile([GAMMA, 0], events.shape[1]))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The product of these evidences."""
        vectors = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("prior", "floor", "count_prior", "signs")
        )
        return cls(
            np.hstack([part.dense for part in parts]),
            sparse.hstack([part.counts for part in parts], format="csr"),
            [block for part in parts for block in part.blocks],
            *vectors,
        )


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

    def accumulate(self, weights: Array, terms: Any, components: Array | None = None) -> Array:
        """The statistics of rows that belong to `components` by `weights` (components, rows).

        Those are the responsibilities, times each row's own weight.
        """
        return collect(weights, terms)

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
    def proposal_embeddings(self, rows: Array) -> list[Array]:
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

    def predictive_state(self, components: Array, stats: Array) -> Array:
        """What to keep of a draw so that `predictive` can be called on it later."""
        return stats

    def learn(self, stats: Array) -> Self:
        """A family whose `elbo_term` is no lower."""
        return self

    def resampled(self, stats: Array, rng: np.random.Generator) -> Self:
        """A Markov step on what `learn` would learn, with the components integrated out.

        A family that has none keeps, in a sampler, what it learned in a variational fit.
        """
        return self

    def stepped_to(self, state: Hyperparameters | None) -> "Family":
        """With the state of a `Block.sampled` or, for None, with those hyperparameters fixed."""
        return self.adapted(lambda family: family.stepped_to(state))

    def log_hyperprior(self) -> float:
        """The log density of the learned hyperparameters, up to a constant."""
        return 0.0

    def elbo_term(self, stats: Array) -> float:
        """This family's part of the ELBO."""
        return float(self.log_evidence(stats).sum()) + self.log_hyperprior()

    @property
    def learns(self) -> bool:
        """Whether `learn` has anything to do."""
        return False

    @property
    def rewards_purity(self) -> bool:
        """Whether its learned prior favours components that hold one category each."""
        return False

    def adapted(self, adapt: Callable[["Family"], "Family"]) -> "Family":
        """A family that wraps others, with `adapt` applied to each of them."""
        return self

    def loosened(self) -> "Family":
        """With less faith in what it has learned, to propose moves under."""
        return self.adapted(lambda family: family.loosened())

    def plain(self) -> "Family":
        """With one ordinary prior, which is fixed."""
        return self.adapted(lambda family: family.plain())

    def for_sampling(self) -> "Family":
        """With one ordinary prior, which may be `resampled`."""
        return self.adapted(lambda family: family.for_sampling())

    def unrounded(self) -> "Family":
        """With no allowance for rounding, so that its likelihood is a density."""
        return self.adapted(lambda family: family.unrounded())


@dataclass(frozen=True, eq=False)
class Parametric:
    """One column in every component: a SciPy distribution, with arguments (components, rows)."""

    distribution: Any
    arguments: tuple[Array, ...]
    means: Array
    bounds: tuple[float, ...] = (-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Tabulated:
    """One column in every component: `chances` (components, values) of a few values.

    Where they depend on the row's other cells, they are (components, rows, values).
    """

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


class FamilySpec(ABC):
    """A family with the hyperparameters that the user fixed, before it has seen any data."""

    kind: ClassVar[str]
    """What its columns hold, in a word. Columns of "numbers" may have their gaps integrated out."""

    takes_sparse: ClassVar[bool] = False

    @property
    def prunes(self) -> bool:
        """Whether constant and dependent columns may be taken from it."""
        return False

    @abstractmethod
    def bind(self, summary: ColumnSummary) -> Family:
        """The family for some columns, at the start of its learning."""

    def limits(self, width: int) -> Array:
        """(3, columns): the least and greatest value, and whether it must be whole."""
        return column_limits(width, -LARGEST, LARGEST, False)


def column_limits(width: int, least: float, most: Array | float, whole: bool) -> Array:
    """What `FamilySpec.limits` returns for `width` columns. `most` may differ between them."""
    return np.array([np.broadcast_to(value, width) for value in (least, most, whole)], float)
