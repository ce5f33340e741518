"""The start of BP-means: independent components, each cut in two."""

import numpy as np

from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.sweep import MOST_FEATURES
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut


def whitened(values: Array) -> tuple[Array, list[int]]:
    """Principal components of unit variance, and the numbers of them that are worth a start."""
    n, d = values.shape
    scores, lengths, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    most = min(n // tuned.ROWS_PER_COMPONENT, len(lengths) - 1, MOST_FEATURES - 2)
    lengths = lengths + 1e-13 * lengths[0] + 1e-300
    falls = lengths[:most] / lengths[1 : most + 1]
    steepest = np.argsort(-falls, kind="stable")[: tuned.FALLS]
    ranks = [int(k) + 1 for k in steepest if falls[k] > tuned.FALL]
    if max(ranks, default=0) <= tuned.FEW:
        ranks.append(0)
    if d <= min(tuned.FEW, n // tuned.ROWS_PER_COMPONENT):
        ranks.append(d)  # every direction may be a feature, with no fall to show for it
    return scores * np.sqrt(n), ranks


def _sources(white: Array, rng: np.random.Generator) -> Array:
    """The rotation of `white` whose columns are most nearly two-valued.

    Kurtosis - skew^2 is least, at 1, for two values (Pearson, 1916). Descending that loses rare
    features from a random start, so the skew is raised first.
    """
    n, count = white.shape
    axes, best, least = np.linalg.qr(rng.normal(size=(count, count)))[0], white, np.inf
    for by_skew, rounds in (True, tuned.SKEW_ROUNDS), (False, tuned.ICA_ROUNDS):
        for _ in range(rounds if count > 1 else 0):
            sources = white @ axes
            square = sources * sources
            skew, kurtosis = (square * sources).mean(axis=0), (square * square).mean(axis=0)
            if (excess := np.sum(1 - (1 + skew**2) / kurtosis)) < least:
                best, least = sources, excess
            if by_skew:
                step = white.T @ square
            else:  # Newton's step, shortened where that would climb
                slope = white.T @ (square * (4 * sources - 6 * skew)) / n
                step = np.maximum(12, 4 * kurtosis - 6 * skew**2 + 8) * axes - slope
            left, _, right = np.linalg.svd(step / (np.linalg.norm(step, axis=0) + 1e-300))
            before, axes = axes, left @ right
            if np.abs((before * axes).sum(axis=0)).min() > tuned.ICA_COSINE:
                break
    return best


def unmix(white: Array, rng: np.random.Generator) -> Array:
    """A base, and a feature for each of the independent components of `white`.

    Many columns that do not come out two-valued would be a slow and poor start, and give none.
    """
    (n, count), sources = white.shape, _sources(white, rng).T
    sides = [cut(source[:, None], np.ones(n), 2, rng, tries=tuned.ICA_CUTS) for source in sources]
    if count > tuned.FEW:
        kept = [
            (x @ z) ** 2 / max(z.sum() * (n - z.sum()), 1)
            for x, z in zip(sources, sides, strict=True)
        ]
        sides = sides if np.median(kept) > tuned.TWO_VALUED else []
    return np.column_stack([np.ones(n), *sides]) == 1
