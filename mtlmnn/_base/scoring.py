"""Handing validation rows, and a classifier to ask about them, to a scikit-learn scorer."""

import inspect
import math
import warnings
from copy import copy
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.metrics import average_precision_score, get_scorer, roc_auc_score

from .._data.columns import encoder_of
from .._data.containers import as_table
from .._data.dataset import Dataset
from .._data.labels import RowsByTask, RowTasks, Vocabulary
from .._data.reading import take_rows
from .._data.sparse_rows import as_dense
from .._rules.calibration import normalise
from .._tuning.folds import PredictProba, Scorer, ValidationSet
from .._utils.arrays import Array
from .classifier_mixin import TaskClassifierMixin, decision_values


class FoldClassifier(TaskClassifierMixin, BaseEstimator):
    """What a scorer gets as its estimator: the model of one split's training rows, for one column of y.

    Scorers pass no `task=`, so this one knows the validation rows' tasks itself.
    """

    @classmethod
    def of(cls, estimator: Any, held: ValidationSet, proba: Array, predict_proba: PredictProba) -> Any:
        """Return one that reads its input as `estimator` does. `proba` is its answer for `held`."""
        model = cls()
        for name in ("task_column", "unseen_task", "n_features_in_", "feature_names_in_", "_encoder"):
            if hasattr(estimator, name):
                setattr(model, name, getattr(estimator, name))
        model.tasks_, model.classes_ = held.train.tasks, held.train.classes[held.column]
        model._held, model._proba, model._predict_proba = held, proba, predict_proba
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any) -> Any:
        """Refuse, since it stands for a fit that has been made."""
        raise TypeError("The estimator that a scorer gets is fitted already, and cannot be fitted again.")

    @property
    def _vocabulary(self) -> Vocabulary:
        return self._held.train

    def _is_validation_set(self, X: Array) -> bool:
        return np.array_equal(X, as_dense(self._held.X))

    def _groups_by_column(self, X: Array, tasks: RowTasks | None) -> list[RowsByTask]:
        groups = self._held.groups
        if tasks is not None:
            return super()._groups_by_column(X, tasks)
        if len(groups) == 1:
            return [[(groups[0][0], np.arange(len(X)))]]
        if not self._is_validation_set(X):
            raise ValueError(
                "The scorer asked about other rows than the X that it was given, and their tasks cannot be "
                "known. Keep the task in a column of X and set task_column, or pass task=."
            )
        return [groups]

    def _class_scores(self, X: Array, groups: RowsByTask) -> Array:
        same_tasks = len(groups) == len(self._held.groups) and all(
            task == known_task and np.array_equal(rows, known_rows)
            for (task, rows), (known_task, known_rows) in zip(groups, self._held.groups, strict=True)
        )
        return (
            self._proba.copy()
            if same_tasks and self._is_validation_set(X)
            else self._predict_proba(X, groups)
        )

    def predict_proba(self, X: Any, *, task: Any = None) -> Array:
        """Return the probabilities, of shape (n_samples, n_classes)."""
        (proba,) = self._answer("_class_scores", X, task).values()
        return proba

    def decision_function(self, X: Any, *, task: Any = None) -> Array:
        """Return the log-probabilities, or for two classes the log-odds of the second."""
        return decision_values(self.predict_proba(X, task=task), as_logarithms=True)


def make_scorer(estimator: Any, data: Dataset, first_row: int = 0) -> Scorer | None:
    """Return the estimator's `scoring` for validation rows from `data`, or None if it has none.

    Among all the rows of the fit, those of `data` are numbered from `first_row` on.
    """
    if estimator.scoring is None:
        return None
    scorer = get_scorer(estimator.scoring)
    is_bare_array = estimator.task_column is None and as_table(data.source) is None
    is_bare_array &= encoder_of(estimator).is_plain
    # What scikit-learn's make_scorer returns takes weights whether or not the function in it does.
    parameters = inspect.signature(function := getattr(scorer, "_score_func", scorer)).parameters
    takes_weights = "sample_weight" in parameters
    takes_proba = getattr(scorer, "_response_method", "predict") != "predict"
    is_routed = get_config()["enable_metadata_routing"] and hasattr(scorer, "get_metadata_routing")
    if is_routed and scorer.get_metadata_routing().score.requests.get("sample_weight") is False:
        takes_weights = False
    elif not takes_weights and data.labels.sample_weights is not None:
        warnings.warn(
            f"The scoring {estimator.scoring!r} does not support sample_weight, so the validation rows are "
            "scored without their weights.",
            stacklevel=3,
        )

    def score(held: ValidationSet, proba: Array, predict_proba: PredictProba) -> float:
        # No probability can be given to a class that the training rows lack.
        is_known = np.isin(held.truth, held.train.codes[held.train.entries_in(held.column)])
        if takes_proba and is_known.any():
            held, proba = held.subset(is_known), proba[is_known]
        model, classes = FoldClassifier.of(estimator, held, proba, predict_proba), np.unique(held.truth)
        X, truth, own_scorer = as_dense(held.X, "Leave scoring at None"), model.classes_[held.truth], scorer
        # The scorer gets a copy, which it may change.
        rows = X.copy() if is_bare_array else take_rows(data.source, held.rows - first_row)
        weights = {"sample_weight": held.weights} if takes_weights and held.weights is not None else {}
        # scikit-learn's scores of probabilities expect every class among the rows, which a rare one is not.
        if function in (roc_auc_score, average_precision_score):
            model.classes_, model._proba = model.classes_[classes], normalise(proba[:, classes] + 1e-300)
        elif takes_proba and "labels" in parameters and len(classes) < proba.shape[1]:
            own_scorer = copy(scorer)
            own_scorer._kwargs = {"labels": model.classes_} | scorer._kwargs
        value = own_scorer(model, rows, truth, **weights)
        if math.isnan(value):
            raise ValueError(f"scoring={estimator.scoring!r} gave NaN on the validation rows.")
        return value

    return score
