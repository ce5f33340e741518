"""Messages against all paths, and the samplers against enumeration and their own priors."""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from helpers import bound
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax
from series_helpers import all_paths, switching

import stickbreak as sb
from stickbreak.data.rows import Rows
from stickbreak.engine.statistics import label_stats
from stickbreak.families.autoregression import Autoregression
from stickbreak.models.sequences import bp_hmm, passes
from stickbreak.models.sequences import sticky as priors
from stickbreak.models.sequences.bp_hmm import BetaProcessState, birth_or_death, split_or_merge
from stickbreak.models.sequences.bp_paths import Member, Paths, Recording
from stickbreak.models.sequences.cavi import path_counts
from stickbreak.models.sequences.gibbs import Blocked
from stickbreak.models.sequences.messages import Chain
from stickbreak.models.sequences.passes import Emissions, Pass
from stickbreak.models.sequences.series import Series
from stickbreak.models.sequences.sticky import Sticky
from stickbreak.processes import IndianBuffet

GAUSSIAN = sb.Gaussian(mean=0.0, mean_precision=0.5, dof=3.0, scale=1.0)


def random_pass(lengths, k, least, rng, copies=1, spread=1.0):
    """A pass over `copies` of one series, and the scores (states, rows) of one copy."""
    X = spread * rng.normal(size=(sum(lengths), 1))
    family = bound(GAUSSIAN, X)
    components = family.draw(np.zeros((k, family.width)), rng)
    series = Series.of(Rows(np.tile(X, (copies, 1)), power=0.7), lengths * copies)
    emissions = Emissions(family, components, np.arange(k), np.zeros(k))
    chain = Chain(rng.normal(size=(k + 1, k)), least)
    return Pass(series, emissions, chain), 0.7 * components @ family.expand(X)


def enumerated(step, scores):
    n, chain = scores.shape[1], step.chain
    found = all_paths(step.series.starts[: n + 1], chain.n_states, chain.least)
    paths, counts, whole = map(np.array, zip(*found, strict=True))
    logs = scores[paths, np.arange(n)].sum(axis=1) + (counts * chain.log_transitions).sum((1, 2))
    return paths, counts, whole, logs


@pytest.mark.parametrize(
    ("lengths", "k", "least"),
    [([6], 3, 1), ([1, 3, 2], 3, 1), ([7], 3, 2), ([4, 5], 2, 3), ([4], 1, 2), ([3], 17, 1)],
)
def test_messages_agree_with_all_paths(lengths, k, least):
    step, scores = random_pass(lengths, k, least, np.random.default_rng(k + least))
    paths, counts, whole, logs = enumerated(step, scores)
    _, found, log_normaliser = step.expected()
    assert log_normaliser == pytest.approx(logsumexp(logs))
    assert step.step_logs().sum() == pytest.approx(logsumexp(logs))
    assert step.window_logs(len(paths[0])) == pytest.approx(logsumexp(logs))
    np.testing.assert_allclose(found, np.tensordot(softmax(logs), counts, 1), atol=1e-8)
    marginals = np.tensordot(softmax(logs), np.eye(k)[paths], 1)
    np.testing.assert_allclose(step.chances(), marginals, atol=1e-8)
    np.testing.assert_array_equal(step.best_path(), paths[whole][logs[whole].argmax()])


@pytest.mark.parametrize("least", [1, 2, 3])
def test_drawn_paths_have_their_exact_chances(least):
    rng, copies = np.random.default_rng(least), 20_000
    step, scores = random_pass([5], 2, least, rng, copies)
    paths, counts, _, logs = enumerated(step, scores)
    labels = np.empty(5 * copies, np.int64)
    found = step.drawn(labels, rng)[1]
    seen = np.bincount(labels.reshape(-1, 5) @ 2 ** np.arange(5), minlength=32)
    seen = seen[paths @ 2 ** np.arange(5)]
    assert seen.sum() == copies
    np.testing.assert_allclose(seen / copies, softmax(logs), atol=0.012)
    np.testing.assert_allclose(found, np.tensordot(seen, counts, 1))


@pytest.mark.parametrize("least", [1, 4])
def test_pieces_change_nothing_even_among_wild_rows(least, monkeypatch):
    step, _ = random_pass([128, 1, 300], 5, least, np.random.default_rng(0), spread=30.0)
    whole = *step.expected(), step.best_path(), step.step_logs()
    monkeypatch.setattr(passes, "PIECE_NUMBERS", 1)
    for a, b in zip(whole, (*step.expected(), step.best_path(), step.step_logs()), strict=True):
        assert np.isfinite(a).all()
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9)


