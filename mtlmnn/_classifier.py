"""The multi-task nearest-neighbour classifier."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, ClassVar

from sklearn.utils._param_validation import Interval, StrOptions

from ._data.labels import Groups, Labels
from ._data.reading import read_tasks
from ._estimator.answers import Reduce, TaskClassifierMixin
from ._estimator.base import fitted_model
from ._estimator.metric_learner import MAX_ANCHORS, MAX_MEMORY, TOL
from ._learner import GAMMA, GAMMA0, MultiTaskLMNN
from ._model.rules import RULES, Rule
from ._system.archive import StrPath
from ._system.arrays import Array
from ._system.runtime import thread_count


class MultiTaskLMNNClassifier(TaskClassifierMixin, MultiTaskLMNN):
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

    _needs_rows = True  # they are what it predicts from

    __metadata_request__predict_proba: ClassVar = {"task": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MultiTaskLMNN._parameter_constraints,
        "decision": [StrOptions(set(RULES))],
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
        class_weight: str | Mapping[Any, Any] | None = None,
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
        copy_X: bool = True,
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
        if not (isinstance(self.decision, str) and self.decision in RULES and counted):
            self._validate_params()
        return RULES[self.decision](self.n_voters or self.n_neighbors, self.n_neighbors, self.push_weight)

    def _pooled(self, labels: Labels) -> bool:
        if self.reference not in ("own", "pooled"):
            self._validate_params()
        if self.reference == "pooled" and labels.multi_label:
            raise ValueError(
                "reference='pooled' has no meaning for a 2-D y, whose columns label the same rows."
            )
        return self.reference == "pooled"

    def _class_scores(self, X: Array, groups: Groups, reduce: Reduce) -> Array:
        pooled, threads = self._pooled(self._model.labels), thread_count(self.n_jobs)
        return self._model.predictor.classify(X, groups, [self._rule()], pooled, threads, reduce)[0]

    def predict_proba(self, X: Any, *, task: Any = None) -> Array | list[Array]:
        """Each class's share of the vote, in the order of `classes_`. After a 2-D y, a list of T arrays."""
        columns = list(self._answers(X, task).values())
        return columns[0] if len(columns) == 1 else columns

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True, *, task: Any = None
    ) -> Any:
        """The nearest reference rows: learned distances (not squared) and row numbers of the fitted X.

        Of equally distant rows the lower number comes first. Without X, the queries are the fitted rows,
        and each leaves itself out.
        """
        labels = fitted_model(self).labels
        if X is not None:
            X, groups = self._queries(X, task)
        elif task is None and not labels.multi_label:
            groups = [(place, labels.rows_of(place)) for place in range(len(labels.tasks))]
        else:
            tasks = None if task is None else read_tasks(task, labels.n_rows)
            groups = labels.groups(tasks, labels.n_rows, self.unseen_task)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        found = self._model.predictor.nearest(X, groups, k, self._pooled(labels), thread_count(self.n_jobs))
        return found if return_distance else found[1]
