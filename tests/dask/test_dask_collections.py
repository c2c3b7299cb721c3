"""Dask input without a cluster: rows stay with their labels, and past a limit a sample comes back."""

import pickle
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit

from cluster import keyed_table, shuffled
from mtlmnn import (
    LMNN,
    IdealizedKernel,
    MultiTaskLMNN,
    MultiTaskLMNNClassifier,
    MultiTaskLMNNClassifierCV,
    MultiTaskSVC,
    load,
    make_table_pipeline,
    save,
)
from mtlmnn._base.base import fitted_model
from mtlmnn._dask import sampling
from mtlmnn._dask.collections import Partitioned, by_default_scheduler, concat_incrementally

FEATURES = ["a", "b"]
SHUFFLES = [("set_index", "disk"), ("set_index", "tasks"), ("merge", "disk"), ("merge", "tasks")]
QUICK_SEARCH = {"gamma0s": [np.inf], "gammas": [np.inf], "decision": "vote", "diagonal": 0, "cv": 2}


@pytest.fixture(autouse=True)
def two_threads():
    with dask.config.set(num_workers=2):
        yield


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_ROWS", 300)


def assert_rows_have_their_own(model, table):
    """In `keyed_table`, a row's first cell tells its label, task and weight."""
    fitted = fitted_model(model)
    labels, expected = fitted.labels, table.set_index("a").loc[fitted.rows.whole()[fitted.labels.rows, 0]]
    np.testing.assert_array_equal(labels.classes[0][labels.codes], expected["kind"])
    np.testing.assert_array_equal(labels.tasks[labels.task_of_entry], expected["site"])
    np.testing.assert_array_equal(labels.sample_weights, expected["weight"])


@pytest.mark.parametrize(("how", "method"), [*SHUFFLES, ("at random", None)])
@pytest.mark.parametrize("limit", [None, "auto", 300])
def test_rows_keep_their_labels_after_a_shuffle(how, method, limit):
    frame = shuffled(table := keyed_table(), how, method)
    X, others = frame[FEATURES], {"task": frame["site"], "sample_weight": frame["weight"]}
    model = MultiTaskLMNNClassifier(max_fetched_rows=limit, tol=1).fit(X, frame["kind"], **others)
    assert_rows_have_their_own(model, table)
    assert model.score(X, frame["kind"], **others) > 0.9


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.filterwarnings("ignore:The model is fitted on a sample")
def test_every_entry_point_computes_them_together(large, request):
    if large:
        request.getfixturevalue("small_limit")
    frame = shuffled(table := keyed_table(), "at random")
    X, y, task = frame[FEATURES], frame["kind"], frame["site"]
    for model in (
        MultiTaskSVC().fit(X, y, task=task),
        MultiTaskLMNNClassifier(tol=1).partial_fit(X, y, task=task),
        MultiTaskLMNNClassifier(tol=1, early_stopping=True).fit(
            X, y, task=task, X_val=X, y_val=y, task_val=task
        ),
        MultiTaskLMNNClassifierCV(**QUICK_SEARCH).fit(X, y, task=task, groups=frame["key"]),
    ):
        assert model.score(X, y, task=task) > 0.9
        assert model.score(table[FEATURES], table["kind"], task=table["site"]) > 0.9
    pipeline = make_table_pipeline(MultiTaskLMNNClassifier(tol=1), task_column="site")
    assert pipeline.fit(frame[[*FEATURES, "site"]], y).score(frame[[*FEATURES, "site"]], y) > 0.9
    north = [data[data["site"] == "north"] for data in (frame, table)]
    for model in (LMNN(tol=0.01), IdealizedKernel(kernel="linear")):
        lazy, plain = (clone(model).fit(data[FEATURES], data["kind"]).objective_ for data in north)
        assert lazy == pytest.approx(plain, rel=0.1)


def test_a_pipeline_that_must_give_pandas_still_does():
    frame = dd.from_pandas(table := keyed_table(), 3)
    with config_context(transform_output="pandas"):
        pipeline = make_table_pipeline(LMNN(tol=1)).fit(frame[FEATURES], frame["kind"])
        pd.testing.assert_frame_equal(pipeline[0].transform(frame[FEATURES]), table[FEATURES])


