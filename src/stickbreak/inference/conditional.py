"""The distribution of one column, row by row, given the other columns."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from stickbreak.families.base import Parametric, Tabulated
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import tails


class Conditional(ABC):
    """Every method answers with one value for each row."""

    @abstractmethod
    def best(self) -> Array:
        """The mean of a number, count or angle; the most probable category or flag."""

    @abstractmethod
    def quantile(self, level: float) -> Array: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Array:
        """One value for each row."""

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """The ends of the central interval with this probability."""
        low, high = tails(level)
        return self.quantile(low), self.quantile(high)


def mix(column: Parametric | Tabulated, shares: Array) -> Conditional:
    """A column's distributions in the components, mixed by `shares` (components, rows)."""
    if isinstance(column, Parametric):
        return Spread(column, shares)
    chances = shares.T @ column.chances
    return (
        Choice(column.values, chances)
        if column.period is None
        else Turn(column.values, chances, column.period)
    )


def _pick(chances: Array, levels: Array | float) -> Array:
    """Where each line's running sum reaches its level."""
    below = chances.cumsum(axis=1) < np.reshape(levels, (-1, 1)) * chances.sum(
        axis=1, keepdims=True
    )
    return np.minimum(below.sum(axis=1), chances.shape[1] - 1)


class Spread(Conditional):
    """A number or a count."""

    def __init__(self, column: Parametric, shares: Array) -> None:
        self._column, self._shares = column, shares
        self._discrete = hasattr(column.distribution, "pmf")

    def _mixed(self, method: str, values: Any) -> Array:
        found = getattr(self._column.distribution, method)(values, *self._column.arguments)
        return np.asarray((self._shares * found).sum(axis=0))

    def mean(self) -> Array:
        return np.asarray((self._shares * self._column.means).sum(axis=0))

    def best(self) -> Array:
        return np.round(self.mean()) if self._discrete else self.mean()

    def cdf(self, values: Any) -> Array:
        return self._mixed("cdf", values)

    def pdf(self, values: Any) -> Array:
        """The density or, for a count, the probability."""
        return self._mixed("pmf" if self._discrete else "pdf", values)

    def quantile(self, level: float) -> Array:
        """By bisection, once steps of growing length have passed it."""
        centre = self.best()
        step = np.ones(1) if self._discrete else (self._shares * self._column.arguments[-1]).sum(0)
        low, high = centre - step, centre + step
        while (short := self.cdf(high) < level).any():
            high = np.where(short, 2 * high - centre, high)
        while (past := self.cdf(low) >= level).any():
            low = np.where(past, 2 * low - centre, low)
        for _ in range(int(np.log2((high - low).max())) + 1 if self._discrete else 30):
            middle = np.floor((low + high) / 2) if self._discrete else (low + high) / 2
            reached = self.cdf(middle) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.asarray(high)

    def draw(self, rng: np.random.Generator) -> Array:
        shape = self._shares.shape
        chosen = _pick(self._shares.T, rng.random(shape[1])), np.arange(shape[1])
        arguments = [
            np.broadcast_to(argument, shape)[chosen] for argument in self._column.arguments
        ]
        return np.asarray(
            self._column.distribution.rvs(*arguments, size=shape[1], random_state=rng), float
        )


class Choice(Conditional):
    """A category or a flag. `probabilities` is (rows, `values`). None is any new category."""

    def __init__(self, values: Array, probabilities: Array) -> None:
        self.values, self.probabilities = values, probabilities

    def best(self) -> Array:
        return np.asarray(self.values[self.probabilities.argmax(axis=1)])

    def quantile(self, level: float) -> Array:
        return np.asarray(self.values[_pick(self.probabilities, level)])

    def draw(self, rng: np.random.Generator) -> Array:
        return np.asarray(
            self.values[_pick(self.probabilities, rng.random(len(self.probabilities)))]
        )


class Turn(Choice):
    """An angle, on a fine grid. Quantiles count from opposite the mean, so an interval holds it."""

    def __init__(self, values: Array, probabilities: Array, period: float) -> None:
        super().__init__(values, probabilities)
        self.period = period

    def best(self) -> Array:
        pointers = self.probabilities @ np.exp(2j * np.pi * self.values / self.period)
        return np.asarray(np.angle(pointers) * self.period / (2 * np.pi))

    def quantile(self, level: float) -> Array:
        bins = len(self.values)
        places = np.round(self.best() / self.period * bins).astype(int)[:, None] + np.arange(bins)
        turned = np.take_along_axis(self.probabilities, places % bins, axis=1)
        return np.asarray(
            self.values[0] + (places[:, 0] + _pick(turned, level)) * self.period / bins
        )
