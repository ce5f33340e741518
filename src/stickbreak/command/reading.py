"""From a verb's arguments to its table."""

from argparse import Namespace
from collections.abc import Collection, Mapping, Sequence
from typing import Any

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
    columns = columns or given.get("columns")
    return Options(
        columns=list(dict.fromkeys([*columns, *keys])) if columns else None,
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
