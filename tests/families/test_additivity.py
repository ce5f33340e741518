"""Statistics add up over rows, in any order and any blocks. Threads, files and Dask rely on it."""

from functools import cache

import numpy as np
import pytest
from cases import CASES, family_of
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from saved_models import FOLDER

import stickbreak as sb
from stickbreak.data.rows import Rows
from stickbreak.engine.statistics import label_stats
from stickbreak.families.isotropic import Isotropic
from stickbreak.persistence import archive

# Wrapped, joined and learned families come from the saved models that hold them.
FITTED = ["mixture-families", "mixture-gaps", "mixture-wide", "mixture-gibbs", "mixture-warped"]
NAMES = [*CASES, *FITTED, "hmm-autoregression", "isotropic"]


@cache
def case(name):
    """A family, and rows that it takes."""
    if name in CASES:
        return family_of(name)
    if name == "isotropic":
        return Isotropic(np.ones(4), 0.5, 2.0), np.random.default_rng(0).normal(size=(6, 4))
    predictor = sb.load(FOLDER / f"{name}.npz")._predictor
    if name == "hmm-autoregression":
        part = predictor.family.parts[0].inner
        return part, np.random.default_rng(0).normal(size=(6, part.n_columns))
    rng, predictive = np.random.default_rng(0), predictor.family.predictive(predictor.stats)
    return predictor.family, np.vstack([predictive.sample(k, 3, rng) for k in (0, 1)])


@pytest.mark.parametrize("name", NAMES)
@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(data=st.data(), n=st.integers(2, 40))
def test_statistics_add_up(name, data, n):
    def stats(index, weights):
        return label_stats(family, Rows(X[index], weights[index]), labels[index], 3)

    family, rows = case(name)
    X = rows[data.draw(arrays(int, n, elements=st.integers(0, len(rows) - 1)))]
    labels = data.draw(arrays(int, n, elements=st.integers(0, 2)))
    weights = data.draw(arrays(float, n, elements=st.floats(1e-3, 1e3)))
    order, cut = np.array(data.draw(st.permutations(range(n)))), data.draw(st.integers(1, n - 1))
    whole = stats(np.arange(n), weights)
    close = {"rtol": 1e-9, "atol": 1e-12 * np.abs(whole).max()}
    np.testing.assert_allclose(whole[:, 0], np.bincount(labels, weights, 3), **close)
    np.testing.assert_allclose(
        stats(order[:cut], weights) + stats(order[cut:], weights), whole, **close
    )
    np.testing.assert_allclose(stats(order.repeat(2), weights / 2), whole, **close)


def test_every_family_is_tried():
    def kinds(family):
        inner = [
            each
            for value in vars(family).values()
            for each in (value if isinstance(value, list | tuple) else [value])
        ]
        return {type(family)}.union(*(kinds(each) for each in inner if isinstance(each, sb.Family)))

    tried = set().union(*(kinds(case(name)[0]) for name in NAMES))
    ours = {
        kind
        for kind in archive._names
        if issubclass(kind, sb.Family) and "stickbreak" in kind.__module__
    }
    assert ours <= tried
