"""The one reader of tables: files of any format, in blocks, each column judged as a whole."""

import csv
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import polars as pl

from stickbreak.data.phrases import counted, short
from stickbreak.data.text import as_text, blaming, copy_stream, is_stream, name_of, opened
from stickbreak.io import arff
from stickbreak.io.tables import parsing
from stickbreak.io.tables.dates import Dates
from stickbreak.io.tables.formats import (
    SEPARATORS,
    SIGNATURES,
    Delimited,
    listed,
    read_sheet,
    typed_rows,
)
from stickbreak.io.tables.margins import Body, Rows, Totals, described
from stickbreak.io.tables.parsing import Spellings, folded, respelled
from stickbreak.io.typed import is_typed, unusable, with_places
from stickbreak.numerics.arrays import Array


@dataclass(frozen=True)
class Options:
    """What the user has said about a table."""

    columns: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    decimal: str | None = None
    header: bool | None = None
    text: Sequence[str] = ()
    """Columns that stay text whatever they look like, if they are there."""
    categories: Mapping[str, Collection[Any]] = field(default_factory=dict)
    """A saved model's columns of categories, and how it spells them."""
    optional: Sequence[str] = ()
    """Columns to read besides `columns`, if they are there."""
    sheet: str | None = None
    prose: bool = False
    """Whether the cells are documents, which stay as they are."""


def choose(frame: pl.DataFrame, options: Options) -> tuple[dict[str, str], dict[str, str]]:
    """From the name of each chosen column to its name in `frame`, and those set aside."""
    ignored = {find(name, frame): "ignored" for name in with_places(options.ignore, frame.columns)}
    names: dict[str, str] = {}
    extra = [name for name in options.optional if name and match(name, frame.columns)]
    for name in *with_places(options.columns or frame.columns, frame.columns), *extra:
        names.setdefault(own := find(name, frame), name)
        if own not in ignored and (why := unusable(frame[own], name in (*options.text, *extra))):
            if not options.columns:
                ignored[own] = why
            elif not frame[own].dtype.is_integer():
                raise ValueError(f"column {own!r} cannot be used, as it holds {why}")
    if not (chosen := {name: own for own, name in names.items() if own not in ignored}):
        raise ValueError(f"every column is ignored or set aside: {listed([*{*ignored.values()}])}")
    return chosen, ignored


