import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Future
from sklearn.base import clone

from cluster import SETTINGS, assert_agree, rows
from interrupts import interrupt
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, load, save


@pytest.fixture
def frame():
    X, y, task = rows()
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(site=np.array(["north", "south", "east"])[task], kind=np.array(["a", "b", "NA"])[y])


def split(frame):
    return frame.drop(columns="kind"), frame["kind"]


def learner(**settings):
    return MultiTaskLMNN(**SETTINGS, task_column="site", **settings)


def test_parquet_files_one_of_them_empty(client, frame, tmp_path):
    for number, part in enumerate([frame[:100], frame[:0], frame[100:]]):
        part.to_parquet(tmp_path / f"{number}.parquet", index=False)
    model = learner(client=client).fit(*split(dd.read_parquet(tmp_path)))
    local = learner().fit(*split(frame))
    assert_agree(model, local)
    for name in ("tasks_", "classes_", "feature_names_in_", "n_features_in_"):
        np.testing.assert_array_equal(getattr(model, name), getattr(local, name))


@pytest.mark.parametrize("shape", [(240, 5, 1), (24, 40, 1)])
def test_an_array_cut_both_ways(client, shape):
    X, y, _ = rows(*shape)
    X, model = X.astype(np.float32), LMNN(tol=0.01, retarget=0)
    remote = clone(model).set_params(client=client).fit(da.from_array(X, (17, 3)), da.from_array(y, 50))
    assert_agree(remote, model.fit(X, y))


def test_the_client_never_receives_the_rows(client, monkeypatch):
    X, y, task = rows(4000, 100, 4)
    received = []

    def counting(method):
        def wrapper(*arguments):
            result = method(*arguments)
            received.append(len(pickle.dumps(result)))
            return result

        return wrapper

    def only_on_workers(block, client_process=os.getpid()):  # noqa: B008
        assert os.getpid() != client_process
        return block

    monkeypatch.setattr("distributed.Future.result", counting(Future.result))
    lazy = da.from_array(X, (500, -1)).map_blocks(only_on_workers, meta=X[:0])
    held = []

    def note(record):
        count = lambda dask_worker: sum(len(host._X) for host in dask_worker.state.actors.values())  # noqa: E731
        held.extend(client.run(count).values())
        return True

    model = MultiTaskLMNN(**SETTINGS | {"gamma": np.inf}, max_anchors=400, client=client, callback=note)
    model.fit(lazy, y, task=da.from_array(task, 700))
    assert 0 < sum(received) < X.nbytes / 20
    assert held == [2000, 2000]
    assert len(pickle.dumps(model.set_params(callback=None))) < X.nbytes / 10


def test_a_model_without_rows_is_saved_and_takes_new_tasks(client, frame, tmp_path):
    old, new = frame[frame.site != "east"], frame[frame.site == "east"]
    model = learner(client=client).fit(*split(dd.from_pandas(old, 3)))
    model.add_task(*split(dd.from_pandas(new, 2)))
    assert_agree(model, learner().fit(*split(old)).add_task(*split(new)))
    save(model, tmp_path / "model.npz")
    X, y = split(frame)
    np.testing.assert_array_equal(load(tmp_path / "model.npz").transform(X), model.transform(X))
    with pytest.raises(ValueError, match="stayed on a Dask cluster"):
        model.partial_fit(X, y)


def test_a_classifier_fetches_the_rows_that_it_predicts_from(client, frame):
    X, y = split(frame)
    model = MultiTaskLMNNClassifier(**SETTINGS, task_column="site")
    remote = clone(model).set_params(client=client).fit(*split(dd.from_pandas(frame, 3)))
    assert np.mean(remote.predict(X) == model.fit(X, y).predict(X)) > 0.98


def test_without_a_client_dask_input_is_computed_here(frame):
    with dask.config.set(scheduler="synchronous"):
        found = learner().fit_transform(*split(dd.from_pandas(frame, 3)))
    np.testing.assert_allclose(found, learner().fit_transform(*split(frame)))


