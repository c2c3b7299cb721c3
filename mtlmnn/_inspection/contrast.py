"""A query between the nearest rows of two classes, column by column."""

from dataclasses import dataclass

import numpy as np

from .._data.labels import group_rows
from .._data.sparse_rows import as_dense
from .._metric.metric import Metric
from .._metric.rows import StoredRows
from .._metric.task_index import Reference
from .._model.blend.ruler import Ruler
from .._utils.arrays import Array, fill_rows
from .._utils.cache import Shelf

_NEIGHBOURS = 3


@dataclass(frozen=True)
class Contrast:
    """For one task under one metric. Queries have passed through the ruler's `columns`."""

    ruler: Ruler
    task: int | None
    pooled: bool
    shelf: Shelf
    threads: int

    def _rows_of(self, code: int) -> Array:
        """A class of which the task has no rows is looked for in the others."""
        labels = self.ruler.distinct
        for among in (None if self.pooled else self.task, self.task if labels.multi_label else None):
            if len(rows := labels.rows_of(among)[labels.codes_of(among) == code]):
                break
        return rows

    def _nearest(self, X: Array, code: int, k: int) -> tuple[Array, Array]:
        rows, ruler = self._rows_of(code), self.ruler

        def build() -> Reference:
            stored, search_map = (
                StoredRows((ruler.stored_columns(rows),)),
                ruler.predictor.search_map(self.task),
            )
            return Reference(stored, np.arange(len(rows)), None, search_map, self.threads)

        reference, everyone = (
            self.shelf.get((ruler, self.task, self.pooled, code), build, self),
            np.arange(len(X)),
        )
        z = reference.mapped(X, everyone, self.threads)
        distances, positions = reference.nearest(X, everyone, z, min(k, len(rows)), self.threads)
        return distances, rows[positions]

    def nearest_class(self, X: Array, but: Array) -> Array:
        """Of the classes that the task searches, other than each query's in `but`. -1 if there is none."""
        found, least = np.full(len(X), -1), np.full(len(X), np.inf)
        for code in np.unique(self.ruler.distinct.codes_of(None if self.pooled else self.task)).tolist():
            distances = np.where(but == code, np.inf, self._nearest(X, code, 1)[0][:, 0])
            found, least = np.where(distances < least, code, found), np.minimum(distances, least)
        return found

    def _side(self, X: Array, codes: Array) -> Array:
        """For each query: the columns' parts in its mean squared distance to its class's nearest rows, and
        those rows' mean."""
        name, parts = self.ruler.labels.key_at(self.task), []
        for code, own in group_rows(codes):
            assert code is not None
            rows = self._nearest(X[own], code, _NEIGHBOURS)[1]
            given = as_dense(self.ruler.stored.take_unsorted(rows.ravel()))
            steps = np.subtract(
                self.ruler.columns(given),
                np.repeat(as_dense(X[own]), rows.shape[1], axis=0),
                dtype=np.float64,
            )
            both = np.stack([steps * _times(self.ruler.metric, name, steps), given], axis=1)
            parts.append((own, both.reshape(*rows.shape, 2, -1).mean(axis=1)))
        return fill_rows(len(X), parts).swapaxes(0, 1)

    def between(self, X: Array, winners: Array, runners_up: Array) -> Array:
        """Three matrices like X: the contributions, and the means of each class's nearest rows."""
        (near, winning), (far, losing) = self._side(X, winners), self._side(X, runners_up)
        total = (near + far).sum(axis=1, keepdims=True)
        return np.stack([(far - near) / np.where(total > 0, total, 1), winning, losing])


def _times(metric: Metric, task: object, steps: Array) -> Array:
    """Each step times the task's matrix, which is never formed."""
    space = metric.space
    scaled = steps * space.column_scale
    factor = np.hstack([metric.shared, *metric.added_factors(task)])
    product = space.unprojected(factor @ (factor.T @ space.projected(scaled.T))).T
    if metric.span is not None:
        product += metric.outside**2 * (scaled - scaled @ metric.span @ metric.span.T)
    return product * space.column_scale
