"""Corpora larger than memory: their documents in blocks, and a random sample of those."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

from stickbreak.data.phrases import printable
from stickbreak.data.text import as_text, blaming, opened, require_text, source_of
from stickbreak.io import texts
from stickbreak.io.tables.reader import Reader
from stickbreak.io.tables.table import Origins, identifier_in
from stickbreak.io.texts import Documents, Reading

BLOCK = 4_000_000  # characters
SAMPLE = 30_000_000
_DOCUMENT, _TOKEN = 30, 10  # characters that a document, and a counted token, also count for


def blocks_of(paths: Sequence[Path], reading: Reading) -> Iterator[Documents]:
    """In order. The `origins` of a block count its own rows."""
    readers = {"files": _files, "table": _table, "lines": _lines, "ldac": _lines}
    kind = texts.kind_of(paths, reading, lambda path: next(_runs(path), [""])[:3])
    return readers[kind](paths, replace(reading, kind=kind))


def _files(paths: Sequence[Path], reading: Reading) -> Iterator[Documents]:
    found, notes = texts.files_of(paths)
    ends = np.cumsum([path.stat().st_size for path in found]) // BLOCK
    for some in np.split(np.array(list(found)), np.flatnonzero(np.diff(ends)) + 1):
        yield texts.of_files(source_of(paths), {path: found[path] for path in some}, notes, reading)


def _runs(path: Path) -> Iterator[list[str]]:
    """Of the lines of a file, without the blank ones at its end."""
    with blaming(path), opened(path, None) as file:
        text, held = as_text(file), ""
        while some := text.read(BLOCK):
            some = held + require_text(some) + text.readline()
            if end := len(some.rstrip()):
                yield texts.lines_of(some)
            held = some[end:].partition("\n")[2] if end else some


def _lines(paths: Sequence[Path], reading: Reading) -> Iterator[Documents]:
    source, names = source_of(paths), [printable(str(path)) for path in paths]
    for number, path in enumerate(paths):
        line = 1
        for lines in _runs(path):
            if reading.kind == "ldac":
                yield texts.of_ldac(source, paths[0], [(path, line, lines)], reading.vocabulary)
            else:
                runs = pl.DataFrame({"row": [0], "file": number, "line": line})
                origins = Origins(names, runs, shifted=len(paths) > 1)
                yield Documents(source, lines, notes=[texts.BY_LINES], origins=origins)
            line += len(lines)


def _table(paths: Sequence[Path], reading: Reading) -> Iterator[Documents]:
    reader, key = Reader(paths, reading.for_tables, Path(), None), None
    source, names = source_of(paths), [printable(str(path)) for path in paths]
    for place, (_, whole, number, lines) in enumerate(reader.blocks()):
        if not whole.height:
            continue
        column = texts.text_column(paths[number], whole, reading.column).name
        reading, key = replace(reading, column=column), key if place else identifier_in(whole)
        runs = pl.DataFrame({"row": np.arange(len(lines)), "file": number, "line": lines})
        identifier = (
            whole.get_column(key, default=pl.Series(key).clear(len(lines))) if key else None
        )
        origins = Origins(names, runs, identifier, shifted=not reader.files[0].typed)
        yield texts.of_table(source, paths[number], whole, [], origins, reading)


def sample_of(blocks: Iterable[Documents], rng: np.random.Generator) -> tuple[Documents, int]:
    """Documents of about `SAMPLE` characters in all, in their order, and how many there were."""
    kept, keys, sizes, total, most = None, np.zeros(0), np.zeros(0), 0, 1.0
    for block in blocks:
        own = rng.random(len(block))
        block = _some(replace(block, rows=total + np.arange(len(own))), own <= most)
        kept, total = block if kept is None else _both(kept, block), total + len(own)
        keys, sizes = np.append(keys, own[own <= most]), np.append(sizes, _sizes(block))
        if sizes.sum() > SAMPLE:
            order = np.argsort(keys)
            within = np.count_nonzero(sizes[order].cumsum() <= SAMPLE)
            most = float(keys[order[: max(within, 2)]].max())
            kept, sizes, keys = _some(kept, keys <= most), sizes[keys <= most], keys[keys <= most]
    if kept is None:
        raise ValueError("the files hold no words")
    return kept, total


def _sizes(block: Documents) -> np.ndarray:
    own = _TOKEN * block.counts.sum(axis=1) if block.texts is None else [*map(len, block.texts)]
    return np.asarray(own) + _DOCUMENT


def _some(block: Documents, kept: np.ndarray) -> Documents:
    return replace(
        block,
        texts=block.texts and list(compress(block.texts, kept)),
        names=block.names and list(compress(block.names, kept)),
        counts=None if block.counts is None else block.counts[kept],
        groups=None if block.groups is None else block.groups.filter(kept),
        rows=None if block.rows is None else block.rows[kept],
    )


def _both(one: Documents, other: Documents) -> Documents:
    counts, groups = [one.counts, other.counts], [one.groups, other.groups]
    for own in counts if one.counts is not None else ():
        own.resize(own.shape[0], max(each.shape[1] for each in counts))
    frames = [own.to_frame("") for own in groups if own is not None]
    return replace(
        one,
        texts=None if one.texts is None else one.texts + (other.texts or []),
        names=None if one.names is None else one.names + (other.names or []),
        counts=None if one.counts is None else sparse.vstack(counts, "csr"),
        groups=None
        if one.groups is None
        else pl.concat(frames, how="vertical_relaxed")[""].alias(one.groups.name),
        rows=np.hstack([own.rows for own in (one, other) if own.rows is not None]),
    )
