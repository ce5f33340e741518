"""From Parquet to blocks of cells, which keep their types."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from stickbreak.data.text import IN_MEMORY
from stickbreak.io.margins import Rows

MOST_PARQUET_CELLS = 250_000_000
_NOT_PARQUET = {".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods"}


def is_parquet(path: Path) -> bool:
    """A folder is taken for a Parquet data set."""
    if path.is_dir():
        tables = (file for file in sorted(path.iterdir()) if {*file.suffixes} & _NOT_PARQUET)
        if other := next((file for file in tables if file.name[0] not in "._"), None):
            raise ValueError(
                f"a folder is read as Parquet, but this one holds {other.name}: "
                f"name the files, as in {path / '*'}{other.suffix}"
            )
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def parquet_rows(path: Path, most: int | None) -> Iterator[Rows]:
    from stickbreak.data.parquet import parquet_loaders  # Arrow is slow to import

    loaders, lengths, width = parquet_loaders(path)
    if most is not None and sum(lengths) * width > MOST_PARQUET_CELLS:
        raise ValueError(f"it is over the limit of {MOST_PARQUET_CELLS:,} cells {IN_MEMORY}")
    if not loaders:
        raise ValueError("it has no rows")
    for load, length, end in zip(loaders, lengths, np.cumsum(lengths), strict=True):
        frame = pl.DataFrame(load()).cast({pl.Categorical: pl.String, pl.Enum: pl.String})
        yield frame, np.arange(end - length, end)
