"""A family's evidence in the few forms that the compiled collapsed sampler knows.

A *block* covers a run of the dense statistics. With a cluster's sums added to `prior`:

    GRAM     table[size] - exponent * log determinant of the packed matrix
    SPHERE   table[size] - exponent * log(square - |sums|^2 / count), from [count, sums, square]
    KNOWN    table[size] + sum of sums^2 / (2 * precision), from [count, sums, squares], where
             `prior` holds each sum's prior precision

where `size` counts the cluster's rows and exponent = tied * (dof + power * size) / 2.
A *cell* is one sparse statistic, with evidence `sign * lgamma(prior + sum)`. Sign `GAMMA` also
subtracts `(prior + sum) * log` of the next cell, which has sign 0 and counts rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.numerics.arrays import Array

GRAM, SPHERE, KNOWN = 0, 1, 2
GAMMA = 2


@dataclass(frozen=True)
class Block:
    kind: int
    width: int
    table: Array
    dof: float = 0.0
    tied: int = 1


@dataclass(frozen=True, eq=False)
class Blocks:
    """Rows as statistics, not yet multiplied by the power, with the prior that they add to."""

    dense: Array
    cells: Any
    """Sparse, (rows, cells)."""
    blocks: list[Block] = field(default_factory=list)
    prior: Array = field(default_factory=lambda: np.zeros(0))
    floor: Array = field(default_factory=lambda: np.zeros(0))
    """Added to `dense` for every row."""
    cell_prior: Array = field(default_factory=lambda: np.zeros(0))
    signs: Array = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def of_dense(cls, dense: Array, blocks: list[Block], prior: Array, floor: Array) -> Self:
        return cls(dense, sparse.csr_array((len(dense), 0)), blocks, prior, floor)

    @classmethod
    def of_cells(cls, cells: Any, prior: Array, signs: Array) -> Self:
        dense = np.zeros((cells.shape[0], 0))
        return cls(dense, sparse.csr_array(cells), cell_prior=prior, signs=signs.astype(np.int64))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        vectors = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("prior", "floor", "cell_prior", "signs")
        )
        return cls(
            np.hstack([part.dense for part in parts]),
            sparse.hstack([part.cells for part in parts], format="csr"),
            [block for part in parts for block in part.blocks],
            *vectors,
        )
