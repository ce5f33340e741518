"""Learning the shape of a density from a chain's own first draws."""

import numpy as np

from stickbreak.numerics.arrays import Array


def windows(n_warmup: int) -> list[int]:
    """Lengths that grow, so that later shapes forget the start, and a last one to settle."""
    ends = np.round(n_warmup * np.array([0, 0.03, 0.07, 0.13, 0.22, 0.35, 0.55, 0.85, 1]))
    return [int(length) for length in np.diff(ends) if length]


def reshaped(root: Array, path: Array, effective: float) -> Array:
    """A new root of the covariance: that of `path`, shrunk towards the old if it holds little."""
    d = len(root)
    centred = np.linalg.solve(root, (path - path.mean(axis=0)).T)
    trust = effective / (effective + d + 1)
    return root @ np.linalg.cholesky(
        trust * centred @ centred.T / len(path) + (1 - trust) * np.eye(d)
    )
