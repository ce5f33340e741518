"""The effects and scores in the report of a regression."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import stickbreak as sb
from stickbreak.reports.regression import Regression
from stickbreak.reports.scores import Scores


def test_an_effect_follows_the_rows_when_columns_go_together():
    rng = np.random.default_rng(0)
    weight, grade = rng.lognormal(-0.4, 0.55, 500), rng.integers(0, 3, 500)
    sides = {side: np.cbrt(weight) * rng.lognormal(0, 0.01, 500) for side in ("length", "width")}
    X = pl.DataFrame({"weight": weight, **sides, "grade": np.array(list("bca"))[grade]})
    price = 4000 * weight**0.5 * sides["length"] ** 3 * rng.lognormal(0.1 * (grade - 1), 0.05)
    model = sb.GPRegressor(random_state=0).fit(X, y := pl.Series("price", price))
    first, second = Regression(model, X, y, "", {}, 0.9).curves()
    assert (first.values.name, first.twins) == ("weight", ["length", "width"])
    at_two = np.interp(2, first.values, first.middle[:, 0])
    assert at_two == pytest.approx(4000 * 2**1.5, rel=0.1)
    assert second.values.to_list() == ["b", "c", "a"]


def test_the_effect_of_a_line_is_its_slope_and_band():
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"a": (a := rng.normal(size=300)), "b": a + rng.normal(size=300)})
    model = sb.BayesianLinearRegression().fit(X, y := 3 * X["a"] - X["b"] + rng.normal(size=300))
    (curve,) = Regression(model, X, y, "", {}, 0.9).curves(["b"])
    slopes = np.diff(curve.middle[:, 0]) / np.diff(curve.values)
    np.testing.assert_allclose(slopes, model.coef_[1])
    low, high = model.predict_interval(X.mean().with_columns(b=curve.values[-1]), noise=False)
    assert np.ptp(curve.band[:, -1]) == pytest.approx(high[0] - low[0], rel=0.3)


@pytest.mark.parametrize("count", [2, 3])
def test_scores_of_classes_agree_with_scikit_learn(count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = np.digitize(X[:, 0] + rng.normal(size=200), [1, 1.6][: count - 1])
    model = sb.GPClassifier(random_state=0).fit(X[:100], y[:100])
    found, y = Scores(model, X[100:], pl.Series(y[100:]), 0.9).figures, y[100:]
    chances = model.predict_proba(X[100:])
    area = metrics.roc_auc_score(y, chances if count > 2 else chances[:, 1], multi_class="ovr")
    assert [found["auc"], found["log_loss"]] == pytest.approx([area, metrics.log_loss(y, chances)])
    assert found["confusion"] == metrics.confusion_matrix(y, chances.argmax(axis=1)).tolist()
    likeliest = y[np.argsort(-chances[:, 1])[:10]]
    assert found["lift"][1] == pytest.approx(np.mean(likeliest == 1) / np.mean(y == 1))
