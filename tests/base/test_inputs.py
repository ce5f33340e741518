"""The contract of every estimator for types, missing marks, labelled rows and personal columns."""

import inspect
import pickle
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from registry import ENTRIES, LABELS
from sklearn.base import clone

import stickbreak as sb

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N = len(LABELS)
HIDDEN = np.arange(N) % 7 == 3
SHUFFLE = np.random.default_rng(0).permutation(N)
BY_ROW = {
    "y": LABELS % 2,
    "groups": np.arange(N) // 30,
    "sample_weight": 1.0 + LABELS,
    "known_labels": LABELS,
    "standard_errors": 1.0 + LABELS,
}


def every(trait=None):
    names = [name for name, entry in ENTRIES.items() if trait in {*entry.traits, None}]
    return pytest.mark.parametrize("name", names)


def frame_of(name):
    frame = pd.DataFrame(ENTRIES[name].rows(LABELS).round(2)).add_prefix("x")
    return frame.set_axis([f"row {i}" for i in range(N)])


@cache
def fitted(name):
    return ENTRIES[name].fit(frame_of(name), LABELS)


def marked(values, hidden=HIDDEN):
    """In every way of saying that the `hidden` values are missing."""
    yield np.ma.array(np.where(hidden, -999, values), mask=hidden)
    yield list(np.ma.array(np.where(hidden, -999, values), mask=hidden))
    for mark in None, pd.NA, pd.NaT:
        yield np.where(hidden, np.array(mark), np.array(values, object))
    if np.ndim(values) == 1:
        yield pd.Series(values).convert_dtypes().mask(hidden)
        yield pl.Series(values).scatter(np.flatnonzero(hidden), None)


def outcome(call, *arguments, **more):
    """The result, or that the input was refused."""
    try:
        return call(*arguments, **more)
    except ValueError:
        return "refused"


# Types that frames hold, and marks in X


@every()
def test_decimals_and_nullable_types_are_numbers(name):
    entry, frame = ENTRIES[name], frame_of(name)
    wanted, exact = entry.answer(fitted(name), frame), frame.map(lambda v: Decimal(f"{v:.2f}"))
    table = pa.Table.from_pandas(exact, preserve_index=False)
    backed = table.to_pandas(types_mapper=pd.ArrowDtype)
    for other in exact, table, pl.DataFrame(table), backed, frame.convert_dtypes():
        assert_allclose(entry.answer(fitted(name), other), wanted, atol=1e-9)
    assert_allclose(entry.answer(entry.fit(exact, LABELS), frame), wanted, atol=1e-9)


@every()
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_every_mark_in_x_is_a_gap(name):
    entry, frame = ENTRIES[name], frame_of(name)
    hidden = HIDDEN[:, None] & (frame.columns == "x2")
    wanted = outcome(entry.answer, fitted(name), frame.mask(hidden))
    assert isinstance(wanted, str) != ("gaps" in entry.traits)
    tables = list(marked(frame.to_numpy(), hidden))
    tables += [pd.DataFrame(cells, columns=frame.columns) for cells in tables[2:]]
    for X in *tables, frame.convert_dtypes().mask(hidden):
        found = outcome(entry.answer, fitted(name), X)
        assert found == wanted if isinstance(wanted, str) else np.allclose(found, wanted)


# Arguments that go with the rows


def row_arguments():
    for name, entry in ENTRIES.items():
        for method, function in inspect.getmembers(entry.model, inspect.ismethod):
            taken = inspect.signature(function).parameters
            if "X" in taken and method not in ("fit_predict", "fit_transform") and method[0] != "_":
                used = taken.keys() - (set() if "y" in entry.given(LABELS) else {"y"})
                yield from ((name, method, argument) for argument in BY_ROW if argument in used)


def call(name, method, argument, values):
    """The result of a method, or the answers of the model that it fits."""
    entry, X = ENTRIES[name], frame_of(name)
    given = entry.given(LABELS) if method in ("fit", "score") else {}
    if name == "HierarchicalBetaProcess" and argument == "groups":
        given = {}
    if name == "BPMeans" and method == "transform":  # which takes groups only after a fit with them
        model = clone(fitted(name)).fit(X, groups=BY_ROW[argument])
        return model.transform(X, groups=values)
    if "fit" not in method:
        return getattr(fitted(name), method)(X, **given | {argument: values})
    model = clone(entry.model).set_params(random_state=0, n_jobs=1)
    getattr(model, method)(X, **given | {argument: values})
    if name == "HierarchicalNormal":
        return model.means_
    return model.group_weights_ if hasattr(model, "group_weights_") else entry.answer(model, X)


