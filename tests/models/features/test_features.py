"""BP-means, the buffet's estimator and the hierarchical beta process."""

from itertools import product

import numpy as np
import pytest
from helpers import rises
from planted import planted, recovered
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import BernoulliNB
from sklearn.utils.estimator_checks import parametrize_with_checks

import stickbreak as sb
from stickbreak.data.rows import Rows
from stickbreak.models.features.descent import Descent, encode
from stickbreak.models.features.heuristics import THOROUGH
from stickbreak.models.features.noise import Noise
from stickbreak.processes import HierarchicalBeta

X, TRUTH, VALUES = planted()
pytestmark = pytest.mark.filterwarnings("ignore:the chains disagree")


def buffet(**settings):
    return sb.IndianBuffetFactorization(n_draws=15, n_warmup=15, random_state=0, **settings)


@pytest.fixture(params=["bp_means", "buffet"])
def model(request):
    return sb.BPMeans(random_state=0) if request.param == "bp_means" else buffet()


@parametrize_with_checks([sb.BPMeans(n_init=1), buffet(n_chains=1), sb.HierarchicalBetaProcess()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(10))
def test_rows_get_the_best_of_all_subsets(seed):
    rng = np.random.default_rng(seed)
    count, d = rng.integers(1, 9, 2)
    components, costs = rng.random((count, d)) * 2, rng.normal(size=count)
    rows = np.where(rng.random((60, d)) < 0.2, np.nan, rng.random((60, d)) * count)
    found = encode(Rows(rows), components, rng.random(count) < 0.5, THOROUGH, costs)

    def cost(features):
        return np.nansum((rows - features @ components) ** 2, axis=1) + features @ costs

    least = np.min([cost(np.array(z)) for z in product((0, 1), repeat=count)], axis=0)
    np.testing.assert_allclose(cost(found), least, atol=1e-9)


@pytest.mark.parametrize("move", ["alternate", "plain", "collapsed"])
@pytest.mark.parametrize("seed", range(6))
def test_no_pass_raises_the_objective(move, seed):
    rng = np.random.default_rng(seed)
    descent = Descent(planted(40, 6, seed=seed)[0], rng, rng.uniform(1, 8), anchored=False)
    states = [descent.fit(rng.random((40, 3)) < rng.uniform(0.05, 0.5))]
    for _ in range(6):
        states.append(getattr(descent, move)(states[-1]))
    objectives = np.array(list(map(descent.objective, states)))
    assert rises(-objectives)
    assert objectives[-1] < objectives[0]


@pytest.mark.parametrize("algorithm", ["stepwise", "plain", "collapsed"])
@pytest.mark.parametrize("settings", [{}, {"penalty": 100}, {"n_components": 4}])
def test_every_form_of_bp_means_finds_planted_features(algorithm, settings):
    model = sb.BPMeans(algorithm=algorithm, random_state=0, **settings)
    found = model.fit_transform(X)
    assert (model.n_components_, recovered(found, TRUTH)) == (4, 1)
    assert (np.diff(found.sum(axis=0)) <= 0).all()
    error = ((X - model.inverse_transform(found)) ** 2).sum()
    assert model.objective_ == pytest.approx(error + 4 * model.penalty_)
    assert rises(-model.trace_)


def test_features_that_resemble_each_other_come_apart(model):
    _, truth, values = planted(600, 40, 10, share=0.5)
    rows = truth @ np.abs(values) + np.random.default_rng(1).normal(0, 0.3, (600, 40))
    assert recovered(model.fit_transform(rows), truth) == 1
    assert model.n_components_ == 10


def test_a_sample_serves_many_rows_and_threads_change_nothing(model):
    rows, truth, _ = planted(6000, 12, 3)
    model.set_params(**{"n_init": 2} if hasattr(model, "n_init") else {"n_warmup": 0, "n_draws": 3})
    one, three = (model.set_params(n_jobs=n).fit(rows).components_ for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert recovered(model.transform(rows), truth) > 0.999


@pytest.mark.parametrize(("factor", "offset"), [(1e-30, 0), (1e30, 0), (1, 1.7e9)])
def test_a_common_scale_and_an_offset_change_nothing(model, factor, offset):
    found = model.fit_transform(X * factor + offset)
    assert (model.n_components_, recovered(found, TRUTH)) == (4 + bool(offset), 1)
    assert np.std((model.inverse_transform(found) - offset) / factor - X) < 0.31


@pytest.mark.parametrize("wild", [1e3, 1e9])
def test_an_outlier_leaves_the_other_rows_alone(model, wild):
    assert recovered(model.fit_transform(np.vstack((X, np.full(20, wild))))[:-1], TRUTH) == 1


def test_degenerate_rows(model):
    wide, truth, _ = planted(40, 500, 3)
    assert recovered(model.fit_transform(wide), truth) == 1
    assert recovered(model.fit_transform(TRUTH @ VALUES), TRUTH) == 1
    assert recovered(model.fit_transform(np.column_stack((X, X[:, 0], np.zeros(200)))), TRUTH) == 1
    assert model.fit(np.full((20, 3), 5.0)).components_ == pytest.approx(np.full((1, 3), 5.0), 1e-3)
    assert model.fit_transform(np.zeros((20, 3))).shape == (20, 0)
    assert model.fit(X - TRUTH @ VALUES).n_components_ == 0


def test_the_limit_on_features_is_reported():
    rows = np.random.default_rng(0).normal(size=(150, 150))
    with pytest.warns(ConvergenceWarning, match="limit of 128 features"):
        model = buffet(noise=0.01, power=1).set_params(n_chains=1, n_draws=1, n_warmup=4).fit(rows)
    assert model.stop_reason_ == "max_features"


def test_the_buffet_learns_its_noise_and_fills_gaps():
    gaps = np.random.default_rng(0).random(X.shape) < 0.25
    gaps[0] = True
    model = buffet().fit(holed := np.where(gaps, np.nan, X))
    assert (model.noise_, model.scale_) == (pytest.approx(0.3, 0.05), pytest.approx(1, 0.25))
    assert model.draws_["n_components"].shape == (2, 15)
    assert recovered(model.transform(holed), TRUTH) > 0.98
    filled = model.impute(holed)
    np.testing.assert_array_equal(filled[~gaps], X[~gaps])
    assert np.std((filled - X)[1:][gaps[1:]]) < 0.33
    assert buffet(noise=0.4, mass=2).fit(X).draws_["noise"].tolist() == [[0.4] * 15] * 2


def test_noise_that_columns_share_lowers_the_power():
    rng = np.random.default_rng(0)
    rows, truth, _ = planted(80, 600, 3, noise=0.1)
    assert buffet().fit(rows).power_ == 1
    rows += rng.normal(size=(80, 12)) @ rng.normal(0, 0.08, (12, 600))
    model = buffet().fit(rows)
    assert (model.n_components_, recovered(model.transform(rows), truth)) == (3, 1)
    assert buffet(power=1).fit(rows).n_components_ > 3


@pytest.mark.parametrize(
    ("model", "table", "cause"),
    [
        (sb.BPMeans(), [[1, np.nan]], "column 1 at row 0 is missing"),
        (sb.BPMeans(1, n_components=2), X, "only one of"),
        (sb.BPMeans(n_components=500), X, "under 128"),
        (buffet(), [[1, np.nan]], "column 1 is missing in every row"),
        (buffet(), [[np.nan, np.inf]], "column 1 at row 0 is inf"),
        (buffet(power=0.5), [[1, np.nan], [1, 2]], "power below 1"),
        (buffet(noise=1e-9, scale=1), X, "noise must be at least"),
    ],
)
def test_bad_input_is_named(model, table, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(table)


def documents(sizes, seed=0):
    groups = HierarchicalBeta(30.0, 20.0, 40.0).sample(sizes, seed)
    return sparse.csr_array(np.vstack(groups)), np.repeat(np.arange(len(sizes)), sizes)


def test_the_hierarchical_beta_process_learns_its_parameters_and_serves_small_groups():
    rows, kinds = documents([90, 90, 24, 24, 24])
    model = sb.HierarchicalBetaProcess().fit(rows, groups=kinds)
    found = model.mass_, model.concentration_, model.group_concentration_
    assert found == pytest.approx((30, 20, 40), rel=0.2)
    train, test = (rows[::2], kinds[::2]), (rows[1::2], kinds[1::2])
    assert model.fit(*train).score(*test) > BernoulliNB().fit(*train).score(*test) + 0.1
    new = (test[0] @ (model.components_[0] == 0).astype(int))[test[1] == 4]
    assert new.mean() == pytest.approx(model.new_rates_[4], rel=0.4)
    assert np.isfinite(model.transform(test[0])).all()


@pytest.mark.parametrize("noise", [0.3, 0.0])
@pytest.mark.parametrize("extra", ["constant", "totals"])
def test_redundant_columns_add_no_features(model, extra, noise):
    rng = np.random.default_rng(0)
    clean = (rng.random((300, 3)) < 0.4) @ (3 * rng.normal(size=(3, 8)))
    mix = np.zeros((8, 30)) if extra == "constant" else rng.integers(0, 2, (8, 3))
    mix = np.hstack([np.eye(8), mix])
    rows = (clean + noise * rng.normal(size=clean.shape)) @ mix
    assert model.fit(rows).n_components_ == 3
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(rows)), clean @ mix, atol=0.4
    )


NOISES = {
    "uniform": lambda rng: rng.random((500, 10)),
    "skewed": lambda rng: rng.lognormal(size=(500, 10)),
    "heavy-tailed": lambda rng: rng.standard_t(2, (500, 10)),
    "correlated": lambda rng: rng.normal(size=(500, 10)) @ rng.normal(size=(10, 10)),
    "few-valued": lambda rng: 1.0 * rng.poisson(0.5, (500, 10)),
}
FACTORS = {
    "normal": lambda rng: rng.normal(size=(500, 1)),
    "flat": lambda rng: rng.uniform(-2, 2, (500, 1)),
    "skewed": lambda rng: rng.exponential(size=(500, 1)),
}


@pytest.mark.parametrize("shape", FACTORS)
def test_a_continuous_factor_is_no_feature(model, shape):
    rng = np.random.default_rng(1)
    rows = FACTORS[shape](rng) @ rng.normal(size=(1, 10)) + rng.normal(size=(500, 10))
    assert (model.fit(rows).weights_ == 1).all()


@pytest.mark.parametrize("shared", [0, 1])
def test_answers_of_yes_or_no_are_no_features(shared):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 10)) + shared * rng.normal(size=(500, 1)) > 0.5
    assert (sb.BPMeans(random_state=0).fit(1.0 * rows).weights_ == 1).all()


