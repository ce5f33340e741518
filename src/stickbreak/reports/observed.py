"""What each kind of model was given, from its report, as the columns by which drift is judged.

A clustering has its own `observed`. Texts, networks, pictures and sound have no columns, so a few
figures that tell their sources apart stand for them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stickbreak.base.drift import TARGET, Observed
from stickbreak.models.networks.adjacency import Named, some_ties
from stickbreak.models.topics.usage import common_words, usage
from stickbreak.numerics.arrays import Array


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
    target = {TARGET: y.drop_nulls().cast(pl.Float64).to_numpy()}
    return replace(own, columns=own.columns | target, names=own.names | {TARGET: y.name or "y"})


def of_features(found: Any) -> Observed:
    if found.files:
        figures = {"brightness": found.values.mean(axis=1), "contrast": found.values.std(axis=1)}
        return Observed.made("pixels", "brightness or contrast differs", figures)
    return Observed.of(found.model, pl.DataFrame(found.values, found.columns, orient="row"))


def of_texts(found: Any, column: str | None) -> Observed:
    """Also beside the whole length of each document, unknown words included."""
    documents, common = found.documents, common_words(found.model)
    key = "a word" if documents.texts is None else "a letter"
    lengths = documents.counts.sum(axis=1) if key == "a word" else [*map(len, documents.texts)]
    return usage(found.counts, common, column or "text", {key: np.ravel(lengths)})


def of_network(found: Any) -> Observed:
    model, labels = found.model, found.labels
    if model.n_clusters_ != (default := model._tree.default):  # the reference is of that level
        labels = model.cut(default).predict(Named(found.adjacency, found.nodes))
    return model._observed(some_ties(found.adjacency), labels)


def of_sound(cepstra: Array) -> Observed:
    return Observed.made(
        "sound", "the voices or the recording differ", dict(enumerate(cepstra.T)), True
    )
