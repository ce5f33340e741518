"""`sb.plot` draws what the model found, on the axes that it is given."""

import io
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from series_helpers import planted
from sklearn.exceptions import NotFittedError

import stickbreak as sb
from stickbreak import plot
from stickbreak.cli.infer import greenhouse
from stickbreak.reports.contrasts import Column
from stickbreak.reports.maps import plane_of

pytestmark = pytest.mark.filterwarnings("ignore:Glyph", "ignore:the chains disagree")
X, LABELS = blobs(d=2)
NAMES = ["$\\frac{ to $5 \\$", "<身長>\x1b" + "x" * 500]
SHOWN = [NAMES[0], "<身長> xxxxx"]
TABLES = {
    "array": X,
    "pandas": pd.DataFrame(X, columns=NAMES),
    "polars": pl.DataFrame(X, NAMES),
    "numbered": pd.DataFrame(X),
}


@pytest.fixture
def ax():
    return Figure().add_subplot()


def saved(name):
    return sb.load(Path(__file__).parents[1] / "models" / f"{name}.npz")


def text_of(ax):
    """All the text of the figure, as Matplotlib sets it."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.BytesIO(), format="svg")
    return "\n".join(ElementTree.fromstring(svg.getvalue()).itertext())


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("name", ["DirichletProcessMixture", "DPMeans", "HDPMeans", "grouped"])
def test_each_row_is_drawn_in_its_clusters_colour(ax, name, kind):
    groups = {"groups": np.arange(len(X)) % 2} if name in ("HDPMeans", "grouped") else {}
    model = getattr(sb, name, sb.HierarchicalDirichletProcessMixture)(random_state=0)
    model.fit(TABLES[kind], **groups)
    assert plot.clusters(model, TABLES[kind], **groups, ax=ax) is ax
    (points,) = ax.collections
    drawn, order = np.argsort(points.get_offsets()[:, 0]), np.argsort(X[:, 0])
    np.testing.assert_allclose(points.get_offsets()[drawn], X[order])
    colours = map(tuple, points.get_facecolors()[drawn])
    assert len(set(zip(colours, LABELS[order], strict=True))) == 3
    if kind in ("pandas", "polars"):
        text = text_of(ax)
        assert all(name in text for name in SHOWN)
    if name == "grouped":
        assert len(plot.group_densities(model, TABLES[kind], ax=ax).child_axes) == 3


def test_columns_are_matched_by_name_and_may_hold_text(ax):
    frame = pd.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "kind": np.array(["u", 1, "w"], object)[LABELS]}
    )
    model = sb.DirichletProcessMixture(random_state=0).fit(frame)
    expected = plot.clusters(model, frame, ax=ax).collections[0].get_offsets()
    for table in frame.iloc[:, ::-1].assign(more=1), frame.to_numpy():
        found = plot.clusters(model, table, ax=ax).collections[-1].get_offsets()
        np.testing.assert_allclose(found, expected)
    with pytest.raises(ValueError, match=r"missing: \['b'\]"):
        plot.clusters(model, frame.drop(columns="b"), ax=ax)


def test_the_figures_of_a_sampler():
    model = sb.DirichletProcessMixture(inference=sb.Gibbs(50, 10), random_state=0).fit(X)
    count, chains, pairs, density = Figure().subplots(4)
    heights = [bar.get_height() for bar in plot.count(model, ax=count).patches]
    assert heights == list(model.n_clusters_posterior_.values())
    assert len(plot.convergence(model, ax=chains).lines) == len(model.trace_)
    assert plot.coclustering(model, ax=pairs).images[0].get_size() == (300, 300)
    x, y = plot.density(model, X, 1, ax=density).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.02)
    assert abs(x[y.argmax()]) < 0.5


def test_the_figures_of_a_sequence():
    frame = pl.DataFrame(planted(300)[0], NAMES)
    model = sb.HDPHMM(random_state=0).fit(frame)
    signals, timeline, durations, transitions = Figure().subplots(4)
    assert all(name in text_of(plot.signals(model, frame, ax=signals)) for name in SHOWN)
    bars = [lane.get_paths() for lane in plot.timeline(model, ax=timeline).collections]
    lengths = [sum(bar.get_extents().width for bar in lane) for lane in bars]
    dots = [line.get_xdata().sum() for line in plot.durations(model, ax=durations).lines]
    assert lengths == dots == np.bincount(model.labels_).tolist()
    np.testing.assert_allclose(
        plot.transitions(model, ax=transitions).images[0].get_array().sum(axis=1), 1
    )


@pytest.mark.parametrize("kind", TABLES)
def test_the_figures_of_a_regression(kind):
    table, y = TABLES[kind], X @ [3.0, -1.0] + np.random.default_rng(0).normal(size=len(X))
    model, (errors, fit, first, second) = sb.BayesianLinearRegression(), Figure().subplots(4)
    points = plot.errors(model.fit(table, y), table, y, ax=errors).collections[0].get_offsets()
    np.testing.assert_allclose(points.T, [model.predict(table), y])
    promised, found = plot.calibration(model, table, y, ax=fit).lines[1].get_data()
    np.testing.assert_allclose(found, promised, atol=0.08)
    plot.curve(model, table, ax=first)
    plot.curve(model, table, column=list(model.kinds_)[1], ax=second)
    slopes = [np.polyfit(*each.lines[0].get_data(), 1)[0] for each in (first, second)]
    np.testing.assert_allclose(slopes, model.coef_)


def test_a_classifiers_curve_names_its_class(ax):
    y = np.where(LABELS == 1, NAMES[0], "!")
    plot.curve(sb.BayesianLogisticRegression().fit(X, y), X, ax=ax)
    assert NAMES[0] in text_of(ax)
    assert ax.lines[0].get_ydata()[[0, -1]].round().tolist() == [0, 1]


def test_the_figures_of_features_topics_and_graphs():
    model, axes = saved("BPMeans"), Figure().subplots(6)
    alone = np.eye(model.n_components_)
    rows = pl.DataFrame(model.inverse_transform(alone), list(model.feature_names_in_))
    shown = plot.presence(model, rows, ax=axes[0]).images[0].get_array()
    np.testing.assert_array_equal(shown, alone)
    pictures = plot.pictures(model, (2, 3), ax=axes[1]).images
    assert [picture.get_size() for picture in pictures] == [(2, 3)] * len(alone)
    assert plot.penalty_path(model, ax=axes[2]).lines[1].get_xdata()[0] == model.penalty_
    assert (
        plot.count(saved("IndianBuffetFactorization"), ax=axes[3]).get_xlabel()
        == "number of features"
    )
    model = saved("HDPTopicModel")
    widths = [bar.get_width() for bar in plot.topics(model, ax=axes[4]).patches]
    np.testing.assert_allclose(widths, model.weights_)
    assert "harvest" in text_of(plot.graph(greenhouse(), {"leaves": "wilted"}, ax=axes[5]))


def test_without_axes_it_makes_a_figure():
    ax = plot.convergence(saved("DirichletProcessMixture"))
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (plot.count, "sampler"),
        (plot.coclustering, "sampling"),
        (plot.transitions, "sequence model"),
        (lambda model: plot.pictures(model, (7, 7)), "give its shape"),
        (lambda model: plot.clusters(model, X), "2 columns"),
        (lambda model: plot.density(model, X, "z"), "one of"),
    ],
)
def test_a_figure_that_does_not_apply_says_why(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw(saved("DirichletProcessMixture"))
    with pytest.raises(NotFittedError):
        draw(sb.DirichletProcessMixture())
    assert not pyplot.get_fignums()


def test_far_rows_do_not_squash_the_picture(ax):
    wild = np.vstack((X, [[300.0, 0], [0, -5e4]]))
    plot.clusters(sb.DPMeans(n_clusters=3, random_state=0).fit(X), wild, ax=ax)
    assert np.ptp(ax.get_xlim()) < 1.3 * np.ptp(X[:, 0])
    assert np.ptp(ax.get_ylim()) < 1.3 * np.ptp(X[:, 1])
    assert ax.get_title("right") == "2 far rows drawn at the edge"


@pytest.mark.parametrize("d", [3, 100])
def test_a_map_parts_what_no_plane_does(d):
    """Two shells, or twelve clusters in as many directions."""
    rng, labels = np.random.default_rng(0), np.arange(600) % (2 if d == 3 else 12)
    points = rng.normal(size=(600, d))
    if d == 3:
        points *= (1 + 0.8 * labels[:, None]) / np.linalg.norm(points, axis=1, keepdims=True)
    else:
        points += rng.normal(size=(12, d))[labels]
    found = plane_of([Column(str(j), "numbers") for j in range(d)], points, labels)
    nearest = np.argsort(cdist(found.points, found.points), axis=1)[:, 1:6]
    assert found.kind == "map"
    assert (labels[nearest] == labels[:, None]).mean() > 0.95