@pytest.mark.parametrize(("rows", "length"), [(200, 3), (2000, 2)])
def test_features_too_faint_for_a_valley_are_found(rows, length):
    rng = np.random.default_rng(3)
    truth, axes = rng.random((rows, 4)) < 0.3, np.linalg.qr(rng.normal(size=(20, 4)))[0].T
    found = sb.BPMeans(random_state=0).fit_transform(
        length * truth @ axes + rng.normal(size=(rows, 20))
    )
    assert (~found.all(axis=0)).sum() == 4
    assert recovered(found, truth) > 0.78


@pytest.mark.parametrize("shape", NOISES)
def test_noise_of_any_shape_has_no_features_and_hides_none(shape, tmp_path):
    noise = NOISES[shape](np.random.default_rng(7))
    assert (sb.BPMeans(random_state=0).fit(noise).weights_ == 1).all()
    noise = (noise - noise.mean(axis=0)) / noise.std()
    sb.BPMeans(random_state=0).fit(noise).save(tmp_path / "model.npz")
    model = sb.load(tmp_path / "model.npz")
    assert "0 features" in repr(model)
    assert not model.inverse_transform(model.transform(noise)).any()
    rows, truth, _ = planted(500, 10, 3, noise=0)
    assert recovered(model.fit_transform(rows + 0.2 * noise), truth) > 0.99
    assert model.n_components_ == 3


