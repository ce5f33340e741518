import numpy as np
import pandas as pd
import pytest
from scipy import signal
from series_helpers import hamming, planted, switching

import stickbreak as sb
from stickbreak.models.sequences import heuristics, streaming

T = np.arange(600.0)


def noise(n=600, seed=0):
    return np.random.default_rng(seed).normal(size=n)


def autoregression(*weights, n=600, seed=0):
    return signal.lfilter([1], [1, *-np.array(weights)], noise(n, seed))


def waveforms(states=(0, 1, 0, 2), rows=500, seed=0):
    """Cycles of uneven length and one size, whose shape tells the state."""
    labels = np.repeat(states, rows)
    phase = np.cumsum(0.25 * np.exp(0.02 * autoregression(0.99, n=len(labels), seed=seed)))
    shapes = np.array([np.sin(phase), signal.sawtooth(phase) * 1.2, np.sign(np.sin(phase)) * 0.7])
    return shapes[labels, np.arange(len(labels))] + 0.1 * noise(len(labels), seed + 1), labels


def fitted(X, kind="auto", **given):
    return sb.Segmenter(kind, random_state=0).fit(X, **given)


STEADY = {
    "noise": noise(),
    "counts": np.random.default_rng(0).poisson(0.5, 600),
    "rare flags": np.random.default_rng(0).random(600) < 0.05,
    "autoregression": autoregression(0.95),
    "ringing": autoregression(1.6, -0.9),
    "random walk": noise().cumsum(),
    "trend": T / 60 + noise(),
    "growth": np.exp(T / 200 + 0.03 * noise()),
    "season": T / 40 + 2 * np.sin(T * np.pi / 6) + 0.5 * noise(),
    "pure wave": np.sin(T / 7),
    "skew": np.exp(noise()),
    "spikes": noise() + 15 * (T % 97 == 13) - 30 * np.isin(T, [200, 201]),
}


@pytest.mark.parametrize("name", STEADY)
def test_steady_behaviour_is_one_segment(name):
    model = fitted(
        STEADY[name],
        "auto" if name in ("counts", "autoregression", "trend", "ringing") else "change-points",
    )
    assert (model.n_states_, len(model.change_points_)) == (1, 0)


@pytest.mark.parametrize("name", ["noise", "counts", "ringing", "trend", "season"])
def test_windows_find_nothing_in_steady_behaviour(name):
    assert fitted(STEADY[name], "windows").n_states_ == 1


CHANGING = {
    "level": noise() + 1.5 * (T >= 350),
    "slope": np.abs(T - 350) / 15 + noise(),
    "spread": noise() * np.where(T < 350, 1, 3),
    "level under a season": 3 * np.sin(T * np.pi / 6) + noise() + 2 * (T >= 350),
    "size of a season": np.where(T < 350, 1, 4) * np.sin(T * np.pi / 6) + noise(),
    "autoregression": np.where(T < 350, 0.44 * autoregression(0.9), noise(seed=1)),
    "level with spikes": noise() + 3 * (T >= 350) + 20 * (T % 83 == 7),
    "level with gaps": np.where(noise(seed=1) > 0.5, np.nan, noise() + 3 * (T >= 350)),
}


@pytest.mark.parametrize("name", CHANGING)
def test_a_change_has_a_probability_and_an_interval(name):
    model = fitted(CHANGING[name], "change-points")
    ((row, probability, earliest, latest),) = zip(*model.changes_.values(), strict=True)
    assert probability > 0.9
    assert 320 < earliest <= row <= latest < 380
    assert earliest - 3 <= 350 <= latest + 3
    assert model.change_probabilities_[earliest : latest + 1].sum() >= 0.9 * probability - 1e-3


@pytest.mark.parametrize("seed", [11, 17])
def test_a_cycle_of_no_whole_length_is_one_season(seed):
    model = fitted(np.sin(np.arange(3000) / 9) + 0.2 * noise(3000, seed), "change-points")
    assert (model.model_.periods, model.n_states_) == ([56.55], 1)


def test_like_waveforms_are_parted_beside_unlike_ones():
    phase, labels = np.cumsum(0.25 + 0.02 * noise(4000)), np.repeat([0, 1, 2], [2000, 1000, 1000])
    shapes = [signal.sawtooth(phase), np.sin(phase), np.sin(phase) + 0.1 * np.sin(2 * phase)]
    y = np.choose(labels, shapes) + 0.1 * noise(4000, 1)
    assert hamming(labels, fitted(y, "windows").labels_) < 0.03


def test_a_bend_in_a_smooth_line_is_a_change():
    y = T[:200] + 5 * (T[:200] - 100).clip(0) + 0.3 * noise(200)
    assert fitted(y, "change-points").change_points_.tolist() in ([99], [100], [101])


