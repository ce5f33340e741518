"""Passes over sequences: a family's scores go in, and statistics, paths or chances come out.

A run of sequences is one task's work. One too long for memory is filtered piece by piece,
keeping only the beliefs between pieces, and each piece is filtered again on the way back.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from stickbreak.data.rows import Tile, added
from stickbreak.families.base import Family
from stickbreak.models.sequences import strips
from stickbreak.models.sequences.durations import StagedChain
from stickbreak.models.sequences.messages import Chain
from stickbreak.models.sequences.series import Series
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import choose
from stickbreak.numerics.matrices import THIN
from stickbreak.numerics.pool import give_way
from stickbreak.numerics.simd import rows_within
from stickbreak.numerics.softmax import log_sum

Result = TypeVar("Result")
Sums = tuple[Array, Array, float]
"""Statistics, transition counts and the log normaliser."""

PIECE_NUMBERS = 4_000_000  # beliefs that a thread holds at a time
_STRETCH_ROWS = 16_384


@dataclass(frozen=True, eq=False)
class Emissions:
    """What each state emits: a mixture of the components that it owns, often of just one."""

    family: Family
    components: Array
    owners: Array
    """The state of each component, in rising order."""
    log_weights: Array
    """Of each component within its state."""
    density: Callable[[Array], Array] | None = None
    """If given, scores rows in place of `components`."""

    @cached_property
    def mixed(self) -> bool:
        return len(self.owners) > self.owners[-1] + 1

    @cached_property
    def form(self) -> Any:
        """The family's `gram_form`, if `strips` can do the work."""
        plain = self.density is None and not self.mixed and not self.log_weights.any()
        return self.family.gram_form if plain and self.family.width <= THIN else None

    @cached_property
    def strip_rows(self) -> int:
        return rows_within(strips.STRIP_NUMBERS, self.family.width + len(self.owners))

    @cached_property
    def spans(self) -> list[slice]:
        ends = np.bincount(self.owners).cumsum().tolist()
        return [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]

    def _scores(self, values: Array, terms: Any) -> Array:
        if self.density is not None:
            return np.ascontiguousarray(self.density(values))
        terms = self.family.expand(values) if terms is None else terms
        return self.family.log_likelihood(self.components, terms)

    def by_component(self, values: Array, weights: Array, terms: Any = None) -> Array:
        """(components, rows): the tempered log-likelihood plus the log weight."""
        return self._scores(values, terms) * weights + self.log_weights[:, None]

    def by_state(self, scores: Array) -> Array:
        return np.array([log_sum(scores[span]) for span in self.spans])

    def of_tile(self, tile: Tile) -> tuple[Array, Array]:
        """Scores (states, rows), and the weights that they are still to be multiplied by."""
        if not self.log_weights.any():
            return self._scores(tile.values, None), tile.weights
        return self.by_state(self.by_component(tile.values, tile.weights)), np.sign(tile.weights)


