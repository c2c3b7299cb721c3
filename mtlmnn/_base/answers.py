"""From each task's class scores to predictions and an accuracy, for a 1-D and a 2-D y."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from .._dask.prediction import answered
from .._data.containers import as_table
from .._data.labels import RowsByTask, RowTasks, Vocabulary
from .._data.reading import encode_labels, label_columns, read_rows
from .._data.values import ByName, names_of, of_one_type, places_in, require_like_labels
from .._rules.rule import best_codes
from .._utils.arrays import Array
from .docstrings import documented

Reduce = Callable[[Array], Array]


def name_attributes(labels: Vocabulary, task_classes: list[Array]) -> dict[str, Any]:
    return {
        "tasks_": labels.tasks,
        "classes_": labels.classes if labels.multi_label else labels.classes[0],
        "task_classes_": ByName(labels.tasks, task_classes),
    }


def decision_values(probabilities: Array, as_logarithms: bool) -> Array:
    """Finite even for a class that is ruled out."""
    values = np.log(np.maximum(probabilities, 1e-300)) if as_logarithms else probabilities
    return values[:, 1] - values[:, 0] if values.shape[1] == 2 else values


class TaskClassifierMixin(ClassifierMixin):
    _takes_sparse_rows: ClassVar = False

    __metadata_request__predict: ClassVar = {"task": True}
    __metadata_request__score: ClassVar = {"task": True}

    @property
    def _vocabulary(self) -> Vocabulary:
        return self._model.labels

    def _class_scores(self, X: Array, groups: RowsByTask, reduce: Reduce) -> Array:
        """`reduce` of each row's score for each class. All these tasks are of one column of y."""
        raise NotImplementedError

    def _questions(self, X: Array, tasks: RowTasks | None) -> list[RowsByTask]:
        """The rows by task, for each column of the answer."""
        labels = self._vocabulary
        if labels.multi_label and tasks is None:
            return [[(task, np.arange(len(X)))] for task in range(len(labels.tasks))]
        groups = labels.groups(tasks, len(X), self.unseen_task)
        if labels.multi_label and (len(groups) > 1 or groups[0][0] is None):
            raise ValueError(
                f"For a model of a 2-D y, task picks one column of y for all rows, from {labels.listing()}."
            )
        return [groups]

    def _answers(self, X: Any, task: Any, reduce: Reduce = np.asarray) -> dict[int, Array]:
        """`reduce` of the class scores, by the number of the column of y."""
        check_is_fitted(self)
        return answered(self, "_answers_here", {"X": X, "task": task}, reduce=reduce)[0]

    def _answers_here(self, X: Any, task: Any, reduce: Reduce) -> dict[int, Array]:
        rows, tasks = read_rows(self, X, task, reset=False, keep_sparse=self._takes_sparse_rows)
        column = self._vocabulary.column
        return {
            column(own[0][0]): self._class_scores(rows, own, reduce) for own in self._questions(rows, tasks)
        }

    @documented
    def predict(self, X: Any, *, task: Any = None) -> Array:
        """Give each row's class.

        Returns
        -------
        array of shape (n_samples,)
            After a 2-D y and without `task`, a column for each task.
        """
        codes = self._answers(X, task, best_codes)
        classes = [self._vocabulary.classes[column] for column in codes]
        if len(codes) == 1:
            return classes[0][codes.popitem()[1]]
        return np.stack(list(map(np.take, of_one_type(classes), codes.values())), axis=1)

    @documented
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> float:
        """Measure the accuracy. Labels of another type than the model's, such as "1" for 1, are refused.

        Returns
        -------
        float
            For a 2-D y, the mean over its columns, without missing labels. Columns are matched by name, or by
            position if this y or the fitted one has no names.
        """
        check_is_fitted(self)
        beside = {"y": y, "sample_weight": sample_weight}
        predicted, beside = answered(self, "_answers_here", {"X": X, "task": task}, beside, reduce=best_codes)
        y, sample_weight, labels = beside["y"], beside["sample_weight"], self._vocabulary
        n = len(next(iter(predicted.values())))
        given, names = label_columns(y, n)
        if len(given) != len(predicted):
            raise ValueError(f"y has {len(given)} columns, but the model predicts {len(predicted)}.")
        weights = np.ones(n) if sample_weight is None else np.asarray(sample_weight, float)
        if weights.shape != (n,):
            raise ValueError(f"sample_weight must have one number for each of the {n} rows.")
        columns = list(predicted)
        if len(given) > 1 and as_table(y) is not None:
            columns = _columns_by_name(labels, names)
        scores = []
        for values, column in zip(given, columns, strict=True):
            classes, truth = encode_labels(values, gaps_allowed=len(given) > 1)
            require_like_labels(classes, labels.classes[column], "y")
            if len(classes):
                right = places_in(classes, labels.classes[column])[predicted[column]] == truth
                scores.append(np.average(right, weights=weights * (truth >= 0)))
        if not scores:
            raise ValueError("y has no labels to score against.")
        return float(np.mean(scores))


def _columns_by_name(labels: Vocabulary, names: Array) -> list[int]:
    """The task of each column of y. Position decides only if these, or the model's, have no names."""
    places, positions = places_in(labels.tasks, names), list(range(len(names)))
    if (places >= 0).all():
        return places.tolist()
    if positions in (names.tolist(), labels.tasks.tolist()):
        return positions
    unknown = names_of(names)[places.argmin()]
    raise ValueError(f"y has the column {unknown!r}, but the model's tasks are {labels.listing()}.")
