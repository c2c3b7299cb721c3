"""The units, and any reduction of the columns, that all tasks of a model share."""

import math
from dataclasses import dataclass

import numpy as np

from .._system.arrays import Array
from . import basis
from .shards.protocol import Shards

# With scale="auto", the mean non-zero squared distance from a row to its targets. A smaller one makes the
# margin wider, which helps when rows are few, and costs more impostors.
_TARGET_SQUARE = 3.0


@dataclass(frozen=True)
class Frame:
    """Blocks measure the rows `(X * column_scale) @ projection.T`."""

    column_scale: Array
    projection: Array | None = None

    def after(self, maps: Array) -> Array:
        """Maps on this frame's coordinates, as maps on X."""
        return (maps if self.projection is None else maps @ self.projection) * self.column_scale

    def scatter_inside(self, scatter: Array) -> Array:
        """A scatter of X, in this frame's coordinates."""
        scaled = scatter * self.column_scale * self.column_scale[:, None]
        return scaled if self.projection is None else self.projection @ scaled @ self.projection.T

    def scaling_maps(self, n_slots: int) -> Array | None:
        """Maps that apply the column scale, or None if it is uniform and so reorders no neighbours."""
        d = len(self.column_scale)
        if np.ptp(self.column_scale) == 0:
            return None
        return np.broadcast_to(np.diag(self.column_scale), (n_slots, d, d))

    @classmethod
    def for_columns(cls, shards: Shards, even: bool) -> "Frame":
        """The frame in which to choose the first targets."""
        deviations = shards.column_deviations()
        return cls(basis.even_out(deviations) if even else np.ones(deviations.shape[1]))

    def fitted(
        self,
        shards: Shards,
        scatter: Array,
        n_pairs: float,
        squares: Array,
        n_components: int | None,
        auto_scale: bool,
    ) -> "Frame":
        """The final frame, given the first targets: their scatter in X, their number, and the sum and count
        of their non-zero squared distances in this frame."""
        scale, projection, (total, count) = self.column_scale, None, squares
        if n_components is not None and n_components < len(scale):
            within, between = map(self.scatter_inside, shards.class_scatters())
            targets = self.scatter_inside(scatter)
            projection = basis.reduction(within, between, targets, n_pairs, n_components)
            total *= np.vdot(projection @ targets, projection) / (np.trace(targets) or 1)
        if auto_scale and total > 0:
            scale = scale * math.sqrt(_TARGET_SQUARE * count / total)
        elif auto_scale:  # no targets to go by, so use the rows' spread
            sums, counts = shards.column_deviations()
            scale = scale / (np.max(scale * sums / np.maximum(counts, 1)) or 1)
        return Frame(scale, projection)