def test_intervals_cover():
    found = [
        fitted(noise(120, seed) + 1.6 * (T[:120] >= 70), "change-points").changes_
        for seed in range(40)
    ]
    covered = [
        own["earliest"][0] <= 70 <= own["latest"][0] for own in found if len(own["row"]) == 1
    ]
    assert len(covered) >= 35
    assert np.mean(covered) >= 0.8


LEVELS = np.repeat([0, 1, 0, 2], 150)
CASES = {
    "states": planted(),
    "change-points": (np.array([0.0, 4, 0, 9])[np.repeat(range(4), 150)] + noise(), LEVELS),
    "windows": waveforms(),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    X, labels = CASES[request.param]
    return request.param, X, labels, fitted(X)


def test_the_kind_suits_the_series_and_like_segments_share_a_state(case):
    kind, X, labels, model = case
    assert (model.kind_, model.n_states_) == (kind, 3)
    assert hamming(labels, model.labels_) < 0.02
    assert (np.diff(model.weights_) <= 0).all()
    np.testing.assert_array_equal(np.flatnonzero(np.diff(model.labels_)) + 1, model.change_points_)
    own = np.reshape(X, (len(X), -1))[model.labels_ == 1]
    np.testing.assert_allclose([model.means_[1], model.spreads_[1]], [own.mean(0), own.std(0)])
    assert model.change_probabilities_.sum() == pytest.approx(len(model.change_points_), rel=0.25)


def test_new_rows_get_the_known_states_from_a_file_too(case, tmp_path):
    kind, X, labels, model = case
    new, truth = {
        "states": planted(seed=1),
        "change-points": (np.repeat([9.0, 0, 4], 100) + noise(300, 1), np.repeat([2, 0, 1], 100)),
        "windows": waveforms((2, 1, 0), 400, seed=5),
    }[kind]
    names = [np.bincount(model.labels_[labels == k]).argmax() for k in range(3)]
    assert (model.predict(new) == np.take(names, truth)).mean() > 0.96
    (finer := model.cut(5)).save(tmp_path / "model")
    loaded = sb.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(new), finer.predict(new))
    np.testing.assert_array_equal(loaded.labels_, finer.labels_)
    np.testing.assert_equal(loaded.forecast(X, 3), finer.forecast(X, 3))
    assert bool(loaded._rows_held) == (kind == "windows")


def test_levels_are_nested_and_exact(case):
    _, X, _, model = case
    assert model.n_states_ in model.levels_
    coarser = model.cut(1)
    for count in 2, 3, 4, 9, 40:
        finer = model.cut(count)
        assert len(set(finer.labels_)) == finer.n_states_ == count
        assert len(set(zip(finer.labels_, coarser.labels_, strict=True))) == count
        coarser = finer
    np.testing.assert_array_equal(model.cut(7).cut(3).labels_, model.labels_)
    opened = model.split(0)
    assert len(set(opened.labels_[model.labels_ == 0])) == opened.n_states_ - 2 > 1
    assert (opened.predict(X) == opened.labels_).mean() > 0.9
    with pytest.raises(ValueError, match="can be cut into up to"):
        model.cut(10_000)


def test_true_states_are_stable(case):
    _, X, _, model = case
    found = model.stability(X, 2)
    assert found.counts == {3: 1.0}
    assert found.clusters.min() > 0.9


def test_the_next_level_has_the_next_best_change():
    model = fitted(noise() + 5 * (T >= 200) + 0.35 * (T >= 420), "change-points")
    assert model.change_points_.tolist() == [200]
    assert abs(model.cut(3).change_points_[1] - 420) < 60


def test_states_that_differ_in_their_dynamics_get_a_lag():
    X, labels, _ = switching()
    model = fitted(X, lengths=[300, 200, 250])
    assert (model.kind_, model.model_.order) == ("states", 1)
    assert hamming(labels, model.labels_) < 0.05


def test_overlapping_states_and_ones_that_take_regular_turns():
    labels = np.cumsum(np.random.default_rng(1).random(600) < 0.1) % 2
    assert hamming(labels, fitted(2.5 * labels + noise()).labels_) < 0.08
    turns = np.arange(600) // 30 % 2
    assert hamming(turns, fitted(5.0 * turns + noise()).labels_) < 0.01


