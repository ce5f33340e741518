"""Each approximate solver against the exact one, and each gradient against differences."""

import numpy as np
import pytest
from scipy import stats

import stickbreak as sb
from stickbreak.kernels import Matern, Noise
from stickbreak.models.regression import dense, heuristics, relevance, scoring, solvers
from stickbreak.models.regression.additive import Additive, Layout
from stickbreak.models.regression.sites import Counts, Probit
from stickbreak.numerics.devices import HOST
from stickbreak.numerics.pool import Pool


def table(n, width=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, width))
    return X, np.sin(2 * X[:, 0]) + 0.7 * X[:, 0] * X[:, 1], rng


def differences(function, logs, step=1e-5):
    units = step * np.eye(len(logs))
    return np.array([function(logs + u) - function(logs - u) for u in units]) / (2 * step)


@pytest.mark.parametrize("classes", [False, True])
def test_the_gradient_of_the_tabular_kernel(classes):
    X, f, rng = table(50, 4)
    X[:, 2:] = X[:, 2:] > 0  # the flags of one category
    additive = Additive.of(X, Layout(np.array([0, 1, 2, 2])))
    mix, owners = 0.2 * rng.normal(size=(len(additive.groups), 1)), np.array([0, 1, 2, 2, 3])
    working = scoring.Working(Probit(np.sign(f)), 0 * f, 1 + 0 * f) if classes else None
    block = relevance.Block(X, additive, mix, owners, f, working)
    logs = rng.normal(-1, 0.5, len(additive.kinds) + 3 + 4 + (not classes))
    value, gradient, information, _ = block.slope(logs)
    assert value == pytest.approx(block.log_evidence(logs))
    np.testing.assert_allclose(gradient, differences(block.log_evidence, logs), atol=1e-5)
    assert np.linalg.eigvalsh(information).min() > -1e-9


def test_the_evidence_of_an_additive_model_and_its_gradient():
    (design, y, rng), groups = table(30, 6), np.array([0, 0, 1, 2, 2, 2])
    precisions, logs = rng.uniform(0.5, 2, 30), rng.normal(size=4)
    gram = scoring.Gram.of(design, y, precisions)
    found = scoring.Weights(gram, groups, logs).slope()
    covariance = design * np.exp(logs[groups]) @ design.T + np.diag(np.exp(logs[3]) / precisions)
    assert found.log_evidence == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(y))
    expected = differences(lambda at: scoring.Weights(gram, groups, at).slope().log_evidence, logs)
    np.testing.assert_allclose(found.gradient, expected, atol=1e-6)


def test_the_tilted_moments_of_counts():
    sites = Counts(np.array([0.0, 1, 4, 60]), 0.5, 0.3)
    means, variances = np.array([-1, 0.5, 0, 2]), np.array([0.5, 0.05, 0.8, 0.3])
    f = np.linspace(-9, 9, 4001)[:, None]
    mass = stats.nbinom.pmf(sites.y, 1 / 0.3, 1 / (1 + 0.3 * np.exp(0.5 + f)))
    mass *= stats.norm.pdf(f, means, np.sqrt(variances)) * (f[1] - f[0])
    mean = (f * mass).sum(axis=0) / mass.sum(axis=0)
    variance = ((f - mean) ** 2 * mass).sum(axis=0) / mass.sum(axis=0)
    logs, gradients, neg_hessian = sites.tilted(means, variances)
    np.testing.assert_allclose(logs, np.log(mass.sum(axis=0)), atol=2e-3)
    np.testing.assert_allclose(means + variances * gradients, mean, atol=5e-3)
    np.testing.assert_allclose(variances - variances**2 * neg_hessian, variance, rtol=0.02)


@pytest.mark.parametrize("name", solvers.SOLVERS)
def test_rows_left_out_with_unequal_noises(name):
    X, f, rng = table(60, 2)
    X, y, noises = X[:, :1], f + 0.3 * rng.normal(size=60), rng.uniform(0.5, 4, 60)
    kernel = (Matern(0.8, 1.0) + Noise(0.2)).settled(1)
    problem = solvers.Problem(X, y, np.ones(60, bool), name, (9, 0.02), Pool(), HOST)
    found = solvers.solve(problem, kernel, noises=noises).left_out(Pool())
    for i in 0, 17, 59:
        rest = np.arange(60) != i
        exact = dense.Dense(kernel, X[rest], y[rest], noises[rest]).predict(X[[i]], Pool())
        tolerance = 0.03 if name == "inducing-points" else 1e-6
        np.testing.assert_allclose(found[:, i], exact[:, 0], atol=tolerance)


@pytest.mark.parametrize("solver", ["inducing-points", "vecchia"])
@pytest.mark.parametrize("kernel", [None, Matern()])
def test_approximate_regressions_are_near_the_exact_one(solver, kernel):
    X, f, rng = table(560)
    y = f + 0.3 * rng.normal(size=560)
    exact, near = (
        sb.GPRegressor(kernel, solver=name, likelihood="gaussian", random_state=0)
        .fit(X[:500], y[:500])
        .predict(X[500:], return_std=True)
        for name in ("cholesky", solver)
    )
    assert np.sqrt(np.mean(((near[0] - exact[0]) / exact[1]) ** 2)) < 0.2
    np.testing.assert_allclose(near[1], exact[1], rtol=0.15)


@pytest.mark.parametrize("inference", ["ep", "variational", "laplace"])
def test_few_inducing_rows_do_not_inflate_a_rare_class(inference, monkeypatch):
    X, f, rng = table(500, 6)
    y = f + 0.5 * rng.normal(size=500) > 1.3
    monkeypatch.setattr(heuristics, "CLASSIFIER_DENSE_ROWS", 100)
    monkeypatch.setattr(heuristics, "INDUCING_ROWS", 40)
    model = sb.GPClassifier(Matern(2.0, 4.0) + 4.0, inference=inference, random_state=0).fit(X, y)
    assert model.solver_ == "inducing-points"
    chances = model.predict_proba(X)[:, 1]
    assert abs(chances.sum() - y.sum()) < 1.5 * np.sqrt(chances @ (1 - chances))


@pytest.mark.parametrize("counts", [False, True])
def test_default_inducing_rows_are_near_the_exact_posterior(counts, monkeypatch):
    X, f, rng = table(600)
    y = rng.poisson(np.exp(f / 2)) if counts else f + 0.7 * rng.normal(size=600) > 0.8
    found = {}
    for most in 700, 100:
        monkeypatch.setattr(heuristics, "TABULAR_DENSE_ROWS", most)
        model = (sb.GPRegressor if counts else sb.GPClassifier)(random_state=0).fit(X, y)
        found[model.solver_] = np.log(model.predict(X)) if counts else model.predict_proba(X)
    assert np.abs(found["cholesky"] - found["inducing-points"]).mean() < 0.025
