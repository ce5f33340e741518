"""How much of each document is a model's commonest words, by which drift is judged."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stickbreak.base.drift import Observed
from stickbreak.numerics.arrays import Array

_COMMON = 200  # words, or a tenth of a small vocabulary: the fit flatters its rarer ones


def common_words(model: Any) -> Array:
    shares = model.weights_ @ (model.components_ / model.components_.sum(axis=1, keepdims=True))
    shares += getattr(model, "background_share_", 0) and model.background_share_ * model.background_
    return np.argsort(-shares, kind="stable")[: min(_COMMON, 10 + len(shares) // 10)]


def usage(
    counts: Any, common: Array, name: str = "text", lengths: Mapping[str, Array] | None = None
) -> Observed:
    """The rate of the `common` words among the known ones, and in any other `lengths`."""
    used = np.ravel(counts[:, common].sum(axis=1))
    every = {"a known word": np.ravel(counts.sum(axis=1)), **(lengths or {})}
    rates = {key: used[own > 0] / own[own > 0] for key, own in every.items()}
    return Observed.made(name, "it uses the fit's commonest words at another rate", rates)
