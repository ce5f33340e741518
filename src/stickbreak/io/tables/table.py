"""A table in memory: its columns, an account of them, and the way back to its files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from stickbreak.data.phrases import printable
from stickbreak.data.schema import DATE, is_identifier
from stickbreak.data.text import MOST_BYTES, source_of
from stickbreak.io.tables.dates import looks_like_dates
from stickbreak.io.tables.reader import Block, Options, Reader, choose, find, match, summarised
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.scratch import temporary

JUDGED = 10_000  # rows that tell whether a column is an identifier
_LEADING = 30  # columns among which it is looked for


@dataclass(frozen=True, eq=False)
class Origins:
    """Rows in runs of successive lines of one file. A row of Parquet has no line."""

    files: Sequence[str] = ()
    runs: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Each run's first `row`, its `file`, and the `line` of that row."""
    identifier: pl.Series | None = None
    shifted: bool = False
    """Whether a row's number alone does not give its line."""

    def places(self, rows: Array) -> tuple[pl.Series, pl.Series]:
        """The number of the file and the line of each of these rows."""
        runs = self.runs[np.searchsorted(self.runs["row"].to_numpy(), rows, side="right") - 1]
        return runs["file"], runs["line"] + (pl.Series(rows) - runs["row"])

    def place(self, row: int) -> str:
        """For a message."""
        if self.runs.is_empty():
            return f"row {row}"
        (file,), (line,) = self.places(np.array([row]))
        where = f" of {self.files[file]}" * (len(self.files) > 1)
        return f"row {row}" if line is None else f"line {line}{where}"

    def joined(self, table: pl.DataFrame, identifier: pl.Series | None = None) -> pl.DataFrame:
        """`table`, whose `row` counts the input's rows, with `file`, `line` and the identifier."""
        rows, added = table["row"].to_numpy().astype(np.int64), []
        if len(self.files) > 1 or self.shifted:
            files, lines = self.places(rows)
            added += [pl.Series("file", self.files)[files]] * (len(self.files) > 1)
            added += [lines] * self.shifted
        if self.identifier is not None:
            identifier = self.identifier[rows]
        added += [] if identifier is None else [identifier]
        for column in added:
            while column.name in table:
                column = column.alias(f"input {column.name}")
            table = table.with_columns(column)
        return table


def runs_of(lines: Array) -> Array:
    """The first row, the first line and the length of each run of successive `lines`."""
    starts = np.flatnonzero(np.diff(lines, prepend=-2) != 1)
    return np.c_[starts, lines[starts], np.diff(starts, append=len(lines))]


def origins_of(
    reader: Reader, blocks: Sequence[tuple[int, Array]], whole: pl.DataFrame | None = None
) -> Origins:
    """From the file and the `runs_of` each block."""
    runs = np.concatenate([np.c_[np.full(len(own), file), own[:, 1:]] for file, own in blocks])
    file, line, length = runs.T
    row, lined = length.cumsum() - length, ~np.array([f.typed for f in reader.files])[file]
    table = pl.DataFrame({"row": row, "file": file, "line": line})
    table = table.with_columns(pl.when(pl.Series(lined)).then("line"))
    usual = 1 if "no header" in reader.files[0].form else 2
    name = None if whole is None else identifier_in(whole)
    return Origins(
        [printable(str(f.path)) for f in reader.files],
        table,
        None if whole is None or name is None else whole[name],
        bool((line - row != usual)[lined].any()),
    )


def identifier_in(whole: pl.DataFrame) -> str | None:
    """The first column whose values, all different, are names, codes or row numbers."""
    for column in whole[:JUDGED].select(~cs.float())[:, :_LEADING]:
        if column.has_nulls() or not (column.dtype == pl.String or column.dtype.is_integer()):
            continue
        numbers = column.cast(pl.Float64, strict=False)
        if not numbers.has_nulls():
            long = column.cast(pl.String).str.contains(r"^\d{16,}$").any()
            named = long or column.name.lower() == "id"
            if not named and not is_identifier(column.name, numbers.to_numpy()):
                continue
        elif (
            DATE.fullmatch(column[0])
            or not column.str.contains(r"^\W*\d*\pL.{0,60}$|^[\d-]+$").all()
        ):
            continue
        if len(column) > 1 and column.n_unique() == len(column):
            return column.name
    return None


class Facts(NamedTuple):
    """What holds of a whole column."""

    filled: int
    gaps: int
    first_gap: int | None
    identifier: bool


