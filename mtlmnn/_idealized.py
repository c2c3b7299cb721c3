"""Kwok and Tsang's idealized kernels: a metric learned from similar and dissimilar pairs."""

import warnings
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from ._base.base import Estimator, fitted_model, snapshot
from ._base.docstrings import documented
from ._dask.collections import compute_together, computed, require_stable_order
from ._dask.placement import call_on_rows
from ._data.constraints import check_pairs
from ._data.containers import as_matrix
from ._data.reading import read_dataset, read_rows
from ._fit.idealized import PairConfig, fit_pairs
from ._model.idealized import FeatureMap, IdealizedModel
from ._utils.arrays import Array
from ._utils.memory import require_memory
from ._utils.runtime import serial_blas, thread_count

# The keys that `kernel_params` may have for each named kernel.
_KERNEL_PARAMS = {
    "linear": set(),
    "precomputed": set(),
    "rbf": {"gamma"},
    "poly": {"gamma", "degree", "coef0"},
    "polynomial": {"gamma", "degree", "coef0"},
}


@documented
class IdealizedKernel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Learn a metric under which dissimilar pairs move apart by a margin, and similar pairs do not.

    This is the method of Kwok and Tsang (ICML 2003). Standardise columns of unlike units first.

    Parameters
    ----------
    kernel : {"linear", "rbf", "poly", "polynomial", "precomputed"} or callable
        With "precomputed", every X and Y holds kernel values against the training rows. A callable takes two
        matrices, as for `SVC`, or two rows, as for `KernelPCA`, which is far slower. It is tried on two rows
        first, and gets matrices only if that fails, gives no single number, or transposes the second row.
    C_similar : float
        The cost of a similar pair that grows.
    C_dissimilar : float
        The cost of a dissimilar pair that misses the margin.
    nu : float or "auto"
        The largest share of dissimilar pairs that may miss a positive margin. "auto" takes the first of
        0.3, 0.7 and 0.9 that gives a margin over 1% of those pairs' mean squared distance.
    psd : bool
        Whether the metric must be positive semidefinite. False solves the published form, whose matrix can be
        indefinite. Then `transform` raises, and `kernel_matrix` still works.
    scale : "auto" or None
        "auto" multiplies both costs by the rank of the centred, paired rows over the pairs' mean squared
        distance, so that a common unit does not matter. None takes them as given.
    kernel_params : dict or None
        `gamma` for "rbf"; `gamma`, `degree` and `coef0` for "poly"; any keywords of a callable. The defaults
        are those of `sklearn.metrics.pairwise`.
    n_components : int or None
        Keep only so many of the metric's strongest directions. A kernel that is not linear is approximated
        from 500 rows, or from `n_components` if that is more.
    n_neighbors : int
        With labels, the nearest similar and dissimilar partners that each row gets.
    tol : float
        The relative duality gap at which the fit stops.
    max_iter : int
        The most steps in all. Running out gives a `ConvergenceWarning`.

    Attributes
    ----------
    metric_ : array
        The learned matrix B. Unless the kernel is linear, it is given along its own eigenvectors.
    margin_ : float
        The margin, as a squared distance.
    nu_ : float
        The `nu` that gave it.
    objective_
    dual_gap_ : float
        A proven bound on the objective's excess over the least possible, as a share of the larger of its size
        and ‖B‖² / 20.
    n_iter_ : int
        All the steps that were taken.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = [[0, 0], [0, 1], [3, 0], [3, 1]]
    >>> model = IdealizedKernel().fit(X, similar=[[0, 1], [2, 3]], dissimilar=[[0, 2], [1, 3]])
    >>> model.transform(X).shape
    (4, 2)
    """

    _model_type = IdealizedModel
    _model: IdealizedModel

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "kernel": [StrOptions(set(_KERNEL_PARAMS)), callable],
        "C_similar": [Interval(Real, 0, 1e50, closed="both")],
        "C_dissimilar": [Interval(Real, 1e-50, 1e50, closed="both")],
        "nu": [Interval(Real, 0, 1, closed="right"), StrOptions({"auto"})],
        "psd": ["boolean"],
        "scale": [StrOptions({"auto"}), None],
        "kernel_params": [dict, None],
        "n_components": [Interval(Integral, 1, None, closed="left"), None],
        "n_neighbors": [Interval(Integral, 1, 10_000, closed="both")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        kernel: Any = "linear",
        C_similar: float = 10.0,
        C_dissimilar: float = 10.0,
        nu: float | str = "auto",
        psd: bool = True,
        scale: str | None = "auto",
        *,
        kernel_params: dict[str, Any] | None = None,
        n_components: int | None = None,
        n_neighbors: int = 3,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._model.n_components

    def _attributes(self, model: IdealizedModel) -> dict[str, Any]:
        return {f"{name}_": value for name, value in vars(model.report).items()}

    @documented
    def fit(self, X: Any, y: Any = None, *, similar: Any = None, dissimilar: Any = None) -> "IdealizedKernel":
        """Learn from labels, or from pairs.

        Parameters
        ----------
        y : array of shape (n_samples,) or None
            Each row's class. Given pairs, it is ignored, and left to a pipeline's later steps.
        similar : array of shape (n_pairs, 2) or None
            Pairs of row numbers of X that are alike. There may be none.
        dissimilar : array of shape (n_pairs, 2) or None
            Pairs that are different. Without labels, there must be some.

        Returns
        -------
        self : object
            The estimator, fitted.
        """
        with self._fitting(), serial_blas():
            if isinstance(X, np.ndarray | list | tuple) and np.ndim(X) == 3:
                raise ValueError(
                    f"X has the shape {np.shape(X)}, as metric-learn's pairs do. Here X holds the rows, and "
                    "each pair is two row numbers in similar= or dissimilar=."
                )
            if similar is None and dissimilar is None:
                (X, labels), given = self._read_labels(X, y), None
            else:
                require_stable_order(X)
                X, labels = read_rows(self, computed(X), None, reset=True)[0], None
                given = check_pairs(similar, dissimilar, len(X))
            self._check_against(X)
            model, has_margin = fit_pairs(X, labels, given, self._config())
            self._adopt(model)
        self._warn_about_fit(has_margin)
        return self

    def _config(self) -> PairConfig:
        values: dict[str, Any] = self.get_params(deep=False)
        values.update(kernel_params=self.kernel_params or {}, threads=thread_count(self.n_jobs))
        return PairConfig(**{field.name: values[field.name] for field in fields(PairConfig)})

    def _read_labels(self, X: Any, y: Any) -> tuple[Array, Array]:
        """Return the checked rows, and an integer for each row's class."""
        if y is None:
            raise ValueError(
                "fit requires y to be passed, or pairs as similar= and dissimilar=, but got neither."
            )
        data = read_dataset(self, **compute_together({"X": X, "y": y, "task": None}), reset=True)
        if data.labels.multi_label:
            raise ValueError("IdealizedKernel takes a 1-D y.")
        data.require_classes()
        return data.X, data.labels.codes

    def _check_against(self, X: Array) -> None:
        """Raise if the kernel, its parameters or `n_components` do not suit these training rows."""
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix; X has shape {X.shape}.")
        if not callable(self.kernel):
            known = _KERNEL_PARAMS[self.kernel]
            for name in set(self.kernel_params or {}) - known:
                takes = ", ".join(sorted(known)) or "none"
                raise ValueError(f"kernel_params has {name!r}, but the {self.kernel} kernel takes {takes}.")
        limit, what = (
            (X.shape[1], "feature columns") if self.kernel == "linear" else (len(X), "training rows")
        )
        if self.n_components is not None and self.n_components > limit:
            raise ValueError(f"n_components={self.n_components} is more than the {limit} {what}.")

    def _warn_about_fit(self, has_margin: bool) -> None:
        if self.dual_gap_ > self.tol:
            warnings.warn(
                f"After max_iter={self.max_iter} steps the proven gap is {self.dual_gap_:.2g}, above "
                f"tol={self.tol:g}. Raise max_iter, standardise the columns, or lower both costs.",
                ConvergenceWarning,
                stacklevel=3,
            )
        if not has_margin:
            warnings.warn(
                f"The margin is 0 or close to it ({self.margin_:.2g}): dissimilar pairs hardly moved apart. "
                "Raise nu or C_dissimilar, lower C_similar, or try another kernel.",
                stacklevel=3,
            )

    def _apply(self, space: FeatureMap, X: Array, dtype: Any) -> Array:
        """Return the rows' coordinates in `space`, under this estimator's kernel."""
        with serial_blas():
            return space.apply(X, self.kernel, self.kernel_params or {}, thread_count(self.n_jobs), dtype)

    @property
    def metric_(self) -> Array:
        return fitted_model(self).matrix()

    @documented
    def transform(self, X: Any) -> Any:
        """Map rows so that Euclidean distance is the learned distance.

        Returns
        -------
        array of shape (n_samples, n_components)
            The strongest direction first. float32 stays float32.
        """
        fitted = snapshot(self)
        lowest, highest = fitted_model(fitted).eigenvalues[[-1, 0]]
        if lowest < -1e-10 * highest:
            raise ValueError(
                f"The learned matrix is indefinite (its eigenvalues run from {lowest:.3g} to {highest:.3g}), "
                "so no map of the rows gives its distances. Fit with psd=True, or use kernel_matrix."
            )
        return call_on_rows(fitted, "_transform_here", {"X": X})[0]

    def _transform_here(self, X: Any) -> Array:
        """Transform rows in this process. For Dask input, `call_on_rows` calls it on each partition."""
        if isinstance(X, np.ndarray):  # scikit-learn expects NaN to be named before a wrong width
            X = as_matrix(X)
        rows, _ = read_rows(self, X, None, reset=False)
        return self._apply(self._model.factor()[0], rows, rows.dtype)

    @documented
    def kernel_matrix(self, X: Any, Y: Any = None) -> Array:
        """Give the learned kernel. `SVC(kernel=model.kernel_matrix)` works.

        Parameters
        ----------
        Y : array, sparse matrix, table or None
            Other rows. None is X again.

        Returns
        -------
        array of shape (len(X), len(Y))
            In float64. An indefinite metric gives an indefinite kernel.
        """
        fitted = snapshot(self)
        require_stable_order(X, Y)
        tables = [
            read_rows(fitted, computed(table), None, reset=False)[0]
            for table in ([X] if Y is None else [X, Y])
        ]
        n_entries = len(tables[0]) * len(tables[-1])
        require_memory(8.0 * n_entries, "The kernel matrix", "Pass fewer rows at a time")
        factor, signs = fitted_model(fitted).factor()
        mapped = [self._apply(factor, rows, np.float64) for rows in tables]
        return (mapped[0] * signs) @ mapped[-1].T
