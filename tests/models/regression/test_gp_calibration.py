"""What the default Gaussian processes say of their own doubt holds on new rows."""

import numpy as np
import pandas as pd
import pytest

import stickbreak as sb
from stickbreak.models.regression.repeats import originals


def noise(rng, x):
    return rng.normal(size=len(x))


TARGETS = {
    "noise": (noise, "normal", (-np.inf, np.inf)),
    "line": (lambda r, x: 50 + 2 * x + noise(r, x), "normal", (0, np.inf)),
    "prices": (lambda r, x: np.exp(7 + x + 0.4 * noise(r, x)), "logarithm", (0, np.inf)),
    "counts": (
        lambda r, x: r.poisson(np.exp(x) * r.gamma(4, size=len(x))),
        "binomial",
        (0, np.inf),
    ),
    "fan": (lambda r, x: np.exp(0.7 * x) * noise(r, x), "varies", (-np.inf, np.inf)),
    "tails": (lambda r, x: x + 0.3 * r.standard_t(2.5, len(x)), "Student", (-np.inf, np.inf)),
    "shares": (lambda r, x: 1 / (1 + np.exp(-2 * x - noise(r, x))), "varies", (0, 1)),
}


def fitted(X, y, **settings):
    return sb.GPRegressor(random_state=0, **settings).fit(X, y)


def inside(model, X, y):
    low, high = model.predict_interval(X, 0.9)
    return (low <= y) & (y <= high)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("name", TARGETS)
def test_intervals_hold_in_each_fifth_and_stay_in_range(name, width):
    rng, (make, words, (least, most)) = np.random.default_rng(0), TARGETS[name]
    X = rng.uniform(-2, 2, (3600, width))
    y = make(rng, X[:, 0])
    model, X, y = fitted(X[:600], y[:600]), X[600:], y[600:]
    assert model.likelihood_ == words if words == "normal" else words in model.likelihood_
    means, (low, high) = model.predict(X), model.predict_interval(X, 0.999)
    fifths = inside(model, X, y)[np.argsort(means)].reshape(5, -1).mean(axis=1)
    assert 0.84 <= fifths.min() <= fifths.max() <= (0.97 if name == "counts" else 0.96)  # in steps
    assert least <= low.min() <= high.max() <= most
    assert abs(np.mean(y - means)) < 0.15 * np.std(y - means)  # a mean, and not a median


@pytest.mark.parametrize("name", ["prices", "counts"])
def test_the_density_and_the_draws_agree_with_the_moments(name):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (200, 2))
    model, row = fitted(X, TARGETS[name][0](rng, X[:, 0])), np.zeros((1, 2))
    (mean,), (sd,) = model.predict(row, return_std=True)
    grid = np.arange(name == "prices", 20 * mean, 1.0)
    mass = np.exp(model._predictive(row).log_density(grid))
    assert [mass.sum(), mass @ grid] == pytest.approx([1, mean], rel=0.02)
    draws = model.sample_y(row, 20_000, random_state=0, noise=True)
    assert [draws.mean(), draws.std()] == pytest.approx([mean, sd], rel=0.05)


@pytest.mark.parametrize("width", [1, 3])
def test_few_rows_get_wider_intervals(width):
    rng, shares = np.random.default_rng(0), []
    for _ in range(25):
        X = rng.normal(size=(112, width))
        y = X[:, 0] + 0.5 * rng.normal(size=112)
        shares.append(inside(fitted(X[:12], y[:12]), X[12:], y[12:]).mean())
    assert 0.84 < np.mean(shares) < 0.96