@dataclass(frozen=True, eq=False)
class Table:
    """The columns to model, and an account of the rest."""

    source: str
    frame: pl.DataFrame
    set_aside: dict[str, str]
    whole: pl.DataFrame
    """Every column of the files. All but chosen columns of fractions are as they were read."""
    notes: list[str]
    """What was read, in sentences."""
    origins: Origins = field(default_factory=Origins)
    reader: Reader | None = None
    """Gives the blocks again."""
    described: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Columns that were read, but are not to be modelled."""

    def joined(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A result for each row, with the columns that join it back to the input."""
        return self.origins.joined(rows)

    def facts(self) -> list[Facts]:
        """For each column of `frame`."""
        return list(map(facts_of, self.frame))


def facts_of(column: pl.Series) -> Facts:
    column = column.fill_nan(None) if column.dtype.is_float() else column
    gaps = column.null_count()
    named = column.dtype.is_numeric() and is_identifier(
        column.name, column.cast(pl.Float64).to_numpy()
    )
    return Facts(column.count(), gaps, column.is_null().arg_max() if gaps else None, named)


def read_tables(paths: Sequence[Path], options: Options, folder: Path | None = None) -> Table:
    """The rows of all the files. A stream can be read again only if it has a `folder` to lie in."""
    with temporary() as own:
        reader = Reader(paths, options, folder or own, MOST_BYTES)
        blocks = reader.read(lambda blocks: list(_lean(blocks)))
    frame = pl.concat([block.frame for block in blocks], how="vertical_relaxed")
    whole = pl.concat([block.whole for block in blocks], how="diagonal_relaxed")
    notes = reader.notes(whole.height, frame.schema)
    origins = origins_of(reader, [(block.file, runs_of(block.lines)) for block in blocks], whole)
    return Table(source_of(paths), frame, reader.set_aside, whole, notes, origins, reader)


def _lean(blocks: Iterator[Block]) -> Iterator[Block]:
    """With one name for a column in all files, and without the text of fractions, which is most."""
    first, fractions = list[str](), list[str]()
    for block in blocks:
        frame, whole = block.frame, block.whole
        if not first:
            first = whole.columns
            fractions = [c.name for c in frame if c.dtype.is_float() and (c[:1000] % 1 > 0).any()]
        if whole.columns != first:
            names = {own: name for name in first if (own := match(name, whole.columns))}
            whole = whole.rename({own: name for own, name in names.items() if own not in first})
        numbers = (frame[name].alias(find(name, whole)) for name in fractions)
        yield block._replace(whole=whole.with_columns(numbers))


def table_of(source: str, whole: pl.DataFrame, options: Options) -> Table:
    """A frame, as if it had been read from a file."""
    chosen, set_aside = choose(whole, options)
    frame = pl.DataFrame({name: whole[own] for name, own in chosen.items()})
    return Table(source, frame, set_aside, whole, [summarised(*whole.shape, frame.schema)])


def measurements(table: Table, asked: bool, gaps: bool = False) -> Table:
    """The columns of numbers. If they were `asked` for, one that is not is refused."""
    kept, set_aside = [], dict(table.set_aside)
    for column, facts in zip(table.frame, table.facts(), strict=True):
        if reason := _not_a_measurement(column, facts, asked):
            if asked:
                raise ValueError(f"{table.source}: column {column.name!r} is {reason}, not numbers")
            set_aside[column.name] = reason
            continue
        if facts.first_gap is not None and not gaps:
            place = table.origins.place(facts.first_gap)
            raise ValueError(
                f"{table.source}: column {column.name!r} is missing at {place} "
                f"({facts.gaps:,} in all): "
                "fill it in, remove the rows, or --ignore the column"
            )
        kept.append(column.cast(pl.Float64).fill_nan(None))
    if not kept:
        found = ", ".join(f"{name!r} is {why}" for name, why in list(set_aside.items())[:5])
        raise ValueError(f"{table.source}: no column holds measurements: {found}")
    return replace(table, frame=pl.DataFrame(kept), set_aside=set_aside)


def _not_a_measurement(column: pl.Series, facts: Facts, asked: bool) -> str | None:
    if not facts.filled:
        return "empty"
    if (kind := column.dtype).is_temporal() or looks_like_dates(column):
        return "dates or times"
    if not (kind.is_numeric() or kind == pl.Boolean):
        return "text"
    return "a row number or identifier" if facts.identifier and not asked else None
