import numpy as np
import pytest
from graph_helpers import assert_marginals, distance
from helpers import rises
from sklearn.exceptions import ConvergenceWarning

import stickbreak as sb
from stickbreak.models.graphical import heuristics


def lattice(shape, coupling=0.3):
    return sb.Ising(0.5 * np.random.default_rng(0).normal(size=shape), coupling)


def enumerated(model):
    spins = 2 * np.indices([2] * model.field.size).reshape(*model.field.shape, -1) - 1
    pairs = (spins[1:] * spins[:-1]).sum((0, 1)) + (spins[:, 1:] * spins[:, :-1]).sum((0, 1))
    energy = np.tensordot(model.field, spins) + model.coupling * pairs
    return np.exp(energy).reshape([2] * model.field.size)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (4, 1), (3, 4)])
def test_exact_matches_enumeration(shape):
    model = lattice(shape, -0.7)
    weights = enumerated(model)
    weights[1] = 0
    found = model.marginals({(0, 0): -1})
    assert (found.method, found.up[0, 0]) == ("exact", 0)
    assert_marginals(found, weights, 1e-12)
    assert model.log_partition({(0, 0): -1}) == pytest.approx(np.log(weights.sum()))


@pytest.mark.parametrize("method", ["loopy", "mean_field"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 1), (5, 6), (41, 37), (2, 1100)])
def test_the_lattice_sweeps_agree_with_the_general_ones(shape, method):
    model, evidence = lattice(shape, 0.2), {(shape[0] - 1, 0): 1}
    fast = model.marginals(evidence, method, tol=1e-10, damping=0.3)
    general = model.factor_graph().marginals(evidence, method, tol=1e-10)
    np.testing.assert_allclose(list(fast.values()), list(general.values()), atol=1e-8)
    assert fast.log_partition == pytest.approx(general.log_partition)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("coupling", [-0.9, 0.9])
def test_the_mean_field_bound_rises_and_stays_below(coupling):
    model = lattice((200, 8), coupling)
    bounds = [model.log_partition(None, "mean_field", max_iter=i) for i in range(1, 12)]
    assert rises(np.array([*bounds, model.log_partition(method="exact")]))


@pytest.mark.parametrize("method", ["exact", "gibbs"])
@pytest.mark.parametrize("coupling", [-0.5, 0.5])
def test_draws_match_enumeration(coupling, method):
    model = lattice((2, 3), coupling)
    draws = model.sample(20_000, method=method, random_state=0, n_jobs=1)
    assert (draws.array.shape, draws.converged) == ((20_000, 2, 3), True)
    assert distance([(spins + 1) // 2 for spins in draws.values()], enumerated(model)) < 0.03


def test_gibbs_on_a_long_lattice_for_any_threads():
    model = lattice((6, 400))
    one, two = (model.marginals(None, "gibbs", random_state=0, n_jobs=j) for j in (1, 2))
    np.testing.assert_array_equal(one.up, two.up)
    assert one.converged
    assert abs(one.up - model.marginals(method="exact").up).max() < 0.04


@pytest.mark.parametrize("coupling", [-1.5, 1.5])
def test_a_frozen_lattice_is_reported(coupling):
    with pytest.warns(ConvergenceWarning, match="stuck"):
        assert (
            not sb.Ising(np.zeros((8, 8)), coupling)
            .marginals(None, "gibbs", random_state=0)
            .converged
        )


@pytest.mark.parametrize("method", ["exact", "loopy", "mean_field"])
def test_extreme_fields_and_couplings(method):
    field = np.full((3, 3), 1e6)
    field[1, 1] = -1e6
    found = sb.Ising(field, 30).marginals(method=method)
    np.testing.assert_allclose(found.up, field > 0, atol=1e-12)
    assert found.log_partition == pytest.approx(9e6 + 30 * (8 - 4), abs=1e-6)


@pytest.mark.parametrize("method", ["auto", "mean_field", "gibbs"])
def test_denoising(method):
    y, x = np.mgrid[-30:30, -30:30]
    clean = np.hypot(x, y) < 20
    noisy = 255.0 * (clean ^ (np.random.default_rng(0).random(clean.shape) < 0.1))
    noisy[28:31, 28:31] = np.nan
    found = sb.Ising.from_image(noisy).marginals(method=method, random_state=0)
    assert (found.method, found.converged) == (method.replace("auto", "loopy"), True)
    assert ((found.up > 0.5) != clean).mean() < 0.015


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sb.Ising([1, 2]), "rows and columns"),
        (lambda: sb.Ising([[np.nan]]), "infinite or missing"),
        (lambda: sb.Ising([[0]], 31), "coupling must be"),
        (lambda: sb.Ising([[0]]).marginals({(0, 1): 1}), "no site"),
        (lambda: sb.Ising([[0]]).marginals({(0, 0): 0}), "no state 0"),
        (lambda: sb.Ising(np.zeros((999, 999))).marginals(method="exact"), "more than 1 TiB"),
        (lambda: sb.Ising.from_image([[0, 9, 255]]), "image > threshold"),
        (lambda: sb.Ising.from_image([[0, 1]], flip=0.5), "below 0.5"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(60, 71), (3, 1500), (900, 2)])
def test_several_sweeps_in_one_pass_are_the_same_sweeps(shape, monkeypatch):
    model = sb.Ising(np.random.default_rng(0).normal(size=shape), 0.5)
    singly = model.marginals(method="loopy", max_iter=8), model.marginals(method="loopy")
    monkeypatch.setattr(heuristics, "CACHED_SITES", 0)
    np.testing.assert_array_equal(model.marginals(method="loopy", max_iter=8).up, singly[0].up)
    assert model.marginals(method="loopy").n_iter == -(-singly[1].n_iter // 4) * 4
