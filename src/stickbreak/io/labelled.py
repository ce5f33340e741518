"""Writing the user's table again, with a result for each row beside it.

The copy has the format of the input: Parquet with its types, a workbook with its sheets and
styles, or else CSV with each cell as it was written.
"""

import io
import math
import warnings
import zipfile
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stickbreak.data.phrases import printable
from stickbreak.data.text import is_stream
from stickbreak.io import typed
from stickbreak.io.imputed import spelled, write_copy
from stickbreak.io.tables.reader import Block, File
from stickbreak.io.tables.table import Table

_BLOCK_CELLS = 2_000_000

# Gives the results of all the rows, in order, in frames of any length.
Results = Callable[[], Iterator[pl.DataFrame]]


def labelled_name(paths: Sequence[Path]) -> str:
    suffix = "csv"
    if paths and not any(map(is_stream, paths)):
        with suppress(OSError, zipfile.BadZipFile):  # reading will say what is wrong
            if all(
                typed.is_typed(path) and typed.signature(path) == typed.PARQUET for path in paths
            ):
                suffix = "parquet"
            elif len(paths) == 1:
                with zipfile.ZipFile(paths[0]) as book:
                    suffix = "xlsx" if "xl/workbook.xml" in book.namelist() else suffix
    return f"labelled.{suffix}"


def write_labelled(table: Table, results: Results, path: Path) -> None:
    writers = {".csv": _write_text, ".parquet": _write_parquet, ".xlsx": _write_workbook}
    writers[path.suffix](table, _Beside(results()), path)


class _Beside:
    """Hands out the results for the next rows, under names that the input does not have."""

    def __init__(self, frames: Iterator[pl.DataFrame]) -> None:
        self._frames, self._held = frames, next(frames)

    def take(self, n: int, taken: Container[str]) -> pl.DataFrame:
        while self._held.height < n:
            self._held = pl.concat([self._held, next(self._frames)])
        own, self._held = self._held[:n], self._held[n:]

        def free(name: str) -> str:
            return free(f"stickbreak {name}") if name in taken else name

        return own.rename(free)


def _write_text(table: Table, beside: _Beside, path: Path) -> None:
    if table.reader is None:  # an example
        table.whole.hstack(beside.take(table.whole.height, table.whole.columns)).write_csv(path)
        return
    taken = {name for file in table.reader.files for name in file.names}

    def change(block: Block, file: File) -> pl.DataFrame:
        more = beside.take(block.whole.height, taken)
        return block.whole.hstack([spelled(c, file) if c.dtype.is_float() else c for c in more])

    write_copy(table.reader, change, path, beside.take(0, taken).columns)


def _write_parquet(table: Table, beside: _Beside, path: Path) -> None:
    import pyarrow as pa  # slow to import
    import pyarrow.parquet as pq

    from stickbreak.data.parquet import parquet_loaders

    assert table.reader is not None
    paths = [file.content for file in table.reader.files]
    with ExitStack() as stack:
        writer = None
        if len(paths) == 1 and paths[0].is_file():  # whose types need not agree with any other's
            source = stack.enter_context(pq.ParquetFile(paths[0]))
            blocks = source.iter_batches(max(_BLOCK_CELLS // len(source.schema), 1))
        else:
            blocks = (load() for load in parquet_loaders(paths)[0])
        for rows in (pa.table(block) for block in blocks):
            more = beside.take(rows.num_rows, rows.column_names).to_arrow()
            for name, column in zip(more.column_names, more.columns, strict=True):
                rows = rows.append_column(name, column)
            writer = writer or stack.enter_context(pq.ParquetWriter(path, rows.schema))
            writer.write_table(rows)


def _write_workbook(table: Table, beside: _Beside, path: Path) -> None:
    """A formula gives way to its value, which a copy could not keep beside it."""
    import openpyxl

    assert table.reader is not None
    (file,) = table.reader.files
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            book = openpyxl.load_workbook(
                io.BytesIO(file.content.read_bytes()), data_only=True, rich_text=True
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{file.path} cannot be copied: save it again, or as CSV") from error
    sheet, last = book[file.sheet], 0
    for each in book.worksheets:
        for cell in (cell for row in each.iter_rows() for cell in row if cell.value is not None):
            last = max(last, cell.column * (each is sheet))
            if isinstance(cell.value, int | float) and not isinstance(cell.value, bool):
                _put(cell, cell.value)
    lines = np.concatenate([block.lines for block in table.reader.blocks()]).tolist()
    more = beside.take(len(lines), file.names)
    rows = list(zip(lines, more.iter_rows(), strict=True))
    if file.heading:
        above = range(lines[0] - 1, 0, -1)
        rows += [
            (n, tuple(more.columns)) for n in above if any(c.value is not None for c in sheet[n])
        ][:1]
    for line, values in rows:
        for place, value in enumerate(values, last + 1):
            if value is not None:
                _put(sheet.cell(line, place), value)
    book.save(path)


def _put(cell: Any, value: Any) -> None:
    """Text as text, even after an equals sign, and a number with all its digits."""
    is_number = not isinstance(value, str) and math.isfinite(value)
    cell.value = repr(value) if is_number else printable(str(value))
    cell.data_type = "n" if is_number else "s"
