"""The default answer: one cloud is one cluster, shapes are whole, and noise adds nothing."""

import numpy as np
import pandas as pd
import pytest
from helpers import agreement, blobs
from sklearn.datasets import load_wine, make_circles, make_moons

import stickbreak as sb

X, LABELS = blobs((300, 300, 300), gap=8)


def fit(X, **more):
    return sb.DirichletProcessMixture(random_state=0).fit(X, **more)


CLOUDS = {
    "uniform": lambda rng: rng.random((2000, 4)),
    "flat square": lambda rng: rng.random((2000, 2)),
    "lognormal": lambda rng: rng.lognormal(size=(1000, 4)),
    "heavy tails": lambda rng: rng.standard_t(3, (1000, 3)),
    "counts": lambda rng: rng.poisson(3, (1000, 3)),
    "correlated": lambda rng: np.exp(rng.normal(size=(600, 5)) / 2 + rng.normal(size=(600, 1))),
    "categories": lambda rng: pd.DataFrame(rng.choice(list("abc"), (1000, 4)), columns=[*"wxyz"]),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_one_cloud_is_one_cluster(name):
    assert fit(CLOUDS[name](np.random.default_rng(0))).n_clusters_ == 1


NOISE = {
    "lognormal": lambda rng: rng.lognormal(size=(900, 3)),
    "wide": lambda rng: rng.normal(size=(900, 500)),
    "one-hot": lambda rng: np.eye(5)[rng.integers(5, size=900)],
    "flags": lambda rng: rng.integers(2, size=(900, 2)),
    "scale": lambda rng: rng.integers(1, 5, (900, 1)),
}


@pytest.mark.parametrize("name", NOISE)
def test_columns_of_noise_add_no_cluster_and_have_no_relevance(name):
    model = fit(np.c_[X, NOISE[name](np.random.default_rng(0))])
    assert model.n_clusters_ == 3
    assert agreement(model.labels_, LABELS) > 0.99
    relevance = list(model.relevance_.values())
    assert max(relevance[3:]) < 0.02 < 0.4 < max(relevance[:3]) <= 1


@pytest.mark.parametrize("seed", range(4))
def test_two_classes_of_yes_and_no(seed):
    rng = np.random.default_rng(seed)
    assert fit(rng.random((2000, 8)) < rng.choice([0.15, 0.85], (2000, 1))).n_clusters_ == 2


def test_two_groups_in_one_of_ten_columns():
    table, labels = np.random.default_rng(0).normal(size=(200, 10)), np.arange(200) % 2
    table[:, 0] += 4 * labels
    assert agreement(fit(table).labels_, labels) > 0.8


def test_repeats_and_weights_add_no_structure():
    wine = load_wine().data
    once = fit(wine).labels_
    assert agreement(fit(wine.repeat(3, axis=0)).labels_[::3], once) > 0.95
    assert agreement(fit(wine, sample_weight=np.full(len(wine), 3)).labels_, once) > 0.95


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        make_moons(800, noise=0.06, random_state=0),
        make_circles(1000, noise=0.04, factor=0.5, random_state=0),
    ],
)
def test_a_shape_of_many_components_is_one_cluster(table, labels):
    model = fit(table)
    assert model.n_components_ > 4
    assert agreement(model.labels_, labels) > 0.99


def test_odd_rows_are_unusual_and_no_cluster():
    odd = np.random.default_rng(0).normal(60, 0.5, (4, 3))
    model = fit(table := np.vstack((X, odd)))
    assert model.n_clusters_ == 3
    assert set(np.argsort(-model.unusualness(table))[:4]) == set(range(900, 904))


@pytest.mark.parametrize("count", [2, 3])
def test_strokes_that_cross_are_clusters(count):
    rng, labels = np.random.default_rng(0), np.arange(1200) % count
    points = (rng.uniform(-1, 1, 1200) + 0.03j * rng.normal(size=1200)) * np.exp(
        1j * (labels + 0.3)
    )
    model = fit(np.c_[points.real, points.imag])
    assert model.n_clusters_ == count
    assert agreement(model.labels_, labels) > 0.75


def test_scattered_noise_is_no_cluster():
    rng, (rings, labels) = (
        np.random.default_rng(0),
        make_circles(1000, noise=0.02, factor=0.2, random_state=0),
    )
    model = fit(np.vstack((rings, rng.normal(size=(50, 2)))))
    assert model.n_clusters_ == 2
    assert agreement(model.labels_[:1000], labels) > 0.99


def test_numbers_may_be_given_a_prior_of_arrays():
    family = sb.Product(numbers=sb.Gaussian(mean=np.zeros(3)))
    assert sb.DirichletProcessMixture(family=family, random_state=0).fit(X).n_clusters_ == 3
