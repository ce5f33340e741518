"""Choosing the power on the likelihood, without labels.

Where groups are not Gaussian, the plain posterior cuts them into more pieces the more rows it
sees. A power below one makes the rows count for less (Miller and Dunson's coarsened posterior).
Real groups outlast a halving of the power and pieces do not, so the choice walks down by halves.
"""

import logging
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import entr

from stickbreak.inference.pieces import join_pieces
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.prediction import Predictor
from stickbreak.inference.search import Search

log = logging.getLogger(__name__)

_STEADY = 0.03  # nats of label entropy: merging 4% of the rows in pairs loses this much
_PACKED = 0.2  # nats of doubt per row
_MOST_UNSTEADY_ROWS = 1500  # what all the rows count for at most, if no power gives steady clusters


def _cautious_power(n: float) -> float:
    """For `n` rows that are no mixture of the family. Empirical: see docs/method.md."""
    return min(1.0, (15 / n) ** (1 / 3))


@dataclass(frozen=True, eq=False)
class Rung:
    """The optimum at one power, and what its clusters are like."""

    search: Search
    posterior: Posterior
    entropy: float
    whole: bool
    """Whether nearly every cluster is a single component."""
    packed: bool
    """Whether many clusters touch, with only valleys between them. Less power would blur those."""

    @classmethod
    def at(cls, search: Search, posterior: Posterior) -> Self:
        rows = search.rows
        peaks = join_pieces(posterior, rows, few=0)
        in_pieces = posterior.counts[peaks != np.arange(len(peaks))].sum() / posterior.counts.sum()
        if in_pieces:
            peaks = join_pieces(posterior, rows)
        sizes = np.bincount(Predictor.of(posterior, peaks).labels(rows), rows.weights)
        entropy = float(entr(sizes / sizes.sum()).sum())
        packed = posterior.doubt > _PACKED and entropy > math.log(8)
        return cls(search, posterior, entropy, bool(in_pieces <= 0.02), packed)

    @property
    def power(self) -> float:
        return self.search.rows.power

    def lowered(self, power: float) -> Self:
        log.info("trying power %.3g", power)
        search = Search(self.search.rows.at_power(power), self.search.rng)
        return self.at(search, search.roughly(self.posterior.scaled(power / self.power)))


def choose_power(top: Rung) -> tuple[Rung, float]:
    """The rung to keep, and the highest power that its rows would bear if they are a sample."""
    rung, power = _walk_down(top)
    if top.packed and top.entropy - rung.entropy > (_STEADY if top.whole else 5 * _STEADY):
        return top, 1.0 if top.whole else top.power
    return rung, power


def _walk_down(top: Rung) -> tuple[Rung, float]:
    n = top.search.rows.count
    cautious = _cautious_power(n)
    least = min(cautious, _MOST_UNSTEADY_ROWS / n)
    rung, unbroken = top, True
    while rung.power > least:
        below = rung.lowered(least if rung.power < 2.5 * least else rung.power / 2)
        steady = abs(rung.entropy - below.entropy) < _STEADY
        if steady and rung.whole and len(below.posterior) >= 0.97 * len(rung.posterior):
            return rung, 1.0 if unbroken and top.whole else rung.power
        # Clusters that only lose pieces and specks are followed down to the cautious power.
        if steady and rung.power <= cautious:
            return rung, cautious if unbroken else rung.power
        rung, unbroken = below, unbroken and steady
    return rung, rung.power