@pytest.mark.parametrize(("name", "method", "argument"), list(row_arguments()))
def test_an_argument_follows_its_index_and_its_marks(name, method, argument):
    values = BY_ROW[argument]
    labelled = pd.Series(values, frame_of(name).index).iloc[SHUFFLE]
    assert_array_equal(*(call(name, method, argument, each) for each in (labelled, values)))
    wanted = outcome(call, name, method, argument, np.where(HIDDEN, np.nan, values))
    forms = list(marked(values))
    for form in forms if isinstance(wanted, str) or "fit" not in method else forms[::3]:
        assert_array_equal(outcome(call, name, method, argument, form), wanted)


@pytest.mark.parametrize("name", [name for name in ENTRIES if "y" in ENTRIES[name].given(LABELS)])
def test_a_row_without_a_target_is_left_out(name):
    entry, X = ENTRIES[name], frame_of(name)
    y = entry.given(LABELS)["y"]
    model = clone(fitted(name)).fit(X, masked := np.ma.array(y, mask=HIDDEN))
    shorter = clone(model).fit(X[~HIDDEN], y[~HIDDEN])
    assert_array_equal(entry.answer(model, X), entry.answer(shorter, X))
    assert model.predict(X).dtype == shorter.predict(X).dtype
    assert model.score(X, masked) == pytest.approx(model.score(X[~HIDDEN], y[~HIDDEN]))
    with pytest.raises(ValueError, match="y is missing"):
        model.fit(X, np.ma.masked_all(N))


def test_a_line_is_found_whatever_the_mask_hides_and_outliers_keep_their_rows():
    x = np.linspace(0, 10, N)
    for y in marked(2 * x + 1):
        model = sb.BayesianLinearRegression().fit(x[:, None], y)
        assert model.predict([[5]]) == pytest.approx(11, abs=1e-3)
    y = np.where(HIDDEN, np.nan, np.sin(x) + 1e6 * (np.arange(N) == 50))
    with pytest.warns(UserWarning, match="at row 50"):
        assert sb.GPRegressor().fit(x[:, None], y).outliers_.tolist() == [50]


def test_an_index_that_may_or_may_not_be_labels_is_refused():
    X = pd.DataFrame({"x": np.linspace(0, 10, N)})
    y, model = 2 * X.x + 1, sb.BayesianLinearRegression()
    for first, second in (X.iloc[SHUFFLE], y), (X, y.iloc[SHUFFLE]):
        with pytest.raises(ValueError, match=r"only counts the rows: give y\.loc\[X\.index\]"):
            model.fit(first, second)
    with pytest.raises(ValueError, match="labels repeat"):
        model.fit(X.set_axis(LABELS), y.set_axis(LABELS).iloc[SHUFFLE])
    for pair in (X.iloc[SHUFFLE], y.iloc[SHUFFLE]), (X[:-1], y[1:]):
        assert model.fit(*pair).coef_ == pytest.approx(2, abs=1e-3)


def test_standard_errors_are_matched_by_column():
    X, model = frame_of("HierarchicalNormal"), fitted("HierarchicalNormal")
    errors = 0 * X + [1, 2, 3]
    assert_array_equal(
        *(model.score_samples(X, LABELS, each) for each in (errors, errors.iloc[::-1, ::-1]))
    )


@every("ordered")
def test_rows_that_go_back_in_time_are_refused(name, tmp_path):
    model, X = fitted(name), frame_of(name)
    days = pd.date_range("2024-01-01", periods=N)
    X.assign(day=days[::-1]).to_parquet(tmp_path / "rows.parquet", index=False)
    indices = (
        days[::-1],
        days[SHUFFLE],
        days.to_period()[::-1],
        days.astype(str)[::-1],
        days.date[::-1],
    )
    tables = [X.set_axis(index) for index in indices]
    scores = [] if name == "Segmenter" else [model.score]
    for table in *tables, pl.from_pandas(X.assign(day=days[::-1])), tmp_path / "rows.parquet":
        for method in clone(model).fit, model.predict, model.forecast, *scores:
            with pytest.raises(ValueError, match="goes back in time at row"):
                method(table)
    twice, lengths = X.set_axis(days[:60].append(days[:60])), [60, 60]
    assert_array_equal(model.predict(twice, lengths), model.predict(X, lengths))
    assert_array_equal(model.predict(X.assign(born=days[SHUFFLE], day=days)), model.predict(X))
    with pytest.raises(ValueError, match="lengths has missing"):
        model.predict(X, np.ma.array(lengths, mask=[0, 1]))


