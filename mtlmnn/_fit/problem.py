"""Setting a multi-task problem up for the solver, and reading its rounds back as metrics."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _kernels
from .._data.copies import Copies, merge_copies, relative_weights
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.missing_codes import Code
from .._data.targets import as_positions, as_tables
from .._model.metric import Metric
from .._model.space import Space
from .._search.task_rows import TaskRows
from .._solver.shards.local import LocalShards, column_deviations, make_shards
from .._solver.shards.protocol import Prepare, Shards
from .._solver.solver import Round, Settings, Snapshot, Solver
from .._system.arrays import Array
from .._system.memory import require_memory
from .cleaning import choose_cleaner
from .config import FitConfig, Start
from .roster import Roster
from .units import choose_units, require_workable_spreads, solver_stretch, span_of_rows
from .weights import Weights

# For each entry of each block: the L-BFGS history, and about twenty float64 arrays.
_BYTES_PER_ENTRY = 220


@dataclass(frozen=True)
class Problem:
    """`outer` leads from X to the columns that the shards hold, and `inner` from those to the blocks'."""

    data: Dataset
    config: FitConfig
    start: Start
    roster: Roster
    outer: Space
    inner: Space
    shards: Shards
    solver: Solver | None  # None if there is nothing to learn
    row_numbers: Array | None  # of the shards' rows in X, unless they are numbered alike
    copies: Copies | None
    codes: list[Code]

    def metric(self, state: Round | None) -> Metric:
        """The metric after a round, or for None that of a problem with nothing to learn."""
        if self.solver is None or state is None:
            factors = [np.eye(self.inner.size)] * self.roster.n_blocks
        else:
            factors = self.solver.block_factors(state)
        metric = self.roster.metric(self.inner, factors, self.config.weights).lifted(self.outer)
        if self.start.frozen and (earlier := self.start.metric):
            return replace(earlier, task_factors=earlier.task_factors | metric.task_factors)
        return metric if self.config.weights.shared else metric.with_like_outside()

    def target_tables(self) -> list[Array]:
        found = [
            (self.roster.numbers[t], anchors, targets) for t, anchors, targets in self.shards.target_rows()
        ]
        if (numbers := self.row_numbers) is not None:
            found = [
                (t, numbers[own], np.where(targets < 0, -1, numbers[targets])) for t, own, targets in found
            ]
        width = self.config.n_neighbors if self.start.targets is None else 0
        tables = as_tables(self.data.labels, found, width)
        if self.copies is not None:
            self.copies.give_targets(tables)
        return tables

    def snapshot(self, state: Round) -> Snapshot:
        """A round with its maps on the columns of X, which another process can take up."""
        assert self.solver is not None
        return self.solver.snapshot(state).converted(self.outer.map_on_columns)

    def restored(self, snapshot: Snapshot) -> Round:
        assert self.solver is not None
        return self.solver.restored(
            snapshot.converted(lambda maps: self.outer.factor_inside(maps).swapaxes(1, 2))
        )

    def reweighed(self, weights: Weights) -> "Problem | None":
        """Goes on from the best round under other weights, or is None if those call for other blocks."""
        config = replace(self.config, weights=weights)
        if self.solver is None or _pattern(config) != _pattern(self.config):
            return None
        self.solver.reweigh(self.roster.weights_of_blocks(weights))
        return replace(self, config=config)


def _pattern(config: FitConfig) -> list[bool]:
    """Which blocks there are, and whether the solver may stretch their coordinates."""
    weights = config.weights
    values = np.array(
        [weights.shared, *(weight for weight, _ in weights.groups.values()), *weights.tasks.values()]
    )
    return [*np.isinf(values), config.transform.sets_size or values[np.isfinite(values)].any()]


