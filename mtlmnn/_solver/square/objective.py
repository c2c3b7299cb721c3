"""The objective as a function of square blocks, and the lower bound on its minimum.

Arrays called `matrices` hold the free blocks, in the shape (n_free, d, d). Arrays called `metrics` hold their
sums for each slot, in the shape (n_slots, d, d). The shards compute the push; all else is computed here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from ... import _kernels
from ..._utils.arrays import Array
from ..._utils.runtime import thread_map
from ..blocks import NULL_SHARE, Block, Loss
from ..descent import ScaleSearch, dual_penalty

# Along a direction without scatter, a push below this share of the largest scatter is float64's rounding.
_ROUNDING_SHARE = 1e-10


class Objective:
    """Adds blocks up to metrics, and computes the penalties and the pull.

    `slot_blocks` is from `assign_slots`, and `scatter` has each slot's target scatter, (n_slots, d, d). The
    pull is the inner product of that with the metrics. Every frozen block must have its factor.
    """

    def __init__(
        self, blocks: Sequence[Block], slot_blocks: Sequence[tuple[int, ...]], scatter: Array, threads: int
    ) -> None:
        self.scatter, self.threads = scatter, threads
        self.free = [block for block in blocks if not block.frozen]
        self.weights = np.array([block.weight for block in self.free], float)
        self.identity_prior = np.array([block.identity_prior for block in self.free], float)
        slots, numbers = np.array([(slot, b) for slot, used in enumerate(slot_blocks) for b in used]).T
        uses = sparse.csr_array((np.ones(len(slots)), (slots, numbers)), (len(slot_blocks), len(blocks)))
        is_frozen = np.array([block.frozen for block in blocks])
        uses_free = uses[:, np.flatnonzero(~is_frozen)]
        self._sum_by_slot = _summing_function(uses_free, threads)
        self.sum_by_block = _summing_function(uses_free.T.tocsr(), threads)  # from slots to free blocks
        self.block_scatter = self.sum_by_block(scatter)
        self.frozen_metrics: Array | None = None  # what the frozen blocks add to each slot
        if is_frozen.any():
            factors: list[Any] = [block.factor for block in blocks if block.frozen]
            sum_frozen = _summing_function(uses[:, np.flatnonzero(is_frozen)], threads)
            self.frozen_metrics = sum_frozen(np.array([factor @ factor.T for factor in factors]))

    def metrics(self, matrices: Array) -> Array:
        """Return each slot's metric, (n_slots, d, d)."""
        total = self._sum_by_slot(matrices)
        return total if self.frozen_metrics is None else total + self.frozen_metrics

    def without_push(self, matrices: Array, metrics: Array, gradient: Array | None = None) -> float:
        """Return the penalties plus the pull, and add their derivative by `matrices` to `gradient`."""
        pull = max(float(np.vdot(self.scatter, metrics)), 0)  # or descent would chase rounding errors
        penalties = matrices, self.weights, self.identity_prior
        return pull + _kernels.penalise(*penalties, self.block_scatter, gradient, self.threads)


def _summing_function(uses: sparse.csr_array, threads: int) -> Callable[[Array], Array]:
    """Return a function that sums a stack of matrices as each row of `uses`, of zeros and ones, says."""
    if uses.shape == (1, 1):  # as in LMNN, where a copy in every step would be wasted
        return lambda stack: stack
    kernel = _kernels.Sparse(uses)

    def sum_stack(stack: Array) -> Array:
        result = np.empty((uses.shape[0], *stack.shape[1:]))
        kernel.times(stack.reshape(len(stack), -1), result.reshape(len(result), -1), threads)
        return result

    return sum_stack


