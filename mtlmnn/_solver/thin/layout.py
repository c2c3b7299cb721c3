"""Blocks as thin factors, and the rows that they map."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ... import _kernels
from ..._knn.exact import few_of
from ..._utils.arrays import Array, aligned_empty, batched_by_size
from ..._utils.runtime import thread_map
from ..blocks import Block
from .frames import CommonFrame, Frame, OwnFrame, SpanFrame, as_array

_WAVE_BYTES = 64 << 20
_MOST_KEPT_SQUARES = 1 << 25


class Factors(NamedTuple):
    """Block b is F F' for F = `blocks[b]` in its frame. The first is the shared one, and adds `floor` I."""

    blocks: list[Array]
    floor: float


class Layout:
    """A task's mapped rows have the shared block's columns, and then those of its other blocks."""

    def __init__(
        self, frames: list[Any], tasks: list[tuple[int, ...]], has_floor: bool, threads: int
    ) -> None:
        """Each block has a frame and tasks."""
        self.frames: list[Frame] = frames
        self.common: CommonFrame = frames[0]
        self.tasks, self.has_floor, self.threads = tasks, has_floor, threads
        self.added: list[list[int]] = [[] for _ in self.common.rows]
        for number, own in enumerate(tasks[1:], 1):
            for task in own:
                self.added[task].append(number)
        self.start = np.cumsum([0, *map(len, self.common.rows)])  # of each task among all tasks' rows
        self._squares: dict[int, Array] = {}

    @classmethod
    def of(cls, common: CommonFrame, blocks: Sequence[Block], has_floor: bool, threads: int) -> "Layout":
        def frame(tasks: tuple[int, ...]) -> Frame:
            is_narrow = len(tasks) == 1 and len(common.rows[tasks[0]]) < common.size
            return SpanFrame(common, tasks[0]) if is_narrow else common

        tasks = [block.tasks for block in blocks]
        return cls([common, *thread_map(frame, tasks[1:], threads)], tasks, has_floor, threads)

    def part(self, tasks: Sequence[int]) -> tuple["Layout", list[int]]:
        """As much as it takes to map these tasks' rows, and which blocks that has."""
        blocks = sorted({0, *(b for task in tasks for b in self.added[task])})
        common, places = self.common.part(tasks), {task: place for place, task in enumerate(tasks)}
        frames = [
            common if self.frames[b] is self.common else OwnFrame(self.frames[b].points) for b in blocks
        ]
        own = [tuple(places[task] for task in self.tasks[b] if task in places) for b in blocks]
        return Layout(frames, own, self.has_floor, self.threads), blocks

    @cached_property
    def usual_square(self) -> float:
        """Between two rows of a task, which are centred."""
        return 2 * float(np.square(few_of(self.common.points), dtype=np.float64).sum(axis=1).mean())

    def width(self, factors: Factors) -> int:
        """As the pair kernels need it."""
        added = max(sum(factors.blocks[b].shape[1] for b in own) for own in self.added)
        return (factors.blocks[0].shape[1] + added) // -16 * -16 or 16

    def waves(self, tasks: Sequence[int], width: int) -> list[tuple[int, ...]]:
        """Runs of tasks whose rows, at this width, fit the workspace."""
        runs = batched_by_size(tasks, lambda task: 8 * width * len(self.common.rows[task]), _WAVE_BYTES)
        return list(map(tuple, runs))

    def n_rows(self, tasks: Sequence[int]) -> int:
        return sum(len(self.common.rows[task]) for task in tasks)

    def places(
        self, tasks: tuple[int, ...], factors: Factors
    ) -> Iterator[tuple[int, _kernels.Rows, tuple[slice, slice]]]:
        """Each block's rows for some of these tasks, and its place among their mapped rows."""
        shared, row = factors.blocks[0].shape[1], 0
        yield 0, self.common.rows_of(tasks), (slice(None), slice(shared))
        for task in tasks:
            rows, column = slice(row, row := row + len(self.common.rows[task])), shared
            for b in self.added[task]:
                columns = slice(column, column := column + factors.blocks[b].shape[1])
                yield b, self.frames[b].rows_of([task]), (rows, columns)

    def map_into(self, z: Array, tasks: tuple[int, ...], factors: Factors) -> Array:
        z[:, factors.blocks[0].shape[1] :] = 0
        jobs = [(rows, factors.blocks[b], z[at]) for b, rows, at in self.places(tasks, factors)]
        _kernels.multiply(jobs, self.threads, z.dtype)
        return z

    def mapped(self, tasks: Sequence[int], factors: Factors) -> Iterator[Array]:
        """Each task's rows, such that Euclidean distance is its metric's."""
        width, with_floor = self.width(factors), factors.floor > 0
        for wave in self.waves(tasks, width):
            z = np.empty((self.n_rows(wave), width + with_floor * self.common.size))
            self.map_into(z[:, :width], wave, factors)
            if with_floor:
                np.multiply(as_array(self.common.rows_of(wave)), factors.floor**0.5, out=z[:, width:])
            yield from np.split(z, np.cumsum([len(self.common.rows[task]) for task in wave[:-1]], dtype=int))

    def base_squares(self, task: int, anchors: Array, start: Array, other: Array) -> Array:
        """The Euclidean squares from a task's anchors to their partners."""
        own, n = self.common.rows_of([task]), self.n_rows([task])
        if n * self.start[-1] <= _MOST_KEPT_SQUARES:  # one product costs less than a few passes over pairs
            if task not in self._squares:
                rows = as_array(own)
                self._squares[task] = _kernels.squared_distances(rows, rows, self.threads)
            return self._squares[task][np.repeat(anchors, np.diff(start)), other]
        rows = aligned_empty((n, self.common.size // -16 * -16), np.float64)
        rows[:, : self.common.size], rows[:, self.common.size :] = as_array(own), 0
        pairs = _kernels.Pairs(_kernels.Rows(rows), 0, anchors, start, other)
        return _kernels.MappedBatch([pairs], np.float64, self.threads).measure_mapped(rows, 0)[1][0]
