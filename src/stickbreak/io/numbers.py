"""Columns of text as numbers, judged by the whole column however many blocks it comes in."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from stickbreak.numerics.arrays import Array

MISSING_TEXT = ["na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "?", "\\n"]
MISSING_TEXT += ["#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"]
MISSING = [
    *MISSING_TEXT,
    "none",
    "missing",
    "-",
    "\u2013",
    "\u2014",
    ".",
    "..",
    "--",
]  # or categories
FIGURE = (
    r"^[-+\u2212\uff0d($€£¥.,\s]{0,4}\d|^[+-]?(?i:inf|infinity)$"  # how numbers and dates begin
)

_GROUPS = "[ '\u2019\u00a0\u202f]"
_DIGITS = {
    ".": rf"(\d+|[1-9]\d{{0,2}}(,\d\d)*((,|{_GROUPS})\d{{3}})+)(\.\d*)?|\.\d+",
    ",": rf"(\d+|[1-9]\d{{0,2}}((\.|{_GROUPS})\d{{3}})+)(,\d*)?|,\d+",
}
_STYLES = {
    mark: rf"^[+-]?({digits})([eE][+-]?\d+)?$".replace(r"\d", "[0-9]")
    for mark, digits in _DIGITS.items()
}
_WIDE = {"\u2212": "-"} | {chr(ord(sign) + 0xFEE0): sign for sign in "0123456789+-.,"}
_BARE = "^[+-]?[0-9][0-9.,]*$"
_UNIT = r"^[-+\u2212]?[\d.,]+\s([^\d\s]{1,8})$"

Cell = tuple[int, str]  # its line and its text


@dataclass
class Tally:
    """What the cells of one column in one file have shown so far."""

    count: int = 0
    misfits: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_STYLES, 0))
    first: dict[str, Cell] = field(default_factory=dict)
    """For each decimal mark, the first cell that is not a number with that mark."""
    marked: Cell | None = None
    """The first cell with a point or a comma."""
    unit: str | None = None

    def add(self, column: pl.Series, plain: pl.Series, lines: Array) -> None:
        """`plain` is the column cast to numbers, with null where that fails."""
        if not self.count and plain.null_count() > column.null_count():
            units = column.drop_nulls().head(200).str.extract(_UNIT)
            if units.count() > 0.8 * len(units) and units.drop_nulls().n_unique() == 1:
                self.unit = units.drop_nulls()[0]
        rows = column.is_not_null()
        if "," in self.first:  # then plain numbers can show nothing new
            self.count += int(plain.is_finite().sum())
            self.misfits[","] += int((plain != plain.floor()).sum())
            rows &= ~plain.is_finite().fill_null(False)
        if not rows.any():
            return
        places = rows.arg_true()
        cells = column.gather(places)
        figure = cells.str.contains(FIGURE)
        words = ~figure
        if words.any():
            words &= ~cells.str.to_lowercase().is_in(MISSING)
        self.count += int(figure.sum() + words.sum())
        text = _tidy(cells.set(~figure, None), self.unit)

        def first(flags: pl.Series) -> Cell:
            row = int(flags.arg_true()[0])
            return int(lines[places[row]]), cells[row]

        if self.marked is None and (marked := text.str.contains("[.,]")).any():
            self.marked = first(marked)
        for mark, style in _STYLES.items():
            if (bad := (~text.str.contains(style)).fill_null(False) | words).any():
                self.misfits[mark] += int(bad.sum())
                self.first.setdefault(mark, first(bad))

    def fewest(self, decimal: str | None) -> int:
        return self.misfits[decimal] if decimal else min(self.misfits.values())


def are_numbers(tallies: list[Tally]) -> bool:
    """Whether most of a column is, in all the files."""
    return 2 * sum(tally.fewest(None) for tally in tallies) < sum(tally.count for tally in tallies)


def usual_mark(tallies: Iterable[Tally], separator: str) -> str | None:
    """The decimal mark that a file's columns of numbers show, if they agree on one."""
    fitting = ([mark for mark in _STYLES if not tally.misfits[mark]] for tally in tallies)
    shown = {marks[0] for marks in fitting if len(marks) == 1}
    return shown.pop() if len(shown) == 1 else "." if separator in ", " else None


def mark_of(tally: Tally, decimal: str | None, usual: str | None) -> str:
    if tally.marked is None:
        return "."
    return decimal or min(_STYLES, key=lambda mark: (tally.misfits[mark], mark != usual))


def require_numbers(name: str, tally: Tally, decimal: str | None, usual: str | None) -> None:
    if misfit := tally.first.get(mark_of(tally, decimal, usual)):
        advice = "correct it" if tally.fewest(None) else "check --decimal"
        raise ValueError(
            f"column {name!r} holds numbers, but line {misfit[0]} has {misfit[1][:40]!r}: "
            f"{advice}, --ignore the column or, if these are codes, give it to --categories"
        )
    if tally.marked and not (decimal or usual or tally.first):
        raise ValueError(
            f"{tally.marked[1]!r} in column {name!r} at line {tally.marked[0]} reads two ways: "
            "give --decimal . or --decimal ,"
        )


def parse(column: pl.Series, plain: pl.Series, mark: str, unit: str | None) -> pl.Series:
    """The numbers of a column, with null for what is not one."""
    if mark == ",":
        plain = _ungrouped(column, mark).cast(pl.Float64, strict=False)
    if plain.null_count() > column.null_count():
        rows = (plain.is_null() & column.is_not_null()).arg_true()
        text = _ungrouped(_tidy(column.gather(rows), unit).str.replace_all(_GROUPS, ""), mark)
        plain = plain.clone().scatter(rows, text.cast(pl.Float64, strict=False))
    return plain.fill_nan(None) if plain.is_nan().any() else plain


def _ungrouped(text: pl.Series, mark: str) -> pl.Series:
    text = text.str.replace_all("," if mark == "." else ".", "", literal=True)
    return text if mark == "." else text.str.replace(",", ".", literal=True)


def _tidy(text: pl.Series, unit: str | None) -> pl.Series:
    """Without units, and with signs in one form."""
    if text.str.contains(_BARE).all():
        return text
    text = text.str.strip_suffix(unit).str.strip_chars() if unit else text
    text = text.str.replace_many(_WIDE).str.replace(r"^\((.*\d.*)\)$", "-${1}")
    text = text.str.replace(r"^([\d.,]+)-$", "-${1}")
    return text.str.replace(r"^([+-]?)[$€£¥]\s*|\s*[$€£¥%]$", "${1}")
