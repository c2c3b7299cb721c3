"""Workers that pause, and a scheduler that takes a fit for idleness."""

import threading
from contextlib import contextmanager

import dask.array as da
import pytest

from cluster import SETTINGS, assert_agree, eventually, rows
from mtlmnn import MultiTaskLMNN, MultiTaskLMNNClassifier
from mtlmnn._dask import connection


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(connection, "_POLL_SECONDS", 0.2)
    monkeypatch.setattr(connection, "_PATIENCE_SECONDS", 0.3)


def set_status(client, workers, name):
    def change(dask_worker):
        from distributed.core import Status

        dask_worker.memory_manager.memory_pause_fraction = False  # or its monitor would undo this
        dask_worker.status = Status[name]

    def statuses(dask_scheduler):
        return {dask_scheduler.workers[address].status.name for address in workers}

    client.run(change, workers=workers)
    eventually(lambda: client.run_on_scheduler(statuses) == {name})


@contextmanager
def paused_when_called(client, workers):
    try:
        yield lambda: set_status(client, workers, "paused")
    finally:
        set_status(client, workers, "running")


@pytest.mark.parametrize("when", ["before", "as it gets its share", "in mid-fit"])
def test_a_paused_worker_does_not_hold_the_fit_up(client, monkeypatch, when):
    X, y, task = rows()
    model, place = MultiTaskLMNN(**SETTINGS, client=client), connection.Connection.place
    with paused_when_called(client, [min(client.nthreads())]) as pause:
        if when == "before":
            pause()
        elif when == "in mid-fit":
            model.set_params(callback=lambda record: pause())
        else:
            monkeypatch.setattr(
                connection.Connection, "place", lambda *arguments: pause() or place(*arguments)
            )
        model.fit(da.from_array(X, 100), y, task=task)
    assert_agree(model, MultiTaskLMNN(**SETTINGS).fit(X, y, task=task))


@pytest.mark.parametrize("kind", [MultiTaskLMNN, MultiTaskLMNNClassifier])
def test_partitions_that_wait_on_a_paused_worker_go_to_the_others(client, monkeypatch, caplog, kind):
    """The scheduler gives it some, since it hears of the pause only afterwards."""

    def pause_in_secret(dask_worker):
        dask_worker.state.running = False

    def start(*arguments):
        if "is paused" in caplog.text:
            return original(*arguments)
        client.run(pause_in_secret, workers=workers)
        futures = original(*arguments)
        eventually(lambda: client.processing(workers)[workers[0]])
        pause()
        return futures

    X, y, task = rows()
    workers, original = [min(client.nthreads())], connection.Connection.start
    monkeypatch.setattr(connection.Connection, "start", start)
    with paused_when_called(client, workers) as pause:
        model = kind(**SETTINGS, client=client).fit(da.from_array(X, 20), da.from_array(y, 20), task=task)
    assert "The others take its partitions" in caplog.text
    assert_agree(model, kind(**SETTINGS).fit(X, y, task=task))


def test_if_all_are_paused_the_fit_waits_for_a_while(client, monkeypatch, caplog):
    model, workers = MultiTaskLMNN(**SETTINGS, client=client), list(client.nthreads())

    def resume():
        eventually(lambda: "All Dask workers are paused" in caplog.text)
        set_status(client, workers[:1], "running")

    with paused_when_called(client, workers) as pause:
        pause()
        (helper := threading.Thread(target=resume)).start()
        assert model.fit(*rows()[:2]).dual_gap_ <= model.tol
        helper.join()
        pause()
        monkeypatch.setattr(connection, "_MAX_PAUSE_SECONDS", 0)
        with pytest.raises(ConnectionError, match=r"paused.*lack memory"):
            model.fit(*rows()[:2])


def test_the_scheduler_never_counts_a_fit_as_idle(client):
    def idle_since(dask_scheduler):
        return dask_scheduler.check_idle()

    def callback(record):
        """What starts the scheduler's clock anew has to happen while the client does nothing."""
        for _ in range(2):
            eventually(lambda: client.run_on_scheduler(idle_since) is not None)
            eventually(lambda: client.run_on_scheduler(idle_since) is None)
        return True

    assert MultiTaskLMNN(client=client, callback=callback).fit(*rows()[:2]).n_iter_ == 1
    assert not any(thread.name.endswith("_keep_scheduler_awake)") for thread in threading.enumerate())
