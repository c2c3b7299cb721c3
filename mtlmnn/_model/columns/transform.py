"""What is done to each column before a metric measures it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..._data.profile import Profile
from ..._system.arrays import Array


@dataclass(frozen=True)
class ColumnTransform:
    """This one, `scale=None`, takes X as given. A subclass's fields go into the model file by their names."""

    name: ClassVar[str | None] = None
    # Whether one further factor fixes the mean squared distance from a row to its targets.
    sets_size: ClassVar[bool] = False
    # False if `fit` and `apply` are overridden.
    is_linear: ClassVar[bool] = True

    @classmethod
    def fit(cls, sample: Array) -> "ColumnTransform":
        """`sample` has some of the distinct training rows."""
        return cls()

    def apply(self, X: Array) -> Array:
        """The part that is not linear, in the shape and the type of X. It keeps each column's order."""
        return X

    def column_scale(self, deviations: Array, profile: Profile) -> Array:
        """A factor for each applied column. `deviations` is as `Shards.column_deviations` gives it."""
        return np.ones(deviations.shape[1])
