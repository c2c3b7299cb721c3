"""The columns' contributions in `explain`: Shapley values, estimated by sampling.

A *path* starts at a training row, and replaces its cells by the query's in a random order. A column is
credited with what its step adds to the *answer*: an amount, or the predicted class's probability less the
runner-up's.
Like `feature_importances_`, this asks the model itself what difference other rows' values would make.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._data.encoder import Encoder
from .._data.labels import Labels
from .._data.sparse_rows import SparseRows, as_dense, stack_rows
from .._metric.rows import StoredRows
from .._utils.arrays import Array, batches

# Limits on cost, since the model answers a row for each step of each path.
_N_PATHS, _MAX_STEPS = 16, 32


class Paths:
    """The paths for one model, which are the same for all queries.

    In a wide table a step takes several columns. Those that change divide its gain by their `weights`.
    """

    def __init__(self, stored: StoredRows, labels: Labels, encoder: Encoder, weights: Array) -> None:
        self._encoder, self._weights = encoder, weights
        # Rows that are sorted by class and evenly spaced have the classes in their true shares.
        rng = np.random.default_rng(0)
        rows = labels.rows[np.lexsort((rng.random(len(labels.rows)), labels.class_of_entry))]
        starts = stored.take(rows[((np.arange(_N_PATHS) + 0.5) * len(rows) / _N_PATHS).astype(int)])
        self._starts, self._n_steps = as_dense(starts), min(len(weights), _MAX_STEPS)
        self._step_of = np.array([rng.permutation(len(weights)) % self._n_steps for _ in self._starts])
        # Each path has a row before its first step, and one after each step.
        n_taken = np.arange(self._n_steps + 1)[:, None]
        self._is_replaced = np.vstack([steps[encoder.sources] < n_taken for steps in self._step_of])
        self._kept: Any = starts[np.repeat(np.arange(_N_PATHS), len(n_taken))] * ~self._is_replaced

    def contributions(
        self, X: Array, predict: Callable[[Array], Array], classes: Array | None = None
    ) -> Array:
        """Return the contributions of the user's columns, of shape (n_queries, n_columns), for encoded rows.

        `predict` gives amounts. With `classes`, the codes of each query's prediction and runner-up, it gives
        probabilities.
        """
        result = np.empty((len(X), len(self._weights)))
        for batch in batches(len(X), self._is_replaced.size):
            queries = np.arange(len(X))[batch]
            predicted = predict(stack_rows([self._rows_towards(X[[query]]) for query in queries]))
            for query, own in zip(queries, np.split(predicted, len(queries)), strict=True):
                answers = own if classes is None else np.subtract(*own.T[classes[query]])
                result[query] = self._credit(np.diff(answers.reshape(_N_PATHS, -1)), as_dense(X[[query]]))
        return result

    def _rows_towards(self, query: Any) -> Array:
        """Return the rows of all paths to a query of shape (1, width)."""
        rows = self._kept + query * self._is_replaced
        return SparseRows.of(rows) if sparse.issparse(rows) else rows

    def _credit(self, gains: Array, query: Array) -> Array:
        """Return each column's mean part in the steps' `gains`, which have the shape (n_paths, n_steps)."""
        claims = self._weights * (self._encoder.sum_by_column(self._starts != query) > 0)
        steps = self._step_of + self._n_steps * np.arange(_N_PATHS)[:, None]
        totals = np.bincount(steps.ravel(), claims.ravel())
        return (claims * (gains.ravel() / np.where(totals > 0, totals, 1))[steps]).mean(axis=0)
