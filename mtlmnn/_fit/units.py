"""Choosing a fit's Space, together with the first targets, on which it depends."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from .. import _kernels
from .._knn.exact import centre_of, few_of
from .._knn.task_rows import TaskRows
from .._metric.space import Space
from .._preprocessing.scalers import GROSS_RATIO, ColumnTransform
from .._solver.blocks import Block, assign_slots
from .._solver.shards.protocol import Shards
from .._solver.solver import FirstTargets
from .._solver.square.solver import SquareSolver
from .._utils.arrays import Array
from .config import FitConfig
from .plan import SolverPlan

# If the transform sets the size, the mean non-zero squared distance from a row to its targets. A smaller one
# makes the margin wider, which helps when rows are few, and costs more impostors.
_TARGET_SQUARE = 3.0
# Among very many dense columns all distances are alike. Only a metric of full rank can then open so wide a
# margin, by fitting noise. So the targets' squares add up to at least this much a column, as they do in most
# narrow data.
_PULL_PER_COLUMN = 300
# The solver forms fourth powers of distances.
_LARGEST_DISTANCE = 1e70
_LEAST_SPREAD = 1e-140
_ROUNDING = 1e-13


def span_of_rows(X: Array, scale: Array, transform: ColumnTransform, least: int) -> tuple[Space, Array]:
    """With more columns than rows, nothing is learned outside the span of the rows. Returns that span, of
    at least `least` directions, and the rows in it."""
    middle = np.abs((X - centre_of(few_of(X))) * scale).max(axis=1).argmin()
    centred = (X - X[middle].astype(np.float64)) * scale
    span = np.linalg.qr(np.pad(centred, ((0, max(least - len(X), 0)), (0, 0))).T)[0]
    inside = centred @ span
    # The rows span fewer directions than they are. In the others they differ by rounding alone.
    inside *= np.abs(inside) > _ROUNDING * np.abs(inside).max(axis=1, keepdims=True)
    return Space(scale, span.T, transform), inside


def choose_units(
    shards: Shards, blocks: Sequence[Block], space: Space, settled: bool, plan: SolverPlan, config: FitConfig
) -> tuple[Space, FirstTargets]:
    """Chooses the first targets in `space`. Unless it is `settled`, they fix its size and reduction."""
    slots, slot_blocks = assign_slots(blocks, len(blocks[0].tasks))
    # A metric to go on from stands in for the rounds that would have come before the last targets.
    # Thin factors have no square maps, so their solver sees to that itself.
    retargets = config.retarget if any(block.factor is not None for block in blocks) and not plan.thin else 0
    maps: Array | None
    if retargets:
        maps = space.map_on_columns(_starting_maps(blocks, slot_blocks, space.size, config.threads))
    else:
        maps = _scaling_maps(space.column_scale, len(slot_blocks))
    squares = shards.choose_targets(slots, maps)
    if maps is None:  # they were measured without the one factor of all columns
        squares = squares * [space.column_scale[0] ** 2, 1]
    if not config.transform.sets_size:
        _require_workable_distances(squares, blocks)
    scatter, n_pairs = None, 0.0
    if plan.size < len(space.column_scale) or not plan.has_floor:
        (scatter,), n_pairs = shards.target_scatter(1)
    if not settled:
        space = _sized_and_reduced(
            space, shards, scatter, n_pairs, squares, plan, not all(block.frozen for block in blocks), config
        )
    return space, FirstTargets(slots, slot_blocks, maps, retargets, None if plan.has_floor else scatter)


def require_workable_spreads(spreads: Array, config: FitConfig) -> None:
    tiny = (spreads > 0) & (spreads < _LEAST_SPREAD)
    if tiny.any() and (config.transform.sets_size or config.penalties.shared == 0):
        column = int(tiny.argmax())
        raise ValueError(
            f"Column {config.columns[column]!r} varies by only about {spreads[column]:.0e}, so its "
            f"weight would overflow; the limit is {_LEAST_SPREAD:g}. Leave it out, or change the units of X."
        )


def _require_workable_distances(squares: Array, blocks: Sequence[Block]) -> None:
    """A block that no penalty holds grows as the rows shrink."""
    distance = math.sqrt(squares[0] / squares[1]) if squares[1] else 1
    least = 0 if all(block.weight or block.frozen for block in blocks) else 1 / _LARGEST_DISTANCE
    if not least <= distance <= _LARGEST_DISTANCE:
        raise ValueError(
            f"Rows lie about {distance:.0e} from their targets, but scale=None needs distances from "
            f"{least:g} to {_LARGEST_DISTANCE:g}. Set scale='auto', or change the units of X."
        )


def _starting_maps(
    blocks: Sequence[Block], slot_blocks: list[tuple[int, ...]], d: int, threads: int
) -> Array:
    matrices = [
        np.eye(d) * block.identity_prior if block.factor is None else block.factor @ block.factor.T
        for block in blocks
    ]
    return _kernels.cholesky(np.array([sum(matrices[b] for b in used) for used in slot_blocks]), threads)


def _scaling_maps(scale: Array, n_slots: int) -> Array | None:
    """Maps that apply the column scale, or None if it is uniform and so reorders no neighbours."""
    return None if np.ptp(scale) == 0 else np.broadcast_to(np.diag(scale), (n_slots, len(scale), len(scale)))


def _sized_and_reduced(
    space: Space,
    shards: Shards,
    scatter: Array | None,
    n_pairs: float,
    squares: Array,
    plan: SolverPlan,
    learns: bool,
    config: FitConfig,
) -> Space:
    """`squares` holds the sum and the count of the first targets' non-zero squared distances in `space`."""
    scale, projection, (total, count) = space.column_scale, space.projection, squares
    if scatter is not None and config.n_components is not None and config.n_components < len(scale):
        within, between = map(space.scatter_inside, shards.class_scatters())
        targets = space.scatter_inside(scatter)
        projection = _reduction(within, between, targets, n_pairs, config.n_components)
        total *= np.vdot(projection @ targets, projection) / (np.trace(targets) or 1)
    if config.transform.sets_size and total > 0:
        target_square = _TARGET_SQUARE
        if plan.has_floor and learns:
            target_square = max(target_square, _PULL_PER_COLUMN * plan.size / count)
        scale = scale * math.sqrt(target_square * count / total)
    elif config.transform.sets_size:  # no targets to go by, so use the rows' spread
        sums, counts = shards.column_deviations()
        scale = scale / (np.max(scale * sums / np.maximum(counts, 1)) or 1)
    return Space(scale, projection)


