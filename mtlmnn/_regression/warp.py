"""The monotone map from targets to the scale on which the Gaussian process works, and back."""

from dataclasses import dataclass, replace

import numpy as np

from .._utils.arrays import Array

# From a straight line to nearly the logarithm. Chosen by judgement, as are the numbers of knots and of bins.
_STRENGTHS, _N_KNOTS, _N_BINS = (1e-9, 0.3, 1, 3, 10, 30), 65, 100
# The curve goes on past the long tail for this share of its height. Tuned on the data of `bench.amounts`.
_OVERHANG = 0.1
# The outermost knots lie so many times the targets' range away.
_REACH = 1e6


@dataclass(frozen=True)
class Warp:
    """A piecewise linear map, by its ascending knots, each of shape (n_knots,).

    Beyond the curve it has its mean slope, so that no prediction goes on growing exponentially.
    """

    targets: Array
    warped: Array
    means: Array  # the mean target, given a prediction of `warped`

    @classmethod
    def candidates(cls, y: Array) -> list["Warp"]:
        """Return warps that draw in the longer tail of y ever more. Each standardises y."""
        low, span = y.min(), np.ptp(y)
        if not span:
            knots = np.array([-_REACH, 0, _REACH])
            return [cls(targets := low + (abs(low) or 1) * knots, knots, targets)]
        shares, steps = (y - low) / span, np.linspace(0, 1 + _OVERHANG, _N_KNOTS)
        is_mirrored = np.mean((shares - shares.mean()) ** 3) < 0
        warps, typical = [], np.mean(1 - shares if is_mirrored else shares)
        for strength in _STRENGTHS:
            curve = np.expm1(steps * np.log1p(strength / typical)) / (strength / typical)
            table = np.c_[[-_REACH, -_REACH], [curve, steps], [_REACH, _REACH]]
            knots, heights = 1 - table[:, ::-1] if is_mirrored else table
            targets, warped = low + span * knots, np.interp(shares, knots, heights)
            warps.append(cls(targets, (heights - warped.mean()) / warped.std(), targets))
        return warps

    def apply(self, y: Array) -> Array:
        """Return the warped targets."""
        return np.interp(y, self.targets, self.warped)

    def smeared(self, residuals: Array, weights: Array) -> "Warp":
        """Return the warp whose `mean` allows for such errors on the warped scale, by Duan's smearing."""
        order = np.argsort(residuals)
        bins = np.arange(len(order)) * min(_N_BINS, len(order)) // len(order)
        totals = np.bincount(bins, weights[order])
        errors = np.bincount(bins, (weights * residuals)[order]) / totals
        targets = np.interp(self.warped[:, None] + errors, self.warped, self.targets)
        means = self.targets + (targets - self.targets[:, None]) @ totals / totals.sum()
        # Errors that reach past the short tail would make some means of positive targets negative.
        means[1:-1] = means[1:-1].clip(self.targets[1], self.targets[-2])
        return replace(self, means=means)

    def mean(self, predicted: Array) -> Array:
        """Return the mean targets for predictions on the warped scale."""
        return np.interp(predicted, self.warped, self.means)

    def deviation(self, predicted: Array, variances: Array) -> Array:
        """Return the targets' standard deviations for such predictions and their variances."""
        ends = predicted + np.sqrt(variances) * [[1], [-1]]
        return np.subtract(*np.interp(ends, self.warped, self.targets)) / 2
