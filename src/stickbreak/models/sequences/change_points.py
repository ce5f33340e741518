"""Change points in level, slope, spread, season, autoregression and correlation, for `Segmenter`.

Each row begins a segment with odds one to the number of rows. `segment_evidence` scores a segment,
and `partitions` sums over all ways to cut. Up to 640 rows every row is an edge. In longer sequences
the edges are a grid, which is made finer around the changes until it reaches single rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from stickbreak.engine.tree import Tree
from stickbreak.models.sequences import heuristics, segment_evidence
from stickbreak.models.sequences.correlations import PRIOR, agreement, changing_pairs, innovations
from stickbreak.models.sequences.partitions import Located, Score, even_grid, further_cuts, located
from stickbreak.models.sequences.pieces import (
    Labelling,
    agglomerate,
    pooling_loss,
    tree_of_segments,
)
from stickbreak.models.sequences.segment_evidence import LAGS, WIDTH
from stickbreak.models.sequences.signals import (
    Components,
    Signals,
    resolution,
    season,
    season_frequencies,
    variogram,
    without_spikes,
)
from stickbreak.models.sequences.switching import switching_score
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, require_indices, serializable

_EXACT_ROWS, _BLOCK_ROWS, _CELLS = 640, 8192, 256
_MOST_MERGED = 200  # segments, the longest. The others join the state of the one that suits them


@serializable("segmented column")
@dataclass(frozen=True, eq=False)
class Column:
    """How one column is read, and the prior of its segments."""

    least: float
    """If above 0, the logarithm is taken, of values no less than this."""
    frequencies: Array
    centre: float
    scale: float
    noise: float
    floor: float

    @classmethod
    def of(cls, y: Array, signals: Signals, logged: bool, frequencies: Array) -> Self:
        """`y` is the column of `signals`, without spikes."""
        blank = cls(float(np.nanmin(y)) / 100 if logged else 0.0, frequencies, 0.0, 1.0, 1.0, 0.0)
        parts = np.split(y, signals.bounds[1:-1]), np.split(signals.steps, signals.bounds[1:-1])
        rest, waves = np.hstack([blank.parted(*own) for own in zip(*parts, strict=True)])
        if not len(rest := rest[~np.isnan(rest)]):
            return blank
        scale = math.sqrt(rest.var() + waves.var()) or 1.0
        near, far = (variogram(rest / scale, lag) for lag in (1, np.clip(len(rest) // 20, 2, 8)))
        smooth = max(1 - 1.3 * near / far, 0.0) if far else 0.0
        rounding = resolution(blank.warped(y)) / scale
        # A run of the commonest value, such as 0, should gain no more than its chance explains.
        pile = min(np.unique(y[~np.isnan(y)], return_counts=True)[1].max() / len(rest), 0.9)
        ties = max(rounding**2 / heuristics.ROUNDING, near * pile**2 / (1 - pile**2))
        floor = heuristics.SLIGHT**2 * smooth + ties + 1e-8
        return replace(
            blank, centre=float(rest.mean()), scale=scale, noise=near + floor, floor=floor
        )

    def check(self) -> None:
        require(self.frequencies, len(self.frequencies), positive=True)
        require([self.scale, self.noise, self.floor + 1.0], 3, positive=True)

    @property
    def prior(self) -> list[float]:
        precisions = [self.noise / width for width in heuristics.WIDTHS]
        return [*precisions, heuristics.NOISE_DOF, self.noise, self.floor]

    def warped(self, y: Array) -> Array:
        return np.log(np.maximum(y, self.least)) if self.least else y

    def parted(self, y: Array, steps: Array) -> Array:
        """(2, rows): one sequence less its season, and the season, both standardised."""
        y = np.clip((self.warped(y) - self.centre) / self.scale, -1e150, 1e150)
        waves = season(y, steps, self.frequencies)
        return np.array([y - waves, waves])

    def terms(self, y: Array, steps: Array) -> Array:
        """(3, rows): those two, and the weight of each row. A gap repeats the last value seen."""
        rest, waves = self.parted(y, steps)
        rest = without_spikes(rest).clip(-1e4, 1e4)
        weights, seen = np.zeros(len(y)), np.flatnonzero(~np.isnan(rest))
        if len(seen):
            weights[seen], gaps = 1.0, np.diff(steps[seen])
            usual = np.median(gaps) if len(gaps) else 0.0
            for late in np.flatnonzero(gaps > heuristics.LONG_GAP * (usual or np.inf)):
                weights[seen[late + 1 : late + 1 + LAGS]] = 0.0
            rest = rest[seen[np.maximum(np.cumsum(~np.isnan(rest)) - 1, 0)]]
        return np.array([np.nan_to_num(rest), waves.clip(-1e4, 1e4), weights])

    def log_jacobian(self, y: Array, weights: Array) -> float:
        """From standard units to those of `y`, less the cost of the season and of rows left out."""
        seen = y[~np.isnan(y)]
        slopes = len(seen) * math.log(self.scale) + self.warped(seen).sum() * bool(self.least)
        left_out = (len(seen) - weights.sum()) * (
            0.5 * math.log(self.noise) + heuristics.SPIKE_COST
        )
        return float(-slopes - left_out - len(self.frequencies) * math.log(len(y)))


class Sequence(NamedTuple):
    """One sequence, ready to be cut."""

    terms: Array
    """(columns, 3, rows), as `Column.terms` has them."""
    times: Array
    priors: Array

    def sums(self, grid: Array) -> Array:
        return segment_evidence.running_sums(self.terms, self.times, grid)

    def scorer(self, grid: Array) -> Score:
        sums, least = self.sums(grid), min(heuristics.LEAST_ROWS, grid[-1] - grid[0])

        def score(firsts: Array, stops: Array) -> Array:
            found = segment_evidence.of_spans(sums, self.priors, firsts, stops)
            return np.where(grid[stops] - grid[firsts, None] < least, -np.inf, found)

        return score

    def cut(self) -> Located:
        n = len(self.times)

        def log_odds(grid: Array) -> Array:
            return np.full(len(grid), -math.log(n))

        grid = even_grid(n, _EXACT_ROWS if n <= _EXACT_ROWS else _CELLS)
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


class _Pieces(NamedTuple):
    """The segments of all the sequences, and those with further cuts."""

    starts: Array
    stats: Array
    cuts: Array
    gains: Array
    finer_stats: Array
    chances: Array


@serializable("change point model")
@dataclass(frozen=True, eq=False, repr=False)
class ChangePointModel:
    """Segments that each have a level, slope, spread, season and autoregression."""

    components: Components
    columns: tuple[Column, ...]
    span: float
    """The steps in which a slope is measured."""
    state_stats: Array
    leaf_stats: Array
    owners: Array
    """The state of each leaf."""
    pairs: Array = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """Of columns whose correlation changes. Each pair is one more column in the statistics."""

    def __repr__(self) -> str:
        return f"ChangePointModel(periods={self.periods}, logged={self.logged})"

    @property
    def periods(self) -> list[float | None]:
        """The steps in the main season of each column, if it has one."""
        return [
            round(1 / float(c.frequencies[0]), 2) if len(c.frequencies) else None
            for c in self.columns
        ]

    @property
    def logged(self) -> list[bool]:
        """Whether each column is modelled by its logarithm."""
        return [column.least > 0 for column in self.columns]

    def check(self) -> None:
        require_indices(self.pairs, len(self.columns), len(self.pairs), 2)
        require(self.state_stats, len(self.state_stats), len(self._priors), 2, WIDTH)
        require(self.leaf_stats, len(self.owners), len(self._priors), 2, WIDTH)
        require_indices(self.owners, len(self.state_stats))
        if len(self.columns) != len(self.components) or not self.span > 0:
            raise ValueError("the columns do not match their components")

    @classmethod
    def planned(cls, sample: Signals, whole: Signals) -> Self:
        """With no states yet. Logarithms and seasons are chosen by the evidence of the `sample`."""
        components, nothing = Components.of(whole.values, heuristics.MOST_SIGNALS), np.zeros(0)
        span = max(float(np.ptp(steps)) for _, steps in whole.sequences()) + 1
        blank, columns = cls(components, (), span, nothing, nothing, nothing), []
        for some, y in zip(blank._read(sample).T, blank._read(whole).T, strict=True):
            rivals = _readings(without_spikes(some), sample, positive=not (y <= 0).any())
            if len(rivals) > 1:
                rivals.sort(key=partial(blank._merit, some, sample), reverse=True)
            best = rivals[0]
            if len(sample) < len(whole):
                best = Column.of(without_spikes(y), whole, best.least > 0, best.frequencies)
            columns.append(best)
        return replace(blank, columns=tuple(columns))

    def _merit(self, y: Array, signals: Signals, column: Column) -> float:
        alone = replace(self, columns=(column,))
        changed = bool(column.least) + bool(len(column.frequencies))
        return alone._log_evidence(y[:, None], signals) - heuristics.TRANSFORM_ODDS * changed

    def _read(self, signals: Signals) -> Array:
        """The columns themselves, as a logarithm needs, unless they are too many."""
        return self.components(signals.values) if self.components.rotation.size else signals.values

    @property
    def _priors(self) -> Array:
        return np.array([column.prior for column in self.columns] + [PRIOR] * len(self.pairs))

    def _sequences(self, values: Array, signals: Signals) -> list[Sequence]:
        found = []
        for own, steps in replace(signals, values=values).sequences():
            terms = np.array([c.terms(y, steps) for c, y in zip(self.columns, own.T, strict=True)])
            if len(self.pairs):
                news = innovations(terms)
                terms = np.array([*terms, *(agreement(news, pair) for pair in self.pairs)])
            found.append(Sequence(terms, (steps - steps[0]) / self.span, self._priors))
        return found

    def blunted(self) -> Self:
        """Blind to changes that lie within the usual spread of the columns."""
        floor = heuristics.CHANCE_FLOOR
        columns = (replace(own, noise=own.noise + floor, floor=floor) for own in self.columns)
        return replace(self, columns=tuple(columns))

    def with_correlations(self, signals: Signals) -> Self:
        """Following those that change. Its evidence is then no density of the rows."""
        if len(self.columns) == 1:
            return self
        sequences = self._sequences(self._read(signals), signals)
        return replace(self, pairs=changing_pairs([sequence.terms for sequence in sequences]))

    def _log_evidence(self, values: Array, signals: Signals) -> float:
        sequences = self._sequences(values, signals)
        weights = np.hstack([sequence.terms[:, 2] for sequence in sequences])
        found = sum(map(Column.log_jacobian, self.columns, values.T, weights))
        return found + sum(sequence.cut().partition.log_evidence - 1 for sequence in sequences)

    def log_evidence(self, signals: Signals) -> float:
        """Of the rows in their own units, summed over all ways to cut them."""
        return self._log_evidence(self._read(signals), signals)

    def yardstick(self, signals: Signals) -> Callable[[Array], float]:
        """The `switching_score` of a path, in the same units, with no season taken out."""
        values, starts = self._read(signals), np.isin(np.arange(len(signals) + 1), signals.bounds)
        columns = tuple(
            Column.of(without_spikes(y), signals, column.least > 0, np.zeros(0))
            for column, y in zip(self.columns, values.T, strict=True)
        )
        sequences = replace(self, columns=columns)._sequences(values, signals)
        rest, _, weights = np.dstack([sequence.terms for sequence in sequences]).swapaxes(0, 1)
        shift = sum(map(Column.log_jacobian, columns, values.T, weights))
        floors = np.array([column.floor for column in columns])
        return lambda path: shift + switching_score(rest, weights, floors, starts, path)

    def _pieces(self, signals: Signals) -> _Pieces:
        found, sequences = [], self._sequences(self._read(signals), signals)
        for first, sequence in zip(signals.bounds, sequences, strict=False):
            cut = sequence.cut()
            count = math.ceil(heuristics.FURTHER_CUTS * len(sequence.times) / len(signals))
            cuts, gains = further_cuts(cut.score, cut.partition.edges, count)
            stats = sequence.stats(cut.rows), sequence.stats(np.union1d(cut.rows, cut.grid[cuts]))
            own = first + cut.rows[:-1], stats[0], first + cut.grid[cuts], gains, stats[1]
            found.append((*own, cut.chances))
        return _Pieces(*map(np.concatenate, zip(*found, strict=True)))

    def _of_pooled(self, stats: Array) -> Array:
        return np.asarray(segment_evidence.of_pooled(stats, self._priors).sum(axis=1))

    def _suits(self, stats: Array, groups: Array) -> Array:
        """(segments, groups): the log predictive density of each segment in each group."""
        return np.column_stack([self._of_pooled(stats + own) for own in groups]) - self._of_pooled(
            groups
        )

    def fitted(self, signals: Signals) -> tuple[Self, Tree, Labelling]:
        pieces, n = self._pieces(signals), len(signals)
        sizes = np.diff(pieces.starts, append=n)
        chosen = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_MERGED])
        starts, stats = pieces.starts[chosen], pieces.stats[chosen]
        follows = (chosen[:, None] + 1 == chosen) & ~np.isin(starts, signals.bounds)
        loss = pooling_loss(stats, self._of_pooled)
        merged = agglomerate(loss, follows | follows.T, heuristics.STATE_ODDS)
        kept = np.isin(np.searchsorted(pieces.starts, pieces.cuts, "right") - 1, chosen)
        tree, firsts = tree_of_segments(merged, starts, pieces.cuts[kept], pieces.gains[kept])
        state_stats = np.zeros((merged[0].max() + 1, *stats.shape[1:]))
        np.add.at(state_stats, merged[0], stats)
        own = np.searchsorted(finer := np.union1d(pieces.starts, pieces.cuts), firsts)
        owners = merged[0][np.searchsorted(starts, firsts, "right") - 1]
        model = replace(
            self, state_stats=state_stats, leaf_stats=pieces.finer_stats[own], owners=owners
        )
        leaves = model._leaves(pieces)
        leaves[own] = np.arange(len(own))
        return model, tree, Labelling(leaves.repeat(np.diff(finer, append=n)), pieces.chances)

    def _leaves(self, pieces: _Pieces) -> Array:
        states = self._suits(pieces.stats, self.state_stats).argmax(axis=1)
        states = states[
            np.searchsorted(pieces.starts, np.union1d(pieces.starts, pieces.cuts), "right") - 1
        ]
        suits = self._suits(pieces.finer_stats, self.leaf_stats)
        return np.asarray(np.where(self.owners == states[:, None], suits, -np.inf).argmax(axis=1))

    def label(self, signals: Signals) -> Labelling:
        """New rows are cut as the fitted ones were, and each segment joins the state it suits."""
        pieces = self._pieces(signals)
        sizes = np.diff(np.union1d(pieces.starts, pieces.cuts), append=len(signals))
        return Labelling(self._leaves(pieces).repeat(sizes), pieces.chances)


def _readings(y: Array, signals: Signals, positive: bool) -> list[Column]:
    """A column as it is and, where they could help, by its logarithm and with its seasons."""
    longest = slice(*signals.bounds[signals.lengths.argmax() + np.arange(2)])
    wide = positive and not np.isnan(y).all() and np.nanmax(y) > 1.5 * np.nanmin(y)
    found = []
    for logged in range(1 + wide):
        own = np.log(y[longest]) if logged else y[longest]
        frequencies = season_frequencies(own, signals.steps[longest])
        for kept in range(1 + bool(len(frequencies))):
            found.append(
                Column.of(y, signals, bool(logged), frequencies[: kept * len(frequencies)])
            )
    return found
