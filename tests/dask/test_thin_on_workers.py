import os
import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

from cluster import SETTINGS, assert_agree, rows
from interrupts import interrupt
from mtlmnn import MultiTaskLMNN
from mtlmnn._dask.connection import Connection
from mtlmnn._solver.thin.working_set import ThinWorkingSet


@pytest.fixture(autouse=True)
def thin_from_few_columns(monkeypatch):
    monkeypatch.setattr("mtlmnn._fit.plan._MIN_THIN_COLUMNS", 1)


@pytest.fixture
def calls(monkeypatch):
    """Each call's name, and its bytes both ways."""
    calls, ask = [], Connection.ask

    def measured(self, requests):
        replies = ask(self, requests)
        sent = [request[-1] for request in requests]
        calls.append((pickle.loads(sent[0])[0], sum(map(len, sent + replies))))
        return replies

    monkeypatch.setattr(Connection, "ask", measured)
    return calls


@pytest.mark.parametrize("has_floor", [False, True])
@pytest.mark.parametrize(
    ("n_tasks", "settings"),
    [
        (1, {}),
        (3, {"retarget": 1, "tol": 3e-3}),
        (5, {"task_groups": {"ends": [0, 4]}, "gamma0": np.inf}),
        (3, {"max_anchors": 40, "max_memory": 4000}),
    ],
)
def test_a_cluster_proves_the_local_optimum(client, calls, monkeypatch, has_floor, n_tasks, settings):
    if has_floor:
        monkeypatch.setattr("mtlmnn._fit.plan.MAX_SQUARE_COLUMNS", 8)
    X, y, task = rows(90, 40, n_tasks)
    local = MultiTaskLMNN(**SETTINGS | settings).fit(X, y, task=task)
    monkeypatch.setattr(ThinWorkingSet, "__init__", None)  # in this process alone
    assert_agree(clone(local).set_params(client=client).fit(X, y, task=task), local)
    assert "gradient" in dict(calls)


def test_several_labels_and_a_new_task(client, calls):
    X, y, task = rows(90, 40)
    fits = []
    for where in (client, None):
        model = MultiTaskLMNN(**SETTINGS, client=where).fit(X[:60], np.c_[y, task, y > 0][:60])
        fits.append((model.objective_, model.add_task(X[60:], y[60:], task=3).objective_))
    np.testing.assert_allclose(*fits, rtol=0.03)
    assert "evaluate" not in dict(calls)


def test_a_step_carries_only_thin_factors(client, calls):
    d, n_tasks, size = 120, 20, 12
    X, y, task = rows(n_tasks * size, d, n_tasks)
    MultiTaskLMNN(client=client, callback=lambda record: True).fit(X, y, task=task)
    # In float32 and both ways: the shared block for each worker, and each task's in the span of its rows.
    expected = 8 * (len(client.nthreads()) * d * d + n_tasks * size * size)
    assert expected < min(size for name, size in calls if name == "gradient") < 1.1 * expected


def test_dask_rows_that_are_smaller_than_square_factors_are_fetched(client, calls, tmp_path):
    X, y, task = rows(90, 40)
    model = MultiTaskLMNN(**SETTINGS, checkpoint=tmp_path / "checkpoint")
    interrupt(clone(model), 1, X, y, task=task)
    model.set_params(client=client).fit(da.from_array(X, 25), y, task=task)
    assert_agree(model, local := MultiTaskLMNN(**SETTINGS).fit(X, y, task=task))
    assert_agree(model.fit(da.from_array(X, 25), y, task=task), local)
    assert "evaluate" not in dict(calls)


def test_workers_die_between_calls_and_within_one(client, cluster, caplog):
    def die_in_a_step():
        from mtlmnn._solver.thin.working_set import ThinWorkingSet

        ThinWorkingSet.gradient = lambda *arguments: os._exit(1)

    callback = cluster.losing_two(client, die_in_a_step)
    X, y, task = rows(90, 40, 2)
    local = MultiTaskLMNN(**SETTINGS | {"tol": 1e-3, "retarget": 1}).fit(X, y, task=task)
    assert_agree(clone(local).set_params(client=client, callback=callback).fit(X, y, task=task), local)
    assert caplog.text.count("The fit goes on") == 2
