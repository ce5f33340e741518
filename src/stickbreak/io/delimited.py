"""From the bytes of a CSV file to named columns of text."""

import csv
import io
from dataclasses import dataclass

import polars as pl
from clevercsv import Detector

from stickbreak.data.text import decode

_HEAD = 60  # lines in which the separator and the header are looked for
_SEPARATORS = [",", ";", "\t", "|", " "]
_TOTALS = ["total", "totals", "grand total", "sum"]  # a last row that is so named is left out
_NUMBER = r"^[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?$"


@dataclass(frozen=True, eq=False)
class Cells:
    """The rows below the header, stripped, with null for an empty cell."""

    frame: pl.DataFrame
    lines: pl.Series
    """Each row's number in the file, from 1, as a spreadsheet would show it."""
    separator: str
    has_header: bool


def read_cells(data: bytes, header: bool | None) -> Cells:
    """`header` says whether the table has one; None to judge by the cells."""
    text = decode(data)
    head = text.split("\n", _HEAD)[:_HEAD]
    if not any(line.strip() for line in head):
        raise ValueError("it is empty")
    dialect = Detector().detect("\n".join(head), delimiters=_SEPARATORS)
    separator = (dialect and dialect.delimiter) or ","
    width = max(map(len, csv.reader(head, delimiter=separator)))
    frame = pl.read_csv(
        io.BytesIO((separator * width + "\n" + text).encode()),
        separator=separator,
        has_header=False,
        infer_schema=False,
        truncate_ragged_lines=True,
    )[1:]
    frame = frame.select(pl.all().str.strip_chars().replace("", None))
    lines = pl.int_range(1, frame.height + 1, eager=True)
    filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    frame, lines = frame.filter(filled), lines.filter(filled)
    frame = frame.select(column for column in frame if column.null_count() < frame.height)
    if frame.is_empty():
        raise ValueError("it is empty")

    top = _first_full_row(frame)
    last = next(cell for cell in frame.row(-1) if cell is not None)
    end = frame.height - (last.lower().rstrip(":") in _TOTALS and (frame[:, 0] == last).sum() == 1)
    frame, lines = frame[top:end], lines[top:end]
    has_header = _starts_with_header(frame) if header is None else header
    names = list(frame.row(0)) if has_header else [None] * frame.width
    frame, lines = frame[has_header:], lines[has_header:]
    if frame.is_empty():
        raise ValueError("it has a header but no rows")
    if has_header and names[-1] is None and (extra := frame[:, -1].is_not_null()).any():
        raise ValueError(f"line {lines[extra.arg_true()[0]]} has more cells than the header")
    frame.columns = _distinct(names)
    return Cells(frame, lines, separator, has_header)


def _first_full_row(frame: pl.DataFrame) -> int:
    """Skip titles and notes, which fill few cells."""
    counts = [sum(cell is not None for cell in row) for row in frame.head(_HEAD).rows()]
    usual = sorted(counts)[len(counts) // 2]
    return next(i for i, count in enumerate(counts) if 2 * count > usual or frame[i, 0] is None)


def _starts_with_header(frame: pl.DataFrame) -> bool:
    """A header names its columns: with text that is not among their values, or with a count."""
    first = pl.Series(frame.row(0), dtype=pl.String)
    numeric = first.str.contains(_NUMBER).fill_null(False)
    numbers = first.filter(numeric).cast(pl.Int64, strict=False)
    counted = len(numbers) > 1 and not numbers.has_nulls() and (numbers.diff()[1:] == 1).all()
    for name, is_number, column in zip(first, numeric, frame[1 : 1 + 1000], strict=True):
        if name is None or is_number or name in column:
            continue
        if numbers.is_empty() or counted or column.str.contains(_NUMBER).any():
            return True
    # Names that count up (0, 1, 2 or 2019, 2020) unless the rows below could do the same.
    below = frame[1:].select(pl.all().cast(pl.Int64, strict=False).null_count()).row(0)
    return bool(counted and (any(below) or (len(numbers) > 2 and numbers[0] == 0)))


def _distinct(names: list[str | None]) -> list[str]:
    """Unnamed columns by their place, and repeated names with a number."""
    found: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        candidate = base = name or f"column {place}"
        copy = 1
        while candidate in found:
            candidate = f"{base} ({(copy := copy + 1)})"
        found[candidate] = None
    return list(found)
