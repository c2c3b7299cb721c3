"""The linear equations of multi-task kernel ridge regression."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from .. import _kernels
from .._utils.arrays import Array

# float32 is twice as fast, which matters from so many rows on. A matrix is factored in it if rounding moves
# its eigenvalues by less than this share of the ridge. Both were chosen by judgement.
MIN_FLOAT32_ROWS, _MAX_ROUNDING_SHARE = 500, 1e-3
# `whiten` multiplies by so many rows of a triangular matrix at a time. Chosen by judgement.
_BAND_ROWS = 128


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
        rounding = 2**-24 * math.sqrt(len(shared)) * shared.diagonal().max(initial=0)
        is_safe = len(shared) >= MIN_FLOAT32_ROWS and rounding < _MAX_ROUNDING_SHARE * np.min(noise)
        self._dtype = np.float32 if is_safe else np.float64
        if not _kernels.factor_in_place(shared, threads, self._dtype):
            raise ValueError("The kernel machine's equations are singular. Raise ridge, or lower bandwidth.")
        self._lower = shared.T  # what lies above its diagonal has no meaning
        self.nbytes = shared.nbytes

    @classmethod
    def of_least_squares(cls, products: Array, penalty: Array, threads: int) -> tuple["KernelSystem", Array]:
        """Return both sides of the normal equations for the A of least |Y - F A|^2 + tr(A' penalty A).

        `products` is T' T, where T holds F followed by Y.
        """
        m = len(penalty)
        matrix = products[:m, :m] + penalty
        # Normal equations are singular up to rounding.
        jitter = 8 * np.finfo(np.float64).eps * np.trace(matrix)
        return cls(matrix, [], jitter, threads), products[:m, m:]

    @staticmethod
    def has_full_rank(kernel: Array, threads: int) -> bool:
        """Return whether most rows of a kernel matrix add more than rounding to the rows before them."""
        jitter = 1e-12 * np.trace(kernel) + 1e-300
        factor = kernel + jitter * np.eye(len(kernel))
        return (
            _kernels.factor_in_place(factor, threads)
            and np.quantile(factor.diagonal() ** 2, 0.25) > 100 * jitter
        )

    def solve(self, targets: Array) -> Array:
        """Return the matrix's inverse times `targets`, both of shape (n_rows, n_outputs)."""
        return lapack.dpotrs(self._lower, targets, lower=1)[0]

    @property
    def log_determinant(self) -> float:
        """The logarithm of the matrix's determinant."""
        return 2 * float(np.log(self._lower.diagonal()).sum())

    def invert_in_place(self) -> Array:
        """Return the matrix's inverse, which is as precise as the factor and overwrites it."""
        lower = self._lower.astype(self._dtype, copy=False)
        lower, _ = lapack.get_lapack_funcs("potri", [lower])(lower, lower=1, overwrite_c=1)
        inverse = self._lower.T
        del self._lower
        inverse[:] = np.where(np.tri(len(lower), dtype=bool).T, lower.T, lower)
        return inverse

    def held_out(self, targets: Array, subjects: Array, less: Array | None = None) -> tuple[Array, Array]:
        """Return what a fit without each row's subject would leave of its `targets`. No refit is needed.

        With G for the matrix's inverse, a subject's residuals are its part of the solution, divided by its
        diagonal block of G. Also return the diagonal of that block's inverse, which has their variances if
        the matrix is a covariance. If these rows are part of a larger system, G lacks `less @ less.T`.
        """
        root, solution = self._inverse_factor.T, self.solve(targets)  # G is root @ root.T
        less = root[:, :0] if less is None else less
        variances = 1 / (np.einsum("ij,ij->i", root, root) - np.einsum("ij,ij->i", less, less))
        residuals, (names, sizes) = (solution.T * variances).T, np.unique(subjects, return_counts=True)
        for subject in names[sizes > 1]:
            rows = np.flatnonzero(subjects == subject)
            covariance = np.linalg.inv(root[rows] @ root[rows].T - less[rows] @ less[rows].T)
            residuals[rows], variances[rows] = covariance @ solution[rows], covariance.diagonal()
        return residuals, variances

    def whiten(self, values: Array) -> Array:
        """Return the Cholesky factor's inverse times `values`, both of shape (n_rows, n_columns)."""
        # Unlike SciPy's triangular solver, products let other threads run. Bands skip most of the zeros.
        inverse, ends = self._inverse_factor, range(_BAND_ROWS, len(values) + _BAND_ROWS, _BAND_ROWS)
        return np.concatenate([inverse[end - _BAND_ROWS : end, :end] @ values[:end] for end in ends])

    def solve_whitened(self, values: Array) -> Array:
        """Return `solve(targets)`, given `values = whiten(targets)`."""
        return self._inverse_factor.T @ values

    @cached_property
    def _inverse_factor(self) -> Array:
        lower = np.triu(self._lower.T.astype(self._dtype, copy=False)).T
        inverse, _ = lapack.get_lapack_funcs("trtri", [lower])(lower, lower=1, overwrite_c=1)
        return inverse.astype(np.float64, copy=False)


def solve_low_rank(features: Array, solve_rest: Callable[[Array], Array], targets: Array) -> Array:
    """Return the inverse of F F' + R times `targets`, by the Woodbury identity.

    F is `features`, of shape (n_rows, rank), and `solve_rest` multiplies by the inverse of R.
    """
    rank = features.shape[1]
    solved = solve_rest(np.hstack([features, targets]))
    products = features.T @ solved
    inner = np.linalg.solve(np.eye(rank) + products[:, :rank], products[:, rank:])
    return solved[:, rank:] - solved[:, :rank] @ inner
