"""Columns of text as numbers, judged by the whole column."""

import polars as pl

MISSING_TEXT = ["na", "n/a", "nan", "null", "#n/a", "<na>", "?", "\\n"]
MISSING = [*MISSING_TEXT, "none", "-", ".", "--"]  # among text, these could be categories

_GROUPS = "[ '\u2019\u00a0\u202f]"
_STYLES = {
    ".": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(,\d\d)*((,|{_GROUPS})\d{{3}})+)(\.\d*)?|\.\d+)(e[+-]?\d+)?$",
    ",": rf"^[+-]?((\d+|[1-9]\d{{0,2}}((\.|{_GROUPS})\d{{3}})+)(,\d*)?|,\d+)(e[+-]?\d+)?$",
}
_UNIT = "^[$€£¥]\\s*|\\s*[$€£¥%]$"


def tidy(column: pl.Series) -> pl.Series:
    """With the spellings of a missing value as null, and number signs in one form."""
    text = column.str.to_lowercase()
    text = text.set(text.is_in(MISSING), None)
    text = text.str.replace("\u2212", "-").str.replace(r"^\((.*\d.*)\)$", "-${1}")
    return text.str.replace(r"^([+-])[$€£¥]", "${1}").str.replace(_UNIT, "")


def misfits(text: pl.Series) -> dict[str, pl.Series]:
    """For each decimal mark, the rows that are not a number with that mark."""
    infinite = text.str.contains("^[+-]?inf(inity)?$")
    return {
        mark: (~(text.str.contains(style) | infinite)).arg_true() for mark, style in _STYLES.items()
    }


def parse(text: pl.Series, mark: str) -> pl.Series:
    """The numbers of a column that has no misfits under `mark`."""
    grouping = "," if mark == "." else r"\."
    digits = text.str.replace_all(f"{grouping}|{_GROUPS}", "")
    return digits.str.replace(",", ".").cast(pl.Float64)
