"""`score`, and the estimator that a `scoring` function gets."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.metrics import accuracy_score, make_scorer

import samples
from mtlmnn import MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, MultiTaskSVC

X, Y, TASK = samples.tasks(n=150, d=3, separation=0.8)
SIDES = {"east": (X[:, 0] > 0) * 1, "north": (X[:, 1] > 0) * 1, "up": (X[:, 2] > 1) * 1}
GRID = {"gamma0s": [20.0], "gammas": [30.0], "scale": "standard", "diagonal": 0, "decision": "soft"}

each_classifier = pytest.mark.parametrize("classifier", [MultiTaskLMNNClassifier, MultiTaskSVC])
each_library = pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])


@each_classifier
@each_library
def test_score_matches_columns_by_name(classifier, table):
    model, matrix = classifier().fit(X, table(SIDES)), np.column_stack(list(SIDES.values()))
    expected = np.mean(model.predict(X) == matrix)
    turned = table({name: SIDES[name] for name in ("north", "up", "east")})
    for y in (table(SIDES), turned, matrix, pd.DataFrame(matrix)):
        assert model.score(X, y) == pytest.approx(expected)
    assert classifier().fit(X, matrix).score(X, table(SIDES)) == pytest.approx(expected)
    with pytest.raises(ValueError, match="y has the column 'down'"):
        model.score(X, table(dict(zip(("east", "north", "down"), SIDES.values(), strict=True))))


@each_classifier
@pytest.mark.parametrize(
    ("fitted", "given"),
    [(Y, Y.astype(str)), (Y.astype(str), Y), (Y.astype(str), Y.astype(bytes)), (Y.astype("M8[ns]"), Y)],
)
def test_score_refuses_labels_of_another_type(classifier, fitted, given):
    with pytest.raises(ValueError, match="of another type"):
        classifier().fit(X, fitted).score(X, given)
    with pytest.raises(ValueError, match="of another type"):
        classifier().fit(X, pd.DataFrame({"a": Y, "b": fitted})).score(X, pd.DataFrame({"a": Y, "b": given}))


@each_classifier
def test_score_takes_equal_numbers_and_new_classes(classifier):
    model = classifier().fit(X, Y == 1)
    assert model.score(X, (Y == 1) * 1.0) == model.score(X, Y == 1) > 0.5
    assert model.score(X, Y + 7) == 0
    with pytest.raises(ValueError, match="continuous"):
        model.score(X, Y + 0.5)


def test_validation_labels_of_another_type_are_refused():
    with pytest.raises(ValueError, match=r"y_val holds .* of another type"):
        MultiTaskLMNNClassifierCV(**GRID).fit(X, Y, X_val=X, y_val=Y.astype(str))


def test_a_scorers_estimator_answers_as_a_fit_on_the_training_rows():
    alone = MultiTaskLMNNClassifier(retarget=0, tol=1).fit(X[:100], Y[:100])
    questions = [X[100:], X[100:][::-1], X[100:] + 1, X[:7], X[100:][Y[100:] == 1]]

    def scorer(model, X, y):
        for rows in questions:
            assert_array_equal(model.predict_proba(rows), alone.predict_proba(rows))
            assert_array_equal(model.predict(rows), alone.predict(rows))
        model.predict_proba(X)[:] = 0
        X[:] = X[::-1].copy()
        return model.score(X, y[::-1])

    model = MultiTaskLMNN(retarget=0, tol=1, early_stopping=True, scoring=scorer)
    model.fit(X[:100], Y[:100], X_val=X[100:], y_val=Y[100:])
    assert model.history_[0]["validation_score"] == alone.score(X[100:], Y[100:])


@each_library
@pytest.mark.parametrize("given_rows", [False, True])
def test_x_keeps_its_library_its_names_and_its_task_column(table, given_rows):
    columns = {"a": X[:, 0], "site": np.array(["u", "v"])[TASK].tolist(), "b": X[:, 1], "c": X[:, 2]}
    frame = table(columns)

    def by_site(model, rows, y):
        assert type(rows) is type(frame)
        own = pd.DataFrame({name: np.asarray(rows[name]) for name in columns})
        parts = [own["site"] == site for site in "uv"]
        return sum(np.sum(model.predict(own[part]) == y[part]) for part in parts) / len(y)

    held = {
        "X_val": table({name: own[:99:-1] for name, own in (columns | {"a": X[:, 0] + 0.1}).items()}),
        "y_val": Y[:99:-1],
    }
    found, expected = (
        MultiTaskLMNNClassifierCV(task_column="site", scoring=scoring, cv=None if given_rows else 2, **GRID)
        .fit(frame, Y, **held if given_rows else {})
        .cv_results_["mean_test_score"]
        for scoring in (by_site, "accuracy")
    )
    assert_array_equal(found, expected)


def test_an_array_keeps_its_task_column():
    def second_task(model, X, y):
        return model.score(X[X[:, 3] == 1], y[X[:, 3] == 1])

    X, y, task = samples.opposite_tasks()
    model = MultiTaskLMNNClassifierCV(task_column=3, scoring=second_task, **GRID)
    assert model.fit(np.c_[X, task], y).best_score_ == 1


@pytest.mark.parametrize("frame", [np.asarray, pd.DataFrame])
def test_tasks_that_came_by_keyword_are_known_for_the_whole_x_only(frame):
    X, y, task = samples.opposite_tasks()

    def search(scoring):
        return (
            MultiTaskLMNNClassifierCV(scoring=scoring, cv=2, **GRID).fit(frame(X), y, task=task).best_score_
        )

    assert search(lambda model, X, y: model.score(X.copy(), y)) == search("roc_auc") == 1
    assert (
        search(lambda model, X, y: np.mean(model.predict(X[:9], task=0) != model.predict(X[:9], task=1))) == 1
    )
    for part in (slice(9), slice(None, None, -1)):
        with pytest.raises(ValueError, match=r"tasks cannot be known.*task_column"):
            search(lambda model, X, y, part=part: model.score(X[part], y[part]))


def test_each_column_of_a_2d_y_is_scored_alone():
    def by_halves(model, X, y):
        return np.mean(np.r_[model.predict(X[:20]), model.predict(X[20:])] == y)

    found, expected = (
        MultiTaskLMNNClassifierCV(scoring=scoring, cv=2, **GRID).fit(X, pd.DataFrame(SIDES)).cv_results_
        for scoring in (by_halves, "accuracy")
    )
    assert_array_equal(found["mean_test_score"], expected["mean_test_score"])


def test_a_score_of_nan_is_refused():
    with pytest.raises(ValueError, match="gave NaN"):
        MultiTaskLMNNClassifierCV(scoring=lambda *_: np.nan, **GRID).fit(X, Y)


def stopped_score(scoring, **arguments):
    model = MultiTaskLMNNClassifier(early_stopping=True, scoring=scoring, class_weight={0: 5, 1: 1, 2: 1})
    return model.fit(X, Y, **arguments).history_[0]["validation_score"]


def test_a_scorer_that_takes_no_weights_goes_without_them():
    unweighted = make_scorer(lambda truth, answer: np.mean(truth == answer))
    plain = stopped_score(lambda model, X, y: model.score(X, y))
    assert stopped_score(unweighted) == plain != stopped_score("accuracy")
    assert (
        MultiTaskLMNNClassifierCV(scoring=unweighted, class_weight="balanced", **GRID).fit(X, Y).best_score_
        > 0.5
    )
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        assert stopped_score(unweighted, sample_weight=np.ones(150)) == plain


def test_a_scorer_may_decline_the_weights_under_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        declined, wanted = (
            stopped_score(make_scorer(accuracy_score).set_score_request(sample_weight=flag))
            for flag in (False, True)
        )
        assert stopped_score("accuracy") == wanted
    assert declined == stopped_score(lambda model, X, y: model.score(X, y)) != wanted
