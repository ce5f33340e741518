"""The finest parts of a segmentation, by which any state can be split further.

A model's leaves are cut into short pieces. The pieces of a leaf are sorted into `PARTS` atoms by
their mean along one direction. Rows are kept as runs of one atom, so a long series takes little
room.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from stickbreak.models.sequences.base import segments_of
from stickbreak.models.sequences.pieces import Labelling, changes_at, doubts_of
from stickbreak.models.sequences.signals import Components
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, require_indices, serializable

PARTS = 16
_PIECES = 128  # about, in the fitted rows
_FEWEST = 3  # rows in a piece
_NEGLIGIBLE = 1e-5


@serializable("sparse chances")
@dataclass(frozen=True, eq=False)
class Chances:
    """A chance for each row, kept where it is not negligible."""

    rows: Array
    values: Array

    @classmethod
    def of(cls, chances: Array) -> Self:
        rows = np.flatnonzero(chances > _NEGLIGIBLE)
        return cls(rows, chances[rows])

    def check(self) -> None:
        require(self.values, len(self.rows))
        require_indices(np.diff(self.rows, prepend=-1), 2**62, least=1)

    def between(self, first: int, stop: int) -> "Chances":
        own = slice(*np.searchsorted(self.rows, [first, stop]))
        return Chances(self.rows[own] - first, self.values[own])

    def dense(self, first: int, stop: int) -> Array:
        found, own = np.zeros(stop - first), self.between(first, stop)
        found[own.rows] = own.values
        return found


@serializable("runs of atoms")
@dataclass(frozen=True, eq=False)
class Runs:
    """A labelling of rows. Each sequence begins a run."""

    lengths: Array
    """Of the sequences."""
    starts: Array
    atoms: Array
    chances: Chances
    """Of a change."""
    doubts: Chances
    """Of another state than the default level gives."""

    @classmethod
    def joined(cls, parts: Iterable[tuple[int, slice, "Runs"]], lengths: Array) -> Self:
        """Each part has the row at which its kept rows go, and which of its rows those are."""
        found = []
        for at, kept, runs in parts:
            first, stop = np.searchsorted(runs.starts, [kept.start + 1, kept.stop]) - [1, 0]
            own = [at + np.maximum(runs.starts[first:stop] - kept.start, 0), runs.atoms[first:stop]]
            for each in runs.chances, runs.doubts:
                inside = each.between(kept.start, kept.stop)
                own += [at + inside.rows, inside.values]
            found.append(own)
        starts, atoms, *rest = map(np.concatenate, zip(*found, strict=True))
        return cls(lengths, starts, atoms, Chances(*rest[:2]), Chances(*rest[2:]))

    def check(self) -> None:
        require_indices(self.lengths, 2**62, len(self.lengths), least=1)
        edges = np.append(self.starts, n := self.lengths.sum())
        require_indices(np.diff(edges), n + 1, len(self.atoms), least=1)
        require_indices(np.r_[self.starts[0] * n, self.chances.rows, self.doubts.rows], n)

    def sizes(self, count: int) -> Array:
        return np.bincount(self.atoms, np.diff(self.starts, append=self.lengths.sum()), count)

    def labels(self, states: Array, first: int = 0, stop: int | None = None) -> Array:
        """`states` has that of each atom."""
        edges = np.append(self.starts, n := self.lengths.sum())
        return np.asarray(states[self.atoms].repeat(np.diff(edges.clip(first, stop or n))))

    def segments(self, states: Array) -> dict[str, Array]:
        edges = np.append(self.starts, self.lengths.sum())
        counts = np.diff(np.searchsorted(edges, self.lengths.cumsum()), prepend=0)
        found = segments_of(states[self.atoms], counts)
        return found | {"start": edges[found["start"]], "stop": edges[found["stop"]]}

    def changes(self, segments: dict[str, Array]) -> dict[str, Array]:
        bounds = np.append(0, self.lengths.cumsum())
        points = np.setdiff1d(segments["start"], bounds)
        return {
            "row": points,
            **changes_at(points, bounds, self.chances.rows, self.chances.values)._asdict(),
        }


@serializable("atoms")
@dataclass(frozen=True, eq=False)
class Atoms:
    rows: int
    """In a piece. The last of a run takes those left over."""
    centre: Array
    direction: Array
    thresholds: Array
    """(leaves, PARTS - 1)"""

    @classmethod
    def of(cls, values: Array, leaves: Array, lengths: Array, count: int) -> Self:
        leading = Components.of(values, 1)
        direction = (leading.rotation[:, 0] if leading.rotation.size else 1.0) / leading.scale
        rows, thresholds = max(len(values) // _PIECES, _FEWEST), np.zeros((count, PARTS - 1))
        blank = cls(rows, leading.centre, direction, thresholds)
        starts, scores = blank._pieces(values, leaves, lengths)
        for leaf in np.unique(leaves[starts]).tolist():
            thresholds[leaf] = np.quantile(
                scores[leaves[starts] == leaf], np.arange(1, PARTS) / PARTS
            )
        return blank

    def check(self) -> None:
        require(self.direction, len(self.centre))
        require(self.thresholds, len(self.thresholds), PARTS - 1)
        require_indices([self.rows], 2**62, least=1)

    @property
    def leaves(self) -> Array:
        """That of each atom."""
        return np.arange(len(self.thresholds)).repeat(PARTS)

    def _pieces(self, values: Array, leaves: Array, lengths: Array) -> tuple[Array, Array]:
        runs = segments_of(leaves, lengths)
        counts = np.maximum((runs["stop"] - runs["start"]) // self.rows, 1)
        starts = (runs["start"] - self.rows * (counts.cumsum() - counts)).repeat(counts)
        starts += self.rows * np.arange(len(starts))
        scores = np.clip(np.nan_to_num(values - self.centre) @ self.direction, -1e4, 1e4)
        return starts, np.add.reduceat(scores, starts) / np.diff(starts, append=len(leaves))

    def _of_pieces(self, values: Array, leaves: Array, lengths: Array) -> tuple[Array, Array]:
        starts, scores = self._pieces(values, leaves, lengths)
        own = leaves[starts].astype(int)
        return starts, PARTS * own + (scores[:, None] > self.thresholds[own]).sum(axis=1)

    def label(self, values: Array, leaves: Array, lengths: Array) -> Array:
        starts, atoms = self._of_pieces(values, leaves, lengths)
        return atoms.repeat(np.diff(starts, append=len(leaves)))

    def runs(self, values: Array, found: Labelling, lengths: Array, states: Array) -> Runs:
        """`states` has the default state of each leaf."""
        doubts = found.doubts
        if doubts is None:
            doubts = doubts_of(states[found.leaves], found.chances, np.append(0, lengths.cumsum()))
        pieces = self._of_pieces(values, found.leaves, lengths)
        return Runs(lengths, *pieces, Chances.of(found.chances), Chances.of(doubts))

    def moments(self, values: Array, atoms: Array) -> Array:
        """(3, atoms, columns): the count of values, their mean, and their variance."""
        found = np.zeros((3, count := len(self.leaves), values.shape[1]))
        for j, column in enumerate(values.T):
            own, seen = atoms[~np.isnan(column)], column[~np.isnan(column)]
            sizes = np.bincount(own, minlength=count)
            means = np.bincount(own, seen, count) / np.maximum(sizes, 1)
            errors = np.bincount(own, np.square(seen - means[own]), count)
            found[:, :, j] = sizes, means, errors / np.maximum(sizes, 1)
        return found

    @staticmethod
    def described(moments: Array, states: Array, count: int) -> tuple[Array, Array]:
        """The means and the standard deviations of the states."""
        sizes, means, variances = moments

        def pooled(values: Array) -> Array:
            sums, totals = np.zeros((2, count, sizes.shape[1]))
            np.add.at(sums, states, np.where(sizes > 0, sizes * values, 0.0))
            np.add.at(totals, states, sizes)
            return np.asarray(sums / np.where(totals > 0, totals, np.nan))

        centres = pooled(means)
        return centres, np.sqrt(pooled(variances + np.square(means - centres[states])))
