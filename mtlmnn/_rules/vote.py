"""Votes of the nearest reference rows."""

import numpy as np

from .._metric.task_index import Queries, Reference
from .._utils.arrays import Array
from .rule import Rule, as_probabilities


class Vote(Rule):
    name = "vote"

    def weights(self, distances: Array) -> Array:
        return np.ones(distances.shape)

    def votes(self, reference: Reference, distances: Array, positions: Array) -> Array:
        """What each of the nearest rows counts for."""
        weights = self.weights(distances)
        return weights if reference.weights is None else weights * self._places(reference.weights[positions])

    def probabilities(self, queries: Queries) -> Array:
        count = queries.reference.rows_for(self.n_voters)
        positions = queries.positions[:, :count]
        labels = queries.codes[positions]
        weights = self.votes(queries.reference, queries.distances[:, :count], positions)
        n, n_classes = len(labels), queries.n_classes
        cells = labels + n_classes * np.arange(n)[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), n * n_classes).reshape(n, n_classes)
        return as_probabilities(votes, labels)

    def _places(self, row_weights: Array) -> Array:
        """Nearest first, each row fills as many places as it weighs, just as that many copies would."""
        filled = np.minimum(np.cumsum(row_weights, axis=1), self.n_voters)
        return np.diff(filled, axis=1, prepend=0)


class DistanceVote(Vote):
    name = "distance"

    def weights(self, distances: Array) -> Array:
        """Inverse distance, under which exact matches vote alone."""
        return np.divide(distances[:, :1], distances, out=np.ones(distances.shape), where=distances > 0)
