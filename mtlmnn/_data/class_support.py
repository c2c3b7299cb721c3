"""Which classes a task can have, beyond those of its rows.

The model is that each class has one task as its home, and that any other task has it with one probability,
the *sharing*. That is 1 if all tasks have the same classes, and 0 if each has its own.
"""

from functools import cached_property

import numpy as np
import scipy  # it loads submodules on first use, so `mtlmnn --help` does not wait for them

from .._utils.arrays import Array
from .labels import Labels, RowsByTask

# A task's count of a class is negative binomial with this shape, since a class's share varies between tasks.
# However alike the tasks seem, one that should have shown a class many times over may lack it, so the
# sharing stays under the second number. Both were chosen by judgement.
_SHAPE, _MAX_SHARING = 10, 0.99
# Less support than this rules a class out, so that tasks with unlike classes keep wholly apart.
_NEGLIGIBLE = 0.01


class ClassSupport:
    """The probability that a task has a class at all, by which the class's probability is multiplied."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels

    def of_queries(self, groups: RowsByTask, borrows: bool, pooled: bool) -> Array:
        """Return it for each query's task, of shape (n_queries, n_classes)."""
        by_task = [self.of_task(task, borrows, pooled) for task, _ in groups]
        support = np.empty((sum(len(rows) for _, rows in groups), len(by_task[0])))
        for (_, rows), values in zip(groups, by_task, strict=True):
            support[rows] = values
        return support

    def of_task(self, task: int | None, borrows: bool = True, pooled: bool = False) -> Array:
        """Return it for one task, of shape (n_classes,).

        A rule that `borrows` other tasks' rows can answer a class that the task's own rows have missed. With
        `pooled` rows, every task has every class.
        """
        labels = self._labels
        n_classes = len(labels.classes[labels.column(task)])
        counts = np.zeros(1) if task is None else np.bincount(labels.codes_of(task), minlength=n_classes)
        if counts.any() and not borrows:
            return np.minimum(counts, 1.0)
        if pooled or not counts.any() or np.count_nonzero(self.class_sizes) <= 2:
            return np.minimum(self.class_sizes, 1.0)
        support = np.where(counts > 0, 1, _posterior(*self._odds_and_shares, counts.sum()))
        return support * (support >= _NEGLIGIBLE)

    @cached_property
    def class_sizes(self) -> Array:
        """The number of rows of each class of a 1-D y."""
        return np.bincount(self._labels.codes, minlength=len(self._labels.classes[0]))

    @cached_property
    def _odds_and_shares(self) -> tuple[Array, Array]:
        """For each class, the odds that a further task has it, and its share of the rows if so."""
        labels, class_sizes, n_tasks = self._labels, self.class_sizes, np.count_nonzero(self._labels.sizes)
        tasks, codes = np.divmod(np.unique(labels.strata), 1 << 32)
        n_with_class = np.bincount(codes, minlength=len(class_sizes))
        overall = _estimate_sharing(labels.sizes, class_sizes, len(codes))
        # Some classes may be far more widespread than the others.
        sharing = np.maximum(overall, (n_with_class - 1) / n_tasks).clip(max=_MAX_SHARING)
        odds = (class_sizes > 0) * sharing / (1 - sharing)
        # The share is taken among the tasks that show the class, and those of the others that may have it.
        n_beside = np.bincount(codes, labels.sizes[tasks], len(class_sizes))
        n_elsewhere, support = len(labels.rows) - n_beside, np.zeros(len(odds))
        for _ in range(3):
            shares = class_sizes / (n_beside + support * n_elsewhere + 1)
            support = _posterior(odds, shares, n_elsewhere / np.maximum(n_tasks - n_with_class, 1))
        return odds, shares


def _posterior(prior_odds: Array, shares: Array, n_rows: Array) -> Array:
    """Return by Bayes' rule the probability that a task has a class, if all its rows have missed it."""
    odds = prior_odds * (1 - n_rows * np.log1p(-shares) / _SHAPE) ** -_SHAPE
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
