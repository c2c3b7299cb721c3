"""Dask input on a cluster: shuffles, samples, and answers that are computed on the workers."""

import os
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Future, futures_of
from sklearn.base import clone

from cluster import SETTINGS, assert_agree, keyed_table, rows, shuffled
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
from mtlmnn._metric.index import NeighborIndex

FEATURES = ["a", "b"]


@pytest.mark.parametrize(
    ("how", "method"), [("set_index", "p2p"), ("merge", "p2p"), ("merge", "disk"), ("at random", None)]
)
def test_rows_keep_their_labels_after_a_shuffle(client, how, method):
    table = keyed_table()
    with client.as_current():
        frame = shuffled(table, how, method)
        arguments = [(data[[*FEATURES, "site"]], data["kind"]) for data in (frame, table)]
        model = MultiTaskLMNN(**SETTINGS, task_column="site")
        remote = clone(model).set_params(client=client).fit(*arguments[0], sample_weight=frame["weight"])
        # The sample is what matters here, so the classifier learns no metric on the workers.
        sampled = MultiTaskLMNNClassifier(task_column="site", gamma0=np.inf, gamma=np.inf)
        sampled.set_params(client=client, max_fetched_rows=300)
        assert sampled.fit(*arguments[0]).score(*arguments[0]) > 0.9
    local = model.fit(*arguments[1], sample_weight=table["weight"])
    assert remote.objective_ == pytest.approx(local.objective_, rel=0.02)
    assert sampled.score(*arguments[1]) > 0.9


@pytest.mark.parametrize("how", ["set_index", "merge"])
def test_answers_after_a_peer_to_peer_shuffle_need_a_persisted_frame(client, how):
    table = keyed_table()
    model = MultiTaskLMNNClassifier(task_column="site", client=client)
    model.fit(table[[*FEATURES, "site"]], table["kind"])
    with client.as_current():
        frame = shuffled(table, how, "p2p")
        with pytest.raises(ValueError, match="comes out of a Dask shuffle"):
            model.predict(frame[[*FEATURES, "site"]])
        frame = client.persist(frame)
        predicted = model.predict(frame[[*FEATURES, "site"]])
        assert np.mean(predicted == client.compute(frame["kind"]).result()) > 0.9
    # A reference cycle can keep the frame on the cluster until the garbage collector happens to run.
    client.cancel(futures_of(frame))


def test_every_partition_of_a_peer_to_peer_rechunk_has_its_own_rows(client):
    X, y, _ = rows()
    with client.as_current():
        lazy = da.from_array(X, (-1, 1)).rechunk((40, -1), method="p2p")
        model = MultiTaskLMNNClassifier(client=client, tol=1).fit(lazy, da.from_array(y, 40))
        np.testing.assert_array_equal(model._model.rows.whole(), X)
        np.testing.assert_array_equal(model.predict(lazy), model.predict(X))


def test_a_pilot_on_the_workers_chooses_the_same_targets(client, monkeypatch):
    monkeypatch.setattr("mtlmnn._fit.problem.pilot_size", lambda _: 100)
    X, y, _ = rows(400)
    remote, local = (MultiTaskLMNN(client=where).fit(X, y) for where in (client, None))
    assert np.mean(remote.target_neighbors_ == local.target_neighbors_) > 0.98


@pytest.mark.parametrize("kind", [MultiTaskLMNN, MultiTaskLMNNClassifier])
def test_an_index_as_the_task(client, kind):
    table = keyed_table().set_index("site").sort_index()
    frame = dd.from_pandas(table, npartitions=2)
    remote = kind(**SETTINGS, client=client).fit(frame[FEATURES], frame["kind"], task=frame.index)
    assert_agree(remote, kind(**SETTINGS).fit(table[FEATURES], table["kind"], task=table.index))
    found = remote.transform(frame[FEATURES], task=frame.index)
    np.testing.assert_allclose(found, remote.transform(table[FEATURES], task=table.index))


