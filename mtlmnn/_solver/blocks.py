"""Metrics as sums of blocks, and what the shards report about them."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._utils.arrays import Array


@dataclass(frozen=True)
class Block:
    """A positive semidefinite matrix M that adds to the metric of each of `tasks`.

    It costs `weight * ||M - I||^2` if `identity_prior`, else `weight * ||M||^2`. `factor` is an F with
    M = F F' + `floor` I to start from, or to keep if the block is `frozen`.
    """

    weight: float
    identity_prior: bool
    tasks: tuple[int, ...]
    frozen: bool = False
    factor: Array | None = None
    floor: float = 0.0


def assign_slots(blocks: Sequence[Block], n_tasks: int) -> tuple[list[int], list[tuple[int, ...]]]:
    """Each task's slot, and each slot's blocks. Tasks with the same blocks share a slot."""
    used: list[list[int]] = [[] for _ in range(n_tasks)]
    for number, block in enumerate(blocks):
        for task in block.tasks:
            used[task].append(number)
    slots: dict[tuple[int, ...], int] = {}
    return [slots.setdefault(tuple(numbers), len(slots)) for numbers in used], list(slots)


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
