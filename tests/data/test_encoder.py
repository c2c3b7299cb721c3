"""Tables with gaps, categories, dates and vectors, as the estimators take them."""

import datetime
import enum
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import mtlmnn
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, MultiTaskSVC
from mtlmnn._data.containers import as_table
from mtlmnn._data.dataset import are_amounts
from mtlmnn._data.encoder import Encoder

RANDOM = np.random.default_rng(0)
Y = np.arange(120) % 2
TABLE = pd.DataFrame(
    {
        "mass": np.where(np.arange(120) % 7, Y + RANDOM.normal(size=120), np.nan),
        "site": np.repeat(["north", "south"], 60),
        "coat": RANDOM.choice(np.array(["dark", "pale", None]), 120),
        "seen": pd.to_datetime(RANDOM.integers(0, 900, 120), unit="D").where(np.arange(120) != 5),
        "wait": pd.to_timedelta(RANDOM.integers(0, 900, 120), unit="s"),
        "image": [None, *(RANDOM.normal(size=(119, 3)) + 3 * Y[1:, None])],
        "code": pd.Categorical(RANDOM.choice(["7", "8", "9"], 120)),
    }
)
NOISE = pd.DataFrame(RANDOM.normal(size=(120, 2)), columns=["a", "b"])


def classifier(**settings):
    return MultiTaskLMNNClassifier(decision="laplace", scale="standard", **settings)


def encoded(table, **settings):
    return classifier(**settings).fit(table, Y).transform_columns(table)


@pytest.mark.parametrize(
    "kind", [MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, MultiTaskSVC, MultiTaskLMNN]
)
def test_every_multi_task_estimator_takes_a_table_and_is_stored(kind, tmp_path):
    table = TABLE
    model, method = (
        kind(task_column="site").fit(table, Y),
        "predict" if hasattr(kind, "predict") else "transform",
    )
    assert method == "transform" or model.score(table, Y) > 0.9
    mtlmnn.save(model, tmp_path / "model.npz")
    assert b"_data" not in pickle.dumps(model).replace(b"cv_data", b"")
    for copy in (mtlmnn.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(getattr(copy, method)(table), getattr(model, method)(table))


@pytest.mark.parametrize(
    "form",
    [
        pa.Table.from_pandas,
        lambda X: pl.from_arrow(pa.Table.from_pandas(X)),
        lambda X: pl.from_arrow(pa.Table.from_pandas(X)).cast({"image": pl.Array(pl.Float64, 3)}),
        lambda X: pa.Table.from_pandas(X).to_pandas(types_mapper=pd.ArrowDtype),
        lambda X: X.convert_dtypes(),
        lambda X: X.assign(image=X["image"].map(tuple, na_action="ignore")),
        lambda X: X.astype(object),
        lambda X: X.assign(seen=X["seen"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        lambda X: X.assign(seen=X["seen"].dt.strftime("%Y-%m-%d")),
        lambda X: X.assign(seen=X["seen"].dt.date),
        lambda X: X.assign(seen=X["seen"].dt.to_period("D")),
        lambda X: X.assign(wait=(pd.Timestamp(0) + X["wait"]).dt.time),
        lambda X: X.assign(coat=X["coat"].fillna(" ")),
        lambda X: pa.Table.from_pandas(X.set_axis(pd.Index(np.arange(120) * 3, name="patient"))),
        lambda X: pl.from_arrow(pa.Table.from_pandas(X.set_axis(RANDOM.permutation(120)))),
        lambda X: X.reset_index(names="Unnamed: 0"),
    ],
)
def test_any_form_of_a_table_is_encoded_alike(form):
    model = classifier(task_column="site").fit(TABLE, Y)
    assert_allclose(encoded(form(TABLE), task_column="site"), model.transform_columns(TABLE))
    assert_allclose(model.transform_columns(form(TABLE)), model.transform_columns(TABLE))


def test_an_array_of_objects_is_encoded_as_its_table_is():
    table = TABLE.drop(columns="image")
    wanted = encoded(table, task_column="site")
    assert_allclose(encoded(table.to_numpy(), task_column=1), wanted)


cells = st.none() | st.sampled_from(["p", "q", "r"])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.none() | st.floats(-9, 9), cells), min_size=2, max_size=30))
def test_the_encoder_agrees_with_a_plain_one_and_loses_nothing(rows):
    table = pd.DataFrame(rows, columns=["number", "word"], dtype=object).astype({"number": float})
    encoder, found = Encoder.fit_transform(as_table(table), list(table))
    is_gap = table["number"].isna()
    wanted = [table["number"].fillna(0 if is_gap.all() else table["number"].median())]
    wanted += [is_gap] * int(is_gap.any()) + [pd.get_dummies(table["word"].fillna(""))]
    assert_allclose(found, np.column_stack(wanted).astype(float))
    assert_array_equal(encoder.transform(as_table(table)), found)
    numbers, words = encoder.decode(found).T
    assert_array_equal(numbers.astype(float), table["number"])
    assert words.tolist() == [word for _, word in rows]


