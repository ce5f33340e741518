"""What there is to say about a clustering, in the user's units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from stickbreak import __version__
from stickbreak.estimators.mixture import DirichletProcessMixture
from stickbreak.numerics.arrays import Array

_SURE = 0.9
_CHUNK_NUMBERS = 4_000_000
_SAMPLE_ROWS = 50_000  # quartiles of larger sets of rows are taken from this many


@dataclass(frozen=True)
class Trait:
    """A column in which a cluster stands out."""

    column: str
    side: str
    quartiles: Array
    others: float
    """The median among the rows of other clusters."""


@dataclass(frozen=True)
class Profile:
    number: int
    size: int
    share: float
    medians: Array
    contrasts: Array
    """How far each median is from the other rows', in their standard deviations."""
    traits: list[Trait]


@dataclass(frozen=True, eq=False)
class Clustering:
    """A model's verdict on the rows of one table."""

    model: DirichletProcessMixture
    source: str
    fitted_here: bool
    columns: list[str]
    values: Array
    set_aside: dict[str, str]
    labels: Array
    probabilities: Array

    @classmethod
    def of(
        cls,
        model: DirichletProcessMixture,
        frame: pl.DataFrame,
        source: str,
        set_aside: dict[str, str],
        fitted_here: bool,
    ) -> Self:
        labels, probabilities = [], []
        for chunk in frame.iter_slices(_CHUNK_NUMBERS // model.n_clusters_):
            chances = _chances(model, chunk)
            labels.append(chances.argmax(axis=1))
            probabilities.append(chances.max(axis=1))
        unused = {
            frame.columns[key] if isinstance(key, int) else key: why
            for key, why in model.set_aside_.items()
        }
        verdicts = np.concatenate(labels), np.concatenate(probabilities)
        values = frame.to_numpy()
        return cls(model, source, fitted_here, frame.columns, values, set_aside | unused, *verdicts)

    @cached_property
    def used(self) -> Array:
        """The places of the columns that the model looks at."""
        return np.flatnonzero([name not in self.set_aside for name in self.columns])

    @cached_property
    def members(self) -> list[Array]:
        """The rows of each cluster."""
        sizes = np.bincount(self.labels, minlength=self.model.n_clusters_)
        return np.split(np.argsort(self.labels, kind="stable"), sizes.cumsum()[:-1])

    @cached_property
    def profiles(self) -> list[Profile]:
        """One for each cluster that has rows here."""
        backdrop = thinned(np.arange(len(self.labels)), max(500, 200_000 // len(self.used)))
        return [self._profile(k, backdrop) for k, rows in enumerate(self.members) if len(rows)]

    def _profile(self, k: int, backdrop: Array) -> Profile:
        rows = self.members[k]
        inside = self.values[np.ix_(thinned(rows, _SAMPLE_ROWS), self.used)]
        others = backdrop[self.labels[backdrop] != k]
        outside = self.values[np.ix_(others, self.used)] if len(others) else inside
        quartiles = np.quantile(inside, [0.25, 0.5, 0.75], axis=0)
        low, middle, high = np.quantile(outside, [0.1, 0.5, 0.9], axis=0)
        width = np.where(high > low, (high - low) / 2.56, outside.std(axis=0))
        width = np.maximum(width, 1e-3 * np.abs(quartiles[1] - middle)) + 1e-300
        contrasts = (quartiles[1] - middle) / width
        traits = [
            Trait(
                self.columns[self.used[j]],
                "high" if contrasts[j] > 0 else "low",
                quartiles[:, j],
                middle[j],
            )
            for j in np.argsort(-np.abs(contrasts), kind="stable")[:3]
            if abs(contrasts[j]) > 0.5
        ]
        return Profile(k, len(rows), len(rows) / len(self.labels), quartiles[1], contrasts, traits)

    def least_certain(self, count: int) -> list[dict[str, Any]]:
        """The rows most in doubt, each with its two best clusters."""
        rows = np.flatnonzero(self.probabilities < 0.995)
        rows = rows[np.argsort(self.probabilities[rows], kind="stable")[:count]]
        if not len(rows):
            return []
        chances = _chances(self.model, pl.DataFrame(self.values[rows], self.columns, orient="row"))
        return [
            {
                "row": row,
                "choices": [(k, chance[k]) for k in np.argsort(-chance)[:2]],
                "cells": self.values[row, self.used],
            }
            for row, chance in zip(rows, chances, strict=True)
        ]

    def headline(self) -> str:
        clusters = _counted(self.model.n_clusters_, "cluster")
        rows, columns = _counted(len(self.labels), "row"), _counted(len(self.used), "column")
        if self.fitted_here:
            return f"{clusters} in {self.source} ({rows}, {columns})."
        return f"Labelled {rows} of {self.source} with a model of {clusters}."

    def certainty(self) -> str:
        sure = int((self.probabilities >= _SURE).sum())
        return (
            f"{sure:,} of {_counted(len(self.labels), 'row')} are placed with "
            f"probability {_SURE} or more."
        )

    def per_row(self) -> pl.DataFrame:
        rows = np.arange(len(self.labels))
        return pl.DataFrame(
            {"row": rows, "cluster": self.labels, "probability": self.probabilities}
        )

    def summary(self) -> dict[str, Any]:
        model, names = self.model, [self.columns[j] for j in self.used]
        return {
            "n_clusters": model.n_clusters_,
            "n_rows": len(self.labels),
            "source": self.source,
            "columns": names,
            "set_aside": self.set_aside,
            "sizes": [len(rows) for rows in self.members],
            "weights": model.weights_.tolist(),
            "means": [dict(zip(names, mean[self.used], strict=True)) for mean in model.means_],
            "power": model.power_,
            "concentration": model.concentration_,
            "stop_reason": model.stop_reason_,
            "n_iter": model.n_iter_,
            "seed": model.random_state,
            "version": __version__,
        }


def thinned(rows: Array, most: int) -> Array:
    """At most `most` of `rows`, the same ones every time."""
    return rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, replace=False)


def _chances(model: DirichletProcessMixture, frame: pl.DataFrame) -> Array:
    return model.predict_proba(frame if hasattr(model, "feature_names_in_") else frame.to_numpy())


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
