"""Each system takes a problem, and gives a score for each test row and class."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from catboost import CatBoostClassifier
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

from bench.problems import Problem
from bench.rivals.cases import ONE_UNIT, Case, as_frame, filled
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV

System = Callable[[], np.ndarray]

OURS = {
    "CV class": MultiTaskLMNNClassifierCV(),
    "shared metric only": MultiTaskLMNNClassifierCV(gammas=[np.inf]),
    "no LMNN": MultiTaskLMNNClassifierCV(gamma0s=[np.inf], gammas=[np.inf]),
    "task as a feature": MultiTaskLMNNClassifierCV(),
    "plain": MultiTaskLMNNClassifier(),
}
# Boosting grows a tree for each class, and takes minutes past this many trees a round times columns.
MAX_BOOSTING_SIZE, MAX_CATBOOST_SIZE = 1000, 250
# Tuning an SVC takes minutes past this many rows. Tuned kNN is left out with it.
MAX_SVC_ROWS = 4000


def as_numbers(problem: Problem, categorical: list[int], has_one_unit: bool) -> list[np.ndarray]:
    """The training and test rows filled in, scaled and one-hot encoded, as the training rows decide."""
    X, n_train = np.vstack([problem.train.X, problem.test.X]), len(problem.train)
    numbers = filled(np.delete(X, categorical, axis=1), np.arange(n_train))
    known = numbers[:n_train]
    spread = np.sqrt(known.var(axis=0).mean()) if has_one_unit else known.std(axis=0)
    parts = [(numbers - known.mean(axis=0)) / np.where(spread, spread, 1)]
    if categorical:
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(X[:n_train, categorical])
        parts.append(one_hot.transform(X[:, categorical]))
    return np.split(np.hstack(parts), [n_train])


def systems_for(case: Case, problem: Problem, categorical: list[int]) -> dict[str, System]:
    train, test = problem.train, problem.test
    known, asked = as_numbers(problem, categorical, case.name in ONE_UNIT)
    frames = [as_frame(rows, categorical) for rows in (train, test)]
    n_classes, n_tasks, d = train.y.max() + 1, max(train.task.max(), test.task.max()) + 1, known.shape[1]
    uses_tasks = n_tasks > 1 and not case.new
    tables = [frame.drop(columns=[] if uses_tasks else "task") for frame in frames]

    def ours(model: Any) -> np.ndarray:
        model = clone(model).set_params(task_column="task", unseen_task="shared" if case.new else "error")
        return model.fit(frames[0], train.y).predict_proba(frames[1])

    def among_own_classes(scores: np.ndarray) -> np.ndarray:
        """Of three or more classes, a known task answers only its own."""
        present = np.full((n_tasks, n_classes), n_classes == 2 or case.new)
        present[train.task, train.y] = True
        return np.where(present[test.task], scores, -np.inf)

    def ours_as_one_task(model: Any) -> np.ndarray:
        """It sees the task as a column of categories, as the rivals do."""
        X, queries = tables
        model = clone(model).set_params(categorical_features=["task"] if uses_tasks else None)
        return among_own_classes(_scores(model, X, train.y, queries, n_classes))

    def pooled(model: Any) -> np.ndarray:
        """It sees the task as one-hot columns."""
        flags = np.eye(n_tasks, n_tasks * uses_tasks)
        X, queries = np.c_[known, flags[train.task]], np.c_[asked, flags[test.task]]
        return among_own_classes(_scores(clone(model), X, train.y, queries, n_classes))

    def catboost() -> np.ndarray:
        """It sees the table as it is, but needs text for a gap in a category."""
        names = [f"x{column}" for column in categorical] + ["task"] * uses_tasks
        X, queries = (table.fillna(dict.fromkeys(names, "gap")) for table in tables)
        quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        model = CatBoostClassifier(400, cat_features=names, max_ctr_complexity=1, **quiet)
        return among_own_classes(_scores(model, X, train.y, queries, n_classes))

    def apart(model: Any) -> np.ndarray:
        scores = np.zeros((len(test), n_classes))
        for task in np.unique(test.task):
            own, queries = train.task == task, test.task == task
            scores[queries] = _scores(clone(model), known[own], train.y[own], asked[queries], n_classes)
        return scores

    search = partial(GridSearchCV, cv=KFold(3), scoring="roc_auc" if n_classes == 2 else "accuracy")
    logistic, widths = LogisticRegression(max_iter=200), [own / d for own in (0.03, 0.3, 1, 3)]
    on_all_rows = {
        "kNN": search(KNeighborsClassifier(weights="distance"), {"n_neighbors": [1, 5, 15, 45]}),
        "LDA": LinearDiscriminantAnalysis("lsqr", "auto"),
        "logistic": search(logistic, {"C": [0.01, 0.1, 1, 10]}),
        "SVC": search(SVC(), {"C": [0.1, 1, 10, 100], "gamma": widths}),
        "forest": RandomForestClassifier(200, random_state=0),
    }
    if n_classes * d <= MAX_BOOSTING_SIZE:
        on_all_rows["boosting"] = HistGradientBoostingClassifier()
    on_own_rows = {
        "logistic": logistic,
        "SVC": SVC(C=10),
        "forest": RandomForestClassifier(60, random_state=0),
    }
    systems: dict[str, System] = {
        **{label: partial(ours, model) for label, model in OURS.items()},
        "task as a feature": partial(ours_as_one_task, OURS["task as a feature"]),
        **{label: partial(pooled, model) for label, model in on_all_rows.items()},
        **{f"{label} per task": partial(apart, model) for label, model in on_own_rows.items() if uses_tasks},
    }
    if (n_classes if n_classes > 2 else 1) * train.X.shape[1] <= MAX_CATBOOST_SIZE:
        systems["CatBoost"] = catboost
    too_slow = ("SVC", "kNN") if len(train) > MAX_SVC_ROWS else ()
    return {label: system for label, system in systems.items() if not label.startswith(too_slow)}


def _scores(model: Any, X: Any, y: np.ndarray, queries: Any, n_classes: int) -> np.ndarray:
    if np.ptp(y) == 0:
        return np.eye(n_classes)[np.repeat(y[0], len(queries))]
    model.fit(X, y)
    if hasattr(model, "predict_proba"):
        own, least = model.predict_proba(queries), 0.0
    else:
        own, least = model.decision_function(queries), -1e3
    scores = np.full((len(queries), n_classes), least)
    scores[:, model.classes_] = own if own.ndim == 2 else own[:, None] * [-1, 1]
    return scores
