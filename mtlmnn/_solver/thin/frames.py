"""The coordinates of each block, and its tasks' rows in them."""

from collections.abc import Sequence

import numpy as np

from ..._kernels import Rows
from ..._knn.exact import centre_of, few_of
from ..._utils.arrays import Array


def as_array(rows: Rows) -> Array:
    return np.asarray(rows.array if rows.index is None else rows.array[rows.index], np.float64)


class CommonFrame:
    """The solver's columns. `rows` has each task's row numbers in `points`."""

    def __init__(self, points: Array, rows: Sequence[Array]) -> None:
        self.points, self.rows, self.size = points, rows, points.shape[1]

    def rows_of(self, tasks: Sequence[int]) -> Rows:
        """One task after another."""
        return Rows(self.points, np.concatenate([self.rows[task] for task in tasks]))

    def part(self, tasks: Sequence[int]) -> "CommonFrame":
        kept = np.unique(np.concatenate([self.rows[task] for task in tasks]))
        return CommonFrame(self.points[kept], [np.searchsorted(kept, self.rows[task]) for task in tasks])

    def inward(self, factor: Array) -> Array:
        """A factor on the solver's columns, in these coordinates."""
        return factor

    def outward(self, factor: Array) -> Array:
        return factor


class OwnFrame:
    """One task's rows, in coordinates of their own."""

    def __init__(self, points: Array) -> None:
        self.points, self.size = points, points.shape[1]

    def rows_of(self, tasks: Sequence[int]) -> Rows:
        return Rows(self.points)


class SpanFrame(OwnFrame):
    """Only what one task's rows span: its block gains nothing outside that."""

    def __init__(self, common: CommonFrame, task: int) -> None:
        self._common, self._task = common, task
        # Along the principal axes, so that scaling the coordinates preconditions the fit.
        left, sizes, self._turn = np.linalg.svd(np.transpose(np.linalg.qr(self._centred().T, "r")))
        super().__init__(left * sizes)

    def _centred(self) -> Array:
        own = as_array(self._common.rows_of([self._task]))
        return own - centre_of(few_of(own))

    def _span(self) -> Array:
        """It is as large as the rows, and so is found again and not kept."""
        return np.linalg.qr(self._centred().T)[0]

    def inward(self, factor: Array) -> Array:
        return self._turn @ (self._span().T @ factor)

    def outward(self, factor: Array) -> Array:
        return self._span() @ (self._turn.T @ factor)


Frame = CommonFrame | SpanFrame
