"""What every exact search agrees on: when distances tie, and how rows are hidden from a query."""

import numpy as np

from .._system.arrays import Array

# Squared distances this close tie, so that a change of units picks the same rows.
TIE = 1e-9


def visible_ranges(*bounds: Array | int) -> Array:
    """The search kernel's table of which positions each query may see."""
    return np.stack(np.broadcast_arrays(*bounds), axis=1).astype(np.int32)
