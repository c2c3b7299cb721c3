"""The covariance between two rows' warped targets, and the marginal likelihood that follows from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from .. import _kernels
from .._rules.kernel_system import KernelSystem
from .._utils.arrays import Array

# A limit of arithmetic: a row's noise is at least this share of its prior variance.
_JITTER = 1e-9


@dataclass(frozen=True)
class Points:
    """Mapped rows `z`, of shape (n_rows, width), and numbers for their tasks and groups. NaN is none."""

    z: Array
    tasks: Array | float = np.nan
    groups: Array | float = np.nan

    @cached_property
    def table(self) -> Array:
        """The rows' squared norms, tasks and groups, in shape (3, n_rows)."""
        return np.array(np.broadcast_arrays(np.einsum("ij,ij->i", self.z, self.z), self.tasks, self.groups))


class Kernel(NamedTuple):
    """The variances and rates of the covariance. For mapped rows z and z' at the distance d, that is

        1 + (curve + task_curve [same task]) (1 + r) exp(-r)    where r**2 = rate d**2
          + (slopes + task_slopes [same task]) z'z
          + task_intercept [same task] + group [same group] + near exp(-near_rate d**2) + noise [same row].

    The curve is Matérn's of order 3/2, and the tasks' terms are a mixed model's random effects. The `near`
    term explains what repeated measures have in common, for which the curve would otherwise turn rough. The
    defaults are the centre of the prior, for standardised targets, and were chosen by judgement.
    """

    curve: float = 0.5
    task_curve: float = 0.1
    slopes: float = 0.3
    task_slopes: float = 0.05
    task_intercept: float = 0.05
    group: float = 0.05
    near: float = 0.02
    rate: float = 1.5
    near_rate: float = 100.0
    noise: float = 0.2

    def between(self, left: Points, right: Points, threads: int) -> Array:
        """Return the covariances without the noise, of shape (n_left, n_right)."""
        squares = _kernels.squared_distances(left.z, right.z, threads)
        return _kernels.covariance(self[:-1], squares, left.table, right.table, threads, squares)

    def prior_variances(self, points: Points) -> Array:
        """Return each row's variance without the noise and its group's term, even if it has no task."""
        constant = 1 + self.curve + self.task_curve + self.task_intercept + self.near
        return constant + (self.slopes + self.task_slopes) * points.table[0]

    def noises(self, points: Points, noise_factors: Array | float) -> Array:
        """Return each row's variance of noise."""
        return self.noise * noise_factors + _JITTER * self.prior_variances(points)

    def system(
        self, points: Points, noise_factors: Array | float, threads: int, covariance: Array | None = None
    ) -> KernelSystem:
        """Return the rows' `covariance` plus their noise, factorised. None stands for the kernel's own."""
        covariance = self.between(points, points, threads) if covariance is None else covariance
        return KernelSystem(covariance, [], self.noises(points, noise_factors), threads)

    def loss(
        self, points: Points, y: Array, noise_factors: Array, subjects: Array | None, workspace: Array
    ) -> tuple[float, Array, Array]:
        """Return the negative log marginal likelihood of y or, given `subjects`, the `_held_out_loss`.

        Also return its gradients by the logarithms of the fields, and by `points.z`. The `workspace` has the
        shape (2, n_rows, n_rows). Fresh memory for each step would cost as much time as the arithmetic.
        """
        squares, table = _kernels.squared_distances(points.z, points.z, 1, workspace[0]), points.table
        covariance = _kernels.covariance(self[:-1], squares, table, table, 1, workspace[1])
        system = self.system(points, noise_factors, 1, covariance)
        solution = system.solve(y)
        # `doubled` is twice the loss's derivative by each covariance.
        if subjects is None:
            loss = (y @ solution + system.log_determinant) / 2
            doubled = blas.dger(-1, solution, solution, a=system.invert_in_place().T, overwrite_a=1).T
        else:
            loss, doubled = _held_out_loss(system.invert_in_place(), solution, subjects)
        by_noise = doubled.diagonal() @ noise_factors
        doubled.flat[:: len(y) + 1] *= 1 + _JITTER
        by_fields = [*_kernels.covariance_gradient(self[:-1], squares, table, doubled, 1), by_noise]
        return loss, np.multiply(by_fields, self) / 2, doubled @ points.z / 2


def _held_out_loss(inverse: Array, solution: Array, subjects: Array) -> tuple[float, Array]:
    """Return the negative log density of each target given the other subjects', and twice its derivatives.

    The marginal likelihood also rewards explaining how a subject's rows differ. If their target is the same
    and their columns are noisy, it concludes that no column matters. `KernelSystem.held_out` has the formula.
    """
    loss, by_solution, product = 0.0, np.empty((len(solution), 1)), np.empty(inverse.shape)
    _, subject_of, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
    order = np.argsort(subject_of, kind="stable")
    for size in np.unique(sizes):
        rows = order[sizes[subject_of[order]] == size].reshape(-1, size)  # a line for each subject
        blocks = np.linalg.inv(inverse[rows[:, :, None], rows[:, None]])
        residuals, variances = blocks @ solution[rows, None], np.einsum("sii->si", blocks)[..., None]
        # A subject counts as the root of its number of rows, between one piece of evidence and many.
        weight = size**-0.5
        loss += weight * np.sum(residuals**2 / variances + np.log(variances)) / 2
        by_solution[rows] = blocks @ (weight * residuals / variances)
        by_variances = weight * (1 - residuals**2 / variances) / variances
        cross = by_solution[rows] @ residuals.swapaxes(1, 2)
        product[rows] = (cross + cross.swapaxes(1, 2) + blocks @ (by_variances * blocks)) @ inverse[rows]
    cross = inverse @ by_solution * solution
    return loss, inverse @ product - cross - cross.T
