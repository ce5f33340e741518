"""Merging clusters, cheapest pair first."""

import numpy as np

from stickbreak.inference.hard.kernels import gaps_from
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel


@kernel
def _partner(
    k: int, columns: Array, sizes: Array, refunds: Array, point: Array, costs: Array
) -> tuple[int, float]:
    for c in range(len(point)):
        point[c] = columns[c, k]
    gaps_from(columns, point, costs)
    for j in range(len(costs)):
        costs[j] *= sizes[k] * sizes[j] / (sizes[k] + sizes[j])
    for group in range(len(refunds)):
        if refunds[group, k] > 0.0:
            for j in range(len(costs)):
                costs[j] -= refunds[group, j]
    partner, least = k, np.inf
    for j in range(len(costs)):
        if costs[j] < least and sizes[j] > 0.0 and j != k:
            partner, least = j, costs[j]
    return partner, least


@kernel
def agglomerate(
    columns: Array, sizes: Array, refunds: Array, most: int, limit: float, spread: float
) -> Array:
    """The cluster that each ends up in, after Ward merges. Overwrites its arrays.

    `columns` is the transpose of the means. A merge costs the rise in squared error, less the
    `refunds` (groups, clusters) of the groups that have both clusters. Merging stops after `most`,
    at a cost of `limit`, or at `spread` times the first cost.
    """
    d, count = columns.shape
    point, costs, homes = np.empty(d), np.empty(count), np.empty(count, np.int64)
    bounds = np.empty(count)
    for k in range(count):
        homes[k], bounds[k] = k, _partner(k, columns, sizes, refunds, point, costs)[1]
    merged = 0
    while merged < most:
        k = 0
        for j in range(count):
            k = j if bounds[j] < bounds[k] else k
        if not bounds[k] < limit:
            break
        # Merging others never brings a cluster a cheaper partner, so an old cost is a lower bound.
        partner, cost = _partner(k, columns, sizes, refunds, point, costs)
        if cost > bounds[k]:
            bounds[k] = cost
            continue
        if merged == 0 and spread < np.inf:
            limit = min(limit, spread * cost)
        sizes[k] += sizes[partner]
        for c in range(d):
            columns[c, k] += (columns[c, partner] - columns[c, k]) * sizes[partner] / sizes[k]
        for group in range(len(refunds)):
            refunds[group, k] = max(refunds[group, k], refunds[group, partner])
        for j in range(count):
            homes[j] = k if homes[j] == partner else homes[j]
        sizes[partner], bounds[partner], merged = 0.0, np.inf, merged + 1
    return homes
