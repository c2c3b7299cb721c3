"""The scores of several kernel machines at once, so that they share their distances to the queries."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .._metric.index import Queries, TaskIndex
from .._utils.arrays import Array
from .machine import DualCoefs, KernelRidge


class Term(NamedTuple):
    """A machine's `coefs`, whose rows are those of a `TaskIndex` from the position `first` on."""

    machine: int
    first: int
    coefs: DualCoefs


# Numbers of queries, and the terms that they get.
Job = tuple[Array, tuple[Term, ...]]


class Plan(NamedTuple):
    """What answers one task: constant scores, and terms that are grouped by the rows that they measure to."""

    offsets: Array  # of shape (n_machines, 1, n_classes)
    # By the task whose metric they use, or None, and the `rows_key` of their rows.
    passes: dict[tuple[int | None, Hashable], tuple[Array, tuple[Term, ...]]]

    @property
    def nbytes(self) -> int:
        """Its size in the cache."""
        return self.offsets.nbytes

    @classmethod
    def of(
        cls, machines: Sequence[KernelRidge], queries: Queries, task: int | None, may_join: bool
    ) -> "Plan":
        """Return a task's plan. With `may_join`, its terms may use distances to the shared terms' rows."""
        metric, key = queries.index.metric, queries.index.labels.key_at(task)
        plan = cls(np.zeros((len(machines), 1, queries.n_classes)), {})

        def add(term: Term, owner: int | None, measured: DualCoefs) -> None:
            plan.offsets[term.machine, 0, term.coefs.classes] += term.coefs.offsets
            if len(term.coefs.rows):
                rows, terms = plan.passes.get((owner, measured.rows_key), (measured.rows, ()))
                plan.passes[owner, measured.rows_key] = rows, (*terms, term)

        for number, machine in enumerate(machines):
            shared, own = machine.shared, machine.tasks.get(key)
            if shared:
                add(Term(number, 0, shared), None, shared)
            if own and shared and may_join and key in machine.starts and not metric.added_factors(key):
                add(Term(number, machine.starts[key], own), None, shared)
            elif own:
                add(Term(number, 0, own), task, own)
        return plan


def sum_terms(
    plans: Sequence[Plan], queries: Queries, add_terms: Callable[[Array, TaskIndex, list[Job]], None]
) -> Array:
    """Return scores of shape (n_machines, n_queries, n_classes), given a plan for each group of queries.

    `add_terms` adds jobs to the scores, all of whose terms are on the rows of one index.
    """
    scores = np.empty((len(plans[0].offsets), len(queries.X), queries.n_classes))
    passes: dict[tuple[int | None, Hashable], tuple[Array, dict[tuple[Term, ...], list[Array]]]] = {}
    for plan, (_, asking) in zip(plans, queries.groups, strict=True):
        scores[:, asking] = plan.offsets
        for key, (rows, terms) in plan.passes.items():
            passes.setdefault(key, (rows, {}))[1].setdefault(terms, []).append(asking)
    for (owner, _), (rows, jobs) in passes.items():
        reference = queries.index.of_rows(owner, rows, queries.threads, queries.call)
        add_terms(scores, reference, [(np.concatenate(parts), terms) for terms, parts in jobs.items()])
    return scores
