"""The buffet's chain: each move against the enumerated posterior, or by Geweke's test."""

from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from planted import planted, recovered
from process_helpers import allocations, columns, fit
from scipy import stats
from scipy.special import softmax

import stickbreak as sb
from stickbreak.models.features.buffet import Chain
from stickbreak.models.features.descent import narrowed
from stickbreak.processes import IndianBuffet

ROWS = np.array([[1.3, -0.2, 0.4, 0.1], [1.0, 1.2, 0.2, -0.7], [-0.1, 1.1, 0.3, -0.9]])
NOISE, SCALE, MASS = 0.6, 0.9, 0.7
EVERYTHING = frozenset({"noise", "scale", "mass"})


def chain_of(values, features, rng, missing=None, power=1.0):
    missing = np.zeros(values.shape, bool) if missing is None else missing
    start = features.astype(bool), NOISE, SCALE, MASS
    return Chain(values.copy(), missing, 4, *start, frozenset(), 1.0, rng, power)


def posterior(missing, power):
    """All the allocations of up to seven features, and their chances."""
    every, logs = list(allocations(3, 7)), []
    for Z in every:
        covariance, evidence = SCALE**2 * Z @ Z.T + NOISE**2 * np.eye(3), 0.0
        for x, seen in zip(ROWS.T, ~missing.T, strict=True):
            part = covariance[seen][:, seen]
            evidence -= (np.linalg.slogdet(part)[1] + x[seen] @ np.linalg.solve(part, x[seen])) / 2
        logs.append(power * evidence + IndianBuffet(MASS).log_prob(Z))
    chances = np.exp(np.array(logs) - max(logs))
    return every, chances / chances.sum()


def rows_move(chain):
    chain.flip_rows()


def recombine(chain):
    chain.recombine(chain.score(chain.features))


def birth_or_death(chain):
    chain.birth_or_death(chain.score(chain.features))


@pytest.mark.parametrize(
    ("move", "gaps", "power"),
    [
        (rows_move, False, 1.0),
        (rows_move, False, 0.4),
        (rows_move, True, 1.0),
        (recombine, False, 1.0),
        (birth_or_death, False, 0.4),
        (birth_or_death, False, 1.0),
    ],
)
def test_each_move_keeps_the_enumerated_posterior(move, gaps, power):
    """Chains that start from exact draws must end as exact draws, and they are independent."""
    rng, missing = np.random.default_rng(0), gaps & np.eye(3, 4, dtype=bool)
    every, chances = posterior(missing, power)
    exact, draws, moved = dict(zip(map(columns, every), chances, strict=True)), [], Counter()
    for index in rng.choice(len(every), 2000, p=chances):
        Z = rng.permutation(every[index], axis=1)
        chain = chain_of(ROWS if gaps else narrowed(ROWS), Z, rng, missing if gaps else None, power)
        for _ in range(3):
            move(chain)
        draws.append(columns(chain.features))
        moved[draws[-1] != columns(Z)] += 1
    assert fit(draws, exact) > 0.001
    counts = Counter()
    for key, chance in exact.items():
        counts[len(key)] += chance
    assert fit(list(map(len, draws)), counts) > 0.001
    assert moved[True] > 200


def test_recombining_keeps_the_posterior_where_pairs_are_unequally_likely():
    """Three rows are too few for that. These features reach the 28 bases of their binary span."""
    rng = np.random.default_rng(3)
    span = np.array(list(product((0, 1), repeat=3)))[1:]
    sets = span.repeat([3, 3, 3, 3, 3, 0, 0], axis=0) @ span.T % 2
    bases = [b for b in combinations(range(7), 3) if round(np.linalg.det(span[list(b)])) % 2]
    chain = chain_of(np.zeros((15, 4)), sets, rng, power=0.01)
    chances = softmax([chain.score(sets[:, basis] > 0).log_joint for basis in bases])
    draws = []
    for index in rng.choice(28, 2000, p=chances):
        now = chain.score(rng.permutation(sets[:, bases[index]] > 0, axis=1))
        for _ in range(8):
            now = chain.recombine(now)
        draws.append(columns(now.features))
    exact = {columns(sets[:, basis]): p for basis, p in zip(bases, chances, strict=True)}
    assert fit(draws, exact) > 0.001


