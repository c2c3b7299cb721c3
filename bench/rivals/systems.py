"""Each system takes a problem, and gives a score for each test row and class."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from bench.problems import Problem
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV

System = Callable[[], np.ndarray]

OURS = {
    "CV class": MultiTaskLMNNClassifierCV(),
    "no learning": MultiTaskLMNNClassifierCV(gamma0s=[np.inf], gammas=[np.inf], diagonal=0),
    "plain": MultiTaskLMNNClassifier(),
}
# Standardising these would only raise their noise.
ONE_UNIT = ("office", "isolet", "banking", "clinc")
# Boosting grows a tree for each class, and takes minutes past this many classes times columns.
MAX_BOOSTING_SIZE = 1000


def systems_for(name: str, problem: Problem) -> dict[str, System]:
    train, test = problem.train, problem.test
    n_classes, n_tasks, d = train.y.max() + 1, train.task.max() + 1, train.X.shape[1]
    spread = np.sqrt(train.X.var(axis=0).mean()) if name in ONE_UNIT else train.X.std(axis=0)
    known, asked = ((rows.X - train.X.mean(axis=0)) / np.where(spread, spread, 1) for rows in (train, test))

    def ours(model: Any) -> np.ndarray:
        return clone(model).fit(train.X, train.y, task=train.task).predict_proba(test.X, task=test.task)

    def pooled(model: Any) -> np.ndarray:
        """It sees the task as one-hot columns, and of three or more classes answers only the task's own."""
        flags = np.eye(n_tasks)
        scores = _scores(
            model, np.c_[known, flags[train.task]], train.y, np.c_[asked, flags[test.task]], n_classes
        )
        present = np.full((n_tasks, n_classes), n_classes == 2)
        present[train.task, train.y] = True
        return np.where(present[test.task], scores, -np.inf)

    def apart(model: Any) -> np.ndarray:
        scores = np.zeros((len(test), n_classes))
        for task in np.unique(test.task):
            own, queries = train.task == task, test.task == task
            scores[queries] = _scores(model, known[own], train.y[own], asked[queries], n_classes)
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
    return {
        **{label: partial(ours, model) for label, model in OURS.items()},
        **{label: partial(pooled, model) for label, model in on_all_rows.items()},
        **{f"{label} per task": partial(apart, model) for label, model in on_own_rows.items() if n_tasks > 1},
    }


def _scores(model: Any, X: np.ndarray, y: np.ndarray, queries: np.ndarray, n_classes: int) -> np.ndarray:
    if np.ptp(y) == 0:
        return np.eye(n_classes)[np.repeat(y[0], len(queries))]
    model = clone(model).fit(X, y)
    if hasattr(model, "predict_proba"):
        own, least = model.predict_proba(queries), 0.0
    else:
        own, least = model.decision_function(queries), -1e3
    scores = np.full((len(queries), n_classes), least)
    scores[:, model.classes_] = own if own.ndim == 2 else own[:, None] * [-1, 1]
    return scores
