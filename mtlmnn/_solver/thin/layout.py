"""The frame of each thin block, and mapping the tasks' rows through the blocks' factors."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ... import _kernels
from ..._knn.index import median_centre, small_sample
from ..._utils.arrays import Array, aligned_empty, batched_by_size
from ..shards.shard import WORKSPACE_BYTES, Shard


class Factors(NamedTuple):
    """Each block's factor in its frame, of shape (frame.size, rank), and the shared block's floor."""

    blocks: list[Array]
    floor: float


def as_array(rows: _kernels.Rows) -> Array:
    """Return rows that have no centre as a float64 array of shape (n_rows, d)."""
    return np.asarray(rows.array if rows.index is None else rows.array[rows.index], np.float64)


class Frame:
    """Coordinates for a block, with the rows of its tasks in them.

    `points` has the shape (n_rows, size). `rows` has each task's row numbers in it, or is empty if they are
    all one task's. Unless it is a `SpanFrame`, the coordinates are the solver's columns.
    """

    def __init__(self, points: Array, rows: Sequence[Array] = ()) -> None:
        self.points, self.rows, self.size = points, rows, points.shape[1]

    def rows_of(self, tasks: Sequence[int]) -> _kernels.Rows:
        """Return a view of these tasks' rows, one task after another."""
        if not self.rows:
            return _kernels.Rows(self.points)
        return _kernels.Rows(self.points, np.concatenate([self.rows[task] for task in tasks]))

    def inward(self, factor: Array) -> Array:
        """Turn a factor on the solver's columns into one of shape (size, rank)."""
        return factor

    def outward(self, factor: Array) -> Array:
        """Turn a factor of shape (size, rank) into one on the solver's columns."""
        return factor


class SpanFrame(Frame):
    """The span of a task's rows, if they are fewer than the columns. Its block gains nothing outside that."""

    def __init__(self, common: Frame, task: int) -> None:
        self._common, self._task = common, task
        # The coordinates lie along the principal axes, so that scaling them preconditions the fit.
        left, sizes, self._rotation = np.linalg.svd(np.transpose(np.linalg.qr(self._centred().T, "r")))
        super().__init__(left * sizes)

    def inward(self, factor: Array) -> Array:
        return self._rotation @ (self._basis().T @ factor)

    def outward(self, factor: Array) -> Array:
        return self._basis() @ (self._rotation.T @ factor)

    def _centred(self) -> Array:
        rows = as_array(self._common.rows_of([self._task]))
        return rows - median_centre(small_sample(rows))

    def _basis(self) -> Array:
        """Return an orthonormal basis of the span. It is as large as the rows, so it is not kept."""
        return np.linalg.qr(self._centred().T)[0]


