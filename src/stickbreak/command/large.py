"""Opening a table that is too large to hold, as blocks."""

import os
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from stickbreak.command.progress import log
from stickbreak.command.running import identity
from stickbreak.data.stored import Stored, as_stored, from_loaders
from stickbreak.data.text import is_stream
from stickbreak.io.origins import Origins, identifier_in
from stickbreak.io.reader import Options, choose, is_parquet, summarised
from stickbreak.io.tables import source_of
from stickbreak.numerics.cluster import client_for
from stickbreak.numerics.pool import Pool

LARGE_BYTES = 100_000_000  # of text, or of Parquet's cells as doubles
_JUDGED = 10_000  # rows that show what the columns hold
_PACKING = 5  # about how much gzip shrinks a table


@dataclass(frozen=True, eq=False)
class Large:
    """As `Table`, but `frame` has the first rows only. `blocks` are Arrow tables."""

    source: str
    frame: pl.DataFrame
    set_aside: dict[str, str]
    notes: list[str]
    blocks: Stored
    joined: Callable[[pl.DataFrame], pl.DataFrame]


def is_large(paths: Sequence[Path]) -> bool:
    """A folder, which is a Parquet data set, always counts as large."""

    def size(path: Path) -> float:
        if path.is_dir():
            return LARGE_BYTES
        if not is_parquet(path):
            return path.stat().st_size * (_PACKING if path.suffix.lower() == ".gz" else 1)
        try:
            table = pl.scan_parquet(path, glob=False)
            return 8 * table.select(pl.len()).collect().item() * len(table.collect_schema())
        except pl.exceptions.PolarsError:  # the reader will say what is wrong
            return 0

    return not any(map(is_stream, paths)) and sum(map(size, paths)) >= LARGE_BYTES


@contextmanager
def open_large(arguments: Namespace, options: Options) -> Iterator[Large]:
    """Parquet of numbers is read where it is. Anything else is first cleaned into Parquet files,
    which lie under --out meanwhile, since that is a disk and the workers of a cluster may see it.
    """
    with ExitStack() as stack:
        pool = stack.enter_context(Pool(arguments.jobs, client_for()))
        if all(map(is_parquet, arguments.files)) and (
            table := _in_place(arguments.files, options, pool)
        ):
            yield table
            return
        from stickbreak.io.large import spool

        log.info("reading")
        folder = arguments.out / f".rows-{identity(arguments)}"
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        found = spool(arguments.files, options, folder)
        frame, blocks = pl.read_parquet(found.paths[0], n_rows=1, glob=False), found.paths
        stored = as_stored(blocks, pool)
        assert stored is not None
        yield Large(
            source_of(arguments.files), frame, found.set_aside, found.notes, stored, found.joined
        )


def _in_place(paths: Sequence[Path], options: Options, pool: Pool) -> Large | None:
    """None if text has to be cleaned."""
    from stickbreak.data.parquet import open_dataset, parquet_loaders  # Arrow is slow to import

    dataset = open_dataset(list(paths))
    loaders, lengths, _ = parquet_loaders(dataset, pool.client is None)
    if not loaders:
        raise ValueError(f"{paths[0]}: it has no rows")
    head = pl.DataFrame(loaders[lengths.index(max(lengths))]().slice(0, _JUDGED))
    chosen, set_aside = choose(head, options)
    key = identifier_in(head)
    if any(head[own].dtype == pl.String and own != key for own in chosen.values()):
        return None
    counts = [file.metadata.num_rows for file in dataset.get_fragments()]
    runs = {"row": np.cumsum(counts) - counts, "file": range(len(counts)), "line": None}
    origins = Origins([os.path.relpath(file) for file in dataset.files], pl.DataFrame(runs))
    keys = (pl.DataFrame(load({key: key})).to_series() if key else None for load in loaders)
    frame = pl.DataFrame({name: head[own] for name, own in chosen.items()})
    return Large(
        source_of(paths),
        frame,
        set_aside,
        [summarised(sum(lengths), head.width, frame.schema)],
        from_loaders([partial(load, chosen) for load in loaders], lengths, len(chosen), pool),
        lambda rows: origins.joined(rows, next(keys)),
    )
