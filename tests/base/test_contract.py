"""The ways in which tools of this kind fail their users, ruled out for every estimator.

Faults of one kind of model are tested beside it: stickiness in test_sequences, a topic that takes
everything in test_topics, flat fits in test_supervised, broken messages in test_factor_graph and
test_ising. Combinations, model files, size limits and input files have test files of their own.
"""

import copy
import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import agreement, blobs
from registry import ENTRIES, LABELS, Features, Means, Tree, runs
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import stickbreak as sb

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

_DEFAULT = ENTRIES["DirichletProcessMixture"]
CHECKED = ENTRIES | {
    "untempered": _DEFAULT.using(power=1),
    "diagonal": _DEFAULT.using(family=sb.Product(numbers=sb.Gaussian("diagonal"))),
}


def every(trait=None, but=None):
    names = [n for n, e in CHECKED.items() if trait in {*e.traits, None} and but not in e.traits]
    return pytest.mark.parametrize("entry", [CHECKED[name] for name in names], ids=names)


def assert_finds(entry, X, labels=LABELS, kept=slice(None), **settings):
    """Fit, and compare the groups of the `kept` rows with the planted ones."""
    model = entry.fit(X, labels, **settings)
    assert agreement(entry.found(model, X)[kept], entry.truth(labels)[kept]) == 1
    return model


def frame_of(entry):
    return pd.DataFrame(entry.rows(LABELS)).add_prefix("x")


_FITS = {}


def plain_fit(entry):
    """The fit of `frame_of(entry)`, which tests share and must not change."""
    if id(entry) not in _FITS:
        _FITS[id(entry)] = entry.fit(frame_of(entry), LABELS)
    return _FITS[id(entry)]


def test_every_public_estimator_is_in_the_registry():
    """But for those of networks, species and embedded texts, whose input is no table of rows."""
    public = {name: getattr(sb, name) for name in sb.__all__}
    kinds = {name: kind for name, kind in public.items() if isinstance(kind, type)}
    assert {name for name in kinds if issubclass(kinds[name], BaseEstimator)} == {
        *ENTRIES,
        "EmbeddedTopicModel",
        "NetworkCommunities",
        "SpeciesSampling",
    }


# The ceiling comes back as the answer


@every("counts")
def test_far_groups_in_dozens_of_columns_give_the_true_count(entry):
    X = entry.rows(LABELS, d=48)
    if "words" not in entry.traits:
        X += 4 * np.random.default_rng(0).normal(size=(3, 48))[LABELS]
    assert entry.count(assert_finds(entry, X)) == 3


@every("counts")
def test_there_is_no_ceiling(entry):
    labels = runs([20] * 36)
    X = entry.rows(labels, d=1000 if "words" in entry.traits else 2)
    assert entry.count(entry.fit(X, labels)) == 36


# Units change the result


@every(but="words")
def test_units_change_nothing(entry):
    X, scale, shift = frame_of(entry), 1e-7, 0.0
    if "units" in entry.traits:
        scale, shift = np.array([1e-7, 3600.0, 1e9]), np.array([1e-3, 1.7e9, -5e11])
    plain, moved = plain_fit(entry), assert_finds(entry, other := X * scale + shift)
    jacobian = np.log(scale).sum()
    found = entry.answer(moved, other) + isinstance(entry, Means) * jacobian
    np.testing.assert_allclose(found, entry.answer(plain, X), atol=0.02, rtol=1e-3)
    for name in {"means_", "cluster_centers_", "components_"} & set(dir(plain)):
        back = (getattr(moved, name) - shift) / scale
        np.testing.assert_allclose(back, getattr(plain, name), atol=0.01)
    if "density" in entry.traits:
        scores = moved.score_samples(other) + jacobian
        np.testing.assert_allclose(scores, plain.score_samples(X), atol=0.02)


@every()
def test_dtype_and_layout_change_nothing(entry):
    X = entry.rows(LABELS)
    X = X if "words" in entry.traits else (100 * X).round()
    frozen = np.asfortranarray(X, "f4")
    frozen.flags.writeable = False
    found = (entry.answer(assert_finds(entry, each), each) for each in (frozen, X.astype("i2")))
    np.testing.assert_allclose(*found, atol=1e-3, rtol=1e-3)


# The score is not a density


