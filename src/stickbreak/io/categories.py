"""Columns of text as categories: one spelling for values that differ only in case or spaces."""

import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import Any

import polars as pl

from stickbreak.io.numbers import MISSING_TEXT

_MOST = 5000  # a column with more values holds names or codes, in which case may matter


def folded(text: str) -> str:
    return _tidy(text).casefold()


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


class Spellings:
    """How often each value of a column was seen. `known` spellings, a model's, come first."""

    def __init__(self, known: Collection[Any] = ()) -> None:
        self.known = [value for value in known if isinstance(value, str)]
        self.counts: Counter[str] | None = Counter()

    def add(self, column: pl.Series) -> None:
        if self.counts is not None:
            counts = column.drop_nulls().alias("value").value_counts()
            self.counts.update(dict(counts.head(_MOST + 1).rows()))
            if len(self.counts) > _MOST:
                self.counts = None

    def changes(self) -> dict[str, str]:
        """From each spelling to the commonest of its kind, where that is another."""
        counts = self.counts or Counter()
        best: dict[str, str] = {}
        for value in *self.known, *map(_tidy, sorted(counts, key=lambda v: (-counts[v], v))):
            best.setdefault(folded(value), value)
        values = counts.keys() - self.known
        return {value: best[folded(value)] for value in values if best[folded(value)] != value}


def respelled(column: pl.Series, changes: dict[str, str]) -> pl.Series:
    """With `changes` made, and the spellings of a gap as null."""
    column = column.replace(changes) if changes else column
    return column.set(column.str.to_lowercase().is_in(MISSING_TEXT).fill_null(False), None)
