"""The change-point posterior and the durations, against enumeration and closed forms."""

from itertools import pairwise, product

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax
from series_helpers import all_paths

from stickbreak.models.sequences import heuristics, partitions
from stickbreak.models.sequences.columns import Column
from stickbreak.models.sequences.cutting import Sequence
from stickbreak.models.sequences.durations import StagedChain, staged
from stickbreak.models.sequences.messages import Chain
from stickbreak.models.sequences.pieces import changes_at


def enumerated(weight, log_odds, widths):
    """The log evidence, the chance of a change at each edge, and the best edges."""
    n = len(log_odds) - 1
    cuts = np.array([(0, *each, 0) for each in product((0, 1), repeat=n - 1)])
    edges = [[0, *np.flatnonzero(cut), n] for cut in cuts]
    logs = (
        np.array([sum(weight(*pair) for pair in pairwise(own)) for own in edges]) + cuts @ log_odds
    )
    sums = logs + cuts @ np.log(widths)
    return logsumexp(sums), softmax(sums) @ cuts, edges[logs.argmax()]


@pytest.mark.parametrize("seed", range(4))
def test_the_recursions_match_enumeration(seed, monkeypatch):
    monkeypatch.setattr(partitions, "_BLOCK", 3 + seed)
    rng = np.random.default_rng(seed)
    table, log_odds, widths = (
        rng.normal(0, 2, (11, 11)),
        rng.normal(size=11),
        rng.integers(1, 9, 11),
    )
    table[rng.random(table.shape) < 0.1 * seed] = -np.inf
    found = partitions.posterior(lambda a, b: table[a][:, b], log_odds, widths)
    evidence, chances, edges = enumerated(lambda a, b: table[a, b], log_odds, widths)
    assert found.log_evidence == pytest.approx(evidence)
    np.testing.assert_allclose(found.chances, chances, atol=1e-12)
    assert found.edges.tolist() == edges


def segment_density(y, waves, times, weights, first, stop, noise):
    """The model of `segment_evidence`, from the densities of multivariate t distributions."""
    rows, logs = np.arange(first, stop), []
    for used in [0, 1], [0, 1, 3], [0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 3, 4]:
        given, own = np.split(rows, [2 * (2 in used)])
        given, own = given[weights[given] > 0], own[weights[own] > 0]
        rest = y[own] if len(own) else np.zeros(1)
        rivals = stats.norm(), stats.norm(rest.mean(), np.sqrt(rest.var() + noise))
        logs.append(min(rival.logpdf(y[given]).sum() for rival in rivals))
        if len(own):
            centred = times[own] - times[own].mean()
            terms = np.column_stack((0 * own + 1, waves[own], y[own - 1], centred, y[own - 2]))[
                :, used
            ]
            shape = noise * np.eye(len(own)) + terms * np.array(heuristics.WIDTHS)[used] @ terms.T
            logs[-1] += stats.multivariate_t(shape=shape, df=heuristics.NOISE_DOF).logpdf(y[own])
    return logsumexp(logs) - np.log(5)


def test_the_posterior_of_a_series_matches_enumeration():
    rng, n = np.random.default_rng(0), 13
    y = 0.3 * rng.normal(size=(2, n)) + (np.arange(n) >= 6)
    waves, times, weights = rng.normal(size=(2, n)), np.sort(rng.random(n)), np.ones((2, n))
    weights[0, 4] = weights[1, 10] = 0
    noises = 0.1, 0.3
    priors = np.array(
        [Column(0.0, np.zeros(0), 0.0, 1.0, noise, 0.0).priors[0] for noise in noises]
    )
    table = np.full((n + 1, n + 1), -np.inf)
    for first, stop in zip(*np.triu_indices(n + 1, heuristics.LEAST_ROWS), strict=True):
        table[first, stop] = sum(
            segment_density(y[j], waves[j], times, weights[j], first, stop, noises[j])
            for j in (0, 1)
        )
    evidence, chances, edges = enumerated(
        lambda a, b: table[a, b], np.full(n + 1, -np.log(n)), np.ones(n + 1)
    )
    found = Sequence(np.stack((y, waves, weights), axis=1), times, priors).cut()
    assert found.partition.log_evidence == pytest.approx(evidence)
    np.testing.assert_allclose(found.chances, chances[:-1], atol=1e-10)
    assert found.rows.tolist() == edges
    assert 0.01 < chances.max() < 0.999


def test_forgetting_unlikely_starts_changes_little():
    rng = np.random.default_rng(0)
    sums = np.append(0, np.cumsum(rng.normal(size=600) + 2 * (np.arange(600) // 150 % 2)))

    def score(a, b):
        n = np.maximum(b - a[:, None], 1)
        return 0.5 * (sums[b] - sums[a, None]) ** 2 / (n + 0.1) - 0.5 * np.log1p(10 * n)

    exact, pruned = (
        partitions.posterior(score, np.full(601, -6.0), np.ones(601), most) for most in (640, 48)
    )
    np.testing.assert_array_equal(exact.edges, pruned.edges)
    np.testing.assert_allclose(exact.chances, pruned.chances, atol=0.01)


def test_an_interval_holds_nine_tenths_of_its_own_change():
    rows, chances = np.array([5, 20, 21, 22, 60]), np.array([0.3, 0.05, 0.6, 0.35, 0.5])
    found = changes_at(np.array([21, 60, 90]), np.array([0, 100]), rows, chances)
    np.testing.assert_allclose(found, [[1, 0.5, 0], [21, 60, 90], [22, 60, 90]])


def test_stages_give_negative_binomial_stays_with_the_same_means():
    transitions, shapes = np.array([[0.9, 0.1], [0.25, 0.75], [0.5, 0.5]]), np.array([4, 1])
    moves = staged(transitions, shapes)
    np.testing.assert_allclose(moves.sum(axis=1), 1)
    entered, inside = moves[4, :4] / 0.25, moves[:4, :4]
    stays = [entered @ np.linalg.matrix_power(inside, k) @ moves[:4, 4] for k in range(40)]
    np.testing.assert_allclose(stays, stats.nbinom.pmf(np.arange(40), 4, 4 / (4 + 9)))


@pytest.mark.parametrize("shapes", [[1, 1], [2, 1]])
def test_the_chance_of_a_change_of_state_matches_enumeration(shapes):
    rng, starts = np.random.default_rng(0), np.isin(np.arange(7), [0, 4, 6])
    transitions, scores = rng.dirichlet([2, 2], 3), rng.normal(size=(2, 6))
    chain = (
        StagedChain(transitions, np.array(shapes)) if shapes[0] > 1 else Chain(np.log(transitions))
    )
    owners, found = np.arange(2).repeat(shapes), list(all_paths(starts, sum(shapes)))
    paths = np.array([owners[path] for path, _, _ in found])
    logs = [(counts * chain.log_transitions).sum() for _, counts, _ in found]
    weights = softmax(logs + scores[paths, np.arange(6)].sum(axis=1))
    chances, changes = chain.changes(
        chain.filtered(scores, starts)[0], starts, np.zeros(chain.width)
    )
    np.testing.assert_allclose(chances[:, 1], weights @ paths)
    np.testing.assert_allclose(changes[:-1], weights @ (np.diff(paths) != 0) * ~starts[1:-1])
