"""L-BFGS whose memory outlives a change of the function, with its long passes in the kernels."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import dtrsv

from .. import _kernels
from .._utils.arrays import Array

MEMORY = 8
_MAX_TRIALS = 12
# A factor that reaches zero has no gradient to recover by, so a run ends once x has shrunk to this share.
_MOST_SHRINKING = 0.05

Function = Callable[[Array], tuple[float, Array]]


class Lbfgs:
    """Steps s and gradient changes y are stored in float32. With their inner products at hand, a direction
    takes one pass to multiply them by the gradient and one to combine them."""

    def __init__(self, size: int, threads: int) -> None:
        self._history = np.zeros((2 * MEMORY, size), np.float32)  # s and y by turns
        self._threads = threads
        self.forget()

    def forget(self) -> None:
        self._order: list[int] = []  # places in the history, oldest first
        self._s_y, self._y_y = np.zeros((2, MEMORY, MEMORY))

    def _dots(self, gradient: Array) -> Array:
        return _kernels.history_dots(self._history[: 2 * len(self._order)], gradient, self._threads)

    def _direction(self, x: Array, gradient: Array, dots: Array) -> Array:
        if not self._order:
            # The variables are scaled to a curvature of a few units; a tenth of x is a safe first step.
            return gradient * -min(0.25, 0.1 * np.linalg.norm(x) / np.linalg.norm(gradient))
        # The compact form of Byrd, Nocedal and Schnabel.
        order = np.array(self._order)
        s_y, y_y = self._s_y[order][:, order], self._y_y[order][:, order]
        scale = s_y[-1, -1] / y_y[-1, -1]
        first = dtrsv(s_y, dots[2 * order])
        second = dtrsv(s_y, s_y.diagonal() * first + scale * (y_y @ first - dots[2 * order + 1]), trans=1)
        weights = np.empty(2 * len(order) + 1)
        weights[2 * order], weights[2 * order + 1], weights[-1] = -second, scale * first, -scale
        return _kernels.history_combine(self._history[: 2 * len(order)], weights, gradient, self._threads)

    def _remember(self, step: Array, old_gradient: Array, gradient: Array, old_dots: Array) -> Array:
        """Returns the history's products with the new gradient."""
        s_s, s_y, y_y = _kernels.history_pair(step, old_gradient, gradient, None, self._threads)
        fits_float32 = min(s_s, y_y) > 1e-60 and max(s_s, y_y) < 1e60
        if not (fits_float32 and s_y > 1e-10 * np.sqrt(y_y * s_s)):
            return self._dots(gradient)
        place = self._order.pop(0) if len(self._order) == MEMORY else len(self._order)
        self._order.append(place)
        pair = self._history[2 * place : 2 * place + 2]
        _kernels.history_pair(step, old_gradient, gradient, pair, self._threads)
        dots = self._dots(gradient)
        with_change = dots[: len(old_dots)] - old_dots
        known = len(old_dots) // 2
        self._s_y[:known, place] = with_change[0::2]
        self._y_y[:known, place] = self._y_y[place, :known] = with_change[1::2]
        self._s_y[place, place], self._y_y[place, place] = s_y, y_y
        return dots

    def minimise(self, function: Function, x: Array, steps: int, noise: float) -> tuple[Array, bool]:
        """Takes up to `steps` steps, trusting values to a relative `noise`. Also says if all went well."""
        value, gradient = function(x)
        dots = self._dots(gradient)
        least_square = _MOST_SHRINKING**2 * (x @ x)
        for _ in range(steps):
            if not gradient.any():
                return x, False
            step = self._direction(x, gradient, dots)
            collapsing = x @ x + 2 * (x @ step) + step @ step < least_square
            if collapsing:
                step *= 1 - _MOST_SHRINKING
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


def _line_search(
    function: Function, x: Array, value: float, slope: float, step: Array, noise: float
) -> tuple[Array, float, Array] | None:
    """Shortens `step` in place until it descends."""
    for _ in range(_MAX_TRIALS if slope < 0 else 0):
        trial = x + step
        new_value, gradient = function(trial)
        rise = new_value - value
        # Near the optimum values differ only by rounding, but slopes still tell.
        if rise <= 1e-4 * slope or (rise <= noise * abs(value) and gradient @ step <= -0.8 * slope):
            return trial, new_value, gradient
        shrink = float(np.clip(-slope / (2 * (rise - slope)), 0.1, 0.6)) if np.isfinite(rise) else 0.1
        step *= shrink
        slope *= shrink
    return None
