"""The ways in which regressors and classifiers fail their users."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.utils.estimator_checks import check_estimator

import stickbreak as sb
from stickbreak.kernels import Linear, Matern, Periodic, SquaredExponential, Start

MODELS = {
    "gp_regressor": sb.GPRegressor(),
    "gp_classifier": sb.GPClassifier(),
    "linear_regression": sb.BayesianLinearRegression(),
    "probit_regression": sb.BayesianProbitRegression(inference=sb.Gibbs(1000, 100, 2)),
    "logistic_regression": sb.BayesianLogisticRegression(),
}
STEPS = np.arange(40)
X = np.column_stack([np.sin(STEPS), np.cos(1.7 * STEPS)])
Y = X[:, 0] + 0.5 * X[:, 1] + 0.3 * np.sin(STEPS**2)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": list("uvwu") * 10})


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param]).set_params(random_state=0)


def fit(model, X, y=Y):
    return clone(model).fit(X, y > 0 if is_classifier(model) else y)


def answers(model, X):
    return model.predict_proba(X) if is_classifier(model) else np.array(model.predict(X, True)).T


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        sb.GPRegressor(max_iter=5),
        sb.GPClassifier(max_iter=1),
        sb.BayesianLinearRegression(),
        sb.BayesianProbitRegression(inference=sb.Gibbs(7, 20, 1)),
        sb.BayesianLogisticRegression(),
        sb.HierarchicalNormal(n_draws=6, n_warmup=2, n_chains=1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learn_checks(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


def test_units_change_nothing(model):
    moved = X * [1e-7, 3600] + [1e-3, 1.7e9]
    scale = 1 if is_classifier(model) else 1e6
    found = answers(fit(model, moved, Y * scale), moved) / scale
    np.testing.assert_allclose(found, answers(fit(model, X), X), atol=0.03 if scale == 1 else 1e-4)


def test_degenerate_data_give_a_usable_model(model):
    rng = np.random.default_rng(0)
    extra = np.column_stack([X, X[:, 0], np.full(40, 7.0)])
    assert fit(model, extra).set_aside_ == {3: "constant"}
    for rows in extra, np.hstack([X, rng.normal(size=(40, 50))]), X.round():
        found = fit(model, rows)
        assert found.score(rows, Y > 0 if is_classifier(model) else Y) > 0.6
        low, high = found.predict_interval(np.vstack([rows, 1e6 * rows]))
        assert np.isfinite(low).all()
        assert (low <= high).all()


def test_columns_go_by_name_and_new_categories_and_gaps_are_taken(model):
    fitted = fit(model, FRAME)
    assert fitted.features_ == ["a", "b", "kind = u", "kind = v", "kind = w"]
    shuffled = pl.from_pandas(FRAME[["kind", "b", "a"]].assign(more=1))
    np.testing.assert_array_equal(answers(fitted, shuffled), answers(fitted, FRAME))
    assert np.isfinite(answers(fitted, FRAME.assign(kind="new", b=np.nan))).all()
    with pytest.raises(ValueError, match=r"missing: \['b'\]"):
        fitted.predict(FRAME.drop(columns="b"))
    with pytest.raises(ValueError, match=r"'a' at row \d+ is inf"):
        fitted.predict(FRAME.assign(a=np.inf))


@pytest.mark.parametrize("solver", ["cholesky", "state-space", "vecchia"])
def test_a_fast_wave_is_found_and_intervals_hold(solver):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 300, (1000, 1))
    y = 50 + np.sin(x[:, 0]) + 0.2 * rng.normal(size=1000)
    model = sb.GPRegressor(solver=solver, random_state=0).fit(x[:700], y[:700])
    assert model.solver_ == solver
    assert model.noise_ == pytest.approx(0.04, rel=0.25)
    low, high = model.predict_interval(x[700:], 0.9)
    assert np.mean((low < y[700:]) & (y[700:] < high)) == pytest.approx(0.9, abs=0.05)
    draws, (mean, sd) = model.sample_y(x[:8], 4000, 0), model.predict(x[:8], True, noise=False)
    np.testing.assert_allclose([draws.mean(axis=1), draws.std(axis=1)], [mean, sd], atol=0.02)


def test_given_values_stay_and_a_period_is_found():
    x = np.linspace(1990, 2000, 120)[:, None]
    y = np.sin(2 * np.pi * x[:, 0] / 0.8) + 0.3 * x[:, 0] + 0.05 * np.sin(np.arange(120) ** 2)
    kernel = Periodic(length_scale=1.5) + Linear() + SquaredExponential(50.0, Start(0.1))
    periodic, _, smooth, noise = sb.GPRegressor(kernel, noise=0.01).fit(x, y).kernel_.leaves()
    assert periodic.period == pytest.approx(0.8, rel=2e-3)
    assert [periodic.length_scale, smooth.length_scale] == pytest.approx([1.5, 50])
    assert noise.variance == pytest.approx(0.01)


@pytest.mark.parametrize("width", [1, 2])
def test_repeated_rows_without_noise_and_a_constant_target(width):
    rows = np.tile(X[:20, :width], (2, 1))
    for y in np.sin(3 * rows[:, 0]), np.full(40, 3.0):
        mean, sd = sb.GPRegressor(random_state=0).fit(rows, y).predict(rows, return_std=True)
        np.testing.assert_allclose(mean, y, atol=1e-3)
        assert ((sd > 0) & (sd < 1e-2)).all()


def test_zero_noise_interpolates():
    model = sb.GPRegressor(noise=0, random_state=0).fit(X, Y)
    np.testing.assert_allclose(model.predict(X, return_std=True), [Y, 0 * Y], atol=1e-5)


def test_dates_gain_their_cycles():
    days = pl.date_range(datetime.date(2020, 1, 1), datetime.date(2020, 4, 1), eager=True)
    frame, y = pl.DataFrame({"day": days}), np.sin(2 * np.pi * np.arange(len(days)) / 7)
    model = sb.BayesianLinearRegression().fit(frame[:60], y[:60])
    assert model.features_ == ["day (days)", "day (sin of week)", "day (cos of week)"]
    np.testing.assert_allclose(model.predict(frame.to_pandas()), y, atol=1e-3)


@pytest.mark.parametrize("inference", ["ep", "laplace", "variational", "sampler"])
@pytest.mark.parametrize("link", ["probit", "logit"])
def test_separable_classes_stay_finite(link, inference):
    kind = sb.BayesianProbitRegression if link == "probit" else sb.BayesianLogisticRegression
    models = [kind(inference=kind._sampler[0], random_state=0)]
    if inference != "sampler":
        models = [kind(inference=inference), sb.GPClassifier(inference=inference, link=link)]
    for model in models:
        assert model.fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.95
        assert model.stop_reason_ == "converged"
        np.testing.assert_allclose(model.predict_proba(1e9 * X).sum(axis=1), 1)


def test_laplace_agrees_with_scikit_learn():
    ours = fit(
        sb.GPClassifier(SquaredExponential(1.5, 400.0), inference="laplace", link="logit"), X
    )
    theirs = fit(GaussianProcessClassifier(400 * RBF(1.5), optimizer=None), X)
    assert ours.log_evidence_ == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-4)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)


def test_inducing_rows_are_near_the_exact_classifier(monkeypatch):
    model = sb.GPClassifier(Matern(1.5, 4.0), random_state=0)
    exact = fit(model, X)
    assert exact.sample_y(X[:5], 4000, 0).mean(axis=2) == pytest.approx(
        exact.predict_proba(X[:5]), abs=0.02
    )
    monkeypatch.setattr("stickbreak.models.regression.heuristics.CLASSIFIER_DENSE_ROWS", 30)
    monkeypatch.setattr("stickbreak.models.regression.heuristics.INDUCING_ROWS", 25)
    near = fit(model, X)
    assert near.solver_ == "inducing-points"
    np.testing.assert_allclose(near.predict_proba(X), exact.predict_proba(X), atol=0.02)


def test_the_iteration_limit_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        assert sb.GPRegressor(max_iter=1).fit(X, Y).stop_reason_ == "max_iter"


@pytest.mark.parametrize(
    ("model", "n", "classes", "message"),
    [
        (sb.GPRegressor(solver="state-space"), 40, 2, "one Matern kernel on one column"),
        (sb.GPRegressor(solver="cholesky"), 20_001, 2, "up to 20,000 rows"),
        (sb.GPRegressor("rbf"), 40, 2, "stickbreak.kernels"),
        (sb.GPClassifier(), 50_001, 2, "up to 50,000 rows"),
        (sb.GPClassifier(), 400, 51, "limit is 50"),
        (sb.GPClassifier(inference="gibbs"), 40, 2, "inference must be"),
        (sb.BayesianProbitRegression(inference="ep"), 40, 3, "Only binary"),
        (sb.BayesianLogisticRegression(inference="gibbs"), 40, 2, "inference must be"),
    ],
)
def test_what_cannot_work_is_refused(model, n, classes, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.resize(X, (n, 2)), np.arange(n) % classes)


@pytest.mark.parametrize("estimator", [sb.GPRegressor, sb.GPClassifier])
def test_very_wide_rows_need_a_shared_length_scale(estimator):
    X, y = np.random.default_rng(0).normal(size=(12, 2001)), np.arange(12) % 2
    with pytest.raises(ValueError, match="up to 2,000 columns"):
        estimator().fit(X, y)
    model = estimator(sb.kernels.Matern("shared")).fit(X, y)
    with pytest.raises(ValueError, match="lower n_samples"):
        model.sample_y(X, 10**9)


def test_blocks_of_rows_change_nothing(monkeypatch):
    whole = answers(fit(sb.BayesianLinearRegression(), FRAME), FRAME)
    monkeypatch.setattr("stickbreak.models.regression.base._BLOCK_ROWS", 7)
    np.testing.assert_allclose(
        answers(model := fit(sb.BayesianLinearRegression(), FRAME), FRAME), whole
    )
    with pytest.raises(ValueError, match="'a' at row 30 is inf"):
        model.predict(FRAME.assign(a=np.where(STEPS == 30, np.inf, 0)))
