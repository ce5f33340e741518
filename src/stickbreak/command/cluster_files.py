"""The files of `stickbreak cluster`.

A large table takes one pass, in which the labels are written as they come. Its report is drawn from
a sample that holds every cluster and the most extreme rows of all, and has the counts of all rows.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl

from stickbreak.archive import replacing
from stickbreak.checkpoints import Interrupted
from stickbreak.command.large import Large
from stickbreak.command.progress import log
from stickbreak.data.rows import generator_at
from stickbreak.io.outputs import write_all, write_table
from stickbreak.io.tables import Table
from stickbreak.numerics.arrays import Array
from stickbreak.reports.clustering import Clustering, Totals

Found = TypeVar("Found", bound=Clustering)

FILES = ["report.html", "summary.json", "labels.csv", "model.npz"]
_SAMPLE_CELLS = 500_000
_EACH = 200  # rows of a cluster, however rare it is
_EXTREME = 12


@dataclass(frozen=True, eq=False)
class _Sample:
    frame: pl.DataFrame
    facts: Array
    """(5, rows): number, label, probability, unusualness, and a uniform draw."""
    totals: Totals

    def thinned(self, rate: float) -> Self:
        _, labels, chances, odd, draws = self.facts
        kept = draws < np.maximum(rate, _EACH / (self.totals.sizes + 1))[labels.astype(int)]
        for scores in chances, -odd:
            kept[np.argpartition(scores, min(_EXTREME, len(kept)) - 1)[:_EXTREME]] = True
        return replace(self, frame=self.frame.filter(kept), facts=self.facts[:, kept])

    def __add__(self, other: "_Sample") -> "_Sample":
        frame, facts = pl.concat((self.frame, other.frame)), np.hstack((self.facts, other.facts))
        return _Sample(frame, facts, self.totals + other.totals)


def publish(
    found: Found,
    table: Table,
    folder: Path,
    page: Callable[[Found, Sequence[str]], str],
    more: Mapping[str, Callable[[Found], pl.DataFrame]] = {},
) -> Found:
    """Write `FILES` and `more`. `found` is of `table.frame`. Returns what the report shows."""
    with _kept(found), ExitStack() as stack:
        files: dict[str, Any] = {}
        if isinstance(table, Large):
            folder.mkdir(parents=True, exist_ok=True)
            found = _labelled(found, table, stack.enter_context(replacing(folder / "labels.csv")))
        else:
            files["labels.csv"] = table.joined(found.per_row())
        log.info("writing the report")
        files |= {name: make(found) for name, make in more.items()}
        files["report.html"], files["model.npz"] = page(found, table.notes), found.model.save
        files["summary.json"] = found.summary() | {"read": table.notes}
        write_all(folder, list(files), list(files.values()))
    return found


@contextmanager
def _kept(found: Clustering) -> Iterator[None]:
    """Ctrl-C must not lose a model that is fitted already."""
    try:
        yield
    except KeyboardInterrupt as error:
        raise (Interrupted(found.model) if found.fitted_here else error) from None


def _labelled(found: Found, table: Large, path: Path) -> Found:
    """Write every row's label, and give the verdict on a sample."""
    model, (n, width) = found.model, table.blocks.shape
    rate = max(_SAMPLE_CELLS / width, 2000) / n
    blank = replace(found, model=model._light(), frame=found.frame.clear())

    def judge(block: Any, extra: tuple[int, Array | None]) -> tuple[pl.DataFrame, _Sample]:
        (start, labels), frame = extra, pl.DataFrame(block)
        own = blank.of_rows(frame, start + np.arange(len(frame)), labels)
        draws = generator_at(0, start).random(len(frame))
        facts = np.array([own.numbers, own.labels, own.probabilities, own.oddness, draws])
        return own.per_row(), _Sample(frame, facts, own.totals).thinned(rate)

    extras = {
        b: (span.start, model.labels_[span] if found.fitted_here else None)
        for b, span in enumerate(table.blocks.spans)
    }
    sample = None
    with path.open("wb") as file:
        for rows, own in table.blocks.map(judge, extras):
            write_table(table.joined(rows), file)
            sample = own if sample is None else (sample + own).thinned(rate)
            log.info("writing labels: %d of %d rows", rows[-1, "row"] + 1, n)
        file.flush()
        os.fsync(file.fileno())  # a full disk must show before any file is replaced
    assert sample is not None
    numbers, labels = sample.facts[:2].astype(int)
    return replace(found.of_rows(sample.frame, numbers, labels), of_all=sample.totals)
