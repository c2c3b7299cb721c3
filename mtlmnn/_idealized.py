"""Kwok and Tsang's idealized kernels: a metric learned from similar and dissimilar pairs."""

import copy
import warnings
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from . import _kernels
from ._data.pairs import among_paired_rows, check_pairs
from ._data.reading import read_labelled, read_rows, require_classes
from ._fit.feature_space import FeatureMap, count_directions, landmark_span, require_room, row_span
from ._solver.pairs.dual import PairCosts, PairSolution, solve_pairs
from ._solver.pairs.pair_set import PairSet, nearest_pairs
from ._system.arrays import Array
from ._system.memory import require_memory
from ._system.runtime import serial_blas, thread_count

LANDMARKS = 500
_AUTO_NU = (0.3, 0.7, 0.9)
_KERNEL_PARAMS = {
    "linear": set(),
    "precomputed": set(),
    "rbf": {"gamma"},
    "poly": {"gamma", "degree", "coef0"},
    "polynomial": {"gamma", "degree", "coef0"},
}


class IdealizedKernel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learn a metric under which dissimilar pairs move apart by a margin, and similar pairs do not.

    Parameters
    ----------
    kernel : "linear", "rbf", "poly", "precomputed" or callable
        A callable takes two matrices, as for `SVC`, or two rows, as for `KernelPCA`. With "precomputed",
        every X holds kernel values against the training rows.
    C_similar, C_dissimilar : float
        The costs of a similar pair that grows, and of a dissimilar pair that misses the margin.
    nu : float or "auto"
        The largest share of dissimilar pairs that may miss a positive margin. "auto" takes the first of
        0.3, 0.7 and 0.9 that gives a margin over 1% of those pairs' mean squared distance.
    psd : bool
        Whether the metric must be positive semidefinite. False gives the published form.
    scale : "auto" or None
        "auto" makes the costs independent of the units of X; None takes them as given.
    kernel_params : dict or None
        `gamma` for "rbf"; `gamma`, `degree` and `coef0` for "poly"; any keywords of a callable.
    n_components : int or None
        Keep only so many of the metric's strongest directions. A kernel's Nyström map rests on 500 rows,
        or on `n_components` if that is more.
    n_neighbors : int
        With labels, the nearest similar and dissimilar partners that each row gets.
    tol, max_iter
        The relative gap to prove, and the most steps.
    random_state : int, RandomState or None
        Chooses the rows of a Nyström map. Without it, fits are still repeatable.
    n_jobs : int or None
        Threads; -1 is every core allowed.

    Attributes
    ----------
    margin_, nu_
        The margin, as a squared distance, and the `nu` that gave it.
    objective_, dual_gap_, n_iter_
        The objective, its proven relative gap, and all the steps taken.

    Examples
    --------
    >>> X = [[0, 0], [0, 1], [3, 0], [3, 1]]
    >>> model = IdealizedKernel().fit(X, similar=[[0, 1], [2, 3]], dissimilar=[[0, 2], [1, 3]])
    >>> model.transform(X).shape
    (4, 2)
    """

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
        self.kernel = kernel
        self.C_similar = C_similar
        self.C_dissimilar = C_dissimilar
        self.nu = nu
        self.psd = psd
        self.scale = scale
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_map")

    def fit(self, X: Any, y: Any = None, *, similar: Any = None, dissimilar: Any = None) -> "IdealizedKernel":
        """Learn from labels `y`, or from pairs of row numbers. Given pairs, `y` is left to later steps."""
        self._validate_params()
        draft = copy.copy(self)  # a fit that fails leaves the model as it was
        if similar is None and dissimilar is None:
            X, labels = draft._read_labels(X, y)
            given = None
        else:
            X, labels = read_rows(draft, X, None, reset=True)[0], None
            given = check_pairs(similar, dissimilar, len(X))
        with serial_blas():
            has_margin = draft._learn(X, labels, given)
        self.__dict__ = draft.__dict__
        self._warn_about_fit(has_margin)
        return self

    def _read_labels(self, X: Any, y: Any) -> tuple[Array, Array]:
        if y is None:
            raise ValueError(
                "fit requires y to be passed, or pairs as similar= and dissimilar=, but got neither."
            )
        data = read_labelled(self, X, y, None, reset=True)
        if data.multi_label:
            raise ValueError("IdealizedKernel takes a 1-D y.")
        require_classes(data)
        return data.X, data.labels[:, 0]

    def _check_against(self, X: Array) -> None:
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix; X has shape {X.shape}.")
        if not callable(self.kernel):
            known = _KERNEL_PARAMS[self.kernel]
            for name in set(self.kernel_params or {}) - known:
                takes = ", ".join(sorted(known)) or "none"
                raise ValueError(f"kernel_params has {name!r}, but the {self.kernel} kernel takes {takes}.")
        most, what = (X.shape[1], "feature columns") if self.kernel == "linear" else (len(X), "training rows")
        if self.n_components is not None and self.n_components > most:
            raise ValueError(f"n_components={self.n_components} is more than the {most} {what}.")

    def _coordinates(self, X: Array, used: Array, n_pairs: int) -> tuple[FeatureMap | None, _kernels.Rows]:
        """The map to the space in which to learn, None for X's own, and the used rows in that space."""
        if self.kernel == "linear" and X.shape[1] <= len(used):
            require_room(len(used), X.shape[1], n_pairs)
            # Any row serves as a centre that keeps a large offset out of the products.
            return None, _kernels.Rows(X, used, X[used[0]].astype(np.float64))
        if self.kernel == "linear":
            require_room(X.shape[1], len(used), n_pairs)
            space = row_span(X[used])
            centred = _kernels.Rows(X, used, X[used[0]].astype(np.float64))
            (mapped,) = _kernels.map_rows([centred], [space.axes], thread_count(self.n_jobs))
        else:
            count = min(len(used), max(LANDMARKS, self.n_components or 0))
            require_room(len(used), count, n_pairs)
            random = check_random_state(0 if self.random_state is None else self.random_state)
            chosen = np.sort(random.choice(used, count, replace=False))
            space = landmark_span(X, chosen, self.kernel, self.kernel_params or {})
            mapped = self._apply(space, X if len(used) == len(X) else X[used], np.float64)
        return space, _kernels.Rows(mapped, None, mapped[0].copy())

    def _learn(self, X: Array, labels: Any, given: tuple[Array, Array] | None) -> bool:
        """Returns whether the margin is large enough to matter."""
        self._check_against(X)
        threads = thread_count(self.n_jobs)
        if given is None:
            space, rows = self._coordinates(X, np.arange(len(X)), 2 * len(X) * min(self.n_neighbors, len(X)))
            similar, dissimilar = nearest_pairs(rows.array, labels, self.n_neighbors, threads)
        else:
            used, similar, dissimilar = among_paired_rows(*given, len(X))
            space, rows = self._coordinates(X, used, len(similar) + len(dissimilar))
        pairs = PairSet(rows, similar, dissimilar, threads)
        if not pairs.squares[pairs.n_similar :].any():
            advice = " Raise n_neighbors, or drop repeated rows." if given is None else ""
            raise ValueError(f"Every dissimilar pair joins two equal rows, which no metric can part.{advice}")
        factor = 1.0
        if self.scale == "auto":
            factor = (count_directions(rows) if space is None else pairs.width) / float(pairs.squares.mean())
        # With next to no margin, the optimum leaves nearly every distance as it was.
        enough = 0.01 * float(pairs.squares[pairs.n_similar :].mean())
        solution = self._solve(pairs, factor, enough)
        values, vectors = np.linalg.eigh(solution.metric)
        values[np.abs(values) <= 1e-15 * len(values) * np.abs(values).max()] = 0
        self._eigenvalues, axes = values[::-1].copy(), vectors.T[::-1].copy()
        if self.psd:
            self._eigenvalues.clip(0, None, out=self._eigenvalues)
        self._map = FeatureMap(axes) if space is None else space.then(axes)
        self._n_features_out = int(self.n_components or len(values))
        return solution.margin >= enough

    def _solve(self, pairs: PairSet, factor: float, enough: float) -> PairSolution:
        self.n_iter_ = 0
        choices = _AUTO_NU if self.nu == "auto" else (float(self.nu),)
        for nu in choices:
            least = 0.0 if nu == choices[-1] else enough
            costs = PairCosts(factor * self.C_similar, factor * self.C_dissimilar, nu)
            solution = solve_pairs(pairs, costs, self.psd, self.tol, self.max_iter - self.n_iter_, least)
            self.n_iter_ += solution.n_steps
            if solution.margin >= least or self.n_iter_ == self.max_iter:
                break
        self.nu_, self.margin_ = nu, solution.margin
        self.objective_, self.dual_gap_ = solution.objective, solution.gap
        return solution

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
        with serial_blas():
            return space.apply(X, self.kernel, self.kernel_params or {}, thread_count(self.n_jobs), dtype)

    def _factor(self) -> tuple[FeatureMap, Array]:
        """The kept axes, each stretched by the root of its eigenvalue's size, and the eigenvalues' signs."""
        kept = np.argsort(-np.abs(self._eigenvalues), kind="stable")[: self._n_features_out]
        values = np.zeros(self._n_features_out)  # the rows may span fewer directions than were asked for
        values[: len(kept)] = self._eigenvalues[kept]
        axes = self._map.axes[np.resize(kept, len(values))] * np.sqrt(np.abs(values))[:, None]
        return FeatureMap(axes, self._map.landmarks), np.sign(values)

    @property
    def metric_(self) -> Array:
        """The learned matrix B. Unless the kernel is linear, it is given along its own eigenvectors."""
        check_is_fitted(self)
        if self._map.landmarks is not None:
            return np.diag(self._eigenvalues)
        axes = self._map.axes
        require_memory(16.0 * axes.shape[1] ** 2, "metric_", "Use transform or kernel_matrix")
        metric = (axes.T * (self._eigenvalues / 2)) @ axes
        return metric + metric.T

    def transform(self, X: Any) -> Any:
        """Map rows so that Euclidean distance is the learned distance. float32 stays float32."""
        check_is_fitted(self)
        lowest, highest = self._eigenvalues[[-1, 0]]
        if lowest < -1e-10 * highest:
            raise ValueError(
                f"The learned matrix is indefinite (its eigenvalues run from {lowest:.3g} to {highest:.3g}), "
                "so no map of the rows gives its distances. Fit with psd=True, or use kernel_matrix."
            )
        rows, _ = read_rows(self, X, None, reset=False)
        return self._apply(self._factor()[0], rows, rows.dtype)

    def kernel_matrix(self, X: Any, Y: Any = None) -> Array:
        """The learned kernel between the rows of `X` and of `Y`, or of `X` again, in float64.

        `SVC(kernel=model.kernel_matrix)` works. An indefinite metric gives an indefinite kernel.
        """
        check_is_fitted(self)
        tables = [read_rows(self, table, None, reset=False)[0] for table in ([X] if Y is None else [X, Y])]
        require_memory(
            8.0 * len(tables[0]) * len(tables[-1]), "The kernel matrix", "Pass fewer rows at a time"
        )
        factor, signs = self._factor()
        mapped = [self._apply(factor, rows, np.float64) for rows in tables]
        return (mapped[0] * signs) @ mapped[-1].T