def test_finite_numbers_pass_as_they_are_and_a_later_gap_is_the_median():
    X = RANDOM.normal(size=(121, 3))
    encoder, rows = Encoder.fit_transform(X, range(3))
    assert rows is X and encoder.transform(X) is X
    assert_array_equal(encoder.transform(np.array([[1, np.nan, 2]])), [[1, np.median(X[:, 1]), 2]])
    with pytest.raises(ValueError, match="NaN in row 0, column 0"):
        LMNN().fit(X[:120] * [np.nan, 1, 1], Y)


@pytest.mark.parametrize(
    "column",
    [
        np.where(Y, "yes", None),
        np.where(Y, RANDOM.normal(size=120), np.nan),
        pd.array(np.where(Y, True, None), "boolean"),
        pd.to_datetime(np.where(Y, "2020-02-02", None)),
    ],
    ids=["category", "number", "flag", "date"],
)
def test_a_gap_is_information(column):
    table = NOISE.assign(telling=column)
    assert classifier().fit(table[:80], Y[:80]).score(table[80:], Y[80:]) > 0.9


def test_an_array_may_have_gaps():
    X = NOISE.assign(telling=np.where(Y, 5, np.nan)).to_numpy(np.float32)
    model = classifier().fit(X[:80], Y[:80])
    assert model.score(X[80:], Y[80:]) > 0.9
    assert model.transform(X).dtype == np.float32 and np.isnan(X).any()


def test_thousands_of_levels_take_few_columns_and_are_told_apart():
    level = np.tile(np.arange(2000), 3)
    table, y = pd.DataFrame({"shop": [f"s{own}" for own in level]}), RANDOM.integers(2, size=2000)[level]
    model = MultiTaskLMNNClassifier(1, gamma0=np.inf, gamma=np.inf).fit(table[:4000], y[:4000])
    codes = model.transform_columns(table[:2000])
    assert codes.shape == (2000, 64) and pdist(codes).min() > 0.5 * np.median(pdist(codes))
    assert model.score(table[4000:], y[4000:]) == 1


def test_a_name_for_each_row_changes_no_distance():
    table = NOISE.assign(name=[f"row {at}" for at in range(120)])
    with pytest.warns(UserWarning, match="No value of column 'name' occurs twice"):
        model = classifier().fit(table, Y)
    assert not np.ptp(model.transform_columns(table)[:, 2:], axis=0).any()
    assert len(model.predict(table.assign(name=table["name"] + "b"))) == 120


@pytest.mark.parametrize("chosen", [["a"], [1], [-2], [False, True, False], np.array(["a"])])
def test_categorical_features_takes_names_positions_and_masks(chosen):
    table = pd.DataFrame({"site": TABLE["site"], "a": np.arange(120) % 3, "b": NOISE["b"]})
    found = encoded(table, task_column="site", categorical_features=chosen)
    assert_array_equal(found, encoded(table.astype({"a": "category"}), task_column="site"))
    assert found.shape[1] == 4


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (["?", *map(str, range(119))], "'odd' is text that mostly holds amounts"),
        ([f"${at}.50" for at in range(120)], "'odd' is text that mostly holds amounts"),
        ([f"{at} kg" for at in range(120)], "'odd' is text that mostly holds amounts"),
        ([f"{at % 28 + 1}/2/2020" for at in range(120)], "'odd' is text that mostly holds amounts"),
        ([[1.0] * (1 + at % 2) for at in range(120)], "'odd' cannot be read as vector.*one length"),
        ([["a", "b"]] * 120, "'odd' cannot be read as vector.*lists of numbers"),
        ([[np.inf, 1.0]] * 120, "infinity in row 0, column 'odd'"),
        (["2020-13-45"] * 120, "'odd' cannot be read as date"),
    ],
)
def test_a_column_that_would_lose_its_meaning_is_refused_by_name(column, cause):
    with pytest.raises(ValueError, match=cause):
        classifier().fit(NOISE.assign(odd=column), Y)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"coat": "Dark"}, "No value of column 'coat'.*'Dark'"),
        ({"code": 1.5}, "No value of column 'code'"),
        ({"seen": 17}, "'seen' cannot be read as date"),
        ({"seen": TABLE["wait"]}, "'seen' cannot be read as date"),
        ({"wait": TABLE["seen"]}, "'wait' cannot be read as duration"),
        ({"image": [[1.0, 2.0]] * 120}, "'image'.*2 entries, and the fitted ones had 3"),
        ({"mass": "heavy"}, "'mass' of X is not numeric"),
    ],
)
def test_a_query_that_cannot_be_read_as_the_fit_was_is_refused_by_name(change, cause):
    with pytest.raises(ValueError, match=cause):
        classifier(task_column="site").fit(TABLE, Y).predict(TABLE.assign(**change))