@pytest.mark.parametrize(("how", "method"), SHUFFLES)
@pytest.mark.parametrize("apart", [lambda y: y.values, lambda y: y.compute()])
def test_shuffles_that_are_already_apart_are_refused(how, method, apart):
    frame = shuffled(keyed_table(), how, method)
    with pytest.raises(ValueError, match="X and y do not come out of the same Dask shuffle"):
        LMNN(tol=1).fit(frame[FEATURES].values, apart(frame["kind"]))


@pytest.mark.parametrize(("how", "method"), SHUFFLES)
def test_answers_need_an_order_that_the_frame_will_have_again(how, method):
    frame = shuffled(table := keyed_table(), how, method)
    model = MultiTaskLMNNClassifier(task_column="site").fit(table[[*FEATURES, "site"]], table["kind"])
    for call in (model.predict, model.transform, model.kneighbors):
        with pytest.raises(ValueError, match=r"comes out of a Dask shuffle.*Persist the frame"):
            call(frame[[*FEATURES, "site"]])
    with pytest.raises(ValueError, match="comes out of a Dask shuffle"):
        IdealizedKernel().fit(frame[FEATURES], similar=[[0, 1]], dissimilar=[[0, 2]])
    frame = frame.persist()
    assert np.mean(model.predict(frame[[*FEATURES, "site"]]) == frame["kind"].compute()) > 0.9


@settings(derandomize=True, deadline=None, max_examples=40)
@given(*[st.lists(st.integers(0, 12), max_size=5)] * 2)
def test_rows_are_matched_by_position_however_they_are_cut(x_cuts, y_cuts):
    numbers = np.arange(12)
    x_chunks, y_chunks = (tuple(np.diff([0, *sorted(cuts), 12]).tolist()) for cuts in (x_cuts, y_cuts))
    X, y = da.from_array(np.c_[numbers, numbers], (x_chunks, 1)), da.from_array(numbers, (y_chunks,))
    table = Partitioned({"X": X, "y": y, "listed": numbers.tolist(), "task": "north"}, by_default_scheduler)
    assert table.measure() == (12, 24)
    bundles = dask.compute(*table.bundles())
    np.testing.assert_array_equal(np.concatenate([bundle["X"][:, 1] for bundle in bundles]), numbers)
    for bundle in bundles:
        assert bundle["X"][:, 0].tolist() == bundle["y"].tolist() == bundle["listed"].tolist()
        assert bundle["task"] == "north"


@pytest.mark.parametrize("model", [MultiTaskLMNNClassifier(), MultiTaskLMNNClassifierCV(**QUICK_SEARCH)])
def test_within_the_limit_the_model_is_that_of_all_rows(model):
    frame = dd.from_pandas(table := keyed_table(), 4)
    model = clone(model).set_params(max_fetched_rows=len(table))
    lazy, plain = (
        clone(model).fit(data[FEATURES], data["kind"], task=data["site"]) for data in (frame, table)
    )
    assert lazy.fetched_rows_ is None
    np.testing.assert_equal(
        *(fitted.predict_proba(table[FEATURES], task="north") for fitted in (lazy, plain))
    )