@dataclass(frozen=True, eq=False)
class Pass:
    series: Series
    emissions: Emissions
    chain: Chain

    def _on_run(self, visit: Callable[["_Run"], Result]) -> Callable[[Series], Result]:
        """A function of a run. It may go to a cluster, so it does not hold the whole series."""
        emissions, chain = self.emissions, self.chain
        return lambda run: visit(_Run(run, emissions, chain))

    def _sum(self, visit: Callable[["_Run"], Iterable[Any]]) -> Sums:
        return added(self.series.each(self._on_run(lambda run: added(visit(run))), added))

    def expected(self) -> Sums:
        return self._sum(_Run.expected)

    def drawn(self, labels: Array, rng: np.random.Generator) -> Sums:
        """Draw `labels` for a series in memory, and give their sums."""
        firsts = [run.start for run in self.series.runs()]
        seeds = dict(zip(firsts, rng.integers(2**63, size=len(firsts)), strict=True))

        def visit(run: _Run) -> Iterator[Sums]:
            first = run.series.rows.start
            return run.drawn(labels[first:], np.random.default_rng(seeds[first]))

        return self._sum(visit)

    def stats_of(self, labels: Array, rng: np.random.Generator) -> Array:
        """The statistics of a path through a series in memory."""
        whole = _Run(self.series, self.emissions, self.chain)
        return whole.stats_of(labels, slice(0, len(labels)), rng)

    def best_path(self) -> Array:
        return self.series.fill(self.series.rows.blank_labels(), self._on_run(_Run.best_path))

    def chances(self) -> Array:
        """(rows, states): the chance of each state, given the row's whole sequence."""
        out = np.empty((len(self.series), len(self.emissions.spans)))
        return self.series.fill(out, self._on_run(_Run.chances))

    def changes(self, path: Array) -> Array:
        """(rows, 2), in memory: the chance that a new state begins, and that `path` is wrong."""

        def visit(run: _Run) -> Iterator[tuple[slice, Array]]:
            return run.changes(path[run.series.rows.start - self.series.rows.start :])

        found = self.series.fill(np.empty((len(self.series), 2)), self._on_run(visit))
        found[:, 0] = np.roll(found[:, 0], 1)
        return found

    def step_logs(self) -> Array:
        """The log chance of each row given those before it."""
        return self.series.fill(np.empty(len(self.series)), self._on_run(_Run.step_logs))

    def window_logs(self, size: int) -> Array:
        """The sum of `step_logs` over every `size` rows."""

        def visit(run: _Run) -> Iterator[tuple[int, Array]]:
            for piece, logs in run.step_logs():
                first, skip = divmod(run.series.rows.start + piece.start, size)
                yield first, np.bincount((skip + np.arange(len(logs))) // size, logs)

        sums = np.zeros(-(-len(self.series) // size))
        for parts in self.series.each(self._on_run(lambda run: list(visit(run)))):
            for first, part in parts:
                sums[first : first + len(part)] += part
        return sums

    def last_beliefs(self) -> Array:
        """(phases, stages) at the last row of a series in memory."""
        for _, _, beliefs, _ in _Run(self.series, self.emissions, self.chain).forwards(False):
            last = beliefs[-1]
        return last.reshape(self.chain.least, -1)[:, : self.chain.n_states].copy()


@dataclass(frozen=True, eq=False)
class _Run:
    """A pass over whole sequences in memory. Its findings come piece by piece."""

    series: Series
    emissions: Emissions
    chain: Chain

    def _stretches(self, piece: slice) -> Iterator[tuple[tuple[Array, Array, Any], slice]]:
        """For `strips`: the values, weights and form of each, and its place in the piece."""
        for first in range(piece.start, piece.stop, _STRETCH_ROWS):
            stop = min(first + _STRETCH_ROWS, piece.stop)
            values, weights = self.series.rows.read(slice(first, stop))
            given = values, weights * self.series.power, self.emissions.form
            yield given, slice(first - piece.start, stop - piece.start)

    def _tiles(self, piece: slice) -> Iterator[Any]:
        return self.series.tiles(piece, self.emissions.family.cost, len(self.emissions.owners))

    def _starts(self, piece: slice) -> Array:
        return self.series.starts[piece.start : piece.stop + 1]

    def _scores(self, piece: slice) -> Iterator[tuple[tuple, slice]]:
        own = self.emissions
        if own.form:
            for given, place in self._stretches(piece):
                yield strips.scored(*given, own.components, own.strip_rows), place
        else:
            yield from ((own.of_tile(tile), place) for tile, place in self._tiles(piece))

    def _filter(self, piece: slice, before: Array, best: bool) -> tuple[Array, Array]:
        give_way()
        n = piece.stop - piece.start
        beliefs, logs = self.chain.table(n), np.empty(n)
        for (scores, weights), place in self._scores(piece):
            self.chain.observe(beliefs[place], scores, weights, logs[place])
        self.chain.forward(beliefs, self._starts(piece), before, logs, best)
        return beliefs, logs

    def forwards(self, best: bool) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Each piece, the beliefs before it and in it, and its steps' log chances."""
        size = max(PIECE_NUMBERS // max(self.chain.width, self.emissions.family.n_columns), 64)
        before = np.zeros(self.chain.width)
        for start in range(0, len(self.series), size):
            piece = slice(start, min(start + size, len(self.series)))
            beliefs, logs = self._filter(piece, before, best)
            yield piece, before, beliefs, logs
            before = beliefs[-1].copy()

    def _backwards(self, best: bool = False) -> Iterator[tuple[slice, Array, Array]]:
        """Each piece from the last, with its beliefs and log chances."""
        earlier = []
        for piece, before, beliefs, logs in self.forwards(best):
            if piece.stop == len(self.series):
                yield piece, beliefs, logs
            else:
                earlier.append((piece, before))
        for piece, before in reversed(earlier):
            yield piece, *self._filter(piece, before, best)

    def _smoothed(self) -> Iterator[tuple[slice, Array, Array, Array]]:
        """The same with chances in place of beliefs, and also the expected transition counts."""
        after = np.zeros(self.chain.width)
        for piece, beliefs, logs in self._backwards():
            yield piece, beliefs, logs, self.chain.smooth(beliefs, self._starts(piece), after)

    def expected(self) -> Iterator[Sums]:
        emissions, family = self.emissions, self.emissions.family
        for piece, chances, logs, counts in self._smoothed():
            stats = np.zeros((len(emissions.owners), family.width))
            for given, place in self._stretches(piece) if emissions.form else ():
                strips.gather(*given, chances[place], stats, emissions.strip_rows)
            for tile, place in () if emissions.form else self._tiles(piece):
                terms = family.expand(tile.values)
                shares = self.chain.shares(chances[place], tile.weights)
                if emissions.mixed:
                    scores = emissions.by_component(tile.values, tile.weights, terms)
                    scores -= emissions.by_state(scores)[emissions.owners]
                    shares = shares[emissions.owners] * np.exp(np.maximum(scores, -60.0))
                stats += family.accumulate(shares, terms, emissions.components)
            yield stats, counts, float(logs.sum())

    def drawn(self, labels: Array, rng: np.random.Generator) -> Iterator[Sums]:
        after = np.zeros(2, np.int64)
        for piece, beliefs, logs in self._backwards():
            uniforms = rng.random(len(logs))
            labels[piece], counts = self.chain.trace(beliefs, self._starts(piece), after, uniforms)
            yield self.stats_of(labels[piece], piece, rng), counts, float(logs.sum())

    def stats_of(self, labels: Array, piece: slice, rng: np.random.Generator) -> Array:
        """The statistics of a piece's path, with components within states, and any gaps, drawn."""
        emissions, family = self.emissions, self.emissions.family
        stats = np.zeros((len(emissions.owners), family.width))
        for tile, place in self._tiles(piece):
            own, values = np.zeros(len(tile.weights), np.int64), tile.values
            own[: len(tile)] = labels[place]
            if emissions.mixed:
                scores = emissions.by_component(values, tile.weights).T
                own = choose(np.where(emissions.owners == own[:, None], scores, -np.inf), rng)
            if family.fills:
                values = family.filled(values, emissions.components, own, rng)
            shares = np.zeros((len(stats), len(own)))
            shares[own, np.arange(len(own))] = tile.weights
            stats += family.accumulate(shares, family.expand(values))
        return stats

    def best_path(self) -> Iterator[tuple[slice, Array]]:
        if isinstance(self.chain, StagedChain):  # the best path of stages is not that of states
            yield from ((piece, chances.argmax(axis=1)) for piece, chances in self.chances())
            return
        after = np.zeros(2, np.int64)
        for piece, beliefs, _ in self._backwards(best=True):
            yield piece, self.chain.trace(beliefs, self._starts(piece), after)[0]

    def chances(self) -> Iterator[tuple[slice, Array]]:
        for piece, chances, _, _ in self._smoothed():
            yield piece, self.chain.by_state(chances)

    def changes(self, path: Array) -> Iterator[tuple[slice, Array]]:
        after = np.zeros(self.chain.width)
        for piece, beliefs, _ in self._backwards():
            chances, changes = self.chain.changes(beliefs, self._starts(piece), after)
            doubts = 1 - chances[np.arange(len(chances)), path[piece]]
            yield piece, np.column_stack((changes, doubts))

    def step_logs(self) -> Iterator[tuple[slice, Array]]:
        for piece, _, _, logs in self.forwards(False):
            yield piece, logs
