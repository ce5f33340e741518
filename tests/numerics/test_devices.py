"""The device's form of each primitive, and Gaussian processes, against the host's."""

import pickle
import sys

import numpy as np
import pytest
from device_helpers import close, on_devices

import stickbreak as sb
from stickbreak.data.columns import extremes
from stickbreak.kernels import (
    Constant,
    Kernel,
    Linear,
    Matern,
    Noise,
    Periodic,
    RationalQuadratic,
    SquaredExponential,
)
from stickbreak.models.regression import dense, heuristics
from stickbreak.numerics import cholesky, gram
from stickbreak.numerics.devices import on_device, to_host
from stickbreak.numerics.matrices import collect, project
from stickbreak.numerics.softmax import best, best_three, softmax


@pytest.mark.parametrize("cross", [True, False])
@pytest.mark.parametrize("d", [1, 5])
@on_devices
def test_expansion_and_products(put, cross, d):
    rng = np.random.default_rng(0)
    rows, units = rng.normal(size=(48, d)), rng.uniform(0.5, 2, (3, d))
    here, there = (gram.expand(values, *units, cross) for values in (rows, put(rows)))
    np.testing.assert_allclose(to_host(there), here, rtol=1e-14)
    coefficients, shares = rng.normal(size=(3, len(here))), rng.random((3, 48))
    close(to_host(project(coefficients, there)), project(coefficients, here))
    close(collect(put(shares), there), collect(shares, here))


@pytest.mark.parametrize("count", [1, 2, 6])
@on_devices
def test_softmax_and_ranking(put, count):
    rng = np.random.default_rng(1)
    scores, offsets = 20 * rng.normal(size=(count, 64)), rng.normal(size=count)
    offsets[5:], scores[:, 0] = -np.inf, -offsets.clip(-9)
    for found, expected in zip(
        *(best_three(s, offsets) for s in (put(scores), scores)), strict=True
    ):
        close(found, expected)
    close(best(put(scores), offsets), best(scores, offsets))
    there, weights = put(scores), rng.random(64).round(1)
    close(softmax(there, offsets, weights), softmax(scores, offsets, weights), 1e-8)
    close(to_host(there), scores)
    assert ((to_host(there) == 0) == (scores == 0)).all()


@on_devices
def test_extremes(put):
    values = np.array([[1, np.nan, np.nan, 0.5], [-3, 2, np.nan, np.inf], [np.nan, 9.5, 1, 0]])
    weights = np.array([1.0, 2.0, 0.0])
    close(extremes(put(values), weights), extremes(values, weights))


@on_devices
def test_cholesky_reads_one_triangle_and_adds_jitter(put):
    rng = np.random.default_rng(2)
    root = rng.normal(size=(300, 400))
    matrix = np.where(np.tri(300) > 0, root @ root.T, np.nan)
    close(to_host(cholesky.factor(lambda: put(matrix))), cholesky.factor(matrix.copy))
    lower = to_host(cholesky.factor(lambda: put(np.ones((40, 40)))))
    close(lower @ lower.T, np.ones((40, 40)))
    with pytest.raises(ValueError, match="not positive definite"):
        cholesky.factor(lambda: put(np.ones((40, 40)) - 0.5 * np.eye(40)))


@pytest.mark.parametrize(
    "kernel",
    [
        Matern(np.array([1.0, 2.0, 3.0]), 2.0),
        Matern(1.5, nu=1.5) + Matern(2.0, nu=0.5, columns=[2, 0]),
        SquaredExponential(2.0) * Periodic(1.0, 3.0, columns=1) + Constant(0.3),
        RationalQuadratic(alpha=0.7) + Linear(np.array([0.1, 0.2]), [1, 2], [0, 1]) + Linear(0.2),
    ],
    ids=["matern", "rough", "product", "linear"],
)
@on_devices
def test_evidence_and_its_derivatives(put, kernel, monkeypatch):
    monkeypatch.setattr(dense, "_DEVICE_STRIP", 32)
    rng = np.random.default_rng(3)
    X, y, kernel = rng.normal(size=(70, 3)), rng.normal(size=70), (Noise(0.2) + kernel).settled(3)
    (value, gradient), expected = dense.evidence(kernel, put(X), y), dense.evidence(kernel, X, y)
    close(np.append(value, gradient), np.append(*expected))
    free = np.ones(len(gradient), bool)
    close(dense.information(kernel, put(X), y, free), dense.information(kernel, X, y, free), 1e-6)