def test_mean_counts_do_not_run_away_where_effects_meet():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y = rng.poisson(np.exp(0.5 * X.sum(axis=1)))
    assert y.mean() < fitted(X, y).predict(np.full((1, 4), 3.0))[0] <= 2 * y.max()


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("kind", ["twice", "resampled", "a few", "nearly"])
def test_repeated_rows_do_not_make_noise_look_like_signal(kind, width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1150, width))
    y = 2 * X[:, 0] + rng.normal(size=1150)
    others = {"resampled": rng.integers(0, 150, 200), "a few": np.arange(160) % 150}
    rows = others.get(kind, np.arange(300) % 150)
    model = fitted(X[rows] + (kind == "nearly") * rng.normal(0, 1e-6, X[rows].shape), y[rows])
    assert np.std(model.predict(X[150:]) - y[150:]) < 1.12
    assert inside(model, X[150:], y[150:]).mean() > 0.85


def near_copies(kind, rng):
    """Three of each of 150 rows, which interact, and 1,000 new rows."""
    X = rng.normal(size=(1150, 4))
    y = 2 * X[:, 0] * X[:, 1] + 2 * X[:, 0] + rng.normal(size=1150)
    rows, jitter = np.arange(450) % 150, rng.normal(size=(450, 5))
    sizes = {
        "jittered": [0.03] * 4 + [0],
        "target too": [0.02] * 5,
        "target only": [0] * 4 + [0.05],
        "one column": [0, 0, 0, 1, 0],
    }[kind]
    both = np.column_stack([X, y])[rows] + sizes * jitter
    return both[:, :4], both[:, 4], X[150:], y[150:]


@pytest.mark.parametrize("kind", ["jittered", "target too", "target only", "one column"])
def test_rows_that_nearly_repeat_count_once(kind):
    X, y, new, truth = near_copies(kind, np.random.default_rng(0))
    model = fitted(X, y)
    assert 285 <= len(model.copies_) <= 310
    assert np.std(model.predict(new) - truth) < 1.3
    assert inside(model, new, truth).mean() > 0.85


@pytest.mark.parametrize("kind", ["jittered", "one column"])
def test_classes_that_nearly_repeat_count_once(kind):
    X, y, _, _ = near_copies(kind, np.random.default_rng(0))
    assert 285 <= len(sb.GPClassifier(random_state=0).fit(X, y > 0).copies_) <= 320


@pytest.mark.parametrize(("jitter", "noise"), [(0.02, 0), (0, 0.1), (0, 1), (0.02, 1)])
def test_replicates_and_smooth_functions_have_no_copies(jitter, noise):
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(80, 3)), (3, 1)) + rng.normal(0, jitter, (240, 3))
    assert not len(fitted(X, 3 * np.sin(X[:, 0]) * X[:, 1] + rng.normal(0, noise, 240)).copies_)


@pytest.mark.parametrize("more", [False, True])
def test_a_target_that_a_category_sets_is_learned(more):
    rng = np.random.default_rng(0)
    codes, prices = np.arange(200) % 20, rng.normal(size=20)
    X = pd.DataFrame({"product": pd.Categorical(codes.astype(str)), "week": more * rng.random(200)})
    np.testing.assert_allclose(fitted(X, prices[codes]).predict(X[:20]), prices, atol=0.05)


def test_forecasts_of_counts_allow_for_a_wandering_level():
    X, shares = pd.DataFrame({"month": pd.date_range("1990", periods=120, freq="MS")}), []
    rng, season = np.random.default_rng(0), 0.5 * np.sin(np.arange(120) * np.pi / 6)
    for _ in range(12):
        y = rng.poisson(np.exp(1.2 + season + np.cumsum(rng.normal(0, 0.06, 120))))
        shares.append(inside(fitted(X[:84], y[:84]), X[84:], y[84:]).mean())
    assert 0.86 < np.mean(shares) < 0.97


def test_close_pairs_of_readings_do_not_hide_a_slow_curve():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(650, 1))
    y = 2 * x[:, 0] + rng.normal(size=650)
    twice = np.arange(300) % 150
    model = fitted(x[twice] + rng.normal(0, 1e-6, (300, 1)), y[twice] + rng.normal(0, 0.01, 300))
    assert np.std(model.predict(x[150:]) - y[150:]) < 1.12


