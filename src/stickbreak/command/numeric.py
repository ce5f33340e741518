"""What the verbs of the small-variance and feature models share: tables of numbers, and files."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from stickbreak.command.cluster import read
from stickbreak.io.outputs import write_all
from stickbreak.io.tables import Options, Table, choose_columns, find


def read_numbers(
    arguments: Namespace, groups: list[str], gaps: bool, model: Any = None
) -> tuple[Table, pl.DataFrame]:
    """The numeric columns, which are those of `model` if one is given, and the `groups` columns."""
    if model is None:
        columns, ignore = arguments.columns, arguments.ignore or ()
    else:
        columns, ignore = list(getattr(model, "feature_names_in_", ())) or None, ()
    options = Options(columns, ignore, arguments.decimal, arguments.header)
    if not (groups or gaps):
        table, names = read(arguments, options), pl.DataFrame()
    else:
        wider = replace(options, columns=columns and [*columns, *groups], mixed=True, text=groups)
        mixed = read(arguments, wider)
        names = mixed.frame.select(find(name, mixed.frame) for name in dict.fromkeys(groups))
        frame = mixed.frame.drop(names.columns).fill_nan(None)
        filled = frame.fill_null(strategy="forward").fill_null(strategy="backward")
        table = choose_columns(mixed.source, filled if gaps else frame, Options(columns))
        kept = frame.select(table.frame.columns).cast(pl.Float64)
        table = Table(table.source, kept, mixed.set_aside | table.set_aside)
    if model is not None and table.frame.width != model.n_features_in_:
        raise ValueError(
            f"the model takes {model.n_features_in_} unnamed columns, "
            f"but {table.source} has {table.frame.width} with numbers"
        )
    return table, names


def as_fitted(model: Any, frame: pl.DataFrame) -> Any:
    """`frame` with names only if the model has them."""
    return frame if hasattr(model, "feature_names_in_") else frame.to_numpy()


def write_results(folder: Path, files: list[str], page: str, found: Any) -> None:
    """The page, the summary, the table of rows and the model, under the names in `files`."""
    contents = [page, found.summary(), found.per_row(), found.model.save]
    write_all(folder, files, contents)
