"""Setting a multi-task problem up for the solver, and reading its rounds back as metrics."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _kernels
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.missing_codes import Code
from .._model.metric import Metric
from .._model.space import Space
from .._solver.shards.local import LocalShards, column_deviations, make_shards
from .._solver.shards.protocol import Prepare, Shards
from .._solver.solver import Round, Settings, Snapshot, Solver
from .._system.arrays import Array
from .._system.memory import require_memory
from .cleaning import choose_cleaner
from .config import FitConfig, Start
from .diagonal import diagonal_weights
from .roster import Roster
from .training_rows import TrainingRows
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
    rows: TrainingRows
    outer: Space
    inner: Space
    shards: Shards
    solver: Solver | None  # None if there is nothing to learn
    codes: list[Code]  # for missing values, which the fit goes without
    long_tailed: Array  # for each column

    @property
    def roster(self) -> Roster:
        return self.rows.roster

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
        width = self.config.n_neighbors if self.start.targets is None else 0
        return self.rows.as_tables(self.shards.target_rows(), width)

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
    rows = TrainingRows.choose(train or data.labels, hashes, config, start)
    roster, used, d = rows.roster, rows.used(), X.shape[1]
    known = start.metric.space if start.metric else None
    wide = d > len(used) and data.is_local and (known is None or known.projection is None)
    _require_room(len(used) if wide else d, config.n_components, roster.n_blocks)

    cleaner = choose_cleaner(
        data, used, extremes, known.transform if known else config.transform, config.cleans
    )
    transform, profile = cleaner.transform, cleaner.profile
    require_workable_spreads(profile.spread, config)

    def column_scale(deviations: Array) -> Array:
        scale = transform.column_scale(deviations, profile)
        if not config.diagonal:
            return scale
        return scale * diagonal_weights(data.X, rows.labels, cleaner, scale, config.diagonal, config.threads)

    if wide:
        rows = rows.packed(hashes)
        X = cleaner(X[rows.numbers], rows.tasks)
        scale = known.column_scale if known else column_scale(column_deviations(X, rows.tasks))
        outer, X = span_of_rows(X, scale, transform, config.n_components or 0)
        shards = _open_shards(X, None, rows, config, start)
        inner = Space(np.ones(outer.size))
    else:
        outer = Space(np.ones(d), None, transform)
        shards = _open_shards(X, cleaner, rows, config, start)
        inner = known or Space(column_scale(shards.column_deviations()))
    del hashes, used  # before the solver's memory peaks
    blocks = roster.blocks(config.weights, start, outer)
    inner, first = choose_units(shards, blocks, inner, known is not None, config)

    solver = None
    if roster.learns:
        n_rows = float(np.median([len(task.rows) for task in rows.tasks]))
        settings = Settings(config.push_weight, config.tol, config.max_iter, config.retarget, config.threads, n_rows)
        solver = Solver(shards, inner, blocks, first, solver_stretch(shards, blocks, inner, config), settings)
        if start.components is not None:
            solver.start_from(outer.factor_inside(start.components).T)
    return Problem(
        data, config, start, rows, outer, inner, shards, solver, list(cleaner.codes), profile.long_tailed
    )


def _open_shards(
    X: Array, prepare: Prepare | None, rows: TrainingRows, config: FitConfig, start: Start
) -> Shards:
    given = None if start.targets is None else rows.as_positions(start.targets)
    shards = make_shards(rows.tasks, rows.roster.n_anchors, config.seed)
    # No row can have more targets than its class has other rows.
    k = max(1, min(config.n_neighbors, max(int(np.diff(task.class_start).max()) for task in rows.tasks) - 1))
    if config.on_cluster:
        return config.on_cluster(X, prepare, shards, k, config.max_memory, given)
    X = X if prepare is None else prepare(X, rows.tasks)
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
