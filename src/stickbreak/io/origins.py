"""Where each row came from, so that results can be joined back to the input."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from stickbreak.data.phrases import printable
from stickbreak.data.schema import DATE, is_identifier
from stickbreak.io.reader import Reader
from stickbreak.numerics.arrays import Array

_JUDGED = 10_000  # rows that tell whether a column is an identifier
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
    for column in whole[:_JUDGED, :_LEADING]:
        if column.has_nulls() or not (column.dtype == pl.String or column.dtype.is_integer()):
            continue
        numbers = column.cast(pl.Float64, strict=False)
        if not numbers.has_nulls():
            if column.name.lower() != "id" and not is_identifier(column.name, numbers.to_numpy()):
                continue
        elif (
            DATE.fullmatch(column[0])
            or not column.str.contains(r"^\W*\d*\pL.{0,60}$|^[\d-]+$").all()
        ):
            continue
        if len(column) > 1 and column.n_unique() == len(column):
            return column.name
    return None
