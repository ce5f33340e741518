"""A Parquet data set as blocks that can each be read alone."""

import os
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from stickbreak.numerics.cluster import block_cells

_BLOCK_CELLS = 2_000_000  # small row groups are joined up to this
_MOST_CELLS = 12_000_000  # a larger row group is copied out in pieces, as it is only read whole


def open_dataset(source: Any) -> Any:
    """Of a file, a folder or a list of those. Columns are matched by name, and types widened."""
    if isinstance(source, ds.Dataset):
        return source
    files: list[Any] = []
    schemas = []
    for path in map(os.path.abspath, source if isinstance(source, list) else [source]):
        if not os.path.exists(path):
            raise FileNotFoundError(2, "No such file or directory", path)
        try:
            part = ds.dataset(
                path, format="parquet", partitioning="hive" * os.path.isdir(path) or None
            )
            own = list(part.get_fragments())
            schemas += [part.schema, *(file.physical_schema for file in own)]
        except pa.ArrowException as error:
            raise ValueError(f"{path} is not Parquet: {error}") from error
        if not own:
            raise ValueError(f"{path} holds no Parquet files")
        files += own
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"the files disagree on a column: {error}") from error
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    schema = pa.schema(field for field in schema if field.name not in index or field.name[0] != "_")
    return ds.FileSystemDataset(files, schema, files[0].format, files[0].filesystem)


def parquet_loaders(
    source: Any, client: Any = None
) -> tuple[list[Callable[..., Any]], list[int], int]:
    """A function that reads each block, each block's rows, and the number of columns.

    Such a function may be given the columns to read, as a dictionary from new names to old.
    Without a cluster's `client`, a row group may make several blocks, best read in order.
    """
    dataset = open_dataset(source)
    schema, width = dataset.schema, len(dataset.schema)
    runs: list[list[Any]] = []
    lengths: list[int] = []
    folder, most = None, _BLOCK_CELLS
    if client is not None:
        most = max(most, block_cells(client, dataset.count_rows() * width))
    for file in dataset.get_fragments():
        for group in file.split_by_row_group():
            pieces = [group]
            if group.row_groups[0].num_rows * width > _MOST_CELLS:
                folder = folder or _Folder()
                pieces = _in_pieces(group, folder.path / f"{len(runs)}.parquet")
            for piece in pieces:
                if not (n := piece.row_groups[0].num_rows):
                    continue
                if not runs or (lengths[-1] + n) * width > most:
                    runs.append([])
                    lengths.append(0)
                runs[-1].append(piece)
                lengths[-1] += n
    loaders: list[Callable[..., Any]] = [partial(_read, run, schema, folder) for run in runs]
    if client is not None:
        return loaders, lengths, width
    recent, blocks = _Recent(), []
    for load, n in zip(loaders, lengths, strict=True):
        size = -(-n // max(1, n * width // (_BLOCK_CELLS // 2)))
        blocks += [(load, start, min(size, n - start)) for start in range(0, n, size)]
    return [partial(recent.part, *block) for block in blocks], [n for *_, n in blocks], width


class _Recent:
    """Keeps the last row groups that were decoded, for the threads that want parts of them."""

    def __init__(self) -> None:
        self._lock, self._tables = Lock(), OrderedDict[Any, tuple[Lock, list[Any]]]()

    def part(self, load: Callable[..., Any], start: int, n: int, names: Any = None) -> Any:
        with self._lock:
            lock, table = self._tables.setdefault((load, str(names)), (Lock(), []))
            if len(self._tables) > 2:
                self._tables.popitem(last=False)
        with lock:
            table[:] = table or [load(names)]
        return table[0].slice(start, n)


class _Folder:
    """A temporary folder that lasts as long as any loader does."""

    def __init__(self) -> None:
        self._owner = TemporaryDirectory(prefix="stickbreak-")
        self.path = Path(self._owner.name)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()  # only this process may remove it


def _in_pieces(group: Any, path: Path) -> list[Any]:
    file = pq.ParquetFile(group.open(), buffer_size=1 << 16, pre_buffer=False)
    size = max(1, _BLOCK_CELLS // len(file.schema_arrow))
    with pq.ParquetWriter(path, file.schema_arrow, compression="none", use_dictionary=False) as out:
        for batch in file.iter_batches(size, [group.row_groups[0].id], use_threads=False):
            out.write_batch(batch)
    files = pa.fs.LocalFileSystem()
    return list(
        group.format.make_fragment(
            str(path), files, group.partition_expression
        ).split_by_row_group()
    )


def _read(groups: Sequence[Any], schema: Any, _folder: Any, names: Any = None) -> Any:
    columns = names and {name: ds.field(own) for name, own in names.items()}
    options = ds.ParquetFragmentScanOptions(pre_buffer=False)
    try:
        return pa.concat_tables(
            group.to_table(schema, columns, fragment_scan_options=options) for group in groups
        )
    except (pa.ArrowInvalid, OSError) as error:
        raise ValueError(f"{groups[0].path} cannot be read: {error}") from error
