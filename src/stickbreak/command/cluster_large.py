"""The files of `stickbreak cluster` for a table in blocks, from one pass over them.

The labels are written as they come. The report is drawn from a sample that holds every cluster,
and the most doubtful and unusual rows of all. Its counts are of all the rows.
"""

import os
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from stickbreak.archive import replacing
from stickbreak.command.large import Large
from stickbreak.command.progress import log
from stickbreak.data.rows import generator_at
from stickbreak.io.outputs import write_all, write_table
from stickbreak.numerics.arrays import Array
from stickbreak.reports.cluster_page import cluster_page
from stickbreak.reports.clustering import Clustering, Totals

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


def publish_large(found: Clustering, table: Large, folder: Path, files: list[str]) -> Clustering:
    """`found` is of the table's first rows. Returns the one that the report shows."""
    model, (n, width) = found.model, table.blocks.shape
    rate = max(_SAMPLE_CELLS / width, 2000) / n
    light = copy(model).set_params(n_jobs=1)  # for each block, so without what is kept of each row
    light.labels_, light._optional, light._partitions = None, {}, None
    blank = replace(found, model=light, frame=found.frame.clear())

    def judge(block: Any, extra: tuple[int, Array | None]) -> tuple[pl.DataFrame, _Sample]:
        (start, labels), frame = extra, pl.DataFrame(block)
        own = replace(blank, frame=frame, rows=start + np.arange(len(frame)), given=labels)
        odd, draws = light.unusualness(frame), generator_at(0, start).random(len(frame))
        facts = np.array([own.numbers, own.labels, own.probabilities, odd, draws])
        return own.per_row(), _Sample(frame, facts, own.totals).thinned(rate)

    page, summary, per_row, saved = files
    extras = {
        b: (span.start, model.labels_[span] if found.fitted_here else None)
        for b, span in enumerate(table.blocks.spans)
    }
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / per_row) as draft:
        sample = None
        with draft.open("wb") as file:
            for rows, more in table.blocks.map(judge, extras):
                write_table(table.joined(rows), file)
                sample = more if sample is None else (sample + more).thinned(rate)
                log.info("writing labels: %d of %d rows", rows[-1, "row"] + 1, n)
            file.flush()
            os.fsync(file.fileno())  # a full disk must show before any file is replaced
        assert sample is not None
        log.info("writing the report")
        numbers, labels = sample.facts[:2].astype(int)
        found = replace(found, frame=sample.frame, rows=numbers, given=labels, of_all=sample.totals)
        contents = [
            cluster_page(found, table.notes),
            found.summary() | {"read": table.notes},
            model.save,
        ]
        write_all(folder, [page, summary, saved], contents)
    return found
