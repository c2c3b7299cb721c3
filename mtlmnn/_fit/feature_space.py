"""Orthonormal coordinates for rows under any kernel, in which a metric is learned as for the linear one."""

import warnings
from typing import Any

import numpy as np

from .. import _kernels
from .._model.feature_map import SLAB_VALUES, FeatureMap, kernel_values
from .._utils.arrays import Array
from .._utils.memory import require_memory

_EPS = float(np.finfo(np.float64).eps)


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
    scatter, size = np.zeros((width, width)), max(1, SLAB_VALUES // width)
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
        gram = kernel_values(kernel, params, landmarks, landmarks)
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
            stacklevel=5,
        )
    kept = values > noise
    if not kept.any():
        raise ValueError("The kernel cannot tell any of the rows apart, so there is nothing to learn.")
    axes = (vectors[:, kept] / np.sqrt(values[kept])).T
    # Rounding leaves small eigenvectors a trace of the constant one, which uncentred values would magnify.
    return FeatureMap(axes - axes.mean(axis=1, keepdims=True), landmarks)
