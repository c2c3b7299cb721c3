"""Orthonormal coordinates for rows under any kernel, in which a metric is learned as for the linear one."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from .. import _kernels
from .._system.arrays import Array
from .._system.memory import require_memory

_SLAB_VALUES = 1 << 21
_EPS = float(np.finfo(np.float64).eps)


def _takes_matrices(kernel: Any, params: dict[str, Any], row: Array) -> bool:
    """scikit-learn has both conventions: SVC passes a kernel two matrices, and KernelPCA two rows."""
    # With neither length equal to the row's, a function of two rows cannot give this shape by chance.
    shape = tuple(n for n in (2, 3, 4) if n != len(row))[:2]
    try:
        return np.shape(kernel(*(np.tile(row, (n, 1)) for n in shape), **params)) == shape
    except (TypeError, ValueError):
        return False


def _kernel_values(kernel: Any, params: dict[str, Any], rows: Array, landmarks: Array) -> Array:
    """With a precomputed kernel, the landmarks are column numbers."""
    if kernel == "precomputed":
        return rows[:, landmarks].astype(np.float64, copy=False)
    rows = rows.astype(np.float64, copy=False)
    if kernel == "rbf":  # its distances would cancel under a large offset
        rows, landmarks = rows - landmarks[0], landmarks - landmarks[0]
    with np.errstate(over="ignore", invalid="ignore"):
        if callable(kernel) and _takes_matrices(kernel, params, landmarks[0]):
            values = np.asarray(kernel(rows, landmarks, **params), np.float64)
        else:
            values = pairwise_kernels(rows, landmarks, metric=kernel, **params)
    if not (np.abs(values) < 1e150).all():
        raise ValueError(
            "The kernel gave NaN, infinity or a value over 1e150. Check kernel_params, or scale X."
        )
    return values


@dataclass(frozen=True)
class FeatureMap:
    """Coordinates are `values @ axes.T`. The values are a row's kernel values with the `landmarks`, or the
    row itself if there are none."""

    axes: Array
    landmarks: Array | None = None

    def then(self, matrix: Array) -> "FeatureMap":
        return replace(self, axes=matrix @ self.axes)

    def apply(self, X: Array, kernel: Any, params: dict[str, Any], threads: int, dtype: Any) -> Array:
        if self.landmarks is None:
            return _kernels.map_rows([_kernels.Rows(X)], [self.axes], threads, dtype)[0]
        result = np.empty((len(X), len(self.axes)), dtype)
        size = max(1, _SLAB_VALUES // max(len(self.landmarks), X.shape[1]))
        for start in range(0, len(X), size):
            values = _kernel_values(kernel, params, X[start : start + size], self.landmarks)
            (result[start : start + size],) = _kernels.map_rows([_kernels.Rows(values)], [self.axes], threads)
        return result


def require_room(n_rows: int, width: int, n_pairs: int) -> None:
    require_memory(
        8.0 * (4 * n_rows * width + 14 * width**2 + 16 * n_pairs),
        f"Learning from {n_pairs:,} pairs of {n_rows:,} rows in {width:,} dimensions",
        "Use fewer pairs, rows or columns",
    )


def count_directions(rows: _kernels.Rows) -> int:
    """The rank of centred rows, whatever the units of their columns."""
    assert rows.index is not None
    width = rows.array.shape[1]
    scatter, size = np.zeros((width, width)), max(1, _SLAB_VALUES // width)
    for start in range(0, len(rows), size):
        slab = rows.array[rows.index[start : start + size]] - rows.centre
        scatter += slab.T @ slab
    spread = np.sqrt(scatter.diagonal())
    spread[spread == 0] = 1
    return int((np.linalg.eigvalsh(scatter / spread / spread[:, None]) > 100 * width * _EPS).sum())


def row_span(rows: Array) -> FeatureMap:
    """For more columns than rows: the span of the rows' differences, outside which the metric is 0."""
    differences = rows[1:] - rows[0].astype(np.float64)
    vectors, values, _ = np.linalg.svd(differences.T, full_matrices=False)
    return FeatureMap(vectors.T[: max(1, (values > values[0] * max(rows.shape) * _EPS).sum())].copy())


def landmark_span(X: Array, chosen: Array, kernel: Any, params: dict[str, Any]) -> FeatureMap:
    """The span of the chosen rows' differences in the kernel's space: a Nyström map, exact on those rows."""
    landmarks = chosen if kernel == "precomputed" else X[chosen].astype(np.float64)
    if kernel == "precomputed":
        gram = X[np.ix_(chosen, chosen)].astype(np.float64)
    else:
        gram = _kernel_values(kernel, params, landmarks, landmarks)
    largest = np.abs(gram).max()
    if np.abs(gram - gram.T).max() > 1e-4 * largest:
        raise ValueError("The kernel matrix of the training rows is not symmetric.")
    gram = (gram + gram.T) / 2
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(gram)
    rounding = np.finfo(X.dtype).eps if kernel == "precomputed" else _EPS
    noise = max(10 * _EPS * len(gram), 2 * rounding * len(gram) ** 0.5) * max(largest, values[-1] / 10)
    if values[0] < -max(noise, 1e-5 * values[-1]):
        warnings.warn(
            f"The kernel is not positive semidefinite: centred, its eigenvalues run from {values[0]:.3g} to "
            f"{values[-1]:.3g}. Only its positive part is used.",
            stacklevel=4,
        )
    kept = values > noise
    if not kept.any():
        raise ValueError("The kernel cannot tell any of the rows apart, so there is nothing to learn.")
    axes = (vectors[:, kept] / np.sqrt(values[kept])).T
    # Rounding leaves small eigenvectors a trace of the constant one, which uncentred values would magnify.
    return FeatureMap(axes - axes.mean(axis=1, keepdims=True), landmarks)
