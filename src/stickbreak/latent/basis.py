"""Coordinates in which a linear model's weights are independent standard normals."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stickbreak.numerics.arrays import Array

MOST_COLUMNS = 2000


@dataclass(frozen=True, eq=False)
class Basis:
    design: Array
    """Its columns are orthogonal, so that no unit or offset harms a Cholesky factor."""
    to_coefficients: Array

    @classmethod
    def of(cls, X: Array, scales: Array) -> Self:
        """For coefficients with these prior standard deviations."""
        if X.shape[1] > MOST_COLUMNS + 1:
            raise ValueError(
                f"a linear model takes up to {MOST_COLUMNS:,} columns, counting each category"
            )
        scaled = X * scales
        rotation = np.linalg.svd(np.linalg.qr(scaled, "r"))[2].T
        return cls(scaled @ rotation, scales[:, None] * rotation)

    def widened(self, factor: float) -> Self:
        return replace(
            self, design=factor * self.design, to_coefficients=factor * self.to_coefficients
        )

    def with_intercept(self, centre: Array, scale: float) -> Self:
        """For centred columns: with a first weight for the value at `centre`."""
        to_coefficients = np.pad(self.to_coefficients, ((1, 0), (1, 0)))
        to_coefficients[0] = np.append(scale, -centre @ self.to_coefficients)
        design = np.column_stack([np.full(len(self.design), scale), self.design])
        return replace(self, design=design, to_coefficients=to_coefficients)


def standardising(X: Array) -> Array:
    """One over each column's standard deviation, or zero for a constant column."""
    return np.divide(1, X.std(axis=0), out=np.zeros(X.shape[1]), where=np.ptp(X, axis=0) > 0)