class SquareCertificate:
    """Computes a lower bound on the optimum from the triples' multipliers. docs/methods.md derives it.

    With the multipliers scaled by s, the loss is linear in each block, with the gradient G = scatter + s *
    push. A penalised block adds `dual_penalty` of G's eigenvalues to the bound. A block without a penalty
    adds nothing, but its G must be positive semidefinite, which limits s.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective, self._search = objective, ScaleSearch()
        # For each block without a penalty: its number, the map that whitens its scatter, a basis of the
        # directions that have no scatter, and the largest scatter.
        self._unpenalised = []
        for block in np.flatnonzero(objective.weights == 0).tolist():
            values, vectors = np.linalg.eigh(objective.block_scatter[block])
            largest = max(values[-1], 0)
            inside = values > NULL_SHARE * largest
            whitener = vectors[:, inside] / np.sqrt(values[inside])
            self._unpenalised.append((block, whitener, vectors[:, ~inside], largest))

    def bound(
        self, matrices: Array, loss: Loss, loss_at: Callable[[Array], Loss], wanted: float, finely: bool
    ) -> float:
        """Return a bound from the multipliers of `loss`, which is the loss at `matrices`.

        `loss_at` gives the loss at other matrices. `wanted` and `finely` are passed on to `ScaleSearch`.
        """
        objective = self._objective
        pushes = objective.sum_by_block(loss.gradient)
        if projectors := self._pushed_null_spaces(pushes):
            # Stretching a direction without scatter or penalty is free, and satisfies the triples that push
            # along it. That sets their multipliers to zero, as a semidefinite G requires.
            stretched = matrices.copy()
            for block, projector in projectors:
                stretched[block] += 1 / _ROUNDING_SHARE * (1 + np.abs(matrices[block]).max()) * projector
            loss = loss_at(stretched)
            pushes = objective.sum_by_block(loss.gradient)
        max_scale = 0.0 if self._pushed_null_spaces(pushes) else self._max_scale(pushes)

        # Apart from the penalised blocks, the bound is linear in the scale.
        constant, slope = 0.0, loss.multipliers
        if objective.frozen_metrics is not None:
            constant = float(np.vdot(objective.scatter, objective.frozen_metrics))
            slope += float(np.vdot(loss.gradient, objective.frozen_metrics))
        if not objective.weights.any():
            return constant + max(max_scale * slope, 0)

        def bound_at(scale: float) -> float:
            return max_scale * scale * slope + self._penalised_part(pushes, max_scale * scale)

        return constant + self._search.maximise(bound_at, wanted - constant, finely)

    def _pushed_null_spaces(self, pushes: Array) -> list[tuple[int, Array]]:
        """List the unpenalised blocks that are pushed where they have no scatter, with a projector there."""
        found = []
        for block, _, null_space, largest in self._unpenalised:
            push = null_space.T @ pushes[block] @ null_space
            size = np.abs(push).max(initial=0)
            if size > _ROUNDING_SHARE * largest:
                values, vectors = np.linalg.eigh(-push / size)
                basis = null_space @ vectors[:, values > _ROUNDING_SHARE]
                found.append((block, basis @ basis.T))
        return found

    def _max_scale(self, pushes: Array) -> float:
        """Return the largest s up to 1 at which every unpenalised block's G is positive semidefinite."""
        worst, threads = 1.0, self._objective.threads
        for block, whitener, _, _ in self._unpenalised:
            if whitener.size:
                half = _kernels.matmul(pushes[block][None], whitener[None], threads)
                whitened = _kernels.matmul(whitener.T[None], half, threads)[0]
                worst = max(worst, -eigh(whitened, eigvals_only=True, check_finite=False, driver="ev")[0])
        return 1 / worst

    def _penalised_part(self, pushes: Array, scale: float) -> float:
        objective, chosen = self._objective, self._objective.weights > 0
        gradients = objective.block_scatter[chosen] + scale * pushes[chosen]
        # Small matrices are done sooner than threads are started.
        n_parts = min(objective.threads, len(gradients)) if gradients.size > 30_000 else 1
        values = np.concatenate(thread_map(np.linalg.eigvalsh, np.array_split(gradients, n_parts), n_parts))
        return dual_penalty(values, objective.weights[chosen, None], objective.identity_prior[chosen, None])
