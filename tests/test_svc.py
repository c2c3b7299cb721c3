import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from mtlmnn import MultiTaskSVC

EXACT = {"tol": 1e-8, "max_iter": 10**6}


def related_tasks(n_classes=3, n=90, seed=0):
    rng = np.random.default_rng(seed)
    y, task = np.arange(n) % n_classes, np.arange(n) * 3 // n
    X = rng.normal(size=(n, 4)) + 2 * np.eye(4)[y] + 0.5 * rng.normal(size=(3, 4))[task]
    return X, y, task


def opposite_tasks():
    x = np.tile([-2.0, -1.0, 1.0, 2.0], 12)
    site = np.tile(np.repeat(["north", "south"], 4), 6)
    return pd.DataFrame({"x": x, "site": site}), np.where((x > 0) == (site == "north"), "yes", "no")


# The checks fit random labels on columns far from 0.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([MultiTaskSVC(max_iter=1000)])
def test_estimator_checks(estimator, check):
    check(estimator)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.lists(st.floats(0.1, 30), min_size=4, max_size=4))
def test_the_objective_meets_the_bound_from_its_dual(seed, gammas):
    X, y, task = related_tasks(2, 36, seed)
    gamma0, gamma, sign = gammas[0], np.array(gammas[1:]), 2 * y - 1
    model = MultiTaskSVC(gamma0=gamma0, gamma=dict(enumerate(gamma)), **EXACT).fit(X, y, task=task)
    objective = (
        gamma0 * (np.sum(model.shared_coef_[1] ** 2) + model.shared_intercept_[1] ** 2)
        + gamma @ (np.sum(model.task_coef_[:, 1] ** 2, axis=1) + model.task_intercept_[:, 1] ** 2)
        + np.maximum(0, 1 - sign * model.decision_function(X, task=task)).sum()
    )
    Q = np.outer(sign, sign) * (X @ X.T + 1) * (1 / gamma0 + (task[:, None] == task) / gamma[task])
    dual = minimize(
        lambda a: (a @ Q @ a / 4 - a.sum(), Q @ a / 2 - 1),
        np.zeros(len(X)),
        jac=True,
        bounds=[(0, 1)] * len(X),
        tol=1e-14,
    )
    assert objective == pytest.approx(-dual.fun, rel=1e-5)


def test_the_limits_are_one_svm_and_separate_svms():
    X, y, task = related_tasks()
    plain = LinearSVC(C=0.25, loss="hinge", random_state=0, **EXACT)
    joint = MultiTaskSVC(gamma0=2, gamma=np.inf, **EXACT).fit(X, y, task=task)
    np.testing.assert_allclose(
        joint.decision_function(X, task=1), plain.fit(X, y).decision_function(X), atol=1e-5
    )
    apart = MultiTaskSVC(gamma0=np.inf, gamma=2, **EXACT).fit(X, y, task=task)
    expected = plain.fit(X[task == 1], y[task == 1]).decision_function(X)
    np.testing.assert_allclose(apart.decision_function(X, task=1), expected, atol=1e-5)


def test_a_task_column_survives_a_search_and_equals_the_argument():
    frame, y = opposite_tasks()
    search = GridSearchCV(MultiTaskSVC(task_column="site"), {"gamma": [np.inf, 1]}, scoring="accuracy", cv=3)
    assert search.fit(frame, y).best_score_ == 1
    assert search.cv_results_["mean_test_score"][0] <= 0.5
    by_argument = MultiTaskSVC().fit(frame[["x"]], y, task=frame["site"])
    np.testing.assert_array_equal(by_argument.task_coef_, search.best_estimator_.task_coef_)
    with pytest.raises(ValueError, match="task_column"):
        by_argument.predict(frame[["x"]])


def test_tasks_are_routed_without_being_asked_for():
    frame, y = opposite_tasks()
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(MultiTaskSVC(), frame[["x"]], y, params={"task": frame["site"]}, cv=3)
    assert scores.tolist() == [1, 1, 1]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_task_predicts_only_its_own_classes(n_classes):
    X, y, task = related_tasks(n_classes)
    keep = (task == 0) | ((task == 1) & (y < 2)) | ((task == 2) & (y == 1))
    model = MultiTaskSVC().fit(X[keep], y[keep], task=task[keep])
    assert [set(model.predict(X, task=t)) for t in range(3)] == [set(range(n_classes)), {0, 1}, {1}]
    scores = model.decision_function(X, task=task)
    best = scores > 0 if n_classes == 2 else scores.argmax(axis=1)
    np.testing.assert_array_equal(best, model.predict(X, task=task))