def test_autoregression_is_consistent_with_itself():
    X, rng = switching()[0][:30] * [3, 0.1] + 7, np.random.default_rng(0)
    units = bound(sb.Gaussian(rounding=0), X).units
    rows = Series.of(Rows(X)).lagged(2, units.centre).rows.values[2:]
    np.testing.assert_array_equal(rows[0], X[:3].ravel())
    family = Autoregression.around(units, 2, rows)
    sums = family.expand(rows).T.cumsum(axis=0)
    steps = family.predictive(sums[:-1]).log_density(rows[1:]).diagonal()
    np.testing.assert_allclose(steps, np.diff(family.log_evidence(sums)), rtol=1e-6)
    drawn = family.draw(np.tile(sums[-1], (4000, 1)), rng) @ family.expand(rows)
    expected = family.expect(sums[-1:]) @ family.expand(rows)
    assert (np.abs(drawn.mean(axis=0) - expected) < 4 * drawn.std(axis=0) / 4000**0.5).all()
    assert family.learn(sums[[8, -1]]).elbo_term(sums[[8, -1]]) > family.elbo_term(sums[[8, -1]])

    grid = np.tile(rows[-1], (4001, 1))
    grid[:, 4], grid[:, 5] = np.linspace(-100, 100, 4001), np.nan
    density = np.exp(family.predictive(sums[-1:]).log_density(grid))
    assert density.sum() * 0.05 == pytest.approx(1, abs=1e-3)


def test_geweke_sticky_hyperparameters(monkeypatch):
    """Drawing paths and hyperparameters in turn must leave the hyperparameters at their prior."""
    monkeypatch.setattr(priors, "STICKINESS", (2.0, 0.5))
    rng, sticky, found = np.random.default_rng(0), Sticky(np.full(3, 1 / 3)), []
    for _ in range(8000):
        ladders = np.exp(sticky.draw(np.zeros((4, 3)), rng))[:, :2].cumsum(axis=1)
        counts, state = np.zeros((4, 3)), 3
        for uniform in rng.random(8):
            counts[state, (state := ladders[state].searchsorted(uniform))] += 1
        sticky = sticky.redraw(counts, rng)
        squares = (sticky.weights**2).sum()
        found.append((sticky.top_concentration, sticky.concentration, sticky.stickiness, squares))
    squares = stats.gamma(2).expect(
        lambda top_concentration: (top_concentration / 3 + 1) / (top_concentration + 1)
    )
    means = np.reshape(found, (40, -1, 4)).mean(axis=1)
    assert (np.abs(means.mean(axis=0) - [2, 4, 4, squares]) < 3.5 * stats.sem(means)).all()


@pytest.mark.parametrize(("least", "within"), [(1, 1), (2, 2)])
def test_blocked_gibbs_agrees_with_enumeration(least, within, monkeypatch):
    monkeypatch.setattr(Sticky, "redraw", lambda self, counts, rng: self)
    X, sticky = np.array([[-1.0], [-0.7], [1.2], [0.9]]), Sticky(np.array([0.7, 0.3]), 1, 2, 1)
    family, series = bound(GAUSSIAN, X), Series.of(Rows(X, power=0.8))
    exact = np.zeros(16)
    for (path, counts, _), parts in product(
        all_paths(series.starts, 2, least), product(range(within), repeat=4)
    ):
        own = label_stats(family, series.rows, path * within + parts, 2 * within)
        sizes = own[:, 0].reshape(2, within) / 0.8
        inside = (gammaln(sizes + 1 / within) - gammaln(1 / within)).sum()
        inside -= gammaln(sizes.sum(axis=1) + 1).sum()
        log = family.log_evidence(own).sum() + sticky.log_evidence(counts) + inside
        exact[path @ [1, 2, 4, 8]] += np.exp(log)
    empty = np.zeros((2 * within, family.width)), np.zeros((3, 2)), np.zeros(4, np.int64)
    chain, seen = (
        Blocked(family, sticky, least, series, *empty, np.random.default_rng(0)),
        0 * exact,
    )
    for _ in range(4000):
        chain.step()
        seen[chain.labels @ [1, 2, 4, 8]] += 1 / 4000
    np.testing.assert_allclose(seen, exact / exact.sum(), atol=0.03)


@pytest.mark.parametrize(("n", "k"), [(1, 2), (5, 1), (5, 3), (2, 18), (400, 4)])
def test_a_members_paths_agree_with_the_general_messages(n, k):
    rng = np.random.default_rng(n + k)
    X, weights = 5 * rng.normal(size=(n, 1)), rng.choice([0.0, 0.7, 1.0], n)
    recording = Recording.of(family := bound(GAUSSIAN, np.array([[0.0], [1.0]])), X, weights)
    scores = recording.scores(family.draw(np.zeros((k + 2, family.width)), rng))
    gammas, rows = 3 * rng.normal(size=(k + 2, k + 2)), rng.permutation(k + 2)[:k]
    paths = Paths(recording, tuple(range(k)), rows, scores, gammas)
    moves = np.log(np.vstack((softmax(gammas[rows][:, rows], axis=1), np.full(k, 1 / k))))
    own, starts = scores[rows, :n] * weights, np.arange(n + 1) % n == 0
    assert paths.log_normaliser == pytest.approx(Chain(moves).filtered(own, starts)[1].sum())
    path = (member := paths.draw(rng)).path
    log = own[path, np.arange(n)].sum() + (path_counts(path, starts, k) * moves).sum()
    assert paths.log_prob(member) == pytest.approx(log - paths.log_normaliser, abs=1e-8)


