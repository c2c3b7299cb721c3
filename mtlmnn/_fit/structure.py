"""Which tasks take part in a fit, and which blocks it has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.copies import Copies, merge_copies, relative_weights
from .._data.labels import Labels
from .._data.targets import as_positions, as_tables
from .._knn.task_rows import TaskRows
from .._metric.metric import Group, Metric
from .._metric.space import Space
from .._solver.blocks import Block
from .._solver.shards.anchors import share_out
from .._utils.arrays import Array
from .config import FitConfig, Penalties, Start


@dataclass(frozen=True)
class BlockStructure:
    """The solver knows a task by its place in these lists.

    Blocks come in the order shared, groups, tasks. Checkpoints rely on that.
    """

    numbers: list[int]  # each task's place in the labels
    keys: list[Any]
    n_anchors: Array
    sampled: bool
    learns: bool  # without a block that can move, only units and targets are chosen
    groups: dict[Any, tuple[int, ...]]
    with_own_block: list[int]

    @classmethod
    def choose(cls, labels: Labels, config: FitConfig, start: Start) -> "BlockStructure":
        weights, keys = config.penalties, labels.task_keys
        sizes = labels.sizes * _can_move(keys, weights, start.frozen)
        learns = bool(sizes.any())
        sizes = sizes if learns else labels.sizes
        shares = sizes if config.max_anchors is None else share_out(config.max_anchors, sizes)
        numbers = np.flatnonzero(shares).tolist()
        places = {keys[number]: place for place, number in enumerate(numbers)}
        kept = start.metric.groups if start.metric and start.frozen else None
        groups = {
            name: tasks
            for name, (weight, members) in weights.groups.items()
            if (math.isfinite(weight) if kept is None else name in kept)
            and (tasks := tuple(sorted({places[key] for key in members if key in places})))
        }
        own = [place for key, place in places.items() if math.isfinite(weights.of_task(key))]
        return cls(
            numbers, list(places), shares[numbers], bool(shares.sum() < sizes.sum()), learns, groups, own
        )

    @property
    def n_blocks(self) -> int:
        return 1 + len(self.groups) + len(self.with_own_block)

    def weights_of_blocks(self, weights: Penalties) -> list[float]:
        own = (weights.of_task(self.keys[task]) for task in self.with_own_block)
        return [weights.shared, *(weights.groups[name][0] for name in self.groups), *own]

    def blocks(self, weights: Penalties, start: Start, outer: Space, has_floor: bool) -> list[Block]:
        """Factors to go on from come in the coordinates of `outer`. The shared one may keep a floor."""
        factors: list[Array | None] = [None] * self.n_blocks
        floor = 0.0
        if metric := start.metric:
            added = [metric.groups[name].factor if name in metric.groups else None for name in self.groups]
            added += [metric.task_factors.get(self.keys[task]) for task in self.with_own_block]
            factors = [None, *(None if own is None else outer.projected(own) for own in added)]
            if start.frozen or math.isfinite(weights.shared):
                if has_floor and metric.span is not None and not (start.frozen and metric.has_span):
                    # Of a span, only what has grown beyond the floor would be of use, so it starts anew.
                    factors[0] = outer.projected(metric.shared[:, : 0 if metric.has_span else None])
                    floor = metric.outside**2
                else:
                    factors[0] = metric.shared_within(outer)
        tasks = [tuple(range(len(self.keys))), *self.groups.values(), *((t,) for t in self.with_own_block)]
        n_frozen = 1 + len(self.groups) if start.frozen else int(math.isinf(weights.shared))
        return [
            Block(weight, b == 0, tasks[b], b < n_frozen, factors[b], floor * (b == 0))
            for b, weight in enumerate(self.weights_of_blocks(weights))
        ]

    def metric(self, space: Space, factors: list[Array], floor: float, weights: Penalties) -> Metric:
        """The blocks' factors under their names."""
        shared, *added = factors
        groups = {
            name: Group(weights.groups[name][1], own) for name, own in zip(self.groups, added, strict=False)
        }
        tasks = (self.keys[task] for task in self.with_own_block)
        own = dict(zip(tasks, added[len(groups) :], strict=True))
        return Metric(space, shared, shared[:, :0] if floor else None, own, groups, math.sqrt(floor or 1))


def _can_move(keys: list[Any], weights: Penalties, frozen: bool) -> list[bool]:
    if not frozen and math.isfinite(weights.shared):
        return [True] * len(keys)
    free = () if frozen else (members for weight, members in weights.groups.values() if math.isfinite(weight))
    grouped = {key for members in free for key in members}
    return [key in grouped or math.isfinite(weights.of_task(key)) for key in keys]


@dataclass(frozen=True)
class TrainingRows:
    """`tasks` has the rows of each of the roster's tasks, without copies and those of weight zero."""

    labels: Labels
    structure: BlockStructure
    tasks: list[TaskRows]
    copies: Copies | None
    numbers: Array | None = None  # of these rows in X, if `tasks` numbers them otherwise

    @classmethod
    def choose(cls, labels: Labels, hashes: Array, config: FitConfig, start: Start) -> "TrainingRows":
        distinct, copies = labels.counted, None
        if config.cleans and start.targets is None:
            distinct, copies = merge_copies(distinct, hashes)
        structure = BlockStructure.choose(distinct, config, start)
        tasks = list(map(distinct.task_rows, structure.numbers))
        return cls(labels, structure, relative_weights(tasks) if config.cleans else tasks, copies)

    def used(self) -> Array:
        used = np.zeros(self.labels.n_rows, bool)
        for task in self.tasks:
            used[task.rows] = True
        return np.flatnonzero(used)

    def packed(self, hashes: Array) -> "TrainingRows":
        """The same rows numbered from 0, for a fit in their span.

        The span's basis follows their order. Weighted rows go by their hashes, so that it is the same
        wherever in X a row and its copies stand.
        """
        tasks = [task if task.weights is None else task.sorted_by(hashes[task.rows]) for task in self.tasks]
        numbers = np.concatenate([task.rows for task in tasks])
        numbers = numbers[np.sort(np.unique(numbers, return_index=True)[1])]
        places = np.empty(self.labels.n_rows, np.intp)
        places[numbers] = np.arange(len(numbers))
        return replace(self, tasks=[replace(task, rows=places[task.rows]) for task in tasks], numbers=numbers)

    def _in_x(self, rows: Array) -> Array:
        return rows if self.numbers is None else np.where(rows < 0, -1, self.numbers[rows])

    def as_positions(self, tables: Sequence[Array]) -> list[Array]:
        """Each task's targets, from a table for each column of y."""
        return [
            as_positions(tables[self.labels.column(number)], replace(task, rows=self._in_x(task.rows)))
            for number, task in zip(self.structure.numbers, self.tasks, strict=True)
        ]

    def as_tables(self, found: list[tuple[int, Array, Array]], min_width: int) -> list[Array]:
        """The reverse, from `Shards.target_rows`. A copy has the targets of its original."""
        found = [
            (self.structure.numbers[t], self._in_x(own), self._in_x(targets)) for t, own, targets in found
        ]
        tables = as_tables(self.labels, found, min_width)
        if self.copies is not None:
            self.copies.give_targets(tables)
        return tables
