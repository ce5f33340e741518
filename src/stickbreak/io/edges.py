"""Telling a table's first and last rows from titles, units, totals and notes."""

import re

import numpy as np
import polars as pl

from stickbreak.io.numbers import FIGURE, MISSING
from stickbreak.numerics.arrays import Array

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)
_SHORT = re.compile(r"min|max|sd|se|n", re.IGNORECASE)  # these are names and codes too
_SUMMARY = re.compile(
    r"(?i)((overall|grand|column) )?(means?|averages?|avg|median|mode|minimum|maximum|count"
    r"|variance|std|st(andar)?d?\.? ?(dev(iation)?|err(or)?)|mittelwert|durchschnitt|moyenne"
    rf"|promedio|gemiddelde|[257][05]%|{_SHORT.pattern})\.?( ?\(.*\))?:?"
)
_CAPTION = re.compile(r"(notes?|sources?|quelle)\s*:|# |```|sep=|\(\d+ rows?\b", re.IGNORECASE)
_UNITS = re.compile(r"units?\b|yy|dd\b|mm\b|hh\b|utc\b|[(\[]", re.IGNORECASE)
_FOOTNOTE = re.compile(r"[*#†©]|(notes?|sources?)\b", re.IGNORECASE)


def summary_names(frame: pl.DataFrame) -> set[str]:
    """The values such as "Average" in the first column that holds any value."""
    first = next((column for column in frame if column.count()), pl.Series(dtype=pl.String))
    return set(first.filter(first.str.contains(f"^({_SUMMARY.pattern})$")).unique())


class Edge:
    """The first or last rows, none of them empty."""

    def __init__(self, frame: pl.DataFrame, lines: Array) -> None:
        self.rows = frame.rows()
        cells = pl.Series([cell for row in self.rows for cell in row], dtype=pl.String)

        def table(flags: pl.Series) -> Array:
            return flags.fill_null(False).to_numpy().reshape(frame.shape)

        self.filled, self.figure = table(cells.is_not_null()), table(cells.str.contains(FIGURE))
        self.word = table(~cells.str.to_lowercase().is_in(MISSING)) & self.filled & ~self.figure
        self.numeric = self.figure.sum(axis=0) >= np.maximum(self.word.sum(axis=0), 1)
        self.counts = self.filled.sum(axis=1)
        corner = ~self.filled[:, self.filled.any(axis=0).argmax()]  # above names of rows
        self.full = 2 * (self.counts + corner) > np.sort(self.counts)[len(self.counts) // 2]
        self.after_gap = np.diff(lines, prepend=lines[0]) > 1
        self.opening = [next(cell for cell in row if cell is not None) for row in self.rows]
        figures = self.figure[:, self.numeric].sum(axis=1)
        self.labels = self.word[:, self.numeric].any(axis=1) & (figures == 0)
        self.sparse = (figures > 0) & ~self.word[:, self.numeric].any(axis=1)
        self.data = 2 * figures > self.numeric.sum() if self.numeric.any() else self.full

    def top(self, headed: bool) -> int:
        """The first row that is not a title."""
        top = int(self.full.argmax())
        # A row with few cells is a title, unless it goes with the rows of numbers just below.
        if self.data[top] and self.numeric.any():
            while top and self.sparse[top - 1] and not self.after_gap[top]:
                top -= 1
            if top and self.labels[top - 1] and not self.after_gap[top]:
                top -= int(self.counts[top - 1] > 1)
        if not headed:
            return top
        headers = np.flatnonzero((self.labels & self.full)[: len(self.rows) - 1]).tolist()
        for i in headers:
            if i > top and self.data[i + 1 : i + 3].any() and self._are_details(top, i):
                top = i
        used = self.filled[top:][self.data[top:]].any(axis=0)

        def merit(i: int) -> tuple[int, int]:
            named = {cell for cell, use in zip(self.rows[i], used, strict=True) if cell and use}
            return len(named), -int((self.filled[i] & ~used).sum())

        stacked = [top]  # such as names of groups of columns, names, and units
        while (top in headers or not self.data[top]) and stacked[-1] + 1 in headers:
            stacked.append(stacked[-1] + 1)
        return max(stacked, key=merit)

    def _are_details(self, top: int, header: int) -> bool:
        """Whether the rows from `top` to `header` are such as "Exported by,Ann", not a table."""
        above = range(top, header)
        if all(_CAPTION.match(self.opening[i]) or self.opening[i].endswith(":") for i in above):
            return True
        pairs = (self.counts[top:header] <= 2).all() and not self.figure[top:header, 0].any()
        apart = self.after_gap[header] and self.rows[header] != self.rows[top]
        pairs &= (self.data & self.full)[top:header].sum() <= 1
        return bool(apart and (header == top + 1 or pairs))

    def is_units(self, i: int) -> bool:
        if i >= len(self.rows) - 1 or not self.labels[i] or self.labels[i + 1]:
            return False
        if all(cell[0] in "([" for cell in self.rows[i] if cell):
            return True
        words = (
            cell for cell, on in zip(self.rows[i], self.word[i] & ~self.numeric, strict=True) if on
        )
        return all(map(_UNITS.match, words)) and bool(self.filled[i + 1].sum() > 1)

    def notes(self, earlier: set[str]) -> int:
        """How many of the last rows are totals or notes. `earlier` rows open with those values."""
        found = summaries = 0
        for i in range(len(self.rows) - 1, 1, -1):
            text, above = self.opening[i], [self.opening[k] for k in np.flatnonzero(self.data[:i])]
            if not above:
                break
            # A column in which these recur, as subtotals do, has them among its values.
            total = _TOTAL.fullmatch(text) and text not in above
            if total or (_CAPTION.match(text) and not _CAPTION.match(above[len(above) // 2])):
                found = len(self.rows) - i
            elif text not in {*above, *earlier} and self._is_summary(i, text):
                summaries += 1
                if summaries > 1 or self.after_gap[i] or not _SHORT.fullmatch(text):
                    found = len(self.rows) - i
            elif self.data[i] and not _SUMMARY.fullmatch(text):
                break
            elif not self.data[i] and self._is_remark(i, above):
                found = len(self.rows) - i
        return found

    def _is_summary(self, i: int, text: str) -> bool:
        """Whether a row has numbers, and no word but a name such as "Mean"."""
        return bool(_SUMMARY.fullmatch(text) and self.word[i].sum() == 1 and self.figure[i].any())

    def _is_remark(self, i: int, above: list[str]) -> bool:
        """Whether a row with few numbers is more than a row with gaps."""
        text, place = self.opening[i], int(self.filled[i].argmax())
        if not self.word[i, place]:
            return False
        if _FOOTNOTE.match(text) and not any(map(_FOOTNOTE.match, above[1:])):
            return True
        words, apart = len(text.split()), self.after_gap[i] and self.after_gap[:i].mean() < 0.3
        if self.numeric[place]:
            return bool(apart or (words > 1 and self.filled[i - 1].sum() > 1) or words > 2)
        longer = words - max(len(cell.split()) for cell in above)
        return bool(self.labels[i] or self.counts[i] == 1) and bool(apart or longer > 2)