def test_sequences_are_cut_apart_and_share_states():
    y = noise() + 5 * np.isin(T // 100, [1, 2, 5])
    model = fitted(y, "change-points", lengths=[200, 1, 199, 200])
    assert model.change_points_.tolist() == [100, 300, 500]
    assert model.segments_["sequence"].tolist() == [0, 0, 1, 2, 2, 3, 3]
    assert model.n_states_ == 2


def test_uneven_dates_keep_a_trend_whole_and_date_the_change():
    days = np.sort(np.random.default_rng(0).choice(np.r_[:400, 800:1200], 400, replace=False))
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    y = days / 30 + noise(400)
    assert (
        fitted(y, "change-points").n_states_ > 1 == fitted(y, "change-points", times=days).n_states_
    )
    model = fitted(pd.Series(y + 8 * (np.arange(400) >= 90), dates, name="y"), "change-points")
    assert model.changes_["time"].tolist() == [dates[90].to_datetime64().tolist()]
    assert (
        model.changes_["earliest_time"] <= model.changes_["time"] <= model.changes_["latest_time"]
    )


def test_long_series_are_cut_to_the_row():
    y = noise(30_000)
    y[12_345:] += 6
    y[20_000:20_040] += 9
    assert fitted(y, "change-points").change_points_.tolist() == [12_345, 20_000, 20_040]


def test_a_stored_series_is_sampled_and_labelled_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(heuristics, "MOST_HELD", 10_000)
    monkeypatch.setattr(streaming, "_BLOCK_NUMBERS", 1)
    labels = np.repeat([0, 1, 0, 2, 0], [15_000, 10_000, 16_000, 300, 18_700])
    frame = pd.DataFrame({"y": noise(60_000) + 7 * labels})
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=7000)
    model = fitted(tmp_path / "rows.parquet", "change-points", lengths=[30_000, 30_000])
    np.testing.assert_array_equal(model.labels_, labels)
    assert model.changes_["probability"].min() > 0.99


def test_forecasts_follow_a_growing_season_and_cover():
    errors, covered = [], []
    for seed in range(8):
        y = np.exp(T[:168] / 100 + 0.2 * np.sin(T[:168] * np.pi / 6) + 0.03 * noise(168, seed))
        found = fitted(y[:144], "change-points").forecast(y[:144], 24)
        errors.append(np.abs(found.mean[:, 0] / y[144:] - 1).mean())
        covered.append((found.low[:, 0] <= y[144:]) & (y[144:] <= found.high[:, 0]))
    assert np.mean(errors) < 0.035
    assert 0.8 < np.mean(covered) < 0.98


def test_the_forecast_of_a_random_walk_widens():
    y = noise().cumsum()
    found = fitted(y, "change-points").forecast(y, 25)
    np.testing.assert_allclose((found.high - found.low)[[0, -1], 0] / 3.29, [1, 5], rtol=0.2)


@pytest.mark.parametrize("kind", ["states", "change-points", "windows"])
@pytest.mark.parametrize("X", [np.ones(30), noise(1), noise(2), noise(9), noise(60).reshape(3, 20)])
def test_degenerate_series_give_a_usable_model(kind, X):
    model = fitted(X, kind)
    assert len(model.labels_) == len(model.predict(X)) == len(X)
    assert np.isfinite(model.forecast(X, 2).mean).all()


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        ("waves", {}, "kind must be"),
        ("auto", {"times": T[::-1]}, "goes back at row 1"),
        ("auto", {"times": T[1:]}, "one for each row"),
        ("auto", {"times": np.where(T == 7, np.nan, T)}, "no value at row 7"),
        ("auto", {"lengths": [5, 5]}, "add up to 10"),
        ("auto", {"y": [300, 300]}, "lengths="),
    ],
)
def test_bad_input_is_named(kind, given, message):
    with pytest.raises(ValueError, match=message):
        fitted(noise(), kind, **given)


def test_categories_go_to_states_unless_the_numbers_need_another_kind():
    frame = pd.DataFrame({"y": noise(), "mode": np.array(list("abc"))[LEVELS]})
    assert hamming(LEVELS, fitted(frame).labels_) == 0
    with pytest.raises(ValueError, match="needs a column of numbers"):
        fitted(frame[["mode"]], "windows")
    model = fitted(frame.assign(y=STEADY["season"], mode=np.resize(list("abcde"), 600)))
    assert (model.n_states_, list(model.set_aside_)) == (1, ["mode"])


@pytest.mark.parametrize(("after", "changes"), [(-0.5, 1), (0.8, 0)])
def test_a_change_in_correlation_alone_is_found(after, changes, tmp_path):
    X, rho = np.random.default_rng(0).normal(size=(600, 3)), np.repeat([0.8, after], 300)
    X[:, 2] = rho * X[:, 0] + np.sqrt(1 - rho**2) * X[:, 2]
    model = fitted(X)
    np.testing.assert_allclose(model.change_points_, [300] * changes, atol=15)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(sb.load(tmp_path / "model").predict(X), model.labels_)