@every("density")
@pytest.mark.parametrize("n", [3, 12])
def test_the_score_is_a_density(entry, n):
    labels = LABELS[:: len(LABELS) // n]
    model = entry.fit(entry.rows(labels, d=1), labels)
    angles = np.linspace(-np.pi / 2, np.pi / 2, 4001)[1:-1]
    apart = {"lengths": [1] * len(angles)} if "ordered" in entry.traits else {}
    density = np.exp(model.score_samples(20 + 20 * np.tan(angles)[:, None], **apart))
    assert np.trapezoid(density * 20 / np.cos(angles) ** 2, angles) == pytest.approx(1, abs=2e-3)


# Degenerate data breaks the fit


@every()
def test_constant_duplicate_and_dependent_columns(entry):
    frame = frame_of(entry)
    frame = frame.assign(same=0.0 if "words" in entry.traits else 7.0, copy=frame.x0)
    model = assert_finds(entry, frame.assign(total=2 * frame.x0 + frame.x2))
    if "sets-aside" in entry.traits:
        wanted = ["same", "copy", "total"] if "counts" in entry.traits else ["same"]
        assert list(model.set_aside_) == wanted
    if hasattr(model, "sample"):
        a, _, c, same, twin, total = model.sample(20)[0].T
        np.testing.assert_allclose([same, twin, total], [np.full(20, 7), a, 2 * a + c], atol=1e-6)


@every()
def test_more_columns_than_rows(entry):
    labels = runs((20, 10, 10))
    X = entry.rows(labels, d=60)
    if "words" not in entry.traits:
        X += 4 * np.random.default_rng(0).normal(size=(3, 60))[labels]
    assert_finds(entry, X, labels)


FEW = {
    "two rows": np.eye(2),
    "one value": np.ones((50, 2)),
    "three rows, repeated": np.repeat([[0.0, 0], [0, 1], [50, 7]], 20, axis=0),
    "flags": np.random.default_rng(0).integers(0, 2, (60, 4)),
}


@every()
@pytest.mark.parametrize("table", FEW.values(), ids=FEW)
@pytest.mark.filterwarnings("ignore:column . held only 0 and 1")
def test_few_distinct_values_give_a_usable_model(entry, table):
    model = entry.fit(table, np.arange(len(table)) % 2)
    answer = entry.answer(model, np.vstack((table, table + 2)))
    assert len(answer) == 2 * len(table)
    assert np.isfinite(answer).all()
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(answer.sum(axis=1), 1)


@every(but="words")
@pytest.mark.parametrize("wild", [1e3, 1e30])
def test_extreme_outliers_leave_the_other_rows_alone(entry, wild):
    X = entry.rows(LABELS)
    X[-2], X[-1, 2] = wild, -wild
    if wild > 1e12 and isinstance(entry.model, sb.BPMeans | sb.IndianBuffetFactorization):
        with pytest.raises(ValueError, match=rf"column 0 at row {len(X) - 2} is 1e\+30"):
            entry.fit(X, LABELS)
    elif "counts" in entry.traits:
        assert_finds(entry, X, kept=slice(-2))
    else:  # a row with a given answer counts, however wild
        assert np.isfinite(entry.answer(entry.fit(X, LABELS), X)).all()


@every(but="words")
def test_a_stuck_sensor_leaves_the_other_rows_alone(entry):
    X = entry.rows(LABELS)
    X[:20, 2] = 0.25
    assert_finds(entry, X, kept=slice(20, None))


@every()
@pytest.mark.parametrize("cell", [np.inf, np.nan, 1e300])
def test_a_bad_cell_is_named_unless_gaps_are_taken(entry, cell):
    frame = frame_of(entry)
    frame.loc[5, "x2"] = cell
    if np.isnan(cell) and "gaps" in entry.traits:
        assert_finds(entry, frame)
    else:
        with pytest.raises(ValueError, match=r"'x2'|counts must|document 5"):
            entry.fit(frame, LABELS)


# False convergence


@pytest.mark.parametrize("name", [name for name in ENTRIES if ENTRIES[name].hurried])
def test_a_fit_that_was_cut_short_says_so_and_what_to_do(name):
    entry, labels = ENTRIES[name], runs([10_000 if name == "HDPMeans" else 100] * 3)
    X = entry.rows(labels)
    X += 8 * np.random.default_rng(0).normal(size=X.shape)
    with pytest.warns(ConvergenceWarning, match=r"raise \w+_\w+|use inference"):
        model = entry.fit(X, labels, **entry.hurried)
    assert model.stop_reason_ in ("max_iter", "chains_disagree")


# Runs disagree


@every("counts")
def test_groups_are_numbered_by_size_whatever_the_seed(entry):
    X = frame_of(entry)
    found = entry.found(entry.fit(X, LABELS, random_state=1), X)
    if isinstance(entry, Features):  # several sets of features give the same sums
        assert (np.diff(plain_fit(entry).weights_) <= 0).all()
        assert agreement(found, LABELS) == 1
    else:
        np.testing.assert_array_equal(found, entry.found(plain_fit(entry), X))
        np.testing.assert_array_equal(found - isinstance(entry, Tree), LABELS)


@every()
def test_one_seed_gives_one_result_for_any_threads(entry):
    X = frame_of(entry)
    found = entry.answer(entry.fit(X, LABELS, n_jobs=3), X)
    np.testing.assert_array_equal(found, entry.answer(plain_fit(entry), X))


def test_many_blocks_with_ties_and_outliers_are_as_one():
    tied = blobs((80, 80, 80, 80), gap=14)[0]
    np.testing.assert_array_equal(
        *(_DEFAULT.fit(tied, None, random_state=s).labels_ for s in (0, 1))
    )
    X, labels = blobs((30_000, 20_000, 10_000), d=6, gap=14)
    X[-2], X[-1, 2] = 1e9, -1e30
    one, three = (_DEFAULT.fit(X, labels, n_jobs=n) for n in (1, 3))
    np.testing.assert_array_equal(one.trace_, three.trace_)
    np.testing.assert_array_equal(one.predict_proba(X), three.predict_proba(X))
    np.testing.assert_array_equal(one.labels_[:-2], labels[:-2])


# Rows vanish or move


@every()
def test_each_row_has_its_own_answer_even_if_empty(entry):
    X = entry.rows(LABELS)
    X[7] = np.nan if "gaps" in entry.traits else 0 if "words" in entry.traits else X[7]
    model = entry.fit(X, LABELS)
    answer = entry.answer(model, X)
    assert len(getattr(model, "labels_", X)) == len(answer) == len(X)
    assert np.isfinite(answer).all()
    if "ordered" not in entry.traits:
        order = np.random.default_rng(0).permutation(len(X))[:9]
        np.testing.assert_allclose(entry.answer(model, X[order]), answer[order], atol=1e-9)


def test_a_row_without_weight_gets_a_label():
    X, weights = _DEFAULT.rows(LABELS), np.where(np.arange(len(LABELS)) % 10, 1.0, 0.0)
    for model in sb.DirichletProcessMixture(random_state=0), sb.DPMeans(random_state=0):
        np.testing.assert_array_equal(model.fit(X, sample_weight=weights).labels_, LABELS)


# New data crashes a model


@every()
def test_columns_are_matched_by_name_and_prediction_changes_nothing(entry):
    frame = frame_of(entry)
    with pytest.raises(NotFittedError):
        entry.model.score_samples(frame) if isinstance(entry, Means) else entry.found(
            entry.model, frame
        )
    model = plain_fit(entry)
    wanted, before = entry.answer(model, frame), pickle.dumps(model)
    for other in frame.iloc[:, ::-1].assign(note="x"), pl.from_pandas(frame.iloc[:, ::-1]):
        np.testing.assert_allclose(entry.answer(model, other), wanted, atol=1e-9)
    assert np.isfinite(
        entry.answer(model, frame * (100 if "words" in entry.traits else 1e50))
    ).all()
    with pytest.raises(ValueError, match=r"missing: \['x1'\]"):
        entry.answer(model, frame.drop(columns="x1"))
    with pytest.raises(ValueError, match=r"infinit|inf\b"):
        entry.answer(model, frame.assign(x1=np.inf))
    assert pickle.dumps(model) == before
    pd.testing.assert_frame_equal(frame, frame_of(entry))


@every("categories")
def test_an_unseen_category_keeps_some_mass(entry):
    frame = frame_of(entry).assign(kind=np.array(list("abc"))[LABELS])
    model, new = assert_finds(entry, frame), frame.assign(kind="new")
    assert np.isfinite(entry.answer(model, new)).all()
    if "density" in entry.traits:
        assert -np.inf < model.score(new) < model.score(frame)


@every("words")
def test_an_unseen_word_keeps_some_mass(entry):
    X = np.column_stack((entry.rows(LABELS), np.zeros(len(LABELS))))
    model = entry.fit(X, LABELS)
    X[:, -1] = 1
    assert agreement(entry.found(model, X), LABELS) == 1
    assert np.isfinite(model.transform(X)).all()


@pytest.mark.parametrize(
    "name", [name for name, e in ENTRIES.items() if "groups" in e.given(LABELS)]
)
def test_groups_may_be_dates_and_an_unseen_one_gets_an_answer(name, tmp_path):
    entry = ENTRIES[name].using(random_state=0)
    X, days = entry.rows(LABELS), [datetime.date(2024, 1, 1 + row // 30) for row in range(121)]
    entry.model.fit(X, groups=days[:-1]).save(tmp_path / "model.npz")
    ask = "score_samples" if "density" in entry.traits else "predict"
    found = getattr(sb.load(tmp_path / "model.npz"), ask)(X, days[1:])
    np.testing.assert_array_equal(found, getattr(entry.model, ask)(X, days[1:]))
    assert np.isfinite(found).all()


# Saved models do not load


@every()
def test_a_model_comes_back_whole_and_survives_a_refused_refit(entry, tmp_path):
    model, frame = copy.deepcopy(plain_fit(entry)), frame_of(entry)
    with pytest.raises(ValueError, match=r"\w"):
        model.fit(np.full((len(frame), 2), np.inf), **entry.given(LABELS))
    model.save(tmp_path / "model")
    loaded = sb.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    np.testing.assert_array_equal(entry.answer(loaded, frame), entry.answer(model, frame))
    for name in (name for name in vars(model) if name.endswith("_")):
        assert repr(getattr(loaded, name)) == repr(getattr(model, name)), name
