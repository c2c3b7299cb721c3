"""The solver of IdealizedKernel: accelerated projected ascent on the dual of Kwok and Tsang's problem.

It learns from a set S of similar pairs and a set D of dissimilar ones. A pair with the difference v has the
squared length e = v'v, and under a matrix B the *growth* r = v'Bv - e. Over B and a margin γ >= 0, minimise

    |B|² / 2 + C_S mean_S max(0, r) + C_D (mean_D max(0, γ - r) - νγ).

The dual has a weight w for each pair, in [-C_S / N_S, 0] on S and [0, C_D / N_D] on D, with at least
ν C_D in all on D. It maximises w·e - |B(w)|² / 2. B(w) is the scatter G(w) = Σ w v v', or its positive part
if B has to be positive semidefinite.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._utils.arrays import Array

# Few pairs are free near the optimum, so the curvature falls. Each step first tries this share of the last
# one's curvature. Chosen by judgement.
_CURVATURE_DECAY = 0.85
# The gap below which the margin was seen to move little.
_SETTLED_GAP = 0.05


class PairCosts(NamedTuple):
    """C_S, C_D and ν."""

    similar: float
    dissimilar: float
    nu: float


class PairSolution(NamedTuple):
    """The best B that was found, of shape (d, d), with its margin, its objective and the proven gap."""

    metric: Array
    margin: float
    objective: float
    gap: float
    n_steps: int


class PairSet:
    """Similar and dissimilar pairs of `rows`, laid out for the pair kernels.

    Both come as row numbers of shape (n_pairs, 2), which the kernels trust. Arrays over the pairs, such as
    `sq_distances`, hold the `n_similar` similar ones first, in an order that this object chooses.
    """

    def __init__(self, rows: _kernels.Rows, similar: Array, dissimilar: Array, threads: int) -> None:
        self.n_similar, self.n_dissimilar = len(similar), len(dissimilar)
        self.width, self._threads = rows.array.shape[1], threads
        # The kernels take runs of pairs that share their first row.
        both = [pairs[np.argsort(pairs[:, 0], kind="stable")] for pairs in (similar, dissimilar)]
        first, second = np.concatenate(both).T.astype(np.int32, order="C")
        start = np.union1d(np.flatnonzero(np.diff(first)) + 1, [0, len(similar), len(first)]).astype(np.intp)
        piece = _kernels.Pairs(rows, 0, first[start[:-1]], start, second)
        self._batch = _kernels.PairBatch([piece], np.float64, threads)
        self.sq_distances = self._batch.measure(np.eye(self.width)[None])[1][0]

    def growth(self, metric: Array, shift: float) -> Array:
        """Return each pair's growth under `metric`. `metric + shift * I` must be positive definite."""
        shifted = metric.copy()
        shifted.flat[:: self.width + 1] += shift
        (growth,) = self._batch.measure(_kernels.cholesky(shifted[None], self._threads))[1]
        growth -= (1 + shift) * self.sq_distances
        return growth

    def scatter(self, weights: Array) -> Array:
        """Return G(weights), of shape (d, d)."""
        total = np.zeros((1, self.width, self.width))
        self._batch.outer_sum([weights], total)
        return total[0]


class _DualConstraints:
    """The dual's feasible set, and the projection on it in the norm Σ w² / step_scale."""

    def __init__(self, pairs: PairSet, costs: PairCosts, step_scale: Array) -> None:
        self._n_similar, self._scale = pairs.n_similar, step_scale[pairs.n_similar :]
        self._min_weight = -costs.similar / max(pairs.n_similar, 1)
        self.max_weight = costs.dissimilar / pairs.n_dissimilar
        self._min_total = costs.nu * costs.dissimilar
        self._shift = 0.0  # the multiplier of the constraint on the total, kept as the next guess

    def project(self, weights: Array) -> Array:
        """Project the weights in place, and return them."""
        similar, dissimilar = weights[: self._n_similar], weights[self._n_similar :]
        similar.clip(self._min_weight, 0, out=similar)
        dissimilar[:] = self._project_dissimilar(dissimilar)
        return weights

    def _project_dissimilar(self, wanted: Array) -> Array:
        """Shift the weights up until, once clipped, they reach the total.

        Their sum is piecewise linear in the shift, which Newton's method finds, falling back on bisection.
        """
        low, high, shift = -math.inf, math.inf, self._shift
        for _ in range(200):  # the limit is only a safeguard
            weights = (wanted + shift * self._scale).clip(0, self.max_weight)
            lack = self._min_total - weights.sum()
            if abs(lack) <= 1e-13 * self._min_total or (shift == 0 and lack < 0):
                break
            low, high = (shift, high) if lack > 0 else (low, shift)
            slope = self._scale @ ((weights > 0) & (weights < self.max_weight))
            shift = max(shift + lack / slope, 0.0) if slope else math.nan
            if not low < shift < high:
                if high == math.inf:
                    high = 2 * float(((self.max_weight - wanted) / self._scale).max())
                shift = 0.0 if low < 0 else (low + high) / 2
                if not low < shift < high:
                    break
        self._shift = shift
        if lack > 0:
            # The bound holds only for feasible weights, so make up what rounding left short.
            room = self.max_weight - weights
            weights += room * (lack / max(room.sum(), lack))
        return weights


