"""Finding a table among cells: its header, and the titles, notes and empty rows around it."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from stickbreak.data.phrases import counted, short
from stickbreak.io.edges import Edge, summary_names
from stickbreak.io.numbers import FIGURE, MISSING
from stickbreak.numerics.arrays import Array

Rows = tuple[pl.DataFrame, Array]  # cells, and each row's line in the file as a spreadsheet counts

_EDGE = 100  # rows at either end that are looked at
_NUMBER = r"^[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?$"
_YEAR = re.compile(r"(18|19|20)\d\d")


class Body:
    """The rows of a table in blocks with named columns. `header` None is judged by the cells.

    In `prose`, every row below the name of an only column is a document, even if it is empty.
    """

    def __init__(self, blocks: Iterable[pl.DataFrame], header: bool | None, prose: bool) -> None:
        self.blocks, self.header, self.prose = blocks, header, prose
        self.left_out: list[str] = []

    def __iter__(self) -> Iterator[Rows]:
        names: dict[str, str] = {}
        count = start = end = 0
        labels: set[str] = set()
        for (frame, lines), last in _holding_back(_filled(self.blocks)):
            plain = self.prose and (len(names) or sum(c.count() > 0 for c in frame)) == 1
            labels |= summary_names(frame[:-_EDGE] if last else frame)
            if last and not plain and (cut := Edge(frame[-_EDGE:], lines[-_EDGE:]).notes(labels)):
                below = described(frame[-cut:], lines[-cut:], "below the table")
                frame, lines = frame[:-cut], lines[:-cut]
            else:
                below = []
            if not names:
                names, top = self._names(frame, lines)
                if top == frame.height:
                    raise ValueError("it has a header but no rows")
                start, frame, lines = lines[top], frame[top:], lines[top:]
            for column in frame.drop(names):
                if column.count():
                    line = lines[column.is_not_null().arg_true()[0]]
                    raise ValueError(f"line {line} has more cells than the header")
            frame = pl.DataFrame({name: frame[place] for place, name in names.items()})
            if plain:
                every = np.arange(max(end + 1, start), lines[-1] + 1)
                cells = frame.to_series().clear(len(every)).scatter(lines - every[0], frame[:, 0])
                frame, lines = cells.to_frame(), every
            count, end = count + frame.height, lines[-1]
            self.left_out += below
            yield frame, lines
        if not count:
            raise ValueError("it is empty")
        if empty := end - start + 1 - count:
            self.left_out.append(counted(empty, "empty row"))

    def _names(self, frame: pl.DataFrame, lines: Array) -> tuple[dict[str, str], int]:
        """The name of each column in use, and the first row of data."""
        edge = Edge(frame[:_EDGE], lines[:_EDGE])
        top = edge.top(self.header is not False)
        self.left_out += described(frame[:top], lines[:top], "above the table")
        used = [j for j, column in enumerate(frame[top:]) if column.count()]
        if self.header is None:
            self.header = _starts_with_header(frame[top : top + 1000, used])
        if not self.header:
            places = frame.columns[used[0] : used[-1] + 1]
            return dict(zip(places, _distinct([None] * len(places)), strict=True)), top
        while edge.rows[top][used[-1]] is None and len(used) > 1:
            if frame[top + 1 :, used[-1]].null_count() == 0 and frame.height > top + 3:
                raise ValueError(
                    f"line {lines[top + 1]} has more cells than the header, as all rows do: name "
                    "the last column or, if commas are decimal marks too, save with semicolons"
                )
            used.pop()
        names = _distinct([edge.rows[top][j] for j in used])
        first = top + 1 + edge.is_units(top + 1)
        self.left_out += described(frame[top + 1 : first], lines[top + 1 :], "of units")
        return dict(zip(frame[:0, used].columns, names, strict=True)), first


def _filled(blocks: Iterable[pl.DataFrame]) -> Iterator[Rows]:
    done = 0
    for frame in blocks:
        lines = np.arange(done + 1, (done := done + frame.height) + 1)
        if all(column.has_nulls() for column in frame):
            filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
            frame, lines = frame.filter(filled), lines[filled.to_numpy()]
        if frame.height:
            yield frame, lines


def _holding_back(blocks: Iterator[Rows]) -> Iterator[tuple[Rows, bool]]:
    """The same rows, with whole edges in the first and last block, and whether it is the last."""
    if (held := next(blocks, None)) is None:
        return
    for frame, lines in blocks:
        if len(held[1]) >= 2 * _EDGE and frame.height >= _EDGE:
            yield held, False
            held = frame, lines
        else:
            held = pl.concat([held[0], frame]), np.r_[held[1], lines]
            if len(held[1]) >= 4 * _EDGE:
                yield (held[0][:-_EDGE], held[1][:-_EDGE]), False
                held = held[0][-_EDGE:], held[1][-_EDGE:]
    yield held, True


def described(frame: pl.DataFrame, lines: Array, where: str) -> list[str]:
    if frame.is_empty():
        return []
    first, last = lines[0], lines[frame.height - 1]
    text = ", ".join(filter(None, frame.row(0)))
    span = f"line {first}" if first == last else f"lines {first} to {last}"
    return [f"{span} {where} ({short(text, 40)!r})"]


def _starts_with_header(frame: pl.DataFrame) -> bool:
    """A header names its columns: with text that is not among their values, or with a count."""
    first = pl.Series(frame.row(0), dtype=pl.String)
    numeric, figure = (first.str.contains(form).fill_null(False) for form in (_NUMBER, FIGURE))
    gap = first.str.to_lowercase().is_in(MISSING).fill_null(True) | first.is_null()
    numbers = first.filter(numeric).cast(pl.Int64, strict=False)
    counting = len(numbers) > 1 and not numbers.has_nulls() and (numbers.diff()[1:] == 1).all()
    years = [
        [bool(_YEAR.fullmatch(cell or "")) for cell in row]
        for row in frame[:6, numeric.arg_true()].rows()
    ]
    if len(numbers) > 1 and all(years[0]) and numbers.is_sorted() and not any(map(any, years[1:])):
        return True
    for name, is_figure, is_gap, column in zip(first, figure, gap, frame[1:], strict=True):
        if is_gap or re.fullmatch(_NUMBER, name):
            continue
        if name in column and 2 * column.str.contains(_NUMBER).sum() <= len(column):
            continue
        if (
            is_figure
            and not column.str.contains(_NUMBER).any()
            and column.str.contains(FIGURE).any()
        ):
            continue  # a date above dates
        if numbers.is_empty() or counting or column.str.contains(_NUMBER).any():
            return True
    # Names that count up (0, 1, 2 or 2019, 2020) unless the rows below could do the same.
    below = frame[1:].select(pl.all().cast(pl.Int64, strict=False).null_count()).row(0)
    return bool(counting and (any(below) or (len(numbers) > 2 and numbers[0] == 0)))


def _distinct(names: list[str | None]) -> list[str]:
    """Unnamed columns by their place, and repeated names with a number."""
    found: dict[str, None] = {}
    copies: dict[str, int] = {}
    for place, name in enumerate(names, 1):
        candidate = base = name or f"column {place}"
        while candidate in found:
            copies[base] = copies.get(base, 1) + 1
            candidate = f"{base} ({copies[base]})"
        found[candidate] = None
    return list(found)
