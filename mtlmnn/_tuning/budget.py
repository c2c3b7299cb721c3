"""How many fits of LMNN a search can afford. Costs come from sizes, never from a clock, so that fits repeat."""

import math
from collections.abc import Sequence

from .._data.dataset import Dataset
from .._data.splits import n_rows_of
from .candidates import MetricParams
from .folds import Fold

# In about seconds of one core: the most that the first metric may cost, and all of them together. The second
# pair is for a search on a sample of larger data. Tuned on the cases of `bench.rivals`.
_SECONDS = (8.0, 3.0), (30.0, 12.0)
# Limits on memory, for tasks with blocks of their own: each maps all the rows, and has a square factor.
_MAX_MAPPED_VALUES, _MAX_BLOCK_VALUES = 2e8, 5e6


class Budget:
    """The time that is left for fitting metrics on these folds, which are a sample of `data` if `is_sampled`."""

    def __init__(
        self, data: Dataset, folds: Sequence[Fold], n_components: int | None, is_sampled: bool
    ) -> None:
        self._trains, self._width = [fold.reference.labels for fold in folds], n_components or data.X.shape[1]
        self._for_next, self._left = _SECONDS[is_sampled]
        n_tasks, size = len(data.labels.tasks), min(self._width, len(data.X))
        self._has_room_for_blocks = (
            n_tasks * data.X.size <= _MAX_MAPPED_VALUES and n_tasks * size**2 <= _MAX_BLOCK_VALUES
        )

    def spend(self, metric: MetricParams) -> bool:
        """Return whether there is time to fit this metric on every fold. If so, the time counts as spent."""
        has_blocks, seconds = metric.gamma != math.inf, 0.0
        for train in self._trains:
            n_labels, n_rows = len(train.rows), n_rows_of(train)
            size, n_blocks = min(self._width, n_rows), 1 + has_blocks * int((train.sizes > 0).sum())
            # The coefficients are rough times of one AVX2 core.
            seconds += 0.03 + 3e-3 * n_blocks + 5e-5 * n_labels  # overheads and searches
            seconds += 1.2e-8 * n_blocks * size**3 + 1e-8 * n_labels * size**2  # factorisations and gradients
            seconds += 2e-11 * n_labels * n_rows**2  # a kernel machine, to judge the metric by
            if self._width > n_rows:  # each block's map is then factored on all the columns
                seconds += 5e-9 * n_blocks * self._width * size**2
        if seconds > self._for_next or (has_blocks and not self._has_room_for_blocks):
            return False
        self._for_next = self._left = self._left - seconds
        return True