def _primal_objective(metric: Array, growth: Array, n_similar: int, costs: PairCosts) -> tuple[float, float]:
    """Return the objective at `metric`, and the best margin for it: the ν-quantile of the growth on D."""
    similar, dissimilar = growth[:n_similar], growth[n_similar:]
    rank = math.ceil(costs.nu * len(dissimilar) * (1 - 1e-12)) - 1
    margin = max(float(np.partition(dissimilar, rank)[rank]), 0.0)
    pull = np.maximum(similar, 0).sum() / max(n_similar, 1)
    push = np.maximum(margin - dissimilar, 0).sum() / len(dissimilar) - costs.nu * margin
    return float(np.vdot(metric, metric) / 2 + costs.similar * pull + costs.dissimilar * push), margin


def _positive_part(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    factor = vectors[:, values > 0] * np.sqrt(values[values > 0])
    return factor @ factor.T


def solve_pairs(
    pairs: PairSet, costs: PairCosts, psd: bool, tol: float, max_iter: int, min_margin: float = 0.0
) -> PairSolution:
    """Return the best solution found by FISTA, with backtracking and adaptive restarts.

    It stops once the relative gap is at most `tol`, or the margin has settled below `min_margin`. `psd` says
    whether B has to be positive semidefinite. Some pair must join rows that differ.
    """
    sq_distances, n_pairs = pairs.sq_distances, len(pairs.sq_distances)
    # Steps are scaled by the inverse of the Hessian's diagonal, with a limit for pairs of equal rows.
    typical = float(np.median(sq_distances[sq_distances > 0]))
    step_scale = np.maximum(sq_distances / typical, 1e-3) ** -2
    constraints = _DualConstraints(pairs, costs, step_scale)

    weights = np.zeros(n_pairs)
    weights[pairs.n_similar :] = costs.nu * constraints.max_weight
    scatter = pairs.scatter(weights)
    ahead, ahead_scatter = weights, scatter  # the point to which the momentum has carried the weights
    curvature, momentum = n_pairs / pairs.width, 1.0
    objective, bound, gap, n_steps = math.inf, -math.inf, math.inf, 0
    while n_steps < max_iter and gap > tol:
        n_steps += 1
        metric = _positive_part(ahead_scatter) if psd else ahead_scatter
        norm = math.sqrt(np.vdot(metric, metric))
        growth = pairs.growth(metric, norm * (1e-6 if psd else 1.001))
        value, margin = _primal_objective(metric, growth, pairs.n_similar, costs)
        if value < objective:
            objective, best_metric, best_margin, best_norm = value, metric, margin, norm

        # The dual's gradient is minus the growth. Shorten the step until it meets no more than `curvature`.
        ascent = growth * step_scale / -typical
        while True:
            new = constraints.project(ahead + ascent / (curvature * typical))
            new_scatter = pairs.scatter(new)
            step, change = (new - ahead) * typical, new_scatter - ahead_scatter
            scaled_step = step / step_scale
            sq_change, sq_step = float(np.vdot(change, change)), float(step @ scaled_step)
            # The Hessian's trace is at most `n_pairs`, so any curvature past that is rounding.
            if sq_change <= curvature * sq_step or curvature >= n_pairs:
                break
            curvature = min(max(2 * curvature, sq_change / sq_step if sq_step else 0), n_pairs)
        curvature = max(curvature * _CURVATURE_DECAY, 1e-6)

        # This is G(new) plus a semidefinite matrix, so its norm is at least that of B(new). That gives a
        # bound without a second eigendecomposition.
        change += metric
        bound = max(bound, float(new @ sq_distances - np.vdot(change, change) / 2))
        # The objective can pass through 0, so a part of the penalty is the least that it is compared with.
        gap = max(objective - bound, 0.0) / max(abs(objective), best_norm**2 / 20, 1e-300)
        if gap <= _SETTLED_GAP and best_margin < min_margin:
            break

        moved = new - weights
        if scaled_step @ moved < 0:  # the momentum points downhill, so it starts anew
            momentum = 1.0
        next_momentum = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        carry = (momentum - 1) / next_momentum
        ahead, ahead_scatter = new + carry * moved, new_scatter + carry * (new_scatter - scatter)
        weights, scatter, momentum = new, new_scatter, next_momentum
    return PairSolution(best_metric, best_margin, objective, gap, n_steps)
