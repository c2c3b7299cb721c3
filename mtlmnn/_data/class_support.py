"""Which classes a task can have, beyond those of its rows.

The model is that each class has one task as its home, and that any other task has it with one probability,
the *sharing*. That is 1 if all tasks have the same classes, and 0 if each has its own.
"""

import numpy as np
import scipy  # it loads submodules on first use, so `mtlmnn --help` does not wait for them

from .._utils.arrays import Array
from .labels import Labels

# A task's count of a class is negative binomial with this shape, since a class's share varies between tasks.
# However alike the tasks seem, one that should have shown a class many times over may lack it, so the
# sharing stays under the second number. Both were chosen by judgement.
_SHAPE, _MAX_SHARING = 10, 0.99
# Less support than this rules a class out, so that tasks with unlike classes keep wholly apart.
_NEGLIGIBLE = 0.01


class ClassSupport:
    """The probability that a task has a class that its rows have missed, from independent labels."""

    def __init__(self, labels: Labels) -> None:
        self._task_sizes, n_tasks = labels.sizes, np.count_nonzero(labels.sizes)
        class_sizes = np.bincount(labels.codes, minlength=len(labels.classes[0]))
        tasks, codes = np.divmod(np.unique(labels.strata), 1 << 32)
        n_with_class = np.bincount(codes, minlength=len(class_sizes))
        overall = _estimate_sharing(labels.sizes, class_sizes, len(codes))
        # Some classes may be far more widespread than the others.
        sharing = np.maximum(overall, (n_with_class - 1) / n_tasks).clip(max=_MAX_SHARING)
        self._odds = (class_sizes > 0) * sharing / (1 - sharing)
        # A class's share is taken among the tasks that show it, and those of the others that may have it.
        n_beside = np.bincount(codes, labels.sizes[tasks], len(class_sizes))
        n_elsewhere, support = len(labels.rows) - n_beside, np.zeros(len(class_sizes))
        for _ in range(3):
            self._shares = class_sizes / (n_beside + support * n_elsewhere + 1)
            support = self._posterior(n_elsewhere / np.maximum(n_tasks - n_with_class, 1))

    def of_task(self, task: int | None) -> Array:
        """Return it for each class, of shape (n_classes,)."""
        support = self._posterior(self._task_sizes[task])
        return support * (support >= _NEGLIGIBLE)

    def _posterior(self, n_rows: Array) -> Array:
        """Bayes' rule: the odds that a task has the class, times the chance that so many rows all miss it."""
        odds = self._odds * (1 - n_rows * np.log1p(-self._shares) / _SHAPE) ** -_SHAPE
        return odds / (1 + odds)


def _estimate_sharing(task_sizes: Array, class_sizes: Array, n_cells: int) -> float:
    """Return the highest sharing under which as few as `n_cells` pairs of a task and a class might have rows.

    Small tasks show few classes even if they have them all, so the count is set against what their sizes
    would lead one to expect.
    """
    task_shares, n_tasks = np.unique(task_sizes[task_sizes > 0] / task_sizes.sum(), return_counts=True)
    sizes, n_classes = np.unique(class_sizes, return_counts=True)

    def excess(sharing: float) -> float:
        """Return by how much the expected count, less a standard deviation, passes the real one."""
        has_class = task_shares + sharing * (1 - task_shares)
        shows_class = has_class[:, None] * (1 - (1 - task_shares / has_class)[:, None] ** sizes)
        expected = n_tasks @ shows_class @ n_classes
        # The count varies less than independent pairs would, where it is near the number of classes or rows.
        variance = n_tasks @ (shows_class * (1 - shows_class)) @ n_classes
        variance = min(variance, expected - n_classes[sizes > 0].sum(), class_sizes.sum() - expected)
        return expected - np.sqrt(max(variance, 0)) - n_cells - 1e-6

    return 1.0 if excess(1) <= 0 else scipy.optimize.brentq(excess, 0, 1, xtol=1e-6)
