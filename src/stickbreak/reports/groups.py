"""The report of `stickbreak cluster --groups`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from scipy.special import rel_entr
from sklearn.base import clone

from stickbreak.data.phrases import short
from stickbreak.models.mixture.predictive import Predictor, unusualness
from stickbreak.numerics.arrays import Array
from stickbreak.reports.clustering import Clustering
from stickbreak.reports.contrasts import Column
from stickbreak.reports.page import image, label, provenance

_MOST_GROUPS, _MOST_CLUSTERS = 60, 14
_PANELS, _ACROSS, _GRID = 12, 4, 60


def named(frame: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """With the columns `keys` as text. Rows without a group make up one of their own."""
    return frame.with_columns(frame[key].cast(pl.String).fill_null("(missing)") for key in keys)


@dataclass(frozen=True, eq=False)
class GroupedClustering(Clustering):
    """A grouped mixture's verdict on the rows of one table."""

    groups: pl.DataFrame

    def of_rows(self, frame: pl.DataFrame, rows: Array, labels: Array | None) -> Self:
        groups = named(frame.select(self.groups.columns), self.groups.columns)
        return replace(super().of_rows(frame, rows, labels), groups=groups)

    @property
    def whole(self) -> pl.DataFrame:
        return super().whole.hstack(self.groups.get_columns())

    def _groups(self, rows: slice | Array) -> pl.DataFrame | None:
        return self.groups[rows] if self.groups.width else None

    def refit(self, rows: Array, seed: int, share: float) -> Any:
        own = clone(self.model).set_params(random_state=seed, n_jobs=1)
        return own.fit(self._input(self.frame[rows]), groups=self._groups(rows))

    def labels_by(self, model: Any) -> Array:
        return np.asarray(model.predict(self._inputs, self._groups(slice(None))))

    def _chances(self, part: slice) -> Array:
        return np.asarray(self.model.predict_proba(self.frame[part], self._groups(part)))

    @property
    def _predictor(self) -> Predictor:
        """That of a new group, in which a lone outlier makes no cluster."""
        own = self.model._fit.predictor.at(0)
        lone = own.stats[:, 0] < 1.5 * self.model.power_
        return own if lone.all() else replace(own, claims=own.claims * ~lone)

    @cached_property
    def oddness(self) -> Array:
        with self.model._pool() as pool:
            rows = self.model._rows(self.frame, pool)
            return unusualness(self._predictor, rows, self.model._rng())

    @cached_property
    def keys(self) -> list[tuple[Any, ...]]:
        return [key if isinstance(key, tuple) else (key,) for key in self.model.groups_]

    def _group_sizes(self) -> Array:
        """The rows here of each of the model's groups."""
        found: dict[tuple[str, ...], int] = {}
        for depth in range(1, self.groups.width + 1):
            keys = self.groups.select(self.groups.columns[:depth]).to_struct("key")
            counts = keys.value_counts()
            found |= {tuple(map(str, key.values())): size for key, size in counts.iter_rows()}
        return np.array([found.get(tuple(map(str, key)), 0) for key in self.keys])

    @cached_property
    def distinctive(self) -> list[int]:
        """The groups, starting with those whose weights are furthest from their parent's."""
        weights = self.model.group_weights_
        known = dict(zip(self.keys, weights, strict=True)) | {(): self.model.weights_}
        gaps = rel_entr(weights, [known[key[:-1]] for key in self.keys]).sum(axis=1)
        return list(np.argsort(-gaps, kind="stable").tolist())

    @property
    def is_plane(self) -> bool:
        return len(self.columns) == 2 and all(c.kind in ("numbers", "angles") for c in self.columns)

    def group_title(self, group: int) -> str:
        each = zip(chain(self.model.group_columns_, repeat("")), self.keys[group], strict=False)
        return ", ".join(f"{short(name, 24)} {short(value)}".strip() for name, value in each)

    def notes(self, most: int) -> list[str]:
        nesting = " within ".join(reversed(self.groups.columns))
        by = f", by {nesting}," * bool(nesting)
        return [f"{len(self.keys):,} groups{by} share them.", *super().notes(most)]

    def page(self, reading: Sequence[str] = ()) -> str:
        lines = -(-min(_PANELS, 1 + len(self.keys)) // _ACROSS)
        return self._render(
            "groups.html",
            reading,
            densities=self.is_plane and image(0.3 + 2.1 * lines, draw_densities, self),
            groups=sorted(self.distinctive[:_MOST_GROUPS], key=self.keys.__getitem__),
            clusters=range(min(_MOST_CLUSTERS, self.model.n_clusters_)),
        )

    def per_group(self) -> pl.DataFrame:
        """Each group's weights. An outer group has no value for the inner columns."""
        width = self.groups.width
        keys = [[*map(str, key), *[None] * (width - len(key))] for key in self.keys]
        names = [f"group {name}" for name in self.groups.columns]
        weights = self.model.group_weights_.round(6)
        return pl.DataFrame(keys, dict.fromkeys(names, pl.String), orient="row").with_columns(
            rows=self.totals.groups,
            **{f"cluster {k}": column for k, column in enumerate(weights.T)},
        )

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | ({"groups": self.per_group()} if self.groups.width else {})

    def summary(self) -> dict[str, Any]:
        model = self.model
        return {
            "n_clusters": model.n_clusters_,
            "n_rows": self.n_rows,
            "n_groups": len(self.keys),
            "groups": self.groups.columns,
            **provenance(model, self.source),
            "columns": model.columns_,
            "set_aside": self.set_aside,
            "sizes": self.totals.sizes.tolist(),
            **self.findings(),
            "weights": model.weights_.tolist(),
            "power": model.power_,
            "concentration": model.concentration_,
            "group_concentration": model.group_concentration_.tolist(),
            "n_iter": model.n_iter_,
        }


def _axis(column: Column, values: Array) -> Array:
    if column.period:
        low = -column.period / 2 if np.nanmin(values) < 0 else 0.0
        return np.linspace(low, low + column.period, _GRID)
    low, high = np.nanquantile(np.append(values, 0.0 if np.isnan(values).all() else np.nan), [0, 1])
    return np.linspace(1.1 * low - 0.1 * high - 1e-9, 1.1 * high - 0.1 * low + 1e-9, _GRID)


def draw_densities(axes: Axes, found: GroupedClustering) -> None:
    """The density of a new group and of the most distinctive ones: Ramachandran plots, for one."""
    x, y = map(_axis, found.columns, found.values.T)
    names, groups = [column.name for column in found.columns], found.distinctive[: _PANELS - 1]
    cells = map(pl.Series, names, (each.ravel() for each in np.meshgrid(x, y)))
    grid = found.frame.clear(_GRID**2).with_columns(cells)
    titles = ["a new group", *map(found.group_title, groups)]
    panels = [None, *([found.keys[g]] * len(grid) for g in groups)]
    lines = -(-len(panels) // _ACROSS)
    for place, (title, keys) in enumerate(zip(titles, panels, strict=True)):
        logs = found.model.score_samples(grid, keys).reshape(_GRID, _GRID)
        line, across = divmod(place, _ACROSS)
        corner = 0.06 + 0.95 * across / _ACROSS, (lines - line - 0.86) / lines
        own = axes.inset_axes((*corner, 0.87 / _ACROSS, 0.73 / lines))
        levels = logs.max() + np.arange(-8.0, 0.1)
        own.contourf(x, y, logs, levels, cmap="Blues").set_rasterized(True)
        own.set_title(label(title, 26), size=8)
        own.tick_params(labelsize=7, labelleft=not across)
    axes.set(xlabel=label(names[0]), ylabel=label(names[1]), xticks=[], yticks=[], frame_on=False)
