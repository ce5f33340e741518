"""What the user says about a table, and the columns that it chooses."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from stickbreak.io.categories import folded


@dataclass(frozen=True)
class Options:
    """What the user has said about a table."""

    columns: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    decimal: str | None = None
    header: bool | None = None
    text: Sequence[str] = ()
    """Columns that stay text whatever they look like, if they are there."""
    categories: Mapping[str, Collection[Any]] = field(default_factory=dict)
    """A saved model's columns of categories, and how it spells them."""
    optional: Sequence[str] = ()
    """Columns to read besides `columns`, if they are there."""
    sheet: str | None = None
    prose: bool = False
    """Whether the cells are documents, which stay as they are."""


def choose(frame: pl.DataFrame, options: Options) -> tuple[dict[str, str], dict[str, str]]:
    """From the name of each chosen column to its name in `frame`, and those set aside."""
    ignored = dict.fromkeys((find(name, frame) for name in options.ignore), "ignored")
    names: dict[str, str] = {}
    extra = [name for name in options.optional if match(name, frame.columns)]
    for name in *(options.columns or frame.columns), *extra:
        names.setdefault(find(name, frame), name)
    if not (chosen := {name: own for own, name in names.items() if own not in ignored}):
        raise ValueError("every column is ignored")
    return chosen, ignored


def match(name: str, names: Sequence[str]) -> str | None:
    """This name or, if there is just one, this name in another case or with other spaces."""
    alike = [name] if name in names else [own for own in names if folded(own) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def find(name: str, frame: pl.DataFrame) -> str:
    """The column that `name` matches."""
    if frame.get_column(name, default=None) is not None:
        return name
    if (found := match(name, frame.columns)) is None:
        listed = ", ".join(map(repr, frame.columns[:12])) + ", ..." * (frame.width > 12)
        raise ValueError(f"there is no column {name!r} among {listed}")
    return found
