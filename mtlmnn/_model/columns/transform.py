"""What is done to each column before a metric measures it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..._data.labels import Labels
from ..._system.arrays import Array


@dataclass(frozen=True)
class ColumnTransform:
    """This one, `scale=None`, takes X as given. A subclass's fields go into the model file by their names."""

    name: ClassVar[str | None] = None
    # Whether one further factor fixes the mean squared distance from a row to its targets.
    sets_size: ClassVar[bool] = False
    # False if `fit` and `apply` are overridden. They then need the rows in this process.
    is_linear: ClassVar[bool] = True

    @classmethod
    def fit(cls, X: Array, labels: Labels) -> "ColumnTransform":
        """Rows of X that are not among `labels.rows` are held out for validation."""
        return cls()

    def apply(self, X: Array) -> Array:
        """The part that is not linear, in the shape and the type of X."""
        return X

    def column_scale(self, deviations: Array) -> Array:
        """A factor for each applied column, given the sum and the count of its distances from the median."""
        return np.ones(deviations.shape[1])
