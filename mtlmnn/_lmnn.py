"""Single-task LMNN, with the vocabulary of metric-learn's class."""

import warnings
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from . import _kernels
from ._data.reading import as_matrix, read_rows, require_classes
from ._data.targets import check_given_targets
from ._estimator.metric_learner import MAX_ANCHORS, MAX_MEMORY, TOL, MetricLearner
from ._fit.placement import computed
from ._fit.problem import Problem, Weights
from ._system.archive import StrPath
from ._system.arrays import Array
from ._system.runtime import thread_count


class LMNN(MetricLearner):
    """Large margin nearest neighbour metric learning for one task. It stands in for metric-learn's `LMNN`.

    Parameters
    ----------
    init : "auto", "pca", "lda", "identity", "random" or array of shape (n_components, n_features)
        The map to start from. The problem is convex, so every start leads to the same optimum.
        "auto", "pca" and "lda" all mean the solver's own start.
    n_neighbors : int
        Targets for each row. `k` is its deprecated name.
    regularization : float
        The weight of the pull term, between 0 and 1. The push term gets the rest.
    preprocessor : array, callable or None
        Turns row numbers into rows, so that methods can be given numbers in place of rows.
    min_iter, learn_rate, convergence_tol
        Accepted, and of no use to this solver: it finds its own steps, and stops at the proven gap `tol`.

    The other parameters are those of `MultiTaskLMNN`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> LMNN(n_components=2).fit_transform(*load_iris(return_X_y=True)).shape
    (150, 2)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MetricLearner._parameter_constraints,
        "init": [StrOptions({"auto", "pca", "lda", "identity", "random"}), "array-like"],
        "regularization": [Interval(Real, 1e-12, 1, closed="left")],
        "preprocessor": ["array-like", callable, None],
        "k": [StrOptions({"deprecated"}), *MetricLearner._parameter_constraints["n_neighbors"]],
    }

    def __init__(
        self,
        init: Any = "auto",
        n_neighbors: int = 3,
        min_iter: int = 50,
        max_iter: int = 1000,
        learn_rate: float = 1e-7,
        regularization: float = 0.5,
        convergence_tol: float = 0.001,
        verbose: int = False,
        preprocessor: Any = None,
        n_components: int | None = None,
        random_state: Any = None,
        k: int | str = "deprecated",
        *,
        tol: float = TOL,
        scale: str | None = "auto",
        retarget: int = 1,
        max_anchors: int | None = MAX_ANCHORS,
        max_memory: int = MAX_MEMORY,
        checkpoint: StrPath | None = None,
        client: Any = None,
        n_jobs: int | None = -1,
        callback: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, *, target_neighbors: Any = None) -> "LMNN":
        """Learn the metric. `target_neighbors` gives each row's targets as row numbers, with -1 for none."""
        with self._fitting():
            n_neighbors = self.n_neighbors
            if self.k != "deprecated":
                warnings.warn("k has been renamed to n_neighbors.", FutureWarning, stacklevel=2)
                n_neighbors = self.k
            data = self._placement.read(self, self._looked_up(X, 1), y, None, reset=True, fetch=False)
            if data.multi_label:
                raise ValueError(
                    "LMNN takes a 1-D y. For several labels on the same rows, use MultiTaskLMNN."
                )
            require_classes(data)
            n, d = data.X.shape
            options = self._options(d, (1 - self.regularization) / self.regularization, n_neighbors)
            start = self._starting_map(d, options.seed)
            given = None if target_neighbors is None else check_given_targets(target_neighbors, data, n)
            checkpoint = self._open_checkpoint(data, given or [])
            problem = Problem(data, Weights(shared=0.0), options, given_targets=given)
            if start is not None:
                problem.start_from(start)
            (self.target_neighbors_,) = self._solve(problem, checkpoint=checkpoint).target_tables
        return self

    def _starting_map(self, d: int, seed: int) -> Array | None:
        if isinstance(self.init, str):
            if self.init == "random":
                return np.random.default_rng(seed).standard_normal((d, d))
            return np.eye(d) if self.init == "identity" else None
        start = as_matrix(self.init, "init").astype(np.float64)
        if start.shape != (self.n_components or d, d):
            raise ValueError(
                f"init must have shape (n_components, n_features) = {(self.n_components or d, d)}."
            )
        return start

    def _looked_up(self, given: Any, dimensions: int) -> Any:
        """`given`, or if it has only so many dimensions, the rows that the preprocessor finds for it."""
        if self.preprocessor is None or np.ndim(given) != dimensions:
            return given
        look_up = (
            self.preprocessor if callable(self.preprocessor) else np.asarray(self.preprocessor).__getitem__
        )
        keys = np.asarray(given)
        return look_up(keys) if dimensions == 1 else np.stack([look_up(column) for column in keys.T], axis=1)

    @property
    def components_(self) -> Array:
        """The matrix L with `transform(X) == X @ L.T`."""
        check_is_fitted(self)
        return self._linear_map(None).dense()

    def transform(self, X: Any) -> Any:
        """Map rows so that Euclidean distance is the learned distance. float32 stays float32."""
        check_is_fitted(self)
        rows, _ = read_rows(self, self._looked_up(computed(X), 1), None, reset=False)
        return self._linear_map(None).apply(_kernels.Rows(rows), thread_count(self.n_jobs), rows.dtype)

    def get_mahalanobis_matrix(self) -> Array:
        """The learned metric M = L' L."""
        check_is_fitted(self)
        return self._metrics.matrix([], with_shared=True)

    def get_metric(self) -> Callable[..., float]:
        """The learned distance as a function of `u`, `v` and `squared=False`. It can be pickled."""
        return partial(_distance, self.components_)

    def pair_distance(self, pairs: Any) -> Array:
        """The learned distance within each pair, for pairs of shape (n, 2, d)."""
        check_is_fitted(self)
        pairs = np.asarray(self._looked_up(pairs, 2))
        if pairs.ndim != 3 or pairs.shape[1:] != (2, self.n_features_in_):
            raise ValueError(f"pairs must have shape (n, 2, {self.n_features_in_}), got {pairs.shape}.")
        differences = as_matrix(pairs[:, 1], "pairs").astype(np.float64) - as_matrix(pairs[:, 0], "pairs")
        mapped = self._linear_map(None).apply(_kernels.Rows(differences), thread_count(self.n_jobs))
        return np.linalg.norm(mapped, axis=1)

    def pair_score(self, pairs: Any) -> Array:
        """Minus `pair_distance`, so that more alike pairs score higher."""
        return -self.pair_distance(pairs)

    def score_pairs(self, pairs: Any) -> Array:
        """The deprecated name of `pair_distance`."""
        warnings.warn("score_pairs has been renamed to pair_distance.", FutureWarning, stacklevel=2)
        return self.pair_distance(pairs)


def _distance(components: Array, u: Any, v: Any, squared: bool = False) -> float:
    mapped = components @ (np.ravel(u).astype(np.float64) - np.ravel(v))
    return float(mapped @ mapped if squared else np.sqrt(mapped @ mapped))
