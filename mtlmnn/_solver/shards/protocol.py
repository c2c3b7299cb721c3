"""All that the solver sees of the data. Only sums of size d or d x d come out, apart from the targets."""

from collections.abc import Callable, Sequence
from typing import Protocol

from ..._knn.task_rows import TaskRows
from ..._utils.arrays import Array
from ..blocks import Coverage, Loss

# Gives the rows that shards hold, from X or from a part of it that has these tasks whole.
Prepare = Callable[[Array, Sequence[TaskRows]], Array]


class Shards(Protocol):
    """Results add up over shards, so several groups of shards can stand in for one."""

    def column_deviations(self) -> Array:
        """2 x d: each column's sum and count of non-zero distances from its median within the task."""

    def class_scatters(self) -> Array:
        """2 x d x d: the scatter of rows about their class means, and of those about their task's mean."""

    def choose_targets(
        self, slots: Sequence[int], maps: Array | None, sample_size: int | None = None
    ) -> Array:
        """Gives each task its slot, and finds targets after that slot's map (or none).

        Returns the sum and the count of their non-zero squared distances. Targets that were given stay.
        With a `sample_size`, targets come from so many rows of each task, drawn class by class. So do the
        impostors of the next working set.
        """

    def target_scatter(self, n_slots: int) -> tuple[Array, float]:
        """Each slot's weighted sum of v v' over target pairs, and the total weight of those pairs.

        Asking for one slot gives their total. The coordinates are the basis's, or X's own before one is set.
        """

    def set_basis(self, basis: Array | None) -> None:
        """From now on, metrics and gradients refer to the rows `X @ basis.T`, or for None to X itself.

        The working set starts anew.
        """

    def refresh(self, metrics: Array, complete: bool, every: int) -> Coverage:
        """Renews the working set. Unless `complete`, it may hold only each anchor's nearest impostors.

        Until the next call, one in `every` rows stands for all as an impostor.
        """

    def evaluate(self, metrics: Array, smoothing: float, push_weight: float, precise: bool) -> Loss:
        """The loss over the working set, in float64 if `precise`."""

    def target_rows(self) -> list[tuple[int, Array, Array]]:
        """For each shard: its task, its anchors' row numbers, and their targets' (-1 where missing)."""
