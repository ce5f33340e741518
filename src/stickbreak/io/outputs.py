"""Writing a command's files, all of them or none."""

import json
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from stickbreak.archive import replacing


def check_destination(folder: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    """Refuse, before any work is done, a folder where the files could not go or would do harm."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f"--out needs a folder, but {nearest} is a file")
    for path in (folder / name for name in names):
        if path.is_dir():
            raise ValueError(f"{path} is a folder: choose another --out")
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise ValueError(f"the input {path} would be overwritten: choose another --out")


def write_all(folder: Path, names: Sequence[str], contents: Sequence[Any]) -> None:
    """Write drafts, which take their `names` once all are written.

    A content is text, a dict for JSON, a frame for CSV, or a function that writes to a path.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for name, content in zip(names, contents, strict=True):
            draft = stack.enter_context(replacing(folder / name))
            if isinstance(content, dict):
                content = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
            if isinstance(content, str):
                draft.write_text(content, encoding="utf-8")
            elif isinstance(content, pl.DataFrame):
                write_table(content, draft)
            else:
                content(draft)


def write_table(frame: pl.DataFrame, file: Path | BinaryIO) -> None:
    """CSV in which no text can be taken for a formula by a spreadsheet.

    An open file takes one block of rows after another, and gets the header with the first.
    """

    def inert(text: pl.Series) -> pl.Series:
        return text.str.replace(r"^(\s*[=@]|[\t\r]|\s*[+-].*[^\d.])", "'${1}")

    names = inert(pl.Series(frame.columns))
    textual = pl.String, pl.Categorical, pl.Enum
    columns = [inert(c.cast(pl.String)) if c.dtype in textual else c for c in frame]
    frame = pl.DataFrame([c.alias(name) for c, name in zip(columns, names, strict=True)])
    frame.write_csv(file, include_header=isinstance(file, Path) or not file.tell())
