"""Monotone warps of single columns, and the range that each column's values stay in.

A warp is piecewise linear, and goes on straight past its last knots. So it takes any number, it is
inverted by swapping its knots, and its slope is the Jacobian.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.devices import beside, namespace
from stickbreak.persistence.archive import require, require_indices, serializable


def _along(values: Any, knots: Array, images: Array) -> tuple[Any, Any]:
    """The broken line through (`knots`, `images`) at `values`, and its slope there."""
    xp, slopes = namespace(values), np.diff(images) / np.diff(knots)
    piece = xp.searchsorted(beside(knots[1:-1], values), flat := xp.reshape(values, (-1,)))
    start, image, slope = (xp.take(beside(a, values), piece) for a in (knots, images, slopes))
    return xp.reshape(image + slope * (flat - start), values.shape), slope


@serializable("warps")
@dataclass(frozen=True, eq=False)
class Warps:
    """From the user's columns to latent ones, and back."""

    columns: Array
    """Those that are warped. The others are their own latent columns."""
    knots: Array
    images: Array
    """Both (warped columns, knots), rising."""
    bounds: Array
    """(2, all columns): the least and the greatest possible value."""
    steps: Array
    """To what each column was rounded, or 0."""
    whole: Array
    spikes: Array
    """A value below this is the least possible one: the column is censored there."""

    def check(self) -> None:
        require(self.bounds.clip(-1, 1), 2, d := len(self.steps))
        require(self.steps, d)
        require(self.spikes.clip(-1, 1), len(self.whole.reshape(d)))
        require_indices(self.columns, d, len(self.knots))
        for values in self.knots, self.images:
            require(np.diff(values), len(self.columns), self.knots.shape[1] - 1, positive=True)

    @cached_property
    def _places(self) -> dict[int, int]:
        return {column: place for place, column in enumerate(self.columns.tolist())}

    def forward(self, column: int, values: Any) -> tuple[Any, Any]:
        """The latent values of one column, and the warp's slopes, flat."""
        if (place := self._places.get(column)) is None:
            return values, 1.0
        return _along(values, self.knots[place], self.images[place])

    def backward(self, column: int, latent: Array) -> Array:
        if (place := self._places.get(column)) is None:
            return latent
        return np.asarray(_along(latent, self.images[place], self.knots[place])[0])

    def latent(self, rows: Any) -> tuple[Any, Any]:
        """The warped rows, and the log Jacobian of the cells that each has."""
        if not len(self.columns):
            return rows, 0.0
        xp, logs = namespace(rows), 0.0
        rows = xp.asarray(rows, dtype=xp.float64, copy=True)
        for column in self._places:
            rows[:, column], slopes = self.forward(column, rows[:, column])
            logs = logs + xp.where(xp.isnan(rows[:, column]), 0.0, xp.log(slopes))
        return rows, logs

    def in_range(self, column: int, latent: Array) -> Array:
        """The user's values for latent ones, before any rounding."""
        values, (least, most) = self.backward(column, latent), self.bounds[:, column]
        return np.where(values < self.spikes[column], least, values.clip(least, most))

    def observed(self, column: int, latent: Array) -> Array:
        values = self.in_range(column, latent)
        return np.round(values) if self.whole[column] else values

    def dequantised(self, rows: Array, rng: np.random.Generator) -> Array:
        """With each value moved at random among those that it may have been rounded from."""
        least, spiked = self.bounds[0], rows < self.spikes
        reach = np.subtract(self.spikes, least, out=self.steps / 2, where=self.spikes > -np.inf)
        return rows + np.where(spiked, reach, self.steps / 2) * rng.uniform(-1, 1, rows.shape)
