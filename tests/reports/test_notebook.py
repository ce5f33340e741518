"""`sb.report`, and the progress bar of a notebook."""

import html
import logging
import sys
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs
from series_helpers import planted

import stickbreak as sb
from stickbreak.base import progress
from stickbreak.cli.infer import greenhouse
from stickbreak.cli.main import main
from stickbreak.reports.beliefs import findings

X, LABELS = blobs()
FRAME = pd.DataFrame(X, columns=["a", "<b>", "c"], index=np.arange(len(X))[::-1] + 1000)


def test_it_is_the_page_of_the_command(tmp_path):
    table = sb.example("penguins")
    model = sb.DirichletProcessMixture(random_state=0).fit(table.drop("species", "sex"))
    found = sb.report(model, table, describe=["species", "sex"])
    assert (
        main(
            [
                "cluster",
                "--example",
                "penguins",
                "--describe",
                "species,sex",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    assert found.labels.equals(pl.read_csv(tmp_path / "labels.csv"))
    ours, theirs = (
        page.partition("</h1>")[2].partition("What was read")[0]
        for page in (found.html, (tmp_path / "report.html").read_text())
    )
    assert ours == theirs
    found.save(tmp_path / "saved.html")
    assert (tmp_path / "saved.html").read_text() == found.html
    assert html.escape(found.html) in found._repr_html_()
    gentoo = found.described.filter(category="Gentoo")["value"]
    assert sorted(gentoo) == [0, 0, 1]


@pytest.mark.parametrize(
    "name", ["PitmanYorMixture", "DPMeans", "HDPMeans", "HierarchicalDirichletProcessMixture"]
)
@pytest.mark.parametrize("table", [X, FRAME], ids=["array", "pandas"])
def test_clusters(name, table):
    groups = {"groups": np.arange(len(X)) % 2} if name.startswith("H") else {}
    model = getattr(sb, name)(random_state=0).fit(table, **groups)
    found = sb.report(model, table, describe=1.0 * LABELS, **groups)
    assert found.headline.startswith("3 clusters in the data (300 rows, 3 columns). Stable")
    assert list(found.labels["cluster"]) == list(LABELS)
    assert list(found.clusters["rows"]) == [150, 90, 60]
    assert "<b>:" not in found.html
    if table is FRAME:
        assert found.labels.index.equals(FRAME.index)
    assert sb.report(model, table[:50]).headline.startswith("Labelled 50 rows")


def test_new_rows_in_another_unit_are_noticed():
    model = sb.DirichletProcessMixture(random_state=0).fit(FRAME)
    assert sb.report(model, FRAME.assign(c=100 * FRAME["c"] + 50)[:99]).summary["drifted"] == ["c"]


def saved(name):
    return sb.load(Path(__file__).parents[1] / "models" / f"{name}.npz")


def test_every_other_kind_of_model():
    rng, (series, _) = np.random.default_rng(0), planted(300)[:2]
    dated = pd.DataFrame(series, pd.date_range("2020", periods=300), ["u", "v"])
    graph, y = nx.les_miserables_graph(), X @ [1.0, 2, 3]
    counts = rng.poisson(np.kron(np.eye(2), np.full((20, 5), 3.0)))
    topics = sb.HDPTopicModel(random_state=0).fit(counts, vocabulary=[c * 4 for c in "abcdefghij"])
    reports = [
        (sb.report(sb.NetworkCommunities(random_state=0).fit(graph), graph), "nodes", 77),
        (sb.report(topics, counts), "documents", 40),
        (sb.report(topics, ["aaaa bbbb", "jjjj"]), "documents", 2),
        (sb.report(sb.Segmenter(random_state=0).fit(dated), dated), "labels", 300),
        (
            sb.report(sb.HDPHMM(random_state=0).fit(series), series, lengths=[100, 200]),
            "labels",
            300,
        ),
        (sb.report(sb.BPMeans(random_state=0).fit(FRAME), FRAME), "features", 300),
        (sb.report(sb.BayesianLinearRegression().fit(X, y), X, y), "predictions", 300),
        (sb.report(sb.BayesianLogisticRegression().fit(FRAME, y > 9), FRAME), "predictions", 300),
        (sb.report(greenhouse(), {"probe": "alarm"}), "marginals", 20),
    ]
    for found, table, length in reports:
        assert len(found.tables[table]) == length
        assert "<img" in found.html
        assert table in repr(found)
    embedded = saved("EmbeddedTopicModel")
    vectors = rng.normal(size=(5, embedded._centres.shape[1]))
    assert (
        len(sb.report(embedded, vectors, texts=[str(embedded.vocabulary_[0])] * 5).documents) == 5
    )


def test_what_has_no_report_is_refused():
    with pytest.raises(ValueError, match="no report for a SpeciesSampling"):
        sb.report(saved("SpeciesSampling"), [1])
    model = sb.DPMeans(random_state=0).fit(FRAME)
    with pytest.raises(ValueError, match="needs the data"):
        sb.report(model)
    with pytest.raises(ValueError, match="X lacks: 'churn'"):
        sb.report(model, FRAME, describe="churn")


@pytest.mark.parametrize(("delay", "appears"), [(0.0, True), (1e9, False)])
def test_a_long_fit_shows_a_bar_and_takes_it_away(monkeypatch, delay, appears):
    shown = []

    def display(bundle, **_):
        shown.append(bundle["text/html"])
        return SimpleNamespace(update=display)

    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(progress, "_EVERY", 0.0)
    sb.DirichletProcessMixture(inference=sb.Gibbs(10, 10, 1), random_state=0).fit(X)
    assert any('value="20" max="20"' in each for each in shown) == appears
    assert shown[-1:] == [""] * appears
    log = logging.getLogger("stickbreak")
    assert (log.level, log.propagate, log.handlers) == (0, True, [])


def test_a_network_leads_with_what_the_evidence_changes():
    found = findings("it", model := greenhouse(), evidence := {"probe": "alarm"})
    name, state, before, after = found.moved()[0]
    assert (name, state) == ("soil", "dry")
    assert (before, after) == (model.marginals()["soil"][0], model.marginals(evidence)["soil"][0])
    assert "junction" not in found.page().partition("<h2>Method")[0]
