"""The ways in which clustering tools fail their users. Every clusterer joins `CLUSTERERS`."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import agreement, blobs
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import stickbreak as sb

CLUSTERERS = {
    "default": sb.DirichletProcessMixture(),
    "textbook": sb.DirichletProcessMixture(power=1),
    "Pitman-Yor": sb.PitmanYorMixture(),
    "finite mixtures": sb.MixtureOfFiniteMixtures(),
    "diagonal": sb.DirichletProcessMixture(family=sb.Gaussian("diagonal")),
    "spherical": sb.DirichletProcessMixture(family=sb.Gaussian("spherical")),
}
X, LABELS = blobs()


@pytest.fixture(params=CLUSTERERS)
def model(request):
    return clone(CLUSTERERS[request.param]).set_params(random_state=0)


def test_far_groups_in_dozens_of_columns_give_the_true_count(model):
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(300, 48)) + 4 * rng.normal(size=(3, 48))[LABELS]
    np.testing.assert_array_equal(model.fit_predict(wide), LABELS)


def test_there_is_no_ceiling(model):
    assert model.fit(blobs([25] * 64, d=2, gap=15)[0]).n_clusters_ == 64


def test_units_change_nothing(model):
    scale, shift = np.array([1e-7, 3600.0, 1e9]), np.array([1e-3, 1.7e9, -5e11])
    plain, moved = clone(model).fit(X), model.fit(X * scale + shift)
    np.testing.assert_array_equal(moved.labels_, plain.labels_)
    np.testing.assert_allclose((moved.means_ - shift) / scale, plain.means_, atol=1e-3)
    scores = moved.score_samples(X * scale + shift) + np.log(scale).sum()
    np.testing.assert_allclose(scores, plain.score_samples(X), atol=0.01)


def test_dtype_and_layout_change_nothing(model):
    frozen = X.copy()
    frozen.flags.writeable = False
    for table in (X + 1e4).astype("f4"), np.asfortranarray(X), frozen, (X * 1e3).astype(int):
        np.testing.assert_array_equal(model.fit_predict(table), LABELS)


@pytest.mark.parametrize("n", [3, 12, 100])
def test_the_score_is_a_density(model, n):
    line = blobs(d=1)[0][:n]
    angles = np.linspace(-np.pi / 2, np.pi / 2, 200_001)[1:-1]
    density = np.exp(model.fit(line).score_samples(10 * np.tan(angles)[:, None]))
    assert np.trapezoid(density * 10 / np.cos(angles) ** 2, angles) == pytest.approx(1, abs=2e-3)


def test_redundant_columns_are_set_aside_by_name(model):
    frame = pd.DataFrame(X, columns=list("abc"))
    frame = frame.assign(same=7.0, copy=frame.a, total=2 * frame.a - frame.c + 5)
    np.testing.assert_array_equal(model.fit_predict(frame), LABELS)
    assert list(model.set_aside_) == ["same", "copy", "total"]
    a, _, c, same, copy, total = model.sample(20)[0].T
    np.testing.assert_allclose([same, copy, total], [np.full(20, 7), a, 2 * a - c + 5], atol=1e-6)


def test_more_columns_than_rows(model):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [20, 12, 8])
    wide = rng.normal(size=(40, 150)) + 3 * rng.normal(size=(3, 150))[labels]
    np.testing.assert_array_equal(model.fit_predict(wide), labels)


@pytest.mark.parametrize(
    "table",
    [
        np.ones((1, 3)),
        np.ones((50, 2)),
        np.eye(2),
        np.repeat([[0.0, 0], [0, 1], [50, 7]], 40, axis=0),
        np.random.default_rng(0).integers(0, 2, (200, 4)),
    ],
)
@pytest.mark.filterwarnings("ignore:column . held only 0 and 1")
def test_few_distinct_values_give_a_usable_model(model, table):
    assert 1 <= model.fit(table).n_clusters_ <= len(np.unique(table, axis=0))
    assert np.isfinite(model.score_samples(table + 0.5)).all()
    np.testing.assert_allclose(model.predict_proba(table).sum(axis=1), 1)


@pytest.mark.parametrize("wild", [1e3, 1e9, 1e30])
@pytest.mark.parametrize("copies", [1, 100])
def test_extreme_outliers_leave_the_other_rows_alone(model, wild, copies):
    table, labels = blobs(np.array([150, 90, 60]) * copies, gap=12)
    outliers = [[wild, wild, wild], [0, 0, -wild]]
    found = model.fit_predict(np.vstack((table, outliers)))
    np.testing.assert_array_equal(found[:-2], labels)
    assert found[-2:].min() >= 3


def test_a_stuck_sensor_leaves_the_other_rows_alone(model):
    stuck = X.copy()
    stuck[:60, 2] = 0.25
    assert agreement(model.fit_predict(stuck)[60:], LABELS[60:]) == 1


def test_the_iteration_limit_is_not_convergence(model):
    assert model.fit(X).stop_reason_ == "converged"
    model.set_params(inference=sb.Variational(max_iter=3, moves=False))
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model.fit(X)
    assert (model.stop_reason_, model.n_iter_) == ("max_iter", 3)


def test_labels_do_not_permute_with_the_seed(model):
    table, _ = blobs((80, 80, 80, 80), gap=14)
    runs = [model.set_params(random_state=seed).fit_predict(table) for seed in range(3)]
    np.testing.assert_array_equal(runs, [runs[0]] * 3)


def test_threads_change_nothing(model):
    table, _ = blobs((30_000, 20_000, 10_000), d=6, gap=5)
    one, three = (clone(model).set_params(n_jobs=n).fit(table) for n in (1, 3))
    np.testing.assert_array_equal(one.trace_, three.trace_)
    np.testing.assert_array_equal(one.predict_proba(table), three.predict_proba(table))


def test_every_row_gets_a_label_even_without_weight(model):
    weights = np.where(np.arange(len(X)) % 10, 1.0, 0.0)
    assert agreement(model.fit(X, sample_weight=weights).labels_, LABELS) == 1
    np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name_and_prediction_changes_nothing(model, frame):
    a, b, c = X.T
    before = model.fit(frame({"a": a, "b": b, "c": c})).means_.copy()
    reordered = frame({"note": ["x"] * len(X), "c": c, "a": a, "b": b})
    np.testing.assert_array_equal(model.predict(reordered), LABELS)
    assert np.isfinite(model.score_samples(frame({"a": [1e60], "b": [0], "c": [0]}))).all()
    np.testing.assert_array_equal(model.means_, before)
    with pytest.raises(ValueError, match=r"missing: \['b'\]"):
        model.predict(frame({"a": a, "c": c}))


def test_a_saved_model_opens_in_another_process(model, tmp_path):
    model.fit(X).save(tmp_path / "model.npz")
    code = "import stickbreak as sb; print(repr(sb.load('model.npz').score([[1, 2, 3]])))"
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout.strip() == repr(model.score([[1, 2, 3]])), run.stderr
