"""Learned metrics, stored as factors, and the linear maps that realise them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import _kernels
from .._system.arrays import Array
from .._system.memory import require_memory


@dataclass(frozen=True)
class LinearMap:
    """x -> matrix @ x. For wide data, x -> u + span @ matrix @ span.T @ u, with u = column_scale * x."""

    matrix: Array
    span: Array | None = None
    column_scale: Array | None = None

    def apply(self, rows: _kernels.Rows, threads: int, dtype: Any = np.float64) -> Array:
        if self.span is None:
            return _kernels.map_rows([rows], [self.matrix], threads, dtype)[0]
        chosen = rows.array if rows.index is None else rows.array[rows.index]
        scaled = (chosen if rows.centre is None else chosen - rows.centre) * self.column_scale
        inside = _kernels.map_rows([_kernels.Rows(scaled)], [self.matrix @ self.span.T], threads)[0]
        scaled += _kernels.map_rows([_kernels.Rows(inside)], [self.span], threads)[0]
        return np.ascontiguousarray(scaled, dtype)

    def dense(self) -> Array:
        if self.span is None:
            return self.matrix.copy()
        _require_square(len(self.span))
        return (np.eye(len(self.span)) + self.span @ self.matrix @ self.span.T) * self.column_scale


def _require_square(d: int) -> None:
    require_memory(16.0 * d * d, f"A {d} x {d} matrix", "Use transform, or fit with n_components")


@dataclass(frozen=True)
class Metrics:
    """Each block is F F' on the coordinates `(X * column_scale) @ projection.T`.

    After a fit on more columns than rows, the shared block is also the identity outside the orthonormal
    columns of `span`. A task without a factor adds nothing.
    """

    column_scale: Array
    projection: Array | None
    span: Array | None
    shared: Array
    task_factors: dict[Any, Array] = field(default_factory=dict)
    group_factors: dict[Any, Array] = field(default_factory=dict)
    group_members: dict[Any, list[Any]] = field(default_factory=dict)

    @property
    def n_outputs(self) -> int:
        return len(self.shared)

    def own_factors(self, task: Any) -> list[Array]:
        """What a task adds to the shared block: its groups' blocks and its own."""
        factors = [factor for name, factor in self.group_factors.items() if task in self.group_members[name]]
        return factors + ([self.task_factors[task]] if task in self.task_factors else [])

    def linear_map(self, task: Any) -> LinearMap:
        """The map for a task. One that has no blocks of its own, such as None, gets the shared metric's."""
        factor = np.hstack([self.shared, *self.own_factors(task)])
        if self.span is None:
            upper = _upper_factor(factor)
            return LinearMap(
                (upper if self.projection is None else upper @ self.projection) * self.column_scale
            )
        span = np.linalg.qr(np.hstack([self.span, factor]))[0]
        inside = span.T @ self.span
        identity = np.eye(len(inside))
        upper = _upper_factor(np.hstack([span.T @ factor, identity - inside @ inside.T]))
        return LinearMap(upper - identity, span, self.column_scale)

    def matrix(self, factors: Iterable[Array], with_shared: bool) -> Array:
        """The sum of these blocks, in the units of X."""
        _require_square(len(self.column_scale))
        factor = np.hstack([self.shared if with_shared else self.shared[:, :0], *factors])
        if self.projection is not None:
            factor = self.projection.T @ factor
        total = factor @ factor.T
        if with_shared and self.span is not None:
            total += np.eye(len(total)) - self.span @ self.span.T
        return total * (self.column_scale * self.column_scale[:, None])

    def similarity(self, tasks: list[Any]) -> Array:
        """The cosine between each two tasks' own additions to the shared block."""
        factors = [np.hstack([self.shared[:, :0], *self.own_factors(task)]) for task in tasks]
        if self.span is not None:
            span = np.linalg.qr(np.hstack([self.span, *factors]))[0]
            factors = [span.T @ factor for factor in factors]
        flat = np.array([(factor @ factor.T).ravel() for factor in factors])
        flat /= np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), np.finfo(float).tiny)
        cosines = np.clip(flat @ flat.T, 0, 1)
        nothing = ~flat.any(axis=1)
        cosines[np.ix_(nothing, nothing)] = 1
        np.fill_diagonal(cosines, 1)
        return cosines


def _upper_factor(factor: Array) -> Array:
    return _kernels.cholesky(_kernels.matmul(factor[None], factor.T[None], 1), 1)[0]
