"""Fits that run side by side give the bits that they give alone."""

import os
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.base import clone

from child import output_of
from mtlmnn import MultiTaskLMNN
from samples import tasks

# Large enough for the kernels to start their threads.
DATA = [tasks(seed, n=1500, d=16) for seed in range(3)]
MODEL = MultiTaskLMNN(tol=0.2, retarget=1, n_jobs=2)


@pytest.fixture(scope="module")
def alone():
    return [clone(MODEL).fit_transform(X, y, task=task) for X, y, task in DATA]


def test_python_threads_each_with_a_checkpoint(alone, tmp_path):
    def fit(number):
        X, y, task = DATA[number]
        return clone(MODEL).set_params(checkpoint=tmp_path / str(number)).fit_transform(X, y, task=task)

    with ThreadPoolExecutor(len(DATA)) as pool:
        np.testing.assert_equal(list(pool.map(fit, range(len(DATA)))), alone)
    assert os.listdir(tmp_path) == []


def test_joblib_processes_on_memory_maps(alone):
    jobs = (joblib.delayed(clone(MODEL).fit_transform)(X, y, task=task) for X, y, task in DATA)
    np.testing.assert_equal(joblib.Parallel(2, max_nbytes=1, timeout=120)(jobs), alone)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_is_in_a_fit():
    printed = output_of("""
        import os, signal, threading
        import numpy as np
        from mtlmnn import MultiTaskLMNN
        from samples import tasks

        X, y, task = tasks(n=1500, d=16)
        inside, forked, results = threading.Event(), threading.Event(), []

        def fit(callback=None):
            model = MultiTaskLMNN(tol=0.2, retarget=1, n_jobs=2, callback=callback)
            results.append(model.fit_transform(X, y, task=task))

        def pause(record):
            inside.set()
            forked.wait()

        fit()
        thread = threading.Thread(target=fit, args=[pause])
        thread.start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(60)
            fit()
            os._exit(0 if np.array_equal(*results) else 1)
        forked.set()
        thread.join()
        print(os.wait()[1], np.array_equal(*results))
    """)
    assert printed == "0 True"
