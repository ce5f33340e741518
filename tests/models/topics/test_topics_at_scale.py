"""Topic models in shards, on a cluster, resumed and interrupted."""

import os

import numpy as np
import pandas as pd
import psutil
import pytest
from franchise_helpers import planted
from interruptions import at_message, ctrl_c, resumed
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning

import stickbreak as sb
from stickbreak.models.topics import heuristics, run, shards
from stickbreak.persistence.checkpoints import Interrupted

X, TOPICS = planted(6, 240, 50, 200)
X[7] = 0
FLAT = sb.HDPTopicModel(n_warmup=20, n_draws=10, random_state=0)
TREE = sb.NestedCRPTopicModel(n_warmup=20, n_draws=10, random_state=0)
ANY_DEPTH = clone(TREE).set_params(depth="auto")
BRIEF = clone(FLAT).set_params(n_warmup=6, n_draws=2)


@pytest.fixture
def brief(monkeypatch):
    """The local fit in two shards, with one round of moves, as tasks take long."""
    monkeypatch.setattr(shards, "shards_for", lambda n: 2)
    monkeypatch.setattr(run.Run, "_settled", lambda run: len(run.counts) > 1)
    monkeypatch.setattr(heuristics, "ROUND", 2)
    monkeypatch.setattr(run, "warmed", lambda run: run)
    return clone(BRIEF).fit(X)


def matches(model):
    return (np.sqrt(TOPICS) @ np.sqrt(model.components_).T).max(axis=1)


@pytest.mark.parametrize("count", [4, 8])
def test_shards_find_the_topics_of_a_sorted_corpus(count, monkeypatch):
    monkeypatch.setattr(shards, "shards_for", lambda n: count)
    model = clone(FLAT).fit(X[np.argsort((X @ np.sqrt(TOPICS).T).argmax(axis=1))])
    assert model.n_topics_ == 6
    assert matches(model).min() > 0.95


def test_dask_blocks_of_any_size_give_the_local_fit(brief, client):
    import dask.array as da

    blocks = da.from_array(X, (70, 200)).map_blocks(sparse.csr_array)
    model = clone(BRIEF).fit(blocks)
    assert_array_equal(model.components_, brief.components_)
    assert_array_equal(model.transform(da.from_array(X, (100, 60))), brief.transform(X))


def test_a_lost_worker_changes_nothing_and_little_is_repeated(brief, cluster, client):
    def kill():
        tasks.append(len(cluster.scheduler.tasks))
        holder = max(held := client.has_what(), key=lambda worker: len(held[worker]))
        assert held[holder]
        psutil.Process(client.run(os.getpid, workers=[holder])[holder]).kill()

    tasks = []
    with sb.use_cluster(client), at_message("averaging", 2, kill):
        model = clone(BRIEF).fit(sparse.csr_array(X))
    assert_array_equal(model.components_, brief.components_)
    assert 0 < tasks[0] < 30  # of several hundred so far


def test_stored_counts_are_checked_and_named(tmp_path):
    da = pytest.importorskip("dask.array")
    frame = pd.DataFrame(X).add_prefix("w")
    frame.to_parquet(tmp_path / "t.parquet")
    model = clone(BRIEF).fit(tmp_path / "t.parquet")
    assert model.top_words(3) == clone(BRIEF).fit(frame).top_words(3)
    last = np.arange(len(X))[:, None] == len(X) - 1
    with pytest.raises(ValueError, match="Negative"):
        clone(BRIEF).fit(da.from_array(X - last, (100, 200)))
    with pytest.warns(DataConversionWarning, match="rounded up"):
        rounded = clone(BRIEF).fit(da.from_array(X / (1 + last / 100), (100, 200)))
    assert_array_equal(rounded.components_, model.components_)


@pytest.mark.parametrize(
    ("model", "message", "count"),
    [
        (FLAT, "warming up", 13),
        (FLAT, "splitting", 3),
        (FLAT, "averaging", 8),
        (TREE, "sweep", 12),
        (TREE, "averaging", 7),
        (ANY_DEPTH, "sweep", 12),
        (ANY_DEPTH, "averaging", 14),
    ],
)
def test_a_resumed_fit_reaches_the_unbroken_result(model, message, count, tmp_path):
    unbroken, second = resumed(model, tmp_path, message, count, sparse.csr_array(X))
    assert_array_equal(second.components_, unbroken.components_)
    assert_array_equal(second.transform(X), unbroken.transform(X))
    assert second.n_iter_ == unbroken.n_iter_


def test_a_fit_is_resumed_after_its_pilot_and_in_its_second_offer(tmp_path):
    blurred = np.random.default_rng(0).multinomial(40, 0.5 * TOPICS[np.arange(300) % 3] + 0.5 / 200)
    many = np.random.default_rng(0).poisson(np.kron(np.eye(40), np.full((6, 10), 3)))
    for counts, mixed, stop in (blurred, None, ("splitting", 2)), (many, True, ("warming up", 23)):
        unbroken, second = resumed(clone(FLAT).set_params(mixed=mixed), tmp_path, *stop, counts)
        assert_array_equal(second.components_, unbroken.components_)


def test_a_fit_in_shards_is_resumed(brief, tmp_path):
    assert_array_equal(resumed(BRIEF, tmp_path, "warming", 6, X)[1].components_, brief.components_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (FLAT, "splitting"),
        (FLAT, "averaging: sweep 8"),
        (TREE, "averaging: sweep 8"),
        (ANY_DEPTH, "trying a depth of 3"),
    ],
)
def test_ctrl_c_leaves_the_topics_so_far(model, message, tmp_path):
    model = clone(model)
    with at_message(message, 1, ctrl_c), pytest.raises(Interrupted):
        model.fit(X, vocabulary=[f"w{w}" for w in range(200)])
    model.save(tmp_path / "model.npz")
    model = sb.load(tmp_path / "model.npz")
    assert model.stop_reason_ == "interrupted"
    assert model.top_words(1)[0][0].startswith("w")
    pooled = X.sum(axis=0)[X.any(axis=0)] / X.sum()
    assert model.perplexity(X) < 0.7 * np.exp(-pooled @ np.log(pooled))
