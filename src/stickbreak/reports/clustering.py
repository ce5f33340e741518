"""The report of a clustering: each row's cluster, and what sets each apart in the user's units."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, astuple, dataclass, field, replace
from functools import cached_property
from operator import add
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import clone

from stickbreak.base.drift import Observed, drift_of
from stickbreak.data.phrases import by_fact, counted
from stickbreak.data.rows import generator_at
from stickbreak.families.dirichlet_multinomial import Multinomial
from stickbreak.models.mixture.blame import most_to_blame
from stickbreak.models.mixture.predictive import Predictor
from stickbreak.numerics.arrays import Array
from stickbreak.reports import figures, profile_tables, verdicts
from stickbreak.reports.contrasts import Column, Grouping, values_of
from stickbreak.reports.levels import levels_of
from stickbreak.reports.maps import Plane
from stickbreak.reports.page import image, left_out, provenance, render
from stickbreak.reports.profiles import Comparison, Profile
from stickbreak.reports.refits import Refits

_SURE = 0.9
_MOST_CLUSTERS, _MOST_COLUMNS = 200, 30  # on the page
_CHUNK_NUMBERS = 4_000_000


@dataclass(frozen=True, eq=False)
class Totals:
    """What is counted over all the rows of a table."""

    sizes: Array
    sure: int
    """The rows that are placed with a high probability, and that fit their cluster."""
    misfits: int
    gaps: int
    stability: Array
    """Its sum in each cluster."""
    steady: int
    """The rows that every refit keeps."""
    groups: Any = 0
    """The rows of each group, if there are groups."""

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(add, astuple(self), astuple(other)))


@dataclass(frozen=True, eq=False)
class Clustering:
    """A mixture's verdict on the rows of one table."""

    model: Any
    frame: pl.DataFrame
    source: str
    ignored: dict[str, str]
    fitted_here: bool
    _: KW_ONLY
    rows: Array | None = None
    """If `frame` is part of a larger table, the numbers of its rows there."""
    given: Array | None = None
    """And their labels, if those are known."""
    of_all: Totals | None = None
    """And the totals of that table."""
    described: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Columns that are profiled, but took no part in the fit."""
    refits: Refits | None = None
    known_labels: Array | None = None
    """What the fit was told of the classes of all the table's rows."""

    blamed_from: ClassVar[float] = 3.0
    """The unusualness from which a row has a column to blame."""
    misfit_from: ClassVar[float] = 8.0
    """And that from which it fits no cluster."""

    def of_rows(self, frame: pl.DataFrame, rows: Array, labels: Array | None) -> Self:
        """The verdict on other rows of the table."""
        own, described = (
            pl.DataFrame([frame[n] for n in each.columns]) for each in (self.frame, self.described)
        )
        return replace(self, frame=own, described=described, rows=rows, given=labels)

    @property
    def whole(self) -> pl.DataFrame:
        """All the columns that `of_rows` takes."""
        return self.frame.hstack(self.described.get_columns())

    def sampled(self, chances: Array) -> tuple[pl.DataFrame, Array, Array]:
        """What `of_rows` takes, for rows that are drawn with the chance of their cluster."""
        draws = generator_at(1, int(self.numbers[0])).random(self.frame.height)
        labels = self.labels if self.known is None else self.known
        kept = draws < chances[labels]
        return self.whole.filter(kept), self.numbers[kept], labels[kept]

    def refit(self, rows: Array, seed: int, share: float) -> Any:
        """A fit to these of its rows, which are `share` of the table, cut as the model was."""
        model, X, known = self.model, self._input(self.frame[rows]), self.known_labels
        if model.family == "auto" and Multinomial.kind in model.columns_.values():
            X = sparse.csr_array(X.to_numpy() if isinstance(X, pl.DataFrame) else X)
        own = clone(model).set_params(random_state=seed, n_jobs=1)
        own.fit(X, known_labels=None if known is None else known[self.numbers[rows]])
        return own.cut(min(model.n_clusters_, own._most_groups())) if self.is_cut else own

    @property
    def is_cut(self) -> bool:
        """Whether the user chose the number of clusters."""
        model = self.model
        held = "_hierarchy" in getattr(model, "_optional", ())
        return held and model._leaves()[0].default != model.n_clusters_

    def labels_by(self, model: Any) -> Array:
        return np.asarray(model.predict(self._inputs))

    def _input(self, frame: pl.DataFrame) -> Any:
        """As the model took its columns: with names, or without."""
        numeric = all(kind.is_numeric() for kind in frame.dtypes)
        return (
            frame.to_numpy() if numeric and not hasattr(self.model, "feature_names_in_") else frame
        )

    @cached_property
    def _inputs(self) -> Any:
        return self._input(self.frame)

    @cached_property
    def stability(self) -> Array:
        return np.zeros(self.frame.height) if self.refits is None else self.refits.rows(self)

    @cached_property
    def numbers(self) -> Array:
        return np.arange(self.frame.height) if self.rows is None else self.rows

    @cached_property
    def totals(self) -> Totals:
        if self.of_all is not None:
            return self.of_all
        used = (self.frame[column.name] for column in self.columns)
        count, misfits = len(self.model.weights_), self.oddness >= self.misfit_from
        return Totals(
            np.bincount(self.labels, minlength=count),
            int(((self.probabilities >= _SURE) & ~misfits).sum()),
            int(misfits.sum()),
            sum((c.fill_nan(None) if c.dtype.is_float() else c).null_count() for c in used),
            np.bincount(self.labels, self.stability, count),
            int((self.stability == 1).sum()),
            self._group_sizes(),
        )

    def _group_sizes(self) -> Any:
        return 0

    @property
    def n_rows(self) -> int:
        return int(self.totals.sizes.sum())

    def _name(self, key: str | int) -> str:
        return self.frame.columns[key] if isinstance(key, int) else key

    @cached_property
    def set_aside(self) -> dict[str, str]:
        found = self.model.set_aside_ if self.fitted_here else {}
        return self.ignored | {self._name(key): why for key, why in found.items()}

    @cached_property
    def columns(self) -> list[Column]:
        levels = {key: [*values, "(new)"] for key, values in self.model.category_shares_.items()}
        return [
            Column(self._name(key), kind, levels.get(key), self.model.periods_.get(key, 0.0))
            for key, kind in self.model.columns_.items()
        ]

    @cached_property
    def values(self) -> Array:
        """(rows, `columns`), with NaN for a gap."""
        return values_of(self.frame, self.columns)

    @property
    def observed(self) -> Observed:
        """The modelled columns, by which drift is judged."""
        coded = {c.name: c.categories[:-1] for c in self.columns if c.categories is not None}
        frame = self.frame.select(self.frame[column.name] for column in self.columns)
        if self.of_all is not None:  # the sample favours rare clusters
            weights = self.comparison.grouping.weights
            frame = frame.filter(generator_at(2, 0).random(len(weights)) * weights.max() < weights)
        return Observed.of(self.model, frame, self.frame.columns, coded)

    @cached_property
    def has_drifted(self) -> bool:
        return not self.fitted_here and bool(drift_of(self.model, self.observed).columns)

    @property
    def known(self) -> Array | None:
        """The labels, if they need not be predicted."""
        fitted = self.fitted_here and self.given is None and len(self.model.labels_)
        return self.model.labels_ if fitted else self.given

    def _chances(self, part: slice) -> Array:
        return np.asarray(self.model.predict_proba(self.frame[part]))

    @cached_property
    def _verdicts(self) -> tuple[Array, Array]:
        """Each row's cluster and its probability."""
        labels, probabilities = [], []
        for start in range(0, self.frame.height, size := _CHUNK_NUMBERS // self.model.n_clusters_):
            chances = self._chances(slice(start, start + size))
            own = chances.argmax(1) if self.known is None else self.known[start : start + size]
            labels.append(own)
            probabilities.append(chances[np.arange(len(own)), own])
        return np.concatenate(labels), np.concatenate(probabilities)

    @property
    def labels(self) -> Array:
        return self._verdicts[0]

    @property
    def probabilities(self) -> Array:
        return self._verdicts[1]

    @cached_property
    def members(self) -> list[Array]:
        """The rows of each cluster."""
        sizes = np.bincount(self.labels, minlength=len(self.model.weights_))
        return np.split(np.argsort(self.labels, kind="stable"), sizes.cumsum()[:-1])

    @cached_property
    def classes(self) -> list[str]:
        """The known class of each cluster, or nothing."""
        known = list(map(str, getattr(self.model, "classes_", ())))
        return known + [""] * (len(self.model.weights_) - len(known))

    @cached_property
    def comparison(self) -> Comparison:
        return Comparison(self.columns, self.values, Grouping(self.labels, self.totals.sizes))

    @cached_property
    def description(self) -> Comparison | None:
        """Of the `described` columns."""
        if not (columns := list(map(Column.described, self.described))):
            return None
        return Comparison(columns, values_of(self.described, columns), self.comparison.grouping)

    @cached_property
    def profiles(self) -> list[Profile]:
        """One for each cluster that has rows here. That of a known class has its name."""
        return [replace(p, name=self.classes[p.number] or p.name) for p in self.comparison.profiles]

    @cached_property
    def cluster_stability(self) -> Array | None:
        return self.totals.stability / self.totals.sizes.clip(1) if self.refits else None

    @cached_property
    def finer(self) -> Comparison | None:
        """The next level that says something, if this one is one cluster or restates a column."""
        if not self.fitted_here or not (self.comparison.restated or self.model.n_clusters_ == 1):
            return None
        for count in [count for count in self.levels if count > self.model.n_clusters_][:3]:
            labels = self.labels_by(self.model.cut(count))
            sizes = np.bincount(labels, self.comparison.grouping.weights, count).round()
            if not (
                found := Comparison(self.columns, self.values, Grouping(labels, sizes))
            ).restated:
                return found
        return None

    @cached_property
    def relevance(self) -> dict[str, float]:
        found = getattr(self.model, "relevance_", {}) if self.model.n_clusters_ > 1 else {}
        return {self._name(key): share for key, share in found.items()}

    @cached_property
    def plane(self) -> tuple[Plane, Array]:
        return figures.plane(self)

    def least_certain(self, count: int) -> list[tuple[Any, list[tuple[Any, float]]]]:
        """The rows most in doubt, each with its two best clusters and their probabilities."""
        rows = np.flatnonzero(self.probabilities < 0.995)
        rows = rows[np.argsort(self.probabilities[rows], kind="stable")[:count]]
        chances = self.model.predict_proba(self.frame[rows]) if len(rows) else []
        return [
            (row, [(k, p[k]) for k in np.argsort(-p)[:2]])
            for row, p in zip(rows, chances, strict=True)
        ]

    @cached_property
    def oddness(self) -> Array:
        """By which rows are listed as unusual."""
        return np.asarray(self.model.unusualness(self.frame))

    @property
    def _predictor(self) -> Predictor:
        return self.model._predictor

    def _blame(self, rows: Array) -> Array:
        """The place among `columns` of the one that makes each of these rows most unusual."""
        model, used = self.model, self.model._design.used
        by_density = (
            type(self._predictor) is Predictor and Multinomial.kind not in model._design.kinds
        )
        with model._pool() as pool:
            places = most_to_blame(self._predictor, model._rows(self.frame[rows], pool), by_density)
        return np.asarray(np.argsort(np.argsort(used))[places])

    @cached_property
    def blamed(self) -> pl.Series:
        """For each unusual row, the name of the column most to blame."""
        names, rows = (
            [c.name for c in self.columns],
            np.flatnonzero(self.oddness >= self.blamed_from),
        )
        places = np.full(self.frame.height, len(names))
        for part in np.array_split(rows, 1 + len(rows) * len(names) // _CHUNK_NUMBERS):
            places[part] = self._blame(part) if len(part) else 0
        return pl.Series("unusual_column", [*names, None], pl.String).gather(places)

    def most_unusual(self, count: int) -> list[dict[str, Any]]:
        places = {column.name: j for j, column in enumerate(self.columns)}
        found = []
        for row in np.argsort(-self.oddness, kind="stable")[:count].tolist():
            name, k, cell, usual = self.blamed[row], self.labels[row], "", ""
            if name is not None:
                cell = self.columns[j := places[name]].cell(self.values[row, j])
                usual = self.comparison.contrast(j).typical(k)
            facts = {"row": self.numbers[row], "score": self.oddness[row], "cluster": k}
            found.append(facts | {"column": name or "", "cell": cell, "usual": usual})
        return found

    @cached_property
    def pictures(self) -> Array | None:
        """Each cluster's mean as a square, if the table looks like flattened square pictures."""
        side, means = math.isqrt(self.model.means_.shape[1]), self.model.means_
        if side < 8 or side**2 != means.shape[1] or np.isnan(means).any():
            return None
        squares = means.reshape(-1, side, side)
        # In a picture a pixel is more like the one below it than like the next but one.
        below = np.abs(np.diff(squares, axis=1)).mean()
        along = np.abs(means[:, 3:] - means[:, :-3]).mean()
        return squares if below < 0.85 * along else None

    def title(self) -> str:
        clusters = counted(self.model.n_clusters_, "cluster")
        rows, columns = counted(self.n_rows, "row"), counted(len(self.columns), "column")
        if self.fitted_here:
            return f"{clusters} in {self.source} ({rows}, {columns})."
        return f"Labelled {rows} of {self.source} with a model of {clusters}."

    def headline(self) -> str:
        return f"{self.title()} {verdicts.stability(self)}".rstrip()

    def notes(self, most: int) -> list[str]:
        """What was made of the columns, naming up to `most` in a list."""
        kinds = {column.name: column.kind for column in self.columns if column.kind != "numbers"}
        described = by_fact(
            "{}", dict.fromkeys(self.described.columns, "Described, not fitted"), most
        )
        return (
            by_fact("Read as {}", kinds, most)
            + described
            + left_out(self.set_aside, self.totals.gaps, most)
        )

    @cached_property
    def levels(self) -> list[int]:
        return getattr(self.model, "levels_", [])

    def cautions(self) -> list[str]:
        """What a reader must know before the clusters are presented."""
        return verdicts.restating(self) + verdicts.one_cluster(self)

    def certainty(self) -> list[str]:
        lines = verdicts.refitted(self) + verdicts.misfits(self)
        if self.refits is None and not self.has_drifted:
            lines.insert(0, self.placed())
        return [line for line in lines if line]

    def placed(self) -> str:
        sure, rows = self.totals.sure, counted(self.n_rows, "row")
        line = f"{sure:,} of {rows} are placed with probability {_SURE} or more."
        return line * (self.model.n_clusters_ > 1)

    def method(self) -> list[str]:
        """For the end."""
        if not hasattr(self.model, "draws_"):
            return []
        low, high = np.quantile(self.model.draws_["n_clusters"], [0.05, 0.95], method="nearest")
        return [f"Counting the tiniest too, the posterior holds {low} to {high} clusters (90%)."]

    def page(self, reading: Sequence[str] = ()) -> str:
        model, images = self.model, {}
        if self.pictures is not None:
            shares = {p.number: p.share for p in self.profiles[:_MOST_CLUSTERS]}
            lines = -(-len(shares) // figures.PICTURES_ACROSS)
            images["pictures"] = image(
                0.2 + lines, figures.draw_tiles, figures.as_ink(self.pictures), shares
            )
        if hasattr(model, "draws_"):
            images["count"] = image(2.6, figures.draw_count, model.draws_["n_clusters"], "clusters")
            images["chains"] = image(2.6, figures.draw_chains, model.trace_, "log-likelihood")
            if self.fitted_here:
                images["together"] = image(5.0, figures.draw_coclustering, model)
            if numeric := [j for j in self.comparison.telling if self.columns[j].kind == "numbers"]:
                images["density"] = image(3.2, figures.draw_density, self, numeric[0])
        shown = [(j, self.columns[j]) for j in self.comparison.telling[:6]]
        return self._render(
            "cluster.html", reading, shown=shown, doubtful=self.least_certain(10), images=images
        )

    def _render(self, template: str, reading: Sequence[str], **values: Any) -> str:
        values |= {
            "picture": image(4.0, figures.draw_clusters, self, width=5.0),
            "profiles": self.profiles[:_MOST_CLUSTERS],
            "verdict": verdicts.stability(self),
            "tree": levels_of(self.model),
            "typical": profile_tables.typical(self.comparison, _MOST_COLUMNS),
            "described": profile_tables.described(self.description),
        }
        return render(template, self, reading, **values)

    def per_row(self) -> pl.DataFrame:
        rows, probabilities = self.numbers, self.probabilities.round(4)
        table = pl.DataFrame({"row": rows, "cluster": self.labels, "probability": probabilities})
        table = table.with_columns(self._more())
        if self.refits is not None:
            table = table.with_columns(stability=self.stability.round(2))
        return table.with_columns(
            pl.Series("unusualness", self.oddness.round(2) + 0.0), self.blamed
        )

    def _more(self) -> list[pl.Series]:
        """Columns of `per_row` that only some models have."""
        classes = pl.Series("class", [name or None for name in self.classes])
        return [classes[self.labels]] if any(self.classes) else []

    def tables(self) -> dict[str, pl.DataFrame]:
        found = profile_tables.frames(self.comparison, self.profiles, self.description)
        if (stability := self.cluster_stability) is not None:
            own = stability[found["clusters"]["cluster"].to_numpy()]
            found["clusters"] = found["clusters"].with_columns(stability=own)
        return found | {"labels": self.per_row()}

    def findings(self) -> dict[str, Any]:
        """The part of the summary that all kinds of clustering have."""
        names, restated = {p.number: p.name for p in self.profiles}, self.comparison.restated
        found: dict[str, Any] = {
            "names": [names.get(k) for k in range(len(self.totals.sizes))],
            "restates": restated and restated[0],
            "n_misfits": self.totals.misfits,
        }
        if self.refits is not None and self.cluster_stability is not None:
            found["stability"] = {
                "mean": round(self.totals.stability.sum() / self.n_rows, 4),
                "clusters": self.cluster_stability.round(4).tolist(),
                "counts": self.refits.counts,
                "n_rows": self.refits.n_rows,
            }
        if self.relevance:
            found["relevance"] = {name: round(share, 4) for name, share in self.relevance.items()}
        if self.description is not None:
            found["described"] = profile_tables.by_column(self.description)
        return found

    def summary(self) -> dict[str, Any]:
        model = self.model
        keys = getattr(model, "feature_names_in_", range(model.n_features_in_))
        places = {self._name(key): j for j, key in enumerate(keys)}
        averaged = [column.name for column in self.columns if column.categories is None]
        summary = {
            "n_clusters": model.n_clusters_,
            **({"levels": self.levels} if self.levels else {}),
            "n_rows": self.n_rows,
            "columns": {column.name: column.kind for column in self.columns},
            "set_aside": self.set_aside,
            "sizes": self.totals.sizes.tolist(),
            **self.findings(),
            "weights": model.weights_.tolist(),
            "means": [
                {name: mean[places[name]] for name in averaged} if share else None
                for mean, share in zip(model.means_, model.weights_, strict=True)
            ],
            "power": model.power_,
            "concentration": model.concentration_,
            "n_iter": model.n_iter_,
            **provenance(model, self.source),
        }
        if hasattr(model, "draws_"):
            summary["n_clusters_posterior"] = model.n_clusters_posterior_
            summary["diagnostics"] = {
                name: {key: value if math.isfinite(value) else None for key, value in found.items()}
                for name, found in model.diagnostics_.items()
            }
        return summary
