"""The fit of IdealizedKernel: first coordinates for the paired rows, and then a metric in them.

The coordinates are orthonormal in the kernel's feature space, so every kernel is solved as the linear one is.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .. import _kernels
from .._data.constraints import among_paired_rows
from .._knn.targets import nearest_pairs
from .._model.idealized import FeatureMap, IdealizedModel, PairReport, kernel_values
from .._solver.pairs import PairCosts, PairSet, solve_pairs
from .._utils.arrays import Array, batches
from .._utils.memory import require_memory

# The rows from which a kernel is approximated, unless `n_components` asks for more. Chosen by judgement.
_N_LANDMARKS = 500
# What nu="auto" tries, in turn. 0.3 gives no margin on the vowel and Letter data, while a higher value costs
# accuracy on small data sets.
_AUTO_NU = (0.3, 0.7, 0.9)
_EPS = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class PairConfig:
    """The estimator's parameters of these names, and the number of threads."""

    kernel: Any
    kernel_params: dict[str, Any]
    C_similar: float
    C_dissimilar: float
    nu: float | str
    psd: bool
    scale: str | None
    n_components: int | None
    n_neighbors: int
    tol: float
    max_iter: int
    random_state: Any
    threads: int


def fit_pairs(
    X: Array, labels: Any, given: tuple[Array, Array] | None, config: PairConfig
) -> tuple[IdealizedModel, bool]:
    """Learn from the `given` similar and dissimilar pairs, or else from pairs of neighbours under `labels`.

    Pairs are row numbers of X, of shape (n_pairs, 2). Returns the model, and whether its margin is wide
    enough to matter.
    """
    if given is None:
        space, rows = _coordinates(X, np.arange(len(X)), 2 * len(X) * min(config.n_neighbors, len(X)), config)
        similar, dissimilar = nearest_pairs(rows.array, labels, config.n_neighbors, config.threads)
    else:
        used, similar, dissimilar = among_paired_rows(*given, len(X))
        space, rows = _coordinates(X, used, len(similar) + len(dissimilar), config)
    pairs = PairSet(rows, similar, dissimilar, config.threads)
    if not pairs.sq_distances[pairs.n_similar :].any():
        advice = " Raise n_neighbors, or drop repeated rows." if given is None else ""
        raise ValueError(f"Every dissimilar pair joins two equal rows, which no metric can part.{advice}")
    cost_scale = 1.0
    if config.scale == "auto":
        cost_scale = (_rank(rows) if space is None else pairs.width) / float(pairs.sq_distances.mean())
    # With next to no margin, the optimum leaves nearly every distance as it was.
    min_margin = 0.01 * float(pairs.sq_distances[pairs.n_similar :].mean())
    matrix, report = _solve(pairs, cost_scale, min_margin, config)
    values, vectors = np.linalg.eigh(matrix)
    values[np.abs(values) <= 1e-15 * len(values) * np.abs(values).max()] = 0  # mere rounding
    values, axes = values[::-1].clip(0 if config.psd else -np.inf, None), vectors.T[::-1].copy()
    feature_map = FeatureMap(axes) if space is None else FeatureMap(axes @ space.axes, space.landmarks)
    model = IdealizedModel(feature_map, values, int(config.n_components or len(values)), report)
    return model, report.margin >= min_margin


def _coordinates(
    X: Array, used: Array, n_pairs: int, config: PairConfig
) -> tuple[FeatureMap | None, _kernels.Rows]:
    """Return the map to the coordinates in which to learn, or None for X's own, and the `used` rows there."""
    n_landmarks = min(len(used), max(_N_LANDMARKS, config.n_components or 0))
    shape = (len(used), X.shape[1] if config.kernel == "linear" else n_landmarks)
    n_rows, width = max(shape), min(shape)
    require_memory(
        8.0 * (4 * n_rows * width + 14 * width**2 + 16 * n_pairs),
        f"Learning from {n_pairs:,} pairs of {n_rows:,} rows in {width:,} dimensions",
        "Use fewer pairs, rows or columns",
    )
    if config.kernel == "linear":
        # Any row serves as a centre that keeps a large offset out of the products.
        centred = _kernels.Rows(X, used, X[used[0]].astype(np.float64))
        if X.shape[1] <= len(used):
            return None, centred
        space = _row_span(X[used])
        (mapped,) = _kernels.map_rows([centred], [space.axes], config.threads)
    else:
        random = check_random_state(0 if config.random_state is None else config.random_state)
        chosen = np.sort(random.choice(used, n_landmarks, replace=False))
        space = _landmark_span(X, chosen, config.kernel, config.kernel_params)
        paired = X if len(used) == len(X) else X[used]
        mapped = space.apply(paired, config.kernel, config.kernel_params, config.threads, np.float64)
    return space, _kernels.Rows(mapped, None, mapped[0].copy())


def _solve(pairs: PairSet, scale: float, min_margin: float, config: PairConfig) -> tuple[Array, PairReport]:
    """Return the learned matrix and its report, with the costs times `scale`.

    With nu="auto", it is that of the first nu that gives `min_margin`, or else of the last.
    """
    n_iter, choices = 0, _AUTO_NU if config.nu == "auto" else (float(config.nu),)
    for nu in choices:
        needed = 0.0 if nu == choices[-1] else min_margin
        costs = PairCosts(scale * config.C_similar, scale * config.C_dissimilar, nu)
        solution = solve_pairs(pairs, costs, config.psd, config.tol, config.max_iter - n_iter, needed)
        n_iter += solution.n_steps
        if solution.margin >= needed or n_iter == config.max_iter:
            break
    return solution.metric, PairReport(nu, solution.margin, solution.objective, solution.gap, n_iter)


def _rank(rows: _kernels.Rows) -> int:
    """Return the rank of centred rows, whatever the units of their columns."""
    assert rows.index is not None
    width = rows.array.shape[1]
    scatter = np.zeros((width, width))
    for batch in batches(len(rows), width):
        centred = rows.array[rows.index[batch]] - rows.centre
        scatter += centred.T @ centred
    spread = np.sqrt(scatter.diagonal())
    spread[spread == 0] = 1
    return int((np.linalg.eigvalsh(scatter / spread / spread[:, None]) > 100 * width * _EPS).sum())


def _row_span(rows: Array) -> FeatureMap:
    """Return the map onto the span of the rows' differences, outside which the learned matrix is 0."""
    differences = rows[1:] - rows[0].astype(np.float64)
    vectors, values, _ = np.linalg.svd(differences.T, full_matrices=False)
    rank = np.count_nonzero(values > values[0] * max(rows.shape) * _EPS)
    return FeatureMap(vectors.T[: max(rank, 1)].copy())


def _landmark_span(X: Array, chosen: Array, kernel: Any, params: dict[str, Any]) -> FeatureMap:
    """Return the Nyström map onto the span of the chosen rows' differences. It is exact on those rows."""
    if kernel == "precomputed":
        landmarks, gram = chosen, X[np.ix_(chosen, chosen)].astype(np.float64)
    else:
        landmarks = X[chosen].astype(np.float64)
        gram = kernel_values(kernel, params, landmarks, landmarks)
    largest = np.abs(gram).max()
    if np.abs(gram - gram.T).max() > 1e-4 * largest:
        raise ValueError("The kernel matrix of the training rows is not symmetric.")
    gram = (gram + gram.T) / 2
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(gram)
    # Eigenvalues up to `noise` may come from rounding, in the decomposition or in the kernel's own values.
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
