"""Resumed fits reach the result of unbroken ones, and Ctrl-C keeps the best model so far."""

import numpy as np
import pytest
from interruptions import at_message, ctrl_c, resumed
from numpy.testing import assert_array_equal

import stickbreak as sb
from stickbreak.models.mixture import sampling
from stickbreak.persistence import archive, checkpoints
from stickbreak.persistence.snapshots import freeze, thaw

pytestmark = pytest.mark.filterwarnings("ignore:the chains disagree")


def rows(n):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 2)) + np.array([[0, 0], [4, 0], [0, 9]])[rng.integers(3, size=n)]


@pytest.mark.parametrize(("start", "count"), [("searching", 2), ("searching", 6), ("pass", 2)])
def test_a_resumed_search_reaches_the_unbroken_result(tmp_path, start, count):
    model = sb.DirichletProcessMixture(random_state=0)
    unbroken, second = resumed(model, tmp_path, start, count, rows(15_000))
    assert_array_equal(second.labels_, unbroken.labels_)
    assert_array_equal(second.means_, unbroken.means_)
    assert_array_equal(second.trace_, unbroken.trace_)


@pytest.mark.parametrize("engine", [sb.Gibbs, sb.SliceGibbs])
@pytest.mark.parametrize("family", ["auto", sb.VonMises()])
def test_resumed_chains_give_the_unbroken_draws(tmp_path, monkeypatch, engine, family):
    monkeypatch.setattr(sampling, "_TURN_NUMBERS", 5000)
    (X := rows(60))[::7, 0] = np.nan
    model = sb.PitmanYorMixture(family=family, inference=engine(30, 5, 2), random_state=0)
    unbroken, second = resumed(model, tmp_path, "sweep", 3, X)
    assert_array_equal(second.partitions_, unbroken.partitions_)
    assert_array_equal(second.score_samples(X), unbroken.score_samples(X))


def test_a_checkpoint_of_other_data_is_refused_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "EVERY", 0.0)
    model, path = sb.DirichletProcessMixture(random_state=0), tmp_path / "c.npz"
    with at_message("pass", 1, ctrl_c), pytest.raises(KeyboardInterrupt):
        model.fit_resumable(path, rows(300))
    with pytest.raises(ValueError, match="other data"):
        model.fit_resumable(path, rows(301))
    with pytest.raises(ValueError, match="whole number as random_state"):
        sb.DirichletProcessMixture().fit_resumable(path, rows(300))
    assert path.exists()
    model.save(path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        model.fit_resumable(path, rows(300))


def test_a_fit_goes_on_when_no_checkpoint_can_be_written(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoints, "EVERY", 0.0)
    monkeypatch.setattr(archive, "write", full)
    model = sb.DirichletProcessMixture(random_state=0).fit_resumable(tmp_path / "c", rows(300))
    assert model.n_clusters_ == 3
    assert "No space left" in caplog.text


def test_ctrl_c_leaves_a_model_that_predicts_and_saves(tmp_path):
    model, X = sb.DirichletProcessMixture(random_state=0), rows(15_000)
    with at_message("pass", 1, ctrl_c), pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert model.stop_reason_ == "interrupted"
    model.save(tmp_path / "m.npz")
    finished = sb.DirichletProcessMixture(random_state=0).fit(X)
    assert sb.load(tmp_path / "m.npz").score(X) == pytest.approx(finished.score(X), abs=0.01)


def test_a_snapshot_keeps_what_is_shared_and_builds_only_our_classes():
    rng, large, small = np.random.default_rng(0), np.zeros(9), np.asfortranarray(np.eye(2, 3))
    snapshot = freeze({"a": [small, small], "b": (large, rng.spawn(1)[0])}, [large, rng])
    later = np.random.default_rng(0)
    state = thaw(snapshot, [large, later])
    assert state["a"][0] is state["a"][1]
    assert state["a"][0].flags.f_contiguous
    assert state["b"][0] is large
    assert later.spawn(1)[0].random() == rng.spawn(1)[0].random()
    with pytest.raises(KeyError):
        thaw([["object", "pathlib", "Path", ["dict", []]], []], [])


def attribute(node, name):
    """The node of a snapshot that holds the first attribute of this name."""
    if isinstance(node, list) and len(node) == 2 and isinstance(node[0], str) and node[0] == name:
        return node
    inner = (attribute(item, name) for item in node) if isinstance(node, list) else ()
    return next(filter(None, inner), None)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("labels", lambda node: ["array", node[1] + 10**6, False]),
        ("labels", lambda node: ["array", node[1][:30], False]),
        ("labels", lambda node: ["array", node[1] / 2, False]),
        ("gapped", lambda node: ["array", node[1] + 10**6, False]),
        ("scratch", lambda node: ["tuple", [["array", np.zeros(1), False]] * 2]),
        ("done", lambda _: -(2**40)),
        ("chain", lambda _: None),
        ("rng", lambda _: ["seen", 10**6]),
    ],
)
def test_a_state_that_does_not_fit_is_refused_though_its_digest_does(
    tmp_path, monkeypatch, name, change
):
    monkeypatch.setattr(sampling, "_TURN_NUMBERS", 5000)
    monkeypatch.setattr(checkpoints, "EVERY", 0.0)
    monkeypatch.setattr(checkpoints, "_RESTS", 0)
    (X := rows(60))[::7, 0], path = np.nan, tmp_path / "c.npz"
    model = sb.PitmanYorMixture(inference=sb.Gibbs(30, 5, 1), random_state=0)
    with at_message("sweep", 3, ctrl_c), pytest.raises(KeyboardInterrupt):
        model.fit_resumable(path, X)
    identity, entries = archive.read(path, lambda _, content: content())
    node = attribute([*entries.values()][-1], name)
    node[1] = change(node[1])
    archive.write(path, "checkpoint", [identity, entries])
    with pytest.raises(ValueError, match=r"^the fit cannot go on from .*remove it to start again$"):
        model.fit_resumable(path, X)
