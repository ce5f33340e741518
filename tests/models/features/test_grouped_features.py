"""BP-means for rows in groups."""

from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from helpers import rises
from planted import planted, recovered

import stickbreak as sb
from stickbreak.models.features.grouped import GROUPED_MOVES, GroupedDescent, uses

USED = np.column_stack((np.ones((4, 2), bool), np.eye(4, dtype=bool)))


def shared_and_private(noise=0.3, seed=0):
    rng, groups = np.random.default_rng(seed), np.arange(600) % 4
    truth = (rng.random((600, 6)) < 0.4) & USED[groups]
    return truth @ rng.normal(size=(6, 20)) + rng.normal(0, noise, (600, 20)), truth, groups


@pytest.mark.parametrize("seed", range(3))
def test_shared_and_private_features_are_recovered(seed):
    X, truth, groups = shared_and_private(0.6, seed)
    model = sb.BPMeans(random_state=0)
    found = model.fit_transform(X, groups=groups)
    assert recovered(found, truth) > 0.99
    assert sorted(model.group_features_.T.tolist()) == sorted(USED.T.tolist())
    assert rises(-model.trace_)
    assert model.objective_ == pytest.approx(model.trace_[-1])


def test_a_group_does_not_take_up_a_feature_for_one_doubtful_row():
    X, _, groups = shared_and_private()
    first = sb.BPMeans(random_state=0).fit(X, groups=groups)
    k = np.flatnonzero(~first.group_features_[0])[0]
    X[0] = 0.51 * first.components_[k]
    assert first.transform(X[:1])[0, k] == first.transform(X[:1], [9])[0, k] == 1
    assert first.transform(X[:1], [0])[0, k] == 0
    assert uses(sb.BPMeans(random_state=0).fit_transform(X), groups).sum() == USED.sum() + 1
    assert first.fit(X, groups=groups).group_features_.sum() == USED.sum()


@pytest.mark.parametrize("move", ["regroup", "alternate"])
@pytest.mark.parametrize("seed", range(5))
def test_no_pass_raises_the_objective(move, seed):
    rng, groups = np.random.default_rng(seed), np.arange(40) % 10
    local, rows = rng.uniform(0.5, 4), planted(40, 6, seed=seed)[0]
    descent = GroupedDescent(rows, rng, 3.0, groups=groups, local_penalty=local)
    states = [descent.fit(rng.random((40, 4)) < 0.3)]
    for _ in range(5):
        states.append(getattr(descent, move)(states[-1]))
    objectives = np.array(list(map(descent.objective, states)))
    assert rises(-objectives)
    assert objectives[-1] < objectives[0]
    assert rises(-np.array(descent.converge(states[0], GROUPED_MOVES, 20)[1]))


@pytest.mark.parametrize("local", [0.1, 1.5, 6.0])
@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_case_matches_enumeration(seed, local):
    has, penalty = np.array([[1, 0], [1, 1], [0, 0.6], [1, 0], [0, 0]]), 2.0
    X = has @ [[3, 0, 1], [0, 2, 0]] + np.random.default_rng(seed).normal(0, 0.1, (5, 3))
    groups, columns = np.array([0, 0, 1, 1, 1]), np.array(list(product((0, 1), repeat=5)))[1:]
    least = (X**2).sum()
    for count in 1, 2, 3:
        Z = np.array(list(combinations(columns, count)), float).transpose(0, 2, 1)
        errors = ((X - Z @ np.linalg.pinv(Z) @ X) ** 2).sum(axis=(1, 2))
        used = Z[:, :2].any(axis=1).sum(axis=1) + Z[:, 2:].any(axis=1).sum(axis=1)
        least = min(least, (errors + penalty * count + local * used).min())
    assert least < 4 * (penalty + local)  # so more features cannot win
    model = sb.BPMeans(penalty, local, random_state=0).fit(X, groups=groups)
    assert model.objective_ == pytest.approx(least)


def test_groups_are_named_saved_and_forgotten(tmp_path):
    X, _, groups = shared_and_private()
    frame = pl.DataFrame(X).with_columns(town=groups // 2, street=groups % 2)
    keys = ["town", "street"]
    (model := sb.BPMeans(random_state=0).fit(frame, groups=keys)).save(tmp_path / "model.npz")
    loaded = sb.load(tmp_path / "model.npz")
    assert (loaded.groups_, loaded.group_columns_) == (list(product((0, 1), repeat=2)), keys)
    assert (loaded.objective_, "4 groups" in repr(loaded)) == (model.objective_, True)
    np.testing.assert_array_equal(loaded.transform(frame, keys), model.transform(frame, keys))
    assert model.fit(X).group_features_ is None
    with pytest.raises(ValueError, match="fitted without groups"):
        model.transform(X, groups)


def test_groups_in_noise_have_no_features(tmp_path):
    X, groups = np.random.default_rng(0).uniform(-1, 1, (200, 5)), np.arange(200) % 3
    sb.BPMeans(random_state=0).fit(X, groups=groups).save(tmp_path / "model.npz")
    model = sb.load(tmp_path / "model.npz")
    assert (model.group_features_.shape, model.transform(X, groups).shape) == ((3, 0), (200, 0))


@pytest.mark.parametrize(
    ("settings", "groups", "cause"),
    [
        ({"local_penalty": 1}, None, "needs groups"),
        ({"local_penalty": -1}, [0, 1, 1], "local_penalty"),
        ({"n_components": 2}, [0, 1, 1], "does not go with groups"),
        ({}, [0, 1], "groups has 2 rows"),
    ],
)
def test_bad_input_is_named(settings, groups, cause):
    with pytest.raises(ValueError, match=cause):
        sb.BPMeans(**settings).fit(np.eye(3), groups=groups)
