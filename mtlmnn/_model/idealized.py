"""What a fit of IdealizedKernel leaves. docs/model-file.md describes its state."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.arrays import Array
from .._utils.memory import require_memory
from .feature_map import FeatureMap


@dataclass(frozen=True)
class PairReport:
    nu: float
    margin: float
    objective: float
    dual_gap: float
    n_iter: int


@dataclass(frozen=True)
class IdealizedModel:
    """The learned matrix, as its eigenvalues in falling order and the map to its eigenvectors."""

    feature_map: FeatureMap
    eigenvalues: Array
    n_components: int
    report: PairReport

    def factor(self) -> tuple[FeatureMap, Array]:
        """The kept axes, each stretched by the root of its eigenvalue's size, and the eigenvalues' signs."""
        kept = np.argsort(-np.abs(self.eigenvalues), kind="stable")[: self.n_components]
        values = np.zeros(self.n_components)  # the rows may span fewer directions than were asked for
        values[: len(kept)] = self.eigenvalues[kept]
        axes = self.feature_map.axes[np.resize(kept, len(values))] * np.sqrt(np.abs(values))[:, None]
        return FeatureMap(axes, self.feature_map.landmarks), np.sign(values)

    def matrix(self) -> Array:
        if self.feature_map.landmarks is not None:
            return np.diag(self.eigenvalues)
        axes = self.feature_map.axes
        require_memory(16.0 * axes.shape[1] ** 2, "metric_", "Use transform or kernel_matrix")
        half = (axes.T * (self.eigenvalues / 2)) @ axes
        return half + half.T

    def to_state(self) -> dict[str, Any]:
        return {
            "axes": self.feature_map.axes,
            "landmarks": self.feature_map.landmarks,
            "eigenvalues": self.eigenvalues,
            "n_components": self.n_components,
            "report": dict(vars(self.report)),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "IdealizedModel":
        feature_map = FeatureMap(state["axes"], state["landmarks"])
        return cls(feature_map, state["eigenvalues"], state["n_components"], PairReport(**state["report"]))
