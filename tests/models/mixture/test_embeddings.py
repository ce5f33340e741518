"""Embeddings on their neighbour graph, and the tree and the stability of any mixture."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import agreement, blobs, vectors
from scipy import stats
from sklearn.datasets import load_digits

import stickbreak as sb
from stickbreak.families.isotropic import Isotropic
from stickbreak.models.mixture import heuristics
from stickbreak.models.mixture.embeddings import Prototypes

X, TRUTH = vectors(1200, groups=12, families=3)


def fit(X, **settings):
    return sb.DirichletProcessMixture(random_state=0, **settings).fit(X)


@pytest.fixture(scope="module")
def model():
    return fit(X)


def test_groups_and_their_families_are_both_found(model):
    assert agreement(model.labels_, TRUTH) == 1
    assert {3, 12} <= set(model.levels_)
    assert agreement(model.cut(3).labels_, TRUTH % 3) == 1
    np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), model.labels_)
    np.testing.assert_allclose(model.means_[0], X[model.labels_ == 0].mean(axis=0), atol=0.005)
    assert model.stability(X).counts == {12: 1.0}


def test_only_wide_like_scaled_rows_of_high_rank_take_the_route():
    rng, digits = np.random.default_rng(0), load_digits()
    wide = blobs(d=80)[0]
    routes = {
        "pixels": digits.data,
        "few axes": wide,
        "own units": X[:200] * rng.lognormal(0, 3, 96),
    }
    taken = {name: isinstance(fit(rows)._predictor, Prototypes) for name, rows in routes.items()}
    assert taken == {"pixels": True, "few axes": False, "own units": False}
    assert agreement(fit(digits.data).labels_, digits.target) > 0.7


@pytest.mark.parametrize("rank", [2, 5, 30, 96])
def test_one_cloud_is_one_cluster(rank):
    rng = np.random.default_rng(rank)
    cloud = (
        4
        + rng.normal(size=(1000, rank)) @ rng.normal(size=(rank, 96))
        + 0.3 * rng.normal(size=(1000, 96))
    )
    assert fit(cloud / np.linalg.norm(cloud, axis=1, keepdims=True)).n_clusters_ == 1


def test_skewed_noise_is_one_cluster():
    noise = np.random.default_rng(0).lognormal(size=(1500, 96))
    assert fit(noise / np.linalg.norm(noise, axis=1, keepdims=True)).n_clusters_ == 1


def test_type_order_repeats_threads_and_other_columns_change_nothing(model):
    order = np.random.default_rng(0).permutation(len(X))
    np.testing.assert_array_equal(fit(X[order], n_jobs=1).labels_, model.labels_[order])
    assert agreement(fit(X.astype("f2").repeat(3, axis=0)).labels_[::3], TRUTH) == 1
    frame = pd.DataFrame(X).add_prefix("e").assign(source=np.array(["a", "b"])[order % 2])
    frame.iloc[5, 7] = np.nan
    found = fit(frame)
    assert agreement(found.predict(frame.iloc[:, ::-1]), TRUTH) == 1
    assert list(found.set_aside_) == ["source"]
    assert found.impute(frame).iloc[5, 7] == pytest.approx(X[TRUTH[5] == TRUTH, 7].mean(), abs=0.05)
    with pytest.raises(ValueError, match="row 3 is inf"):
        fit(np.where(np.arange(len(X))[:, None] == 3, np.inf, X))


def test_new_rows_are_usual_and_strangers_are_not(model):
    fresh, strangers = vectors(3000, 12, 3)[0][1200:], vectors(50, 12, 3, seed=1)[0]
    assert abs(np.median(model.unusualness(fresh))) < 0.6
    assert model.unusualness(strangers).min() > 4


@pytest.mark.parametrize("count", [1, 7, 30])
def test_a_cut_predicts_and_saves_without_any_row(model, count, tmp_path):
    model.cut(count).save(tmp_path / "model.npz")
    cut = sb.load(tmp_path / "model.npz")
    labels = cut.predict(X)
    assert cut.n_clusters_ == len(np.unique(labels)) == count
    np.testing.assert_array_equal(cut.labels_, labels[: len(cut.labels_)])
    assert cut._predictor.stats[:-1, 0].min() >= heuristics.LEAST_LEAF
    assert (tmp_path / "model.npz").stat().st_size < X.nbytes / 3


def test_a_large_file_is_sampled_and_never_widened(tmp_path, monkeypatch):
    monkeypatch.setattr(heuristics, "embedding_sample", lambda n: 300)
    rows, truth = vectors(100_000, 20, 4)
    np.save(tmp_path / "rows.npy", rows.astype("f2"))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    fit(rows[:500])
    tracemalloc.start()
    found = fit(rows, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert agreement(found.labels_, truth) == 1
    assert peak < rows.nbytes


@pytest.mark.parametrize("saved", [False, True])
def test_a_stream_gains_new_clusters_and_keeps_the_numbers(saved, tmp_path):
    model, seen = sb.DirichletProcessMixture(random_state=0), np.zeros(len(X), bool)
    for batch in np.array_split(np.argsort(TRUTH // 4, kind="stable"), 6):
        before = model.predict(X[seen]) if seen.any() else []
        model.partial_fit(X[batch]).save(tmp_path / "model.npz")
        np.testing.assert_array_equal(model.labels_, model.predict(X[batch]))
        assert not seen.any() or (model.predict(X[seen]) == before).mean() > 0.95
        model, seen[batch] = sb.load(tmp_path / "model.npz") if saved else model, True
    assert agreement(model.predict(X), TRUTH) > 0.98
    assert model.cut(3).n_clusters_ == 3
    assert model._rows_held is None


def test_the_round_family_against_scipy():
    rng, family = np.random.default_rng(0), Isotropic(np.array([1.0, -2.0]), 0.5, 3.0)
    rows, new = rng.normal(size=(4, 2)), np.array([[0.3, 0.1], [0.3, np.nan]])

    def evidence(rows):
        joint = stats.multivariate_normal(cov=0.5 * np.eye(len(rows)) + 3.0)
        return joint.logpdf((rows - family.centre).T)

    own = family.expand(rows).sum(axis=1)[None]
    assert family.log_evidence(own)[0] == pytest.approx(evidence(rows).sum())
    each = evidence(np.vstack((rows, new[:1]))) - evidence(rows)
    np.testing.assert_allclose(family.predictive(own).log_density(new)[0], [each.sum(), each[0]])
    drawn = family.draw(own.repeat(100_000, axis=0), rng).mean(axis=0)
    np.testing.assert_allclose(drawn, family.expect(own)[0], atol=0.02)


def nested():
    """Two far pairs of groups."""
    rows, labels = blobs((150, 120, 90, 60))
    rows[:, 1] += 40 * (labels // 2)
    return rows, labels


@pytest.mark.parametrize(
    "inference", ["variational", sb.Gibbs(20, 20, 1)], ids=["variational", "gibbs"]
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_table_is_cut_to_its_coarser_groups(inference, tmp_path):
    rows, labels = nested()
    model = fit(rows, inference=inference)
    model.cut(2).save(tmp_path / "model.npz")
    two = sb.load(tmp_path / "model.npz")
    assert model.levels_ == two.levels_
    assert model.levels_[:3] == [2, 3, 4]
    np.testing.assert_array_equal(two.labels_, labels // 2)
    np.testing.assert_array_equal(two.predict(rows), labels // 2)
    np.testing.assert_allclose(two.score_samples(rows), model.score_samples(rows))
    assert agreement(two.split(0).labels_, np.minimum(labels, 2)) == 1
    np.testing.assert_array_equal(two.cut(4).labels_, model.labels_)


def test_past_the_finest_level_components_are_halved():
    rows, labels = nested()
    model = fit(rows)
    for finer in model.cut(7), model.split(0):
        found = finer.predict(rows)
        assert (
            len(np.unique(found)) == len(set(zip(found, labels, strict=True))) == finer.n_clusters_
        )
        assert finer.score(rows) == pytest.approx(model.score(rows), abs=0.2)
    assert (model.n_clusters_, model.cut(7).n_clusters_) == (4, 7)
    assert model.split(0).n_clusters_ > 4


def test_stability_tells_real_clusters_from_an_arbitrary_cut():
    rows = nested()[0]
    model = fit(frame := pd.DataFrame(rows).add_prefix("x"))
    found = model.stability(frame)
    assert (found.counts, found.rows.min(), found.clusters.shape) == ({4: 1.0}, 1.0, (4,))
    cloud = np.random.default_rng(0).normal(size=(400, 3))
    assert fit(cloud).cut(4).stability(cloud).rows.mean() < 0.8
