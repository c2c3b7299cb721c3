"""The ordinary classifiers that a user would try instead."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

_MOST_TASK_COLUMNS = 200
_PENALTIES = (0.03, 1.0)


@dataclass(frozen=True)
class Problem:
    """One label, with its classes and tasks as codes. Each rival returns the test rows' probabilities."""

    X: np.ndarray
    codes: np.ndarray
    n_classes: int
    task: np.ndarray
    weights: np.ndarray
    train: np.ndarray
    test: np.ndarray

    def class_totals(self) -> np.ndarray:
        """The training weight of each class in each task. A task with none gets that of all tasks."""
        totals = np.zeros((self.task.max() + 1, self.n_classes))
        np.add.at(totals, (self.task[self.train], self.codes[self.train]), self.weights[self.train])
        return np.where(totals.any(axis=1, keepdims=True), totals, totals.sum(axis=0))


def majority(problem: Problem) -> np.ndarray:
    totals = problem.class_totals()
    return (totals / totals.sum(axis=1, keepdims=True))[problem.task[problem.test]]


def forest(problem: Problem, n_jobs: int | None, seed: int | None) -> np.ndarray:
    return _pooled(RandomForestClassifier(n_jobs=n_jobs, random_state=seed), problem)


def logistic(problem: Problem, seed: int | None) -> np.ndarray:
    """A quarter of the training rows choose the penalty, and whether each task gets a model of its own."""
    problem = replace(problem, X=StandardScaler().fit(problem.X[problem.train]).transform(problem.X))
    has_own_rows = np.isin(problem.task[problem.test], problem.task[problem.train]).any()
    ways = [_pooled, _by_task] if problem.task.any() and has_own_rows else [_pooled]
    choices = [partial(way, LogisticRegression(C=C, max_iter=300)) for way in ways for C in _PENALTIES]
    aside = np.zeros_like(problem.train)
    aside[np.random.default_rng(seed).permutation(np.flatnonzero(problem.train))[3::4]] = True
    inner = replace(problem, train=problem.train & ~aside, test=aside)

    def brier_score(choice: Any) -> float:
        misses = choice(inner) - np.eye(problem.n_classes)[problem.codes[aside]]
        return problem.weights[aside] @ (misses**2).sum(axis=1)

    return (min(choices, key=brier_score) if aside.any() else choices[0])(problem)


def _chances(model: Any, problem: Problem, X: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    classes, weights = np.unique(problem.codes[train]), problem.weights[train]
    chances = np.zeros((np.count_nonzero(test), problem.n_classes))
    if len(classes) == 1 or not test.any():
        chances[:, classes] = 1
        return chances
    model.fit(X[train], problem.codes[train], weights / weights.mean() if np.ptp(weights) else None)
    chances[:, classes] = model.predict_proba(X[test])
    return chances


def _pooled(model: Any, problem: Problem) -> np.ndarray:
    """One model, which sees the task as columns of 0 and 1."""
    sizes = np.bincount(problem.task[problem.train])
    shown = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_TASK_COLUMNS)]
    X = np.hstack([problem.X, problem.task[:, None] == shown]) if len(shown) > 1 else problem.X
    return _chances(model, problem, X, problem.train, problem.test)


def _by_task(model: Any, problem: Problem) -> np.ndarray:
    chances = majority(problem)
    for task in np.unique(problem.task[problem.train]):
        own = problem.task == task
        chances[own[problem.test]] = _chances(
            model, problem, problem.X, own & problem.train, own & problem.test
        )
    return chances