def test_an_unseen_task_is_refused_or_gets_the_shared_weights():
    X, y, task = related_tasks()
    model = MultiTaskSVC().fit(X, np.where(task == 2, 3, y), task=task)
    with pytest.raises(ValueError, match="Task 9 was not seen"):
        model.predict(X, task=9)
    scores = model.set_params(unseen_task="shared").decision_function(X, task=9)
    np.testing.assert_allclose(scores, X @ model.shared_coef_.T + model.shared_intercept_)
    assert model.shared_coef_[3].any()


def test_a_2d_y_with_gaps_equals_its_rows_stacked():
    X, y, _ = related_tasks()
    Y = np.column_stack([y, X[:, 3] > 0]).astype(float)
    Y[::7, 0] = np.nan
    model = MultiTaskSVC(**EXACT).fit(X, Y)
    task, rows = np.nonzero(~np.isnan(Y.T))
    stacked = MultiTaskSVC(**EXACT).fit(X[rows], Y[rows, task], task=task)
    expected = np.column_stack([stacked.predict(X, task=t) for t in (0, 1)])
    np.testing.assert_array_equal(model.predict(X), expected)
    np.testing.assert_array_equal(model.predict(X, task=1), expected[:, 1])
    assert not hasattr(model, "decision_function")
    assert model.score(X, Y) == pytest.approx(
        np.mean([np.mean((expected == Y)[rows[task == t], t]) for t in (0, 1)])
    )
    with pytest.raises(ValueError, match="one column of y"):
        model.predict(X[:2], task=[0, 1])


def test_columns_of_text_and_of_numbers_come_back_as_given():
    frame, _ = opposite_tasks()
    Y = pd.DataFrame(
        {"side": np.where(frame["x"] > 0, "right", "left"), "sign": np.sign(frame["x"]).astype(int)}
    )
    assert MultiTaskSVC().fit(frame[["x"]], Y).predict(frame[["x"]]).tolist() == Y.to_numpy().tolist()


@pytest.mark.parametrize(
    ("parameters", "factor", "message"),
    [
        ({"gamma0": 0}, 1, "above 0"),
        ({"gamma": -1}, 1, "gamma must be"),
        ({"gamma": {0: 1.0}}, 1, "no weight for task 1"),
        ({"gamma0": np.inf, "gamma": np.inf}, 1, "both be inf"),
        ({}, 1e90, "Standardise"),
    ],
)
def test_a_refused_fit_leaves_the_model_as_it_was(parameters, factor, message):
    X, y, task = related_tasks()
    model = MultiTaskSVC().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**parameters).fit(factor * X[:, :2], y, task=task)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("reach", [1, 1e30])
def test_a_class_that_a_task_lacks_has_a_finite_and_lowest_score(n_classes, reach):
    X, y, task = related_tasks(n_classes)
    keep = (task == 0) | ((task == 1) & (y == 0)) | ((task == 2) & (y % 2 == 1))
    model, X = MultiTaskSVC().fit(X[keep], y[keep], task=task[keep]), reach * np.r_[X, -X]
    for name in (1, 2):
        scores, present = (
            model.decision_function(X, task=name),
            np.isin(model.classes_, model.task_classes_[name]),
        )
        assert np.isfinite(scores).all()
        scores = np.c_[-scores, scores] if n_classes == 2 else scores
        assert (scores[:, ~present].max(axis=1) < scores[:, present].min(axis=1)).all()
        assert scores[:, ~present].max() <= -1


def test_scikit_learn_can_calibrate_tasks_with_unlike_classes():
    X, y, task = related_tasks(n=180)
    X, y = np.c_[X, task][y != task], y[y != task]
    order = np.random.default_rng(0).permutation(len(y))
    assert (
        CalibratedClassifierCV(MultiTaskSVC(task_column=4), cv=2).fit(X[order], y[order]).score(X, y) > 0.85
    )
