"""Which tasks and rows take part in a fit, and which blocks it learns.

`config` defines *blocks*. A block is stored as a *factor* F, and equals F F'. In very wide problems the
shared block also has a *floor*, a multiple of the identity, so that its factor can be thin. An *anchor* is a
row whose margin violations count in the loss; `max_anchors` limits their number.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.copies import merge_copies, relative_weights
from .._data.labels import Labels
from .._knn.task_rows import TaskRows
from .._metric.metric import Group, Metric
from .._metric.space import Space
from .._solver.blocks import Block
from .._solver.shards.shard import allocate_draws
from .._utils.arrays import Array
from .config import FitConfig, Penalties, Start


@dataclass(frozen=True)
class BlockStructure:
    """The tasks of a fit and their blocks. The solver knows a task by its index in `numbers`.

    Blocks come in the order shared, groups, tasks. Checkpoints rely on that.
    """

    penalties: Penalties
    numbers: list[int]  # each task's number in the labels
    keys: list[Any]  # and its key
    n_anchors: Array  # (n_tasks,)
    sampled: bool  # whether `max_anchors` left any row out
    learns: bool  # whether any block can change. If none can, a fit only chooses units and targets
    groups: dict[Any, tuple[int, ...]]  # the tasks of each group that has a block, by the group's name
    with_block: list[int]  # the tasks that have a block of their own

    @classmethod
    def choose(cls, labels: Labels, config: FitConfig, start: Start) -> "BlockStructure":
        """Choose the tasks that take part, and share the anchors out among them.

        A task takes part if it has rows and one of its blocks can change. If no block can, all tasks do.
        """
        penalties, keys = config.penalties, labels.task_keys
        free_sizes = labels.sizes * _can_change(keys, penalties, start.frozen)
        learns = bool(free_sizes.any())
        sizes = free_sizes if learns else labels.sizes
        n_anchors = sizes if config.max_anchors is None else allocate_draws(config.max_anchors, sizes)
        numbers, sampled = np.flatnonzero(n_anchors).tolist(), bool(n_anchors.sum() < sizes.sum())
        places = {keys[number]: place for place, number in enumerate(numbers)}
        groups = {}
        for name, (weight, members) in penalties.groups.items():
            has_block = name in start.metric.groups if start.metric and start.frozen else weight < math.inf
            if has_block and (tasks := {places[key] for key in members if key in places}):
                groups[name] = tuple(sorted(tasks))
        with_block = [place for key, place in places.items() if penalties.of_task(key) < math.inf]
        return cls(penalties, numbers, list(places), n_anchors[numbers], sampled, learns, groups, with_block)

    @property
    def n_blocks(self) -> int:
        """The number of blocks, including the shared one."""
        return 1 + len(self.groups) + len(self.with_block)

    @property
    def weights(self) -> list[float]:
        """The penalty weight of each block."""
        of_groups = [self.penalties.groups[name][0] for name in self.groups]
        of_tasks = [self.penalties.of_task(self.keys[task]) for task in self.with_block]
        return [self.penalties.shared, *of_groups, *of_tasks]

    def n_frozen(self, start: Start) -> int:
        """Return how many of the first blocks are held fixed."""
        return 1 + len(self.groups) if start.frozen else int(math.isinf(self.penalties.shared))

    def blocks(self, start: Start, outer: Space, has_floor: bool) -> list[Block]:
        """Return the blocks for the solver, with the factors of `start.metric` as their first values.

        Those factors are converted to the coordinates of `outer`. With `has_floor`, the shared block keeps
        the floor that it had.
        """
        factors: list[Array | None] = [None] * self.n_blocks
        floor = 0.0
        if metric := start.metric:
            added = [metric.groups[name].factor if name in metric.groups else None for name in self.groups]
            added += [metric.task_factors.get(self.keys[task]) for task in self.with_block]
            factors[1:] = [None if factor is None else outer.projected(factor) for factor in added]
        if metric and (start.frozen or math.isfinite(self.penalties.shared)):
            if has_floor and metric.span is not None and not (start.frozen and metric.has_span):
                # A factor that was learned in the span of few rows is not a thin addition to the floor. Only
                # its excess over the floor would be of use, so it starts again with no columns.
                factors[0] = outer.projected(metric.shared[:, :0] if metric.has_span else metric.shared)
                floor = metric.outside**2
            else:
                factors[0] = metric.shared_within(outer)
        tasks = [tuple(range(len(self.keys))), *self.groups.values(), *((t,) for t in self.with_block)]
        return [
            Block(weight, b == 0, tasks[b], b < self.n_frozen(start), factors[b], floor if b == 0 else 0.0)
            for b, weight in enumerate(self.weights)
        ]

    def metric(self, space: Space, factors: list[Array], floor: float) -> Metric:
        """Return the `Metric` that has these `factors`, one for each block, in the coordinates of `space`."""
        remaining = iter(factors)
        shared = next(remaining)
        groups = {name: Group(self.penalties.groups[name][1], next(remaining)) for name in self.groups}
        by_task = {self.keys[task]: next(remaining) for task in self.with_block}
        return Metric(space, shared, shared[:, :0] if floor else None, by_task, groups, math.sqrt(floor or 1))


def _can_change(keys: list[Any], penalties: Penalties, frozen: bool) -> list[bool]:
    """Return for each task whether any block of its metric is free to change."""
    if not frozen and math.isfinite(penalties.shared):
        return [True] * len(keys)
    groups = () if frozen else penalties.groups.values()
    in_free_group = {key for weight, members in groups if math.isfinite(weight) for key in members}
    return [key in in_free_group or math.isfinite(penalties.of_task(key)) for key in keys]


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a fit learns from, and the conversions between their numbering and the user's."""

    labels: Labels  # as given to the fit
    structure: BlockStructure
    tasks: list[TaskRows]  # for each task of the structure: its distinct rows of non-zero weight
    merged_into: Array | None  # as `merge_copies` returns it, for the entries of non-zero weight
    numbers: Array | None = None  # if `tasks` has renumbered the rows: their numbers in X

    @classmethod
    def choose(cls, labels: Labels, hashes: Array, config: FitConfig, start: Start) -> "TrainingRows":
        """Drop the rows of weight zero, merge copies by the rows' `hashes`, and choose the blocks.

        Copies stay apart if targets are given, since those refer to single rows.
        """
        distinct, merged_into = labels.without_zero_weights, None
        if config.cleans and start.targets is None:
            distinct, merged_into = merge_copies(distinct, hashes)
        structure = BlockStructure.choose(distinct, config, start)
        tasks = list(map(distinct.task_rows, structure.numbers))
        return cls(labels, structure, relative_weights(tasks) if config.cleans else tasks, merged_into)

    def used(self) -> Array:
        """Return the ascending numbers in X of the rows that are in any task."""
        used = np.zeros(self.labels.n_rows, bool)
        for task in self.tasks:
            used[self.in_x(task.rows)] = True
        return np.flatnonzero(used)

    def renumbered(self, hashes: Array) -> "TrainingRows":
        """Return the same rows numbered from 0, for a fit in their span.

        The span's basis follows their order. Weighted rows are ordered by their hashes, so that the basis is
        the same wherever in X a row and its copies stand.
        """
        tasks = [task if task.weights is None else task.sorted_by(hashes[task.rows]) for task in self.tasks]
        numbers = pd.unique(np.concatenate([task.rows for task in tasks]))  # in order of first appearance
        places = np.empty(self.labels.n_rows, np.intp)
        places[numbers] = np.arange(len(numbers))
        return replace(self, tasks=[replace(task, rows=places[task.rows]) for task in tasks], numbers=numbers)

    def in_x(self, rows: Array) -> Array:
        """Return row numbers of `tasks` as numbers in X. -1 stays -1."""
        return rows if self.numbers is None else np.where(rows < 0, -1, self.numbers[rows])

    def target_positions(self, tables: Sequence[Array]) -> list[Array]:
        """Convert a table of targets for each column of y into one for each task, as the shards take them.

        Each has shape (n_task_rows, n_neighbors), and holds positions in the task's `rows`. Targets that take
        no part in the fit become -1, and every -1 is moved to the end of its row.
        """
        by_task = []
        for number, task in zip(self.structure.numbers, self.tasks, strict=True):
            table, rows = tables[self.labels.column(number)], self.in_x(task.rows)
            position = np.full(len(table) + 1, -1, np.int32)  # the extra entry maps -1 to -1
            position[rows] = np.arange(len(rows))
            targets = position[table[rows]]
            by_task.append(np.take_along_axis(targets, np.argsort(targets < 0, kind="stable"), axis=1))
        return by_task

    def target_tables(self, found: list[tuple[int, Array, Array]], min_width: int) -> list[Array]:
        """Convert the result of `Shards.target_rows` into a table of targets for each column of y.

        Each has shape (n_rows, at least `min_width`), and holds row numbers in X, or -1. A copy gets the
        targets of the row that it was merged into.
        """
        width = max(min_width, *(targets.shape[1] for _, _, targets in found))
        tables = [np.full((self.labels.n_rows, width), -1, np.intp) for _ in self.labels.classes]
        for task, anchors, targets in found:
            table = tables[self.labels.column(self.structure.numbers[task])]
            table[self.in_x(anchors), : targets.shape[1]] = self.in_x(targets)
        if self.merged_into is not None:
            labels = self.labels.without_zero_weights
            for column, table in enumerate(tables):
                entries = labels.entries_in(column)
                table[labels.rows[entries]] = table[labels.rows[self.merged_into[entries]]]
        return tables
