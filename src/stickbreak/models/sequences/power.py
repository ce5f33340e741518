"""The power on the emissions: that whose states best predict held-out blocks (`held_out`).

States are fitted on a ladder of powers, each from its neighbour, for as long as the score holds.
Among fits that the blocks cannot tell apart, the plain answers go first: the top rung, then a
single state. Otherwise the power is the middle of theirs.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stickbreak.families.base import Family
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.cavi import Posterior
from stickbreak.models.sequences.held_out import HeldOut
from stickbreak.models.sequences.search import Search
from stickbreak.models.sequences.series import Series
from stickbreak.numerics.arrays import Array

log = logging.getLogger(__name__)


def chosen(
    first: Callable[[Series], Posterior], family: Family, series: Series, rng: np.random.Generator
) -> Posterior:
    """The finished search at the best power, from the `first` fit to these rows."""
    ladder = _Ladder(series, HeldOut.of(family, series), rng)
    fits, alone = ladder.fits, ladder.score(np.zeros(len(series), np.int64))
    ladder.add(heuristics.FIRST_RUNG, first(ladder.at(heuristics.FIRST_RUNG)))
    while (top := min(fits)) and _behind(ladder.scores[top], alone) < heuristics.CLEARLY_BEHIND:
        if not ladder.holds(top) and len(fits[top]) > len(fits[ladder.best]):
            break
        ladder.add(top - 1, fits[top])

    def sure(blocks: Array) -> bool:
        return bool((blocks - alone).sum() >= heuristics.SURE_GAIN)

    def untempered() -> bool:
        rivals = ladder.scores[ladder.best], alone
        plain = 0 in fits and len(fits[0]) <= len(fits[ladder.best])
        if plain and len(fits[0]) > len(fits[1]) == 1 and not sure(ladder.scores[0]):
            return False  # states so frail are chance runs of a skewed column
        return plain and all(_behind(ladder.scores[0], rival) < 1 for rival in rivals)

    def steady(rival: Array | None = None) -> bool:
        """Whether one state does as well as the `rival`, or else as the best rung."""
        rival = ladder.scores[ladder.best] if rival is None else rival
        return _behind(alone, rival) < 1 and not sure(rival)

    while len(fits[low := max(fits)]) > 1 and low < heuristics.LAST_RUNG and not untempered():
        if not (ladder.holds(low) or ladder.holds(max(low - 1, min(fits))) or steady()):
            break  # one poor rung may be the search's bad luck
        ladder.add(low + 1, fits[low])
    good = [rung for rung in fits if ladder.holds(rung) and len(fits[rung]) > 1]
    if untempered() or steady() or (good == [0] and len(fits[1]) == 1):
        found = fits[0 if untempered() else low]
    else:
        near = fits[math.ceil(middle := (min(good) + max(good)) / 2)]
        found = near if middle.is_integer() else ladder.fitted(middle, near)
    finished = Search(series.at_power(found.power), rng).finished(found)
    return found if len(found) == 1 and steady(ladder.scored(finished)) else finished


def _behind(blocks: Array, rival: Array) -> float:
    """By how many standard errors the sum of `blocks` falls short."""
    gaps = rival - blocks
    return float(gaps.sum() / (gaps.std() * math.sqrt(len(gaps)) + heuristics.LEAST_ERROR))


@dataclass(eq=False)
class _Ladder:
    series: Series
    score: HeldOut
    rng: np.random.Generator
    fits: dict[int, Posterior] = field(default_factory=dict)
    scores: dict[int, Array] = field(default_factory=dict)

    def at(self, rung: float) -> Series:
        """The rows at its power. Those of a smooth series are worth one in a stride, at most."""
        return self.series.at_power(heuristics.POWER_RATIO**rung / self.score.stride)

    def fitted(self, rung: float, near: Posterior) -> Posterior:
        log.info("trying power %.3g", (series := self.at(rung)).power)
        return Search(series, self.rng).improved(near.at_power(series.power), 0)

    def add(self, rung: int, near: Posterior) -> None:
        self.fits[rung] = fit = self.fitted(rung, near)
        self.scores[rung] = self.scored(fit)

    def scored(self, fit: Posterior) -> Array:
        return self.score(fit.over(self.series.at_power(fit.power)).best_path())

    @property
    def best(self) -> int:
        return max(self.scores, key=lambda rung: self.scores[rung].sum())

    def holds(self, rung: int) -> bool:
        return _behind(self.scores[rung], self.scores[self.best]) < heuristics.CLEARLY_BEHIND
