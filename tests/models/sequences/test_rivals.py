"""Which Markov model stands for states, and when it wins."""

import numpy as np
import pytest
from series_helpers import hamming

import stickbreak as sb
from stickbreak.models.sequences.switching import correlation_gain


def fitted(values):
    return sb.Segmenter(random_state=0).fit(values)


def path(rng, n, chance, k=2):
    return np.cumsum((rng.random(n) < chance) * rng.integers(1, k, n)) % k


@pytest.mark.parametrize("seed", [704, 859])
def test_a_run_of_brief_visits_is_no_state_of_its_own(seed):
    rng = np.random.default_rng(seed)
    states = np.cumsum(rng.random(600) < 0.1) % 2
    assert fitted(2.5 * states + rng.normal(size=600)).n_states_ == 2


@pytest.mark.parametrize(
    ("k", "chance", "gap", "seed"), [(2, 0.2, 2.5, 10), (2, 0.2, 2.5, 11), (3, 0.3, 4, 7)]
)
def test_brief_states_that_overlap_are_parted(k, chance, gap, seed):
    rng = np.random.default_rng([seed, k, 600])
    states = path(rng, 600, chance, k)
    model = fitted(gap * states + rng.normal(size=600))
    assert model.n_states_ == k
    assert hamming(states, model.labels_) < 0.12


@pytest.mark.parametrize("seed", [1, 4])
def test_a_skewed_state_is_kept_whole(seed):
    rng = np.random.default_rng([seed, 2, 1000])
    states = path(rng, 1000, 0.04)
    model = fitted(np.exp(1.5 * states + 0.5 * rng.normal(size=1000)))
    assert model.n_states_ == 2
    assert hamming(states, model.labels_) < 0.05


def test_only_correlations_that_differ_count_for_states():
    rng = np.random.default_rng(0)
    states, (a, b) = path(rng, 1000, 0.03), rng.normal(size=(2, 1000))
    assert correlation_gain(np.column_stack((a, b)) + states[:, None], states) == 0
    assert correlation_gain(np.column_stack((a, a + b)), states) == 0
    assert correlation_gain(np.column_stack((a, b + a * (2 * states - 1))), states) > 15


def test_one_weak_change_in_several_columns_is_not_taken_for_states_that_recur():
    for seed in 106, 108, 112:
        rng = np.random.default_rng([seed, 7])
        later = np.arange(600) >= rng.integers(150, 450)
        assert len(fitted(rng.standard_t(4, (600, 3)) + 0.7 * later[:, None]).change_points_) <= 1
