"""The interface of a decision rule. CONTRIBUTING.md shows how to add one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._metric.index import NeighborIndex, Queries
from .._utils.arrays import Array
from .borrowing import is_short_of_rows
from .calibration import Calibrator

# Gives what `Rule.fit` has learned for a rule, and fits it first if need be.
StateOf = Callable[["Rule"], Any]


class Hyperparameter(NamedTuple):
    """The limits of one of a rule's parameters, and what the search for settings does with it."""

    low: float
    high: float
    grid: Sequence[float] = ()  # the values to try, ascending
    start: float | None = None  # the one to try first, if not the default
    is_integer: bool = False


class ScalingParams(NamedTuple):
    """How to make a diagonal metric, which only transforms and weighs the columns."""

    scale: str | None
    diagonal: int  # rounds of learning the weights


class RuleKey(NamedTuple):
    """All that decides what a rule learns, beside the rows and the model's metric."""

    decision: str
    scaling: ScalingParams | None
    params: tuple[tuple[str, Any], ...]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A way to score the classes of a query, with its settings.

    A subclass has a field with a default for each of its `hyperparameters`, and implements `scores` and
    `row_shares`. If it learns anything, it also has `fit` and a `state_type`. The fields here are those that
    every rule has.
    """

    name: ClassVar[str]
    hyperparameters: ClassVar[dict[str, Hyperparameter]] = {}  # in the order in which they are tuned
    # Rules of one family measure the same things, and so share that work under one metric.
    family: ClassVar[str | None] = None
    # The class of what `fit` returns. It has `to_state`, `from_state`, `is_valid`, `recoded` and `nbytes`.
    state_type: ClassVar[Any] = None

    n_neighbors: int  # the model's
    push_weight: float  # the model's
    pooled: bool = False  # whether equal labels mean the same class in all tasks
    adapts: bool = False  # whether a task that is short of rows, or has none, gets all tasks' rows
    scaling: ScalingParams | None = None  # the metric that it measures by; None is the model's
    calibration: Calibrator | None = None  # None if the scores are taken as the probabilities
    weight: float = 1.0  # in a blend

    @property
    def params(self) -> dict[str, Any]:
        """The values of its hyperparameters, by name."""
        return {name: getattr(self, name) for name in self.hyperparameters}

    @property
    def key(self) -> RuleKey:
        """The name under which its state is stored."""
        return RuleKey(self.name, self.scaling, tuple(sorted(self.params.items())))

    @property
    def borrowing(self) -> float:
        """What other tasks' rows count for, from 0 to 1."""
        return getattr(self, "borrow", float(self.pooled))

    @property
    def may_borrow(self) -> bool:
        """Whether a task that has rows may be answered from other tasks' rows too."""
        return self.borrowing > 0 or self.adapts

    def is_answered_as_new(self, queries: Queries, task: int | None) -> bool:
        """Return whether the task is answered from the pool of all tasks' rows, as one is that has none."""
        if self.adapts and not self.borrowing:
            return is_short_of_rows(queries.index, task, queries.threads)
        return not queries.index.reference.has_rows(task)

    def for_new_tasks(self) -> "Rule":
        """Return the rule that answers for a task that has no rows."""
        return self

    def variants(self) -> list["Rule"]:
        """Return all the rules that may answer in this one's place."""
        return [self, self.for_new_tasks()]

    def searching(self, queries: Queries, task: int | None) -> tuple[Queries, bool]:
        """Return the queries under the metric that the task searches by, and whether it searches the pool."""
        return queries, self.pooled

    def search_values(self) -> dict[str, Sequence[Any]]:
        """Return the values that the search may try for each field, in the order of tuning."""
        return {name: spec.grid for name, spec in self.hyperparameters.items()}

    def values_per_query(self, index: NeighborIndex) -> int:
        """Return how many temporary numbers `scores` needs for a query, if it makes no batches itself."""
        return 1

    def fit(self, index: NeighborIndex, threads: int, earlier: Any = None) -> Any:
        """Return a `state_type` for the index's reference rows.

        `earlier` is a stored state, which may lack tasks that have been added since. Its tasks keep their
        answers.
        """
        raise NotImplementedError

    def scores(self, queries: Queries, state_of: StateOf) -> Array:
        """Return an estimate of each class's probability, of shape (n_queries, n_classes).

        Under a rule that is calibrated by default, they may stray below 0 or above 1.
        """
        raise NotImplementedError

    @classmethod
    def joint_scores(cls, rules: tuple[Any, ...], queries: Queries, state_of: StateOf) -> Array:
        """Return the `scores` of rules of one `family`, of shape (n_rules, n_queries, n_classes)."""
        return np.array([rule.scores(queries, state_of) for rule in rules])

    def best_classes(self, queries: Queries, state_of: StateOf) -> Array:
        """Return the code of each query's highest score, of shape (n_queries,), perhaps by a shortcut."""
        return self.scores(queries, state_of).argmax(axis=1)

    def row_shares(self, queries: Queries, state_of: StateOf) -> tuple[Array, Array]:
        """Say what each training row's label counts for in the scores of queries that are all of one task.

        Returns
        -------
        rows, shares : arrays of shape (n_queries, n_listed)
            Numbers of reference rows, and their shares, which add up to 1 for each query.
        """
        raise NotImplementedError


def sum_by_class(codes: Array, values: Array, n_classes: int) -> Array:
    """Return each row's sum of `values` for each of its `codes`, of shape (n_rows, n_classes)."""
    cells = codes + n_classes * np.arange(len(codes))[:, None]
    return np.bincount(cells.ravel(), values.ravel(), len(codes) * n_classes).reshape(len(codes), n_classes)
