"""Setting a multi-task problem up for the solver, and reading its rounds back as metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .. import _kernels
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.sparse_rows import SparseRows, as_dense, row_hashes
from .._knn.exact import centre_of, few_of
from .._metric.metric import Metric
from .._metric.space import Space
from .._preprocessing.clipping import Code, choose_cleaner
from .._preprocessing.scalers import sparse_column_scale
from .._solver.shards.local import LocalShards, column_deviations, make_shards
from .._solver.shards.protocol import Prepare, Shards
from .._solver.shards.shard import Shard
from .._solver.shards.sparse import SparseShards
from .._solver.solver import FirstTargets, Round, Settings, Snapshot, Solver
from .._solver.square.solver import SquareSolver
from .._solver.thin.layout import Layout
from .._solver.thin.solver import ThinSolver
from .._solver.thin.working_set import ThinSet, ThinWorkingSet
from .._utils.arrays import Array
from .column_weights import diagonal_weights
from .config import FitConfig, Start
from .plan import SolverPlan, choose_plan, is_smaller_fetched, keeps_zeros
from .reduction import leading_range, projected_rows, range_size
from .structure import BlockStructure, TrainingRows
from .units import choose_units, pilot_size, require_workable_spreads, run_pilot, solver_stretch, span_of_rows


class Findings(NamedTuple):
    codes: list[Code]  # for missing values, which the fit goes without
    long_tailed: Array  # for each column


@dataclass(frozen=True)
class HeldRows:
    """`outer` leads from the data's columns to those of `X`, once that is prepared."""

    X: Any
    prepare: Prepare | None
    outer: Space
    inner: Callable[[Shards], Space]  # from there to the blocks' coordinates, before its size is set
    findings: Findings


@dataclass(frozen=True)
class Problem:
    """`outer` leads from X to the columns that the shards hold, and `inner` from those to the blocks'."""

    data: Dataset
    config: FitConfig
    start: Start
    rows: TrainingRows
    plan: SolverPlan
    outer: Space
    inner: Space
    shards: Shards
    solver: Solver | None  # None if there is nothing to learn
    findings: Findings

    @property
    def structure(self) -> BlockStructure:
        return self.rows.structure

    def metric(self, state: Round | None) -> Metric:
        """The metric after a round, or for None that of a problem with nothing to learn."""
        factors: list[Any]
        if self.solver is not None and state is not None:
            blocks = self.solver.solved_blocks(state)
            factors, floor = [block.factor for block in blocks], blocks[0].floor
        elif self.plan.has_floor:
            factors, floor = [np.empty((self.inner.size, 0))] * self.structure.n_blocks, 1
        else:
            factors, floor = [np.eye(self.inner.size)] * self.structure.n_blocks, 0
        metric = self.structure.metric(self.inner, factors, floor, self.config.penalties).lifted(self.outer)
        metric = replace(metric, padded=self.plan.columns == "range" and self.config.n_components is None)
        if self.start.frozen and (earlier := self.start.metric):
            return replace(earlier, task_factors=earlier.task_factors | metric.task_factors)
        return metric if self.config.penalties.shared else metric.with_like_outside()

    def target_tables(self) -> list[Array]:
        width = self.config.n_neighbors if self.start.targets is None else 0
        return self.rows.as_tables(self.shards.target_rows(), width)

    def snapshot(self, state: Round) -> Snapshot:
        """A round with its maps on the columns of X, which another process can take up."""
        assert self.solver is not None
        return self.solver.snapshot(state).converted(self.outer.map_on_columns)

    def restored(self, snapshot: Snapshot) -> Round:
        assert self.solver is not None
        return self.solver.restored(
            snapshot.converted(lambda maps: self.outer.factor_inside(maps).swapaxes(-1, -2))
        )


def _survey(data: Dataset, threads: int) -> tuple[Array, Array | None]:
    """The rows' hashes, and the extremes of dense columns."""
    X: Any = data.X
    if sparse.issparse(X):
        return row_hashes(X), None
    return _kernels.survey_rows(_kernels.Rows(X), threads) if data.is_local else X.survey


def require_room(data: Dataset, configs: Sequence[FitConfig]) -> None:
    """Refuses now what `set_up` would refuse for want of memory."""
    hashes, _ = _survey(data, configs[0].threads)
    for config in configs:
        rows = TrainingRows.choose(data.labels, hashes, config, Start())
        choose_plan(data, rows, len(rows.used()), config, Start())


def set_up(data: Dataset, config: FitConfig, start: Start, train: Labels | None = None) -> Problem:
    """Chooses tasks, anchors, units and the first targets. If given, `train` holds the labels that count."""
    if start.targets is not None:
        config = replace(config, retarget=0, cleans=config.cleans and config.transform.sets_size)
    hashes, extremes = _survey(data, config.threads)
    rows = TrainingRows.choose(train or data.labels, hashes, config, start)
    structure, used = rows.structure, rows.used()
    if not data.is_local and is_smaller_fetched(data, rows, len(used), config, start):
        remote: Any = data.X
        data = replace(data, X=remote.fetched())
    plan = choose_plan(data, rows, len(used), config, start)
    if plan.columns == "span":
        rows = rows.packed(hashes)
    held = held_rows(data, rows, used, extremes, plan, config, start)
    del hashes, used  # before the solver's memory peaks
    own_shards = make_shards(rows.tasks, structure.n_anchors, config.seed)
    X, shards = _open_shards(held, list(own_shards), rows, plan, config, start)
    # Factors in a range are in its coordinates already.
    basis = Space(np.ones(plan.size)) if plan.columns == "range" else held.outer
    blocks = structure.blocks(config.penalties, start, basis, plan.has_floor)
    inner, first = choose_units(shards, blocks, held.inner(shards), start.metric is not None, plan, config)

    solver: Solver | None = None
    n_rows = float(np.median([len(task.rows) for task in rows.tasks]))
    settings = Settings(
        config.push_weight, config.tol, config.max_iter, config.retarget, config.threads, n_rows
    )
    if structure.learns and plan.thin:
        solver = ThinSolver(X, own_shards, inner, blocks, first, settings, partial(_open_thin_set, config))
    elif structure.learns:
        stretch = solver_stretch(shards, blocks, inner, config)

        def square_solver(first: FirstTargets) -> SquareSolver:
            solver = SquareSolver(shards, inner, blocks, first, stretch, settings)
            if start.components is not None:
                solver.start_from(held.outer.factor_inside(start.components).T)
            return solver

        if first.retargets < config.retarget and (size := pilot_size(rows.tasks)):
            first = run_pilot(shards, first, size, square_solver)
        solver = square_solver(first)
    return Problem(data, config, start, rows, plan, held.outer, inner, shards, solver, held.findings)


