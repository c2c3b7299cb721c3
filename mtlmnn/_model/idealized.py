"""The fitted state of IdealizedKernel, and the map from rows to coordinates under any kernel.

A kernel that is not linear is approximated by a Nyström map: a row's coordinates are a linear function of its
kernel values with some training rows, the *landmarks*. docs/file-formats.md describes the stored state.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from .. import _kernels
from .._utils.arrays import Array, batches
from .._utils.memory import require_memory


def kernel_values(kernel: Any, params: dict[str, Any], rows: Array, landmarks: Array) -> Array:
    """Return the kernel of each row with each landmark, in float64, of shape (n_rows, n_landmarks).

    With a precomputed kernel, `rows` holds kernel values already, and the landmarks are column numbers.
    """
    if kernel == "precomputed":
        return rows[:, landmarks].astype(np.float64, copy=False)
    rows = rows.astype(np.float64, copy=False)
    if kernel == "rbf":  # its distances would cancel under a large offset
        rows, landmarks = rows - landmarks[0], landmarks - landmarks[0]
    with np.errstate(over="ignore", invalid="ignore"):
        values = _call_on_matrices(kernel, params, rows, landmarks) if callable(kernel) else None
        if values is None:
            values = pairwise_kernels(rows, landmarks, metric=kernel, **params)
    if not (np.abs(values) < 1e150).all():
        raise ValueError(
            "The kernel gave NaN, infinity or a value over 1e150. Check kernel_params, or scale X."
        )
    return values


def _call_on_matrices(kernel: Any, params: dict[str, Any], rows: Array, landmarks: Array) -> Array | None:
    """Return all of a callable kernel's values from one call, or None if it takes only two single rows.

    scikit-learn has both conventions: KernelPCA passes a kernel two rows, and SVC two matrices. To tell which
    this one follows, it is first called on two rows. A kernel of matrices then fails or returns an array,
    unless it is like `A @ B.T`, which works on both. That one shows itself by transposing its argument. It is
    worth finding, because calling it pair by pair would be a thousand times slower.
    """
    transposed = []

    class WatchedRow(np.ndarray):
        """A row that notes whether it is transposed."""

        @property
        def T(self) -> Any:
            transposed.append(True)
            return super().T

    shape = (len(rows), len(landmarks))
    try:
        one = kernel(rows[0], landmarks[-1].view(WatchedRow), **params)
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
    """Maps a row to the coordinates `values @ axes.T`, where `axes` has the shape (n_coordinates, n_values).

    The values are the row's kernel values with the `landmarks`, or the row itself if there are none.
    """

    axes: Array
    landmarks: Array | None = None

    def apply(self, X: Array, kernel: Any, params: dict[str, Any], threads: int, dtype: Any) -> Array:
        """Return the coordinates of the rows of X, of shape (n_rows, n_coordinates)."""
        if self.landmarks is None:
            return _kernels.map_rows([_kernels.Rows(X)], [self.axes], threads, dtype)[0]
        result = np.empty((len(X), len(self.axes)), dtype)
        for batch in batches(len(X), max(len(self.landmarks), X.shape[1])):
            values = kernel_values(kernel, params, X[batch], self.landmarks)
            (result[batch],) = _kernels.map_rows([_kernels.Rows(values)], [self.axes], threads)
        return result


@dataclass(frozen=True)
class PairReport:
    """The estimator's fitted attributes of these names."""

    nu: float
    margin: float
    objective: float
    dual_gap: float
    n_iter: int


@dataclass(frozen=True)
class IdealizedModel:
    """The learned matrix B, as its eigenvalues in falling order and the map of rows onto its eigenvectors."""

    feature_map: FeatureMap
    eigenvalues: Array
    n_components: int
    report: PairReport

    def factor(self) -> tuple[FeatureMap, Array]:
        """Return a map z and signs s, of shape (n_components,), such that the kernel is sum(s * z(x) * z(y)).

        It keeps the eigenvectors with the largest absolute eigenvalues, each times the root of that.
        """
        kept = np.argsort(-np.abs(self.eigenvalues), kind="stable")[: self.n_components]
        values = np.zeros(self.n_components)  # the rows may span fewer directions than were asked for
        values[: len(kept)] = self.eigenvalues[kept]
        axes = self.feature_map.axes[np.resize(kept, len(values))] * np.sqrt(np.abs(values))[:, None]
        return FeatureMap(axes, self.feature_map.landmarks), np.sign(values)

    def matrix(self) -> Array:
        """Return B: on the columns of X for a linear kernel, and otherwise along its own eigenvectors."""
        if self.feature_map.landmarks is not None:
            return np.diag(self.eigenvalues)
        axes = self.feature_map.axes
        require_memory(16.0 * axes.shape[1] ** 2, "metric_", "Use transform or kernel_matrix")
        half = (axes.T * (self.eigenvalues / 2)) @ axes
        return half + half.T  # which is exactly symmetric

    def to_state(self) -> dict[str, Any]:
        """Return the arrays and plain values that model files and pickles store."""
        return {
            "axes": self.feature_map.axes,
            "landmarks": self.feature_map.landmarks,
            "eigenvalues": self.eigenvalues,
            "n_components": self.n_components,
            "report": dict(vars(self.report)),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "IdealizedModel":
        """Return the model whose `to_state` this is."""
        feature_map = FeatureMap(state["axes"], state["landmarks"])
        return cls(feature_map, state["eigenvalues"], state["n_components"], PairReport(**state["report"]))
