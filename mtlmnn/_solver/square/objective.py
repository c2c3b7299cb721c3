"""The objective as a function of the blocks, apart from the sums over triples."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._utils.arrays import Array
from ..blocks import Block


class Objective:
    """Arrays called `matrices` hold the free blocks; `metrics` and `gradient` hold one matrix a slot."""

    def __init__(
        self,
        blocks: Sequence[Block],
        slot_blocks: Sequence[tuple[int, ...]],
        scatter: Array,
        push_weight: float,
        threads: int,
    ) -> None:
        self.push_weight, self.scatter, self._threads = push_weight, scatter, threads
        self.free = [block for block in blocks if not block.frozen]
        self.weights = np.array([block.weight for block in self.free], float)
        self.identity_prior = np.array([block.identity_prior for block in self.free], float)
        slots, numbers = np.array([(slot, b) for slot, used in enumerate(slot_blocks) for b in used]).T
        members = sparse.csr_array((np.ones(len(slots)), (slots, numbers)), (len(slot_blocks), len(blocks)))
        frozen = np.array([block.frozen for block in blocks])
        free = members[:, np.flatnonzero(~frozen)]
        self._mix, self._mix_by_block = _mixer(free, threads), _mixer(free.T.tocsr(), threads)
        self._one_to_one = free.shape == (1, 1)
        self.frozen_metrics: Array | None = None
        if frozen.any():
            kept = [
                block.factor @ block.factor.T for block in blocks if block.frozen and block.factor is not None
            ]
            self.frozen_metrics = _mixer(members[:, np.flatnonzero(frozen)], threads)(np.array(kept))
        self.block_scatter = self.by_block(scatter)

    def metrics(self, matrices: Array) -> Array:
        total = matrices if self._one_to_one else self._mix(matrices)
        return total if self.frozen_metrics is None else total + self.frozen_metrics

    def by_block(self, gradient: Array) -> Array:
        return gradient if self._one_to_one else self._mix_by_block(gradient)

    def without_push(self, matrices: Array, metrics: Array, gradient: Array | None = None) -> float:
        """The penalties plus the pull. Their derivative by each free block is added to `gradient`."""
        value = max(float(np.vdot(self.scatter, metrics)), 0)  # or descent would chase rounding errors
        penalties = matrices, self.weights, self.identity_prior
        return value + _kernels.penalise(*penalties, self.block_scatter, gradient, self._threads)


def _mixer(members: sparse.csr_array, threads: int) -> Callable[[Array], Array]:
    """Gives, for each row of `members`, that sum of a stack's matrices."""
    kernel = _kernels.Sparse(members)

    def mix(stack: Array) -> Array:
        result = np.empty((members.shape[0], *stack.shape[1:]))
        kernel.times(stack.reshape(len(stack), -1), result.reshape(len(result), -1), threads)
        return result

    return mix
