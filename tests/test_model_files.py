import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs

import stickbreak as sb

FRAME = pd.DataFrame(blobs()[0], columns=["a", "b", "größe"]).assign(same=1.0)


@pytest.fixture(scope="module")
def model():
    family = sb.Gaussian(mean=np.zeros(4), dof=6)
    engine = sb.Variational(init_clusters=4)
    return sb.DirichletProcessMixture(family=family, inference=engine, random_state=3).fit(FRAME)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, change):
    with np.load(path) as file:
        arrays = dict(file)
    change(arrays)
    with open(path, "wb") as file:
        np.savez(file, **arrays)


def test_a_model_comes_back_whole(model, path):
    loaded = sb.load(path)
    assert repr(loaded) == repr(model)
    for name in (name for name in vars(model) if name.endswith("_")):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name))
    np.testing.assert_array_equal(loaded.score_samples(FRAME), model.score_samples(FRAME))
    assert list(path.parent.iterdir()) == [path]


def test_format_1_keeps_opening():
    model = sb.load(Path(__file__).parent / "models" / "dirichlet_process_mixture_1.npz")
    np.testing.assert_array_equal(model.predict(FRAME), blobs()[1])
    assert model.set_aside_ == {"same": "constant"}


@pytest.mark.parametrize("kept", [0, 0.1, 0.99])
def test_a_truncated_file_is_refused(path, kept):
    data = path.read_bytes()
    path.write_bytes(data[: int(kept * len(data))])
    with pytest.raises(ValueError, match="not a readable stickbreak model"):
        sb.load(path)


def test_arrays_of_the_wrong_shape_never_reach_a_kernel(path):
    original = path.read_bytes()
    with np.load(path) as file:
        names = [name for name in file if file[name].dtype == float and file[name].ndim == 2]
        names = [name for name in names if file[name].size]
    assert names
    for name in names:
        path.write_bytes(original)
        rewrite(path, lambda arrays, name=name: arrays.update({name: arrays[name][:, 1:]}))
        with pytest.raises(ValueError, match="shape"):
            sb.load(path)


def test_pickles_are_refused(path):
    rewrite(path, lambda arrays: arrays.update(array0=np.array([print], object)))
    with pytest.raises(ValueError, match="allow_pickle"):
        sb.load(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    newer = np.frombuffer(json.dumps({"format": 99}).encode(), np.uint8)
    rewrite(path, lambda arrays: arrays.update(stickbreak=newer))
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        sb.load(path)
