"""The figures of latent features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stickbreak.numerics.arrays import Array

_MOST_ROWS = 400


def draw_presence(axes: Axes, present: Array, noun: str) -> None:
    """Rows with the same features side by side."""
    present = present[np.lexsort(~present.T[::-1])]
    axes.imshow(
        present[:: -(-len(present) // _MOST_ROWS)].T,
        "Blues",
        vmin=0,
        vmax=1.3,
        aspect="auto",
        interpolation="nearest",
        extent=(0, len(present), present.shape[1] - 0.5, -0.5),
    )
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel=f"{noun}s, sorted by their features", ylabel="feature")


def portrait(model: Any, k: int) -> Array:
    """A base as it is, and any other feature as a change to mid-grey."""
    values = model.components_[k]
    change = 0.5 + 0.5 * values / (np.abs(values).max() or 1.0)
    return np.asarray(values if model.weights_[k] == 1 else change)
