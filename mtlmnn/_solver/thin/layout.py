"""Blocks as thin factors, and the rows that they map."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ... import _kernels
from ..._search.exact import few_of
from ..._system.arrays import Array, aligned_empty, in_waves
from ..._system.runtime import side_by_side
from ..blocks import Block
from .frames import CommonFrame, Frame, SpanFrame, as_array

_WAVE_BYTES = 64 << 20
_MOST_KEPT_SQUARES = 1 << 25


class Factors(NamedTuple):
    """Block b is F F' for F = `blocks[b]` in its frame. The first is the shared one, and adds `floor` I."""

    blocks: list[Array]
    floor: float


class Layout:
    """A task's mapped rows have the shared block's columns, and then those of its other blocks."""

    def __init__(self, common: CommonFrame, blocks: Sequence[Block], has_floor: bool, threads: int) -> None:
        self.common, self.has_floor, self.threads = common, has_floor, threads
        self.tasks = [block.tasks for block in blocks]
        self.added: list[list[int]] = [[] for _ in common.rows]
        for number, block in enumerate(blocks[1:], 1):
            for task in block.tasks:
                self.added[task].append(number)
        self.frames: list[Frame] = [common, *side_by_side(self._frame, self.tasks[1:], threads)]
        self.start = np.cumsum([0, *map(len, common.rows)])  # of each task among all tasks' rows
        self._squares: dict[int, Array] = {}

    def _frame(self, tasks: tuple[int, ...]) -> Frame:
        if len(tasks) == 1 and self.n_rows(tasks) < self.common.size:
            return SpanFrame(self.common, tasks[0])
        return self.common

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
        runs = in_waves(tasks, lambda task: 8 * width * len(self.common.rows[task]), _WAVE_BYTES)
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
