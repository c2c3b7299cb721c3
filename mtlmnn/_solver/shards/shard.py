"""One shard: some of a task's anchors, with their targets and their working set of impostors."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..._kernels import Index, Pairs, Rows, renumber
from ..._knn.exact import visible_ranges
from ..._knn.index import planned_index
from ..._knn.task_rows import TaskRows
from ..._utils.arrays import Array

# The pair kernels copy the rows that they touch. Larger working sets are cut into pieces to stay below this.
WORKSPACE_BYTES = 128 << 20


def workspace_per_row(d: int) -> int:
    return 16 * (d + 15)


def shaped_rows(n: int, d: int) -> Rows:
    """Stands in for rows of which only the shape counts."""
    return Rows(np.broadcast_to(np.float32(0), (n, d)))


@dataclass
class Shard:
    """All numbers of rows here are positions in the task. Anchor a's impostors are
    `other[start[a]:start[a + 1]]`."""

    task: TaskRows
    number: int  # of the task
    anchors: Array
    anchor_weight: Array
    sample: Array | None = None  # the ascending positions that impostors come from; None for all
    slot: int = 0  # tasks with the same blocks share a metric, and so a slot
    targets: Array = field(default_factory=lambda: np.empty((0, 0), np.int32))
    start: Array = field(default_factory=lambda: np.zeros(1, np.intp))
    other: Array = field(default_factory=lambda: np.empty(0, np.int32))
    points: Rows = field(default_factory=lambda: Rows(np.empty((0, 0))))  # the task in the solver's basis

    def forget_impostors(self) -> None:
        self.start, self.other = np.zeros(len(self.anchors) + 1, np.intp), np.empty(0, np.int32)

    def part(self, begin: int, end: int) -> "Shard":
        return replace(
            self,
            anchors=self.anchors[begin:end],
            anchor_weight=self.anchor_weight[begin:end],
            targets=self.targets[begin:end],
            start=self.start[begin : end + 1] - self.start[begin],
            other=self.other[self.start[begin] : self.start[end]],
        )

    def reordered(self, order: Array, every: int) -> "Shard":
        """With the anchors in this order and no impostors yet. Unless it has a sample already, one row in
        `every` can be an impostor, and counts so many times."""
        sample, weights = self.sample, self.anchor_weight[order]
        if sample is None and every > 1:
            sample, weights = np.arange(0, len(self.task.rows), every, dtype=np.int32), every * weights
        shard = replace(
            self,
            anchors=self.anchors[order],
            anchor_weight=weights,
            targets=self.targets[order],
            sample=sample,
        )
        shard.forget_impostors()
        return shard

    def with_targets_as_pairs(self, slot: int) -> "Shard":
        present = self.targets >= 0
        start = np.concatenate([[0], np.cumsum(present.sum(axis=1))]).astype(np.intp)
        return replace(self, slot=slot, start=start, other=self.targets[present])

    def rows_at(self, positions: Array) -> Rows:
        index = self.points.index
        numbers = positions.astype(np.intp) if index is None else index[positions]
        return Rows(self.points.array, numbers, self.points.centre)

    def in_index(self, positions: Array) -> Array:
        """For each position, how many of the indexed rows come before it."""
        if self.sample is None:
            return positions
        return np.searchsorted(self.sample, positions).astype(positions.dtype)

    def index(self, uppers: Array) -> Index:
        rows = self.points if self.sample is None else self.rows_at(self.sample)
        class_start = self.in_index(self.task.class_start)
        return planned_index(rows, len(self.anchors) * len(rows), class_start, uppers[self.slot])

    def index_of_anchors(self, uppers: Array) -> Index:
        class_start = np.searchsorted(self.anchors, self.task.class_start)
        return planned_index(self.rows_at(self.anchors), np.inf, class_start, uppers[self.slot])

    def other_classes(self) -> Array:
        """Each anchor's spans in the index."""
        bounds = (*self.task.class_bounds(self.anchors), self.task.class_start[-1:])
        return visible_ranges(0, *map(self.in_index, bounds))

    def take_impostors(self, start: Array, found: Array) -> None:
        self.start, self.other = start, found if self.sample is None else self.sample[found]

    def pieces(self) -> list[Pairs]:
        """The pairs for the kernels, in the order of the anchors."""
        n, max_rows = len(self.points), WORKSPACE_BYTES // workspace_per_row(self.points.array.shape[1])
        if n <= 4 * len(self.anchors):
            arrays = (self.anchors, self.start, self.other, self.targets, self.anchor_weight)
            return [Pairs(self.points, self.slot, *arrays, self.task.weights)]
        # Few anchors among many rows: keep only the rows that they touch.
        pieces, first, places = [], 0, np.full(n, -1, np.int32)
        while first < len(self.anchors):
            rows, anchors, targets, other = renumber(
                self.anchors, self.targets, self.start, self.other, first, max_rows, places
            )
            end = first + len(anchors)
            start, weights = self.start[first : end + 1] - self.start[first], self.anchor_weight[first:end]
            row_weights = None if self.task.weights is None else self.task.weights[rows]
            pieces.append(
                Pairs(self.rows_at(rows), self.slot, anchors, start, other, targets, weights, row_weights)
            )
            first = end
        return pieces
