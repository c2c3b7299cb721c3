"""The settings of a fit: all that decides its result apart from the data.

A task's metric is a sum of positive semidefinite *blocks*: one that all tasks share, one for each group that
the task is in, and one of its own. Each block has a quadratic penalty, which pulls the shared block towards
the identity and the others towards zero.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

from .._data.labels import Vocabulary
from .._data.row_weights import MAX_WEIGHT
from .._data.values import key_among
from .._metric.metric import Metric
from .._preprocessing.clipping import Bounds
from .._preprocessing.scalers import ColumnTransform
from .._utils.arrays import Array

if TYPE_CHECKING:
    from .._dask.connection import Connection

# The defaults of `gamma0` and `gamma`. Tuned on the data of `bench.defaults`.
GAMMA0, GAMMA = 20.0, 30.0


@dataclass(frozen=True)
class Penalties:
    """The weight of each block's penalty.

    An infinite weight holds the shared block at the identity, and leaves any other block out.
    """

    shared: float  # gamma0
    tasks: Mapping[Any, float] = field(default_factory=dict)  # gamma, by task key
    groups: Mapping[Any, tuple[float, list[Any]]] = field(default_factory=dict)  # weight and member tasks

    def of_task(self, task: Any) -> float:
        """Return the weight for the task with this key. A task that is not listed has no block of its own."""
        return self.tasks.get(task, math.inf)

    def require_known_groups(self) -> None:
        """Raise a ValueError for a group with none of the present tasks. It may also name future ones."""
        for name, (_, members) in self.groups.items():
            if not any(task in self.tasks for task in members):
                listing = list(self.tasks)[:20]
                raise ValueError(f"task_groups[{name!r}] = {members} has none of the tasks {listing}.")


@dataclass(frozen=True)
class FitConfig:
    """An estimator's parameters, checked and resolved. Fields without a comment are as in `MultiTaskLMNN`."""

    penalties: Penalties
    n_neighbors: int
    push_weight: float
    transform: type[ColumnTransform]  # the class that `scale` names
    cleans: bool  # whether outlying cells are clipped, copies merged and weights normalised
    n_components: int | None
    retarget: int
    tol: float
    max_iter: int
    max_anchors: int | None
    max_memory: int
    seed: int
    threads: int
    cluster: "Connection | None"  # None to fit in this process
    copy_rows: bool  # whether the model copies rows that the caller could change after the fit
    columns: Sequence[Any]  # what messages call the columns of X
    bundles: Array | None = None  # as in `ColumnTransform`
    diagonal: int = 0  # rounds of learning column weights first, which needs the rows in this process
    column_scale: Array | None = None  # the scale that those rounds lead to, if it is known
    thin: bool | None = None  # forces thin or square factors, to match those in a checkpoint


@dataclass(frozen=True)
class Start:
    """What a fit starts from. `Start()` is a fresh fit."""

    metric: Metric | None = None  # an earlier metric. Its `Space` is kept, and its blocks are the first guess
    frozen: bool = False  # whether its shared and group blocks are held fixed, as when a task is added
    components: Array | None = None  # (n_outputs, n_features) a first linear map, for a fit of one block
    targets: Sequence[Array] | None = None  # fixed target neighbours: a table for each column of y
    n_old_rows: int = 0  # how many of the first rows an earlier fit has seen, and has warned about
    ordinary: Bounds | None = None  # those of the other tasks' rows, as `choose_cleaner` takes them


def check_penalty(value: Any, name: str) -> float:
    """Return the parameter called `name` as a float from 0 to infinity, or raise a ValueError.

    A weight above `MAX_WEIGHT` becomes infinite. It would act like that anyway, but could overflow.
    """
    if not isinstance(value, Real) or not float(value) >= 0:
        raise ValueError(f"{name} must be a number from 0 to inf, got {value!r}.")
    return float(value) if float(value) <= MAX_WEIGHT else math.inf


def read_penalties(
    gamma0: Any, gamma: Any, task_groups: Any, labels: Vocabulary, overrides: Mapping[Any, float]
) -> Penalties:
    """Return the parameters `gamma0`, `gamma` and `task_groups` as `Penalties` for the tasks in `labels`.

    `gamma` is one number, or a mapping that names every task and may also name groups. A group that is not
    named gets the least weight among its tasks. `overrides` has weights by task key that take precedence.
    """
    is_mapping = isinstance(gamma, Mapping)
    named = {key_among(labels.tasks, name): weight for name, weight in gamma.items()} if is_mapping else {}
    by_task = {}
    for task in labels.task_keys:
        if task in overrides:
            by_task[task] = overrides[task]
        elif not is_mapping:
            by_task[task] = check_penalty(gamma, "gamma")
        elif task in named:
            by_task[task] = check_penalty(named[task], f"gamma[{task!r}]")
        else:
            raise ValueError(f"gamma has no weight for task {task!r}; it names {list(gamma)[:20]}.")
    groups = {}
    for name, members in (task_groups or {}).items():
        if isinstance(members, str) or not isinstance(members, Iterable):
            raise ValueError(f"task_groups[{name!r}] must be a list of tasks, got {members!r}.")
        members = [key_among(labels.tasks, member) for member in members]
        weight = min((by_task[task] for task in members if task in by_task), default=math.inf)
        if is_mapping and name in gamma and name not in by_task:
            weight = check_penalty(gamma[name], f"gamma[{name!r}]")
        groups[name] = (weight, members)
    return Penalties(check_penalty(gamma0, "gamma0"), by_task, groups)
