"""Sequences in files or on the workers of a cluster, in blocks that each hold whole ones."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.data.series import Answers, Result, Series
from stickbreak.data.stored import Loaded, Stored
from stickbreak.numerics.arrays import Array

_KEPT_NUMBERS = 4_000_000  # in all the short pieces that are kept, to save reading a block twice


@dataclass(frozen=True, eq=False)
class StoredSeries(Series):
    """Each block of the stored `rows` is a `Series` in memory, so they cannot be read as rows."""

    def _map(self, function: Callable[[Series], Result]) -> Iterator[Result]:
        powers = dict.fromkeys(range(len(self.rows.values.lengths)), self.power)
        return self.rows.values.map(lambda block, power: function(block.at_power(power)), powers)

    def each(
        self,
        function: Callable[[Series], Result],
        join: Callable[[Iterable[Result]], Result] | None = None,
    ) -> Iterator[Result]:
        def visit(block: Series) -> list[Result]:
            return list(block.each(function)) if join is None else [join(block.each(function))]

        return chain.from_iterable(self._map(visit))

    def fill(self, out: Array, answers: Answers) -> Array:
        shape, dtype = out.shape[1:], out.dtype
        found = self._map(lambda block: block.fill(np.empty((len(block), *shape), dtype), answers))
        for span, part in zip(self.rows.values.spans, found, strict=True):
            out[span] = part
        return out

    def read(self, index: Array) -> tuple[Array, Array]:
        stored = self.rows.values
        stored.check_size(len(index))
        parts = np.split(index, np.searchsorted(index, [span.start for span in stored.spans[1:]]))
        wanted = {b: part - stored.spans[b].start for b, part in enumerate(parts) if len(part)}
        values, weights = zip(*stored.map(Series.read, wanted), strict=True)
        return np.concatenate(values), np.concatenate(weights)

    def lagged(self, order: int, fallback: Array) -> Self:
        width = self.rows.values.width + order * len(fallback)
        blocks = self.rows.values.converted(lambda block, _: block.lagged(order, fallback), width)
        return replace(self, rows=replace(self.rows, values=blocks))


def series_of(rows: Rows, lengths: Any = None, send: bool = False) -> Series:
    """`Series.of` for rows that may be stored. With `send`, any cluster takes those in memory.

    A sequence goes whole to the block in which it begins. If that leaves one block, it is held.
    """
    series = Series.of(rows, lengths)
    source = rows.sent() if send and len(series.runs()) > 1 else rows
    if not source.stored:
        return series
    ends = np.flatnonzero(series.starts)
    cuts = np.unique(ends[np.searchsorted(ends, np.cumsum([0, *source.values.lengths]))])
    if len(cuts) == 2:
        return replace(series, rows=rows.held())
    source.values.check_size(int(np.diff(cuts).max()))
    spans = [slice(*pair) for pair in pairwise(cuts.tolist())]
    firsts = {b: (span.start, np.flatnonzero(series.starts[span])) for b, span in enumerate(spans)}
    blocks = _regrouped(source.values, source.columns, spans).then(_joined, firsts)
    return StoredSeries(Rows(blocks, power=rows.power, pool=rows.pool), series.starts)


def _regrouped(stored: Stored, columns: Array | None, spans: list[slice]) -> Stored:
    """With a block for each of `spans`, which is a list of pieces of the present blocks."""
    width = stored.width if columns is None else len(columns)
    olds, news = (np.array([span.start for span in each]) for each in (stored.spans, spans))
    edges = np.union1d(olds, [*news, spans[-1].stop])
    sources = np.searchsorted(olds, edges[:-1], "right") - 1
    places = np.column_stack((edges[:-1], edges[1:])) - olds[sources, None]

    def cut(block: Array, place: list[int]) -> Array:
        return Rows(block, columns=columns).read(slice(*place))[0].copy()

    repeated = replace(stored, blocks=[stored.blocks[b] for b in sources])
    pieces = list(repeated.then(cut, dict(enumerate(places.tolist()))).blocks)
    if isinstance(stored, Loaded):
        for p in np.flatnonzero(np.diff(edges) * width * len(olds) <= _KEPT_NUMBERS):
            pieces[p] = cache(pieces[p])
    groups = [pieces[a:b] for a, b in pairwise([*np.searchsorted(edges, news), len(pieces)])]
    blocks = [partial(_load, group) for group in groups] if isinstance(stored, Loaded) else groups
    lengths = [span.stop - span.start for span in spans]
    return replace(stored, blocks=blocks, lengths=lengths, width=width)


def _load(loaders: list[Callable[[], Array]]) -> list[Array]:
    return [load() for load in loaders]


def _joined(pieces: list[Array], place: tuple[int, Array]) -> Series:
    values, (start, firsts) = np.concatenate(pieces), place
    return Series.of(Rows(values, start=start), np.diff(firsts, append=len(values)))
