"""A start for the search: features as the independent components of the rows.

Adding features greedily tends to find blends of those that resemble each other. Whitening takes
that resemblance away, and a binary column is skewed or flat where a blend is closer to normal.
"""

import numpy as np

from stickbreak.inference.features.sweep import MOST_FEATURES
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut

_ROUNDS = 100
_FALL = 1.2  # between singular values, where the features may end
_TWO_VALUED = 0.75  # of its variance, a normal keeps 0.64 when cut in two, and a feature all
_FEW = 12  # features that are also quick to find one at a time


def whitened(values: Array) -> tuple[Array, list[int]]:
    """Principal components of unit variance, and the numbers of them that are worth a start."""
    n, d = values.shape
    scores, lengths, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    most = min(n // 3, len(lengths) - 1, MOST_FEATURES - 2)
    lengths = lengths + 1e-13 * lengths[0] + 1e-300
    falls = lengths[:most] / lengths[1 : most + 1]
    ranks = [int(k) + 1 for k in np.argsort(-falls, kind="stable")[:2] if falls[k] > _FALL]
    if max(ranks, default=0) <= _FEW:
        ranks.append(0)
    if d <= min(_FEW, n // 3):  # every direction may be a feature, with no fall to show for it
        ranks.append(d)
    return scores * np.sqrt(n), ranks


def unmix(white: Array, rng: np.random.Generator) -> Array:
    """A base, and a feature for each column of `white`, which is turned away from normality.

    Many columns that do not come out two-valued would be a slow and poor start, and give none.
    """
    n, count = white.shape
    axes = np.linalg.qr(rng.normal(size=(count, count)))[0]
    for _ in range(_ROUNDS if count > 1 else 0):
        sources = white @ axes
        square = sources * sources
        skew, excess = (square * sources).mean(axis=0), (square * square).mean(axis=0) - 3
        # A fixed-point step for 4 skew^2 + excess^2, and then the nearest rotation.
        step = white.T @ (square * (3 * skew + excess * sources)) / n - 3 * excess * axes
        left, _, right = np.linalg.svd(step / (np.linalg.norm(step, axis=0) + 1e-300))
        before, axes = axes, left @ right
        if np.abs((before * axes).sum(axis=0)).min() > 0.9999:
            break
    sources = (white @ axes).T
    sides = [cut(source[:, None], np.ones(n), 2, rng, tries=3) for source in sources]
    if count > _FEW:
        kept = [
            (x @ z) ** 2 / max(z.sum() * (n - z.sum()), 1)
            for x, z in zip(sources, sides, strict=True)
        ]
        sides = sides if np.median(kept) > _TWO_VALUED else []
    return np.column_stack([np.ones(n), *sides]) == 1
