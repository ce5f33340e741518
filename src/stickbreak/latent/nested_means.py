"""Normal means in a tree of groups, each scattered about its parent's.

Given the scatter at each level, the means integrate out in one pass up the tree and are drawn
exactly in one pass down. So only the few scales need a Markov chain, and it meets no funnel.
"""

import numpy as np

from stickbreak.numerics.arrays import Array

_PRIOR_SCALE = 5.0  # of the half-normal on each scale, for data of spread one
_FLOOR = np.log(1e-9)


class NestedMeans:
    """`parents[level]` holds the parent of each group, outermost level first; the root is 0."""

    def __init__(self, y: Array, errors: Array | None, leaf: Array, parents: list[Array]) -> None:
        self.parents, self.learns_noise = parents, errors is None
        weights = np.ones(len(y)) if errors is None else errors**-2.0
        self._weights = np.bincount(leaf, weights)
        self._means = np.bincount(leaf, weights * y) / self._weights
        self._within, self._dof = weights @ (y - self._means[leaf]) ** 2, len(y) - len(self._means)

    @property
    def size(self) -> int:
        """The number of scales: one for each level and, last, that of the rows if it is unknown."""
        return len(self.parents) + self.learns_noise

    def log_density(self, logs: Array) -> float:
        if not all(_FLOOR < value < 10 for value in logs.tolist()):
            return -np.inf
        variances = np.exp(2 * logs)
        return self._upward(variances)[0] + logs.sum() - 0.5 * variances.sum() / _PRIOR_SCALE**2

    def draw(self, logs: Array, rng: np.random.Generator) -> list[Array]:
        """The root's mean, then those of each level."""
        variances = np.exp(2 * logs)
        (mean, doubt), *below = self._upward(variances)[1]
        drawn = [mean + np.sqrt(doubt) * rng.standard_normal(1)]
        for parent, scatter, (means, doubts) in zip(self.parents, variances, below, strict=False):
            own = scatter / (scatter + doubts)
            centres = own * means + (1 - own) * drawn[-1][parent]
            drawn.append(centres + np.sqrt(own * doubts) * rng.standard_normal(len(own)))
        return drawn

    def _upward(self, variances: Array) -> tuple[float, list[tuple[Array, Array]]]:
        """The log-likelihood, and what each group's own rows say of its mean, root first."""
        noise = variances[-1] if self.learns_noise else 1.0
        twice = self._dof * np.log(noise) + self._within / noise
        means, doubts = self._means, noise / self._weights
        messages = [(means, doubts)]
        for level in reversed(range(len(self.parents))):
            parent, weights = self.parents[level], 1 / (doubts + variances[level])
            doubts = 1 / np.bincount(parent, weights)
            pooled = np.bincount(parent, weights * means) * doubts
            twice += weights @ (means - pooled[parent]) ** 2 - np.log(weights).sum()
            twice -= np.log(doubts).sum()
            messages.append((means := pooled, doubts))
        return -0.5 * twice, messages[::-1]
