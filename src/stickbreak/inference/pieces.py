"""Joining components that are pieces of one cluster.

Two neighbours are separate if few rows are in doubt between them, or if the rows thin out between
them. Otherwise the lower one is a slope, tail or rim of the higher one. Pieces are joined from
the highest down, so that a low piece between two peaks does not make one cluster of them.
"""

import math
from dataclasses import replace

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.inference.membership import Membership
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.prediction import SHARED
from stickbreak.numerics.arrays import Array

_CRISP = 0.125  # nats of doubt between two components, per row of the smaller
_DIP = 0.85  # a valley lies below this share of the lower peak
_SADDLE = math.log(0.5)  # a piece above this share of a peak joins it to a higher one
_PLAIN_GAP = 2.3  # in summed standard deviations; the halves of a flat density reach 1.73
_MOST_AXES = 100


def join_pieces(posterior: Posterior, rows: Rows, few: int = 300) -> Array:
    """For each component the highest one of its cluster, or `SHARED` if it lies across several.

    Two components with `few` rows between them are left apart, as chance could hide a valley.
    """
    membership = Membership.of(posterior, rows)
    counts = posterior.counts[membership.pairs]
    blurred = membership.pairs[
        (membership.shared_entropy > _CRISP * counts.min(axis=1))
        & (counts.sum(axis=1) > few * rows.power)
    ]
    if not len(blurred):
        return np.arange(len(posterior))
    partners = _partners(posterior, membership, blurred)
    heights = posterior.usual_log_likelihood() + np.log(posterior.counts)
    peaks = np.full(len(posterior), SHARED)
    for k in np.argsort(-heights, kind="stable"):
        higher = [j for j in partners[k] if heights[j] > heights[k]]
        near = sorted({peaks[j] for j in higher} - {SHARED}, key=lambda peak: -heights[peak])
        if not higher:
            peaks[k] = k
        for peak in near[1:]:
            if heights[k] > heights[peak] + _SADDLE:
                peaks[peaks == peak] = near[0]
        if near and all(peaks[peak] == near[0] for peak in near):
            peaks[k] = near[0]
    return peaks


def as_clusters(posterior: Posterior, rows: Rows) -> tuple[Posterior, Array]:
    """The posterior to keep, and `join_pieces` of it.

    Where broad components spread over many narrow peaks, they would leave the peaks too narrow to
    label rows by. The peaks then take their rows over, in too few passes to drift away.
    """
    peaks = join_pieces(posterior, rows)
    if posterior.counts[peaks == SHARED].sum() < 0.05 * posterior.counts.sum():
        return posterior, peaks
    posterior = replace(posterior, stats=posterior.stats[peaks == np.arange(len(peaks))])
    for _ in range(8):
        posterior = posterior.swept(rows)
    return posterior, np.arange(len(posterior))


def _partners(posterior: Posterior, membership: Membership, pairs: Array) -> list[list[int]]:
    """For each component, those it is paired with that no valley parts from it."""
    partners: list[list[int]] = [[] for _ in range(len(posterior))]
    points, weights = posterior.family.views(membership.filled.values)[0], membership.weights
    labels = membership.labels[0]
    ends = np.bincount(labels, minlength=len(posterior)).cumsum()
    groups = np.split(np.argsort(labels, kind="stable"), ends)
    for j, k in pairs.tolist():
        a, b = groups[j], groups[k]
        if not (len(a) and len(b) and _has_valley(points[a], weights[a], points[b], weights[b])):
            partners[j].append(k)
            partners[k].append(j)
    return partners


def _has_valley(a: Array, a_weights: Array, b: Array, b_weights: Array) -> bool:
    """Look along the line that best tells two sets of points apart."""
    a_shares, b_shares = a_weights / a_weights.sum(), b_weights / b_weights.sum()
    offset = b_shares @ b - a_shares @ a
    a, b, d = a - a_shares @ a, b - b_shares @ b, len(offset)
    direction = offset
    if d <= _MOST_AXES:  # The points are whitened, so the identity stands in for 4 d more of them.
        scatter = sum(
            (len(x) * (x.T * shares) @ x + 4 * d * np.eye(d)) / (len(x) + 4 * d)
            for x, shares in ((a, a_shares), (b, b_shares))
        )
        direction = np.linalg.solve(scatter, offset)
    gap, a, b = float(offset @ direction), a @ direction, b @ direction
    widths = math.sqrt(a_shares @ a**2), math.sqrt(b_shares @ b**2)
    if gap <= sum(widths) or gap > _PLAIN_GAP * sum(widths):
        return gap > sum(widths)
    line, weights = np.concatenate((a, gap + b)), np.concatenate((a_weights, b_weights))
    places = gap * np.array([[0.0], [widths[0] / sum(widths)], [1.0]])
    left, middle, right = np.exp(-0.5 * ((line - places) / (0.15 * gap)) ** 2) @ weights
    return bool(middle < _DIP * min(left, right))
