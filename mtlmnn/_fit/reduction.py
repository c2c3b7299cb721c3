"""Three ways to find a subspace of fewer dimensions than X has columns, for a metric to be learned in.

- `span_of_rows` is exact, for data with more columns than rows.
- `discriminant_basis` serves `n_components`, and needs d x d scatter matrices.
- `leading_range` needs only products of X with thin matrices, so it serves very wide or sparse data.

Each returns an orthonormal basis as the rows of a matrix, which applies to the scaled columns.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import eigh, qr

from .. import _kernels
from .._data.sparse_rows import as_dense
from .._knn.index import median_centre, small_sample
from .._knn.task_rows import TaskRows
from .._utils.arrays import Array

# Without `n_components`, a range has this many directions beyond those that separate the classes, up to a
# total. With it, a range has at least this many beyond those that are kept. All were chosen by judgement.
_EXTRA_DIRECTIONS, _MAX_DIRECTIONS, _MIN_OVERSAMPLING = 48, 320, 32


def span_of_rows(X: Array, scale: Array, min_size: int) -> tuple[Array, Array]:
    """Return a basis of the span of the centred and scaled rows, and the rows' coordinates in it.

    Their shapes are (size, n_features) and (n_rows, size), where the size is n_rows or `min_size` if that is
    more. Differences between rows lie in this span, so nothing can be learned outside it.
    """
    middle = np.abs((X - median_centre(small_sample(X))) * scale).max(axis=1).argmin()
    centred = (X - X[middle].astype(np.float64)) * scale
    basis = np.linalg.qr(np.pad(centred, ((0, max(min_size - len(X), 0)), (0, 0))).T)[0]
    inside = centred @ basis
    # The centred rows span fewer directions than the basis has. In the others they differ only by rounding,
    # which must not look like a signal, so coordinates below some hundred machine epsilons become zero.
    inside *= np.abs(inside) > 1e-13 * np.abs(inside).max(axis=1, keepdims=True)
    return basis.T, inside


def discriminant_basis(within: Array, between: Array, targets: Array, n_pairs: float, count: int) -> Array:
    """Return the `count` directions in which targets are closest relative to other rows, as (count, d).

    The three d x d matrices are the scatters within classes, between classes, and of the `n_pairs`
    differences between a row and a target. As in linear discriminant analysis, the class means lead. A little
    of the scatter within classes ranks the remaining directions, in which classes that consist of several
    clusters can differ though their means do not.
    """
    d = len(within)
    signal = between + 0.05 * within
    ridge = 10 * d / max(n_pairs, 1)  # with few pairs, the smallest scatters are so by chance
    noise = targets / max(np.trace(targets), np.finfo(float).tiny) + ridge * np.eye(d) / d
    _, vectors = eigh(signal, noise, subset_by_index=(d - count, d - 1))
    return np.linalg.qr(vectors[:, ::-1])[0].T


def range_size(tasks: Sequence[TaskRows], n_components: int | None, d: int) -> int:
    """Return how many directions `leading_range` should find for these tasks, of at most `d`."""
    if n_components is None:
        return min(_n_contrasts(tasks) + _EXTRA_DIRECTIONS, _MAX_DIRECTIONS, d)
    return min(n_components + max(n_components // 2, _MIN_OVERSAMPLING), d)


def _n_contrasts(tasks: Sequence[TaskRows]) -> int:
    """Return the number of directions that separate the class means: one less than each task's classes."""
    return sum(len(task.class_start) - 2 for task in tasks)


