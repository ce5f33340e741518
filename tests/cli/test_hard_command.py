"""`cluster --model dp-means` and `features`, from files to reports."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import agreement, blobs
from PIL import Image
from planted import grouped, planted, recovered

from stickbreak import load, plot
from stickbreak.cli.main import build_parser, main
from stickbreak.io.images import shapes

HOSTILE = "=<script>alert(1)</script>"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def run(*words):
    """As `main` does, but with its errors raised."""
    arguments = build_parser().parse_args(words)
    import_module(f"stickbreak.cli.{arguments.verb}").run(arguments)


def dp_means(*words):
    run("cluster", *words, "--model", "dp-means", "--out", "out")


def apply(*files):
    run("apply", "out", *files, "--out", "new")


def test_dp_means_then_apply(capsys):
    X, labels = blobs()
    pl.DataFrame(X, ["a", HOSTILE, "c"]).with_columns(note=pl.lit("x")).write_csv("table.csv")
    dp_means("table.csv")
    assert capsys.readouterr().out.startswith("3 clusters in table.csv (300 rows, 3 columns).")
    assert summary("out")["set_aside"] == {"note": "text"}
    assert "<script>" not in Path("out/report.html").read_text()
    table = pl.read_csv("out/labels.csv")
    assert table.columns[:5] == ["row", "cluster", "probability", "distance", "stability"]
    np.testing.assert_array_equal(table["cluster"], labels)
    pl.read_csv("table.csv")[:5].select("c", HOSTILE, "a").write_csv("new.csv")
    apply("new.csv")
    assert pl.read_csv("new/labels.csv").equals(table[:5].drop("stability"))
    dp_means("table.csv", "--penalty", "1e6")
    assert summary("out")["n_clusters"] == 1


def test_groups_give_the_hard_hdp():
    X, groups, labels = grouped()
    site = pl.Series("site", [f"0{group}" for group in groups])
    pl.DataFrame(X, ["a", "b"]).with_columns(site).write_csv("table.csv")
    dp_means("table.csv", "--groups", "site")
    found = summary("out")
    assert (found["model"], list(found["columns"])) == ("HDPMeans", ["a", "b"])
    assert np.count_nonzero(found["groups"]["00"]) == 2
    fitted = pl.read_csv("out/labels.csv")
    assert agreement(fitted["cluster"], labels) > 0.95
    apply("table.csv")
    assert pl.read_csv("new/labels.csv").equals(fitted.drop("stability"))
    with pytest.raises(ValueError, match="needs --groups"):
        dp_means("table.csv", "--local-penalty", "2")


@pytest.mark.parametrize("gaps", [False, True])
def test_features_of_a_table_then_apply(gaps):
    X, truth, _ = planted()
    X[::7, 3] = np.nan if gaps else X[::7, 3]
    frame = pl.DataFrame(X, [HOSTILE, *map("x{}".format, range(19))]).fill_nan(None)
    frame.with_row_index("id").write_csv("table.csv")
    assert main(["features", "table.csv", "--out", "out", *["--draws", "20"] * gaps]) == 0
    found = summary("out")
    assert found["model"] == ("IndianBuffetFactorization" if gaps else "BPMeans")
    assert (found["n_features"], list(found["set_aside"])) == (4, ["id"])
    assert "<script>" not in Path("out/report.html").read_text()
    table = pl.read_csv("out/features.csv")
    assert table.drop_in_place("id").equals(table["row"])
    assert recovered(table[:, 1:-1].to_numpy(), truth) == 1
    frame[:9].select(frame.columns[::-1]).write_csv("new.csv")
    apply("new.csv")
    assert pl.read_csv("new/features.csv")[:, :-1].equals(table[:9, :-1])


def test_held_features_claim_no_posterior():
    X = planted(noise=0)[0]
    X += 0.2 * np.random.default_rng(0).exponential(size=X.shape)
    pl.DataFrame(X).write_csv("table.csv")
    assert main(["features", "table.csv", "--model", "buffet", "--out", "out"]) == 0
    assert summary("out")["n_features_posterior"] is None
    assert "no such figure is given" in Path("out/report.html").read_text()
    with pytest.raises(ValueError, match="no count was drawn"):
        plot.count(load("out/model.npz"))


def test_features_of_images_then_apply():
    Path("photos").mkdir()
    Path("photos/notes.txt").write_text("not an image")
    for i, pixels in enumerate(shapes().pixels):
        picture = Image.fromarray(np.uint8(255 * pixels)).resize((32 + 32 * (i % 2),) * 2, 0)
        picture.convert("RGBA" if i % 3 else "RGB").save(f"photos/={i:03}.png")
    assert main(["features", "photos", "--out", "out"]) == 0
    assert main(["features", "--example", "shapes", "--out", "example"]) == 0
    assert summary("out")["sizes"] == summary("example")["sizes"]
    assert summary("out")["n_features"] == 5
    table = pl.read_csv("out/features.csv")
    assert table["file"][0] == "'=000.png"
    apply("photos/=007.png")
    assert pl.read_csv("new/features.csv")[:, 1:-1].equals(table[7, 1:-1])
    with pytest.raises(ValueError, match="fitted on images"):
        apply("out/features.csv")


@pytest.mark.parametrize("rows", ["1,2", "0,0\n0,0\n0,0", "1,5\n2,3"])
def test_degenerate_tables_get_a_report(rows):
    Path("table.csv").write_text(f"a,b\n{rows}\n")
    dp_means("table.csv")
    assert summary("out")["n_clusters"] == 1
    for model in ["bp-means"], ["buffet", "--draws", "5"]:
        assert main(["features", "table.csv", "--out", "out", "--model", *model]) == 0
        assert summary("out")["n_rows"] == rows.count("\n") + 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["empty"], "holds no images"),
        (["broken.png"], "broken.png is not a readable image"),
        (["gaps.csv", "--model", "bp-means"], "'b' is missing at line 3"),
        (["gaps.csv", "--penalty", "3"], "--penalty is for --model bp-means"),
        (["--example", "iris", "--penalty", "-1"], "penalty must be a positive number"),
        (["--example", "shapes", "--size", "0"], "--size"),
    ],
)
def test_bad_input_is_one_line(words, cause, capsys):
    Path("empty").mkdir()
    Path("broken.png").write_text("text")
    Path("gaps.csv").write_text("a,b\n1.5,2\n3,\n4,1\n")
    assert main(["features", *words, "--out", "out"]) == 1
    assert cause in capsys.readouterr().err
    assert not Path("out").exists()


def test_features_of_groups_then_apply():
    X, truth, _ = planted()
    sites = np.where(truth[:, 0], HOSTILE, "plain")
    frame = pl.DataFrame(X).with_columns(site=sites)
    frame.write_csv("table.csv")
    assert main(["features", "table.csv", "--groups", "site", "--out", "out"]) == 0
    assert sorted(summary("out")["feature_groups"]) == [[HOSTILE]] + [[HOSTILE, "plain"]] * 3
    page = Path("out/report.html").read_text()
    assert "only in" in page
    assert "<script>" not in page
    frame[:9].write_csv("new.csv")
    apply("new.csv")
    assert pl.read_csv("new/features.csv").equals(pl.read_csv("out/features.csv")[:9])


def test_noise_gets_a_report_without_features():
    pl.DataFrame(np.random.default_rng(0).uniform(-1, 1, (500, 10))).write_csv("table.csv")
    assert main(["features", "table.csv", "--out", "out"]) == 0
    assert summary("out")["n_features"] == 0
    apply("table.csv")
    assert pl.read_csv("new/features.csv").columns == ["row", "squared error"]
