"""The rows and the columns behind a recipe's answers."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._data.labels import RowsByTask
from .._data.sparse_rows import as_dense
from .._model.blend.panel import LearnColumns, design_for, has_rows, member_scores
from .._model.blend.recipe import KERNELS, SOFT, Recipe
from .._model.fitted import FittedModel
from .._rules.vote import Vote
from .._utils.arrays import Array, fill_rows
from .._utils.blas import serial_blas
from .._utils.cache import Shelf
from .contrast import Contrast
from .machine_shares import MachineShares

_MOST_SLAB_ROWS, _SLAB_CELLS = 256, 1 << 19
# From here on, other tasks' rows are likely to be those that a query is nearest to.
_MUCH_BORROWING = 0.5
_ROUNDING = 1e-6


class Reasons(NamedTuple):
    """Each has a line for each query. Classes are codes, and -1 stands for no class, row or column."""

    classes: Array  # the winner and the runner-up
    probabilities: Array  # theirs
    exact: Array  # whether the shares of all rows add up to each rule's scores
    rows: Array  # as the user numbers them, the largest share first
    row_tasks: Array
    row_codes: Array
    shares: Array
    columns: Array  # the largest contribution first
    contributions: Array
    values: Array  # for each of those columns: the query's, then the means among the two classes' rows


class Explainer:
    """For tasks that are all of one `column` of y."""

    def __init__(
        self, model: FittedModel, column: int, recipe: Recipe, learn: LearnColumns, threads: int
    ) -> None:
        self._model, self._recipe, self._threads = model, recipe, threads
        self._machine = partial(model.panel.machine, threads=threads)
        self._rulers = [model.panel.ruler(member.columns, learn) for member in recipe.members]
        self._weights = np.array([member.weight for member in recipe.members])
        self._weights /= self._weights.sum()
        self._shelf = Shelf(model.panel.cache, "reasons")
        table, tasks = model.labels.as_table()
        self._codes, self._tasks = table[:, column], np.full(len(table), column) if tasks is None else tasks

    def reasons(
        self, X: Array, groups: RowsByTask, probabilities: Array, n_rows: int, n_columns: int
    ) -> Reasons:
        size, parts = min(_MOST_SLAB_ROWS, _SLAB_CELLS // X.shape[1] + 1), []
        with serial_blas():
            for task, rows in groups:
                own = task if has_rows(self._rulers[0].labels, task) else None
                for slab in (rows[begin : begin + size] for begin in range(0, len(rows), size)):
                    parts.append((slab, self._of_slab(X[slab], own, probabilities[slab], n_rows, n_columns)))
        fields = range(len(Reasons._fields))
        return Reasons(*(fill_rows(len(X), [(slab, own[at]) for slab, own in parts]) for at in fields))

    def _of_slab(self, X: Array, task: int | None, chances: Array, n_rows: int, n_columns: int) -> Reasons:
        classes = self._classes(X, task, chances)
        probabilities = np.where(classes < 0, np.nan, np.take_along_axis(chances, classes, axis=1))
        all_shares, exact = self._shares(X, task)
        rows, shares = _largest(all_shares, n_rows)
        voters = self._model.labels.as_given(rows), self._tasks[rows], self._codes[rows], shares
        return Reasons(classes, probabilities, exact, *voters, *self._columns(X, task, classes, n_columns))

    def _contrast(self, number: int, task: int | None) -> Contrast:
        member = self._recipe.members[number]
        pooled = member.borrow >= _MUCH_BORROWING if member.decision in (SOFT, *KERNELS) else member.pooled
        return Contrast(self._rulers[number], task, pooled, self._shelf, self._threads)

    def _classes(self, X: Array, task: int | None, chances: Array) -> Array:
        """If no second class has any chance, as after a unanimous vote, the nearest one is the runner-up."""
        winners, others = chances.argmax(axis=1), chances.copy()
        others[np.arange(len(X)), winners] = 0
        runners_up, alone = others.argmax(axis=1), np.flatnonzero(~others.any(axis=1))
        if len(alone):
            contrast = self._contrast(int(self._weights.argmax()), task)
            runners_up[alone] = contrast.nearest_class(contrast.ruler.columns(X[alone]), winners[alone])
        return np.column_stack([winners, runners_up])

    def _member_shares(self, number: int, X: Array, task: int | None) -> tuple[Array, Array]:
        member = self._recipe.members[number]
        ruler, threads, everyone = self._rulers[number], self._threads, np.arange(len(X))
        X = ruler.columns(X)
        if member.decision in KERNELS:
            machine = self._machine(design_for(member, ruler.labels, task))
            return MachineShares(machine, ruler, self._shelf, threads).of(X, task)
        if member.decision == SOFT:
            ballot = ruler.ballot(X, [(task, everyone)], member.borrows, threads)
            rows, votes = ballot.rows, ballot.votes(member.bandwidth, member.borrow, threads)
        else:
            # Under a rule that is no vote, the nearest rows stand in.
            rule = self._recipe.rule(member)
            vote = rule if isinstance(rule, Vote) else Vote(rule.n_voters, rule.n_neighbors, rule.push_weight)
            rows, votes = ruler.predictor.voters(X, everyone, task, vote, member.pooled, threads)
        return rows, votes / votes.sum(axis=1, keepdims=True)

    def _shares(self, X: Array, task: int | None) -> tuple[sparse.csr_array, Array]:
        n, groups = len(X), [(task, np.arange(len(X)))]
        total, exact = sparse.csr_array((n, len(self._codes))), np.ones(n, bool)
        for number, member in enumerate(self._recipe.members):
            rows, shares = self._member_shares(number, X, task)
            queries, shares = np.repeat(np.arange(n), rows.shape[1]), shares.ravel()
            total += sparse.csr_array((self._weights[number] * shares, (queries, rows.ravel())), total.shape)
            ruler = self._rulers[number]
            scores = member_scores(member, self._recipe, ruler, self._machine, X, groups, self._threads)
            cells = queries * scores.shape[1] + self._codes[rows.ravel()].clip(0)
            rebuilt = np.bincount(cells, shares, scores.size).reshape(scores.shape)
            exact &= np.abs(rebuilt - scores).max(axis=1) <= _ROUNDING
        return total, exact

    def _columns(self, X: Array, task: int | None, classes: Array, count: int) -> tuple[Array, Array, Array]:
        found, opposed = np.zeros((3, *X.shape)), np.flatnonzero(classes[:, 1] >= 0)
        for number, weight in enumerate(self._weights) if len(opposed) else ():
            contrast = self._contrast(number, task)
            found[:, opposed] += weight * contrast.between(
                contrast.ruler.columns(X[opposed]), *classes[opposed].T
            )
        columns = np.argsort(-found[0], axis=1, kind="stable")[:, :count]
        contributions, *means = (np.take_along_axis(own, columns, axis=1) for own in found)
        values = np.stack([np.take_along_axis(as_dense(X), columns, axis=1), *means], axis=2)
        return np.where(classes[:, 1:] < 0, -1, columns), contributions, values


def _largest(shares: sparse.csr_array, count: int) -> tuple[Array, Array]:
    """Of equal shares, the lower row number comes first."""
    shares.sort_indices()
    rows, values = np.full((shares.shape[0], count), -1), np.zeros((shares.shape[0], count))
    for query, own in enumerate(map(slice, shares.indptr, shares.indptr[1:])):
        order = np.argsort(-shares.data[own], kind="stable")[:count]
        rows[query, : len(order)], values[query, : len(order)] = (
            shares.indices[own][order],
            shares.data[own][order],
        )
    return rows, values
