"""`stickbreak regress`, and `apply` for its models."""

import warnings
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import clone

import stickbreak as sb
from stickbreak.cli.options import common_settings
from stickbreak.cli.reading import read_table, reading_options
from stickbreak.cli.running import Result, keep, log, writes
from stickbreak.data.phrases import counted
from stickbreak.data.schema import is_identifier
from stickbreak.io.tables.dates import looks_like_dates
from stickbreak.io.tables.reader import find
from stickbreak.io.tables.table import Table
from stickbreak.io.times import as_dates
from stickbreak.models.regression.repeats import originals
from stickbreak.numerics.arrays import Array
from stickbreak.reports.observed import of_regression
from stickbreak.reports.regression import Regression
from stickbreak.reports.scores import Scores

FILES = ["report.html", "summary.json", "predictions.csv", "model.npz"]
LEAST_ROWS = 5
_MOST_HELD_OUT = 5000


@writes(FILES)
def run(arguments: Namespace) -> Result:
    if not (target := arguments.target or (arguments.example and "target")):
        raise ValueError("give --target COLUMN, the column to predict")
    columns, coded = arguments.columns and [*arguments.columns, target], arguments.categories or ()
    table = read_table(arguments, reading_options(arguments, columns=columns), target=True)
    frame = table.frame.with_columns(
        table.frame[find(n, table.frame)].cast(pl.String) for n in coded
    )
    y = _target(frame[find(target, frame)])
    X, set_aside = frame.drop(y.name), dict(table.set_aside)
    if not X.width:
        raise ValueError(f"there is no column to predict {y.name!r} from")
    if not columns and len(names := [c.name for c in X if _is_named_id(c)]) < X.width:
        X, set_aside = X.drop(names), set_aside | dict.fromkeys(names, "an identifier")
    X = X.with_columns(
        as_dates(c, arguments.date_format, table.origins.place) for c in X if looks_like_dates(c)
    )

    known, model = y.is_not_null().to_numpy(), _model(arguments, y)
    _held_out(y.drop_nulls(), [], arguments.holdout, arguments.seed)  # any refusal comes first
    warnings.filterwarnings("ignore", ".* for a target far beyond")  # noted below
    try:
        keep(model.fit(X.filter(known), y.filter(known)))
    finally:  # an interrupted fit may have left a model too
        if hasattr(model, "origin_"):
            model.origin_["dates"] = arguments.date_format
    if len(wild := np.flatnonzero(known)[getattr(model, "outliers_", [])]):
        table.notes.append(
            f"Next to no weight, for a target far beyond all others: {counted(len(wild), 'row')}, "
            f"such as {y[int(wild[0])]:g} at {table.origins.place(wild[0])}."
        )
    tested = np.flatnonzero(known)[_originals(model, X.filter(known), y.drop_nulls())]
    if copies := int(known.sum()) - len(tested):
        table.notes.append(f"Taken for copies of others: {counted(copies, 'row')}.")
    dates = [X[name][tested] for name, kind in model.kinds_.items() if kind == "date"]
    held, after = _held_out(y[tested], dates, arguments.holdout, arguments.seed)
    log.info("fitting again without %d rows, to test on them", held.sum())
    trial = clone(model).fit(X[tested[~held]], y[tested[~held]])
    scores = Scores(trial, X[tested[held]], y[tested[held]], arguments.level, after)
    found = Regression(model, X, y, table.source, set_aside, arguments.level, scores)
    return _result(found, table)


@writes(FILES)
def apply(arguments: Namespace, model: Any) -> Result:
    if not hasattr(model, "feature_names_in_"):
        raise ValueError("apply needs a model that was fitted on columns with names")
    kinds, target = model.kinds_, model.origin_["target"]
    known = {name: model.categories_.get(name, ()) for name in kinds if kinds[name] != "number"}
    if hasattr(model, "classes_") and isinstance(model.classes_[0], str):
        known[target] = model.classes_
    options = reading_options(arguments, columns=list(kinds), categories=known)
    table, y = read_table(arguments, replace(options, optional=[target]), target=True), None
    if target in table.frame:
        y = table.frame.drop_in_place(target)
        y = y.fill_nan(None) if y.dtype.is_float() else y
    spelling = arguments.date_format or model.origin_.get("dates")
    dated = (table.frame[name] for name, kind in kinds.items() if kind == "date")
    X = table.frame.with_columns(
        as_dates(column, spelling, table.origins.place) for column in dated
    )
    return _result(Regression(model, X, y, table.source, {}, arguments.level), table)


