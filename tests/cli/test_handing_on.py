"""What `cluster` and `apply` give an analyst: stability, advice, profiles, copies and drift."""

import datetime
import json
from pathlib import Path

import networkx as nx
import numpy as np
import openpyxl
import polars as pl
import pytest
from bs4 import BeautifulSoup
from helpers import blobs
from series_helpers import planted
from sklearn.feature_extraction.text import CountVectorizer

import stickbreak as sb
from stickbreak.cli import reading
from stickbreak.cli.main import main
from stickbreak.data import parquet

X, LABELS = blobs()
FRAME = pl.DataFrame(X, ["a", "b", "c"])
ADDED = ["cluster", "probability", "stability", "unusualness", "unusual_column"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["whole", "in blocks"])
def either_way(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(reading, "LARGE_BYTES", 1000)
        monkeypatch.setattr(parquet, "_BLOCK_CELLS", 500)


def run(words, frame=None, out="out"):
    if frame is not None:
        frame.write_csv("t.csv")
    assert main([*words.split(), "--out", out, "--quiet"]) == 0
    return json.loads(Path(out, "summary.json").read_text())


def text(out="out"):
    return " ".join(
        BeautifulSoup(Path(out, "report.html").read_text(), "html.parser").body.text.split()
    )


def test_stability_is_that_of_the_library_and_leads(capsys):
    frame = pl.DataFrame(blobs(gap=3.5)[0], ["a", "b", "c"])
    summary = run("cluster t.csv --count 3", frame)
    expected = sb.load("out/model.npz").stability(frame)
    assert 0.3 < expected.rows.mean() < 1
    np.testing.assert_allclose(pl.read_csv("out/labels.csv")["stability"], expected.rows)
    np.testing.assert_allclose(summary["stability"]["clusters"], expected.clusters, atol=1e-4)
    assert (
        f"refits keep {expected.rows.mean():.0%} of the rows"
        in capsys.readouterr().out.splitlines()[0]
    )


@pytest.mark.parametrize("options", ["", "--model dp-means", "--groups site"])
def test_a_wrong_cell_is_blamed_and_jargon_comes_last(options):
    frame = FRAME.with_columns(site=pl.Series(["x", "y"] * 150))
    frame[7, "b"] = X[:, 1].min() - 5
    summary = run(f"cluster t.csv {options}", frame)
    labels = pl.read_csv("out/labels.csv")
    assert (labels["unusualness"].arg_max(), labels[7, "unusual_column"]) == (7, "b")
    assert labels["stability"].mean() > 0.95
    answer = text().partition(" Method ")[0]
    assert all(name in answer for name in summary["names"])
    assert not [w for w in ("nats", "power", "concentration", "squared", "converge") if w in answer]


def test_related_cells_that_are_both_wrong_do_not_excuse_each_other():
    rng = np.random.default_rng(0)
    debt, rare = rng.standard_t(4, 1000), rng.random(1000) < 0.01
    debt[7], rare[7] = 30, True
    rent, school = debt + 0.3 * rng.normal(size=1000), np.where(rare, "no", "yes")
    run("cluster t.csv", pl.DataFrame({"debt": debt, "rent": rent, "school": school}))
    assert pl.read_csv("out/labels.csv")[7, "unusual_column"] in ("debt", "rent")


def test_clusters_that_restate_a_column_come_with_the_next_level(capsys):
    rng, student = np.random.default_rng(0), np.arange(400) < 80
    x = rng.normal(size=400)
    frame = pl.DataFrame(
        {"x": x, "y": x + rng.normal(2 * student, 0.2), "student": student.astype(str)}
    )
    assert run("cluster t.csv", frame)["restates"] == "student"
    assert "only restate the column student" in capsys.readouterr().out
    assert "The next level, with --count 3" in text()


def test_one_cluster_comes_with_advice(capsys):
    run("cluster t.csv", pl.DataFrame(np.random.default_rng(0).normal(size=(300, 3))))
    said = capsys.readouterr().out
    assert "5 of 5 refits also find one." in said.splitlines()[0]
    assert "--columns" in said
    assert "--count 2" in text()


@pytest.mark.parametrize("options", ["", "--model dp-means"])
def test_described_columns_are_profiled_and_never_fitted(either_way, options):
    rng = np.random.default_rng(0)
    churn, spent = np.where(rng.random(300) < 0.1 + 0.3 * LABELS, "left", "stayed"), rng.random(300)
    frame = FRAME.with_columns(churn=churn, spent=pl.Series(spent).scatter([0], None))
    found = run(f"cluster t.csv --describe churn,spent --ignore churn {options}", frame)
    assert list(found["columns"]) == ["a", "b", "c"]
    assert b"stayed" not in Path("out/model.npz").read_bytes()
    for summary in found, run("apply out t.csv --describe churn,spent", out="new"):
        own = summary["described"]
        assert own["churn"]["share of left"][2] == pytest.approx(
            (churn == "left")[LABELS == 2].mean()
        )
        assert own["spent"]["mean"][0] == pytest.approx(spent[1:][LABELS[1:] == 0].mean())
    assert "churn = left" in text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("cluster t.csv --describe z", "no column 'z'"),
        ("cluster t.csv --describe mail", "e-mail addresses"),
        ("cluster t.csv --describe a,b,c --ignore mail", "no column is left"),
    ],
)
def test_what_cannot_be_described_is_refused(capsys, words, cause):
    FRAME.with_columns(mail=pl.Series(["a@b.org", "c@d.org"] * 150)).write_csv("t.csv")
    assert main(words.split()) == 1
    assert cause in capsys.readouterr().err


