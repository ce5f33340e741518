"""Components are one cluster unless a valley parts them, or the groups do."""

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import stickbreak as sb
from stickbreak.models.grouped.joining import used_unlike


def fit(X, groups, **settings):
    return sb.HierarchicalDirichletProcessMixture(random_state=0, **settings).fit(X, groups=groups)


@pytest.mark.parametrize("power", [None, "auto"])
@pytest.mark.parametrize("shape", ["uniform", "lognormal"])
def test_one_cloud_is_one_cluster(shape, power):
    rng = np.random.default_rng(1)
    X, groups = getattr(rng, shape)(size=(800, 2)), rng.integers(6, size=800)
    assert fit(X, groups, power=power).n_clusters_ == 1


def test_joining_leaves_the_density_and_a_given_power_joins_nothing():
    (X, labels), groups = make_moons(600, noise=0.06, random_state=1), np.arange(600) % 4
    model, plain = fit(X, groups), fit(X, groups, power=1)
    assert adjusted_rand_score(labels, model.labels_) == 1
    assert np.array_equal(model.predict(X, groups), model.labels_)
    assert model.group_weights_.shape == (4, 2)
    assert plain.n_clusters_ > 4
    assert np.array_equal(model.score_samples(X, groups), plain.score_samples(X, groups))


@pytest.mark.parametrize("n_groups", [8, 600])
def test_groups_part_what_no_valley_does(n_groups):
    rng = np.random.default_rng(1)
    groups = rng.integers(n_groups, size=3000)
    second = rng.random(3000) < np.linspace(0, 1, n_groups)[groups]
    X = rng.normal(size=(3000, 2)) + np.outer(second, [2, 0])
    assert sb.DirichletProcessMixture(random_state=0).fit(X).n_clusters_ == 1
    assert fit(X, groups).n_clusters_ == 2


@pytest.mark.parametrize(("n_groups", "share"), [(3, 0.5), (40, 0.03), (500, 0.3), (500, 0.02)])
def test_chance_seldom_parts_two_clusters(n_groups, share):
    rng = np.random.default_rng(0)
    sizes = rng.multinomial(1000, rng.dirichlet(np.ones(n_groups)), 500)
    own = rng.binomial(sizes, share)
    assert sum(map(used_unlike, 1.0 * own, 1.0 * (sizes - own))) <= 2
