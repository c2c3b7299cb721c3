"""The objective as a function of the blocks, apart from the sums over triples."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..._system.arrays import Array
from ..blocks import Block


class Objective:
    """Arrays called `matrices` hold the free blocks; `metrics` and `gradient` hold one matrix a slot."""

    def __init__(
        self,
        blocks: Sequence[Block],
        slot_blocks: Sequence[tuple[int, ...]],
        scatter: Array,
        push_weight: float,
    ) -> None:
        self.push_weight, self.scatter = push_weight, scatter
        self.free = [block for block in blocks if not block.frozen]
        self.weights = np.array([block.weight for block in self.free], float)
        self.identity_prior = np.array([block.identity_prior for block in self.free], bool)
        slots, numbers = np.array([(slot, b) for slot, used in enumerate(slot_blocks) for b in used]).T
        members = sparse.csr_array((np.ones(len(slots)), (slots, numbers)), (len(slot_blocks), len(blocks)))
        frozen = np.array([block.frozen for block in blocks])
        self._members = members[:, np.flatnonzero(~frozen)]
        self._members_by_block = self._members.T.tocsr()
        self._one_to_one = self._members.shape == (1, 1)
        self.frozen_metrics: Array | None = None
        if frozen.any():
            kept = [
                block.factor @ block.factor.T for block in blocks if block.frozen and block.factor is not None
            ]
            self.frozen_metrics = _mix(members[:, np.flatnonzero(frozen)], np.array(kept))
        self.block_scatter = self.by_block(scatter)

    def metrics(self, matrices: Array) -> Array:
        total = matrices if self._one_to_one else _mix(self._members, matrices)
        return total if self.frozen_metrics is None else total + self.frozen_metrics

    def by_block(self, gradient: Array) -> Array:
        return gradient if self._one_to_one else _mix(self._members_by_block, gradient)

    def without_push(self, matrices: Array, metrics: Array, gradient: Array | None = None) -> float:
        """The penalties plus the pull. Their derivative by each free block is added to `gradient`."""
        value = max(float(np.vdot(self.scatter, metrics)), 0)  # or descent would chase rounding errors
        if gradient is not None:
            gradient += self.block_scatter
        if self.weights.any():
            excess = matrices.copy()
            excess.reshape(len(excess), -1)[:, :: excess.shape[1] + 1] -= self.identity_prior[:, None]
            weighted = excess * (2 * self.weights)[:, None, None]
            value += float(np.vdot(weighted, excess)) / 2
            if gradient is not None:
                gradient += weighted
        return value


def _mix(members: sparse.csr_array, stack: Array) -> Array:
    return np.reshape(members @ stack.reshape(len(stack), -1), (members.shape[0], *stack.shape[1:]))
