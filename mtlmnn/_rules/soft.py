"""`decision="soft"`: a vote in which rows fade with distance, and other tasks' rows count by a weight."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .. import _kernels
from .._data.labels import RowsByTask
from .._metric.index import NeighborIndex, Queries
from .._utils.arrays import Array
from .base import Hyperparameter, Rule, StateOf, sum_by_class
from .calibration import Calibrator, normalise

# The voters are so many of the task's nearest rows, and the other tasks' rows among twice as many of all
# rows. The bandwidth is relative to the squared distance of the voter of this rank, so that it follows
# the density of the rows. Both were chosen by judgement, and the answers of stored models depend on them.
_N_TASK_VOTERS, _BANDWIDTH_RANK = 32, 4


class SoftNeighbors(NamedTuple):
    """Each query's voters, of shape (n_queries, n_voters): its task's rows first, and then the others'."""

    excess: Array  # the squared distance beyond the nearest voter's, relative to the local density
    rows: Array
    codes: Array
    weights: Array  # 0 where a place is empty
    has_task_rows: Array  # of shape (n_queries,); without any, the others count in full


@dataclass(frozen=True, kw_only=True)
class SoftVote(Rule):
    """A class's score is its share of a vote with Gaussian weights. Equal rows vote as one."""

    name = "soft"
    hyperparameters: ClassVar = {
        "bandwidth": Hyperparameter(1e-3, 100, (0.03, 0.1, 0.3, 1.0, 3.0)),
        "borrow": Hyperparameter(0, 1, (0.0, 0.03, 0.2, 1.0), start=0.2),
    }

    calibration: Calibrator | None = Calibrator()
    bandwidth: float = 0.3
    borrow: float = 0.0

    def values_per_query(self, index: NeighborIndex) -> int:
        return 4 * _N_TASK_VOTERS

    def scores(self, queries: Queries, state_of: StateOf) -> Array:
        voters, votes = self._votes(queries)
        return normalise(sum_by_class(voters.codes, votes, queries.n_classes))

    def row_shares(self, queries: Queries, state_of: StateOf) -> tuple[Array, Array]:
        voters, votes = self._votes(queries)
        return voters.rows, normalise(votes)

    def _votes(self, queries: Queries) -> tuple[SoftNeighbors, Array]:
        """Return the voters, and what each counts for."""
        key = self.name, queries.identity, self.borrow > 0, self.adapts
        voters = queries.index.remember(key, lambda: _find_voters(queries, self))
        votes = voters.weights * _kernels.decay(voters.excess, False, 1 / self.bandwidth, 1, queries.threads)
        votes[voters.has_task_rows, _N_TASK_VOTERS:] *= self.borrow
        return voters, votes


def _find_voters(queries: Queries, rule: SoftVote) -> SoftNeighbors:
    index, labels = queries.index, queries.index.reference.distinct
    shape = len(queries.X), 3 * _N_TASK_VOTERS
    tables: Any = np.full(shape, np.inf), np.zeros(shape, np.intp), np.zeros(shape, np.int32), np.zeros(shape)
    distances, rows, codes, weights = tables

    def search(task: int | None, asking: Array, pooled: bool) -> None:
        first, k = (_N_TASK_VOTERS, 2 * _N_TASK_VOTERS) if pooled else (0, _N_TASK_VOTERS)
        found = queries.neighbors(task, asking, k, pooled, distinct=True)
        for table, values in zip(tables, found, strict=True):
            table[asking, first : first + found.rows.shape[1]] = values

    # Tasks with the same metric search the pooled rows in one call. An added task has further rows.
    has_task_rows, by_metric = np.zeros(len(queries.X), bool), dict[object, RowsByTask]()
    for task, asking in queries.groups:
        if has_rows := not rule.is_answered_as_new(queries, task):
            search(task, asking, pooled=False)
            has_task_rows[asking] = True
        if not has_rows or (rule.borrow and not index.reference.is_alone(task)):
            kind = index.metric.blocks_of(labels.key_at(task)), *index.reference.owners(task, True)
            by_metric.setdefault(kind, []).append((task, asking))
    for groups in by_metric.values():
        search(groups[0][0], np.concatenate([asking for _, asking in groups]), pooled=True)
        # A task's own rows must not vote a second time.
        for task, asking in (group for group in groups if has_task_rows[group[1][0]]):
            task_rows, others = labels.rows_of(task), (asking, slice(_N_TASK_VOTERS, None))
            places = task_rows.searchsorted(rows[others]).clip(max=len(task_rows) - 1)
            distances[others] = np.where(task_rows[places] == rows[others], np.inf, distances[others])
    return SoftNeighbors(_relative_excess(distances**2), rows, codes, weights, has_task_rows)


def _relative_excess(sq_distances: Array) -> Array:
    nearest = np.sort(sq_distances, axis=1)[:, :_BANDWIDTH_RANK]
    unit = nearest.max(axis=1, keepdims=True, where=nearest < np.inf, initial=0)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(sq_distances == nearest[:, :1], 0, (sq_distances - nearest[:, :1]) / unit)
