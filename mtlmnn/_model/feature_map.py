"""Coordinates for rows under any kernel."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from .. import _kernels
from .._utils.arrays import Array

SLAB_VALUES = 1 << 21


def kernel_values(kernel: Any, params: dict[str, Any], rows: Array, landmarks: Array) -> Array:
    """With a precomputed kernel, the landmarks are column numbers."""
    if kernel == "precomputed":
        return rows[:, landmarks].astype(np.float64, copy=False)
    rows = rows.astype(np.float64, copy=False)
    if kernel == "rbf":  # its distances would cancel under a large offset
        rows, landmarks = rows - landmarks[0], landmarks - landmarks[0]
    with np.errstate(over="ignore", invalid="ignore"):
        values = _from_matrices(kernel, params, rows, landmarks) if callable(kernel) else None
        if values is None:
            values = pairwise_kernels(rows, landmarks, metric=kernel, **params)
    if not (np.abs(values) < 1e150).all():
        raise ValueError(
            "The kernel gave NaN, infinity or a value over 1e150. Check kernel_params, or scale X."
        )
    return values


def _from_matrices(kernel: Any, params: dict[str, Any], rows: Array, landmarks: Array) -> Array | None:
    """All values in one call, or None for a kernel of two rows.

    scikit-learn has both conventions: KernelPCA passes a kernel two rows, and SVC two matrices. The first
    call is one of the pairs that are wanted anyway. `A @ B.T` answers that too, but it transposes a row,
    and calling it pair by pair would be a thousand times slower.
    """
    transposed = []

    class Row(np.ndarray):
        @property
        def T(self) -> Any:
            transposed.append(True)
            return super().T

    shape = (len(rows), len(landmarks))
    try:
        one = kernel(rows[0], landmarks[-1].view(Row), **params)
    except Exception as error:
        values = np.asarray(kernel(rows, landmarks, **params), np.float64)
        if values.shape != shape:
            raise ValueError(
                f"The kernel fails on two rows, and on two matrices it gives the shape {values.shape} "
                f"in place of {shape}."
            ) from error
        return values
    if np.ndim(one) > 0 or transposed:
        with suppress(Exception):
            values = np.asarray(kernel(rows, landmarks, **params), np.float64)
            if values.shape == shape and (np.ndim(one) > 0 or np.isclose(values[0, -1], one, 1e-4, 0)):
                return values
    return None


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
        size = max(1, SLAB_VALUES // max(len(self.landmarks), X.shape[1]))
        for start in range(0, len(X), size):
            values = kernel_values(kernel, params, X[start : start + size], self.landmarks)
            (result[start : start + size],) = _kernels.map_rows([_kernels.Rows(values)], [self.axes], threads)
        return result
