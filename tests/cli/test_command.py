import base64
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from helpers import blobs

import stickbreak as sb
from stickbreak.cli.main import main

X, LABELS = blobs()
FILES = {"report.html", "summary.json", "labels.csv", "model.npz"}


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(X, ["a", "b", "c"]).with_columns(truth=LABELS).write_csv("table.csv")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_cluster_then_apply(tmp_path, capsys):
    assert main(["cluster", "table.csv", "--ignore", "truth", "--out", "out"]) == 0
    assert capsys.readouterr().out.startswith("3 clusters in table.csv (300 rows, 3 columns).")
    assert set(contents(tmp_path / "out")) == FILES
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["n_clusters"], summary["sizes"]) == (3, [150, 90, 60])
    labels = pl.read_csv("out/labels.csv")
    assert labels.columns == [
        *["row", "cluster", "probability", "stability", "unusualness", "unusual_column"]
    ]
    np.testing.assert_array_equal(labels["cluster"], LABELS)

    pl.read_csv("table.csv")[:5].select("c", "truth", "b", "a").write_parquet("new.parquet")
    assert main(["apply", "out/model.npz", "new.parquet", "--out", "new"]) == 0
    assert pl.read_csv("new/labels.csv").equals(labels[:5].drop("stability"))


def test_apply_a_model_fitted_on_an_array():
    sb.DirichletProcessMixture(random_state=0).fit(X).save("model.npz")
    np.savetxt("bare.csv", X, delimiter=",")
    assert main(["apply", "model.npz", "bare.csv", "--out", "new"]) == 0
    np.testing.assert_array_equal(pl.read_csv("new/labels.csv")["cluster"], LABELS)


@pytest.mark.parametrize("columns", ["a", "a,b"])
def test_narrow_tables_get_a_report(tmp_path, columns):
    assert main(["cluster", "table.csv", "--columns", columns, "--power", "1"]) == 0
    assert (tmp_path / "stickbreak-out/report.html").read_text().count("<img") == 1


def test_names_stay_text_and_the_report_loads_nothing(tmp_path, capsys):
    names = ["<script>alert(1)</script>", "$\\frac{$ 身長\x1b[2J"]
    pl.DataFrame(X[:, :2], names).write_csv("odd.csv")
    assert main(["cluster", "odd.csv", "--out", "out"]) == 0
    assert "\x1b" not in capsys.readouterr().out
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    for address in re.findall(r'(?:src|href)="([^"]*)"', page):
        kind, data = address.split(",")
        assert kind == "data:image/svg+xml;base64"
        ElementTree.fromstring(base64.b64decode(data))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cluster", "absent.csv"], "absent.csv: No such file"),
        (["cluster", "table.csv", "--columns", "z"], "no column 'z'"),
        (["cluster", "table.csv", "--out", "table.csv"], "is a file"),
        (["cluster", "table.csv", "--seed", "-1"], "from 0 up"),
        (["apply", "table.csv", "table.csv"], "not a readable stickbreak model"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(tmp_path, capsys, arguments, cause):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert list(contents(tmp_path)) == ["table.csv"]


def test_a_failed_write_leaves_earlier_results_whole(tmp_path, monkeypatch):
    main(["cluster", "table.csv", "--out", "out"])
    before = contents(tmp_path / "out")

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(sb.DirichletProcessMixture, "save", full_disk)
    assert main(["cluster", "--example", "iris", "--out", "out"]) == 1
    assert contents(tmp_path / "out") == before


def test_inputs_are_never_overwritten(tmp_path):
    main(["cluster", "table.csv", "--out", "out"])
    before = contents(tmp_path / "out")
    assert main(["cluster", "out/labels.csv", "--out", "out"]) == 1
    assert main(["apply", "out", "table.csv", "--count", "2", "--out", "out"]) == 1
    assert contents(tmp_path / "out") == before


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "stickbreak", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "cluster" in run.stdout
    assert "numpy" not in run.stderr


def write_mixed():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(X, ["a", "b", "c"]).with_columns(
        name=pl.Series([f"=row {i}" for i in range(len(X))]),
        town=pl.Series(np.array(["Oslo", "Lima", "Pune"])[LABELS]),
        code=10 * LABELS,
        visits=rng.poisson(1 + 9 * LABELS),
        hour=(rng.normal(8 * LABELS) % 24).round(1),
        kind=pl.Series([["x", "y", None][k] if i % 4 == 0 else None for i, k in enumerate(LABELS)]),
    )
    frame[0, "a"], frame[1, "town"], frame[2, "town"] = None, "NA", frame[2, "town"].upper()
    frame.write_csv("mixed.csv")
    return frame


def test_mixed_columns_known_classes_and_imputation(tmp_path, capsys):
    frame = write_mixed()
    options = "--categories code --counts visits --angles hour --angle-unit 24 --known kind"
    assert main(["cluster", "mixed.csv", *options.split(), "--impute", "--out", "out"]) == 0
    assert "Read as categories: town, code." in capsys.readouterr().out
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [summary["columns"][name] for name in ("visits", "hour")] == ["counts", "angles"]
    assert list(summary["set_aside"]) == ["name"]
    assert pl.read_csv("out/labels.csv")["class"].to_list() == [["x", "y", None][k] for k in LABELS]
    filled = pl.read_csv("out/imputed.csv")
    assert filled.columns == frame.columns
    assert filled["town"].equals(frame["town"].replace("NA", ["Oslo", "Lima", "Pune"][LABELS[1]]))
    assert filled[0, "a"] == pytest.approx(X[0, 0], abs=3)
    assert filled[1:, ["a", "b", "code", "visits"]].equals(frame[1:, ["a", "b", "code", "visits"]])
    assert filled[0, "name"] == "'=row 0"

    assert main(["apply", "out", "mixed.csv", "--impute", "--out", "new"]) == 0
    assert pl.read_csv("new/imputed.csv").equals(filled)


@pytest.mark.parametrize("options", ["--inference gibbs", "--inference slice --model pitman-yor"])
def test_a_sampler_reports_its_posterior(tmp_path, options):
    assert (
        main(["cluster", "table.csv", "--ignore", "truth", "--draws", "200", *options.split()]) == 0
    )
    summary = json.loads((tmp_path / "stickbreak-out/summary.json").read_text())
    assert summary["n_clusters"] == 3
    assert sum(summary["n_clusters_posterior"].values()) == pytest.approx(1)
    page = (tmp_path / "stickbreak-out/report.html").read_text(encoding="utf-8")
    assert "R-hat" in page
    assert page.count("<img") == 5


def test_square_pictures_are_shown_as_pictures(tmp_path):
    assert (
        main(["cluster", "--example", "digits", "--covariance", "spherical", "--power", "0.02"])
        == 0
    )
    assert "as a picture" in (tmp_path / "stickbreak-out/report.html").read_text(encoding="utf-8")