def set_up(data: Dataset, config: FitConfig, start: Start, train: Labels | None = None) -> Problem:
    """Chooses tasks, anchors, units and the first targets. If given, `train` holds the labels that count."""
    if start.targets is not None:
        config = replace(config, retarget=0, cleans=config.cleans and config.transform.sets_size)
    X: Any = data.X
    hashes, extremes = _kernels.survey_rows(_kernels.Rows(X), config.threads) if data.is_local else X.survey
    labels, copies = (train or data.labels).counted, None
    if config.cleans and start.targets is None:
        labels, copies = merge_copies(labels, hashes)
    roster = Roster.choose(labels, config, start)
    tasks = list(map(labels.task_rows, roster.numbers))
    tasks = relative_weights(tasks) if config.cleans else tasks
    rows, d, known = _rows_in(tasks, len(X)), X.shape[1], start.metric.space if start.metric else None
    wide = d > len(rows) and data.is_local and (known is None or known.projection is None)
    _require_room(len(rows) if wide else d, config.n_components, roster.n_blocks)

    cleaner = choose_cleaner(
        data, rows, extremes, known.transform if known else config.transform, config.cleans
    )
    require_workable_spreads(cleaner.profile.spread, config)
    transform, row_numbers = cleaner.transform, None
    if wide:
        tasks = _in_order_of_content(tasks, hashes)
    given = _given_positions(start, labels, roster, tasks)
    if wide:
        row_numbers, tasks = _renumbered(tasks, len(X))
        X = cleaner(X[row_numbers], tasks)
        scale = (
            known.column_scale
            if known
            else transform.column_scale(column_deviations(X, tasks), cleaner.profile)
        )
        outer, X = span_of_rows(X, scale, transform, config.n_components or 0)
        shards = _open_shards(X, None, tasks, given, roster, config)
        inner = Space(np.ones(outer.size))
    else:
        outer = Space(np.ones(d), None, transform)
        shards = _open_shards(X, cleaner, tasks, given, roster, config)
        inner = known or Space(transform.column_scale(shards.column_deviations(), cleaner.profile))
    del hashes
    blocks = roster.blocks(config.weights, start, outer)
    inner, first = choose_units(shards, blocks, inner, known is not None, config)

    solver = None
    if roster.learns:
        settings = Settings(config.push_weight, config.tol, config.max_iter, config.retarget, config.threads)
        solver = Solver(shards, inner, blocks, first, solver_stretch(shards, blocks, inner, config), settings)
        if start.components is not None:
            solver.start_from(outer.factor_inside(start.components).T)
    return Problem(
        data, config, start, roster, outer, inner, shards, solver, row_numbers, copies, list(cleaner.codes)
    )


def _rows_in(tasks: list[TaskRows], n_rows: int) -> Array:
    used = np.zeros(n_rows, bool)
    for task in tasks:
        used[task.rows] = True
    return np.flatnonzero(used)


def _in_order_of_content(tasks: list[TaskRows], hashes: Array) -> list[TaskRows]:
    return [task if task.weights is None else task.sorted_by(hashes[task.rows]) for task in tasks]


def _renumbered(tasks: list[TaskRows], n_rows: int) -> tuple[Array, list[TaskRows]]:
    """The tasks' rows in the order of their first appearance, and the tasks with numbers among those."""
    rows = np.concatenate([task.rows for task in tasks])
    rows = rows[np.sort(np.unique(rows, return_index=True)[1])]
    places = np.empty(n_rows, np.intp)
    places[rows] = np.arange(len(rows))
    return rows, [replace(task, rows=places[task.rows]) for task in tasks]


def _given_positions(
    start: Start, labels: Labels, roster: Roster, tasks: list[TaskRows]
) -> list[Array] | None:
    if start.targets is None:
        return None
    return list(map(as_positions, (start.targets[labels.column(t)] for t in roster.numbers), tasks))


def _open_shards(
    X: Array,
    prepare: Prepare | None,
    tasks: list[TaskRows],
    given: list[Array] | None,
    roster: Roster,
    config: FitConfig,
) -> Shards:
    shards = make_shards(tasks, roster.n_anchors, config.seed)
    # No row can have more targets than its class has other rows.
    k = max(1, min(config.n_neighbors, max(int(np.diff(task.class_start).max()) for task in tasks) - 1))
    if config.on_cluster:
        return config.on_cluster(X, prepare, shards, k, config.max_memory, given)
    X = X if prepare is None else prepare(X, tasks)
    return LocalShards(X, shards, k, config.max_memory, config.threads, given)


def _require_room(d: int, n_components: int | None, n_blocks: int) -> None:
    r = d if n_components is None else min(d, n_components)
    advice = "Set n_components" if n_components is None else "Lower n_components, or reduce the columns first"
    if n_blocks > 1:
        advice += ", or set gamma=inf to learn the shared metric alone"
    needed = _BYTES_PER_ENTRY * n_blocks * float(r) ** 2 + 100 * float(d) ** 2
    require_memory(
        needed, f"Learning {n_blocks} metric{'s' * (n_blocks > 1)} of {r} x {r} on {d} columns", advice
    )
