"""`decision="vote"` and `"distance"`: the k nearest reference rows vote."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._metric.index import NeighborIndex, Neighbors, Queries
from .._utils.arrays import Array, fill_rows
from .base import Hyperparameter, Rule, StateOf, sum_by_class
from .borrowing import index_across_tasks
from .calibration import normalise

# A limit on cost: however little the rows weigh, a vote searches no more than this many for each voter.
_MAX_ROWS_PER_VOTER = 32


def break_ties(scores: Array, preference: Array) -> Array:
    """Return scores of shape (n_queries, n_classes) as probabilities, with no tie for first place.

    Among tied classes, the first in the query's row of `preference` gains a trace, so that `argmax` of the
    probabilities is the prediction. `scores` is overwritten.
    """
    queries = np.arange(len(scores))
    best = scores.max(axis=1, keepdims=True)
    is_tied = scores >= best * (1 - 1e-12)
    winners = preference[queries, is_tied[queries[:, None], preference].argmax(axis=1)]
    scores[queries, winners] = best[:, 0] * (1 + 1e-11 * (is_tied.sum(axis=1) > 1))
    return normalise(scores)


def weight_unit(weights: Array) -> float:
    """Return the weight that counts as one row: 1, or the mean if that is less.

    Weights that average under 1 would otherwise spread a vote over ever more rows.
    """
    return min(1.0, weights.mean())


@dataclass(frozen=True, kw_only=True)
class Vote(Rule):
    """A class's score is its share of the `n_voters` nearest rows. A row of weight w counts as w copies."""

    name = "vote"
    hyperparameters: ClassVar = {"n_voters": Hyperparameter(1, math.inf, is_integer=True)}

    n_voters: int = 0  # stands for `n_neighbors`

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_voters", self.n_voters or self.n_neighbors)

    def search_values(self) -> dict[str, Sequence[Any]]:
        k = self.n_neighbors
        return {"n_voters": sorted({1, k, 2 * k + 1, 5 * k, self.n_voters}), "pooled": (False, True)}

    def values_per_query(self, index: NeighborIndex) -> int:
        return self.n_voters * _MAX_ROWS_PER_VOTER

    def scores(self, queries: Queries, state_of: StateOf) -> Array:
        parts = []
        for task, rows in queries.groups:
            voters, votes = self._votes(queries, task, rows)
            totals = sum_by_class(voters.codes, votes, queries.n_classes)
            parts.append((rows, break_ties(totals, voters.codes)))
        return fill_rows(len(queries.X), parts)

    def row_shares(self, queries: Queries, state_of: StateOf) -> tuple[Array, Array]:
        voters, votes = self._votes(queries, *queries.groups[0])
        return voters.rows, normalise(votes)

    def _distance_weights(self, distances: Array) -> Array:
        return np.ones(distances.shape)

    def searching(self, queries: Queries, task: int | None) -> tuple[Queries, bool]:
        if self.adapts and self.is_answered_as_new(queries, task):
            return replace(queries, index=index_across_tasks(queries.index, queries.threads)), True
        return queries, self.pooled

    def _votes(self, queries: Queries, task: int | None, rows: Array) -> tuple[Neighbors, Array]:
        """Return the nearest rows of these queries, and what each counts for."""
        queries, pooled = self.searching(queries, task)
        reference = queries.index.reference
        owners = reference.owners(task, pooled)

        def unit_and_lightest(owner: int | None) -> tuple[float, float]:
            weights = reference.labels.weights_of(owner)
            weights = np.ones(len(reference.labels.rows_of(owner))) if weights is None else weights
            # If the usual row, with its copies, would fill all places alone, then it counts as one row.
            merged: Any = reference.distinct.weights_of(owner)
            usual = float(f"{np.median(merged) / merged.sum() * weights.sum():.12g}")
            return usual if usual >= self.n_voters > 1 else weight_unit(weights), weights.min()

        found = [
            reference.once(("weights", own, self.n_voters), partial(unit_and_lightest, own)) for own in owners
        ]
        unit, lightest = found[0][0], min(found[0][1], found[-1][1])
        k = math.ceil(self.n_voters / min(max(lightest / unit, 1 / _MAX_ROWS_PER_VOTER), 1))
        voters = queries.neighbors(task, rows, k, pooled)
        if reference.labels.weights is None and unit == 1:
            return voters, self._distance_weights(voters.distances)
        # Nearest first, each row takes as many of the places as it weighs, until they are all taken.
        taken = np.minimum(np.cumsum(voters.weights / unit, axis=1), self.n_voters)
        return voters, self._distance_weights(voters.distances) * np.diff(taken, axis=1, prepend=0)


class DistanceVote(Vote):
    """A vote in which rows count by their inverse distance, so that exact matches vote alone."""

    name = "distance"

    def _distance_weights(self, distances: Array) -> Array:
        return np.divide(distances[:, :1], distances, out=np.ones(distances.shape), where=distances > 0)
