"""The ordinary classifiers that a user would try instead of ours.

Each function takes a `LabelSplit`, and returns the test rows' probabilities, of shape (n_test, n_classes).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler


@dataclass(frozen=True)
class LabelSplit:
    """One label column in one split. Every array has an entry for each row of the table."""

    X: np.ndarray
    classes: np.ndarray  # the sorted names of the classes
    y: np.ndarray  # positions in `classes`, or -1 where the row lacks this label
    task: np.ndarray  # as codes from 0
    weights: np.ndarray
    train: np.ndarray  # the masks of the rows to train and to test on, both without those that lack the label
    test: np.ndarray

    def sum_class_weights(self) -> np.ndarray:
        """Return the training weights, of shape (n_tasks, n_classes). A task with none gets those of all."""
        totals = np.zeros((self.task.max() + 1, len(self.classes)))
        np.add.at(totals, (self.task[self.train], self.y[self.train]), self.weights[self.train])
        return np.where(totals.any(axis=1, keepdims=True), totals, totals.sum(axis=0))

    def with_task_columns(self) -> "LabelSplit":
        """Return a copy with the task as one-hot columns: to bound the memory, those of the 200 largest."""
        sizes = np.bincount(self.task[self.train])
        largest = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), 200)]
        flags = self.task[:, None] == largest
        return replace(self, X=np.hstack([self.X, flags])) if len(largest) > 1 else self

    def with_class_weight(self, class_weight: str | dict[Any, float] | None) -> "LabelSplit":
        """Return a copy whose weights include the estimator's `class_weight`, which balances within tasks."""
        if class_weight is None:
            return self
        if isinstance(class_weight, dict):
            factors = np.array([class_weight[name] for name in self.classes.tolist()])[self.y]
        else:
            totals = self.sum_class_weights()
            means = totals.sum(axis=1, keepdims=True) / np.count_nonzero(totals, axis=1, keepdims=True)
            factors = (means / np.where(totals > 0, totals, np.inf))[self.task, self.y]
        return replace(self, weights=self.weights * factors, train=self.train & (factors > 0))


def predict_majority(split: LabelSplit) -> np.ndarray:
    """Return for each test row the shares of the classes in its task."""
    totals = split.sum_class_weights()
    return (totals / totals.sum(axis=1, keepdims=True))[split.task[split.test]]


def predict_logistic(split: LabelSplit, seed: int | None) -> np.ndarray:
    """Fit logistic regression to standardised columns, and return its probabilities.

    A quarter of the training rows choose, by the Brier score, between a strong penalty and the default one,
    and between a model for each task and one for all.
    """
    split = replace(split, X=StandardScaler().fit(split.X[split.train]).transform(split.X))
    tasks_are_known = np.isin(split.task[split.test], split.task[split.train]).any()
    ways = [predict_pooled, _predict_by_task] if split.task.any() and tasks_are_known else [predict_pooled]
    # scikit-learn 1.10 deprecates C in favour of its inverse, alpha.
    has_alpha = "alpha" in LogisticRegression().get_params()
    penalties = [{"alpha": 1 / C} if has_alpha else {"C": C} for C in (0.03, 1.0)]
    candidates = [partial(way, LogisticRegression(max_iter=300, **p)) for way in ways for p in penalties]
    validation = np.zeros_like(split.train)
    validation[np.random.default_rng(seed).permutation(np.flatnonzero(split.train))[3::4]] = True
    inner = replace(split, train=split.train & ~validation, test=validation)

    def brier_score(predict: Callable[[LabelSplit], np.ndarray]) -> float:
        residuals = predict(inner) - np.eye(len(split.classes))[split.y[validation]]
        return split.weights[validation] @ (residuals**2).sum(axis=1)

    best = min(candidates, key=brier_score) if validation.any() else candidates[0]
    return best(split)


def predict_pooled(model: Any, split: LabelSplit) -> np.ndarray:
    """Fit one scikit-learn `model` to all tasks, and return its probabilities."""
    return _fit_and_predict(model, split.with_task_columns())


def _predict_by_task(model: Any, split: LabelSplit) -> np.ndarray:
    """Fit the model to each task in turn. A task without training rows gets the classes' overall shares."""
    proba = predict_majority(split)
    for task in np.unique(split.task[split.train]):
        in_task = split.task == task
        task_split = replace(split, train=split.train & in_task, test=split.test & in_task)
        proba[in_task[split.test]] = _fit_and_predict(model, task_split)
    return proba


def _fit_and_predict(model: Any, split: LabelSplit) -> np.ndarray:
    """Return the model's probabilities, with zeros for the classes that the training rows lack."""
    y, weights = split.y[split.train], split.weights[split.train]
    seen, proba = np.unique(y), np.zeros((np.count_nonzero(split.test), len(split.classes)))
    if len(seen) == 1 or not split.test.any():
        proba[:, seen] = 1
    else:
        model.fit(split.X[split.train], y, weights / weights.mean() if np.ptp(weights) else None)
        proba[:, seen] = model.predict_proba(split.X[split.test])
    return proba