def test_the_whole_step_keeps_the_prior_when_the_rows_come_from_it():
    """Geweke's test, with the hyperparameters learned and cells missing."""
    rng, found = np.random.default_rng(1), []
    missing = np.eye(4, dtype=bool)
    for _ in range(700):
        noise, scale = np.sqrt([1e-4, 1.0] / rng.standard_exponential(2))
        mass = rng.standard_exponential()
        Z = rng.permutation(IndianBuffet(mass).sample(4, rng), axis=1)
        rows = Z @ rng.normal(0, scale, (Z.shape[1], 4)) + rng.normal(0, noise, (4, 4))
        chain = Chain(rows, missing, 4, Z, noise, scale, mass, EVERYTHING, 1.0, rng)
        for _ in range(4):
            chain.step()
        found.append([1e-4 / chain.noise**2, 1 / chain.scale**2, chain.mass])
    for draws in np.transpose(found):
        assert stats.kstest(draws, "expon").pvalue > 0.001


def test_missing_cells_are_drawn_from_their_predictive():
    rng, missing, scores = np.random.default_rng(2), np.eye(3, 4, dtype=bool), []
    for _ in range(500):
        Z = IndianBuffet(MASS).sample(3, rng)
        rows = Z @ rng.normal(0, SCALE, (Z.shape[1], 4)) + rng.normal(0, NOISE, (3, 4))
        chain = chain_of(rows, Z, rng, missing)
        chain.flip_rows()
        Z = chain.features.astype(float)
        root = np.linalg.cholesky(SCALE**2 * Z @ Z.T + NOISE**2 * np.eye(3))
        scores.extend(np.linalg.solve(root, chain.values)[missing])
        assert (chain.values != rows).tolist() == missing.tolist()
    assert stats.kstest(scores, "norm").pvalue > 0.001


@pytest.mark.parametrize("start", ["merged", "complemented", "empty"])
def test_the_chain_escapes_a_bad_start(start):
    rows, truth, _ = planted(80, 30, 3, share=0.3)
    a, b, c = truth.T
    bad = {"merged": [a | b, c], "complemented": [a | ~a, ~a, ~b, c], "empty": np.zeros((0, 80))}
    features, rng = np.array(bad[start], bool).T, np.random.default_rng(0)
    chain = Chain(rows, np.isnan(rows), 30, features, 0.5, 1.0, 1.0, EVERYTHING, 1.0, rng)
    for _ in range(300):
        chain.step()
    assert (chain.features.shape[1], recovered(chain.features, truth)) == (3, 1)


@pytest.mark.parametrize("held", [[], [[1, 1, 0], [0, 1, 1]]])
def test_a_held_chain_has_a_base_as_often_as_it_should(held):
    rng, held, counts = np.random.default_rng(0), np.array(held, bool).reshape(-1, 3).T, []
    every, chances = posterior(np.zeros((3, 4), bool), 1.0)
    exact = dict(zip(map(columns, every), chances, strict=True))
    none, base = (exact[columns(Z)] for Z in (held, np.insert(held, 0, True, axis=1)))
    chain = chain_of(ROWS, held, rng)
    for _ in range(3000):
        counts.append(chain.switch_base().features.shape[1] - held.shape[1])
    means = np.reshape(counts, (20, -1)).mean(axis=1)
    assert abs(means.mean() - base / (none + base)) < 3.5 * stats.sem(means)


@pytest.mark.parametrize(("shape", "gaps"), [("uniform", 0.0), ("lognormal", 0.1)])
def test_noise_of_any_shape_has_only_a_base(shape, gaps):
    rng = np.random.default_rng(1)
    X = getattr(rng, shape)(size=(500, 10))
    X[rng.random(X.shape) < gaps] = np.nan
    model = sb.IndianBuffetFactorization(n_draws=20, n_warmup=20, random_state=0).fit(X)
    assert model.weights_.tolist() == [1.0]
    assert model.noise_ == pytest.approx(np.nanstd(X), rel=0.05)


def test_correlated_noise_has_no_features():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(500, 10)) @ rng.normal(size=(10, 10))
    assert not sb.IndianBuffetFactorization(random_state=0).fit(X).n_components_


@pytest.mark.parametrize("values", [8 * np.eye(1, 10), np.full((1, 10), 0.6)])
def test_one_column_with_two_levels_or_a_faint_feature_is_counted(values):
    rng = np.random.default_rng(0)
    X = (rng.random((500, 1)) < 0.3) @ values + rng.normal(size=(500, 10))
    model = sb.IndianBuffetFactorization(n_draws=5, n_warmup=5, random_state=0).fit(X)
    assert not model.held_
    assert (model.weights_ < 1).any()
