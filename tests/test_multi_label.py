"""A 2-D y: each column is a task on the same rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plain
import samples
import twins
from mtlmnn import LMNN, MultiTaskLMNNClassifier

STATED = {"gamma0": 1.0, "gamma": 1.0, "tol": 1e-3, **plain.AS_STATED}


@pytest.fixture
def data():
    X, y, _ = samples.tasks(n=80)
    Y = pd.DataFrame({"size": np.where(X[:, 0] > np.median(X[:, 0]), "big", "small"), "kind": y})
    Y.loc[::7, "size"] = None
    return X, Y


def test_it_is_the_problem_of_stacked_rows(data):
    X, Y = data
    present = np.flatnonzero(Y["size"].notna())
    rows, task = np.r_[present, :80], np.repeat([0, 1], [len(present), 80])
    y = np.r_[Y["size"][present] == "big", Y["kind"]]
    model = MultiTaskLMNNClassifier(**STATED).fit(X, Y)
    stacked = MultiTaskLMNNClassifier(**STATED).fit(X[rows], y, task=task)
    plain.assert_same_optimum(model, stacked)
    size_targets, kind_targets = model.target_neighbors_
    assert_array_equal(np.vstack([size_targets[present], kind_targets]), rows[stacked.target_neighbors_])
    assert (size_targets[::7] == -1).all()


def test_answers_have_a_column_for_each_task_in_order(data):
    X, Y = data
    model = MultiTaskLMNNClassifier().fit(X, Y)
    assert model.tasks_.tolist() == ["size", "kind"]
    assert [classes.tolist() for classes in model.classes_] == [["big", "small"], [0, 1, 2]]
    assert [p.shape for p in model.predict_proba(X)] == [(80, 2), (80, 3)]
    predicted = model.predict(X)
    assert predicted[:, 1].tolist() == model.predict(X, task="kind").tolist()
    accuracies = [np.mean((predicted[:, t] == Y[name])[Y[name].notna()]) for t, name in enumerate(Y)]
    assert model.score(X, Y) == pytest.approx(np.mean(accuracies))
    assert model.score(X, Y) > 0.85
    assert (model.kneighbors(X, task="size", return_distance=False) % 7 != 0).all()
    assert_allclose(twins.linear_part(model, X, "size"), X @ model.get_components("size").T, atol=1e-12)


def test_x_is_held_once(data):
    X, Y = data
    assert [batch.shape for batch in MultiTaskLMNNClassifier().fit(X, Y)._model.rows.batches] == [X.shape]


def test_one_column_is_a_plain_y(data):
    X, Y = data
    column, flat = (MultiTaskLMNNClassifier().fit(X, y).predict(X) for y in (Y[["kind"]], Y["kind"]))
    assert column.shape == (80,)
    assert_array_equal(column, flat)


def test_what_has_no_meaning_is_refused(data):
    X, Y = data
    model = MultiTaskLMNNClassifier().fit(X, Y)
    for method in (model.transform, model.kneighbors):
        with pytest.raises(ValueError, match="Pass task="):
            method(X)
    with pytest.raises(ValueError, match="pooled"):
        MultiTaskLMNNClassifier(reference="pooled").fit(X, Y)
    with pytest.raises(ValueError, match="cannot be given too"):
        model.fit(X, Y, task=Y["kind"])
    with pytest.raises(ValueError, match="'size' of y has no labels"):
        model.fit(X, Y.assign(size=None))
    with pytest.raises(ValueError, match="1-D y"):
        LMNN().fit(X, Y)


def test_new_rows_and_new_columns(data):
    X, Y = data
    model = MultiTaskLMNNClassifier(n_voters=1).partial_fit(X[:40], Y[:40]).partial_fit(X[40:], Y[40:])
    assert model.score(X, Y) == 1
    model.add_task(X, X[:, 1] > 0, task="sign")
    assert model.score(X, Y.assign(sign=X[:, 1] > 0)) == 1
    assert [table.shape for table in model.target_neighbors_] == [(160, 3)] * 3


def test_early_stopping_and_given_targets(data):
    X, Y = data
    assert MultiTaskLMNNClassifier(early_stopping=True, n_voters=1).fit(X, Y).score(X, Y) == 1
    tables = [table[:, 1:] for table in MultiTaskLMNNClassifier().fit(X, Y).target_neighbors_]
    assert_array_equal(MultiTaskLMNNClassifier().fit(X, Y, target_neighbors=tables).target_neighbors_, tables)
