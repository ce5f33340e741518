"""What a sampler's fit answers."""

import numpy as np
import pytest
from helpers import agreement, blobs, partitions
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import mutual_info_score

import stickbreak as sb
from stickbreak.engine.consensus import consensus

X, LABELS = blobs((60, 40, 20), d=2, gap=7)


@pytest.fixture(scope="module")
def model():
    return sb.MixtureOfFiniteMixtures(inference="gibbs", random_state=0).fit(X)


def test_the_posterior_of_the_count(model):
    assert model.draws_["n_clusters"].shape == (4, 2000)
    assert (model.draws_["n_components"] >= model.draws_["n_clusters"]).all()
    assert min(model.n_clusters_posterior_) == 3
    assert model.n_clusters_posterior_[3] == (model.draws_["n_clusters"] == 3).mean()
    assert model.stop_reason_ == "converged"
    assert model.diagnostics_["n_clusters"]["ess"] > 200
    np.testing.assert_array_equal(model.labels_, LABELS)
    np.testing.assert_array_equal(model.predict(X), LABELS)


def test_coclustering_of_chosen_rows(model):
    together = model.coclustering([0, 1, 2], range(20))
    np.testing.assert_array_equal(together > 0.5, LABELS[:3, None] == LABELS[:20])
    assert together[1, 7] == (model.partitions_[..., 1] == model.partitions_[..., 7]).mean()
    np.testing.assert_array_equal(model.coclustering([5, 9]).diagonal(), 1)


def test_export_to_arviz(model):
    exported = model.to_arviz().posterior["n_clusters"]
    assert exported.dims == ("chain", "draw")
    np.testing.assert_array_equal(exported, model.draws_["n_clusters"])


def test_a_saved_model_keeps_its_draws(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = sb.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.partitions_, model.partitions_)
    np.testing.assert_array_equal(loaded.score_samples(X), model.score_samples(X))
    assert loaded.diagnostics_ == model.diagnostics_


@pytest.mark.parametrize("seed", range(5))
def test_consensus_has_the_least_expected_variation_of_information(seed):
    rng = np.random.default_rng(seed)
    draws = np.where(rng.random((6, 6)) < 0.3, rng.integers(3, size=(6, 6)), [0, 0, 0, 1, 1, 2])

    def loss(labels):
        own = stats.entropy(np.bincount(labels))
        return own - 2 * np.mean([mutual_info_score(labels, draw) for draw in draws])

    found = consensus(draws.astype(np.int16), rng)
    assert loss(found) == pytest.approx(min(map(loss, partitions(6))))


@pytest.mark.parametrize("engine", ["variational", sb.Gibbs(500), sb.SliceGibbs(300)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_density_integrates_to_one_and_its_bands_hold_the_truth(engine):
    line, grid = blobs((300, 200), d=1, gap=6)[0], np.linspace(-60, 60, 4001)
    model = sb.DirichletProcessMixture(inference=engine, random_state=0).fit(line)
    assert np.exp(model.score_samples(grid[:, None])).sum() * 0.03 == pytest.approx(1, abs=1e-3)
    points = np.linspace(-2, 8, 21)
    low, high = model.density_bands(points[:, None], 0.99)
    truth = 0.6 * stats.norm.pdf(points) + 0.4 * stats.norm.pdf(points, 6)
    assert ((low < truth) & (truth < high)).mean() > 0.9
    assert (high - low).max() < 0.12


def test_chains_that_disagree_say_so():
    engine = sb.SliceGibbs(20, 0, n_chains=4, split_merge=0, init_clusters=12)
    with pytest.warns(ConvergenceWarning, match="chains disagree.*raise n_warmup"):
        model = sb.DirichletProcessMixture(inference=engine, random_state=0).fit(blobs((3000,))[0])
    assert model.stop_reason_ == "chains_disagree"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_stored_partitions_keep_to_their_budget():
    engine = sb.Gibbs(1000, 10, n_chains=2, memory=0.02)
    model = sb.DirichletProcessMixture(inference=engine, random_state=0).fit(X)
    assert 15_000 < model.partitions_.nbytes <= 20_000
    stride = 1000 // model.partitions_.shape[1]
    counts = model.draws_["n_clusters"][:, stride - 1 :: stride]
    np.testing.assert_array_equal(model.partitions_.max(axis=2) + 1, counts)


@pytest.mark.parametrize("engine", [sb.Gibbs(5, 2, 3), sb.SliceGibbs(10, 2)])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_threads_change_no_draw(engine):
    table = blobs((40_000, 30_000), d=8)[0]
    one, three = (
        sb.PitmanYorMixture(inference=engine, random_state=0, n_jobs=n).fit(table) for n in (1, 3)
    )
    np.testing.assert_array_equal(one.partitions_, three.partitions_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_slice_sampler_finds_the_clusters_from_one():
    table, labels = blobs([5000] * 6, d=2, gap=8)
    engine = sb.SliceGibbs(10, 90, n_chains=1, init_clusters=1)
    model = sb.DirichletProcessMixture(inference=engine, random_state=0).fit(table)
    assert agreement(labels, model.labels_) > 0.99


@pytest.mark.parametrize(
    ("model", "weights", "cause"),
    [
        (sb.DirichletProcessMixture(inference="gibbs"), np.full(len(X), 2), "sample_weight"),
        (sb.DirichletProcessMixture(inference="em"), None, "EM fits a FiniteMixture"),
        (sb.PitmanYorMixture(discount=0.8, inference="slice"), None, "discount above 0.5"),
        (sb.PitmanYorMixture(discount=1), None, "discount must be below 1"),
        (sb.DirichletProcessMixture(family=sb.NonConjugateGaussian()), None, "not conjugate"),
        (sb.MixtureOfFiniteMixtures(components_prior=[-1, 2]), None, "components_prior"),
        (sb.FiniteMixture(0), None, "n_components"),
    ],
)
def test_combinations_that_are_not_offered_are_refused(model, weights, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X, sample_weight=weights)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_count_of_finite_mixtures_settles_where_the_dirichlet_process_does_not():
    table, settings = (
        blobs((3000, 2000, 1000), d=2, gap=7)[0],
        {"inference": sb.Gibbs(1000, 200, 2)},
    )
    finite, process = (
        kind(random_state=0, **settings).fit(table).n_clusters_posterior_[3]
        for kind in (sb.MixtureOfFiniteMixtures, sb.DirichletProcessMixture)
    )
    assert finite > 0.75 > 0.6 > process  # 0.92 and 0.41, with a Monte Carlo error of 0.05
