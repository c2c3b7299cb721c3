"""All that decides a fit, beside its data."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

from .._data.labels import Vocabulary
from .._data.values import key_among
from .._metric.metric import Metric
from .._preprocessing.scalers import ColumnTransform
from .._utils.arrays import Array

if TYPE_CHECKING:
    from .._dask.connection import Connection


# Past this a weight acts as an infinite one, but its arithmetic would overflow.
_LARGEST = 1e30


@dataclass(frozen=True)
class Penalties:
    """Penalty weights. An infinite one holds the shared block at I, and leaves any other block out."""

    shared: float
    tasks: Mapping[Any, float] = field(default_factory=dict)  # by the tasks' keys
    groups: Mapping[Any, tuple[float, list[Any]]] = field(default_factory=dict)  # weight and members

    def of_task(self, task: Any) -> float:
        return self.tasks.get(task, math.inf)

    def require_known_groups(self) -> None:
        """A group may name tasks that are yet to come, but one with none of the present is a mistake."""
        for name, (_, members) in self.groups.items():
            if not any(task in self.tasks for task in members):
                raise ValueError(
                    f"task_groups[{name!r}] = {members} has none of the tasks {list(self.tasks)[:20]}."
                )


@dataclass(frozen=True)
class FitConfig:
    penalties: Penalties
    n_neighbors: int
    push_weight: float
    transform: type[ColumnTransform]
    cleans: bool  # whether far cells are clipped and copies merged
    n_components: int | None
    retarget: int
    tol: float
    max_iter: int
    max_anchors: int | None
    max_memory: int
    seed: int
    threads: int
    cluster: "Connection | None"
    copy_rows: bool  # if the caller could change them after the fit
    columns: Sequence[Any]  # what messages call the columns of X
    diagonal: int = 0  # rounds of weighing the columns, for which the rows must be in this process
    thin: bool | None = None  # the form of the factors in a checkpoint, which the fit then keeps


@dataclass(frozen=True)
class Start:
    """What a fit is given to go on from."""

    metric: Metric | None = None  # its Space stays
    frozen: bool = False  # and with this, so do its blocks
    components: Array | None = None  # for a single block: a map on the columns, of any size
    targets: Sequence[Array] | None = None  # a table for each column of y, which then stays
    n_old_rows: int = 0  # the first rows, which an earlier fit has seen


def check_penalty(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not float(value) >= 0:
        raise ValueError(f"{name} must be a number from 0 to inf, got {value!r}.")
    return float(value) if float(value) <= _LARGEST else math.inf


def read_penalties(
    gamma0: Any, gamma: Any, task_groups: Any, labels: Vocabulary, overrides: Mapping[Any, float]
) -> Penalties:
    """A mapping `gamma` may also name a group. Otherwise a group takes the least weight among its tasks."""
    named = None
    if isinstance(gamma, Mapping):
        named = {key_among(labels.tasks, name): weight for name, weight in gamma.items()}
    by_task = {}
    for task in labels.task_keys:
        if task in overrides:
            by_task[task] = overrides[task]
        elif named is None:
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
        if named is not None and name in gamma and name not in by_task:
            weight = check_penalty(gamma[name], f"gamma[{name!r}]")
        groups[name] = (weight, members)
    return Penalties(check_penalty(gamma0, "gamma0"), by_task, groups)
