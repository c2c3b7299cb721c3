"""`scale="auto"`: even out columns that were measured in unlike units."""

import numpy as np

from ..._data.profile import Profile
from ..._system.arrays import Array
from .transform import ColumnTransform

# Columns whose spreads differ by more than this were measured in different units. Principal components
# stay well inside it, and evening them out would only raise their noise.
GROSS_RATIO = 50
# This is enough if the columns also differ in kind.
_MIXED_RATIO = 6
_RARE_SHARE = 0.05


class EvenOut(ColumnTransform):
    name = "auto"
    sets_size = True

    def column_scale(self, deviations: Array, profile: Profile) -> Array:
        """A spread is the mean distance from the median among rows that are not at it, so that a column which
        is rarely set does not look small."""
        total, count = deviations
        spread = np.where(count > 0, total / np.maximum(count, 1), profile.spread)
        varies, factors = count > 0, np.ones(len(total))
        if not varies.any():
            return factors
        # A pixel at the edge of an image says little about units, so rare columns count only in bulk.
        usual = np.append(
            spread[varies & (profile.n_set >= _RARE_SHARE * profile.n_rows)], np.median(spread[varies])
        )
        widest = usual.max()
        coarse = varies & _is_coarse(profile) & (spread <= widest)
        narrowest = spread[coarse].min(initial=usual.min())
        differ_in_kind = coarse.any() or profile.low[varies].max() > profile.high[varies].min()
        if widest > (_MIXED_RATIO if differ_in_kind else GROSS_RATIO) * narrowest:
            return 1 / np.where(spread > 0, spread, spread.max())
        gross = spread > GROSS_RATIO * narrowest
        factors[gross] = widest / spread[gross]
        return factors


def _is_coarse(profile: Profile) -> Array:
    """Flags and grades: columns that keep to a few values, where another has many."""
    few = profile.n_values <= profile.n_values.max() / 4
    return few & (profile.n_set >= 5 * profile.n_values)
