"""From a verb's arguments to its table: an example, files read whole, or large files in blocks."""

from argparse import Namespace
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from sklearn import datasets

from stickbreak.cli.running import log
from stickbreak.data.text import is_stream
from stickbreak.io import examples, typed
from stickbreak.io.outputs import rows_folder
from stickbreak.io.tables.large import Large, in_place, spool
from stickbreak.io.tables.parsing import folded
from stickbreak.io.tables.reader import Options, find, match
from stickbreak.io.tables.table import Table, measurements, read_tables, table_of
from stickbreak.numerics.distributed import client_for
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.scratch import temporary

LARGE_BYTES = 100_000_000  # of text, or of a typed file's cells as doubles
_PACKING = 5  # about how much gzip shrinks a table


def reading_options(
    arguments: Namespace,
    keys: Sequence[str] = (),
    columns: Sequence[str] | None = None,
    categories: Mapping[str, Collection[Any]] | None = None,
) -> Options:
    """`keys`, such as groups, are read too, as text. A saved model gives the last two."""
    given = vars(arguments)
    columns, declared = columns or given.get("columns"), list[str]()
    described = given.get("describe") or []
    ignore = [n for n in given.get("ignore") or () if folded(n) not in map(folded, described)]
    ignored = set(map(folded, ignore))
    for option in "categories", "counts", "angles", "groups", "known", "target":
        names = [value] if isinstance(value := given.get(option) or [], str) else value
        if both := [name for name in names if folded(name) in ignored]:
            raise ValueError(f"column {both[0]!r} is given to both --{option} and --ignore")
        declared += names
    return Options(
        columns=list(dict.fromkeys([*columns, *keys, *declared, *described])) if columns else None,
        ignore=ignore,
        decimal=given.get("decimal"),
        header=given.get("header"),
        text=[*(given.get("categories") or ()), *keys],
        categories=categories or {},
        sheet=given.get("sheet"),
    )


def read_table(arguments: Namespace, options: Options, target: bool = False) -> Table:
    """The files, or an example, with its `target` if that is wanted."""
    if not (name := arguments.example):
        return read_tables(arguments.files, options)
    if name in examples.NAMES:
        return table_of(f"the {name} example", examples.example(name), options)
    load = getattr(datasets, f"load_{name.replace('-', '_')}")
    bunch = load(scaled=False) if name == "diabetes" else load()
    frame = pl.DataFrame(bunch.data, schema=[str(column) for column in bunch.feature_names])
    if target:
        named = "target_names" in bunch
        values = bunch.target_names[bunch.target].astype(str) if named else bunch.target
        frame = frame.with_columns(target=values)
    return table_of(f"the {name} example", frame, options)


@contextmanager
def open_table(
    arguments: Namespace, options: Options, whole: bool, model: Any = None
) -> Iterator[Table]:
    """The table, which is `Large` if its files are, unless it is needed `whole`.

    The columns of --describe stand apart.
    """
    with _opened(arguments, options, whole) as table:
        asked, frame = vars(arguments).get("describe") or (), table.frame
        for name in asked:
            if why := table.set_aside.get(
                find(name, table.whole if match(name, frame.columns) is None else frame)
            ):
                raise ValueError(f"column {name!r} cannot be described, as it holds {why}")
        names = list(dict.fromkeys(find(name, frame) for name in asked))
        if used := [
            name
            for name in names
            if name in getattr(model, "columns_", getattr(model, "feature_names_in_", ()))
        ]:
            raise ValueError(
                f"--describe is for other columns than the model's, such as {used[0]!r}"
            )
        if len(names) == frame.width:
            raise ValueError("no column is left to cluster beside those of --describe")
        described = pl.DataFrame([frame[name] for name in names])
        yield replace(table, frame=frame.drop(names), described=described) if names else table


@contextmanager
def _opened(arguments: Namespace, options: Options, whole: bool) -> Iterator[Table]:
    """A typed file of numbers is read in place. Anything else is first cleaned into Parquet, which
    lies under --out meanwhile, since that is a disk and the workers of a cluster may see it.
    """
    if whole or not is_large(paths := arguments.files):
        again = vars(arguments).get("impute") or vars(arguments).get("with_input")
        if again and any(map(is_stream, arguments.files)):
            with temporary() as copies:
                yield read_tables(arguments.files, options, copies)
        else:
            yield read_table(arguments, options)
        return
    with Pool(arguments.jobs, client_for()) as pool, ExitStack() as stack:
        alike = set(map(typed.signature, paths)) in ({typed.PARQUET}, {typed.NUMPY})
        table = in_place(paths, options, pool) if alike else None
        if table is None:
            log.info("reading")
            folder = stack.enter_context(rows_folder(arguments.out))
            table = spool(paths, options, folder, pool)
        yield table


def all_rows(table: Table, arguments: Namespace) -> Any:
    """What to fit: a NumPy file's matrix as it lies, the frame, or its columns from every block."""
    names, named = table.frame.columns, ("columns", "categories", "counts", "angles")
    matrix = None if any(map(vars(arguments).get, named)) else typed.mapped(arguments.files)
    if matrix is not None and matrix.shape[1] == len(names) and not arguments.scheduler:
        return matrix
    if not isinstance(table, Large):
        return table.frame
    return table.blocks.converted(lambda block, _: block.select(names), len(names))


def is_large(paths: Sequence[Path], known: Callable[[Path], float | None] = lambda _: None) -> bool:
    """Unless its size is `known`, a folder, which is a Parquet data set, counts as large."""

    def size(path: Path) -> float:
        if (found := known(path)) is not None:
            return found
        if path.is_dir():
            return LARGE_BYTES
        if not typed.is_typed(path):
            return path.stat().st_size * (_PACKING if path.suffix.lower() == ".gz" else 1)
        return 8 * typed.cells_in(path)

    return not any(map(is_stream, paths)) and sum(map(size, paths)) >= LARGE_BYTES


@contextmanager
def open_numbers(
    arguments: Namespace, groups: list[str], gaps: bool, model: Any = None, whole: bool = True
) -> Iterator[tuple[Table, pl.DataFrame]]:
    """The numeric columns, which are those of `model` if one is given, and the `groups` columns."""
    options = reading_options(arguments, groups, list(getattr(model, "feature_names_in_", ())))
    with open_table(arguments, options, whole, model) as table:
        names = pl.DataFrame([table.frame[find(n, table.frame)] for n in dict.fromkeys(groups)])
        table = replace(table, frame=table.frame.drop(names.columns))
        table = measurements(table, options.columns is not None, gaps)
        if model is not None:
            require_width(model, table, " with numbers")
        yield table, names


def require_width(model: Any, table: Table, which: str = "") -> None:
    if table.frame.width != model.n_features_in_:
        raise ValueError(
            f"the model takes {model.n_features_in_} unnamed columns, "
            f"but {table.source} has {table.frame.width}{which}"
        )
