"""A learned metric: a Space, and the factors of its named blocks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels
from .._utils.arrays import Array
from .maps import LinearMap, SearchMap, require_square
from .space import Space

_UNLIKE = 100
_ROUNDING = 1e-13
_MOST_FLAT = 1 << 26


class Group(NamedTuple):
    members: list[Any]
    factor: Array


@dataclass(frozen=True)
class Metric:
    """Task t measures by the shared block, plus those of its groups and its own. Tasks go by their keys.

    After a fit on more columns than rows, the shared block is also the identity outside the orthonormal
    columns of `span`, with `outside` times that as its factor. An empty span thus gives it a multiple of I,
    beside a thin factor. A task without a factor adds nothing.
    """

    space: Space
    shared: Array
    span: Array | None = None
    task_factors: dict[Any, Array] = field(default_factory=dict)
    groups: dict[Any, Group] = field(default_factory=dict)
    outside: float = 1.0
    padded: bool = False  # whether a projection that nobody asked for is made up to X's width with zeros

    @classmethod
    def of_columns(cls, space: Space) -> "Metric":
        """The identity in a space without a projection. Its span is empty, so that it needs no matrix."""
        nothing = np.empty((space.size, 0))
        return cls(space, nothing, nothing)

    @property
    def n_outputs(self) -> int:
        return len(self.space.column_scale) if self.padded else self.space.size

    @property
    def has_span(self) -> bool:
        return self.span is not None and self.span.size > 0

    @property
    def _has_floor(self) -> bool:
        return self.span is not None and not self.has_span

    @cached_property
    def _groups_of(self) -> dict[Any, list[Any]]:
        found: dict[Any, list[Any]] = {}
        for name, group in self.groups.items():
            for task in set(group.members):
                found.setdefault(task, []).append(name)
        return found

    def blocks_of(self, task: Any) -> tuple[Any, ...]:
        """Equal for two tasks just if they have the same blocks."""
        return tuple(self._groups_of.get(task, ())), task if task in self.task_factors else None

    def added_factors(self, task: Any) -> list[Array]:
        """What a task adds to the shared block: its groups' blocks and its own."""
        groups, own = self.blocks_of(task)
        return [self.groups[name].factor for name in groups] + (
            [] if own is None else [self.task_factors[own]]
        )

    def linear_map(self, task: Any) -> LinearMap:
        """The map for a task. One that has no blocks of its own, such as None, gets the shared metric's."""
        factor = np.hstack([self.shared, *self.added_factors(task)])
        if self.span is None:
            return LinearMap(self.space.map_on_columns(_upper_factor(factor)))
        if factor.size == 0:
            return LinearMap(factor[:0], self.span, self.outside * self.space.column_scale)
        factor /= self.outside
        span, within = self.span, self.span.T @ factor
        # Only a task that was added later reaches beyond the span, and a new basis is dear on wide data.
        beyond = np.linalg.norm(factor - span @ within, axis=0) > _ROUNDING * np.linalg.norm(factor, axis=0)
        if beyond.any():
            span = np.linalg.qr(np.hstack([span, factor[:, beyond]]))[0]
            inside = span.T @ self.span
            within = np.hstack([span.T @ factor, np.eye(len(inside)) - inside @ inside.T])
        upper, identity = _upper_factor(within), np.eye(len(within))
        return LinearMap(upper - identity, span, self.outside * self.space.column_scale)

    def search_map(self, task: Any) -> SearchMap:
        """Thin factors stay as they are, so that no task needs a square matrix of its own."""
        added = np.hstack([self.shared[:, :0], *self.added_factors(task)])
        if not self._has_floor and 2 * added.shape[1] > self.space.size:
            return SearchMap([self.linear_map(task)])
        maps = [self._shared_map, LinearMap(self.space.map_on_columns(added.T))]
        scale = self.outside * self.space.column_scale if self._has_floor else None
        return SearchMap([own for own in maps if len(own.matrix)], scale, n_shared=int(self.shared.size > 0))

    @cached_property
    def _shared_map(self) -> LinearMap:
        if self._has_floor:
            return LinearMap(self.space.map_on_columns(self.shared.T))
        return self.linear_map(None)

    def matrix(self, factors: Iterable[Array], with_shared: bool) -> Array:
        """The sum of these blocks, in the units of the columns."""
        require_square(len(self.space.column_scale))
        total = self.space.matrix_on_columns(
            np.hstack([self.shared if with_shared else self.shared[:, :0], *factors])
        )
        if with_shared and self.span is not None:
            total -= self.space.matrix_on_columns(self.outside * self.span)
            total.flat[:: len(total) + 1] += (self.outside * self.space.column_scale) ** 2
        return total

    def column_weights(self, tasks: list[Any]) -> Array:
        """The diagonal of these tasks' mean metric, in the units of the columns."""

        def diagonal(factor: Array) -> Array:
            return np.square(self.space.unprojected(factor)).sum(axis=1)

        added = sum(diagonal(factor) for task in tasks for factor in self.added_factors(task))
        total = diagonal(self.shared) + added / len(tasks)
        if self.span is not None:
            total += self.outside**2 * np.maximum(1 - diagonal(self.span), 0)
        return total * self.space.column_scale**2

    def similarity(self, tasks: list[Any]) -> Array:
        """The cosine between each two tasks' own additions to the shared block."""
        factors = [np.hstack([self.shared[:, :0], *self.added_factors(task)]) for task in tasks]
        products = _inner_products(factors)
        sizes = np.sqrt(products.diagonal())
        nothing = sizes == 0
        cosines = np.clip(products / np.where(nothing, 1, sizes) / np.where(nothing, 1, sizes)[:, None], 0, 1)
        cosines[np.ix_(nothing, nothing)] = 1
        np.fill_diagonal(cosines, 1)
        return cosines

    def shared_within(self, subspace: Space) -> Array:
        """A factor of the whole shared block, after the projection of `subspace`."""
        shared = subspace.projected(self.shared)
        if self.span is None:
            return shared
        axes = np.eye(len(self.span)) if subspace.projection is None else subspace.projection
        return np.hstack([shared, self.outside * (axes - axes @ self.span @ self.span.T)])

    def lifted(self, outer: Space) -> "Metric":
        """A metric that was learned on the coordinates of `outer`, as one on X.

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
            {name: Group(members, outer.unprojected(own)) for name, (members, own) in self.groups.items()},
        )

    def with_like_outside(self) -> "Metric":
        """Without a penalty any size outside the span is optimal, and a very unlike one drowns the rest."""
        if self.span is None or not self.has_span:
            return self
        size = float(np.linalg.norm(self.shared)) / math.sqrt(self.span.shape[1])
        return self if 1 / _UNLIKE <= size <= _UNLIKE or size == 0 else replace(self, outside=size)

    def with_member(self, task: Any, groups: Iterable[Any]) -> "Metric":
        """The same blocks, with `task` in each of these groups that has one."""
        joined = {
            name: Group([*group.members, task], group.factor)
            for name in groups
            if (group := self.groups.get(name)) and task not in group.members
        }
        return replace(self, groups=self.groups | joined)

    def to_state(self) -> dict[str, Any]:
        return {
            "space": self.space.to_state(),
            "shared": self.shared,
            "span": self.span,
            "outside": self.outside,
            "padded": self.padded,
            "task_blocks": [{"task": task, "factor": factor} for task, factor in self.task_factors.items()],
            "group_blocks": [
                {"name": name, "members": members, "factor": factor}
                for name, (members, factor) in self.groups.items()
            ],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Metric":
        return cls(
            Space.from_state(state["space"]),
            state["shared"],
            state["span"],
            {block["task"]: block["factor"] for block in state["task_blocks"]},
            {block["name"]: Group(block["members"], block["factor"]) for block in state["group_blocks"]},
            state["outside"],
            state.get("padded", False),
        )


def _inner_products(factors: list[Array]) -> Array:
    """Between their blocks, by way of the blocks or of the factors, whichever are smaller."""
    ranks, size = [factor.shape[1] for factor in factors], len(factors[0])
    if size <= np.mean(ranks) ** 2 and len(factors) * size**2 <= _MOST_FLAT:
        flat = np.array([(factor @ factor.T).ravel() for factor in factors])
        return flat @ flat.T
    every, owners = np.hstack(factors), np.repeat(np.arange(len(ranks)), ranks)
    return np.array(
        [np.bincount(owners, np.square(own.T @ every).sum(axis=0), len(ranks)) for own in factors]
    )


def _upper_factor(factor: Array) -> Array:
    return _kernels.cholesky(_kernels.matmul(factor[None], factor.T[None], 1), 1)[0]