def _reduction(within: Array, between: Array, targets: Array, n_pairs: float, n_components: int) -> Array:
    """Orthonormal rows spanning the directions in which targets are closest, relative to other rows.

    Class means lead. The spread within classes ranks the remaining directions, where classes of several
    clusters differ without their means doing so.
    """
    d = len(within)
    total = between + 0.05 * within
    ridge = 10 * d / max(n_pairs, 1)  # few pairs leave the smallest scatters to chance
    noise = targets / max(np.trace(targets), np.finfo(float).tiny) + ridge * np.eye(d) / d
    _, vectors = eigh(total, noise, subset_by_index=(d - n_components, d - 1))
    return np.linalg.qr(vectors[:, ::-1])[0].T


def solver_stretch(shards: Shards, blocks: Sequence[Block], space: Space, config: FitConfig) -> Array:
    """Without penalties any change of coordinates leaves the problem as it is, so raw columns are evened."""
    ones = np.ones(space.size)
    penalised = any(block.weight or block.frozen for block in blocks)
    if penalised or config.transform.sets_size or space.projection is not None:
        return ones
    total, count = shards.column_deviations()
    spread = total * space.column_scale / np.maximum(count, 1)
    if spread.max() <= GROSS_RATIO * spread.min(where=spread > 0, initial=np.inf):
        return ones
    return 1 / np.where(spread > 0, spread, spread.max())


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
