"""One shard, and the sampling of its anchors.

Rows are given by their *positions* in the task, which are sorted by class. See `TaskRows`.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._kernels import Pairs, Rows, renumber
from ..._knn.task_rows import TaskRows
from ..._utils.arrays import Array

# The pair kernels and the search copy the rows that they touch. Work is cut into batches whose copies stay
# below this size. A limit of memory, chosen by judgement.
WORKSPACE_BYTES = 128 << 20


def workspace_per_row(d: int) -> int:
    """Return the bytes that the pair kernels need for a row of d columns: two padded float64 copies."""
    return 16 * (d + 15)


@dataclass
class Shard:
    """Some or all of a task's anchors, with their targets and the impostors in the working set.

    Pairs are stored as in a CSR matrix: anchor number a is paired with `partners[start[a]:start[a + 1]]`.
    """

    task: TaskRows
    number: int  # of the task
    anchors: Array  # (n_anchors,)
    anchor_weight: Array  # (n_anchors,), which also makes up for anchors that were not sampled
    targets: Array  # (n_anchors, k), with -1 where an anchor has fewer
    slot: int = 0
    sample: Array | None = None  # the ascending positions that can be impostors; None for all
    start: Array = field(default_factory=lambda: np.zeros(1, np.intp))
    partners: Array = field(default_factory=lambda: np.empty(0, np.int32))
    points: Any = None  # all of the task's `Rows` in the solver's basis, in the process that holds them

    def forget_impostors(self) -> None:
        """Empty this shard's part of the working set."""
        self.start, self.partners = np.zeros(len(self.anchors) + 1, np.intp), np.empty(0, np.int32)

    def subset(self, places: Array | slice) -> "Shard":
        """Return a shard of the anchors at these places in `anchors`, in that order, with no impostors."""
        weights, targets = self.anchor_weight[places], self.targets[places]
        shard = replace(self, anchors=self.anchors[places], anchor_weight=weights, targets=targets)
        shard.forget_impostors()
        return shard

    def with_targets_as_pairs(self, slot: int = 0) -> "Shard":
        """Return a copy whose partners are the targets, so that the pair kernels can sum over those."""
        present = self.targets >= 0
        start = np.concatenate([[0], np.cumsum(present.sum(axis=1))]).astype(np.intp)
        return replace(self, slot=slot, start=start, partners=self.targets[present])

    def rows_at(self, positions: Array) -> Rows:
        """Return a view of `points` at these positions."""
        index = self.points.index
        numbers = positions.astype(np.intp) if index is None else index[positions]
        return Rows(self.points.array, numbers, self.points.centre)

    def places_in_sample(self, positions: Array) -> Array:
        """Return, for each position, how many of the rows that can be impostors come before it."""
        if self.sample is None:
            return positions
        return np.searchsorted(self.sample, positions).astype(positions.dtype)

    def kernel_pairs(self) -> list[Pairs]:
        """Return the pairs as the kernels take them, in one or more pieces, in the order of the anchors."""
        n_rows, d = len(self.points), self.points.array.shape[1]
        if n_rows <= 4 * len(self.anchors):
            arrays = self.anchors, self.start, self.partners, self.targets, self.anchor_weight
            return [Pairs(self.points, self.slot, *arrays, self.task.weights)]
        # The kernels map every row of a piece in every step. With few anchors among many rows, a piece
        # therefore keeps only the rows that its pairs touch.
        pieces, first, scratch = [], 0, np.full(n_rows, -1, np.int32)
        max_rows = WORKSPACE_BYTES // workspace_per_row(d)
        while first < len(self.anchors):
            rows, anchors, targets, partners = renumber(
                self.anchors, self.targets, self.start, self.partners, first, max_rows, scratch
            )
            end = first + len(anchors)
            start = self.start[first : end + 1] - self.start[first]
            arrays = anchors, start, partners, targets, self.anchor_weight[first:end]
            row_weights = None if self.task.weights is None else self.task.weights[rows]
            pieces.append(Pairs(self.rows_at(rows), self.slot, *arrays, row_weights))
            first = end
        return pieces


def allocate_draws(total: int, sizes: Array) -> Array:
    """Return how many of `total` draws go to each group of these `sizes`, as an array of the same shape.

    Up to half are spread evenly, so that no small group is left out, and the rest in proportion to size.
    """
    if total >= sizes.sum():
        return sizes
    even = np.minimum(sizes, max(total // (2 * len(sizes)), int(total >= len(sizes))))
    rest = np.cumsum(sizes - even)
    return even + np.diff(rest * (total - even.sum()) // rest[-1], prepend=0)


def sample_anchors(task: TaskRows, count: int, seed: int) -> tuple[Array, Array]:
    """Draw up to `count` of a task's rows, class by class.

    Returns their ascending positions, and weights under which sums over them estimate sums over all rows.
    """
    if count >= len(task.rows):
        weights = np.ones(len(task.rows)) if task.weights is None else task.weights
        return np.arange(len(task.rows), dtype=np.int32), weights
    generator = np.random.default_rng(seed)
    sizes = np.diff(task.class_start)
    counts = allocate_draws(count, sizes)
    classes = zip(task.class_start[:-1], sizes, counts, strict=True)
    if task.weights is None:
        drawn = [begin + np.sort(generator.choice(size, n, replace=False)) for begin, size, n in classes]
        return np.concatenate(drawn).astype(np.int32), np.repeat(sizes / np.maximum(counts, 1), counts)
    # The priority sampling of Duffield, Lund and Thorup, which is unbiased and misses no heavy row.
    priority, weights = task.weights / (1 - generator.random(len(task.rows))), np.zeros(len(task.rows))
    for begin, size, n in classes:
        chosen, passed_over = np.split(begin + np.argsort(-priority[begin : begin + size]), [n])
        weights[chosen] = np.maximum(task.weights[chosen], priority[passed_over].max(initial=0))
    anchors = np.flatnonzero(weights)
    return anchors.astype(np.int32), weights[anchors]
