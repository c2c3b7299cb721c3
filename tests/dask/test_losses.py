import itertools
import os
from contextlib import closing
from unittest.mock import Mock

import dask.array as da
import pytest
from distributed import Client

from cluster import SETTINGS, assert_agree, assert_empty, eventually, rows
from mtlmnn import MultiTaskLMNN
from mtlmnn._dask.connection import Connection, WorkerLost


def test_an_error_on_a_worker_reaches_the_caller(client):
    def fail_once():
        from mtlmnn._solver.shards.local import LocalShards

        def refresh(*arguments):
            LocalShards.refresh = original
            raise MemoryError("no room")

        original, LocalShards.refresh = LocalShards.refresh, refresh

    client.run(fail_once, workers=[min(client.nthreads())])
    with pytest.raises(MemoryError, match="no room") as caught:
        MultiTaskLMNN(**SETTINGS, client=client).fit(*rows()[:2])
    assert_empty(client)
    assert caught.traceback  # which still refers to the fit's futures


@pytest.mark.parametrize(
    ("waiting_for", "count"), [("_wait", 1), ("_wait", 2), ("_reply", 1), ("_reply", 40)]
)
def test_ctrl_c_leaves_nothing(client, monkeypatch, waiting_for, count):
    """It comes at a chosen wait, with work in flight. A timer could hit Dask between two of its own steps."""
    calls, wait = itertools.count(1), getattr(Connection, waiting_for)

    def interrupted(*arguments):
        if next(calls) == count:
            raise KeyboardInterrupt
        return wait(*arguments)

    monkeypatch.setattr(Connection, waiting_for, interrupted)
    model, (X, y, _) = MultiTaskLMNN(**SETTINGS | {"tol": 0}, client=client), rows()
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(da.from_array(X, 100), y)
    assert_empty(client)
    assert caught.traceback
    assert not hasattr(model, "n_features_in_")


def test_a_fit_gives_up_when_every_rebuild_loses_a_worker(client, monkeypatch):
    def lose(self, requests):
        raise WorkerLost("A worker has died.")

    monkeypatch.setattr(Connection, "ask", lose)
    with pytest.raises(ConnectionError, match="died in one step"):
        MultiTaskLMNN(client=client).fit(*rows()[:2])


def test_workers_die_between_calls_and_within_one(client, cluster, caplog):
    def die_in_a_step():
        from mtlmnn._solver.shards.local import LocalShards

        LocalShards.evaluate = lambda *arguments: os._exit(1)

    callback = cluster.losing_two(client, die_in_a_step)
    X, y, task = rows(n_tasks=2)
    model = MultiTaskLMNN(**SETTINGS | {"tol": 1e-4, "retarget": 1}, client=client, callback=callback)
    model.fit(da.from_array(X, 50), y, task=task)
    eventually(lambda: len(client.nthreads()) == 1)
    assert caplog.text.count("The fit goes on") == 2
    assert_agree(model, MultiTaskLMNN(**SETTINGS | {"tol": 1e-4, "retarget": 1}).fit(X, y, task=task))


def test_a_fit_fails_when_one_worker_is_closing_and_the_rest_die(client, cluster, caplog):
    def begin_to_close(dask_worker):
        """Holds the worker at the stage in which it still answers, but runs nothing."""
        dask_worker.executors["actor"].shutdown()

    def callback(record):
        if record["round"] == 1:
            client.run(begin_to_close, workers=[max(client.nthreads())])
        else:
            cluster.kill()

    model = MultiTaskLMNN(**SETTINGS | {"tol": 0}, client=client, callback=callback)
    X, y, _ = rows()
    for given in (X, X, da.from_array(X)):  # in mid-fit, then from the start
        with pytest.raises(ConnectionError, match="no workers"):
            model.fit(given, y)
    assert "The fit goes on with 1 worker" in caplog.text


@pytest.mark.parametrize("kind", [RuntimeError, ValueError])
def test_an_actor_that_refuses_a_call_counts_as_a_lost_worker(kind):
    actor = Mock(answer=Mock(side_effect=kind("Worker holding Actor was lost")))
    with (
        closing(Connection(Mock(spec=Client, asynchronous=False))) as connection,
        pytest.raises(WorkerLost, match="gone-worker"),
    ):
        connection.ask([("gone-worker", None, actor, b"")])
