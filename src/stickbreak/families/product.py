"""Families side by side: within a group their columns are independent, as in latent class models.

p(row | component) = product over the parts of p(the part's columns | component)
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.families.base import Blocks, Family, FamilySpec, Parametric, Predictive, Tabulated
from stickbreak.families.gaussian import Gaussian
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.matrices import dense
from stickbreak.persistence.archive import serializable


def _spans(sizes: Iterator[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


@serializable("joint")
@dataclass(frozen=True, eq=False)
class Joint(Family):
    """Columns, statistics and components are those of the parts, one after another."""

    parts: tuple[Family, ...]

    takes_sparse = True

    @cached_property
    def columns(self) -> list[slice]:
        return _spans(part.n_columns for part in self.parts)

    @cached_property
    def spans(self) -> list[slice]:
        return _spans(part.width for part in self.parts)

    @cached_property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def n_columns(self) -> int:
        return sum(part.n_columns for part in self.parts)

    @property
    def cost(self) -> int:
        return sum(part.cost for part in self.parts)

    @property
    def n_parameters(self) -> int:
        return sum(part.n_parameters for part in self.parts)

    @property
    def conjugate(self) -> bool:  # type: ignore[override]
        return all(part.conjugate for part in self.parts)

    @property
    def learns(self) -> bool:
        return any(part.learns for part in self.parts)

    @property
    def rewards_purity(self) -> bool:
        return any(part.rewards_purity for part in self.parts)

    def cut(self, rows: Array) -> list[Array]:
        """Each part's columns, in a form that it takes."""
        return [
            rows[:, columns]
            if part.takes_sparse and sparse.issparse(rows)
            else np.ascontiguousarray(dense(rows[:, columns]))
            for part, columns in zip(self.parts, self.columns, strict=True)
        ]

    def _split(self, matrix: Array) -> list[Array]:
        """Each part's statistics or components."""
        return [np.ascontiguousarray(matrix[:, span]) for span in self.spans]

    def _each(self, *lists: list[Any]) -> Iterator[Any]:
        return zip(self.parts, *lists, strict=True)

    def expand(self, rows: Array) -> list[Any]:
        return [part.expand(own) for part, own in self._each(self.cut(rows))]

    def matrix(self, terms: list[Any]) -> Array:
        return np.vstack([part.matrix(own) for part, own in self._each(terms)])

    def log_likelihood(self, components: Array, terms: list[Any]) -> Array:
        each = self._each(self._split(components), terms)
        return _sum(part.log_likelihood(*own) for part, *own in each)

    def accumulate(
        self, weights: Array, terms: list[Any], components: Array | None = None
    ) -> Array:
        split = [None] * len(terms) if components is None else self._split(components)
        each = self._each(terms, split)
        return np.hstack([part.accumulate(weights, *own) for part, *own in each])

    def log_evidence(self, stats: Array) -> Array:
        return _sum(part.log_evidence(own) for part, own in self._each(self._split(stats)))

    def expect(self, stats: Array) -> Array:
        return np.hstack([part.expect(own) for part, own in self._each(self._split(stats))])

    def draw(self, stats: Array, rng: np.random.Generator) -> Array:
        return np.hstack([part.draw(own, rng) for part, own in self._each(self._split(stats))])

    def redraw(
        self, components: Array, stats: Array, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        each = self._each(self._split(components), self._split(stats))
        parts, drawn = zip(*(part.redraw(*own, rng) for part, *own in each), strict=True)
        return replace(self, parts=parts), np.hstack(drawn)

    def predictive_state(self, components: Array, stats: Array) -> Array:
        each = self._each(self._split(components), self._split(stats))
        return np.hstack([part.predictive_state(*own) for part, *own in each])

    def proposal_embeddings(self, rows: Array) -> list[Array]:
        spaces = [part.proposal_embeddings(own) for part, own in self._each(self.cut(rows))]
        return [np.hstack([space[which] for space in spaces]) for which in (0, -1)]

    @property
    def fills(self) -> bool:
        return any(part.fills for part in self.parts)

    def filled(
        self, rows: Array, components: Array, labels: Array, rng: np.random.Generator | None = None
    ) -> Array:
        each = self._each(self.cut(rows), self._split(components))
        return np.hstack([part.filled(*own, labels, rng) for part, *own in each])

    def for_gaps(self, stats: Array) -> tuple[Family, Array]:
        each = self._each(self._split(stats))
        parts, matched = zip(*(part.for_gaps(own) for part, own in each), strict=True)
        return Joint(parts), np.hstack(matched)

    def collapse(self, rows: Array, power: float) -> Blocks | None:
        parts = [part.collapse(own, power) for part, own in self._each(self.cut(rows))]
        return None if None in parts else Blocks.join(parts)

    def learn(self, stats: Array) -> Self:
        each = self._each(self._split(stats))
        return replace(self, parts=tuple(part.learn(own) for part, own in each))

    def resampled(self, stats: Array, rng: np.random.Generator) -> Self:
        each = self._each(self._split(stats))
        return replace(self, parts=tuple(part.resampled(own, rng) for part, own in each))

    def log_hyperprior(self) -> float:
        return sum(part.log_hyperprior() for part in self.parts)

    def adapted(self, adapt: Callable[[Family], Family]) -> Self:
        return replace(self, parts=tuple(map(adapt, self.parts)))

    def predictive(self, stats: Array) -> "JointPredictive":
        return JointPredictive(
            self, [part.predictive(own) for part, own in self._each(self._split(stats))]
        )


def _sum(arrays: Iterator[Array]) -> Array:
    total = next(arrays)
    for array in arrays:
        total += array
    return total


@dataclass(frozen=True, eq=False)
class JointPredictive(Predictive):
    family: Joint
    parts: list[Predictive]

    def log_density(self, rows: Array) -> Array:
        each = zip(self.parts, self.family.cut(rows), strict=True)
        return _sum(part.log_density(own) for part, own in each)

    def sample(self, component: int, n: int, rng: np.random.Generator) -> Array:
        return np.hstack([part.sample(component, n, rng) for part in self.parts])

    def column(self, rows: Array, column: int) -> Parametric | Tabulated:
        place = next(i for i, span in enumerate(self.family.columns) if column < span.stop)
        span = self.family.columns[place]
        return self.parts[place].column(np.ascontiguousarray(rows[:, span]), column - span.start)

    def means(self) -> Array:
        return np.hstack([part.means() for part in self.parts])

    def covariances(self) -> Array | None:
        """Those of the first part, which is the Gaussian one if there is any."""
        return self.parts[0].covariances()


@serializable("Product")
@dataclass(frozen=True)
class Product:
    """Families side by side. Within a group, columns of different families are independent.

    `families` maps a column, or a tuple of columns, to its family, by name or by place. Columns
    that are not named get a family as with `family="auto"`, and those that hold numbers share
    the family `numbers`.

    >>> import stickbreak as sb
    >>> family = sb.Product({"visits": sb.Poisson(), ("phi", "psi"): sb.VonMises("degrees")})
    """

    families: Mapping[Any, FamilySpec] = field(default_factory=dict)
    numbers: FamilySpec = field(default_factory=Gaussian)

    def groups(self, names: list[Any]) -> list[tuple[FamilySpec, list[int]]]:
        """Each family with the places of its columns."""
        if not isinstance(self.families, Mapping):
            raise ValueError("Product takes a dict from columns to families")
        places = {place: place for place in range(len(names))} | {n: j for j, n in enumerate(names)}
        groups, taken = [], set()
        for key, family in self.families.items():
            if not isinstance(family, FamilySpec):
                raise ValueError(f"{family!r}, given for {key!r}, is not a family of one kind")
            columns = list(key) if isinstance(key, tuple | range) else [key]
            for column in columns:
                if column not in places:
                    raise ValueError(f"there is no column {column!r} for {family!r}")
                if places[column] in taken:
                    raise ValueError(f"column {column!r} is given two families")
                taken.add(places[column])
            groups.append((family, [places[column] for column in columns]))
        return groups
