"""The pilot: short fits on a sample of a large task's rows, which learn the metric that chooses its targets.

Among very many rows, the nearest are near in every direction, also in those of pure noise. A metric learned
from them keeps the noise, and so do the targets that it chooses next. A sample of fixed size keeps this from
growing worse with the number of rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from .._knn.task_rows import TaskRows
from .._solver.shards.protocol import Shards
from .._solver.solver import FirstTargets
from .._solver.square.solver import SquareSolver
from .._utils.arrays import Array

# These values were tuned on five generators and four real data sets, as was `_PILOT_CAP`.
_MIN_ROWS, _MIN_ROWS_PER_CLASS = 20_000, 100
_ROUNDS = 2
# A round keeps this share of its starting metric, since targets could not bring back a direction it lost.
# With less, weak directions of the classes are lost too, which smooth decision rules would have used.
_KEPT_SHARE = 0.1


def pilot_size(tasks: Sequence[TaskRows]) -> int | None:
    """The most rows in a task's sample, or None if no task has more."""
    n_classes = max(len(task.class_start) - 1 for task in tasks)
    size = max(_MIN_ROWS, _MIN_ROWS_PER_CLASS * n_classes)
    return size if any(len(task.rows) > size for task in tasks) else None


def run_pilot(
    shards: Shards, first: FirstTargets, size: int, make_solver: Callable[[FirstTargets], SquareSolver]
) -> FirstTargets:
    """Leaves the shards with targets from all rows, chosen under the pilot's metric.

    Each choice of targets gets a new solver, since it calls for another basis and another size of metric.
    """

    def with_targets(maps: Array | None, sample_size: int | None) -> FirstTargets:
        shards.set_basis(None)
        shards.choose_targets(first.slots, maps, sample_size)
        (scatter,), _ = shards.target_scatter(1)
        return replace(first, maps=maps, retargets=1, scatter=scatter)

    maps = first.maps
    for _ in range(_ROUNDS):
        maps = make_solver(with_targets(maps, size)).maps_after_one_round(_KEPT_SHARE)
    return with_targets(maps, None)
