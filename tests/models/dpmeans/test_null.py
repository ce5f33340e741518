"""With no penalty, one cloud of any shape is one cluster."""

import numpy as np
import pytest

import stickbreak as sb
from stickbreak.models.dpmeans.null import one_mode


@pytest.mark.parametrize("shape", [(1500, 1), (1000, 2), (2000, 4), (600, 10)])
@pytest.mark.parametrize("kind", ["uniform", "lognormal", "exponential"])
def test_noise_is_one_cluster(kind, shape):
    X = getattr(np.random.default_rng(7), kind)(size=shape)
    assert sb.DPMeans(random_state=0).fit(X).n_clusters_ == 1


@pytest.mark.parametrize("width", [1, 2, 10])
def test_two_close_groups_along_a_column_are_still_two(width):
    X = np.random.default_rng(7).normal(size=(1000, width))
    X[:500, 0] += 3.5
    assert sb.DPMeans(random_state=0).fit(X).n_clusters_ == 2


@pytest.mark.parametrize("seed", range(10))
def test_the_gaps_of_one_mode_fall_and_then_rise(seed):
    rng = np.random.default_rng(seed)
    values = np.sort(rng.normal(rng.choice(rng.normal(0, 9, 3), 200)).round(seed % 3))
    fit = one_mode(values)
    gaps = np.diff(fit)
    turn = gaps.argmin()
    assert fit[[0, -1]] == pytest.approx(values[[0, -1]])
    assert (np.diff(gaps[: turn + 1]) < 1e-9).all()
    assert (np.diff(gaps[turn:]) > -1e-9).all()
