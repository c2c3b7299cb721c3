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
# Components of rows that were not centred have a few columns far from the rest, which carry the mean.
_SHIFTED_SHARE = 0.05
_RARE_SHARE = 0.05
_MOST_GRADES = 12
# Embeddings have a few dead columns, which vary by little more than rounding.
_DEAD_RATIO, _DEAD_SHARE = 1e5, 0.02


class EvenOut(ColumnTransform):
    name = "auto"
    sets_size = True

    def column_scale(self, deviations: Array, profile: Profile) -> Array:
        """A spread is the mean distance from the median among rows that are not at it, so that a column which
        is rarely set does not look small."""
        total, count = deviations
        spread = np.where(count > 0, total / np.maximum(count, 1), profile.spread)
        factors = np.ones(len(total))
        if not count.any():
            return factors
        middle = np.median(spread[count > 0])
        dead = (count > 0) & (spread < middle / _DEAD_RATIO)
        varies = (count > 0) & ~(dead & (dead.mean() <= _DEAD_SHARE))
        # A pixel at the edge of an image says little about units, so rare columns count only in bulk.
        usual = np.append(spread[varies & (profile.n_set >= _RARE_SHARE * profile.n_rows)], middle)
        narrowest, widest = usual.min(), usual.max()
        aside = int(_SHIFTED_SHARE * varies.sum())
        ranges_apart = np.sort(profile.low[varies])[~aside] > np.sort(profile.high[varies])[aside]
        drowned = varies & _is_coarse(profile) & (_MIXED_RATIO * spread < widest)
        if drowned.any() or widest > (_MIXED_RATIO if ranges_apart else GROSS_RATIO) * narrowest:
            return 1 / np.where(spread > 0, spread, spread.max())
        gross = spread > GROSS_RATIO * narrowest
        factors[gross] = widest / spread[gross]
        return factors


def _is_coarse(profile: Profile) -> Array:
    """Flags and grades: columns that keep to a few values, where another has many."""
    few = profile.n_values <= min(_MOST_GRADES, profile.n_values.max() / 4)
    return few & (profile.n_set >= 5 * profile.n_values)
