"""The multi-task nearest-neighbour classifier."""

from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from ._data.labels import Labelled, common_dtype, encode, join, places_in
from ._data.reading import encode_tasks, label_columns, read_rows
from ._estimator.metric_learner import MAX_ANCHORS, MAX_MEMORY, TOL
from ._fit.placement import computed
from ._learner import GAMMA, GAMMA0, MultiTaskLMNN
from ._model.reference import Reference, Rule
from ._neighbors import check_neighbour_count
from ._system.archive import StrPath
from ._system.arrays import Array, fill_rows
from ._system.runtime import thread_count

DECISIONS = ("vote", "distance", "energy")
# Queries are classified in slabs of about this many numbers.
_SLAB_ENTRIES = 1 << 22


class MultiTaskLMNNClassifier(ClassifierMixin, MultiTaskLMNN):
    """Classify by nearest neighbours under each task's learned metric.

    It takes the parameters of `MultiTaskLMNN`, and these. docs/reference.md describes them all.

    Parameters
    ----------
    decision : "vote", "distance" or "energy"
        A plain vote, a vote weighted by inverse distance, or the class that adds least to the loss.
        A tied vote goes to the class of the nearest tied neighbour.
    n_voters : int or None
        Neighbours that vote; `n_neighbors` if None.
    reference : "own" or "pooled"
        Search the task's own rows, or all tasks' rows. Pooling says that equal labels mean the same class.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MultiTaskLMNNClassifier().fit(X, y, task=["north", "south"] * 75)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2]], task="south")
    array([0])
    """

    __metadata_request__predict: ClassVar = {"task": True}
    __metadata_request__predict_proba: ClassVar = {"task": True}
    __metadata_request__score: ClassVar = {"task": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MultiTaskLMNN._parameter_constraints,
        "decision": [StrOptions(set(DECISIONS))],
        "n_voters": [Interval(Integral, 1, None, closed="left"), None],
        "reference": [StrOptions({"own", "pooled"})],
    }

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        gamma0: float = GAMMA0,
        gamma: float | Mapping[Any, float] = GAMMA,
        push_weight: float = 1.0,
        scale: str | None = "auto",
        retarget: int = 1,
        tol: float = TOL,
        max_iter: int = 100,
        task_column: str | int | None = None,
        task_groups: Mapping[Any, Any] | None = None,
        decision: str = "vote",
        n_voters: int | None = None,
        reference: str = "own",
        unseen_task: str = "error",
        n_components: int | None = None,
        max_anchors: int | None = MAX_ANCHORS,
        max_memory: int = MAX_MEMORY,
        early_stopping: bool = False,
        validation_fraction: float = 0.2,
        scoring: Any = None,
        warm_start: bool = False,
        checkpoint: StrPath | None = None,
        client: Any = None,
        n_jobs: int | None = -1,
        verbose: int = 0,
        callback: Callable[[dict[str, Any]], Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def _rule(self) -> Rule:
        # These may be set after the fit, which is when parameters are otherwise checked.
        counted = self.n_voters is None or (isinstance(self.n_voters, Integral) and int(self.n_voters) >= 1)
        if self.decision not in DECISIONS or not counted:
            self._validate_params()
        return Rule(self.decision, self.n_voters or self.n_neighbors, self.n_neighbors, self.push_weight)

    def _pooled(self, data: Labelled) -> bool:
        if self.reference not in ("own", "pooled"):
            self._validate_params()
        if self.reference == "pooled" and data.multi_label:
            raise ValueError(
                "reference='pooled' has no meaning for a 2-D y, whose columns label the same rows."
            )
        return self.reference == "pooled"

    def _needs_rows(self) -> bool:
        return True  # they are what it predicts from

    def _data(self) -> Labelled:
        if len(parts := self._parts) > 1:
            parts[:] = [join(parts)]
        return parts[0]

    def _reference(self, number: int | None, threads: int) -> Reference:
        data, name = self._data(), self._name(number)
        if data.multi_label and number is None:
            raise ValueError("A model of a 2-D y has no reference rows for an unseen task.")
        own = None if self._pooled(data) else number
        if own is not None and len(self.task_classes_[name]) == 0:
            raise ValueError(f"Task {name!r} has no labelled rows yet.")
        return self._cached(
            ("rows", name, own), lambda: Reference(data, own, self._linear_map(name), threads)
        )

    def _classify(self, X: Array, number: int | None, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Slabs of rows with their class probabilities."""
        threads, rule = thread_count(self.n_jobs), self._rule()
        reference = self._reference(number, threads)
        data = self._data()
        width = max(
            X.shape[1], len(data.classes[data.column(number)]), min(rule.n_voters, len(reference.rows))
        )
        size = max(1, _SLAB_ENTRIES // width)
        for slab in (rows[begin : begin + size] for begin in range(0, len(rows), size)):
            yield slab, reference.classify(reference.mapped(X, slab, threads), [rule], threads)[0]

    def _answers(self, X: Any, task: Any, reduce: Callable[[Array], Array]) -> list[tuple[Array, Array]]:
        """For each column of the answer: its classes, and `reduce` of its probabilities."""
        check_is_fitted(self)
        rows, tasks = read_rows(self, computed(X), task, reset=False)
        data, n = self._data(), len(rows)
        if data.multi_label and tasks is None:
            columns = [[(number, np.arange(n))] for number in range(len(self.tasks_))]
        else:
            columns = [self._group(tasks, n)]  # type: ignore[list-item]
            if data.multi_label and len(columns[0]) > 1:
                raise ValueError("For a model of a 2-D y, task picks one column of y for all rows.")
        return [
            (
                data.classes[data.column(groups[0][0])],
                fill_rows(
                    n, [(slab, reduce(p)) for group in groups for slab, p in self._classify(rows, *group)]
                ),
            )
            for groups in columns
        ]

    def _predicted_columns(self, X: Any, task: Any) -> list[Array]:
        return [classes[codes] for classes, codes in self._answers(X, task, lambda p: p.argmax(axis=1))]

    def predict(self, X: Any, *, task: Any = None) -> Array:
        """Each row's class. `task` is one for each row or one for all. After a 2-D y, n x T classes."""
        columns = self._predicted_columns(X, task)
        return columns[0] if len(columns) == 1 else np.stack(columns, axis=1, dtype=common_dtype(columns))

    def predict_proba(self, X: Any, *, task: Any = None) -> Array | list[Array]:
        """Each class's share of the vote, in the order of `classes_`. After a 2-D y, a list of T arrays."""
        columns = [probabilities for _, probabilities in self._answers(X, task, lambda p: p)]
        return columns[0] if len(columns) == 1 else columns

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, task: Any = None) -> float:
        """Accuracy. For a 2-D y, its mean over the tasks, leaving out missing labels."""
        return mean_accuracy(self._predicted_columns(X, task), y, sample_weight)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True, *, task: Any = None
    ) -> Any:
        """The nearest reference rows: learned distances (not squared) and row numbers of the fitted X.

        Of equally distant rows the lower number comes first. Without X, the queries are the fitted rows,
        and each leaves itself out.
        """
        check_is_fitted(self)
        data, threads = self._data(), thread_count(self.n_jobs)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if X is not None:
            rows, groups = self._queries(X, task)
        elif task is None and not data.multi_label:
            rows, groups = data.X, list(enumerate(data.rows_by_task()))
        else:
            rows, groups = (
                data.X,
                self._group(None if task is None else encode_tasks(task, len(data.X)), len(data.X)),
            )
        distances, numbers = [], []
        for number, own in groups:
            reference = self._reference(number, threads)
            name = f"n_neighbors, for task {self._name(number)!r}," if len(self.tasks_) > 1 else "n_neighbors"
            check_neighbour_count(k, len(reference.rows) - (X is None), len(rows), name)
            found = reference.nearest(
                reference.mapped(rows, own, threads), k, threads, own if X is None else None
            )
            distances.append((own, found[0]))
            numbers.append((own, reference.rows[found[1]]))
        indices = fill_rows(len(rows), numbers)
        return (fill_rows(len(rows), distances), indices) if return_distance else indices


def mean_accuracy(predicted: list[Array], y: Any, sample_weight: Any) -> float:
    """The mean over columns of the share of their present labels that is predicted right."""
    n = len(predicted[0])
    columns, _ = label_columns(y, n)
    if len(columns) != len(predicted):
        raise ValueError(f"y has {len(columns)} columns, but the model predicts {len(predicted)}.")
    weights = np.ones(n) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have one number for each of the {n} rows.")
    scores = []
    for column, answers in zip(columns, predicted, strict=True):
        (classes, truth), (guesses, codes) = encode(column), encode(answers)
        if len(columns) == 1 and (truth < 0).any():
            raise ValueError(f"y is missing (NaN or None) in row {np.argmax(truth < 0)}.")
        if len(classes):
            scores.append(
                np.average(places_in(classes, guesses)[codes] == truth, weights=weights * (truth >= 0))
            )
    if not scores:
        raise ValueError("y has no labels to score against.")
    return float(np.mean(scores))