def curve(n=150):
    rng = np.random.default_rng(4)
    X = rng.uniform(-3, 3, (n, 2))
    return X, np.sin(X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=n)


@on_devices
def test_regression_matches_the_host_and_opens_there(put, tmp_path):
    X, y = curve()
    X = (X + 1e3).astype(np.float32)
    here, there = (sb.GPRegressor(random_state=0).fit(*Xy) for Xy in ((X, y), (put(X), put(y))))
    assert on_device(there._solver.X)
    close(there.log_evidence_, here.log_evidence_, 1e-6)
    expected = np.array(here.predict(X + 0.1, True))
    close(np.array(there.predict(put(X + 0.1), True)), expected, 1e-5)
    close(there._solver.joint(X[:5] + 0.1)[1], here._solver.joint(X[:5] + 0.1)[1], 1e-6)
    close(there.predict(X + 0.1), expected[0], 1e-5)
    assert not on_device(pickle.loads(pickle.dumps(there))._solver.X)
    there.save(tmp_path / "model.npz")
    close(np.array(sb.load(tmp_path / "model.npz").predict(X + 0.1, True)), expected, 1e-5)


@on_devices
def test_a_device_stays_exact_on_more_rows(put, monkeypatch):
    monkeypatch.setattr(heuristics, "DENSE_ROWS", 50)
    (X, y), kernel = curve(), Matern(1.0, 1.0)
    assert sb.GPRegressor(kernel, noise=0.1).fit(put(X), y).solver_ == "cholesky"
    assert sb.GPRegressor(kernel, noise=0.1, device="cpu").fit(put(X), y).solver_ == "vecchia"


class Overlap(Kernel):
    learned = ()

    def cross(self, A, B):
        return np.exp(-np.abs(A[:, None] - B).sum(axis=2))


@pytest.mark.parametrize(
    "options", [{"kernel": Overlap(), "noise": 0.1}, {"solver": "vecchia"}], ids=["own", "vecchia"]
)
@on_devices
def test_what_a_device_cannot_run_goes_to_the_host(put, options):
    X, y = curve(60)
    here, there = (sb.GPRegressor(**options, random_state=0).fit(Z, y) for Z in (X, put(X)))
    np.testing.assert_array_equal(there.predict(put(X)), here.predict(X))


@pytest.mark.parametrize("inference", ["ep", "laplace"])
@on_devices
def test_classification_matches_the_host(put, inference):
    X, y = curve(80)
    here, there = (
        sb.GPClassifier(inference=inference, random_state=0).fit(Z, y > 0) for Z in (X, put(X))
    )
    close(there.predict_proba(put(X)), here.predict_proba(X), 1e-5)


def test_cuda_without_a_library_says_so(monkeypatch):
    for library in "torch", "cupy":
        monkeypatch.delitem(sys.modules, library, raising=False)
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(ValueError, match="PyTorch is not installed and CuPy is not installed"):
        sb.GPRegressor(device="cuda").fit(*curve())
    with pytest.raises(ValueError, match="device must be"):
        sb.GPRegressor(device="gpu").fit(*curve())


def test_a_device_without_doubles_is_refused():
    xp, (X, y) = pytest.importorskip("array_api_strict"), curve(30)
    X = xp.asarray(X.astype(np.float32), device=xp.Device("no_float64"))
    with pytest.raises(ValueError, match="no double precision"):
        sb.GPRegressor().fit(X, y)
    assert sb.GPRegressor(device="cpu").fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("counts", [False, True])
@on_devices
def test_a_chosen_likelihood_matches_the_host(put, counts):
    X, y = curve()
    y = np.random.default_rng(0).poisson(np.exp(y)) if counts else np.exp(2 * y)
    here, there = (sb.GPRegressor(random_state=0).fit(Z, y) for Z in (X, put(X)))
    assert here.likelihood_ == there.likelihood_ != "normal"
    np.testing.assert_allclose(there.predict_interval(X), here.predict_interval(X), rtol=1e-5)
