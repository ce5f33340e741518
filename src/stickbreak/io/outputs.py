"""The output folder: a run's files are written all or none, and take the place of an earlier run's.

`summary.json` lists the results under "files". That tells them from the user's files of the same
names, which are neither replaced nor removed.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from stickbreak.persistence.archive import is_archive, replacing
from stickbreak.persistence.scratch import scratch, sweep

SUMMARY, MODEL, INTERRUPTED = "summary.json", "model.npz", "model-interrupted.npz"
REPORT = "report.html"
_TABLES = "labels|groups|imputed|documents|topics|segments|features|predictions|marginals"
_TABLES += "|changes|forecast"
CHECKPOINT = r"checkpoint-[0-9a-f]{10}\.npz"
# Every name that any verb writes.
WRITTEN = (
    rf"report\.html|summary\.json|speakers\.rttm|({_TABLES})\.csv|model(-interrupted)?\.npz"
    rf"|model\.bif|labelled\.(csv|parquet|xlsx)|{CHECKPOINT}"
)
_SCRATCH = rf"\.rows-[0-9a-f]{{10}}|\.+({WRITTEN})(\.[0-9a-f]{{8,10}}\.part)+"


@contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    """The folder, cleared of what dead runs left. If it is new and stays empty, it goes again."""
    line = [folder, *folder.absolute().parents]
    new = list(takewhile(lambda path: not path.exists(), line))
    if not line[len(new)].is_dir():
        raise ValueError(f"--out needs a folder, but {line[len(new)]} is a file")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        sweep(folder, _SCRATCH)
        yield
    finally:
        with suppress(OSError):
            for path in new:
                path.rmdir()


def rows_folder(folder: Path) -> AbstractContextManager[Path]:
    """For a copy of the table, which the workers of a cluster may have to read."""
    folder.mkdir(parents=True, exist_ok=True)
    return scratch(folder, ".rows-")


def checkpoints_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.glob("checkpoint-*") if re.fullmatch(CHECKPOINT, p.name))


def results_in(folder: Path) -> list[str]:
    """The files that the last run listed as results, and that are still there."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        names = json.loads((folder / SUMMARY).read_bytes())["files"]
        if SUMMARY in names:
            return [n for n in names if re.fullmatch(WRITTEN, n) and (folder / n).is_file()]
    return []


def is_among(path: Path, inputs: Sequence[Path]) -> bool:
    return path.exists() and any(source.exists() and path.samefile(source) for source in inputs)


def check_destination(folder: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    """Refuse, before any work is done, a folder where the files could not go or would do harm."""
    earlier = results_in(folder)
    vouched = not earlier and _has_report(folder)
    for path in (folder / name for name in names):
        if path.is_dir():
            raise ValueError(f"{path} is a folder: choose another --out")
        if is_among(path, inputs):
            raise ValueError(f"the input {path} would be overwritten: choose another --out")
        # An interrupted run leaves a model, and no list.
        if path.exists() and not (
            vouched or path.name in earlier or (path.is_file() and is_archive(path))
        ):
            raise ValueError(
                f"{path} is not from an earlier run, and would be overwritten: "
                "move it, or choose another --out"
            )


def _has_report(folder: Path) -> bool:
    """Whether a folder with no list is one of results: its report is ours, or all its names are."""
    if not (report := folder / REPORT).is_file():
        return False
    names = {name for name in os.listdir(folder) if not name.startswith(".")}
    only_ours = SUMMARY in names and all(re.fullmatch(WRITTEN, name) for name in names)
    return only_ours or b"Made by stickbreak" in report.read_bytes()


def write_all(
    folder: Path,
    names: Sequence[str],
    contents: Sequence[Any],
    ready: Callable[[], None] = lambda: None,
) -> None:
    """Write drafts, call `ready` once all are written, and give them their `names`.

    A content is text, a dict for JSON, a frame for CSV, or a function that writes to a path.
    """
    folder.mkdir(parents=True, exist_ok=True)
    files = dict(zip(names, contents, strict=True))
    with ExitStack() as stack:
        for name in sorted(files, key=SUMMARY.__eq__):  # the last is renamed first
            draft = stack.enter_context(replacing(folder / name))
            try:
                _write(files[name], draft)
            except OSError as error:
                cause = error.strerror or str(error).partition("\n")[0]
                raise OSError(
                    error.errno, f"{cause}. No file was changed", folder / name
                ) from error
        ready()


def _write(content: Any, draft: Path) -> None:
    if isinstance(content, dict):
        content = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    if isinstance(content, str):
        draft.write_text(content, encoding="utf-8")
    elif isinstance(content, pl.DataFrame):
        write_table(content, draft)
    else:
        content(draft)
    with draft.open("r+b") as file:  # some disks tell only now that they are full
        os.fsync(file.fileno())


def write_table(frame: pl.DataFrame, file: Path | BinaryIO) -> None:
    """CSV in which no text can be taken for a formula by a spreadsheet.

    An open file takes one block of rows after another, and gets the header with the first.
    """
    with file.open("wb") if isinstance(file, Path) else nullcontext(file) as target:
        if not target.tell():
            names = _inert(pl.Series(frame.columns))
            target.write(names.to_frame().transpose().write_csv(include_header=False).encode())
        for block in frame.iter_slices(max(1_000_000 // frame.width, 1)):
            text = pl.DataFrame(map(_inert, block)).write_csv(include_header=False)
            target.write(text.encode())


def _inert(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        values = (None if value is None else str(value) for value in column.to_list())
        column = pl.Series(column.name, values, pl.String)
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    column = column.cast(pl.String)
    text = (distinct := column.unique()).str.replace(r"^(\s*[=@]|[\t\r]|\s*[+-].*[^\d.])", "'${1}")
    # Where the list separator is a semicolon or a tab, a spreadsheet starts a cell after one.
    text = text.str.replace_all(r'([;\t])(["\s]*([=@]|[+-][\d.]*[^\d.\s]))', "${1}'${2}")
    return column if text.equals(distinct) else column.replace(distinct, text)