def _target(y: pl.Series) -> pl.Series:
    """As numbers or as text, with nulls for the rows to predict only."""
    if y.dtype.is_temporal() or looks_like_dates(y):
        raise ValueError(f"the target {y.name!r} holds dates or times, not numbers or classes")
    y = y.cast(pl.Float64).fill_nan(None) if y.dtype.is_numeric() else y.cast(pl.String)
    if y.count() < LEAST_ROWS:
        raise ValueError(f"the target {y.name!r} needs {LEAST_ROWS} values, but has {y.count()}")
    if y.drop_nulls().n_unique() == 1:
        raise ValueError(f"the target {y.name!r} is the same in every row")
    if y.dtype.is_float() and y.is_infinite().any():
        raise ValueError(f"the target {y.name!r} has infinite values")
    two = y.dtype.is_float() and y.drop_nulls().n_unique() == 2 and (y == y.floor()).all()
    return y.cast(pl.Int64) if two else y


def _originals(model: Any, X: pl.DataFrame, y: pl.Series) -> Array:
    """The numbers of the fitted rows that are no copies, which would flatter a test."""
    if hasattr(model, "copies_"):
        return np.delete(np.arange(len(y)), model.copies_)
    return originals(model._inputs(X), y.rank("dense").to_numpy())


def _is_named_id(column: pl.Series) -> bool:
    # Doubled, so that years or steps that count off, which do predict, go by their name alone.
    numeric = column.dtype.is_numeric()
    return numeric and is_identifier(column.name, 2 * column.cast(pl.Float64).to_numpy())


def _model(arguments: Namespace, y: pl.Series) -> Any:
    settings = common_settings(arguments)
    linear, inference = arguments.model == "linear", arguments.inference
    if arguments.device:
        if linear:
            raise ValueError("--device needs --model gp")
        settings["device"] = arguments.device
    if y.dtype.is_float():
        if inference:
            raise ValueError(f"--inference is for classes, but {y.name!r} holds numbers")
        return (sb.BayesianLinearRegression if linear else sb.GPRegressor)(**settings)
    if not linear:
        if inference == "mcmc":
            raise ValueError("--inference mcmc needs --model linear")
        return sb.GPClassifier(inference=inference or "ep", **settings)
    if y.drop_nulls().n_unique() == 2:
        engine = "metropolis" if inference == "mcmc" else inference or "ep"
        return sb.BayesianLogisticRegression(inference=engine, **settings)
    if inference not in (None, "mcmc"):
        raise ValueError("a linear model of three or more classes takes only --inference mcmc")
    return sb.BayesianProbitRegression(**settings)


def _held_out(
    y: pl.Series, dates: list[pl.Series], share: float, seed: int
) -> tuple[Array, tuple[str, Any] | None]:
    """A mask of the latest rows, with their column and the date before, or else of random rows.

    Two rows, and one of each class, are always left.
    """
    count = min(max(1, round(share * len(y))), _MOST_HELD_OUT)
    for column in sorted(dates, key=lambda column: -column.n_unique()):
        ordered = column.drop_nulls().sort()
        last = ordered[max(len(ordered) - count - 1, 0)]
        last = ordered.filter(ordered < ordered[-1]).max() if last == ordered[-1] else last
        if last is not None:
            held = (column > last).fill_null(False).to_numpy()
            left = y.filter(~held)
            if 2 * len(left) >= (1 - share) * len(y) and left.n_unique() > 1:
                return held, (
                    column.name,
                    str(last).removesuffix("+00:00").removesuffix(" 00:00:00"),
                )
    rows = np.random.default_rng(abs(seed)).permutation(len(y))
    spare = rows[2:] if y.dtype.is_float() else rows[~y[rows].is_first_distinct().to_numpy()]
    if not len(spare):
        raise ValueError(f"every value of the target {y.name!r} is different: they are not classes")
    return np.isin(np.arange(len(y)), spare[-count:]), None


def _result(found: Regression, table: Table) -> Result:
    log.info("writing the report")
    page, summary = found.page(table.notes), found.summary() | {"read": table.notes}
    contents = [page, summary, table.joined(found.per_row()), found.model]
    lines = [found.headline(), *found.findings(), *table.notes, *found.notes(), *found.method()]
    return Result(contents, lines, observed=of_regression(found))
