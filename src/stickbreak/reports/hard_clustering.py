"""The report of DP-means, and of the path of penalties, which BP-means has too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter
from sklearn.base import clone

from stickbreak.data.phrases import number, short
from stickbreak.numerics.arrays import Array
from stickbreak.reports.clustering import Clustering
from stickbreak.reports.contrasts import Column
from stickbreak.reports.page import image, provenance

_MOST_GROUPS = 60
_MARKED = 3.0  # a range of penalties narrower than this ratio arises by chance


@dataclass(frozen=True, eq=False)
class HardClustering(Clustering):
    """Each row is wholly in one cluster, so its probability is 1."""

    groups: pl.DataFrame
    """The columns that name each row's group, if any."""

    blamed_from: ClassVar[float] = 1.0
    misfit_from: ClassVar[float] = 4.0

    def of_rows(self, frame: pl.DataFrame, rows: Array, labels: Array | None) -> Self:
        return replace(
            super().of_rows(frame, rows, labels), groups=frame.select(self.groups.columns)
        )

    @property
    def whole(self) -> pl.DataFrame:
        return super().whole.hstack(self.groups.get_columns())

    def _groups(self, rows: slice | Array) -> dict[str, Any]:
        return {"groups": self.groups[rows]} if self.groups.width else {}

    def refit(self, rows: Array, seed: int, share: float) -> Any:
        """A stated penalty is a sum over rows, so it shrinks with them."""
        settings = self.model.get_params()
        stated = {n: share * settings[n] for n in ("penalty", "local_penalty") if settings.get(n)}
        own = clone(self.model).set_params(random_state=seed, n_jobs=1, **stated)
        return own.fit(self._input(self.frame[rows]), **self._groups(rows))

    def labels_by(self, model: Any) -> Array:
        return np.asarray(model.predict(self._inputs, **self._groups(slice(None))))

    @cached_property
    def set_aside(self) -> dict[str, str]:
        return self.ignored

    @cached_property
    def columns(self) -> list[Column]:
        return [Column(name, "numbers") for name in self.frame.columns]

    @cached_property
    def _verdicts(self) -> tuple[Array, Array]:
        labels = self.labels_by(self.model) if self.known is None else self.known
        return labels, np.ones(len(labels))

    @cached_property
    def distances(self) -> Array:
        """Of each row from its centre."""
        centres = self.model.cluster_centers_[self.labels]
        return np.asarray(np.linalg.norm(self.values - centres, axis=1))

    @cached_property
    def oddness(self) -> Array:
        """By how much the distance exceeds that of the fitted rows, in its root mean square."""
        model = self.model
        n = (model.counts_ if hasattr(model, "counts_") else model._summary.sizes).sum()
        least = 1e-9 * np.nanmax(np.abs(model.cluster_centers_)) + 1e-100
        return np.asarray(self.distances / max(np.sqrt(max(model.inertia_, 0) / n), least) - 1)

    def _blame(self, rows: Array) -> Array:
        centres = self.model.cluster_centers_[self.labels[rows]]
        return np.asarray(np.abs(self.values[rows] - centres).argmax(axis=1))

    @cached_property
    def group_counts(self) -> dict[str, Array]:
        """Each group's rows in each cluster, largest group first."""
        if not self.groups.width:
            return {}
        names = self.groups.select(pl.concat_str(pl.all(), separator=" / ")).to_series().to_numpy()
        names, codes, sizes = np.unique(names, return_inverse=True, return_counts=True)
        counts = np.zeros((len(names), self.model.n_clusters_), int)
        np.add.at(counts, (codes, self.labels), 1)
        return {names[j]: counts[j] for j in np.argsort(-sizes, kind="stable")}

    def cautions(self) -> list[str]:
        units = units_notes(self.values, self.frame.columns) if self.fitted_here else []
        return units + super().cautions()

    def placed(self) -> str:
        return ""

    def method(self) -> list[str]:
        model, path = self.model, self.model.path_
        lines = [f"A cluster must save a squared error of {number(model.penalty_)}."]
        if path is not None and model.n_clusters_ > 1:
            ratio = path.ratios[np.argmax(path.low <= model.penalty_)]
            lines.append(
                f"This count is best over penalties that span a factor of {ratio:.1f}"
                + ("." if ratio > _MARKED else ", which is narrow: other counts fit about as well.")
            )
        return lines

    def page(self, reading: Sequence[str] = ()) -> str:
        path = self.model.path_ is not None and image(3.0, draw_path, self.model, "clusters")
        groups = list(self.group_counts.items())[:_MOST_GROUPS]
        return self._render("hard_cluster.html", reading, groups=groups, path=path)

    def _more(self) -> list[pl.Series]:
        return [pl.Series("distance", self.distances)]

    def summary(self) -> dict[str, Any]:
        model, names = self.model, self.frame.columns
        summary = {
            "n_clusters": model.n_clusters_,
            "n_rows": self.n_rows,
            **provenance(model, self.source),
            "columns": dict.fromkeys(names, "numbers"),
            "set_aside": self.set_aside,
            "sizes": self.totals.sizes.tolist(),
            **self.findings(),
            "means": [
                dict(zip(names, mean, strict=True)) if share else None
                for mean, share in zip(model.cluster_centers_, model.weights_, strict=True)
            ],
            "penalty": model.penalty_,
            "objective": model.objective_,
            "path": path_summary(model),
        }
        if self.groups.width:
            summary["local_penalty"] = model.local_penalty_
            summary["groups"] = {name: row.tolist() for name, row in self.group_counts.items()}
        return summary


def draw_path(axes: Axes, model: Any, noun: str) -> None:
    """The best size at each penalty. A long flat step is a real structure."""
    path, penalty = model.path_, model.penalty_
    high = np.minimum(path.high, 3 * max(path.low[0], penalty))
    low = np.where(path.low > 0, path.low, np.minimum(high, penalty) / 1.2)
    axes.plot(np.column_stack((high, low)).ravel(), path.sizes.repeat(2))
    axes.axvline(penalty, color="0.3", linestyle="--")
    axes.set(xscale="log", yscale="log", xlabel="penalty (dashed: the one chosen)", ylabel=noun)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(NullFormatter())


def path_summary(model: Any) -> list[dict[str, Any]] | None:
    if (path := model.path_) is None:
        return None
    high = np.where(np.isfinite(path.high), path.high, np.array(None))
    keys, columns = ("size", "error", "low", "high"), (path.sizes, path.errors, path.low, high)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [dict(zip(keys, row, strict=True)) for row in rows]


def units_notes(values: Array, names: list[str]) -> list[str]:
    """A warning if one column's units swamp the others."""
    variances = np.nanvar(values, axis=0)
    if len(names) < 2 or not variances.max() > 0.95 * variances.sum():
        return []
    return [
        f"{short(names[variances.argmax()])} has {variances.max() / variances.sum():.1%} of the "
        "variance, so it decides the result. If the columns' units differ, scale them first."
    ]
