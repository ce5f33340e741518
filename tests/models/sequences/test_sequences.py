import numpy as np
import pandas as pd
import pytest
from helpers import agreement, rises
from scipy import signal, sparse
from series_helpers import hamming, planted, switching
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import stickbreak as sb
from stickbreak.models.sequences import series

pytestmark = pytest.mark.filterwarnings("ignore:the chains disagree")

X, LABELS = planted()
SHORT = sb.Gibbs(20, 10, 2, split_merge=1.0)
MODELS = {
    "variational": sb.HDPHMM(random_state=0),
    "gibbs": sb.HDPHMM(inference=SHORT, random_state=0),
    "beta process": sb.BetaProcessHMM(inference=SHORT, random_state=0),
}
each_model = pytest.mark.parametrize("blank", MODELS.values(), ids=MODELS)


def fitted(data, lengths=None, blank=MODELS["variational"], **parameters):
    return clone(blank).set_params(**parameters).fit(data, lengths=lengths)


@pytest.fixture(scope="module")
def model():
    return fitted(X, [500, 1, 399])


@pytest.mark.parametrize("first", [1, 50])
def test_eight_states_from_any_start(first):
    data, labels = planted(2500, 8)
    model = fitted(data, inference=sb.Variational(init_clusters=first))
    assert (model.n_states_, model.power_, model.stop_reason_) == (8, 1.0, "converged")
    assert hamming(labels, model.labels_) < 0.01


def test_results_fit_together(model):
    assert (np.diff(model.weights_) <= 0).all()
    np.testing.assert_array_equal(model.predict(X, [500, 1, 399]), model.labels_)
    runs = model.segments_
    np.testing.assert_array_equal(runs["state"].repeat(runs["stop"] - runs["start"]), model.labels_)
    assert set(model.change_points_) == set(np.flatnonzero(np.diff(model.labels_)) + 1) - {500, 501}
    chances = model.predict_proba(X)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert (chances.argmax(axis=1) == model.labels_).mean() > 0.99
    assert ((model.durations_ > 15) & (model.durations_ < 70)).all()


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_rises(seed):
    rng = np.random.default_rng(seed)
    data = planted(200, d=3, seed=seed, gap=2.0)[0]
    data[rng.random(data.shape) < 0.05 * (seed % 3 == 0)] = np.nan
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model = fitted(
            data,
            [120, 80],
            order=seed % 2,
            min_duration=1 + seed // 2,
            emission="mixture" if seed > 3 else "single",
            power=rng.uniform(0.3, 1),
            inference=sb.Variational(20, 0, moves=seed > 3, init_clusters=4),
        )
    assert (model.stop_reason_, len(model.trace_)) == ("max_iter", 20)
    assert rises(model.trace_)


@each_model
def test_one_result_for_any_threads_and_from_a_file(blank, tmp_path, monkeypatch):
    monkeypatch.setattr(series, "_RUN_ROWS", 100)
    one, two = (fitted(X[:400], [150, 250], blank, n_jobs=jobs) for jobs in (1, 2))
    np.testing.assert_array_equal(one.trace_, two.trace_)
    assert hamming(LABELS[:400], one.labels_) < 0.02
    one.save(tmp_path / "model")
    loaded = sb.load(tmp_path / "model")
    for name in (name for name in vars(one) if name.endswith("_")):
        np.testing.assert_equal(getattr(loaded, name), getattr(two, name))
    np.testing.assert_array_equal(loaded.score_samples(X), one.score_samples(X))


@each_model
def test_autoregression_with_gaps_and_categories(blank):
    data, labels, matrices = switching()
    rng = np.random.default_rng(0)
    data[rng.random(data.shape) < 0.03] = np.nan
    data[60:66] = np.nan
    frame = pd.DataFrame(data, columns=["a", "b"]).assign(c=rng.choice(["x", "y"], len(data)))
    model = fitted(frame, [300, 200, 250], blank, order=1)
    assert model.n_states_ == 3
    assert hamming(labels, model.labels_) < 0.06
    np.testing.assert_allclose(
        model.coefficients_[model.labels_[[25, 75, 375]], 0], matrices, atol=0.15
    )
    assert np.isfinite(model.score(frame.assign(c="new")[["c", "b", "a"]]))
    assert set(model.sample(50)[0][:, 2]) <= {"x", "y", None}
    assert np.isnan(model.forecast(frame, 2).mean).all(axis=0).tolist() == [False, False, True]


