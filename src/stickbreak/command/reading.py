"""From a verb's arguments to its table."""

from argparse import Namespace
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from stickbreak.io.categories import folded
from stickbreak.io.examples import read_example
from stickbreak.io.tables import Options, Table, read_tables


def reading_options(
    arguments: Namespace,
    keys: Sequence[str] = (),
    columns: Sequence[str] | None = None,
    categories: Mapping[str, Collection[Any]] | None = None,
) -> Options:
    """`keys`, such as groups, are read too, as text. A saved model gives the last two."""
    given = vars(arguments)
    columns, declared = columns or given.get("columns"), list[str]()
    ignored = set(map(folded, given.get("ignore") or ()))
    for option in "categories", "counts", "angles", "groups", "known", "target":
        names = [value] if isinstance(value := given.get(option) or [], str) else value
        if both := [name for name in names if folded(name) in ignored]:
            raise ValueError(f"column {both[0]!r} is given to both --{option} and --ignore")
        declared += names
    return Options(
        columns=list(dict.fromkeys([*columns, *keys, *declared])) if columns else None,
        ignore=given.get("ignore") or (),
        decimal=given.get("decimal"),
        header=given.get("header"),
        text=[*(given.get("categories") or ()), *keys],
        categories=categories or {},
        sheet=given.get("sheet"),
    )


def read_table(arguments: Namespace, options: Options, target: bool = False) -> Table:
    """`target` says whether an example comes with its classes or values to predict."""
    if arguments.example:
        return read_example(arguments.example, options, target)
    return read_tables(arguments.files, options)
