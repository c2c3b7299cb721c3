"""A Dask cluster of separate processes on this machine, started by the commands that the manual gives."""

import gc
import itertools
import multiprocessing
import os
import runpy
import sys
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

# Seconds after which a wait counts as a hang. No machine is that busy.
PATIENCE = 300
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

# Importing these libraries is most of a worker's start, and the tests replace many workers.
if "forkserver" in multiprocessing.get_all_start_methods():
    PROCESSES = multiprocessing.get_context("forkserver")
    PROCESSES.set_forkserver_preload(["dask.dataframe", "distributed", "sklearn.model_selection"])
else:
    PROCESSES = multiprocessing.get_context("spawn")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def _run_dask(folder, arguments):
    """Run `python -m dask` with these arguments in this process, with its output in the folder's log."""
    os.chdir(folder)
    with open("log.txt", "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.argv[1:] = arguments
    runpy.run_module("dask", run_name="__main__")


class Cluster:
    def __init__(self, folder):
        self._folder, self._file = folder, str(folder / "scheduler.json")
        self._workers, self._numbers = [], itertools.count()
        self._scheduler = self._start("scheduler", "--port", "0")

    def _start(self, *arguments):
        arguments = [*arguments, *LOCAL, "--scheduler-file", self._file]
        process = PROCESSES.Process(target=_run_dask, args=(self._folder, arguments))
        process.start()
        return process

    def connect(self, **options):
        return Client(scheduler_file=self._file, set_as_default=False, timeout=PATIENCE, **options)

    def at_least(self, count, client):
        """Workers have no nanny, so a dead one stays dead until this replaces it."""

        def ready():
            self._workers = [worker for worker in self._workers if worker.is_alive()]
            while len(self._workers) < count:
                name = f"worker{next(self._numbers)}"
                self._workers.append(self._start("worker", "--no-nanny", "--nthreads", "1", "--name", name))
                self._workers[-1].name = name
            # A count would not do: the scheduler may still list a dead worker, and not yet its successor.
            listed = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.aliases))
            return set(listed) == {worker.name for worker in self._workers}

        eventually(ready)

    def kill(self, count=None):
        for worker in self._workers[:count]:
            worker.kill()
            worker.join()

    def losing_two(self, client, doom):
        """A callback under which one worker dies between calls, and another once it has run `doom`."""

        def callback(record):
            if record["round"] == 1:
                self.kill(1)
            elif record["round"] == 3:
                client.run(doom, workers=[max(client.nthreads())])

        self.at_least(3, client)
        return callback

    def close(self):
        self.kill()
        self._scheduler.kill()
        self._scheduler.join()


# Without a second choice of targets, every path leads to one optimum.
SETTINGS = {"gamma0": 1.0, "gamma": 10.0, "tol": 0.01, "retarget": 0}


def rows(n=240, d=5, n_tasks=3):
    generator = np.random.default_rng(0)
    y = generator.integers(3, size=n)
    X = generator.normal(size=(n, d)) + generator.normal(size=(3, d))[y]
    return X * np.geomspace(1, 100, d), y, generator.permutation(n) % n_tasks


def assert_agree(model, local):
    """Each objective is above the other's lower bound."""
    assert model.dual_gap_ <= model.tol
    for one, other in ((model, local), (local, model)):
        assert one.objective_ >= other.objective_ - (other.dual_gap_ + 1e-9) * max(other.objective_, 1)
    np.testing.assert_equal(model.target_neighbors_, local.target_neighbors_)


def assert_empty(client):
    def held(dask_worker):
        return len(dask_worker.data) + len(dask_worker.state.actors)

    def n_tasks():
        return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    if n_tasks():
        gc.collect()  # a frame that an earlier test persisted may be held by a reference cycle
    eventually(lambda: n_tasks() == 0)
    eventually(lambda: not any(client.run(held).values()))


def keyed_table(n=600):
    """Column a tells the class, in one task the other way round, and b is noise."""
    generator = np.random.default_rng(0)
    a, site = generator.normal(size=n), generator.choice(["north", "south"], n)
    columns = {"site": site, "kind": ((a > 0) == (site == "north")) * 1, "weight": 1.0 + np.arange(n) % 3}
    return pd.DataFrame(
        {"a": a, "b": generator.normal(size=n), "key": generator.integers(20, size=n), **columns}
    )


def shuffled(table, how, method=None):
    """The table on Dask. "at random" stands for the worst shuffle: no two runs give the same order."""
    frame = dd.from_pandas(table, npartitions=4)
    if how == "set_index":
        return frame.set_index("key", drop=False, shuffle_method=method)
    if how == "merge":
        keys = dd.from_pandas(table[["key"]].drop_duplicates(), npartitions=2)
        return frame.merge(keys, on="key", broadcast=False, shuffle_method=method)
    return frame.map_partitions(lambda part: part.sample(frac=1), meta=frame)
