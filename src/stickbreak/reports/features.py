"""The report of `stickbreak features`: what each feature adds, and which rows or images have it."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from PIL import Image

from stickbreak.data.phrases import counted, short
from stickbreak.numerics.arrays import Array
from stickbreak.reports.figures import draw_chains
from stickbreak.reports.hard_clustering import draw_path, path_summary, units_notes
from stickbreak.reports.page import image, left_out, provenance, render

_MOST_FEATURES, _MOST_COLUMNS = 40, 30  # on the page
_MOST_GROUPS = 3  # that are named beside a feature
_SLIGHT = 0.2  # of a feature's largest change: a smaller one is not named
_MOST_ROWS = 400  # in a figure


@dataclass(frozen=True, eq=False)
class Feature:
    number: int
    members: Array
    """The rows that have it, those with fewest other features first."""
    about: str


@dataclass(frozen=True, eq=False)
class Featuring:
    """A feature model's verdict on the rows of a table, which has `columns`, or on `files`."""

    model: Any
    source: str
    fitted_here: bool
    values: Array
    present: Array
    columns: list[str] = field(default_factory=list)
    set_aside: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)

    @property
    def noun(self) -> str:
        return "image" if self.files else "row"

    @cached_property
    def errors(self) -> Array:
        """Each row's squared error, over the cells that it has."""
        fitted = self.model.inverse_transform(self.present)
        return np.asarray(np.nansum((self.values - fitted) ** 2, axis=1))

    @cached_property
    def explained(self) -> float:
        """The share of the variance that the features account for."""
        means = np.nansum(self.values, axis=0) / np.isfinite(self.values).sum(axis=0).clip(1)
        total = np.nansum((self.values - means) ** 2)
        return max(0.0, float(1 - self.errors.sum() / total)) if total else 0.0

    @cached_property
    def features(self) -> list[Feature]:
        plainest, found = np.argsort(self.present.sum(axis=1), kind="stable"), []
        for k, values in enumerate(self.model.components_):
            largest = np.argsort(-np.abs(values), kind="stable")[: 3 if self.columns else 0]
            largest = largest[np.abs(values[largest]) >= _SLIGHT * np.abs(values).max()]
            changes = [f"{short(self.columns[j])} {values[j]:+.3g}" for j in largest]
            base = "the base" + " that all share" * bool(self.present[:, k].all())
            about = base if self.model.weights_[k] == 1 else ", ".join(changes)
            if hasattr(self.model, "groups_"):
                about += f" ({self.users(k)})"
            found.append(Feature(k, plainest[self.present[plainest, k]], about))
        return found

    def groups_of(self, k: int) -> list[Any]:
        """The fitted groups that use feature `k`."""
        return list(compress(self.model.groups_, self.model.group_features_[:, k]))

    def users(self, k: int) -> str:
        users, count = self.groups_of(k), len(self.model.group_features_)
        if len(users) == count:
            return "in every group"
        if len(users) > _MOST_GROUPS:
            return f"in {len(users):,} of {count:,} groups"
        names = (" / ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in users)
        return "only in " + ", ".join(map(short, names))

    def headline(self) -> str:
        features = counted(self.model.n_components_, "feature")
        rows = counted(len(self.present), self.noun)
        if self.fitted_here:
            return f"{features} in {self.source} ({rows})."
        return f"Labelled {rows} of {self.source} with a model of {features}."

    def notes(self) -> list[str]:
        return left_out(self.set_aside, int(np.isnan(self.values).sum()))

    def cautions(self) -> list[str]:
        if not self.fitted_here:
            return []
        none = ["The fit found no feature beyond a common base. For groups, try the verb cluster."]
        return units_notes(self.values, self.columns) + none * bool(
            (self.model.weights_ == 1).all()
        )

    def fit(self) -> str:
        return f"The features account for {self.explained:.1%} of the variance."

    def page(self, reading: Sequence[str] = ()) -> str:
        model, figures = self.model, {}
        components, is_base = model.components_, model.weights_ == 1
        if len(components):
            height = min(1.2 + 0.2 * len(components), 6.0)
            figures["presence"] = image(height, draw_presence, self.present, self.noun)
        if hasattr(model, "draws_") and not model.held_:
            figures["counts"] = image(2.4, draw_chains, model.draws_["n_components"], "features")
        elif getattr(model, "path_", None) is not None:
            figures["path"] = image(3.0, draw_path, model, "features, with a base")
        strengths = np.abs(components[~is_base]).max(axis=0, initial=0.0)
        return render(
            "features.html",
            self,
            reading,
            features=self.features[:_MOST_FEATURES],
            figures=figures,
            portrait=lambda k: _picture(portrait(model, k), model.image_shape_),
            photo=cache(lambda row: _picture(self.values[row], model.image_shape_)),
            shown=np.sort(np.argsort(-strengths, kind="stable")[:_MOST_COLUMNS]),
            contrasts=3 * components * ~is_base[:, None] / (strengths.max() or 1.0),
            worst=np.argsort(-self.errors, kind="stable")[:6],
        )

    def per_row(self) -> pl.DataFrame:
        table: dict[str, Any] = {"row": np.arange(len(self.present))}
        table |= {"file": self.files} if self.files else {}
        table |= {f"feature {k}": has.astype(np.int8) for k, has in enumerate(self.present.T)}
        return pl.DataFrame(table | {"squared error": self.errors})

    def summary(self) -> dict[str, Any]:
        model = self.model
        summary = {
            "n_features": model.n_components_,
            "n_rows": len(self.present),
            **provenance(model, self.source),
            "sizes": self.present.sum(axis=0).tolist(),
            "explained": self.explained,
        }
        if self.files:
            summary["image_shape"] = list(model.image_shape_)
        else:
            summary["set_aside"] = self.set_aside
            summary["values"] = [dict(zip(self.columns, v, strict=True)) for v in model.components_]
        if hasattr(model, "draws_"):
            shares = np.bincount(model.draws_["n_components"].ravel()) / model.draws_["mass"].size
            posterior = {k: p for k, p in enumerate(shares.tolist()) if p}
            summary["n_features_posterior"] = None if model.held_ else posterior
            return summary | {"noise": model.noise_, "mass": model.mass_, "power": model.power_}
        fit = {"penalty": model.penalty_, "objective": model.objective_}
        if hasattr(model, "groups_"):
            users = [self.groups_of(k) for k in range(model.n_components_)]
            fit |= {"local_penalty": model.local_penalty_, "feature_groups": users}
        return summary | fit | {"path": path_summary(model)}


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


def _picture(pixels: Array, shape: tuple[int, ...]) -> str:
    picture, file = Image.fromarray(np.uint8(pixels.reshape(shape).clip(0, 1) * 255)), io.BytesIO()
    picture.thumbnail((160, 160))
    picture.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
