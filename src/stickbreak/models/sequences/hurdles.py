"""A column with a pile at one value, such as 0, read as a hurdle model."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.columns import Column, terms_of
from stickbreak.models.sequences.ranked_columns import FilteredColumn, RankedColumn
from stickbreak.models.sequences.segment_evidence import LAG, SECOND_LAG
from stickbreak.models.sequences.signals import Signals, least_gap
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, serializable

Amounts = Column | RankedColumn | FilteredColumn


@serializable("hurdle column")
@dataclass(frozen=True, eq=False)
class HurdleColumn:
    """Whether a row is off the pile is one binary column, and its amount is then another."""

    pile: float
    step: float
    """Over which a row with no amount counts as spread, in a density."""
    binary: Column
    """Its centre is the share of rows off the pile."""
    amounts: Amounts | None
    """None if they are all alike."""
    spells: bool = True
    """Whether rows may follow those before. A few spells off the pile are segments instead."""

    @classmethod
    def of(cls, y: Array, pile: float, frequencies: Array, amounts: Amounts | None) -> Self:
        share = float(np.mean(off := y[~np.isnan(y)] != pile))
        binary = Column(0.0, frequencies, share, math.sqrt(share * (1 - share)), 1.0, 0.0)
        spells = bool(np.count_nonzero(np.diff(off)) >= heuristics.LEAST_CROSSINGS)
        return cls(pile, least_gap(y), binary, amounts, spells)

    def check(self) -> None:
        require(self.pile)
        require([self.step, self.binary.centre, 1 - self.binary.centre], 3, positive=True)
        if not isinstance(self.amounts, Amounts | None):
            raise ValueError("the amounts of a hurdle are not a column")

    @property
    def least(self) -> float:
        return self.amounts.least if self.amounts else 0.0

    @property
    def frequencies(self) -> Array:
        return np.append(self.binary.frequencies, self.amounts.frequencies if self.amounts else [])

    @property
    def priors(self) -> list[list[float]]:
        binary = [*self.binary.priors[0][:-1], self.binary.centre]
        if not self.spells:
            binary[LAG] = binary[SECOND_LAG] = 1e9
        return [*(self.amounts.priors if self.amounts else []), binary]

    @property
    def cost(self) -> float:
        return self.binary.cost + (self.amounts.cost if self.amounts else 0.0)

    def refitted(self, y: Array, signals: Signals) -> Self:
        amounts, rest = self.amounts, off_pile(y, self.pile)
        if amounts:
            amounts = amounts.refitted(rest, signals)
        elif least_gap(rest):
            amounts = RankedColumn.of(rest, signals, np.zeros(0))
        return self.of(y, self.pile, self.binary.frequencies, amounts)

    def terms(self, y: Array, steps: Array) -> Array:
        """As `Column.terms`: of the amounts, and then of the binary column, which has no spikes."""
        rest, waves = self.binary.parted(indicator(y, self.pile), steps)
        found = [self.amounts.terms(off_pile(y, self.pile), steps)[0]] if self.amounts else []
        return np.array([*found, terms_of(rest, waves, steps)])

    def log_jacobian(self, y: Array, weights: Array, signals: Signals) -> float:
        """A row that the binary column leaves out counts as the toss of a coin."""
        seen, rest = np.count_nonzero(~np.isnan(y)), off_pile(y, self.pile)
        found = (weights[-1].sum() - seen) * math.log(2)
        found -= len(self.binary.frequencies) * math.log(len(y))
        if self.amounts:
            found += self.amounts.log_jacobian(rest, weights[0], signals)
            seen -= np.count_nonzero(~np.isnan(rest))
        return float(found - seen * math.log(self.step))


def indicator(y: Array, pile: float) -> Array:
    """1 off the pile, and 0 on it. Gaps stay."""
    return np.where(np.isnan(y), np.nan, y != pile)


def off_pile(y: Array, pile: float) -> Array:
    return np.where(y == pile, np.nan, y)
