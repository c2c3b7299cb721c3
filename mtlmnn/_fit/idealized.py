"""The fit of IdealizedKernel: coordinates for the paired rows, then a metric in them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .. import _kernels
from .._data.pairs import among_paired_rows
from .._knn.pairs import nearest_pairs
from .._model.feature_map import FeatureMap
from .._model.idealized import IdealizedModel, PairReport
from .._solver.pairs.dual import PairCosts, solve_pairs
from .._solver.pairs.pair_set import PairSet
from .._utils.arrays import Array
from .feature_space import count_directions, landmark_span, require_room, row_span

_LANDMARKS = 500
_AUTO_NU = (0.3, 0.7, 0.9)


@dataclass(frozen=True)
class PairConfig:
    """The estimator's parameters of these names."""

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
    """Learns from the `given` pairs, or else from `labels`. Also says whether the margin matters."""
    if given is None:
        space, rows = _coordinates(X, np.arange(len(X)), 2 * len(X) * min(config.n_neighbors, len(X)), config)
        similar, dissimilar = nearest_pairs(rows.array, labels, config.n_neighbors, config.threads)
    else:
        used, similar, dissimilar = among_paired_rows(*given, len(X))
        space, rows = _coordinates(X, used, len(similar) + len(dissimilar), config)
    pairs = PairSet(rows, similar, dissimilar, config.threads)
    if not pairs.squares[pairs.n_similar :].any():
        advice = " Raise n_neighbors, or drop repeated rows." if given is None else ""
        raise ValueError(f"Every dissimilar pair joins two equal rows, which no metric can part.{advice}")
    factor = 1.0
    if config.scale == "auto":
        factor = (count_directions(rows) if space is None else pairs.width) / float(pairs.squares.mean())
    # With next to no margin, the optimum leaves nearly every distance as it was.
    enough = 0.01 * float(pairs.squares[pairs.n_similar :].mean())
    matrix, report = _solve(pairs, factor, enough, config)
    values, vectors = np.linalg.eigh(matrix)
    values[np.abs(values) <= 1e-15 * len(values) * np.abs(values).max()] = 0
    values, axes = values[::-1].clip(0 if config.psd else -np.inf, None), vectors.T[::-1].copy()
    feature_map = FeatureMap(axes) if space is None else space.then(axes)
    model = IdealizedModel(feature_map, values, int(config.n_components or len(values)), report)
    return model, report.margin >= enough


def _coordinates(
    X: Array, used: Array, n_pairs: int, config: PairConfig
) -> tuple[FeatureMap | None, _kernels.Rows]:
    """The map to the space in which to learn, None for X's own, and the used rows in that space."""
    if config.kernel == "linear":
        # Any row serves as a centre that keeps a large offset out of the products.
        centred = _kernels.Rows(X, used, X[used[0]].astype(np.float64))
        require_room(max(len(used), X.shape[1]), min(len(used), X.shape[1]), n_pairs)
        if X.shape[1] <= len(used):
            return None, centred
        space = row_span(X[used])
        (mapped,) = _kernels.map_rows([centred], [space.axes], config.threads)
    else:
        count = min(len(used), max(_LANDMARKS, config.n_components or 0))
        require_room(len(used), count, n_pairs)
        random = check_random_state(0 if config.random_state is None else config.random_state)
        chosen = np.sort(random.choice(used, count, replace=False))
        space = landmark_span(X, chosen, config.kernel, config.kernel_params)
        paired = X if len(used) == len(X) else X[used]
        mapped = space.apply(paired, config.kernel, config.kernel_params, config.threads, np.float64)
    return space, _kernels.Rows(mapped, None, mapped[0].copy())


def _solve(pairs: PairSet, factor: float, enough: float, config: PairConfig) -> tuple[Array, PairReport]:
    n_iter, choices = 0, _AUTO_NU if config.nu == "auto" else (float(config.nu),)
    for nu in choices:
        least = 0.0 if nu == choices[-1] else enough
        costs = PairCosts(factor * config.C_similar, factor * config.C_dissimilar, nu)
        solution = solve_pairs(pairs, costs, config.psd, config.tol, config.max_iter - n_iter, least)
        n_iter += solution.n_steps
        if solution.margin >= least or n_iter == config.max_iter:
            break
    return solution.metric, PairReport(nu, solution.margin, solution.objective, solution.gap, n_iter)
