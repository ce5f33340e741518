"""`power="auto"`: how much the rows count for, where groups do not quite fit the family.

There the plain posterior cuts groups into more pieces the more rows it sees. In few columns that is
welcome, as `valleys.py` joins the pieces into shapes. In more columns the rows are too sparse for
that, and a cautious power merges the pieces instead (the coarsened posterior of Miller and Dunson,
2019). Groups that do fit the family outlast a halving of the power, and keep the full one.
"""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stickbreak.models.mixture import heuristics, moves
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.moves import Membership
from stickbreak.models.mixture.search import Search
from stickbreak.models.mixture.valleys import Terrain, has_few_columns

log = logging.getLogger(__name__)


def is_whole(posterior: Posterior, search: Search, proof: bool = False) -> bool:
    """Whether nearly every cluster is a single component."""
    proof |= has_few_columns(posterior.family)
    pairs = Terrain.of(posterior, search.rows).unparted(proof)
    in_pieces = posterior.counts[pairs].min(axis=1).sum() / posterior.counts.sum()
    return bool(in_pieces <= heuristics.IN_PIECES)


def fits_family(found: Posterior, search: Search) -> bool:
    """Whether the components of an optimum are whole clusters that outlast half its power."""
    half = Search(search.rows.at_power(search.rows.power / 2), search.rng)
    return half.outlasts(found.scaled(0.5)) and is_whole(found, search)


@dataclass(eq=False)
class Tempering:
    """The choice between the power of `full` and the cautious one. Its rows stand for `n`."""

    full: Search
    blank: Posterior
    count: int
    n: float

    @property
    def cautious(self) -> float:
        """On the sample. It is the full power where there is no choice."""
        if has_few_columns(self.blank.family):
            return self.full.rows.power
        own = heuristics.cautious_power(self.n) * self.n / self.full.rows.count
        return min(own, self.full.rows.power)

    @cached_property
    def merged(self) -> Posterior:
        log.info("trying a lower power")
        search = Search(self.full.rows.at_power(self.cautious), self.full.rng)
        return search.explore(self.blank, self.count, crowds=False)

    def foregone(self) -> Posterior | None:
        """`merged`, if at the full power most of it would break into pieces that touch.

        That spares the search at the full power, which is the dearer one.
        """
        rows = self.full.rows
        if self.cautious == rows.power:
            return None
        if len(self.merged) == 1 or self.merged.mean_entropy > heuristics.SMOOTH:
            return None
        raised = self.merged.scaled(rows.power / self.cautious).cavi_step(rows)
        splits = moves.splits(raised, Membership.of(raised, rows), self.full.rng)
        if not (splits := [move for move in splits if move.gain > 0]):
            return None
        broken = moves.apply(raised, splits)
        halves = np.arange(len(raised) - len(splits), len(broken)).reshape(-1, 2)
        near = halves[Terrain.of(broken, rows).distances(halves) < heuristics.FAR]
        share = broken.counts[near].sum() / broken.counts.sum()
        return self.merged if share > heuristics.BREAKING else None

    def chosen(self, found: Posterior) -> tuple[Posterior, float, bool]:
        """Given the optimum at the full power: the one to keep, its power, and if it is whole."""
        power = self.full.rows.power
        if self.cautious == power or len(found) == 1:
            return found, power, is_whole(found, self.full)
        if fits_family(found, self.full):
            return found, power, True
        # With fewer rows, the line that parts two components would show a valley by chance.
        ample = found.counts.min() > heuristics.ROWS_PER_COLUMN * found.family.n_columns
        if len(self.merged) == 1 and ample and is_whole(found, self.full, proof=True):
            return found, power, False
        return self.merged, self.cautious, False
