"""Votes of the nearest reference rows."""

import numpy as np

from ..._system.arrays import Array
from ..reference import Queries
from .rule import Rule, as_probabilities


class Vote(Rule):
    name = "vote"

    def weights(self, distances: Array) -> Array:
        return np.ones(distances.shape)

    def probabilities(self, queries: Queries) -> Array:
        labels = queries.codes[queries.positions[:, : self.n_voters]]
        weights = self.weights(queries.distances[:, : self.n_voters])
        n, n_classes = len(labels), queries.n_classes
        cells = labels + n_classes * np.arange(n)[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), n * n_classes).reshape(n, n_classes)
        return as_probabilities(votes, labels)


class DistanceVote(Vote):
    name = "distance"

    def weights(self, distances: Array) -> Array:
        """Inverse distance, under which exact matches vote alone."""
        return np.divide(distances[:, :1], distances, out=np.ones(distances.shape), where=distances > 0)
