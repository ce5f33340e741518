"""Reading a table from a file, and deciding which of its columns are measurements."""

import gzip
import io
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from stickbreak.data.schema import is_identifier
from stickbreak.io import numbers
from stickbreak.io.delimited import Cells, read_cells


@dataclass(frozen=True)
class Options:
    """What the user has said about a table."""

    columns: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    decimal: str | None = None
    header: bool | None = None
    mixed: bool = False
    """Whether to keep text and gaps. If not, the table is numbers only."""
    text: Sequence[str] = ()
    """Columns to keep as text whatever they look like."""


@dataclass(frozen=True, eq=False)
class Table:
    """The columns to model, and an account of the rest."""

    source: str
    frame: pl.DataFrame
    set_aside: dict[str, str] = field(default_factory=dict)
    whole: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Every column of the files, as it was read."""


def read_tables(paths: Sequence[Path], options: Options) -> Table:
    """The rows of all the files, one file after another. The first decides the columns."""
    first = _read(paths[0], options)
    text = [name for name, kind in first.frame.schema.items() if kind == pl.String]
    same = replace(options, columns=first.frame.columns, ignore=(), text=text)
    tables = [first, *(_read(path, same) for path in paths[1:])]
    frame = pl.concat([table.frame for table in tables], how="vertical_relaxed")
    whole = pl.concat([table.whole for table in tables], how="diagonal_relaxed")
    return Table(", ".join(path.name for path in paths), frame, first.set_aside, whole)


def _read(path: Path, options: Options) -> Table:
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        if path.suffix.lower() == ".gz":
            data = gzip.decompress(data)
        if data.startswith(b"PAR1"):
            return choose_columns(path.name, pl.read_parquet(io.BytesIO(data)), options)
        cells = read_cells(data, options.header)
        return choose_columns(path.name, cells.frame, options, cells)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{path}: {str(error).splitlines()[0]}") from error


def choose_columns(
    source: str, frame: pl.DataFrame, options: Options, cells: Cells | None = None
) -> Table:
    """Apply `options`. A column that was asked for by name is used or refused, never set aside."""
    if frame.is_empty():
        raise ValueError("it has no rows")
    asked, whole = options.columns is not None, frame
    names = {name: find(name, frame) for name in options.columns or frame.columns}
    ignored = [find(name, frame) for name in options.ignore]
    frame = frame.select(
        frame[found].alias(n) for n, found in names.items() if found not in ignored
    )
    set_aside = dict.fromkeys(ignored, "ignored")
    if cells is not None:
        text = [find(name, frame) for name in options.text]
        if frame.width > len(text):
            frame = frame.with_columns(_with_numbers(frame.drop(text), cells, options.decimal))
    if options.mixed:
        if not frame.width:
            raise ValueError("every column is ignored")
        return Table(source, pl.DataFrame(map(_as_categories, frame)), set_aside, whole)

    kept = []
    for column in frame:
        if reason := _not_a_measurement(column, asked):
            if asked:
                raise ValueError(f"column {column.name!r} is {reason}, not numbers")
            set_aside[column.name] = reason
            continue
        column = column.cast(pl.Float64)
        if len(bad := (~column.is_finite()).fill_null(True).arg_true()):
            row = int(bad[0])
            place = f"line {cells.lines[row]}" if cells else f"row {row}"
            fault = "infinite" if column[row] in (np.inf, -np.inf) else "missing"
            raise ValueError(
                f"column {column.name!r} is {fault} at {place} ({len(bad)} in all): "
                "fill it in, remove the rows, or --ignore the column"
            )
        kept.append(column)
    if not kept:
        found = ", ".join(f"{name!r} is {why}" for name, why in list(set_aside.items())[:5])
        raise ValueError(f"no column holds measurements: {found}")
    return Table(source, pl.DataFrame(kept), set_aside)


def find(name: str, frame: pl.DataFrame) -> str:
    """The column of this name or, if there is just one, of this name in another case."""
    if name in frame.columns:
        return name
    alike = [found for found in frame.columns if found.casefold() == name.strip().casefold()]
    if len(alike) != 1:
        listed = ", ".join(map(repr, frame.columns[:12])) + ", ..." * (frame.width > 12)
        raise ValueError(f"there is no column {name!r} among {listed}")
    return alike[0]


def _not_a_measurement(column: pl.Series, asked: bool) -> str | None:
    if column.null_count() == len(column):
        return "empty"
    if column.dtype.is_temporal():
        return "dates or times"
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return "text"
    if not asked and is_identifier(column.name, column.cast(pl.Float64).to_numpy()):
        return "a row number or identifier"
    return None


def _as_categories(column: pl.Series) -> pl.Series:
    """Text with the spellings of a gap as null, and one spelling for values that differ in case."""
    if column.dtype != pl.String:
        return column
    keys = column.str.to_lowercase()
    column = column.set(keys.is_in(numbers.MISSING_TEXT), None)
    if keys.n_unique() == column.n_unique():
        return column
    both = pl.DataFrame({"key": keys, "text": column})
    return both.select(
        pl.col("text").mode().sort().first().over("key").alias(column.name)
    ).to_series()


def _with_numbers(frame: pl.DataFrame, cells: Cells, decimal: str | None) -> pl.DataFrame:
    """With each column that holds numbers converted."""
    plain = frame.select(pl.all().cast(pl.Float64, strict=False))
    # Only where every value with a point has three decimals could the point group thousands.
    settled = [
        column.name
        for column in frame
        if decimal != ","
        and plain[column.name].null_count() == column.null_count()
        and (cells.separator == "," or not column.str.contains(r"^[+-]?[1-9]\d{0,2}\.\d{3}$").any())
    ]
    texts = {column.name: numbers.tidy(column) for column in frame if column.name not in settled}
    misfits = {name: numbers.misfits(text) for name, text in texts.items()}
    shown = (
        {"."}
        if any(frame[name].str.contains(".", literal=True).any() for name in settled)
        else set()
    )
    for rows in misfits.values():
        if len(fitting := [mark for mark in rows if rows[mark].is_empty()]) == 1:
            shown.update(fitting)
    usual = decimal or (shown.pop() if len(shown) == 1 else "." if cells.separator == "," else None)

    converted = [plain[name] for name in settled]
    for name, text in texts.items():
        rows = {decimal: misfits[name][decimal]} if decimal else misfits[name]
        mark = min(rows, key=lambda mark: (len(rows[mark]), mark != usual))
        if 2 * len(rows[mark]) >= max(text.count(), 1):
            continue
        if len(rows[mark]):
            row = int(rows[mark][0])
            raise ValueError(
                f"column {name!r} holds numbers, but line {cells.lines[row]} has "
                f"{frame[row, name][:40]!r}: correct it, or --ignore the column"
            )
        either = usual is None and not any(len(found) for found in rows.values())
        if either and len(marked := text.str.contains("[.,]").arg_true()):
            raise ValueError(
                f"{frame[int(marked[0]), name]!r} in column {name!r} at line "
                f"{cells.lines[int(marked[0])]} reads two ways: give --decimal . or --decimal ,"
            )
        converted.append(numbers.parse(text, mark))
    return frame.with_columns(converted)
