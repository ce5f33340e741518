"""A few wild targets do not spoil a Gaussian process, and real extremes are kept."""

import numpy as np
import pytest

import stickbreak as sb
from stickbreak.models.regression.outliers import gross_outliers


def wave(n=200):
    rng = np.random.default_rng(0)
    X = np.sort(rng.uniform(0, 10, (n, 1)), axis=0)
    return X, np.sin(X[:, 0]) + 0.1 * rng.normal(size=n)


@pytest.mark.parametrize(
    "spoiled", [{7: 10.0}, {7: 1e9, 90: -300.0, 150: 40.0}, dict.fromkeys(range(50, 54), -9999.0)]
)
def test_wild_targets_are_left_out_and_named(spoiled):
    (X, y), rows = wave(), list(spoiled)
    y[rows] = list(spoiled.values())
    with pytest.warns(UserWarning, match=f"at row {rows[0]}"):
        model = sb.GPRegressor(random_state=0).fit(X, y)
    assert model.outliers_.tolist() == rows
    assert np.abs(model.predict(X) - np.sin(X[:, 0])).max() < 0.15
    assert 0.007 < model.noise_ < 0.014
    assert not len(sb.GPRegressor(noise=0.01).fit(X, y).outliers_)


def test_real_extremes_are_kept():
    (X, y), rng = wave(), np.random.default_rng(1)
    rare = np.isin(np.arange(200), [3, 100, 170])
    peak = 100 * np.exp(-(((X[:, 0] - 5) / 0.05) ** 2))
    assert not len(gross_outliers(np.column_stack((X, rare)), y + 100 * rare))
    assert not len(gross_outliers(X, y + 100 * np.isin(np.arange(200), [80, 81, 82])))
    for target in y + peak, np.exp(3 * X[:, 0]), rng.lognormal(size=200), 5.0 * rare:
        assert not len(gross_outliers(X, target))
