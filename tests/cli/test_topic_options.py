"""`stickbreak topics`: other levels, shares by group, large corpora and sentence vectors."""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from franchise_helpers import themed
from helpers import agreement
from scipy.stats import beta

import stickbreak as sb
from stickbreak.cli import reading
from stickbreak.cli.main import main
from stickbreak.io import corpora
from stickbreak.reports.topic_groups import Grouping, Shares, sums_of

COUNTS, THEMES = themed(3, 4, 240, 50, 300, chatter=0.2)
NAMES = np.array([f"word{number}" for number in range(300)])
TEXTS = [" ".join(np.random.default_rng(0).permutation(NAMES.repeat(row))) for row in COUNTS]
TEXTS[5] = ""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days = [date(2020, 1, 1) + timedelta(int(31 * k + row % 28)) for row, k in enumerate(THEMES)]
    columns = {"id": range(1000, 1240), "team": np.array(list("abc"))[THEMES], "day": days}
    pl.DataFrame(columns | {"body": TEXTS}).write_csv("t.csv")


def run(words):
    return main([*words.split(), "--jobs", "1"])


def summary(out):
    return json.loads(Path(out, "summary.json").read_text("utf-8"))


def topics(out):
    return np.delete(pl.read_csv(f"{out}/documents.csv")["topic"].to_numpy(), 5)


def test_levels_and_groups_in_the_fit_and_in_apply(capsys):
    assert run("topics t.csv --by team --out out") == 0
    assert "Other levels, for --count" in capsys.readouterr().out
    assert summary("out")["n_topics"] == 3
    assert set(summary("out")["background_words"]) <= set(NAMES[:20])
    assert agreement(np.delete(THEMES, 5), topics("out")) > 0.97
    groups = pl.read_csv("out/groups.csv")
    assert groups.filter(pl.col("lower") > 0.8)["group"].to_list() == ["a", "b", "c"]
    assert groups["documents"].to_list() == [80] * 6 + [79] * 3

    assert run("apply out t.csv --count 7 --by day --out seven") == 0
    assert summary("seven")["n_topics"] == sb.load("seven/model.npz").n_topics_ == 7
    assert pl.read_csv("seven/groups.csv")["group"][:8:7].to_list() == ["2019-12-30", "2020-01-06"]
    assert run("apply out t.csv --split 0 --out split") == 0
    assert summary("split")["n_topics"] > 3
    assert run("topics t.csv --count 2 --out two") == 0
    assert pl.read_csv("two/topics.csv").height == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("t.csv --tree --count 3", "do not go with --tree"),
        ("t.csv --embed --tree", "do not go with --embed"),
        ("t.csv --by nothing", "nothing"),
        ("t.csv --format lines --by team", "is no table"),
        ("t.csv --date-format %Y", "needs --by"),
        ("t.csv --stop-words qq", "no language"),
        ("--example python --by team", "the example"),
    ],
)
def test_options_that_cannot_be_met_are_refused(words, message, capsys):
    assert run(f"topics {words}") == 1
    assert message in capsys.readouterr().err


def test_only_shares_that_chance_does_not_explain_are_marked():
    rng, groups = np.random.default_rng(0), np.arange(6000) % 20
    found = np.where((groups == 3) & (rng.random(6000) < 0.2), 5, rng.integers(8, size=6000))
    grouping = Grouping.of(cells := pl.Series("g", groups), None)
    shares = Shares.of(grouping, sums_of(grouping.keys(cells), np.eye(8)[found]))
    assert np.argwhere(shares.raised).tolist() == [[3, 5]]


def test_intervals_are_jeffreys_for_documents_of_one_topic_and_cover_for_mixed_ones():
    rng, grouping = np.random.default_rng(0), Grouping("g")
    keys = grouping.keys(pl.Series(["a"] * 10 + [None]))
    found = Shares.of(grouping, sums_of(keys, np.eye(2)[[0] * 3 + [1] * 8]))
    assert [found.lower[0, 0], found.upper[0, 0]] == pytest.approx(beta.ppf([0.05, 0.95], 3.5, 7.5))
    keys = grouping.keys(pl.Series(np.arange(20_000) % 500))
    found = Shares.of(grouping, sums_of(keys, rng.dirichlet([0.2, 0.8], 20_000)))
    assert 0.88 < ((found.lower < [0.2, 0.8]) & (found.upper > [0.2, 0.8])).mean() < 0.95


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["25/01/2020", None, "03/06/2021"], "2020-01"),
        (["2001-05-05 10:30", "2009-01-01 00:00"], "2001-Q2"),
        ([str(n) for n in range(100)], "under 10"),
        (["10", "9"], "10"),
    ],
)
def test_dates_and_numbers_become_periods_and_ranges(cells, first):
    keys = Grouping.of(column := pl.Series("x", cells), None).keys(column)
    assert keys["group"][0] == first
    assert keys["group"].null_count() == cells.count(None)


