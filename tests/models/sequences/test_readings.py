"""Series whose noise is not Gaussian: ranks, innovations and hurdles."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, signal, stats
from scipy.special import betaln
from series_helpers import hamming

import stickbreak as sb
from stickbreak.models.sequences.columns import Column
from stickbreak.models.sequences.cutting import Sequence
from stickbreak.models.sequences.hurdles import HurdleColumn
from stickbreak.models.sequences.ranked_columns import FilteredColumn, Innovations, RankedColumn
from stickbreak.models.sequences.signals import Signals

T, NONE = np.arange(600.0), np.zeros(0)


def signals(y):
    return Signals(y[:, None], np.array([len(y)]), np.arange(float(len(y))))


def fitted(y, kind="change-points", **given):
    return sb.Segmenter(kind, random_state=0).fit(1.0 * y, **given)


def rain(rng, chances):
    return rng.exponential(size=600) * (rng.random(600) < chances)


def binary_score(y, first, stop, precise=False):
    """Of one segment. If `precise`, the prior holds all terms but the level at 0."""
    column, steps = HurdleColumn.of(y, 0.0, NONE, None), np.arange(float(len(y)))
    priors = np.array(column.priors)
    priors[0, 1:5] *= 1e12 if precise else 1
    sequence = Sequence(column.terms(y, steps), steps / len(y), priors)
    return sequence.scorer(np.arange(len(y) + 1))(np.array([first]), np.array([stop]))[0, 0]


@pytest.mark.parametrize("share", [0.03, 0.3, 0.8])
def test_a_binary_level_has_the_beta_bernoulli_evidence(share):
    y = 1.0 * (np.random.default_rng(0).random(200) < share)
    for first, stop in (0, 200), (17, 60), (100, 108):
        ones = y[first:stop].sum()
        exact = betaln(1 + ones, 1 + stop - first - ones)
        # Two forms in five are then the level alone. The others only score two rows worse.
        assert exact + np.log(0.4) - 1e-3 <= binary_score(y, first, stop, True) <= exact + 0.2


def test_the_chances_of_all_binary_segments_add_up_to_about_one():
    patterns = (np.arange(2**8)[:, None] >> np.arange(8)) % 2
    total = sum(np.exp(binary_score(np.append(own, [0.0, 1.0]), 0, 8)) for own in patterns)
    assert 0.5 < total < 1.05


def test_the_warp_to_scores_gives_a_density():
    y = np.random.default_rng(0).gamma(0.8, size=600)
    column, one = RankedColumn.of(y, signals(y), NONE), signals(np.zeros(1))

    def density(value):
        own = np.array([value])
        score = column.terms(own, one.steps)[0, 0, 0]
        return stats.norm.pdf(score) * np.exp(column.log_jacobian(own, np.ones(1), one))

    edges = [-1, *column.knots[0], 60]
    total = sum(integrate.quad(density, *own)[0] for own in pairwise(edges))
    assert total == pytest.approx(1, abs=1e-4)


def test_the_jacobian_of_innovations_matches_finite_differences():
    rng = np.random.default_rng(0)
    y = (10 + T[:200] / 4) * (1 + 0.1 * rng.uniform(-1, 1, 200))
    rows, plain = signals(y), Column.of(y, signals(y), False, NONE)
    innovations = Innovations.of(y, rows, plain, 0, np.zeros(200, int))
    assert innovations.spread[1] > 0
    column = FilteredColumn.of(y, rows, innovations)
    (before, _, weights), after = column.terms(y, rows.steps)[0], column.terms(y + 1e-7, rows.steps)
    assert weights.all()
    found = column.log_jacobian(y, weights, rows) + np.log(200)  # BIC, for two slopes
    assert found == pytest.approx(np.log((after[0, 0] - before) / 1e-7).sum(), abs=0.01)


STEADY = {
    "skewed noise on a trend": lambda rng: rng.exponential(size=600) + T / 100,
    "growing counts": lambda rng: rng.poisson(5 + T / 15),
    "noise that grows with a trend": lambda rng: (10 + T / 15) * (1 + 0.1 * rng.normal(size=600)),
    "a heavy-tailed walk": lambda rng: rng.standard_t(3, 600).cumsum(),
    "rain that grows": lambda rng: rain(rng, 0.1 + T / 1200),
    "rain with a season": lambda rng: rain(rng, 0.35 + 0.3 * np.sin(T * np.pi / 30)),
    "rare events": lambda rng: rng.random(600) < 0.02,
    "a shop that shuts": lambda rng: (T % 7 < 5) * (20 + T / 60 + rng.normal(size=600)),
}


@pytest.mark.parametrize("name", STEADY)
def test_steady_behaviour_is_seldom_cut(name):
    models = [fitted(STEADY[name](rng)) for rng in np.random.default_rng(1).spawn(12)]
    assert sum(model.n_states_ > 1 for model in models) <= 2


def test_states_do_not_win_by_making_up_for_heavy_tails():
    for rng in np.random.default_rng(1).spawn(4):
        y = signal.lfilter([1], [1, -0.8], rng.standard_t(3, 600))
        assert fitted(y, "auto").n_states_ == 1


CHANGING = {
    "the share of wet days": lambda rng: rain(rng, np.where(T < 300, 0.2, 0.6)),
    "the rate of rare events": lambda rng: rng.random(600) < np.where(T < 300, 0.03, 0.3),
    "overdispersed counts": lambda rng: rng.poisson(rng.gamma(0.7, np.where(T < 300, 1.4, 5))),
    "the spread of Laplace noise": lambda rng: rng.laplace(size=600) * np.where(T < 300, 1, 2.5),
    "the level of skewed noise": lambda rng: rng.exponential(size=600) - np.where(T < 300, 1, 0.2),
}


@pytest.mark.parametrize("name", CHANGING)
def test_one_change_is_found_and_its_interval_holds(name):
    found = [fitted(CHANGING[name](rng)).changes_ for rng in np.random.default_rng(1).spawn(40)]
    single = [own for own in found if len(own["row"]) == 1]
    assert len(single) >= 35
    assert np.mean([own["earliest"][0] <= 300 <= own["latest"][0] for own in single]) >= 0.8


def test_one_jump_in_a_gaussian_walk_is_a_change_and_no_heavy_tail():
    for rng in np.random.default_rng(1).spawn(5):
        model = fitted(rng.normal(size=600).cumsum() + 12 * (T >= 300))
        assert model.change_points_ == pytest.approx([300], abs=2)


def test_a_few_spells_off_a_pile_are_segments_and_no_autoregression():
    y = 3.0 * (np.abs(T - 104.5) < 5) + 7.0 * (np.abs(T - 302) < 3)
    assert fitted(y).change_points_.tolist() == [100, 110, 300, 305]


def test_stairs_are_no_heavy_tailed_walk():
    assert fitted(np.repeat([1, 2, 1, 3, 1, 2], 12)).change_points_.tolist() == [12, 24, 36, 48, 60]


def test_many_short_sequences_do_not_each_expect_a_change():
    y = np.random.default_rng(0).standard_t(4, (3000, 2))
    y[1215:1230] += 8
    found = fitted(y, lengths=[30] * 100).change_points_
    assert 1215 in found
    assert len(found) <= 2


@pytest.mark.parametrize("gap", [0, 1])
def test_many_like_sequences_share_a_state(gap):
    kinds = np.arange(3000) // 30 % 2
    y = np.random.default_rng(1).normal(size=(3000, 2)) + gap * kinds[:, None]
    model = fitted(y, lengths=[30] * 100)
    assert hamming(gap * kinds, model.labels_) < 0.01


def test_a_long_series_is_read_as_its_sample_was():
    rng, chances = np.random.default_rng(0), np.repeat([0.2, 0.4, 0.2], 10_000)
    model = fitted(rng.exponential(size=30_000) * (rng.random(30_000) < chances))
    assert model.model_.ranked == [True]
    assert model.change_points_ == pytest.approx([10_000, 20_000], abs=100)
    assert model.n_states_ == 2


def test_every_reading_saves_beside_a_change_in_correlation(tmp_path):
    rng = np.random.default_rng(0)
    a, b = rng.standard_t(3, (2, 600))
    both = a, np.where(T < 300, b, 0.9 * a + 0.4 * b)
    X = np.column_stack((rain(rng, 0.3), rng.exponential(size=600) + T / 100, *both))
    model = fitted(X)
    assert [type(own) for own in model.model_.columns[:2]] == [HurdleColumn, FilteredColumn]
    assert model.model_.pairs.tolist() == [[2, 3]]
    assert model.change_points_ == pytest.approx([300], abs=20)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(sb.load(tmp_path / "model.npz").predict(X), model.labels_)


def test_a_damaged_warp_or_hurdle_is_refused():
    y = rain(np.random.default_rng(0), 0.5)
    ranks, hurdle = RankedColumn.of(y, signals(y), NONE), HurdleColumn.of(y, 0.0, NONE, None)
    for damaged in (
        replace(ranks, knots=ranks.knots[:, ::-1]),
        replace(ranks, knots=ranks.knots[:, :1]),
        replace(hurdle, binary=replace(hurdle.binary, centre=1.0)),
        replace(hurdle, amounts=hurdle),
    ):
        with pytest.raises(ValueError, match=r"range|shape|column"):
            damaged.check()


@pytest.mark.parametrize(
    "draw", [lambda rng: rain(rng, 0.3), lambda rng: rng.poisson(rng.gamma(0.7, 3, 600))]
)
def test_forecasts_of_amounts_and_counts_have_their_quantiles(draw):
    rng = np.random.default_rng(0)
    y, truth = draw(rng), np.quantile([draw(rng) for _ in range(100)], [0.5, 0.95])
    found = fitted(y).forecast(1.0 * y, 5)
    assert (found.low == 0).all()
    np.testing.assert_allclose(found.mean, truth[0], atol=0.2)
    np.testing.assert_allclose(found.high, truth[1], rtol=0.3)


def test_a_markov_forecast_of_counts_has_whole_bounds_from_zero():
    y = np.random.default_rng(0).poisson(np.tile(np.repeat([6, 0.7], 50), 4))[:, None]
    found = sb.HDPHMM(random_state=0).fit(y).forecast(y, 3)
    assert (found.low == 0).all()
    assert (found.high % 1 == 0).all()
