"""From documents to word counts. They come as files, lines, a column of a table, or LDA-C."""

import os
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import regex
from scipy import sparse

from stickbreak.data.folders import files_in
from stickbreak.data.phrases import printable
from stickbreak.data.text import blaming, read_text, source_of
from stickbreak.io.tables.reader import Options, find
from stickbreak.io.tables.table import Origins, read_tables
from stickbreak.io.typed import holds_parquet, is_typed
from stickbreak.io.words import ENGLISH, Tokens, stop_words_of
from stickbreak.numerics.arrays import Array

_TABLES = {".csv", ".tsv", ".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".arff"}
_TEXTS = {"", ".txt", ".text", ".md", ".rst"}
_NAME = r'"?(\w[\w.-]*( \w+){0,2})?"?'
_NAMES = regex.compile(rf"{_NAME}(?P<mark>[,;\t]){_NAME}((?P=mark){_NAME})*")
_LDAC = re.compile(r"\s*\d{1,9}(\s+\d{1,9}:\d{1,9})*\s*")
_WORDY = r"\p{Han}|\p{Thai}{4}|\pL[\pL\pM]+"
BY_LINES = "Each line is a document."
_PACKING = 3  # about how much Parquet shrinks text
_COMMON = 0.8  # of the documents, where there are enough to tell


@dataclass(frozen=True, eq=False)
class Documents:
    """Either `texts`, or `counts` with or without their `words`."""

    source: str
    texts: list[str] | None = None
    names: list[str] | None = None
    counts: Any = None
    words: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    origins: Origins = field(default_factory=Origins)
    groups: pl.Series | None = None
    """Each document's value in the column that was asked for."""
    rows: Array | None = None
    """The number of each in the corpus, if they are a sample."""

    def __len__(self) -> int:
        return int(self.counts.shape[0]) if self.texts is None else len(self.texts)


@dataclass(frozen=True)
class Reading:
    """What the user has said about the files."""

    kind: str | None
    column: str | None
    vocabulary: Path | None
    options: Options
    by: str | None

    @property
    def for_tables(self) -> Options:
        return replace(self.options, prose=True)


def read_documents(
    paths: Sequence[Path],
    kind: str | None = None,
    column: str | None = None,
    vocabulary: Path | None = None,
    options: Options | None = None,
    by: str | None = None,
) -> Documents:
    """`kind` is files, lines, table or ldac. Left out, it follows from the first of `paths`."""
    source, reading = source_of(paths), Reading(kind, column, vocabulary, options or Options(), by)
    read = cache(lambda path: lines_of(_text(path)))  # a pipe can be read only once
    kind = kind_of(paths, reading, lambda path: read(path)[:3])
    if kind == "files":
        found, notes = files_of(paths)
        return of_files(source, found, notes, reading, lambda path: "\n".join(read(path)))
    if kind == "table":
        return _table(source, paths, reading)
    if kind == "ldac":
        return of_ldac(source, paths[0], [(path, 1, read(path)) for path in paths], vocabulary)
    files = list(map(read, paths))
    starts = np.cumsum([0, *map(len, files[:-1])])
    runs = pl.DataFrame({"row": starts, "file": range(len(files)), "line": 1})
    origins = Origins([printable(str(path)) for path in paths], runs, shifted=len(paths) > 1)
    texts = [line for lines in files for line in lines]
    return Documents(source, texts, notes=[BY_LINES], origins=origins)


def kind_of(paths: Sequence[Path], reading: Reading, head: Callable[[Path], list[str]]) -> str:
    """What a document is. `head` gives the first lines of a file."""
    kind, source, options, first = reading.kind, source_of(paths), reading.options, paths[0]
    said = reading.column or options.sheet or options.header is not None
    if not kind and holds_parquet(first):
        kind = "table"
    if kind != "table" and any(path.is_dir() for path in paths):
        kind = "files"
    if not kind and (said or _suffix(first) in _TABLES or reading.by not in (None, "folder")):
        kind = "table"
    if not kind:
        counted = any(":" in line and _LDAC.fullmatch(line) for line in head(first))
        if counted or reading.vocabulary or _suffix(first) == ".ldac":
            kind = "ldac"
        elif (kind := "files" if len(paths) > 1 else "lines") == "lines":
            _require_prose(source, head(first))
    if kind == "table" and reading.vocabulary:
        raise ValueError(f"--vocabulary is for LDA-C counts, but {source} is read as a table")
    if reading.by and kind != "table" and (kind, reading.by) != ("files", "folder"):
        raise ValueError(f"--by takes a table's column or, for files, folder: {source} is no table")
    return kind


def bytes_in(path: Path) -> float | None:
    """About how much text a Parquet file or folder holds. None for other files."""
    if not (path.is_dir() or is_typed(path)):
        return None
    return _PACKING * sum(os.path.getsize(file) for file in [*files_in(path)] or [path])


def _require_prose(source: str, lines: list[str]) -> None:
    """The names and other fields of records would pass for the documents' words."""
    if all(re.fullmatch(r'\{\s*"[^"]*"\s*:.*\}\s*', line) for line in lines):
        raise ValueError(f"{source} is JSON: save it as CSV, or give --format lines")
    names = _NAMES.fullmatch(lines[0])
    if names and lines[1:] and names["mark"] in lines[1]:
        raise ValueError(f"{source} looks like a table: give --format table or --format lines")


def read_words(path: Path) -> list[str]:
    """A list with one word on each line."""
    return [line.strip() for line in lines_of(_text(path))]


def python_reference() -> Documents:
    """The paragraphs of the language reference that comes with Python."""
    from pydoc_data.topics import topics

    paragraphs = dict.fromkeys(p for text in topics.values() for p in text.split("\n\n"))
    return Documents("the python example", [p for p in paragraphs if len(p.split()) >= 25])


def is_text(path: Path) -> bool:
    """Whether a file in a folder is a document, by its name."""
    return _suffix(path) in _TEXTS or _suffix(path)[1:].isdigit()


def vocabulary_beside(counts: Path) -> Path | None:
    beside = counts.parent / f"{counts.name.partition('.')[0]}.vocab.txt"
    return beside if beside.is_file() else None


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _text(path: Path) -> str:
    with blaming(path):
        return read_text(path)


def lines_of(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).rstrip().split("\n")


def files_of(paths: Sequence[Path]) -> tuple[dict[Path, str], list[str]]:
    """The files that are documents, with their names, and notes."""
    found: dict[Path, str] = {}
    skipped = []
    for path in paths:
        if not path.is_dir():
            found[path] = str(path)
        for inner in sorted(files_in(path)):
            name = inner.relative_to(path)
            if is_text(inner):
                found[inner] = (name if len(paths) == 1 else inner).as_posix()
            else:
                skipped.append(name.as_posix())
    if not found:
        raise ValueError(
            f"{source_of(paths)} holds no text files (.txt, .md, .rst, or with no ending)"
        )
    notes = ["Each file is a document."]
    if skipped:
        notes.append(
            f"Skipped {len(skipped):,} files that are not named as text: {skipped[0]}, ..."
        )
    return found, notes


def of_files(
    source: str,
    found: dict[Path, str],
    notes: list[str],
    reading: Reading,
    read: Callable[[Path], str] = _text,
) -> Documents:
    names = [name.encode(errors="replace").decode() for name in found.values()]
    folders = pl.Series("folder", [name.rpartition("/")[0] or "." for name in names])
    texts = [unicodedata.normalize("NFC", read(path)) for path in found]
    return Documents(source, texts, names, notes=notes, groups=folders if reading.by else None)


def text_column(path: Path, whole: pl.DataFrame, name: str | None) -> pl.Series:
    """The column of this name, or else the one with the most words."""
    texts = [c.cast(pl.String) for c in whole if c.dtype in (pl.String, pl.Categorical)]
    with blaming(path, pl.exceptions.PolarsError):
        if name is not None:
            return whole[find(name, whole)].cast(pl.String)
        if not texts:
            raise ValueError("no column holds text")
        return max(texts, key=lambda c: c.head(2000).str.count_matches(_WORDY).sum())


def _table(source: str, paths: Sequence[Path], reading: Reading) -> Documents:
    table = read_tables(paths, reading.for_tables)
    cells, origins = text_column(paths[0], table.whole, reading.column), table.origins
    filled = set(origins.places(cells.is_not_null().arg_true().to_numpy())[0])
    if lacking := [path for number, path in enumerate(paths) if number not in filled]:
        raise ValueError(f"{lacking[0]} has no text in a column {cells.name!r}")
    return of_table(source, paths[0], table.whole, table.notes, origins, reading)


def of_table(
    source: str,
    path: Path,
    whole: pl.DataFrame,
    notes: list[str],
    origins: Origins,
    reading: Reading,
) -> Documents:
    cells = text_column(path, whole, reading.column)
    if origins.identifier is not None and origins.identifier.name == cells.name:
        origins = replace(origins, identifier=None)
    with blaming(path):
        groups = whole[find(reading.by, whole)] if reading.by else None
    if groups is not None and groups.dtype.is_nested():
        raise ValueError(f"column {groups.name!r} holds lists, which --by does not take")
    texts = cells.fill_null("").str.normalize("NFC").to_list()
    notes = [*notes, f"The text is that of column {cells.name!r}."]
    return Documents(source, texts, notes=notes, origins=origins, groups=groups)


def of_ldac(
    source: str, first: Path, runs: list[tuple[Path, int, list[str]]], vocabulary: Path | None
) -> Documents:
    """From `runs` of lines, each with its file and the number of its first line."""
    pairs = []
    for path, start, lines in runs:
        for number, line in enumerate(lines, start):
            if not line.strip():
                continue
            if not _LDAC.fullmatch(line) or int(line.split()[0]) != line.count(":"):
                raise ValueError(f"{path}: line {number} is not a count N and then N of word:times")
            pairs.append(np.array(line.replace(":", " ").split()[1:], np.int64).reshape(-1, 2))
    if not sum(map(len, pairs)):
        raise ValueError(f"{source} holds no words")
    vocabulary = vocabulary or vocabulary_beside(first)
    words, (ids, times) = read_words(vocabulary) if vocabulary else None, np.concatenate(pairs).T
    if words is not None and ids.max() >= len(words):
        raise ValueError(f"{source} uses word {ids.max()}, but {vocabulary} has {len(words)} lines")
    rows = np.arange(len(pairs)).repeat(list(map(len, pairs)))
    counts = sparse.csr_array((times, (rows, ids)), (len(pairs), len(words or ()) or ids.max() + 1))
    note = (
        f"The words are from {vocabulary.name}." if vocabulary else "No --vocabulary names words."
    )
    return Documents(source, counts=counts, words=words, notes=[note])


class Counted(NamedTuple):
    counts: Any
    words: list[str] | None
    notes: list[str]
    phrases: list[str] | None
    """The pairs of words that were joined, if there were texts."""


def count_words(
    documents: Documents, stop_words: Collection[str] | None, least: int | None
) -> Counted:
    """A word must occur in `least` documents, and not in most.

    With None for `stop_words`, they are those of the texts' languages.
    """
    if documents.texts is None:
        return Counted(documents.counts, documents.words, [], None)
    tokens, notes = Tokens.of(documents.texts), []
    if not tokens.lettered.any():
        raise ValueError(f"{documents.source} holds no words")
    if stop_words is None:
        languages = tokens.languages()
        stop_words = stop_words_of(languages) or ENGLISH
        if set(languages) - {"en"}:
            notes.append(f"The stop words are those of these languages: {', '.join(languages)}.")
    phrases = tokens.phrases(tokens.lettered & ~tokens.among(stop_words))
    counts, found = tokens.joined(phrases).counts()
    words = np.array(found, object)
    n = np.count_nonzero(np.diff(counts.indptr))
    least = least or (1 if n < 20 else 2 if n < 2000 else 5)
    spread = np.bincount(counts.indices)
    wanted = np.array([word not in stop_words for word in words])
    common = wanted & (spread > _COMMON * n) & (n >= 50) & bool(stop_words)
    kept = wanted & ~common & (spread >= least)
    if not kept.any():
        raise ValueError(
            f"every word of {documents.source} is a stop word, too common or too rare: "
            "try --min-documents 1 or --stop-words none"
        )
    notes += [f"Left out as too common: {', '.join(words[common][:12])}."] * bool(common.any())
    notes += [f"Words in fewer than {least} documents are left out."] * (least > 1)
    return Counted(counts[:, kept], words[kept].tolist(), notes, phrases)


def count_known(
    documents: Documents, vocabulary: Sequence[Any], phrases: list[str] | None = None
) -> Any:
    """Counts of a model's words. Other words are dropped.

    Texts are cleaned only for a model that `count_words` gave `phrases`, however few.
    """
    named = isinstance(vocabulary[0], str)
    places = {word: place for place, word in enumerate(vocabulary)}
    counts, words = documents.counts, documents.words
    if documents.texts is not None:
        if not named:
            raise ValueError("the model has no vocabulary, so it takes LDA-C counts only")
        counts, words = (
            Tokens.of(documents.texts, phrases is not None).joined(phrases or ()).counts()
        )
    cells = counts.tocoo()
    if named and words is not None:
        columns = np.array([places.get(word, len(vocabulary)) for word in words], int)[cells.col]
    else:
        columns = cells.col
    known, shape = columns < len(vocabulary), (counts.shape[0], len(vocabulary))
    return sparse.csr_array((cells.data[known], (cells.row[known], columns[known])), shape)
