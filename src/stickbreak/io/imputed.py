"""Writing a table again with its gaps filled. Every other cell is copied as it was written."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import polars as pl

from stickbreak.data.text import as_text, opened
from stickbreak.io.tables.formats import Delimited
from stickbreak.io.tables.reader import Block, File, Reader, find, match
from stickbreak.io.tables.table import Table

Impute = Callable[[pl.DataFrame], pl.DataFrame]

# A formula, or a call of a function or a program. "+49 30 1234" and "@name" run nothing.
_FORMULA = r"""\s*(=\s*[^\s=]|[@+-].*(\pL\w*\(|\|.*!))"""


def write_imputed(table: Table, impute: Impute, path: Path) -> None:
    """A block at a time, with the header, separator and decimal marks of the input."""
    if (reader := table.reader) is None:  # an example, which has no gaps
        table.whole.write_csv(path)
        return

    def change(block: Block, file: File) -> pl.DataFrame:
        return _filled(block.whole, block.frame.select(table.frame.columns), impute, file)

    write_copy(reader, change, path)


def write_copy(
    reader: Reader,
    change: Callable[[Block, File], pl.DataFrame],
    path: Path,
    added: Sequence[str] = (),
) -> None:
    """`change` gives all the cells of a block, and its `added` columns."""
    first, names = reader.files[0], list[str]()
    for file in reader.files:
        names += [own for own in file.names if not _among(own, file, names)]
    separator = first.separator if first.separator in ";\t|" else ","
    with path.open("wb") as target:

        def write(columns: Iterable[pl.Series]) -> None:
            frame = pl.DataFrame(map(_defused, columns))
            target.write(frame.write_csv(separator=separator, include_header=False).encode())

        if first.heading:
            heading = [*first.heading, *names[len(first.heading) :], *added]
            write(pl.Series(str(j), [name], pl.String) for j, name in enumerate(heading))
        for number, blocks in groupby(reader.blocks(), lambda block: block.file):
            file = reader.files[number]
            places = {_among(own, file, names): own for own in file.names} | {n: n for n in added}
            for block in _as_written(blocks, file, reader):
                cells = change(block, file)
                absent = pl.Series(dtype=pl.String).clear(cells.height)
                write(
                    (cells[places[n]] if n in places else absent).alias(n) for n in [*names, *added]
                )


def _among(own: str, file: File, names: list[str]) -> str | None:
    """The name that a column of `file` has in the result."""
    found = match(own, names)
    return found if found == own or found not in file.names else None


def _as_written(blocks: Iterator[Block], file: File, reader: Reader) -> Iterator[Block]:
    """With the spaces around the cells of delimited text, which the reader strips."""
    if not file.places:
        yield from blocks
        return
    with opened(file.content, reader.most) as content:
        rows = iter(Delimited(as_text(content), decimal=reader.options.decimal, strip=False))
        held, start = next(rows), 1
        for block in blocks:
            while start + held.height <= block.lines[-1]:
                held = pl.concat([held, next(rows)])
            whole = held.select(**file.places)[block.lines - start]
            held, start = held[int(block.lines[-1] + 1 - start) :], block.lines[-1] + 1
            yield block._replace(whole=whole)


def _filled(whole: pl.DataFrame, given: pl.DataFrame, impute: Impute, file: File) -> pl.DataFrame:
    gaps = {c.name: (c.fill_nan(None) if c.dtype.is_float() else c).is_null() for c in given}
    if not (gaps := {name: own for name, own in gaps.items() if own.any()}):
        return whole
    filled, columns = impute(given), []
    for name, own in gaps.items():
        values, cells = filled[name], whole[find(name, whole)]
        values = values.fill_nan(None) if values.dtype.is_float() else values
        if (own := own & values.is_not_null()).any():
            text = spelled(values, file).alias(cells.name)
            columns.append(text.zip_with(own, cells.cast(pl.String)))
    return whole.with_columns(columns)


def spelled(values: pl.Series, file: File) -> pl.Series:
    """As the column's other cells are, so that the file can be read again."""
    text = values.cast(pl.String)
    if not values.dtype.is_float():
        return text
    text = text.str.strip_suffix(".0")
    marks = {name: plan[0] for name, plan in file.plan.items() if isinstance(plan, tuple)}
    if (tally := file.tallies.get(values.name)) is None:
        return text.str.replace(".", ",", literal=True) if "," in marks.values() else text
    if marks.get(values.name) == "," or (tally.marked is None and "," in marks.values()):
        text = text.str.replace(".", ",", literal=True)
    example = next((cell for _, cell in tally.units.values()), "")
    unit = re.search(r"(?<=\d)\s*[^\d\s.,)]+$", example)
    return text + (f" {tally.unit}" if tally.unit else unit[0] if unit else "")


def _defused(column: pl.Series) -> pl.Series:
    """As CSV can hold it, with an apostrophe before what a spreadsheet would run."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        values = (None if value is None else str(value) for value in column.to_list())
        column = pl.Series(column.name, values, pl.String)
    if column.dtype != pl.String:
        return column
    return column.str.replace_all(rf'(^|[;\t]"?)({_FORMULA})', "${1}'${2}")
