"""How each solver is called. Peers' environments import this, so it needs NumPy alone until a call.

A solver takes rows, labels and a hook, and returns A, which takes rows X to X @ A. All run at their
defaults with three targets. After each iteration the hook, if any, gets a function that returns the
current A. Solvers that `joins_tasks` also take the tasks, and deal in one A for each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

Hook = Callable[[Callable[[], np.ndarray]], None] | None
Fitted = tuple[np.ndarray, float | None]  # A, and the proven gap
TIGHT = {"tol": 1e-3, "max_iter": 1000}


def lmnn(X: np.ndarray, y: np.ndarray, hook: Hook, **settings: Any) -> Fitted:
    from mtlmnn import LMNN

    def current() -> np.ndarray:
        return model.transform(np.eye(X.shape[1]))

    model = LMNN(callback=hook and (lambda record: hook(current)), random_state=0, **settings)
    model.fit(X, y)
    return model.components_.T, model.dual_gap_


def multi_task(X: np.ndarray, y: np.ndarray, hook: Hook, task: np.ndarray | None, **settings: Any) -> Fitted:
    from mtlmnn import MultiTaskLMNN

    def current() -> np.ndarray:
        return np.stack([model.get_components(t).T for t in tasks])

    tasks = range(y.shape[1]) if task is None else np.unique(task)
    model = MultiTaskLMNN(callback=hook and (lambda record: hook(current)), random_state=0, **settings)
    model.fit(X, y, task=task)
    return current(), model.dual_gap_


def _flat_callback(hook: Hook, n_features: int) -> Callable[[np.ndarray, int], None] | None:
    return hook and (lambda flat, iteration: hook(lambda: flat.reshape(-1, n_features).T))


def pylmnn(X: np.ndarray, y: np.ndarray, hook: Hook) -> Fitted:
    import sys
    from unittest.mock import MagicMock

    # Only PyLMNN's tuner uses GPyOpt, but the package imports it regardless.
    sys.modules["GPyOpt"] = sys.modules["GPyOpt.methods"] = MagicMock()
    from pylmnn import LargeMarginNearestNeighbor

    model = LargeMarginNearestNeighbor(callback=_flat_callback(hook, X.shape[1]), random_state=0, n_jobs=-1)
    return model.fit(X, y).components_.T, None


def metric_learn(X: np.ndarray, y: np.ndarray, hook: Hook) -> Fitted:
    from metric_learn import LMNN

    class Watched(LMNN):
        least = np.inf

        # It has no callback. Its line search accepts just the points that do not raise the objective.
        def _loss_grad(self, X: np.ndarray, L: np.ndarray, *others: Any) -> tuple[np.ndarray, float, int]:
            gradient, objective, n_active = super()._loss_grad(X, L, *others)
            if objective <= self.least:
                self.least = objective
                hook(lambda: L.T)
            return gradient, objective, n_active

    return (Watched if hook else LMNN)(random_state=0).fit(X, y).components_.T, None


def mlpack(X: np.ndarray, y: np.ndarray, hook: Hook, **settings: Any) -> Fitted:
    import mlpack

    labels = np.unique(y, return_inverse=True)[1]
    result = mlpack.lmnn(input_=X.copy(), labels=labels, k=3, optimizer="lbfgs", seed=1, **settings)
    # Its matrices are column-major, so its map L arrives transposed.
    return result["output"], None


def nca(X: np.ndarray, y: np.ndarray, hook: Hook) -> Fitted:
    from sklearn.neighbors import NeighborhoodComponentsAnalysis

    model = NeighborhoodComponentsAnalysis(callback=_flat_callback(hook, X.shape[1]), random_state=0)
    return model.fit(X, y).components_.T, None


@dataclass(frozen=True)
class Solver:
    label: str
    fit: Callable[..., Fitted]
    environment: str | None = None  # None for ours, which run in the caller's
    joins_tasks: bool = False
    has_hook: bool = True  # if not, `fit` takes `max_iterations`


SOLVERS = {
    "lmnn": Solver("our LMNN", lmnn),
    "lmnn-tight": Solver("our LMNN, gap 1e-3", partial(lmnn, **TIGHT)),
    "mtlmnn": Solver("our mt-LMNN", multi_task, joins_tasks=True),
    "mtlmnn-tight": Solver("our mt-LMNN, gap 1e-3", partial(multi_task, **TIGHT), joins_tasks=True),
    "pylmnn": Solver("PyLMNN", pylmnn, "legacy"),
    "metric-learn": Solver("metric-learn", metric_learn, "legacy"),
    "mlpack": Solver("mlpack, L-BFGS", mlpack, "current", has_hook=False),
    "nca": Solver("scikit-learn NCA", nca, "current"),
}
LMNN_PEERS = ("pylmnn", "metric-learn", "mlpack")