# Marks in the data of families, small models and graphs


@pytest.mark.parametrize(
    "answer",
    [
        sb.Gaussian().log_evidence,
        sb.Poisson().log_evidence,
        sb.Binomial(5).log_evidence,
        sb.Categorical().log_evidence,
        lambda x: sb.fit_normal(x, inference="variational").log_evidence_,
        lambda x: sb.fit_clutter(x).log_evidence_,
    ],
)
def test_missing_observations_say_nothing(answer):
    for x in marked(LABELS):
        assert answer(x) == pytest.approx(answer(LABELS[~HIDDEN]))


def test_graphs_take_marks_as_unseen_or_refuse_them():
    table = np.ma.array([[1.0, -1.0], [1.0, 1.0]], mask=[[0, 1], [0, 0]])
    graph = sb.FactorGraph().add_variable("a").add_variable("b", ["None", "Some"])
    for refused in sb.Ising, lambda cells: graph.add_factor(["a", "b"], abs(cells)):
        with pytest.raises(ValueError, match="missing"):
            refused(table)
    lattice = sb.Ising.from_image(table)
    assert_array_equal(lattice.field, sb.Ising.from_image(table.filled(np.nan)).field)
    for mark in None, np.nan, pd.NA, np.ma.masked:
        assert_allclose(graph.marginals({"a": mark})["a"], 0.5)
        assert_array_equal(lattice.marginals({(0, 0): mark}).up, lattice.marginals().up)
    assert_allclose(graph.marginals({"b": None})["b"], [1, 0])
    with pytest.raises(ValueError, match="labels has missing"):
        sb.processes.ChineseRestaurant(1.0).log_prob(table.ravel())


# Imputation

SIZES = np.array(["small", "medium", "large"])


