"""The linear equations of multi-task kernel ridge regression."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import blas, lapack

from .. import _kernels
from .._utils.arrays import Array


class KernelSystem:
    """The matrix K + diag(noise), where K is a shared kernel plus one for each task, as its Cholesky factor.

    Parameters
    ----------
    shared : array of shape (n_rows, n_rows)
        The kernel between all rows. It is overwritten.
    task_blocks : iterable of (slice, array)
        The rows of a task, and the kernel that is added between them.
    noise : array of shape (n_rows,), or float
        The ridge penalty over each row's weight.
    threads : int
    """

    def __init__(
        self, shared: Array, task_blocks: Iterable[tuple[slice, Array]], noise: Array | float, threads: int
    ) -> None:
        for rows, block in task_blocks:
            shared[rows, rows] += block
        shared.flat[:: len(shared) + 1] += noise
        if not _kernels.factor_in_place(shared, threads):
            raise ValueError("The kernel machine's equations are singular. Raise ridge, or lower bandwidth.")
        self._lower = shared.T  # what lies above its diagonal has no meaning
        self.nbytes = shared.nbytes

    @classmethod
    def solve_nystroem(cls, tables: Iterable[Array], landmark_kernel: Array, threads: int) -> Array:
        """Return the A, of shape (n_landmarks, n_outputs), of least |Y - F A|^2 + tr(A' landmark_kernel A).

        Each table holds some rows of the kernel values F with the landmarks, followed by their targets Y.
        """
        m, products = len(landmark_kernel), None
        for table in tables:
            products = blas.dsyrk(1, table.T, 1, products, lower=1, overwrite_c=1)
        assert products is not None
        matrix = np.add(products[:m, :m].T, landmark_kernel, order="C")
        # Normal equations are singular up to rounding.
        jitter = 8 * np.finfo(np.float64).eps * np.trace(matrix)
        return cls(matrix, [], jitter, threads).solve(products[m:, :m].T)

    def solve(self, targets: Array) -> Array:
        """Return the matrix's inverse times `targets`, both of shape (n_rows, n_outputs)."""
        return lapack.dpotrs(self._lower, targets, lower=1)[0]

    def whiten(self, values: Array) -> Array:
        """Return the Cholesky factor's inverse times `values`, both of shape (n_rows, n_columns)."""
        return blas.dtrsm(1, self._lower, values.T, side=1, lower=1, trans_a=1).T
