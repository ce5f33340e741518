"""A normal model of correlated columns, which fills gaps with no help from features.

It is probabilistic PCA (Tipping and Bishop, 1999) of the standardised columns, fitted by stochastic
EM. It keeps the components that stand above what independent columns would show.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import squares
from stickbreak.models.features.white import edge
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import require, serializable

_BLOCK = 2_000_000


@serializable("correlated noise")
@dataclass(frozen=True, eq=False)
class Noise:
    """A row is `mean + scales * (factors @ loadings + errors)`, of standard normals."""

    mean: Array
    scales: Array
    loadings: Array

    def check(self) -> None:
        require(self.mean, len(self.scales))
        require(self.scales, len(self.mean), positive=True)
        require(self.loadings, len(self.loadings), len(self.mean))

    @classmethod
    def of(cls, values: Array, rng: np.random.Generator) -> Self:
        """Fitted to rows with NaN in their gaps."""
        rows = rng.permutation(len(values))[: tuned.SAMPLE]
        seen = ~np.isnan(values)
        values = _fenced(values[np.union1d(rows, seen.argmax(axis=0))])
        mean, scales = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        scales = np.maximum(scales, 1e-12 * scales.max() or 1e-300)
        noise = cls(mean, scales, np.zeros((0, len(mean))))
        for _ in range(1 if seen.all() else tuned.NOISE_TURNS):
            filled = noise.fill(values, rng)
            mean = filled.mean(axis=0)
            loadings, error = _principal((filled - mean) / scales)
            noise = cls(mean, scales * error, loadings / error)
            if not len(loadings):
                break
        return noise

    def fill(self, values: Array, rng: np.random.Generator | None = None) -> Array:
        """With the gaps at their means given the other cells of the row or, with `rng`, drawn."""
        filled, loadings = values.copy(), self.loadings
        holed, step = np.flatnonzero(np.isnan(values).any(axis=1)), 1 + _BLOCK // values.shape[1]
        step = 1 + step // (1 + len(loadings))
        reach = tuned.NOISE_REACH * np.sqrt(1 + squares(loadings.T))
        for rows in np.split(holed, range(step, len(holed), step)):
            seen = ~np.isnan(part := values[rows])
            prior = np.zeros(part.shape)
            if rng is not None:  # a draw from the prior, which the cells that are seen correct
                prior = rng.normal(size=(len(rows), len(loadings))) @ loadings
                prior += rng.normal(size=part.shape)
            scores = np.clip((part - self.mean) / self.scales, -reach, reach)
            pulls = np.where(seen, scores - prior, 0.0) @ loadings.T
            grams = (loadings * seen[:, None]) @ loadings.T + np.eye(len(loadings))
            factors = np.linalg.solve(grams, pulls[..., None])[..., 0]
            found = self.mean + self.scales * (prior + factors @ loadings)
            filled[rows] = np.where(seen, part, found)
        return filled


def _fenced(values: Array) -> Array:
    """With wild cells pulled in, which would otherwise be all of their columns' variance."""
    ordered, seen = np.sort(values, axis=0), np.count_nonzero(values == values, axis=0)
    outer = np.minimum(np.ceil(tuned.FENCE * seen), (seen - 1) // 4).astype(int)
    low, high = np.take_along_axis(ordered, np.array([outer, seen - 1 - outer]), axis=0)
    reach = np.where(high > low, high - low, np.inf)
    return np.asarray(np.clip(values, low - reach, high + reach))


def _principal(centred: Array) -> tuple[Array, float]:
    """The loadings, and the deviation of what they leave in a column."""
    n, d = centred.shape
    variances, axes = np.linalg.eigh((centred.T @ centred if d <= n else centred @ centred.T) / n)
    variances, axes = variances[::-1].clip(0), axes[:, ::-1]
    most = min(tuned.NOISE_RANK, 1 + tuned.KEPT_LOADINGS // d)
    ranks = np.arange(min(most, n // tuned.ROWS_PER_COMPONENT, d - 1) + 1)
    rests = (variances.sum() - variances.cumsum() + variances)[ranks] / (d - ranks)
    rests = np.maximum(rests * n / (n - ranks), tuned.NOISE_FLOOR)
    above = variances[ranks] > rests * edge(n, d - ranks)
    rank = np.flatnonzero(above[:-1]).max(initial=-1) + 1
    variances, axes = variances[:rank], axes[:, :rank]
    axes = axes if d <= n else centred.T @ axes / np.sqrt(n * variances)
    return (axes * np.sqrt((variances - rests[rank]).clip(0))).T, float(np.sqrt(rests[rank]))
