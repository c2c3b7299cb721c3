"""A Dask cluster of separate processes on this machine, started as the manual says."""

import gc
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import mtlmnn

# Seconds after which a wait counts as a hang. No machine is that busy.
PATIENCE = 300
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Cluster:
    def __init__(self, folder):
        self._folder, self._file = folder, str(folder / "scheduler.json")
        self._workers, self._numbers = [], itertools.count()
        self._scheduler = self._start("scheduler", "--port", "0")

    def _start(self, *arguments):
        environment = {**os.environ, "PYTHONPATH": str(Path(mtlmnn.__file__).parents[1])}
        command = [sys.executable, "-m", "dask", *arguments, *LOCAL, "--scheduler-file", self._file]
        with open(self._folder / "log.txt", "a") as log:
            return subprocess.Popen(command, env=environment, cwd=self._folder, stdout=log, stderr=log)

    def connect(self, **options):
        return Client(scheduler_file=self._file, set_as_default=False, timeout=PATIENCE, **options)

    def at_least(self, count, client):
        """Workers have no nanny, so a dead one stays dead until this replaces it."""

        def ready():
            self._workers = [worker for worker in self._workers if worker.poll() is None]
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
            worker.wait()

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
        self._scheduler.wait()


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

    gc.collect()  # a frame that an earlier test persisted may be held by a reference cycle
    eventually(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) == 0)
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
    frame = dd.from_pandas(table, npartitions=6)
    if how == "set_index":
        return frame.set_index("key", drop=False, shuffle_method=method)
    if how == "merge":
        keys = dd.from_pandas(table[["key"]].drop_duplicates(), npartitions=3)
        return frame.merge(keys, on="key", broadcast=False, shuffle_method=method)
    return frame.map_partitions(lambda part: part.sample(frac=1), meta=frame)
