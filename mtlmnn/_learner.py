"""The multi-task metric learner."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from . import _kernels
from ._data.labels import Labelled, join, joint_vocabulary, union
from ._data.reading import encode_tasks, read_rows, require_classes, rows_by_task
from ._data.targets import check_given_targets, stack_tables
from ._estimator.metric_learner import MAX_ANCHORS, MAX_MEMORY, TOL, MetricLearner
from ._fit.checkpoint import Checkpoint
from ._fit.placement import computed, local_rows
from ._fit.problem import Options, Problem, Weights
from ._fit.validation import Split, hold_out
from ._fit.weights import check_weight, read_weights, require_known_groups
from ._model.metric import Metrics
from ._model.reference import Rule
from ._system.archive import StrPath
from ._system.arrays import Array, fill_rows
from ._system.runtime import thread_count

GAMMA0 = 20.0
GAMMA = 30.0


class _TaskMetrics(Mapping[Any, Array]):
    """Forms each d x d matrix only when it is asked for."""

    def __init__(self, metrics: Metrics, factors: dict[Any, list[Array]]) -> None:
        self._metrics, self._factors = metrics, factors

    def __getitem__(self, name: Any) -> Array:
        return self._metrics.matrix(self._factors[name], with_shared=False)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._factors)

    def __len__(self) -> int:
        return len(self._factors)

    def __repr__(self) -> str:
        return f"<metrics of {list(self)}>"


class MultiTaskLMNN(MetricLearner):
    """Learn one metric shared by all tasks, plus one for each, and transform rows by them.

    Task t measures squared distances by M0 + Mt. The fit pulls each row's `n_neighbors` targets of the same
    class close, pushes other classes a margin beyond them, and stops once it has proven that the objective
    is within `tol` of its optimum. docs/reference.md describes every parameter and attribute.

    Parameters
    ----------
    n_neighbors : int
        Targets for each row.
    gamma0 : float
        How strongly the shared metric is held to the identity; `inf` fixes it.
    gamma : float, or mapping from task to float
        How strongly each task's own metric is held to zero; `inf` leaves the shared metric alone.
    scale : "auto" or None
        Whether to even out grossly unlike columns and fix the overall units first.
    retarget : int
        How many times to choose the targets again under the learned metric.
    tol : float
        The relative gap to prove.
    task_column : str, int or None
        The column of X that holds each row's task, in place of `task=`.
    n_components : int or None
        Columns to reduce the data to first.
    checkpoint : path or None
        A file in which `fit` keeps its progress, and from which it goes on after an interruption.
    client : distributed.Client or None
        A Dask cluster to fit on. X may then be a Dask DataFrame or array, whose rows stay on the workers.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> site = ["north", "south"] * 75
    >>> MultiTaskLMNN().fit(X, y, task=site).transform(X, task="north").shape
    (150, 4)
    """

    tasks_: Array
    task_classes_: dict[Any, Array]
    _parts: list[Labelled]
    _target_tables: list[Array]

    __metadata_request__fit: ClassVar = {"task": True}
    __metadata_request__partial_fit: ClassVar = {"task": True}
    __metadata_request__transform: ClassVar = {"task": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MetricLearner._parameter_constraints,
        "push_weight": [Interval(Real, 0, 1e12, closed="right")],
        "task_column": [str, Integral, None],
        "task_groups": [Mapping, None],
        "unseen_task": [StrOptions({"error", "shared"})],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "scoring": [str, callable, None],
        "warm_start": ["boolean"],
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        task: Any = None,
        target_neighbors: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        task_val: Any = None,
    ) -> "MultiTaskLMNN":
        """Learn the metrics.

        `task` holds each row's task; each column of a 2-D `y` is a task instead. `target_neighbors` gives
        each row's targets as row numbers, with -1 for none. With `early_stopping`, `X_val`, `y_val` and
        `task_val` replace the rows that would be held out, and follow X among the reference rows.
        """
        with self._fitting():
            previous = self._metrics if self.warm_start and hasattr(self, "_metrics") else None
            data = self._placement.read(self, X, y, task, reset=previous is None, fetch=self._needs_rows())
            require_classes(data)
            n_rows, split = len(data.X), None
            if X_val is not None or y_val is not None or task_val is not None:
                if not self.early_stopping:
                    raise ValueError("X_val, y_val and task_val are used only with early_stopping=True.")
                data, split = self._with_validation_rows(data, X_val, y_val, task_val)
            options = self._own_options(data, previous)
            if self.early_stopping and split is None:
                split = Split.from_mask(data, hold_out(data, 0, self.validation_fraction, options.seed))
            given = None if target_neighbors is None else check_given_targets(target_neighbors, data, n_rows)
            self._added_gammas: dict[Any, float] = {}
            weights = self._weights(data)
            require_known_groups(weights)
            start = [] if previous is None else [previous.column_scale, previous.shared]
            checkpoint = self._open_checkpoint(data, [*start, *(given or [])])
            problem = Problem(split.train if split else data, weights, options, previous, False, given)
            self._learn(data, problem, split, checkpoint=checkpoint)
        return self

    def fit_transform(self, X: Any, y: Any = None, *, task: Any = None, **fit_params: Any) -> Any:
        """Fit, then transform each row by its own task's metric."""
        return self.fit(X, y, task=task, **fit_params).transform(X, task=task)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, *, task: Any = None) -> "MultiTaskLMNN":
        """Add rows, of old or new tasks and classes, and go on learning from all rows so far.

        `classes` may announce labels that are yet to come, so that `classes_` stays the same throughout.
        """
        with self._fitting():
            previous = getattr(self, "_metrics", None)
            default = 0 if previous is None else self.tasks_[0] if len(self.tasks_) == 1 else None
            if previous is not None and any(part.X.shape[1] == 0 for part in self._parts):
                raise ValueError(
                    "partial_fit needs the earlier rows, and those stayed on a Dask cluster. "
                    "Call fit on all the rows with warm_start=True."
                )
            batch = self._placement.read(self, X, y, task, reset=previous is None, default_task=default)
            if previous is None:
                # A caller may fill the same buffer with its next batch.
                batch, self._parts, self._added_gammas = replace(batch, X=batch.X.copy()), [], {}
            data = join([*self._parts, *_announcement(batch, classes), batch])
            if previous is not None and not self._has_target_pairs():
                previous = None  # its units were a guess
            self._learn(data, Problem(data, self._weights(data), self._own_options(data, previous), previous))
        return self

    def add_task(self, X: Any, y: Any, *, task: Any = None, gamma: float | None = None) -> "MultiTaskLMNN":
        """Learn the metric of one new task from its rows alone. Every other metric stays bit for bit.

        `gamma` is the new task's weight, if not the model's. `objective_`, `dual_gap_` and `history_` then
        describe this task's problem.
        """
        check_is_fitted(self)
        with self._fitting():
            if task is None and self.task_column is None:
                raise ValueError("add_task needs the new task's name: pass task=.")
            data = self._placement.read(self, X, y, task, reset=False, fetch=self._needs_rows())
            if len(data.tasks) != 1:
                raise ValueError(f"add_task takes one task at a time, got {data.tasks[:20].tolist()}.")
            (name,) = data.tasks.tolist()
            if name in self.task_classes_:
                raise ValueError(f"Task {name!r} exists already. Use partial_fit to add rows to it.")
            data = replace(data, task_of_row=None if self._parts[0].multi_label else data.task_of_row)
            if gamma is not None:
                self._added_gammas = self._added_gammas | {name: check_weight(gamma, "gamma")}
            weights = self._weights(data)
            joined = [
                group
                for group in self._metrics.group_members
                if name in weights.groups.get(group, (0, []))[1]
            ]
            members = {group: [*self._metrics.group_members[group], name] for group in joined}
            previous = replace(self._metrics, group_members=self._metrics.group_members | members)
            problem = Problem(data, weights, self._own_options(data, previous), previous, freeze=True)
            kept = replace(data, X=local_rows(data.X).copy())
            self._set_rows([*self._parts, kept], self.task_classes_ | data.task_classes())
            self._target_tables = stack_tables(
                self._target_tables, self._solve(problem).target_tables[0], data
            )
        return self

    def _with_validation_rows(
        self, data: Labelled, X_val: Any, y_val: Any, task_val: Any
    ) -> tuple[Labelled, Split]:
        if X_val is None or y_val is None:
            raise ValueError("Validation rows need both X_val and y_val.")
        if task_val is None and self.task_column is None and len(data.tasks) > 1 and not data.multi_label:
            raise ValueError("The training rows have several tasks, so the validation rows need task_val.")
        held = self._placement.read(self, X_val, y_val, task_val, reset=False, default_task=data.tasks[0])
        both = join([data, held])
        return both, Split.from_mask(both, np.arange(len(both.X))[:, None] >= len(data.X))

    def _own_options(self, data: Labelled, previous: Metrics | None) -> Options:
        d = data.X.shape[1]
        if previous is not None and (self.n_components or d) != previous.n_outputs:
            raise ValueError(
                f"A fit that goes on must keep its {previous.n_outputs} components; fit anew instead."
            )
        return self._options(d, self.push_weight, self.n_neighbors)

    def _weights(self, data: Labelled) -> Weights:
        return read_weights(
            self.gamma0, self.gamma, self.task_groups, data.tasks.tolist(), self._added_gammas
        )

    def _rule(self) -> Rule:
        return Rule("vote", self.n_neighbors, self.n_neighbors, self.push_weight)

    def _pooled(self, data: Labelled) -> bool:
        return False

    def _needs_rows(self) -> bool:
        """Whether rows that are on a cluster have to come to this process."""
        return self.early_stopping

    def _learn(
        self,
        data: Labelled,
        problem: Problem,
        split: Split | None = None,
        warn: bool = True,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        pooled, threads = self._pooled(data), problem.settings.threads

        def validate(metrics: Metrics) -> float:
            assert split is not None
            return float(split.scores(metrics, [self._rule()], pooled, self.scoring, threads)[0])

        self._set_rows([replace(data, X=local_rows(data.X))], data.task_classes())
        self._target_tables = self._solve(
            problem, validate if split else None, warn, checkpoint
        ).target_tables

    def _set_rows(self, parts: list[Labelled], task_classes: dict[Any, Array]) -> None:
        # Parts are joined only when needed, so that adding a task does not copy the others' rows.
        self._parts = parts
        self.tasks_, classes = joint_vocabulary(parts)
        self.classes_ = classes if parts[0].multi_label else classes[0]
        self.task_classes_ = {task: task_classes[task] for task in self.tasks_.tolist()}

    def _has_target_pairs(self) -> bool:
        return any((table >= 0).any() for table in self._target_tables)

    def _queries(self, X: Any, task: Any) -> tuple[Array, list[tuple[int | None, Array]]]:
        check_is_fitted(self)
        rows, tasks = read_rows(self, computed(X), task, reset=False)
        return rows, self._group(tasks, len(rows))

    def _group(self, tasks: tuple[Array, Array] | None, n_rows: int) -> list[tuple[int | None, Array]]:
        if self._parts[0].multi_label and tasks is None:
            raise ValueError(
                f"Each column of y has its own metric. Pass task=, one of {self.tasks_[:20].tolist()}."
            )
        return rows_by_task(self.tasks_, tasks, n_rows, self.unseen_task)

    def _name(self, number: int | None) -> Any:
        return None if number is None else self.tasks_[number : number + 1].tolist()[0]

    def _chosen_task(self, task: Any, shared: bool) -> Any:
        check_is_fitted(self)
        if shared and task is not None:
            raise ValueError("Give either a task or shared=True, not both.")
        if task is None and not shared and len(self.tasks_) > 1:
            raise ValueError(f"Pass one of the tasks {self.tasks_[:20].tolist()}, or shared=True.")
        return (
            None
            if shared
            else self._name(self._group(None if task is None else encode_tasks(task, 1), 1)[0][0])
        )

    def transform(self, X: Any, *, task: Any = None) -> Any:
        """Map each row so that Euclidean distance is its task's learned distance. float32 stays float32."""
        rows, groups = self._queries(X, task)
        threads = thread_count(self.n_jobs)
        parts = [
            (own, self._linear_map(self._name(number)).apply(_kernels.Rows(rows, own), threads, rows.dtype))
            for number, own in groups
        ]
        return fill_rows(len(rows), parts)

    def get_components(self, task: Any = None, *, shared: bool = False) -> Array:
        """The matrix L with `transform(X, task=task) == X @ L.T`, or with `shared` that of M0 alone."""
        name = self._chosen_task(task, shared)
        return self._linear_map(name).dense()

    def get_mahalanobis_matrix(self, task: Any = None, *, shared: bool = False) -> Array:
        """The task's whole metric in the units of X, or with `shared` M0 alone."""
        name = self._chosen_task(task, shared)
        return self._metrics.matrix(self._metrics.own_factors(name), with_shared=True)

    def task_similarity(self) -> Array:
        """The cosines between what tasks add to the shared metric: T x T, in the order of `tasks_`.

        1 means that two tasks stress the same directions, and 0 that they have none in common.
        """
        check_is_fitted(self)
        return self._metrics.similarity(self.tasks_.tolist())

    @property
    def shared_metric_(self) -> Array:
        """M0, in the units of X."""
        return self.get_mahalanobis_matrix(shared=True)

    @property
    def task_metrics_(self) -> Mapping[Any, Array]:
        """Each task's Mt alone, in the units of X."""
        check_is_fitted(self)
        own = self._metrics.task_factors
        return _TaskMetrics(
            self._metrics, {task: [own[task]] if task in own else [] for task in self.task_classes_}
        )

    @property
    def group_metrics_(self) -> Mapping[Any, Array]:
        """The metric that each of `task_groups` adds, in the units of X."""
        check_is_fitted(self)
        return _TaskMetrics(
            self._metrics, {name: [factor] for name, factor in self._metrics.group_factors.items()}
        )

    @property
    def target_neighbors_(self) -> Array | list[Array]:
        """Each row's targets as row numbers, -1 where missing or not sampled. A list for a 2-D y."""
        check_is_fitted(self)
        return self._target_tables if self._parts[0].multi_label else self._target_tables[0]


def _announcement(batch: Labelled, classes: Any) -> list[Labelled]:
    """A batch with no rows that carries classes which are yet to come."""
    if classes is None:
        return []
    announced = [union([np.asarray(own)]) for own in (classes if batch.multi_label else [classes])]
    if len(announced) != len(batch.classes):
        raise ValueError(f"classes must have one list for each of the {len(batch.classes)} columns of y.")
    no_tasks = None if batch.task_of_row is None else batch.task_of_row[:0]
    return [Labelled(batch.X[:0], batch.tasks, no_tasks, announced, batch.labels[:0])]
