"""`scale="standard"`: give every column the same standard deviation."""

import numpy as np

from ..._data.profile import Profile
from ..._system.arrays import Array
from .transform import ColumnTransform


class Standard(ColumnTransform):
    name = "standard"
    sets_size = True

    def column_scale(self, deviations: Array, profile: Profile) -> Array:
        # A column may be set so rarely that only the tasks' own samples see it.
        total, count = deviations
        deviation = np.where(profile.deviation > 0, profile.deviation, total / np.maximum(count, 1))
        return 1 / np.where(deviation > 0, deviation, deviation.max() or 1)
