"""A lower bound on the optimum from any multipliers in the box. docs/solver.md derives it."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh

from ... import _kernels
from ..._utils.arrays import Array
from ..._utils.runtime import thread_map
from ..basis import NULL
from ..blocks import Loss
from ..bound import ScaleSearch, dual_penalty
from .objective import Objective

# A push along a direction without scatter below this share of the largest scatter is rounding error.
_NEGLIGIBLE = 1e-10
_LIFT = 1e10
# Fewer entries are not worth starting threads for.
_LEAST_SHARED = 30_000


class Certificate:
    def __init__(self, objective: Objective, threads: int) -> None:
        self._objective, self._threads = objective, threads
        self._weighted = np.flatnonzero(objective.weights > 0)
        self._search = ScaleSearch()
        self._unweighted = []
        for block in np.flatnonzero(objective.weights == 0).tolist():
            values, vectors = np.linalg.eigh(objective.block_scatter[block])
            largest = max(values[-1], 0)
            inside = values > NULL * largest
            whitener = vectors[:, inside] / np.sqrt(values[inside])
            self._unweighted.append((block, whitener, vectors[:, ~inside], largest))

    def bound(
        self, matrices: Array, loss: Loss, evaluate: Callable[[Array], Loss], wanted: float, finely: bool
    ) -> float:
        """`loss` is that at `matrices`, and `evaluate` gives it at others.

        The search for their scale ends as soon as the bound reaches `wanted`.
        """
        pushes = self._objective.by_block(loss.gradient)
        if lifts := self._reaches_into_null_space(pushes):
            # Such triples cost nothing to satisfy. Stretching those directions gives them zero multipliers.
            lifted = matrices.copy()
            for block, direction in lifts:
                lifted[block] += _LIFT * (1 + np.abs(matrices[block]).max()) * direction
            loss = evaluate(lifted)
            pushes = self._objective.by_block(loss.gradient)
        limit = 0.0 if self._reaches_into_null_space(pushes) else self._largest_scale(pushes)

        constant, slope = 0.0, loss.multipliers
        if (frozen := self._objective.frozen_metrics) is not None:
            constant = float(np.vdot(self._objective.scatter, frozen))
            slope += float(np.vdot(loss.gradient, frozen))
        if len(self._weighted) == 0:
            return constant + max(limit * slope, 0)
        return constant + self._search.best(
            lambda s: limit * s * slope + self._penalty_part(pushes, limit * s), wanted - constant, finely
        )

    def _reaches_into_null_space(self, pushes: Array) -> list[tuple[int, Array]]:
        found = []
        for block, _, null, largest in self._unweighted:
            inner = null.T @ pushes[block] @ null
            size = np.abs(inner).max(initial=0)
            if size > _NEGLIGIBLE * largest:
                values, vectors = np.linalg.eigh(-inner / size)
                basis = null @ vectors[:, values > _NEGLIGIBLE]
                found.append((block, basis @ basis.T))
        return found

    def _largest_scale(self, pushes: Array) -> float:
        """A block without a penalty needs scatter + s * push to be positive semidefinite."""
        worst = 1.0
        for block, whitener, _, _ in self._unweighted:
            if whitener.size:
                half = _kernels.matmul(pushes[block][None], whitener[None], self._threads)
                whitened = _kernels.matmul(whitener.T[None], half, self._threads)[0]
                worst = max(worst, -eigh(whitened, eigvals_only=True, check_finite=False, driver="ev")[0])
        return 1 / worst

    def _penalty_part(self, pushes: Array, scale: float) -> float:
        objective, chosen = self._objective, self._weighted
        sums = objective.block_scatter[chosen] + scale * pushes[chosen]
        parts = np.array_split(sums, min(self._threads, len(sums)) if sums.size > _LEAST_SHARED else 1)
        values = np.concatenate(thread_map(np.linalg.eigvalsh, parts, self._threads))
        return dual_penalty(values, objective.weights[chosen, None], objective.identity_prior[chosen, None])
