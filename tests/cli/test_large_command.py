"""The command on tables that it reads in blocks, on a cluster, and when it is cut short."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from interruptions import at_message, ctrl_c
from polars.testing import assert_frame_equal

import stickbreak as sb
from stickbreak.cli import cluster as cluster_files
from stickbreak.cli import reading
from stickbreak.cli.main import main
from stickbreak.data import parquet
from stickbreak.persistence import checkpoints

SIZES = [20_000, 10_000, 25]


@pytest.fixture(scope="module")
def table():
    """Sorted by cluster, with a rare one last, gaps, and one wild row."""
    rng = np.random.default_rng(0)
    X = np.array([[0, 0], [6, 0], [20, 20]]).repeat(SIZES, axis=0) + rng.normal(
        size=(sum(SIZES), 2)
    )
    X[5:10, 1], X[23_456] = np.nan, (6, -5.5)
    return pl.DataFrame({"id": np.arange(len(X)) * 7, "a": X[:, 0], "b": X[:, 1]}).fill_nan(None)


@pytest.fixture
def in_blocks(monkeypatch):
    def start():
        monkeypatch.setattr(reading, "LARGE_BYTES", 1000)
        monkeypatch.setattr(parquet, "_BLOCK_CELLS", 20_000)
        monkeypatch.setattr(cluster_files, "_SAMPLE_CELLS", 1000)

    return start


def run(*arguments):
    assert main([*map(str, arguments)]) == 0
    return results(arguments[-1])


def results(folder):
    return pl.read_csv(folder / "labels.csv"), json.loads((folder / "summary.json").read_text())


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "text.parquet"])
def test_blocks_give_the_result_of_the_whole_table(table, tmp_path, in_blocks, capsys, name):
    path = tmp_path / name
    if name == "text.parquet":
        table = table.with_columns(kind=pl.Series(["tea", "Tea", "NA", "milk", "tea"] * 6005))
    if name == "t.csv":
        table.write_csv(path, separator=";", decimal_comma=True)
    else:
        table.write_parquet(path, row_group_size=6000)
    whole, summary = run("cluster", path, "--out", tmp_path / "whole")
    said = capsys.readouterr().out.splitlines()
    in_blocks()
    labels, streamed = run("cluster", path, "--out", out := tmp_path / "blocks")
    assert summary["n_clusters"] == 3
    assert_frame_equal(labels, whole, abs_tol=2e-4)
    for key in "sizes", "n_rows", "columns", "set_aside":
        assert streamed[key] == summary[key]
    facts = [line for line in said if "missing" in line or "stayed" in line or "Read" in line]
    assert set(facts) <= set(capsys.readouterr().out.splitlines())
    assert "<td>23456</td>" in (out / "report.html").read_text().replace(",", "")
    assert {file.name for file in out.iterdir()} == set(os.listdir(tmp_path / "whole"))
    assert_frame_equal(
        run("apply", out, path, "--out", tmp_path / "again")[0], labels.drop("stability")
    )


@pytest.mark.parametrize("options", [("--model", "dp-means"), ("--groups", "site")])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_dp_means_and_groups_work_in_blocks(table, tmp_path, in_blocks, options, suffix):
    if "--groups" in options:
        table = table.with_columns(site=pl.Series([1, 2, 2, None, 3]).gather(table["id"] // 45_000))
    table = table.fill_null(0) if "dp-means" in options else table
    getattr(table, f"write_{suffix}")(path := tmp_path / f"t.{suffix}")
    whole, summary = run("cluster", path, *options, "--out", tmp_path / "whole")
    in_blocks()
    labels, streamed = run("cluster", path, *options, "--out", out := tmp_path / "blocks")
    assert labels.columns == whole.columns
    assert (labels["cluster"] == whole["cluster"]).mean() > 0.999
    assert streamed["set_aside"] == summary["set_aside"]
    assert streamed["sizes"] == np.bincount(labels["cluster"]).tolist()
    if "--groups" in options:
        here, there = (pl.read_csv(f / "groups.csv")[:, :2] for f in (out, tmp_path / "whole"))
        assert_frame_equal(here, there)
    again = run("apply", out, path, "--out", tmp_path / "again")[0]
    assert again["cluster"].equals(labels["cluster"])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_dp_means_judges_a_column_by_all_its_blocks(table, tmp_path, in_blocks, capsys, suffix):
    rows, path = np.arange(len(table)), tmp_path / f"t.{suffix}"
    table = table.fill_null(0).with_columns(
        shuffled=np.random.default_rng(0).permutation(rows),
        capped=np.minimum(rows, 20_000),
        blank=pl.lit(None, pl.Float64),
    )
    getattr(table, f"write_{suffix}")(path)
    in_blocks()
    arguments = ["cluster", str(path), "--model", "dp-means", "--rough-count", "2", "--out"]
    summary = run(*arguments, tmp_path / "out")[1]
    assert list(summary["columns"]) == ["a", "b", "capped"]
    assert list(summary["set_aside"]) == ["id", "shuffled", "blank"]
    for filled, row in (pl.col("capped") > 15_000, 0), (pl.col("id") != 7 * 29_000, 29_000):
        getattr(table.with_columns(late=pl.when(filled).then("a")), f"write_{suffix}")(path)
        assert main([*arguments, str(tmp_path / "out")]) == 1
        place = f"line {row + 2}" if suffix == "csv" else f"row {row}"
        assert f"column 'late' is missing at {place} " in capsys.readouterr().err


def test_a_folder_on_a_cluster_gives_the_local_labels(table, tmp_path, cluster):
    (folder := tmp_path / "parts").mkdir()
    for number, part in enumerate(table.iter_slices(11_000)):
        part.write_parquet(folder / f"{number}.parquet")
    here = run("cluster", folder, "--out", tmp_path / "here")[0]
    options = "--scheduler", cluster.scheduler_address, "--out", tmp_path / "there"
    assert_frame_equal(run("cluster", folder, *options)[0], here)
    assert here["id"].equals(table["id"])
    assert here["file"].n_unique() == 3


def test_a_killed_process_resumes_to_the_same_files(table, tmp_path, capsys):
    table.write_parquet(path := tmp_path / "t.parquet")
    arguments = ["cluster", str(path), "--out", str(out := tmp_path / "out")]
    program = f"""
