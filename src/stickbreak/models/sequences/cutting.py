"""The cuts of one sequence, whose columns have been read.

Each row begins a segment with odds one to the number of rows. `segment_evidence` scores a segment,
and `partitions` sums over all ways to cut. Up to 640 rows every row is an edge. In longer sequences
the edges are a grid, which is made finer around the changes until it reaches single rows.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stickbreak.models.sequences import heuristics, segment_evidence
from stickbreak.models.sequences.partitions import Located, Score, even_grid, located
from stickbreak.numerics.arrays import Array

_EXACT_ROWS, _BLOCK_ROWS, _CELLS, _ROUGH_CELLS = 640, 8192, 256, 100


class Sequence(NamedTuple):
    """One sequence, ready to be cut."""

    terms: Array
    """(columns, 3, rows), as `Column.terms` has them."""
    times: Array
    priors: Array
    rarity: float = 1.0
    """By which the odds of a change are divided."""

    def sums(self, grid: Array) -> Array:
        return segment_evidence.running_sums(self.terms, self.times, grid)

    def scorer(self, grid: Array) -> Score:
        sums, least = self.sums(grid), min(heuristics.LEAST_ROWS, grid[-1] - grid[0])

        def score(firsts: Array, stops: Array) -> Array:
            found = segment_evidence.of_spans(sums, self.priors, firsts, stops)
            return np.where(grid[stops] - grid[firsts, None] < least, -np.inf, found)

        return score

    def cut(self, rough: bool = False) -> Located:
        """If `rough`, even a short sequence is cut on a grid, as will do to choose a reading."""
        n = len(self.times)

        def log_odds(grid: Array) -> Array:
            return np.full(len(grid), -math.log(n * self.rarity))

        grid = even_grid(n, _CELLS if n > _EXACT_ROWS else _ROUGH_CELLS if rough else _EXACT_ROWS)
        if n > _BLOCK_ROWS:  # short segments would be lost in the cells of so many rows
            blocks, found = even_grid(n, -(-n // _BLOCK_ROWS)), [grid]
            for first, stop in pairwise(blocks):
                own = self._replace(
                    terms=self.terms[..., first:stop].copy(), times=self.times[first:stop]
                )
                cuts = located(own.scorer, even_grid(stop - first, _CELLS // 2), log_odds, 2).rows
                found.append(first + cuts)
            grid = np.unique(np.concatenate(found))
        return located(self.scorer, grid, log_odds, 4)

    def stats(self, rows: Array) -> Array:
        """(segments, columns, 2, WIDTH) for the segments between `rows`, with time centred."""
        sums = self.sums(rows)
        plain, lagged = np.diff(sums[:, :, 0], axis=0), sums[1:, :, 0] - sums[:-1, :, 1]
        return segment_evidence.centred(np.stack((plain, lagged * (lagged[..., :1] > 0)), axis=2))
