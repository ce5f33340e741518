"""`sb.report`: the command's page and tables, for a model and data in memory."""

import os
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.validation import check_is_fitted

from stickbreak.base.drift import Observed, drift_of
from stickbreak.cli import cluster, segment, topics
from stickbreak.cli.apply import verb_for
from stickbreak.data.alignment import by_row
from stickbreak.data.phrases import printable
from stickbreak.io.sequences import Sequences
from stickbreak.io.tables.table import Table
from stickbreak.io.texts import Documents
from stickbreak.models.graphical.factor_graph import FactorGraph
from stickbreak.models.networks.adjacency import Named, adjacency_of
from stickbreak.persistence.archive import replacing
from stickbreak.reports import frames, observed
from stickbreak.reports.beliefs import findings
from stickbreak.reports.communities import Communities
from stickbreak.reports.features import Featuring
from stickbreak.reports.page import with_notice

_SOURCE = "the data"


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `sb.report` gives. A notebook shows it as the page.

    Attributes
    ----------
    headline : str
    html : str
        The page, which loads nothing.
    tables : dict
        Frames by name, each also an attribute: pandas if `X` was, or else polars.
    summary : dict
        As the command's summary.json.
    """

    headline: str
    html: str
    tables: dict[str, Any]
    summary: dict[str, Any] = field(default_factory=dict)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page."""
        with replacing(Path(path)) as draft:
            draft.write_text(self.html, encoding="utf-8")

    def __getattr__(self, name: str) -> Any:
        if name not in (tables := vars(self).get("tables", {})):
            raise AttributeError(f"the report has no {name!r}: its tables are {list(tables)}")
        return tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        return f"{printable(self.headline)}\nTables: {', '.join(self.tables)}."

    def _repr_html_(self) -> str:
        """In a frame of its own, so that its styles leave the notebook alone."""
        style = "width: 100%; height: 48rem; border: 0; resize: vertical"
        return (
            f'<iframe sandbox title="Report" style="{style}" srcdoc="{escape(self.html)}"></iframe>'
        )


def report(model: Any, X: Any = None, y: Any = None, **more: Any) -> Report:
    """The page that the command writes, for a fitted model and the data `X`.

    | Model | `X` | Also takes |
    |---|---|---|
    | Mixtures, DP-means | a table | `groups`, `describe`, `stability=False` |
    | `NetworkCommunities` | a graph or a matrix | `stability=False` |
    | Topic models | texts, counts or vectors | `texts`, beside counts or vectors |
    | Sequence models | a table | `lengths`, `times` |
    | Feature models | a table | `groups` |
    | Regressors, classifiers | a table | `y`, which it scores; `level` |
    | `FactorGraph` | the evidence, if any | the options of `marginals` |

    `describe` names other columns of `X`, or is a table of them. If `X` is what the model was
    fitted to, stability takes five refits.
    """
    if isinstance(model, FactorGraph):
        beliefs = findings("the network", model, dict(X or {}), **more)
        marginals = beliefs.per_state().cast({"probability": pl.Float64})
        return Report(
            beliefs.headline(), beliefs.page(), {"marginals": marginals}, beliefs.summary()
        )
    check_is_fitted(model)
    if (verb := verb_for(model)) is None:
        raise ValueError(f"there is no report for a {type(model).__name__}: print it")
    if X is None:
        raise ValueError("a report needs the data: sb.report(model, X)")
    tables: dict[str, Any]
    found, tables, seen = _KINDS[verb](model, X, **more, **{} if y is None else {"y": y})
    page, summary = found.page(), found.summary()
    if not found.fitted_here and (drift := drift_of(model, seen())).checked:
        page, summary = with_notice(page, drift.lines()), summary | {"drifted": list(drift.columns)}
    if nw.dependencies.is_pandas_dataframe(X):
        tables = {name: table.to_pandas() for name, table in tables.items()}
        for name in tables.keys() & {"labels", "predictions", "features"}:
            tables[name].index = X.index
    return Report(found.headline(), page, tables, summary)


# What was found, its tables, and what gives the columns by which drift is judged.
Parts = tuple[Any, dict[str, pl.DataFrame], Callable[[], Observed]]


def _columns(X: Any, given: Any, name: str) -> pl.DataFrame:
    """Columns of `X` by name, or else the table that is `given`."""
    names = [given] if isinstance(given, str) else given
    own = set(map(str, getattr(X, "columns", ())))
    if (
        isinstance(names, list | tuple)
        and all(isinstance(n, str) for n in names)
        and len(names) != np.shape(X)[0]
    ):
        if absent := [n for n in names if n not in own]:
            raise ValueError(f"{name} names a column that X lacks: {absent[0]!r}")
        whole = frames.frame_of(X)
        return pl.DataFrame([whole[n] for n in names])
    frame = frames.frame_of(
        by_row(X, pl.DataFrame(given) if isinstance(given, Mapping) else given, name)
    )
    if frame.height != np.shape(X)[0]:
        raise ValueError(f"X has {np.shape(X)[0]} rows, but {name} has {frame.height}")
    return frame


