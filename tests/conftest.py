"""Settings that all tests share."""

import gc
import os
from pathlib import Path

import joblib
import pytest
from hypothesis import HealthCheck, settings

# By default Hypothesis fails a test whose examples are slow to draw or to run, as they are on a busy machine.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")

# The tests' Dask cluster lives until the session ends. Even when idle, each of its processes spends a few
# percent of a core on gathering figures for a dashboard that nobody opens.
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL", "500ms")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL", "5s")


def pytest_collection_finish():
    """Spare every later garbage collection the modules and test items, which live until the session ends."""
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Return the number of processes that `-n auto` starts. With 0, the tests run in pytest's own process.

    A few named files are quicker without workers, which import everything again, and `-s` works only there.
    """
    names_files = all(Path(argument.partition("::")[0]).is_file() for argument in config.args)
    if names_files or config.getoption("capture") == "no":
        return 0
    # Unlike xdist, joblib respects a container's quota. Each process may start a cluster, hence the limit.
    n_cores = min(joblib.cpu_count(), 8)
    return n_cores if n_cores > 1 else 0