BESIDE = NOISES | {
    "wild": lambda rng: rng.standard_cauchy((500, 10)),
    "one factor": lambda rng: rng.normal(size=(500, 10)) + 3 * rng.normal(size=(500, 1)),
}


@pytest.mark.parametrize("shape", ["skewed", "wild", "correlated", "one factor"])
def test_noise_beside_features_adds_none(model, shape):
    noise, (rows, truth, _) = BESIDE[shape](np.random.default_rng(3)), planted(500, 10, 3, noise=0)
    found = model.fit_transform(rows + 0.3 * noise / noise.std())
    assert (model.weights_ < 1).sum() == 3
    assert recovered(found, truth) > 0.98
    assert getattr(model, "held_", True)


@pytest.mark.parametrize("groups", [None, np.arange(200) % 2])
def test_wild_cells_get_no_features_and_move_no_values(groups):
    rows = X.copy()
    rows[[3, 50, 120], [0, 0, 7]] = 200, 90, -300
    clean, model = (sb.BPMeans(random_state=0).fit(each, groups=groups) for each in (X, rows))
    assert model.n_components_ == 4
    apart = abs(model.components_[:, None] - clean.components_).max(axis=2)
    assert apart.min(axis=1).max() < 0.05
    assert sb.BPMeans(100, random_state=0).fit(rows).n_components_ > 4


