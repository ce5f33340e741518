"""Grouped mixtures on data sets and clusters, resumed, and interrupted."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import agreement
from interruptions import at_message, ctrl_c, resumed
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import stickbreak as sb
from stickbreak.data import groups as group_cells
from stickbreak.data import parquet
from stickbreak.numerics import distributed as clusters
from stickbreak.persistence.checkpoints import Interrupted

pytestmark = pytest.mark.filterwarnings("ignore:the chains disagree")
SHORT = sb.Gibbs(n_draws=8, n_warmup=4, n_chains=2)
HDP = sb.HierarchicalDirichletProcessMixture(random_state=0)
SAMPLERS = {
    "hierarchical": clone(HDP).set_params(inference=SHORT),
    "nested": sb.NestedDirichletProcessMixture(inference=SHORT, random_state=0),
}
COLUMNS, LEVELS = ["x", "y"], ["side", "site"]

# Sorted by group. The last group is rare, and alone has the last cluster.
_RNG = np.random.default_rng(0)
SITES = np.repeat(range(5), [9000, 6000, 6000, 3000, 30])
LABELS = np.where(SITES == 4, 3, (SITES // 2 + (_RNG.random(len(SITES)) < 0.2)))
_POINTS = np.array([[0, 0], [9, 0], [0, 9], [12, 12]])[LABELS] + _RNG.normal(size=(len(SITES), 2))
TABLE = pd.DataFrame(_POINTS, columns=COLUMNS).assign(
    side=np.where(SITES < 2, "west", "east"), site=SITES
)
SMALL = TABLE[:24_000:80]


@pytest.fixture(scope="module")
def local():
    return clone(HDP).fit(TABLE[COLUMNS], groups=TABLE[LEVELS])


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BLOCK_CELLS", 30_000)
    pq.write_table(pa.table(TABLE), tmp_path / "t.parquet", row_group_size=7000)
    return tmp_path / "t.parquet"


def assert_same(model, local):
    assert model.groups_ == local.groups_
    assert_array_equal(model.labels_, local.labels_)
    assert_allclose(model.group_weights_, local.group_weights_, atol=1e-8)


def test_a_rare_group_at_the_end_of_a_file_keeps_its_own_cluster(local, path):
    model = clone(HDP).fit(path, groups=LEVELS)
    assert list(model.feature_names_in_) == COLUMNS
    assert model.group_columns_ == LEVELS
    assert model.n_clusters_ == 4
    assert agreement(model.labels_, LABELS) > 0.999
    assert model.group_weights_[model.groups_.index(("east", 4)), 3] > 0.9
    assert_same(model, local)
    assert_allclose(model.score_samples(path, LEVELS), local.score_samples(TABLE, TABLE[LEVELS]))


def test_groups_by_name_by_array_and_in_blocks_are_the_same(local, path, monkeypatch):
    expected = local.predict_proba(TABLE, TABLE[LEVELS])
    monkeypatch.setattr(group_cells, "_BLOCK_ROWS", 5000)
    for X, groups in (TABLE, LEVELS), (path, TABLE[LEVELS].to_numpy()):
        assert_allclose(local.predict_proba(X, groups), expected)
    assert_allclose(local.score_samples(TABLE, "side"), local.score_samples(TABLE, TABLE["side"]))
    assert local.score(TABLE[:1], groups=["west"]) == local.score(TABLE[:1], groups=["side"])


def test_folders_named_after_groups_are_a_column(tmp_path):
    pq.write_to_dataset(pa.table(SMALL[[*COLUMNS, "site"]]), tmp_path, ["site"])
    model = clone(HDP).fit(tmp_path, groups="site")
    assert_same(model, clone(HDP).fit(SMALL[COLUMNS], groups=SMALL["site"]))


def test_long_identifiers_stay_apart():
    ids = 2**60 + SMALL["site"]
    model = clone(HDP).fit(SMALL[COLUMNS], groups=ids)
    assert model.groups_ == [2**60 + site for site in range(4)]
    assert model.score(SMALL, groups=ids.to_numpy()) > model.score(SMALL) + 0.3


def test_bad_groups_are_named(path):
    for X, groups, message in [
        (path, ["side", "town"], "X has no column 'town'"),
        (_POINTS, "site", "X has no column 'site'"),
        (TABLE, ["site", "site"], "twice"),
        (TABLE[LEVELS], LEVELS, "no column is left"),
        (path, SITES[1:], "24029 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            clone(HDP).fit(X, groups=groups)
    gapped = TABLE.assign(side=TABLE["side"].where(TABLE.index < 21_000))  # a whole block
    pq.write_table(pa.table(gapped), path, row_group_size=7000)
    with pytest.raises(ValueError, match=r"'side' is missing at row 21000 \(3030 in all"):
        clone(HDP).fit(path, groups=LEVELS)


def test_on_a_cluster_a_pass_sends_no_rows_and_no_groups(local, client, monkeypatch):
    import dask.array as da
    import dask.dataframe as dd
    from distributed.protocol.pickle import dumps

    def measured(client, function, *arguments):
        sent.append(len(dumps((function, arguments[1:]))))
        return submit(client, function, *arguments)

    sent, submit, frame = [], clusters.submit, dd.from_pandas(TABLE, npartitions=3)
    monkeypatch.setattr(clusters, "submit", measured)
    with at_message("pass 1 with groups", 1, sent.clear):
        model = clone(HDP).fit(frame, groups=LEVELS)
    assert_same(model, local)
    assert sent[0] < 0.25 * len(TABLE)
    expected = local.score_samples(TABLE, TABLE["side"])
    assert_allclose(local.score_samples(frame, frame["side"].repartition(npartitions=2)), expected)
    sides = da.from_array(TABLE["side"].to_numpy(str), 5000)
    assert_allclose(local.score_samples(da.from_array(_POINTS, (9000, 2)), sides), expected)


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers_give_the_same_draws_on_a_cluster_and_when_resumed(name, cluster, tmp_path):
    model, data = SAMPLERS[name], SMALL[[*COLUMNS, "site"]]
    unbroken, second = resumed(model, tmp_path, "sweep", 7, data, groups="site")
    with sb.use_cluster(cluster.scheduler_address):
        spread = clone(model).fit(data, groups="site")
    for other in second, spread:
        assert_same(other, unbroken)
        assert other.draws_.keys() == unbroken.draws_.keys()
        for key, draws in unbroken.draws_.items():
            assert_array_equal(other.draws_[key], draws)
        if name == "nested":
            assert_array_equal(other.group_coclustering_, unbroken.group_coclustering_)


@pytest.mark.parametrize(("message", "count"), [("weighing the groups", 2), ("pass", 6)])
def test_a_resumed_fit_reaches_the_unbroken_result(message, count, tmp_path):
    model = clone(HDP).set_params(inference=sb.Variational(max_iter=6, tol=0))
    with pytest.warns(match="max_iter"):
        unbroken, second = resumed(model, tmp_path, message, count, SMALL, groups=LEVELS)
    assert_array_equal(second.trace_, unbroken.trace_)
    assert_same(second, unbroken)


@pytest.mark.parametrize(
    ("model", "message"),
    [(HDP, "pass 1 over"), (HDP, "pass 1 with groups"), *((m, "sweep") for m in SAMPLERS.values())],
)
def test_ctrl_c_leaves_the_best_model_so_far(model, message, tmp_path):
    model = clone(model)
    with at_message(message, 1 + (message == "sweep"), ctrl_c), pytest.raises(Interrupted):
        model.fit(SMALL[[*COLUMNS, "site"]], groups="site")
    model.save(tmp_path / "model.npz")
    model = sb.load(tmp_path / "model.npz")
    assert model.stop_reason_ == "interrupted"
    assert agreement(model.predict(SMALL, "site"), LABELS[:24_000:80]) > 0.99
    assert (np.ptp(model.group_weights_, axis=0).max() > 0.5) == ("over" not in message)
    classes = getattr(model, "group_labels_", [0, 0, 1, 1])  # one draw, which may part like groups
    assert set(classes[:2]).isdisjoint(classes[2:])
