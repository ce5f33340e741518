"""Warped columns: the density is one in the user's units, and answers stay in the user's range."""

import numpy as np
import pytest
from helpers import agreement, blobs
from hypothesis import given, settings
from hypothesis import strategies as st

import stickbreak as sb
from stickbreak.families.copula import copula_of
from stickbreak.families.margins import Margin
from stickbreak.families.one_hot import exclusive_runs

RNG = np.random.default_rng(0)
COLUMNS = {
    "lognormal": RNG.lognormal(size=800),
    "mirrored": 50 - RNG.exponential(size=800),
    "steep": RNG.lognormal(0, 2, 800),
}


def fit(X, **settings):
    return sb.DirichletProcessMixture(random_state=0, **settings).fit(X)


@pytest.mark.parametrize("name", COLUMNS)
def test_the_density_of_a_warped_column_integrates_to_one(name):
    model = fit(x := COLUMNS[name][:, None])
    assert copula_of(model._predictor.family).warps.columns.tolist() == [0]
    grid = np.median(x) + 1e-3 * np.sinh(np.linspace(-22, 22, 400_001))
    assert np.trapezoid(np.exp(model.score_samples(grid[:, None])), grid) == pytest.approx(1, 0.01)
    assert model.score(x) > fit(x, family=sb.Gaussian()).score(x) - 0.01


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(st.integers(0, 2**32 - 1), st.floats(0.3, 2), st.floats(-1e3, 1e3), st.booleans())
def test_a_warp_rises(seed, skew, shift, flattened):
    x = shift + np.random.default_rng(seed).lognormal(0, skew, 300).round(2)
    knots = Margin(x, np.ones(len(x)), len(x), x.min(), x.max()).knots(flattened)
    assert knots is None or (np.diff(knots) > 0).all()


def test_two_humps_are_not_warped_into_one():
    x = np.r_[RNG.normal(0, 1, 900), RNG.normal(7, 1, 100)]
    assert Margin(x, np.ones(len(x)), len(x), x.min(), x.max()).knots(False) is None


def test_answers_keep_the_range_the_spike_and_whole_numbers():
    rng = np.random.default_rng(1)
    z = rng.normal(size=(1500, 3)) + rng.normal(size=(1500, 1))
    X = np.c_[np.exp(z[:, 0]), np.expm1(z[:, 1]).clip(0), rng.poisson(np.exp(z[:, 2] / 2 + 2))]
    model = fit(X)
    drawn = model.sample(5000)[0]
    assert drawn.min() >= 0
    assert (drawn[:, 2] == drawn[:, 2].round()).all()
    assert (drawn[:, 1] == 0).mean() == pytest.approx((X[:, 1] == 0).mean(), abs=0.07)
    np.testing.assert_allclose(model.weights_ @ model.means_, X.mean(axis=0), rtol=0.1)
    for j in range(3):
        low, high = model.conditional(X[:400], j).interval(0.9)
        assert low.min() >= 0
        assert 0.85 < ((low <= X[:400, j]) & (X[:400, j] <= high)).mean() < 0.99
    assert model.impute(np.where(rng.random(X.shape) < 0.2, np.nan, X)).min() >= 0


def test_a_shared_column_still_counts_in_the_density():
    X = np.c_[blobs()[0], np.random.default_rng(0).normal(5, 2, (300, 2))]
    model = fit(X)
    assert 4 in copula_of(model._predictor.family).others
    rows = np.c_[X[[0, 0], :4], [5, 9]]
    assert -np.diff(model.score_samples(rows)) == pytest.approx(2, abs=0.5)


def test_a_sampler_takes_the_same_warps():
    X, labels = blobs((100, 100), d=2, gap=7)
    model = fit(X := np.c_[X, np.exp(2 * RNG.normal(size=200))], inference=sb.Gibbs(100, 100, 2))
    assert 2 in copula_of(model._predictor.family).warps.columns
    assert agreement(model.labels_, labels) > 0.95


def test_flags_that_spell_a_category_are_one_column():
    rng = np.random.default_rng(0)
    flags = np.c_[np.eye(4)[rng.integers(4, size=600)], rng.random((600, 2)) < 0.5]
    assert exclusive_runs(flags, np.ones(600)) == [[0, 1, 2, 3]]
    model = fit(flags)
    assert model.n_clusters_ == 1
    assert model.sample(500)[0][:, :4].sum(axis=1).max() == 1
    every = np.array([[*hot, a, b] for hot in np.eye(5)[:, :4] for a in (0, 1) for b in (0, 1)])
    assert np.exp(model.score_samples(every)).sum() == pytest.approx(1)
    np.testing.assert_array_equal(model.conditional(flags, 1).best(), flags[:, 1])