@pytest.mark.parametrize(
    "model",
    [MultiTaskLMNNClassifier(), MultiTaskLMNNClassifierCV(gamma0s=[1.0], gammas=[10.0], cv=2)],
    ids=["plain", "CV"],
)
def test_only_a_sample_comes_to_the_client(client, monkeypatch, model):
    X, y, task = rows(20_000, 10, 2)
    received, result = [], Future.result

    def counting(future, *arguments):
        received.append(len(pickle.dumps(value := result(future, *arguments))))
        return value

    monkeypatch.setattr(Future, "result", counting)
    lazy = [da.from_array(array, 5000) for array in (X, y, task)]
    model = clone(model).set_params(client=client, max_fetched_rows=400).fit(*lazy[:2], task=lazy[2])
    assert X.nbytes / 100 < sum(received) < X.nbytes / 20
    assert model.score(X[:2000], y[:2000], task=task[:2000]) > 0.7


def test_answers_are_computed_on_the_workers(client, monkeypatch):
    X, y, task = rows()
    model = MultiTaskLMNNClassifier(callback=lambda record: None).fit(X, y, task=task)
    single = LMNN().fit(X, y)

    def answers(X, task):
        methods = (
            "predict",
            "predict_proba",
            "decision_function",
            "transform",
            "kneighbors",
            "score_samples",
        )
        found = [getattr(model, name)(X, task=task) for name in methods]
        found += [table.astype(float) for table in model.explain(X, task=task)]
        found += [model.predict(X, task=task, abstain_below=0.5).astype(float)]
        return [*found, model.score(X, y, task=task), single.transform(X), single.transform_columns(X)]

    expected = answers(X, task)
    for estimator in (model, single):
        estimator.set_params(client=client)
    monkeypatch.setattr(NeighborIndex, "cached", None)  # so that this process can answer nothing
    lazy = da.from_array(X, ((100, 0, 140), 2))
    for found, wanted in zip(answers(lazy, da.from_array(task, 70)), expected, strict=True):
        assert type(found) is type(wanted)
        np.testing.assert_allclose(found, wanted)
    with pytest.raises(ValueError, match=r"partition 2 of X.*Task 9 was not seen"):
        model.predict(lazy, task=np.r_[task[:-1], 9])


def test_a_model_outlives_its_client(cluster):
    X, y, _ = rows()
    with cluster.connect() as closed:
        model = MultiTaskLMNNClassifier().fit(X, y).set_params(client=closed)
    np.testing.assert_array_equal(model.predict(da.from_array(X, (100, -1))), model.predict(X))


def test_a_worker_dies_while_it_predicts(client):
    def die_once():
        from mtlmnn._metric.index import NeighborIndex

        NeighborIndex.queries = lambda *arguments: os._exit(1)

    X, y, _ = rows()
    model = MultiTaskLMNNClassifier().fit(X, y).set_params(client=client)
    client.run(die_once, workers=[doomed := max(client.nthreads())])
    while doomed in client.nthreads():  # Dask may give it no partition at first
        np.testing.assert_array_equal(model.predict(da.from_array(X, (10, -1))), model.predict(X))


def test_the_cv_class_weighs_a_sample_back_to_the_base_rate():
    generator = np.random.default_rng(100)  # the partitions' own draws use the first seeds
    y, task = generator.random(40_000) < 0.02, np.arange(40_000) % 40
    X = generator.normal(size=(40_000, 2)) + y[:, None]
    model = MultiTaskLMNNClassifierCV(gamma0s=[np.inf], gammas=[np.inf], diagonal=0, scale="standard")
    model.set_params(decision="soft", max_fetched_rows=2000).fit(da.from_array(X, 10_000), y, task=task)
    assert y[model.fetched_rows_].mean() > 0.08
    new = generator.normal(size=(4000, 2)) + y[:4000, None]
    assert model.predict_proba(new, task=task[:4000])[:, 1].mean() == pytest.approx(0.02, abs=0.006)