@cache
def typed():
    rng = np.random.default_rng(0)
    x = 20.0 * LABELS[:, None] + rng.normal(size=(N, 4))
    whole = pd.DataFrame(
        {
            "single": x[:, 0].astype("f4"),
            "count": pd.array((x[:, 1] + 9).round(), "UInt8"),
            "long": pd.array(2**60 + 1 + (x[:, 2] * 2**40).astype(int), "Int64"),
            "price": [Decimal(f"{value:.2f}") for value in x[:, 3]],
            "flag": pd.array(LABELS > 0, "boolean"),
            "size": pd.Categorical(SIZES[LABELS], SIZES, ordered=True),
            "text": pd.array(SIZES[LABELS], "string"),
            "day": pd.date_range("2024-01-01", periods=N, tz="Asia/Tokyo"),
        }
    )
    gapped = whole.mask(np.arange(N)[:, None] % 11 == np.arange(whole.shape[1]))
    return gapped.set_axis(SHUFFLE // 2), sb.DirichletProcessMixture(random_state=0).fit(gapped)


@pytest.mark.parametrize("library", ["pandas", "backed", "polars", "arrow"])
@pytest.mark.parametrize("rows", [slice(None), slice(5, 6), slice(1, 4)])
def test_impute_keeps_types_and_cells(library, rows):
    frame, model = typed()
    table = pa.Table.from_pandas(frame, preserve_index=False)[rows]
    given = {
        "pandas": frame.iloc[rows],
        "backed": table.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": pl.DataFrame(table).cast({"size": pl.Enum(SIZES)}),
        "arrow": table,
    }[library]
    filled = model.impute(given)
    if isinstance(given, pd.DataFrame):
        assert filled.dtypes.equals(given.dtypes)
        assert filled.index.equals(given.index)
        filled = pa.Table.from_pandas(filled, preserve_index=False)
    else:
        assert filled.schema == given.schema
    for name in table.column_names:
        cells = list(zip(*(pa.table(t)[name].to_pylist() for t in (table, filled)), strict=True))
        assert all(old == new for old, new in cells if old is not None or name == "day")
        assert name == "day" or all(new is not None for _, new in cells)
    assert pa.table(filled)["size"].to_pylist() == list(SIZES[LABELS][rows])


def test_impute_fills_a_column_whose_type_is_unknown_or_lacks_the_category():
    frame, model = typed()
    first = frame.iloc[20:21]
    for blank in None, np.nan, pd.Categorical([None], ["other"]):
        assert model.impute(first.assign(text=blank)).text.item() == SIZES[LABELS[20]]
    filled = model.impute(pl.from_pandas(first).with_columns(text=None, single=None))
    assert filled["text"].item() == SIZES[LABELS[20]]
    assert filled["single"].item() == pytest.approx(20 * LABELS[20], abs=2)


@pytest.mark.parametrize(
    "name", [name for name in ENTRIES if hasattr(ENTRIES[name].model, "impute")]
)
def test_impute_keeps_arrays_and_frames_as_they_came(name):
    X = (100 * ENTRIES[name].rows(LABELS)).round()
    hidden = HIDDEN[:, None] & (np.arange(X.shape[1]) == 0)
    model = ENTRIES[name].fit(pd.DataFrame(X), LABELS)
    for given in np.where(hidden, np.nan, X).astype("f4"), np.ma.array(X, "i4", mask=hidden):
        filled = model.impute(given)
        assert filled.dtype == given.dtype
        assert_array_equal(filled[~hidden], X[~hidden])
        assert np.isfinite(filled).all()
    frame = pd.DataFrame(X, SHUFFLE, dtype="f4").mask(hidden).iloc[:, ::-1]
    pd.testing.assert_frame_equal((found := model.impute(frame)).where(frame.notna()), frame)
    assert_allclose(found[0], filled[:, 0], atol=0.51)


# Users' rows in models

PERSONAL = {
    "e-mail addresses": ["kiwi@example.com", "none", "unknown"],
    "web addresses": ["https://example.com/kiwi", "www.example.org", "example.net/kiwi"],
    "phone numbers": ["+44 20 7946 0958", "(202) 555-0143", "202-555-0178"],
    "street addresses": ["12 kiwi Street", "3 kiwi Rd, Apt 4", "7b Old kiwi Lane"],
    "free text": ["The kiwi came late and bruised.", "Please call about my kiwi order!", "ok"],
}


def in_file(model, path):
    model.save(path)
    return pickle.dumps(sb.load(path))


@every("categories")
def test_personal_columns_are_set_aside_and_never_stored(name, tmp_path):
    columns = {why: np.array(values)[LABELS] for why, values in PERSONAL.items()}
    X = frame_of(name).assign(**columns, same="kiwi@example.com", phone=2025550100 + LABELS)
    models = [ENTRIES[name].fit(X, LABELS)]
    if hasattr(models[0], "partial_fit"):
        models.append(clone(models[0]).partial_fit(X[:60]).partial_fit(X[60:]))
    for model in models:
        more = {"same": "e-mail addresses", "phone": "phone numbers"}
        assert model.set_aside_ == {why: why for why in PERSONAL} | more
        for held in pickle.dumps(model), in_file(model, tmp_path / "model"):
            for secret in b"kiwi", b"555-01", np.float64(2025550100).tobytes():
                assert secret not in held


@pytest.mark.parametrize(
    "values",
    [
        ["Strongly agree", "Neither agree nor disagree", "Some college but no degree"],
        ["1000-1999", "10 000-19 999", "500-1000"],
        ["example.com", "U.S.A.", "N/A"],
    ],
)
def test_the_answers_of_a_form_stay_categories(values):
    X = frame_of("DirichletProcessMixture").assign(answer=np.array(values)[LABELS])
    assert sb.DirichletProcessMixture(random_state=0).fit(X).columns_["answer"] == "categories"


def test_the_file_of_a_stream_holds_no_identifiers(tmp_path):
    X = frame_of("DirichletProcessMixture")
    X = X.assign(id=7_654_321 + SHUFFLE, name=[f"kiwi{i}" for i in range(N)])
    model = sb.DirichletProcessMixture(random_state=0).partial_fit(X[:60])
    held = in_file(model, tmp_path / "model")
    assert b"kiwi" not in held
    assert not any(np.float64(number).tobytes() in held for number in X.id)
    loaded = sb.load(tmp_path / "model").partial_fit(X[60:])
    assert_array_equal(loaded.labels_, model.partial_fit(X[60:]).labels_)
    assert list(loaded.set_aside_) == ["id", "name"]


@every()
def test_a_model_holds_rows_only_if_it_says_so(name, tmp_path):
    entry = ENTRIES[name]
    model = entry.fit(X := entry.rows(LABELS), LABELS)
    assert bool(model._rows_held) == name.startswith("GP")
    if "words" not in entry.traits:
        held = in_file(model, tmp_path / "model") + pickle.dumps(model)
        count = sum(cell.tobytes() in held for cell in X[:, 2])
        assert count == N if model._rows_held else count <= 2
    if hasattr(model, "partial_fit"):
        assert clone(model).partial_fit(X)._rows_held
