"""What models print, in a terminal and in a notebook."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from bs4 import BeautifulSoup
from helpers import blobs
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stickbreak as sb

X, LABELS = blobs()
FILES = sorted((Path(__file__).parents[1] / "models").glob("*.npz"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_fitted_model_adds_what_it_found_to_the_usual_text(path):
    model = sb.load(path)
    first, *found = repr(model).splitlines()
    assert first == repr(clone(model)) == BaseEstimator.__repr__(model)
    assert 2 <= len(found) <= 16
    shown = model._repr_mimebundle_()
    assert shown["text/plain"] == str(model)
    words = BeautifulSoup(shown["text/html"], "html.parser").get_text(" ").split()
    assert words == str(model).split()


def test_the_summary_gives_shares_means_and_what_was_set_aside():
    frame = pd.DataFrame({"x": X[:, 0] - X[:, 1], "kind": np.array([*"uvw"])[LABELS], "same": 1.0})
    model = sb.DirichletProcessMixture(random_state=0).fit(frame)
    lines = str(model).splitlines()
    assert lines[1] == "3 clusters in 3 columns."
    assert lines[2].split() == ["cluster", "share", "x", "kind"]
    assert lines[4].split() == ["1", "30.0%", f"{model.means_[1, 0]:.4g}", "v"]
    assert lines[6] == "Set aside (constant): same."
    assert lines[7].startswith("Fit: converged")


def test_names_stay_text_and_long_tables_are_cut():
    frame = pd.DataFrame(blobs([20] * 16, gap=30)[0], columns=["<i>", "a\x1b[2J\n", "身" * 999])
    model = sb.DPMeans(random_state=0).fit(frame)
    assert "\x1b" not in str(model)
    assert "and 6 more" in str(model)
    assert max(map(len, str(model).splitlines())) < 100
    page = BeautifulSoup(model._repr_html_(), "html.parser")
    assert page.select("th")[2].text == "<i>"
    assert not page.select("i")


def test_pipelines_and_unfitted_models_show_as_usual():
    pipeline = make_pipeline(StandardScaler(), sb.DPMeans(random_state=0))
    before = repr(pipeline)
    assert "sk-estimator" in pipeline[-1]._repr_html_()
    assert repr(pipeline.fit(X)) == before
    assert "DPMeans" in pipeline._repr_html_()
    with sklearn.config_context(display="text"):
        assert list(pipeline[-1]._repr_mimebundle_()) == ["text/plain"]


@pytest.mark.parametrize("name", ["DirichletProcessMixture", "DPMeans"])
def test_the_columns_that_tell_the_clusters_apart_come_first(name):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(X), 6))).add_prefix("noise")
    lines = str(
        getattr(sb, name)(random_state=0).fit(noise.assign(a=X[:, 0], b=X[:, 1]))
    ).splitlines()
    assert lines[1].endswith("The most telling 5 columns:")
    assert set(lines[2].split()[2:4]) == {"a", "b"}
