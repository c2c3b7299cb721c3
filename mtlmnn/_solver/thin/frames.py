"""The coordinates of each block, and its tasks' rows in them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._search.exact import centre_of, few_of
from ..._system.arrays import Array

# A sparse task's span is found from a dense copy of the columns that it uses.
_MOST_SPARSE_SPAN = 256


class Design:
    """Rows `index` (or all) of a dense or a sparse matrix, to multiply factors by."""

    def __init__(self, matrix: Any, index: Array | None = None) -> None:
        self.is_sparse = sparse.issparse(matrix)
        if self.is_sparse and index is not None:
            matrix, index = matrix[index], None
        self._matrix, self._index = matrix, index

    def __len__(self) -> int:
        return int(self._matrix.shape[0] if self._index is None else len(self._index))

    def whole(self) -> Any:
        return np.asarray(self._taken(), np.float64) if not self.is_sparse else self._matrix

    def _taken(self) -> Any:
        return self._matrix if self._index is None else self._matrix[self._index]

    @cached_property
    def rows(self) -> Any:
        return _kernels.Sparse(self._matrix) if self.is_sparse else _kernels.Rows(self._matrix, self._index)

    @cached_property
    def columns(self) -> _kernels.Sparse:
        return _kernels.Sparse(self._matrix.T.tocsr())


def multiply(
    jobs: Sequence[tuple[Design, Array, Array]],
    threads: int,
    dtype: Any = np.float64,
    transposed: bool = False,
) -> None:
    """For each (design, matrix, out), out = design @ matrix, or design.T @ matrix."""
    dense = [(design.rows, matrix, out) for design, matrix, out in jobs if not design.is_sparse]
    _kernels.multiply(dense, threads, dtype, transposed)
    for design, matrix, out in jobs:
        if design.is_sparse:
            (design.columns if transposed else design.rows).times(matrix, out, threads)


class CommonFrame:
    """The solver's columns. `rows` has each task's row numbers in `points`."""

    def __init__(self, points: Any, rows: Sequence[Array]) -> None:
        self.points, self.rows, self.size = points, rows, points.shape[1]
        self._designs: dict[tuple[int, ...], Design] = {}

    def design(self, tasks: tuple[int, ...]) -> Design:
        """These tasks' rows, one after another."""
        if tasks not in self._designs:
            self._designs[tasks] = Design(self.points, np.concatenate([self.rows[task] for task in tasks]))
        return self._designs[tasks]

    def inward(self, factor: Array) -> Array:
        """A factor on the solver's columns, in these coordinates."""
        return factor

    def outward(self, factor: Array) -> Array:
        return factor


class TaskFrame:
    """Only what a task's centred rows span: a block gains nothing outside it.

    Of sparse rows, the frame has the columns that they use, and their span only if they are few.
    """

    def __init__(self, common: CommonFrame, task: int) -> None:
        self._common, self._rows = common, common.rows[task]
        self._columns: Any = slice(None)
        if sparse.issparse(common.points):
            self._columns = np.unique(common.points[self._rows].indices)
        self._turn: Array | None = None
        own = self._own()
        if self._takes_span(own):
            left, sizes, self._turn = np.linalg.svd(np.linalg.qr(self._centred(own).T, "r").T)
            own = left * sizes  # along the principal axes, so that scaling them preconditions the fit
        self._design, self.size = Design(own), own.shape[1]

    @staticmethod
    def pays(common: CommonFrame, task: int) -> bool:
        return sparse.issparse(common.points) or len(common.rows[task]) < common.size

    @staticmethod
    def _takes_span(own: Any) -> bool:
        return own.shape[0] < own.shape[1] and (not sparse.issparse(own) or own.shape[0] <= _MOST_SPARSE_SPAN)

    def _own(self) -> Any:
        return self._common.points[self._rows][:, self._columns]

    @staticmethod
    def _centred(own: Any) -> Array:
        own = np.asarray(own.toarray() if sparse.issparse(own) else own, np.float64)
        return own - centre_of(few_of(own))

    def _span(self) -> Array:
        """It is as large as the rows, and so is found again and not kept."""
        assert self._turn is not None
        return np.linalg.qr(self._centred(self._own()).T)[0] @ self._turn.T

    def design(self, tasks: tuple[int, ...]) -> Design:
        return self._design

    def inward(self, factor: Array) -> Array:
        return factor[self._columns] if self._turn is None else self._span().T @ factor[self._columns]

    def outward(self, factor: Array) -> Array:
        result = np.zeros((self._common.size, factor.shape[1]))
        result[self._columns] = factor if self._turn is None else self._span() @ factor
        return result


Frame = CommonFrame | TaskFrame
