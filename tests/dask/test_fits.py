import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from child import output_of
from cluster import SETTINGS, assert_agree, rows
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, load, save
from mtlmnn._cli import main
from mtlmnn._dask.connection import Connection


def both(model, client, *arguments, **keywords):
    return [clone(model).set_params(client=where).fit(*arguments, **keywords) for where in (client, None)]


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((240, 5, 1), {}),
        ((240, 5, 2), {"retarget": 1}),
        ((240, 5, 3), {}),
        ((240, 5, 5), {"gamma": {0: np.inf, 1: 3.0, 2: np.inf, 3: 30.0, 4: np.inf}}),
        ((240, 5, 3), {"task_groups": {"ends": [0, 2]}, "gamma0": np.inf}),
        ((240, 5, 3), {"n_components": 3, "max_anchors": 100}),
        ((240, 5, 1), {"max_anchors": 1}),
        ((120, 5, 1), {"max_memory": 4000, "tol": 0.01}),
        ((24, 40, 3), {}),
    ],
)
def test_a_cluster_proves_the_local_optimum(client, shape, settings):
    X, y, task = rows(*shape)
    assert_agree(*both(MultiTaskLMNN(**SETTINGS | settings), client, X, y, task=task))


def test_several_labels_and_given_targets(client):
    X, y, task = rows()
    labels = np.column_stack([y, np.where(y == 0, np.nan, task), task % 2])
    targets = MultiTaskLMNN(2, **SETTINGS).fit(X[:, :2], labels).target_neighbors_
    assert_agree(*both(MultiTaskLMNN(**SETTINGS), client, X, labels, target_neighbors=targets))


def test_lmnn_through_a_client_that_cannot_reach_the_workers(client, cluster):
    with cluster.connect(direct_to_workers=False) as indirect:
        assert_agree(*both(LMNN(tol=0.01, retarget=0), indirect, *rows()[:2]))


def test_a_search_for_settings(client):
    X, y, task = rows()
    model = MultiTaskLMNNClassifierCV(gamma0s=[1.0], gammas=[1e3, 1.0], cv=2, tol=0.05, retarget=0)
    remote, local = both(model, client, X, y, task=task)
    np.testing.assert_allclose(remote.best_score_, local.best_score_, atol=0.02)


def test_a_step_carries_only_the_metrics_of_each_workers_tasks(client, monkeypatch):
    sizes, ask, d = [], Connection.ask, 20

    def measured(self, requests):
        replies = ask(self, requests)
        if pickle.loads(requests[0][-1])[0] == "evaluate":
            sizes.append(sum(len(request[-1]) for request in requests) + sum(map(len, replies)))
        return replies

    monkeypatch.setattr(Connection, "ask", measured)
    X, y, task = rows(3000, d, 6)
    MultiTaskLMNN(**SETTINGS, client=client, callback=lambda record: True).fit(X, y, task=task)
    assert 2 * 6 * 8 * d * d < max(sizes) < 2 * 7 * 8 * d * d


def test_copies_of_a_model_with_a_client(client, tmp_path):
    X, y, task = rows()
    model = MultiTaskLMNNClassifier(**SETTINGS, client=client).fit(X, y, task=task)
    assert clone(model).client is client
    save(model, tmp_path / "model.npz")
    for stored in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert stored.client is None
        np.testing.assert_array_equal(stored.predict(X, task=task), model.predict(X, task=task))
    assert model.client is client


def test_cross_validation_keeps_the_client(client):
    model = MultiTaskLMNNClassifier(**SETTINGS | {"tol": 0.1}, client=client)
    kept = cross_val_score(model, *rows()[:2], cv=2, scoring=lambda fitted, X, y: fitted.client is client)
    assert kept.all()


def test_the_command_line(client, tmp_path, monkeypatch):
    X, y, task = rows()
    pd.DataFrame(X).add_prefix("x").assign(kind=y, site=task).to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.chdir(tmp_path)
    line = [
        "fit",
        "rows.csv",
        "--label",
        "kind",
        "--task",
        "site",
        "--no-tune",
        "--tol",
        "0.01",
        "--retarget",
        "0",
        "-o",
    ]
    assert main([*line, "local.npz"]) == 0
    monkeypatch.setattr("mtlmnn._fit.problem.LocalShards", None)
    assert main([*line, "remote.npz", "--no-familiarity", "--scheduler", client.scheduler.address]) == 0
    assert_agree(load("remote.npz"), load("local.npz"))


def test_threads_share_a_client(client):
    def fit(n):
        X, y, task = rows(n)
        return (
            MultiTaskLMNN(**SETTINGS | {"tol": 0.01}, client=client).fit(X, y, task=task).transform(X, task=0)
        )

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_equal(list(pool.map(fit, [90, 120, 150])), list(map(fit, [90, 120, 150])))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_to_make_its_own_client(client):
    printed = output_of(f"""
        import os
        from distributed import Client
        from cluster import rows
        from mtlmnn import LMNN
        from mtlmnn._dask import connection

        client = Client({client.scheduler.address!r})
        if os.fork() == 0:
            connection._PATIENCE_SECONDS = 0.2
            try:
                LMNN(client=client).fit(*rows()[:2])
            except ConnectionError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(LMNN(client=client, tol=0.5).fit(*rows()[:2]).dual_gap_ <= 0.5)
    """)
    assert "does not survive a fork" in printed
    assert printed.endswith("True")


def test_what_is_not_a_working_client_is_refused(cluster):
    with pytest.raises(TypeError, match=r"distributed\.Client"):
        LMNN(client="the cluster").fit(*rows()[:2])
    with cluster.connect() as closed:
        pass
    with pytest.raises(ConnectionError, match="closed"):
        LMNN(client=closed).fit(*rows()[:2])


def test_workers_search_with_a_pruned_index(client):
    def watch():
        from mtlmnn._knn import index

        segments, index.trees = index._segments, []
        index._segments = lambda *arguments: index.trees.append(arguments) or segments(*arguments)

    def trees_built():
        import importlib

        from mtlmnn._knn import index

        return len(importlib.reload(index).trees)

    X, y, task = rows(8000, 4, 2)
    client.run(watch)
    try:
        assert_agree(*both(MultiTaskLMNN(**SETTINGS | {"tol": 0.2}), client, X, y, task=task))
    finally:
        counts = client.run(trees_built)
    assert min(counts.values()) > 0