def test_text_is_copied_as_it_was_written(either_way):
    lines = ["a;b;zip;cluster"]
    lines += [f"{a:.3f}0;{b:.2f};{i:05}; NA ".replace(".", ",") for i, (a, b, _) in enumerate(X)]
    lines[3] = lines[3].replace(" NA ", "=1+1")
    Path("t.csv").write_text("\n".join(lines))
    run("cluster t.csv --columns a,b --with-input")
    copied = [line.split(";") for line in Path("out/labelled.csv").read_text().splitlines()]
    assert [";".join(own[:4]) for own in copied] == [line.replace("=", "'=") for line in lines]
    assert copied[0][4:] == ["stickbreak cluster", *ADDED[1:]]
    assert [int(own[4]) for own in copied[1:]] == pl.read_csv("out/labels.csv")["cluster"].to_list()
    run("apply out t.csv --with-input", out="new")
    assert len(Path("new/labelled.csv").read_text().splitlines()) == len(lines)


def test_parquet_keeps_its_types(either_way):
    frame = FRAME.with_columns(
        key=2**62 + pl.int_range(300),
        day=pl.date(2024, 2, 29),
        size=pl.Series(["=s", "m"] * 150, dtype=pl.Enum(["=s", "m"])),
        tags=pl.Series([["x"], []] * 150),
    )
    frame.write_parquet("t.parquet", row_group_size=70)
    run("cluster t.parquet --columns a,b,c --with-input")
    copy = pl.read_parquet("out/labelled.parquet")
    assert copy.drop(ADDED).schema == frame.schema
    assert copy.drop(ADDED).equals(frame)
    assert copy["cluster"].to_list() == LABELS.tolist()


