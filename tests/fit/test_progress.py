"""Watching and stopping a fit."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import plain
import samples
from child import output_of
from mtlmnn import (
    LMNN,
    IdealizedKernel,
    MultiTaskLMNN,
    MultiTaskLMNNClassifier,
    MultiTaskLMNNClassifierCV,
    MultiTaskSVC,
    load,
    save,
)


@pytest.mark.parametrize("estimator", [LMNN, MultiTaskLMNN])
def test_verbose_shows_the_objective_and_the_gap(estimator, capsys):
    X, y, _ = samples.tasks(n=45)
    estimator().fit(X, y)
    assert capsys.readouterr() == ("", "")
    model = estimator(verbose=True).fit(X, y)
    assert f"objective {model.objective_:.6g}, gap {model.dual_gap_:.2g}" in capsys.readouterr().err


def test_the_callback_gets_each_entry_of_the_history():
    X, y, task = samples.tasks()
    records = []
    model = MultiTaskLMNN(tol=1e-3, callback=records.append).fit(X, y, task=task)
    assert records == model.history_
    assert [record["round"] for record in records] == list(range(1, model.n_iter_ + 1))
    assert model.objective_ == min(record["objective"] for record in records)


@pytest.mark.parametrize("last", [1, 2, 4])
@pytest.mark.parametrize("retarget", [0, 2])
def test_a_callback_stops_the_fit_at_a_usable_model(last, retarget):
    X, y, task = samples.tasks(n=300, separation=0.5)
    model = MultiTaskLMNN(scale=None, tol=0, retarget=retarget, callback=lambda r: r["round"] == last)
    model.fit(X, y, task=task)
    assert model.n_iter_ == last
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)
    assert 0 < model.dual_gap_ <= 1


def test_an_interrupted_fit_leaves_the_model_as_it_was():
    def interrupt(record):
        raise KeyboardInterrupt

    X, y, task = samples.tasks()
    model = MultiTaskLMNNClassifier().fit(X, y, task=task)
    before = model.kneighbors(X, task=task)
    model.set_params(callback=interrupt)
    for method in (model.fit, model.partial_fit, model.add_task):
        with pytest.raises(KeyboardInterrupt):
            method(-X, y, task=5)
        assert model.tasks_.tolist() == [0, 1]
        assert np.array_equal(model.kneighbors(X, task=task), before)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT to itself")
def test_ctrl_c_stops_a_kernel_in_mid_call():
    # Left alone, each call would spend hours inside one search, and the child would be given up.
    printed = output_of("""
        import os, signal, threading
        import numpy as np
        import mtlmnn
        from mtlmnn import _kernels

        def nearest(*arguments, search=_kernels.nearest):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            return search(*arguments)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        _kernels.nearest = nearest
        X, y = np.zeros((600_000, 2), np.float32), np.arange(600_000) % 2
        for call in (
            lambda: mtlmnn.LMNN(scale=None, retarget=0, max_anchors=None, n_jobs=1).fit(X, y),
            lambda: mtlmnn.kneighbors(X, X, 1, n_jobs=2),
        ):
            try:
                call()
            except KeyboardInterrupt:
                print("stopped")
    """)
    assert printed.split() == ["stopped"] * 2


@pytest.mark.parametrize(
    "estimator",
    [LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, MultiTaskSVC, IdealizedKernel],
)
def test_a_failed_call_leaves_no_trace(estimator):
    X, y, _ = samples.tasks(n=45)
    for model in (estimator(), estimator().fit(X, y)):
        before = dict(vars(model))
        with pytest.raises(ValueError, match="one class"):
            model.fit(pd.DataFrame(X[:, :2], columns=["a", "b"]), 0 * y)
        if hasattr(model, "partial_fit"):
            with pytest.raises(ValueError, match="classes must have"):
                model.partial_fit(X, np.c_[y, y % 2], classes=[[0, 1, 2]])
        assert vars(model).keys() == before.keys()
        assert all(value is before[name] for name, value in vars(model).items())


@pytest.mark.parametrize("method", ["fit", "partial_fit", "add_task"])
@pytest.mark.parametrize(
    "estimator", [MultiTaskLMNNClassifier, partial(MultiTaskLMNNClassifierCV, gammas=[30], cv=2)]
)
def test_a_callback_has_a_whole_model(estimator, method, tmp_path):
    def store(record):
        save(model, tmp_path / "model.npz")
        return True

    X, y, _ = samples.tasks(n=45)
    model = estimator().fit(X, y, task="old")
    getattr(model.set_params(callback=store), method)(-X, y, task="new")
    stored = load(tmp_path / "model.npz")
    assert stored.n_iter_ == 1
    assert np.array_equal(stored.target_neighbors_, model.target_neighbors_)
    assert np.array_equal(stored.predict_proba(X, task="new"), model.predict_proba(X, task="new"))
