"""Sparse counts of words by topic, or changes in them, as shards exchange them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import inner_kernel, kernel
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require_indices

BITS = 11
MOST_TOPICS = 1 << BITS


class Cells(NamedTuple):
    """The parts of a CSR matrix, in few bytes, as they may have to travel."""

    counts: Array
    topics: Array
    starts: Array

    @property
    def matrix(self) -> Any:
        """(words, MOST_TOPICS)"""
        return sparse.csr_array(tuple(self), (len(self.starts) - 1, MOST_TOPICS), float)

    def check_against(self, n_words: int) -> None:
        require_indices(self.topics, MOST_TOPICS, len(self.counts))
        require_indices(self.starts, len(self.counts) + 1, n_words + 1)


def _narrow(counts: Array) -> Array:
    most = max(int(counts.max(initial=0)), -int(counts.min(initial=0)))
    return counts.astype(np.min_scalar_type(-1 - most))


def changes_of(starts: Array, before: Array, after: Array) -> Cells:
    """For each word, whose tokens begin at `starts`, their topics `after` less any `before`."""
    counts, topics, ends = _changes(starts, before, after)
    return Cells(_narrow(counts), topics, ends)


@kernel
def _changes(starts: Array, before: Array, after: Array) -> tuple[Array, Array, Array]:
    room = min(len(before) + len(after), MOST_TOPICS * len(starts)) + 1
    counts, topics = np.empty(room, np.int32), np.empty(room, np.int16)
    row, ends, used = np.zeros(MOST_TOPICS, np.int32), np.zeros(len(starts), np.int32), 0
    for w in range(len(starts) - 1):
        own, old = after[starts[w] : starts[w + 1]], before[starts[w] : starts[w + 1]]
        for k in own:
            row[k] += 1
        for k in old:
            row[k] -= 1
        used = _collect(row, old, counts, topics, _collect(row, own, counts, topics, used))
        ends[w + 1] = used
    return counts[:used], topics[:used].copy(), ends


@inner_kernel
def _collect(row: Array, met: Array, counts: Array, topics: Array, used: int) -> int:
    """Move the cells of `row` that were `met` and are not zero to the lists, without a branch."""
    for k in met:
        counts[used], topics[used] = row[k], k
        used += row[k] != 0
        row[k] = 0
    return used


def total_of(parts: Sequence[Cells], pool: Pool, sums: Array | None = None) -> Cells:
    """Of whole counts. It is also added to any `sums`, (words, slots)."""
    sums = np.zeros((0, 0), np.float32) if sums is None else sums
    cells = parts[0].starts
    edges = np.searchsorted(cells, cells[-1] * np.arange(1, pool.threads) / pool.threads)

    def run(span: tuple[int, int]) -> Cells:
        first, last = span
        own = [slice(part.starts[first], part.starts[last]) for part in parts]
        counts = np.concatenate([p.counts[s] for p, s in zip(parts, own, strict=True)], dtype="i4")
        topics = np.concatenate([p.topics[s] for p, s in zip(parts, own, strict=True)])
        starts = np.array([part.starts[first : last + 1] for part in parts], np.int64)
        starts += np.cumsum([0, *(s.stop - s.start for s in own[:-1])])[:, None] - starts[:, :1]
        counts, topics, ends = _total(counts, topics, starts, sums[first:last])
        return Cells(_narrow(counts), topics, np.diff(ends))

    runs = pool.map(run, list(pairwise([0, *edges.tolist(), len(cells) - 1])))
    counts, topics, sizes = map(np.concatenate, zip(*runs, strict=True))
    return Cells(counts, topics, np.append(0, sizes.cumsum()).astype(np.int32))


@kernel
def _total(given: Array, places: Array, starts: Array, sums: Array) -> tuple[Array, Array, Array]:
    """`starts`, (parts, words + 1), says where each part's cells of a word lie."""
    counts, topics = np.empty(len(given) + 1, np.int32), np.empty(len(given) + 1, np.int16)
    row, ends, used = np.zeros(MOST_TOPICS, np.int32), np.zeros(starts.shape[1], np.int32), 0
    for w in range(len(ends) - 1):
        for part in range(len(starts)):
            for j in range(starts[part, w], starts[part, w + 1]):
                row[places[j]] += given[j]
        for part in range(len(starts)):
            used = _collect(
                row, places[starts[part, w] : starts[part, w + 1]], counts, topics, used
            )
        for j in range(ends[w], used if len(sums) else 0):
            sums[w, topics[j]] += counts[j]
        ends[w + 1] = used
    return counts[:used], topics[:used], ends
