"""What both solvers' lower bounds share. docs/solver.md derives them."""

from collections.abc import Callable

import numpy as np

from .._utils.arrays import Array


def dual_penalty(eigenvalues: Array, weight: Array | float, identity_prior: Array | bool) -> float:
    """The sum of f over the eigenvalues of G, in a form in which nothing cancels at large weights."""
    clipped = np.minimum(eigenvalues, 2 * weight * identity_prior)
    return float(np.sum(clipped * (identity_prior - clipped / (4 * weight))))


class ScaleSearch:
    """Scaling all multipliers by s in [0, 1] keeps them feasible, and the bound is concave in s."""

    def __init__(self) -> None:
        self._shortfall = 0.03  # 1 - s at the last best bound

    def best(self, bound_at: Callable[[float], float], wanted: float, finely: bool) -> float:
        """Walks 1 - s by factors of three from where it last stood, until the bound reaches `wanted`."""
        best = bound_at(1 - self._shortfall)
        for factor in (1 / 3, 3.0):
            moved = False
            while best < wanted and 1e-12 < self._shortfall * factor < 1:
                trial = bound_at(1 - self._shortfall * factor)
                if trial <= best:
                    break
                gain, best, moved = trial - best, trial, True
                self._shortfall *= factor
                if gain < wanted - best:  # gains only shrink from here
                    break
            if moved:
                break
        # Where penalties are slight, the bound rises up to an edge and then plunges.
        for step in (3**0.5, 3**0.25) if finely else ():
            for shortfall in (self._shortfall / step, self._shortfall * step):
                if best < wanted and shortfall < 1 and (trial := bound_at(1 - shortfall)) > best:
                    best, self._shortfall = trial, shortfall
                    break
        return best
