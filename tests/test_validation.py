"""Early stopping, and the classifier that chooses its own settings."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import KFold, StratifiedKFold

import samples
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
from mtlmnn._data.dataset import Dataset
from mtlmnn._data.reading import read_dataset
from mtlmnn._data.splits import hold_out

GRID = {"gamma0s": [10.0, 0.1], "gammas": [np.inf, 1.0]}


@pytest.fixture
def parts():
    X, y, task = samples.tasks(n=200, d=10, separation=0.5)
    return (X[:120], y[:120], task[:120]), {"X_val": X[120:], "y_val": y[120:], "task_val": task[120:]}


def test_folds_split_each_class_of_each_task_evenly():
    X, y, task = samples.tasks(n=203)
    y[0] = 9
    labels = read_dataset(MultiTaskLMNNClassifier(), X, y, task, reset=True).labels
    masks = np.array(
        hold_out(Dataset(None, labels), [(fold / 5, (fold + 1) / 5) for fold in range(5)], 0, False)
    )
    masks = masks[:, np.argsort(labels.rows)]
    assert masks.sum(axis=0).tolist() == [0] + [1] * 202
    cell = (3 * task + y)[1:]
    assert all(np.abs(np.bincount(cell, mask[1:]) - np.bincount(cell) / 5).max() < 1 for mask in masks)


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
        with pytest.raises(ValueError, match="no validation rows"):
            model.fit(X[:3], [0, 1, 2])
    with pytest.raises(ValueError, match="not both"):
        MultiTaskLMNNClassifierCV(cv=3).fit(X, y, task=task, **held)
    with pytest.raises(ValueError, match="must not be empty"):
        MultiTaskLMNNClassifierCV(gammas=[]).fit(X, y, task=task)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("cv", [None, 2, KFold(2), StratifiedKFold(2)], ids=str)
def test_the_search_reports_and_refits_on_all_rows(parts, cv):
    (X, y, task), held = parts
    model = MultiTaskLMNNClassifierCV(cv=cv, **GRID).fit(X, y, task=task)
    results = model.cv_results_
    assert len({len(column) for column in results.values()}) == 1
    assert model.best_score_ == results["mean_test_score"].max()
    assert model.best_params_ == results["params"][results["rank_test_score"].argmin()]
    assert len(set(zip(results["param_gamma0"], results["param_gamma"], strict=True))) == 4
    assert set(results["param_decision"]) == {"vote", "distance", "energy"}
    refit = MultiTaskLMNNClassifier(**model.best_params_).fit(X, y, task=task)
    assert_array_equal(*(m.predict_proba(held["X_val"], task=held["task_val"]) for m in (model, refit)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_reported_score_is_that_of_a_fit_with_those_settings(parts):
    (X, y, task), held = parts
    model = MultiTaskLMNNClassifierCV(gamma0s=[1.0], gammas=[1.0], tol=0.01).fit(X, y, task=task, **held)
    results = model.cv_results_
    for params, score in list(zip(results["params"], results["mean_test_score"], strict=True))[::8]:
        alone = MultiTaskLMNNClassifier(tol=0.01, **params).fit(X, y, task=task)
        assert alone.score(held["X_val"], held["y_val"], task=held["task_val"]) == pytest.approx(score)
    assert len(model.target_neighbors_) == 200


def test_the_search_frees_the_tasks_when_they_need_it():
    X, y = map(np.concatenate, zip(*(samples.one_telling_column(t, 60, t) for t in range(3)), strict=True))
    model = MultiTaskLMNNClassifierCV(gamma0s=[np.inf], gammas=[np.inf, 1e9, 0.1], cv=2)
    assert model.fit(X, y, task=np.repeat(range(3), 60)).best_params_["gamma"] == 0.1


def test_groups_keep_near_copies_of_a_row_on_one_side():
    generator = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 4)
    X, y = generator.standard_normal((40, 5))[groups], generator.integers(0, 4, 40)[groups]
    X += 1e-3 * generator.standard_normal(X.shape)
    model = MultiTaskLMNNClassifierCV(gamma0s=[10.0], gammas=[np.inf], cv=4)
    assert model.fit(X, y).best_score_ == 1
    assert model.fit(X, y, groups=groups).best_score_ < 0.6


def test_a_scorer_steers_the_search(parts):
    (X, y, task), _ = parts

    def error(estimator, X, y):
        return np.mean(estimator.predict(X) != y)

    right, wrong = (
        MultiTaskLMNNClassifierCV(cv=2, scoring=scoring, gamma0s=[1.0], gammas=[1.0]).fit(X, y, task=task)
        for scoring in ("accuracy", error)
    )
    assert wrong.best_score_ == pytest.approx(1 - right.cv_results_["mean_test_score"].min())


def test_a_searched_model_goes_on_with_its_choices():
    X, y, task = samples.tasks()
    model = MultiTaskLMNNClassifierCV(cv=2, **GRID).partial_fit(X[:80], y[:80], task=task[:80])
    chosen = model.best_params_
    model.partial_fit(X[80:], y[80:], task=task[80:]).add_task(X[:30], y[:30], task=2)
    assert model.best_params_ == chosen
    assert (len(model.target_neighbors_), model.tasks_.tolist()) == (150, [0, 1, 2])


def test_a_penalty_never_follows_on_coordinates_that_were_stretched_for_none(parts):
    (X, y, task), held = parts
    units, settings = (
        np.geomspace(1, 1000, 10),
        {"gammas": [np.inf], "scale": None, "retarget": 0, "tol": 0.05},
    )
    held = held | {"X_val": held["X_val"] * units}
    seen = []

    def note(model, X, y):
        seen.append(model.predict_proba(X))
        return 0

    found = []
    for gamma0s in ([0.0, 1e9], [1e9]):
        seen.clear()
        MultiTaskLMNNClassifierCV(gamma0s=gamma0s, scoring=note, **settings).fit(
            X * units, y, task=task, **held
        )
        found.append(seen[9 * (len(gamma0s) - 1)])
    assert_array_equal(*found)
