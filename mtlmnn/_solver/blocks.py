"""The blocks that metrics are sums of, the values that they start from, and what shards report on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._utils.arrays import Array

# A direction whose scatter is below this share of the largest counts as having none. A limit of float64.
NULL_SHARE = 1e-12
# A share of a metric that is too small to matter, yet large enough to grow from. Chosen by judgement.
SLIGHT_SHARE = 1e-4


@dataclass(frozen=True)
class Block:
    """A positive semidefinite matrix M that adds to the metric of each of `tasks`.

    Its penalty is `weight * ||M - I||^2` if `identity_prior`, and otherwise `weight * ||M||^2`. `factor` is
    an F of shape (d, rank) with M = F F' + `floor` * I. The solver starts from it, or keeps it if the block
    is `frozen`. A frozen block without a factor is the identity. Blocks that are not frozen are called free.
    """

    weight: float
    identity_prior: bool
    tasks: tuple[int, ...]
    frozen: bool = False
    factor: Array | None = None
    floor: float = 0.0


class Loss(NamedTuple):
    """Sums over the working set's triples under square metrics, each already times the push weight."""

    smooth: float  # of the smoothed hinges
    hinge: float  # of the true hinges
    multipliers: float  # of the smoothed hinges' slopes, which serve as Lagrange multipliers
    gradient: Array  # (n_slots, d, d): the derivative of `smooth` by each slot's metric


class Coverage(NamedTuple):
    """What a search for impostors achieved."""

    complete: bool  # whether evaluations will now see every violated triple
    n_pairs: int  # the size of the working set
    streamed: bool  # whether the pairs did not fit in memory, so that each evaluation searches again


def assign_slots(blocks: Sequence[Block], n_tasks: int) -> tuple[list[int], list[tuple[int, ...]]]:
    """Return each task's slot, and the numbers of each slot's blocks."""
    task_blocks: list[list[int]] = [[] for _ in range(n_tasks)]
    for number, block in enumerate(blocks):
        for task in block.tasks:
            task_blocks[task].append(number)
    slots: dict[tuple[int, ...], int] = {}
    return [slots.setdefault(tuple(numbers), len(slots)) for numbers in task_blocks], list(slots)


def principal_rotation(scatter: Array) -> Array:
    """Return the (d, d) rotation whose rows are the eigenvectors of `scatter`, the widest first.

    After it, scaling each coordinate is a good preconditioner, and no penalty has changed. The order lets
    the search for impostors rule a pair out after a few columns.
    """
    return np.linalg.eigh(scatter)[1].T[::-1].copy()


def damp(variances: Array, amount: float) -> Array:
    """Return `variances` plus `amount` times their median, so that dividing by them magnifies no noise."""
    present = variances > NULL_SHARE * variances.max()
    if not present.any():
        return np.ones(len(variances))
    return np.maximum(variances, 0) + amount * np.median(variances[present])


def whitening_diagonal(variances: Array) -> Array:
    """Return the (d,) diagonal of the metric that the data suggest as a start.

    `variances` has each coordinate's mean squared difference between anchors and targets. The metric partly
    evens those out, and puts the targets at a mean squared distance of 4, beside the margin of 1.
    """
    diagonal = 1 / damp(variances, 5)
    return diagonal * (4 / (diagonal @ variances)) if variances.any() else diagonal


def starting_diagonal(block: Block, scatter: Array, whitening: Array) -> Array:
    """Return the (d,) diagonal that a block starts from, given the diagonal of its scatter.

    It is a mean of `whitening_diagonal` and the block's prior, each weighted by the curvature of its term in
    the objective. A block that only adds to the shared one starts at a tenth of the size.
    """
    curvature = (scatter + 1e-6 * (scatter.mean() or 1)) / whitening
    share = 1.0 if block.identity_prior else 0.1
    return (curvature * share * whitening + block.weight * block.identity_prior) / (curvature + block.weight)


def full_rank_factor(diagonal: Array, given: Array | None, floor: float = 0) -> Array:
    """Return a (d, d) factor to start from: that of `diagonal`, or of the `given` factor plus `floor` * I.

    A given factor gets a trace of `diagonal`, because descent cannot regain a direction that is missing.
    """
    if given is None:
        return np.diag(np.sqrt(diagonal))
    matrix = given @ given.T + np.diag(SLIGHT_SHARE * diagonal + floor)
    return _kernels.cholesky(matrix[None], 1)[0].T