def _groups(model: Any, X: Any, groups: Any) -> Any:
    """As given, or else the columns of `X` that the fit took them from."""
    names = list(getattr(model, "group_columns_", ()))
    if groups is None and names and set(names) <= set(getattr(X, "columns", ())):
        groups = names
    return None if groups is None else _columns(X, groups, "groups")


def _is_fitted_to(model: Any, labels: Any) -> bool:
    """Whether the rows that are predicted to have these labels are the fitted ones."""
    if not len(model.labels_) and hasattr(model, "_hierarchy_now"):  # as after some cuts
        return len(model._hierarchy_now().labels) == len(labels)
    return len(model.labels_) == len(labels) and adjusted_rand_score(model.labels_, labels) > 0.7


def _clusters(
    model: Any, X: Any, groups: Any = None, describe: Any = None, stability: bool = True
) -> Parts:
    X = model._in_memory(X)
    found = frames.clustering_of(model, X, _groups(model, X, groups))
    fitted = _is_fitted_to(model, labels := found.labels_by(model))
    told = hasattr(model, "classes_")  # refits would need the known labels
    labels = model.labels_ if fitted and (told or hasattr(model, "draws_")) else labels
    described = pl.DataFrame() if describe is None else _columns(X, describe, "describe")
    taken = found.whole.columns
    described = described.rename(lambda name: f"{name} (described)" if name in taken else name)
    found = replace(found, source=_SOURCE, fitted_here=fitted, given=labels, described=described)
    found = cluster.with_stability(found) if fitted and stability and not told else found
    return found, found.tables(), lambda: found.observed


def _communities(model: Any, X: Any, stability: bool = True) -> Parts:
    ties = Named(*adjacency_of(X))
    fitted = np.array_equal(ties.nodes, model.nodes_)
    stable = model.stability(ties) if fitted and stability else None
    found = Communities(model, "the network", *ties, model.predict(ties), fitted, stable)
    return found, found.tables(), lambda: observed.of_network(found)


def _topics(model: Any, X: Any, texts: Sequence[str] | None = None) -> Parts:
    settings = Namespace(encoder=None, jobs=getattr(model, "n_jobs", None))
    if not sparse.issparse(X) and isinstance(next(iter(X), None), str) and np.ndim(X) == 1:
        found = topics.judged(
            model, Documents(_SOURCE, [t if isinstance(t, str) else "" for t in X]), settings, True
        )
    else:
        found = topics.of_matrix(model, X, None if texts is None else list(texts), _SOURCE)
    tables = {"documents": found.per_document(), "topics": found.per_topic()}
    return found, tables, lambda: observed.of_texts(found, None)


def _states(model: Any, X: Any, lengths: Any = None, times: Any = None) -> Parts:
    if isinstance(X, list) and np.ndim(X[0]) == 2:
        lengths, X = (
            [len(own) for own in X],
            pl.concat(map(frames.frame_of, X), how="vertical_relaxed"),
        )
        X = X if hasattr(model, "feature_names_in_") else X.to_numpy()
    frame = frames.table_for(model, X)
    lengths = np.array([frame.height] if lengths is None else lengths)
    if (
        times is None
        and nw.dependencies.is_pandas_dataframe(X)
        and X.index.inferred_type == "datetime64"
    ):
        times = X.index.to_series()
    clock = None if times is None else frames.frame_of(times).to_series()
    names, table = list(map(str, range(len(lengths)))), Table(_SOURCE, frame, {}, frame, [])
    data = Sequences(frame, names, lengths, np.arange(frame.height), clock, {}, table)
    found, rows = segment._found(Namespace(), model, data, False, ExitStack())
    found = replace(found, fitted_here=_is_fitted_to(model, found.labels))
    tables = {"labels": rows, "states": pl.DataFrame(found.states())}
    tables |= {"segments": found.segments(), "changes": found.changes}
    return found, tables, lambda: observed.of_series(found)


def _features(model: Any, X: Any, groups: Any = None) -> Parts:
    frame, groups = frames.table_for(model, X), _groups(model, X, groups)
    rows = frame if hasattr(model, "feature_names_in_") else frame.to_numpy()
    present = (model.transform(rows) if groups is None else model.transform(rows, groups)) > 0
    fitted = np.allclose(present.mean(axis=0), model.weights_, atol=0.005)
    found = Featuring(
        model, _SOURCE, fitted, frame.to_numpy().astype(float), present, frame.columns
    )
    values = pl.DataFrame(model.components_, frame.columns, orient="row")
    return (
        found,
        {"features": found.per_row(), "profiles": values},
        lambda: observed.of_features(found),
    )


def _predictions(model: Any, X: Any, y: Any = None, level: float = 0.9) -> Parts:
    found = frames.regression_of(model, X, y, level)
    found.source = _SOURCE
    return found, {"predictions": found.per_row()}, lambda: observed.of_regression(found)


_KINDS: dict[str, Callable[..., Parts]] = {
    "cluster": _clusters,
    "communities": _communities,
    "topics": _topics,
    "segment": _states,
    "features": _features,
    "regress": _predictions,
}
