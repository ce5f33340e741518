"""Series larger than memory: a sample of stretches to fit, and blocks to label one at a time."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.choice import Inputs
from stickbreak.numerics.arrays import Array

Result = TypeVar("Result")

log = logging.getLogger(__name__)

_STRETCH = 2048  # rows
_BLOCK_NUMBERS = 1_000_000


def _chunks(rows: Rows, size: int) -> Iterator[Array]:
    """All the rows, `size` at a time, reading each stored block once."""
    waiting = np.zeros((0, 0))
    for block in rows.each(lambda own: own.read(slice(None))[0]):
        waiting = np.vstack((waiting, block)) if len(waiting) else block
        while len(waiting) >= size:
            yield waiting[:size]
            waiting = waiting[size:]
    if len(waiting):
        yield waiting


def _held(inputs: Inputs, values: Array, index: Array) -> Inputs:
    sequences = np.searchsorted(inputs.lengths.cumsum(), index, "right")
    lengths, rows = np.unique(sequences, return_counts=True)[1], Rows(values, pool=inputs.rows.pool)
    return replace(inputs, rows=rows, lengths=lengths, steps=index.astype(float))


def telling_stretches(inputs: Inputs) -> Inputs:
    """Evenly spaced stretches, and as many more that are least like any of those."""
    log.info("sampling the rows")
    count = max(heuristics.MOST_HELD // (16 * _STRETCH * len(inputs.numbers)), 4)
    marks = np.array([_marks(values) for values in _chunks(inputs.rows, _STRETCH)])
    marks /= np.median(np.abs(np.diff(marks, axis=0)), axis=0) + 1e-3 * marks.std(axis=0) + 1e-300
    chosen = np.unique(np.linspace(0, len(marks) - 1, count).astype(int)).tolist()
    distances = np.full(len(marks), np.inf)
    for turn in range(min(2 * count, len(marks))):
        if turn == len(chosen):
            chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.square(marks - marks[chosen[turn]]).sum(axis=1))
    wanted, n = set(chosen), len(inputs.rows)
    parts = [own.copy() for k, own in enumerate(_chunks(inputs.rows, _STRETCH)) if k in wanted]
    index = (np.unique(chosen)[:, None] * _STRETCH + np.arange(_STRETCH)).ravel()
    return _held(inputs, np.vstack(parts), index[index < n])


def _marks(values: Array) -> Array:
    """The mean of each column, its spread, and that of its steps."""
    seen = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    means = np.nansum(values, axis=0) / seen
    errors = (
        np.nansum(np.abs(each), axis=0) / seen for each in (values - means, np.diff(values, axis=0))
    )
    return np.concatenate((means, *errors))


def blocks_of(
    inputs: Inputs, label: Callable[[Inputs], Result]
) -> Iterator[tuple[int, slice, Result]]:
    """For blocks that overlap: the row from which each counts, its part that does, and `label`."""
    n = len(inputs.rows)
    if not inputs.rows.out_of_core:
        yield 0, slice(0, n), label(inputs)
        return
    size, done, stop = max(_BLOCK_NUMBERS // len(inputs.numbers), 8 * _STRETCH), 0, 0
    values = np.zeros((0, len(inputs.numbers)))
    for chunk in _chunks(inputs.rows, size):
        values, stop = np.vstack((values[-2 * _STRETCH :], chunk)), stop + len(chunk)
        first, end = stop - len(values), stop if stop == n else stop - _STRETCH
        log.info("labelling: %d of %d rows", stop, n)
        yield (
            done,
            slice(done - first, end - first),
            label(_held(inputs, values, np.arange(first, stop))),
        )
        done = end
