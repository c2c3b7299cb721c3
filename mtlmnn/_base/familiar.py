from typing import Any


def require_probes(estimator: Any) -> None:
    estimator._calibrated_for_novelty()
