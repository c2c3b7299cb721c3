"""Fit each of the compared methods on one split, and grade its answers for the test rows."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

from ..._classifier import MultiTaskLMNNClassifier
from ..._lmnn import LMNN
from ..tables.training import TrainingTable
from .baselines import LabelSplit, predict_logistic, predict_majority, predict_pooled

# The user's settings that also apply to the single-task LMNNs, and to the rule that decides under them.
_SOLVER_SETTINGS = "n_neighbors retarget tol max_iter n_components max_anchors max_memory n_jobs"
_RULE_SETTINGS = (
    "n_neighbors push_weight n_voters decision bandwidth ridge calibration blend temperature n_jobs"
)


class SplitRunner:
    """Runs the methods on one split of a table.

    Parameters
    ----------
    table : TrainingTable
        Our multi-task models get its X as it is. The others get it encoded as the training rows decide.
    test : ndarray of bool, shape (n_rows,)
        The rows to test on.
    estimator : estimator
        That of the method "mt_lmnn" or "regressor". The other methods follow its settings where they can.
    gaps : dict of lists
        By method. Each fit appends the optimality gap that it proved.

    Attributes
    ----------
    labels : list of LabelSplit
        One for each label column.
    """

    def __init__(self, table: TrainingTable, test: np.ndarray, estimator: Any, gaps: dict[str, Any]) -> None:
        self.table, self.test, self.estimator = table, test, estimator
        self.scale = getattr(estimator, "scale", None)
        self.X, self.gaps, n_rows = table.encode(~test), gaps, len(test)
        self.task = np.zeros(n_rows, int) if table.task is None else pd.factorize(table.task, sort=True)[0]
        weights = np.ones(n_rows) if table.weights is None else table.weights
        self.labels = []
        for column in table.classes.reshape(n_rows, -1).T:
            y, classes = pd.factorize(column, sort=True)
            train, tested = (y >= 0) & ~test, (y >= 0) & test
            self.labels.append(LabelSplit(self.X, classes, y, self.task, weights, train, tested))

    def grade(self, method: str, tuned: Any) -> tuple[np.ndarray, Any]:
        """Fit a method, and return two vectors with an entry for each label's test rows in turn.

        The first says whether the answer was wrong. The second is the probability of the second class, or NaN
        unless the label has two. `tuned` is the estimator of the method "tuned". Ask for "mt_lmnn" first, so
        that the other methods can use the units that it chose for the columns.
        """
        if method in ("mt_lmnn", "tuned"):
            probas = self._predict_jointly(method, clone(self.estimator if method == "mt_lmnn" else tuned))
        else:
            with warnings.catch_warnings():
                # Advice on the table comes from the fits above. These would repeat it for every task.
                warnings.simplefilter("ignore", UserWarning)
                probas = [self._predict_label(method, label) for label in self.labels]
        truth = np.concatenate([label.y[label.test] for label in self.labels])
        answers = np.concatenate([proba.argmax(axis=1) for proba in probas])
        of_second = [p[:, 1] if p.shape[1] == 2 else np.full(len(p), np.nan) for p in probas]
        return answers != truth, np.concatenate(of_second)

    def _fit(self, model: Any, **keywords: Any) -> Any:
        """Fit one of our multi-task estimators to the training rows, with their tasks and weights."""
        table, train = self.table, ~self.test
        task, weights = (None if values is None else values[train] for values in (table.task, table.weights))
        return model.fit(table.X[train], table.named_y[train], task=task, sample_weight=weights, **keywords)

    def _fit_jointly(self, model: Any) -> tuple[Any, np.ndarray | None]:
        """Fit one model to all tasks, as `mtlmnn fit` would. Return it with the test rows' tasks."""
        table, test, train = self.table, self.test, ~self.test
        if not np.isin(self.task[test], self.task[train]).all():
            model.set_params(unseen_task="shared")
        # A search, or early stopping, must keep the groups together too.
        has_groups = table.groups is not None and np.ptp(table.groups[train]) > 0
        groups = {"groups": np.asarray(table.groups)[train]} if has_groups else {}
        return self._fit(model, **groups), None if table.task is None else table.task[test]

    def _predict_jointly(self, method: str, model: Any) -> list[np.ndarray]:
        """Return the probabilities of one model of all tasks, as (n_test, n_classes) for each label."""
        (model, tasks), test = self._fit_jointly(model), self.test
        self.gaps[method].append(float(model.dual_gap_))
        if method == "mt_lmnn":
            self.scale = getattr(model, "best_params_", {}).get("scale", self.scale)
        probas = model.predict_proba(self.table.X[test], task=tasks)
        probas, seen = ([probas], [model.classes_]) if len(self.labels) == 1 else (probas, model.classes_)
        return [
            _widen(proba[label.test[test]], pd.Index(label.classes.tolist()).get_indexer(classes), label)
            for label, proba, classes in zip(self.labels, probas, seen, strict=True)
        ]

    def _predict_label(self, method: str, label: LabelSplit) -> np.ndarray:
        """Fit a method that knows one label at a time. Returns probabilities: (n_test, n_classes)."""
        if method == "majority" or not label.test.any():
            return predict_majority(label)
        if method not in ("logistic", "forest"):
            return self._predict_by_neighbors(method, label)
        label, seed = label.with_class_weight(self.estimator.class_weight), self.estimator.random_state
        if method == "forest":
            forest = RandomForestClassifier(n_jobs=self.estimator.n_jobs, random_state=seed)
            return predict_pooled(forest, label)
        return predict_logistic(replace(label, X=self._euclidean.transform_columns(self.table.X)), seed)

    @cached_property
    def _euclidean(self) -> Any:
        """A fitted classifier that has learned nothing. Its map gives the units that mt-LMNN starts from."""
        model = _make_euclidean(self.scale).set_params(n_jobs=self.estimator.n_jobs, unseen_task="shared")
        return self._fit(model.set_params(categorical_features=self.table.categorical))

    def _predict_by_neighbors(self, method: str, label: LabelSplit) -> np.ndarray:
        """Answer each task by the classifier's rule, under the Euclidean, per-task or union metric."""
        classifier, X, y = self.estimator, self.X, label.y

        def fit(model: Any, settings: str, rows: np.ndarray, features: np.ndarray, **tasks: Any) -> Any:
            """Fit a model to the masked `rows`, with the user's weights and named `settings`."""
            if isinstance(class_weight := classifier.class_weight, dict):
                class_weight = {code: class_weight[label.classes[code]] for code in np.unique(y[rows])}
            model.set_params(class_weight=class_weight, **_get_changed_settings(classifier, settings))
            weights = None if self.table.weights is None else self.table.weights[rows]
            return model.fit(features, y[rows], sample_weight=weights, **tasks)

        def learn_map(rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
            """Return the function that maps any masked rows by this method's metric, learned from these."""
            if method == "euclidean" or np.ptp(y[rows]) == 0:
                unlearned = self._euclidean
                return lambda mask: unlearned.transform(self.table.X[mask], task=unlearned.tasks_[0])
            model = LMNN(regularization=1 / (1 + classifier.push_weight), scale=self.scale)
            self.gaps[method].append(float(fit(model, _SOLVER_SETTINGS, rows, X[rows]).dual_gap_))
            return lambda mask: model.transform(X[mask])

        def answer(
            transform: Callable[[np.ndarray], np.ndarray], known: np.ndarray, asked: np.ndarray
        ) -> np.ndarray:
            voter = _make_euclidean(None).set_params(reference=classifier.reference, unseen_task="shared")
            fit(voter, _RULE_SETTINGS, known, transform(known), task=self.task[known])
            return _widen(voter.predict_proba(transform(asked), task=self.task[asked]), voter.classes_, label)

        if method != "per_task" and np.ptp(y[label.train]) > 0:
            return answer(learn_map(label.train), label.train, label.test)
        proba = predict_majority(label)  # this stays for a task whose training rows have one class
        for task in np.unique(self.task[label.test]):
            test, train = (self.task == task) & label.test, (self.task == task) & label.train
            train = train if train.any() else label.train
            reference = label.train if classifier.reference == "pooled" else train
            if np.ptp(y[reference]) > 0:
                proba[test[label.test]] = answer(learn_map(train), reference, test)
        return proba


def _widen(proba: np.ndarray, codes: np.ndarray, label: LabelSplit) -> np.ndarray:
    """Return probabilities for all of the label's classes, given those for the classes with these `codes`."""
    widened = np.zeros((len(proba), len(label.classes)))
    widened[:, codes] = proba
    return widened


def _make_euclidean(scale: str | None) -> MultiTaskLMNNClassifier:
    """Return a classifier whose penalties are infinite, so that it only scales the columns."""
    return MultiTaskLMNNClassifier(gamma0=np.inf, gamma=np.inf, scale=scale, retarget=0)


def _get_changed_settings(classifier: Any, names: str) -> dict[str, Any]:
    """Return those of the named settings that the user changed from the classifier's defaults."""
    given, defaults = classifier.get_params(), type(classifier)().get_params()
    return {name: given[name] for name in names.split() if given.get(name) != defaults.get(name)}