def match(name: str, names: Sequence[str]) -> str | None:
    """This name or, if there is just one, this name in another case or with other spaces."""
    alike = [name] if name in names else [own for own in names if folded(own) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def find(name: str, frame: pl.DataFrame) -> str:
    """The column that `name` matches."""
    if frame.get_column(name, default=None) is not None:
        return name
    if (found := match(name, frame.columns)) is None:
        raise ValueError(f"there is no column {name!r} among {listed(frame.columns)}")
    return found


T = TypeVar("T")


class Block(NamedTuple):
    frame: pl.DataFrame
    """The chosen columns, as numbers or as cleaned text."""
    whole: pl.DataFrame
    """Every column as it was read."""
    file: int
    lines: Array


@dataclass(eq=False)
class File:
    """One file, and what reading it has shown."""

    path: Path
    content: Path
    """The same, or the copy of a stream."""
    separator: str = ","
    typed: bool = False
    sheet: str = ""
    names: list[str] = field(default_factory=list)
    heading: Sequence[str | None] = ()
    """The same as they are written, if they are."""
    places: dict[str, str] = field(default_factory=dict)
    """Where each is among the columns of `Delimited`."""
    nominal: Sequence[str] = ()
    plan: dict[str, Any] = field(default_factory=dict)
    """For a column of numbers its decimal mark and unit, and for text its respellings."""
    form: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    tallies: dict[str, parsing.Tally] = field(default_factory=lambda: defaultdict(parsing.Tally))

    def blamed(self) -> AbstractContextManager[None]:
        return blaming(
            self.path, csv.Error, pl.exceptions.PolarsError, pl.exceptions.PanicException
        )

    def rows(self, options: Options, most: int | None) -> Iterator[Rows]:
        if is_typed(self.content):
            self.typed = True
            for frame, rows in typed_rows(self.content, most, options.prose):
                self.heading = frame.columns
                yield frame, rows
            return
        with opened(self.content, most) as file:
            cells: Any
            if file.peek(4)[:4] in SIGNATURES:
                name, frame = read_sheet(file.read(), options.sheet)
                cells, self.form, self.sheet = [frame], [f"sheet {name!r}"], name
            elif options.sheet is not None:
                raise ValueError("it is not a workbook, so --sheet does not apply")
            elif arff.OPENING.match(file.peek()):
                frame, lines, self.nominal = arff.read_arff(as_text(file).read())
                self.form, self.heading = ["ARFF"], frame.columns
                yield frame, lines
                return
            else:
                cells = Delimited(as_text(file), options.prose, options.decimal)
                self.separator = cells.separator
                self.form = [SEPARATORS[mark] for mark in ";\t| " if mark == self.separator]
            body = Body(cells, options.header, options.prose)
            yield from body
            self.heading, comments = body.heading, getattr(cells, "comments", 0)
            self.places = body.places if isinstance(cells, Delimited) else {}
            self.form += ["no header"] * (not body.header)
            self.left_out = [f"comments up to line {comments}"] * bool(comments) + body.left_out


class Reader:
    """The rows of all the files, one file after another. The first decides the columns.

    Streams are copied into `folder`. A file may hold up to `most` bytes.
    """

    def __init__(
        self, paths: Sequence[Path], options: Options, folder: Path, most: int | None
    ) -> None:
        self.options, self.most = options, most
        self.files = [File(path, path) for path in paths]
        for number, file in enumerate(self.files):
            if is_stream(file.path):
                file.content = folder / f"stream-{number}"
                with file.blamed(), file.content.open("wb") as copy:
                    copy_stream(file.path, copy, most)
        self.names: list[str] = []
        self.set_aside: dict[str, str] = {}
        self.spellings: dict[str, Spellings] = {}
        self._text: set[Any] = set()
        self._dates = Dates()

    def read(self, take: Callable[[Iterator[Block]], T]) -> T:
        """`take` of the blocks. Columns are read as a file's first block suggests; if the whole
        of them says otherwise, `take` is called again with the blocks as they should be."""
        result, plans = take(self.blocks(judging=True)), [file.plan for file in self.files]
        for file in self.files:
            file.plan = self._plan(file, final=True)
        if not self._dates.settle() and plans == [file.plan for file in self.files]:
            return result
        del result
        return take(self.blocks())

    def blocks(self, judging: bool = False) -> Iterator[Block]:
        as_given = self.options.columns or any(is_typed(file.content) for file in self.files)
        for number, file in enumerate(self.files):
            with file.blamed():
                for block in _without_totals(self._blocks_of(number, judging), file):
                    if not as_given:
                        block = block._replace(frame=self._dates.converted(block.frame, self._text))
                    yield block

    def _blocks_of(self, number: int, judging: bool) -> Iterator[Block]:
        file, found = self.files[number], dict[str, str]()
        for whole, lines in file.rows(self.options, self.most):
            if not found:
                file.names, found = whole.columns, self._find(whole)
                self._text.update(name for name in found if found[name] in file.nominal)
            cells = pl.DataFrame({name: whole[own] for name, own in found.items()})
            yield Block(self._converted(cells, lines, file, judging), whole, number, lines)

    def _find(self, whole: pl.DataFrame) -> dict[str, str]:
        """Each chosen column's name in this file."""
        if self.options.prose:
            return {}
        if not self.names:
            chosen, self.set_aside = choose(whole, self.options)
            self.names = list(chosen)
            known = self.options.categories
            self._text = {match(name, self.names) for name in (*self.options.text, *known)} - {None}
            self.spellings = {name: Spellings(known.get(name, ())) for name in self.names}
        return {name: find(name, whole) for name in self.names}

    def _converted(
        self, cells: pl.DataFrame, lines: Array, file: File, judging: bool
    ) -> pl.DataFrame:
        texts = {column.name: column for column in cells if column.dtype == pl.String}
        names = [] if file.typed else [name for name in texts if name not in self._text]
        block = pl.DataFrame([texts[name] for name in names])
        plain = block.cast(pl.Float64, strict=False).to_numpy(order="fortran", writable=True).T
        if judging:
            if names:
                parsing.tally(tallies := [file.tallies[n] for n in names], block, plain, lines)
                if not self.options.columns:
                    parsing.find_codes(tallies, block, plain)
            for name, column in texts.items():
                if name not in file.tallies or not parsing.are_numbers([file.tallies[name]]):
                    self.spellings[name].add(column)
        file.plan = plan = file.plan or self._plan(file, final=False)
        done = {}
        numeric = [j for j, name in enumerate(names) if isinstance(plan[name], tuple)]
        for mark in ".", ",":
            if own := [j for j in numeric if plan[names[j]][0] == mark]:
                units = [plan[names[j]][1] for j in own]
                values = parsing.parse(block[:, own], plain[own], mark, units)
                for j, row in zip(own, values, strict=True):
                    done[names[j]] = pl.Series(names[j], row, nan_to_null=True)
        for name in texts.keys() - done:
            done[name] = respelled(texts[name], plan[name], file.typed or name in file.nominal)
        return pl.DataFrame([done.get(column.name, column) for column in cells])

    def _plan(self, file: File, final: bool) -> dict[str, Any]:
        tallies = {
            name: tally
            for name, tally in file.tallies.items()
            if parsing.are_numbers([f.tallies[name] for f in self.files if name in f.tallies])
            or (not tally.fewest(None) and any(f.typed for f in self.files))
        }
        marks = self.options.decimal, parsing.usual_mark(tallies.values(), file.separator)
        if final:
            with file.blamed():
                seen = self.files[: self.files.index(file) + 1]
                for name in file.tallies:
                    parsing.require_one_unit(
                        name, [f.tallies[name] for f in seen if name in f.tallies]
                    )
                for name, tally in tallies.items():
                    parsing.require_numbers(name, tally, *marks)
        return {
            name: (parsing.mark_of(tallies[name], *marks), tallies[name].unit)
            if name in tallies
            else self.spellings[name].changes()
            for name in self.names
        }

    def notes(self, rows: int, schema: pl.Schema) -> list[str]:
        """An account of what was read."""
        plans = [plan for file in self.files for plan in file.plan.values()]
        form = [fact for file in self.files for fact in file.form]
        form += ["decimal commas" for plan in plans if isinstance(plan, tuple) and plan[0] == ","]
        notes = [summarised(rows, len(self.files[0].names), schema, list(dict.fromkeys(form)))]
        trimmed = [file for file in self.files if file.left_out]
        for file in trimmed[:5]:
            where = f" of {name_of(file.path)}" * (len(self.files) > 1)
            notes.append(f"Left out{where}: {'; '.join(file.left_out)}.")
        notes += [f"Rows were left out of {len(trimmed) - 5} more files."] * (len(trimmed) > 5)
        changes = [(n, plan) for n, plan in self.files[0].plan.items() if isinstance(plan, dict)]
        pairs = [(name, *pair) for name, plan in changes for pair in sorted(plan.items())]
        merged = [f"{short(a, 30)!r} as {short(b, 30)!r} in {n}" for n, a, b in pairs if a != b]
        notes += [f"{a!r} in {n} is a value, not a gap." for n, a, b in pairs if a == b][:5]
        notes += [f"Spellings were merged, such as {merged[0]}." for _ in merged[:1]]
        tallies = [item for file in self.files for item in file.tallies.items()]
        coded = {name: own.coded for name, own in tallies if own.coded and not own.fewest(None)}
        notes += [
            f"Column {name!r} is read as codes, for {coded[name]}. --columns keeps numbers."
            for name in list(coded)[:5]
        ]
        return notes + self._dates.notes()


def _without_totals(blocks: Iterator[Block], file: File) -> Iterator[Block]:
    totals, held = Totals(), next(blocks)
    for block in blocks:
        if not file.typed:
            totals.add(held.frame)
        yield held
        held = block
    frame, whole, number, lines = held
    if not file.typed and frame.height > 1:
        totals.add(frame[:-1])
        if totals.are(frame[-1]):
            file.left_out += described(whole[-1], lines[-1:], "of totals")
            held = Block(frame[:-1], whole[:-1], number, lines[:-1])
    yield held


def summarised(rows: int, width: int, schema: pl.Schema, form: Sequence[str] = ()) -> str:
    numeric = sum(kind.is_numeric() for kind in schema.values())
    dated = sum(kind.is_temporal() for kind in schema.values())
    kinds = {"of numbers": numeric, "of times": dated, "of text": len(schema) - numeric - dated}
    kinds["not used"] = width - len(schema) if schema else 0
    parts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count > 0)
    size = f"{counted(rows, 'row')} and {counted(width, 'column')}"
    return f"Read {size}" + f" ({', '.join(form)})" * bool(form) + f": {parts}" * bool(parts) + "."
