"""The multi-task linear support vector machine of Evgeniou and Pontil."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if

from ._base.base import Estimator, snapshot
from ._base.classifier_mixin import TaskClassifierMixin, label_attributes
from ._base.docstrings import documented
from ._dask.collections import compute_together
from ._data.columns import encoder_of
from ._data.labels import RowsByTask
from ._data.reading import read_dataset
from ._fit.config import read_penalties
from ._fit.svm import fit_svm
from ._model.linear import LinearModel
from ._utils.arrays import Array, fill_rows


@documented
class MultiTaskSVC(TaskClassifierMixin, Estimator):
    """A linear support vector machine in which task t has the weights w0 + wt, with w0 shared by all tasks.

    It minimises gamma0 |w0|² + Σ gamma_t |wt|² + Σ max(0, 1 - y (w0 + wt)·x), where x ends in a constant 1,
    so intercepts are penalised too. Numbers are not scaled: standardise them. Each class is set against the
    rest, within the tasks that have it. Equal labels in different tasks, or in different columns of a 2-D y,
    share their w0. A task predicts only its own classes. Unlike the metric learners, it proves no gap.

    Parameters
    ----------
    gamma0 : float
        The penalty on the shared weights, above 0. With `inf`, the tasks are independent.
    gamma : float, or mapping from task to float
        The penalty on a task's own weights, above 0. With `inf`, the task has only the shared ones.
    tol : float
        The tolerance of scikit-learn's `LinearSVC`, which does the solving.
    max_iter : int
        The most iterations of `LinearSVC`.

    Attributes
    ----------
    tasks_, classes_, task_classes_
    labels_ : array of shape (n_labels,)
        The labels of all tasks, sorted. It equals `classes_` unless y was 2-D.
    shared_coef_ : array of shape (n_labels, n_features)
        w0 for each label.
    shared_intercept_ : array of shape (n_labels,)
        Its intercepts.
    task_coef_ : array of shape (n_tasks, n_labels, n_features)
        wt alone, in the order of `tasks_`.
    task_intercept_ : array of shape (n_tasks, n_labels)
        Its intercepts.
    n_iter_ : int
        The most iterations that any label took.
    n_features_in_, feature_names_in_, encoded_features_

    Examples
    --------
    >>> X, y = [[-2.0], [2.0], [-2.0], [2.0]], ["low", "high", "high", "low"]
    >>> model = MultiTaskSVC().fit(X, y, task=["north", "north", "south", "south"])
    >>> model.predict([[3.0], [3.0]], task=["north", "south"]).tolist()
    ['high', 'low']
    """

    _model_type = LinearModel
    _model: LinearModel

    __metadata_request__fit: ClassVar = {"task": True}
    __metadata_request__decision_function: ClassVar = {"task": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "gamma0": [Real],
        "gamma": [Real, Mapping],
        "task_column": [str, Integral, None],
        "categorical_features": [StrOptions({"from_dtype"}), "array-like", None],
        "unseen_task": [StrOptions({"auto", "error", "shared"})],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, 2**31 - 1, closed="both")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        gamma0: float = 1.0,
        gamma: float | Mapping[Any, float] = 1.0,
        task_column: str | int | None = None,
        categorical_features: str | Sequence[str | int] | None = "from_dtype",
        unseen_task: str = "auto",
        tol: float = 1e-2,
        max_iter: int = 10_000,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = True
        return tags

    @documented
    def fit(self, X: Any, y: Any, *, task: Any = None) -> "MultiTaskSVC":
        """Learn the weights.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        with self._fitting():
            data = read_dataset(self, **compute_together({"X": X, "y": y, "task": task}), reset=True)
            data.require_classes()
            penalties = read_penalties(self.gamma0, self.gamma, None, data.labels, {})
            seed = 0 if self.random_state is None else self.random_state
            self._adopt(fit_svm(data, penalties, self.tol, self.max_iter, seed))
        return self

    def _attributes(self, model: LinearModel) -> dict[str, Any]:
        shown = ("shared_coef", "shared_intercept", "task_coef", "task_intercept", "n_iter")
        return {
            **label_attributes(model.labels, model.task_classes),
            "labels_": model.all_classes,
            **{f"{name}_": getattr(model, name) for name in shown},
        }

    @property
    def encoded_features_(self) -> Array:
        return np.array(encoder_of(snapshot(self)).encoded_names, object)

    def _class_scores(self, X: Array, groups: RowsByTask) -> Array:
        return fill_rows(len(X), [(rows, self._model.scores(X[rows], task)) for task, rows in groups])

    # For a 2-D y, scikit-learn's form of these scores needs one array of classes for all columns.
    @available_if(lambda self: not isinstance(getattr(self, "classes_", None), list))
    @documented
    def decision_function(self, X: Any, *, task: Any = None) -> Array:
        """Give each class's score. A model of a 2-D y lacks this method.

        A class that the task lacks scores at most -1, and less than the task's own. A task's only class
        scores at least 1.

        Returns
        -------
        array of shape (n_samples, n_classes)
            In the order of `classes_`. With two classes, the second one's alone.
        """
        (scores,) = self._answer("_class_scores", X, task).values()
        return scores[:, 1] if scores.shape[1] == 2 else scores
