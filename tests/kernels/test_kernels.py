import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import kernels as sk

from stickbreak.kernels import (
    Constant,
    Linear,
    Matern,
    Noise,
    Periodic,
    RationalQuadratic,
    SquaredExponential,
)
from stickbreak.kernels.learning import log_values, with_log_values
from stickbreak.models.regression import dense, gp_classification
from stickbreak.models.regression.approximations import ENGINES
from stickbreak.models.regression.dense import Vecchia
from stickbreak.models.regression.sites import Logit, Probit
from stickbreak.models.regression.state_space import StateSpace
from stickbreak.numerics import cholesky
from stickbreak.numerics.pool import Pool

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(200, 2)), RNG.normal(size=200)
X[1] = X[0]
KERNELS = [
    SquaredExponential([0.7, 2.0], 1.5),
    RationalQuadratic(0.8, 2.0, alpha=0.6),
    *(Matern([1.2, 0.5], 0.7, nu=nu) for nu in (0.5, 1.5, 2.5)),
    Periodic(1.3, 2.1, 0.9),
    Linear([0.4, 1.5], origin=0.3),
    2.0 * Matern(0.6, columns=[1]) * (Periodic(columns=0) + Linear(0.5)) + Constant(0.2),
]


def differences(function, kernel, step=1e-5):
    logs = log_values(kernel)
    values = [
        [function(with_log_values(kernel, logs + sign * step * unit))[0] for sign in (1, -1)]
        for unit in np.eye(len(logs))
    ]
    return np.subtract(*np.transpose(values)) / (2 * step)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SquaredExponential(0.7, 2.0), 2.0 * sk.RBF(0.7)),
        (RationalQuadratic(0.8, alpha=0.6), sk.RationalQuadratic(0.8, 0.6)),
        *((Matern(1.2, nu=nu), sk.Matern(1.2, nu=nu)) for nu in (0.5, 1.5, 2.5)),
        (Periodic(1.3, 2.1), sk.ExpSineSquared(1.3, 2.1)),
        (Linear() + 4 + Noise(0.3), sk.DotProduct(2) + sk.WhiteKernel(0.3)),
    ],
)
def test_values_agree_with_scikit_learn(ours, theirs):
    x = X[:, :1]
    np.testing.assert_allclose(ours(x), theirs(x), atol=1e-12)
    np.testing.assert_allclose(ours(x, x[:5]), theirs(x, x[:5]), atol=1e-12)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("given", [0, 150])
def test_evidence_and_its_gradient(kernel, given):
    kernel = (kernel + Noise(0.3)).settled(2)
    value, gradient = dense.evidence(kernel, X, Y, given)
    joint = multivariate_normal(cov=kernel(X)).logpdf(Y)
    before = multivariate_normal(cov=kernel(X[:given])).logpdf(Y[:given]) if given else 0
    assert value == pytest.approx(joint - before)
    expected = differences(lambda k: dense.evidence(k, X, Y, given), kernel)
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(kernel.diagonal(X) + 0.3, kernel(X).diagonal())


@pytest.mark.parametrize("engine", ENGINES.values())
@pytest.mark.parametrize("link", [Probit, Logit])
def test_classification_gradient(engine, link):
    kernel = (Matern([1.2, 0.8], 3.0) + Constant(0.5)).settled(2)
    sites = link(np.sign(X[:40, 0] + Y[:40]))
    gradient = gp_classification.Evidence(X[:40], sites, engine)(kernel)[1]
    expected = differences(
        lambda k: gp_classification.Evidence(X[:40], sites, engine)(k), kernel, 1e-3
    )
    np.testing.assert_allclose(gradient, expected, atol=3e-3)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_the_state_space_form_is_exact(nu, monkeypatch):
    monkeypatch.setattr("stickbreak.models.regression.state_space._CHUNK", 64)
    kernel = (Matern(0.4, 2.0, columns=[1], nu=nu) + Noise(0.1)).settled(2)
    new = np.vstack([X[:3], [[0, -90], [0, 7]], X[5:12] + 0.01, X[:1]])
    fast, slow = StateSpace(kernel, X, Y), dense.Dense(kernel, X, Y)
    for found, expected in zip(
        (*fast.evidence(kernel), fast.predict(new, Pool()), *fast.joint(new)),
        (*dense.evidence(kernel, X, Y), slow.predict(new, Pool()), *slow.joint(new)),
        strict=True,
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-8)


def test_vecchia_covers_each_row_once_and_is_near_the_exact_answer():
    rng, kernel = np.random.default_rng(1), (Matern(0.15, 1.0) + Noise(0.01)).settled(2)
    rows = rng.random((700, 2))
    y = rng.multivariate_normal(np.zeros(700), kernel(rows), method="eigh")
    near, exact = Vecchia(kernel, rows, y), dense.Dense(kernel, rows, y)
    own = np.concatenate([block[given:] for block, given in near.blocks()])
    np.testing.assert_array_equal(np.sort(own), np.arange(700))
    assert all(b[:given].max() < b[given:].min() for b, given in near.blocks()[1:])
    assert near.log_evidence(Pool()) == pytest.approx(exact.log_evidence(Pool()), abs=0.015 * 700)
    new = rng.random((20, 2))
    np.testing.assert_allclose(near.predict(new, Pool()), exact.predict(new, Pool()), atol=0.02)


@pytest.mark.parametrize("n", [1, 17, 300, 320, 531])
def test_factor_and_inverse(n):
    root = np.random.default_rng(n).normal(size=(n, n))
    matrix = root @ root.T + np.eye(n)
    lower = cholesky.factor(lambda: np.where(np.tri(n), matrix, np.nan))
    np.testing.assert_allclose(lower, np.linalg.cholesky(matrix), atol=1e-10)
    np.testing.assert_allclose(cholesky.inverse(lower), np.tril(np.linalg.inv(matrix)), atol=1e-10)
    lower = cholesky.factor(lambda: np.ones((n, n)))
    np.testing.assert_allclose(lower @ lower.T, 1, atol=1e-6)
    with pytest.raises(ValueError, match="not positive definite"):
        cholesky.factor(lambda: -matrix)


def test_prior_draws_have_the_kernel_as_covariance():
    draws = KERNELS[0].sample(X[:6], 20_000, random_state=0)
    np.testing.assert_allclose(np.cov(draws), KERNELS[0](X[:6]), atol=0.06)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Matern(-1), "length_scale must be a positive"),
        (lambda: Matern(nu=2), "nu must be"),
        (lambda: Periodic(period="year"), "period must be"),
        (lambda: Matern() * Noise(), "not multiplied"),
        (lambda: Matern([1, 2, 3])(X), "3 values for 2 columns"),
        (lambda: Matern(columns=[2])(X), "from 0 to 1"),
    ],
)
def test_bad_kernels_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
