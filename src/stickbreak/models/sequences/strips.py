"""Gaussian scores and statistics of many rows in one compiled call, so that threads seldom wait.

Rows are expanded a strip at a time, which stays in the cache. `form` is a family's `gram_form`.
"""

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.gram import expand_kernel
from stickbreak.numerics.jit import vector_kernel
from stickbreak.numerics.matrices import collect_kernel, project_kernel
from stickbreak.numerics.simd import PAD, aligned

STRIP_NUMBERS = 24_000


@vector_kernel
def _terms(rows: Array, form: tuple) -> Array:
    """Padded to whole vectors with copies of the first row."""
    if not len(rows) % PAD:
        return expand_kernel(rows, *form)
    padded = np.empty((len(rows) + -len(rows) % PAD, rows.shape[1]))
    for i in range(len(padded)):
        for j in range(rows.shape[1]):
            padded[i, j] = rows[i if i < len(rows) else 0, j]
    return expand_kernel(padded, *form)


@vector_kernel
def scored(rows: Array, weights: Array, form: tuple, components: Array, size: int) -> tuple:
    """The scores (components, rows) and the weights, both padded, as `Chain.observe` takes them."""
    n = len(rows) + -len(rows) % PAD
    scores, padded = aligned(len(components), n), np.zeros(n)
    for i in range(len(rows)):
        padded[i] = weights[i]
    for start in range(0, len(rows), size):
        strip = project_kernel(components, _terms(rows[start : start + size], form))
        for k in range(len(strip)):
            source, target = strip[k], scores[k, start:]
            for i in range(len(source)):
                target[i] = source[i]
    return scores, padded


@vector_kernel
def gather(
    rows: Array, weights: Array, form: tuple, chances: Array, stats: Array, size: int
) -> None:
    """Add to `stats`, by the `chances` (rows, states or more)."""
    for start in range(0, len(rows), size):
        terms = _terms(rows[start : start + size], form)
        shares = aligned(len(stats), terms.shape[1])
        for first in range(0, terms.shape[1], PAD):
            for k in range(len(stats)):
                for i in range(start + first, start + first + PAD):
                    shares[k, i - start] = chances[i, k] * weights[i] if i < len(rows) else 0.0
        more = collect_kernel(shares, terms)
        for k in range(len(stats)):
            for p in range(stats.shape[1]):
                stats[k, p] += more[k, p]
