"""Single-task LMNN, with the vocabulary of metric-learn's class."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from ._base.base import fitted_model, snapshot
from ._base.docstrings import documented
from ._base.metric_learner import MAX_ANCHORS, MAX_MEMORY, TOL, MetricLearner
from ._dask.collections import compute_together, is_lazy_table
from ._dask.placement import call_on_rows
from ._data.constraints import check_given_targets
from ._data.containers import as_matrix
from ._data.reading import read_rows
from ._fit.config import Penalties, Start
from ._model.fitted import FittedModel
from ._utils.arrays import Array
from ._utils.files import StrPath
from ._utils.runtime import thread_count


@documented
class LMNN(MetricLearner):
    """Large margin nearest neighbour metric learning for one task. It stands in for metric-learn's `LMNN`.

    The fit draws each row's targets close, and pushes rows of other classes a margin beyond them. It has no
    penalty, so with few rows for each column `MultiTaskLMNN` does better, even on one task.

    Parameters
    ----------
    init : {"auto", "pca", "lda", "identity", "random"}, or array of shape (n_components, n_features)
        The map to start from. The problem is convex, so every start leads to the same optimum. "auto", "pca"
        and "lda" all mean the solver's own start.
    min_iter : int
        Accepted and unused: the solver stops at the proven gap `tol`.
    learn_rate : float
        Accepted and unused: the solver finds its own steps.
    regularization : float
        What drawing targets close counts for, between 0 and 1. Pushing other classes away gets the rest. The
        second over the first is `push_weight`.
    convergence_tol : float
        Accepted and unused; see `tol`.
    preprocessor : array, callable or None
        Turns row numbers into rows, so that methods can be given numbers in place of rows.
    k : int or "deprecated"
        The deprecated name of `n_neighbors`.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The matrix L with `transform(X) == transform_columns(X) @ L.T`.
    labels_ : array of shape (n_classes,)
        The numbers from 0 up, one for each class.
    preprocessor_ : callable or None
        The preprocessor as a function from row numbers to rows.
    scale_, target_neighbors_, objective_, dual_gap_, n_iter_, best_iteration_, history_, n_anchors_, sampled_
    n_features_in_, feature_names_in_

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
        class_weight: str | Mapping[Any, Any] | None = None,
        retarget: int = 1,
        max_anchors: int | None = MAX_ANCHORS,
        max_memory: int = MAX_MEMORY,
        checkpoint: StrPath | None = None,
        client: Any = None,
        n_jobs: int | None = -1,
        callback: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        self._store_parameters(locals())

    @documented
    def set_params(self, **params: Any) -> "LMNN":
        """Set parameters. A new `n_neighbors` takes the place of an earlier `k`.

        Parameters
        ----------
        **params : keywords
            The new values, by name.

        Returns
        -------
        self : object
            The estimator.
        """
        return super().set_params(**({"k": "deprecated"} if "n_neighbors" in params else {}) | params)

    @documented
    def fit(self, X: Any, y: Any, *, sample_weight: Any = None, target_neighbors: Any = None) -> "LMNN":
        """Learn the metric.

        Parameters
        ----------
        y : array of shape (n_samples,)
            Each row's class.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        with self._placed_fit() as place:
            n_neighbors = self.n_neighbors
            if self.k != "deprecated":
                warnings.warn("k has been renamed to n_neighbors.", FutureWarning, stacklevel=2)
                n_neighbors = self.k
            # X may hold row numbers, which are looked up here.
            if self.preprocessor is not None and not is_lazy_table(X):
                values = {"X": X, "y": y, "sample_weight": sample_weight}
                X, y, sample_weight = compute_together(values, place.compute).values()
            X, whole = self._looked_up(X, 1), target_neighbors is not None
            data = place.read(self, X, y, None, sample_weight, reset=True, fetch=False, whole=whole)
            if data.labels.multi_label:
                raise ValueError(
                    "LMNN takes a 1-D y. For several labels on the same rows, use MultiTaskLMNN."
                )
            data = self._checked_and_weighted(data)
            n, d = data.X.shape
            push_weight = (1 - self.regularization) / self.regularization
            settings = {"n_neighbors": n_neighbors, "push_weight": push_weight, "scale": self.scale}
            config = self._fit_config(data, place, Penalties(shared=0.0), settings)
            components = self._starting_map(d, config.seed)
            targets = (
                None if target_neighbors is None else check_given_targets(target_neighbors, data.labels, n)
            )
            checkpoint, config = self._open_checkpoint(data, config, targets or [])
            self._learn(data, config, Start(components=components, targets=targets), checkpoint=checkpoint)
        return self

    def _to_keep(self, model: FittedModel) -> FittedModel:
        return replace(model, rows=None, labels=model.labels.without_entries())

    def _attributes(self, model: FittedModel) -> dict[str, Any]:
        n_classes = len(model.labels.classes[0])  # which a model of format 1 does not know
        return super()._attributes(model) | ({"labels_": np.arange(n_classes)} if n_classes else {})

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

    def _look_up(self) -> Callable[[Any], Any]:
        return self.preprocessor if callable(self.preprocessor) else np.asarray(self.preprocessor).__getitem__

    def _looked_up(self, given: Any, dimensions: int) -> Any:
        """Return `given`, or if it has only so many dimensions, the rows that the preprocessor finds."""
        if self.preprocessor is None or np.ndim(given) != dimensions:
            return given
        look_up, keys = self._look_up(), np.asarray(given)
        return look_up(keys) if dimensions == 1 else np.stack([look_up(column) for column in keys.T], axis=1)

    @property
    def preprocessor_(self) -> Callable[[Any], Any] | None:
        check_is_fitted(self)
        return None if self.preprocessor is None else self._look_up()

    @property
    def components_(self) -> Array:
        return fitted_model(self).index.components(None)

    @documented
    def transform(self, X: Any) -> Any:
        """Map rows so that Euclidean distance is the learned distance.

        Returns
        -------
        array of shape (n_samples, n_components)
            As many columns as X has features, unless `n_components` is set. float32 stays float32.
        """
        return call_on_rows(snapshot(self), "_transform_here", {"X": X})[0]

    def _transform_here(self, X: Any) -> Array:
        rows, _ = read_rows(self, self._looked_up(X, 1), None, reset=False, keep_sparse=True)
        return self._model.index.transform(rows, [(None, np.arange(len(rows)))], thread_count(self.n_jobs))

    @documented
    def transform_columns(self, X: Any) -> Array:
        """Give the columns that `components_` applies to.

        Returns
        -------
        array of shape (n_samples, n_features)
            Those of X, transformed if `scale` is "asinh" or "rank".
        """
        return super().transform_columns(self._looked_up(X, 1))

    @documented
    def get_mahalanobis_matrix(self) -> Array:
        """Give the learned metric.

        Returns
        -------
        array of shape (n_features, n_features)
            `components_.T @ components_`.
        """
        return fitted_model(self).metric.matrix([], with_shared=True)

    @documented
    def get_metric(self) -> Callable[..., float]:
        """Give the learned distance as a function, which can be pickled.

        Returns
        -------
        callable
            Takes two rows `u` and `v`, and `squared=False`.
        """
        index = fitted_model(self).index
        transform = index.metric.space.transform
        return partial(
            _distance, index.components(None), bend=None if transform.is_identity else transform.apply
        )

    @documented
    def pair_distance(self, pairs: Any) -> Array:
        """Give the learned distance within each pair.

        Returns
        -------
        array of shape (n_pairs,)
            One number for each pair.
        """
        model = fitted_model(self)
        pairs = np.asarray(self._looked_up(pairs, 2))
        if pairs.ndim != 3 or pairs.shape[1:] != (2, self.n_features_in_):
            raise ValueError(f"pairs must have shape (n, 2, {self.n_features_in_}), got {pairs.shape}.")
        first, second = (
            model.metric.space.transform.apply(as_matrix(pairs[:, side], "pairs")) for side in (0, 1)
        )
        differences = second.astype(np.float64) - first
        return np.linalg.norm(
            model.index.linear_map(None).apply(differences, None, None, thread_count(self.n_jobs)), axis=1
        )

    @documented
    def pair_score(self, pairs: Any) -> Array:
        """Give minus `pair_distance`, so that more alike pairs score higher.

        Returns
        -------
        array of shape (n_pairs,)
            One number for each pair.
        """
        return -self.pair_distance(pairs)

    @documented
    def score_pairs(self, pairs: Any) -> Array:
        """Do as `pair_distance`, of which this is the deprecated name.

        Returns
        -------
        array of shape (n_pairs,)
            One number for each pair.
        """
        warnings.warn("score_pairs has been renamed to pair_distance.", FutureWarning, stacklevel=2)
        return self.pair_distance(pairs)


def _distance(
    components: Array, u: Any, v: Any, squared: bool = False, *, bend: Callable[[Array], Array] | None = None
) -> float:
    """What `get_metric` returns. `bend` is a nonlinear column transform. Pickles hold these names."""
    u, v = np.ravel(u).astype(np.float64), np.ravel(v)
    if bend is not None:
        u, v = bend(np.stack([u, v]))
    mapped = components @ (u - v)
    return float(mapped @ mapped if squared else np.sqrt(mapped @ mapped))