import os, signal, sys
sys.path.insert(0, {os.path.dirname(os.path.dirname(__file__))!r})
from interruptions import at_message, checkpoints
from stickbreak.cli.main import main
checkpoints.EVERY = checkpoints._RESTS = 0
with at_message("pass", 2, lambda: os.kill(os.getpid(), signal.SIGKILL)):
    main({arguments})
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert main([*arguments, "--resume", "--seed", "1"]) == 1
    assert "other files, options" in capsys.readouterr().err
    before = []  # the refits for stability are not checkpointed, and search afresh
    with (
        at_message("searching", 0, None) as searches,
        at_message("refitting", 1, lambda: before.append(searches.seen)),
    ):
        labels, summary = run(*arguments[:2], "--resume", "--out", out)
    assert before == [0]
    assert not list(out.glob("checkpoint*"))
    unbroken = run("cluster", path, "--out", tmp_path / "unbroken")
    assert labels.equals(unbroken[0])
    assert summary == unbroken[1]


def test_ctrl_c_keeps_the_best_model_and_earlier_files(table, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(checkpoints, "EVERY", 0.0)
    table.write_parquet(path := tmp_path / "t.parquet")
    for name, stage in ("model.npz", "pass"), ("model-interrupted.npz", "writing"):
        with at_message(stage, 1, ctrl_c):
            assert main(["cluster", str(path), "--out", str(tmp_path)]) == 130
        assert f"{name}, and --resume" in capsys.readouterr().err
        assert sb.load(tmp_path / name).n_clusters_ == 3


def test_a_full_disk_leaves_earlier_files(table, tmp_path, in_blocks, monkeypatch, capsys):
    def filling(frame, file):
        file.write(b"row,")
        raise OSError(28, "No space left on device")

    table.write_parquet(path := tmp_path / "t.parquet")
    run("cluster", path, "--out", out := tmp_path / "out")
    before = {file: file.read_bytes() for file in out.iterdir()}
    in_blocks()
    monkeypatch.setattr(cluster_files, "write_table", filling)
    assert main(["cluster", str(path), "--seed", "1", "--out", str(out)]) == 1
    assert "No space left" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in out.iterdir()} == before
