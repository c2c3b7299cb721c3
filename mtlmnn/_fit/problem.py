"""Setting a multi-task problem up for the solver, and reading its rounds back as metrics."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._data.labels import Labelled
from .._data.targets import as_positions, as_tables
from .._model.metric import Metrics
from .._solver.basis import even_out
from .._solver.blocks import Block
from .._solver.frame import Frame
from .._solver.shards.anchors import share_out
from .._solver.shards.local import LocalShards, make_shards
from .._solver.shards.protocol import Shards
from .._solver.solver import Round, Settings, Snapshot, Training
from .._system.arrays import Array
from .._system.memory import require_memory

# For each entry of each block: the L-BFGS history, and about twenty float64 arrays.
_BYTES_PER_ENTRY = 220


@dataclass(frozen=True)
class Weights:
    """Penalty weights. An infinite one holds the shared block at I, and leaves any other block out."""

    shared: float
    tasks: Mapping[Any, float] = field(default_factory=dict)
    groups: Mapping[Any, tuple[float, list[Any]]] = field(default_factory=dict)  # weight and members


@dataclass(frozen=True)
class Options:
    settings: Settings
    n_neighbors: int
    max_anchors: int | None
    max_memory: int
    seed: int
    on_cluster: Callable[..., Shards] | None = None  # takes the place of LocalShards


class Problem:
    """Goes on from `previous`, in its units, if given. With `freeze`, its blocks stay as they are."""

    def __init__(
        self,
        data: Labelled,
        weights: Weights,
        options: Options,
        previous: Metrics | None = None,
        freeze: bool = False,
        given_targets: Sequence[Array] | None = None,
    ) -> None:
        self._data, self._weights, self._previous, self._freeze = data, weights, previous, freeze
        settings = options.settings if given_targets is None else replace(options.settings, retarget=0)
        self.settings = settings
        all_rows = data.task_rows()
        names = data.tasks.tolist()
        sizes = np.array([len(task.rows) for task in all_rows])
        moving = [sizes[t] > 0 and self._can_move(name, weights) for t, name in enumerate(names)]
        self.has_nothing_to_learn = not any(moving)
        if self.has_nothing_to_learn:  # units and targets are still wanted, so set up a problem to find them
            moving, weights, self._freeze = list(sizes > 0), Weights(1.0), False
        sizes = sizes * moving
        shares = sizes if options.max_anchors is None else share_out(options.max_anchors, sizes)
        self.n_anchors, self.sampled = int(shares.sum()), bool(shares.sum() < sizes.sum())
        self._numbers = [t for t in range(len(names)) if shares[t]]
        self._names = [names[t] for t in self._numbers]
        tasks = [all_rows[t] for t in self._numbers]

        X, frame = data.X, None if previous is None else Frame(previous.column_scale, previous.projection)
        n, d = X.shape
        wide = d > n and (frame is None or frame.projection is None)
        _require_room(min(n, d) if wide else d, settings.n_components, 1 + self._count_blocks(weights))
        self._span: Array | None = None
        self._outer_scale = np.ones(d)
        if wide:
            X, frame = self._enter_span(
                X, frame, LocalShards(X, make_shards(tasks, sizes[self._numbers], 0), 1, 0, 1)
            )
        given = None
        if given_targets is not None:
            given = [as_positions(given_targets[data.column(t)], all_rows[t]) for t in self._numbers]
        shards = make_shards(tasks, shares[self._numbers], options.seed)
        # No row can have more targets than its class has other rows.
        k = max(1, min(options.n_neighbors, max(int(np.diff(task.class_start).max()) for task in tasks) - 1))
        self._k = options.n_neighbors if given is None else 0
        self._shards = (
            options.on_cluster(X, shards, k, options.max_memory, given)
            if options.on_cluster
            else LocalShards(X, shards, k, options.max_memory, settings.threads, given)
        )
        blocks = self._blocks(weights, previous)
        self.training = Training(
            self._shards, blocks, len(tasks), replace(settings, even_columns=not wide), frame
        )

    def _can_move(self, task: Any, weights: Weights) -> bool:
        if self._freeze:
            return math.isfinite(weights.tasks.get(task, math.inf))
        groups = [weight for weight, members in weights.groups.values() if task in members]
        return math.isfinite(min(weights.shared, weights.tasks.get(task, math.inf), *groups))

    def _count_blocks(self, weights: Weights) -> int:
        return len(weights.groups) + sum(
            math.isfinite(weights.tasks.get(name, math.inf)) for name in self._names
        )

    def _enter_span(self, X: Array, frame: Frame | None, shards: LocalShards) -> tuple[Array, Frame | None]:
        """With more columns than rows, nothing is learned outside the span of the rows."""
        if frame is not None:
            self._outer_scale = frame.column_scale
        elif self.settings.auto_scale:
            self._outer_scale = even_out(shards.column_deviations())
        centred = (X - X.mean(axis=0, dtype=np.float64)) * self._outer_scale
        missing = max((self.settings.n_components or 0) - len(X), 0)
        self._span = np.linalg.qr(np.pad(centred, ((0, missing), (0, 0))).T)[0]
        return centred @ self._span, None if frame is None else Frame(np.ones(self._span.shape[1]))

    def _blocks(self, weights: Weights, start: Metrics | None) -> list[Block]:
        def inside(factor: Array | None) -> Array | None:
            return factor if factor is None or self._span is None else self._span.T @ factor

        shared = None
        if start is not None and (self._freeze or math.isfinite(weights.shared)):
            shared = start.shared if self._span is None else self._span.T @ start.shared
            if start.span is not None:
                within = np.eye(len(start.span)) if self._span is None else self._span.T
                shared = np.hstack([shared, within - within @ start.span @ start.span.T])
        everyone = tuple(range(len(self._names)))
        blocks = [Block(weights.shared, True, everyone, self._freeze or math.isinf(weights.shared), shared)]
        self._groups, self._own = [], []
        for name, (weight, members) in weights.groups.items():
            tasks = tuple(t for t, task in enumerate(self._names) if task in members)
            factor = None if start is None else start.group_factors.get(name)
            if tasks and (factor is not None if self._freeze else math.isfinite(weight)):
                blocks.append(Block(weight, False, tasks, self._freeze, inside(factor)))
                self._groups.append((name, list(members)))
        for t, name in enumerate(self._names):
            if math.isfinite(weight := weights.tasks.get(name, math.inf)):
                factor = None if start is None else start.task_factors.get(name)
                blocks.append(Block(weight, False, (t,), False, inside(factor)))
                self._own.append(name)
        return blocks

    def reweigh(self, weights: Weights) -> bool:
        """Goes on under other weights, unless they call for other blocks. Returns whether it did."""
        old, new = (
            [w.shared, *(weight for weight, _ in w.groups.values()), *w.tasks.values()]
            for w in (self._weights, weights)
        )
        if self.has_nothing_to_learn or (np.isinf(old) != np.isinf(new)).any():
            return False
        self.training.reweigh([block.weight for block in self._blocks(weights, None)])
        return True

    def start_from(self, components: Array) -> None:
        """Starts the shared block from this map on X, at a suitable overall size."""
        factor = (components / self._outer_scale).T
        self.training.start_from(factor if self._span is None else self._span.T @ factor)

    def snapshot(self, state: Round) -> Snapshot:
        snapshot = self.training.snapshot(state)
        return snapshot if self._span is None else _times(snapshot, self._span.T * self._outer_scale)

    def restored(self, snapshot: Snapshot) -> Round:
        if self._span is not None:
            snapshot = _times(snapshot, self._span / self._outer_scale[:, None])
        return self.training.restored(snapshot)

    def metrics(self, state: Round | None) -> Metrics:
        """The metrics after a round, or for None those of a problem with nothing to learn."""
        frame, previous = self.training.frame, self._previous
        if state is None and previous is not None:
            return previous
        factors = self.training.block_factors(state)
        column_scale, projection, span = frame.column_scale, frame.projection, self._span
        if span is not None:
            column_scale = self._outer_scale * column_scale[0]
            if projection is None:
                factors = [span @ factor for factor in factors]
            else:
                projection, span = projection @ span.T, None
        own = dict(zip(self._own, factors[1 + len(self._groups) :], strict=True))
        if self._freeze and previous is not None:
            return replace(previous, task_factors=previous.task_factors | own)
        groups = {name: factor for (name, _), factor in zip(self._groups, factors[1:], strict=False)}
        return Metrics(column_scale, projection, span, factors[0], own, groups, dict(self._groups))

    def target_tables(self) -> list[Array]:
        found = [(self._numbers[t], anchors, targets) for t, anchors, targets in self._shards.target_rows()]
        return as_tables(self._data, found, self._k)


def _times(snapshot: Snapshot, matrix: Array) -> Snapshot:
    target_maps = None if snapshot.target_maps is None else snapshot.target_maps @ matrix
    return replace(snapshot, maps=snapshot.maps @ matrix, target_maps=target_maps)


def _require_room(d: int, n_components: int | None, n_blocks: int) -> None:
    r = d if n_components is None else min(d, n_components)
    advice = "Set n_components" if n_components is None else "Lower n_components, or reduce the columns first"
    if n_blocks > 1:
        advice += ", or set gamma=inf to learn the shared metric alone"
    needed = _BYTES_PER_ENTRY * n_blocks * float(r) ** 2 + 100 * float(d) ** 2
    require_memory(
        needed, f"Learning {n_blocks} metric{'s' * (n_blocks > 1)} of {r} x {r} on {d} columns", advice
    )
