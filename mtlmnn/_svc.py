"""The multi-task linear support vector machine of Evgeniou and Pontil."""

from collections.abc import Mapping
from copy import copy
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.svm import LinearSVC
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ._classifier import mean_accuracy
from ._data.labels import Labelled, common_dtype, places_in, union
from ._data.reading import read_labelled, read_rows, require_classes, rows_by_task
from ._fit.weights import read_weights
from ._system.arrays import Array, fill_rows
from ._system.memory import require_memory

# liblinear never returns once its sums of squares overflow.
_LARGEST = 1e30


class MultiTaskSVC(ClassifierMixin, BaseEstimator):
    """A linear SVM in which task t has the weights w0 + wt, with w0 shared by all tasks.

    It minimises gamma0 |w0|² + Σ gamma_t |wt|² + Σ max(0, 1 - y (w0 + wt)·x), where x ends in a constant 1,
    so intercepts are penalised too. X is taken as given: standardise it first. Each class is set against the
    rest, within the tasks that have it. Equal labels in different tasks, or in different columns of a 2-D y,
    share their w0. A task predicts only its own classes.

    Parameters
    ----------
    gamma0 : float
        The penalty on the shared weights, above 0. With inf, the tasks are independent.
    gamma : float or mapping from task to float
        The penalty on a task's own weights, above 0. With inf, the task has only the shared ones.
    task_column : str, int or None
        The name or position of the column of X that holds the task.
    unseen_task : "error" or "shared"
        Refuse a task that was not seen in training, or classify its rows with w0.
    tol, max_iter, random_state
        Those of scikit-learn's `LinearSVC`. Without a `random_state`, fits are still repeatable.

    Attributes
    ----------
    tasks_, classes_, task_classes_
        As in `MultiTaskLMNNClassifier`.
    labels_ : array of shape (n_labels,)
        The labels of all tasks, sorted. It equals `classes_` unless y was 2-D.
    shared_coef_, shared_intercept_ : arrays of shape (n_labels, d) and (n_labels,)
        w0 for each label.
    task_coef_, task_intercept_ : arrays of shape (n_tasks, n_labels, d) and (n_tasks, n_labels)
        wt alone, in the order of `tasks_`.
    n_iter_ : int
        The most iterations that any label took.

    Examples
    --------
    >>> X, y = [[-2.0], [2.0], [-2.0], [2.0]], ["low", "high", "high", "low"]
    >>> model = MultiTaskSVC().fit(X, y, task=["north", "north", "south", "south"])
    >>> model.predict([[3.0], [3.0]], task=["north", "south"]).tolist()
    ['high', 'low']
    """

    __metadata_request__fit: ClassVar = {"task": True}
    __metadata_request__predict: ClassVar = {"task": True}
    __metadata_request__decision_function: ClassVar = {"task": True}
    __metadata_request__score: ClassVar = {"task": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "gamma0": [Real],
        "gamma": [Real, Mapping],
        "task_column": [str, Integral, None],
        "unseen_task": [StrOptions({"error", "shared"})],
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
        unseen_task: str = "error",
        tol: float = 1e-2,
        max_iter: int = 10_000,
        random_state: Any = None,
    ) -> None:
        self.gamma0 = gamma0
        self.gamma = gamma
        self.task_column = task_column
        self.unseen_task = unseen_task
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, *, task: Any = None) -> "MultiTaskSVC":
        """Learn the weights. Tasks come from `task`, from `task_column`, or from the columns of a 2-D y."""
        self._validate_params()
        # Fitting a copy leaves this model as it was if the fit fails.
        fitted = copy(self)
        fitted._learn(read_labelled(fitted, X, y, task, reset=True))
        self.__dict__ = fitted.__dict__
        return self

    def _learn(self, data: Labelled) -> None:
        require_classes(data)
        self.tasks_, self.task_classes_ = data.tasks, data.task_classes()
        self.classes_ = data.classes if data.multi_label else data.classes[0]
        self.labels_ = union(data.classes)
        weights, self.n_iter_ = self._solve(data, self._block_scales())
        self.shared_coef_, self.shared_intercept_ = weights[0, :, :-1].copy(), weights[0, :, -1].copy()
        self.task_coef_, self.task_intercept_ = weights[1:, :, :-1].copy(), weights[1:, :, -1].copy()

    def _block_scales(self) -> Array:
        """1 / sqrt(gamma) for the shared block, then for each task's."""
        weights = read_weights(self.gamma0, self.gamma, None, self.tasks_.tolist(), {})
        gammas = np.array([weights.shared, *weights.tasks.values()])
        if gammas.min() == 0:
            raise ValueError("gamma0 and gamma must be above 0 for MultiTaskSVC.")
        if np.isinf(gammas[0]) and np.isinf(gammas[1:]).any():
            raise ValueError("gamma0 and a task's gamma cannot both be inf: that task would have no weights.")
        return gammas**-0.5

    def _solve(self, data: Labelled, scales: Array) -> tuple[Array, int]:
        """The weights by block, label and column, and the iterations taken."""
        members = data.rows_by_task()
        n_labels, width = len(self.labels_), data.X.shape[1] + 1
        needed = 100.0 * sum(map(len, members)) * width + 16.0 * len(scales) * n_labels * width
        require_memory(needed, "MultiTaskSVC", "Use fewer rows, columns or classes")
        features = _joint_features([data.X[rows] for rows in members], scales)
        task_of_row = np.repeat(np.arange(len(members)), [len(rows) for rows in members])
        places = [places_in(self.labels_, classes) for classes in data.classes]
        labels = np.concatenate(
            [places[data.column(t)][data.labels[rows, data.column(t)]] for t, rows in enumerate(members)]
        )
        seed = 0 if self.random_state is None else self.random_state
        svm = LinearSVC(C=0.5, loss="hinge", dual=True, fit_intercept=False)
        svm.set_params(tol=self.tol, max_iter=self.max_iter, random_state=seed)
        weights, n_iter = np.zeros((len(scales), n_labels, width)), 0
        binary = n_labels == 2
        for label in range(binary, n_labels):
            positive = labels == label
            rows = np.isin(task_of_row, task_of_row[positive])
            # A label that is alone in its tasks still needs a w0 that can lose, for unseen tasks.
            if binary or rows.all() or positive[rows].all():
                svm.fit(features, positive)
            else:
                svm.fit(features[rows], positive[rows])
            weights[:, label] = svm.coef_.reshape(len(scales), width) * scales[:, None]
            n_iter = max(n_iter, int(svm.n_iter_))
        if binary:
            weights[:, 0] = -weights[:, 1]
        return weights, n_iter

    def _scores(self, X: Array, number: int | None, classes: Array) -> Array:
        coef, intercept = self.shared_coef_, self.shared_intercept_
        if number is not None:
            coef, intercept = coef + self.task_coef_[number], intercept + self.task_intercept_[number]
        places = places_in(self.labels_, classes)[:-1]
        scores = X @ coef[places].T + intercept[places]
        if number is not None:
            own = self.task_classes_[self.tasks_.tolist()[number]]
            scores[:, places_in(own, classes)[:-1] < 0] = -np.inf
        return scores

    def _answers(self, X: Any, task: Any) -> list[tuple[Array, Array]]:
        """For each column of the answer: its classes, and each row's score for each of them."""
        check_is_fitted(self)
        X, tasks = read_rows(self, X, task, reset=False)
        if not isinstance(self.classes_, list):
            groups = rows_by_task(self.tasks_, tasks, len(X), self.unseen_task)
            parts = [(rows, self._scores(X[rows], number, self.classes_)) for number, rows in groups]
            return [(self.classes_, fill_rows(len(X), parts))]
        wanted = list(enumerate(self.classes_))
        if tasks is not None:
            (number, _), *others = rows_by_task(self.tasks_, tasks, len(X), self.unseen_task)
            if others or number is None:
                raise ValueError("For a model of a 2-D y, task picks one column of y for all rows.")
            wanted = [wanted[number]]
        return [(classes, self._scores(X, number, classes)) for number, classes in wanted]

    # For a 2-D y, scikit-learn's form of these scores needs one array of classes for all columns.
    @available_if(lambda self: not isinstance(getattr(self, "classes_", None), list))
    def decision_function(self, X: Any, *, task: Any = None) -> Array:
        """Each class's score in the order of `classes_`, and -inf for a class that the task lacks.

        With two classes, the second one's score alone. A model of a 2-D y does not have this method.
        """
        ((classes, scores),) = self._answers(X, task)
        return np.where(np.isneginf(scores[:, 0]), np.inf, scores[:, 1]) if len(classes) == 2 else scores

    def _predicted_columns(self, X: Any, task: Any) -> list[Array]:
        return [classes[scores.argmax(axis=1)] for classes, scores in self._answers(X, task)]

    def predict(self, X: Any, *, task: Any = None) -> Array:
        """Each row's class. `task` is one for each row or one for all. After a 2-D y, n x T classes."""
        columns = self._predicted_columns(X, task)
        return columns[0] if len(columns) == 1 else np.stack(columns, axis=1, dtype=common_dtype(columns))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> float:
        """Accuracy. For a 2-D y, its mean over the tasks, leaving out missing labels."""
        return mean_accuracy(self._predicted_columns(X, task), y, sample_weight)


def _joint_features(task_rows: list[Array], scales: Array) -> sparse.csr_matrix:
    """Task t's row x as [s0 x, 0, ..., st x, ..., 0], on which one plain SVM solves the whole problem."""
    blocks = [sparse.csr_matrix(np.column_stack([X, np.ones(len(X))])) for X in task_rows]
    own = sparse.block_diag([scale * block for scale, block in zip(scales[1:], blocks, strict=True)])
    features = sparse.hstack([scales[0] * sparse.vstack(blocks), own], format="csr")
    features.eliminate_zeros()
    if np.abs(features.data).max() > _LARGEST:
        raise ValueError(
            f"X over the root of gamma0 or gamma passes {_LARGEST:g}. Standardise X, or raise them."
        )
    return features