def test_a_workbook_keeps_its_cells():
    import xlsxwriter

    with xlsxwriter.Workbook("t.xlsx", {"strings_to_formulas": False}) as book:
        book.add_worksheet("notes").write(0, 0, "kept")
        sheet, day = book.add_worksheet("rows"), book.add_format({"num_format": "yyyy-mm-dd"})
        sheet.write(1, 1, "Customers")
        sheet.write_row(3, 1, ["a", "=b", "c", "code", "day"])
        for i, row in enumerate(X):
            row = [row[0], X[:, 1].min() - 5, row[2]] if i == 7 else row
            sheet.write_row(4 + i + (i > 99), 1, [*row, f"={i:03}" if i % 2 else f"{i:03}"])
            sheet.write_datetime(4 + i + (i > 99), 5, datetime.date(2024, 2, 29), day)
    run("cluster t.xlsx --sheet rows --with-input")
    old, new = (openpyxl.load_workbook(name) for name in ("t.xlsx", "out/labelled.xlsx"))
    for sheet in old:
        for cell in (cell for row in sheet.iter_rows() for cell in row):
            own = new[sheet.title][cell.coordinate]
            assert (own.value, own.data_type) == (cell.value, cell.data_type)
    added = [row for row in new["rows"].iter_rows(min_col=7) if row[0].value is not None]
    assert (added[0][0].row, [cell.value for cell in added[0]]) == (4, ADDED)
    assert [row[0].value for row in added[1:]] == pl.read_csv("out/labels.csv")["cluster"].to_list()
    assert (added[-1][0].row, added[8][4].value, added[8][4].data_type) == (305, "=b", "s")


