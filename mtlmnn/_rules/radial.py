"""`decision="gaussian"`, `"laplace"` and `"manhattan"`: kernel ridge regression with a decaying kernel.

Below, r is the distance divided by `bandwidth` times the median distance between reference rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .. import _kernels
from .._metric.index import Queries, TaskIndex, median_distance
from .._metric.maps import manhattan_distances, sq_distances
from .._utils.arrays import Array
from .base import Hyperparameter
from .kernel_ridge import BORROW, RIDGE, KernelRule
from .kernel_system import MIN_FLOAT32_ROWS
from .terms import Job

# A large machine answers in float32 if rounding changes its scores by less than about this. Chosen by
# judgement, as far below what a calibrated probability can resolve.
_MAX_FLOAT32_ERROR = 1e-4


@dataclass(frozen=True, kw_only=True)
class Gaussian(KernelRule):
    """The kernel is exp(-r**2)."""

    name = "gaussian"
    hyperparameters: ClassVar = {
        "ridge": RIDGE,
        "bandwidth": Hyperparameter(1e-3, 100, (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)),
        "borrow": BORROW,
    }
    family = "squared distances"
    power: ClassVar[int] = 2
    takes_root: ClassVar[bool] = False  # of what `pairwise` gives
    is_manhattan: ClassVar[bool] = False

    bandwidth: float = 1.0

    @staticmethod
    def pairwise(z: Any, reference: TaskIndex, threads: int) -> Array:
        return sq_distances(z, reference.z, threads)

    def rate(self, reference: TaskIndex) -> float:
        return 1 / (reference.median_sq_distance * self.bandwidth**2)

    @property
    def height(self) -> float:
        return -1 / math.expm1(-(self.bandwidth**-self.power))

    def for_added_task(self, n_rows: int, missed: float) -> KernelRule:
        """A narrow kernel keeps each row's correction near that row."""
        return KernelRule.for_added_task(replace(self, bandwidth=min(self.bandwidth, 0.5)), n_rows, missed)

    def kernel(
        self, pairwise: Array, rate: float, height: float, threads: int, in_place: bool = False
    ) -> Array:
        return _kernels.decay(
            pairwise, self.takes_root, rate, height, threads, pairwise if in_place else None
        )

    def precision(self, reference: TaskIndex, rate: float, solution: Array) -> Any:
        if len(solution) < MIN_FLOAT32_ROWS or not isinstance(reference.z, np.ndarray):
            return np.float64
        # Rounding moves a row by a share of its distance from the centre, and the rows' errors are unrelated.
        extent = float(np.abs(reference.z).max())
        in_bandwidths = extent * rate ** (1 if self.is_manhattan else 0.5)
        error = 2**-24 * (1 + in_bandwidths) * self.height * np.linalg.norm(solution, axis=0).max()
        return np.float32 if error < _MAX_FLOAT32_ERROR and 1e-10 < extent < 1e10 else np.float64

    @classmethod
    def add_terms(
        cls, rules: Sequence[Any], queries: Queries, scores: Array, reference: TaskIndex, jobs: list[Job]
    ) -> None:
        if not isinstance(reference.z, np.ndarray):
            return super().add_terms(rules, queries, scores, reference, jobs)
        z = reference.map(queries.X, np.concatenate([asking for asking, _ in jobs]), queries.threads)
        panels = reference.panels(jobs[0][1][0].coefs.coefficients.dtype)
        roots = [rule.takes_root for rule in rules]
        _kernels.add_terms(scores, _kernels.Rows(z), panels, cls.is_manhattan, roots, jobs, queries.threads)


class Laplace(Gaussian):
    """The kernel is exp(-r). Its peak at each row lets it follow sharp boundaries, much as a forest does."""

    name = "laplace"
    hyperparameters: ClassVar = {
        "ridge": RIDGE._replace(grid=RIDGE.grid[2:]),  # the peak acts as a small ridge already
        "bandwidth": Hyperparameter(1e-3, 100, (0.1, 0.3, 1.0, 4.0)),
        "borrow": BORROW,
    }
    power, takes_root = 1, True


class Manhattan(Laplace):
    """The kernel is exp(-r), for the sum of the mapped columns' absolute differences.

    It is a product over the columns. On ranks it is thus the limit of a forest of random cuts, and suits
    tables in which each column has an effect of its own.
    """

    name = "manhattan"
    family = "Manhattan distances"
    takes_root, is_manhattan = False, True

    @staticmethod
    def pairwise(z: Any, reference: TaskIndex, threads: int) -> Array:
        return manhattan_distances(z, reference.z, threads)

    def rate(self, reference: TaskIndex) -> float:
        return 1 / (median_distance(reference.z, manhattan_distances, 1) * self.bandwidth)
