"""From each task's class scores to predictions and an accuracy, for a 1-D and a 2-D y."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin

from .._dask.placement import call_on_rows
from .._data.containers import as_table
from .._data.labels import RowsByTask, RowTasks, Vocabulary
from .._data.reading import encode_labels, label_columns, read_rows, unseen_task_of
from .._data.values import ByName, names_of, places_in, require_like_labels, unify_dtypes
from .._utils.arrays import Array
from .base import snapshot
from .docstrings import documented


def label_attributes(labels: Vocabulary, task_classes: list[Array]) -> dict[str, Any]:
    """Return the fitted attributes that name the tasks and the classes."""
    return {
        "tasks_": labels.tasks,
        "classes_": labels.classes if labels.multi_label else labels.classes[0],
        "task_classes_": ByName(labels.tasks, task_classes),
    }


def decision_values(proba: Array, as_logarithms: bool) -> Array:
    """Return probabilities in the form of `decision_function`, finite even for a class that is ruled out.

    The shape is (n_samples, n_classes), or for two classes (n_samples,): the second's less the first's.
    """
    values = np.log(np.maximum(proba, 1e-300)) if as_logarithms else proba
    return values[:, 1] - values[:, 0] if values.shape[1] == 2 else values


class TaskClassifierMixin(ClassifierMixin):
    """`predict` and `score` for a classifier of several tasks, which implements `_class_scores`."""

    _takes_sparse_rows: ClassVar = False

    __metadata_request__predict: ClassVar = {"task": True}
    __metadata_request__score: ClassVar = {"task": True}

    @property
    def _vocabulary(self) -> Vocabulary:
        """The names of the fitted tasks and classes."""
        return self._model.labels

    def _class_scores(self, X: Array, groups: RowsByTask) -> Array:
        """Return scores of shape (n_rows, n_classes), for rows whose tasks are all of one column of y."""
        raise NotImplementedError

    def _best_classes(self, X: Array, groups: RowsByTask) -> Array:
        """Return the code of each row's highest score, of shape (n_rows,)."""
        return self._class_scores(X, groups).argmax(axis=1)

    def _as_known(self, X: Array, groups: RowsByTask) -> Array:
        """Return the encoded rows as their tasks know them."""
        return X

    def _groups_by_column(self, X: Array, tasks: RowTasks | None) -> list[RowsByTask]:
        """Return the rows by task, for each column of y that is asked about."""
        labels = self._vocabulary
        if labels.multi_label and tasks is None:
            return [[(task, np.arange(len(X)))] for task in range(len(labels.tasks))]
        groups = labels.groups(tasks, len(X), unseen_task_of(self))
        if labels.multi_label and (len(groups) > 1 or groups[0][0] is None):
            raise ValueError(
                f"For a model of a 2-D y, task picks one column of y for all rows, from {labels.listing()}."
            )
        return [groups]

    def _answer(self, name: str, X: Any, task: Any, **options: Any) -> dict[int, Any]:
        """Return what the method of this name gives for the rows of any X, by the number of the column of y.

        The method takes a matrix, its rows by task, and the `options`. It goes by name so that Dask can send
        the call to the workers that hold X.
        """
        return call_on_rows(snapshot(self), "_answer_here", {"X": X, "task": task}, name=name, **options)[0]

    def _answer_here(self, X: Any, task: Any, name: str, **options: Any) -> dict[int, Any]:
        """Do the work of `_answer` for rows that are in this process."""
        X, tasks = read_rows(self, X, task, reset=False, keep_sparse=self._takes_sparse_rows)
        answer, column = getattr(self, name), self._vocabulary.column
        return {
            column(groups[0][0]): answer(self._as_known(X, groups), groups, **options)
            for groups in self._groups_by_column(X, tasks)
        }

    @documented
    def predict(self, X: Any, *, task: Any = None) -> Array:
        """Give each row's class.

        Returns
        -------
        array of shape (n_samples,)
            After a 2-D y and without `task`, a column for each task.
        """
        estimator = snapshot(self)
        codes = estimator._answer("_best_classes", X, task)
        classes = [estimator._vocabulary.classes[column] for column in codes]
        if len(codes) == 1:
            return classes[0][codes.popitem()[1]]
        return np.stack(list(map(np.take, unify_dtypes(classes), codes.values())), axis=1)

    @documented
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> float:
        """Measure the accuracy. Labels of another type than the model's, such as "1" for 1, are refused.

        Returns
        -------
        float
            For a 2-D y, the mean over its columns, without missing labels. Columns are matched by name, or by
            position if this y or the fitted one has no names.
        """
        estimator, beside = snapshot(self), {"y": y, "sample_weight": sample_weight}
        predicted, beside = call_on_rows(
            estimator, "_answer_here", {"X": X, "task": task}, beside, name="_best_classes"
        )
        y, sample_weight, labels = beside["y"], beside["sample_weight"], estimator._vocabulary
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
    """Return the task of each column of y. Position decides only if these, or the model's, have no names."""
    places, positions = places_in(labels.tasks, names), list(range(len(names)))
    if (places >= 0).all():
        return places.tolist()
    if positions in (names.tolist(), labels.tasks.tolist()):
        return positions
    unknown = names_of(names)[places.argmin()]
    raise ValueError(f"y has the column {unknown!r}, but the model's tasks are {labels.listing()}.")