@pytest.mark.parametrize("model", [MultiTaskLMNNClassifier(), MultiTaskLMNNClassifierCV(**QUICK_SEARCH)])
def test_past_the_limit_the_model_is_that_of_its_sample(model, tmp_path):
    frame = dd.from_pandas(table := keyed_table(), 4)
    model = clone(model).set_params(max_fetched_rows=200)
    kept = model.fit(frame[FEATURES], frame["kind"], task=frame["site"]).fetched_rows_
    assert 160 < len(kept) < 240
    some, X = table.iloc[kept], table[FEATURES]
    plain = clone(model).fit(some[FEATURES], some["kind"], task=some["site"])
    save(model, tmp_path / "model.npz")
    for fitted in (model, load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(fitted.predict_proba(X, task="north"), plain.predict_proba(X, task="north"))
        np.testing.assert_equal(
            fitted.kneighbors(X, task="north")[1], kept[plain.kneighbors(X, task="north")[1]]
        )
        targets = plain.target_neighbors_
        np.testing.assert_equal(fitted.target_neighbors_, np.where(targets < 0, -1, kept[targets]))


def test_row_numbers_go_on_through_later_batches():
    table = keyed_table().assign(site=np.repeat(["north", "south", "east"], 200))
    first, second, third = dd.from_pandas(table[:200], 2), table[200:400], dd.from_pandas(table[400:], 3)
    model = MultiTaskLMNNClassifier(max_fetched_rows=80, tol=1)
    model.partial_fit(first[FEATURES], first["kind"], [0, 1], task="north")
    model.partial_fit(second[FEATURES], second["kind"], task="south")
    model.add_task(third[FEATURES], third["kind"], task="east")
    some = table.iloc[model.fetched_rows_]
    assert (some["site"].value_counts() < 120).to_dict() == {"north": True, "south": False, "east": True}
    nearest = model.kneighbors(some[FEATURES], 1, return_distance=False, task=some["site"])
    np.testing.assert_array_equal(nearest[:, 0], model.fetched_rows_)


def test_the_default_limit_counts_rows_and_cells_and_warns(small_limit, monkeypatch):
    assert sampling.row_limit("auto", 10**7, 10**13) == 125
    X = sparse.random(600, 5000, 0.002, "csr", random_state=0)
    lazy = da.from_array(X, (200, -1), asarray=False)
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", X.nnz)  # only those that are stored count
    with pytest.warns(UserWarning, match=r"sample of \d+ of the 600 rows.*max_fetched_rows"):
        model = MultiTaskLMNNClassifier(gamma0=np.inf, gamma=np.inf).fit(lazy, np.arange(600) % 2)
    assert 250 < len(model.fetched_rows_) < 350
    np.testing.assert_array_equal(model.predict(lazy), model.predict(X))


def test_settings_that_name_rows_get_all_of_them():
    table = keyed_table()
    X, y = dd.from_pandas(table[FEATURES], 3), table["kind"]
    targets = LMNN(tol=1).fit(X, y).target_neighbors_
    assert (
        MultiTaskLMNNClassifier(max_fetched_rows=100).fit(X, y, target_neighbors=targets).fetched_rows_
        is None
    )
    for cv in (folds := PredefinedSplit(np.arange(600) % 2), list(folds.split())):
        model = MultiTaskLMNNClassifierCV(**QUICK_SEARCH | {"cv": cv}, max_fetched_rows=100)
        assert model.fit(X, y).fetched_rows_ is None


def drawn_rows(y, task, limit, **parameters):
    X = da.from_array(np.random.default_rng(0).normal(size=(len(y), 2)), (len(y) // 7, 2))
    model = MultiTaskLMNNClassifier(gamma0=np.inf, gamma=np.inf, max_fetched_rows=limit, **parameters)
    return model.fit(X, y, task=task).fetched_rows_


def test_small_tasks_stay_whole_and_large_ones_keep_their_classes_shares():
    task = np.repeat([0, 1, 2], [100, 10_000, 40_000])
    y = (np.random.default_rng(0).random(len(task)) < 0.2) * 1
    y[[5000, 30_000, 30_001]] = 2
    kept = drawn_rows(y, task, 4000)
    assert len(kept) == pytest.approx(4000, rel=0.05)
    assert {*range(100), 5000, 30_000, 30_001} <= set(kept)
    assert np.mean(y[kept][task[kept] == 2] == 1) == pytest.approx(0.2, abs=0.03)
    assert np.sum(task[kept] == 2) / np.sum(task[kept] == 1) == pytest.approx(4, rel=0.15)


def test_a_rare_class_gets_more_rows_if_classes_are_balanced():
    y = (np.arange(40_000) % 100 == 0) * 1
    assert y[drawn_rows(y, None, 4000)].sum() < 80
    assert y[drawn_rows(y, None, 4000, class_weight="balanced")].sum() == 400


@pytest.mark.parametrize("seed", range(3))
def test_no_class_of_any_column_goes_missing(seed):
    generator = np.random.default_rng(seed)
    y = np.minimum(generator.zipf(1.5, (5000, 3)), 60).astype(float)
    y[generator.random(y.shape) < [0, 0.5, 0.99]] = np.nan
    kept = drawn_rows(y, None, 400)
    assert len(kept) < 520
    for column in y.T:
        np.testing.assert_array_equal(np.unique(column[kept]), np.unique(column))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("a", np.inf, "partition 2 of X.*infinity in row 50, column 'a'"),
        ("kind", np.nan, "partition 2 of X.*y is missing.*row 50"),
        ("weight", -1, "partition 2 of X.*sample_weight is -1 in row 50"),
    ],
)
def test_rows_outside_the_sample_are_checked_too(column, value, message):
    table = keyed_table().astype({column: float})
    table.loc[450, column] = value
    frame = dd.from_pandas(table, 3)
    with pytest.raises(ValueError, match=message):
        MultiTaskLMNNClassifier(max_fetched_rows=20).fit(
            frame[FEATURES], frame["kind"], sample_weight=frame["weight"]
        )


def test_labels_that_cannot_be_sampled_are_refused():
    X = dd.from_pandas(keyed_table()[FEATURES], 3)
    for y, message in [(np.arange(600), "200 classes between them"), (np.arange(599) % 2, "but y has 599")]:
        with pytest.raises(ValueError, match=message):
            MultiTaskLMNNClassifier(max_fetched_rows=100).fit(X, y)


@pytest.mark.usefixtures("small_limit")
def test_a_large_collection_is_answered_in_partitions_and_gives_arrays(monkeypatch):
    table, sizes = keyed_table(), []
    frame, queries = dd.from_pandas(table, 4), MultiTaskLMNN._read_queries
    model = MultiTaskLMNN().fit(table[FEATURES], table[["kind", "site"]]).set_output(transform="default")
    monkeypatch.setattr(
        MultiTaskLMNN, "_read_queries", lambda *args: (sizes.append(len(args[1])), queries(*args))[1]
    )
    found = model.transform(frame[FEATURES], task="kind")
    assert sizes == [150] * 4
    np.testing.assert_allclose(found, model.transform(table[FEATURES], task="kind"))
    several = MultiTaskLMNNClassifier().fit(table[FEATURES], table[["kind", "site"]])
    for method in (several.predict, several.predict_proba):
        np.testing.assert_equal(method(frame[FEATURES]), method(table[FEATURES]))
    with pytest.raises(ValueError, match="one column of y for all rows"):
        several.predict(frame[FEATURES], task=np.repeat(["kind", "site"], 300))


@pytest.mark.parametrize("limit", [None, 300])
def test_lazy_values_without_partitions(limit):
    frame = dd.from_pandas(table := keyed_table(), 3)
    model = MultiTaskLMNNClassifier(max_fetched_rows=limit, tol=1)
    model.fit(frame[FEATURES], dask.delayed(table["a"] > 0), task=frame["key"].max())
    assert model.tasks_.tolist() == [19]
    assert model.score(dask.delayed(table[FEATURES]), frame["a"] > 0) > 0.9


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.sampled_from(["float64", "float32", "int64", "Int64", "str", "category"]), min_size=1, max_size=5
    ),
    st.lists(st.integers(0, 9), max_size=4),
    st.booleans(),
)
def test_parts_are_stacked_as_pandas_would(types, cuts, last_is_wider):
    frame = pd.DataFrame(np.arange(10 * len(types)).reshape(10, -1)).astype(dict(enumerate(types)))
    frame.columns = [f"x{at // 2}" for at in range(len(types))]
    bounds = [0, *sorted(cuts), 10]
    parts = [frame.iloc[begin:end] for begin, end in pairwise(bounds)]
    if last_is_wider:
        parts[-1] = parts[-1].astype(object)
    expected = pd.concat([part for part in parts if len(part)], ignore_index=True)
    pd.testing.assert_frame_equal(concat_incrementally(iter(parts)), expected)
    np.testing.assert_array_equal(
        concat_incrementally(part.to_numpy(float) for part in parts), frame.to_numpy(float)
    )
