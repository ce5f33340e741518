"""Sequences in files larger than memory, which are passed over a block at a time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from stickbreak.data.out_of_core import OutOfCoreTable
from stickbreak.io.sequences import (
    Layout,
    Sequences,
    arranged,
    arranged_as_named,
    sequence_names,
    times_in,
)
from stickbreak.io.tables.large import Large
from stickbreak.io.tables.reader import match
from stickbreak.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Stream:
    """`head` has the names and the lengths of all the sequences, but only the first rows."""

    head: Sequences
    table: Large
    key: str | None
    clock: str | None
    date_format: str | None

    @property
    def signals(self) -> OutOfCoreTable:
        names = self.head.frame.columns
        return self.table.blocks.converted(lambda block, _: block.select(names), len(names))

    def blocks(self) -> Iterator[tuple[pl.Series, Sequences]]:
        """Each block's keys, and its rows."""
        blocks, head = self.table.blocks, self.head
        for span, block in zip(blocks.spans, blocks.each(lambda own, _: own), strict=True):
            frame, rows, times = pl.DataFrame(block), np.arange(span.start, span.stop), None
            keys = (
                frame[self.key].cast(pl.String)
                if self.key
                else pl.repeat("", len(rows), eager=True)
            )
            if self.clock and head.times is not None:
                times = times_in(
                    frame[self.clock], keys, self.date_format, self.table.origins.place
                )
                times = times.cast(pl.Datetime("us")) if times.dtype == pl.Date else times
            yield (
                keys,
                replace(head, frame=frame[head.frame.columns], rows=rows, times=times, held=rows),
            )


def streamed(table: Large, layout: Layout, asked: bool) -> Stream | None:
    """None unless each sequence's rows lie together and in order, as sorting needs them all.

    A time that the first rows suggest serves only if all the rows bear it out.
    """
    named = arranged_as_named(table, layout, asked)
    if named.times is None and (guessed := arranged(table, layout, asked)).times is not None:
        with suppress(ValueError):  # such as a later cell that is no date
            if stream := _in_order(guessed, table, layout):
                return stream
    return _in_order(named, table, layout)


def _in_order(head: Sequences, table: Large, layout: Layout) -> Stream | None:
    roles = {why: match(name, table.frame.columns) for name, why in head.set_aside.items()}
    key, clock = (roles.get(f"the {role} of each row", "") for role in ("sequence", "time"))
    if key is None or clock is None:
        return None
    stream, runs, last = Stream(head, table, key, clock, layout.date_format), [], None
    for keys, block in stream.blocks():
        files = table.origins.places(block.rows)[0]
        places = pl.DataFrame(
            {"file": files, "key": keys, "time": block.times if clock else block.rows}
        )
        both = places if last is None else pl.concat((last, places), how="vertical_relaxed")
        falls = both.select((pl.col("time") < pl.col("time").shift()).over("file", "key").any())
        if falls.item() or sum(places.null_count().row(0)):
            return None
        runs.append(places.select(pl.struct("file", "key").rle()).unnest("file").unnest("value"))
        last = places[-1:]
    found = pl.concat(runs).with_columns(run=pl.struct("file", "key").rle_id())
    found = found.group_by("run", "file", "key", maintain_order=True).agg(pl.sum("len")).drop("run")
    if found.select("file", "key").is_duplicated().any():
        return None
    lengths: Array = found["len"].to_numpy().astype(int)
    return replace(stream, head=replace(head, names=sequence_names(table, found), lengths=lengths))


def gathered(parts: list[Sequences]) -> Sequences:
    """The rows that were kept of each block."""
    rows, first = np.concatenate([part.rows for part in parts]), parts[0]
    times = None if first.times is None else pl.concat([pl.Series(part.times) for part in parts])
    return replace(
        first, frame=pl.concat([part.frame for part in parts]), rows=rows, times=times, held=rows
    )
