import datetime
import json

import numpy as np
import polars as pl
import pytest

from stickbreak.cli.main import main

RNG = np.random.default_rng(0)
DAYS = [datetime.date(2021, 1, 1) + datetime.timedelta(int(d)) for d in RNG.integers(0, 18, 80)]
TABLE = pl.DataFrame(
    {
        "id": RNG.permutation(80) * 7,
        "day": DAYS,
        "size": RNG.normal(size=80),
        "shop": ["<b>north", "=south", "east", "east"] * 20,
    }
).with_columns(
    sales=3 * pl.col("size") + 4 * (pl.col("shop") == "east") + pl.Series(RNG.normal(size=80))
)


def run(tmp_path, table, *options, status=0, **writing):
    table.write_csv(tmp_path / "in.csv", **writing)
    out = tmp_path / "out"
    assert main(["regress", str(tmp_path / "in.csv"), "--out", str(out), *options]) == status
    if not status:
        return json.loads((out / "summary.json").read_text()), pl.read_csv(out / "predictions.csv")


def apply(tmp_path, table, **writing):
    table.write_csv(tmp_path / "new.csv", **writing)
    path, out = tmp_path / "out" / "model.npz", tmp_path / "applied"
    words = ["apply", str(path), str(tmp_path / "new.csv"), "--out", str(out)]
    assert main(words) == 0
    return json.loads((out / "summary.json").read_text()), pl.read_csv(out / "predictions.csv")


@pytest.mark.parametrize("model", ["gp", "linear"])
def test_numbers(tmp_path, model):
    table = TABLE.with_columns(TABLE["sales"].clone().scatter([3, 9], None))
    summary, rows = run(tmp_path, table, "--target", "Sales", "--model", model)
    assert summary["set_aside"] == {"id": "an identifier"}
    assert summary["held_out"]["rmse"] < 0.5 * summary["held_out"]["baseline_rmse"]
    assert rows["observed"].is_null().arg_true().to_list() == [3, 9]
    assert TABLE["sales"].is_between(rows["lower"], rows["upper"]).mean() > 0.8
    assert "<b>north" not in (tmp_path / "out" / "report.html").read_text()

    summary, again = apply(tmp_path, TABLE.select("shop", "size", "day")[:5])
    np.testing.assert_allclose(again["upper"], rows["upper"][:5])
    assert summary["scores"] is None
    assert apply(tmp_path, table.with_columns(shop=pl.lit("west")))[0]["scores"]["n_rows"] == 78


@pytest.mark.parametrize("model", ["gp", "linear"])
def test_classes(tmp_path, model):
    summary, rows = run(tmp_path, TABLE, "--target", "shop", "--model", model, "--ignore", "day")
    assert summary["classes"] == ["<b>north", "=south", "east"]
    assert ((rows["prediction"] == "east") == (TABLE["shop"] == "east")).mean() > 0.9
    assert rows["probability"].is_between(rows["lower"], rows["upper"]).all()
    assert "'=south" in rows["observed"]
    assert "<b>north" not in (tmp_path / "out" / "report.html").read_text()


def test_a_target_of_two_numbers_is_two_classes(tmp_path):
    table = TABLE.with_columns(sales=(pl.col("sales") > 2).cast(int))
    options = "--target", "sales", "--model", "linear", "--inference", "mcmc"
    summary, rows = run(tmp_path, table, *options)
    assert summary["classes"] == [0, 1]
    accuracy = (rows["prediction"] == table["sales"]).mean()
    assert apply(tmp_path, table)[0]["scores"]["accuracy"] == accuracy > 0.85


def test_dates_are_never_guessed(tmp_path, capsys):
    options, spelling = ("--target", "sales", "--model", "linear"), "%d/%m/%Y"
    _, plain = run(tmp_path, TABLE, *options)
    assert run(tmp_path, TABLE, *options, date_format=spelling)[1].equals(plain)
    doubtful = TABLE.filter(pl.col("day").dt.day() <= 12)
    run(tmp_path, doubtful, *options, status=1, date_format=spelling)
    assert "give --date-format" in capsys.readouterr().err
    _, told = run(tmp_path, TABLE, *options, "--date-format", spelling, date_format=spelling)
    assert told.equals(plain)
    assert apply(tmp_path, TABLE, date_format=spelling)[1].equals(plain)
    run(
        tmp_path,
        TABLE.with_columns(TABLE["day"].cast(str).scatter(79, "Total")),
        *options,
        status=1,
    )
    assert "'Total' in column 'day' at line 81" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give --target"),
        (["--target", "price"], "no column 'price'"),
        (["--target", "day"], "holds dates"),
        (["--target", "sales", "--columns", "sales"], "no column to predict"),
        (["--target", "sales", "--inference", "ep"], "is for classes"),
        (["--target", "id", "--categories", "id"], "not classes"),
    ],
)
def test_errors_name_their_cause(tmp_path, capsys, options, message):
    run(tmp_path, TABLE, *options, status=1)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_dated_table_is_scored_on_its_end(tmp_path):
    rng, t = np.random.default_rng(0), np.arange(100)
    months = (np.datetime64("2010-01") + t).astype("datetime64[D]")
    sales = 50 + t + 9 * np.sin(np.pi * t / 6) + rng.normal(size=100) + 30 * (t >= 80)
    table = pl.DataFrame({"month": months, "sales": sales})[rng.permutation(100)]
    summary, _ = run(tmp_path, table, "--target", "sales")
    assert (summary["held_out_after"], summary["held_out"]["n_rows"]) == ("2016-08-01", 20)
    assert summary["held_out"]["rmse"] == pytest.approx(30, abs=3)  # no forecast sees the leap
    assert "The forecast of the held-out end" in (tmp_path / "out" / "report.html").read_text()


def test_a_copy_of_a_fitted_row_is_never_held_out(tmp_path):
    X = np.random.default_rng(0).normal(size=(100, 3))
    table = pl.DataFrame(np.tile(X, (3, 1)), ["a", "b", "y"])
    summary, rows = run(tmp_path, table, "--target", "y")
    assert (rows.height, summary["held_out"]["n_rows"]) == (300, 20)
    assert summary["held_out"]["rmse"] > 0.9 * summary["held_out"]["baseline_rmse"]
