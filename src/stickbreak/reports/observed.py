"""What each kind of model was given, from its report, as the columns by which drift is judged.

A clustering has its own `observed`. Texts, networks, pictures and sound have no columns, so a few
figures that tell their sources apart stand for them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stickbreak.base.drift import Observed
from stickbreak.numerics.arrays import Array

_COMMON = 200  # words, or a tenth of a small vocabulary: the fit flatters its rarer ones


def of_series(found: Any) -> Observed:
    model, frame = found.model, found.data.frame
    names = list(getattr(model, "feature_names_in_", frame.columns))
    coded = {names[j]: own for j, own in model._design.schema.categories.items()}
    used = frame.select(frame[names[j]] for j in sorted(model._design.used))
    return replace(Observed.of(model, used, names, coded, True), is_whole=found.data.held is None)


def of_regression(found: Any) -> Observed:
    """With the target, where it is a number and is given."""
    model, y = found.model, found.y
    used = found.X.select(found.X[:, key] for key in model.kinds_)
    own = Observed.of(model, used, found.X.columns, model.categories_)
    if y is None or found.classes or not y.count() or not y.dtype.is_numeric():
        return own
    target = Observed.of(model, y.drop_nulls().to_frame())
    return replace(own, columns=own.columns | target.columns, names=own.names | target.names)


def of_features(found: Any) -> Observed:
    if found.files:
        figures = {"brightness": found.values.mean(axis=1), "contrast": found.values.std(axis=1)}
        return Observed.made("pixels", "brightness or contrast differs", figures)
    return Observed.of(found.model, pl.DataFrame(found.values, found.columns, orient="row"))


def of_texts(found: Any, column: str | None) -> Observed:
    """How much of each document is the model's commonest words."""
    model, documents = found.model, found.documents
    shares = model.weights_ @ (model.components_ / model.components_.sum(axis=1, keepdims=True))
    shares += getattr(model, "background_share_", 0) and model.background_share_ * model.background_
    common = np.argsort(-shares, kind="stable")[: min(_COMMON, 10 + len(shares) // 10)]
    key = "a word" if documents.texts is None else "a letter"
    lengths = np.ravel(
        documents.counts.sum(axis=1) if key == "a word" else [*map(len, documents.texts)]
    )
    rates = np.ravel(found.counts[:, common].sum(axis=1))[lengths > 0] / lengths[lengths > 0]
    return Observed.made(
        column or "text", "it uses the fit's commonest words at another rate", {key: rates}
    )


def of_network(found: Any) -> Observed:
    """Whether each edge lies within a community."""
    first, second = (found.labels[ends] for ends in found.adjacency.nonzero())
    inside = ((first == second) & (first >= 0))[::2]
    return Observed.made(
        "edges", "another share of them lies within communities", {"inside": inside}
    )


def of_sound(cepstra: Array) -> Observed:
    return Observed.made(
        "sound", "the voices or the recording differ", dict(enumerate(cepstra.T)), True
    )