def test_a_new_category_is_the_mean_of_the_known_ones():
    table = NOISE.assign(coat=np.where(np.arange(120) % 4, "dark", "pale"))
    model = classifier().fit(table, Y)
    assert_allclose(
        model.transform_columns(table[:1].assign(coat="red"))[0, 2:],
        model.transform_columns(table)[:, 2:].mean(0),
    )


def test_codes_match_in_the_types_that_files_give_them():
    table = NOISE.assign(zip=np.array(["01010", "02020"])[Y], dose=np.array([0.1, 0.2])[Y])
    model = classifier(categorical_features=["dose"]).fit(table, Y)
    later = pd.read_csv(io.StringIO(table.to_csv(index=False))).astype({"dose": np.float32})
    assert_allclose(model.transform_columns(later), model.transform_columns(table))


@pytest.mark.parametrize("method", ["add_task", "partial_fit"])
def test_later_rows_may_bring_categories_of_their_own(method):
    old, new = (NOISE.assign(ward=np.array(wards)[Y], site=wards[0]) for wards in (["a", "b"], ["c", "d"]))
    model = classifier(task_column="site").fit(old, Y)
    before = model.transform_columns(old)
    assert getattr(model, method)(new[:80], Y[:80]).score(new[80:], Y[80:]) == 1
    assert_array_equal(model.transform_columns(old), before)


@pytest.mark.parametrize("model", [classifier(early_stopping=True), MultiTaskLMNNClassifierCV()])
def test_validation_rows_may_be_a_table(model):
    held, rest = TABLE[::3], TABLE.drop(TABLE.index[::3])
    model.set_params(task_column="site").fit(rest, Y[rest.index], X_val=held, y_val=Y[held.index])
    assert model.score(TABLE, Y) > 0.9


def test_a_failed_update_leaves_the_encoder_as_it_was():
    table = NOISE.assign(ward=np.array(["a", "b"])[Y])
    model = classifier().fit(table, Y)
    with pytest.raises(ValueError, match="y has 3"):
        model.partial_fit(table.assign(ward="c"), Y[:3])
    with pytest.raises(ValueError, match="No value of column 'ward'"):
        model.predict(table.assign(ward="c"))


def test_a_stored_index_may_be_the_task_and_never_shifts_a_position():
    table = pa.Table.from_pandas(NOISE.set_axis(pd.Index(TABLE["site"])))
    assert classifier(task_column="site").fit(table, Y).tasks_.tolist() == ["north", "south"]
    with pytest.raises(ValueError, match="stored index 'Unnamed: 0'"):
        classifier(task_column=2).fit(TABLE.reset_index(names="Unnamed: 0"), Y)


class Text(str, enum.Enum):
    north, south = "north", "south"


@pytest.mark.parametrize(
    "names",
    [
        list(Text),
        list(enum.Enum("Plain", "north south")),
        list(enum.IntEnum("Number", "north south")),
        ["1", 1],
        ["a", b"a"],
        [datetime.time(1), datetime.time(2)],
        [2**70, 2**70 + 1],
    ],
    ids=str,
)
def test_labels_and_tasks_keep_their_identity(names):
    labels, tasks = [names[own] for own in Y], [names[at // 60] for at in range(120)]
    model = classifier().fit(NOISE.assign(c=9 * Y), labels, task=tasks)
    assert set(model.tasks_) == set(names)
    assert model.predict(NOISE.assign(c=9 * Y), task=names[1]).tolist() == labels


def test_text_enums_are_saved_as_their_values(tmp_path):
    mtlmnn.save(
        classifier().fit(NOISE, Y, task=[list(Text)[at // 60] for at in range(120)]), tmp_path / "m.npz"
    )
    assert len(mtlmnn.load(tmp_path / "m.npz").predict(NOISE, task=Text.south)) == 120


@pytest.mark.parametrize("y", [np.round(3200 + 300 * NOISE.iloc[:, 0]), NOISE.iloc[:, 0]])
def test_plain_amounts_are_refused_as_classes(y):
    with pytest.raises(ValueError, match="MultiTaskKernelRegressor"):
        classifier().fit(NOISE, y)


def test_amounts_are_told_from_numbered_classes():
    generator = np.random.default_rng(0)
    shares = 1 / np.arange(1, 501)
    for y in (
        generator.lognormal(5, 1, 5000),
        generator.exponential(150, 8000),
        generator.normal(0, 300, 100),
    ):
        assert are_amounts(*np.unique(y.round(), return_counts=True))
    for names in (generator.choice(10**6, 500, False), 1000 + generator.permutation(500)):
        for y in (generator.choice(names, 2000), generator.choice(names, 2000, p=shares / shares.sum())):
            assert not are_amounts(*np.unique(y, return_counts=True))
    assert not are_amounts(*np.unique(generator.choice(500, 400), return_counts=True))


def test_amounts_as_classes_draw_a_warning():
    with pytest.warns(UserWarning, match="90 different numbers in 120 rows"):
        classifier().fit(NOISE, 3000 + np.arange(120) % 90)
