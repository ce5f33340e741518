"""The best features of each row, given what the features are.

That is least squares over zeros and ones. A depth-first search with bounds solves it exactly if
it ends within its budget of steps, and single flips improve whatever it has by then.
"""

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel

THOROUGH = 2048  # steps that search all the subsets of ten features


@kernel
def _factor(components: Array, row: Array, gram: Array, upper: Array, extra: Array) -> None:
    """Fill `gram` over the cells that `row` has, and the Cholesky factor of `gram` + `extra`."""
    count, d = components.shape
    for j in range(count):
        for k in range(j + 1):
            total = 0.0
            for c in range(d):
                total += components[j, c] * components[k, c] if row[c] == row[c] else 0.0
            gram[j, k] = gram[k, j] = total
    for j in range(count):
        extra[j] = 0.02 * min(gram[j, j], gram[count // 2, count // 2]) + 1e-12 * gram[j, j]
        extra[j] = extra[j] or 1.0
        for k in range(j, count):
            total = gram[j, k] + extra[j] * (j == k)
            for i in range(j):
                total -= upper[i, j] * upper[i, k]
            upper[j, k] = np.sqrt(total) if j == k else total / upper[j, j]


@kernel
def _search(upper: Array, target: Array, signs: Array, budget: int, work: Array) -> Array:
    """The change that brings `upper @ change` nearest to `target`. Each entry is 0 or its sign."""
    count = len(target)
    best, change, costs, gaps, tried = work[0], work[1], work[2], work[3], work[4]
    least = 0.0
    for k in range(count):
        best[k], least = 0.0, least + target[k] * target[k]
    k, costs[count], tried[count - 1] = count - 1, 0.0, 0.0
    while k < count and budget > 0:
        if tried[k] == 2.0:
            k += 1
            continue
        if tried[k] == 0.0:
            gap = target[k]
            for j in range(k + 1, count):
                gap -= upper[k, j] * change[j]
            gaps[k], change[k] = gap, signs[k] * (2.0 * gap * signs[k] > upper[k, k])
        else:
            change[k] = signs[k] - change[k]
        budget, tried[k] = budget - 1, tried[k] + 1.0
        costs[k] = costs[k + 1] + (gaps[k] - upper[k, k] * change[k]) ** 2
        if not costs[k] < least * (1.0 - 1e-12):
            k += 1
        elif k:
            tried[k - 1], k = 0.0, k - 1
        else:
            least = costs[0]
            for j in range(count):
                best[j] = change[j]
    return best


@kernel
def _flip(k: int, gram: Array, pull: Array, signs: Array) -> None:
    for j in range(len(pull)):
        pull[j] -= signs[k] * gram[k, j]
    signs[k] = -signs[k]


@kernel
def _improve(
    residuals: Array, features: Array, components: Array, costs: Array, budget: int
) -> None:
    """Change `features` in place. Components come in order of rising length."""
    (count, d), complete = components.shape, False
    gram, upper, extra = np.empty((count, count)), np.empty((count, count)), np.empty(count)
    pull, signs, target = np.empty(count), np.empty(count), np.empty(count)
    work, row = np.empty((5, count + 1)), np.empty(d)
    for i in range(len(residuals)):
        gaps = False
        for c in range(d):
            gaps |= residuals[i, c] != residuals[i, c]
            row[c] = residuals[i, c] if residuals[i, c] == residuals[i, c] else 0.0
        if gaps or not complete:
            _factor(components, residuals[i], gram, upper, extra)
            complete = not gaps
        for k in range(count):
            total = -0.5 * costs[k]
            for c in range(d):
                total += components[k, c] * row[c]
            pull[k], signs[k] = total, -1.0 if features[i, k] else 1.0
            # A change squared equals itself times its sign, so `extra` alters no comparison.
            total += 0.5 * extra[k] * signs[k]
            for j in range(k):
                total -= upper[j, k] * target[j]
            target[k] = total / upper[k, k]
        change, moved = _search(upper, target, signs, budget, work), True
        for k in range(count):
            if change[k]:
                _flip(k, gram, pull, signs)
        while moved:
            moved = False
            for k in range(count):
                if 2.0 * signs[k] * pull[k] > gram[k, k] * (1.0 + 1e-9):
                    _flip(k, gram, pull, signs)
                    moved = True
        for k in range(count):
            features[i, k] = signs[k] < 0.0


def encode(
    rows: Rows, components: Array, start: Array, budget: int, costs: Array | None = None
) -> Array:
    """(rows, features): the least squared error plus `costs`, and never more than `start` has.

    `start` is one row for all, or one each. Missing cells do not count.
    """
    features = np.broadcast_to(start, (len(rows), len(components)))
    if not len(components):
        return features.copy()
    order = np.argsort((components**2).sum(axis=1), kind="stable")
    ranked, extra = components[order], np.zeros(len(order)) if costs is None else costs[order]

    def visit(block: slice) -> Array:
        found = np.ascontiguousarray(features[block][:, order])
        _improve(
            rows.read(block)[0] - found @ ranked, found, ranked, extra, budget + 2 * len(order)
        )
        return found

    blocks = rows.blocks(8 * components.size + 8 * budget)
    return np.concatenate(list(rows.pool.map(visit, blocks))).take(np.argsort(order), axis=1)
