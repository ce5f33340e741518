"""The estimator's surface."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import agreement, blobs, rises
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import parametrize_with_checks

import stickbreak as sb

X, LABELS = blobs()


@parametrize_with_checks(
    [
        sb.DirichletProcessMixture(),
        sb.PitmanYorMixture(),
        sb.MixtureOfFiniteMixtures(),
        sb.FiniteMixture(),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_parameters_are_in_the_units_of_the_data():
    mixing = np.array([[3.0, 0, 0], [1, 0.5, 0], [0, 40, 20]])
    table, labels = blobs((3000, 2000))
    model = sb.DirichletProcessMixture(random_state=0).fit(table @ mixing.T + 100)
    np.testing.assert_allclose(model.weights_, [0.6, 0.4], atol=1e-3)
    for k in range(2):
        rows = table[labels == k] @ mixing.T + 100
        np.testing.assert_allclose(model.means_[k], rows.mean(axis=0), rtol=1e-3)
        np.testing.assert_allclose(model.covariances_[k], mixing @ mixing.T, rtol=0.1, atol=8)


def test_samples_look_like_the_data():
    model = sb.DirichletProcessMixture(random_state=0).fit(X)
    rows, labels = model.sample(5000)
    assert agreement(model.predict(rows[labels >= 0]), labels[labels >= 0]) > 0.99
    np.testing.assert_allclose(np.bincount(labels[labels >= 0]) / 5000, model.weights_, atol=0.03)


def test_a_weight_is_a_repeat_and_a_power_is_a_weight():
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    model = sb.DirichletProcessMixture(family=sb.Gaussian(rounding=0), power=0.5, random_state=0)
    repeated = model.fit(X.repeat(weights, axis=0)).score_samples(X)
    halved = model.set_params(power=1).fit(X, sample_weight=weights / 2).score_samples(X)
    np.testing.assert_allclose(repeated, halved, atol=1e-6)


def test_weights_steer_the_sample_of_a_large_table():
    table, labels = blobs((20_000, 20_000, 20_000))
    model = sb.DirichletProcessMixture(random_state=0)
    model.fit(table, sample_weight=np.array([0.0, 1, 3])[labels])
    np.testing.assert_allclose(model.weights_, [0.75, 0.25], atol=1e-3)


def test_concentration_is_learned_unless_given():
    few, many = (blobs([40] * k, d=2, gap=12)[0] for k in (2, 25))
    model = sb.DirichletProcessMixture(random_state=0)
    assert 3 * model.fit(few).concentration_ < model.fit(many).concentration_
    assert model.set_params(concentration=2.5).fit(few).concentration_ == 2.5


def test_fit_holds_no_array_of_rows_by_components():
    table, _ = blobs([10_000] * 40, d=2, gap=12)
    model = sb.DirichletProcessMixture(random_state=0, n_jobs=1).fit(table[:500])
    tracemalloc.start()
    model.fit(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.n_clusters_ == 40
    assert peak < len(table) * 40 * 8 / 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"power": 2}, "at most 1"),
        ({"power": "some"}, "power"),
        ({"concentration": 0}, "concentration"),
        ({"family": "poisson"}, "family"),
        ({"inference": "magic"}, "inference"),
        ({"inference": sb.Variational(max_iter=0)}, "max_iter"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        sb.DirichletProcessMixture(**settings).fit(X)


@pytest.mark.parametrize(
    ("cell", "cause"), [(1e200, "'b' at row 7"), (np.inf, "'b' at row 7 is inf")]
)
def test_bad_cells_are_located(cell, cause):
    frame = pd.DataFrame(X.copy(), columns=list("abc"))
    frame.loc[7, "b"] = cell
    with pytest.raises(ValueError, match=cause):
        sb.DirichletProcessMixture().fit(frame)


def test_a_refused_refit_leaves_the_model_as_it_was():
    model = sb.DirichletProcessMixture(random_state=0).fit(X)
    with pytest.raises(ValueError, match="inf"):
        model.fit(np.full((5, 7), np.inf))
    np.testing.assert_array_equal(model.predict(X), LABELS)


@pytest.mark.parametrize("scale", [1e-4, 1e5])
def test_shares_and_survey_weights_work_at_the_defaults(scale):
    weights = scale * np.random.default_rng(0).uniform(0.5, 2, len(X))
    model = sb.DirichletProcessMixture(random_state=0).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(model.labels_, LABELS)


def test_em_reaches_the_likelihood_and_bic_of_scikit_learn():
    table = blobs((200, 150, 100), gap=4)[0]
    model = sb.FiniteMixture(range(1, 6), random_state=0).fit(table)
    rival = GaussianMixture(3, tol=1e-8, max_iter=1000, n_init=3, random_state=0).fit(table)
    assert list(model.bic_) == [1, 2, 3, 4, 5]
    assert model.n_clusters_ == min(model.bic_, key=model.bic_.get) == 3
    assert model.bic_[3] == pytest.approx(rival.bic(table), abs=0.05)
    assert model.trace_[-1] == pytest.approx(len(table) * rival.score(table), abs=0.05)
    assert rises(model.trace_)


@pytest.mark.parametrize("engine", ["em", "variational", sb.Gibbs(200, 50)])
def test_a_finite_mixture_keeps_to_its_count(engine):
    model = sb.FiniteMixture(2, inference=engine, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert model.fit(X).n_clusters_ == 2
        assert model.set_params(n_components=None).fit(X).n_clusters_ == 3


def test_the_discount_is_learned_from_the_sizes():
    even, steep = [60] * 16, [600 // k**2 + 3 for k in range(1, 31)]
    model = sb.PitmanYorMixture(power=1, inference=sb.Variational(init_clusters=80), random_state=0)
    low, high = (model.fit(blobs(sizes, d=2, gap=30)[0]).discount_ for sizes in (even, steep))
    assert 2 * low < high
    assert rises(model.trace_)