def test_each_sequence_has_its_own_behaviours():
    data, _, _ = switching()
    model = fitted(data, [300, 200, 250], MODELS["beta process"], order=1)
    has = model.features_[:, model.labels_[[25, 75, 375]]]
    np.testing.assert_array_equal(has, [[1, 1, 0], [0, 1, 1], [1, 0, 1]])
    np.testing.assert_allclose(model.sequence_transitions_.sum(axis=2), model.features_)
    assert model.draws_["n_clusters"].shape == (2, 20)
    assert model.change_probabilities_[45:55].sum() > 0.9 > model.change_probabilities_[5:40].sum()


@pytest.mark.parametrize("order", [0, 1])
def test_units_and_useless_columns_change_nothing(order):
    plain = fitted(X[:400], order=order)
    moved = X[:400] * [1e-6, 1e5] + [3, 1.7e9]
    model = fitted(np.column_stack((moved, np.ones(400), moved[:, 1])), order=order)
    assert hamming(plain.labels_, model.labels_) < 0.005
    assert list(model.set_aside_) == [2, 3]
    np.testing.assert_allclose(model.means_[:, 1], plain.means_[:, 1] * 1e5 + 1.7e9, atol=1e4)


@pytest.mark.parametrize("order", [0, 1])
def test_a_wild_row_and_a_stuck_sensor_spare_the_rest(order):
    data, rest = X.copy(), np.r_[:100, 102:300, 361:900]
    data[100], data[300:360] = 1e7, data[300]
    assert hamming(LABELS[rest], fitted(data, order=order).labels_[rest]) < 0.02


@each_model
@pytest.mark.parametrize("data", [np.ones((30, 2)), X[:1], X[:40].reshape(4, 20), X[:80] > 3])
def test_degenerate_data_gives_a_usable_model(blank, data):
    model = fitted(data, None, blank)
    assert len(model.labels_) == len(data)
    assert np.isfinite(model.score(data))


def test_stickiness_is_learned_down_to_none_or_given(model):
    labels = np.random.default_rng(0).integers(3, size=600)
    data = X[:600] + np.outer(labels - LABELS[:600], [0, 6])
    loose = fitted(data)
    assert (loose.n_states_, loose.stickiness_ < 1, model.stickiness_ > 20) == (3, True, True)
    assert fitted(X[:200], expected_duration=500).durations_.min() > 200


@pytest.mark.parametrize("inference", ["variational", SHORT])
def test_minimum_duration_holds(inference):
    model = fitted(X[:400], [250, 150], min_duration=12, inference=inference)
    assert (model.segments_["stop"] - model.segments_["start"]).min() >= 12
    assert np.diff(np.flatnonzero(np.diff(model.sample(500)[1]))).min() >= 12


@pytest.mark.parametrize("inference", ["variational", SHORT])
def test_a_state_can_be_a_mixture(inference):
    data, labels = planted(600, 2)
    data[:, 0] += np.random.default_rng(1).choice([-7, 7], 600)
    model = fitted(data, emission="mixture", inference=inference)
    assert model.n_states_ == 2
    assert hamming(labels, model.labels_) < 0.01
    assert np.quantile(np.abs(model.sample(400)[0][:, 0]), 0.2) > 4


def test_rows_that_repeat_each_other_get_a_low_power():
    data, labels = planted(1500, stay=0.99)
    noise = np.random.default_rng(2).normal(size=data.shape)
    data = signal.lfilter([0.5], [1, -0.85], noise, axis=0) + np.outer(labels, [0, 6])
    model = fitted(data)
    assert (model.n_states_, model.power_ < 0.3) == (3, True)


def test_a_rare_state_in_a_long_sequence_is_found():
    data, _ = planted(150_000, 2)
    data[70_000:70_100] = X[LABELS == 0][:100] + 9
    model = fitted(data)
    assert model.n_states_ == 3
    assert (model.labels_[70_000:70_100] == 2).mean() > 0.95


def test_the_score_is_a_density():
    data = X[:40, 1:] * 50
    model, grid = fitted(data, power=0.5), np.arange(-3000.0, 3000)
    pairs = np.column_stack((0 * grid + data[0], grid)).reshape(-1, 1)
    density = np.exp(model.score_samples(pairs, [2] * len(grid))[1::2])
    assert density.sum() == pytest.approx(1, abs=1e-3)


