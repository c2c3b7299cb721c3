"""A learned multi-task metric.

Under a matrix M, two rows with the difference v have the squared distance v'Mv. A task's M is a sum of
*blocks*: one that all tasks share, one for each group of tasks that it belongs to, and one of its own. A
block is stored as a *factor* F with block = F F', in the coordinates of a `Space`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels
from .._utils.arrays import Array, batch_size
from .._utils.runtime import serial_blas
from .maps import LinearMap, SearchMap, require_square
from .space import Space


class Group(NamedTuple):
    """The keys of the tasks that share a further block, and its factor."""

    members: list[Any]
    factor: Array


@dataclass(frozen=True)
class Metric:
    """The factors of all blocks. Tasks go by their keys, and one without a factor adds nothing.

    A fit on more columns than rows learns nothing outside the span of the rows. `span` then holds an
    orthonormal basis of it, of shape (n_features, rank), and the shared block is `outside`**2 times the
    identity in all other directions. With a span of rank 0, the shared block is that multiple of the identity
    plus the block of a thin factor.
    """

    space: Space
    shared: Array
    span: Array | None = None
    task_factors: dict[Any, Array] = field(default_factory=dict)
    groups: dict[Any, Group] = field(default_factory=dict)
    outside: float = 1.0
    padded: bool = False  # whether a projection that nobody asked for is made up to X's width with zeros
    # Each task's mean row after the column transform, which `transform` puts where the shared map does. With
    # None, as in the models of earlier releases, the tasks' maps are neither rotated nor shifted.
    centres: dict[Any, Array] | None = None
    anchor: Any = None  # the task whose map stays linear, since all shifts are taken relative to its own

    @classmethod
    def of_columns(cls, space: Space) -> "Metric":
        """Return the identity in a space that has no projection. Its empty span saves a square matrix."""
        nothing = np.empty((space.size, 0))
        return cls(space, nothing, nothing)

    @property
    def n_outputs(self) -> int:
        """The number of columns that `transform` gives."""
        return len(self.space.column_scale) if self.padded else self.space.size

    @property
    def has_span(self) -> bool:
        """Whether it was learned within the span of fewer rows than columns."""
        return self.span is not None and self.span.size > 0

    @property
    def has_identity_term(self) -> bool:
        """Whether the shared block is a multiple of the identity plus a low rank."""
        return self.span is not None and not self.has_span

    @cached_property
    def _groups_of(self) -> dict[Any, list[Any]]:
        found: dict[Any, list[Any]] = {}
        for name, group in self.groups.items():
            for task in set(group.members):
                found.setdefault(task, []).append(name)
        return found

    def blocks_of(self, task: Any) -> tuple[Any, ...]:
        """Return a hashable name for the task's blocks. Tasks with equal names have the same metric."""
        return tuple(self._groups_of.get(task, ())), task if task in self.task_factors else None

    def added_factors(self, task: Any) -> list[Array]:
        """Return the factors that a task adds to the shared one: its groups' and its own."""
        factors = [self.groups[name].factor for name in self._groups_of.get(task, ())]
        return [*factors, self.task_factors[task]] if task in self.task_factors else factors

    def _added_factor(self, task: Any) -> Array:
        return np.hstack([self.shared[:, :0], *self.added_factors(task)])

    def linear_map(self, task: Any) -> LinearMap:
        """Return the task's map. A task without blocks of its own, such as None, gets the shared one."""
        factor = np.hstack([self.shared, *self.added_factors(task)])
        if self.span is None:
            return LinearMap(self.space.map_on_columns(_upper_factor(factor)))
        if factor.size == 0:
            return LinearMap(factor[:0], self.span, self.outside * self.space.column_scale)
        factor /= self.outside
        span, within = self.span, self.span.T @ factor
        # Only a task that was added later reaches beyond the span by more than `rounded` does, and a new
        # basis is slow on wide data.
        beyond = np.linalg.norm(factor - span @ within, axis=0) > 1e-6 * np.linalg.norm(factor, axis=0)
        beyond[: self.shared.shape[1]] &= not self.has_span
        if beyond.any():
            span = np.linalg.qr(np.hstack([span, factor[:, beyond]]))[0]
            inside = span.T @ self.span
            within = np.hstack([span.T @ factor, np.eye(len(inside)) - inside @ inside.T])
        upper, identity = _upper_factor(within), np.eye(len(within))
        return LinearMap(upper - identity, span, self.outside * self.space.column_scale)

    def aligned_map(self, task: Any) -> LinearMap:
        """Return the task's map, rotated to lie closest to the shared one. That changes no distance."""
        own = self.linear_map(task)
        if self.centres is None or not self.added_factors(task):
            return own
        shared = self._shared_linear_map
        if own.span is None:
            # Columns count by their scaled size, so that their units play no part.
            return LinearMap(_rotated_towards(own.matrix, shared.matrix, self.space.column_scale**-2))
        identity, inside = np.eye(len(own.matrix)), own.span.T @ shared.span
        target = identity + inside @ shared.matrix @ inside.T
        return replace(own, matrix=_rotated_towards(identity + own.matrix, target, 1) - identity)

    def shift(self, task: Any, aligned: LinearMap) -> Array:
        """Return what moves the task's centre from its image under `aligned` to that under the shared map."""
        if (centre := (self.centres or {}).get(task)) is None:
            return np.zeros(self.space.size)
        maps = self._shared_linear_map, aligned
        return np.subtract(*(linear_map.apply(centre[None], None, None, 1)[0] for linear_map in maps))

    def search_map(self, task: Any) -> SearchMap:
        """Return the map to search under. Thin factors stay thin, so that a task needs no square matrix."""
        added = self._added_factor(task)
        if not self.has_identity_term and 2 * added.shape[1] > self.space.size:
            return SearchMap([self.linear_map(task)])
        maps = [self._shared_map, LinearMap(self.space.map_on_columns(added.T))]
        scale = self.outside * self.space.column_scale if self.has_identity_term else None
        return SearchMap(
            [part for part in maps if len(part.matrix)], scale, n_shared=int(self.shared.size > 0)
        )

    @cached_property
    def _shared_map(self) -> LinearMap:
        if self.has_identity_term:
            return LinearMap(self.space.map_on_columns(self.shared.T))
        return self._shared_linear_map

    @cached_property
    def _shared_linear_map(self) -> LinearMap:
        return self.linear_map(None)

    def matrix(self, factors: Iterable[Array], with_shared: bool) -> Array:
        """Return the sum of these factors' blocks in the units of X, of shape (n_features, n_features)."""
        require_square(len(self.space.column_scale))
        total = self.space.matrix_on_columns(
            np.hstack([self.shared if with_shared else self.shared[:, :0], *factors])
        )
        if with_shared and self.span is not None:
            total -= self.space.matrix_on_columns(self.outside * self.span)
            total.flat[:: len(total) + 1] += (self.outside * self.space.column_scale) ** 2
        return total

    def column_weights(self, tasks: list[Any]) -> Array:
        """Return the diagonal of these tasks' mean matrix in the units of X, of shape (n_features,)."""

        def diagonal(factor: Array) -> Array:
            return np.square(self.space.unprojected(factor)).sum(axis=1)

        added = sum(diagonal(factor) for task in tasks for factor in self.added_factors(task))
        total = diagonal(self.shared) + added / len(tasks)
        if self.span is not None:
            total += self.outside**2 * np.maximum(1 - diagonal(self.span), 0)
        return total * self.space.column_scale**2

    def similarity(self, tasks: list[Any]) -> Array:
        """Return the cosines between what the tasks add to the shared block, of shape (n_tasks, n_tasks)."""
        factors = [self._added_factor(task) for task in tasks]
        products = _inner_products(factors)
        sizes = np.sqrt(products.diagonal())
        nothing = sizes == 0
        cosines = np.clip(products / np.where(nothing, 1, sizes) / np.where(nothing, 1, sizes)[:, None], 0, 1)
        cosines[np.ix_(nothing, nothing)] = 1
        np.fill_diagonal(cosines, 1)
        return cosines

    def shared_within(self, subspace: Space) -> Array:
        """Return a factor of the whole shared block after the projection of `subspace`."""
        shared = subspace.projected(self.shared)
        if self.span is None:
            return shared
        axes = np.eye(len(self.span)) if subspace.projection is None else subspace.projection
        return np.hstack([shared, self.outside * (axes - axes @ self.span @ self.span.T)])

    def lifted(self, outer: Space) -> "Metric":
        """Return this metric, which was learned on the coordinates of `outer`, as one on X.

        If `outer` projects, this metric's own columns must have one scale.
        """
        if self.span is not None and not (outer.projection is None and self.space.projection is None):
            return replace(
                self, shared=self.shared_within(Space(self.space.column_scale)), span=None, outside=1.0
            ).lifted(outer)
        if outer.projection is None:
            scale = outer.column_scale * self.space.column_scale
            return replace(self, space=Space(scale, self.space.projection, outer.transform))
        scale = outer.column_scale * self.space.column_scale[0]
        if self.space.projection is not None:
            return replace(
                self, space=Space(scale, self.space.projection @ outer.projection, outer.transform)
            )
        return Metric(
            Space(scale, None, outer.transform),
            outer.unprojected(self.shared),
            outer.projection.T,
            {task: outer.unprojected(factor) for task, factor in self.task_factors.items()},
            {
                name: group._replace(factor=outer.unprojected(group.factor))
                for name, group in self.groups.items()
            },
        )

    def with_like_outside(self) -> "Metric":
        """Return the metric with as much weight outside the span as inside, if the two differ a hundredfold.

        Without a penalty any weight outside is optimal, but a very large or small one would decide, or take
        no part in, the distances of new rows.
        """
        if self.span is None or not self.has_span:
            return self
        size = float(np.linalg.norm(self.shared)) / math.sqrt(self.span.shape[1])
        return self if 0.01 <= size <= 100 or size == 0 else replace(self, outside=size)

    def rounded(self, dtype: Any) -> "Metric":
        """Return the same metric up to this precision, in a form that takes less room in a file.

        A span is turned to the shared block's eigenvectors, so that the factor is the span times a vector.
        """
        span, shared = self.span, _rounded(self.shared, dtype)
        if span is not None and self.has_span:
            values, vectors = np.linalg.eigh((within := span.T @ self.shared) @ within.T)
            shared = (span := _rounded(span @ vectors, dtype)) * _rounded(np.sqrt(values.clip(0)), np.float32)
        factors = {task: _rounded(factor, dtype) for task, factor in self.task_factors.items()}
        return replace(self, shared=shared, span=span, task_factors=factors)

    def with_member(self, task: Any, groups: Iterable[Any]) -> "Metric":
        """Return the same blocks, with `task` as a member of each of these groups that has a block."""
        joined = {
            name: Group([*group.members, task], group.factor)
            for name in groups
            if (group := self.groups.get(name)) and task not in group.members
        }
        return replace(self, groups=self.groups | joined)

    def to_state(self) -> dict[str, Any]:
        """Return the plain values of a model file."""
        centres = None if self.centres is None else list(map(list, self.centres.items()))
        shared = self.shared
        if self.span is not None and self.has_span and self.span.shape == shared.shape:
            # After `rounded`, the factor is the span times a vector, and only that is stored.
            stretches = _rounded((self.span * shared).sum(0) / np.square(self.span).sum(0), np.float32)
            shared = stretches if np.array_equal(self.span * stretches, shared) else shared
        return {
            "space": self.space.to_state(),
            "shared": shared,
            "span": self.span,
            "outside": self.outside,
            "padded": self.padded,
            "centres": centres,
            "anchor": self.anchor,
            "task_blocks": [{"task": task, "factor": factor} for task, factor in self.task_factors.items()],
            "group_blocks": [
                {"name": name, "members": members, "factor": factor}
                for name, (members, factor) in self.groups.items()
            ],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Metric":
        """Return the metric that `to_state` has described."""
        return cls(
            Space.from_state(state["space"]),
            state["span"] * state["shared"] if state["shared"].ndim == 1 else state["shared"],
            state["span"],
            {block["task"]: block["factor"] for block in state["task_blocks"]},
            {block["name"]: Group(block["members"], block["factor"]) for block in state["group_blocks"]},
            state["outside"],
            state.get("padded", False),
            None if state.get("centres") is None else dict(state["centres"]),
            state.get("anchor"),
        )


def _rounded(values: Array, dtype: Any) -> Array:
    return values.astype(dtype).astype(np.float64)


def _inner_products(factors: list[Array]) -> Array:
    """Return the Frobenius products of the blocks, from the blocks or the factors, whichever are smaller."""
    ranks, size = [factor.shape[1] for factor in factors], len(factors[0])
    if size <= np.mean(ranks) ** 2 and len(factors) <= 32 * batch_size(size**2):
        flat = np.array([(factor @ factor.T).ravel() for factor in factors])
        return flat @ flat.T
    every, owners = np.hstack(factors), np.repeat(np.arange(len(ranks)), ranks)
    return np.array(
        [np.bincount(owners, np.square(factor.T @ every).sum(axis=0), len(ranks)) for factor in factors]
    )


def _rotated_towards(matrix: Array, target: Array, weights: Array | float) -> Array:
    """Solve the orthogonal Procrustes problem, with these weights for the columns' squared differences."""
    with serial_blas():
        left, _, right = np.linalg.svd((target * weights) @ matrix.T)
        return left @ right @ matrix


def _upper_factor(factor: Array) -> Array:
    """Return the upper triangular U with U'U = F F'."""
    return _kernels.cholesky(_kernels.matmul(factor[None], factor.T[None], 1), 1)[0]
