"""Validation rows, and early stopping."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import balanced_accuracy_score

import samples
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV


@pytest.fixture
def parts():
    X, y, task = samples.tasks(n=200, d=10, separation=0.5)
    return (X[:120], y[:120], task[:120]), {"X_val": X[120:], "y_val": y[120:], "task_val": task[120:]}


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
def test_early_stopping_keeps_the_best_round(parts, scoring):
    (X, y, task), held = parts
    model = MultiTaskLMNNClassifier(early_stopping=True, tol=1e-4, gamma0=0.1, gamma=0.1, scoring=scoring)
    scores = [record["validation_score"] for record in model.fit(X, y, task=task, **held).history_]
    assert scores[model.best_iteration_ - 1] == max(scores) > min(scores)

    # The same round of a fit that never saw the validation rows has that metric and that score.
    def look(record):
        seen.append((alone.get_components(0), alone.predict(held["X_val"], task=held["task_val"])))
        return record["round"] == model.best_iteration_

    seen, alone = [], MultiTaskLMNNClassifier(tol=1e-4, gamma0=0.1, gamma=0.1, callback=look)
    alone.fit(X, y, task=task)
    components, predicted = seen[-1]
    assert_array_equal(model.get_components(0), components)
    score = (
        balanced_accuracy_score(held["y_val"], predicted) if scoring else np.mean(predicted == held["y_val"])
    )
    assert score == pytest.approx(max(scores))


def test_validation_rows_join_the_reference_rows(parts):
    (X, y, task), held = parts
    given = MultiTaskLMNNClassifier(early_stopping=True).fit(X, y, task=task, **held)
    assert_array_equal(
        given.kneighbors(held["X_val"], 1, False, task=held["task_val"])[:, 0], range(120, 200)
    )
    split = MultiTaskLMNNClassifier(early_stopping=True, validation_fraction=0.3).fit(X, y, task=task)
    assert_array_equal(split.kneighbors(X, 1, False, task=task)[:, 0], range(120))
    held_out = np.flatnonzero(split.target_neighbors_[:, 0] < 0)
    assert abs(len(held_out) - 36) < 6
    assert not np.isin(split.target_neighbors_, held_out).any()


def test_unusable_validation_rows_are_refused(parts):
    (X, y, task), held = parts
    with pytest.raises(ValueError, match="early_stopping=True"):
        MultiTaskLMNNClassifier().fit(X, y, task=task, **held)
    for model in (MultiTaskLMNNClassifier(early_stopping=True), MultiTaskLMNNClassifierCV()):
        for name in ("y_val", "task_val"):
            with pytest.raises(ValueError, match=name):
                model.fit(X, y, task=task, **held | {name: None})
        with pytest.raises(ValueError, match="no rows to validate on"):
            model.fit(X[:3], [0, 1, 2])
    with pytest.raises(ValueError, match="not both"):
        MultiTaskLMNNClassifierCV(cv=3).fit(X, y, task=task, **held)
    with pytest.raises(ValueError, match="must not be empty"):
        MultiTaskLMNNClassifierCV(gammas=[]).fit(X, y, task=task)
