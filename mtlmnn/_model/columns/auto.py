"""`scale="auto"`: even out columns that were measured in grossly unlike units."""

import numpy as np

from ..._system.arrays import Array
from .transform import ColumnTransform

# Columns whose spreads differ by more than this were measured in different units. Principal components
# stay well inside it, and evening them out would only raise their noise.
_GROSS_RATIO = 50


class EvenOut(ColumnTransform):
    name = "auto"
    sets_size = True

    def column_scale(self, deviations: Array) -> Array:
        """All ones, unless the columns' spreads are grossly unlike.

        A spread is the mean distance from the median among rows that are not at it, so that a column which
        is rarely set does not look small.
        """
        total, count = deviations
        varies = count > 0
        spread = total[varies] / count[varies]
        factors = np.ones(len(total))
        if varies.any() and spread.max() > _GROSS_RATIO * spread.min():
            factors[:] = 1 / spread.max()
            factors[varies] = 1 / spread
        return factors