def test_forecasts_follow_the_dynamics_and_cover():
    noise = np.random.default_rng(0).normal(size=2000)
    data = 100 + signal.lfilter([1], [1, -1.2, 0.5], noise)[:, None]
    model = fitted(data, order=2)
    found = model.forecast(np.array([[100.0], [101], [104]]), 30, n_paths=4000)
    np.testing.assert_allclose(found.mean[[0, 1, -1], 0], [104.3, 103.16, 100], atol=0.25)
    widths = (found.high - found.low)[[0, -1], 0] / (2 * 1.645)
    np.testing.assert_allclose(widths, [1, data.std()], rtol=0.1)
    assert model.sample(3000)[0].std() == pytest.approx(data.std(), rel=0.15)


@pytest.mark.parametrize(
    ("parameters", "lengths", "message"),
    [
        ({}, [5, 5], "add up to 10"),
        ({}, [900, 0], "from 1 up"),
        ({}, [0.5, 899.5], "whole numbers"),
        ({"order": -1}, None, "order must be"),
        ({"order": 500}, None, "lower the order"),
        ({"order": 2}, [2] * 450, "more than 2 rows"),
        ({"order": 1, "family": sb.Gaussian("diagonal")}, None, "full covariance"),
        ({"family": sb.NonConjugateGaussian()}, None, "conjugate"),
        ({"inference": "slice"}, None, "inference must be"),
        ({"emission": "two"}, None, "emission must be"),
        ({"min_duration": 10**6}, None, "min_duration can be up to"),
        ({"min_duration": 9, "expected_duration": 3}, None, "at least min_duration"),
        ({"power": 2}, None, "at most 1"),
        ({"blank": MODELS["beta process"]}, [1] * 900, "up to 500 sequences"),
    ],
)
def test_bad_settings_are_named(parameters, lengths, message):
    with pytest.raises(ValueError, match=message):
        fitted(X, lengths, **parameters)


def test_lengths_in_the_place_of_y_and_sparse_input_are_refused(model):
    for call in sb.HDPHMM().fit, model.score:
        with pytest.raises(ValueError, match="lengths="):
            call(X, [450, 450])
    with pytest.raises(ValueError, match="dense"):
        fitted(sparse.csr_array(X > 3))


def test_states_that_are_not_gaussian_stay_whole_at_the_defaults():
    rng = np.random.default_rng(0)
    states = np.repeat(np.arange(30) % 3, 40)
    X = 8.0 * np.eye(3)[states, :2] + rng.lognormal(0, 0.8, (len(states), 2))
    model = sb.HDPHMM(random_state=0).fit(X)
    assert model.n_states_ == 3 < sb.HDPHMM(emission="single", random_state=0).fit(X).n_states_
    assert agreement(model.labels_, states) > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_states_that_overlap_are_not_taken_for_dependence(seed):
    rng = np.random.default_rng(seed)
    labels = np.cumsum(rng.random(600) < 0.1) % 2
    model = fitted((2.5 * labels + rng.normal(size=600))[:, None])
    assert (model.n_states_, model.power_) == (2, 1.0)
    assert hamming(labels, model.labels_) < 0.08


@pytest.mark.parametrize("name", ["counts", "autoregression", "trend"])
def test_steady_behaviour_is_not_cut_into_states(name):
    rng = np.random.default_rng(0)
    data = {
        "counts": rng.poisson(0.5, 600),
        "autoregression": signal.lfilter([1], [1, -0.95], rng.normal(size=600)),
        "trend": np.arange(600) / 60 + rng.normal(size=600),
    }[name]
    assert fitted(data[:, None]).n_states_ == 1


def test_regular_stays_are_learned_and_geometric_ones_left(model, tmp_path):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(160) % 2, rng.poisson(15, 160))
    data = (2.0 * labels + rng.normal(size=len(labels)))[:, None]
    regular, plain = (
        fitted(data[:1200], durations=each, power=1) for each in ("auto", "geometric")
    )
    assert regular.duration_shapes_.min() >= 4 > 1 == model.duration_shapes_.max()
    np.testing.assert_allclose(regular.durations_, 15, rtol=0.15)
    assert regular.score(data[1200:]) > plain.score(data[1200:]) + 0.01
    errors = [hamming(labels[1200:], each.predict(data[1200:])) for each in (regular, plain)]
    assert errors[0] < errors[1]
    stays = np.diff(np.flatnonzero(np.diff(regular.sample(5000)[1])))
    assert stays.std() < 0.6 * stays.mean()
    regular.save(tmp_path / "model")
    np.testing.assert_equal(
        sb.load(tmp_path / "model").forecast(data, 9), regular.forecast(data, 9)
    )
