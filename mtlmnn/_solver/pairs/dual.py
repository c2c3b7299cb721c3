"""The idealized-kernel problem, solved by accelerated projected ascent on its dual.

A pair with difference v has e = v'v and growth r = v'Bv - e. Over B and a margin γ >= 0, minimise

    |B|² / 2 + C_S mean_S max(0, r) + C_D (mean_D max(0, γ - r) - νγ).

The dual has a weight w for each pair, in [-C_S / N_S, 0] on S and [0, C_D / N_D] on D, with at least
ν C_D in all on D. It maximises w·e - |B(w)|² / 2, where B(w) is G(w) = Σ w v v', or its positive part.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..._utils.arrays import Array
from .pair_set import PairSet

# Few pairs are free near the optimum, so the curvature falls: each step tries a little less of it.
_EASING = 0.85
_MAX_SHIFT_TRIALS = 200
# The gap past which the margin was seen to move little.
_SETTLED = 0.05


@dataclass(frozen=True)
class PairCosts:
    similar: float
    dissimilar: float
    nu: float


@dataclass(frozen=True)
class PairSolution:
    metric: Array
    margin: float
    objective: float
    gap: float
    n_steps: int


class _Feasible:
    """The dual's constraints, and the projection on them in the norm Σ w² / reach."""

    def __init__(self, pairs: PairSet, costs: PairCosts, reach: Array) -> None:
        self.split, self.reach = pairs.n_similar, reach[pairs.n_similar :]
        self.lowest = -costs.similar / max(pairs.n_similar, 1)
        self.highest = costs.dissimilar / pairs.n_dissimilar
        self.least_total = costs.nu * costs.dissimilar
        self.shift = 0.0  # the multiplier of the constraint on the total, kept as the next guess

    def project(self, weights: Array) -> Array:
        """Works in place."""
        similar, dissimilar = weights[: self.split], weights[self.split :]
        similar.clip(self.lowest, 0, out=similar)
        dissimilar[:] = self._raised(dissimilar)
        return weights

    def _raised(self, wanted: Array) -> Array:
        """Newton's method, within a bracket, on a total that is piecewise linear in the shift."""
        low, high, shift = -math.inf, math.inf, self.shift
        for _ in range(_MAX_SHIFT_TRIALS):
            weights = (wanted + shift * self.reach).clip(0, self.highest)
            lack = self.least_total - weights.sum()
            if abs(lack) <= 1e-13 * self.least_total or (shift == 0 and lack < 0):
                break
            low, high = (shift, high) if lack > 0 else (low, shift)
            slope = self.reach @ ((weights > 0) & (weights < self.highest))
            shift = max(shift + lack / slope, 0.0) if slope else math.nan
            if not low < shift < high:
                if high == math.inf:
                    high = 2 * float(((self.highest - wanted) / self.reach).max())
                shift = 0.0 if low < 0 else (low + high) / 2
                if not low < shift < high:
                    break
        self.shift = shift
        if lack > 0:
            # The bound holds only for feasible weights, so make up what rounding left short.
            room = self.highest - weights
            weights += room * (lack / max(room.sum(), lack))
        return weights


def _primal(metric: Array, growth: Array, split: int, costs: PairCosts) -> tuple[float, float]:
    """The objective and the best margin for it."""
    similar, dissimilar = growth[:split], growth[split:]
    rank = math.ceil(costs.nu * len(dissimilar) * (1 - 1e-12)) - 1
    margin = max(float(np.partition(dissimilar, rank)[rank]), 0.0)
    pull = np.maximum(similar, 0).sum() / max(split, 1)
    push = np.maximum(margin - dissimilar, 0).sum() / len(dissimilar) - costs.nu * margin
    return float(np.vdot(metric, metric) / 2 + costs.similar * pull + costs.dissimilar * push), margin


def _positive_part(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    factor = vectors[:, values > 0] * np.sqrt(values[values > 0])
    return factor @ factor.T


def solve_pairs(
    pairs: PairSet, costs: PairCosts, psd: bool, tol: float, max_iter: int, least_margin: float = 0.0
) -> PairSolution:
    """Stops when the relative gap is at most `tol`, or earlier if the margin settles below `least_margin`.

    Some pair must join rows that differ.
    """
    squares, split = pairs.squares, pairs.n_similar
    # Steps are scaled by the inverse of the Hessian's diagonal, with a floor for repeated rows.
    typical = float(np.median(squares[squares > 0]))
    reach = np.maximum(squares / typical, 1e-3) ** -2
    feasible = _Feasible(pairs, costs, reach)

    weights = np.zeros(len(squares))
    weights[split:] = costs.nu * feasible.highest
    total = pairs.outer_sum(weights)
    ahead, ahead_total = weights, total
    curvature, momentum = len(squares) / pairs.width, 1.0
    objective, bound, gap, n_steps = math.inf, -math.inf, math.inf, 0
    while n_steps < max_iter and gap > tol:
        n_steps += 1
        metric = _positive_part(ahead_total) if psd else ahead_total
        size = math.sqrt(np.vdot(metric, metric))
        growth = pairs.growth(metric, size * (1e-6 if psd else 1.001))
        value, margin = _primal(metric, growth, split, costs)
        if value < objective:
            objective, best_metric, best_margin, best_size = value, metric, margin, size

        ascent = growth * reach / -typical
        while True:
            new = feasible.project(ahead + ascent / (curvature * typical))
            new_total = pairs.outer_sum(new)
            step, change = (new - ahead) * typical, new_total - ahead_total
            scaled_step = step / reach
            met, length = float(np.vdot(change, change)), float(step @ scaled_step)
            # The Hessian's trace caps the curvature, so anything past it is rounding.
            if met <= curvature * length or curvature >= len(squares):
                break
            curvature = min(max(2 * curvature, met / length if length else 0), len(squares))
        curvature = max(curvature * _EASING, 1e-6)

        # This is G(new) plus a semidefinite matrix, so it is no smaller than B(new): no second eigh.
        change += metric
        bound = max(bound, float(new @ squares - np.vdot(change, change) / 2))
        # The objective can pass through 0, so a part of the penalty is the least that it is compared with.
        gap = max(objective - bound, 0.0) / max(abs(objective), best_size**2 / 20, 1e-300)
        if gap <= _SETTLED and best_margin < least_margin:
            break

        moved = new - weights
        if scaled_step @ moved < 0:
            momentum = 1.0
        following = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        carry = (momentum - 1) / following
        ahead, ahead_total = new + carry * moved, new_total + carry * (new_total - total)
        weights, total, momentum = new, new_total, following
    return PairSolution(best_metric, best_margin, objective, gap, n_steps)
