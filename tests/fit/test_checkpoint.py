import json
import os
import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from interrupts import interrupt
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
from mtlmnn._fit.checkpoint import Held
from mtlmnn._utils.archive import read_archive, write_archive

VERSION_1 = Path(__file__).parent / "checkpoint_version1"
SETTINGS = {"gamma0": 1.0, "gamma": 10.0, "tol": 1e-5, "retarget": 1}
KIND = "mtlmnn checkpoint"


def rows(n=150, d=5):
    generator = np.random.default_rng(0)
    y = np.arange(n) % 3
    X = generator.normal(size=(n, d)) + generator.normal(size=(3, d))[y]
    return X * np.geomspace(1, 1000, d), y, np.arange(n) % 2


def rounds_run(model, *arguments, **keywords):
    seen = []
    model.set_params(callback=lambda record: seen.append(record["round"])).fit(*arguments, **keywords)
    return seen


def assert_same_optimum(model, expected):
    assert model.dual_gap_ <= model.tol
    assert model.objective_ == pytest.approx(expected.objective_, rel=model.tol, abs=model.tol)
    np.testing.assert_array_equal(model.target_neighbors_, expected.target_neighbors_)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


@pytest.mark.parametrize("at", [1, 2])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((150, 5), {}),
        ((150, 5), {"retarget": 0, "gamma0": np.inf}),
        ((150, 5), {"n_components": 3, "max_anchors": 80}),
        ((150, 5), {"task_groups": {"both": [0, 1]}, "gamma": {0: 3.0, 1: np.inf, "both": 5.0}}),
        ((30, 40), {}),
        ((30, 40), {"n_components": 4}),
    ],
)
def test_a_fit_goes_on_from_its_last_round(path, shape, settings, at):
    X, y, task = rows(*shape)
    expected = MultiTaskLMNN(**SETTINGS | settings).fit(X, y, task=task)
    model = clone(expected).set_params(checkpoint=path)
    interrupt(model, at, X, y, task=task)
    assert rounds_run(model, X, y, task=task)[0] == at + 1
    assert_same_optimum(model, expected)
    assert [record["round"] for record in model.history_] == list(range(1, model.n_iter_ + 1))
    assert (np.diff([record["evaluations"] for record in model.history_]) > 0).all()
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize(("shape", "n_components"), [((150, 5), None), ((150, 5), 3), ((30, 40), None)])
def test_the_metric_itself_is_restored(path, monkeypatch, shape, n_components):
    X, y, task = rows(*shape)
    model = MultiTaskLMNN(**SETTINGS, n_components=n_components, checkpoint=path)
    interrupt(model, 2, X, y, task=task)
    metrics = {}
    monkeypatch.setattr("mtlmnn._solver.descent.Descent.step", lambda self: None)
    model.set_params(callback=lambda record: metrics.update(restored=model.get_mahalanobis_matrix(1)) or True)
    model.fit(X, y, task=task)
    monkeypatch.undo()

    def note(record):
        metrics["written"] = model.get_mahalanobis_matrix(1)
        return record["round"] == 2

    model.set_params(callback=note, checkpoint=None).fit(X, y, task=task)
    units = np.outer(X.std(axis=0), X.std(axis=0))
    np.testing.assert_allclose(metrics["restored"] * units, metrics["written"] * units, atol=1e-8)


def test_lmnn_goes_on(path):
    X, y, _ = rows()
    expected = LMNN(tol=1e-4, retarget=1, init="random", random_state=0).fit(X, y)
    model = clone(expected).set_params(checkpoint=path)
    interrupt(model, 2, X, y)
    assert rounds_run(model, X, y)[0] == 3
    assert_same_optimum(model, expected)


def test_early_stopping_still_keeps_a_round_from_before_the_interruption(path):
    X, y, task = rows()
    scores = []
    model = MultiTaskLMNNClassifier(**SETTINGS | {"tol": 0}, early_stopping=True)
    model.set_params(scoring=lambda *_: scores.pop(0))
    scores[:] = [1, 5, 2, 2, 2, 2] + [2] * 20
    expected = clone(model).fit(X, y, task=task)
    scores[:] = [1, 5, 2, 2, 2, 2] + [2] * 20
    interrupt(model.set_params(checkpoint=path), 3, X, y, task=task)
    assert rounds_run(model, X, y, task=task) == list(range(4, expected.n_iter_ + 1))
    assert model.best_iteration_ == expected.best_iteration_ == 2
    np.testing.assert_allclose(model.transform(X, task=task), expected.transform(X, task=task), atol=1e-8)


def test_a_search_does_not_repeat_the_folds_that_it_has_scored(path):
    X, y, task = rows()
    calls, limit = [], None

    def accuracy(model, X, y):
        calls.append(1)
        if len(calls) == limit:
            raise KeyboardInterrupt
        return np.mean(model.predict(X) == y)

    model = MultiTaskLMNNClassifierCV(gamma0s=[1.0], gammas=[1.0, 100.0], cv=2, scoring=accuracy, tol=0.01)
    expected = clone(model).fit(X, y, task=task)
    limit = len(calls)
    calls.clear()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=path).fit(X, y, task=task)
    model.fit(X, y, task=task)
    assert 0 < len(calls) - limit < limit / 2
    np.testing.assert_equal(model.cv_results_, expected.cv_results_)
    assert not path.exists()


