"""Choosing the first target neighbours, and the units that depend on them.

LMNN's margin is 1, so the size of the distances decides how hard the margin is to meet, and what the
penalties mean. Unless `scale` is None, all columns are multiplied by one number that gives the targets a
standard distance. A *slot* is one distinct sum of blocks, shared by all tasks that have the same metric.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .. import _kernels
from .._knn.task_rows import TaskRows
from .._metric.space import Space
from .._preprocessing.scalers import GROSS_RATIO, reciprocals
from .._solver.blocks import Block, assign_slots
from .._solver.shards.local import Shards
from .._solver.solver import FirstTargets
from .._solver.square.solver import SquareSolver
from .._utils.arrays import Array
from .config import FitConfig
from .plan import SolverPlan
from .reduction import discriminant_basis

# The mean non-zero squared distance from a row to its targets, against a margin of 1. A smaller value widens
# the margin, which helps when rows are few but costs more impostors. Chosen by judgement.
_TARGET_SQ_DISTANCE = 3.0
# Among very many dense columns all distances are alike, and a metric can open so wide a margin only by
# fitting noise. So there the targets' squared distances add up to at least this much for each column. Tuned
# on two generators and on embeddings.
_MIN_PULL_PER_COLUMN = 100
# A limit of arithmetic: the solver forms fourth powers of distances, which must not overflow or underflow.
_MAX_DISTANCE = 1e70
# A pilot samples this many rows of a task, or this many for each class if that is more. Each of its rounds
# keeps this share of its starting metric, since targets could not bring back a direction that it lost. With
# less, weak directions that smooth decision rules use are lost too. All three were tuned on five generators
# and four real data sets.
_PILOT_ROWS, _PILOT_ROWS_PER_CLASS, _PILOT_KEPT_SHARE = 20_000, 100, 0.1
# If its anchors are sampled too, such a fit takes all its targets and impostors from so many rows of a task.
# On six generators and on Letter, more rows gave no better metric.
_SAMPLE_ROWS = 5000


def choose_units(
    shards: Shards,
    blocks: Sequence[Block],
    space: Space,
    settled: bool,
    size: int | None,
    plan: SolverPlan,
    config: FitConfig,
) -> tuple[Space, FirstTargets]:
    """Have the shards choose their first targets in `space`, and return the final space and those targets.

    Unless the space is `settled` by an earlier metric, it is reduced to `n_components` and its size is set.
    `size` is `FirstTargets.sample_size`.
    """
    slots, slot_blocks = assign_slots(blocks, len(blocks[0].tasks))
    scale, projection, d = space.column_scale, space.projection, len(space.column_scale)
    # A metric to go on from has already had the rounds that come before the last choice of targets.
    # Thin factors have no square maps, so their solver chooses such targets itself.
    retargets = config.retarget if any(block.factor is not None for block in blocks) and not plan.thin else 0
    maps: Array | None = None  # a uniform scale reorders no neighbours, so it needs no map
    if retargets:
        maps = space.map_on_columns(_starting_maps(blocks, slot_blocks, space.size, config.threads))
    elif np.ptp(scale):
        maps = np.broadcast_to(np.diag(scale), (len(slot_blocks), d, d))
    total, count = shards.choose_targets(slots, maps, size)  # of the non-zero squared distances
    if maps is None:
        total *= scale[0] ** 2
    if not config.transform.sets_size:
        _require_workable_distance(math.sqrt(total / count) if count else 1, blocks)
    scatter, n_pairs = None, 0.0
    if plan.size < d or not plan.has_floor:
        (scatter,), n_pairs = shards.target_scatter(1)
    first = FirstTargets(slots, slot_blocks, maps, retargets, None if plan.has_floor else scatter, size)
    if settled:
        return space, first

    if scatter is not None and config.n_components is not None and config.n_components < d:
        within, between, targets = map(space.scatter_inside, [*shards.class_scatters(), scatter])
        projection = discriminant_basis(within, between, targets, n_pairs, config.n_components)
        total *= np.vdot(projection @ targets, projection) / (np.trace(targets) or 1)
    if config.transform.sets_size and total > 0:
        wanted = _TARGET_SQ_DISTANCE
        if plan.has_floor and not all(block.frozen for block in blocks):
            wanted = max(wanted, _MIN_PULL_PER_COLUMN * plan.size / count)
        scale = scale * math.sqrt(wanted * count / total)
    elif config.transform.sets_size:  # there are no targets to go by, so use the widest column
        scale = scale / (_scaled_spreads(shards, scale).max() or 1)
    return Space(scale, projection), first


def _starting_maps(blocks: Sequence[Block], slots: list[tuple[int, ...]], d: int, threads: int) -> Array:
    """Return for each slot a map L whose L' L is the sum of its blocks' first values, as (n_slots, d, d)."""
    matrices = [
        np.eye(d) * block.identity_prior if block.factor is None else block.factor @ block.factor.T
        for block in blocks
    ]
    return _kernels.cholesky(np.array([sum(matrices[b] for b in used) for used in slots]), threads)


def _scaled_spreads(shards: Shards, scale: Array) -> Array:
    """Return each column's spread within tasks after this `scale`, in shape (n_features,)."""
    total, count = shards.column_deviations()
    return total * scale / np.maximum(count, 1)


