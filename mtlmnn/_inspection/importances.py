"""`feature_importances_`: how much each column counts in a model's metrics."""

import numpy as np

from .._data.labels import sample_by_class
from .._data.sparse_rows import SparseRows, standard_deviations
from .._model.fitted import FittedModel
from .._preprocessing.column_stats import ColumnStats
from .._rules.blend import Blend
from .._utils.arrays import Array

# The columns' variances are estimated from this many rows. A limit on cost.
_SAMPLE_ROWS = 1000


def column_importances(model: FittedModel, blend: Blend, threads: int) -> Array:
    """Return each column's share of the squared distances, of shape (n_features,).

    It is the weighted mean over the rules, without those whose diagonal metrics have learned nothing.
    """
    reference = model.index.reference
    rows = reference.labels.labelled_rows
    X = reference.rows.take(rows[sample_by_class(np.zeros(len(rows)), _SAMPLE_ROWS)])
    total = np.zeros(X.shape[1])
    for rule in [
        rule for rule in blend.rules if rule.scaling is None or rule.scaling.diagonal
    ] or blend.rules:
        metric = model.rules.index(rule.scaling, threads).metric
        sample = metric.space.transform.apply(X)
        deviations = (
            standard_deviations(sample)
            if isinstance(sample, SparseRows)
            else ColumnStats.of(sample).deviation
        )
        total += rule.weight * _as_shares(metric.column_weights(reference.labels.task_keys) * deviations**2)
    return _as_shares(total)


def _as_shares(values: Array) -> Array:
    return values / values.sum() if values.any() else np.full(len(values), 1 / len(values))