def test_max_iter_counts_the_rounds_of_both_runs(path):
    X, y, task = rows()
    model = MultiTaskLMNN(**SETTINGS | {"tol": 0}, max_iter=3, checkpoint=path)
    interrupt(model, 3, X, y, task=task)
    with pytest.warns(ConvergenceWarning):
        assert rounds_run(model, X, y, task=task) == [3]
    assert not path.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model, X, y, task: X.__setitem__((7, 2), np.nextafter(X[7, 2], 0)), "other data"),
        (lambda model, X, y, task: y.__setitem__(7, 0), "other data"),
        (lambda model, X, y, task: task.__setitem__(7, 0), "other data"),
        (lambda model, X, y, task: model.set_params(gamma=11), "gamma=10, not 11"),
        (lambda model, X, y, task: model.set_params(scale=None), "scale=auto, not None"),
        (lambda model, X, y, task: model.set_params(tol=0.5), "tol="),
        (lambda model, X, y, task: model.set_params(random_state=1), "random_state="),
    ],
)
def test_a_checkpoint_of_another_fit_is_refused_and_kept(path, change, message):
    X, y, task = rows()
    model = MultiTaskLMNN(**SETTINGS, scale="auto", checkpoint=path)
    interrupt(model, 1, X, y, task=task)
    before = path.read_bytes()
    change(model, X, y, task)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, task=task)
    assert path.read_bytes() == before


def test_how_a_fit_runs_may_change(path):
    X, y, task = rows()
    model = MultiTaskLMNN(**SETTINGS, checkpoint=path)
    interrupt(model, 2, X, y, task=task)
    model.set_params(n_jobs=2, max_memory=10**6, gamma=np.int64(10), checkpoint=str(path))
    assert rounds_run(model, np.asfortranarray(X), y.tolist(), task=task)[0] == 3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("my notes"), "not an mtlmnn checkpoint"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (lambda path: write_archive(path, KIND, 1, {}, {}), "damaged"),
        (lambda path: write_archive(path, KIND, 99, {}, {}), "upgrade"),
    ],
)
def test_an_unreadable_file_is_refused_and_kept(path, spoil, message):
    X, y, task = rows()
    model = MultiTaskLMNN(**SETTINGS, checkpoint=path)
    interrupt(model, 1, X, y, task=task)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, task=task)
    assert path.read_bytes() == before


def test_a_missing_folder_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr("mtlmnn._fit.problem.choose_units", None)
    with pytest.raises(FileNotFoundError, match="Cannot write the checkpoint"):
        MultiTaskLMNN(checkpoint=tmp_path / "missing" / "file").fit(*rows()[:2])


def test_a_held_checkpoint_outlives_its_fit(path):
    X, y, task = rows()
    model = MultiTaskLMNN(**SETTINGS, checkpoint=Held(path)).fit(X, y, task=task)
    last = model.n_iter_
    assert rounds_run(model, X, y, task=task)[0] == last
    assert pickle.loads(pickle.dumps(model.set_params(callback=None))).checkpoint == str(path)


KILLED_FIT = """
import json, os, sys
import numpy as np
from mtlmnn import MultiTaskLMNN

def killing(function, calls):
    def wrapper(*arguments):
        if next(calls) == 1:
            os.kill(os.getpid(), 9)
        return function(*arguments)
    return wrapper

data, path, settings = np.load(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
# In the third write, when the draft is whole but has not taken the old file's place.
os.replace = killing(os.replace, iter([3, 2, 1]))
MultiTaskLMNN(**settings, checkpoint=path).fit(data["X"], data["y"], task=data["task"])
"""


def test_a_process_killed_while_it_writes_loses_one_round(tmp_path):
    X, y, task = rows()
    np.savez(tmp_path / "data.npz", X=X, y=y, task=task)
    path = tmp_path / "job" / "fit[1].checkpoint"
    path.parent.mkdir()
    arguments = [tmp_path / "data.npz", path, json.dumps(SETTINGS)]
    assert subprocess.run([sys.executable, "-c", KILLED_FIT, *arguments], timeout=120).returncode != 0
    assert len(os.listdir(path.parent)) == 2
    model = MultiTaskLMNN(**SETTINGS, checkpoint=path)
    assert rounds_run(model, X, y, task=task)[0] == 3
    assert_same_optimum(model, MultiTaskLMNN(**SETTINGS).fit(X, y, task=task))
    assert os.listdir(path.parent) == []


def test_a_version_1_checkpoint_still_opens(path):
    script = runpy.run_path(str(VERSION_1 / "write.py"))
    shutil.copy(VERSION_1 / "checkpoint.npz", path)
    version, content, arrays = read_archive(path, KIND, 1)
    (last,) = content["snapshots"]
    assert version == 1
    X, y, task = script["rows"]()
    model = MultiTaskLMNN(**script["SETTINGS"], checkpoint=path)
    assert rounds_run(model, X, y, task=task)[0] == last["round"] + 1
    assert model.history_[0]["seconds"] == arrays["history_seconds"][0]
    # The stored maps fix the targets, and with them the optimum, whatever path the solver takes.
    targets = np.empty((len(X), model.n_neighbors), int)
    for i in range(len(X)):
        others = np.flatnonzero((y == y[i]) & (task == task[i]) & (np.arange(len(X)) != i))
        distances = np.linalg.norm((X[others] - X[i]) @ arrays["target_maps_0"][task[i]].T, axis=1)
        targets[i] = others[np.argsort(distances)[: model.n_neighbors]]
    expected = MultiTaskLMNN(**script["SETTINGS"]).fit(X, y, task=task, target_neighbors=targets)
    assert_same_optimum(model, expected)