def require_workable_spreads(spreads: Array, config: FitConfig) -> None:
    """Raise a ValueError for a column that varies so little that its weight in the metric would overflow.

    That happens only if the column is rescaled, or if no penalty keeps the shared block small.
    """
    tiny = (spreads > 0) & (spreads < _MAX_DISTANCE**-2)
    if tiny.any() and (config.transform.sets_size or config.penalties.shared == 0):
        column = int(tiny.argmax())
        raise ValueError(
            f"Column {config.columns[column]!r} varies by only about {spreads[column]:.0e}, so its weight "
            f"would overflow; the limit is {_MAX_DISTANCE**-2:g}. Leave it out, or change the units of X."
        )


def _require_workable_distance(distance: float, blocks: Sequence[Block]) -> None:
    """Raise a ValueError if the typical distance to a target is out of the solver's range.

    Tiny distances are a problem only for a block without a penalty, which grows to make up for them.
    """
    minimum = 0 if all(block.weight or block.frozen for block in blocks) else 1 / _MAX_DISTANCE
    if not minimum <= distance <= _MAX_DISTANCE:
        raise ValueError(
            f"Rows lie about {distance:.0e} from their targets, but scale=None needs distances from "
            f"{minimum:g} to {_MAX_DISTANCE:g}. Set scale='auto', or change the units of X."
        )


def solver_stretch(shards: Shards, blocks: Sequence[Block], space: Space, config: FitConfig) -> Array:
    """Return a factor for each coordinate, in shape (space.size,), that preconditions the square solver.

    Without penalties, a change of coordinates leaves the problem as it is. So raw columns in grossly
    different units are equalised, which only speeds the solver up. In every other case the factors are 1.
    """
    penalised = any(block.weight or block.frozen for block in blocks)
    if not (penalised or config.transform.sets_size or space.projection is not None):
        spreads = _scaled_spreads(shards, space.column_scale)
        if spreads.max() > GROSS_RATIO * spreads.min(where=spreads > 0, initial=np.inf):
            return reciprocals(spreads)
    return np.ones(space.size)


def pilot_size(tasks: Sequence[TaskRows]) -> int | None:
    """Return how many rows of each task `run_pilot` should sample, or None if no task has more than that."""
    size = max(_PILOT_ROWS, _rows_for_all_classes(tasks))
    return size if any(len(task.rows) > size for task in tasks) else None


def sample_size(tasks: Sequence[TaskRows]) -> int | None:
    """Return `FirstTargets.sample_size` for a fresh fit whose anchors are sampled."""
    return max(_SAMPLE_ROWS, _rows_for_all_classes(tasks)) if pilot_size(tasks) else None


def _rows_for_all_classes(tasks: Sequence[TaskRows]) -> int:
    return _PILOT_ROWS_PER_CLASS * max(len(task.class_start) - 1 for task in tasks)


def run_pilot(
    shards: Shards, first: FirstTargets, size: int, make_solver: Callable[[FirstTargets], SquareSolver]
) -> FirstTargets:
    """Choose the targets of large tasks under a metric from two short fits on samples, and return them.

    Among very many rows, the nearest ones are near in every direction, also in those of pure noise. A metric
    that is learned from them keeps the noise, and so do the targets that it chooses next. A sample of fixed
    `size` keeps this from growing worse with the number of rows. The last targets come from the fit's
    own `sample_size`.
    """
    maps = first.maps
    for is_last in (False, False, True):
        shards.set_basis(None)
        shards.choose_targets(first.slots, maps, first.sample_size if is_last else size)
        (scatter,), _ = shards.target_scatter(1)
        first = replace(first, maps=maps, retargets=1, scatter=scatter)
        if not is_last:  # a new solver each time, since new targets call for another basis and size of metric
            maps = make_solver(first).maps_after_one_round(_PILOT_KEPT_SHARE)
    return first