def as_kind(kind):
    if kind == "parquet":
        pl.read_csv("t.csv").write_parquet("t.parquet")
    elif kind == "txt":
        Path("t.txt").write_text("\n".join(TEXTS) + "\n\n\n")
    elif kind == "ldac":
        rows = (np.flatnonzero(row * (number != 5)) for number, row in enumerate(COUNTS))
        pairs = ([f"{w}:{row[w]}" for w in own] for own, row in zip(rows, COUNTS, strict=True))
        Path("t.ldac").write_text("\n".join(f"{len(own)} {' '.join(own)}" for own in pairs))
    elif kind == "files":
        for number, text in enumerate(TEXTS):
            (inner := Path("t.files", "ab"[number // 120])).mkdir(parents=True, exist_ok=True)
            (inner / f"{number:03}.txt").write_text(text)
    return f"t.{kind} " + {"csv": "--by team", "files": "--by folder"}.get(kind, "")


@pytest.mark.parametrize("kind", ["csv", "parquet", "txt", "ldac", "files"])
def test_a_large_corpus_is_labelled_in_blocks_as_it_would_be_whole(kind, monkeypatch, capsys):
    words = as_kind(kind)
    with monkeypatch.context() as patch:
        patch.setattr(reading, "LARGE_BYTES", 1000)
        patch.setattr(corpora, "BLOCK", 5000)
        patch.setattr(corpora, "SAMPLE", 55_000)
        patch.setattr("stickbreak.io.tables.formats._BLOCK_CHARACTERS", 5000)
        assert run(f"topics {words} --out out") == 0
    assert "of the documents. All are labelled" in capsys.readouterr().out
    assert agreement(np.delete(THEMES, 5), topics("out")) > 0.9
    assert run(f"apply out {words} --out whole") == 0
    for name in ["documents.csv"] + ["groups.csv"] * ("--by" in words):
        whole = pl.read_csv(f"whole/{name}")
        assert pl.read_csv(f"out/{name}").select(whole.columns).equals(whole)
    assert summary("out")["n_tokens"] == summary("whole")["n_tokens"]
    assert not list(Path("out").glob(".*"))


def test_embedded_texts_are_named_saved_and_applied(monkeypatch, capsys):
    def embed(texts, model, n_jobs):
        encoders.append(model)
        counts = np.array([(NAMES[:, None] == text.split()).sum(axis=1) for text in texts])
        return np.sqrt((counts + 1e-9) / (counts + 1e-9).sum(axis=1, keepdims=True))

    encoders = []
    monkeypatch.setattr(sb, "embed", embed, raising=False)
    assert run("topics t.csv --encoder some/name --count 3 --out out") == 0
    assert agreement(np.delete(THEMES, 5), topics("out")) > 0.97
    assert pl.read_csv("out/documents.csv")["topic"][5] is None
    for topic in summary("out")["topics"]:
        top = COUNTS[:, [int(word[4:]) for word in topic["words"][:3]]].sum(axis=1)
        own = np.delete(top, 5)[topics("out") == topic["topic"]]
        assert own.sum() > 0.7 * top.sum()
    assert run("apply out t.csv --out again") == 0
    assert topics("again").tolist() == topics("out").tolist()
    assert run("apply out t.csv --count 40 --encoder moved --out more") == 0
    assert summary("more")["n_topics"] == 40
    assert encoders == ["some/name", "some/name", "moved"]
    Path("c.ldac").write_text("1 0:2\n1 1:1\n")
    assert run("topics c.ldac --embed") == 1
    assert "only texts can be embedded" in capsys.readouterr().err


def test_embed_is_suggested_for_short_texts(capsys):
    Path("s.txt").write_text("\n".join(" ".join(text.split()[:6]) for text in TEXTS))
    assert run("topics s.txt") == 0
    assert "--embed often finds" in capsys.readouterr().out
