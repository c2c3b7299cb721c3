"""Setting a fit up for the solver, and reading the solver's state back as a metric.

The set-up is one straight line: choose the rows, plan, clean, scale, reduce, choose the targets, and make the
solver. Whether the rows are dense, sparse or on a cluster is decided once, in the plan. A *shard* holds the
rows of one task and sums the loss over them, in this process or on a worker.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.sparse_rows import SparseRows, as_dense
from .._knn.index import median_centre, small_sample
from .._knn.task_rows import TaskRows
from .._metric.maps import LinearMap
from .._metric.metric import Metric
from .._metric.space import Space
from .._preprocessing.clipping import Cleaner, choose_cleaner
from .._preprocessing.column_stats import column_deviations, sample_rows
from .._preprocessing.scalers import sparse_column_scale
from .._rules.column_weights import diagonal_weights
from .._solver.blocks import Block
from .._solver.shards.local import LocalShards, Shards, SparseShards, make_shards
from .._solver.shards.shard import Shard
from .._solver.solver import FirstTargets, Round, Settings, Solver
from .._solver.square.solver import SquareSolver
from .._solver.thin.layout import Layout
from .._solver.thin.solver import ThinSolver
from .._solver.thin.working_set import ThinSet, ThinWorkingSet
from .._utils.arrays import Array
from .config import FitConfig, Start
from .plan import choose_plan
from .reduction import leading_range, range_size, span_of_rows
from .structure import TrainingRows
from .units import choose_units, pilot_size, require_workable_spreads, run_pilot, sample_size, solver_stretch


def require_room(data: Dataset, configs: Sequence[FitConfig]) -> None:
    """Raise the MemoryError that a fresh fit with any of these `configs` would raise, without fitting."""
    hashes, _ = data.survey(configs[0].threads)
    for config in configs:
        choose_plan(data, TrainingRows.choose(data.labels, hashes, config, Start()), config, Start())


class Problem:
    """A fit that is ready for its first round. `train` holds the labels to learn from, if not all of them.

    Two changes of coordinates lead from X to the blocks. `outer` is applied to the rows once, and gives the
    columns that the `shards` hold. `inner` leads on from those, and the solver applies it as it goes.

    `cleaner` is None for rows that stay sparse, and `solver` is None if no block can change.
    """

    outer: Space
    shards: Shards

    def __init__(self, data: Dataset, config: FitConfig, start: Start, train: Labels | None = None) -> None:
        if start.targets is not None:
            config = replace(config, retarget=0, cleans=config.cleans and config.transform.sets_size)
        self.data, self.config, self.start = data, config, start
        self._known = start.metric.space if start.metric else None

        # Choose the rows and blocks, and plan the form of the problem.
        hashes, extremes = data.survey(config.threads)
        self.rows = TrainingRows.choose(train or data.labels, hashes, config, start)
        self.plan = plan = choose_plan(data, self.rows, config, start)
        if plan.coordinates == "span":
            self.rows = self.rows.renumbered(hashes)
        if plan.storage == "dense" and not data.is_local:
            self.data = replace(data, X=data.X.fetch())
        del hashes  # before the solver's memory peaks
        self._task_shards = make_shards(self.rows.tasks, self.rows.structure.n_anchors, config.seed)

        # Clean, scale and reduce the rows, and give them to the shards.
        self.cleaner: Cleaner | None = None
        inner = self._prepare_sparse() if plan.storage == "sparse" else self._prepare_dense(extremes)

        # An earlier metric's factors are in the coordinates of its range already, so they need no projection.
        basis = Space(np.ones(plan.size)) if plan.coordinates == "range" else self.outer
        blocks = self.rows.structure.blocks(start, basis, plan.has_floor)

        # Choose the targets and the final units, and make the solver.
        is_fresh = config.retarget > 0 and start.metric is None and not plan.thin
        size = sample_size(self.rows.tasks) if is_fresh and self.rows.structure.sampled else None
        settled = start.metric is not None
        self.inner, first = choose_units(self.shards, blocks, inner, settled, size, plan, config)
        self.solver = self._make_solver(blocks, first) if self.rows.structure.learns else None

    def _prepare_sparse(self) -> Space:
        """Scale and reduce rows that stay sparse, and open the shards. Return `inner` before it is sized."""
        X, space = self.data.X, self._known
        if space is None:
            transform = self.config.transform()
            space = Space(sparse_column_scale(X, self.rows.used(), transform), None, transform)
        X, outer, inner = self._reduce(X, space)
        self._open_shards(X, outer)
        return inner

    def _prepare_dense(self, extremes: Any) -> Space:
        """Clean, scale and reduce dense rows, and open the shards. Return `inner` before it is sized."""
        data, rows, config, known = self.data, self.rows, self.config, self._known
        if extremes is None:  # the rows came sparse
            data = replace(data, X=as_dense(data.X))
            _, extremes = data.survey(config.threads)
        transform = known.transform if known else config.transform
        self.cleaner = cleaner = choose_cleaner(
            data, rows.used(), extremes, transform, config.bundles, config.cleans, self.start.ordinary
        )
        known = known and replace(known, transform=cleaner.transform)
        require_workable_spreads(cleaner.profile.spread, config)

        def column_scale(deviations: Array) -> Array:
            if config.column_scale is not None:
                return config.column_scale
            scale, rounds = cleaner.column_scale(deviations), config.diagonal
            if not rounds:
                return scale
            return scale * diagonal_weights(data.X, rows.labels, cleaner, scale, rounds, config.threads)

        if self.plan.coordinates == "columns" and not self.plan.has_floor:
            # The usual case. The shards clean their rows wherever they are, and scale them by d x d maps.
            self._open_shards(data.X, Space(np.ones(data.X.shape[1]), None, cleaner.transform), cleaner)
            return known or Space(column_scale(self.shards.column_deviations()))
        X = cleaner(data.X if rows.numbers is None else data.X[rows.numbers], rows.tasks)
        space = known or Space(column_scale(column_deviations(X, rows.tasks)), None, cleaner.transform)
        X, outer, inner = self._reduce(X, space)
        self._open_shards(X, outer)
        return inner

    def _reduce(self, X: Any, space: Space) -> tuple[Any, Space, Space]:
        """Apply the scale and any projection to the rows themselves, since d x d maps would be too large.

        Return the rows for the shards, the space `outer`, and the space `inner` before it is sized.
        """
        scale, tasks, config = space.column_scale, self.rows.tasks, self.config
        if self.plan.coordinates == "span":
            basis, X = span_of_rows(X, scale, config.n_components or 0)
            return X, replace(space, projection=basis), Space(np.ones(len(basis)))
        if self.plan.coordinates == "range" and space.projection is None:
            size = range_size(tasks, config.n_components, len(scale))
            space = replace(space, projection=leading_range(X, scale, tasks, size, config.threads))
        ones = np.ones(space.size)
        if space.projection is not None:
            X = LinearMap(space.projection * scale).apply(X, None, None, config.threads)
            return X, space, Space(ones, np.eye(space.size))
        if self.plan.storage == "sparse":
            return SparseRows((X.data * scale[X.indices], X.indices, X.indptr), X.shape), space, Space(ones)
        if np.ptp(scale):
            return (X - median_centre(small_sample(X))) * scale, space, Space(ones)
        return X, replace(space, column_scale=ones), Space(scale)  # one factor for all needs no copy of X

    def _open_shards(self, X: Any, outer: Space, cleaner: Cleaner | None = None) -> None:
        """Give the shards these rows, which are in the coordinates `outer` once any `cleaner` is applied."""
        config, tasks, shards = self.config, self.rows.tasks, list(self._task_shards)
        self.outer = outer
        given = None if self.start.targets is None else self.rows.target_positions(self.start.targets)
        # No row can have more targets than its class has other rows.
        largest_class = max(int(np.diff(task.class_start).max()) for task in tasks)
        k = max(1, min(config.n_neighbors, largest_class - 1))
        if config.cluster and not self.plan.thin:
            from .._dask.remote_shards import ClusterShards

            self.shards = ClusterShards(config.cluster, X, cleaner, shards, k, config.max_memory, given)
        else:
            self._X = X if cleaner is None else cleaner(X, tasks)
            kind = SparseShards if isinstance(X, SparseRows) else LocalShards
            self.shards = kind(self._X, shards, k, config.max_memory, config.threads, given)

    def _make_solver(self, blocks: list[Block], first: FirstTargets) -> Solver:
        """Return the solver that the plan calls for, after a pilot if the tasks are large."""
        config = self.config
        n_rows = float(np.median([len(task.rows) for task in self.rows.tasks]))
        n_rows = min(n_rows, first.sample_size or n_rows)
        settings = Settings(
            config.push_weight, config.tol, config.max_iter, config.retarget, config.threads, n_rows
        )
        if self.plan.thin:
            open_set = partial(_open_thin_set, config)
            return ThinSolver(self._X, self._task_shards, self.inner, blocks, first, settings, open_set)
        stretch = solver_stretch(self.shards, blocks, self.inner, config)

        def square_solver(first: FirstTargets) -> SquareSolver:
            solver = SquareSolver(self.shards, self.inner, blocks, first, stretch, settings)
            if self.start.components is not None:
                solver.start_from(self.outer.factor_inside(self.start.components).T)
            return solver

        if first.retargets < config.retarget and (size := pilot_size(self.rows.tasks)):
            first = run_pilot(self.shards, first, first.sample_size or size, square_solver)
        return square_solver(first)

    @cached_property
    def _centres(self) -> dict[Any, Array]:
        """The mean of a sample of each task's cleaned rows. Sparse rows lie near the origin already."""
        structure = self.rows.structure
        if self.cleaner is None or structure.n_blocks == 1:
            return {}
        samples = [self.rows.in_x(sample_rows(task.rows)) for task in self.rows.tasks]
        rows = np.unique(np.concatenate(samples))
        tasks = [TaskRows(rows.searchsorted(own), np.array([0, len(own)])) for own in samples]
        means = self.data.summarise(rows, partial(self.cleaner.means, tasks=tasks))
        return dict(zip(structure.keys, means, strict=True))

    def metric(self, state: Round | None) -> Metric:
        """Return the metric on the columns of X after the round `state`, or for None the initial one."""
        structure, size = self.rows.structure, self.inner.size
        factors: list[Any]
        if self.solver is not None and state is not None:
            blocks = self.solver.solved_blocks(state)
            factors, floor = [block.factor for block in blocks], blocks[0].floor
        elif self.plan.has_floor:
            factors, floor = [np.empty((size, 0))] * structure.n_blocks, 1
        else:
            factors, floor = [np.eye(size)] * structure.n_blocks, 0
        metric = structure.metric(self.inner, factors, floor).lifted(self.outer)
        if self.start.frozen and (earlier := self.start.metric):
            space = replace(earlier.space, transform=metric.space.transform)  # it may know further sentinels
            centres = None if earlier.centres is None else earlier.centres | self._centres
            return replace(
                earlier, space=space, task_factors=earlier.task_factors | metric.task_factors, centres=centres
            )
        padded = self.plan.coordinates == "range" and self.config.n_components is None
        keys = self.data.labels.task_keys
        metric = replace(
            metric, padded=padded, centres=self._centres, anchor=keys[0] if len(keys) == 1 else None
        )
        return metric if self.config.penalties.shared else metric.with_like_outside()


def _open_thin_set(config: FitConfig, shards: list[Shard], layout: Layout) -> ThinSet:
    """Return the thin solver's working set of pairs, in this process or on the cluster."""
    if config.cluster is None:
        return ThinWorkingSet(shards, layout, config.max_memory)
    from .._dask.remote_shards import ClusterThinSet

    return ClusterThinSet(config.cluster, shards, layout, config.max_memory)
