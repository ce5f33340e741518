import numpy as np
import pytest
from scipy import stats

import stickbreak as sb
from stickbreak.models.sequences.exchangeability import by_chance, normal_scores
from stickbreak.models.sequences.signals import Signals


def rain(rng, chances):
    return rng.exponential(size=len(chances)) * (rng.random(len(chances)) < chances)


def signals(values):
    n = len(values)
    return Signals(values.reshape(n, -1), np.array([n]), np.arange(float(n)))


def fitted(values):
    return sb.Segmenter(random_state=0).fit(values)


def test_normal_scores_keep_order_and_gaps_and_break_ties_at_random():
    rng = np.random.default_rng(0)
    y = rain(rng, np.full(2000, 0.3))
    y[::10] = np.nan
    scores, seen = normal_scores(y, rng), ~np.isnan(y)
    np.testing.assert_array_equal(np.isnan(scores), ~seen)
    assert (np.diff(y[seen][np.argsort(scores[seen])]) >= 0).all()
    assert stats.kstest(scores[seen], "norm").statistic < 0.001
    assert abs(stats.spearmanr(np.flatnonzero(y == 0), scores[y == 0]).statistic) < 0.1


def test_the_longest_run_of_zeros_is_chance_but_a_short_outage_is_not():
    for rng in np.random.default_rng(0).spawn(20):
        y, labels = rain(rng, np.full(600, 0.3)), np.zeros(600, int)
        wet = np.flatnonzero(y)
        longest = np.diff(wet).argmax()
        labels[wet[longest] + 1 : wet[longest + 1]] = 1
        assert by_chance(signals(y), labels)
        outage = (np.abs(np.arange(600) - 300) <= 2).astype(int)
        assert not by_chance(signals(rng.normal(size=600) - 10 * outage), outage)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.standard_t(3, 200),
        lambda rng: rng.standard_t(3, 600),
        lambda rng: rng.laplace(size=1000),
        lambda rng: rain(rng, np.full(600, 0.3)),
    ],
    ids=["short and heavy", "heavy", "Laplace", "mostly zero"],
)
@pytest.mark.parametrize("seed", [902, 909, 911])
def test_noise_that_is_not_gaussian_is_one_segment(draw, seed):
    model = fitted(draw(np.random.default_rng(seed)))
    assert model.n_states_ == 1
    assert model.change_probabilities_.max() < 0.5
