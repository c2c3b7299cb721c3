"""add_task and partial_fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import plain
import samples
from mtlmnn import MultiTaskLMNN, MultiTaskLMNNClassifier

STATED = {"gamma0": 5.0, "gamma": 1.0, "tol": 1e-3, **plain.AS_STATED}


@pytest.mark.parametrize(
    ("d", "settings"),
    [
        (4, {}),
        (4, {"n_components": 2}),
        (100, {}),
        (4, {"task_groups": {"g": ["b", "a"]}}),
        (4, {"gamma": np.inf}),
    ],
    ids=str,
)
def test_add_task_leaves_the_others_bit_for_bit(d, settings):
    X, y, task = samples.tasks(d=d, n_tasks=3)
    task = np.array(["b", "c", "a"])[task]
    old, new = task != "a", task == "a"
    model = MultiTaskLMNNClassifier(n_voters=1, **settings).fit(X[old], y[old], task=task[old])

    def state():
        own = [(model.get_components(name), model.kneighbors(X, task=name)) for name in "bc"]
        return model.shared_metric_, own, model.target_neighbors_[: old.sum()]

    before = state()
    model.add_task(X[new], y[new] + 10, task="a")
    np.testing.assert_equal(state(), before)
    assert model.tasks_.tolist() == ["a", "b", "c"]
    assert model.classes_.tolist() == [0, 1, 2, 10, 11, 12]
    assert [own[0] for own in model.task_classes_.values()] == [10, 0, 0]
    assert (model.target_neighbors_[old.sum() :] >= old.sum()).all()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X[new], task="a"), y[new] + 10)


def test_add_task_solves_the_new_task_alone():
    X, y, task = samples.tasks()
    model = MultiTaskLMNN(**STATED).fit(X, y, task=task)
    X_new, y_new = samples.one_telling_column(0, 40, 1, d=4)
    model.add_task(X_new, y_new, task=2, gamma=0.25)
    own, table = model.task_metrics_[2], plain.targets(X_new, y_new, np.zeros(40), 3)

    def objective(own):
        loss = plain.loss(X_new, y_new, np.zeros(40, int), [model.shared_metric_ + own], table)
        return loss + 0.25 * np.sum(own**2)

    assert model.n_anchors_ == 40
    assert model.dual_gap_ <= 1e-3
    assert model.objective_ == pytest.approx(objective(own), rel=1e-9)
    assert plain.lower_bound(model) <= min(objective(own * share) for share in (0, 0.9, 0.99, 1.01, 1.1))


def test_add_task_takes_exactly_one_new_task():
    X, y, task = samples.tasks()
    model = MultiTaskLMNN().fit(X, y, task=task)
    for given, message in ((1, "exists already"), (task + 2, "one task at a time"), (None, "task's name")):
        with pytest.raises(ValueError, match=message):
            model.add_task(X, y, task=given)
    assert model.tasks_.tolist() == [0, 1]


def test_new_tasks_can_come_through_the_task_column():
    X, y, _ = samples.tasks()
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = MultiTaskLMNNClassifier(task_column="site", n_voters=1).fit(frame.assign(site="x"), y)
    model.add_task(frame.assign(site="y"), y + 1).partial_fit(frame.assign(site="z"), y + 2)
    assert_array_equal(model.predict(frame.assign(site=list("xyz") * 40)), y + [0, 1, 2] * 40)


def test_batches_reach_the_optimum_of_one_fit():
    X, y, task = samples.tasks(n=150, n_tasks=3)
    order = np.lexsort((y, task))  # so that new classes and tasks keep arriving, one class at first
    X, y, task = X[order], y[order], task[order]
    model, buffer = MultiTaskLMNNClassifier(**STATED), np.empty((15, 4))
    for rows in np.split(np.arange(150), 10):
        buffer[:] = X[rows]
        model.partial_fit(buffer, y[rows], task=task[rows])
    whole = MultiTaskLMNNClassifier(**STATED).fit(X, y, task=task)
    plain.assert_same_optimum(model, whole)
    assert_array_equal(model.target_neighbors_, whole.target_neighbors_)
    assert_array_equal(model.kneighbors(X, 1, False, task=task)[:, 0], np.arange(150))


def test_rows_can_arrive_one_at_a_time():
    (X, y), new = (samples.one_telling_column(seed, 40, 2, d=4) for seed in (0, 1))
    model = MultiTaskLMNNClassifier()
    for row in range(40):
        model.partial_fit(X[[row]], y[[row]], classes=[0, 1, 5])
        assert model.predict_proba(X[:1]).shape == (1, 3)
    assert model.score(*new) >= MultiTaskLMNNClassifier().fit(X, y).score(*new) - 0.1


def test_partial_fit_keeps_the_units_and_fit_starts_anew():
    X, y, task = samples.tasks()
    model = MultiTaskLMNN(gamma0=np.inf).fit(X, y, task=task)
    before = model.shared_metric_
    assert_array_equal(model.partial_fit(5 * X, y, task=task).shared_metric_, before)
    with pytest.raises(ValueError, match="Pass task="):
        model.partial_fit(X, y)
    assert len(model.fit(X, y, task=task).target_neighbors_) == 120
