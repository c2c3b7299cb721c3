"""Handing validation rows, and a classifier to ask about them, to a scikit-learn scorer."""

import inspect
import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer

from .._data.containers import as_table
from .._data.labels import RowsByTask, RowTasks, Vocabulary
from .._data.reading import take_rows
from .._data.sparse_rows import as_dense
from .._tuning.validation import Classify, Exam, Scorer
from .._utils.arrays import Array
from .answers import Reduce, TaskClassifierMixin, decision_values

_COPIED = ("task_column", "unseen_task", "n_features_in_", "feature_names_in_")


class FoldClassifier(TaskClassifierMixin, BaseEstimator):
    """The model of one split's training rows, for one column of y.

    Scorers pass no `task=`, so this one knows the validation rows' tasks itself.
    """

    def _stand_in(
        self, estimator: Any, exam: Exam, X: Array, probabilities: Array, classify: Classify
    ) -> Any:
        self.__dict__.update({name: getattr(estimator, name) for name in _COPIED if hasattr(estimator, name)})
        self.tasks_, self.classes_ = exam.train.tasks, exam.train.classes[exam.column]
        self._exam, self._X, self._probabilities, self._classify = exam, X, probabilities, classify
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any) -> Any:
        raise TypeError("The estimator that a scorer gets is fitted already, and cannot be fitted again.")

    @property
    def _vocabulary(self) -> Vocabulary:
        return self._exam.train

    def _questions(self, X: Array, tasks: RowTasks | None) -> list[RowsByTask]:
        groups = self._exam.groups
        if tasks is not None:
            return super()._questions(X, tasks)
        if len(groups) == 1:
            return [[(groups[0][0], np.arange(len(X)))]]
        if not np.array_equal(X, self._X):
            raise ValueError(
                "The scorer asked about other rows than the X that it was given, and their tasks cannot be "
                "known. Keep the task in a column of X and set task_column, or pass task=."
            )
        return [groups]

    def _class_scores(self, X: Array, groups: RowsByTask, reduce: Reduce) -> Array:
        known = self._exam.groups
        same_tasks = len(groups) == len(known) and all(
            a[0] == b[0] and np.array_equal(a[1], b[1]) for a, b in zip(groups, known, strict=True)
        )
        # One search has answered the usual question for all the rules.
        usual = same_tasks and np.array_equal(X, self._X)
        return reduce(self._probabilities.copy() if usual else self._classify(X, groups))

    def predict_proba(self, X: Any, *, task: Any = None) -> Array:
        (probabilities,) = self._answers(X, task).values()
        return probabilities

    def decision_function(self, X: Any, *, task: Any = None) -> Array:
        return decision_values(self.predict_proba(X, task=task), as_logarithms=True)


def make_scorer(estimator: Any, source: Any, first_row: int) -> Scorer | None:
    """For the estimator's `scoring`. `source` is the X, as given, of the rows from `first_row` on."""
    if estimator.scoring is None:
        return None
    scorer = get_scorer(estimator.scoring)
    plain = estimator.task_column is None and as_table(source) is None

    def score(exam: Exam, X: Array, probabilities: Array, classify: Classify) -> float:
        X = as_dense(X, "Leave scoring at None")
        model = FoldClassifier()._stand_in(estimator, exam, X, probabilities, classify)
        given = X.copy() if plain else take_rows(source, exam.rows - first_row)
        weighted = exam.weights is not None and "sample_weight" in inspect.signature(scorer).parameters
        weights = {"sample_weight": exam.weights} if weighted else {}
        value = scorer(model, given, model.classes_[exam.truth], **weights)
        if math.isnan(value):
            raise ValueError(f"scoring={estimator.scoring!r} gave NaN on the validation rows.")
        return value

    return score