@pytest.mark.parametrize(
    "verb",
    [
        "cluster",
        "cluster --model dp-means",
        "cluster --groups site",
        "features",
        "segment",
        "regress --target c --model linear",
    ],
)
def test_apply_names_the_column_in_another_unit_first(capsys, verb):
    values = (
        planted(1200, d=3)[0]
        if verb == "segment"
        else np.random.default_rng(0).permutation(blobs([200] * 3)[0])
    )
    frame = pl.DataFrame(values + 30, ["a", "b", "c"])
    frame = frame.with_columns(site=pl.int_range(len(frame)) % 2) if "site" in verb else frame
    name, *options = verb.split()
    run(" ".join([name, "t.csv", *options]), frame[: len(frame) // 2])
    new = frame[len(frame) // 2 :]
    fresh = run("apply out t.csv", new, "new")
    assert (fresh["drifted"], fresh["drift_checked"], fresh.get("n_misfits", 0) < 3) == (
        [],
        True,
        True,
    )
    capsys.readouterr()
    summary, said = (
        run("apply out t.csv", new.with_columns(pl.col("b") * 100), "new"),
        capsys.readouterr().out,
    )
    assert summary["drifted"] == ["b"]
    assert said.startswith("Drift: the data is unlike the fit's in b.")
    assert text("new").startswith("Drift")
    if name == "cluster":
        assert "300 of 300 rows fit no cluster" in said
        assert "placed with" not in said
        assert set(pl.read_csv("new/labels.csv")["unusual_column"]) == {"b"}


def test_apply_notices_other_texts_and_other_ties():
    rng = np.random.default_rng(0)
    themes = [[f"{a}{b}{c}" for b in "aeiou" for c in "xyz"] for a in ("br", "st", "kl")]

    def texts(known):
        parts = ((themes[d % 2], themes[2]) for d in range(80))
        return pl.DataFrame(
            {
                "text": [
                    " ".join([*rng.choice(a, known), *rng.choice(b, 30 - known)]) for a, b in parts
                ]
            }
        )

    def ties(step):
        first = rng.integers(90, size=900)
        return pl.DataFrame(
            {"source": first, "target": (first + step * rng.integers(1, 30, 900)) % 90}
        )

    def counts(frame):
        return CountVectorizer(vocabulary=words).transform(frame["text"])

    words, edges = np.ravel(themes).tolist(), ties(3).cast(pl.String).rows()
    in_python = {
        "topics": sb.HDPTopicModel(random_state=0).fit(counts(texts(30)), vocabulary=words),
        "communities": sb.NetworkCommunities(random_state=0).fit(nx.Graph(edges)),
    }
    for verb, name, same, other in (
        ("topics", "text", lambda: texts(30), texts(3)),
        ("communities", "edges", lambda: ties(3), ties(1)),
    ):
        run(f"{verb} t.csv", same())
        in_python[verb].save("model.npz")
        for model in "out", "model.npz":
            assert run(f"apply {model} t.csv", same(), "new")["drifted"] == []
            assert run(f"apply {model} t.csv", other, "new")["drifted"] == [name]
    assert run("apply out t.csv --count 1", ties(3), "new")["drifted"] == []


@pytest.mark.parametrize(
    "name",
    [
        *("DirichletProcessMixture", "HierarchicalDirichletProcessMixture", "DPMeans", "HDPMeans"),
        *("BPMeans", "HDPHMM", "Segmenter", "BayesianLinearRegression", "GPRegressor"),
    ],
)
def test_a_model_fitted_in_python_notices_drift(name):
    frame = FRAME.sample(fraction=1, shuffle=True, seed=0)
    old, new, more = frame[:150], frame[150:].with_columns(g=pl.lit("east")), {}
    if "Regress" in name:
        more["y"] = old["a"].alias("y") + old["c"] ** 2
    elif name.startswith(("Hier", "HDPM")):
        more["groups"] = pl.DataFrame({"g": ["east", "west"] * 75})
    (model := getattr(sb, name)()).random_state = 0
    model.fit(old, **more).save("model.npz")
    for rows, drifted in (new, []), (new.with_columns(pl.col("b") * 100), ["b"]):
        summary = run("apply model.npz t.csv", rows)
        assert (summary["drifted"], summary["drift_checked"]) == (drifted, True)


@pytest.mark.parametrize("kind", [sb.DirichletProcessMixture, sb.BayesianLinearRegression])
def test_flags_are_the_same_as_text_and_as_booleans(kind):
    frame = FRAME.with_columns(member=pl.col("a") > 4, y=pl.col("b") + 5 * (pl.col("a") > 4))
    X, y = frame.drop("y"), frame["y"]
    spelled = X.with_columns(pl.col("member").cast(pl.String).str.to_uppercase())
    for fitted, other in (X, spelled), (spelled, X):
        model = kind().fit(fitted, y)
        answer = getattr(model, "score_samples", model.predict)
        assert np.array_equal(answer(fitted), answer(other))
        model.save("model.npz")
        assert run("apply model.npz t.csv", other)["drifted"] == []


def test_a_spelled_flag_is_filled_as_it_is_spelled():
    X = FRAME.with_columns(member=pl.col("a") > 4)
    spelled = X["member"].cast(pl.String)
    gapped = X.with_columns(spelled.clone().scatter([0, 299], None))
    assert (
        sb.DirichletProcessMixture(random_state=0).fit(X).impute(gapped)["member"].equals(spelled)
    )


def test_a_model_with_no_reference_still_applies(capsys):
    sb.DPMeans(random_state=0).fit(FRAME).partial_fit(FRAME).save("model.npz")
    summary = run("apply model.npz t.csv", FRAME)
    assert (summary["drifted"], summary["drift_checked"]) == ([], False)
    assert "Drift was not checked" in capsys.readouterr().out


def test_the_reference_is_of_the_modelled_columns_alone():
    extra = {
        "id": 7000 + pl.int_range(300),
        "pay": pl.int_range(300) % 50 * 1.5,
        "age": pl.int_range(300) % 9,
    }
    summary = run("cluster t.csv --describe pay --ignore age", FRAME.with_columns(**extra))
    assert list(summary["set_aside"]) == ["age", "id"]
    assert list(sb.load("out/model.npz")._reference) == ["a", "b", "c"]


def test_a_regression_of_an_unnamed_target_applies():
    sb.BayesianLinearRegression().fit(FRAME, X.sum(axis=1)).save("model.npz")
    assert run("apply model.npz t.csv", FRAME)["n_rows"] == 300
