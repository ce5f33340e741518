"""Passes over sequences: a family's scores go in, and statistics, paths or chances come out.

A run of sequences is one thread's work. One too long for memory is filtered piece by piece,
keeping only the beliefs between pieces, and each piece is filtered again on the way back.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stickbreak.data.rows import Tile
from stickbreak.data.series import Series
from stickbreak.families.base import Family
from stickbreak.inference.prediction import log_sum
from stickbreak.messages.chain import Chain
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.labels import choose

PIECE_NUMBERS = 4_000_000  # beliefs that a thread holds at a time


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

    def _tiles(self, piece: slice) -> Iterator[Any]:
        return self.series.tiles(piece, self.emissions.family.cost, len(self.emissions.owners))

    def _starts(self, piece: slice) -> Array:
        return self.series.starts[piece.start : piece.stop + 1]

    def _filter(self, piece: slice, before: Array, best: bool) -> tuple[Array, Array]:
        n = piece.stop - piece.start
        beliefs, logs = self.chain.table(n), np.empty(n)
        for tile, place in self._tiles(piece):
            self.chain.observe(beliefs[place], *self.emissions.of_tile(tile), logs[place])
        self.chain.forward(beliefs, self._starts(piece), before, logs, best)
        return beliefs, logs

    def _forwards(self, run: slice, best: bool) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Each piece, the beliefs before it and in it, and its steps' log chances."""
        size = max(PIECE_NUMBERS // max(self.chain.width, self.emissions.family.n_columns), 64)
        before = np.zeros(self.chain.width)
        for start in range(run.start, run.stop, size):
            piece = slice(start, min(start + size, run.stop))
            beliefs, logs = self._filter(piece, before, best)
            yield piece, before, beliefs, logs
            before = beliefs[-1].copy()

    def _backwards(self, run: slice, best: bool = False) -> Iterator[tuple[slice, Array, Array]]:
        """Each piece from the last, with its beliefs and log chances."""
        earlier = []
        for piece, before, beliefs, logs in self._forwards(run, best):
            if piece.stop == run.stop:
                yield piece, beliefs, logs
            else:
                earlier.append((piece, before))
        for piece, before in reversed(earlier):
            yield piece, *self._filter(piece, before, best)

    def _summed(self, visit: Callable[[int, slice], Iterator[tuple[Any, ...]]]) -> list[Any]:
        """The sums of what `visit` yields for each run and its number, in a fixed order."""

        def add(parts: Iterator[Any]) -> list[Any]:
            return [sum(each) for each in zip(*parts, strict=True)]

        runs = list(enumerate(self.series.runs()))
        return add(self.series.rows.pool.map(lambda run: add(visit(*run)), runs))

    def expected(self, chances: Array | None = None) -> list[Any]:
        """Expected statistics and transition counts, and the log normaliser.

        Given `chances` (rows, states), it fills those in and leaves the statistics at zero.
        """
        emissions, chain, family = self.emissions, self.chain, self.emissions.family

        def visit(_: int, run: slice) -> Iterator[tuple[Array, Array, float]]:
            after = np.zeros(chain.width)
            for piece, beliefs, logs in self._backwards(run):
                counts = chain.smooth(beliefs, self._starts(piece), after)
                stats = np.zeros((len(emissions.owners), family.width))
                if chances is not None:
                    chances[piece] = beliefs[:, : chain.n_states]
                for tile, place in self._tiles(piece) if chances is None else ():
                    terms = family.expand(tile.values)
                    shares = chain.shares(beliefs[place], tile.weights)
                    if emissions.mixed:
                        scores = emissions.by_component(tile.values, tile.weights, terms)
                        scores -= emissions.by_state(scores)[emissions.owners]
                        shares = shares[emissions.owners] * np.exp(np.maximum(scores, -60.0))
                    stats += family.accumulate(shares, terms, emissions.components)
                yield stats, counts, float(logs.sum())

        return self._summed(visit)

    def drawn(self, labels: Array, rng: np.random.Generator) -> list[Any]:
        """Draw `labels`. Returns their statistics and transition counts, and the log normaliser."""
        seeds = rng.integers(2**63, size=len(self.series.runs()))

        def visit(number: int, run: slice) -> Iterator[tuple[Array, Array, float]]:
            after, own = np.zeros(2, np.int64), np.random.default_rng(seeds[number])
            for piece, beliefs, logs in self._backwards(run):
                uniforms = own.random(len(logs))
                labels[piece], counts = self.chain.trace(
                    beliefs, self._starts(piece), after, uniforms
                )
                yield self.stats_of(labels, piece, own), counts, float(logs.sum())

        return self._summed(visit)

    def stats_of(self, labels: Array, piece: slice, rng: np.random.Generator) -> Array:
        """The statistics of a path, with components within states, and any gaps, drawn."""
        emissions, family = self.emissions, self.emissions.family
        stats = np.zeros((len(emissions.owners), family.width))
        for tile, _ in self._tiles(piece):
            own, values = np.zeros(len(tile.weights), np.int64), tile.values
            own[: len(tile)] = labels[tile.span]
            if emissions.mixed:
                scores = emissions.by_component(values, tile.weights).T
                own = choose(np.where(emissions.owners == own[:, None], scores, -np.inf), rng)
            if family.fills:
                values = family.filled(values, emissions.components, own, rng)
            shares = np.zeros((len(stats), len(own)))
            shares[own, np.arange(len(own))] = tile.weights
            stats += family.accumulate(shares, family.expand(values))
        return stats

    def best_path(self) -> Array:
        labels = np.empty(len(self.series), np.int64)

        def visit(_: int, run: slice) -> Iterator[tuple[()]]:
            after = np.zeros(2, np.int64)
            for piece, beliefs, _logs in self._backwards(run, best=True):
                labels[piece] = self.chain.trace(beliefs, self._starts(piece), after)[0]
                yield ()

        self._summed(visit)
        return labels

    def step_logs(self) -> Array:
        """The log chance of each row given those before it."""
        found = np.empty(len(self.series))

        def visit(_: int, run: slice) -> Iterator[tuple[()]]:
            for piece, _before, _beliefs, logs in self._forwards(run, False):
                found[piece] = logs
                yield ()

        self._summed(visit)
        return found

    def last_beliefs(self) -> Array:
        """(phases, states) at the last row."""
        for _, _, beliefs, _ in self._forwards(self.series.runs()[-1], False):
            last = beliefs[-1]
        return last.reshape(self.chain.least, -1)[:, : self.chain.n_states].copy()