def summary_of(features, paths):
    """How many features are shared and are not, and how many states the paths use."""
    owners = Counter(k for own in features for k in own)
    shared = sum(n > 1 for n in owners.values())
    return shared, len(owners) - shared, len(set(np.concatenate(paths)))


def exact_library(family, sequences, most=4):
    """The mean summary over all feature matrices with up to `most` columns, and all paths."""
    logs, found, n = [], [], len(sequences)
    kinds = [column for column in product((0, 1), repeat=n) if any(column)]
    terms = family.expand(np.concatenate(sequences))
    for k in range(1, most + 1):
        for columns in {tuple(sorted(each)) for each in product(kinds, repeat=k)}:
            features = [np.flatnonzero(row) for row in np.transpose(columns)]
            prior = IndianBuffet(0.4).log_prob(np.transpose(columns))
            each = (product(own, repeat=len(x)) for own, x in zip(features, sequences, strict=True))
            for paths in product(*each):
                log = (
                    prior + family.log_evidence(np.eye(k)[np.concatenate(paths)].T @ terms.T).sum()
                )
                for own, path in zip(features, paths, strict=True):  # of one or two steps
                    log -= np.log(len(own))
                    log += (len(path) - 1) * np.log((1 + (path[0] == path[-1])) / (len(own) + 1))
                logs.append(log)
                found.append(summary_of(features, paths))
    return softmax(logs) @ np.array(found)


@pytest.fixture(scope="module")
def small_library():
    sequences = [np.array([[-1.0], [1.5]]), np.array([[1.2]]), np.array([[-0.4]])]
    family = bound(GAUSSIAN, np.concatenate(sequences))
    recordings = tuple(Recording.of(family, x, np.ones(len(x))) for x in sequences)
    members = tuple(Member.of(each, (0,), np.zeros(len(each), int)) for each in recordings)
    return BetaProcessState(recordings, members, 0.4, 1.0, 1.0), exact_library(family, sequences)


@pytest.mark.parametrize("partner", ["flips", "split-merge"])
def test_feature_moves_agree_with_enumeration(small_library, partner):
    """Births and deaths, with either other move. States past the enumeration are left out."""
    (state, exact), rng, found = small_library, np.random.default_rng(0), []
    for sweep in range(4000):
        state = bp_hmm.judged(state, birth_or_death(state, sweep % 3, rng), 1.0, rng)
        if partner == "flips":
            state = bp_hmm.resampled(state, rng)
        else:
            state = bp_hmm.judged(state, split_or_merge(state, rng), 1.0, rng)
        if len(state.owners) <= 4:
            members = state.members
            found.append(summary_of([m.features for m in members], [m.labels for m in members]))
    means = np.array([part.mean(axis=0) for part in np.array_split(np.array(found), 25)])
    assert (np.abs(means.mean(axis=0) - exact) < 3.5 * stats.sem(means)).all()


def test_library_hyperparameters_agree_with_quadrature(small_library, monkeypatch):
    monkeypatch.setitem(bp_hmm.PRIORS, "stickiness", (2.0, 1.0))
    state, rng, found = small_library[0], np.random.default_rng(0), []
    counts = path_counts(np.array([0, 0, 0, 0, 1, 1, 1]), np.arange(8) == 0, 2)[:-1]
    member = replace(state.members[0], features=(0, 1), counts=counts)
    state = state.with_members({0: member})
    a, b = np.meshgrid(*[np.arange(0.025, 15, 0.05)] * 2)
    stay, total = a + b, 2 * a + b
    chance = (stay * (stay + 1) / (total * (total + 1))) ** 2 * (stay + 2) * a
    weights = chance / ((total + 2) * (total + 3)) * b * np.exp(-a - b)
    exact = [np.average(a, weights=weights), np.average(b, weights=weights), 3 / (0.5 + 11 / 6)]
    for _ in range(5000):
        state = bp_hmm.with_hyperparameters(state, True, rng)
        found.append((state.concentration, state.stickiness, state.mass))
    means = np.reshape(found, (20, -1, 3)).mean(axis=1)
    assert (np.abs(means.mean(axis=0) - exact) < 3.5 * stats.sem(means)).all()
