"""What the solver is given: tasks as row numbers, and metrics as sums of blocks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class TaskRows:
    """One task's row numbers, sorted by class and then by number. A *position* indexes `rows`."""

    rows: Array
    class_start: Array

    @classmethod
    def from_labels(cls, rows: Array, labels: Array) -> "TaskRows":
        """`rows` ascend, and `labels` holds an integer for each."""
        order = np.argsort(labels, kind="stable")
        changes = np.flatnonzero(np.diff(labels[order])) + 1
        return cls(rows[order].astype(np.intp), np.concatenate([[0], changes, [len(rows)]]).astype(np.intp))

    def class_bounds(self, positions: Array) -> tuple[Array, Array]:
        """Where each position's class begins and ends."""
        label = np.searchsorted(self.class_start, positions, side="right")
        return self.class_start[label - 1], self.class_start[label]


@dataclass(frozen=True)
class Block:
    """A positive semidefinite matrix M that adds to the metric of each of `tasks`.

    It costs `weight * ||M - I||^2` if `identity_prior`, else `weight * ||M||^2`. `factor` is an F with
    M = F F' to start from, or to keep if the block is `frozen`.
    """

    weight: float
    identity_prior: bool
    tasks: tuple[int, ...]
    frozen: bool = False
    factor: Array | None = None


@dataclass(frozen=True)
class Loss:
    """Sums over triples at one set of metrics, each already times the push weight."""

    smooth: float
    hinge: float
    multipliers: float
    gradient: Array  # of the smooth loss, by each slot's metric

    def __add__(self, other: "Loss") -> "Loss":
        return Loss(
            self.smooth + other.smooth,
            self.hinge + other.hinge,
            self.multipliers + other.multipliers,
            self.gradient + other.gradient,
        )


@dataclass(frozen=True)
class Coverage:
    """What a search for impostors left behind."""

    complete: bool  # every violated triple is in the working set, or is streamed
    n_pairs: int
    streamed: bool

    def __add__(self, other: "Coverage") -> "Coverage":
        return Coverage(
            self.complete and other.complete, self.n_pairs + other.n_pairs, self.streamed or other.streamed
        )


def spans(*bounds: Array | int) -> Array:
    """The search kernel's table of which positions each query may see."""
    return np.stack(np.broadcast_arrays(*bounds), axis=1).astype(np.int32)
