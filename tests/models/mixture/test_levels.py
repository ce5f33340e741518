"""The tree over a mixture of a table."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import agreement, blobs
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import stickbreak as sb
from stickbreak.engine.tree import Links

X, LABELS = blobs()


@pytest.fixture(scope="module")
def model():
    return sb.DirichletProcessMixture(random_state=0).fit(X)


@pytest.mark.parametrize("seed", range(5))
def test_merges_by_loss_are_those_of_a_plain_search(seed):
    def score(stats):
        return (stats[:, 1:] ** 2).sum(axis=1) / stats[:, 0]

    stats = np.c_[np.ones(12), np.random.default_rng(seed).normal(size=(12, 2))]
    groups, losses = list(stats), []
    while len(groups) > 1:
        loss, a, b = min(
            (score(np.array([groups[a], groups[b], groups[a] + groups[b]])) @ [1, 1, -1], a, b)
            for a, b in itertools.combinations(range(len(groups)), 2)
        )
        groups[a] = groups[a] + groups.pop(b)
        losses.append(loss)
    np.testing.assert_allclose(
        np.exp(Links.by_loss(stats, score).heights), np.clip(losses, 1e-3, None)
    )


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 20, 70])
def test_every_level_labels_the_rows_and_survives_saving(model, count, tmp_path):
    level = model.cut(count)
    assert level.n_clusters_ == count == level.predict_proba(X).shape[1]
    np.testing.assert_array_equal(level.labels_, level.predict(X))
    model.save(tmp_path / "whole.npz")
    level.save(tmp_path / "level.npz")
    copies = sb.load(tmp_path / "whole.npz"), pickle.loads(pickle.dumps(model))
    for other in sb.load(tmp_path / "level.npz"), *(each.cut(count) for each in copies):
        np.testing.assert_allclose(other.predict_proba(X), level.predict_proba(X))


def test_levels_go_on_below_the_components(model):
    assert model.levels_[-1] > model.n_components_
    opened = model.split(1)
    parents = pd.crosstab(opened.labels_, model.labels_).to_numpy() > 0
    assert (parents.sum(axis=1) == 1).all()
    assert parents.sum(axis=0).tolist() == [1, opened.n_clusters_ - 2, 1]
    assert agreement(opened.cut(3).labels_, model.labels_) == 1


def test_a_cut_follows_the_rows_where_one_component_holds_several_groups():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    table = rng.normal(size=(90, 5)) / 10 + np.array([0.0, 1, 5])[labels, None]
    one = sb.FiniteMixture(1, random_state=0).fit(table)
    assert agreement(one.cut(3).labels_, labels) == 1


def test_no_row_is_pickled_and_later_changes_to_the_table_do_no_harm():
    table = X.copy()
    model = sb.DirichletProcessMixture(random_state=0).fit(table)
    assert all(row.tobytes() not in pickle.dumps(model) for row in X[:20])
    table[:] = 0
    np.testing.assert_array_equal(model.cut(6).labels_, model.cut(6).predict(X))


def test_memberships_feed_a_pipeline():
    mixture = sb.DirichletProcessMixture(random_state=0).set_output(transform="pandas")
    assert make_pipeline(mixture, LogisticRegression()).fit(X, LABELS).score(X, LABELS) == 1
    frame = mixture.transform(X)
    assert list(frame) == [f"dirichletprocessmixture{k}" for k in range(3)]
    np.testing.assert_array_equal(frame, mixture.predict_proba(X))