def _open_shards(
    held: HeldRows, shards: list[Shard], rows: TrainingRows, plan: SolverPlan, config: FitConfig, start: Start
) -> tuple[Any, Shards]:
    """With the rows that they hold, if those are in this process."""
    given = None if start.targets is None else rows.as_positions(start.targets)
    # No row can have more targets than its class has other rows.
    k = max(1, min(config.n_neighbors, max(int(np.diff(task.class_start).max()) for task in rows.tasks) - 1))
    if config.cluster and not plan.thin:
        from .._dask.remote_shards import ClusterShards

        return None, ClusterShards(config.cluster, held.X, held.prepare, shards, k, config.max_memory, given)
    X = held.X if held.prepare is None else held.prepare(held.X, rows.tasks)
    kind = SparseShards if plan.columns == "sparse" else LocalShards
    return X, kind(X, shards, k, config.max_memory, config.threads, given)


def _open_thin_set(config: FitConfig, shards: list[Shard], layout: Layout) -> ThinSet:
    if config.cluster is None:
        return ThinWorkingSet(shards, layout, config.max_memory)
    from .._dask.remote_thin import ClusterThinSet

    return ClusterThinSet(config.cluster, shards, layout, config.max_memory)


def held_rows(
    data: Dataset,
    rows: TrainingRows,
    used: Array,
    extremes: Any,
    plan: SolverPlan,
    config: FitConfig,
    start: Start,
) -> HeldRows:
    """Sparse rows come without their `extremes`."""
    X: Any = data.X
    known, d = start.metric.space if start.metric else None, X.shape[1]
    kind = known.transform if known else config.transform
    learns_diagonal = config.diagonal and not known
    if sparse.issparse(X) and plan.columns in ("sparse", "range") and keeps_zeros(config, start):
        transform = known.transform if known else config.transform()
        space = known or Space(sparse_column_scale(X, used, transform), None, transform)
        return _on_scaled_columns(X, space, rows, Findings([], np.zeros(d, bool)), plan, config)
    if sparse.issparse(X):
        data = replace(data, X=(X := as_dense(X)))
        extremes = _kernels.survey_rows(_kernels.Rows(X), config.threads)[1]

    cleaner = choose_cleaner(data, used, extremes, kind, config.cleans)
    transform, profile = cleaner.transform, cleaner.profile
    require_workable_spreads(profile.spread, config)
    findings = Findings(list(cleaner.codes), profile.long_tailed)

    def column_scale(deviations: Callable[[], Array]) -> Array:
        if known:
            return known.column_scale
        scale = transform.column_scale(deviations(), profile)
        if not learns_diagonal:
            return scale
        return scale * diagonal_weights(data.X, rows.labels, cleaner, scale, config.diagonal, config.threads)

    if plan.columns == "dense" and not plan.has_floor:
        outer = Space(np.ones(d), None, transform)
        return HeldRows(
            X, cleaner, outer, lambda shards: known or Space(column_scale(shards.column_deviations)), findings
        )
    X = cleaner(X if rows.numbers is None else X[rows.numbers], rows.tasks)
    scale = column_scale(lambda: column_deviations(X, rows.tasks))
    if plan.columns != "span":
        return _on_scaled_columns(X, known or Space(scale, None, transform), rows, findings, plan, config)
    outer, inside = span_of_rows(X, scale, transform, config.n_components or 0)
    return HeldRows(inside, None, outer, lambda _: Space(np.ones(outer.size)), findings)


def _on_scaled_columns(
    X: Any, space: Space, rows: TrainingRows, findings: Findings, plan: SolverPlan, config: FitConfig
) -> HeldRows:
    """With so many columns the scale and any projection are applied at once, to need no d x d map."""
    scale, projection = space.column_scale, None
    if plan.columns == "range" and space.projection is None:
        size = range_size(rows.tasks, config.n_components, len(scale))
        space = replace(space, projection=leading_range(X, scale, rows.tasks, size, config.threads))
    if space.projection is not None:
        X, projection = projected_rows(X, space.projection * scale, config.threads), np.eye(space.size)
    elif sparse.issparse(X):
        X = SparseRows((X.data * scale[X.indices], X.indices, X.indptr), X.shape)
    elif np.ptp(scale):
        X = (X - centre_of(few_of(X))) * scale
    else:
        return HeldRows(
            X, None, replace(space, column_scale=np.ones(len(scale))), lambda _: Space(scale), findings
        )
    return HeldRows(X, None, space, lambda _: Space(np.ones(space.size), projection), findings)
