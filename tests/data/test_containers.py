"""Tables of any library keep their names and their columns' types."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import samples
from mtlmnn import LMNN, IdealizedKernel, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskSVC

X, Y, TASK = samples.tasks(n=60, d=2)
COLUMNS = {"a": X[:, 0], "b": X[:, 1]}
LONG = 2**60 + 1
DAYS = [datetime.date(2031, 1, 1 + day % 20) for day in range(60)]

each_library = pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
each_classifier = pytest.mark.parametrize("classifier", [MultiTaskLMNNClassifier, MultiTaskSVC])


@each_library
@each_classifier
@pytest.mark.parametrize("names", [["north", "south"], [LONG, LONG + 1], [False, True]], ids=str)
def test_a_task_column_keeps_its_type(table, classifier, names):
    frame = table({"a": X[:, 0], "site": [names[task] for task in TASK], "b": X[:, 1]})
    expected = classifier().fit(X, Y, task=TASK).predict(X, task=TASK)
    for column in ("site", 1):
        model = classifier(task_column=column).fit(frame, Y)
        assert [(type(task), task) for task in model.tasks_.tolist()] == [(type(n), n) for n in names]
        assert model.feature_names_in_.tolist() == ["a", "site", "b"]
        assert_array_equal(model.predict(frame), expected)


@each_library
@pytest.mark.parametrize("estimator", [LMNN, MultiTaskLMNN, IdealizedKernel])
def test_names_are_checked_and_float32_stays(table, estimator):
    single = {name: column.astype(np.float32) for name, column in COLUMNS.items()}
    model = estimator().fit(table(single), Y)
    assert model.transform(table(single)).dtype == np.float32
    assert_array_equal(model.transform(pd.DataFrame(single)), model.transform(table(single)))
    with pytest.raises(ValueError, match="feature names should match"):
        model.transform(table(dict(reversed(single.items()))))


@each_library
@each_classifier
def test_each_column_of_y_keeps_its_name_and_type(table, classifier):
    labels = {"kind": np.array(["x", "y", "z"])[Y].tolist(), "id": (LONG + Y).tolist(), "even": Y % 2 == 0}
    model = classifier().fit(X, table(labels))
    assert model.tasks_.tolist() == ["kind", "id", "even"]
    assert [classes.tolist() for classes in model.classes_] == [
        ["x", "y", "z"],
        [LONG, LONG + 1, LONG + 2],
        [0, 1],
    ]
    assert list(map(type, model.predict(X[:1])[0])) == [str, int, bool]


@pytest.mark.parametrize(
    "table", [pl.DataFrame, pa.table, lambda columns: pd.DataFrame(columns, dtype="Int64")]
)
def test_a_gap_rounds_no_long_label(table):
    labels = table({"id": [None, *(LONG + Y[1:]).tolist()], "kind": Y.tolist()})
    assert MultiTaskLMNN().fit(X, labels).classes_[0].tolist() == [LONG, LONG + 1, LONG + 2]


@each_library
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["u", "v"] * 30, "Column 'odd' of X is not numeric"),
        ([[1.0, 2.0]] * 60, "Column 'odd' of X is not numeric"),
        (np.array(DAYS, "datetime64[us]"), "Column 'odd' of X holds dates"),
        (np.arange(60).astype("timedelta64[ms]"), "Column 'odd' of X holds dates"),
        (DAYS, "Column 'odd' of X"),
        ([1, 2, None] * 20, "NaN in row 2, column 'odd'"),
    ],
    ids=["text", "lists", "times", "durations", "dates", "gap"],
)
def test_a_column_that_lmnn_cannot_take_is_named(table, column, message):
    with pytest.raises(ValueError, match=message):
        LMNN().fit(table(COLUMNS | {"odd": column}), Y)


@each_library
def test_decimals_flags_and_long_counts_are_features(table):
    more = {"price": [Decimal(f"{y / 4:.2f}") for y in Y], "flag": Y == 1, "count": 2**55 * Y}
    expected = LMNN().fit(np.column_stack([X, Y / 4, Y == 1, 2.0**55 * Y]), Y).components_
    assert_array_equal(LMNN().fit(table(COLUMNS | more), Y).components_, expected)


@pytest.mark.parametrize("sparse_columns", ["a", "ab"])
@pytest.mark.parametrize("fill", [0.0, 1.0])
def test_sparse_pandas_columns(sparse_columns, fill):
    dense = pd.DataFrame(COLUMNS).round()
    sparse = dense.astype(dict.fromkeys(sparse_columns, pd.SparseDtype(float, fill)))
    assert_array_equal(LMNN().fit_transform(sparse, Y), LMNN().fit_transform(dense, Y))


@pytest.mark.parametrize(
    "column",
    [
        pl.Series,
        pa.array,
        lambda values: pa.chunked_array([values[:7], values[7:]]),
        lambda values: pa.array(values).dictionary_encode(),
        lambda values: pl.Series(values, dtype=pl.Categorical),
        lambda values: pl.DataFrame({"only": values}),
        lambda values: pa.table({"only": values}),
    ],
)
def test_single_columns_serve_as_labels_and_tasks(column):
    y, task = (np.array(["x", "y", "z"])[codes].tolist() for codes in (Y, TASK))
    model = MultiTaskLMNNClassifier(n_voters=1).fit(X, column(y), task=column(task))
    assert model.predict(X, task=task).tolist() == y
    assert model.score(X, column(y), task=column(task)) == 1
    with pytest.raises(ValueError, match="task is missing in row 3"):
        model.predict(X, task=column([*task[:3], None, *task[4:]]))


def test_a_record_batch_is_a_table_and_a_lazy_frame_is_not():
    assert LMNN().fit(pa.table(COLUMNS).to_batches()[0], Y).feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match=r"collect\(\)"):
        LMNN().fit(pl.LazyFrame(COLUMNS), Y)


def test_a_list_of_rows_rounds_no_long_task():
    rows = [[*row, LONG + task] for row, task in zip(X.tolist(), TASK.tolist(), strict=True)]
    assert MultiTaskLMNN(task_column=2).fit(rows, Y).tasks_.tolist() == [LONG, LONG + 1]


def test_no_rows_at_all_point_to_kneighbors():
    model = MultiTaskLMNNClassifier().fit(X, Y)
    for method in (model.predict, model.predict_proba, lambda X: model.score(X, Y)):
        with pytest.raises(ValueError, match=r"X is None.*kneighbors\(\)"):
            method(None)
    with pytest.raises(ValueError, match=r"X is None, where rows are needed\.$"):
        MultiTaskSVC().fit(X, Y).predict(None)


@pytest.mark.parametrize("pairs", [X.reshape(30, 2, 2), X.reshape(30, 2, 2).tolist()], ids=["array", "list"])
def test_metric_learns_pairs_point_to_ours(pairs):
    for y in ([1, -1] * 15, None):
        with pytest.raises(ValueError, match="similar= or dissimilar="):
            IdealizedKernel().fit(pairs, y)
