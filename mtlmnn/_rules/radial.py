"""`decision="gaussian"`, `"laplace"` and `"manhattan"`: kernel ridge regression with a decaying kernel.

Below, r is the distance divided by `bandwidth` times the median distance between reference rows.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from .. import _kernels
from .._metric.index import TaskIndex, median_distance
from .._metric.maps import manhattan_distances, sq_distances
from .._utils.arrays import Array
from .base import Hyperparameter
from .kernel_ridge import BORROW, RIDGE, KernelRule


@dataclass(frozen=True, kw_only=True)
class Gaussian(KernelRule):
    """The kernel is exp(-r**2)."""

    name = "gaussian"
    hyperparameters: ClassVar = {
        "ridge": RIDGE._replace(retuned=True),
        "bandwidth": Hyperparameter(1e-3, 100, (0.125, 0.25, 0.5, 1.0, 2.0, 4.0), retuned=True),
        "borrow": BORROW,
    }
    judges: ClassVar[tuple[str, ...]] = ("lmnn",)
    pairwise_name = "squared distances"
    power: ClassVar[int] = 2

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

    def kernel(self, pairwise: Array, rate: float, height: float, threads: int) -> Array:
        return _kernels.decay(pairwise, self.power == 1, rate, height, threads)


class Laplace(Gaussian):
    """The kernel is exp(-r). Its peak at each row lets it follow sharp boundaries, much as a forest does."""

    name = "laplace"
    hyperparameters: ClassVar = {
        "ridge": RIDGE._replace(retuned=True),
        "bandwidth": Hyperparameter(1e-3, 100, (0.1, 0.3, 1.0, 4.0)),
        "borrow": BORROW._replace(retuned=True),
    }
    judges: ClassVar[tuple[str, ...]] = ("diagonal",)
    power = 1


class Manhattan(Laplace):
    """The kernel is exp(-r), for the sum of the mapped columns' absolute differences.

    It is a product over the columns. On ranks it is thus the limit of a forest of random cuts, and suits
    tables in which each column has an effect of its own.
    """

    name = "manhattan"
    judges = ()
    best_scale = "rank"
    pairwise_name = "Manhattan distances"

    @staticmethod
    def pairwise(z: Any, reference: TaskIndex, threads: int) -> Array:
        return manhattan_distances(z, reference.z, threads)

    def rate(self, reference: TaskIndex) -> float:
        return 1 / (median_distance(reference.z, manhattan_distances, 1) * self.bandwidth)

    def kernel(self, pairwise: Array, rate: float, height: float, threads: int) -> Array:
        return _kernels.decay(pairwise, False, rate, height, threads)
