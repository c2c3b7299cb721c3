"""L-BFGS whose memory outlives a change of the function.

The function changes a little in each round, when the working set is renewed. SciPy's L-BFGS-B would start
afresh each time. It also keeps about three times the memory, and is slow on millions of variables.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import dtrsv

from .. import _kernels
from .._utils.arrays import Array

# How many past steps are remembered. Chosen by judgement, within the usual range of 5 to 20.
MEMORY = 8
# A factor that reaches zero has no gradient to recover by, so a run ends once the norm of x has shrunk to
# this share of what it was. Chosen by judgement.
_MIN_NORM_SHARE = 0.05

Function = Callable[[Array], tuple[float, Array]]  # from x to the value and the gradient


class Lbfgs:
    """The memory of past steps s and changes of the gradient y, for vectors of `size` variables.

    They are stored in float32. Their inner products are kept too, so that a new direction takes just two
    passes over them: one to multiply them by the gradient, and one to combine them.
    """

    def __init__(self, size: int, threads: int) -> None:
        self._history = np.zeros((2 * MEMORY, size), np.float32)  # pair p has s in row 2p and y in row 2p + 1
        self._threads = threads
        self.forget()

    def forget(self) -> None:
        """Empty the memory."""
        self._order: list[int] = []  # the pairs in use, oldest first
        self._s_y, self._y_y = np.zeros((2, MEMORY, MEMORY))

    def minimise(self, function: Function, x: Array, n_steps: int, noise: float) -> tuple[Array, bool]:
        """Take up to `n_steps` steps from `x`, trusting the function's values to a relative error of `noise`.

        Returns the last point, and False if the run ended because it found no way down.
        """
        value, gradient = function(x)
        dots = self._dots(gradient)
        min_sq_norm = _MIN_NORM_SHARE**2 * (x @ x)
        for _ in range(n_steps):
            if not gradient.any():
                return x, False
            step = self._direction(x, gradient, dots)
            collapsing = x @ x + 2 * (x @ step) + step @ step < min_sq_norm
            if collapsing:
                step *= 1 - _MIN_NORM_SHARE
            found = _line_search(function, x, value, float(gradient @ step), step, noise)
            if found is None:
                self.forget()
                return x, False
            old_gradient = gradient
            x, value, gradient = found
            dots = self._remember(step, old_gradient, gradient, dots)
            if collapsing:
                break
        return x, True

    def _dots(self, gradient: Array) -> Array:
        """Return the inner product of the gradient with each row of the history that is in use."""
        return _kernels.history_dots(self._history[: 2 * len(self._order)], gradient, self._threads)

    def _direction(self, x: Array, gradient: Array, dots: Array) -> Array:
        """Return the quasi-Newton step, by the compact form of Byrd, Nocedal and Schnabel."""
        if not self._order:
            # The variables are scaled to a curvature of a few units, and a tenth of x is a safe first step.
            return gradient * -min(0.25, 0.1 * np.linalg.norm(x) / np.linalg.norm(gradient))
        order = np.array(self._order)
        s_y, y_y = self._s_y[order][:, order], self._y_y[order][:, order]
        scale = s_y[-1, -1] / y_y[-1, -1]
        first = dtrsv(s_y, dots[2 * order])
        second = dtrsv(s_y, s_y.diagonal() * first + scale * (y_y @ first - dots[2 * order + 1]), trans=1)
        weights = np.empty(2 * len(order) + 1)  # for each row of the history, and last for the gradient
        weights[2 * order], weights[2 * order + 1], weights[-1] = -second, scale * first, -scale
        return _kernels.history_combine(self._history[: 2 * len(order)], weights, gradient, self._threads)

    def _remember(self, step: Array, old_gradient: Array, gradient: Array, old_dots: Array) -> Array:
        """Store a step, unless it shows no positive curvature, and return `_dots` of the new gradient."""
        s_s, s_y, y_y = _kernels.history_pair(step, old_gradient, gradient, None, self._threads)
        fits_float32 = min(s_s, y_y) > 1e-60 and max(s_s, y_y) < 1e60
        if not (fits_float32 and s_y > 1e-10 * np.sqrt(y_y * s_s)):
            return self._dots(gradient)
        place = self._order.pop(0) if len(self._order) == MEMORY else len(self._order)
        self._order.append(place)
        pair = self._history[2 * place : 2 * place + 2]
        _kernels.history_pair(step, old_gradient, gradient, pair, self._threads)
        dots = self._dots(gradient)
        # The new y is the difference of two gradients, so its inner products need no pass of their own.
        with_new_y = dots[: len(old_dots)] - old_dots
        n_old = len(old_dots) // 2
        self._s_y[:n_old, place] = with_new_y[0::2]
        self._y_y[:n_old, place] = self._y_y[place, :n_old] = with_new_y[1::2]
        self._s_y[place, place], self._y_y[place, place] = s_y, y_y
        return dots


def _line_search(
    function: Function, x: Array, value: float, slope: float, step: Array, noise: float
) -> tuple[Array, float, Array] | None:
    """Shorten `step` in place until it descends. Return the new point, value and gradient, or None."""
    for _ in range(12 if slope < 0 else 0):
        trial = x + step
        new_value, gradient = function(trial)
        rise = new_value - value
        # The first test is Armijo's. Near the optimum values differ only by rounding, but slopes still tell.
        if rise <= 1e-4 * slope or (rise <= noise * abs(value) and gradient @ step <= -0.8 * slope):
            return trial, new_value, gradient
        # Aim for the lowest point of the parabola through both values and the first slope.
        shrink = float(np.clip(-slope / (2 * (rise - slope)), 0.1, 0.6)) if np.isfinite(rise) else 0.1
        step *= shrink
        slope *= shrink
    return None
