"""The ELBO, the moves and the search."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from helpers import agreement, blobs, bound, partitions, rises
from scipy import special
from sklearn.datasets import load_iris, load_wine, make_moons

import stickbreak as sb
from stickbreak.data.rows import Rows
from stickbreak.engine.allocations import Sticks
from stickbreak.engine.statistics import partition_stats
from stickbreak.models.mixture import moves
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.moves import Membership

FIXED = sb.Gaussian(mean=0, mean_precision=0.05, dof=3, scale=3.0, rounding=0)


def fit(X, **settings):
    return sb.DirichletProcessMixture(**{"random_state": 0} | settings).fit(X)


def state(X, labels, power=1.0):
    rows = Rows(X, power=power).sample(len(X), np.random.default_rng(0))
    family = bound(FIXED, X)
    stats = partition_stats(family, Rows(X, power=power), np.asarray(labels))
    return Posterior(family, Sticks(1.5), stats), rows


def log_stick_probability(counts, concentration):
    """Of labels with these counts, in this order, from the moments of beta variables."""
    later = np.cumsum(counts[::-1])[::-1] - counts
    return (special.betaln(1 + counts, concentration + later) + np.log(concentration)).sum()


@pytest.mark.parametrize("seed", range(3))
def test_bound_is_under_the_enumerated_evidence_and_near_the_best_partition(seed):
    X = blobs((4, 3), d=2, gap=30, seed=seed)[0]
    joints, hard_bounds = [], []
    for labels in partitions(len(X)):
        posterior = state(X, labels)[0]
        prior = len(posterior) * np.log(1.5) + special.gammaln(posterior.counts).sum()
        prior += special.gammaln(1.5) - special.gammaln(1.5 + len(X))
        joints.append(prior + posterior.family.log_evidence(posterior.stats).sum())
        hard_bounds.append(posterior.elbo)
    found = fit(X, family=FIXED, concentration=1.5, power=1).trace_[-1]
    assert max(hard_bounds) - 1e-6 <= found <= special.logsumexp(joints)


def test_bound_and_sweep_equal_mean_field_by_enumeration():
    X = blobs((3, 3), d=1, gap=3)[0]
    posterior, rows = state(X, [0, 1, 0, 1, 1, 1])
    for _ in range(300):
        posterior = posterior.cavi_step(rows)
    family, terms = posterior.family, posterior.family.expand(X)
    components, log_weights = family.expect(posterior.stats), Sticks(1.5).expect(posterior.counts)
    shares = special.softmax(components @ terms + log_weights[:, None], axis=0)
    np.testing.assert_allclose(posterior.stats, shares @ terms.T, rtol=1e-5, atol=1e-8)
    # Integrating the parameters out for each labelling can only tighten the ELBO.
    order, collapsed = np.argsort(-posterior.counts), special.entr(shares).sum()
    for labels in itertools.product(range(len(posterior)), repeat=len(X)):
        stats = (np.array(labels) == order[:, None]) @ terms.T
        joint = family.log_evidence(stats).sum() + log_stick_probability(stats[:, 0], 1.5)
        collapsed += shares[labels, range(len(X))].prod() * joint
    assert collapsed - 1.5 < posterior.elbo <= collapsed + 1e-9


@pytest.mark.parametrize("discount", [0.0, 0.3])
def test_expected_log_weights_are_the_gradient_of_the_label_evidence(discount):
    counts, sticks = np.array([3.0, 11.0, 0.4, 7.0]), Sticks(0.7, discount)
    gradient = [
        (sticks.log_evidence(counts + step) - sticks.log_evidence(counts - step)) / 2e-6
        for step in 1e-6 * np.eye(4)
    ]
    np.testing.assert_allclose(sticks.expect(counts), gradient, rtol=1e-6)


def test_a_merge_gains_what_merging_the_shares_gains():
    X = blobs((60, 60, 40), d=2, gap=3.5)[0]
    posterior, rows = state(X, blobs((60, 60, 40))[1], power=0.7)
    for _ in range(200):
        posterior = posterior.cavi_step(rows)
    family = posterior.family
    scores = family.expect(posterior.stats) @ family.expand(X)
    shares = special.softmax(scores + posterior.allocation.expect(posterior.counts)[:, None], 0)
    offers = moves.merges(posterior, Membership.of(posterior, rows))
    assert offers
    for move in offers:
        joined = np.vstack((np.delete(shares, move.old, 0), shares[list(move.old)].sum(axis=0)))
        after = replace(moves.apply(posterior, [move]), entropy=0.7 * special.entr(joined).sum())
        assert move.gain == pytest.approx(after.objective - posterior.objective, abs=1e-3)


def test_a_split_gains_what_the_true_partition_gains():
    X, labels = blobs((50, 40, 30), d=2, gap=20)
    (posterior, rows), truth = state(X, np.minimum(labels, 1)), state(X, labels)[0]
    offers = moves.splits(posterior, Membership.of(posterior, rows), np.random.default_rng(0))
    gains = {move.old: move.gain for move in offers}
    assert gains[1,] == pytest.approx(truth.objective - posterior.objective, abs=0.5)
    assert gains.get((0,), -1) < 0


def test_a_delete_gains_what_the_true_partition_gains():
    X, labels = blobs((80, 80), d=1, gap=8)
    posterior, rows = state(X, np.where(np.abs(X[:, 0] - 4) < 3.5, 2, labels))
    posterior = posterior.cavi_step(rows)
    truth = state(X, labels)[0].settled(rows)
    (move,) = moves.deletes(posterior, Membership.of(posterior, rows), np.array([2]))
    assert move.gain > 0
    assert move.gain == pytest.approx(
        truth.objective - posterior.cavi_step(rows).objective, abs=0.5
    )


@pytest.mark.parametrize("structure", ["full", "diagonal", "spherical"])
@pytest.mark.parametrize("use_moves", [False, True])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_bound_rises(structure, use_moves, seed):
    rng = np.random.default_rng(seed)
    X = blobs((120, 80, 40), d=4, gap=3, seed=seed)[0] ** 3
    engine = sb.Variational(max_iter=40, tol=0, moves=use_moves, init_clusters=6)
    model = sb.DirichletProcessMixture(
        family=sb.Gaussian(structure), inference=engine, power=rng.uniform(0.3, 1), random_state=0
    ).fit(X, sample_weight=rng.uniform(0.5, 2, len(X)))
    assert model.n_iter_ == 40
    assert rises(model.trace_)


@pytest.mark.parametrize("start", [1, 5, 120])
@pytest.mark.parametrize("power", [1, "auto"])
def test_start_does_not_matter(start, power):
    X, labels = blobs([70] * 36, d=2, gap=6)
    model = fit(X, power=power, inference=sb.Variational(init_clusters=start))
    assert model.n_clusters_ == 36
    assert agreement(labels, model.labels_) > 0.98


NOISES = {
    "skewed": lambda rng, shape: rng.gamma(3, size=shape) / 1.7,
    "flat": lambda rng, shape: rng.uniform(-1.7, 1.7, shape),
    "heavy": lambda rng, shape: rng.laplace(size=shape) / 1.4,
}


@pytest.mark.parametrize("shape", NOISES)
def test_non_gaussian_groups_stay_whole(shape):
    X, labels = blobs((1500, 1000, 800), d=2, gap=11, noise=NOISES[shape])
    model = fit(X)
    assert model.n_clusters_ == 3 < fit(X, power=1).n_clusters_
    assert model.n_components_ > 3
    assert agreement(labels, model.labels_) > 0.99
    np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), model.labels_)
    np.testing.assert_allclose(model.weights_, np.bincount(labels) / len(X), atol=0.01)


def test_auto_power_is_one_for_gaussian_groups_that_overlap():
    model = fit(blobs((2000, 1500, 1500), d=2, gap=3.3)[0])
    assert (model.n_clusters_, model.power_) == (3, 1)


def test_curved_clusters_are_made_of_several_components():
    X, labels = make_moons(2000, noise=0.06, random_state=1)
    model = fit(X)
    assert model.n_components_ > model.n_clusters_ == 2
    assert agreement(labels, model.labels_) > 0.99


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_real_tables(load):
    X, labels = load(return_X_y=True)
    model = fit(X)
    assert model.n_clusters_ == 3
    assert agreement(labels, model.labels_) > 0.85


def test_one_gaussian_is_one_cluster():
    assert fit(blobs((60_000,), d=4)[0]).n_clusters_ == 1


@pytest.mark.parametrize("power", [1, "auto"])
def test_a_group_too_rare_for_the_sample_is_found_at_the_end_of_sorted_rows(power):
    X, labels = blobs((200_000, 100_000, 30), d=4, gap=12)
    order = np.argsort(labels, kind="stable")
    model = fit(X[order], power=power)
    assert np.bincount(model.labels_).tolist() == [200_000, 100_000, 30]
    assert rises(model.trace_)
