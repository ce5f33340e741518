"""What the verbs of the small-variance and feature models share: tables of numbers, and files."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from stickbreak.command.reading import read_table, reading_options
from stickbreak.io.outputs import write_all
from stickbreak.io.tables import Table, find, measurements


def read_numbers(
    arguments: Namespace, groups: list[str], gaps: bool, model: Any = None
) -> tuple[Table, pl.DataFrame]:
    """The numeric columns, which are those of `model` if one is given, and the `groups` columns."""
    columns = list(getattr(model, "feature_names_in_", ()))
    options = reading_options(arguments, groups, columns)
    table = read_table(arguments, options)
    names = pl.DataFrame([table.frame[find(n, table.frame)] for n in dict.fromkeys(groups)])
    table = replace(table, frame=table.frame.drop(names.columns))
    table = measurements(table, options.columns is not None, gaps)
    if model is not None and table.frame.width != model.n_features_in_:
        raise ValueError(
            f"the model takes {model.n_features_in_} unnamed columns, "
            f"but {table.source} has {table.frame.width} with numbers"
        )
    return table, names


def as_fitted(model: Any, frame: pl.DataFrame) -> Any:
    """`frame` with names only if the model has them."""
    return frame if hasattr(model, "feature_names_in_") else frame.to_numpy()


def write_results(folder: Path, files: list[str], page: str, found: Any, data: Any) -> None:
    """The page, the summary, the table of rows and the model, under the names in `files`."""
    summary = found.summary() | {"read": data.notes}
    rows = data.joined(found.per_row()) if isinstance(data, Table) else found.per_row()
    write_all(folder, files, [page, summary, rows, found.model.save])
