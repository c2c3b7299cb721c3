"""Setting a multi-task problem up for the solver, and reading its rounds back as metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .. import _kernels
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.sparse_rows import row_hashes
from .._metric.metric import Metric
from .._metric.space import Space
from .._solver.shards.local import LocalShards, make_shards
from .._solver.shards.protocol import Shards
from .._solver.shards.shard import Shard
from .._solver.shards.sparse import SparseShards
from .._solver.solver import FirstTargets, Round, Settings, Snapshot, Solver
from .._solver.square.solver import SquareSolver
from .._solver.thin.layout import Layout
from .._solver.thin.solver import ThinSolver
from .._solver.thin.working_set import ThinSet, ThinWorkingSet
from .._utils.arrays import Array
from .config import FitConfig, Start
from .held_rows import Findings, HeldRows, held_rows
from .pilot import pilot_size, run_pilot
from .plan import SolverPlan, choose_plan, is_smaller_fetched
from .structure import BlockStructure
from .training_rows import TrainingRows
from .units import choose_units, solver_stretch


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