def leading_range(X: Any, scale: Array, tasks: Sequence[TaskRows], size: int, threads: int) -> Array:
    """Return a basis of shape (size, n_features) that keeps most of what separates the classes.

    It spans the coefficients of a ridge regression on the classes, or as many random mixtures of those as
    fit, and then the leading principal directions. Both need only be rough, so few iterations are run.
    """
    rows, generator = np.concatenate([task.rows for task in tasks]), np.random.default_rng(0)
    centred = _CentredRows(X, rows, scale, tasks, threads)
    # The ridge penalty is a row's mean squared norm.
    ridge = float(np.var(as_dense(X[small_sample(rows)]) * scale, axis=0).sum()) or 1
    # Each regression has a random value for each class as its target. An eighth of the range is left over.
    n_regressions = min(_n_contrasts(tasks), size * 7 // 8)
    class_sizes = np.concatenate([np.diff(task.class_start) for task in tasks])
    targets = np.repeat(generator.standard_normal((len(class_sizes), n_regressions)), class_sizes, axis=0)
    dual_coefs = _conjugate_gradients(lambda v: centred.gram_times(v) / ridge + v, targets, n_steps=12)
    # Two power iterations from a random start find the leading principal directions, as in randomised SVD.
    principal = generator.standard_normal((len(rows), size - n_regressions))
    for _ in range(2):
        principal[:, : min(principal.shape)] = np.linalg.qr(centred.gram_times(principal))[0]
    directions = centred.transpose_times(np.hstack([dual_coefs, principal]))
    return qr(directions, overwrite_a=True, mode="economic", check_finite=False)[0].T


class _CentredRows:
    """The matrix Z of the tasks' scaled `rows`, each less its task's mean, as a linear operator.

    Z is never formed, since centring would make sparse rows dense. The other factor is centred instead.
    """

    def __init__(self, X: Any, rows: Array, scale: Array, tasks: Sequence[TaskRows], threads: int) -> None:
        self._scale, self._threads = scale[:, None], threads
        self._ends = np.cumsum([len(task.rows) for task in tasks[:-1]], dtype=int)
        self._dense = None if sparse.issparse(X) else _kernels.Rows(X, rows)
        if self._dense is None:
            self._rows, self._columns = _kernels.Sparse(X[rows]), _kernels.Sparse(X[rows].T.tocsr())

    def _centre(self, values: Array) -> Array:
        """Subtract each task's mean from `values`, which has a row for each row of Z, in place."""
        for of_task in np.split(values, self._ends):
            of_task -= of_task.mean(axis=0)
        return values

    def _multiply(self, right: Array, n_rows: int, transposed: bool) -> Array:
        """Return the raw rows, or their transpose, times `right`. The result has `n_rows` rows."""
        result = np.empty((n_rows, right.shape[1]))
        if self._dense is None:
            return (self._columns if transposed else self._rows).times(right, result, self._threads)
        _kernels.multiply([(self._dense, right, result)], self._threads, transposed=transposed)
        return result

    def transpose_times(self, weights: Array) -> Array:
        """Return `Z.T @ weights`, in shape (n_features, k) for weights of shape (n_rows, k)."""
        result = self._multiply(self._centre(weights.copy()), len(self._scale), transposed=True)
        return np.multiply(result, self._scale, out=result)

    def gram_times(self, weights: Array) -> Array:
        """Return `Z @ Z.T @ weights`, in the shape of `weights`."""
        directions = self.transpose_times(weights)
        directions *= self._scale
        return self._centre(self._multiply(directions, len(weights), transposed=False))


def _conjugate_gradients(times: Callable[[Array], Array], targets: Array, n_steps: int) -> Array:
    """Solve `times(x) = targets` roughly, for all columns at once. SciPy's `cg` takes one at a time."""
    solution, residual, step = np.zeros(targets.shape), targets.copy(), targets.copy()
    sq_norm = np.einsum("ij,ij->j", residual, residual)
    for _ in range(n_steps):
        image = times(step)
        length = sq_norm / np.maximum(np.einsum("ij,ij->j", step, image), 1e-300)
        solution += length * step
        residual -= length * image
        previous, sq_norm = sq_norm, np.einsum("ij,ij->j", residual, residual)
        step = residual + sq_norm / np.maximum(previous, 1e-300) * step
    return solution