def test_persisted_input_outlives_the_fit(client, frame):
    X, y = client.persist(list(split(dd.from_pandas(frame, 1))))
    learner(client=client).fit(X, y)
    assert client.compute(y).result().tolist() == frame["kind"].tolist()
    assert len(client.compute(X).result()) == len(frame)


def test_a_checkpoint_moves_from_a_cluster_to_one_process(client, frame, tmp_path):
    model = learner(checkpoint=tmp_path / "checkpoint")
    interrupt(clone(model).set_params(client=client), 1, *split(dd.from_pandas(frame, 3)))
    rounds = []
    model.set_params(callback=lambda record: rounds.append(record["round"])).fit(*split(frame))
    assert rounds[0] == 2
    assert_agree(model, learner().fit(*split(frame)))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("x2", "partition 1 of X.*infinity in row 10, column 'x2'"),
        ("site", "partition 1.*task is missing"),
        ("kind", "row 130"),
    ],
)
def test_a_bad_cell_is_located(client, frame, column, message):
    frame.loc[130, column] = np.inf if column == "x2" else None
    with pytest.raises(ValueError, match=message):
        learner(client=client).fit(*split(dd.from_pandas(frame, 2)))


def test_shapes_that_do_not_fit(client):
    X, y, _ = rows()
    for lazy, message in [
        (X[1:], "239 rows, but y has 240"),
        (X[:0], "no rows"),
        (X[:, 0], "rows and columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            LMNN(client=client).fit(da.from_array(lazy, 100), y)


def test_rows_that_change_between_two_readings_are_refused(client):
    X, y, _ = rows()
    shuffled = da.from_array(X, (80, -1)).map_blocks(lambda b: np.random.default_rng().permutation(b), meta=X)
    with pytest.raises(ValueError, match="computed again"):
        LMNN(client=client).fit(shuffled, y)


@pytest.mark.parametrize("scale", ["auto", "asinh"])
@pytest.mark.parametrize("lazy", [True, False])
def test_weights_copies_and_far_cells(client, frame, scale, lazy):
    frame = pd.concat([frame, frame[:90]], ignore_index=True).assign(weight=np.arange(330) % 3)
    frame.loc[7, "x1"], frame.loc[[100, 200], "x2"] = 31_415_926, -9999
    model, fits = learner(class_weight="balanced").set_params(scale=scale), []
    for where, table in ((client, dd.from_pandas(frame, npartitions=4) if lazy else frame), (None, frame)):
        X, y = split(table.drop(columns="weight"))
        with pytest.warns(UserWarning, match="-9999 in column 'x2'"):
            fits.append(clone(model).set_params(client=where).fit(X, y, sample_weight=table["weight"]))
    assert_agree(*fits)
    assert fits[0].n_anchors_ == 161  # two thirds of 240 rows, and the former copy of row 7


@pytest.mark.parametrize("is_plain", [False, True])
def test_rows_that_stay_on_the_cluster_are_encoded_as_local_ones(client, frame, is_plain):
    X, y = split(frame)[:2]
    if not is_plain:
        X = X.assign(hue=np.repeat(["red", "blue", "pink"], len(X) // 3), x2=X["x2"].mask(X.index == 130))
    remote = MultiTaskLMNN(task_column="site", client=client).fit(dd.from_pandas(X, 2), y)
    local, gappy = MultiTaskLMNN(task_column="site").fit(X, y), X.assign(x1=np.nan)
    np.testing.assert_allclose(remote.transform_columns(X), local.transform_columns(X))
    np.testing.assert_allclose(remote.objective_, local.objective_, 1e-3)
    np.testing.assert_allclose(remote.transform_columns(gappy), local.transform_columns(gappy), atol=0.3)


def test_a_classifier_encodes_a_dask_frame_as_it_does_a_local_one(frame):
    X, y = split(frame)
    X["hue"], X["x2"] = ["red", "blue", None] * (len(X) // 3), X["x2"].mask(X.index % 7 == 0)
    X["seen"] = pd.to_datetime(X.index % 50, unit="D")
    lazy, local = (
        MultiTaskLMNNClassifier(task_column="site").fit(table, y) for table in (dd.from_pandas(X, 3), X)
    )
    np.testing.assert_allclose(lazy.transform_columns(X), local.transform_columns(X))
