"""What predictions build, counted and never timed."""

import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samples
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskSVC
from mtlmnn._metric import index
from mtlmnn._utils import cache

X, Y, TASK = samples.tasks(n=360, n_tasks=6)


@pytest.fixture
def built(monkeypatch):
    """Every index that is built."""
    references = []

    class Counted(index.TaskIndex):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            references.append(self)

    monkeypatch.setattr(index, "TaskIndex", Counted)
    return references


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"reference": "own"}, 6 + 1),
        ({"reference": "pooled"}, 6 + 1),
        ({"reference": "pooled", "gamma": np.inf}, 1),
        ({"reference": "pooled", "gamma": dict.fromkeys(range(6), np.inf) | {0: 1.0}}, 2),
        (
            {
                "reference": "pooled",
                "gamma": dict.fromkeys(range(6), np.inf) | {"a": 1.0, "b": 1.0},
                "task_groups": {"a": [0, 1, 2], "b": [3, 4]},
            },
            3,
        ),
    ],
)
def test_tasks_with_one_metric_share_an_index_that_is_built_once(built, settings, count):
    model = MultiTaskLMNNClassifier(unseen_task="shared", **settings).fit(X, Y, task=TASK)
    tasks = np.arange(360) % 9  # the last three are unseen
    together = model.predict_proba(X, task=tasks)
    model.kneighbors(X, task=tasks)
    assert len(built) == count
    for task in range(9):
        fresh = pickle.loads(pickle.dumps(model))
        assert_array_equal(fresh.predict_proba(X[tasks == task], task=task), together[tasks == task])


@pytest.fixture
def short_of_memory(built, monkeypatch):
    """A model of six indexes, with room for four."""
    model = MultiTaskLMNNClassifier(reference="pooled").fit(X, Y, task=TASK)
    expected = model.predict_proba(X, task=TASK)
    monkeypatch.setattr(cache, "memory_for_caches", lambda: 4.5 * built[0].nbytes)
    return pickle.loads(pickle.dumps(model)), expected


def test_what_fits_is_kept_when_not_all_does(short_of_memory, built):
    model, expected = short_of_memory
    for count in (6, 2, 2):
        before = len(built)
        assert_array_equal(model.predict_proba(X, task=TASK), expected)
        assert len(built) - before == count


def test_unused_indexes_give_way_to_those_in_use(short_of_memory, built):
    model, _ = short_of_memory
    model.predict(X, task=TASK)
    model.predict(X, task=4 + TASK % 2)
    before = len(built)
    model.predict(X, task=4 + TASK % 2)
    assert len(built) == before


def test_an_index_larger_than_the_budget_still_serves_the_next_call(built, monkeypatch):
    monkeypatch.setattr(cache, "memory_for_caches", lambda: 0)
    model = MultiTaskLMNNClassifier().fit(X, Y)
    assert_array_equal(model.predict(X), model.predict(X))
    assert len(built) == 1


def test_threads_share_a_cache_that_is_too_small(short_of_memory):
    model, expected = short_of_memory
    with ThreadPoolExecutor(4) as pool:
        for task, found in enumerate(pool.map(lambda t: model.predict_proba(X, task=t % 6), range(60))):
            assert_array_equal(found[task % 6 == TASK], expected[task % 6 == TASK])


@pytest.mark.parametrize("decision", ["vote", "energy"])
def test_a_new_task_keeps_the_others_indexes(built, decision):
    model = MultiTaskLMNNClassifier(decision=decision, unseen_task="shared", reference="own")
    model.fit(X, Y, task=TASK)
    before = model.predict(X, task=TASK)
    model.predict(X, task=99)
    model.add_task(X[:30] + 50, Y[:30] - 5, task=-1)  # which renumbers the tasks and the classes
    assert all(own.rows.min() >= len(X) for own in built[7:])
    built.clear()
    assert_array_equal(model.predict(X, task=TASK), before)
    assert (model.predict(X[:30] + 50, task=99) >= 0).all()
    assert (model.predict(X[:30] + 50, task=-1) < 0).all()
    assert not built


@pytest.mark.parametrize(
    "model", [MultiTaskLMNNClassifier(gamma0=np.inf, gamma=np.inf), MultiTaskSVC(tol=1)], ids=str
)
def test_the_steps_of_a_first_call_are_linear_in_the_tasks(model):
    def steps(n_tasks):
        X, y, task = samples.tasks(n=4 * n_tasks, n_tasks=n_tasks, n_classes=2)
        events = []
        model.fit(X, y, task=task)
        sys.setprofile(lambda *event: events.append(None))
        try:
            model.predict(X, task=task)
        finally:
            sys.setprofile(None)
        return len(events)

    assert steps(800) < 8.1 * steps(100)


def test_predicting_leaves_the_estimator_and_its_pickle_as_they_were():
    model = MultiTaskLMNNClassifier().fit(X, Y, task=TASK).add_task(X, Y, task=9)
    before = pickle.dumps(model)
    model.predict(X, task=TASK)
    model.kneighbors()
    assert pickle.dumps(model) == before


def test_a_blend_maps_a_tasks_rows_once_for_each_metric(built):
    blend = [{"decision": name} for name in ("vote", "soft", "energy", "gaussian", "linear")]
    model = MultiTaskLMNNClassifier(decision="blend", blend=[*blend, {"decision": "soft", "scale": "rank"}])
    model.set_params(reference="own").fit(X, Y, task=TASK).predict(X, task=TASK)
    assert len(built) == 2 * 6


def test_all_copies_of_the_rows_are_under_one_budget(monkeypatch):
    X, y, task = samples.tasks(n=6000, d=40, n_tasks=6)
    blend = [{"decision": "soft", "scale": scale} for scale in ("rank", "asinh", "standard")]
    model = MultiTaskLMNNClassifier(
        decision="blend", blend=[*blend, {"decision": "energy"}], borrow=0.5, tol=1
    )
    model.fit(X, y, task=task)
    monkeypatch.setattr(cache, "memory_for_caches", lambda: X.nbytes)
    model = pickle.loads(pickle.dumps(model))
    tracemalloc.start()
    try:
        model.predict(X[:60], task=task[:60])
        model.kneighbors(X[:60], task=task[:60])
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2.5 * X.nbytes  # the budget, the latest value that found no room, and the labels