class Layout:
    """Maps each task's rows through its blocks' factors, so that Euclidean distance becomes its metric's.

    A task's mapped rows have a column for each column of the shared factor, then those of its other blocks,
    and then zeros up to a common `width`.

    Attributes
    ----------
    frames, tasks : list
        Each block's frame, and the tasks that use it.
    common : Frame
        The shared block's frame, which has all tasks' rows.
    task_blocks : list
        The numbers of each task's blocks, apart from the shared one.
    start : array of shape (n_tasks + 1,)
        Where each task begins if all tasks' rows are listed in turn. Laplacians number the rows so.
    """

    def __init__(
        self, frames: list[Frame], tasks: list[tuple[int, ...]], has_floor: bool, threads: int
    ) -> None:
        self.frames, self.common, self.tasks = frames, frames[0], tasks
        self.has_floor, self.threads = has_floor, threads
        self.task_blocks: list[list[int]] = [[] for _ in self.common.rows]
        for b, block_tasks in enumerate(tasks[1:], 1):
            for task in block_tasks:
                self.task_blocks[task].append(b)
        self.start = np.cumsum([0, *map(len, self.common.rows)])
        self._sq_distance_tables: dict[int, Array] = {}

    def subset(self, tasks: Sequence[int]) -> tuple["Layout", list[int]]:
        """Return a layout of just these tasks for a worker, and the numbers that its blocks have here."""
        blocks = sorted({0, *(b for task in tasks for b in self.task_blocks[task])})
        task_rows = [self.common.rows[task] for task in tasks]
        kept = np.unique(np.concatenate(task_rows))
        common = Frame(self.common.points[kept], [np.searchsorted(kept, rows) for rows in task_rows])
        # A worker never converts factors, so it needs only the points of a `SpanFrame`.
        frames = [common if self.frames[b] is self.common else Frame(self.frames[b].points) for b in blocks]
        numbers = {task: number for number, task in enumerate(tasks)}
        block_tasks = [tuple(numbers[task] for task in self.tasks[b] if task in numbers) for b in blocks]
        return Layout(frames, block_tasks, self.has_floor, self.threads), blocks

    @cached_property
    def typical_sq_distance(self) -> float:
        """An estimate of the mean squared Euclidean distance within a task, whose rows are centred."""
        return 2 * float(np.square(small_sample(self.common.points), dtype=np.float64).sum(axis=1).mean())

    def n_rows(self, tasks: Sequence[int]) -> int:
        """Return how many rows these tasks have in all."""
        return sum(len(self.common.rows[task]) for task in tasks)

    def width(self, factors: Factors) -> int:
        """Return the number of columns of the mapped rows."""
        widest = max(sum(factors.blocks[b].shape[1] for b in blocks) for blocks in self.task_blocks)
        return _padded(factors.blocks[0].shape[1] + widest)

    def task_batches(self, tasks: Sequence[int], width: int) -> Iterator[list[int]]:
        """Yield runs of these tasks for which two float64 arrays of this width fit in the workspace."""
        return batched_by_size(tasks, lambda task: 16 * width * len(self.common.rows[task]), WORKSPACE_BYTES)

    def regions(
        self, tasks: Sequence[int], factors: Factors
    ) -> Iterator[tuple[int, _kernels.Rows, tuple[slice, slice]]]:
        """Yield the parts of these tasks' mapped rows: a block, the rows that it maps, and where they go."""
        n_shared, end = factors.blocks[0].shape[1], 0
        yield 0, self.common.rows_of(tasks), np.s_[:, :n_shared]
        for task in tasks:
            begin, end, right = end, end + len(self.common.rows[task]), n_shared
            for b in self.task_blocks[task]:
                left, right = right, right + factors.blocks[b].shape[1]
                yield b, self.frames[b].rows_of([task]), np.s_[begin:end, left:right]

    def map_into(self, out: Array, tasks: Sequence[int], factors: Factors) -> None:
        """Write these tasks' mapped rows to `out`, of shape (n_rows, width). The floor is left out."""
        out[:, factors.blocks[0].shape[1] :] = 0
        jobs = [(rows, factors.blocks[b], out[region]) for b, rows, region in self.regions(tasks, factors)]
        _kernels.multiply(jobs, self.threads, out.dtype)

    def mapped(self, tasks: Sequence[int], factors: Factors) -> Iterator[Array]:
        """Yield each task's mapped rows for a search. A floor adds a scaled copy of the unmapped columns."""
        width, with_floor = self.width(factors), factors.floor > 0
        for batch in self.task_batches(tasks, width):
            out = np.empty((self.n_rows(batch), width + with_floor * self.common.size))
            self.map_into(out[:, :width], batch, factors)
            if with_floor:
                np.multiply(as_array(self.common.rows_of(batch)), factors.floor**0.5, out=out[:, width:])
            yield from np.split(out, np.cumsum([self.n_rows([task]) for task in batch[:-1]], dtype=int))

    def euclidean_sq_distances(self, shard: Shard) -> Array:
        """Return the squared Euclidean lengths of a shard's pairs, (n_pairs,), which the floor multiplies."""
        task, d = shard.number, self.common.size
        rows = self.common.rows_of([task])
        # If the distances within all tasks fit in two workspaces, they are computed once and looked up.
        if 8 * len(rows) * self.start[-1] <= 2 * WORKSPACE_BYTES:
            if task not in self._sq_distance_tables:
                points = as_array(rows)
                self._sq_distance_tables[task] = _kernels.squared_distances(points, points, self.threads)
            return self._sq_distance_tables[task][
                np.repeat(shard.anchors, np.diff(shard.start)), shard.partners
            ]
        points = aligned_empty((len(rows), _padded(d)), np.float64)
        points[:, :d], points[:, d:] = as_array(rows), 0
        pairs = _kernels.Pairs(_kernels.Rows(points), 0, shard.anchors, shard.start, shard.partners)
        return _kernels.MappedBatch([pairs], np.float64, self.threads).measure_mapped(points, 0)[1][0]


def _padded(n_columns: int) -> int:
    """Round up to a positive multiple of 16, as the pair kernels need."""
    return max((n_columns + 15) // 16 * 16, 16)
