"""Which family models which column of a table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.data.columns import ColumnSummary, Extent, Redundancy
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema
from stickbreak.families.base import Family, FamilySpec
from stickbreak.families.binomial import Bernoulli, Binomial
from stickbreak.families.categorical import Categorical
from stickbreak.families.dirichlet_multinomial import Multinomial
from stickbreak.families.missing import WithMissing
from stickbreak.families.one_hot import OneHot, exclusive_runs
from stickbreak.families.product import Joint
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, serializable

Groups = list[tuple[FamilySpec, list[int]]]


@serializable("design")
@dataclass(frozen=True, eq=False)
class Design:
    """The way from a table's matrix to the columns that the model's family sees, and back."""

    schema: Schema
    numbers: Array
    """The columns of the first Gaussian family, redundant ones included."""
    redundancy: Redundancy
    others: Array
    kinds: Array
    """For each column in `used`, what it holds."""
    limits: Array
    unused: dict[int, str]

    @classmethod
    def plan(
        cls,
        declared: Groups,
        numeric: FamilySpec,
        schema: Schema,
        rows: Rows,
        names: list[Any],
        rng: np.random.Generator,
    ) -> tuple[Self, Family]:
        """Give the columns that were not `declared` a family, and bind all the families.

        Those that hold numbers get `numeric`.
        """
        extent, unused = Extent.of(rows), dict(schema.skipped)
        empty = np.flatnonzero(extent.low > extent.high).tolist()
        unused |= {j: "empty" for j in empty if j not in unused}
        groups = [(family, [j for j in own if j not in unused]) for family, own in declared]
        taken = unused.keys() | {j for _, own in groups for j in own}
        free = np.array([j for j in range(len(names)) if j not in taken], int)
        groups += _by_content(free, numeric, schema, extent, sparse.issparse(rows.values))
        groups = [(family, own) for family, own in groups if own]
        groups.sort(key=lambda group: group[0].kind != "numbers")
        if not groups:
            why = ", ".join(f"{names[j]!r} is {why}" for j, why in list(unused.items())[:5])
            raise ValueError(f"no column can be modelled: {why}")
        varies = extent.high > extent.low
        if len(groups) > 1 and groups[0][0].prunes and not varies[groups[0][1]].any():
            unused |= dict.fromkeys(groups.pop(0)[1], "constant")
        for family, own in groups:
            if sparse.issparse(rows.values) and not family.takes_sparse:
                raise ValueError(f"{family!r} does not take sparse input: make it dense")
            places = np.array(own)
            limits = family.limits(len(own))
            extent.select(places).require(rows.select(places), [names[j] for j in own], limits)

        whole = ColumnSummary.of(rows, extent, schema.levels(len(names)), rng)
        groups = [split for group in groups for split in _one_hot_apart(*group, whole, taken)]
        others = np.array([j for _, own in groups for j in own], int)
        parts, kinds, limits_of_parts = [], [], []
        numbers = np.array(groups[0][1] if groups[0][0].kind == "numbers" else [], int)
        redundancy, others = Redundancy.none(len(numbers)), others[len(numbers) :]
        for place, (family, own) in enumerate(groups):
            summary = whole.select(np.array(own))
            if place == 0 and family.prunes:
                sample, ranges = summary.sample, summary.extent.high - summary.extent.low
                redundancy = Redundancy.find(rows.select(numbers), sample, summary.units, ranges)
                summary = summary.select(redundancy.kept) if len(redundancy.dropped) else summary
                summary = replace(summary, others=whole.select(others) if len(others) else None)
            part = family.bind(summary)
            integrates = hasattr(part, "gaps") and summary.extent.has_missing.any()
            parts.append(WithMissing(part) if integrates else part)
            kinds += [family.kind] * summary.width
            limits_of_parts.append(family.limits(summary.width))
        unused |= {int(numbers[j]): why for j, why in redundancy.reasons().items()}
        limits, unused = np.hstack(limits_of_parts), dict(sorted(unused.items()))
        design = cls(schema, numbers, redundancy, others, np.array(kinds), limits, unused)
        return design, parts[0] if len(parts) == 1 else Joint(tuple(parts))

    @cached_property
    def used(self) -> Array:
        """The columns that the family sees, in its order."""
        return np.concatenate((self.numbers[self.redundancy.kept], self.others))

    @property
    def width(self) -> int:
        return len(self.used) + len(self.unused)

    @property
    def takes_sparse(self) -> bool:
        return set(self.kinds) <= {Bernoulli.kind, Binomial.kind, Multinomial.kind}

    def thinned(self, rows: Rows) -> Rows:
        """Wide rows that are mostly zeros as a sparse matrix, which is faster."""
        values = rows.values
        if not self.takes_sparse or not isinstance(values, np.ndarray) or len(self.used) < 100:
            return rows
        if np.count_nonzero(values) > 0.25 * values.size or np.isnan(values.sum()):
            return rows
        return replace(rows, values=sparse.csr_array(values))

    def check(self) -> None:
        if sorted([*self.used.tolist(), *self.unused]) != list(range(self.width)):
            raise ValueError("the column numbers do not add up")
        require(self.limits, 3, len(self.used))

    def restore(self, values: Array) -> Array:
        """All the columns from the used ones. Those that cannot be told are NaN."""
        whole, kept = np.full((len(values), self.width), np.nan), len(self.redundancy.kept)
        whole[:, self.numbers] = self.redundancy.restore(values[:, :kept])
        whole[:, self.others] = values[:, kept:]
        return whole


def _one_hot_apart(
    family: FamilySpec, columns: list[int], whole: ColumnSummary, declared: set[int]
) -> Groups:
    """Undeclared flags, parted into those that spell out categories and the others."""
    if family.kind != "flags" or columns[0] in declared or sparse.issparse(whole.sample.values):
        return [(family, columns)]
    runs = exclusive_runs(*whole.select(np.array(columns)).read())
    spelled = [columns[j] for run in runs for j in run]
    groups = (OneHot(tuple(map(len, runs))), spelled), (family, sorted({*columns} - {*spelled}))
    return [(family, own) for family, own in groups if own]


def _by_content(
    columns: Array, numeric: FamilySpec, schema: Schema, extent: Extent, is_sparse: bool
) -> Groups:
    coded = np.isin(columns, list(schema.categories))
    binary = (extent.whole & (extent.low >= 0) & (extent.high <= 1))[columns] & ~coded
    flags = binary & (extent.high > extent.low)[columns]
    if is_sparse:
        if not extent.whole[columns].all():
            raise ValueError(
                "sparse input must hold counts, or 0 and 1: make other numbers dense, "
                "or give family=Multinomial() for fractional counts"
            )
        return [(Bernoulli() if binary.all() else Multinomial(), columns.tolist())]
    if binary.all() and flags.any():  # pictures, whose corners may be blank in every row so far
        flags = binary
    kinds = (numeric, ~coded & ~flags), (Categorical(), coded), (Bernoulli(), flags)
    return [(family, columns[chosen].tolist()) for family, chosen in kinds]
