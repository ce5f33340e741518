"""Drift: found in the columns that have it, and seldom in fresh rows from the same source."""

import pickle
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import stickbreak as sb
from stickbreak.base.drift import Observed, drift_of, reference_of

KINDS = {"kind": [*"abcde"]}


def table(rng, n):
    columns = {
        "height": rng.normal(170, 8, n),
        "money": rng.lognormal(5, 2, n).round(2),
        "claims": rng.exponential(500, n) * (rng.random(n) < 0.1),
        "visits": rng.poisson(1, n),
        "gappy": np.where(rng.random(n) < 0.3, np.nan, rng.random(n)),
        "kind": rng.choice(KINDS["kind"], n, p=[0.6, 0.3, 0.08, 0.015, 0.005]),
    }
    return pl.DataFrame(columns)


def series(rng, n):
    states = (rng.random(n) < 0.005).cumsum() % 3
    slow = lfilter([1], [1, -0.97], rng.normal(size=n))
    return pl.DataFrame({"slow": slow, "level": rng.normal(4 * states, 1 + states)})


def drifted(old, new, is_series=False):
    model = SimpleNamespace(feature_names_in_=old.columns)
    old, new = (Observed.of(model, each, (), KINDS, is_series) for each in (old, new))
    model._reference = reference_of(old)
    return drift_of(model, new).columns


@pytest.mark.parametrize("source", [table, series])
@pytest.mark.parametrize(("n", "m"), [(100, 1), (100, 2000), (500, 30), (2000, 300)])
def test_fresh_rows_seldom_raise_it(source, n, m):
    rng, n = np.random.default_rng(0), n * (5 if source is series else 1)
    alarms = [bool(drifted(source(rng, n), source(rng, m), source is series)) for _ in range(100)]
    assert np.mean(alarms) < 0.05


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (pl.col("height") / 2.54, "median 6"),
        (pl.col("height") + 5, "median 17"),
        (pl.col("money") * 100, "in the fit"),
        (pl.col("claims") * 100, "above"),
        (pl.col("visits") * 12, "in the fit"),
        (pl.col("gappy").fill_nan(0.5), "missing in 0%"),
        (pl.col("kind").replace("b", "z"), "in the fit"),
        (pl.lit(None).alias("money"), "missing in 100%, against 0%"),
    ],
)
def test_only_the_changed_column_is_named(change, said):
    rng = np.random.default_rng(0)
    ((name, how),) = drifted(table(rng, 2000), table(rng, 800).with_columns(change)).items()
    assert name == change.meta.output_name()
    assert said in how


@pytest.mark.parametrize(
    "change", [pl.col("level") * 100, pl.col("level") / 100, pl.col("slow") + 30]
)
def test_a_series_in_another_unit_is_named(change):
    rng = np.random.default_rng(0)
    found = drifted(series(rng, 3000), series(rng, 1000).with_columns(change), True)
    assert list(found) == [change.meta.output_name()]


def test_the_reference_holds_no_cell():
    frame = pl.DataFrame({"salary": np.random.default_rng(0).lognormal(10, 1, 101).round(2)})
    (own,) = reference_of(Observed.of(None, frame)).values()
    assert not np.isin([*own.edges, own.median], frame["salary"]).any()
    assert len(own.counts) < 20


def test_a_mixture_with_no_reference_is_judged_by_its_own_rows():
    rng = np.random.default_rng(0)
    old, new = (table(rng, 600).drop("claims") for _ in range(2))
    model = sb.DirichletProcessMixture(random_state=0).partial_fit(old)
    for frame, names in (new, []), (new.with_columns(pl.col("money") * 100), ["money"]):
        assert list(drift_of(model, Observed.of(model, frame, (), KINDS)).columns) == names


def test_a_new_fit_has_a_new_reference_and_a_stream_none():
    frame = table(np.random.default_rng(0), 300).select("money")
    model = sb.DPMeans(random_state=0).fit(frame)
    assert drift_of(model, Observed.of(model, frame)) == ({}, True)
    assert list(drift_of(model.fit(frame * 100), Observed.of(model, frame)).columns) == ["money"]
    assert not drift_of(model.partial_fit(frame), Observed.of(model, frame)).checked


def test_a_pickle_holds_the_reference_and_no_row():
    X = np.random.default_rng(0).normal(size=(300, 1))
    assert X[7].tobytes() not in (held := pickle.dumps(sb.DPMeans().fit(X)._reference))
    assert pickle.loads(held)[0].counts.sum() == 300
