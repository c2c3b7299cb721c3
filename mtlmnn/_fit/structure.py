"""Which tasks take part in a fit, and which blocks it has."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.labels import Labels
from .._metric.metric import Group, Metric
from .._metric.space import Space
from .._solver.blocks import Block
from .._solver.shards.anchors import share_out
from .._utils.arrays import Array
from .config import FitConfig, Start
from .penalties import Penalties


@dataclass(frozen=True)
class BlockStructure:
    """The solver knows a task by its place in these lists.

    Blocks come in the order shared, groups, tasks. Checkpoints rely on that.
    """

    numbers: list[int]  # each task's place in the labels
    keys: list[Any]
    n_anchors: Array
    sampled: bool
    learns: bool  # without a block that can move, only units and targets are chosen
    groups: dict[Any, tuple[int, ...]]
    with_own_block: list[int]

    @classmethod
    def choose(cls, labels: Labels, config: FitConfig, start: Start) -> "BlockStructure":
        weights, keys = config.penalties, labels.task_keys
        sizes = labels.sizes * _can_move(keys, weights, start.frozen)
        learns = bool(sizes.any())
        sizes = sizes if learns else labels.sizes
        shares = sizes if config.max_anchors is None else share_out(config.max_anchors, sizes)
        numbers = np.flatnonzero(shares).tolist()
        places = {keys[number]: place for place, number in enumerate(numbers)}
        kept = start.metric.groups if start.metric and start.frozen else None
        groups = {
            name: tasks
            for name, (weight, members) in weights.groups.items()
            if (math.isfinite(weight) if kept is None else name in kept)
            and (tasks := tuple(sorted({places[key] for key in members if key in places})))
        }
        own = [place for key, place in places.items() if math.isfinite(weights.of_task(key))]
        return cls(
            numbers, list(places), shares[numbers], bool(shares.sum() < sizes.sum()), learns, groups, own
        )

    @property
    def n_blocks(self) -> int:
        return 1 + len(self.groups) + len(self.with_own_block)

    def weights_of_blocks(self, weights: Penalties) -> list[float]:
        own = (weights.of_task(self.keys[task]) for task in self.with_own_block)
        return [weights.shared, *(weights.groups[name][0] for name in self.groups), *own]

    def blocks(self, weights: Penalties, start: Start, outer: Space, has_floor: bool) -> list[Block]:
        """Factors to go on from come in the coordinates of `outer`. The shared one may keep a floor."""
        factors: list[Array | None] = [None] * self.n_blocks
        floor = 0.0
        if metric := start.metric:
            added = [metric.groups[name].factor if name in metric.groups else None for name in self.groups]
            added += [metric.task_factors.get(self.keys[task]) for task in self.with_own_block]
            factors = [None, *(None if own is None else outer.projected(own) for own in added)]
            if start.frozen or math.isfinite(weights.shared):
                if has_floor and metric.span is not None and not (start.frozen and metric.has_span):
                    # Of a span, only what has grown beyond the floor would be of use, so it starts anew.
                    factors[0] = outer.projected(metric.shared[:, : 0 if metric.has_span else None])
                    floor = metric.outside**2
                else:
                    factors[0] = metric.shared_within(outer)
        tasks = [tuple(range(len(self.keys))), *self.groups.values(), *((t,) for t in self.with_own_block)]
        n_frozen = 1 + len(self.groups) if start.frozen else int(math.isinf(weights.shared))
        return [
            Block(weight, b == 0, tasks[b], b < n_frozen, factors[b], floor * (b == 0))
            for b, weight in enumerate(self.weights_of_blocks(weights))
        ]

    def metric(self, space: Space, factors: list[Array], floor: float, weights: Penalties) -> Metric:
        """The blocks' factors under their names."""
        shared, *added = factors
        groups = {
            name: Group(weights.groups[name][1], own) for name, own in zip(self.groups, added, strict=False)
        }
        tasks = (self.keys[task] for task in self.with_own_block)
        own = dict(zip(tasks, added[len(groups) :], strict=True))
        return Metric(space, shared, shared[:, :0] if floor else None, own, groups, math.sqrt(floor or 1))


def _can_move(keys: list[Any], weights: Penalties, frozen: bool) -> list[bool]:
    if not frozen and math.isfinite(weights.shared):
        return [True] * len(keys)
    free = () if frozen else (members for weight, members in weights.groups.values() if math.isfinite(weight))
    grouped = {key for members in free for key in members}
    return [key in grouped or math.isfinite(weights.of_task(key)) for key in keys]
