"""How much LMNN a search can afford. Costs come from sizes, never from a clock, so that fits repeat."""

import math
from collections.abc import Sequence

from .._data.dataset import Dataset
from .candidates import View
from .fold import Fold
from .splits import n_rows_of

# In about seconds of one core: for the first metric, and for all. A sample of larger data gets more.
_SECONDS, _SECONDS_ON_A_SAMPLE = (8.0, 3.0), (30.0, 12.0)
# With blocks of their own, tasks that borrow each map all the rows.
_MOST_MAPPED_VALUES = 2e8
_MOST_BLOCK_VALUES = 5e6


class Budget:
    def __init__(self, data: Dataset, folds: Sequence[Fold], n_components: int | None, sampled: bool) -> None:
        self._trains, self._width = [fold.train for fold in folds], n_components or data.X.shape[1]
        self._for_next, self._left = _SECONDS_ON_A_SAMPLE if sampled else _SECONDS
        labels, size = data.labels, min(self._width, len(data.X))
        self._has_room_for_blocks = (
            len(labels.tasks) * data.X.size <= _MOST_MAPPED_VALUES
            and len(labels.tasks) * size**2 <= _MOST_BLOCK_VALUES
        )

    def affords(self, view: View) -> bool:
        """If so, the cost is counted as spent."""
        has_blocks, cost = view.gamma != math.inf, 0.0
        for train in self._trains:
            n, n_rows = len(train.rows), n_rows_of(train)
            size, n_blocks = min(self._width, n_rows), 1 + has_blocks * int((train.sizes > 0).sum())
            fit = 1.2e-8 * n_blocks * size**3 + 1e-8 * n * size**2 + 5e-5 * n + 3e-3 * n_blocks + 0.03
            if self._width > n_rows:  # each block's map is then factored on all the columns
                fit += 5e-9 * n_blocks * self._width * size**2
            cost += fit + 2e-11 * n * n_rows**2  # and a kernel machine, to judge it by
        if cost > self._for_next or (has_blocks and not self._has_room_for_blocks):
            return False
        self._for_next = self._left = self._left - cost
        return True