def test_a_rare_feature_is_no_outlier(model):
    rows = X + (np.arange(200) < 3)[:, None] * np.random.default_rng(5).normal(0, 2, 20)
    assert model.fit(rows).weights_.min() == 3 / 200


@pytest.mark.parametrize(("shape", "gaps"), [((300, 10), 0.1), ((40, 60), 0.0), ((60, 30), 0.2)])
def test_correlation_is_no_feature_and_fills_gaps(shape, gaps):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    rows += 0.5 * rng.normal(size=shape)
    model = buffet().fit(np.where(rng.random(shape) < gaps, np.nan, rows))
    assert model.held_
    assert (model.weights_ == 1).all()
    hidden = rng.random(shape) < 0.1
    assert np.std((model.impute(np.where(hidden, np.nan, rows)) - rows)[hidden]) < 0.75


def test_gaps_in_normal_noise_get_their_conditional_distribution():
    rng = np.random.default_rng(0)
    noise = Noise(rng.normal(size=4), rng.uniform(0.5, 2, 4), rng.normal(size=(2, 4)))
    joint = (noise.loadings.T @ noise.loadings + np.eye(4)) * np.outer(noise.scales, noise.scales)
    slopes, offsets = np.linalg.solve(joint[2:, 2:], joint[2:, :2]), np.array([1.0, -0.5])
    rows = np.tile(np.append([np.nan] * 2, noise.mean[2:] + offsets), (40_000, 1))
    mean, drawn = noise.mean[:2] + offsets @ slopes, noise.fill(rows, rng)[:, :2]
    np.testing.assert_allclose(noise.fill(rows[:1])[0, :2], mean)
    np.testing.assert_allclose(drawn.mean(axis=0), mean, atol=0.04)
    np.testing.assert_allclose(np.cov(drawn.T), joint[:2, :2] - joint[:2, 2:] @ slopes, atol=0.12)


@pytest.mark.parametrize(("n", "count", "share"), [(300, 25, 0.15), (200, 18, 0.3), (300, 18, 0.5)])
def test_many_features_are_found_in_few_rows(n, count, share):
    rng = np.random.default_rng(0)
    truth = rng.random((n, count)) < share
    rows = truth @ rng.normal(size=(count, 100)) + 0.5 * rng.normal(size=(n, 100))
    model = sb.BPMeans(random_state=0).fit(rows)
    assert (model.weights_ < 1).sum() == count
    assert recovered(model.transform(rows), truth) > 0.99
