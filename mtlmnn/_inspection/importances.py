"""How much each column counts in a model's metrics."""

import numpy as np

from .._data.sampling import sample_by_class
from .._data.sparse_rows import SparseRows, standard_deviations
from .._model.blend.panel import LearnColumns
from .._model.blend.recipe import Recipe
from .._model.fitted import FittedModel
from .._preprocessing.column_stats import Profile
from .._utils.arrays import Array

_SAMPLE_ROWS = 1000


def column_importances(model: FittedModel, recipe: Recipe, learn: LearnColumns) -> Array:
    """A blend gives its members' weighted mean, without those whose own metrics have learned nothing."""
    labels = model.labels.counted
    rows = np.unique(labels.rows)
    rows = rows[sample_by_class(np.zeros(len(rows)), _SAMPLE_ROWS)]
    learned = [own for own in recipe.members if own.columns is None or own.columns.diagonal]
    total = []
    for member in learned or recipe.members:
        ruler = model.panel.ruler(member.columns, learn)
        sample = ruler.stored_columns(rows)
        deviation = (
            standard_deviations(sample) if isinstance(sample, SparseRows) else Profile.of(sample).deviation
        )
        shares = ruler.metric.column_weights(labels.task_keys) * deviation**2
        total.append(member.weight * _shares(shares))
    return _shares(np.sum(total, axis=0))


def _shares(values: Array) -> Array:
    return values / values.sum() if values.any() else np.full(len(values), 1 / len(values))
