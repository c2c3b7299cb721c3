"""The map from the columns of X to the coordinates in which a metric's blocks live, and back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._preprocessing.scalers import TRANSFORMS, ColumnTransform
from .._utils.arrays import Array


@dataclass(frozen=True)
class Space:
    """A row x has the coordinates `projection @ (column_scale * transform.apply(x))`.

    The projection's rows are orthonormal, and None stands for the identity. Below, "columns" are those that
    the transform gives. A block of a metric is F F' for a *factor* F of shape (size, rank), and L' L for a
    *map* L of shape (rank, size). Methods also take stacks of either, along a first axis.
    """

    column_scale: Array
    projection: Array | None = None
    transform: ColumnTransform = field(default_factory=ColumnTransform)

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.column_scale if self.projection is None else self.projection)

    @property
    def scale_choice(self) -> str | None:
        """The value of the attribute `scale_`: that of `scale`, or for "auto" what it came to."""
        if self.transform.name != "auto":
            return self.transform.name
        return "per column" if np.ptp(self.column_scale) else "uniform"

    def projected(self, factor: Array) -> Array:
        """Return a factor on the scaled columns as one in these coordinates, of shape (size, rank)."""
        return factor if self.projection is None else self.projection @ factor

    def unprojected(self, factor: Array) -> Array:
        """Return a factor in these coordinates as one on the scaled columns, of shape (n_features, rank)."""
        return factor if self.projection is None else self.projection.T @ factor

    def factor_inside(self, maps: Array) -> Array:
        """Return maps on the columns as factors in these coordinates, of shape (..., size, rank)."""
        return self.projected((maps / self.column_scale).swapaxes(-1, -2))

    def map_on_columns(self, maps: Array) -> Array:
        """Return maps on these coordinates as maps on the columns, of shape (..., rank, n_features)."""
        return (maps if self.projection is None else maps @ self.projection) * self.column_scale

    def scatter_inside(self, scatter: Array) -> Array:
        """Return a scatter matrix of the columns in these coordinates, of shape (size, size)."""
        scaled = scatter * self.column_scale * self.column_scale[:, None]
        return scaled if self.projection is None else self.projection @ scaled @ self.projection.T

    def matrix_on_columns(self, factor: Array) -> Array:
        """Return the block of a factor in these coordinates, of shape (n_features, n_features)."""
        factor = self.unprojected(factor)
        return (factor @ factor.T) * (self.column_scale * self.column_scale[:, None])

    def to_state(self) -> dict[str, Any]:
        """Return the plain values of a model file."""
        transform = {"name": self.transform.name, "fields": dict(vars(self.transform))}
        return {"transform": transform, "column_scale": self.column_scale, "projection": self.projection}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Space":
        """Return the space that `to_state` has described."""
        transform = TRANSFORMS[state["transform"]["name"]](**state["transform"]["fields"])
        return cls(state["column_scale"], state["projection"], transform)
