"""What the kernel rules share: multi-task kernel ridge regression on one-hot labels.

With b for `borrow`, the kernel between two rows is

    b k(under the shared metric) + [same task] ((1 - b) k(under the task's metric) + INTERCEPT).

A subclass of `KernelRule` supplies k. `kernel_ridge.py` fits it, and this file answers from the result.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .._data.labels import RowsByTask
from .._metric.index import NeighborIndex, Queries
from .._utils.arrays import Array
from . import kernel_ridge
from .base import Hyperparameter, Rule, StateOf
from .calibration import Calibrator
from .kernel_ridge import Fitter, KernelRidge, LabelledRows, MultiTaskKernel

RIDGE = Hyperparameter(1e-8, 1e8, (0.0003, 0.003, 0.03, 0.2, 1.0, 4.0, 16.0), start=0.2)
BORROW = Hyperparameter(0, 1, (0.0, 0.5, 0.9, 1.0), start=0.9)


@dataclass(frozen=True, kw_only=True)
class KernelRule(Rule):
    """A class's score is a weighted sum of the query's kernel values with the reference rows."""

    state_type = KernelRidge
    # Names what `pairwise` computes. Rules with the same name share those values during a search.
    pairwise_name: ClassVar[str]

    calibration: Calibrator | None = Calibrator()
    ridge: float = 0.1
    borrow: float = 0.0

    @staticmethod
    def pairwise(z: Any, reference: Any, threads: int) -> Array:
        """Return what the kernel is a function of, of shape (len(z), n_rows), between mapped queries and the
        rows of a `TaskIndex`. It must not depend on the rule's parameters."""
        raise NotImplementedError

    def rate(self, median_sq_distance: float) -> float:
        """Return the factor for the `pairwise` values that suits rows at this typical squared distance."""
        return 1 / median_sq_distance

    @property
    def height(self) -> float:
        """A factor that makes the kernel fall by 1 over the median distance, so one ridge suits all."""
        raise NotImplementedError

    def kernel(self, pairwise: Array, rate: float, height: float, threads: int) -> Array:
        """Return `height` times the kernel, as a new array of the shape of `pairwise`."""
        raise NotImplementedError

    def fit(self, index: NeighborIndex, threads: int, earlier: Any = None) -> KernelRidge:
        return Fitter(self, index, threads).fit(earlier)

    def _for_task(self, index: NeighborIndex, task: int | None) -> "KernelRule":
        """A task without rows has nothing but the others' rows, even if those keep to their own."""
        return self if self.borrow or index.reference.has_rows(task) else replace(self, borrow=1.0)

    def scores(self, queries: Queries, state_of: StateOf) -> Array:
        by_rule: dict[KernelRule, RowsByTask] = {self: queries.groups}
        if not self.borrow:
            by_rule = {}
            for task, rows in queries.groups:
                by_rule.setdefault(self._for_task(queries.index, task), []).append((task, rows))
        scores = np.zeros((len(queries.X), queries.n_classes))
        for rule, groups in by_rule.items():
            fitted = state_of(rule)
            if fitted.shared:
                asking = np.concatenate([rows for _, rows in groups])
                fitted.shared.add_scores(scores, rule, queries, None, asking)
            for task, rows in groups:
                if coefs := fitted.tasks.get(queries.index.labels.key_at(task)):
                    coefs.add_scores(scores, rule, queries, task, rows)
        return scores

    def row_shares(self, queries: Queries, state_of: StateOf) -> tuple[Array, Array]:
        """Ridge regression is linear in the labels, so each has a share.

        A machine that was too large to solve exactly is solved again on the rows around each query.
        """
        index, threads, ((task, everyone),) = queries.index, queries.threads, queries.groups
        rule = self._for_task(index, task)
        fitted, owner = state_of(rule), index.owner(task, pooled=rule.borrow > 0)
        rows, term_shares = LabelledRows.of(index.reference.distinct), (rule.borrow, 1 - rule.borrow)
        rows = rows if owner is None else rows[rows.tasks == owner]
        if len(rows) <= kernel_ridge.MAX_EXACT_ROWS:
            kernel = MultiTaskKernel(Fitter(rule, index, threads), rows, term_shares, fitted)
            system = index.cached((rule.key, owner), None, kernel.system, queries.call, uses_all_tasks=True)
            shares = kernel.row_shares(system, queries, everyone)
            return np.broadcast_to(rows.numbers, shares.shape), shares
        # These are the task's 128 nearest rows, and the 256 nearest of all that it may use.
        searches = [(128, False), (256, rule.borrow > 0)]
        near = np.hstack(
            [queries.neighbors(task, everyone, *search, distinct=True).rows for search in searches]
        )
        order = np.argsort(rows.numbers)
        numbers, shares = np.zeros(near.shape, np.intp), np.zeros(near.shape)
        for query, places in enumerate(order[np.searchsorted(rows.numbers, near, sorter=order)]):
            local = rows[np.unique(places)]
            kernel = MultiTaskKernel(Fitter(rule, index, threads, False), local, term_shares, fitted)
            numbers[query, : len(local)] = local.numbers
            shares[query, : len(local)] = kernel.row_shares(kernel.system(), queries, everyone[[query]])
        return numbers, shares
