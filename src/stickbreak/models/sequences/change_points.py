"""Change points in level, slope, spread, season, autoregression and correlation, for `Segmenter`.

`readings` turns each column into the terms of a regression, and `cutting` gives the posterior.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from stickbreak.engine.tree import Tree
from stickbreak.models.sequences import heuristics, segment_evidence
from stickbreak.models.sequences.columns import Column
from stickbreak.models.sequences.correlations import PRIOR, agreement, changing_pairs, innovations
from stickbreak.models.sequences.cutting import Sequence
from stickbreak.models.sequences.hurdles import HurdleColumn
from stickbreak.models.sequences.partitions import further_cuts
from stickbreak.models.sequences.pieces import (
    Labelling,
    agglomerate,
    pooling_loss,
    tree_of_segments,
    under_restaurant,
)
from stickbreak.models.sequences.readings import Reading, Readings
from stickbreak.models.sequences.segment_evidence import WIDTH
from stickbreak.models.sequences.signals import Components, Signals, without_spikes
from stickbreak.models.sequences.switching import switching_score
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, require_indices, serializable

_MOST_MERGED = 200  # segments, the longest. The others join the state of the one that suits them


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
    columns: tuple[Reading, ...]
    span: float
    """The steps in which a slope is measured."""
    state_stats: Array
    leaf_stats: Array
    owners: Array
    """The state of each leaf."""
    pairs: Array = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """Of columns whose correlation changes. Each pair is one more column in the statistics."""
    rarity: float = 1.0
    """The prior odds of a change at a row are one to this times the rows of its sequence."""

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

    @property
    def ranked(self) -> list[bool]:
        """Whether each column is modelled by ranks or with a hurdle, and so not as Gaussian."""
        return [not isinstance(column, Column) for column in self.columns]

    def check(self) -> None:
        if not all(isinstance(column, Reading) for column in self.columns):
            raise ValueError("a column has no reading")
        require(self.rarity, positive=True)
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
            best = Readings(some, sample, span).plain(positive=not (y <= 0).any())
            columns.append(best.refitted(y, whole) if len(sample) < len(whole) else best)
        return replace(blank, columns=tuple(columns))

    def _read(self, signals: Signals) -> Array:
        """The columns themselves, as a logarithm needs, unless they are too many."""
        return self.components(signals.values) if self.components.rotation.size else signals.values

    @property
    def _priors(self) -> Array:
        return np.array([p for c in self.columns for p in c.priors] + [PRIOR] * len(self.pairs))

    @property
    def _first_terms(self) -> Array:
        """The place of each column among the terms, where a hurdle may have two."""
        return np.cumsum([0] + [len(column.priors) for column in self.columns])[:-1]

    def _sequences(self, values: Array, signals: Signals) -> list[Sequence]:
        found = []
        for own, steps in signals.sequences(values):
            terms = np.vstack([c.terms(y, steps) for c, y in zip(self.columns, own.T, strict=True)])
            if len(self.pairs):
                news = innovations(terms[self._first_terms])
                terms = np.array([*terms, *(agreement(news, pair) for pair in self.pairs)])
            found.append(Sequence(terms, (steps - steps[0]) / self.span, self._priors, self.rarity))
        return found

    def with_ranks(self, sample: Signals, whole: Signals, gaussian: bool) -> Self:
        """With ranks and hurdles where the `sample` favours them, or if none may be `gaussian`."""
        columns, pairs = [], zip(self._read(sample).T, self._read(whole).T, strict=True)
        for plain, (some, y) in zip(self.columns, pairs, strict=True):
            assert isinstance(plain, Column)
            best = Readings(some, sample, self.span).any(plain, gaussian)
            refit = best is not plain and len(sample) < len(whole)
            columns.append(best.refitted(y, whole) if refit else best)
        return replace(self, columns=tuple(columns))

    def with_correlations(self, signals: Signals) -> Self:
        """Following those that change. Its evidence is then no density of the rows."""
        if len(self.columns) == 1:
            return self
        sequences = self._sequences(self._read(signals), signals)
        pairs = changing_pairs([sequence.terms[self._first_terms] for sequence in sequences])
        return replace(self, pairs=pairs)

    def without_hurdles(self, plain: Self) -> Self:
        """With those columns as the `plain` model reads them."""
        pairs = zip(self.columns, plain.columns, strict=True)
        return replace(
            self, columns=tuple(b if isinstance(a, HurdleColumn) else a for a, b in pairs)
        )

    def without_seasons(self, signals: Signals) -> Self:
        pairs = zip(self.columns, self._read(signals).T, strict=True)
        columns = (
            Column.of(without_spikes(y), signals, c.least > 0, np.zeros(0)) for c, y in pairs
        )
        return replace(self, columns=tuple(columns))

    def _in_units(self, signals: Signals) -> tuple[list[Sequence], float]:
        """The sequences, and the log of what turns a density of their terms into one of rows."""
        sequences = self._sequences(values := self._read(signals), signals)
        weights = np.hstack([sequence.terms[:, 2] for sequence in sequences])
        own = zip(self.columns, values.T, weights, strict=True)
        return sequences, sum(column.log_jacobian(y, rows, signals) for column, y, rows in own)

    def log_evidence(self, signals: Signals) -> float:
        """Of the rows, summed over all ways to cut them. It takes no hurdles or correlations."""
        sequences, shift = self._in_units(signals)
        return shift + sum(sequence.cut().partition.log_evidence - 1 for sequence in sequences)

    def yardstick(self, signals: Signals) -> Callable[[Array], float]:
        """The `switching_score` of a path, in the same units."""
        sequences, shift = self._in_units(signals)
        rest, _, weights = np.dstack([sequence.terms for sequence in sequences]).swapaxes(0, 1)
        starts, floors = np.isin(np.arange(len(signals) + 1), signals.bounds), self._priors[:, -2]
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
        loss = under_restaurant(pooling_loss(stats, self._of_pooled))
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
