"""What the verbs of the small-variance and feature models share: tables of numbers."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import polars as pl

from stickbreak.command.large import open_table
from stickbreak.command.reading import reading_options
from stickbreak.io.tables import Table, find, measurements


@contextmanager
def open_numbers(
    arguments: Namespace, groups: list[str], gaps: bool, model: Any = None, whole: bool = True
) -> Iterator[tuple[Table, pl.DataFrame]]:
    """The numeric columns, which are those of `model` if one is given, and the `groups` columns."""
    options = reading_options(arguments, groups, list(getattr(model, "feature_names_in_", ())))
    with open_table(arguments, options, whole) as table:
        names = pl.DataFrame([table.frame[find(n, table.frame)] for n in dict.fromkeys(groups)])
        table = replace(table, frame=table.frame.drop(names.columns))
        table = measurements(table, options.columns is not None, gaps)
        if model is not None and table.frame.width != model.n_features_in_:
            raise ValueError(
                f"the model takes {model.n_features_in_} unnamed columns, "
                f"but {table.source} has {table.frame.width} with numbers"
            )
        yield table, names