@pytest.mark.parametrize("flips", [0.0, 0.04])
def test_rows_that_meet_in_a_few_categories_are_no_copies(flips):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (600, 4)).astype(float)
    y = (X[:, 0] != X[:, 1]) ^ (rng.random(600) < flips)
    assert len(originals(X, y)) == 600
    X = rng.normal(size=(200, 2))
    assert len(originals(np.tile(X, (3, 1)), np.tile(y[:200], 3))) == 200


@pytest.mark.parametrize("more", [False, True])
def test_a_growing_seasonal_series_is_forecast(more):
    rng, t = np.random.default_rng(0), np.arange(144)
    X = pd.DataFrame({"month": pd.date_range("1990", periods=144, freq="MS")})
    X = X.assign(other=rng.normal(size=144)) if more else X
    seasons = 0.2 * np.sin(2 * np.pi * t / 12) + 0.15 * (t % 12 == 11)
    y = 100 * np.exp(0.008 * t + seasons + np.cumsum(rng.normal(0, 0.005, 144)))
    y *= rng.lognormal(0, 0.02, 144)
    model, naive = fitted(X[:108], y[:108]), np.tile(y[96:108], 3)
    assert np.linalg.norm(model.predict(X[108:]) - y[108:]) < 0.5 * np.linalg.norm(naive - y[108:])
    assert inside(model, X[108:], y[108:]).mean() > 0.8
    widths = np.ptp(model.predict_interval(X[108::12]), axis=0) / model.predict(X[108::12])
    assert widths[2] > 1.3 * widths[0]


def test_noise_by_date_has_no_trend_or_season():
    X = pd.DataFrame({"month": pd.date_range("1990", periods=156, freq="MS")})
    y = np.random.default_rng(0).normal(size=120)
    assert np.abs(fitted(X[:120], y).predict(X[120:])).max() < 0.7


def test_irrelevant_columns_are_dropped():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 30))
    f = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2])
    model = fitted(X[:500], f[:500] + 0.2 * rng.normal(size=500))
    assert np.std(model.predict(X[500:]) - f[500:]) < 0.2
    relevances = model.kernel_.leaves()[0].relevances
    assert relevances[3:].max() < 0.2 * relevances[:2].min()


def test_a_stated_likelihood_is_plain():
    X = np.random.default_rng(0).normal(size=(80, 2))
    model = fitted(X, np.exp(2 * X[:, 0]), likelihood="gaussian")
    assert model.likelihood_ == "normal"
    np.testing.assert_allclose(model.predict_interval(X).mean(axis=0), model.predict(X), atol=1e-9)
    with pytest.raises(ValueError, match="likelihood must be one of"):
        fitted(X, X[:, 0], likelihood="poisson")


@pytest.mark.parametrize("width", [1, 3])
def test_a_target_that_is_nearly_always_zero(width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, width))
    y = (rng.random(2500) < 0.06) * rng.lognormal(5, 1, 2500)
    model = fitted(X[:500], y[:500])
    assert np.sqrt(np.mean((model.predict(X[500:]) - y[500:]) ** 2)) < 1.05 * y[500:].std()
    assert inside(model, X[500:], y[500:]).mean() > 0.85


def test_a_series_that_has_calmed_down_keeps_its_past_and_its_level():
    X = pd.DataFrame({"quarter": pd.date_range("1950", periods=140, freq="QS")})
    f = 9.0 * np.minimum(np.arange(140), 60)
    model = fitted(X[:130], f[:130] + np.random.default_rng(0).normal(size=130))
    assert np.abs(model.predict(X) - f).max() < 15


def test_a_wave_too_fast_for_the_additive_model_gets_no_warp():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1000, (5000, 1))
    assert fitted(x, np.sin(x[:, 0]) + 0.3 * rng.normal(size=5000)).likelihood_ == "normal"
