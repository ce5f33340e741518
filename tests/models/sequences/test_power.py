"""The choice of the power, and the held-out score behind it."""

import numpy as np
import pytest
from scipy import signal, special, stats
from series_helpers import all_paths, hamming

import stickbreak as sb
from stickbreak.models.sequences.held_out import filtered, visit_memories


@pytest.mark.parametrize("rates", [[1.0], [1.0, 0.3]])
def test_the_filter_sums_over_paths(rates):
    """It is exact for a memory of one row, and for any memory if there is one state."""
    rng, k, n, rates = np.random.default_rng(0), 3 - len(rates), 7, np.array(rates)
    points, means = rng.normal(size=(n, 2)), rng.normal(size=(k, 2, 1))
    whiteners = np.tril(rng.uniform(0.3, 1.5, (k, 2, 2, 2)))
    slopes, moves = rng.uniform(0, 0.6, (2, len(rates))), rng.dirichlet(np.ones(k), k + 1)
    starts, seen, logs = np.isin(np.arange(n + 1), [0, 4, n]), np.ones(n, bool), []
    for path, counts, _ in all_paths(starts, k):
        errors, fresh = points - means[path, :, 0], starts[:-1] | (path != np.roll(path, 1))
        errors -= np.einsum("jtr,jr->tj", visit_memories(errors, fresh, seen, rates), slopes)
        own = whiteners[path, 1 - fresh]
        fit = stats.norm.logpdf(own @ errors[..., None]).sum() + np.log(np.linalg.det(own)).sum()
        logs.append(fit + (counts * np.log(moves)).sum())
    volumes = np.log(np.linalg.det(whiteners) / (2 * np.pi))
    model = means, whiteners, volumes, slopes, rates, moves
    found = filtered(points, np.ones((n, 1)), seen, starts, *model)
    assert found.sum() == pytest.approx(special.logsumexp(logs))


@pytest.mark.parametrize("lingering", [0.0, 0.7])
@pytest.mark.parametrize("event", ["step", "burst"])
def test_a_state_with_one_visit_is_kept(event, lingering):
    rows = np.arange(1500)
    labels = (rows > 900) * 1 if event == "step" else (abs(rows - 700) < 6) * 1
    noise = signal.lfilter([1], [1, -lingering], np.random.default_rng(0).normal(size=1500))
    data = noise / noise.std() + labels * (3 if event == "step" else 8)
    model = sb.HDPHMM(random_state=0).fit(data[:, None])
    assert (model.n_states_, model.power_ < 1) == (2, lingering > 0)
    assert hamming(labels, model.labels_) < 0.005


@pytest.mark.parametrize("seed", [11, 12])
def test_chance_runs_of_independent_counts_are_no_state(seed):
    counts = np.random.default_rng(seed).poisson(0.5, (600, 1))
    assert sb.HDPHMM(random_state=0).fit(counts).n_states_ == 1


NOISES = {
    "heavy tails": lambda rng: rng.standard_t(3, (500, 1)),
    "small counts": lambda rng: rng.poisson(0.5, (500, 3)),
    "rain": lambda rng: rng.exponential(1, (500, 1)) * (rng.random((500, 1)) < 0.4),
}


@pytest.mark.parametrize("seed", [900, 917])
@pytest.mark.parametrize("kind", NOISES)
def test_the_pieces_of_a_shape_are_one_state(kind, seed):
    noise = NOISES[kind](np.random.default_rng(seed))
    assert sb.HDPHMM(random_state=0).fit(noise).n_states_ == 1


def test_states_with_heavy_tails_are_still_told_apart():
    labels = np.arange(900) // 75 % 3
    data = 4 * labels + np.random.default_rng(0).standard_t(3, 900)
    model = sb.HDPHMM(random_state=0).fit(data[:, None])
    assert model.n_states_ == 3
    assert hamming(labels, model.labels_) < 0.02


@pytest.mark.filterwarnings("ignore:the chains disagree")
def test_a_sampler_is_not_sure_of_states_in_independent_counts():
    counts = np.random.default_rng(7000).poisson(0.5, (500, 1))
    model = sb.HDPHMM(inference=sb.Gibbs(300, 200, 1), random_state=0).fit(counts)
    assert model.n_states_ == 1
    assert model.n_states_posterior_[1] > 0.5
